"""Finding the best cut of one feature. Its histogram is [channel][bin], and holds running totals over the bins."""

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import stack_array, trailing_zeros
from gpuboost.backends.cpu.runtime.vectors import load, true_bits
from gpuboost.formulas.boosting.constraints import Bounds, bounded_floor, bounded_score, bounds_for, middle_value
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.gains import Sums, category_response, less
from gpuboost.formulas.layouts.records import (
    CATEGORY_WORDS,
    MAX_CATEGORY_BINS,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    N_CHANNELS,
    NONE,
)
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.nodes import side_of_missing_category
from gpuboost.formulas.runtime.compiling import c_function, inlined, subroutine
from gpuboost.formulas.runtime.floats import bits_of, from_bits
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, Record, at, field_pointer, int64

CATEGORY_SUMS = N_CHANNELS * MAX_CATEGORY_BINS
_CHUNK = 256
_SCREEN_MARGIN = 1 - 2.0**-48  # wider than rounding, but narrower than the margin by which a split must beat its parent


@inlined
def sums_at(sums: Float64s, n_bins: int, n_channels: int, index: int) -> Sums:
    # Without a channel of counts, the hessian is read as the count. That is harmless, as no minimum applies.
    return Sums(sums[index], sums[n_bins + index], sums[(n_channels - 1) * n_bins + index])


@inlined
def _search_cuts(
    sums: Float64s, n_bins: int, n_channels: int, moved: Sums, rules: Rules, bounds: Bounds, floor: float
) -> tuple[float, int]:
    total = sums_at(sums, n_bins, n_channels, n_bins - 1)
    scores = stack_array(_CHUNK, np.int64)
    top, lowest = 0, NONE
    for first in range(0, n_bins, _CHUNK):
        count, own_top = min(_CHUNK, n_bins - first), 0  # a maximum over integers vectorises; one over floats does not
        for index in range(count):
            left = less(sums_at(sums, n_bins, n_channels, first + index), moved)
            scores[index] = bits_of(bounded_score(left, total, rules, bounds))
            own_top = max(own_top, scores[index])
        if own_top > top:
            top, lowest = own_top, NONE
            if from_bits(top) >= floor:
                lowest = first + _find_first(scores, top)
    return from_bits(top), lowest


@inlined
def _find_first(values: Int64s, wanted: int) -> int:
    """Return the first position of a value that is known to be there."""
    first = int64(0)
    while true_bits(load(values, first, 8) == wanted) == 0:
        first += 8
    return first + trailing_zeros(true_bits(load(values, first, 8) == wanted))


@inlined
def _may_reach(sums: Float64s, n_bins: int, moved: Sums, reg_lambda: float, floor: float) -> bool:
    """Whether any cut could score above the floor. Most features cannot, and this test needs no division.

    It ignores all rules but `reg_lambda`, as they can only lower a score.
    """
    gradient, hessian = sums[n_bins - 1], sums[2 * n_bins - 1]
    bar = floor * _SCREEN_MARGIN
    signs = 0
    for index in range(n_bins):
        left, left_hessian = sums[index] - moved.gradient, sums[n_bins + index] - moved.hessian
        right, left_curve, right_curve = gradient - left, left_hessian + reg_lambda, hessian - left_hessian + reg_lambda
        signs |= bits_of((bar * right_curve - right * right) * left_curve - left * left * right_curve)
    return signs < 0


@subroutine
def _best_cut(
    sums: Float64s, n_bins: int, n_channels: int, moved: Sums, rules: Rules, bounds: Bounds, floor: float
) -> tuple[float, int]:
    """Return the top score and its lowest bin, or NONE if it is below the floor. `moved` leaves the left side."""
    if not bounds.are_used:
        if moved.hessian == 0.0 and moved.gradient == 0.0:  # constants spare the usual case two subtractions
            may_reach = _may_reach(sums, n_bins, Sums(0.0, 0.0, 0.0), rules.reg_lambda, floor)
        else:
            may_reach = _may_reach(sums, n_bins, moved, rules.reg_lambda, floor)
        if not may_reach:
            return 0.0, NONE
    if bounds.are_used or rules.max_delta_step > 0.0:
        return _search_cuts(sums, n_bins, n_channels, moved, rules, bounds, floor)
    # This is the same call with constants, so that the usual case is compiled without the checks for the others.
    unlimited = Rules(rules.reg_lambda, rules.reg_alpha, 0.0, rules.min_hessian, rules.min_rows)
    return _search_cuts(sums, n_bins, n_channels, moved, unlimited, Bounds(False, 0.0, 0.0, 0.0), floor)


