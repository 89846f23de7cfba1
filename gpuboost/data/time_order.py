"""Finding the column of times by which a fit holds out its latest rows.

Trees know a column only by its bins, and a `Dataset` keeps nothing else. So the times are read from the bins, which are
the same for every kind of table, on every device and on Dask. Two times in one bin count as equal.
"""

from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.design_matrix import DesignMatrix
from gpuboost.data.holdout import KEYWORDS, Holdout, can_judge_by_time
from gpuboost.data.labels import Labels
from gpuboost.data.schema import Schema
from gpuboost.data.tables.names import find_columns

# With fewer distinct dates, the latest alone is over a tenth of the table. Such a column often only labels a few
# batches that were joined one after another.
_LEAST_DATES = 10
# Logs have late entries, so the order need not be exact. This is reached if about one row in ten is moved at
# random. A panel that is sorted by series is far above it: two series give 0.75, and more give nearly 1.
_MOST_DISORDER = 0.1
_SAMPLE_ROWS = 100_000


def read_method(validation_split: Any, schema: Schema) -> Any:
    """Return `validation_split`, with the position of a time column in place of its name. A keyword is no name."""
    if not isinstance(validation_split, str | Integral) or validation_split in KEYWORDS:
        return validation_split
    [column] = find_columns([validation_split], schema, "validation_split")
    if schema.is_categorical[column]:
        raise ValueError(
            f"{schema.title(column)} is categorical, so validation_split cannot tell which rows are the latest. Give "
            "it as dates or numbers."
        )
    if column == schema.exposure:
        raise ValueError(f"{schema.title(column)} is the exposure, so it cannot also be the time of validation_split.")
    return column


def choose_holdout(holdout: Holdout, table: Any, labels: Labels) -> Holdout:
    """Return the holdout with "auto" decided, and with the rows' times if it goes by a column."""
    if holdout.method == "auto":
        column, times = _find_ordered_dates(table, labels)
        by_time = holdout._replace(method=column, times=times)
        return (
            by_time if times is not None and can_judge_by_time(labels, by_time) else holdout._replace(method="random")
        )
    if isinstance(holdout.method, int) and holdout.times is None:
        return holdout._replace(times=_rank_times(table, labels, holdout.method))
    return holdout


def _find_ordered_dates(table: Any, labels: Labels) -> tuple[int | None, np.ndarray | None]:
    """Return the position and the ranks of the dates that the rows are nearly sorted by, or two Nones.

    Of several such columns, the best sorted is taken. Of those, the one with the most distinct dates is taken, as it
    can cut the table most exactly.
    """
    best: tuple[int | None, np.ndarray | None] = None, None
    best_rank = _MOST_DISORDER, 0
    for position, column in enumerate(table.schema.columns):
        if column.kind == "date" and not column.is_categorical:
            times = _rank_times(table, labels, position)
            counts = labels.row_partition.count_keys(times)[1:]
            n_dates = int(np.count_nonzero(counts))
            says_enough = n_dates >= _LEAST_DATES and 2 * counts.sum() > labels.n_all_rows
            if says_enough and (rank := (_measure_disorder(_sample_dates(times, labels)), -n_dates)) < best_rank:
                best, best_rank = (position, times), rank
    return best


def _sample_dates(times: np.ndarray, labels: Labels) -> np.ndarray:
    """Return the times of evenly spaced rows among those that have one, from all processes and in the table's order."""
    dated = np.flatnonzero(times)
    partition = labels.row_partition.take(dated)
    step = partition.count(len(dated)) // _SAMPLE_ROWS + 1
    rows = partition.list_every(step, len(dated))
    places, sample = np.hstack(partition.gather([partition.number_rows(len(dated))[rows], times[dated[rows]]]))
    return sample[np.argsort(places)]


def _measure_disorder(times: np.ndarray) -> float:
    """Return how far the rows lie from their sorted places, in either direction: 0 if sorted, and about 1 if shuffled.

    Sorting gives the rows of one time a range of places. Each row's distance from its range is added up, and divided
    by the sum that a random order would have on average. Without equal times, that is Spearman's footrule.
    """
    counts, n_rows = np.bincount(times), len(times)
    lasts = np.cumsum(counts)[times] - 1
    firsts, n_after = lasts + 1 - counts[times], n_rows - 1 - lasts
    places = np.arange(n_rows)
    distance = min(int(np.abs(each - each.clip(firsts, lasts)).sum()) for each in (places, places[::-1]))
    at_random = int((firsts * (firsts + 1) + n_after * (n_after + 1)).sum()) / (2 * n_rows)
    return distance / at_random if at_random else 1.0


def _rank_times(table: BinnedTable | DesignMatrix, labels: Labels, column: int) -> np.ndarray:
    """Return a positive integer for each row that rises with the column's values, or 0 where the value is missing."""
    if isinstance(table, DesignMatrix):
        return _rank_terms(table, column)
    bins = table.bins
    if bins.is_sparse:
        listed = slice(*bins.lists.starts[column : column + 2])
        times = np.full(bins.n_rows, bins.lists.zero_bins[column])
        times[bins.lists.rows[listed]] = bins.lists.bins[listed]
    else:
        with open_backend(table.device, None) as owner:
            times = owner.read_bins(bins, column)
    if labels.kept_rows is not None and len(labels.kept_rows) < bins.n_rows:
        times = times[
            labels.kept_rows if table.rows.kept is None else np.searchsorted(table.rows.kept, labels.kept_rows)
        ]
    return times.astype(np.int32)


def _rank_terms(table: DesignMatrix, column: int) -> np.ndarray:
    """Rank a linear model's column by its term, in which the column's mean has replaced each missing value."""
    terms = table.terms
    term = int(np.searchsorted(terms.numeric_columns, column))
    with open_backend("cpu", None) as host:
        values = table.place(host, None)[:, [term]].toarray()[:, 0]
    times = np.unique(values, return_inverse=True)[1] + 1
    if table.schema.had_missing(column):
        times[values == (terms.fills[term] - terms.origins[term]) * terms.scales[term]] = 0
    return times
