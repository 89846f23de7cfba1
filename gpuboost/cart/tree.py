"""From a tree grown by impurity to a fitted one. Its nodes' figures come from its rows, in float64, on the host."""

from typing import NamedTuple

import numpy as np

from gpuboost.cart.surrogates import NO_SURROGATES, list_surrogates
from gpuboost.formulas.boosting.pruning import left_category_word
from gpuboost.formulas.cart.impurity import ENTROPY, GINI, VARIANCE, is_for_numbers
from gpuboost.formulas.cuts import CutTable, midway
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, MISSING_LEFT, MISSING_UNSEEN, NONE, NodeArray
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.pointers import (
    BoolArray,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int64Array,
    Record,
    Uint32Array2D,
)
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, FittedNodeArray

BITS_PER_NAT = 1.4426950408889634


class Outcome(NamedTuple):
    """What trees are to predict, for the rows that take part."""

    criterion: int
    values: np.ndarray  # float64 [row][output]; for classes, their positions
    weights: np.ndarray
    value_starts: np.ndarray  # [output + 1], into a node's values: one for a number, or one for each class


class Cart(NamedTuple):
    """One tree. The first four fields are a Forest's; its values are means, or each class's fraction of the weight."""

    trees: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    left_categories: np.ndarray
    impurities: np.ndarray
    row_counts: np.ndarray  # of distinct rows
    surrogates: np.ndarray = NO_SURROGATES


class GrownCarts(NamedTuple):
    nodes: np.ndarray  # of NODE, the roots first
    leaves: np.ndarray  # [tree][row]
    counts: np.ndarray  # [tree][row]: how often it was drawn
    ranked_splits: np.ndarray | None


def finish_cart(
    grown: GrownCarts, root: int, outcome: Outcome, cuts: CutTable, is_categorical: np.ndarray
) -> tuple[Cart, np.ndarray]:
    """One tree of the batch, with the leaf of each row that it drew."""
    # A batch may have millions of nodes. Only the pages of this tree's are touched.
    fitted_of, grown_of = np.empty((2, len(grown.nodes)), np.int64)
    splits = grown.nodes if grown.ranked_splits is None else _restore_own_splits(grown.nodes, grown.ranked_splits[:, 0])
    n_nodes, depth, n_sets = _order_nodes(splits, root, is_categorical, fitted_of, grown_of)
    cart = Cart(
        trees=np.array([(n_nodes, depth, 0)], FITTED_TREE),
        nodes=np.zeros(n_nodes, FITTED_NODE),
        values=np.zeros((n_nodes, outcome.value_starts[-1])),
        left_categories=np.empty((n_sets, CATEGORY_WORDS), np.uint32),
        impurities=np.zeros(n_nodes),
        row_counts=np.zeros(n_nodes, np.int32),
    )
    figures = (cart.nodes, cart.values, cart.impurities, cart.row_counts)
    fitted_leaves = np.empty_like(grown.leaves[root])
    _sum_rows(fitted_of, grown.leaves[root], grown.counts[root], *outcome, *figures, fitted_leaves)
    _sum_nodes(splits, fitted_of, grown_of, outcome.criterion, outcome.value_starts, *figures)
    _write_splits(splits, grown_of, cuts, is_categorical, cart.nodes, cart.left_categories)
    if grown.ranked_splits is not None:
        ranked = grown.ranked_splits[grown_of[:n_nodes]]
        cart = cart._replace(surrogates=list_surrogates(cart.nodes, ranked, cuts, is_categorical))
    return cart, fitted_leaves


def _restore_own_splits(nodes: np.ndarray, own_splits: np.ndarray) -> np.ndarray:
    """In place of those on the spare column."""
    nodes, is_split = nodes.copy(), nodes["feature"] != NONE
    for name in ("feature", "bin", "missing_side"):
        nodes[name][is_split] = own_splits[name][is_split]
    return nodes


