"""From a batch of grown trees to fitted ones: values and gains from the exact sums, pruning, canonical order."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Grown
from gpuboost.formulas.boosting.fixed_point import rules_in_steps
from gpuboost.formulas.boosting.gains import leaf_score, leaf_value, score_to_beat
from gpuboost.formulas.layouts.records import (
    CATEGORY_WORDS,
    GRADIENT,
    HESSIAN,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_UNSEEN,
    N_CHANNELS,
    NONE,
    WEIGHT,
    NodeArray,
    TreeArray,
)
from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.floats import bits_of, from_bits
from gpuboost.formulas.runtime.pointers import (
    BoolArray,
    Float64Array,
    Float64Array2D,
    Int64Array,
    Int64Array2D,
    Int64Array3D,
    Record,
    Uint32Array2D,
    field_pointer,
    int64,
)
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, FittedNodeArray, FittedTreeArray


class Pruned(NamedTuple):
    """Values, gains, covers and weights are in the units of the backend's derivatives."""

    trees: np.ndarray  # of FITTED_TREE, with outputs counted from the batch's first
    nodes: np.ndarray  # of FITTED_NODE, with category sets counted likewise
    values: np.ndarray  # [fitted node][component]
    left_categories: np.ndarray
    fitted_node_of: np.ndarray = np.empty(0, np.int64)  # [grown node]: itself, or the leaf into which it was pruned


class Thresholds(NamedTuple):
    bin_offsets: np.ndarray
    upper_edges: np.ndarray
    is_categorical: np.ndarray


