"""Cutting columns and finding each value's bin. Samples are [feature][row], and a thread takes a row."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import FEATURES_PER_THREAD, Matrix
from gpuboost.formulas.boosting.residuals import sorting_key, value_of_key
from gpuboost.formulas.cuts import CutTable, SortedColumn, choose_cuts, count_below
from gpuboost.formulas.layouts.columns import read_bin
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.floats import bits_of
from gpuboost.formulas.runtime.pointers import (
    Bytes,
    Float64s,
    Int32s,
    Int64s,
    advance,
    atomic_add,
    atomic_max,
    int64,
    retype,
)
from kernels.matrix import read_value
from kernels.threads import accumulate, block_in_grid, divide, grid_size, next_in_grid, thread_in_block, thread_in_grid
from kernels.toolchain import device, kernel

_NAN_KEY = -1  # the largest uint64, which turns back into a NaN


@kernel()
def gather_keys(matrix: Matrix, features: Int64s, n_features: int, keys: Int64s) -> None:
    """Keys that sort, as uint64, in the order of the values, with NaN last."""
    row = thread_in_grid()
    while row < matrix.n_rows:
        for position in range(n_features):
            value = read_value(matrix, row, features[position])
            keys[position * matrix.n_rows + row] = _NAN_KEY if value != value else sorting_key(value)
        row = next_in_grid(row)


@kernel()
def keys_to_values(keys: Int64s, count: int) -> None:
    """In place: afterwards the memory holds float64."""
    index = thread_in_grid()
    while index < count:
        keys[index] = bits_of(value_of_key(keys[index]))
        index = next_in_grid(index)


@kernel()
def weigh_runs(
    matrix: Matrix, features: Int64s, n_features: int, weights: Int64s, sorted_values: Float64s, run_weights: Int64s
) -> None:
    """Add each row's weight at the first place of its value in the sorted sample, which saves sorting pairs."""
    row = thread_in_grid()
    while row < matrix.n_rows:
        for position in range(n_features):
            value = read_value(matrix, row, features[position])
            start = position * matrix.n_rows
            if value == value:
                place = count_below(advance(sorted_values, start), matrix.n_rows, value)
                atomic_add(run_weights, start + place, weights[row])
        row = next_in_grid(row)


@kernel()
def cut_columns(columns: SortedColumn, max_bins: int, results: Float64s) -> None:
    """A block takes a column. Its result: the number of bins, whether they are exact, edges, top values."""
    start = block_in_grid() * columns.n_values
    result = advance(results, block_in_grid() * (2 + 2 * max_bins))
    weights = advance(columns.weight_through, start)
    if columns.has_weights:
        accumulate(weights, columns.n_values)
    cuda.syncthreads()
    if thread_in_block() == 0:
        column = SortedColumn(advance(columns.values, start), columns.n_values, columns.has_weights, weights)
        n_bins, is_exact = choose_cuts(column, max_bins, advance(result, 2), advance(result, 2 + max_bins))
        result[0] = n_bins
        result[1] = 1.0 if is_exact else 0.0


@device
def _write_bin(columns: Bytes, has_wide_bins: int, index: int, bin_index: int) -> None:
    if has_wide_bins:
        retype(columns, np.uint16)[index] = bin_index
    else:
        columns[index] = bin_index


@kernel()
def bin_rows(
    matrix: Matrix,
    table: CutTable,
    n_features: int,
    columns: Bytes,
    column_length: int,
    has_wide_bins: int,
    has_strays: Int32s,
    has_gaps: Int32s,
) -> None:
    """A thread takes a group of one row's features: its reads share cache lines, and a warp's writes are neighbours."""
    group, row = divide(thread_in_grid(), matrix.n_rows)
    group_step, row_step = divide(grid_size(), matrix.n_rows)
    noted_group = noted = int64(0)  # a bit for each of the group's features whose gaps this thread has told of
    while group * FEATURES_PER_THREAD < n_features:
        noted_group, noted = group, noted if group == noted_group else 0
        for feature in range(group * FEATURES_PER_THREAD, min((group + 1) * FEATURES_PER_THREAD, n_features)):
            value = read_value(matrix, row, feature)
            first = table.bin_offsets[feature] + 1
            below = count_below(advance(table.upper_edges, first), table.bin_offsets[feature + 1] - first - 1, value)
            bin_index = below + 1
            if value != value:
                bin_index = MISSING_BIN
                bit = 1 << (feature - group * FEATURES_PER_THREAD)
                if not noted & bit:
                    atomic_max(has_gaps, feature, 1)
                    noted |= bit
            elif table.is_exact[feature] and table.top_values[first + below] != value:
                bin_index = MISSING_BIN
                atomic_max(has_strays, feature, 1)
            _write_bin(columns, has_wide_bins, feature * column_length + row, bin_index)
        group, row = group + group_step, row + row_step
        if row >= matrix.n_rows:
            group, row = group + 1, row - matrix.n_rows


@kernel()
def take_rows(
    columns: Bytes, n_rows: int, n_features: int, has_wide_bins: int, rows: Int64s, n_taken: int, taken: Bytes
) -> None:
    index = thread_in_grid()
    while index < n_taken:
        for feature in range(n_features):
            bin_index = read_bin(columns, has_wide_bins, feature * n_rows + rows[index])
            _write_bin(taken, has_wide_bins, feature * n_taken + index, bin_index)
        index = next_in_grid(index)
