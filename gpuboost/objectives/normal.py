"""A normal distribution for each row, with a score for its mean and one for its spread.

The standard deviation is `unit` exp(score / `unit`), where `unit` is the standard deviation of all training rows.
So both scores are in y's units, and the penalties mean what they do for squared error.
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from gpuboost.data.elementwise import exp_each
from gpuboost.data.labels import Labels
from gpuboost.data.sums import normaliser
from gpuboost.formulas.boosting import losses
from gpuboost.objectives.base import Objective, ObjectiveChoice, read_base_value, register
from gpuboost.objectives.links import Link
from gpuboost.objectives.regression import Regression

_UNIT_OF_CONSTANT = 2.0**-40  # the unit of a constant y, as a fraction of that constant


@register
class Normal(Regression):
    """The log loss of a normal distribution. Its calibration is a factor on the standard deviations."""

    name = "normal"
    code = losses.NORMAL
    has_parameters = True
    metric_name = "normal-nloglik"
    calibrated_on = "held-out"
    calibration_shape = (1, 1)
    score_names = ("mean", "spread")
    link: Link = "first"

    @property
    def gradient_size(self) -> float:
        return self.residual_size

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        labels.check_margin_width(2)
        values = labels.values if labels.margins is None else labels.values - labels.margins[:, 0]
        cls(np.empty(0)).check_targets(values)
        least, greatest = labels.row_partition.extremes(values)
        middle = least / 2 + greatest / 2
        centre = middle + labels.mean_of(values - middle)
        centre = centre if choice.base_score is None else read_base_value(choice.base_score)
        size = max(greatest - centre, centre - least)
        factor = normaliser(size)  # so that the squares stay in range
        unit = math.sqrt(labels.mean_of(np.square((values - centre) * factor))) / factor
        unit = unit or _UNIT_OF_CONSTANT * (abs(centre) or 1.0)
        return cls(np.array([centre, 0.0]), (unit, unit), residual_size=size or unit, calibration=np.ones((1, 1)))

    def continuing(self, earlier: Objective) -> Self:
        same_unit = replace(self, parameters=earlier.parameters) if isinstance(earlier, Normal) else self
        return Objective.continuing(same_unit, earlier)

    def bound_scores(self, labels: Labels) -> float:
        return max(float(np.abs(labels.values).max()), losses.MAX_LOG_SPREAD * self.parameters[0])

    def find_deviations(self, spread_scores: np.ndarray) -> np.ndarray:
        unit = self.parameters[0]
        log_spreads = np.clip(spread_scores / unit, -losses.MAX_LOG_SPREAD, losses.MAX_LOG_SPREAD)
        return exp_each(log_spreads) * (unit * self.calibration[0, 0])

    def calibrate(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        errors = (labels.values - scores[0]) / self.find_deviations(scores[1])
        return self.calibration * (math.sqrt(labels.mean_of(np.square(errors))) or 1.0)
