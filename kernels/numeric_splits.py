"""The best split of each node among its numeric features of up to 256 bins, which is most of a fit's search.

A warp takes one family through one group of features. It copies a feature's sums into shared memory as [channel][bin],
subtracting the smaller sibling's from the parent's on the way. Each thread then takes a run of up to eight
neighbouring bins, so that one scan across the warp gives every run its start.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import SCAN_BINS, SCAN_CELLS, SCAN_THREADS, WARP, Scratch
from gpuboost.formulas.boosting.constraints import (
    Bounds,
    bounded_floor,
    bounded_score,
    bounds_for,
    may_split_on,
    middle_value,
)
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.gains import Sums
from gpuboost.formulas.layouts.records import (
    GRADIENT,
    HESSIAN,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    N_CHANNELS,
    NONE,
    WEIGHT,
)
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.nodes import count_families, count_groups, family_members
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, int64
from gpuboost.formulas.runtime.thread_group import NO_RANK
from kernels.parts import pooled_sums
from kernels.scans import as_sums
from kernels.threads import (
    divide,
    from_lane,
    grid_size,
    lane_in_warp,
    narrow,
    shared_memory,
    thread_in_block,
    thread_in_grid,
    warp_best,
    warp_running_total,
)
from kernels.toolchain import device, kernel

_N_STEPS = SCAN_BINS // WARP


class SplitLimits(NamedTuple):
    """What a split must obey besides its hessian. Each costs registers, so one kernel is compiled with neither."""

    counts_rows: bool
    has_bounds: bool


@device
def is_numeric_search(work: Workspace, index: int, sibling: int, feature: int) -> bool:
    """Whether these kernels take a family through a feature. `search_other_features` takes the rest."""
    has_slots = at(work.nodes, index).slot != NONE and (sibling == NONE or at(work.nodes, sibling).slot != NONE)
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    return has_slots and not work.is_categorical[feature] and n_bins <= SCAN_BINS


@device
def _staged(bin_index: int, counts_rows: bool) -> Int64s:
    """A bin's first channel. A gap after every eight bins keeps the threads' runs on different banks."""
    first = (thread_in_block() >> 5) * (N_CHANNELS if counts_rows else N_CHANNELS - 1) * SCAN_CELLS
    return advance(shared_memory(np.int64), narrow(first + bin_index + (bin_index >> 3)))


@device
def _stage(sums: Int64s, n_bins: int, n_channels: int, subtracts: bool, staged: Int64s) -> None:
    """`staged` is this thread's first cell. All loads come before any store, so that they are in flight together."""
    first_bin = narrow(lane_in_warp())
    loaded = cuda.local.array((2, _N_STEPS), np.int64)
    n_ahead = np.int32(n_bins - first_bin)
    for channel in range(n_channels):
        own = advance(sums, channel * n_bins + first_bin)
        for step in range(_N_STEPS):
            loaded[channel, step] = own[step * WARP] if step * WARP < n_ahead else 0
    for channel in range(n_channels):
        own = advance(sums, channel * n_bins + first_bin)
        for step in range(_N_STEPS):
            cell = channel * SCAN_CELLS + step * (SCAN_CELLS // _N_STEPS)
            total = loaded[channel, step]
            if subtracts and step * WARP < n_ahead:
                total -= staged[cell]
                own[step * WARP] = total
            staged[cell] = total


@device
def _read_bin(bin_index: int, counts_rows: bool) -> tuple[int, int, int]:
    cell = _staged(bin_index, counts_rows)
    return cell[GRADIENT * SCAN_CELLS], cell[HESSIAN * SCAN_CELLS], cell[WEIGHT * SCAN_CELLS] if counts_rows else 0


@device
def _has_missing(counts_rows: bool) -> bool:
    return _read_bin(narrow(MISSING_BIN), counts_rows)[HESSIAN] > 0


@device
def _sum_runs(first: int, stop: int, counts_rows: bool) -> tuple[tuple[int, int, int], Sums]:
    """The sums of the bins before this thread's run, and of all."""
    gradient = hessian = n_rows = 0
    bin_index = first
    while bin_index < stop:
        cell = _read_bin(bin_index, counts_rows)
        bin_index = narrow(bin_index + 1)
        gradient, hessian, n_rows = gradient + cell[GRADIENT], hessian + cell[HESSIAN], n_rows + cell[WEIGHT]
    gradients, hessians = warp_running_total(gradient), warp_running_total(hessian)
    counts = warp_running_total(n_rows) if counts_rows else 0
    all_rows = from_lane(counts, WARP - 1) if counts_rows else 0
    total = as_sums(from_lane(gradients, WARP - 1), from_lane(hessians, WARP - 1), all_rows)
    return (gradients - gradient, hessians - hessian, counts - n_rows), total


@device
def _scan(work: Workspace, index: int, place: int, n_bins: int, limits: SplitLimits) -> None:
    """Replace the node's candidate if this feature beats it.

    A cut's rank is twice its last bin on the left, plus 1 if the missing bin goes left too.
    """
    run_length = (n_bins + WARP - 1) >> 5
    counts_rows = limits.counts_rows
    first = narrow(narrow(lane_in_warp()) * run_length)
    stop = narrow(first + run_length)
    before, total = _sum_runs(first, stop, counts_rows)
    rules = search_rules(work, at(work.trees, at(work.nodes, index).tree))
    rules = Rules(rules[0], rules[1], rules[2], rules.min_hessian, rules.min_rows if counts_rows else 0.0)
    if total.hessian < 2.0 * rules.min_hessian:
        return
    bounds = Bounds(False, 0.0, 0.0, 0.0)
    if limits.has_bounds:
        bounds = bounds_for(work, at(work.nodes, index), int64(work.choice.features[place]))
    score, rank, middle, keeps_missing = 0.0, NO_RANK, 0.0, 0
    while keeps_missing <= _has_missing(counts_rows):
        moved = (0, 0, 0) if keeps_missing else _read_bin(MISSING_BIN, counts_rows)
        gradient, hessian, n_rows = before[0] - moved[0], before[1] - moved[1], before[2] - moved[2]
        next_bin = first
        while next_bin < stop:
            cell = _read_bin(next_bin, counts_rows)
            own_rank = 2 * next_bin + keeps_missing
            next_bin = narrow(next_bin + 1)
            gradient, hessian, n_rows = gradient + cell[GRADIENT], hessian + cell[HESSIAN], n_rows + cell[WEIGHT]
            if cell[HESSIAN] == 0:  # the split would be the one before it again
                continue
            left = as_sums(gradient, hessian, n_rows)
            own_score = bounded_score(left, total, rules, bounds)
            if own_score > score or (own_score == score and own_rank < rank):
                score = own_score
                rank = narrow(own_rank)
                middle = middle_value(left, total, rules, bounds) if bounds.are_used else 0.0
        keeps_missing = narrow(keeps_missing + 1)
    top_score, top_rank = warp_best(score, rank)
    floor = bounded_floor(total, rules, bounds)
    place = narrow(place)
    best = candidate_of(work, narrow(index), divide(place, _count_groups(work))[1])
    if rank == top_rank and top_score > floor and top_score > best.score:
        best.score = top_score
        best.gain = top_score - floor
        best.middle = middle
        best.feature = work.choice.features[place]
        best.bin = rank >> 1
        side = MISSING_LEFT if rank & 1 else MISSING_RIGHT
        best.missing_side = side if _has_missing(counts_rows) else MISSING_UNSEEN


@device
def candidate_of(work: Workspace, index: int, group: int) -> Record:
    position = index - at(work.progress, 0).level_start
    return at(work.candidates, position * count_groups(work, work.choice.n_tree_features) + group)


@device
def clear_candidates(work: Workspace, smaller: int, larger: int, group: int) -> None:
    lane = narrow(lane_in_warp())
    index = larger if lane else smaller
    if lane < 2 and index != NONE:
        candidate = candidate_of(work, index, group)
        candidate.feature, candidate.score = NONE, 0.0


@device
def _search_feature(
    work: Workspace, scratch: Scratch, index: int, subtracts: bool, place: int, limits: SplitLimits
) -> None:
    feature = int64(work.choice.features[place])
    node = at(work.nodes, index)
    n_bins = narrow(work.bin_offsets[feature + 1] - work.bin_offsets[feature])
    sums = pooled_sums(work, scratch, int64(node.slot), feature)
    staged = _staged(narrow(lane_in_warp()), limits.counts_rows)
    cuda.syncwarp()  # other threads may still be in the last scan
    _stage(sums, n_bins, 2, subtracts, staged)
    if limits.counts_rows:
        _stage(advance(sums, WEIGHT * n_bins), n_bins, 1, subtracts, advance(staged, WEIGHT * SCAN_CELLS))
    cuda.syncwarp()
    if may_split_on(work, node, feature):
        _scan(work, index, place, n_bins, limits)


@device
def _sibling_of(work: Workspace, index: int) -> int:
    level_start = at(work.progress, 0).level_start
    return level_start + ((index - level_start) ^ 1) if level_start else NONE


@device
def _count_groups(work: Workspace) -> int:
    return narrow(count_groups(work, work.choice.n_tree_features))


@device
def _search(work: Workspace, scratch: Scratch, limits: SplitLimits) -> None:
    """Little is held across a scan, which needs the registers: the rest is found again from the task and the place."""
    task = narrow(thread_in_grid() >> 5)
    while task < count_families(at(work.progress, 0)) * _count_groups(work):
        family, place = divide(task, _count_groups(work))
        smaller, larger = family_members(work, at(work.progress, 0).level_start, family)
        clear_candidates(work, smaller, larger, place)
        index = narrow(smaller)
        subtracts = False
        while place < work.choice.n_tree_features:
            feature = int64(work.choice.features[place])
            sibling = _sibling_of(work, index)
            if is_numeric_search(work, index, sibling, feature):
                _search_feature(work, scratch, index, subtracts, narrow(place), limits)
            sibling = _sibling_of(work, narrow(index))
            if subtracts or sibling == NONE:
                place = narrow(place + _count_groups(work))
            if sibling != NONE:
                index = narrow(sibling)
                subtracts = not subtracts
        task = narrow(task + (grid_size() >> 5))


@kernel(max_threads=SCAN_THREADS, max_registers=80)
def search_numbers(work: Workspace, scratch: Scratch) -> None:
    _search(work, scratch, SplitLimits(False, False))


@kernel(max_threads=SCAN_THREADS, max_registers=128)
def search_limited_numbers(work: Workspace, scratch: Scratch) -> None:
    """With a count of rows or monotone constraints."""
    _search(work, scratch, SplitLimits(work.sizes.n_channels == N_CHANNELS, work.choice.has_directions != 0))
