"""The losses for a numeric target."""

import math
import sys
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Growth
from gpuboost.collective import ALONE
from gpuboost.data.elementwise import exp_each, log_each
from gpuboost.data.labels import Labels
from gpuboost.data.sums import normaliser
from gpuboost.data.target_statistics import MAX_RESPONSES, Responses
from gpuboost.formulas.boosting import losses
from gpuboost.formulas.runtime.floats import log
from gpuboost.objectives import leaf_refits
from gpuboost.objectives.base import (
    MAX_TARGET,
    REGRESSION,
    Objective,
    ObjectiveChoice,
    list_by_output,
    read_base_value,
    register,
)
from gpuboost.objectives.links import Link
from gpuboost.parameters.ranges import is_number
from gpuboost.trees.pruning import Pruned

_MAX_LOG_LINK_TARGET = 1e30  # derivatives are float32, and have the target's scale
_MEAN_OF_ZEROS = 2.0**-60
_SPREAD_SAMPLE_ROWS = 4096
_MAX_EXPECTILE_STEPS = 100


class Scaled(NamedTuple):
    """An objective and its labels, in the units in which trees are grown."""

    objective: Objective
    labels: Labels
    leaf_factors: np.ndarray | None = None  # for each score, or None if leaves are in the model's own units

    def scale_leaves(self, values: np.ndarray) -> np.ndarray:
        """Return a model's [node][score] values in these units."""
        return values if self.leaf_factors is None else values * self.leaf_factors


def less_margins(labels: Labels) -> Labels:
    """Return the labels of one output, with any margins taken from its values."""
    return labels if labels.margins is None else labels._replace(values=labels.values - labels.margins[:, 0])


class Regression(Objective):
    task = REGRESSION
    max_target: ClassVar[float] = MAX_TARGET

    @property
    def unit_power(self) -> float:
        """The power of y's unit to which the loss is proportional. With 0, several outputs are never scaled."""
        return 0.0

    def find_units(self, labels: Labels) -> list[float]:
        """Return a size of each output that is proportional to its unit, or 0 for one that has nothing to learn."""
        raise NotImplementedError

    def scale_outputs(self, labels: Labels, factors: np.ndarray) -> Scaled:
        """Return the same problem with each output multiplied by its factor, so that all count alike in a gain."""
        raise NotImplementedError

    def check_targets(self, values: np.ndarray) -> None:
        if abs(extreme := max(ALONE.extremes(values), key=abs)) > self.max_target and len(values):
            raise ValueError(f"y must lie within ±{self.max_target:g}, but reaches {extreme:g}.")

    def list_responses(self, labels: Labels) -> Responses:
        values = np.atleast_2d(labels.by_column)[:MAX_RESPONSES]
        if labels.margins is not None:
            values = values - labels.margins.T[: len(values)]
        return Responses(list(values), labels)


class ResidualLoss(Regression):
    """A loss that depends only on the score minus the target. A subclass finds the constant that minimises it."""

    default_option: ClassVar[float]
    unit_power = 2.0

    @classmethod
    def read_parameters(cls, option: Any) -> tuple[float, ...]:
        """Return the loss's parameter for each score, from the value of its option."""
        return (float(cls.default_option if option is None else option),) if cls.has_parameters else ()

    def find_best_constant(self, residuals: Labels, score: int, middle: float) -> float:
        """Return the constant with the least loss. The residuals span `residual_size`, centred on `middle`."""
        raise NotImplementedError

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        objective = cls(np.empty(0), cls.read_parameters(choice.option))
        n_scores = len(objective.parameters) or 1
        labels.check_margin_width(n_scores)
        columns = [labels.values] * n_scores if labels.margins is None else list(labels.values - labels.margins.T)
        for values in columns:
            objective.check_targets(values)
        lows, highs = zip(*map(labels.row_partition.extremes, columns), strict=True)
        least, greatest = min(lows), max(highs)
        if choice.base_score is None:
            objective = replace(objective, residual_size=greatest - least)
            bases = [
                objective.find_best_constant(labels._replace(values=values), score, least / 2 + greatest / 2)
                for score, values in enumerate(columns)
            ]
        else:
            bases = [read_base_value(choice.base_score)] * n_scores
        residual_size = max(greatest - min(bases), max(bases) - least)
        return replace(objective, base_scores=np.array(bases), residual_size=residual_size)

    def bound_scores(self, labels: Labels) -> float:
        return float(np.abs(labels.values).max())

    def scale_outputs(self, labels: Labels, factors: np.ndarray) -> Scaled:
        margins = None if labels.margins is None else labels.margins * factors
        labels = labels._replace(values=labels.values * factors, margins=margins)
        return Scaled(replace(self, base_scores=self.base_scores * factors), labels, factors)


