"""Which features a node may split on, and the bounds that keep a model monotone."""

from typing import NamedTuple

from gpuboost.formulas.boosting.gains import Sums, is_large_enough, leaf_value, less, score_to_beat, split_score
from gpuboost.formulas.cycles import is_in_last_cycle
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import FeatureChoice, Rules, Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Record, at, int64
from gpuboost.formulas.runtime.randomness import random_bits, shuffled_place

_FIRST_LEVEL_COUNTER = 2  # 0 and 1 give the keys of a root's children
_ROUNDING_MARGIN = 2.0**-46


class Bounds(NamedTuple):
    """Monotone bounds on the values of a node's children, in the tree's integer steps."""

    are_used: bool
    lower: float
    upper: float
    direction: float  # 1 if the right child's value must be at least the left's, -1 for the reverse, otherwise 0


@formula
def may_split_on(work: Workspace, node: Record, feature: int) -> bool:
    """Whether column sampling, the calendar and the interaction sets let this node split on the feature."""
    choice = work.choice
    place = int64(choice.lot_places[feature])
    if place == NONE:
        return False
    # A level draws an exact number of its tree's lots, and a node an exact number of its level's.
    if choice.n_level_lots < choice.n_tree_lots:
        level_key = random_bits(at(work.nodes, node.tree).key, _FIRST_LEVEL_COUNTER + node.depth)
        place = shuffled_place(level_key, place, choice.n_tree_lots)
        if place >= choice.n_level_lots:
            return False
    if choice.n_node_lots < choice.n_level_lots:
        place = shuffled_place(node.key, place, choice.n_level_lots)
        if place >= choice.n_node_lots:
            return False
    if is_in_last_cycle(choice.last_cycles, work.nodes, node, feature):
        return False
    if not choice.has_sets:
        return True
    # One interaction set must hold this feature and the features of all the node's ancestors.
    for listed in range(choice.set_starts[feature], choice.set_starts[feature + 1]):
        ancestor = node.parent
        while ancestor != NONE and _is_in_set(choice, at(work.nodes, ancestor).feature, choice.sets[listed]):
            ancestor = at(work.nodes, ancestor).parent
        if ancestor == NONE:
            return True
    return False


@formula
def _is_in_set(choice: FeatureChoice, feature: int, interaction_set: int) -> bool:
    """Whether the feature is in this interaction set. Every feature is in at least one."""
    low = int64(choice.set_starts[feature])
    high = choice.set_starts[feature + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if choice.sets[middle] < interaction_set:
            low = middle + 1
        else:
            high = middle
    return choice.sets[low] == interaction_set


@formula
def bounds_for(work: Workspace, node: Record, feature: int) -> Bounds:
    if work.choice.has_directions:
        return Bounds(True, node.lower, node.upper, float(work.choice.directions[feature]))
    return Bounds(False, 0.0, 0.0, 0.0)


@formula
def _bounded_value(gradient: float, hessian: float, rules: Rules, bounds: Bounds) -> float:
    value = leaf_value(gradient, hessian, rules)
    return bounds.lower if value < bounds.lower else bounds.upper if value > bounds.upper else value


@formula
def _score_at(value: float, gradient: float, hessian: float, rules: Rules) -> float:
    return -value * (2.0 * gradient + (hessian + rules.reg_lambda) * value) - 2.0 * rules.reg_alpha * abs(value)


@formula
def bounded_floor(total: Sums, rules: Rules, bounds: Bounds) -> float:
    """Return the value that `bounded_score` must exceed for a split to be taken."""
    return 0.0 if bounds.are_used else score_to_beat(total.gradient, total.hessian, rules)


@formula
def bounded_score(left: Sums, total: Sums, rules: Rules, bounds: Bounds) -> float:
    """Return `split_score`, or under monotone bounds the split's gain, as a bounded leaf's score may be negative."""
    if not bounds.are_used:
        return split_score(left, total, rules)
    right = less(total, left)
    left_value = _bounded_value(left.gradient, left.hessian, rules, bounds)
    right_value = _bounded_value(right.gradient, right.hessian, rules, bounds)
    parent_value = _bounded_value(total.gradient, total.hessian, rules, bounds)
    parent_score = _score_at(parent_value, total.gradient, total.hessian, rules)
    gain = _score_at(left_value, left.gradient, left.hessian, rules)
    gain = gain + _score_at(right_value, right.gradient, right.hessian, rules) - parent_score
    is_ordered = (left_value != right_value) & ((right_value - left_value) * bounds.direction >= 0.0)
    is_real = gain > abs(parent_score) * _ROUNDING_MARGIN
    return gain if is_ordered & is_real & is_large_enough(left, right, rules) else 0.0


@formula
def middle_value(left: Sums, total: Sums, rules: Rules, bounds: Bounds) -> float:
    """Return the midpoint of the children's values, which becomes one child's upper bound and the other's lower."""
    right_value = _bounded_value(total.gradient - left.gradient, total.hessian - left.hessian, rules, bounds)
    return (_bounded_value(left.gradient, left.hessian, rules, bounds) + right_value) * 0.5
