"""The best cut of one feature for a tree whose leaves are vectors. A warp's lanes go across the bins."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import WARP
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.gains import Sums, less, score_to_beat
from gpuboost.formulas.boosting.vectors import (
    Vectors,
    admitted_score,
    component_score,
    direction_of,
    gain_of_categories,
)
from gpuboost.formulas.layouts.records import MISSING_BIN, N_CHANNELS
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, int64
from gpuboost.formulas.runtime.team import NO_RANK
from kernels.scans import Histogram, as_sums, category_tables, histogram_total, rank_categories, read_cell, write_cut
from kernels.threads import from_lane, lane_in_warp, warp_best, warp_running_total
from kernels.toolchain import device


@device
def _component(work: Workspace, vectors: Vectors, component: int) -> Histogram:
    return Histogram(
        advance(vectors.sums, component * vectors.stride), vectors.n_bins, work.sizes.n_channels == N_CHANNELS
    )


@device
def _sums_at(histogram: Histogram, index: int) -> Sums:
    gradient, hessian, n_rows = read_cell(histogram, index)
    return as_sums(gradient, hessian, n_rows)


@device
def _find_leader(work: Workspace, vectors: Vectors, rules: Rules) -> int:
    """Return the component by which the categories are ordered. Here the lanes go across the components."""
    top_gain = -np.inf
    leader = NO_RANK
    component = lane_in_warp()
    while component < work.sizes.leaf_width:
        gain = gain_of_categories(_component(work, vectors, component).sums, vectors.n_bins, False, rules)
        if gain > top_gain:
            top_gain, leader = gain, component
        component += WARP
    return warp_best(top_gain, leader)[1]


@device
def _accumulate(work: Workspace, vectors: Vectors, leader: Histogram, is_ranked: bool, totals: Vectors) -> None:
    """Write running totals over the bins, or over the ranks of the categories that the leading component has."""
    n_bins = vectors.n_bins
    for component in range(work.sizes.leaf_width):
        for channel in range(work.sizes.n_channels):
            sums = advance(vectors.sums, component * vectors.stride + channel * n_bins)
            carried = first = 0
            while first < n_bins:
                position = first + lane_in_warp()
                amount = 0
                if position < n_bins:
                    index = int64(category_tables()[2][position]) if is_ranked else position
                    amount = 0 if is_ranked and read_cell(leader, index)[1] == 0 else sums[index]
                through = carried + warp_running_total(amount)
                if position < n_bins:
                    totals.sums[component * totals.stride + channel * n_bins + position] = through
                carried = from_lane(through, WARP - 1)
                first = first + WARP
    cuda.syncwarp()


@device
def _score_cut(
    work: Workspace, totals: Vectors, position: int, moves_missing: bool, rules: Rules, direction: float
) -> float:
    score = 0.0
    left = Sums(0.0, 0.0, 0.0)
    whole = Sums(0.0, 0.0, 0.0)
    for component in range(work.sizes.leaf_width):
        histogram = _component(work, totals, component)
        own, total = _sums_at(histogram, position), _sums_at(histogram, totals.n_bins - 1)
        if moves_missing:
            own = less(own, _sums_at(histogram, MISSING_BIN))
        score += component_score(own, total, rules, direction)
        left = Sums(0.0, left.hessian + own.hessian, own.n_rows)
        whole = Sums(0.0, whole.hessian + total.hessian, total.n_rows)
    return admitted_score(score, left, whole, rules)


@device
def scan_vectors(
    work: Workspace, feature: int, vectors: Vectors, room: Int64s, best: Record, best_score: float
) -> None:
    """Replace `best` if this feature beats `best_score`."""
    rules = search_rules(work, at(work.trees, 0))
    is_categorical = work.is_categorical[feature] != 0
    floor, hessian, has_missing = 0.0, 0.0, False
    for component in range(work.sizes.leaf_width):
        total = histogram_total(_component(work, vectors, component))
        floor, hessian = floor + score_to_beat(total.gradient, total.hessian, rules), hessian + total.hessian
        has_missing |= not is_categorical and read_cell(_component(work, vectors, component), MISSING_BIN)[1] > 0
    if hessian < 2.0 * rules.min_hessian:
        return
    leader = _component(work, vectors, _find_leader(work, vectors, rules) if is_categorical else 0)
    if is_categorical:
        rank_categories(leader, rules)
    totals = Vectors(room, vectors.n_bins, work.sizes.n_channels * vectors.n_bins)
    _accumulate(work, vectors, leader, is_categorical, totals)
    top_score = 0.0
    top_rank = NO_RANK
    position = lane_in_warp()
    direction = direction_of(work, feature)
    while position < vectors.n_bins:
        for keeps_missing in range(2 if has_missing else 1):
            score = _score_cut(work, totals, position, has_missing and keeps_missing == 0, rules, direction)
            if score > top_score:
                top_score = score
                top_rank = 2 * position + keeps_missing
        position += WARP
    top_score, top_rank = warp_best(top_score, top_rank)
    if not (top_score > best_score and top_score > floor):
        return
    write_cut(work, feature, leader, top_rank, has_missing, best)
    if lane_in_warp() == 0:
        best.score = top_score
        best.gain = top_score - floor
        best.middle = 0.0
