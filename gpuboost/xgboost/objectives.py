"""What each of XGBoost's objectives is in gpuboost: its estimator, its target, its metrics and its predictions."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.estimators.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.ranking import GradientBoostingRanker
from gpuboost.estimators.survival import GradientBoostingSurvival
from gpuboost.limits import check_limit
from gpuboost.xgboost.parameters import refuse

DEFAULT_OBJECTIVE = "reg:squarederror"


class Meaning(NamedTuple):
    kind: type
    metric: str  # XGBoost's default
    name: str | None = None  # gpuboost's, if it does not know XGBoost's


_MEANINGS = {
    "reg:squarederror": Meaning(GradientBoostingRegressor, "rmse"),
    "reg:linear": Meaning(GradientBoostingRegressor, "rmse", name="squared_error"),
    "reg:squaredlogerror": Meaning(GradientBoostingRegressor, "rmsle"),
    "reg:pseudohubererror": Meaning(GradientBoostingRegressor, "mphe"),
    "reg:absoluteerror": Meaning(GradientBoostingRegressor, "mae"),
    "reg:quantileerror": Meaning(GradientBoostingRegressor, "quantile"),
    "reg:expectileerror": Meaning(GradientBoostingRegressor, "expectile"),
    "reg:logistic": Meaning(GradientBoostingRegressor, "rmse"),
    "count:poisson": Meaning(GradientBoostingRegressor, "poisson-nloglik"),
    "reg:gamma": Meaning(GradientBoostingRegressor, "gamma-deviance"),
    "reg:tweedie": Meaning(GradientBoostingRegressor, "tweedie-nloglik"),
    "binary:logistic": Meaning(GradientBoostingClassifier, "logloss"),
    "binary:logitraw": Meaning(GradientBoostingClassifier, "logloss", "binary:logistic"),
    "multi:softprob": Meaning(GradientBoostingClassifier, "mlogloss"),
    "multi:softmax": Meaning(GradientBoostingClassifier, "mlogloss"),
    "rank:ndcg": Meaning(GradientBoostingRanker, "ndcg@32"),
    "rank:pairwise": Meaning(GradientBoostingRanker, "ndcg@32"),
    "rank:map": Meaning(GradientBoostingRanker, "map@32"),
    "survival:cox": Meaning(GradientBoostingSurvival, "cox-nloglik"),
}
SOFT_LABELS = Meaning(GradientBoostingRegressor, "logloss", "reg:logistic")


def find_meaning(objective: str, labels: list[np.ndarray], earlier: Any) -> Meaning:
    """`labels` are those of every table in the fit, and `earlier` is the estimator that it continues, if any."""
    if objective not in _MEANINGS:
        advice = 'GradientBoostingSurvival(objective="aft") fits its own scale.' if objective == "survival:aft" else ""
        refuse(f"objective={objective!r}", advice)
    if objective.startswith("binary:"):
        are_classes = all(each.ndim == 1 and np.isin(each, (0, 1)).all() for each in labels)
        if not are_classes or isinstance(earlier, GradientBoostingRegressor):
            return SOFT_LABELS
    return _MEANINGS[objective]


def count_classes(objective: str, labels: list[np.ndarray], given: Any) -> int:
    """For a "multi:" objective: `num_class` if that is given, or else as many as all tables have together."""
    found = np.unique(np.concatenate([each.ravel() for each in labels]))
    n_classes: Any = given or len(found)
    if not isinstance(n_classes, int | np.integer) or n_classes < 2:
        raise ValueError(f"For {objective}, num_class must be a whole number of at least 2, not {n_classes!r}.")
    check_limit("num_class is", int(n_classes), "", "MAX_CLASSES")
    if any(each.ndim > 1 for each in labels) or not np.isin(found, np.arange(n_classes)).all():
        advice = "" if given else " If a class has no rows, give num_class."
        raise ValueError(
            f"For {objective}, each label must be one of 0 to {n_classes - 1}, but they are {found}.{advice}"
        )
    return int(n_classes)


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
