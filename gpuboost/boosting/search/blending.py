"""Blending several boosted models: choosing their weights, and joining their trees into one forest."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpuboost.boosting.trainer import Scores
from gpuboost.trees.forest import Forest, join_trees

_N_PICKS = 8  # each pick is an equal part of the weight. More picks would fit the noise of the held-out rows


def mix(trials: Sequence[Scores], weights: np.ndarray) -> Scores:
    """Return the weighted sum of the trials' scores, fold by fold."""
    return [
        np.add.accumulate([weight * own for weight, own in zip(weights, fold, strict=True) if weight])[-1]
        for fold in zip(*trials, strict=True)
    ]


def choose_weights(trials: Sequence[Scores], find_loss: Callable[[Scores], float]) -> np.ndarray:
    """Return a weight for each trial, by Caruana's ensemble selection.

    Each pick is the trial, perhaps one that was picked before, whose addition gives the mean of the picks the least
    loss. The weights are the trials' proportions of the picks, up to the pick after which that loss was least.
    """
    counts, one_more = np.zeros(len(trials)), np.eye(len(trials))
    least_loss, best = np.inf, one_more[0]
    for n_picked in range(1, _N_PICKS + 1):
        losses = [find_loss(mix(trials, (counts + each) / n_picked)) for each in one_more]
        counts += one_more[np.argmin(losses)]
        if min(losses) < least_loss:
            least_loss, best = min(losses), counts / n_picked
    return best


def blend_forests(forests: Sequence[Forest], weights: Sequence[float]) -> Forest:
    """Return one forest whose scores are the weighted mean of these forests' scores.

    Their rounds are interleaved, so the first half of the blend holds about the first half of each forest. The forests
    must have the same base scores, and the last one must know the categories of them all.
    """
    rounds, progress = [], []
    for forest, weight in zip(forests, weights, strict=True):
        nodes = forest.nodes.copy()
        nodes["gain"] *= weight
        rounds += replace(forest, nodes=nodes, values=forest.values * weight).split(forest.trees_per_round)
        progress.append(np.arange(forest.n_rounds) / forest.n_rounds)
    order = np.argsort(np.concatenate(progress), kind="stable")
    return join_trees([rounds[each] for each in order], forests[-1].base_scores, forests[-1].categories)
