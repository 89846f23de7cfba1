"""The bins as histograms read them: [tile][row][byte], with at most 32 bytes in a row of a tile.

Neighbouring features with few bins share a byte, as the digits of one number. One add then serves up to eight
binary features, and their own histograms are recovered from the joint one when it is flushed.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import scalar, stack_array
from gpuboost.backends.cpu.runtime.structs import aligned_zeros
from gpuboost.backends.protocol import Bins
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Bytes, Int64s, advance, int64

MAX_TILE_WIDTH = 32
BYTE_VALUES = 256
N_LANES = 4  # the width of a narrow tile

_BLOCK = 512
_LEAST_FILLED_FRACTION = 0.6  # features lie side by side if they have this fraction of the bins of the longest


class Tiles(NamedTuple):
    """A table's tiles. Wide bins have no `cells`: each feature then counts as a tile, and is read from its column."""

    n_tiles: int
    width: int  # the bytes of a row that are in use, a multiple of 4
    stride: int  # bytes between rows; a power of two, so none straddles cache lines, unless the bins are by row
    tile_stride: int
    n_bytes: int  # the bytes of a row in all tiles together
    byte_features: Int64s  # [byte + 1]: the byte's first feature, which is its highest digit
    lowest_bins: Bytes  # [feature]: the bin that the digit 0 stands for
    cells: Bytes
    side_by_side_bins: Int64s = np.empty(0, np.int64)  # [tile]: its most bins if its features lie side by side, or 0


def plan_tiles(bins: Bins, is_narrow: bool) -> Tiles:
    n_bins = np.diff(bins.bin_offsets)
    lowest_bins = np.zeros(bins.n_features, np.uint8)
    each_alone = np.arange(bins.n_features + 1, dtype=np.int64)
    if bins.is_by_row:  # such bins can be read as tiles where they lie
        width = _even_width(bins.n_features)
        stride = bins.columns.strides[1]
        count = math.ceil(bins.n_features / width)
        return Tiles(count, width, stride, width, bins.n_features, each_alone, lowest_bins, bins.columns)
    if bins.dtype == np.uint16:
        return Tiles(bins.n_features, 1, 0, 0, bins.n_features, each_alone, lowest_bins, np.empty(0, np.uint8))

    for feature in np.flatnonzero(n_bins <= BYTE_VALUES // 2 + 1).tolist():
        # An empty missing bin needs no digit.
        lowest_bins[feature] = bins.columns[feature].min(initial=n_bins[feature] - 1)
    starts = []
    n_codes = BYTE_VALUES + 1
    for feature, n_digits in enumerate((n_bins - lowest_bins).tolist()):
        n_codes *= n_digits
        if n_codes > BYTE_VALUES:
            starts.append(feature)
            n_codes = n_digits
    byte_features = np.array([*starts, bins.n_features], np.int64)
    lowest_bins[byte_features[:-1][np.diff(byte_features) == 1]] = 0  # a feature alone in its byte keeps its bins

    width = N_LANES if is_narrow else _even_width(len(starts))
    count = math.ceil(len(starts) / width)
    stride = 1 << (width - 1).bit_length()
    cells = aligned_zeros(count * bins.n_rows * stride, np.uint8)
    return Tiles(count, width, stride, bins.n_rows * stride, len(starts), byte_features, lowest_bins, cells)


def lay_side_by_side(bins: Bins, tiles: Tiles, is_allowed: bool) -> Tiles:
    """Choose the tiles for `side_by_side.py`: the narrow ones whose bytes are numeric features of about equal bins."""
    most_bins = np.zeros(tiles.n_tiles, np.int64)
    if is_allowed and tiles.stride == N_LANES and not bins.is_by_row:
        n_full = tiles.n_bytes // N_LANES
        features = tiles.byte_features[: n_full * N_LANES].reshape(n_full, N_LANES)
        is_plain = (np.diff(tiles.byte_features)[: features.size].reshape(features.shape) == 1) & ~bins.is_categorical[
            features
        ]
        n_bins = np.diff(bins.bin_offsets)[features]
        is_filled = n_bins.mean(axis=1) >= _LEAST_FILLED_FRACTION * n_bins.max(axis=1)
        most_bins[:n_full] = np.where(is_plain.all(axis=1) & is_filled, n_bins.max(axis=1), 0)
    return tiles._replace(side_by_side_bins=most_bins)


def _even_width(n_bytes: int) -> int:
    return 4 * math.ceil(n_bytes / math.ceil(n_bytes / MAX_TILE_WIDTH) / 4)


@inlined
def tile_bytes(tiles: Tiles, tile: int) -> tuple[int, int]:
    return tile * tiles.width, min((tile + 1) * tiles.width, tiles.n_bytes)


@inlined
def tile_features(tiles: Tiles, tile: int) -> tuple[int, int]:
    first, stop = tile_bytes(tiles, tile)
    return tiles.byte_features[first], tiles.byte_features[stop]


@inlined
def count_digits(work: Workspace, tiles: Tiles, feature: int) -> int:
    return work.bin_offsets[feature + 1] - work.bin_offsets[feature] - tiles.lowest_bins[feature]


@subroutine
def fill_tiles(work: Workspace, tiles: Tiles, start: int, stop: int) -> None:
    n_rows = work.sizes.n_rows
    stride = tiles.stride
    codes = stack_array(_BLOCK, np.uint8)
    for tile in range(tiles.n_tiles):
        first_byte, stop_byte = tile_bytes(tiles, tile)
        for first in range(start, stop, _BLOCK):
            count = min(_BLOCK, stop - first)
            for byte in range(first_byte, stop_byte):
                for feature in range(tiles.byte_features[byte], tiles.byte_features[byte + 1]):
                    column = advance(work.columns.bins, feature * n_rows + first)
                    lowest = int64(tiles.lowest_bins[feature])
                    base = 0 if feature == tiles.byte_features[byte] else count_digits(work, tiles, feature)
                    for index in range(count):
                        codes[index] = (codes[index] * base if base else 0) + column[index] - lowest
                cells = advance(tiles.cells, (tile * n_rows + first) * stride + byte - first_byte)
                for index in range(count):
                    cells[scalar(index * stride)] = codes[index]
