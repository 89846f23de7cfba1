"""Cross-validating one model, or each candidate of a grid search, on folds that advance together."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sklearn

from gpuboost.backends.dealing import dealing, divide, is_called_off
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Fitted, History
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.standard import choose_setting
from gpuboost.boosting.stopping import Best
from gpuboost.boosting.trainer import Trainer
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Split, deal_folds, has_two_classes, list_splits, split_by_folds, split_forward
from gpuboost.data.labels import Labels
from gpuboost.objectives.metrics import AucMetric


class TestedFold(NamedTuple):
    fitted: Fitted
    history: History  # of its "train" and "test" rows
    labels: Labels  # of the test rows
    scores: np.ndarray  # of the test rows, as [score][row]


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


def list_histories(trainer: Trainer) -> list[History]:
    return [{side: watch.history for side, watch in fold.items()} for fold in trainer.monitor.watches]


def tabulate_history(histories: Sequence[History]) -> dict[str, np.ndarray]:
    """Return columns such as `test_rmse_mean` and `test_rmse_std`, with a row for each round.

    `histories` has one for each fold. A fold with fewer rounds than another keeps its last value.
    """
    n_rounds = max(len(values) for each in histories for values in each["test"].values())
    columns: dict[str, np.ndarray] = {"iteration": np.arange(n_rounds)}
    for name in histories[0]["test"]:
        for side in histories[0]:
            by_fold = [own + own[-1:] * (n_rounds - len(own)) for own in (each[side][name] for each in histories)]
            columns[f"{side}_{name}_mean"] = np.array(list(map(math.fsum, zip(*by_fold, strict=True)))) / len(by_fold)
            columns[f"{side}_{name}_std"] = np.std(by_fold, axis=0)
    return columns


def average_predictions(folds: Sequence[TestedFold], n_rows: int) -> np.ndarray:
    """Return, for each row of X, the mean prediction of the folds that held it out, or NaN if none did."""
    objective = folds[0].fitted.objective
    n_columns = objective.predict(objective.base_scores[:, None]).shape[1]
    totals = np.zeros((n_rows, n_columns))
    counts = np.zeros((n_rows, 1))
    for fitted, _, labels, scores in folds:
        np.add.at(totals, labels.given_rows, fitted.objective.predict(scores))
        np.add.at(counts, labels.given_rows, 1)
    averages = totals / np.where(counts > 0, counts, np.nan)
    return averages if objective.n_classes or n_columns > 1 else averages[:, 0]


def validate_together(request: Request, splits: Sequence[Split]) -> tuple[list[TestedFold], Best]:
    """Boost the folds together, and return each with the rounds up to the best one."""
    with request.open_backends(len(splits)) as backends:
        folds = make_folds(request.data, backends, splits)
        with cross_validating(request.with_setting(try_on_first_fold(request, folds)), folds) as trainer:
            fits = trainer.make_fitted(trainer.best.iteration + 1)
            doubts, tested = (*(request.outlier_doubts or ()), *trainer.list_doubts()), []
            for fold, booster, fitted, history in zip(
                folds, trainer.boosters, fits, list_histories(trainer), strict=True
            ):
                scores = booster.score(fitted.model, fold.judged)
                tested.append(TestedFold(fitted._replace(doubts=doubts), history, fold.judged.labels, scores))
    return tested, trainer.best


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
        at_best = {
            name: each[trainer.best.iteration].item()
            for name, each in tabulate_history(list_histories(trainer)).items()
        }
    return Verdict({"best_iteration": at_best.pop("iteration"), **at_best}, setting, trainer.list_doubts())
