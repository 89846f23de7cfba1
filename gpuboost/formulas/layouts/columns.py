"""Looking up a row's bin in a table that is kept feature by feature, dense or sparse."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Bytes, Int32s, Int64s, Uint16s, int64, retype


class Lists(NamedTuple):
    """The bins of a sparse table. Each feature lists only the rows that are not in the bin of the value 0."""

    are_used: int
    starts: Int64s  # [feature + 1]: where each feature starts in `rows` and `bins`
    rows: Int32s  # ascending within a feature
    bins: Uint16s
    zero_bins: Int32s  # [feature]: the bin of the rows that are not listed


NO_LISTS = Lists(False, np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.uint16), np.empty(0, np.int32))


class Columns(NamedTuple):
    bins: Bytes  # unused if the table has lists
    n_rows: int
    n_features: int
    feature_stride: int  # counted in bins; on a GPU the bins are always [feature][row]
    row_stride: int
    has_wide_bins: int  # whether the bins are uint16 and not uint8
    lists: Lists


@formula
def read_bin(columns: Bytes, has_wide_bins: int, index: int) -> int:
    return int64(retype(columns, np.uint16)[index] if has_wide_bins else columns[index])


@formula
def find_listed(lists: Lists, feature: int, row: int) -> int:
    """Return the index in `lists.rows` at which a feature lists this row, or at which the row would be inserted."""
    low, high = lists.starts[feature], lists.starts[feature + 1]
    while low < high:
        middle = (low + high) >> 1
        is_before = lists.rows[middle] < row
        low, high = middle + 1 if is_before else low, high if is_before else middle
    return low


@formula
def listed_bin(lists: Lists, feature: int, row: int) -> int:
    place = find_listed(lists, feature, row)
    is_listed = place < lists.starts[feature + 1] and lists.rows[place] == row
    return int64(lists.bins[place]) if is_listed else int64(lists.zero_bins[feature])


@formula
def bin_of_row(columns: Columns, feature: int, row: int) -> int:
    if columns.lists.are_used:
        return listed_bin(columns.lists, feature, row)
    return read_bin(columns.bins, columns.has_wide_bins, feature * columns.feature_stride + row * columns.row_stride)
