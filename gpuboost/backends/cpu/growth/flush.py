"""Moving a tile's accumulators into its histogram, as float64 running totals over the bins, and zeroing them.

A packed cell is one int64, with the gradient from bit 32 up and the hessian below. Any other cell is two int64s: the
gradient, and then the hessian from bit 17 up with the count of rows below.
"""

import numpy as np

from gpuboost.backends.cpu.growth.tiles import BYTE_VALUES, Tiles, count_digits, tile_bytes
from gpuboost.backends.cpu.runtime.intrinsics import scalar, stack_array
from gpuboost.formulas.layouts.records import N_CHANNELS
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.floats import to_float
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, advance

BYTE_CELLS = 264  # the distance between two bytes' accumulators; 256 would put all first cells in one cache set
COUNT_BITS = 17

_PAIRS_SIZE = 2 * BYTE_VALUES


@inlined
def _put(sums: Float64s, index: int, amount: int, adds: bool) -> None:
    sums[index] = sums[index] + to_float(amount) if adds else to_float(amount)


@inlined
def _emit(cells: Int64s, cell_width: int, n_bins: int, n_channels: int, sums: Float64s, adds: bool) -> None:
    hessians, counts = advance(sums, n_bins), advance(sums, 2 * n_bins)
    total = rest = 0
    if cell_width == 1:
        for index in range(n_bins):
            total += cells[index]
            cells[index] = total
        for index in range(n_bins):
            _put(sums, index, cells[index] >> 32, adds)
            _put(hessians, index, cells[index] & 0xFFFFFFFF, adds)
    else:
        for index in range(n_bins):
            total += cells[2 * index]
            rest += cells[2 * index + 1]
            cells[2 * index], cells[2 * index + 1] = total, rest
        for index in range(n_bins):
            _put(sums, index, cells[2 * index], adds)
            _put(hessians, index, cells[2 * index + 1] >> COUNT_BITS, adds)
        if n_channels == N_CHANNELS:
            for index in range(n_bins):
                _put(counts, index, cells[2 * index + 1] & ((1 << COUNT_BITS) - 1), adds)


@inlined
def _take_highest_digit(cells: Int64s, cell_width: int, n_digits: int, n_lower_codes: int, own_cells: Int64s) -> None:
    """Sum a joint histogram for each value of its highest digit, and fold it into the histogram of the others."""
    size = n_lower_codes * cell_width
    for digit in range(n_digits):
        part = advance(cells, digit * size)
        for channel in range(cell_width):
            total = 0
            for code in range(n_lower_codes):
                total += part[scalar(code * cell_width + channel)]
            own_cells[digit * cell_width + channel] = total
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
        for index in range(n_codes * cell_width):
            cells[index] = 0
        cells = advance(cells, cell_width * BYTE_CELLS)
    if not work.columns.has_wide_bins:
        for padding in range((first_byte - stop_byte) & 3):  # the rows' padding bytes added to code 0
            cells[padding * cell_width * BYTE_CELLS] = cells[padding * cell_width * BYTE_CELLS + 1] = 0
