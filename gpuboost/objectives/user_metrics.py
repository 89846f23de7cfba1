"""Metrics that call a user's code: a function, a scikit-learn scorer, or a custom objective."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from gpuboost.backends.later import at_once
from gpuboost.data.tables.placement import on_host
from gpuboost.objectives.custom import asks_for, call_function
from gpuboost.objectives.metrics import Measure, Metric, ScoredTable
from gpuboost.warning import warn


@dataclass(frozen=True, kw_only=True)
class FunctionMetric(Metric):
    """A user's function of the targets and the predictions."""

    function: Callable[..., Any]
    needs_two_classes = True
    calls_user = True

    def prepare(self, table: ScoredTable) -> Measure:
        table.presenter.expect_calls(table.objective, table.labels)
        return lambda: at_once(self._measure(table))

    def _measure(self, table: ScoredTable) -> float:
        returned = self._call(table, table.scores.read_scores())
        value = np.asarray(on_host(returned))[()]
        if not isinstance(value, Real) or math.isnan(value):
            raise ValueError(f"eval_metric {self.name} must return a number, but returned {returned!r}.")
        return float(value)

    def _call(self, table: ScoredTable, scores: np.ndarray) -> Any:
        present, labels = table.presenter, table.labels
        predictions = table.objective.predict(scores)
        predictions = predictions[:, 1:] if table.objective.n_classes == 2 else predictions
        options = {} if labels.weights is None else {"sample_weight": present.columns(labels.weights[:, None])}
        options |= present.rows(self.function, labels)
        if asks_for("raw_scores", self.function):
            options["raw_scores"] = present.columns(scores.T)
        return self.function(present.targets(labels.values, table.objective), present.columns(predictions), **options)


class ScorerMetric(FunctionMetric):
    """A scikit-learn scorer. It gets the user's own labels, and a stand-in estimator with the predictions ready."""

    def _call(self, table: ScoredTable, scores: np.ndarray) -> Any:
        labels = table.labels
        predictions = table.objective.predict(scores)
        estimator = _Regressed() if labels.classes is None else _Classified(labels.classes[0], scores)
        options = {} if labels.weights is None else {"sample_weight": labels.weights}
        return self.function(estimator, predictions, labels.given_values, **options)


class _Regressed(RegressorMixin, BaseEstimator):
    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions


class _Classified(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray, scores: np.ndarray) -> None:
        self.classes_ = classes
        self._scores = scores

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def decision_function(self, probabilities: np.ndarray) -> np.ndarray:
        scores = self._scores
        return scores[0] if len(scores) == 1 else scores[1] - scores[0] if len(scores) == 2 else scores.T


@dataclass(frozen=True, kw_only=True)
class ObjectiveChange(Metric):
    """The change in a custom objective's loss since the start. Only its gradient is known, so that is integrated."""

    fallback: Metric
    has_own_size = False
    calls_user = True

    def prepare(self, table: ScoredTable) -> Measure:
        labels = table.labels
        table.presenter.expect_calls(table.objective, labels)

        def find_slope() -> tuple[np.ndarray, np.ndarray]:
            scores = table.scores.read_scores()
            return scores, call_function(table.objective, labels, scores, table.presenter)[0]

        try:
            scores, gradients = find_slope()
        except (IndexError, ValueError) as error:  # for example, if it reads its own array of training rows
            warn(
                f"The objective fails on rows that it does not train on ({error}), so {self.fallback.name} stands in "
                "for it. Give an eval_metric that suits it."
            )
            return self.fallback.prepare(table)
        total = float(np.nan_to_num(table.earlier_values.get(self.name, 0.0)))

        def add_step() -> float:
            nonlocal scores, gradients, total
            old_scores, old_gradients = scores, gradients
            scores, gradients = find_slope()
            # This is the trapezoid rule: the mean of the gradients before and after the round, times its step.
            total += math.fsum(map(labels.mean_of, (gradients + old_gradients) / 2 * (scores - old_scores)))
            return total

        return lambda: at_once(add_step())


def _name_scorer(scorer: Any) -> str:
    """Name a scorer after its function, such as "f1_score_macro". scikit-learn has no public way to ask for that."""
    fields = vars(scorer)
    name, average = read_function(fields["_score_func"]).name, fields["_kwargs"].get("average")
    name = name if average in (None, "binary") else f"{name}_{average}"
    return name if fields["_sign"] > 0 else f"neg_{name}"


def read_function(function: Callable[..., Any]) -> FunctionMetric:
    """Return the metric that calls this function or scorer, with its name and its direction."""
    if isinstance(function, type(sklearn.metrics.get_scorer("r2"))):
        return ScorerMetric(_name_scorer(function), greater_is_better=True, function=function)
    layers = [function]
    while isinstance(layers[-1], partial):
        layers.append(layers[-1].func)
    name = next((each.__name__ for each in layers if hasattr(each, "__name__")), type(layers[-1]).__name__)
    # scikit-learn's functions named `*_score` are higher when better. Minimising one would keep the worst round.
    inner = inspect.unwrap(layers[-1])
    is_score = str(getattr(inner, "__module__", "")).startswith("sklearn.") and name.endswith("_score")
    declared = next((each.greater_is_better for each in layers if hasattr(each, "greater_is_better")), None)
    return FunctionMetric(
        name,
        greater_is_better=is_score if declared is None else bool(declared),
        has_known_direction=is_score or declared is not None,
        function=function,
    )
