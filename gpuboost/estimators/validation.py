"""Cross-validation whose folds advance together, and a grid search that bins the table once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.base import clone

from gpuboost.backends.opening import open_backend
from gpuboost.boosting.booster import Learner
from gpuboost.boosting.defaults import PATIENCE, is_auto
from gpuboost.boosting.training import Training, describe_fit, list_callbacks, read_training, settle_for, try_objective
from gpuboost.data.dataset import Dataset, on_host
from gpuboost.estimators.base import BaseGradientBoosting
from gpuboost.estimators.folds import Fold, make_fold, run_race, start_race
from gpuboost.estimators.restarting import restarts_on_cpu
from gpuboost.objectives.metrics import Metric, read_metrics, respond

_OWN_METRICS = ("tweedie-deviance", "quantile", "huber")  # which change with the objective's parameters
_DATASET_PARAMETERS = ("max_bin", "categorical_features", "device", "warm_start")


@dataclass(frozen=True)
class CrossValidation:
    """What `cv` returns.

    Attributes
    ----------
    history : columns for `pandas.DataFrame`: `iteration`, then the mean and standard deviation over the folds of
        each metric, such as `train_rmse_mean`, `train_rmse_std`, `test_rmse_mean` and `test_rmse_std`.
    best_iteration : the round, from 0, with the best mean of the last metric on the test rows.
    best_score : that mean.
    oof_predictions : for each row, the value or the class probabilities that the folds which held it out predict.
        NaN if none did.
    estimators : each fold's model, with the rounds up to the best.
    """

    history: dict[str, np.ndarray] = field(repr=False)
    best_iteration: int
    best_score: float
    oof_predictions: np.ndarray = field(repr=False)
    estimators: list[Any] = field(repr=False)


@dataclass(frozen=True)
class GridSearch:
    """What `grid_search` returns.

    Attributes
    ----------
    results : columns for `pandas.DataFrame`, with a row for each candidate: `params`, `best_iteration`, and the
        columns of `cv`'s history at that iteration.
    best_params : the best candidate, with the `n_estimators` that it needed.
    best_score : its mean test metric.
    best_estimator : fitted with `best_params` on all rows.
    """

    results: dict[str, list[Any]] = field(repr=False)
    best_params: dict[str, Any]
    best_score: float
    best_estimator: Any = field(repr=False)


class _Fold(NamedTuple):
    tables: Fold
    test_rows: np.ndarray  # in X


def cv(
    estimator: Any,
    X: Any,
    y: Any = None,
    cv: Any = 5,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
) -> CrossValidation:
    """Cross-validate a boosting estimator, with its `eval_metric`, `early_stopping_rounds` and `callbacks`.

    The folds grow round by round together, and stop early on their mean. They share bins, which know nothing of y.
    `cv` is a number of shuffled folds, stratified for a classifier; a scikit-learn splitter; or a list of
    (train, test) rows.
    """
    _check_estimator(estimator)
    return _run_cv(estimator, X, y, _read_splitter(cv, groups), groups, sample_weight, base_margin)


@restarts_on_cpu
def _run_cv(
    estimator: BaseGradientBoosting, X: Any, y: Any, cv: Any, groups: Any, sample_weight: Any, base_margin: Any
) -> CrossValidation:
    with ExitStack() as clean_up:
        training = read_training(estimator, X, y, sample_weight, base_margin, None, clean_up)
        seed = estimator._draw_seed()
        folds = _make_folds(estimator, training, cv, groups, seed, clean_up)
        return _cross_validate(estimator, training, folds, seed)[0]


def grid_search(
    estimator: Any,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    X: Any,
    y: Any = None,
    cv: Any = 5,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
) -> GridSearch:
    """Run `cv` on the same folds for every combination in `grid`, and fit the best on all rows."""
    _check_estimator(estimator)
    return _run_search(estimator, grid, X, y, _read_splitter(cv, groups), groups, sample_weight, base_margin)


@restarts_on_cpu
def _run_search(
    estimator: BaseGradientBoosting,
    grid: Any,
    X: Any,
    y: Any,
    cv: Any,
    groups: Any,
    sample_weight: Any,
    base_margin: Any,
) -> GridSearch:
    candidates = list(sklearn.model_selection.ParameterGrid(grid))
    if not candidates:
        raise ValueError("grid is empty.")
    for candidate in candidates:
        if fixed := [name for name in (*_DATASET_PARAMETERS, "eval_metric") if name in candidate]:
            raise ValueError(f"grid cannot vary {fixed[0]}, which all candidates share. Run a search for each value.")
    # `clone` copies callbacks, and a copy would keep what it saw from the caller.
    models = [clone(estimator).set_params(**{"callbacks": estimator.callbacks, **each}) for each in candidates]
    for model in models:
        model._check_parameters()
    if len({model.booster == "gblinear" for model in models}) > 1:
        raise ValueError('grid cannot mix booster="gblinear" with trees, which read bins. Run a search for each.')

    with ExitStack() as clean_up:
        training = read_training(models[0], X, y, sample_weight, base_margin, None, clean_up)
        _check_candidates(models, training)
        seed, rows, losses = estimator._draw_seed(), [], []
        with ExitStack() as fold_memory:
            folds = _make_folds(estimator, training, cv, groups, seed, fold_memory)
            for candidate, model in zip(candidates, models, strict=True):
                result, judge = _cross_validate(model, training, folds, model._draw_seed())
                at_best = {name: column[result.best_iteration].item() for name, column in result.history.items()}
                rows.append({"params": candidate, "best_iteration": at_best.pop("iteration"), **at_best})
                losses.append(-result.best_score if judge.greater_is_better else result.best_score)
        best = rows[int(np.argmin(losses))]
        best_params = {**best["params"], "n_estimators": best["best_iteration"] + 1}
        winner = models[int(np.argmin(losses))]
        if is_auto(winner.learning_rate):  # with other rounds it would be another
            best_params["learning_rate"] = settle_for(winner, training, None).learning_rate
        # The rounds are settled, and the callbacks were written for folds.
        refitted = clone(estimator).set_params(**best_params).set_params(early_stopping_rounds=None, callbacks=None)
        table = training.dataset if isinstance(training.dataset, Dataset) else X
        refitted.fit(table, y, sample_weight, base_margin=base_margin)
    results = {name: [row[name] for row in rows] for name in best}
    return GridSearch(results, best_params, best[f"test_{judge.name}_mean"], refitted)


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, BaseGradientBoosting):
        raise TypeError(f"estimator must be one of gpuboost's gradient boosting estimators, not {estimator!r}.")
    estimator._check_parameters()
    if estimator.warm_start:
        raise ValueError("warm_start cannot be cross-validated: the earlier trees have seen the test rows.")


def _read_splitter(splitter: Any, groups: Any) -> Any:
    if isinstance(splitter, int | np.integer):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold(5).")
        if splitter < 2:
            raise ValueError(f"cv must be at least 2 folds, not {splitter}.")
    elif isinstance(splitter, str) or not (hasattr(splitter, "split") or isinstance(splitter, Iterable)):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {splitter!r}.")
    return list(splitter) if isinstance(splitter, Iterator) else splitter  # a restart reads it again


def _check_candidates(models: list[BaseGradientBoosting], training: Training) -> None:
    """Before the first is trained, so that a mistake in the last costs no search."""
    judges = set()
    for model in models:
        objective = try_objective(model, training.target, training.classes)
        settle_for(model, training, None)._settings(training.dataset._schema, objective, 0)
        name = read_metrics(model.eval_metric, objective)[-1].name
        judges.add((name, objective.parameters if name in _OWN_METRICS else None))
    if len(judges) > 1:
        raise ValueError("grid varies the objective and so the metric. Set an eval_metric that all share.")


def _make_folds(
    estimator: BaseGradientBoosting, training: Training, splitter: Any, groups: Any, seed: int, clean_up: ExitStack
) -> list[_Fold]:
    dataset, target, n_rows = training.dataset, training.target, training.dataset.shape[0]
    if isinstance(splitter, int | np.integer):
        kind = sklearn.model_selection.KFold if training.classes is None else sklearn.model_selection.StratifiedKFold
        splitter = kind(int(splitter), shuffle=True, random_state=seed % 2**32)
    # The splitter sees all of X's rows. Those of weight zero are then left out of whichever side it put them on.
    kept = np.arange(n_rows) if training.rows.kept is None else training.rows.kept
    places, values = np.full(n_rows, -1), np.zeros((n_rows, *target.values.shape[1:]))
    places[kept], values[kept] = np.arange(len(kept)), target.values

    backend = clean_up.enter_context(open_backend(dataset._choose_device(estimator.device), estimator.n_jobs))
    table = dataset._table_for(backend, training.rows.kept)
    folds: list[_Fold] = []
    for split in sklearn.model_selection.check_cv(splitter).split(np.empty((n_rows, 0)), values, on_host(groups)):
        try:
            train, test = (np.sort(side[side >= 0]) for side in (places[np.asarray(rows)] for rows in split))
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cv's fold {len(folds)} must be a (train, test) pair of rows of X: {error}") from None
        if not (len(train) and len(test)):
            raise ValueError(f"cv leaves fold {len(folds)} with no rows to train on, or none to test.")
        folds.append(_Fold(make_fold(backend, dataset, table, target, (train, test)), kept[test]))
    if not folds:
        raise ValueError("cv gives no folds.")
    return folds


def _cross_validate(
    estimator: BaseGradientBoosting, training: Training, folds: list[_Fold], seed: int
) -> tuple[CrossValidation, Metric]:
    dataset = training.dataset
    device = dataset._choose_device(estimator.device)
    with ExitStack() as clean_up:
        backend = clean_up.enter_context(open_backend(device, estimator.n_jobs))
        settled, tables = settle_for(estimator, training, None), [fold.tables for fold in folds]
        if is_auto(estimator.n_estimators):
            settled.early_stopping_rounds = settled.early_stopping_rounds or PATIENCE
        race = start_race(settled, backend, dataset, training.classes, tables, ("train", "test"), seed)
        run_race(race, int(settled.n_estimators), list_callbacks(settled, 0, device, clean_up))
        boosters, watches, metrics, means, best = race

        history: dict[str, np.ndarray] = {"iteration": np.arange(boosters[0].n_rounds)}
        for metric in metrics:
            for side in means:
                history[f"{side}_{metric.name}_mean"] = np.array(means[side][metric.name])
                history[f"{side}_{metric.name}_std"] = np.std(
                    [each[side].history[metric.name] for each in watches], axis=0
                )
        fits = [describe_fit(settled, training, booster, best.iteration + 1, seed, device) for booster in boosters]
        estimators = [clone(estimator)._adopt(fitted) for fitted in fits]
        predictions = _predict_out_of_fold(folds, boosters, estimators, dataset.shape[0])
    return CrossValidation(history, best.iteration, best.score, predictions, estimators), metrics[-1]


def _predict_out_of_fold(folds: list[_Fold], boosters: list[Learner], estimators: list[Any], n_rows: int) -> np.ndarray:
    objective = boosters[0].objective
    n_columns = objective.n_classes or len(objective.base_scores)
    totals, counts = np.zeros((n_rows, n_columns)), np.zeros((n_rows, 1))
    for fold, booster, estimator in zip(folds, boosters, estimators, strict=True):
        scores = booster.score(estimator._fitted.model, *fold.tables["test"])
        np.add.at(totals, fold.test_rows, respond(booster.objective, scores))
        np.add.at(counts, fold.test_rows, 1)
    averages = totals / np.where(counts > 0, counts, np.nan)
    return averages if objective.n_classes or n_columns > 1 else averages[:, 0]
