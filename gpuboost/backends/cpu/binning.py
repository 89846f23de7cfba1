"""Cutting columns and finding each value's bin."""

import numpy as np

from gpuboost.backends.cpu.edge_search import EdgeLists, count_edges_below, index_edges
from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.matrix import MatrixView, is_float32, read_rows, view_matrix
from gpuboost.backends.protocol import FeatureCuts
from gpuboost.formulas.cuts import CutTable, SortedColumn, choose_cuts
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import (
    BoolArray,
    ByteArray3D,
    Float64Array,
    Float64Array2D,
    Int64Array,
    advance,
    int64,
    retype,
)

_BLOCK = 256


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


def index_cuts(table: CutTable) -> EdgeLists:
    """Return the edges between each feature's bins. They leave out that of the missing bin, and the infinite last."""
    return index_edges(table.upper_edges, table.bin_offsets[:-1] + 1, np.diff(table.bin_offsets) - 2)


@entry_point
def bin_rows(
    matrix: MatrixView,
    table: CutTable,
    edges: EdgeLists,
    columns: ByteArray3D,
    has_strays: BoolArray,
    has_gaps: BoolArray,
    start: int,
    stop: int,
) -> None:
    """Bin a range of rows into `columns`, which holds bytes as [feature][row][byte of the bin]."""
    n_features, n_rows, bin_bytes = columns.shape
    values, bins = stack_array(_BLOCK, np.float64), stack_array(_BLOCK, np.int32)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        for feature in range(n_features):
            read_rows(matrix, feature, first, count, values)
            count_edges_below(edges, feature, values, count, is_float32(matrix), bins)
            for index in range(count):
                bins[index] += MISSING_BIN + 1

            n_gaps = 0
            for index in range(count):
                n_gaps += values[index] != values[index]
            if n_gaps and not has_gaps[feature]:  # a store for every block would make threads fight over the line
                has_gaps[feature] = True
            if table.is_exact[feature]:
                n_strays, tops = 0, advance(table.top_values, table.bin_offsets[feature])
                for index in range(count):
                    is_match = tops[scalar(int64(bins[index]))] == values[index]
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
