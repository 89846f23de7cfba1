"""Turning a tree that was grown by impurity into a fitted one. The host sums its nodes from the rows, in float64."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import GrownCart
from gpuboost.cart.surrogates import NO_SURROGATES, list_surrogates
from gpuboost.formulas.cart.impurity import ENTROPY, GINI, VARIANCE, OrderedNodeArray, is_for_numbers
from gpuboost.formulas.cuts import CutTable, midway
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, MISSING_LEFT, MISSING_UNSEEN, NONE
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.pointers import (
    BoolArray,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int64Array,
    Int64Array2D,
    Record,
)
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, FittedNodeArray

BITS_PER_NAT = 1.4426950408889634


class Outcome(NamedTuple):
    """The targets and weights of the rows that take part in a fit, and the impurity that the trees lower."""

    criterion: int
    values: np.ndarray  # float64 [row][output]; for classes, their positions
    weights: np.ndarray
    value_starts: np.ndarray  # [output + 1]: where each output starts in a node's values, one for each number or class


class Cart(NamedTuple):
    """A fitted tree, whose values are means or the classes' fractions. The first four fields are as in a Forest."""

    trees: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    left_categories: np.ndarray
    impurities: np.ndarray
    row_counts: np.ndarray  # of distinct rows
    surrogates: np.ndarray = NO_SURROGATES


