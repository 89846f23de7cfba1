"""The metrics that are measured after each round, and their registry. Each is measured on the scores' device."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.later import Later, at_once, then
from gpuboost.backends.protocol import Bins, EvalScores, EvalTable, Joint
from gpuboost.data.labels import Labels
from gpuboost.data.sums import mean, normaliser
from gpuboost.formulas.boosting import metrics as codes
from gpuboost.formulas.boosting.auc import AUC, AVERAGE_PRECISION, Curve
from gpuboost.formulas.boosting.noises import LOG_SQRT_2_PI
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.floats import exp, log
from gpuboost.objectives.base import CLASSIFICATION, REGRESSION, JointObjective, Objective
from gpuboost.objectives.custom import Presenter
from gpuboost.objectives.regression import Regression

Measure = Callable[[], Later[float]]  # measures a table's scores as they will be after the work queued so far

_LINK_CODES = {"exp": codes.EXPONENTIAL, "sigmoid": codes.SIGMOID, "expm1": codes.EXPONENTIAL_LESS_1}


def make_eval_table(scores: np.ndarray, labels: Labels, objective: Objective) -> EvalTable:
    return EvalTable(scores, labels.by_column, labels.weights, objective.parameters, labels.row_partition)


def hold_on_host(scores: np.ndarray, labels: Labels, objective: Objective) -> EvalScores:
    """Return a copy of these [score][row] scores on the CPU. It can be measured, but no tree can be added to it."""
    no_bins = Bins(np.empty((0, len(labels.values)), np.uint8), len(labels.values), np.arange(1), np.empty(0, bool))
    return CpuBackend(1).start_eval_scores(no_bins, make_eval_table(scores, labels, objective))


class ScoredTable:
    """The rows that a metric is measured on: their labels, and the scores that a booster keeps up to date.

    `track_scores` asks the booster for those scores. In a warm start, `earlier_values` has each metric's value at the
    end of the earlier fit.
    """

    def __init__(
        self,
        objective: Objective,
        labels: Labels,
        track_scores: Callable[[Labels], EvalScores],
        presenter: Presenter,
        earlier_values: dict[str, float],
    ) -> None:
        self.earlier_values = earlier_values
        self.objective = objective
        self.labels = labels
        self.presenter = presenter
        weights = None if labels.weights is None else labels.weights * normaliser(labels.top_weight)
        self._total_weight = labels.n_all_rows * (1.0 if weights is None else mean(weights, None, labels.row_partition))
        # This table's residuals may dwarf the training rows', and their squares must stay finite.
        distances = np.abs(labels.values - objective.base_scores[: labels.n_outputs])
        self.residual_factor = normaliser(max(objective.residual_size, labels.row_partition.extremes(distances)[1]))
        self.scaled_labels = labels._replace(weights=weights)
        self.scores = track_scores(self.scaled_labels)

    def average(self, code: int, only_output: int = NONE) -> Later[float]:
        """Return the weighted mean of the loss with this code. Residuals are multiplied by `residual_factor`."""
        if self.objective.n_classes == 1:
            return at_once(0.0)  # the only class is certain, though its one score reads like log odds
        link = self.objective.link
        output = 0 if link == "first" else only_output
        link_code = _LINK_CODES.get(link, codes.IDENTITY)
        loss = codes.RowLoss(code, link_code, self.residual_factor, self.objective.code, output)
        return then(self.scores.sum_losses(loss), lambda total: total / self._total_weight)

    def average_passes(self, joint: Joint) -> Measure:
        """Return a measure that runs these passes, and takes the weighted mean of the losses that they write."""
        passes = self.scores.bind_passes(joint)

        def measure() -> Later[float]:
            passes(0)
            return self.average(codes.GIVEN_LOSS)

        return measure


@dataclass(frozen=True)
class Metric:
    name: str
    is_for_classes: bool = False
    greater_is_better: bool = False
    has_known_direction: bool = True
    uses_class_weight: bool = False  # true for the loss that is trained on, which `class_weight` weighs
    needs_two_classes: ClassVar[bool] = False  # whether it may fail on a classifier's table of only one class
    has_own_size: ClassVar[bool] = True  # whether its value says how much there is left to gain
    calls_user: ClassVar[bool] = False  # whether it calls a user's code, which must see no round after the last

    def suits(self, objective: Objective) -> bool:
        return objective.task == (CLASSIFICATION if self.is_for_classes else REGRESSION) and objective.link != "sorted"

    def prepare(self, table: ScoredTable) -> Measure:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class MeanMetric(Metric):
    code: int
    finish: Callable[[float, float], float] = lambda average, residual_factor: average

    def prepare(self, table: ScoredTable) -> Measure:
        return lambda: then(table.average(self.code), lambda average: self.finish(average, table.residual_factor))


class OwnLoss(Metric):
    """The objective's own loss, at the objective's parameters."""

    def prepare(self, table: ScoredTable) -> Measure:
        if isinstance(table.objective, JointObjective):
            return table.average_passes(table.objective.plan_losses(table.labels))
        return lambda: then(table.average(codes.OWN_LOSS), lambda average: average * table.objective.metric_factor)


@dataclass(frozen=True, kw_only=True)
class ScaledMetric(OwnLoss):
    """The objective's own metric, as it would be if each output were multiplied by its `output_factors`."""

    own: Metric

    def prepare(self, table: ScoredTable) -> Measure:
        objective, own = table.objective, self.own
        assert isinstance(objective, Regression) and objective.output_factors is not None
        weights = [exp(objective.unit_power * log(factor)) for factor in objective.output_factors.tolist()]
        code = own.code if isinstance(own, MeanMetric) else codes.OWN_LOSS

        def measure() -> Later[float]:
            losses = [table.average(code, output) for output in range(len(weights))]
            return lambda: finish(math.fsum(weight * loss() for weight, loss in zip(weights, losses, strict=True)))

        def finish(total: float) -> float:
            if isinstance(own, MeanMetric):
                return own.finish(total / len(weights), table.residual_factor)
            return total / len(weights) * objective.metric_factor

        return measure


