"""A normal distribution for each row, with a score for its mean and one for its spread.

The standard deviation is `unit` exp(score / `unit`), where `unit` is the standard deviation of all training rows.
So both scores are in y's units, and the penalties mean what they do for squared error.

The means add up to y only if the rows that hold most of the error have equal weights. So a row gets more weight only
if its deviation is under `small_spread`, the mean distance of y from its mean. Unlike the unit, that distance is hardly
raised by a heavy tail. Without the extra weight, a region with little noise would be fitted no more closely than the
noisiest one.
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from gpuboost.data.elementwise import exp_each
from gpuboost.data.labels import Labels
from gpuboost.data.sums import normaliser
from gpuboost.data.tails import find_fence, sample_varying_rows, shrink_gross_errors
from gpuboost.formulas.boosting import losses
from gpuboost.objectives.base import Objective, ObjectiveChoice, read_base_value, register
from gpuboost.objectives.links import Link
from gpuboost.objectives.regression import Regression

_UNIT_OF_CONSTANT = 2.0**-40  # the unit of a constant y, as a fraction of that constant
_FALSE_DISCOVERY_RATE = 0.5  # it is high, as missing a gross error harms a calibration more than shrinking a real one
_CERTAIN_FRACTION = 0.1  # a row counts as certain if its spread is under this fraction of the mean spread


@register
class Normal(Regression):
    """The log loss of a normal distribution. Its calibration is a factor on the standard deviations.

    Its parameters are the unit and the small spread. The option of an `ObjectiveChoice` may give the latter.
    """

    name = "normal"
    code = losses.NORMAL
    has_parameters = True
    metric_name = "normal-nloglik"
    fears_outliers = True  # one would set the unit, and so the least spread, and would outweigh all rows in the metric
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
        distances = np.abs(values - centre) * factor
        unit = math.sqrt(labels.mean_of(np.square(distances))) / factor or _find_unit_of_constant(centre)
        parameters = unit, choice.option or labels.mean_of(distances) / factor or unit
        return cls(np.array([centre, 0.0]), parameters, residual_size=size or unit, calibration=np.ones((1, 1)))

    def continuing(self, earlier: Objective) -> Self:
        same_unit = replace(self, parameters=earlier.parameters) if isinstance(earlier, Normal) else self
        return Objective.continuing(same_unit, earlier)

    def bound_scores(self, labels: Labels) -> float:
        return max(float(np.abs(labels.values).max()), losses.MAX_LOG_SPREAD * self.parameters[0])

    def find_deviations(self, spread_scores: np.ndarray) -> np.ndarray:
        return exp_each(self._find_log_spreads(spread_scores)) * (self.parameters[0] * self.calibration[0, 0])

    def _find_log_spreads(self, spread_scores: np.ndarray) -> np.ndarray:
        return np.clip(spread_scores / self.parameters[0], -losses.MAX_LOG_SPREAD, losses.MAX_LOG_SPREAD)

    def find_typical_spread(self, labels: Labels, scores: np.ndarray) -> float:
        """Return the one spread that would give errors of equal size the same mean square, in units of the spreads.

        That mean square is what `calibrate` sets, and small spreads raise it more than large ones lower it.
        """
        spreads = exp_each(self._find_log_spreads(scores[1]))
        are_counted = _mark_uncertain(labels, spreads)
        return math.sqrt(
            labels.mean_of(are_counted.astype(np.float64)) / labels.mean_of(are_counted / np.square(spreads))
        )

    def find_certain_fraction(self, labels: Labels, scores: np.ndarray) -> float:
        """Return the fraction of the rows whose spread is far below the mean spread."""
        return 1 - labels.mean_of(_mark_uncertain(labels, self.find_deviations(scores[1])).astype(np.float64))

    def suggest_leaf_rows(self, labels: Labels) -> float:
        """Return y's kurtosis. A variance that is estimated from that many rows has an error of about its own size.

        Smaller leaves learn single large values. The loss hardly notices, as it gives those leaves large spreads too.
        """
        if self.parameters[1] == math.inf:  # every row is weighted by its spread, so large values have little say
            return 0.0
        labels = labels._replace(weights=None)
        values = labels.values if labels.margins is None else labels.values - labels.margins[:, 0]
        least, greatest = labels.row_partition.extremes(values)
        values = (values - least) * normaliser(greatest - least)
        squares = np.square(values - labels.mean_of(values))
        variance = labels.mean_of(squares)
        return labels.mean_of(np.square(squares / variance)) if variance else 0.0

    def calibrate(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        """Scale the spreads so that the errors, in units of their spreads, have a mean square of 1.

        Rows that the model is certain of are left out, such as those of a region where y is always 0. Most have no
        error, and those on the wrong side of the region's edge are off by thousands of spreads. Neither kind says
        anything about the spreads of the other rows. Nor do gross errors, which are shrunk.
        """
        if self.parameters[0] == _find_unit_of_constant(self.base_scores[0]):
            return self.calibration  # a fold whose y is constant has no spreads to compare the errors with
        deviations = self.find_deviations(scores[1])
        are_counted = _mark_uncertain(labels, deviations)
        errors = np.where(are_counted, labels.values - scores[0], 0.0) / deviations
        sizes = sample_varying_rows(labels, np.where(are_counted, np.abs(errors), -1.0))
        errors = shrink_gross_errors(errors, find_fence(sizes[sizes >= 0], _FALSE_DISCOVERY_RATE))
        mean_square = labels.mean_of(np.square(errors)) / labels.mean_of(are_counted.astype(np.float64))
        return self.calibration * (math.sqrt(mean_square) or 1.0)


def _mark_uncertain(labels: Labels, spreads: np.ndarray) -> np.ndarray:
    return spreads >= _CERTAIN_FRACTION * labels.mean_of(spreads)


def _find_unit_of_constant(constant: float) -> float:
    return _UNIT_OF_CONSTANT * (abs(constant) or 1.0)