@entry_point
def _order_nodes(
    grown: NodeArray, root: int, is_categorical: BoolArray, fitted_of: Int64Array, grown_of: Int64Array
) -> tuple[int, int, int]:
    """Level by level. Returns the number of nodes, the depth and the number of categorical splits.

    The nodes below a split that was undone are listed after those, and belong to the leaf that it became.
    """
    grown_of[0], n_nodes, position, n_sets = root, 1, 0, 0
    has_undone_splits = False
    while position < n_nodes:
        node = grown[grown_of[position]]
        fitted_of[grown_of[position]] = position
        position = position + 1
        if node.feature != NONE:
            grown_of[n_nodes] = node.left_child
            grown_of[n_nodes + 1] = node.left_child + 1
            n_nodes, n_sets = n_nodes + 2, n_sets + is_categorical[node.feature]
        has_undone_splits |= node.feature == NONE and node.left_child != NONE
    position, n_listed = 0, n_nodes
    while has_undone_splits and position < n_listed:
        node = grown[grown_of[position]]
        if node.left_child != NONE and (position >= n_nodes or node.feature == NONE):
            for child in range(node.left_child, node.left_child + 2):
                fitted_of[child], grown_of[n_listed] = fitted_of[grown_of[position]], child
                n_listed += 1
        position += 1
    return n_nodes, grown[grown_of[n_nodes - 1]].depth, n_sets


@inlined
def _merging_cost(criterion: int, mean: float, weight: float, other: float, other_weight: float, share: float) -> float:
    """The rise in weight times impurity when two groups share a mean. `share` is the other's of the weight."""
    gap = other - mean
    if criterion == VARIANCE:
        return weight * share * gap * gap
    merged = mean + gap * share
    cost = weight * mean * log(mean / merged) if mean > 0.0 and merged > 0.0 else 0.0
    return max(cost + (other_weight * other * log(other / merged) if other > 0.0 and merged > 0.0 else 0.0), 0.0)


@entry_point
def _sum_rows(
    fitted_of: Int64Array,
    leaves: Int32Array,
    counts: Int32Array,
    criterion: int,
    targets: Float64Array2D,
    weights: Float64Array,
    value_starts: Int64Array,
    nodes: FittedNodeArray,
    values: Float64Array2D,
    squares: Float64Array,
    row_counts: Int32Array,
    fitted_leaves: Int32Array,
) -> None:
    """Class weights, or a running mean with its sum of squares or deviance, so that a pure leaf is exact."""
    for row in range(len(leaves)):
        if counts[row] == 0:
            fitted_leaves[row] = NONE
            continue
        weight = weights[row] * counts[row]
        leaf = fitted_leaves[row] = fitted_of[leaves[row]]
        weight_before = nodes[leaf].weight
        nodes[leaf].weight += weight
        row_counts[leaf] += 1
        for output in range(targets.shape[1]):
            if is_for_numbers(criterion):
                before, fraction = values[leaf, output], weight / nodes[leaf].weight
                values[leaf, output] += (targets[row, output] - before) * fraction
                squares[leaf] += _merging_cost(criterion, before, weight_before, targets[row, output], weight, fraction)
            else:
                values[leaf, value_starts[output] + int(targets[row, output])] += weight


@inlined
def _class_impurity(criterion: int, values: np.ndarray, index: int, first: int, stop: int) -> float:
    impurity = top_fraction = 0.0
    for channel in range(first, stop):
        fraction = values[index, channel]
        top_fraction = max(top_fraction, fraction)
        if criterion == GINI:
            impurity += fraction * (1.0 - fraction)
        elif fraction > 1e-300:
            impurity -= fraction * log(fraction) * BITS_PER_NAT
    return impurity if criterion == GINI or criterion == ENTROPY else 1.0 - top_fraction  # noqa: SIM109


