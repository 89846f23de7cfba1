"""The best cut of one feature for a tree whose leaves are vectors."""

import numpy as np

from gpuboost.backends.cpu.growth.scans import (
    CATEGORY_SUMS,
    order_categories,
    rank_categories,
    sums_at,
    write_categories,
)
from gpuboost.backends.cpu.growth.scratch import Scratch
from gpuboost.backends.cpu.runtime.intrinsics import stack_array
from gpuboost.formulas.boosting.gains import Sums, less, score_to_beat
from gpuboost.formulas.boosting.vectors import (
    Vectors,
    admitted_score,
    component_score,
    direction_of,
    gain_of_categories,
)
from gpuboost.formulas.layouts.records import (
    MAX_CATEGORY_BINS,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    NONE,
)
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Float64s, Record, advance

_BLOCK = 256  # the bins that are scored at a time


@inlined
def _component(vectors: Vectors, component: int) -> Float64s:
    return advance(vectors.sums, component * vectors.stride)


@subroutine
def _best_cut(
    work: Workspace, vectors: Vectors, moves_missing: bool, rules: Rules, direction: float
) -> tuple[float, int]:
    """Return the top score, and the lowest bin that has it."""
    n_bins = vectors.n_bins
    n_channels = work.sizes.n_channels
    scores = stack_array(_BLOCK, np.float64)
    hessians = stack_array(_BLOCK, np.float64)
    counts = stack_array(_BLOCK, np.float64)
    top_score, top_bin = 0.0, 0
    for first in range(0, n_bins, _BLOCK):
        count = min(_BLOCK, n_bins - first)
        whole = Sums(0.0, 0.0, 0.0)
        for index in range(count):
            scores[index] = hessians[index] = 0.0
        for component in range(work.sizes.leaf_width):
            sums = _component(vectors, component)
            total = sums_at(sums, n_bins, n_channels, n_bins - 1)
            moved = sums_at(sums, n_bins, n_channels, MISSING_BIN) if moves_missing else Sums(0.0, 0.0, 0.0)
            for index in range(count):
                left = less(sums_at(sums, n_bins, n_channels, first + index), moved)
                scores[index] += component_score(left, total, rules, direction)
                hessians[index] = hessians[index] + left.hessian
                counts[index] = left.n_rows
            whole = Sums(0.0, whole.hessian + total.hessian, total.n_rows)
        for index in range(count):
            score = admitted_score(scores[index], Sums(0.0, hessians[index], counts[index]), whole, rules)
            if score > top_score:
                top_score = score
                top_bin = first + index
    return top_score, top_bin


@inlined
def _scan_numbers(work: Workspace, feature: int, vectors: Vectors, rules: Rules, best: Record) -> None:
    has_missing = False
    direction = direction_of(work, feature)
    for component in range(work.sizes.leaf_width):
        has_missing |= _component(vectors, component)[vectors.n_bins + MISSING_BIN] > 0.0
    score, last_bin = _best_cut(work, vectors, has_missing, rules, direction)
    side = MISSING_UNSEEN
    if has_missing:
        side = MISSING_RIGHT
        other_score, other_bin = _best_cut(work, vectors, not has_missing, rules, direction)
        if other_score > score or (other_score == score and other_bin < last_bin):
            score, last_bin, side = other_score, other_bin, MISSING_LEFT
    if score > best.score:
        best.score, best.feature, best.bin, best.missing_side = score, feature, last_bin, side


@inlined
def _scan_categories(
    work: Workspace, ordered: Float64s, feature: int, vectors: Vectors, rules: Rules, best: Record
) -> None:
    leader, top_gain = 0, 0.0
    for component in range(work.sizes.leaf_width):
        gain = gain_of_categories(_component(vectors, component), vectors.n_bins, True, rules)
        if component == 0 or gain > top_gain:
            leader, top_gain = component, gain
    seen, ranks = stack_array(MAX_CATEGORY_BINS, np.int64), stack_array(MAX_CATEGORY_BINS, np.int64)
    n_seen = rank_categories(_component(vectors, leader), vectors.n_bins, rules, seen, ranks)
    ranked = Vectors(ordered, n_seen, CATEGORY_SUMS)
    for component in range(work.sizes.leaf_width):
        sums, target = _component(vectors, component), _component(ranked, component)
        order_categories(sums, vectors.n_bins, work.sizes.n_channels, seen, ranks, n_seen, target)
    score, last_rank = _best_cut(work, ranked, False, rules, 0.0)
    if score > best.score:
        best.score, best.feature = score, feature
        write_categories(seen, ranks, n_seen, last_rank, best)


@subroutine
def scan_vectors(
    work: Workspace, scratch: Scratch, thread: int, feature: int, vectors: Vectors, rules: Rules, best: Record
) -> None:
    """Replace `best` if this feature beats it."""
    floor = hessian = 0.0
    for component in range(work.sizes.leaf_width):
        total = sums_at(_component(vectors, component), vectors.n_bins, work.sizes.n_channels, vectors.n_bins - 1)
        floor, hessian = floor + score_to_beat(total.gradient, total.hessian, rules), hessian + total.hessian
    if hessian < 2.0 * rules.min_hessian:
        return
    if best.feature == NONE:
        best.score = floor
    if work.is_categorical[feature]:
        ordered = advance(scratch.ranked_sums, thread * work.sizes.leaf_width * CATEGORY_SUMS)
        _scan_categories(work, ordered, feature, vectors, rules, best)
    else:
        _scan_numbers(work, feature, vectors, rules, best)
    if best.feature == feature:
        best.gain = best.score - floor
        best.middle = 0.0
