"""Blending several boosted models: choosing their weights, and joining their trees into one forest."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.trainer import Scores
from gpuboost.formulas.layouts.records import NONE
from gpuboost.trees.forest import Forest, join_trees

_N_PICKS = 8  # each pick is an equal part of the weight. More picks would fit the noise of the held-out rows
_N_FIRST_PICKS = 3  # these go to the best single trials
_FAR_WORSE = 0.05  # as a fraction of the loss


def mix(trials: Sequence[Scores], weights: np.ndarray) -> Scores:
    """Return the weighted sum of the trials' scores, fold by fold."""
    return [
        np.add.accumulate([weight * own for weight, own in zip(weights, fold, strict=True) if weight])[-1]
        for fold in zip(*trials, strict=True)
    ]


def choose_weights(trials: Sequence[Scores], find_loss: Callable[[Scores], float]) -> np.ndarray:
    """Return a weight for each trial, by Caruana's ensemble selection.

    Each pick is the trial, perhaps one that was picked before, whose addition gives the mean of the picks the least
    loss. A few hard rows may decide those picks. So the first ones go to the best single trials, one each, unless
    that is far worse than a free choice.
    """
    one_more = np.eye(len(trials))

    def measure(counts: np.ndarray) -> float:
        return find_loss(mix(trials, counts / counts.sum()))

    def pick_all(counts: np.ndarray) -> np.ndarray:
        while counts.sum() < _N_PICKS:
            counts = min(counts + one_more, key=measure)
        return counts

    ranked = sorted(one_more, key=measure)
    spread, free = pick_all(np.sum(ranked[:_N_FIRST_PICKS], axis=0)), pick_all(ranked[0])
    is_far_worse = measure(spread) - (least := measure(free)) > _FAR_WORSE * abs(least)
    return (free if is_far_worse else spread) / _N_PICKS


def blend_fits(fits: Sequence[Fitted], weights: Sequence[float]) -> Fitted:
    """Return the last fit with the trees and the derived columns of them all. They were trained on the same rows."""
    n_columns = fits[0].schema.n_columns
    cuts = {each: own for fit in fits for each, own in zip(fit.schema.derived, fit.cuts[n_columns:], strict=True)}
    schema = replace(fits[0].schema, derived=tuple(cuts))
    position_of = {each: position for position, each in enumerate(cuts, n_columns)}
    further: dict[tuple[int, bool, int], int] = {}  # the features that follow the last column, by what they hold
    forests, categories = [], {}
    for fit in fits:
        features = [*range(n_columns), *map(position_of.__getitem__, fit.schema.derived)]
        n_seen = Counter[tuple[int, bool]]()
        for feature, table in sorted(fit.model.categories.items()):
            kind = features[table.column], table.holds_counts
            if feature >= fit.schema.width:
                n_seen[kind] += 1
                features.append(further.setdefault((*kind, n_seen[kind]), schema.width + len(further)))
            categories[features[feature]] = table._replace(column=kind[0])
        nodes = fit.model.nodes.copy()
        nodes["feature"] = np.take([*features, NONE], nodes["feature"])
        forests.append(replace(fit.model, nodes=nodes))
    model = replace(_blend_forests(forests, weights), categories=categories)
    return fits[-1]._replace(model=model, schema=schema, cuts=[*fits[0].cuts[:n_columns], *cuts.values()])


def _blend_forests(forests: Sequence[Forest], weights: Sequence[float]) -> Forest:
    """Return one forest whose scores are the weighted mean of these forests' scores.

    Their rounds are interleaved, so the first half of the blend holds about the first half of each forest. It has the
    last one's base scores.
    """
    rounds, progress = [], []
    for forest, weight in zip(forests, weights, strict=True):
        nodes = forest.nodes.copy()
        nodes["gain"] *= weight
        rounds += replace(forest, nodes=nodes, values=forest.values * weight).split(forest.trees_per_round)
        progress.append(np.arange(forest.n_rounds) / forest.n_rounds)
    order = np.argsort(np.concatenate(progress), kind="stable")
    return join_trees([rounds[each] for each in order], forests[-1].base_scores, {})
