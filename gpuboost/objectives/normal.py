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
_LEAF_ROWS = 5  # the default of min_samples_leaf. Fewer extreme rows cannot be learned, as they fill no leaf
_MOST_OUTLIER_FRACTION = 0.05  # at each end of y, which matters only in tiny tables
_OUTLIER_SPANS = 2  # an outlier lies beyond the other rows by more than this many times their range
_CERTAIN_FRACTION = 0.1  # a row counts as certain if its spread is under this fraction of the mean spread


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
    def cap_outliers(cls, labels: Labels, training: Labels) -> Labels:
        """Move the few values of y that lie far beyond the training rows' range to the nearer end of that range.

        One such value would set the unit, and so the least spread, and would outweigh all other rows in the metric.
        """
        if training.n_outputs > 1 or not (n_suspects := _count_suspects(training)):
            return labels
        own_ends = _list_ends(training.values - _read_offsets(training), n_suspects + 1)
        ends = np.sort(np.concatenate(training.row_partition.gather(own_ends)))
        low, high = float(ends[n_suspects]), float(ends[-1 - n_suspects])
        reach = _OUTLIER_SPANS * (high - low) or math.inf  # if all the others are equal, these rows are the signal
        offsets, values = _read_offsets(labels), labels.values
        for end, are_far in ((low, values - offsets < low - reach), (high, values - offsets > high + reach)):
            # More rows than that, in a table of `eval_set`, are a drift that its metrics must show.
            if 0 < sum(labels.row_partition.gather(np.count_nonzero(are_far))) <= _count_suspects(labels):
                values = np.where(are_far, end + offsets, values)
        return labels._replace(values=values)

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
        unit = unit or _find_unit_of_constant(centre)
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
        """Scale the spreads so that the errors, in units of their spreads, have a mean square of 1.

        Rows that the model is certain of are left out, such as those of a region where y is always 0. Most have no
        error, and those on the wrong side of the region's edge are off by thousands of spreads. Neither kind says
        anything about the spreads of the other rows.
        """
        if self.parameters[0] == _find_unit_of_constant(self.base_scores[0]):
            return self.calibration  # a fold whose y is constant has no spreads to compare the errors with
        deviations = self.find_deviations(scores[1])
        are_counted = deviations >= _CERTAIN_FRACTION * labels.mean_of(deviations)
        errors = np.where(are_counted, labels.values - scores[0], 0.0) / deviations
        mean_square = labels.mean_of(np.square(errors)) / labels.mean_of(are_counted.astype(np.float64))
        return self.calibration * (math.sqrt(mean_square) or 1.0)


def _find_unit_of_constant(constant: float) -> float:
    return _UNIT_OF_CONSTANT * (abs(constant) or 1.0)


def _count_suspects(labels: Labels) -> int:
    """Return the most rows that can be outliers at each end of y."""
    return min(_LEAF_ROWS - 1, int(_MOST_OUTLIER_FRACTION * labels.n_all_rows))


def _read_offsets(labels: Labels) -> np.ndarray | float:
    return 0.0 if labels.margins is None else labels.margins[:, 0]


def _list_ends(values: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` least and the `count` greatest values, or all values if there are no more than those."""
    if len(values) <= 2 * count:
        return values
    parted = np.partition(values, [count - 1, -count])
    return np.concatenate([parted[:count], parted[-count:]])
