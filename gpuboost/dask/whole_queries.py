"""Moving binned rows between workers, so that each query lies on one."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.layout import empty_columns
from gpuboost.backends.protocol import Bins
from gpuboost.collective import Collective, RowPartition
from gpuboost.data.labels import Labels
from gpuboost.data.queries import check_groups_keep_queries
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_for

_KEY = key_for(0, Purpose.TIES)


def join_queries(labels: Labels, collective: Collective) -> tuple[Labels, Callable[[Bins], Bins]]:
    """Move the labels so that each query is whole. Also return a function that moves the rows' bins the same way."""
    assert labels.queries is not None and labels.holdout_keys is not None
    numbers = labels.row_partition.number_rows(len(labels.values))
    # A query goes to the worker of one of its rows, drawn at random, so that each worker keeps about as many rows.
    bids = random_for(_KEY, numbers) * collective.size + collective.rank
    homes = labels.row_partition.find_least(labels.queries, bids)[labels.queries] % collective.size
    leaving = [np.flatnonzero(homes == rank) for rank in range(collective.size)]

    def deal(values: np.ndarray) -> np.ndarray:
        return np.concatenate(collective.deal([values[rows] for rows in leaving]))

    arrived = deal(numbers)
    order = np.argsort(arrived)

    def move(values: np.ndarray) -> np.ndarray:
        return deal(values)[order]

    def move_bins(bins: Bins) -> Bins:
        codes = tuple(each._replace(codes=move(each.codes)) for each in bins.category_codes)
        moved = bins._replace(n_rows=len(order), category_codes=codes)
        columns = empty_columns(moved)
        for feature, column in enumerate(bins.columns):
            columns[feature] = move(column)
        return moved._replace(columns=columns)

    queries, keys = move(labels.queries), move(labels.holdout_keys)
    check_groups_keep_queries(queries, keys)
    return labels._replace(
        values=move(labels.values),
        weights=None if labels.weights is None else move(labels.weights),
        margins=None if labels.margins is None else move(labels.margins),
        groups=keys,
        holdout_keys=keys,
        queries=queries,
        row_partition=RowPartition.of_rows(collective, arrived[order], labels.n_all_rows),
    ), move_bins
