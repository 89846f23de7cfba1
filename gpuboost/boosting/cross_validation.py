"""Cross-validating one model, or each candidate of a grid search, on folds that advance together."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sklearn

from gpuboost.backends.dealing import dealing, divide, is_called_off
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.standard import choose_setting
from gpuboost.boosting.trainer import Trainer
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Split, deal_folds, has_two_classes, list_splits, split_by_folds, split_forward
from gpuboost.objectives.metrics import AucMetric


def choose_splits(request: Request, splitter: Any, seed: int) -> tuple[list[Split], str]:
    """Return the splits of `cv`, and words that say how they were made.

    `splitter` is a number of folds, or anything that scikit-learn's `check_cv` takes.
    """
    data, labels, words = request.data, request.data.labels, "shuffled"
    if not isinstance(splitter, int | np.integer):
        splits, words = list_splits(sklearn.model_selection.check_cv(splitter), labels, "cv"), "as given"
    elif (holdout := request.with_holdout_chosen().holdout).method != "random":
        order = "position" if holdout.times is None else repr(data.table.schema.matrix_names[holdout.method])
        splits, words = split_forward(labels, holdout, int(splitter)), f"forward by {order}"
    elif labels.holdout_keys is None:
        kind = sklearn.model_selection.StratifiedKFold if data.task.has_classes else sklearn.model_selection.KFold
        splits = list_splits(kind(int(splitter), shuffle=True, random_state=seed % 2**32), labels, "cv")
    else:
        folds = deal_folds(labels, int(splitter), seed)
        if folds.max() + 1 < splitter:
            raise ValueError(f"cv={splitter} needs as many groups, or distinct rows, but there are {folds.max() + 1}.")
        splits = split_by_folds(folds, range(splitter))
    # A user's metric is not refused, as one such as accuracy works even on a fold of a single row.
    has_auc = any(isinstance(metric, AucMetric) for metric in request.stopping.metrics)
    if has_auc and not all(has_two_classes(labels, held) for _, held in splits):
        rarest = np.bincount(labels.values.astype(np.intp)).min()
        raise ValueError(
            f"eval_metric needs two classes in each fold's test rows, and the rarest class has {rarest} row(s). "
            f"Use {'no more folds than that, or ' if rarest > 1 else ''}another metric."
        )
    return splits, words


def make_folds(data: TrainingData, backends: Sequence[Backend], splits: Sequence[Split]) -> list[Fold]:
    """Return folds that are measured on their training rows too."""
    folds = make_split_folds(data, backends, splits)
    return [fold._replace(measured={"train": fold.training, **fold.measured}) for fold in folds]


def try_on_first_fold(request: Request, folds: list[Fold]) -> Setting:
    """Return what the trials on the first fold choose. They never change the rate or the depth."""
    setting = choose_setting(request, folds[0]) if request.stopping.is_automatic else {}
    return {name: value for name, value in setting.items() if name not in ("learning_rate", "max_depth")}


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


class Verdict(NamedTuple):
    """What the cross-validation of one candidate found."""

    at_best: dict[str, Any]  # the best iteration, and each column of the history at that iteration
    setting: Setting  # what the trials on the first fold chose
    doubts: tuple[str, ...]


def try_candidates(requests: Sequence[Request], splits: Sequence[Split]) -> list[Verdict]:
    """Return each candidate's verdict, all on the same splits. With several GPUs, each takes whole candidates.

    The GPUs divide the folds instead if some would be idle, or if a user's function must see the candidates in order.
    """
    data, devices = requests[0].data, requests[0].config.devices
    if not 1 < len(devices) <= len(requests) or any(map(_calls_user, requests)):
        with requests[0].open_backends(len(splits)) as backends:
            folds = make_folds(data, backends, splits)
            return [_find_verdict(request, folds) for request in requests]

    def try_each(backend: Backend, runs: Iterator[range]) -> Generator[Verdict, None, None]:
        folds = make_folds(data, [backend], splits)
        for [index] in runs:
            config = replace(requests[index].config, devices=(backend.name,))
            yield _find_verdict(requests[index]._replace(config=config, callbacks=[lambda _: is_called_off()]), folds)

    with dealing(devices, divide(range(len(requests)), len(requests)), try_each) as tried:
        verdicts = dict(tried)
    return [verdicts[index] for index in range(len(requests))]


def _calls_user(request: Request) -> bool:
    has_own_objective = request.config.objective.function is not None
    return has_own_objective or bool(request.callbacks) or any(each.calls_user for each in request.stopping.metrics)


def _find_verdict(request: Request, folds: list[Fold]) -> Verdict:
    setting = try_on_first_fold(request, folds)
    with cross_validating(request.with_setting(setting), folds) as trainer:
        at_best = {name: each[trainer.best.iteration].item() for name, each in tabulate_history(trainer).items()}
    return Verdict({"best_iteration": at_best.pop("iteration"), **at_best}, setting, trainer.list_doubts())