@register
class SquaredError(ResidualLoss):
    name = "squared_error"
    synonyms: ClassVar[tuple[str, ...]] = ("reg:squarederror",)
    code = losses.SQUARED_ERROR
    metric_name = "rmse"
    has_unit_hessian = True

    @property
    def gradient_size(self) -> float:
        return self.residual_size

    def find_best_constant(self, residuals: Labels, score: int, middle: float) -> float:
        # Averaging around the middle loses no precision to an offset, and meets a constant target exactly.
        return middle + residuals.mean_of(residuals.values - middle)

    def find_units(self, labels: Labels) -> list[float]:
        """Return the standard deviations."""
        units = []
        for own in map(less_margins, labels.split_outputs()):
            least, greatest = own.row_partition.extremes(own.values)
            factor = normaliser(greatest - least)
            offsets = (own.values - least) * factor
            units.append(math.sqrt(own.mean_of(np.square(offsets - own.mean_of(offsets)))) / factor)
        return units

    def find_typical_gradient(self, labels: Labels) -> float:
        """Return the median distance of y from its median. Outliers would shift the mean, and so every residual."""
        step = labels.n_all_rows // _SPREAD_SAMPLE_ROWS + 1
        sample = np.concatenate(labels.row_partition.gather(labels.row_partition.take_every(step, labels.values)))
        distances = np.abs(sample - np.median(sample, axis=0)).reshape(len(sample), -1).T
        return min(float(np.median(each[each > 0])) if each.any() else math.inf for each in distances)


@register
class Expectile(SquaredError):
    name = "expectile"
    synonyms = ("reg:expectileerror",)
    code = losses.EXPECTILE
    option = "expectile_alpha"
    default_option = 0.5
    has_parameters = True
    metric_name = "expectile"
    has_unit_hessian = False

    def find_best_constant(self, residuals: Labels, score: int, middle: float) -> float:
        """Find the expectile by Newton's method: weigh each row by its side of the guess, and take the mean again."""
        alpha = self.parameters[score]
        offsets = residuals.values - middle
        guess = 0.0
        for _ in range(_MAX_EXPECTILE_STEPS):
            sides = np.where(offsets > guess, alpha, 1 - alpha)
            previous = guess
            guess = residuals.mean_of(offsets * sides) / residuals.mean_of(sides)
            if guess == previous:
                break
        return middle + guess


@register
class Quantile(ResidualLoss):
    name = "quantile"
    synonyms = ("reg:quantileerror",)
    code = losses.QUANTILE
    option: ClassVar[str | None] = "quantile_alpha"
    has_parameters = True
    metric_name = "quantile"
    has_unit_hessian = True
    has_bounded_gradient = True
    is_smooth = False
    refits_leaves = True
    has_quantile_leaves = True
    unit_power = 1.0

    @property
    def link(self) -> Link:
        return "sorted" if len(self.parameters) > 1 and not self.is_multi_output else "identity"

    @classmethod
    def read_parameters(cls, option: Any) -> tuple[float, ...]:
        given = np.asarray(0.5 if option is None else option, dtype=object)
        if given.size and given.ndim < 2 and all(is_number(each) and 0 < each < 1 for each in given.flat):
            quantiles = tuple(map(float, given.flat))
            if quantiles == tuple(sorted(set(quantiles))):
                return quantiles
        raise ValueError(f"quantile_alpha must be above 0 and below 1, or a rising list of such, not {option!r}.")

    def find_best_constant(self, residuals: Labels, score: int, middle: float) -> float:
        return leaf_refits.find_quantile(residuals, self.parameters[score])

    def find_units(self, labels: Labels) -> list[float]:
        return [leaf_refits.find_median_distance(less_margins(own)) for own in labels.split_outputs()]

    def scale_outputs(self, labels: Labels, factors: np.ndarray) -> Scaled:
        """Change nothing, as this loss's gradients have no unit."""
        return Scaled(self, labels)

    def refit_leaves(self, growth: Growth, batch: Pruned, scores: slice) -> None:
        leaf_refits.refit_leaves(growth, batch, np.array(self.parameters[scores]), None)


@register
class AbsoluteError(Quantile):
    name = "absolute_error"
    synonyms = ("reg:absoluteerror",)
    option = None
    metric_name = "mae"
    gradient_factor = 2.0  # it is twice the pinball loss of the median


