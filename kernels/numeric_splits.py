"""The best split of each node among its numeric features of up to 256 bins, which is most of a fit's search.

A warp takes one family through one share of the features. It copies a feature's sums into shared memory as
[channel][bin], subtracting the smaller sibling's from the parent's on the way. Each thread then takes a run of up to
eight neighbouring bins, so that one scan across the warp gives every run its starting sum. A thread screens its run's
cuts in float32, as `screening.py` describes, and only those that pass get an exact score.

A gap after every eight bins keeps the threads' runs on different banks. The first gaps cache the rules of the tree that
the warp searched last, since working them out takes float64.
"""

from typing import Any, NamedTuple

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
from gpuboost.formulas.nodes import count_families, count_shares, family_members
from gpuboost.formulas.runtime.pointers import Int64s, Pointer, Record, advance, at, int64, retype
from gpuboost.formulas.runtime.team import NO_RANK
from kernels.parts import pooled_sums
from kernels.scans import as_sums
from kernels.screening import (
    NO_LIMIT,
    ZERO,
    Screen,
    bar_for,
    cut_in_parts,
    estimate_children,
    estimate_leaf,
    estimate_pull,
    make_screen,
    parts_less,
)
from kernels.threads import (
    ALL_LANES,
    ballot,
    count_lanes,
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
_TREE_GAP, _SCORE_FACTOR_GAP, _RULES_GAP = range(3)
_SCREEN_GAP = _RULES_GAP + len(Rules._fields)
_MISSING_RIGHT_CUTS = 0x5555

_Totals = tuple[int, int, int]  # the sums of gradients, hessians and rows


class SplitLimits(NamedTuple):
    """Which limits a split must obey besides its hessian. Each costs registers, so one kernel has neither."""

    counts_rows: bool
    has_bounds: bool


@device
def is_numeric_search(work: Workspace, index: int, sibling: int, feature: int) -> bool:
    """Whether these kernels search this feature for this family. `search_other_features` searches the rest."""
    has_slots = at(work.nodes, index).slot != NONE and (sibling == NONE or at(work.nodes, sibling).slot != NONE)
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    return has_slots and not work.is_categorical[feature] and n_bins <= SCAN_BINS


@device
def _staged(bin_index: int, counts_rows: bool) -> Int64s:
    """Return a pointer to a bin's first channel in this warp's shared memory."""
    first = (thread_in_block() >> 5) * (N_CHANNELS if counts_rows else N_CHANNELS - 1) * SCAN_CELLS
    return advance(shared_memory(np.int64), narrow(first + bin_index + (bin_index >> 3)))


@device
def _gap(gap: int, kind: type, counts_rows: bool) -> Pointer:
    """Return a pointer to the spare cell after one of the first channel's runs of eight bins."""
    return retype(advance(_staged(0, counts_rows), 9 * gap + 8), kind)


@device
def _keep_rules(work: Workspace, tree: int, counts_rows: bool) -> None:
    """Write the tree's rules and screen into the gaps, a field in each, unless they are there already."""
    if lane_in_warp() == 0 and _gap(_TREE_GAP, np.int64, counts_rows)[0] != tree:
        rules = search_rules(work, at(work.trees, tree))
        screen, score_factor = make_screen(rules)
        _gap(_TREE_GAP, np.int64, counts_rows)[0] = tree
        _gap(_SCORE_FACTOR_GAP, np.float64, counts_rows)[0] = score_factor
        for field in range(len(rules)):
            _gap(_RULES_GAP + field, np.float64, counts_rows)[0] = rules[field]
        for field in range(3):
            _gap(_SCREEN_GAP + field, np.int64, counts_rows)[0] = screen[:3][field]
            _gap(_SCREEN_GAP + 3 + field, np.float32, counts_rows)[0] = screen[3:][field]


@device
def _kept_rules(counts_rows: bool) -> Rules:
    def read(field: int) -> float:
        return _gap(_RULES_GAP + field, np.float64, counts_rows)[0]

    return Rules(read(0), read(1), read(2), read(3), read(4) if counts_rows else 0.0)


@device
def _kept_screen(counts_rows: bool) -> Screen:
    def read(field: int, kind: type) -> Any:
        return _gap(_SCREEN_GAP + field, kind, counts_rows)[0]

    integers = read(0, np.int64), read(1, np.int64), read(2, np.int64)
    return Screen(*integers, read(3, np.float32), read(4, np.float32), read(5, np.float32))


@device
def _stage(sums: Int64s, n_bins: int, n_channels: int, n_steps: int, subtracts: bool, staged: Int64s) -> None:
    """Copy sums to shared memory, from this thread's cell `staged` on. All loads come first, so that they overlap."""
    first_bin = narrow(lane_in_warp())
    loaded = cuda.local.array((2, _N_STEPS), np.int64)
    n_ahead = np.int32(n_bins - first_bin)
    for channel in range(n_channels):
        own = advance(sums, channel * n_bins + first_bin)
        for step in range(n_steps):
            loaded[channel, step] = own[step * WARP] if step * WARP < n_ahead else 0
    for channel in range(n_channels):
        own = advance(sums, channel * n_bins + first_bin)
        for step in range(n_steps):
            cell = channel * SCAN_CELLS + step * (SCAN_CELLS // _N_STEPS)
            total = loaded[channel, step]
            if subtracts and step * WARP < n_ahead:
                total -= staged[cell]
                own[step * WARP] = total
            staged[cell] = total


@device
def _stage_feature(sums: Int64s, n_bins: int, n_steps: int, subtracts: bool, counts_rows: bool) -> None:
    staged = _staged(narrow(lane_in_warp()), counts_rows)
    _stage(sums, n_bins, 2, n_steps, subtracts, staged)
    if counts_rows:
        _stage(advance(sums, WEIGHT * n_bins), n_bins, 1, n_steps, subtracts, advance(staged, WEIGHT * SCAN_CELLS))


@device
def _read_bin(bin_index: int, counts_rows: bool) -> _Totals:
    cell = _staged(bin_index, counts_rows)
    return cell[GRADIENT * SCAN_CELLS], cell[HESSIAN * SCAN_CELLS], cell[WEIGHT * SCAN_CELLS] if counts_rows else 0


@device
def _has_missing(counts_rows: bool) -> bool:
    return _read_bin(narrow(MISSING_BIN), counts_rows)[HESSIAN] > 0


@device
def _sum_runs(first: int, stop: int, counts_rows: bool) -> tuple[_Totals, _Totals]:
    """Return the sums of the bins before this thread's run, and the sums of all bins."""
    gradient = hessian = n_rows = 0
    bin_index = first
    while bin_index < stop:
        cell = _read_bin(bin_index, counts_rows)
        bin_index = narrow(bin_index + 1)
        gradient, hessian, n_rows = gradient + cell[GRADIENT], hessian + cell[HESSIAN], n_rows + cell[WEIGHT]
    gradients, hessians = warp_running_total(gradient), warp_running_total(hessian)
    counts = warp_running_total(n_rows) if counts_rows else 0
    all_rows = from_lane(counts, WARP - 1) if counts_rows else 0
    total = from_lane(gradients, WARP - 1), from_lane(hessians, WARP - 1), all_rows
    return (gradients - gradient, hessians - hessian, counts - n_rows), total


@device
def _screen_run(
    first: int, stop: int, before: _Totals, total: _Totals, bar: np.float32, screen: Screen, counts_rows: bool
) -> int:
    """Return a bit, in the order of rank, for each cut in this thread's run that may reach the bar and be the best."""
    all_gradients, all_hessians = cut_in_parts(total[GRADIENT]), cut_in_parts(total[HESSIAN])
    max_hessian, max_rows = total[HESSIAN] - screen.min_hessian, total[WEIGHT] - screen.min_rows
    top, cuts, keeps_missing = ZERO, 0, 0
    while keeps_missing <= _has_missing(counts_rows):
        moved = (0, 0, 0) if keeps_missing else _read_bin(MISSING_BIN, counts_rows)
        gradient, hessian, n_rows = before[0] - moved[0], before[1] - moved[1], before[2] - moved[2]
        next_bin, next_bit = first, 1 + keeps_missing
        while next_bin < stop:
            cell, bit = _read_bin(next_bin, counts_rows), next_bit
            next_bin, next_bit = narrow(next_bin + 1), narrow(next_bit << 2)
            gradient, hessian, n_rows = gradient + cell[GRADIENT], hessian + cell[HESSIAN], n_rows + cell[WEIGHT]
            # A cut after an empty bin repeats the cut before it, so skip it.
            is_allowed = (cell[HESSIAN] != 0) & (hessian >= screen.min_hessian) & (hessian <= max_hessian)
            if counts_rows:
                is_allowed &= (n_rows >= screen.min_rows) & (n_rows <= max_rows)
            if is_allowed:
                left = cut_in_parts(gradient), cut_in_parts(hessian)
                pulls = estimate_pull(left[0], screen), estimate_pull(parts_less(all_gradients, left[0]), screen)
                estimate = estimate_children(pulls, (left[1], parts_less(all_hessians, left[1])), screen)
                bar = max(bar, bar_for(estimate))
                passes = (estimate >= bar) & (pulls[0] + pulls[1] > ZERO)  # with no pull the score is exactly 0
                cuts = narrow((0 if top < bar else cuts) | (bit if passes else 0))
                top = max(top, estimate)
        keeps_missing = narrow(keeps_missing + 1)
    for step in range(5):
        bar = max(bar, cuda.shfl_xor_sync(ALL_LANES, bar, 1 << step))
    return 0 if top < bar else cuts


@device
def _screen_cuts(first: int, stop: int, before: _Totals, total: _Totals, best: Record, counts_rows: bool) -> int:
    """Screen this thread's cuts against the node's own score and the best of earlier features, which lane 0 reads."""
    screen = _kept_screen(counts_rows)
    rival = estimate_leaf(estimate_pull(cut_in_parts(total[GRADIENT]), screen), cut_in_parts(total[HESSIAN]), screen)
    if lane_in_warp() == 0 and best.feature != NONE:
        rival = max(rival, np.float32(best.score * _gap(_SCORE_FACTOR_GAP, np.float64, counts_rows)[0]))
    if screen.whole_alpha or screen.max_delta_step < NO_LIMIT:
        return _screen_run(first, stop, before, total, bar_for(rival), screen, counts_rows)
    # These are the same values as constants, so that the usual case compiles to a loop with no branches for them.
    plain = Screen(screen.min_hessian, screen.min_rows, int64(0), ZERO, screen.reg_lambda, NO_LIMIT)
    return _screen_run(first, stop, before, total, bar_for(rival), plain, counts_rows)


@device
def _score_cuts(
    cuts: int, first: int, before: _Totals, total: Sums, rules: Rules, bounds: Bounds, counts_rows: bool
) -> tuple[float, int, float]:
    """Return the exact score, the rank and the middle value of the best cut among those whose bits are set."""
    score, rank, middle = 0.0, NO_RANK, 0.0
    gradient, hessian, n_rows = before
    next_bin = first
    while cuts:
        own_rank = narrow(2 * first + count_lanes(~cuts & (cuts - 1)))
        cuts = narrow(cuts & (cuts - 1))
        while next_bin <= own_rank >> 1:
            cell = _read_bin(next_bin, counts_rows)
            next_bin = narrow(next_bin + 1)
            gradient, hessian, n_rows = gradient + cell[GRADIENT], hessian + cell[HESSIAN], n_rows + cell[WEIGHT]
        if bounds.are_used and _read_bin(own_rank >> 1, counts_rows)[HESSIAN] == 0:
            continue
        moved = (0, 0, 0) if own_rank & 1 else _read_bin(MISSING_BIN, counts_rows)
        left = as_sums(gradient - moved[0], hessian - moved[1], n_rows - moved[2])
        own_score = bounded_score(left, total, rules, bounds)
        if own_score > score:
            score, rank = own_score, own_rank
            middle = middle_value(left, total, rules, bounds) if bounds.are_used else 0.0
    return score, rank, middle


@device
def _scan(work: Workspace, index: int, place: int, n_bins: int, limits: SplitLimits) -> None:
    """Replace the node's candidate if this feature beats it.

    A cut's rank is twice its last bin on the left, plus 1 if the missing bin goes left too.
    """
    run_length = (n_bins + WARP - 1) >> 5
    counts_rows = limits.counts_rows
    first = narrow(narrow(lane_in_warp()) * run_length)
    before, total = _sum_runs(first, narrow(first + run_length), counts_rows)
    if total[HESSIAN] < 2 * _kept_screen(counts_rows).min_hessian:
        return
    best = candidate_of(work, narrow(index), divide(place, _count_shares(work))[1])
    bounds = Bounds(False, 0.0, 0.0, 0.0)
    if limits.has_bounds:  # a score under bounds is a difference, which the screen's proof does not cover
        bounds = bounds_for(work, at(work.nodes, index), int64(work.choice.features[place]))
        cuts = ((1 << 2 * run_length) - 1) & (-1 if _has_missing(counts_rows) else _MISSING_RIGHT_CUTS)
    else:
        cuts = _screen_cuts(first, narrow(first + run_length), before, total, best, counts_rows)
    lanes = ballot(cuts != 0)
    if not lanes:
        return
    score, rank, middle = 0.0, NO_RANK, 0.0
    if cuts:
        sums = as_sums(*total)
        score, rank, middle = _score_cuts(cuts, first, before, sums, _kept_rules(counts_rows), bounds, counts_rows)
    top_rank = warp_best(score, rank)[1] if lanes & (lanes - 1) else rank
    cuda.syncwarp()  # wait until lane 0 has read the candidate
    if rank != top_rank or rank == NO_RANK:
        return
    floor = bounded_floor(as_sums(*total), _kept_rules(counts_rows), bounds)
    if score > floor and score > best.score:
        best.score = score
        best.gain = score - floor
        best.middle = middle
        best.feature = work.choice.features[narrow(place)]
        best.bin = rank >> 1
        side = MISSING_LEFT if rank & 1 else MISSING_RIGHT
        best.missing_side = side if _has_missing(counts_rows) else MISSING_UNSEEN


@device
def candidate_of(work: Workspace, index: int, share: int) -> Record:
    position = index - at(work.progress, 0).level_start
    return at(work.candidates, position * count_shares(work, work.choice.n_tree_features) + share)


@device
def clear_candidates(work: Workspace, smaller: int, larger: int, share: int) -> None:
    lane = narrow(lane_in_warp())
    index = larger if lane else smaller
    if lane < 2 and index != NONE:
        candidate = candidate_of(work, index, share)
        candidate.feature, candidate.score = NONE, 0.0


@device
def _search_feature(
    work: Workspace, scratch: Scratch, index: int, subtracts: bool, place: int, limits: SplitLimits
) -> None:
    feature = int64(work.choice.features[place])
    node = at(work.nodes, index)
    n_bins = narrow(work.bin_offsets[feature + 1] - work.bin_offsets[feature])
    sums = pooled_sums(work, scratch, int64(node.slot), feature)
    cuda.syncwarp()  # other threads may still be in the last scan
    _keep_rules(work, int64(node.tree), limits.counts_rows)
    if n_bins > WARP:
        _stage_feature(sums, n_bins, _N_STEPS, subtracts, limits.counts_rows)
    else:  # most columns of a sparse table have few bins, and most nodes have all their rows in one of them
        _stage_feature(sums, n_bins, 1, subtracts, limits.counts_rows)
        if count_lanes(ballot(_read_bin(narrow(lane_in_warp()), limits.counts_rows)[HESSIAN] != 0)) < 2:
            return
    cuda.syncwarp()
    if may_split_on(work, node, feature):
        _scan(work, index, place, n_bins, limits)


@device
def _sibling_of(work: Workspace, index: int) -> int:
    level_start = at(work.progress, 0).level_start
    return level_start + ((index - level_start) ^ 1) if level_start else NONE


@device
def _count_shares(work: Workspace) -> int:
    return narrow(count_shares(work, work.choice.n_tree_features))


@device
def _search(work: Workspace, scratch: Scratch, limits: SplitLimits) -> None:
    """Search the level. A scan needs the registers, so most values are found again from the task and the place."""
    if lane_in_warp() == 0:
        _gap(_TREE_GAP, np.int64, limits.counts_rows)[0] = NONE
    task = narrow(thread_in_grid() >> 5)
    while task < count_families(at(work.progress, 0)) * _count_shares(work):
        family, place = divide(task, _count_shares(work))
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
                place = narrow(place + _count_shares(work))
            if sibling != NONE:
                index = narrow(sibling)
                subtracts = not subtracts
        task = narrow(task + (grid_size() >> 5))


@kernel(max_threads=SCAN_THREADS, max_registers=80)
def search_numbers(work: Workspace, scratch: Scratch) -> None:
    _search(work, scratch, SplitLimits(False, False))


@kernel(max_threads=SCAN_THREADS, max_registers=128)
def search_limited_numbers(work: Workspace, scratch: Scratch) -> None:
    """Do what `search_numbers` does, with a minimum count of rows or monotone constraints."""
    _search(work, scratch, SplitLimits(work.sizes.n_channels == N_CHANNELS, work.choice.has_directions != 0))
