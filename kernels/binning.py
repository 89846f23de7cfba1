"""Cutting columns and finding each value's bin. Samples are [feature][row], and a thread takes a row."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import FEATURES_PER_THREAD, THREADS, WARP, Matrix
from gpuboost.formulas.boosting.residuals import SIGN_BIT, sorting_key, value_of_key
from gpuboost.formulas.cuts import SortedColumn, choose_cuts, count_below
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
from kernels.threads import (
    ALL_LANES,
    accumulate,
    block_in_grid,
    divide,
    lane_in_warp,
    next_in_grid,
    precomputed,
    shared_memory,
    thread_in_block,
    thread_in_grid,
)
from kernels.toolchain import device, kernel

_NAN_KEY = -1  # the largest uint64, which turns back into a NaN
_INFINITY_KEY = 0x7FF << 52  # among signed keys, only those of NaN have a larger magnitude


@kernel()
def gather_keys(matrix: Matrix, features: Int64s, n_features: int, keys: Int64s) -> None:
    """Write keys that, compared as uint64, sort in the order of the values with NaN last."""
    row = thread_in_grid()
    while row < matrix.n_rows:
        for position in range(n_features):
            value = read_value(matrix, row, features[position])
            keys[position * matrix.n_rows + row] = _NAN_KEY if value != value else sorting_key(value)
        row = next_in_grid(row)


@kernel()
def keys_to_values(keys: Int64s, count: int) -> None:
    """Turn keys back into values in place, so that the memory then holds float64."""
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
    """Cut one column in each block. A result holds the number of bins, whether they are exact, edges and top values."""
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


@device
def _signed_key(value: float) -> int:
    """Return an integer that compares as the value does, with 0 for both zeros. Most cards compare float64 slowly."""
    bits = bits_of(value)
    return SIGN_BIT - bits if bits < 0 else bits


@device
def _raise_flags(flags: int, first_feature: int, has_strays: Int32s, has_gaps: Int32s) -> None:
    """Combine the flags of a block's threads and store them, so that the block stores each flag only once."""
    for step in range(5):
        flags |= cuda.shfl_xor_sync(ALL_LANES, flags, 1 << step)
    thread, warp_flags = thread_in_block(), shared_memory(np.int64)
    if lane_in_warp() == 0:
        warp_flags[thread >> 5] = flags
    cuda.syncthreads()
    for warp in range(THREADS // WARP):
        flags |= warp_flags[warp]
    if thread < 2 * FEATURES_PER_THREAD and (flags >> thread) & 1:
        target = has_gaps if thread < FEATURES_PER_THREAD else has_strays
        atomic_max(target, first_feature + thread % FEATURES_PER_THREAD, 1)


@kernel()
def bin_rows(
    matrix: Matrix,
    bin_offsets: Int64s,
    edge_keys: Int64s,
    top_keys: Int64s,
    is_exact: Bytes,
    n_features: int,
    blocks_per_share: int,
    columns: Bytes,
    column_length: int,
    has_wide_bins: int,
    has_strays: Int32s,
    has_gaps: Int32s,
) -> None:
    """Write each value's bin. The cuts are a `CutTable` with signed keys for floats. It needs PREFIX_SHARED_BYTES.

    A block keeps to one share of the features, and a thread bins that share one row at a time. So a thread's reads fall
    in the same cache lines, and a warp's writes are neighbours.
    """
    share, block = divide(block_in_grid(), blocks_per_share)
    first_feature = share * FEATURES_PER_THREAD
    flags = int64(0)  # a bit for each of the share's features that has a NaN, then for each with a stray value
    row = block * THREADS + thread_in_block()
    while row < matrix.n_rows:
        for feature in range(first_feature, min(first_feature + FEATURES_PER_THREAD, n_features)):
            key = _signed_key(read_value(matrix, row, feature))
            first = bin_offsets[feature] + 1
            below = count_below(advance(edge_keys, first), bin_offsets[feature + 1] - first - 1, key)
            bin_index = below + 1
            if abs(key) > _INFINITY_KEY:
                bin_index = MISSING_BIN
                flags |= 1 << (feature - first_feature)
            elif is_exact[feature] and top_keys[first + below] != key:
                bin_index = MISSING_BIN
                flags |= 1 << (feature - first_feature + FEATURES_PER_THREAD)
            _write_bin(columns, has_wide_bins, feature * column_length + row, bin_index)
        row = precomputed(row + blocks_per_share * THREADS)
    _raise_flags(flags, first_feature, has_strays, has_gaps)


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
