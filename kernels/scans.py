"""The best cut of one feature, from its histogram. A warp's lanes go across the bins."""

from typing import NamedTuple

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import CATEGORY_SHARED_BYTES, WARP
from gpuboost.formulas.boosting.constraints import Bounds, bounded_floor, bounded_score, bounds_for, middle_value
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.gains import Sums, category_response
from gpuboost.formulas.layouts.records import (
    CATEGORY_WORDS,
    MAX_CATEGORY_BINS,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
)
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.nodes import side_of_missing_category
from gpuboost.formulas.runtime.pointers import Bytes, Int64s, Record, advance, at, field_pointer, int64, retype
from gpuboost.formulas.runtime.team import NO_RANK
from kernels.threads import (
    ballot,
    from_lane,
    lane_in_warp,
    shared_memory,
    thread_in_block,
    warp_best,
    warp_running_total,
    warp_sum,
)
from kernels.toolchain import device


class Histogram(NamedTuple):
    """One feature's histogram."""

    sums: Int64s  # [channel][bin]
    n_bins: int
    counts_rows: bool


@device
def read_cell(histogram: Histogram, index: int) -> tuple[int, int, int]:
    sums, n_bins = histogram.sums, histogram.n_bins
    return sums[index], sums[n_bins + index], sums[2 * n_bins + index] if histogram.counts_rows else 0


@device
def as_sums(gradient: int, hessian: int, n_rows: int) -> Sums:
    return Sums(np.float64(gradient), np.float64(hessian), np.float64(n_rows))


@device
def histogram_total(histogram: Histogram) -> Sums:
    gradient = hessian = n_rows = 0
    index = lane_in_warp()
    while index < histogram.n_bins:
        cell = read_cell(histogram, index)
        gradient, hessian, n_rows, index = gradient + cell[0], hessian + cell[1], n_rows + cell[2], index + WARP
    return as_sums(warp_sum(gradient), warp_sum(hessian), warp_sum(n_rows) if histogram.counts_rows else 0)


@device
def category_tables() -> tuple[Bytes, Bytes, Bytes]:
    """Return this warp's shared memory: the responses (float64), each category's rank, and each rank's category."""
    start = advance(shared_memory(np.uint8), (thread_in_block() >> 5) * CATEGORY_SHARED_BYTES)
    return start, advance(start, 8 * MAX_CATEGORY_BINS), advance(start, 9 * MAX_CATEGORY_BINS)


@device
def rank_categories(histogram: Histogram, rules: Rules) -> None:
    """Rank the categories by response, by counting those that precede each. Those that the node lacks come last."""
    memory, ranks, categories = category_tables()
    responses = retype(memory, np.float64)
    category = lane_in_warp()
    while category < histogram.n_bins:
        gradient, hessian, _ = read_cell(histogram, category)
        responses[category] = (
            category_response(np.float64(gradient), np.float64(hessian), rules) if hessian > 0 else np.inf
        )
        category += WARP
    cuda.syncwarp()
    category = lane_in_warp()
    while category < histogram.n_bins:
        response = responses[category]
        rank = 0
        for other in range(histogram.n_bins):
            rank += 1 if responses[other] < response or (responses[other] == response and other < category) else 0
        ranks[category], categories[rank] = rank, category
        category += WARP
    cuda.syncwarp()


@device
def _best_cut(
    histogram: Histogram, is_ranked: bool, total: Sums, rules: Rules, bounds: Bounds
) -> tuple[float, int, float]:
    """Return the best cut's score, rank and middle value.

    A cut's rank is twice its last position on the left, plus 1 if the missing bin goes left too.
    """
    missing = (0, 0, 0) if is_ranked else read_cell(histogram, MISSING_BIN)
    best_score, best_rank, middle = 0.0, NO_RANK, 0.0
    gradient = hessian = n_rows = first = 0
    while first < histogram.n_bins:
        position = first + lane_in_warp()
        cell = (0, 0, 0)
        if position < histogram.n_bins:
            cell = read_cell(histogram, int64(category_tables()[2][position]) if is_ranked else position)
        gradient, hessian = gradient + warp_running_total(cell[0]), hessian + warp_running_total(cell[1])
        if histogram.counts_rows:
            n_rows += warp_running_total(cell[2])
        # A cut after an empty bin repeats the cut before it, so skip it.
        for keeps_missing in range(0 if cell[1] == 0 else 2 if missing[1] > 0 else 1):
            moved = (0, 0, 0) if keeps_missing else missing
            left = as_sums(gradient - moved[0], hessian - moved[1], n_rows - moved[2])
            score = bounded_score(left, total, rules, bounds)
            if score > best_score:
                best_score = score
                best_rank = 2 * position + keeps_missing
                middle = middle_value(left, total, rules, bounds) if bounds.are_used else 0.0
        gradient, hessian = from_lane(gradient, WARP - 1), from_lane(hessian, WARP - 1)
        if histogram.counts_rows:
            n_rows = from_lane(n_rows, WARP - 1)
        first += WARP
    best_score, best_rank = warp_best(best_score, best_rank)
    return best_score, best_rank, from_lane(middle, (best_rank >> 1) & (WARP - 1))


@device
def _write_categories(histogram: Histogram, last_rank: int, best: Record) -> None:
    for word in range(CATEGORY_WORDS):
        category = word * WARP + lane_in_warp()
        is_seen = category < histogram.n_bins and read_cell(histogram, category)[1] > 0
        seen, left = ballot(is_seen), ballot(is_seen and category_tables()[1][category] <= last_rank)
        if lane_in_warp() == 0:
            field_pointer(best, "seen_categories")[word], field_pointer(best, "left_categories")[word] = seen, left


@device
def write_cut(work: Workspace, feature: int, histogram: Histogram, rank: int, has_missing: bool, best: Record) -> None:
    if work.is_categorical[feature]:
        _write_categories(histogram, rank >> 1, best)
    if lane_in_warp() == 0:
        best.feature = feature
        best.bin = rank >> 1
        if work.is_categorical[feature]:
            best.missing_side = side_of_missing_category(best)
        elif has_missing:
            best.missing_side = MISSING_LEFT if rank & 1 else MISSING_RIGHT
        else:
            best.missing_side = MISSING_UNSEEN


@device
def scan_feature(
    work: Workspace, node: Record, feature: int, histogram: Histogram, best: Record, best_score: float
) -> None:
    """Replace `best` if this feature beats `best_score`."""
    rules = search_rules(work, at(work.trees, node.tree))
    total = histogram_total(histogram)
    if total.hessian < 2.0 * rules.min_hessian:
        return
    is_categorical = work.is_categorical[feature] != 0
    if is_categorical:
        rank_categories(histogram, rules)
    bounds = bounds_for(work, node, feature)
    score, rank, middle = _best_cut(histogram, is_categorical, total, rules, bounds)
    floor = bounded_floor(total, rules, bounds)
    if not (score > best_score and score > floor):
        return
    write_cut(work, feature, histogram, rank, read_cell(histogram, MISSING_BIN)[1] > 0, best)
    if lane_in_warp() == 0:
        best.score = score
        best.gain = score - floor
        best.middle = middle