@subroutine
def _scan_numbers(
    sums: Float64s, n_bins: int, n_channels: int, rules: Rules, bounds: Bounds, feature: int, best: Record
) -> None:
    moved = sums_at(sums, n_bins, n_channels, MISSING_BIN)
    score, last_bin = _best_cut(sums, n_bins, n_channels, moved, rules, bounds, best.score)
    side = MISSING_UNSEEN
    if moved.hessian > 0.0:
        side = MISSING_RIGHT
        nothing = Sums(0.0, 0.0, 0.0)
        other_score, other_bin = _best_cut(sums, n_bins, n_channels, nothing, rules, bounds, max(best.score, score))
        if other_score > score or (other_score == score and other_bin < last_bin):
            score, last_bin, side, moved = other_score, other_bin, MISSING_LEFT, nothing
    if score > best.score:
        best.score, best.feature, best.bin, best.missing_side = score, feature, last_bin, side
        if bounds.are_used:
            left = less(sums_at(sums, n_bins, n_channels, last_bin), moved)
            best.middle = middle_value(left, sums_at(sums, n_bins, n_channels, n_bins - 1), rules, bounds)


@inlined
def rank_categories(sums: Float64s, n_bins: int, rules: Rules, seen: Int64s, ranks: Int64s) -> int:
    """List the categories that the node has, with each one's rank by response, and return how many there are."""
    responses = stack_array(MAX_CATEGORY_BINS, np.float64)
    n_seen, gradient_before, hessian_before = 0, 0.0, 0.0
    for category in range(n_bins):
        gradient, hessian = sums[category] - gradient_before, sums[n_bins + category] - hessian_before
        seen[n_seen], responses[n_seen] = category, category_response(gradient, hessian, rules)
        n_seen += hessian > 0.0
        gradient_before, hessian_before = sums[category], sums[n_bins + category]
    # Ranking by counting is quadratic, but with at most 256 categories its vector compares beat a sort's branches.
    for index in range(n_seen):
        response = responses[index]
        rank = 0
        for other in range((n_seen + 7) & ~7):
            is_before = (responses[other] < response) | ((responses[other] == response) & (other < index))
            rank += is_before & (other < n_seen)
        ranks[index] = rank
    return n_seen


@inlined
def order_categories(
    sums: Float64s, n_bins: int, n_channels: int, seen: Int64s, ranks: Int64s, n_seen: int, ordered: Float64s
) -> None:
    """Write the histogram again into `ordered`, with the categories in the order of their ranks."""
    for channel in range(n_channels):
        for index in range(n_seen):
            cell = channel * n_bins + seen[index]
            ordered[channel * n_seen + ranks[index]] = sums[cell] - sums[cell - 1] if seen[index] else sums[cell]
        total = 0.0
        for cell in range(channel * n_seen, (channel + 1) * n_seen):
            total += ordered[cell]
            ordered[cell] = total


@inlined
def write_categories(seen: Int64s, ranks: Int64s, n_seen: int, last_rank: int, best: Record) -> None:
    left_categories, seen_categories = field_pointer(best, "left_categories"), field_pointer(best, "seen_categories")
    for word in range(CATEGORY_WORDS):
        left_categories[word] = seen_categories[word] = 0
    for index in range(n_seen):
        word, bit = seen[index] >> 5, 1 << (seen[index] & 31)
        seen_categories[word] |= bit
        left_categories[word] |= bit if ranks[index] <= last_rank else 0
    best.bin, best.missing_side = last_rank, side_of_missing_category(best)


@subroutine
def _scan_categories(
    sums: Float64s, n_bins: int, n_channels: int, rules: Rules, bounds: Bounds, feature: int, best: Record
) -> None:
    seen, ranks = stack_array(MAX_CATEGORY_BINS, np.int64), stack_array(MAX_CATEGORY_BINS, np.int64)
    ordered = stack_array(CATEGORY_SUMS, np.float64)
    n_seen = rank_categories(sums, n_bins, rules, seen, ranks)
    if n_seen < 2:
        return
    order_categories(sums, n_bins, n_channels, seen, ranks, n_seen, ordered)
    score, last_rank = _best_cut(ordered, n_seen, n_channels, Sums(0.0, 0.0, 0.0), rules, bounds, best.score)
    if score > best.score:
        best.score, best.feature = score, feature
        write_categories(seen, ranks, n_seen, last_rank, best)


@c_function
def scan_feature(work: Workspace, index: int, feature: int, sums: Float64s, n_bins: int, candidate: int) -> None:
    """Replace a node's candidate if this feature beats it. The scratch holds this function's address."""
    node, best = at(work.nodes, index), at(work.candidates, candidate)
    rules = search_rules(work, at(work.trees, node.tree))
    n_channels = work.sizes.n_channels
    bounds = bounds_for(work, node, feature)
    total = sums_at(sums, n_bins, n_channels, n_bins - 1)
    if node.n_all_rows == 1 or total.hessian < 2.0 * rules.min_hessian or total.n_rows < 2.0 * rules.min_rows:
        return
    if best.feature == NONE:
        best.score = bounded_floor(total, rules, bounds)
    if work.is_categorical[feature]:
        _scan_categories(sums, n_bins, n_channels, rules, bounds, feature, best)
    else:
        _scan_numbers(sums, n_bins, n_channels, rules, bounds, feature, best)
    if best.feature == feature:
        best.gain = best.score - bounded_floor(total, rules, bounds)
