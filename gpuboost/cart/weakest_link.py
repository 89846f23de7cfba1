"""Cost-complexity pruning: remove, one after another, the branch that lowers the risk least for each leaf it adds."""

from typing import NamedTuple

import numpy as np

from gpuboost.cart.tree import Cart
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Float64Array, Float64Array2D, Int64Array

_RISK, _BRANCH_RISK, _N_LEAVES, _STRENGTH, _WEAKEST = range(5)


class PruningPath(NamedTuple):
    alphas: np.ndarray  # [step], from 0 for the whole tree
    risks: np.ndarray  # [step]: the sum of the leaves' risks
    node_alphas: np.ndarray  # [node]: the least alpha that prunes its split; -inf for a leaf


def list_parents(nodes: np.ndarray) -> np.ndarray:
    """Return each node's parent, and NONE for the root. Children are numbered in the order of their parents."""
    return np.concatenate([[NONE], np.repeat(np.flatnonzero(nodes["feature"] != NONE), 2)])


def find_path(cart: Cart, impurities: np.ndarray) -> PruningPath:
    n_nodes = len(cart.nodes)
    figures, steps, node_alphas = np.empty((n_nodes, 5)), np.empty((2, n_nodes // 2 + 1)), np.empty(n_nodes)
    figures[:, _RISK] = impurities * (cart.nodes["weight"] / cart.nodes["weight"][0])
    left_children = cart.nodes["left_child"].astype(np.int64)
    n_steps = _prune_all(left_children, list_parents(cart.nodes), figures, steps, node_alphas)
    return PruningPath(steps[0, :n_steps], steps[1, :n_steps], node_alphas)


def prune_at(cart: Cart, path: PruningPath, alpha: float) -> Cart:
    """Return the tree pruned at `alpha`. Callers skip this for 0, which as in scikit-learn keeps every split."""
    parents = list_parents(cart.nodes)
    is_split = path.node_alphas > alpha
    is_kept = np.concatenate([[True], is_split[parents[1:]]])
    numbers = np.cumsum(is_kept) - 1
    nodes = cart.nodes[is_kept]
    is_leaf = ~is_split[is_kept]
    nodes["left_child"] = numbers[nodes["left_child"]]
    for name in ("feature", "left_child", "category_set"):
        nodes[name][is_leaf] = NONE
    for name in ("threshold", "gain", "missing_goes_left"):
        nodes[name][is_leaf] = 0
    has_categories = nodes["category_set"] != NONE
    left_categories = cart.left_categories[nodes["category_set"][has_categories]]
    nodes["category_set"][has_categories] = np.arange(len(left_categories))
    surrogates = cart.surrogates[is_split[cart.surrogates["node"]]]
    surrogates["node"] = numbers[surrogates["node"]]

    trees = cart.trees.copy()
    last = int(np.flatnonzero(is_kept)[-1])
    trees["n_nodes"] = len(nodes)
    trees["depth"] = 0
    while last:
        trees["depth"], last = trees["depth"] + 1, parents[last]
    figures = cart.impurities[is_kept], cart.row_counts[is_kept]
    return Cart(trees, nodes, cart.values[is_kept], left_categories, *figures, surrogates)


@inlined
def _make_leaf(figures: np.ndarray, node: int) -> None:
    figures[node, _BRANCH_RISK] = figures[node, _RISK]
    figures[node, _N_LEAVES] = 1.0
    figures[node, _STRENGTH] = figures[node, _WEAKEST] = np.inf


@inlined
def _gather(figures: np.ndarray, node: int, left: int) -> None:
    for figure in (_BRANCH_RISK, _N_LEAVES):
        figures[node, figure] = figures[left, figure] + figures[left + 1, figure]
    strength = (figures[node, _RISK] - figures[node, _BRANCH_RISK]) / (figures[node, _N_LEAVES] - 1.0)
    figures[node, _STRENGTH] = strength
    figures[node, _WEAKEST] = min(strength, min(figures[left, _WEAKEST], figures[left + 1, _WEAKEST]))


@entry_point
def _prune_all(
    left_children: Int64Array,
    parents: Int64Array,
    figures: Float64Array2D,
    steps: Float64Array2D,
    node_alphas: Float64Array,
) -> int:
    """Prune the tree to its root, write each step's alpha and risk into `steps`, and return the number of steps."""
    for node in range(len(parents) - 1, -1, -1):
        node_alphas[node] = -np.inf if left_children[node] == NONE else np.inf
        if left_children[node] == NONE:
            _make_leaf(figures, node)
        else:
            _gather(figures, node, left_children[node])
    steps[0, 0], steps[1, 0], n_steps = 0.0, figures[0, _BRANCH_RISK], 1
    # Each node knows the weakest link below it, so a step costs one walk down and one up.
    while figures[0, _N_LEAVES] > 1.0:
        node = 0
        weakest = figures[0, _WEAKEST]
        while figures[node, _STRENGTH] > weakest:
            node = left_children[node] + (figures[left_children[node], _WEAKEST] > weakest)
        node_alphas[node] = steps[0, n_steps] = max(weakest, steps[0, n_steps - 1])  # rounding must not lower it
        _make_leaf(figures, node)
        while node:
            node = parents[node]
            _gather(figures, node, left_children[node])
        steps[1, n_steps] = figures[0, _BRANCH_RISK]
        n_steps = n_steps + 1
    for node in range(1, len(parents)):
        node_alphas[node] = min(node_alphas[node], node_alphas[parents[node]])
    return n_steps
