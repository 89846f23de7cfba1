"""Choosing how hard to prune a tree, by cross-validation."""

from typing import NamedTuple

import numpy as np

from gpuboost.cart.forests import measure_errors
from gpuboost.cart.growing import CartGrower, CartProblem, path_of
from gpuboost.cart.tree import Cart, Outcome
from gpuboost.cart.walking import LeafFinder
from gpuboost.cart.weakest_link import PruningPath, list_parents
from gpuboost.data.sums import mean

_TIE = 1 + 1e-9


class Trials(NamedTuple):
    alphas: np.ndarray  # ascending: one for each subtree on the whole tree's path
    errors: np.ndarray

    @property
    def best_alpha(self) -> float:
        """Of equally good trees, the smallest."""
        return float(self.alphas[np.flatnonzero(self.errors <= self.errors.min() * _TIE)[-1]])


def try_alphas(
    grower: CartGrower, finder: LeafFinder, problem: CartProblem, path: PruningPath, folds: np.ndarray
) -> Trials:
    """A subtree stands for a range of alphas, so the folds' trees are pruned at its geometric middle."""
    outcome = problem.outcome
    n_rows = len(problem.outcome.weights)
    roots = np.sqrt(np.unique(path.alphas))
    alphas = np.maximum(roots * np.append(roots[1:], 2 * roots[-1]), np.finfo(np.float64).tiny)
    changes = np.zeros(len(alphas) + 1)
    for fold in range(folds.max() + 1):
        [(cart, _)] = grower.grow(0, (folds != fold).astype(np.int32)[None])
        rows = np.flatnonzero(folds == fold)
        parents = list_parents(cart.nodes)
        errors = _sum_node_errors(cart, parents, finder.find(cart)[rows], rows, outcome)
        # A node is a leaf from its own alpha up to its parent's.
        firsts = np.searchsorted(alphas, path_of(cart, problem).node_alphas)
        stops = np.concatenate([[len(alphas)], firsts[parents[1:]]])
        errors[firsts == stops] = 0
        changes += np.bincount(firsts, errors, len(changes)) - np.bincount(stops, errors, len(changes))
    return Trials(alphas, np.maximum(np.cumsum(changes)[:-1], 0) / (mean(outcome.weights, None) * n_rows))


def _sum_node_errors(
    cart: Cart, parents: np.ndarray, nodes: np.ndarray, rows: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """For each node, were it a leaf. The rows climb from their leaves to the root."""
    sums = np.zeros(len(parents))
    while len(rows):
        errors = measure_errors(cart.values[nodes], outcome.values[rows], outcome) * outcome.weights[rows]
        sums += np.bincount(nodes, errors, len(sums))
        rows, nodes = rows[nodes > 0], parents[nodes[nodes > 0]]
    return sums
