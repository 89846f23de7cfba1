"""Moving binned rows between workers, so that each query lies on one."""

import numpy as np

from gpuboost.backends.layout import empty_columns
from gpuboost.backends.protocol import Bins
from gpuboost.collective import Collective, RowPartition
from gpuboost.data.labels import Labels
from gpuboost.data.queries import check_groups_keep_queries
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_for

_KEY = key_for(0, Purpose.TIES)


def join_queries(bins: Bins, labels: Labels, collective: Collective) -> tuple[Bins, Labels]:
    """A query goes to the worker of one of its rows, drawn at random, so that each keeps about as many rows."""
    assert labels.queries is not None and labels.holdout_keys is not None
    numbers = labels.row_partition.number_rows(bins.n_rows)
    bids = random_for(_KEY, numbers) * collective.size + collective.rank
    homes = labels.row_partition.find_least(labels.queries, bids)[labels.queries] % collective.size
    leaving = [np.flatnonzero(homes == rank) for rank in range(collective.size)]

    def deal(values: np.ndarray) -> np.ndarray:
        return np.concatenate(collective.deal([values[rows] for rows in leaving]))

    arrived = deal(numbers)
    order = np.argsort(arrived)

    def move(values: np.ndarray) -> np.ndarray:
        return deal(values)[order]

    moved = bins._replace(
        n_rows=len(order), category_codes=tuple(each._replace(codes=move(each.codes)) for each in bins.category_codes)
    )
    columns = empty_columns(moved)
    for feature, column in enumerate(bins.columns):
        columns[feature] = move(column)
    queries, keys = move(labels.queries), move(labels.holdout_keys)
    check_groups_keep_queries(queries, keys)
    return moved._replace(columns=columns), labels._replace(
        values=move(labels.values),
        weights=None if labels.weights is None else move(labels.weights),
        margins=None if labels.margins is None else move(labels.margins),
        groups=keys,
        holdout_keys=keys,
        queries=queries,
        row_partition=RowPartition.of_rows(collective, arrived[order], labels.n_all_rows),
    )
