"""The searches that `numeric_splits.py` does not do, and each node's choice among its candidates.

These cover categories, features of over 256 bins, nodes with no slot in the pool, and vector leaves. A warp takes one
family through one share of the features.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import WARP, Scratch
from gpuboost.formulas.boosting.constraints import may_split_on
from gpuboost.formulas.boosting.vectors import Vectors
from gpuboost.formulas.layouts.records import N_CHANNELS, NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_families, count_shares, family_members, split_node
from gpuboost.formulas.runtime.floats import bits_of, from_bits
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, int64
from gpuboost.formulas.runtime.team import NO_RANK
from kernels.numeric_splits import candidate_of, clear_candidates, is_numeric_search
from kernels.parts import Stretch, pooled_sums
from kernels.scans import Histogram, scan_feature
from kernels.threads import divide, from_lane, grid_size, lane_in_warp, thread_in_grid, warp_best
from kernels.toolchain import device, kernel
from kernels.vector_scans import scan_vectors
from kernels.wide_histograms import add_rows_globally

_LOADS_IN_FLIGHT = 4


@device
def _subtract(sums: Int64s, part: Int64s, n_cells: int) -> None:
    """Subtract `part` from `sums`. Loads are batched by hand, as the compiler must assume that the two overlap."""
    differences = cuda.local.array(_LOADS_IN_FLIGHT, np.int64)
    first = lane_in_warp()
    while first < n_cells:
        for step in range(_LOADS_IN_FLIGHT):
            cell = first + step * WARP
            differences[step] = sums[cell] - part[cell] if cell < n_cells else 0
        for step in range(_LOADS_IN_FLIGHT):
            if first + step * WARP < n_cells:
                sums[first + step * WARP] = differences[step]
        first += _LOADS_IN_FLIGHT * WARP


@device
def _warp_room(scratch: Scratch, part: int, width: int) -> Int64s:
    """Return a part of this warp's scratch memory: one for each sibling, and with vectors a third for the scan."""
    n_parts = 2 if width == 1 else 3
    return advance(scratch.unkept_sums, (n_parts * (thread_in_grid() >> 5) + part) * width * scratch.unkept_size)


@device
def _member_sums(
    work: Workspace, scratch: Scratch, index: int, member: int, feature: int, sibling: Vectors, width: int
) -> Vectors:
    """Return a node's sums for one feature.

    A node with no slot is summed here. A larger sibling with a slot holds its parent's sums, and subtracts `sibling`.
    """
    node = at(work.nodes, index)
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    if node.slot == NONE:
        own = Vectors(_warp_room(scratch, member, width), n_bins, scratch.unkept_size)
    else:
        own = Vectors(pooled_sums(work, scratch, node.slot * width, feature), n_bins, scratch.histogram_size)
    cuda.syncwarp()  # other lanes may still be reading the last scan's memory
    for component in range(width):
        sums = advance(own.sums, component * own.stride)
        cell = lane_in_warp()
        if node.slot == NONE:
            while cell < work.sizes.n_channels * n_bins:
                sums[cell] = 0
                cell += WARP
            cuda.syncwarp()
            entries = advance(work.entries, scratch.starts[index])
            rows = Stretch(int64(node.tree), component, NONE, entries, int64(node.n_rows))
            add_rows_globally(work, rows, feature, sums, lane_in_warp(), WARP)
        elif member == 1:
            _subtract(sums, advance(sibling.sums, component * sibling.stride), work.sizes.n_channels * n_bins)
    cuda.syncwarp()
    return own


@device
def _score_to_beat(best: Record, feature: int) -> float:
    """Return the score that this feature must exceed. If a later feature is the best so far, a tie is enough."""
    score = 0.0
    if lane_in_warp() == 0:
        score = from_bits(bits_of(best.score) - 1) if best.feature > feature else best.score
    return from_lane(score, 0)


@device
def _search(work: Workspace, scratch: Scratch, has_vectors: bool) -> None:
    width = work.sizes.leaf_width if has_vectors else 1
    progress = at(work.progress, 0)
    n_shares = count_shares(work, work.choice.n_tree_features)
    task = thread_in_grid() >> 5
    while task < count_families(progress) * n_shares:
        family, share = divide(task, n_shares)
        smaller, larger = family_members(work, progress.level_start, family)
        if has_vectors:
            clear_candidates(work, smaller, larger, share)
        place = share
        while place < work.choice.n_tree_features:
            feature = int64(work.choice.features[place])
            own = Vectors(scratch.pool, int64(0), int64(0))
            place += n_shares
            if not has_vectors and is_numeric_search(work, smaller, larger, feature):
                continue
            for member in range(1 if larger == NONE else 2):
                index = larger if member else smaller
                own = _member_sums(work, scratch, index, member, feature, own, width)
                node = at(work.nodes, index)
                best = candidate_of(work, index, share)
                if not may_split_on(work, node, feature):
                    continue
                if has_vectors:
                    scan_vectors(work, feature, own, _warp_room(scratch, 2, width), best, _score_to_beat(best, feature))
                else:
                    histogram = Histogram(own.sums, own.n_bins, work.sizes.n_channels == N_CHANNELS)
                    scan_feature(work, node, feature, histogram, best, _score_to_beat(best, feature))
        task += grid_size() >> 5


@kernel(max_registers=168)
def search_other_features(work: Workspace, scratch: Scratch) -> None:
    """Search what `search_numbers` skipped, and improve on the candidates that it left."""
    _search(work, scratch, False)


@kernel()
def search_vector_families(work: Workspace, scratch: Scratch) -> None:
    _search(work, scratch, True)


@kernel(max_registers=64)
def choose_splits(work: Workspace, scratch: Scratch) -> None:
    """Split each node by its best candidate, with a warp for each node. A candidate with no feature scores 0."""
    progress = at(work.progress, 0)
    n_shares = count_shares(work, work.choice.n_tree_features)
    position = thread_in_grid() >> 5
    while position < progress.level_stop - progress.level_start:
        candidates = advance(work.candidates, position * n_shares)
        score = 0.0
        feature = NO_RANK
        first = lane_in_warp()
        while first < n_shares:
            for step in range(_LOADS_IN_FLIGHT):
                candidate = at(candidates, min(first + step * WARP, n_shares - 1))
                own_score = candidate.score
                own_feature = int64(candidate.feature)
                is_better = (own_score > score) | ((own_score == score) & (own_feature < feature))
                score, feature = own_score if is_better else score, own_feature if is_better else feature
            first += _LOADS_IN_FLIGHT * WARP
        score, feature = warp_best(score, feature)
        if lane_in_warp() == 0 and score > 0.0:
            share = divide(int64(work.choice.places[feature]), n_shares)[1]
            split_node(work, progress.level_start + position, at(candidates, share))
        position += grid_size() >> 5
