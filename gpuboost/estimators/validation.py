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

from gpuboost.boosting.cross_validation import (
    average_predictions,
    choose_splits,
    tabulate_history,
    try_candidates,
    validate_together,
)
from gpuboost.boosting.doubts import warn_of
from gpuboost.boosting.forgetting import clear_unused_columns
from gpuboost.boosting.outliers import replace_outliers
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.thorough_validation import validate_thoroughly
from gpuboost.boosting.training_data import TrainingData, check_objective, read_training_data
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.dataset import Dataset, as_dataset
from gpuboost.data.exposures import ExposureReader
from gpuboost.data.labels import Inputs
from gpuboost.data.text_scores import may_hold_text
from gpuboost.estimators.base import draw_seed, restarts_if_refused
from gpuboost.estimators.boosting import BaseGradientBoosting
from gpuboost.limits import MAX_FOLDS, check_limit
from gpuboost.objectives.base import RANKING
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.objectives.metrics import OwnLoss
from gpuboost.parameters.conflicts import Call, warn_of_idle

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
        NaN if none did, as for the earliest rows under forward folds.
    estimators : each fold's model, with the rounds up to the best.
    folds : how the rows were split: "shuffled", "as given", or for example "forward by 'date'".
    """

    history: dict[str, np.ndarray] = field(repr=False)
    best_iteration: int
    best_score: float
    oof_predictions: np.ndarray = field(repr=False)
    estimators: list[Any] = field(repr=False)
    folds: str | None = None  # a pickle may lack it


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
    folds : how the rows were split, as for `cv`.
    """

    results: dict[str, list[Any]] = field(repr=False)
    best_params: dict[str, Any]
    best_score: float
    best_estimator: Any = field(repr=False)
    folds: str | None = None  # a pickle may lack it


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
    With `effort="thorough"`, each fold is a whole fit of its own, and keeps all its rounds.

    Parameters
    ----------
    estimator : any of the gradient boosting estimators
    X, y, sample_weight, base_margin, qid, group : as for its `fit`.
    cv : int, a scikit-learn splitter, or a list of (train, test) rows, default=5
        A number follows the estimator's `validation_split`. If `fit` would hold out the latest rows, each fold tests
        one period and trains on the rows before it. Otherwise the folds are shuffled, and stratified for a classifier.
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
    inputs = Inputs(X, y, sample_weight, base_margin, groups, _read_queries(estimator, qid, group))
    call = estimator._read_call(inputs, has_folds=True, is_cv=True, cv=cv)
    return _run_cv(estimator, call.parameters, inputs, _read_splitter(cv))


@restarts_if_refused
def _run_cv(estimator: Any, parameters: dict[str, Any], inputs: Inputs, splitter: Any) -> CrossValidation:
    with ExitStack() as clean_up:
        data = read_training_data(estimator._task, parameters, inputs, clean_up)
        request = make_request(parameters, data, draw_seed(estimator.random_state), is_cv=True)
        is_thorough = parameters["effort"] == "thorough"  # each of its folds finds its own outliers
        request = (request if is_thorough else replace_outliers(request)).with_duplicates_marked()
        splits, words = choose_splits(request, splitter, request.config.seed)
        folds, best = (
            validate_thoroughly(request, inputs.X, splits) if is_thorough else validate_together(request, splits)
        )
    predictions, fits = average_predictions(folds, data.labels.n_given_rows), [each.fitted for each in folds]
    if parameters["exposure"] is not None:  # no fold has the rows of exposure 0, for which any model predicts 0
        predictions[ExposureReader(parameters["exposure"], fits[0].schema).read(inputs.X) == 0] = 0
    warn_of(dict.fromkeys(doubt for fitted in fits for doubt in fitted.doubts))
    estimators = [clone(estimator)._adopt(clear_unused_columns(fitted)) for fitted in fits]
    return CrossValidation(tabulate_history([each.history for each in folds]), *best, predictions, estimators, words)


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
    inputs = Inputs(X, y, sample_weight, base_margin, groups, _read_queries(estimator, qid, group))
    return _run_search(estimator, _read_grid(estimator, grid, inputs, cv), inputs, _read_splitter(cv))