def prune(grown: Grown, rules: Rules, gamma: float, thresholds: Thresholds) -> Pruned:
    """Remove, from the leaves up, each split whose children are leaves and whose gain is below gamma."""
    n_grown = len(grown.nodes)
    trees, nodes = np.empty(grown.n_trees, FITTED_TREE), np.empty(n_grown, FITTED_NODE)
    values, left_categories = np.empty((n_grown, grown.leaf_width)), np.empty((n_grown // 2, CATEGORY_WORDS), np.uint32)
    places = np.empty((2, n_grown), np.int64)
    results = (trees, nodes, values, left_categories, places)
    n_nodes, n_sets = _prune(grown.trees, grown.nodes, grown.vector_sums, *rules, gamma, *thresholds, *results)
    return Pruned(trees, nodes[:n_nodes], values[:n_nodes], left_categories[:n_sets].copy(), places[0])


@entry_point
def largest_size(values: Float64Array2D) -> float:
    """NaN if any is. On a small tree, a call of numpy costs more than this."""
    top_bits = 0
    for node in range(values.shape[0]):
        for component in range(values.shape[1]):
            top_bits = max(top_bits, bits_of(abs(values[node, component])))
    return from_bits(top_bits)


@inlined
def _sum(node: Record, channel: int) -> float:
    return float(field_pointer(node, "sums")[channel])


@inlined
def _component_sums(grown: np.ndarray, vector_sums: np.ndarray, index: int, component: int) -> tuple[float, float]:
    if vector_sums.shape[1] == 1:
        return _sum(grown[index], GRADIENT), _sum(grown[index], HESSIAN)
    return float(vector_sums[index, component, GRADIENT]), float(vector_sums[index, component, HESSIAN])


@inlined
def _judge_splits(scales: np.ndarray, grown: np.ndarray, vector_sums: np.ndarray, rules: Rules, gamma: float) -> None:
    """Sum each inner node and put its exact gain in `score`. A pruned node loses its feature."""
    width = vector_sums.shape[1]
    for index in range(len(grown) - 1, -1, -1):
        node = grown[index]
        first = int64(grown[index].left_child)
        if first == NONE:
            continue
        left, right = grown[first], grown[first + 1]
        for channel in range(N_CHANNELS):
            field_pointer(node, "sums")[channel] = (
                field_pointer(left, "sums")[channel] + field_pointer(right, "sums")[channel]
            )
        node.score, gains_any = 0.0, False
        for component in range(width):
            for channel in range(2 if width > 1 else 0):
                vector_sums[index, component, channel] = (
                    vector_sums[first, component, channel] + vector_sums[first + 1, component, channel]
                )
            tree = scales[node.tree + component]
            score = 0.0
            steps = rules_in_steps(rules, tree.leaf_gradient_scale, tree.leaf_hessian_scale)
            for child in range(first, first + 2):
                gradient, hessian = _component_sums(grown, vector_sums, child, component)
                score += leaf_score(gradient, hessian, steps)
            gradient, hessian = _component_sums(grown, vector_sums, index, component)
            gain = score - leaf_score(gradient, hessian, steps)
            node.score += gain * tree.leaf_hessian_scale / tree.leaf_gradient_scale / tree.leaf_gradient_scale
            # Rounding noise in the search can find a split that gains nothing.
            gains_any |= score > score_to_beat(gradient, hessian, steps)
        if (node.score < gamma or not gains_any) and left.feature == NONE and right.feature == NONE:
            node.feature = NONE


@entry_point
def _prune(
    scales: TreeArray,
    grown: NodeArray,
    vector_sums: Int64Array3D,
    reg_lambda: float,
    reg_alpha: float,
    max_delta_step: float,
    min_hessian: float,
    min_rows: float,
    gamma: float,
    bin_offsets: Int64Array,
    upper_edges: Float64Array,
    is_categorical: BoolArray,
    trees: FittedTreeArray,
    nodes: FittedNodeArray,
    values: Float64Array2D,
    left_categories: Uint32Array2D,
    places: Int64Array2D,
) -> tuple[int, int]:
    """Flat arguments, as numba takes longer to look into a named tuple than this takes to run."""
    rules = Rules(reg_lambda, reg_alpha, max_delta_step, min_hessian, min_rows)
    _judge_splits(scales, grown, vector_sums, rules, gamma)
    fitted_node_of, grown_node_of = places[0], places[1]
    n_nodes = n_sets = 0
    for root in range(len(trees)):
        first = position = n_nodes
        grown_node_of[n_nodes] = root
        n_nodes += 1
        depth, level_stop = 0, n_nodes
        while position < n_nodes:
            if position == level_stop:
                depth = depth + 1
                level_stop = n_nodes
            node, fitted = grown[grown_node_of[position]], nodes[position]
            fitted_node_of[grown_node_of[position]] = position
            fitted.cover = 0.0
            fitted.weight = _sum(node, WEIGHT) / scales[root].leaf_weight_scale
            for component in range(values.shape[1]):
                tree = scales[root + component]
                steps = rules_in_steps(rules, tree.leaf_gradient_scale, tree.leaf_hessian_scale)
                gradient, hessian = _component_sums(grown, vector_sums, grown_node_of[position], component)
                value = leaf_value(gradient, hessian, steps) if hessian else 0.0
                values[position, component] = value * tree.leaf_hessian_scale / tree.leaf_gradient_scale
                fitted.cover += hessian / tree.leaf_hessian_scale / values.shape[1]
            fitted.feature = node.feature
            fitted.left_child = NONE
            fitted.category_set = NONE
            fitted.threshold, fitted.gain, fitted.missing_goes_left = 0.0, 0.0, 0
            position += 1
            if node.feature == NONE:
                continue

            left = node.left_child
            right = node.left_child + 1
            missing_goes_left = node.missing_side == MISSING_LEFT
            if node.missing_side == MISSING_UNSEEN:
                missing_goes_left = _sum(grown[left], WEIGHT) >= _sum(grown[right], WEIGHT)
            if is_categorical[node.feature]:
                for word in range(CATEGORY_WORDS):  # a category that the node has not seen counts as missing
                    unseen = ~np.int64(field_pointer(node, "seen_categories")[word]) if missing_goes_left else 0
                    left_categories[n_sets, word] = field_pointer(node, "left_categories")[word] | unseen
                fitted.category_set = n_sets
                n_sets += 1
            elif node.bin == MISSING_BIN:
                # Missing against present. No threshold keeps every number from the left, so the sides swap.
                left, right, missing_goes_left, fitted.threshold = right, left, False, np.inf
            else:
                fitted.threshold = upper_edges[bin_offsets[node.feature] + node.bin]
            fitted.gain = node.score
            fitted.left_child = n_nodes - first
            fitted.missing_goes_left = missing_goes_left
            grown_node_of[n_nodes], grown_node_of[n_nodes + 1] = left, right
            n_nodes += 2
        trees[root].n_nodes = n_nodes - first
        trees[root].depth = depth
        trees[root].output = root

    for index in range(len(grown)):
        node = grown[index]
        if node.feature == NONE and node.left_child != NONE:
            fitted_node_of[node.left_child] = fitted_node_of[node.left_child + 1] = fitted_node_of[index]
    return n_nodes, n_sets
