"""Cross-validating one configuration on folds that advance together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Fitted, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE
from gpuboost.boosting.training import Fold, FoldSet, take_splits
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.labels import Labels


def make_folds(data: TrainingData, backend: Backend, splitter: Any, n_rows: int, seed: int) -> list[Fold]:
    """`splitter` is a number of folds, or anything that scikit-learn's `check_cv` takes. X has `n_rows`."""
    if isinstance(splitter, int | np.integer):
        kind = sklearn.model_selection.StratifiedKFold if data.task.has_classes else sklearn.model_selection.KFold
        splitter = kind(int(splitter), shuffle=True, random_state=seed % 2**32)
    splits = _list_splits(sklearn.model_selection.check_cv(splitter), data.labels, n_rows)
    return [Fold(kept, {"train": kept, "test": held}) for kept, held in take_splits(data, backend, splits)]


def _list_splits(splitter: Any, labels: Labels, n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The splitter sees all of X's rows. Those of weight zero are then left out of whichever side it put them on."""
    kept = np.arange(n_rows) if labels.kept_rows is None else labels.kept_rows
    places = np.full(n_rows, -1)
    places[kept] = np.arange(len(kept))
    values = np.zeros((n_rows, *labels.values.shape[1:]))
    values[kept] = labels.values
    splits: list[tuple[np.ndarray, np.ndarray]] = []
    for split in splitter.split(np.empty((n_rows, 0)), values, labels.groups):
        try:
            train, test = (np.sort(side[side >= 0]) for side in (places[np.asarray(rows)] for rows in split))
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cv's fold {len(splits)} must be a (train, test) pair of rows of X: {error}") from None
        if not (len(train) and len(test)):
            raise ValueError(f"cv leaves fold {len(splits)} with no rows to train on, or none to test.")
        splits.append((train, test))
    if not splits:
        raise ValueError("cv gives no folds.")
    return splits


@contextmanager
def cross_validating(config: Config, data: TrainingData, folds: list[Fold]) -> Iterator[FoldSet]:
    """The boosted folds, whose device memory lasts as long as the block."""
    if config.chooses_rounds and config.patience is None:
        config = replace(config, patience=PATIENCE)
    with open_backend(config.device, config.n_jobs) as backend:
        fold_set = FoldSet(Setting(config, backend, data.table), folds)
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
    n_columns = objective.n_classes or objective.n_scores
    totals = np.zeros((n_rows, n_columns))
    counts = np.zeros((n_rows, 1))
    for fold, booster, fitted in zip(folds, fold_set.boosters, fits, strict=True):
        held = fold.measured["test"]
        places = np.asarray(held.labels.kept_rows)
        np.add.at(totals, places, objective.predict(booster.score(fitted.model, held)))
        np.add.at(counts, places, 1)
    averages = totals / np.where(counts > 0, counts, np.nan)
    return averages if objective.n_classes or n_columns > 1 else averages[:, 0]
