"""Boosting several folds round by round together, until their mean stops improving."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Learner
from gpuboost.boosting.boosters import start_learner
from gpuboost.boosting.monitoring import Best, Round, wants_stop
from gpuboost.data.dataset import Dataset
from gpuboost.data.design_matrix import Design
from gpuboost.objectives.base import Target
from gpuboost.objectives.metrics import Metric, Watch, read_metrics

if TYPE_CHECKING:
    from gpuboost.estimators.base import BaseGradientBoosting

Fold = dict[str, tuple[Any, Target]]  # the tables "train" and "test"


class Race(NamedTuple):
    boosters: list[Learner]
    watches: list[dict[str, Watch]]
    metrics: list[Metric]
    means: dict[str, dict[str, list[float]]]
    best: Best


def make_fold(
    backend: Backend, dataset: Dataset | Design, table: Any, target: Target, sides: Sequence[np.ndarray]
) -> Fold:
    return {
        name: (dataset._take(backend, table, rows), target.take(rows))
        for name, rows in zip(("train", "test"), sides, strict=True)
    }


def start_race(
    estimator: "BaseGradientBoosting",
    backend: Backend,
    dataset: Dataset | Design,
    classes: np.ndarray | None,
    folds: list[Fold],
    sides: tuple[str, ...],
    seed: int,
) -> Race:
    """`estimator` is settled, and `sides` are the tables to measure."""
    boosters, watches = [], []
    for fold in folds:
        table, target = fold["train"]
        booster = start_learner(estimator, backend, dataset, table, estimator._pose(target, classes), seed)
        metrics = read_metrics(estimator.eval_metric, booster.objective)
        boosters.append(booster)
        watches.append({side: Watch(booster, *fold[side], metrics) for side in sides})
    means: dict[str, dict[str, list[float]]] = {side: {metric.name: [] for metric in metrics} for side in sides}
    return Race(boosters, watches, metrics, means, Best(metrics[-1].greater_is_better, estimator.early_stopping_rounds))


def run_race(race: Race, most_rounds: int, callbacks: list[Any]) -> None:
    for iteration in range(most_rounds):
        for booster, watches in zip(race.boosters, race.watches, strict=True):
            booster.grow_round()
            for watch in watches.values():
                watch.record()
        for side, by_metric in race.means.items():
            for name, values in by_metric.items():
                values.append(math.fsum([each[side].history[name][-1] for each in race.watches]) / len(race.watches))
        is_exhausted = race.best.is_exhausted_by(iteration, race.means["test"][race.metrics[-1].name][-1])
        if wants_stop(callbacks, Round(iteration, race.means)) or is_exhausted:
            break
