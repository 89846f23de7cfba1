"""Several boosted models as one: the weights of their scores, and the forest that adds them up."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.target_statistics import CategoryTable
from gpuboost.trees.forest import Forest, join_trees

Scores = list[np.ndarray]  # for each fold, its held-out rows' as [score][row]

_N_PICKS = 8  # each is a share of the weight. More would fit the held-out rows' noise


def mix(members: Sequence[Scores], weights: np.ndarray) -> Scores:
    return [
        np.add.accumulate([weight * own for weight, own in zip(weights, fold, strict=True) if weight])[-1]
        for fold in zip(*members, strict=True)
    ]


def choose_weights(members: Sequence[Scores], find_loss: Callable[[Scores], float]) -> np.ndarray:
    """Caruana's method: pick, again and again, the member that helps the mean most. Keep the best mean on the way."""
    counts, one_more = np.zeros(len(members)), np.eye(len(members))
    least_loss, best = np.inf, one_more[0]
    for n_picked in range(1, _N_PICKS + 1):
        losses = [find_loss(mix(members, (counts + each) / n_picked)) for each in one_more]
        counts += one_more[np.argmin(losses)]
        if min(losses) < least_loss:
            least_loss, best = min(losses), counts / n_picked
    return best


def widen(forest: Forest, width: int, schema: Schema) -> Forest:
    """For a matrix with further columns. Target statistics are numbered after the last of those."""
    nodes, shift = forest.nodes.copy(), schema.width - width
    nodes["feature"][nodes["feature"] >= width] += shift
    categories = {
        column: CategoryTable(column, np.empty(0), np.empty(0, np.uint8), False)
        for column in np.flatnonzero(schema.is_categorical).tolist()
    }
    categories |= {feature + shift * (feature >= width): table for feature, table in forest.categories.items()}
    return replace(forest, nodes=nodes, categories=categories)


def blend_forests(forests: Sequence[Forest], weights: Sequence[float]) -> Forest:
    """Their rounds are interleaved, so that each stage of the blend is about a stage of them all.

    They must have the same base scores, and the last the categories of all.
    """
    rounds, progress = [], []
    for forest, weight in zip(forests, weights, strict=True):
        nodes = forest.nodes.copy()
        nodes["gain"] *= weight
        rounds += replace(forest, nodes=nodes, values=forest.values * weight).split(forest.trees_per_round)
        progress.append(np.arange(forest.n_rounds) / forest.n_rounds)
    order = np.argsort(np.concatenate(progress), kind="stable")
    return join_trees([rounds[each] for each in order], forests[-1].base_scores, forests[-1].categories)
