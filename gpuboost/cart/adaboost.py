"""AdaBoost by SAMME: each tree is grown on rows that are weighted towards the mistakes of the trees before it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.cart.config import AdaBoostConfig
from gpuboost.cart.draws import Draws
from gpuboost.cart.growing import CartGrower, prepare_problem
from gpuboost.cart.training_data import CartData
from gpuboost.cart.tree import Cart
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.floats import exp, log
from gpuboost.formulas.runtime.pointers import ByteArray, Float64Array, Float64Array2D, Int32Array, Int64Array

_LEAST_WEIGHT = 1e-280  # a weight that fell to zero could never rise again
_CHANCE_MARGIN = 1 - 1e-9  # reweighting leaves the last tree at chance, give or take rounding


class Member(NamedTuple):
    cart: Cart
    estimator_weight: float
    error: float
    vote_error: float  # the error of all trees so far, under the rows' initial weights


def boost(config: AdaBoostConfig, data: CartData, weights: np.ndarray) -> Iterator[Member]:
    """Yield trees until one is perfect or no better than chance. `weights` is updated in place, and adds up to 1."""
    labels = data.outcome.values[:, 0].astype(np.int32)
    n_rows, n_classes = len(weights), int(data.outcome.value_starts[-1])
    even = data.outcome._replace(weights=np.full(n_rows, 1.0 if config.resample else 1 / n_rows))
    grower = CartGrower(data.backend, data.bins, prepare_problem(data._replace(outcome=even), reweighs=True), 1)
    # The grower cannot give every row's leaf in a pruned tree, nor in one that grew on a sample.
    find_leaves = data.make_leaf_finder(for_held_out_rows=False) if config.resample or config.ccp_alpha else None
    counts, is_wrong = np.ones(n_rows, np.int32), np.zeros(n_rows, np.uint8)
    _reweigh(weights, is_wrong, 1.0)
    first_weights = weights.copy()
    votes, leaders = np.zeros((n_rows, n_classes)), np.zeros(n_rows, np.int32)
    for tree in range(int(config.n_estimators)):
        if config.resample:
            counts = Draws(n_rows, n_rows, True, config.seed, weights).count_rows(tree)
        else:
            grower.reweigh(weights)
        cart, leaves = grower.grow(tree, counts)
        leaves = leaves if find_leaves is None else find_leaves(cart).astype(np.int32)
        assert leaves is not None
        verdicts = cart.values.argmax(axis=1)
        wrong, right = _weigh_mistakes(verdicts, leaves, labels, weights, is_wrong)
        add_vote = partial(_add_vote, verdicts, leaves, labels, first_weights, votes, leaders)
        if wrong == 0:
            yield Member(cart, 1.0, 0.0, add_vote(1.0))
            return
        if wrong >= right * (n_classes - 1) * _CHANCE_MARGIN:
            return
        estimator_weight = float(config.learning_rate) * float(log(right * (n_classes - 1) / wrong))
        _reweigh(weights, is_wrong, float(exp(-estimator_weight)))
        yield Member(cart, estimator_weight, wrong / (wrong + right), add_vote(estimator_weight))


@entry_point
def _weigh_mistakes(
    verdicts: Int64Array, leaves: Int32Array, labels: Int32Array, weights: Float64Array, is_wrong: ByteArray
) -> tuple[float, float]:
    wrong = right = 0.0
    for row in range(len(labels)):
        is_wrong[row] = verdicts[leaves[row]] != labels[row]
        wrong, right = wrong + weights[row] * is_wrong[row], right + weights[row] * (1 - is_wrong[row])
    return wrong, right


@entry_point
def _add_vote(
    verdicts: Int64Array,
    leaves: Int32Array,
    labels: Int32Array,
    weights: Float64Array,
    votes: Float64Array2D,
    leaders: Int32Array,
    estimator_weight: float,
) -> float:
    """Add a tree's vote, and return the weight of the rows whose leading class is wrong. A tie goes to the first."""
    wrong = 0.0
    for row in range(len(labels)):
        verdict, leader = verdicts[leaves[row]], leaders[row]
        votes[row, verdict] += estimator_weight
        lead = votes[row, verdict] - votes[row, leader]
        leaders[row] = verdict if lead > 0.0 or (lead == 0.0 and verdict < leader) else leader
        wrong += weights[row] * (leaders[row] != labels[row])
    return wrong


@entry_point
def _reweigh(weights: Float64Array, is_wrong: ByteArray, right_factor: float) -> None:
    """Lower the weights of the correct rows, and scale all to add up to 1. Raising the wrong ones could overflow."""
    for row in range(len(weights)):
        weights[row] *= 1.0 if is_wrong[row] else right_factor
    total = 0.0
    for row in range(len(weights)):
        total += weights[row]
    for row in range(len(weights)):
        weights[row] = max(weights[row] / total, _LEAST_WEIGHT)