@restarts_if_refused
def _run_search(estimator: BaseGradientBoosting, calls: list[Call], inputs: Inputs, splitter: Any) -> GridSearch:
    candidates, all_parameters = [each.candidate for each in calls], [each.parameters for each in calls]
    # All share one table, in which an ordered category is read by rank if it is to be monotone.
    shared = next((each for each in all_parameters if each["monotone_constraints"] is not None), all_parameters[0])
    with ExitStack() as clean_up:
        data = read_training_data(estimator._task, shared, inputs, clean_up)
        varies_loss = any(name in candidate for candidate in candidates for name in _DEFINING_THE_LOSS)
        data = data._replace(labels=data.table.mark_duplicates(data.labels))
        seed = draw_seed(estimator.random_state)
        requests = _make_requests(all_parameters, data, varies_loss)
        requests[0] = replace_outliers(requests[0])  # all candidates are tried on the first one's labels
        splits, words = choose_splits(requests[0], splitter, seed)
        verdicts = try_candidates(requests, splits)
        rows = [{"params": candidate, **each.at_best} for candidate, each in zip(candidates, verdicts, strict=True)]
        results = {name: [row[name] for row in rows] for name in rows[0]}
        stopping_metric = requests[0].stopping.metrics[-1]
        scores = results[f"test_{stopping_metric.name}_mean"]
        best = int(np.argmax(scores) if stopping_metric.greater_is_better else np.argmin(scores))
        best_params = {**candidates[best], **verdicts[best].setting, "n_estimators": rows[best]["best_iteration"] + 1}
        if all_parameters[best]["learning_rate"] == "auto":  # with other rounds it would be another
            best_params["learning_rate"] = requests[best].config.learning_rate
        warn_of(verdicts[best].doubts)
        # The rounds are chosen, and the callbacks were written for folds.
        refitted = clone(estimator).set_params(**best_params).set_params(early_stopping_rounds=None, callbacks=None)
        X = inputs.X
        needs_values = shared["exposure"] is not None or may_hold_text(data.table.schema)
        if isinstance(data.table, BinnedTable) and not isinstance(X, Dataset) and not needs_values:
            X = as_dataset(data.table, data.labels.n_given_rows, requests[best].config.max_bin)
        queries = {} if inputs.queries is None else dict(zip(("qid", "group"), inputs.queries, strict=True))
        refitted._is_refit = True  # the search has already warned of the parameters that have no effect
        refitted.fit(X, inputs.y, inputs.sample_weight, base_margin=inputs.base_margin, groups=inputs.groups, **queries)
        del refitted._is_refit
    return GridSearch(results, best_params, scores[best], refitted, words)


def _read_queries(estimator: Any, qid: Any, group: Any) -> tuple[Any, Any] | None:
    """Return the `queries` of the inputs, which depend on the estimator's task. Refuse any estimator but a booster."""
    if not isinstance(estimator, BaseGradientBoosting):
        raise TypeError(f"estimator must be one of gpuboost's gradient boosting estimators, not {estimator!r}.")
    return None if qid is None and group is None and estimator._task != RANKING else (qid, group)


def _read_splitter(splitter: Any) -> Any:
    if isinstance(splitter, int | np.integer):
        if splitter < 2:
            raise ValueError(f"cv must be at least 2 folds, not {splitter}.")
        check_limit("cv has", int(splitter), "folds", "MAX_FOLDS")
    elif isinstance(splitter, str) or not (hasattr(splitter, "split") or isinstance(splitter, Iterable)):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {splitter!r}.")
    # A restart reads it again. One fold too many is enough to have it refused.
    return list(islice(splitter, MAX_FOLDS + 1)) if isinstance(splitter, Iterator) else splitter


def _read_grid(estimator: BaseGradientBoosting, grid: Any, inputs: Inputs, cv: Any) -> list[Call]:
    """Return a checked call for each `candidate`, which is one combination of the grid's values."""
    candidates = sklearn.model_selection.ParameterGrid(grid)
    n_candidates = sum(math.prod(map(len, each.values())) for each in candidates.param_grid)
    check_limit("grid has", n_candidates, "combinations", "MAX_CANDIDATES")
    if not n_candidates:
        raise ValueError("grid is empty.")
    booster = estimator._read_parameters()["booster"]
    tries_trees = any(each.get("booster", booster) != "gblinear" for each in candidates)
    facts = {"warns": False, "has_folds": True, "cv": cv, "tries_trees": tries_trees}
    # `clone` copies callbacks, and a copy would keep what it saw from the caller.
    models = (clone(estimator).set_params(**{"callbacks": estimator.callbacks, **each}) for each in candidates)
    calls = [model._read_call(inputs, candidate=each, **facts) for model, each in zip(models, candidates, strict=True)]
    warn_of_idle(*calls)
    return calls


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
            metrics = [replace(each, uses_class_weight=False) for each in plain]
        requests.append(request._replace(stopping=request.stopping._replace(metrics=metrics)))
        stopping_metrics.add((metrics[-1].name, objective.parameters if isinstance(metrics[-1], OwnLoss) else None))
    if len(stopping_metrics) > 1:
        raise ValueError("grid varies the objective and so the metric. Set an eval_metric that all share.")
    return requests
