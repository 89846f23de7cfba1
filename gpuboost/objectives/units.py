"""The choices that make a fit independent of the unit of y. Each is made once, from all rows, and all folds share it.

Several outputs are brought to a common size by powers of two. Multiplying by those rounds nothing, so a warm start and
DART find the very scores that they left, and outputs that are already alike are not touched.
"""

import math

import numpy as np

from gpuboost.data.labels import Labels
from gpuboost.objectives.base import MAX_TARGET, ObjectiveChoice, make_objective
from gpuboost.objectives.leaf_refits import find_median_distance
from gpuboost.objectives.regression import Huber, Regression, less_margins

_MAX_FACTOR = 2.0**100  # squares of residuals that differ by more might not fit in a float


def adapt_to_units(choice: ObjectiveChoice, labels: Labels) -> ObjectiveChoice:
    """Return the choice with numbers in place of huber_slope="auto", and with the factors of several outputs."""
    if issubclass(choice.kind, Huber) and isinstance(choice.option, str):
        choice = choice._replace(option=_choose_slopes(labels))
    if labels.n_outputs == 1:
        return choice
    objective = make_objective(choice, labels.take(np.arange(min(len(labels.values), 1))))[0]
    if not (isinstance(objective, Regression) and objective.unit_power):
        return choice
    factors = _find_factors(objective.find_units(labels), labels)
    return choice._replace(output_factors=factors if factors.max() > 1 else None)


def _choose_slopes(labels: Labels) -> list[float]:
    """Return Huber's slope for each output: the median distance of y from its median.

    For a normal y that is 0.67 standard deviations, and so it is Huber's own 1.345 deviations of the errors where X
    explains three quarters of the variance.
    """
    return [find_median_distance(less_margins(each)) or 1.0 for each in labels.split_outputs()]


def _find_factors(units: list[float], labels: Labels) -> np.ndarray:
    """Return the power of two that brings each unit nearest to the largest. A constant output, of unit 0, gets 1."""
    factors = np.ones(len(units))
    for output, (unit, values) in enumerate(zip(units, labels.values.T, strict=True)):
        if unit > 0:
            room = MAX_TARGET / max(*map(abs, labels.row_partition.extremes(values)), 1.0)
            ratio = min(max(units) / unit, room, _MAX_FACTOR)
            factors[output] = math.ldexp(0.5, math.frexp(ratio * math.sqrt(2))[1])
    return factors
