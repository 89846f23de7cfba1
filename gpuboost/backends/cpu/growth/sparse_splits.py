"""The best split of each node of a sparse table. A feature is scanned over just the bins that the node has."""

from gpuboost.backends.cpu.growth.scratch import Scratch
from gpuboost.backends.cpu.growth.sparse_histograms import (
    TOTALS,
    Histogram,
    build,
    cell_sums,
    histogram_of,
    next_marked,
    subtract,
)
from gpuboost.backends.cpu.growth.sparse_tiles import SparseScratch
from gpuboost.backends.cpu.growth.splits import candidate_index, open_search
from gpuboost.backends.cpu.growth.tiles import tile_features
from gpuboost.backends.cpu.growth.vector_scans import scan_vectors
from gpuboost.backends.cpu.runtime.intrinsics import call_address, trailing_zeros
from gpuboost.formulas.boosting.constraints import may_split_on
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.vectors import Vectors
from gpuboost.formulas.layouts.records import MISSING_BIN, NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.floats import to_float
from gpuboost.formulas.runtime.pointers import Int32s, advance, at, int64, prefetch


@inlined
def _list_marked(histogram: Histogram, first_cell: int, first_bin: int, stop_bin: int, bins: Int32s, count: int) -> int:
    """Append the marked bins in a range to the `count` bins that are listed already, and return the new count."""
    first, stop = first_cell + first_bin, first_cell + stop_bin
    for word in range(first >> 6, (stop + 63) >> 6):
        bits = histogram.marks[word] & (-1 << max(first - 64 * word, 0))
        if stop - 64 * word < 64:
            bits &= ~(-1 << (stop - 64 * word))
        while bits:
            cell = 64 * word + trailing_zeros(bits)
            bins[count] = cell - first_cell
            prefetch(histogram.sums, cell * histogram.n_channels)
            count, bits = count + 1, bits & (bits - 1)
    return count


@inlined
def _list_bins(work: Workspace, histogram: Histogram, feature: int, first_cell: int, bins: Int32s) -> tuple[int, int]:
    """List the missing bin, the zero bin and the marked bins in order. Return their number and the zero bin's place."""
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    zero_bin = int64(work.columns.lists.zero_bins[feature])
    if n_bins <= 4 or work.is_categorical[feature]:  # all bins are listed, so that a category's place is its bin
        for bin_index in range(n_bins):
            bins[bin_index] = bin_index
        return n_bins, zero_bin
    bins[0] = MISSING_BIN
    zero_place = (
        0 if zero_bin == MISSING_BIN else _list_marked(histogram, first_cell, int64(1), zero_bin, bins, int64(1))
    )
    bins[zero_place] = zero_bin
    return _list_marked(histogram, first_cell, zero_bin + 1, n_bins, bins, zero_place + 1), zero_place


@inlined
def _write_running_totals(
    histogram: Histogram, first_cell: int, bins: Int32s, zero_place: int, vectors: Vectors
) -> None:
    for component in range(histogram.width):
        for channel in range(histogram.n_channels):
            sums = advance(cell_sums(histogram, component, first_cell), channel)
            totals = advance(vectors.sums, component * vectors.stride + channel * vectors.n_bins)
            # The zero bin's own sum is not stored. So add from the left up to it, and subtract from the total after it.
            before = 0
            through = cell_sums(histogram, component, int64(TOTALS))[channel]
            for place in range(zero_place):
                before += sums[bins[place] * histogram.n_channels]
                totals[place] = to_float(before)
            for place in range(vectors.n_bins - 1, zero_place - 1, -1):
                totals[place] = to_float(through)
                through -= sums[bins[place] * histogram.n_channels]


@subroutine
def _scan_tile(
    work: Workspace,
    scratch: Scratch,
    sparse: SparseScratch,
    thread: int,
    index: int,
    tile: int,
    histogram: Histogram,
    candidate: int,
) -> None:
    node, best = at(work.nodes, index), at(work.candidates, candidate)
    rules = search_rules(work, at(work.trees, 0))
    (feature, stop) = tile_features(scratch.tiles, tile)
    offsets = work.bin_offsets
    tile_start = work.bin_offsets[feature]
    stride = histogram.n_channels * sparse.max_bins
    bins = advance(sparse.listed_bins, thread * (sparse.max_bins + 1))
    sums = advance(sparse.listed_sums, thread * histogram.width * stride)
    cell = next_marked(histogram, int64(0))
    while tile_start + cell < offsets[stop]:
        while offsets[feature + 1] <= tile_start + cell:
            feature += 1
        if may_split_on(work, node, feature):
            count, zero_place = _list_bins(work, histogram, feature, offsets[feature] - tile_start, bins)
            vectors = Vectors(sums, count, stride)
            _write_running_totals(histogram, offsets[feature] - tile_start, bins, zero_place, vectors)
            if histogram.width == 1:
                call_address(scratch.scan_feature, (work, index, feature, sums, count, candidate))
            else:
                scan_vectors(work, scratch, thread, feature, vectors, rules, best)
            if best.feature == feature:
                best.bin = bins[best.bin]
        cell = next_marked(histogram, offsets[feature + 1] - tile_start)


@subroutine
def search_sparse_family(work: Workspace, scratch: Scratch, sparse: SparseScratch, thread: int, task: int) -> None:
    search = open_search(work, scratch, task)
    for tile in range(search.first_tile, search.stop_tile):
        smaller = histogram_of(work, scratch, sparse, at(work.nodes, search.members[0]), tile, thread)
        for member in range(search.n_members):
            index = search.members[member]
            node = at(work.nodes, search.members[member])
            histogram = histogram_of(work, scratch, sparse, node, tile, thread)
            if member == 1 and node.slot != NONE:
                subtract(histogram, smaller)
            else:
                build(work, scratch, sparse, index, tile, histogram)
            candidate = candidate_index(work, scratch, index, search.share)
            _scan_tile(work, scratch, sparse, thread, index, tile, histogram, candidate)
