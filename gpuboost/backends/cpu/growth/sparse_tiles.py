"""A sparse table as histograms read it: in tiles of neighbouring features, where a row lists only its own cells.

A cell is a bin's number within its tile. No row lists a zero bin, and a scan finds its sums from the node's totals.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth.tiles import Tiles
from gpuboost.backends.cpu.runtime.structs import aligned_zeros
from gpuboost.backends.layout import Layout
from gpuboost.backends.lists import as_matrix
from gpuboost.backends.protocol import Bins
from gpuboost.formulas.runtime.pointers import Float64s, Int32s, Int64s, Uint32s


class SparseScratch(NamedTuple):
    """The memory for sparse histograms, each of which covers one tile.

    Each slot has a histogram for every tile, and each thread has one more for nodes with no slot.
    """

    n_slots: int
    n_words: int
    tile_cells: int  # the most cells in one tile
    max_bins: int  # the most bins of one feature
    row_starts: Int64s  # [tile][row + 1]: where each row starts in `cells`
    cells: Uint32s
    sums: Int64s  # [histogram][component][1 + cell][channel]; the node's totals come first
    marks: Int64s  # [histogram][word]: a bit for each cell; unmarked cells have sums of zero
    listed_bins: Int32s  # [thread][max_bins + 1]: the node's bins of the feature being scanned
    listed_sums: Float64s  # [thread][component][channel][max_bins]


def plan_sparse_tiles(bins: Bins, n_threads: int) -> Tiles:
    """Divide the features into a tile for each thread, with about equal work."""
    # Each tile costs a visit to every row, so there are no more tiles than the average row has cells.
    n_tiles = min(n_threads, max(len(bins.lists.rows) // bins.n_rows, 1))
    work_before = bins.lists.starts + bins.bin_offsets
    bounds = np.unique(np.searchsorted(work_before, np.arange(n_tiles + 1) * work_before[-1] // n_tiles))
    nothing = np.empty(0, np.uint8)
    return Tiles(len(bounds) - 1, 1, 0, 0, len(bounds) - 1, bounds.astype(np.int64), nothing, nothing)


def make_sparse_scratch(bins: Bins, layout: Layout, tiles: Tiles, n_threads: int) -> SparseScratch:
    matrix = as_matrix(bins)
    offsets = bins.bin_offsets
    bounds = tiles.byte_features
    row_starts, cells = np.empty((tiles.n_tiles, bins.n_rows + 1), np.int64), np.empty(matrix.nnz, np.uint32)
    for tile in range(tiles.n_tiles):
        first, stop = bounds[tile], bounds[tile + 1]
        by_row = matrix[:, first:stop].tocsr()
        start = bins.lists.starts[first]
        row_starts[tile] = start + by_row.indptr
        cells[start : start + by_row.nnz] = (offsets[first:stop] - offsets[first])[by_row.indices] + by_row.data

    tile_cells, max_bins = int(np.diff(offsets[bounds]).max()), int(np.diff(offsets).max())
    n_histograms = layout.n_slots * tiles.n_tiles + n_threads
    n_words = math.ceil(tile_cells / 64)
    cell_size = layout.sizes.leaf_width * layout.sizes.n_channels
    return SparseScratch(
        n_slots=layout.n_slots,
        n_words=n_words,
        tile_cells=tile_cells,
        max_bins=max_bins,
        row_starts=row_starts,
        cells=cells,
        sums=aligned_zeros(n_histograms * cell_size * (1 + tile_cells), np.int64),
        marks=aligned_zeros(n_histograms * n_words, np.int64),
        listed_bins=aligned_zeros(n_threads * (max_bins + 1), np.int32),
        listed_sums=aligned_zeros(n_threads * cell_size * max_bins, np.float64),
    )
