"""What each of XGBoost's objectives is in gpuboost: its estimator, its target, its metrics and its predictions."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.estimators.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.ranking import GradientBoostingRanker
from gpuboost.estimators.survival import GradientBoostingSurvival
from gpuboost.xgboost.parameters import refuse

DEFAULT_OBJECTIVE = "reg:squarederror"


class Meaning(NamedTuple):
    kind: type
    metric: str  # XGBoost's default
    neutral_base: float | None = 0.0  # the `base_score` whose raw score is 0; None if that is gpuboost's own start
    name: str | None = None  # gpuboost's, if it does not know XGBoost's


_MEANINGS = {
    "reg:squarederror": Meaning(GradientBoostingRegressor, "rmse"),
    "reg:linear": Meaning(GradientBoostingRegressor, "rmse", name="squared_error"),
    "reg:squaredlogerror": Meaning(GradientBoostingRegressor, "rmsle"),
    "reg:pseudohubererror": Meaning(GradientBoostingRegressor, "mphe"),
    "reg:absoluteerror": Meaning(GradientBoostingRegressor, "mae"),
    "reg:quantileerror": Meaning(GradientBoostingRegressor, "quantile"),
    "reg:expectileerror": Meaning(GradientBoostingRegressor, "expectile"),
    "reg:logistic": Meaning(GradientBoostingRegressor, "rmse", 0.5),
    "count:poisson": Meaning(GradientBoostingRegressor, "poisson-nloglik", 1.0),
    "reg:gamma": Meaning(GradientBoostingRegressor, "gamma-deviance", 1.0),
    "reg:tweedie": Meaning(GradientBoostingRegressor, "tweedie-nloglik", 1.0),
    "binary:logistic": Meaning(GradientBoostingClassifier, "logloss", 0.5),
    "binary:logitraw": Meaning(GradientBoostingClassifier, "logloss", 0.5, "binary:logistic"),
    "multi:softprob": Meaning(GradientBoostingClassifier, "mlogloss", None),
    "multi:softmax": Meaning(GradientBoostingClassifier, "mlogloss", None),
    "rank:ndcg": Meaning(GradientBoostingRanker, "ndcg@32", None),
    "rank:pairwise": Meaning(GradientBoostingRanker, "ndcg@32", None),
    "rank:map": Meaning(GradientBoostingRanker, "map@32", None),
    "survival:cox": Meaning(GradientBoostingSurvival, "cox-nloglik", None),
}
_SOFT_LABELS = Meaning(GradientBoostingRegressor, "logloss", 0.5, "reg:logistic")


def find_meaning(objective: str, labels: np.ndarray, n_classes: int | None) -> Meaning:
    if objective not in _MEANINGS:
        advice = 'GradientBoostingSurvival(objective="aft") fits its own scale.' if objective == "survival:aft" else ""
        refuse(f"objective={objective!r}", advice)
    if objective.startswith("multi:"):
        found = np.unique(labels)
        if labels.ndim > 1 or not np.array_equal(found, np.arange(n_classes or len(found))):
            last = (n_classes or len(found)) - 1
            raise ValueError(f"For {objective}, the labels must be 0 to {last}, each at least once, but are {found}.")
    elif (n_classes or 1) > 1:
        raise ValueError(f"num_class is {n_classes}, but objective={objective!r} has one score for each label.")
    if objective.startswith("binary:") and (labels.ndim > 1 or not np.array_equal(np.unique(labels), [0, 1])):
        return _SOFT_LABELS
    return _MEANINGS[objective]


def read_target(meaning: Meaning, labels: np.ndarray) -> Any:
    """For Cox's loss, a negative time is a censored one."""
    return {"event": labels > 0, "time": np.abs(labels)} if meaning.kind is GradientBoostingSurvival else labels


def predict(objective: str, model: Any, X: Any, margins: Any) -> Any:
    if objective == "binary:logitraw":
        return model.predict_raw(X, base_margin=margins)
    if objective == "survival:cox":
        return np.exp(model.predict(X, base_margin=margins))
    if objective == "multi:softmax" or not hasattr(model, "predict_proba"):
        return model.predict(X, base_margin=margins)
    probabilities = model.predict_proba(X, base_margin=margins)
    return probabilities if objective == "multi:softprob" else probabilities[:, 1]


def takes_function(objective: str) -> bool:
    """Whether gpuboost has a custom objective with this one's link."""
    return objective.startswith(("binary:", "multi:")) or objective in ("reg:squarederror", "reg:linear")
