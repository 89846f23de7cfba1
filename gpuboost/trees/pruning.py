"""Turning a booster's grown trees into fitted ones: with exact values and gains, pruned, and in level order."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Grown
from gpuboost.formulas.boosting.pruning import (
    Summed,
    judge_split,
    left_category_word,
    node_value,
    sends_missing_left,
    sum_children,
    sums_of,
    weight_steps,
)
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, HESSIAN, MISSING_BIN, NONE
from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.floats import bits_of, from_bits
from gpuboost.formulas.runtime.pointers import (
    BoolArray,
    Float64Array,
    Float64Array2D,
    Int64Array,
    Uint32Array2D,
    at,
    int64,
)
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, FittedNodeArray, FittedTreeArray


class Pruned(NamedTuple):
    """A batch of pruned trees. Values, gains, covers and weights are in the units of the backend's derivatives."""

    trees: FittedTreeArray  # their outputs are counted from the batch's first
    nodes: FittedNodeArray  # their category sets are counted from the batch's first
    values: Float64Array2D  # [fitted node][component]
    left_categories: Uint32Array2D
    fitted_node_of: Int64Array = np.empty(0, np.int64)  # [grown node]: its fitted node, or the leaf that absorbed it


class Thresholds(NamedTuple):
    bin_offsets: Int64Array
    upper_edges: Float64Array
    is_categorical: BoolArray


def prune(grown: Grown, rules: Rules, gamma: float, thresholds: Thresholds) -> Pruned:
    """Remove, from the leaves up, each split whose children are leaves and whose gain is below gamma."""
    n_grown = len(grown.nodes)
    trees, nodes = np.empty(grown.n_trees, FITTED_TREE), np.empty(n_grown, FITTED_NODE)
    values, left_categories = np.empty((n_grown, grown.leaf_width)), np.empty((n_grown // 2, CATEGORY_WORDS), np.uint32)
    pruned = Pruned(trees, nodes, values, left_categories, np.empty(n_grown, np.int64))
    batch = Summed(grown.trees, grown.nodes, grown.vector_sums.reshape(-1), grown.leaf_width, rules)
    n_nodes, n_sets = _prune(batch, gamma, thresholds, pruned, np.empty(n_grown, np.int64))
    return Pruned(trees, nodes[:n_nodes], values[:n_nodes], left_categories[:n_sets].copy(), pruned.fitted_node_of)


@entry_point
def largest_size(values: Float64Array2D) -> float:
    """Return the largest absolute value, or NaN if any value is NaN. For a small tree this is faster than numpy."""
    top_bits = 0
    for node in range(values.shape[0]):
        for component in range(values.shape[1]):
            top_bits = max(top_bits, bits_of(abs(values[node, component])))
    return from_bits(top_bits)


@inlined
def _judge_splits(batch: Summed, n_nodes: int, gamma: float) -> None:
    """Sum each inner node and put its exact gain in `score`. A pruned node loses its feature."""
    for index in range(n_nodes - 1, -1, -1):
        node = at(batch.nodes, index)
        first = int64(node.left_child)
        if first == NONE:
            continue
        left, right = at(batch.nodes, first), at(batch.nodes, first + 1)
        sum_children(batch, index)
        node.score, is_worth_keeping = judge_split(batch, index, gamma)
        if not is_worth_keeping and left.feature == NONE and right.feature == NONE:
            node.feature = NONE


@entry_point
def _prune(
    batch: Summed, gamma: float, thresholds: Thresholds, pruned: Pruned, grown_node_of: Int64Array
) -> tuple[int, int]:
    """Fill `pruned`, which has room for every grown node, and return its numbers of nodes and of category sets."""
    trees, nodes, values, left_categories, fitted_node_of = pruned
    _judge_splits(batch, len(nodes), gamma)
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
            node, fitted = at(batch.nodes, grown_node_of[position]), nodes[position]
            fitted_node_of[grown_node_of[position]] = position
            fitted.cover = 0.0
            fitted.weight = weight_steps(node) / at(batch.trees, root).leaf_weight_scale
            for component in range(values.shape[1]):
                values[position, component] = node_value(batch, grown_node_of[position], component)
                hessian = float(sums_of(batch, grown_node_of[position], component)[HESSIAN])
                fitted.cover += hessian / at(batch.trees, root + component).leaf_hessian_scale / values.shape[1]
            fitted.feature = node.feature
            fitted.left_child = NONE
            fitted.category_set = NONE
            fitted.threshold, fitted.gain, fitted.missing_goes_left = 0.0, 0.0, 0
            position += 1
            if node.feature == NONE:
                continue

            left = node.left_child
            right = node.left_child + 1
            missing_goes_left = sends_missing_left(batch.nodes, node)
            if thresholds.is_categorical[node.feature]:
                for word in range(CATEGORY_WORDS):
                    left_categories[n_sets, word] = left_category_word(node, word, missing_goes_left)
                fitted.category_set = n_sets
                n_sets += 1
            elif node.bin == MISSING_BIN:
                # Only missing values go left. No threshold sends every number right, so the sides are swapped.
                left, right, missing_goes_left, fitted.threshold = right, left, False, np.inf
            else:
                fitted.threshold = thresholds.upper_edges[thresholds.bin_offsets[node.feature] + node.bin]
            fitted.gain = node.score
            fitted.left_child = n_nodes - first
            fitted.missing_goes_left = missing_goes_left
            grown_node_of[n_nodes], grown_node_of[n_nodes + 1] = left, right
            n_nodes += 2
        trees[root].n_nodes = n_nodes - first
        trees[root].depth = depth
        trees[root].output = root

    for index in range(len(nodes)):
        node = at(batch.nodes, index)
        if node.feature == NONE and node.left_child != NONE:
            fitted_node_of[node.left_child] = fitted_node_of[node.left_child + 1] = fitted_node_of[index]
    return n_nodes, n_sets
