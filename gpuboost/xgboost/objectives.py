"""What each of XGBoost's objectives is in gpuboost: its estimator, its target, its metrics and its predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.data.labels import Inputs, Labels, read_numbers
from gpuboost.estimators.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.ranking import GradientBoostingRanker
from gpuboost.estimators.survival import GradientBoostingSurvival
from gpuboost.limits import check_limit
from gpuboost.objectives.regression import CrossEntropy
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.parameters import refuse


class Meaning(NamedTuple):
    """How gpuboost trains one of XGBoost's objectives."""

    kind: Any  # the estimator's class
    metric: str  # XGBoost's default metric
    name: str | None = None  # gpuboost's name for the objective, if it does not know XGBoost's


MEANINGS = {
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
# A binary objective whose labels are fractions, or have several columns, is trained as a regression.
SOFT_LABELS = Meaning(GradientBoostingRegressor, "logloss", "reg:logistic")


class Reading(NamedTuple):
    """How the labels of a fit's tables are read."""

    meaning: Meaning
    n_classes: int = 0  # 0 unless the estimator is a classifier

    def make_inputs(self, table: DMatrix) -> Inputs:
        kind, y = self.meaning.kind, table._targets
        if kind is GradientBoostingSurvival:  # in XGBoost, a negative time is a censored one
            y = {"event": y > 0, "time": np.abs(y)}
        inputs = Inputs(table.data, y, table.weigh_rows(), table.base_margin)
        if kind is not GradientBoostingRanker:
            return inputs
        return inputs._replace(queries=(np.zeros(table.num_row()) if table.qid is None else table.qid, None))

    def read_target(self, y: Any, n_rows: int, kept_rows: np.ndarray | None, known: Any) -> Labels:
        """Read y as the estimator does. But a class's label is its position, so a table need not have every class."""
        if not self.n_classes:
            return self.meaning.kind._task.read_target(y, n_rows, kept_rows, known)
        return read_numbers(y, n_rows, kept_rows, None)._replace(classes=[np.arange(float(self.n_classes))])

    def adapt_fit(self, model: Any, objective: str) -> Fitted:
        """Return the estimator's fit in a form that can be continued or measured on these labels."""
        fitted = model._fitted
        if self.meaning is SOFT_LABELS and fitted.objective.link == "logistic":  # the scores mean the same in both
            return fitted._replace(objective=CrossEntropy(fitted.objective.base_scores), classes=None)
        if type(model) is not self.meaning.kind:
            raise ValueError(f"The model was trained for {fitted.objective.name!r}, not for objective={objective!r}.")
        return fitted


def choose_reading(params: dict[str, Any], tables: Sequence[DMatrix], earlier: Any) -> Reading:
    """Return how to read these tables. `earlier` is the estimator that is continued or measured on them, or None."""
    objective, n_given, labels = params["objective"], params.get("num_class"), [table._targets for table in tables]
    if objective not in MEANINGS:
        advice = 'GradientBoostingSurvival(objective="aft") fits its own scale.' if objective == "survival:aft" else ""
        refuse(f"objective={objective!r}", advice)
    if objective.startswith("multi:"):
        n_classes = _count_classes(objective, labels, n_given or getattr(earlier, "n_classes_", None))
        return Reading(MEANINGS[objective], n_classes)
    if (n_given or 1) > 1:
        raise ValueError(f"num_class is {n_given}, but objective={objective!r} has one score for each label.")
    if not objective.startswith("binary:"):
        return Reading(MEANINGS[objective])
    are_classes = all(each.ndim == 1 and np.isin(each, (0, 1)).all() for each in labels)
    is_soft = not are_classes or isinstance(earlier, GradientBoostingRegressor)
    return Reading(SOFT_LABELS) if is_soft else Reading(MEANINGS[objective], 2)


def _count_classes(objective: str, labels: list[np.ndarray], given: Any) -> int:
    """Return `num_class` if that is given, or else the number of classes in all tables together."""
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


def predict(objective: str, model: Any, X: Any, margins: Any) -> Any:
    """Return what XGBoost's `predict` gives under this objective."""
    if objective == "binary:logitraw":
        return model.predict_raw(X, base_margin=margins)
    if objective == "survival:cox":
        return np.exp(model.predict(X, base_margin=margins))
    if objective == "multi:softmax" or not hasattr(model, "predict_proba"):
        return model.predict(X, base_margin=margins)
    probabilities = model.predict_proba(X, base_margin=margins)
    return probabilities if objective == "multi:softprob" else probabilities[:, 1]