def finish_cart(grown: GrownCart, outcome: Outcome, cuts: CutTable, is_categorical: np.ndarray) -> Cart:
    splits, n_nodes = grown.nodes, len(grown.nodes)
    ranked = grown.ranked_splits[splits["detail"]] if grown.ranked_splits.size else None
    if ranked is not None:
        splits = _restore_own_splits(splits, ranked[:, 0])
    nodes = np.zeros(n_nodes, FITTED_NODE)
    values = np.zeros((n_nodes, outcome.value_starts[-1]))
    impurities, row_counts = np.zeros(n_nodes), np.zeros(n_nodes, np.int32)
    if grown.tallies is None:
        assert grown.leaves is not None and grown.counts is not None
        _sum_rows(grown.leaves, grown.counts, *outcome, nodes, values, impurities, row_counts)
    else:
        _take_tallies(splits, grown.tallies, outcome.value_starts[1], nodes, values, row_counts)
    _sum_nodes(splits, outcome.criterion, outcome.value_starts, nodes, values, impurities, row_counts)
    owners = np.empty(n_nodes // 2, np.int32)
    left_categories = np.empty((0, CATEGORY_WORDS), np.uint32)
    if n_sets := _write_splits(splits, cuts, is_categorical, nodes, owners):
        owners = owners[:n_sets]
        left_categories = _list_left_categories(grown.categories[splits["detail"][owners]], nodes[owners])
    surrogates = NO_SURROGATES if ranked is None else list_surrogates(nodes, ranked, cuts, is_categorical)
    trees = np.array([(n_nodes, grown.depth, 0)], FITTED_TREE)
    return Cart(trees, nodes, values, left_categories, impurities, row_counts, surrogates)


def _restore_own_splits(nodes: np.ndarray, own_splits: np.ndarray) -> np.ndarray:
    """Return the nodes with their real splits. A node with surrogates was grown with a split on the spare column."""
    nodes, is_split = nodes.copy(), nodes["feature"] != NONE
    for name in ("feature", "bin", "missing_side"):
        nodes[name][is_split] = own_splits[name][is_split]
    return nodes


def _list_left_categories(sets: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the categories that each node sends left. One that the node has not seen goes with the missing values."""
    return sets["left_categories"] | ~sets["seen_categories"] * (nodes["missing_goes_left"] != 0)[:, None]


@inlined
def _merging_cost(criterion: int, mean: float, weight: float, other: float, other_weight: float, part: float) -> float:
    """Return the rise in weight times impurity when two sets of rows merge. The other set has `part` of the weight."""
    gap = other - mean
    if criterion == VARIANCE:
        return weight * part * gap * gap
    merged = mean + gap * part
    cost = weight * mean * log(mean / merged) if mean > 0.0 and merged > 0.0 else 0.0
    return max(cost + (other_weight * other * log(other / merged) if other > 0.0 and merged > 0.0 else 0.0), 0.0)


@entry_point
def _sum_rows(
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
) -> None:
    """Add each row to its leaf: to its class's weight, or to the mean and the sum of squares or deviance."""
    for row in range(len(leaves)):
        if counts[row] == 0:
            continue
        weight = weights[row] * counts[row]
        leaf = leaves[row]
        weight_before = nodes[leaf].weight
        nodes[leaf].weight += weight
        row_counts[leaf] += 1
        for output in range(targets.shape[1]):
            if is_for_numbers(criterion):
                # The mean is a running one, so that a leaf of equal targets gets exactly that value.
                before, fraction = values[leaf, output], weight / nodes[leaf].weight
                values[leaf, output] += (targets[row, output] - before) * fraction
                squares[leaf] += _merging_cost(criterion, before, weight_before, targets[row, output], weight, fraction)
            else:
                values[leaf, value_starts[output] + int(targets[row, output])] += weight


@entry_point
def _take_tallies(
    splits: OrderedNodeArray,
    tallies: Int64Array2D,
    n_first_classes: int,
    nodes: FittedNodeArray,
    values: Float64Array2D,
    row_counts: Int32Array,
) -> None:
    """Fill in the leaves from a GPU's counts, in place of `_sum_rows`. The first output's classes give the weight."""
    leaf = 0
    for index in range(len(nodes)):
        if splits[index].feature != NONE:
            continue
        row_counts[index] = tallies[leaf, 0]
        for channel in range(values.shape[1]):
            values[index, channel] = tallies[leaf, 1 + channel]
            nodes[index].weight += tallies[leaf, 1 + channel] if channel < n_first_classes else 0
        leaf = leaf + 1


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
    splits: OrderedNodeArray,
    criterion: int,
    value_starts: Int64Array,
    nodes: FittedNodeArray,
    values: Float64Array2D,
    impurities: Float64Array,
    row_counts: Int32Array,
) -> None:
    """Merge the children's sums from the leaves up, and then turn all sums into fractions and impurities."""
    left = len(nodes)
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if splits[index].feature == NONE:
            node.left_child = NONE
            continue
        left = node.left_child = left - 2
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
    """Set a node's cover and gain, from its own and its children's weights and impurities."""
    node = nodes[index]
    node.cover = node.weight
    left = node.left_child
    if left != NONE:
        remaining = nodes[left].weight * impurities[left] + nodes[left + 1].weight * impurities[left + 1]
        node.gain = max(node.weight * impurities[index] - remaining, 0.0)


@inlined
def _threshold(split: Record, cuts: CutTable) -> float:
    """Return the point midway between the node's neighbouring values, or the middle bin edge between them."""
    first = cuts.bin_offsets[split.feature]
    if split.next_bin == NONE:  # the split separates the missing values from all others
        return np.inf
    if cuts.is_exact[split.feature]:
        return midway(cuts.top_values[first + split.bin], cuts.top_values[first + split.next_bin])
    return cuts.upper_edges[first + ((split.bin + split.next_bin - 1) >> 1)]


@entry_point
def _write_splits(
    splits: OrderedNodeArray, cuts: CutTable, is_categorical: BoolArray, nodes: FittedNodeArray, owners: Int32Array
) -> int:
    """Write each node's split. List in `owners` the nodes that split on categories, and return their number."""
    n_sets = 0
    for index in range(len(nodes)):
        node, split = nodes[index], splits[index]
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
        owners[n_sets] = index
        node.category_set = n_sets
        n_sets = n_sets + 1
    return n_sets
