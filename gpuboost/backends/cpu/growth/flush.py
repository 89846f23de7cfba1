"""Moving a tile's accumulators into its histogram, as float64 running totals over the bins, and zeroing them.

A packed cell is one int64, with the gradient from bit 32 up and the hessian below. Any other cell is two int64s: the
gradient, and then the hessian from bit 17 up with the count of rows below.
"""

import numpy as np

from gpuboost.backends.cpu.growth.tiles import BYTE_VALUES, Tiles, count_digits, tile_bytes
from gpuboost.backends.cpu.runtime.intrinsics import scalar, stack_array
from gpuboost.backends.cpu.runtime.vectors import Vector, join, load, make_pair, pick, repeat, store, view
from gpuboost.formulas.layouts.records import N_CHANNELS
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.floats import ROUNDER, ROUNDER_BITS, to_float
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, advance, int64

BYTE_CELLS = 264  # the distance between two bytes' accumulators; 256 would put all first cells in one cache set

_COUNT_BITS = 17
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_PAIRS_SIZE = 2 * BYTE_VALUES


@inlined
def with_count(hessian: int) -> int:
    """Return what a row adds to the second half of a cell."""
    return (hessian << _COUNT_BITS) + (hessian > 0)


@inlined
def hessians_of(second_halves: Vector) -> Vector:
    return view(view(second_halves, np.uint64) >> _COUNT_BITS, np.int64)  # AVX2 cannot shift signed numbers


@inlined
def to_floats(integers: Vector) -> Vector:
    """Do what `to_float` does, to each lane."""
    return view(integers + ROUNDER_BITS, np.float64) - ROUNDER


@inlined
def _put(sums: Float64s, index: int, amount: int, adds: bool) -> None:
    sums[index] = sums[index] + to_float(amount) if adds else to_float(amount)


@inlined
def _put_four(sums: Float64s, index: int, amounts: Vector, adds: bool) -> None:
    floats = to_floats(amounts)
    store(sums, index, floats + load(sums, index, 4) if adds else floats)


@inlined
def _emit_packed(cells: Int64s, n_bins: int, sums: Float64s, adds: bool) -> None:
    total = 0
    for index in range(n_bins):
        total += cells[index]
        cells[index] = total
    for index in range(n_bins):
        _put(sums, index, cells[index] >> 32, adds)
        _put(sums, n_bins + index, cells[index] & 0xFFFFFFFF, adds)
        cells[index] = 0


@inlined
def _emit_pairs(cells: Int64s, n_bins: int, has_counts: bool, sums: Float64s, adds: bool) -> None:
    """Total, convert and clear the cells in one pass, four bins at a time."""
    total = make_pair(int64(0), int64(0))
    for index in range(0, n_bins - 3, 4):
        first = total + load(cells, 2 * index, 2)
        second = first + load(cells, 2 * index + 2, 2)
        third = second + load(cells, 2 * index + 4, 2)
        total = third + load(cells, 2 * index + 6, 2)
        store(cells, 2 * index, repeat(int64(0), 8))
        four = join(join(first, second), join(third, total))
        gradients, rests = pick(four, (0, 2, 4, 6)), pick(four, (1, 3, 5, 7))
        _put_four(sums, index, gradients, adds)
        _put_four(sums, n_bins + index, hessians_of(rests), adds)
        if has_counts:
            _put_four(sums, 2 * n_bins + index, rests & _COUNT_MASK, adds)
    last = stack_array(2, np.int64)
    for index in range(n_bins & ~3, n_bins):
        total = total + load(cells, 2 * index, 2)
        store(last, 0, total)
        cells[2 * index] = cells[2 * index + 1] = 0
        _put(sums, index, last[0], adds)
        _put(sums, n_bins + index, last[1] >> _COUNT_BITS, adds)
        if has_counts:
            _put(sums, 2 * n_bins + index, last[1] & _COUNT_MASK, adds)


@inlined
def _emit(cells: Int64s, cell_width: int, n_bins: int, n_channels: int, sums: Float64s, adds: bool) -> None:
    if cell_width == 1:
        _emit_packed(cells, n_bins, sums, adds)
    elif adds or n_channels == N_CHANNELS:
        _emit_pairs(cells, n_bins, n_channels == N_CHANNELS, sums, adds)
    else:  # the same call with constants, so that the usual loop has no branch
        _emit_pairs(cells, n_bins, False, sums, False)


@inlined
def _take_highest_digit(cells: Int64s, cell_width: int, n_digits: int, n_lower_codes: int, own_cells: Int64s) -> None:
    """Sum a joint histogram for each value of its highest digit, and fold it into the histogram of the others."""
    size = n_lower_codes * cell_width
    for digit in range(n_digits):
        part = advance(cells, digit * size)
        if cell_width == 1:
            total = 0
            for code in range(n_lower_codes):
                total += part[scalar(code)]
            own_cells[digit] = total
        else:
            pair = make_pair(int64(0), int64(0))
            for code in range(n_lower_codes):
                pair = pair + load(part, 2 * code, 2)
            store(own_cells, 2 * digit, pair)
        for index in range(size if digit else 0):
            cells[index] += part[index]


@subroutine
def flush(
    work: Workspace, tiles: Tiles, tile: int, wanted: int, cells: Int64s, cell_width: int, sums: Float64s, adds: bool
) -> None:
    first_byte, stop_byte = tile_bytes(tiles, tile)
    n_channels = work.sizes.n_channels
    own_cells = stack_array(_PAIRS_SIZE, np.int64)
    for byte in range(first_byte, stop_byte):
        first, stop = tiles.byte_features[byte], tiles.byte_features[byte + 1]
        if not wanted >> (byte - first_byte) & 1:
            sums = advance(sums, n_channels * (work.bin_offsets[stop] - work.bin_offsets[first]))
            cells = advance(cells, cell_width * BYTE_CELLS)
            continue
        n_codes = 1
        for feature in range(first, stop):
            n_codes *= count_digits(work, tiles, feature)
        n_lower_codes = n_codes
        for feature in range(first, stop):
            n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
            source = cells
            if stop - first > 1:
                n_digits = count_digits(work, tiles, feature)
                source = own_cells
                n_lower_codes //= n_digits
                n_empty = (n_bins - n_digits) * cell_width
                for index in range(n_empty):
                    own_cells[index] = 0
                _take_highest_digit(cells, cell_width, n_digits, n_lower_codes, advance(own_cells, n_empty))
            _emit(source, cell_width, n_bins, n_channels, sums, adds)
            sums = advance(sums, n_channels * n_bins)
        for index in range(n_codes * cell_width if stop - first > 1 else 0):
            cells[index] = 0
        cells = advance(cells, cell_width * BYTE_CELLS)
    if not work.columns.has_wide_bins:
        for padding in range((first_byte - stop_byte) & 3):  # the rows' padding bytes added to code 0
            cells[padding * cell_width * BYTE_CELLS] = cells[padding * cell_width * BYTE_CELLS + 1] = 0
