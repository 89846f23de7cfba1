"""Cross-validation whose folds advance together, and a grid search that bins the table once."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone

from gpuboost.boosting.candidates import try_candidates
from gpuboost.boosting.cross_validation import (
    choose_splits,
    cross_validating,
    make_folds,
    predict_out_of_fold,
    tabulate_history,
)
from gpuboost.boosting.doubts import warn_of
from gpuboost.boosting.forgetting import empty_idle_columns
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.training_data import TrainingData, check_objective, read_training_data
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.dataset import Dataset, as_dataset
from gpuboost.data.labels import Inputs
from gpuboost.estimators.base import draw_seed, restarts_if_refused
from gpuboost.estimators.boosting import BaseGradientBoosting
from gpuboost.limits import MAX_FOLDS, check_limit
from gpuboost.objectives.base import RANKING
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.objectives.metrics import OwnLoss

_SHARED_BY_CANDIDATES = (
    "max_bin",
    "categorical_features",
    "calendar_parts",
    "device",
    "warm_start",
    "eval_metric",
    "coverage",
)
_DEFINING_THE_LOSS = ("objective", "base_score", "class_weight")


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


def cv(
    estimator: Any,
    X: Any,
    y: Any = None,
    cv: Any = 5,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    group: Any = None,
) -> CrossValidation:
    """Cross-validate a boosting estimator, with its `eval_metric`, `early_stopping_rounds` and `callbacks`.

    The folds grow round by round together, and stop early on their mean. They share bins, which know nothing of y.

    Parameters
    ----------
    estimator : any of the gradient boosting estimators
    X, y, sample_weight, base_margin, qid, group : as for its `fit`.
    cv : int, a scikit-learn splitter, or a list of (train, test) rows, default=5
        A number of folds is shuffled, and stratified for a classifier.
    groups : array of shape (n_rows,), optional
        A number of folds keeps each group whole. A splitter, such as `GroupKFold`, is given them.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> import gpuboost
    >>> model = gpuboost.GradientBoostingRegressor(n_estimators=20)
    >>> gpuboost.cv(model, [[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9).best_iteration
    19
    """
    _check_estimator(estimator)
    inputs = Inputs(X, y, sample_weight, base_margin, groups, _read_queries(estimator, qid, group))
    return _run_cv(estimator, inputs, _read_splitter(cv, estimator))


@restarts_if_refused
def _run_cv(estimator: BaseGradientBoosting, inputs: Inputs, splitter: Any) -> CrossValidation:
    parameters = estimator._read_parameters()
    _check_effort(parameters)
    if parameters["coverage"] is not None:
        raise ValueError("cv fits no intervals. Leave coverage out here: it does not change the predictions.")
    with ExitStack() as clean_up:
        data = read_training_data(estimator._task, parameters, inputs, clean_up)
        request = make_request(parameters, data, draw_seed(estimator.random_state), is_cv=True).with_copies_keyed()
        splits = choose_splits(request, splitter, request.config.seed)
        folds = make_folds(request.data, clean_up.enter_context(request.open_backends(len(splits))), splits)
        trainer = clean_up.enter_context(cross_validating(request, folds))
        fits = trainer.describe_fits(trainer.best.iteration + 1)
        predictions = predict_out_of_fold(trainer, fits, data.labels.n_given_rows)
    warn_of(trainer.list_doubts())
    estimators = [clone(estimator)._adopt(empty_idle_columns(fitted)) for fitted in fits]
    return CrossValidation(tabulate_history(trainer), *trainer.best, predictions, estimators)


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
    qid: Any = None,
    group: Any = None,
) -> GridSearch:
    """Run `cv` on the same folds for every combination in `grid`, and fit the best on all rows.

    Parameters
    ----------
    grid : mapping from parameters to lists of values, or a list of such
    estimator, X, y, cv, groups, sample_weight, base_margin, qid, group : as for `cv`.

    Returns
    -------
    GridSearch

    Examples
    --------
    >>> import gpuboost
    >>> model = gpuboost.GradientBoostingRegressor(n_estimators=20, learning_rate=0.1)
    >>> gpuboost.grid_search(model, {"reg_lambda": [0, 99]}, [[1], [2], [3], [4]] * 9, [1, 1, 2, 2] * 9).best_params
    {'reg_lambda': 0, 'n_estimators': 20}
    """
    _check_estimator(estimator)
    inputs = Inputs(X, y, sample_weight, base_margin, groups, _read_queries(estimator, qid, group))
    return _run_search(estimator, grid, inputs, _read_splitter(cv, estimator))


@restarts_if_refused
def _run_search(estimator: BaseGradientBoosting, grid: Any, inputs: Inputs, splitter: Any) -> GridSearch:
    combinations = sklearn.model_selection.ParameterGrid(grid)
    n_candidates = sum(math.prod(map(len, each.values())) for each in combinations.param_grid)
    check_limit("grid has", n_candidates, "combinations", "MAX_CANDIDATES")
    candidates = list(combinations)
    all_parameters = _read_candidates(estimator, candidates)
    # All share one table, in which an ordered category is read by rank if it is to be monotone.
    shared = next((each for each in all_parameters if each["monotone_constraints"] is not None), all_parameters[0])
    with ExitStack() as clean_up:
        data = read_training_data(estimator._task, shared, inputs, clean_up)
        varies_loss = any(name in candidate for candidate in candidates for name in _DEFINING_THE_LOSS)
        data = data._replace(labels=data.table.key_copies(data.labels))
        seed = draw_seed(estimator.random_state)
        requests = _make_requests(all_parameters, data, varies_loss)
        verdicts = try_candidates(requests, choose_splits(requests[0], splitter, seed))
        rows = [{"params": candidate, **each.at_best} for candidate, each in zip(candidates, verdicts, strict=True)]
        results = {name: [row[name] for row in rows] for name in rows[0]}
        stopping_metric = requests[0].stopping.metrics[-1]
        scores = results[f"test_{stopping_metric.name}_mean"]
        best = int(np.argmax(scores) if stopping_metric.greater_is_better else np.argmin(scores))
        best_params = {**candidates[best], "n_estimators": rows[best]["best_iteration"] + 1}
        if all_parameters[best]["learning_rate"] == "auto":  # with other rounds it would be another
            best_params["learning_rate"] = requests[best].config.learning_rate
        if requests[best].config.balances_total:
            best_params["balance_total"] = True
        warn_of(verdicts[best].doubts)
        # The rounds are chosen, and the callbacks were written for folds.
        refitted = clone(estimator).set_params(**best_params).set_params(early_stopping_rounds=None, callbacks=None)
        X = inputs.X
        if isinstance(data.table, BinnedTable) and not isinstance(X, Dataset):
            X = as_dataset(data.table, data.labels.n_given_rows, requests[best].config.max_bin)
        queries = {} if inputs.queries is None else dict(zip(("qid", "group"), inputs.queries, strict=True))
        refitted.fit(X, inputs.y, inputs.sample_weight, base_margin=inputs.base_margin, groups=inputs.groups, **queries)
    return GridSearch(results, best_params, scores[best], refitted)


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, BaseGradientBoosting):
        raise TypeError(f"estimator must be one of gpuboost's gradient boosting estimators, not {estimator!r}.")
    if estimator._read_parameters()["warm_start"]:
        raise ValueError("warm_start cannot be cross-validated: the earlier trees have seen the test rows.")


def _check_effort(parameters: Mapping[str, Any]) -> None:
    if parameters["effort"] == "thorough":
        raise ValueError(
            'effort="thorough" holds out folds of its own, and blends models that have no rounds in common. To measure '
            "it, use scikit-learn's cross_validate."
        )


def _read_queries(estimator: BaseGradientBoosting, qid: Any, group: Any) -> tuple[Any, Any] | None:
    if estimator._task == RANKING:
        return qid, group
    if qid is not None or group is not None:
        raise ValueError("qid and group are for a ranker. To keep rows together in a fold, give groups.")
    return None


def _read_splitter(splitter: Any, estimator: BaseGradientBoosting) -> Any:
    if isinstance(splitter, int | np.integer):
        if (split := estimator._read_parameters()["validation_split"]) != "random":
            raise ValueError(
                f"A number of folds is shuffled, but validation_split is {split!r}. Give cv a splitter, such as "
                "TimeSeriesSplit(5)."
            )
        if splitter < 2:
            raise ValueError(f"cv must be at least 2 folds, not {splitter}.")
        check_limit("cv has", int(splitter), "folds", "MAX_FOLDS")
    elif isinstance(splitter, str) or not (hasattr(splitter, "split") or isinstance(splitter, Iterable)):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {splitter!r}.")
    # A restart reads it again. One fold too many is enough to have it refused.
    return list(islice(splitter, MAX_FOLDS + 1)) if isinstance(splitter, Iterator) else splitter


def _read_candidates(estimator: BaseGradientBoosting, candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return all the parameters of each candidate, checked."""
    if not candidates:
        raise ValueError("grid is empty.")
    for candidate in candidates:
        if fixed := [name for name in _SHARED_BY_CANDIDATES if name in candidate]:
            raise ValueError(f"grid cannot vary {fixed[0]}, which all candidates share. Run a search for each value.")
    # `clone` copies callbacks, and a copy would keep what it saw from the caller.
    all_parameters = [
        clone(estimator).set_params(**{"callbacks": estimator.callbacks, **each})._read_parameters()
        for each in candidates
    ]
    for parameters in all_parameters:
        _check_effort(parameters)
    if len({parameters["booster"] == "gblinear" for parameters in all_parameters}) > 1:
        raise ValueError('grid cannot mix booster="gblinear" with trees, which read bins. Run a search for each.')
    return all_parameters


def _make_requests(all_parameters: list[dict[str, Any]], data: TrainingData, varies_loss: bool) -> list[Request]:
    """Return every candidate's request. All are made before any is trained, so a mistake in the last costs no time."""
    requests = []
    stopping_metrics = set()
    for parameters in all_parameters:
        objective = check_objective(data.task, parameters, data.labels)
        request = make_request(parameters, data, draw_seed(parameters["random_state"]), is_cv=True)
        metrics = request.stopping.metrics
        if varies_loss:  # the candidates' own losses would be on different scales
            plain = read_metrics(parameters["eval_metric"], objective)
            metrics = [replace(each, follows_class_weight=False) for each in plain]
        requests.append(request._replace(stopping=request.stopping._replace(metrics=metrics)))
        stopping_metrics.add((metrics[-1].name, objective.parameters if isinstance(metrics[-1], OwnLoss) else None))
    if len(stopping_metrics) > 1:
        raise ValueError("grid varies the objective and so the metric. Set an eval_metric that all share.")
    return requests
