"""The losses for classes."""

import math
from typing import Any

import numpy as np

from gpuboost.data.labels import Labels
from gpuboost.data.target_statistics import Responses, class_responses
from gpuboost.formulas.boosting import losses
from gpuboost.formulas.runtime.floats import log
from gpuboost.objectives.base import CLASSIFICATION, Objective, ObjectiveChoice, register
from gpuboost.objectives.links import Link
from gpuboost.parameters.ranges import is_number

_LEAST_PROBABILITY = 2.0**-60  # a class with no weight starts from this


class Classification(Objective):
    """A loss for classes. Two classes may share one score, the log odds of the second; otherwise each has its own."""

    task = CLASSIFICATION
    metric_name = "logloss"

    @property
    def link(self) -> Link:
        return "logistic" if self.n_scores < self.n_classes else "softmax"

    def list_responses(self, labels: Labels) -> Responses:
        return Responses(class_responses(labels.values, self.n_classes), labels)


@register
class LogLoss(Classification):
    """The default loss. Its `start` returns a Logistic for two classes, and otherwise a Softmax."""

    name = "log_loss"

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        return (Logistic if labels.n_classes == 2 else Softmax).start(choice, labels)


@register
class Logistic(Classification):
    name = "logistic"
    synonyms = ("binary:logistic",)
    code = losses.LOGISTIC
    has_bounded_gradient = True

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        if labels.n_classes > 2:
            raise ValueError(f"objective={cls.name!r} is for two classes, but y has {labels.n_classes}.")
        if labels.n_classes == 1:
            return Softmax.start(choice, labels)
        first, second = find_log_priors(choice.base_score, labels, is_even=labels.margins is not None)
        return cls(np.array([second - first]), n_classes=2)


@register
class Softmax(Classification):
    name = "softmax"
    synonyms = ("multi:softprob", "multi:softmax")
    code = losses.SOFTMAX
    has_bounded_gradient = True

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        base_scores = find_log_priors(choice.base_score, labels, is_even=labels.margins is not None)
        return cls(np.array(base_scores), n_classes=labels.n_classes)


def find_log_priors(base_score: Any, labels: Labels, is_even: bool) -> list[float]:
    """Return the log of each class's starting probability.

    The probabilities are those of `base_score`. Without one they are equal if `is_even`, and otherwise they are the
    classes' fractions of the training weight.
    """
    if base_score is None and is_even:
        return [0.0] * labels.n_classes
    priors = labels.class_fractions() if base_score is None else _read_probabilities(base_score, labels.n_classes)
    return [log(max(prior, _LEAST_PROBABILITY)) for prior in priors]


def _read_probabilities(base_score: Any, n_classes: int) -> list[float]:
    given = np.asarray(base_score, dtype=object)
    if all(is_number(each) and 0 < each <= 1 for each in given.flat):
        priors = given.astype(np.float64)
        priors = np.array([1 - priors, priors]) if priors.ndim == 0 and n_classes == 2 else priors
        if priors.shape == (n_classes,) and (priors > 0).all() and math.isclose(priors.sum(), 1, rel_tol=1e-6):
            return priors.tolist()
    either = "the second class's probability, above 0 and below 1, or " if n_classes == 2 else ""
    raise ValueError(
        f"base_score must be {either}a positive probability for each of the {n_classes} classes, adding up to 1, "
        f"or None, not {base_score!r}."
    )