@entry_point
def _sum_nodes(
    grown: NodeArray,
    fitted_of: Int64Array,
    grown_of: Int64Array,
    criterion: int,
    value_starts: Int64Array,
    nodes: FittedNodeArray,
    values: Float64Array2D,
    impurities: Float64Array,
    row_counts: Int32Array,
) -> None:
    """Merge the children's sums from the leaves up, and then turn all sums into fractions and impurities."""
    for index in range(len(nodes) - 1, -1, -1):
        node, split = nodes[index], grown[grown_of[index]]
        left = node.left_child = NONE if split.feature == NONE else fitted_of[split.left_child]
        if left == NONE:
            continue
        node.weight = nodes[left].weight + nodes[left + 1].weight
        row_counts[index] = row_counts[left] + row_counts[left + 1]
        impurities[index], fraction = impurities[left] + impurities[left + 1], nodes[left + 1].weight / node.weight
        for channel in range(values.shape[1]):
            if is_for_numbers(criterion):
                on_left, on_right = values[left, channel], values[left + 1, channel]
                values[index, channel] = on_left + (on_right - on_left) * fraction
                impurities[index] += _merging_cost(
                    criterion, on_left, nodes[left].weight, on_right, nodes[left + 1].weight, fraction
                )
            else:
                values[index, channel] = values[left, channel] + values[left + 1, channel]
    n_outputs = len(value_starts) - 1
    for index in range(len(nodes) - 1, -1, -1):
        impurity = impurities[index] / nodes[index].weight
        for output in range(0 if is_for_numbers(criterion) else n_outputs):
            first = value_starts[output]
            stop = value_starts[output + 1]
            total = 0.0
            for channel in range(first, stop):
                total += values[index, channel]
            for channel in range(first, stop):
                values[index, channel] /= total
            impurity += _class_impurity(criterion, values, index, first, stop)
        impurities[index] = impurity / n_outputs
        weigh_split(nodes, impurities, index)


@inlined
def weigh_split(nodes: np.ndarray, impurities: np.ndarray, index: int) -> None:
    """A node's cover and gain, which follow from its own and its children's weights and impurities."""
    node = nodes[index]
    node.cover = node.weight
    left = node.left_child
    if left != NONE:
        remaining = nodes[left].weight * impurities[left] + nodes[left + 1].weight * impurities[left + 1]
        node.gain = max(node.weight * impurities[index] - remaining, 0.0)


@inlined
def _threshold(split: Record, cuts: CutTable) -> float:
    """Midway between the node's own neighbouring values, or else at the middle one of the edges between them."""
    first = cuts.bin_offsets[split.feature]
    if split.next_bin == NONE:  # it parts the missing from the rest
        return np.inf
    if cuts.is_exact[split.feature]:
        return midway(cuts.top_values[first + split.bin], cuts.top_values[first + split.next_bin])
    return cuts.upper_edges[first + ((split.bin + split.next_bin - 1) >> 1)]


@entry_point
def _write_splits(
    grown: NodeArray,
    grown_of: Int64Array,
    cuts: CutTable,
    is_categorical: BoolArray,
    nodes: FittedNodeArray,
    left_categories: Uint32Array2D,
) -> None:
    n_sets = 0
    for index in range(len(nodes)):
        node, split = nodes[index], grown[grown_of[index]]
        node.feature = split.feature
        node.category_set = NONE
        if split.feature == NONE:
            continue
        node.missing_goes_left = split.missing_side == MISSING_LEFT
        if split.missing_side == MISSING_UNSEEN:
            node.missing_goes_left = nodes[node.left_child].weight >= nodes[node.left_child + 1].weight
        if not is_categorical[split.feature]:
            node.threshold = _threshold(split, cuts)
            continue
        for word in range(CATEGORY_WORDS):
            left_categories[n_sets, word] = left_category_word(split, word, node.missing_goes_left != 0)
        node.category_set = n_sets
        n_sets = n_sets + 1
