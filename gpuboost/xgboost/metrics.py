"""XGBoost's metrics. Those that gpuboost has run on the device; the others are computed on the host."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from gpuboost.backends.later import at_once
from gpuboost.data.labels import Labels
from gpuboost.objectives.base import CLASSIFICATION, RANKING, REGRESSION, Objective
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.objectives.metrics import METRICS, Measure, Metric, ScoredTable
from gpuboost.warning import warn
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.objectives import MEANINGS
from gpuboost.xgboost.parameters import refuse

_ON_DEVICE = {
    CLASSIFICATION: ("logloss", "mlogloss", "error", "merror"),
    REGRESSION: ("rmse", "mae", "mape", "rmsle"),
}
_OWN_LOSSES = {"expectile": "reg:expectileerror", "cox-nloglik": "survival:cox"}
_LEAST_PROBABILITY = 1e-16

# Each function gives a row's loss from its label, its prediction and the metric's option, such as the number after "@".
_ROW_LOSSES: dict[str, Callable[[np.ndarray, np.ndarray, Any], np.ndarray]] = {
    "rmse": lambda y, p, _: (y - p) ** 2,
    "mae": lambda y, p, _: np.abs(y - p),
    "error": lambda y, p, threshold: np.where(p > threshold, 1 - y, y),
    "logloss": lambda y, p, _: -xlogy(y, p.clip(_LEAST_PROBABILITY)) - xlogy(1 - y, (1 - p).clip(_LEAST_PROBABILITY)),
    "mphe": lambda y, p, slope: slope**2 * (np.hypot(1, (y - p) / slope) - 1),
    "quantile": lambda y, p, alphas: (y - p) * np.where(y > p, alphas, alphas - 1),
    "poisson-nloglik": lambda y, p, _: gammaln(y + 1) + p - xlogy(y, p),
    "gamma-deviance": lambda y, p, _: 2 * (np.log(p / y) + y / p - 1),
    "gamma-nloglik": lambda y, p, _: y / p + np.log(p),
    "tweedie-nloglik": lambda y, p, power: p ** (2 - power) / (2 - power) - y * p ** (1 - power) / (1 - power),
}


@dataclass(frozen=True, kw_only=True)
class HostMetric(Metric):
    """A metric that is computed on the host. `measure` takes a table's labels, and its raw scores as [score][row]."""

    measure: Callable[[Labels, np.ndarray], float]
    calls_user = True  # it reads the scores after every round, so no round may be queued ahead

    def prepare(self, table: ScoredTable) -> Measure:
        return lambda: at_once(self.measure(table.labels, table.scores.read_scores()))


class _CurveMetric(HostMetric):
    """AUC or the area under the precision-recall curve. As in XGBoost, it is NaN for a table that lacks a class."""

    def prepare(self, table: ScoredTable) -> Measure:
        labels = table.labels
        if not all(np.max(each) > 0 and np.min(each) < 1 for each in _list_positives(labels)):
            warn(f"{self.name} is NaN for a table that lacks a class.")
            return lambda: at_once(math.nan)
        return METRICS["auc"].prepare(table) if self.name == "auc" and labels.n_classes else super().prepare(table)


def list_metric_names(params: dict[str, Any]) -> list[str]:
    """Return the metrics that the parameters name, or else the objective's default metric."""
    if params["eval_metric"] or params.get("disable_default_eval_metric"):
        return list(dict.fromkeys(params["eval_metric"]))
    name = MEANINGS[params["objective"]].metric
    return [f"{name}@{params.get('tweedie_variance_power', 1.5)}" if name == "tweedie-nloglik" else name]


def call_custom_metric(
    function: Any, table: DMatrix, scores: np.ndarray, objective: Objective, their_name: str, wants_margins: bool
) -> list[tuple[str, float]]:
    """Return the names and values that a user's metric gives, for the table's raw scores as [score][row]."""
    values = scores.T if wants_margins else _predict_from_scores(objective, their_name, scores)
    if their_name == "multi:softmax" and not wants_margins:
        values = values.argmax(axis=1, keepdims=True)
    returned = function(np.array(values[:, 0] if values.shape[1] == 1 else values, np.float32, order="C"), table)
    return returned if isinstance(returned, list) else [returned]


