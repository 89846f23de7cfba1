"""Cross-validating one configuration on folds that advance together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn

from gpuboost.backends.opening import open_backends
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Fitted, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE
from gpuboost.boosting.folds import Fold, FoldSet, take_splits
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Split, deal_folds, has_two_classes, list_splits, split_by_folds
from gpuboost.objectives.metrics import AucMetric


def choose_splits(config: Config, data: TrainingData, splitter: Any, seed: int) -> list[Split]:
    """`splitter` is a number of folds, or anything that scikit-learn's `check_cv` takes."""
    labels = data.labels
    if not isinstance(splitter, int | np.integer):
        splits = list_splits(sklearn.model_selection.check_cv(splitter), labels, "cv")
    elif labels.holdout_keys is None:
        kind = sklearn.model_selection.StratifiedKFold if data.task.has_classes else sklearn.model_selection.KFold
        splits = list_splits(kind(int(splitter), shuffle=True, random_state=seed % 2**32), labels, "cv")
    else:
        folds = deal_folds(labels, int(splitter), seed)
        if folds.max() + 1 < splitter:
            raise ValueError(f"cv={splitter} needs as many groups, or distinct rows, but there are {folds.max() + 1}.")
        splits = split_by_folds(folds, range(splitter))
    needs_two_classes = any(isinstance(metric, AucMetric) for metric in config.metrics)
    if needs_two_classes and not all(has_two_classes(labels, held) for _, held in splits):
        rarest = np.bincount(labels.values.astype(np.intp)).min()
        raise ValueError(
            f"eval_metric needs two classes in each fold's test rows, and the rarest class has {rarest} row(s). "
            "Use no more folds than that, or another metric."
        )
    return splits


def make_folds(data: TrainingData, backends: Sequence[Backend], splits: Sequence[Split]) -> list[Fold]:
    return [Fold(kept, {"train": kept, "test": held}, "test") for kept, held in take_splits(data, backends, splits)]


@contextmanager
def cross_validating(config: Config, data: TrainingData, folds: list[Fold]) -> Iterator[FoldSet]:
    """The boosted folds, whose device memory lasts as long as the block."""
    if config.chooses_rounds and config.patience is None:
        config = replace(config, patience=PATIENCE)
    with open_backends(config.devices[: len(folds)], config.n_jobs) as backends:
        fold_set = FoldSet(Setting(config, backends, data.table), folds)
        fold_set.boost("Boosting")
        yield fold_set


def tabulate_history(fold_set: FoldSet) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {"iteration": np.arange(fold_set.n_rounds)}
    for name in fold_set.monitor.history["test"]:
        for side, means in fold_set.monitor.history.items():
            columns[f"{side}_{name}_mean"] = np.array(means[name])
            columns[f"{side}_{name}_std"] = np.std([each[side].history[name] for each in fold_set.watches], axis=0)
    return columns


def predict_out_of_fold(fold_set: FoldSet, folds: list[Fold], fits: list[Fitted], n_rows: int) -> np.ndarray:
    """For each of X's rows, the mean over the folds that held it out."""
    objective = fits[0].objective
    n_columns = objective.predict(objective.base_scores[:, None]).shape[1]
    totals = np.zeros((n_rows, n_columns))
    counts = np.zeros((n_rows, 1))
    for fold, booster, fitted in zip(folds, fold_set.boosters, fits, strict=True):
        held = fold.measured["test"]
        places = np.asarray(held.labels.kept_rows)
        np.add.at(totals, places, objective.predict(booster.score(fitted.model, held)))
        np.add.at(counts, places, 1)
    averages = totals / np.where(counts > 0, counts, np.nan)
    return averages if objective.n_classes or n_columns > 1 else averages[:, 0]
