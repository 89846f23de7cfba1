"""Cutting columns and finding each value's bin."""

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.matrix import MatrixView, read_rows, view_matrix
from gpuboost.backends.protocol import FeatureCuts
from gpuboost.formulas.cuts import CutTable, SortedColumn, choose_cuts
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import (
    BoolArray,
    ByteArray3D,
    Float64Array,
    Float64Array2D,
    Float64s,
    Int64Array,
    Int64s,
    advance,
    int64,
    retype,
)

_BLOCK = 256
_AT_ONCE = 8


@entry_point
def _gather(matrix: MatrixView, rows: Int64Array, features: Int64Array, sample: Float64Array2D) -> None:
    """Fill sample[feature][row], a block of rows at a time so that each cache line of the matrix is read once."""
    n_rows = len(rows)
    row_numbers = pointer_to(rows)
    for first in range(0, n_rows, _BLOCK):
        count = min(_BLOCK, n_rows - first)
        for position in range(len(features)):
            values = advance(pointer_to(sample), position * n_rows + first)
            if row_numbers[first + count - 1] - row_numbers[first] == count - 1:
                read_rows(matrix, features[position], row_numbers[first], count, values)
            else:
                for index in range(count):
                    read_rows(matrix, features[position], row_numbers[first + index], int64(1), advance(values, index))


@entry_point
def _cut(values: Float64Array, weight_through: Int64Array, edges: Float64Array, tops: Float64Array) -> tuple[int, bool]:
    column = SortedColumn(pointer_to(values), len(values), len(weight_through), pointer_to(weight_through))
    return choose_cuts(column, len(edges), pointer_to(edges), pointer_to(tops))


def cut_features(
    matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray | None, features: np.ndarray, max_bins: int
) -> list[FeatureCuts]:
    sample = np.empty((len(features), len(rows)))
    _gather(view_matrix(matrix), rows, features, sample)
    cuts = []
    for values in sample:
        weight_through = np.empty(0, np.int64) if weights is None else np.cumsum(weights[np.argsort(values)])
        if matrix.dtype == np.float32:  # float32 sorts twice as fast
            values[:] = np.sort(values.astype(np.float32))
        else:
            values.sort()
        cuts.append(cut_sorted(values, weight_through, max_bins))
    return cuts


def cut_sorted(values: np.ndarray, weight_through: np.ndarray, max_bins: int) -> FeatureCuts:
    """Cut sorted values into bins. `weight_through` is the running total of their integer weights, or empty."""
    edges, tops = np.empty(max_bins), np.empty(max_bins)
    n_bins, is_exact = _cut(values, weight_through, edges, tops)
    return FeatureCuts(edges[:n_bins].copy(), tops[:n_bins].copy(), is_exact)


@inlined
def _search(edges: Float64s, n_bins: int, values: Float64s, count: int, bins: Int64s) -> None:
    """Find each value's bin by a binary search with no branches.

    Several searches run at once so that their loads overlap, and `count` is rounded up to a multiple of their number.
    """
    lowest = stack_array(_AT_ONCE, np.int64)
    for first in range(0, count, _AT_ONCE):
        for index in range(_AT_ONCE):
            lowest[index] = MISSING_BIN + 1
        n_open = n_bins
        while n_open > 1:
            half = n_open >> 1
            middle_edges = advance(edges, half - 1)
            for index in range(_AT_ONCE):
                lowest[index] += half & scalar(-int64(middle_edges[lowest[index]] < values[first + index]))
            n_open -= half
        for index in range(_AT_ONCE):
            bins[first + index] = lowest[index]


@entry_point
def bin_rows(
    matrix: MatrixView,
    table: CutTable,
    columns: ByteArray3D,
    has_strays: BoolArray,
    has_gaps: BoolArray,
    start: int,
    stop: int,
) -> None:
    """Bin a range of rows into `columns`, which holds bytes as [feature][row][byte of the bin]."""
    n_features, n_rows, bin_bytes = columns.shape
    values, bins = stack_array(_BLOCK, np.float64), stack_array(_BLOCK, np.int64)
    for index in range(_BLOCK):
        values[index] = 0.0
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        for feature in range(n_features):
            read_rows(matrix, feature, first, count, values)
            offset = table.bin_offsets[feature]
            edges, tops = advance(table.upper_edges, offset), advance(table.top_values, offset)
            _search(edges, table.bin_offsets[feature + 1] - offset - 1, values, count, bins)

            n_gaps = 0
            for index in range(count):
                n_gaps += values[index] != values[index]
            if n_gaps and not has_gaps[feature]:  # a store for every block would make threads fight over the line
                has_gaps[feature] = True
            if table.is_exact[feature]:
                n_strays = 0
                for index in range(count):
                    is_match = tops[scalar(bins[index])] == values[index]
                    n_strays += (not is_match) & (values[index] == values[index])
                    bins[index] = bins[index] if is_match else MISSING_BIN
                if n_strays:
                    has_strays[feature] = True
            elif n_gaps:
                for index in range(count):
                    bins[index] = bins[index] if values[index] == values[index] else MISSING_BIN

            column = advance(pointer_to(columns), (feature * n_rows + first) * bin_bytes)
            if bin_bytes == 1:
                for index in range(count):
                    column[index] = bins[index]
            else:
                for index in range(count):
                    retype(column, np.uint16)[index] = bins[index]