class LogError(Metric):
    """The root mean squared error in log(1 + y). A negative prediction counts as 0."""

    def prepare(self, table: ScoredTable) -> Measure:
        if (least := table.labels.row_partition.extremes(table.labels.values)[0]) < 0:
            raise ValueError(f"For eval_metric={self.name!r}, y must be zero or more, but holds {least:g}.")
        return lambda: then(table.average(codes.SQUARED_LOG), math.sqrt)


class NormalLoss(Metric):
    """The negative log density, after all spreads are scaled by the one factor that suits the table best.

    A finished model's spreads are scaled in the same way. Errors shrink faster on the training rows than on others, so
    unscaled spreads would end a search too early.
    """

    def suits(self, objective: Objective) -> bool:
        return objective.metric_name == self.name

    def prepare(self, table: ScoredTable) -> Measure:
        constant = log(table.objective.parameters[0]) + LOG_SQRT_2_PI + 0.5

        def measure() -> Later[float]:
            squared_z, log_spread = table.average(codes.SQUARED_Z), table.average(codes.LOG_SPREAD)
            return lambda: float(0.5 * log(max(squared_z(), sys.float_info.min)) + log_spread() + constant)

        return measure


class Determination(Metric):
    """R², averaged over the outputs. As in scikit-learn, a constant y scores 1 if it is met and otherwise 0."""

    def prepare(self, table: ScoredTable) -> Measure:
        labels = table.labels
        variances = []
        for values in np.atleast_2d(labels.by_column):
            least, greatest = labels.row_partition.extremes(values)
            offsets = (values - (least / 2 + greatest / 2)) * table.residual_factor
            variances.append(labels.mean_of(np.square(offsets - labels.mean_of(offsets))))

        def measure() -> Later[float]:
            errors = [table.average(codes.SQUARED, output) for output in range(len(variances))]
            return lambda: math.fsum(map(score_output, errors, variances)) / len(variances)

        def score_output(error: Later[float], variance: float) -> float:
            return 1 - error() / variance if variance else float(error() == 0)

        return measure


@dataclass(frozen=True, kw_only=True)
class AucMetric(Metric):
    """The area under a curve. With over two classes, each is set against the rest and weighted by its fraction."""

    code: int
    needs_two_classes = True

    def prepare(self, table: ScoredTable) -> Measure:
        fractions = table.labels.class_fractions()
        if np.count_nonzero(fractions) < 2:
            raise ValueError("eval_metric 'auc' or 'aucpr' needs two classes in each table that it is measured on.")
        fractions = [0.0, 1.0] if len(fractions) == 2 else fractions
        if table.labels.row_partition.collective is None:
            table.scores.expect_auc()
            return partial(self._measure, table.scores, fractions)
        # The processes sort their rows together, on the host.
        on_host = hold_on_host(table.scores.read_scores(), table.scaled_labels, table.objective)

        def measure() -> Later[float]:
            on_host.write_scores(table.scores.read_scores())
            return self._measure(on_host, fractions)

        return measure

    def _measure(self, scores: EvalScores, fractions: list[float]) -> Later[float]:
        areas = {label: scores.measure_auc(Curve(self.code, label)) for label in np.flatnonzero(fractions).tolist()}
        return lambda: math.fsum(fractions[label] * area() for label, area in areas.items())


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        MeanMetric("rmse", code=codes.SQUARED, finish=lambda average, factor: math.sqrt(average) / factor),
        MeanMetric("mae", code=codes.ABSOLUTE, finish=lambda average, factor: average / factor),
        MeanMetric("mse", code=codes.SQUARED, finish=lambda average, factor: average / factor / factor),
        Determination("r2", greater_is_better=True),
        MeanMetric("mape", code=codes.RELATIVE),
        LogError("rmsle"),
        NormalLoss("normal-nloglik"),
        MeanMetric("logloss", is_for_classes=True, uses_class_weight=True, code=codes.LOG_LOSS),
        MeanMetric("mlogloss", is_for_classes=True, uses_class_weight=True, code=codes.LOG_LOSS),
        MeanMetric("error", is_for_classes=True, code=codes.MISTAKE),
        MeanMetric("merror", is_for_classes=True, code=codes.MISTAKE),
        AucMetric("auc", is_for_classes=True, greater_is_better=True, code=AUC),
        AucMetric("aucpr", is_for_classes=True, greater_is_better=True, code=AVERAGE_PRECISION),
    )
}