@register
class Huber(ResidualLoss):
    name = "huber"
    code = losses.HUBER
    option = "huber_slope"
    default_option = 1.0
    has_option_by_output = True
    has_parameters = True
    metric_name = "huber"
    has_unit_hessian = True
    refits_leaves = True
    has_round_corners: ClassVar[bool] = False

    @classmethod
    def read_parameters(cls, option: Any) -> tuple[float, ...]:
        """Return the slope. "auto" reads as no limit, which serves for checks until `adapt_to_units` replaces it."""
        [slope] = list_by_output("huber_slope", option, 1)
        return super().read_parameters(MAX_TARGET if isinstance(slope, str) else slope)

    @property
    def slope_parameter(self) -> float | list[float]:
        """The value of huber_slope that gives this objective."""
        return list(self.parameters) if self.is_multi_output else self.parameters[0]

    @property
    def gradient_size(self) -> float:
        return min(self.residual_size, max(self.parameters))

    def _clip(self, scores: slice) -> leaf_refits.Clip:
        """Return the bound on a residual's pull. It is the slope, but capped, as sums are kept as fractions of it."""
        reach = np.minimum(self.parameters[scores], 2.0**10 * (self.residual_size or 1.0))
        return leaf_refits.Clip(reach, self.has_round_corners)

    def find_units(self, labels: Labels) -> list[float]:
        """Return the slopes, as they set the size of the gradients."""
        return list(self.parameters)

    def scale_outputs(self, labels: Labels, factors: np.ndarray) -> Scaled:
        slopes = tuple((self.parameter_array * factors).tolist())
        return ResidualLoss.scale_outputs(replace(self, parameters=slopes), labels, factors)

    def find_best_constant(self, residuals: Labels, score: int, middle: float) -> float:
        return leaf_refits.find_huber_centre(residuals, self._clip(slice(score, score + 1)))

    def refit_leaves(self, growth: Growth, batch: Pruned, scores: slice) -> None:
        leaf_refits.refit_leaves(growth, batch, np.full(len(self.parameters[scores]), 0.5), self._clip(scores))


@register
class PseudoHuber(Huber):
    name = "pseudo_huber"
    synonyms = ("reg:pseudohubererror",)
    code = losses.PSEUDO_HUBER
    metric_name = "mphe"
    has_round_corners = True


@register
class SquaredLogError(Regression):
    """The squared error in log(1 + y). The score stands for that logarithm."""

    name = "squared_log_error"
    synonyms = ("reg:squaredlogerror",)
    code = losses.SQUARED_LOG_ERROR
    metric_name = "rmsle"
    has_unit_hessian = True
    link: Link = "expm1"

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        objective = cls(np.empty(0))
        objective.check_targets(labels.values)
        if choice.base_score is None:
            base = labels.mean_of(objective.list_responses(labels).values[0])
        elif read_base_value(choice.base_score) >= 0:
            base = log(1.0 + choice.base_score)
        else:
            raise ValueError(f"For objective={cls.name!r}, base_score must be zero or more, not {choice.base_score!r}.")
        return replace(objective, base_scores=np.array([base]))

    def check_targets(self, values: np.ndarray) -> None:
        super().check_targets(values)
        if (least := values.min(initial=0)) < 0:
            raise ValueError(f"For objective={self.name!r}, y must be zero or more, but holds {least:g}.")

    def list_responses(self, labels: Labels) -> Responses:
        return super().list_responses(labels._replace(values=log_each(1 + labels.values)))


@register
class CrossEntropy(Regression):
    """The log loss for a y that is a probability or a fraction. The score is its log odds."""

    name = "cross_entropy"
    synonyms = ("reg:logistic",)
    code = losses.CROSS_ENTROPY
    metric_name = "cross-entropy"
    has_bounded_gradient = True
    link: Link = "sigmoid"

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        """Start from the log odds of y's mean. With margins, start from those alone, as a classifier does."""
        objective = cls(np.empty(0))
        objective.check_targets(labels.values)
        if choice.base_score is None:
            mean = labels.mean_of(labels.values) if labels.margins is None else 0.5
        elif not 0 < (mean := read_base_value(choice.base_score)) < 1:
            raise ValueError(f"For objective={cls.name!r}, base_score must be above 0 and below 1, not {mean!r}.")
        odds = max(mean, _MEAN_OF_ZEROS) / max(1 - mean, _MEAN_OF_ZEROS)
        return replace(objective, base_scores=np.array([log(odds)]))

    def check_targets(self, values: np.ndarray) -> None:
        least, greatest = values.min(initial=0), values.max(initial=0)
        if least < 0 or greatest > 1:
            wrong = least if least < 0 else greatest
            raise ValueError(f"For objective={self.name!r}, y must be from 0 to 1, but holds {wrong:g}.")

    def list_responses(self, labels: Labels) -> Responses:
        return super().list_responses(labels._replace(margins=None))


