"""The standard search on held-out rows: for the rounds, and by a few trials for the columns, depth and rate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.opening import open_backend, open_backends
from gpuboost.boosting.booster import Journal, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE, configure_refit, with_all_columns, with_depth_and_rate
from gpuboost.boosting.doubts import is_still_improving
from gpuboost.boosting.folds import Fold, FoldSet, take_splits
from gpuboost.boosting.monitoring import Round
from gpuboost.boosting.rehearsing import require_room
from gpuboost.boosting.training_data import TrainingData
from gpuboost.boosting.tree_booster import TreeBooster
from gpuboost.data.holdout import Split, has_two_classes, split_for_search
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.trees.forest import Forest

_UNJUDGED_ROUNDS = 100  # when no row can be held out
# Seeing all columns always helps a little at first. It wins if it does in the first number of rounds what sampling
# has not done in the second.
_ROUNDS_OF_ALL_COLUMNS, _ROUNDS_OF_SAMPLED_COLUMNS = 30, 40
_NOISY_STEP = 10  # a search that is over by this rounds * rate has found little signal
_FASTER = 3


class Search(NamedTuple):
    config: Config  # with the settings that were chosen, and the rounds for all rows
    history: dict[str, list[float]] | None = None  # of the held-out metrics
    trees: Sequence[Forest] = ()  # if they are kept, and only their leaves are fitted again
    calibration: np.ndarray | None = None  # the objective's, if the held-out rows give it
    doubts: tuple[str, ...] = ()
    loss: float = math.inf  # the held-out metric, negated if higher is better


def search(config: Config, data: TrainingData, journal: Journal | None) -> Search:
    splits = split_for_search(data.labels, config.holdout, config.seed)
    if not splits:
        doubt = f"No group can be held out, so {_UNJUDGED_ROUNDS} rounds are a guess. Give more groups."
        guess = replace(config, n_rounds=_UNJUDGED_ROUNDS, chooses_rounds=False)
        return Search(guess, doubts=() if data.labels.groups is None else (doubt,))
    doubts: list[str] = []
    own = replace(suit_metrics(config, data, splits[0], doubts), patience=PATIENCE, ends_when_flat=True, callbacks=())
    with open_backends(config.devices[: len(splits)], config.n_jobs) as backends:
        folds = [Fold(kept, {"test": held}, "test") for kept, held in take_splits(data, backends, splits)]
        keeps_trees = len(folds) == 1 and config.keeps_searched_trees
        require_room(backends[0], data, own, folds, configure_refit(config) if keeps_trees else config)
        found = _try_settings(own, data, folds, journal)
    given = {
        name: getattr(config, name) for name in ("metrics", "names_metrics", "patience", "ends_when_flat", "callbacks")
    }
    return found._replace(config=replace(found.config, **given), doubts=(*doubts, *found.doubts))


def _try_settings(config: Config, data: TrainingData, folds: list[Fold], journal: Journal | None) -> Search:
    def run(config: Config, rival_loss: float | None = None) -> Search | None:
        return _find_rounds(config, data, folds, journal, rival_loss)

    rival_loss = None
    if "colsample_bynode" in config.open_to_trial:
        rival_loss = _run_briefly(with_all_columns(config), data, folds[0], journal, _ROUNDS_OF_ALL_COLUMNS)
    if (found := run(config, rival_loss)) is None:
        config = with_all_columns(config)
        found = run(config)
    assert found is not None and found.history is not None
    values, rate, depth = found.history[config.metrics[-1].name], config.learning_rate, config.shape.max_depth or 0
    other = None
    if "learning_rate" in config.open_to_trial and is_still_improving(config, values):
        other = run(with_depth_and_rate(config, 0, _FASTER))
    elif (
        "max_depth" in config.open_to_trial
        and len(folds) > 1
        and depth > 3
        and found.config.n_rounds * rate < _NOISY_STEP
    ):
        other = run(with_depth_and_rate(config, -2, 2))
    return other if other is not None and other.loss < found.loss else found


def choose_columns(config: Config, data: TrainingData, fold: Fold, journal: Journal | None) -> Config:
    """The same trial, for a fit that follows an `eval_set`."""
    if "colsample_bynode" not in config.open_to_trial:
        return config
    fold = Fold(fold.training, {"test": fold.judged}, "test")
    rival_loss = _run_briefly(with_all_columns(config), data, fold, journal, _ROUNDS_OF_ALL_COLUMNS)
    own_loss = _run_briefly(config, data, fold, journal, _ROUNDS_OF_SAMPLED_COLUMNS)
    return with_all_columns(config) if rival_loss < own_loss else config


def _least_loss(config: Config, values: list[float]) -> float:
    return -max(values) if config.metrics[-1].greater_is_better else min(values)


def _run_briefly(config: Config, data: TrainingData, fold: Fold, journal: Journal | None, n_rounds: int) -> float:
    config = replace(config, n_rounds=n_rounds, patience=None, callbacks=(), shows_progress=False)
    with open_backend(config.device, config.n_jobs) as backend:
        fold_set = FoldSet(Setting(config, [backend], data.table, None, journal), [fold])
        fold_set.boost("")
    return _least_loss(config, fold_set.monitor.judged_values)


def _find_rounds(
    config: Config, data: TrainingData, folds: list[Fold], journal: Journal | None, rival_loss: float | None
) -> Search | None:
    """None if the first fold falls behind the rival."""

    def is_behind(finished: Round | None = None) -> bool:
        values = fold_set.watches[0]["test"].history[config.metrics[-1].name]
        if rival_loss is None or len(values) != _ROUNDS_OF_SAMPLED_COLUMNS:
            return False
        return rival_loss < _least_loss(config, values)

    with open_backends(config.devices[: len(folds)], config.n_jobs) as backends:
        fold_set = FoldSet(Setting(replace(config, callbacks=(is_behind,)), backends, data.table, None, journal), folds)
        fold_set.boost("Choosing the rounds")
        if is_behind():
            return None
        calibration = fold_set.average_calibrations()
    n_rounds, booster = fold_set.best.iteration + 1, fold_set.boosters[0]
    trees: Sequence[Forest] = ()
    if len(folds) == 1 and config.keeps_searched_trees:
        assert isinstance(booster, TreeBooster)
        n_rounds = min(scale_rounds(n_rounds, data, folds, config.subsample), booster.n_rounds)
        trees = booster.list_trees(n_rounds)
    else:
        n_rounds = scale_rounds(n_rounds, data, folds)
    chosen = replace(config, n_rounds=n_rounds, chooses_rounds=False)
    loss = _least_loss(config, fold_set.monitor.judged_values)
    return Search(chosen, fold_set.monitor.history["test"], trees, calibration, fold_set.list_doubts(), loss)


def scale_rounds(n_rounds: int, data: TrainingData, folds: Sequence[Fold], drawn_fraction: float = 1.0) -> int:
    """All rows bear somewhat more rounds than those that a search trained on."""
    growth = data.labels.n_all_rows * len(folds) / sum(fold.training.labels.n_all_rows for fold in folds)
    return round(n_rounds * math.sqrt(growth / drawn_fraction))


def suit_metrics(config: Config, data: TrainingData, split: Split, doubts: list[str]) -> Config:
    if not config.holdout.needs_two_classes or has_two_classes(data.labels, split[1]):
        return config
    metrics = read_metrics(None, data.try_objective(config.objective), follows_objective=True)
    doubts.append(
        f"The rows that can be held out are all of one class, so {metrics[-1].name} chose the rounds in place of "
        "eval_metric. Give an eval_set, or more rows of the rare class."
    )
    return replace(config, metrics=metrics, names_metrics=False)
