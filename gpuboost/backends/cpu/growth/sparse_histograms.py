"""Histograms of a sparse table. A bitmap marks the cells in use, so steps can skip the millions that are empty."""

from typing import NamedTuple

from gpuboost.backends.cpu.growth.scratch import Scratch, range_of
from gpuboost.backends.cpu.growth.sparse_tiles import SparseScratch
from gpuboost.backends.cpu.runtime.intrinsics import trailing_zeros
from gpuboost.backends.cpu.runtime.vectors import add_pair, make_pair
from gpuboost.formulas.boosting.fixed_point import entry_row, search_steps
from gpuboost.formulas.layouts.records import GRADIENT, HESSIAN, N_CHANNELS, NONE, WEIGHT
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, int64, prefetch

TOTALS = -1  # the cell that holds the node's totals

_AHEAD = 8  # how many rows ahead to prefetch


class Histogram(NamedTuple):
    sums: Int64s  # points at cell 0 of the first component
    marks: Int64s
    n_words: int
    n_channels: int
    width: int
    stride: int  # the distance from one component to the next


@inlined
def histogram_of(
    work: Workspace, scratch: Scratch, sparse: SparseScratch, node: Record, tile: int, thread: int
) -> Histogram:
    n_tiles = scratch.tiles.n_tiles
    n_channels = work.sizes.n_channels
    width = work.sizes.leaf_width
    index = sparse.n_slots * n_tiles + thread if node.slot == NONE else node.slot * n_tiles + tile
    stride = n_channels * (1 + sparse.tile_cells)
    sums = advance(sparse.sums, index * width * stride + n_channels)
    marks = advance(sparse.marks, index * sparse.n_words)
    return Histogram(sums, marks, sparse.n_words, n_channels, width, stride)


@inlined
def cell_sums(histogram: Histogram, component: int, cell: int) -> Int64s:
    return advance(histogram.sums, component * histogram.stride + cell * histogram.n_channels)


@inlined
def next_marked(histogram: Histogram, cell: int) -> int:
    """Return the first marked cell from this one on, or a number past the last cell if there is none."""
    word = cell >> 6
    bits = histogram.marks[word] & (-1 << (cell & 63)) if word < histogram.n_words else 0
    while bits == 0 and word + 1 < histogram.n_words:
        word += 1
        bits = histogram.marks[word]
    return 64 * word + trailing_zeros(bits) if bits else 64 * histogram.n_words


@inlined
def _clear_cell(histogram: Histogram, cell: int) -> None:
    for component in range(histogram.width):
        sums = cell_sums(histogram, component, cell)
        sums[GRADIENT] = sums[HESSIAN] = sums[histogram.n_channels - 1] = 0


@inlined
def _is_filled(histogram: Histogram, cell: int) -> bool:
    any_bits = 0
    for component in range(histogram.width):
        sums = cell_sums(histogram, component, cell)
        any_bits |= sums[GRADIENT] | sums[HESSIAN]
    return any_bits != 0


@inlined
def _clear(histogram: Histogram) -> None:
    _clear_cell(histogram, int64(TOTALS))
    for word in range(histogram.n_words):
        bits = histogram.marks[word]
        histogram.marks[word] = 0
        while bits:
            _clear_cell(histogram, 64 * word + trailing_zeros(bits))
            bits &= bits - 1


@subroutine
def _add_rows(
    work: Workspace,
    sparse: SparseScratch,
    row_starts: Int64s,
    entries: Int64s,
    count: int,
    component: int,
    histogram: Histogram,
    marks_cells: bool,
) -> None:
    cells = sparse.cells
    sums = cell_sums(histogram, component, int64(0))
    marks = histogram.marks
    total_gradient = total_hessian = n_counted = 0
    for index in range(count):
        prefetch(row_starts, entry_row(entries[min(index + 2 * _AHEAD, count - 1)]))
        prefetch(cells, row_starts[entry_row(entries[min(index + _AHEAD, count - 1)])])
        coming = entry_row(entries[min(index + _AHEAD // 2, count - 1)])
        for place in range(row_starts[coming], row_starts[coming + 1]):
            prefetch(sums, histogram.n_channels * cells[place])
        gradient, hessian = search_steps(work, int64(0), component, entries[index])
        total_gradient = total_gradient + gradient
        total_hessian = total_hessian + hessian
        n_counted = n_counted + (hessian > 0)
        start, stop = row_starts[entry_row(entries[index])], row_starts[entry_row(entries[index]) + 1]
        if histogram.n_channels == N_CHANNELS:
            for place in range(start, stop):
                own = advance(sums, N_CHANNELS * cells[place])
                own[GRADIENT], own[HESSIAN], own[WEIGHT] = (
                    own[GRADIENT] + gradient,
                    own[HESSIAN] + hessian,
                    own[WEIGHT] + (hessian > 0),
                )
        else:
            for place in range(start, stop):
                add_pair(sums, int64(cells[place]), make_pair(gradient, hessian))
        for place in range(start, stop if marks_cells else start):
            marks[cells[place] >> 6] |= 1 << (cells[place] & 63)
    totals = cell_sums(histogram, component, int64(TOTALS))
    totals[GRADIENT], totals[HESSIAN] = totals[GRADIENT] + total_gradient, totals[HESSIAN] + total_hessian
    if histogram.n_channels == N_CHANNELS:
        totals[WEIGHT] += n_counted


@subroutine
def build(work: Workspace, scratch: Scratch, sparse: SparseScratch, node: int, tile: int, histogram: Histogram) -> None:
    """Build a node's histogram for one tile. A sparse table's batch has only one tree."""
    _clear(histogram)
    n_rows = work.sizes.n_rows
    row_starts = advance(sparse.row_starts, tile * (n_rows + 1))
    # A small node marks cells as it adds to them. For a large node it is quicker to scan all cells afterwards.
    adds_few = at(work.nodes, node).n_rows * ((row_starts[n_rows] - row_starts[0]) / n_rows) < sparse.tile_cells / 2
    for component in range(histogram.width):
        for shard in range(scratch.n_shards):
            bounds = range_of(scratch, shard, node)
            entries = advance(work.entries, bounds[0])
            count = bounds[1] - bounds[0]
            _add_rows(work, sparse, row_starts, entries, count, component, histogram, adds_few and component == 0)
    for word in range(0 if adds_few else histogram.n_words):
        bits = 0
        for bit in range(min(64, sparse.tile_cells - 64 * word)):
            bits |= int64(_is_filled(histogram, 64 * word + bit)) << bit
        histogram.marks[word] = bits


@inlined
def _subtract_cell(parent: Histogram, sibling: Histogram, cell: int) -> None:
    for component in range(parent.width):
        for channel in range(parent.n_channels):
            cell_sums(parent, component, cell)[channel] -= cell_sums(sibling, component, cell)[channel]


@subroutine
def subtract(parent: Histogram, sibling: Histogram) -> None:
    _subtract_cell(parent, sibling, int64(TOTALS))
    for word in range(parent.n_words):
        bits = sibling.marks[word]
        while bits:
            bit = trailing_zeros(bits)
            _subtract_cell(parent, sibling, 64 * word + bit)
            parent.marks[word] &= ~(int64(not _is_filled(parent, 64 * word + bit)) << bit)
            bits &= bits - 1
