"""The gradient boosting estimators: how each reads its target, and what it makes of the scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.dataset import on_host
from gpuboost.data.targets import read_labels, read_numeric_target
from gpuboost.estimators.base import BaseGradientBoosting
from gpuboost.estimators.inputs import weigh_classes
from gpuboost.estimators.reference import PARAMETERS_AND_ATTRIBUTES
from gpuboost.objectives.base import (
    Objective,
    Target,
    check_margin_width,
    classification_objective,
    regression_objective,
)
from gpuboost.objectives.metrics import link_values


def _raw_scores(backend: Backend, scores: Array) -> Array:
    return scores.reshape(len(scores)) if scores.shape[1] == 1 else scores


class GradientBoostingRegressor(RegressorMixin, BaseGradientBoosting):
    __doc__ = f"Gradient boosted trees for one or several numeric targets.\n{PARAMETERS_AND_ATTRIBUTES}"

    def _read_target(
        self, y: Any, n_rows: int, kept_rows: np.ndarray | None, classes: np.ndarray | None
    ) -> tuple[np.ndarray, None]:
        values = read_numeric_target(y, n_rows)
        return values if kept_rows is None else values[kept_rows], None

    def _pose(self, target: Target, classes: np.ndarray | None) -> tuple[Objective, Target]:
        if self.class_weight is not None:
            raise ValueError("class_weight is for classifiers. Give a regressor's fit a sample_weight.")
        objective = regression_objective(self.objective, self._loss_options(), target, self.base_score)
        check_margin_width(target.margins, len(objective.base_scores))
        return objective, target

    def _values(self, backend: Backend, scores: Array) -> Array:
        return _raw_scores(backend, link_values(self._fitted.objective, backend, scores))

    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """A float64 for each row, and for each of several outputs or quantiles: a CuPy array if X is on a GPU."""
        return self._predict(X, base_margin, self._values)

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """What `predict` would give after each round."""
        return self._predict_in_stages(X, base_margin, self._values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return sklearn.metrics.r2_score(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class GradientBoostingClassifier(ClassifierMixin, BaseGradientBoosting):
    __doc__ = (
        f"Gradient boosted trees that minimise log loss, for any number of classes.\n{PARAMETERS_AND_ATTRIBUTES}"
        "    classes_ : the labels, sorted.\n    n_classes_ : how many there are.\n"
    )

    classes_: np.ndarray

    def _read_target(
        self, y: Any, n_rows: int, kept_rows: np.ndarray | None, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        classes, codes = read_labels(y, n_rows, kept_rows, classes)
        return codes.astype(np.float64), classes

    def _pose(self, target: Target, classes: np.ndarray | None) -> tuple[Objective, Target]:
        assert classes is not None
        target = weigh_classes(self.class_weight, target, classes)
        objective = classification_objective(
            self.objective, self._loss_options(), target, len(classes), self.base_score
        )
        check_margin_width(target.margins, len(objective.base_scores))
        return objective, target

    def _labels(self, backend: Backend, scores: Array) -> Array:
        return backend.labels(scores, self.classes_)

    def _probabilities(self, backend: Backend, scores: Array) -> Array:
        return backend.probabilities(scores, len(self.classes_))

    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """The likeliest label of each row. If X is on a GPU and the labels are numbers, so is the result."""
        return self._predict(X, base_margin, self._labels)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """Probabilities, with a column for each of `classes_`: a CuPy array if X is on a GPU."""
        return self._predict(X, base_margin, self._probabilities)

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Any:
        """Raw scores: the log odds of the second of two classes, or else a column for each class."""
        return self._predict(X, base_margin, _raw_scores)

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """What `predict` would give after each round."""
        return self._predict_in_stages(X, base_margin, self._labels)

    def staged_predict_proba(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """What `predict_proba` would give after each round."""
        return self._predict_in_stages(X, base_margin, self._probabilities)

    def staged_decision_function(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """What `decision_function` would give after each round."""
        return self._predict_in_stages(X, base_margin, _raw_scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted."""
        return sklearn.metrics.accuracy_score(
            on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight)
        )