def read_metric(name: str, objective: Objective, params: dict[str, Any]) -> Metric:
    """Return XGBoost's metric of this name, for a model of this gpuboost objective."""
    their_name = params["objective"]
    stem, _, number = name.partition("@")
    # XGBoost measures binary:logitraw's raw scores as if they were probabilities.
    is_on_device = name in _ON_DEVICE.get(objective.task, ()) and their_name != "binary:logitraw"
    if is_on_device and METRICS[name].suits(objective):
        return METRICS[name]
    if objective.task == RANKING and stem in ("ndcg", "map") and name[-1] != "-":
        return read_metrics(name, objective)[0]
    if _OWN_LOSSES.get(name) == their_name:
        return read_metrics(None, objective)[0]
    predict = partial(_predict_from_scores, objective, their_name)
    if objective.task in _ON_DEVICE and name in _AREAS and objective.link != "sorted":
        return _CurveMetric(name, measure=lambda labels, scores: _average_areas(name, labels, predict(scores)))
    is_suitable = objective.link != "softmax" and (objective.link != "sorted" or stem == "quantile")
    if objective.task not in _ON_DEVICE or stem not in _ROW_LOSSES or not is_suitable:
        refuse(f"eval_metric={name!r} for objective={their_name!r}")
    defaults = {"mphe": params.get("huber_slope", 1), "quantile": np.ravel(params.get("quantile_alpha", 0.5))}
    option = float(number) if number else defaults.get(stem, 0.5)

    def measure(labels: Labels, scores: np.ndarray) -> float:
        losses = _ROW_LOSSES[stem](labels.values.reshape(len(labels.values), -1), predict(scores), option)
        average = np.average(losses, axis=0, weights=labels.weights).mean()
        return float(np.sqrt(average) if stem == "rmse" else average)

    return HostMetric(name, measure=measure)


def _predict_from_scores(objective: Objective, their_name: str, scores: np.ndarray) -> np.ndarray:
    """Turn raw scores, as [score][row], into the predictions that XGBoost's metrics see, as [row][column]."""
    if their_name == "binary:logitraw":
        return scores.T
    if their_name == "survival:cox":
        return np.exp(scores.T)
    return objective.predict(scores)[:, -objective.n_scores :]


def _list_positives(labels: Labels) -> list[np.ndarray]:
    """Return each row's label, from 0 to 1, for each curve. Several classes or labels have a curve each."""
    if labels.n_classes > 2:
        return [(labels.values == label) * 1.0 for label in range(labels.n_classes)]
    return list(np.atleast_2d(labels.by_column))


def _average_areas(name: str, labels: Labels, predicted: np.ndarray) -> float:
    weights = 1.0 if labels.weights is None else labels.weights
    curves = _list_positives(labels)
    areas = []
    for positives, values in zip(curves, predicted.T[-len(curves) :], strict=True):
        runs = np.unique_inverse(-values.astype(np.float32)).inverse_indices  # tied rows share a number, best first
        hits, misses = (np.append(0, np.bincount(runs, each * weights).cumsum()) for each in (positives, 1 - positives))
        areas.append(_AREAS[name](hits, misses))
    return math.fsum(areas) / len(areas)


def _find_roc_area(hits: np.ndarray, misses: np.ndarray) -> float:
    """Return the AUC, from the running weights of the positive and the negative rows as the threshold falls."""
    return float(np.trapezoid(hits, misses) / (hits[-1] * misses[-1]))


def _find_precision_recall_area(hits: np.ndarray, misses: np.ndarray) -> float:
    """Return XGBoost's area under the precision-recall curve, which is not the average precision."""
    gained, selected = np.diff(hits), hits + misses
    steps = np.flatnonzero(gained > 0)
    # Between two thresholds the misses are taken to grow in proportion to the hits. At t hits the precision is then
    # t / (slope * t + offset), and that is integrated.
    slopes = np.diff(selected)[steps] / gained[steps]
    offsets = selected[steps] - slopes * hits[steps]
    growths = np.divide(selected[steps + 1], selected[steps], out=np.ones(len(steps)), where=selected[steps] > 0)
    return float(((gained[steps] - offsets / slopes * np.log(growths)) / slopes).sum() / hits[-1])


_AREAS = {"auc": _find_roc_area, "aucpr": _find_precision_recall_area}
