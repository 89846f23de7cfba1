"""XGBoost's metrics. Those that gpuboost has run on the device; the others are functions here."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from scipy.special import gammaln, xlogy

from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.ranking import GradientBoostingRanker
from gpuboost.xgboost.parameters import refuse

_MAXIMISED = ("auc", "pre", "map", "ndcg")
_BUILT_IN: dict[type, tuple[str, ...]] = {
    GradientBoostingClassifier: ("logloss", "mlogloss", "error", "merror", "auc", "aucpr"),
    GradientBoostingRegressor: ("rmse", "mae", "mape", "rmsle"),
}
_OWN_LOSSES = {"quantile": "reg:quantileerror", "expectile": "reg:expectileerror", "cox-nloglik": "survival:cox"}
_LEAST_PROBABILITY = 1e-16

# A row's loss, from its label, its prediction and the number after "@".
_ROW_LOSSES: dict[str, Callable[[np.ndarray, np.ndarray, float], np.ndarray]] = {
    "rmse": lambda y, p, _: (y - p) ** 2,
    "mae": lambda y, p, _: np.abs(y - p),
    "error": lambda y, p, threshold: np.where(p > threshold, 1 - y, y),
    "logloss": lambda y, p, _: -xlogy(y, p.clip(_LEAST_PROBABILITY)) - xlogy(1 - y, (1 - p).clip(_LEAST_PROBABILITY)),
    "mphe": lambda y, p, slope: slope**2 * (np.hypot(1, (y - p) / slope) - 1),
    "poisson-nloglik": lambda y, p, _: gammaln(y + 1) + p - xlogy(y, p),
    "gamma-deviance": lambda y, p, _: 2 * (np.log(p / y) + y / p - 1),
    "gamma-nloglik": lambda y, p, _: y / p + np.log(p),
    "tweedie-nloglik": lambda y, p, power: p ** (2 - power) / (2 - power) - y * p ** (1 - power) / (1 - power),
}


def is_maximised(name: str) -> bool:
    return name != "mape" and name.startswith(_MAXIMISED)


def read_metric(name: str, kind: type, objective: str, params: dict[str, Any]) -> Any:
    """An entry for `eval_metric`. None is the objective's own loss."""
    stem, _, number = name.partition("@")
    if name in _BUILT_IN.get(kind, ()) or (
        kind is GradientBoostingRanker and stem in ("ndcg", "map") and name[-1] != "-"
    ):
        return name
    if _OWN_LOSSES.get(name) == objective:
        return None
    if kind not in _BUILT_IN or stem not in (*_ROW_LOSSES, "auc"):
        refuse(f"eval_metric={name!r} for objective={objective!r}")
    option = float(number or (params.get("huber_slope", 1) if stem == "mphe" else 0.5))

    def measure(labels: Any, predicted: Any, sample_weight: Any = None) -> float:
        labels, predicted, weights = on_host(labels), on_host(predicted), on_host(sample_weight)
        if stem == "auc":
            return sklearn.metrics.roc_auc_score(labels, predicted, sample_weight=weights)
        average = np.average(_ROW_LOSSES[stem](labels, predicted, option), axis=0, weights=weights).mean()
        return float(np.sqrt(average) if stem == "rmse" else average)

    measure.__name__ = name
    return measure