@register
class Tweedie(Regression):
    """The Tweedie deviance. The score is the log of the mean."""

    name = "tweedie"
    synonyms = ("reg:tweedie",)
    code = losses.TWEEDIE
    option: ClassVar[str | None] = "tweedie_variance_power"
    default_power: ClassVar[float] = 1.5
    has_parameters = True
    metric_name = "tweedie-deviance"
    metric_factor = 2.0
    step_limit = 0.7  # about a factor of 2: on a log link, Newton's step overshoots badly when a mean is far off
    max_target = _MAX_LOG_LINK_TARGET
    link: Link = "exp"

    @property
    def misses_total(self) -> bool:
        return self.parameters[0] > 1

    @property
    def unit_power(self) -> float:
        return 2 - self.parameters[0]

    def find_units(self, labels: Labels) -> list[float]:
        """Return mean(y**2) / mean(y). Unlike the mean, that does not take rare counts for ones in a small unit."""
        units = []
        for own in labels.split_outputs():
            factor = normaliser(own.row_partition.extremes(own.values)[1])
            values = own.values * factor
            units.append(own.mean_of(values * values) / (own.mean_of(values) or 1.0) / factor)
        return units

    def scale_outputs(self, labels: Labels, factors: np.ndarray) -> Scaled:
        """Shift the scores, and leave the leaves as they are. A shift has few bits, so DART's sums stay exact."""
        shifts = log_each(factors).astype(np.float32).astype(np.float64)
        labels = labels._replace(values=labels.values * exp_each(shifts))
        return Scaled(replace(self, base_scores=self.base_scores + shifts), labels)

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        power = float(choice.option or cls.default_power)
        objective = cls(np.empty(0), (power,))
        objective.check_targets(labels.values)
        size = 0.0 if labels.margins is None else np.abs(labels.margins).max(initial=0)
        if size > math.log(_MAX_LOG_LINK_TARGET):
            raise ValueError(
                f"For objective={cls.name!r}, base_margin is the log of an exposure, but its size reaches {size:g}."
            )
        if choice.base_score is None:
            has_events = any(labels.row_partition.gather(labels.values.any()))
            mean = max(_find_best_rate(labels, power), sys.float_info.min) if has_events else _MEAN_OF_ZEROS
        elif (mean := read_base_value(choice.base_score)) < 1 / _MAX_LOG_LINK_TARGET:
            raise ValueError(f"For objective={cls.name!r}, base_score must be positive, not {choice.base_score!r}.")
        return replace(objective, base_scores=np.array([log(mean)]))

    def check_targets(self, values: np.ndarray) -> None:
        super().check_targets(values)
        least = values.min(initial=math.inf)
        if least < 0 or (least == 0 and self.parameters[0] == 2):
            needed = "positive" if self.parameters[0] == 2 else "zero or more"
            raise ValueError(f"For objective={self.name!r}, y must be {needed}, but holds {least:g}.")

    def list_responses(self, labels: Labels) -> Responses:
        if labels.margins is None:
            return super().list_responses(labels)
        values = np.atleast_2d(labels.by_column)[:MAX_RESPONSES]
        exposures = exp_each(labels.margins.T[: len(values)])
        weights = exposures[0] if labels.weights is None else exposures[0] * labels.weights
        return Responses(list(values / exposures), labels._replace(weights=weights))


@register
class Poisson(Tweedie):
    name = "poisson"
    synonyms = ("count:poisson",)
    option = None
    default_power = 1.0
    metric_name = "poisson-deviance"


@register
class Gamma(Tweedie):
    name = "gamma"
    synonyms = ("reg:gamma",)
    option = None
    default_power = 2.0
    metric_name = "gamma-deviance"


def _find_best_rate(labels: Labels, power: float) -> float:
    """Return the constant c for which c * exp(margin) has the least Tweedie deviance."""
    if labels.margins is None:
        return labels.mean_of(labels.values)
    margins = labels.margins[:, 0]
    observed = labels.mean_of(labels.values * exp_each((1 - power) * margins))
    return observed / labels.mean_of(exp_each((2 - power) * margins))
