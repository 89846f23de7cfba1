"""What follows from a node's exact sums: its value, whether its split is kept, and where unseen values go."""

from typing import NamedTuple

from gpuboost.formulas.boosting.fixed_point import rules_in_steps
from gpuboost.formulas.boosting.gains import leaf_score, leaf_value, score_to_beat
from gpuboost.formulas.layouts.records import (
    CATEGORY_WORDS,
    EVERY_BIN,
    GRADIENT,
    HESSIAN,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_UNSEEN,
    N_CHANNELS,
    NONE,
    WEIGHT,
    Nodes,
    Trees,
)
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, field_pointer, int64


class Summed(NamedTuple):
    """A batch of grown trees in which the inner nodes, and not only the leaves, have their sums."""

    trees: Trees
    nodes: Nodes
    vector_sums: Int64s
    leaf_width: int
    rules: Rules


@formula
def sums_of(batch: Summed, index: int, component: int) -> Int64s:
    """Return a pointer to a node's sum of gradients, which its sum of hessians follows."""
    if batch.leaf_width == 1:
        return field_pointer(at(batch.nodes, index), "sums")
    return advance(batch.vector_sums, 2 * (index * batch.leaf_width + component))


@formula
def sum_children(batch: Summed, index: int) -> None:
    """Give a split the sums of its two children together."""
    node = at(batch.nodes, index)
    first = int64(node.left_child)
    left, right = field_pointer(at(batch.nodes, first), "sums"), field_pointer(at(batch.nodes, first + 1), "sums")
    for channel in range(N_CHANNELS):
        field_pointer(node, "sums")[channel] = left[channel] + right[channel]
    for component in range(batch.leaf_width if batch.leaf_width > 1 else 0):
        left, right = sums_of(batch, first, component), sums_of(batch, first + 1, component)
        for channel in range(2):
            sums_of(batch, index, component)[channel] = left[channel] + right[channel]


@formula
def weight_steps(node: Record) -> float:
    return float(field_pointer(node, "sums")[WEIGHT])


@formula
def node_value(batch: Summed, index: int, component: int) -> float:
    tree = at(batch.trees, at(batch.nodes, index).tree + component)
    steps = rules_in_steps(batch.rules, tree.leaf_gradient_scale, tree.leaf_hessian_scale)
    sums = sums_of(batch, index, component)
    value = leaf_value(float(sums[GRADIENT]), float(sums[HESSIAN]), steps) if sums[HESSIAN] else 0.0
    return value * tree.leaf_hessian_scale / tree.leaf_gradient_scale


@formula
def judge_split(batch: Summed, index: int, gamma: float) -> tuple[float, bool]:
    """Return a split's exact gain, and whether that gain is enough to keep it regardless of the splits below."""
    node = at(batch.nodes, index)
    total_gain, gains_any = 0.0, False
    for component in range(batch.leaf_width):
        tree = at(batch.trees, node.tree + component)
        steps = rules_in_steps(batch.rules, tree.leaf_gradient_scale, tree.leaf_hessian_scale)
        score = 0.0
        for side in range(2):
            child = sums_of(batch, int64(node.left_child) + side, component)
            score += leaf_score(float(child[GRADIENT]), float(child[HESSIAN]), steps)
        sums = sums_of(batch, index, component)
        gradient, hessian = float(sums[GRADIENT]), float(sums[HESSIAN])
        gain = score - leaf_score(gradient, hessian, steps)
        total_gain += gain * tree.leaf_hessian_scale / tree.leaf_gradient_scale / tree.leaf_gradient_scale
        # Rounding noise in the search can find a split that gains nothing.
        gains_any |= score > score_to_beat(gradient, hessian, steps)
    return total_gain, gains_any and not total_gain < gamma


@formula
def sends_missing_left(nodes: Nodes, split: Record) -> bool:
    """Whether missing values go left. If no training row at the node was missing, they go to the heavier child."""
    if split.missing_side == MISSING_UNSEEN:
        return weight_steps(at(nodes, split.left_child)) >= weight_steps(at(nodes, split.left_child + 1))
    return split.missing_side == MISSING_LEFT


@formula
def left_category_word(split: Record, word: int, missing_goes_left: bool) -> int:
    """Return 32 bits of the set of categories that go left. A category that the node has not seen counts as missing."""
    unseen = ~int64(field_pointer(split, "seen_categories")[word]) if missing_goes_left else 0
    return int64(field_pointer(split, "left_categories")[word]) | unseen


@formula
def write_route(work: Workspace, index: int, route: Record) -> None:
    """Write the route of a grown node, whose children must have their sums. The route has the node's own number."""
    node = at(work.nodes, index)
    route.feature, route.left = 0, index
    route.first_bin, route.n_bins = 0, EVERY_BIN
    for word in range(CATEGORY_WORDS):
        field_pointer(route, "right_categories")[word] = 0
    if node.left_child == NONE:
        return
    route.feature, route.left = node.feature, node.left_child
    missing_goes_left = sends_missing_left(work.nodes, node)
    if work.is_categorical[node.feature]:
        for word in range(CATEGORY_WORDS):
            field_pointer(route, "right_categories")[word] = ~left_category_word(node, word, missing_goes_left)
    else:
        first_bin = MISSING_BIN if missing_goes_left else MISSING_BIN + 1
        route.first_bin, route.n_bins = first_bin, node.bin + 1 - first_bin
