"""The raw scores from which XGBoost starts: its `base_score`, whether given or estimated."""

import math
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from gpuboost.data.elementwise import log_each
from gpuboost.data.labels import Labels, check_margin_width, read_margins
from gpuboost.objectives.base import Objective
from gpuboost.xgboost.losses import ON_HOST
from gpuboost.xgboost.matrix import DMatrix

_EPSILON = 1e-6  # XGBoost's least probability, and its least sum of hessians
_UNESTIMATED = 0.5  # the base_score for a custom objective
_LOGIT_LINKS = ("binary:logistic", "reg:logistic")
_LOG_LINKS = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")
_TO_PREDICTIONS: dict[str, Any] = dict.fromkeys(_LOGIT_LINKS, expit) | dict.fromkeys(_LOG_LINKS, np.exp)
_TO_PREDICTIONS |= {"reg:squaredlogerror": np.expm1, "multi:softprob": lambda scores: softmax(scores, axis=1)}
_TO_PREDICTIONS |= {"multi:softmax": lambda scores: scores.argmax(axis=1, keepdims=True)}


def _read_base_score(base_score: Any, name: str, n_scores: int) -> np.ndarray:
    """Return the raw scores that a `base_score` stands for under XGBoost's objective of this name."""
    values = np.ravel(base_score)
    if values.dtype.kind not in "iuf" or len(values) not in (1, n_scores) or not np.isfinite(values).all():
        raise ValueError(f"base_score must be a number, or one for each of {n_scores} scores, not {base_score!r}.")
    values = np.resize(values.astype(np.float64), n_scores)
    if name in _LOGIT_LINKS:
        if values.min() < 0 or values.max() > 1:
            raise ValueError(f"For objective={name!r}, base_score must be from 0 to 1, not {base_score!r}.")
        values = values.clip(_EPSILON, 1 - _EPSILON)
        return log_each(values / (1 - values))
    if name in (*_LOG_LINKS, "reg:squaredlogerror"):
        offset = 0 if name in _LOG_LINKS else 1
        if values.min() <= -offset:
            raise ValueError(f"For objective={name!r}, base_score must be above {-offset}, not {base_score!r}.")
        return log_each(values + offset)
    return values


def predict_untrained(params: dict[str, Any], table: DMatrix, is_raw: bool) -> np.ndarray:
    """Return the predictions or raw scores before any round, as [row][column]. The start is not estimated."""
    name = params["objective"]
    n_scores = np.size(params.get("quantile_alpha", 0)) if name == "reg:quantileerror" else params.get("num_class") or 1
    if (scores := read_margins(table.base_margin, table.num_row())) is None:
        scores = np.tile(_read_base_score(params.get("base_score", _UNESTIMATED), name, n_scores), (table.num_row(), 1))
    check_margin_width(scores, n_scores)
    return _TO_PREDICTIONS[name](scores) if name in _TO_PREDICTIONS and not is_raw else scores


def choose_start(params: dict[str, Any], objective: Objective, labels: Any) -> np.ndarray:
    """Return the raw scores that `base_score` stands for. Without one, a built-in loss estimates them from `labels`."""
    if "base_score" in params or objective.function is not None:
        start = _read_base_score(params.get("base_score", _UNESTIMATED), params["objective"], objective.n_scores)
    else:
        start = _estimate_start(objective, labels, params)
    # XGBoost's linear booster starts every score from the first one's base score.
    return np.full_like(start, start[0]) if params.get("booster") == "gblinear" else start


def _estimate_start(objective: Objective, labels: Labels, params: dict[str, Any]) -> np.ndarray:
    """Return the start that XGBoost estimates. `objective` has gpuboost's start, the constant of least loss."""
    name = params["objective"]
    if name.startswith("multi:"):
        logs = log_each(np.add(labels.class_fractions(), _EPSILON))
        return logs - math.fsum(logs) / len(logs)
    columns = np.atleast_2d(labels.by_column)
    if name.startswith(("binary:", "reg:logistic")):
        means = np.array([labels.mean_of(column) for column in columns])
        is_weighted = params.get("scale_pos_weight", 1) != 1  # XGBoost then takes one Newton step from a score of 0
        return 4 * means - 2 if is_weighted else _read_base_score(means, name, len(means))
    if name == "reg:quantileerror" and labels.weights is None:
        return np.quantile(columns, sorted(set(objective.parameters)), axis=1, method="weibull").ravel()
    if name in ("reg:absoluteerror", "reg:expectileerror", "reg:pseudohubererror"):
        outputs = [labels._replace(values=y) for y in columns]
        by_score = zip(outputs, objective.parameters, objective.base_scores, strict=True)
        return np.array([_step_to_start(name, own, parameter, best) for own, parameter, best in by_score])
    return objective.base_scores


def _step_to_start(name: str, labels: Labels, parameter: float, best: float) -> float:
    """Return a start that is one Newton step from the labels' mean, or from 0. `best` is the constant of least loss."""
    y, mean = labels.values, labels.mean_of(labels.values)
    if name == "reg:absoluteerror":
        return mean + _take_newton_step(labels, *ON_HOST["absolute_error"](mean - y, parameter, labels))
    if name == "reg:expectileerror":
        sides = np.where(mean < y, parameter, 1 - parameter)
        return mean + _take_newton_step(labels, sides * (mean - y), sides)
    start = _take_newton_step(labels, *ON_HOST["pseudo_huber"](-y, parameter, labels))
    return start if y.min() <= start <= y.max() else best  # from outside the labels' range, the trees learn nothing


def _take_newton_step(labels: Labels, gradients: np.ndarray, hessians: np.ndarray) -> float:
    total_weight = len(gradients) if labels.weights is None else math.fsum(labels.weights)
    return -labels.mean_of(gradients) / max(labels.mean_of(hessians), _EPSILON / total_weight)
