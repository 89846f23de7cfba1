"""XGBoost's `train`, as one fit of a gpuboost booster."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.boosting.monitoring import Round
from gpuboost.data.labels import Inputs, Labels
from gpuboost.data.sums import mean
from gpuboost.data.tables.placement import on_host
from gpuboost.objectives.base import Objective
from gpuboost.objectives.metrics import Metric
from gpuboost.objectives.regression import CrossEntropy
from gpuboost.parameters.ranges import Range, check_value
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.callback import Callbacks
from gpuboost.xgboost.fitting import Script, fit
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.metrics import HostMetric, predict_from_scores, read_metric
from gpuboost.xgboost.objectives import (
    DEFAULT_OBJECTIVE,
    SOFT_LABELS,
    Meaning,
    count_classes,
    find_meaning,
    read_target,
    takes_function,
)
from gpuboost.xgboost.parameters import read_params, refuse, translate


def train(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: Callable[..., Any] | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> Booster:
    """Train a `Booster`. As in XGBoost, early stopping keeps the rounds after the best.

    Parameters
    ----------
    params : dict, or list of pairs
        XGBoost's. One that cannot be honoured raises a `ValueError`.
    dtrain, num_boost_round, evals, obj, maximize, early_stopping_rounds, evals_result, verbose_eval, xgb_model
        As in XGBoost.
    callbacks, custom_metric
        Likewise.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> rows = xgb.DMatrix([[1], [2]] * 50, [10, 20] * 50)
    >>> xgb.train({"eta": 1}, rows).predict(rows)[:2].round()
    array([10., 20.], dtype=float32)
    """
    check_value("num_boost_round", num_boost_round, Range(Integral, 0))
    evals = list(evals or ())
    tables = [dtrain, *(each for each, _ in evals)]
    labels = list(map(_require_labels, tables))
    booster = Booster(model_file=xgb_model)
    earlier, earlier_objective = booster.model, booster.params.get("objective")
    given = read_params(params)
    params = booster.params = booster.params | {"eval_metric": []} | given
    objective = params.setdefault("objective", DEFAULT_OBJECTIVE)
    meaning = find_meaning(objective, labels, earlier)
    n_classes = _count_classes(params, meaning, labels, earlier)
    weights = None if obj else _weigh_training_rows(dtrain, objective, params)
    settings = _choose_settings(params, meaning, dtrain, obj)
    metrics = _Metrics(params, meaning, dtrain, evals, custom_metric, wants_margins=obj is not None)
    watchers = Callbacks(callbacks, evals and verbose_eval, early_stopping_rounds, maximize)
    n_before = booster.num_boosted_rounds()

    def show_round(finished: Round) -> bool:
        epoch = finished.iteration - n_before
        return watchers.show_round(booster, epoch, metrics.read_last(finished), epoch + 1 == num_boost_round)

    settings |= {"n_estimators": n_before + num_boost_round, "warm_start": earlier is not None}
    model: Any = meaning.kind(**settings, callbacks=[show_round] if evals or watchers else None)
    if earlier is not None:
        _take_over(model, earlier, meaning, f"xgb_model was trained for {earlier_objective!r}, not for {objective!r}.")
    booster.feature_names, booster.feature_types = dtrain.feature_names, dtrain.feature_types
    booster.set_attr(best_iteration=None, best_score=None)
    if not watchers.start(booster) and num_boost_round:
        script = Script(params, (params if earlier is None else given).get("base_score"), n_classes, metrics.list_all)
        inputs, *eval_sets = (_as_inputs(meaning, table) for table in tables)
        booster.is_training = True
        fit(model, script, inputs._replace(sample_weight=weights), eval_sets)
        booster.is_training = False
        # The functions hold the tables, which a pickle must not.
        booster.model = model.set_params(callbacks=None, objective=None if obj else model.objective)
    if evals_result is not None:
        evals_result.update(watchers.log)
    return watchers.finish(booster)


def _require_labels(table: Any) -> np.ndarray:
    if not isinstance(table, DMatrix):
        raise TypeError(f"train takes gpuboost.xgboost's DMatrix, not {type(table).__module__}.{type(table).__name__}.")
    if table.label is None:
        raise ValueError("A DMatrix that is trained on or measured needs rows, and a label for each.")
    return table.label


def _count_classes(params: dict[str, Any], meaning: Meaning, labels: list[np.ndarray], earlier: Any) -> int:
    """0 unless the estimator is a classifier."""
    objective, given = params["objective"], params.get("num_class")
    if objective.startswith("multi:"):
        return count_classes(objective, labels, given or getattr(earlier, "n_classes_", None))
    if (given or 1) > 1:
        raise ValueError(f"num_class is {given}, but objective={objective!r} has one score for each label.")
    return 2 if objective.startswith("binary:") and meaning is not SOFT_LABELS else 0


def _take_over(model: Any, earlier: Any, meaning: Meaning, complaint: str) -> None:
    """Give the new estimator the fit that it is to continue."""
    fitted = earlier._fitted
    if meaning is SOFT_LABELS and fitted.objective.link == "logistic":  # the same scores, for labels that are fractions
        fitted = fitted._replace(objective=CrossEntropy(fitted.objective.base_scores), classes=None)
    elif type(earlier) is not type(model):
        raise ValueError(complaint)
    model._adopt(fitted)


def _weigh_training_rows(dtrain: DMatrix, objective: str, params: dict[str, Any]) -> np.ndarray | None:
    weights, factor = dtrain.weigh_rows(), params.get("scale_pos_weight", 1)
    if factor == 1:
        return weights
    if dtrain.label.ndim > 1 or not objective.startswith(("binary:", "reg:logistic", "reg:squarederror")):
        refuse(f"scale_pos_weight for objective={objective!r} with these labels", "Give each row its weight.")
    return np.where(dtrain.label == 1, factor, 1.0) * (1 if weights is None else weights)


def _choose_settings(params: dict[str, Any], meaning: Meaning, dtrain: DMatrix, obj: Any) -> dict[str, Any]:
    objective, weights = params["objective"], dtrain.weigh_rows()
    sizes = {"max_bin": dtrain.max_bin} if dtrain.max_bin else {}
    settings = translate(sizes | params, objective, dtrain.num_row() * (1 if weights is None else mean(weights, None)))
    settings["objective"] = meaning.name or objective
    if (
        dtrain.label.ndim == 1
        and not objective.startswith("multi:")
        and np.size(settings.get("quantile_alpha", 0)) == 1
    ):
        settings.pop("multi_strategy", None)
    if dtrain.feature_types is not None:
        settings["categorical_features"] = [kind == "c" for kind in dtrain.feature_types]
    for name in settings.keys() & {"monotone_constraints", "interaction_constraints"}:
        settings[name] = _place_columns(name, settings[name], dtrain)
    if obj is not None:
        if not takes_function(objective) or (dtrain.label.ndim > 1 or meaning is SOFT_LABELS):
            refuse(f"a custom objective with objective={objective!r} and these labels")
        settings["objective"] = _adapt_objective(obj, dtrain)
    return settings


def _place_columns(name: str, constraints: Any, dtrain: DMatrix) -> Any:
    """By position, as the names may be the DMatrix's and not its table's."""
    if isinstance(constraints, str):  # text that held a list has been parsed
        return constraints or None
    positions = {each: position for position, each in enumerate(dtrain.feature_names or ())}
    if name == "interaction_constraints":  # as in XGBoost, an empty list lets no two columns interact
        return [[positions.get(each, each) for each in group] for group in constraints]
    if hasattr(constraints, "items"):
        return {positions.get(each, each): direction for each, direction in constraints.items()}
    return dict(enumerate(np.atleast_1d(constraints).tolist()))  # it may stop short of the last column


def _adapt_objective(obj: Callable[..., Any], dtrain: DMatrix) -> Callable[..., Any]:
    def custom(labels: Any, scores: Any) -> tuple[np.ndarray, ...]:
        return tuple(np.reshape(on_host(each), scores.shape) for each in obj(on_host(scores), dtrain))

    return custom


def _as_inputs(meaning: Meaning, table: DMatrix) -> Inputs:
    inputs = Inputs(table.data, read_target(meaning, table.label), table.weigh_rows(), table.base_margin)
    if not meaning.metric.startswith(("ndcg", "map")):
        return inputs
    return inputs._replace(queries=(np.zeros(table.num_row()) if table.qid is None else table.qid, None))


class _Metrics:
    """From XGBoost's metrics to gpuboost's, and from gpuboost's history back."""

    def __init__(
        self,
        params: dict[str, Any],
        meaning: Meaning,
        dtrain: DMatrix,
        evals: list[tuple[DMatrix, str]],
        custom_metric: Callable[..., Any] | None,
        wants_margins: bool,
    ) -> None:
        objective = params["objective"]
        default = meaning.metric + (f"@{params.get('tweedie_variance_power', 1.5)}" * (objective == "reg:tweedie"))
        self._names = list(dict.fromkeys(params["eval_metric"]))
        if not self._names and not params.get("disable_default_eval_metric"):
            self._names = [default]
        self._evals = evals
        self._first_rows = np.cumsum([dtrain.num_row(), *(each.num_row() for each, _ in evals)])
        self._custom_metric = custom_metric
        self._params = params
        self._wants_margins = wants_margins
        self._custom_values: dict[int, list[tuple[str, float]]] = {}

    def list_all(self, objective: Objective) -> list[Metric]:
        """Return the metrics that measure a model of this objective. With no table to measure, there are none."""
        if not self._evals:
            return []
        metrics = [read_metric(name, objective, self._params) for name in self._names]
        if self._custom_metric is not None:
            metrics.append(HostMetric("custom", measure=partial(self._call_custom_metric, objective)))
        return metrics

    def _call_custom_metric(self, objective: Objective, labels: Labels, scores: np.ndarray) -> float:
        """It names its own values, which may be several, so they are kept here and not in gpuboost's history."""
        index = int(np.searchsorted(self._first_rows, labels.first_row, "right")) - 1
        table, name = self._evals[index][0], self._params["objective"]
        values = scores.T if self._wants_margins else predict_from_scores(objective, name, scores)
        if name == "multi:softmax" and not self._wants_margins:
            values = values.argmax(axis=1, keepdims=True)
        whole = np.zeros((table.num_row(), values.shape[1]), np.float32)  # rows of no weight are not scored
        whole[labels.given_rows - labels.first_row] = values
        assert self._custom_metric is not None
        returned = self._custom_metric(whole[:, 0] if whole.shape[1] == 1 else whole, table)
        self._custom_values[index] = returned if isinstance(returned, list) else [returned]
        return 0.0

    def read_last(self, finished: Round) -> dict[tuple[str, str], float]:
        """By table and metric."""
        last: dict[tuple[str, str], float] = {}
        for index, (_, table) in enumerate(self._evals):
            histories = finished.evals_result[f"validation_{index}"].values()
            own = [(name, values[-1]) for name, values in zip(self._names, histories, strict=False)]
            last |= {(table, name): float(value) for name, value in own + self._custom_values.get(index, [])}
        return last
