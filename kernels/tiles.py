"""Gathering the bins of this round's features into tiles, in which a row's 32 bins are neighbours.

Tiles lie as [tile][row][feature]. If they are the only copy of the bins, they lie as [row][tile][feature], so that a
row's bin is found by two strides, as in the columns.
"""

import numpy as np

from gpuboost.backends.cuda.arguments import TILE_WIDTH, Scratch
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.pointers import Uint32s, advance, int64, retype
from kernels.access import store_vector
from kernels.strides import offset_of_row
from kernels.threads import next_in_grid, thread_in_grid
from kernels.toolchain import device, kernel


@device
def row_of_tile(scratch: Scratch, tile: int, row: int) -> Uint32s:
    offset = tile * scratch.tile_stride + offset_of_row(row, scratch.tile_row_stride)
    return retype(advance(retype(scratch.tiles, np.uint8), offset), np.uint32)


@device
def _pack_word(work: Workspace, first_place: int, row: int) -> np.uint32:
    """Pack a row's bins of four features. Places past the last feature repeat it, and their sums are never read."""
    word = 0
    for byte in range(4):
        feature = work.choice.features[min(first_place + byte, work.choice.n_tree_features - 1)]
        word |= int64(work.columns.bins[feature * work.sizes.n_rows + row]) << (8 * byte)
    return np.uint32(word)


@kernel(max_registers=64)
def fill_tiles(work: Workspace, scratch: Scratch) -> None:
    """Fill the tiles. A thread takes half of a row's tile, so a warp reads 16 rows and writes 512 bytes in a run."""
    n_rows = work.sizes.n_rows
    for tile in range(scratch.n_tiles):
        half = thread_in_grid()
        while half < 2 * n_rows:
            row, first = half >> 1, tile * TILE_WIDTH + (half & 1) * (TILE_WIDTH // 2)
            words = (
                _pack_word(work, first, row),
                _pack_word(work, first + 4, row),
                _pack_word(work, first + 8, row),
                _pack_word(work, first + 12, row),
            )
            store_vector(advance(row_of_tile(scratch, tile, row), 4 * (half & 1)), words)
            half = next_in_grid(half)
