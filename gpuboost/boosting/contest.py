"""Trying settings one after another on the same held-out rows."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.opening import open_backends
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.blending import Scores
from gpuboost.boosting.booster import Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE
from gpuboost.boosting.folds import Fold, FoldSet, make_only_fold, take_splits
from gpuboost.boosting.monitoring import Callback
from gpuboost.boosting.search import scale_rounds, suit_metrics
from gpuboost.boosting.training import find_judge
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import split_for_search
from gpuboost.data.target_statistics import columns_of_features
from gpuboost.formulas.layouts.records import NONE

_ENOUGH_HELD_ROWS = 5000  # it takes more to tell settings apart than to find their rounds


class Result(NamedTuple):
    loss: float  # the metric, negated if higher is better
    n_rounds: int  # for all rows
    scores: Scores
    history: dict[str, list[float]]
    doubts: tuple[str, ...]


class Contest:
    """The rows are those of an `eval_set`, or else folds. `clean_up` frees the device."""

    def __init__(self, config: Config, data: TrainingData, clean_up: ExitStack) -> None:
        self._clean_up = clean_up
        self.doubts: list[str] = []
        self._judge = find_judge(replace(config, chooses_rounds=True), data, [])
        self.follows_eval_set = self._judge is not None
        self._splits = (
            []
            if self.follows_eval_set
            else split_for_search(data.labels, config.holdout, config.seed, _ENOUGH_HELD_ROWS)
        )
        self.has_rows = self.follows_eval_set or bool(self._splits)
        self._config = suit_metrics(config, data, self._splits[0], self.doubts) if self._splits else config
        self._sign = -1 if self._config.metrics[-1].greater_is_better else 1
        self._devices = config.devices[: max(len(self._splits), 1)]
        self._backends = clean_up.enter_context(open_backends(self._devices, config.n_jobs))
        self._folds: dict[Any, list[Fold]] = {}  # by table
        self._fold_sets: list[FoldSet] = []  # only the first, whose held-out tables measure any scores

    def enter(self, config: Config, data: TrainingData, callback: Callback) -> Result:
        if data.table not in self._folds:
            self._folds[data.table] = self._make_folds(data)
        patience = config.patience or (PATIENCE if config.chooses_rounds else None)
        config = replace(
            config,
            metrics=self._config.metrics,
            patience=patience,
            ends_when_flat=config.patience is None,
            callbacks=(callback,),
            shows_progress=False,
        )
        if self._fold_sets:
            with open_backends(self._devices, config.n_jobs) as backends:
                return self._judge_rounds(self._boost(config, data, backends), config, data)
        self._fold_sets.append(self._boost(config, data, self._backends))
        return self._judge_rounds(self._fold_sets[0], config, data)

    def _make_folds(self, data: TrainingData) -> list[Fold]:
        if self._judge is None:
            sides = take_splits(data, self._backends, self._splits)
            return [Fold(kept, {"test": held}, "test") for kept, held in sides]
        data = data._replace(evaluations=[data.evaluations[self._judge]])
        return [make_only_fold(self._config, data, 0, self._backends[0], self._clean_up)]

    def _boost(self, config: Config, data: TrainingData, backends: Sequence[Backend]) -> FoldSet:
        fold_set = FoldSet(Setting(config, backends, data.table), self._folds[data.table])
        fold_set.boost("")
        return fold_set

    def _judge_rounds(self, fold_set: FoldSet, config: Config, data: TrainingData) -> Result:
        n_rounds = fold_set.n_rounds if config.patience is None else fold_set.best.iteration + 1
        scores = [
            booster.score(booster.make_model(n_rounds), fold.judged)
            for booster, fold in zip(fold_set.boosters, fold_set.folds, strict=True)
        ]
        [history] = fold_set.monitor.history.values()
        loss = self._sign * fold_set.monitor.judged_values[n_rounds - 1]
        return Result(loss, scale_rounds(n_rounds, data, fold_set.folds), scores, history, fold_set.list_doubts())

    def sum_gains(self, width: int) -> np.ndarray:
        """By column of the matrix, in the first entry's models."""
        [fold_set], gains = self._fold_sets, np.zeros(width)
        for booster in fold_set.boosters:
            forest = booster.make_model(fold_set.best.iteration + 1)
            splits = forest.nodes[forest.nodes["feature"] != NONE]
            gains += np.bincount(
                columns_of_features(forest.categories, width)[splits["feature"]], splits["gain"], width
            )
        return gains

    def find_loss(self, scores: Scores) -> float:
        return self._sign * self._fold_sets[0].monitor.judge_scores(scores)

    def calibrate(self, scores: Scores) -> np.ndarray:
        """For an objective that is calibrated on held-out rows."""
        [fold_set] = self._fold_sets
        parts = zip(fold_set.boosters, fold_set.folds, scores, strict=True)
        return reduce(np.add, [each.objective.calibrate(fold.judged.labels, own) for each, fold, own in parts]) / len(
            scores
        )
