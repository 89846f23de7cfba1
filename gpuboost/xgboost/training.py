"""XGBoost's `train`, as one fit of a gpuboost booster."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from gpuboost.boosting.monitoring import Round
from gpuboost.data.tables.placement import on_host
from gpuboost.xgboost.booster import Booster, read_margins
from gpuboost.xgboost.callback import Callbacks
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.metrics import read_metric
from gpuboost.xgboost.objectives import DEFAULT_OBJECTIVE, Meaning, find_meaning, read_target, takes_function
from gpuboost.xgboost.parameters import read_params, refuse, translate

_CUSTOM_BASE_SCORE = 0.5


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
    evals = list(evals or ())
    for table in (dtrain, *(each for each, _ in evals)):
        if not isinstance(table, DMatrix):
            raise TypeError(
                f"train takes gpuboost.xgboost's DMatrix, not {type(table).__module__}.{type(table).__name__}."
            )
        if table.label is None:
            raise ValueError("A DMatrix that is trained on or measured needs a label.")
    booster = Booster(model_file=xgb_model)
    earlier = booster.model
    params = booster.params | read_params(params)
    objective = params.setdefault("objective", DEFAULT_OBJECTIVE)
    meaning = find_meaning(objective, dtrain.label, params.get("num_class"))
    weights = None if obj else _weigh_training_rows(dtrain, objective, params)
    settings = _choose_settings(params, meaning, dtrain, weights, obj)
    metrics = _Metrics(params, meaning, dtrain, evals, custom_metric, wants_margins=obj is not None)
    watchers = Callbacks(callbacks, evals and verbose_eval, early_stopping_rounds, maximize)
    n_before = booster.num_boosted_rounds()

    def show_round(finished: Round) -> bool:
        epoch = finished.iteration - n_before
        return watchers.show_round(booster, epoch, metrics.read_last(finished), epoch + 1 == num_boost_round)

    settings |= {"n_estimators": n_before + num_boost_round, "eval_metric": metrics.entries}
    settings |= {"callbacks": [show_round] if evals or watchers else None, "warm_start": earlier is not None}
    model: Any = meaning.kind(**settings)
    if earlier is not None:
        if type(earlier) is not type(model):
            raise ValueError(f"xgb_model was trained for {booster.params['objective']!r}, not for {objective!r}.")
        model = copy.copy(earlier).set_params(**model.get_params())
    booster.params = params
    booster.feature_names, booster.feature_types = dtrain.feature_names, dtrain.feature_types
    booster.set_attr(best_iteration=None, best_score=None)
    if watchers.start(booster):
        refuse("stopping before the first round")
    booster.is_training = True
    model.fit(**_list_arguments(meaning, dtrain, weights, [table for table, _ in evals]))
    booster.is_training = False
    # The functions hold the tables, which a pickle must not.
    booster.model = model.set_params(callbacks=None, eval_metric=None, objective=None if obj else model.objective)
    if evals_result is not None:
        evals_result.update(watchers.log)
    return watchers.finish(booster)


def _weigh_training_rows(dtrain: DMatrix, objective: str, params: dict[str, Any]) -> np.ndarray | None:
    weights, factor = dtrain.weigh_rows(), params.get("scale_pos_weight", 1)
    if factor == 1:
        return weights
    if dtrain.label.ndim > 1 or not objective.startswith(("binary:", "reg:logistic", "reg:squarederror")):
        refuse(f"scale_pos_weight for objective={objective!r} with these labels", "Give each row its weight.")
    return np.where(dtrain.label == 1, factor, 1.0) * (1 if weights is None else weights)


def _choose_settings(
    params: dict[str, Any], meaning: Meaning, dtrain: DMatrix, weights: np.ndarray | None, obj: Any
) -> dict[str, Any]:
    objective = params["objective"]
    counted = np.ones(1) if weights is None or not (weights > 0).any() else weights[weights > 0]
    n_rows = dtrain.num_row() if weights is None else len(counted)
    sizes = {"max_bin": dtrain.max_bin} if dtrain.max_bin else {}
    settings = translate(sizes | params, objective, n_rows, float(counted.mean()))
    settings["objective"] = meaning.name or objective
    if dtrain.label.ndim == 1 and not objective.startswith("multi:"):
        settings.pop("multi_strategy", None)
    if dtrain.feature_types is not None:
        settings["categorical_features"] = [kind == "c" for kind in dtrain.feature_types]
    for name in settings.keys() & {"monotone_constraints", "interaction_constraints"}:
        settings[name] = _place_columns(name, settings[name], dtrain)
    # The same score for all changes no probability and no order.
    if meaning.neutral_base is None and np.ndim(settings.pop("base_score", 0)):
        refuse(f"a base_score for each class with objective={objective!r}")
    if objective == "binary:logitraw" and "base_score" in settings:  # XGBoost takes it as a raw score
        settings["base_score"] = float(expit(settings["base_score"]))
    if obj is not None:
        if not takes_function(objective) or (dtrain.label.ndim > 1 or meaning.name == "reg:logistic"):
            refuse(f"a custom objective with objective={objective!r} and these labels")
        settings["objective"] = _adapt_objective(obj, dtrain)
        settings.setdefault("base_score", None if meaning.neutral_base is None else _CUSTOM_BASE_SCORE)
    if dtrain.base_margin is not None:  # in XGBoost it replaces the start
        is_multiclass = objective.startswith("multi:")
        n_classes = int(dtrain.label.max()) + 1
        settings["base_score"] = [1 / n_classes] * n_classes if is_multiclass else meaning.neutral_base
    return settings


def _place_columns(name: str, constraints: Any, dtrain: DMatrix) -> Any:
    """By position, as the names may be the DMatrix's and not its table's."""
    positions = {each: position for position, each in enumerate(dtrain.feature_names or ())}
    if name == "interaction_constraints":
        return [[positions.get(each, each) for each in group] for group in constraints]
    if hasattr(constraints, "items"):
        return {positions.get(each, each): direction for each, direction in constraints.items()}
    return dict(enumerate(np.atleast_1d(constraints).tolist()))  # it may stop short of the last column


def _adapt_objective(obj: Callable[..., Any], dtrain: DMatrix) -> Callable[..., Any]:
    def custom(labels: Any, scores: Any) -> tuple[np.ndarray, ...]:
        return tuple(np.reshape(on_host(each), scores.shape) for each in obj(on_host(scores), dtrain))

    return custom


def _list_arguments(meaning: Meaning, dtrain: DMatrix, weights: Any, evals: list[DMatrix]) -> dict[str, Any]:
    arguments = {"X": dtrain.data, "y": read_target(meaning, dtrain.label), "sample_weight": weights}
    arguments["base_margin"] = read_margins(dtrain)
    arguments["eval_set"] = [(each.data, read_target(meaning, each.label)) for each in evals]
    arguments["sample_weight_eval_set"] = [each.weigh_rows() for each in evals]
    arguments["base_margin_eval_set"] = list(map(read_margins, evals))
    if dtrain.base_margin is None and any(each.base_margin is not None for each in evals):
        refuse("a base_margin on a measured table alone")
    if meaning.metric.startswith(("ndcg", "map")):
        queries = [np.zeros(each.num_row()) if each.qid is None else each.qid for each in (dtrain, *evals)]
        arguments |= {"qid": queries[0], "eval_qid": queries[1:]}
    return arguments


class _Metrics:
    """From XGBoost's metrics to the entries of `eval_metric`, and from gpuboost's history back."""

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
        self._objective = objective
        self._wants_margins = wants_margins
        self._custom_values: dict[int, list[tuple[str, float]]] = {}
        entries = [read_metric(name, meaning.kind, objective, params) for name in self._names]
        entries = [name if entry is None else entry for name, entry in zip(self._names, entries, strict=True)]
        entries += [self._call_custom_metric] if custom_metric else []
        self.entries = entries if evals and entries else None

    def _call_custom_metric(
        self, labels: Any, predicted: Any, rows: Any, raw_scores: Any, sample_weight: Any = None
    ) -> float:
        rows = on_host(rows)
        index = int(np.searchsorted(self._first_rows, rows[0], "right")) - 1
        table = self._evals[index][0]
        values = on_host(raw_scores if self._wants_margins or self._objective == "binary:logitraw" else predicted)
        if self._objective == "multi:softmax" and not self._wants_margins:
            values = values.argmax(axis=1) if values.ndim > 1 else values > 0.5
        whole = np.zeros((table.num_row(), *values.shape[1:]), np.float32)  # rows of no weight are not scored
        whole[rows - self._first_rows[index]] = values
        assert self._custom_metric is not None
        returned = self._custom_metric(whole, table)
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
