"""Choosing how hard to prune a tree, by cross-validation."""

from typing import NamedTuple

import numpy as np

from gpuboost.cart.growing import CartGrower
from gpuboost.cart.node_values import measure_errors
from gpuboost.cart.training_data import CartData
from gpuboost.cart.tree import Cart, Outcome
from gpuboost.cart.weakest_link import PruningPath, list_parents
from gpuboost.data.holdout import deal_folds
from gpuboost.data.sums import mean

_DEFAULT_FOLDS = 10
_TIE = 1 + 1e-9


class Trials(NamedTuple):
    ccp_alphas: np.ndarray  # ascending: one for each subtree on the whole tree's path
    errors: np.ndarray
    standard_errors: np.ndarray  # of each error, which is a mean over the rows
    n_leaves: np.ndarray

    def choose_alpha(self, allows_standard_error: bool) -> float:
        """Return the alpha of the smallest tree that is as good as the best, or within a standard error of it."""
        slack = self.standard_errors[self.errors.argmin()] if allows_standard_error else 0.0
        return float(self.ccp_alphas[np.flatnonzero(self.errors <= self.errors.min() * _TIE + slack)[-1]])


def try_alphas(data: CartData, grower: CartGrower, path: PruningPath) -> Trials:
    """Return the cross-validated error of each subtree on the whole tree's `path`."""
    outcome, n_rows, n_folds = data.outcome, data.bins.n_rows, data.config.ccp_folds
    if n_rows < (n_folds or 2):
        raise ValueError(
            f'ccp_alpha="cv" needs a row for each of at least {n_folds or 2} folds, but X has {n_rows} sample(s).'
        )
    folds = deal_folds(data.labels, min(int(n_folds or _DEFAULT_FOLDS), n_rows), data.config.seed)
    find_leaves = data.make_leaf_finder(for_held_out_rows=True)
    # A subtree results from a range of alphas, so each fold's tree is pruned at the geometric mean of that range.
    roots = np.sqrt(np.unique(path.alphas))
    alphas = np.maximum(roots * np.append(roots[1:], 2 * roots[-1]), np.finfo(np.float64).tiny)
    changes = np.zeros((2, len(alphas) + 1))
    unit = float(np.square(np.ptp(outcome.values))) or 1.0  # the square of a squared error could overflow
    for fold in range(folds.max() + 1):
        cart, _ = grower.grow(0, (folds != fold).astype(np.int32))
        rows = np.flatnonzero(folds == fold)
        parents = list_parents(cart.nodes)
        sums = _sum_node_errors(cart, parents, find_leaves(cart)[rows], rows, outcome, unit)
        # A node is a leaf of the pruned tree for the alphas from its own up to its parent's.
        firsts = np.searchsorted(alphas, grower.find_path(cart).node_alphas)
        stops = np.concatenate([[len(alphas)], firsts[parents[1:]]])
        sums[:, firsts == stops] = 0
        for own, amounts in zip(changes, sums, strict=True):
            own += np.bincount(firsts, amounts, len(own)) - np.bincount(stops, amounts, len(own))
    errors, squares = np.maximum(np.cumsum(changes, axis=1)[:, :-1], 0) / (mean(outcome.weights, None) * n_rows)
    n_splits = len(path.node_alphas) - np.searchsorted(np.sort(path.node_alphas), alphas, "right")
    relative = errors / unit
    return Trials(alphas, errors, unit * np.sqrt(np.maximum(squares - relative * relative, 0) / n_rows), n_splits + 1)


def _sum_node_errors(
    cart: Cart, parents: np.ndarray, nodes: np.ndarray, rows: np.ndarray, outcome: Outcome, unit: float
) -> np.ndarray:
    """Sum for each node the errors that its rows would have if it were a leaf, and the squares of `error / unit`."""
    sums = np.zeros((2, len(parents)))
    while len(rows):
        errors = measure_errors(cart.values[nodes], outcome.values[rows], outcome)
        sums[0] += np.bincount(nodes, errors * outcome.weights[rows], len(parents))
        sums[1] += np.bincount(nodes, np.square(errors / unit) * outcome.weights[rows], len(parents))
        rows, nodes = rows[nodes > 0], parents[nodes[nodes > 0]]
    return sums
