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
    """Return the position and the ranks of the dates that the rows are sorted by, in either direction, or two Nones.

    Of several such columns, the one with the most distinct dates is taken, as it can cut the table most exactly.
    """
    best: tuple[int | None, np.ndarray | None] = None, None
    most_dates = _LEAST_DATES - 1
    for position, column in enumerate(table.schema.columns):
        if column.kind == "date" and not column.is_categorical:
            times = _rank_times(table, labels, position)
            if (n_dates := _count_ordered_dates(times, labels)) > most_dates:
                best, most_dates = (position, times), n_dates
    return best


def _count_ordered_dates(times: np.ndarray, labels: Labels) -> int:
    """Return the number of distinct dates, or 0 if they are out of order or most rows have none."""
    partition, dated = labels.row_partition, times > 0
    own = times[dated]
    is_sorted_here = bool((own[1:] >= own[:-1]).all() or (own[1:] <= own[:-1]).all())
    if not all(partition.gather(is_sorted_here)) or 2 * sum(partition.gather(len(own))) <= labels.n_all_rows:
        return 0
    # The rows of several processes must also be in order among each other.
    places, dates = partition.number_rows(len(times))[dated], partition.list_distinct(own)
    firsts, lasts = partition.find_least(own, places)[dates], -partition.find_least(own, -places)[dates]
    return len(dates) if (lasts[:-1] < firsts[1:]).all() or (firsts[:-1] > lasts[1:]).all() else 0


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
