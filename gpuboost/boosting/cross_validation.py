"""Cross-validating one configuration on folds that advance together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import sklearn

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.request import Request
from gpuboost.boosting.trainer import Trainer
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Split, deal_folds, has_two_classes, list_splits, split_by_folds
from gpuboost.objectives.metrics import AucMetric


def choose_splits(request: Request, splitter: Any, seed: int) -> list[Split]:
    """Return the splits of `cv`. `splitter` is a number of folds, or anything that scikit-learn's `check_cv` takes."""
    data, labels = request.data, request.data.labels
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
    needs_two_classes = any(isinstance(metric, AucMetric) for metric in request.stopping.metrics)
    if needs_two_classes and not all(has_two_classes(labels, held) for _, held in splits):
        rarest = np.bincount(labels.values.astype(np.intp)).min()
        raise ValueError(
            f"eval_metric needs two classes in each fold's test rows, and the rarest class has {rarest} row(s). "
            f"Use {'no more folds than that, or ' if rarest > 1 else ''}another metric."
        )
    return splits


def make_folds(data: TrainingData, backends: Sequence[Backend], splits: Sequence[Split]) -> list[Fold]:
    """Return folds that are measured on their training rows too."""
    folds = make_split_folds(data, backends, splits)
    return [fold._replace(measured={"train": fold.training, **fold.measured}) for fold in folds]


@contextmanager
def cross_validating(request: Request, folds: list[Fold]) -> Iterator[Trainer]:
    """Boost the folds together, and yield their trainer, which can score rows until the block ends."""
    with request.open_backends(len(folds)) as backends:
        trainer = request.start(backends, folds)
        request.boost(trainer, "Boosting")
        yield trainer


def tabulate_history(trainer: Trainer) -> dict[str, np.ndarray]:
    """Return columns such as `test_rmse_mean` and `test_rmse_std`, with a row for each round."""
    monitor = trainer.monitor
    columns: dict[str, np.ndarray] = {"iteration": np.arange(trainer.n_rounds)}
    for name in monitor.history["test"]:
        for side, means in monitor.history.items():
            columns[f"{side}_{name}_mean"] = np.array(means[name])
            columns[f"{side}_{name}_std"] = np.std([each[side].history[name] for each in monitor.watches], axis=0)
    return columns


def predict_out_of_fold(trainer: Trainer, fits: list[Fitted], n_rows: int) -> np.ndarray:
    """Return, for each row of X, the mean prediction of the folds that held it out, or NaN if none did."""
    objective = fits[0].objective
    n_columns = objective.predict(objective.base_scores[:, None]).shape[1]
    totals = np.zeros((n_rows, n_columns))
    counts = np.zeros((n_rows, 1))
    for fold, booster, fitted in zip(trainer.folds, trainer.boosters, fits, strict=True):
        held = fold.measured["test"]
        places = np.asarray(held.labels.kept_rows)
        np.add.at(totals, places, objective.predict(booster.score(fitted.model, held)))
        np.add.at(counts, places, 1)
    averages = totals / np.where(counts > 0, counts, np.nan)
    return averages if objective.n_classes or n_columns > 1 else averages[:, 0]
