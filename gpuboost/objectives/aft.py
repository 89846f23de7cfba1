"""The accelerated failure time loss: log(time) = -score + scale * noise."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.protocol import Joint, Pass
from gpuboost.data.elementwise import exp_each, log_each
from gpuboost.data.labels import Labels
from gpuboost.data.lifetimes import get_entries
from gpuboost.data.sums import mean
from gpuboost.data.target_statistics import Responses
from gpuboost.formulas.boosting import aft, noises
from gpuboost.formulas.boosting.joint import CHUNK_ROWS
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.floats import exp, log
from gpuboost.formulas.runtime.pointers import Float64Array
from gpuboost.objectives.base import Objective, ObjectiveChoice, Survival, read_base_value, register

_NOISES = {"normal": noises.NORMAL_NOISE, "logistic": noises.LOGISTIC_NOISE, "extreme": noises.EXTREME_NOISE}
_SAMPLE_ROWS = 1 << 14  # the start is found on a sample of this size, as the rounds then correct it
_SHIFT_ROWS = 1 << 17  # no round corrects the final shift, so its sample is larger
_MAX_STEPS = 200
_START_TOLERANCE, _SCALE_TOLERANCE = 1e-7, 1e-5


def _take_logs(labels: Labels) -> np.ndarray:
    """Return the logs of the bounds, as [lower, upper][row]. An upper bound of 0 becomes the least positive time."""
    bounds = labels.values[:, :2]
    lowers, uppers = bounds.T
    earliest = bounds.min(where=bounds > 0, initial=np.inf)
    return log_each(np.array([lowers, np.where(uppers > 0, uppers, earliest)]))


@register
class Aft(Survival):
    """The accelerated failure time loss. Its parameter is the kind of noise, and its calibration the noise's scale."""

    name = "aft"
    synonyms = ("survival:aft",)
    option = "aft_distribution"
    has_parameters = True
    metric_name = "aft-nloglik"
    calibrated_on = "held-out"
    calibration_shape = (1, 1)

    @property
    def scale(self) -> float:
        return float(self.calibration[0, 0])

    @property
    def _noise(self) -> int:
        return int(self.parameters[0])

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        objective = cls(np.zeros(1), (float(_NOISES[choice.option or "normal"]),), calibration=np.ones((1, 1)))
        sample = labels.take(np.arange(0, len(labels.values), len(labels.values) // _SAMPLE_ROWS + 1))
        offsets = sample.start_scores(np.zeros(1))[0]
        logs = _take_logs(sample) + offsets
        if choice.base_score is not None:
            base = read_base_value(choice.base_score)
        else:
            base = -mean(logs[np.isfinite(logs)], None) if np.isfinite(logs).any() else 0.0
        base, scale = objective._fit_base(sample, offsets, base, _START_TOLERANCE, choice.base_score is not None)
        return replace(objective, base_scores=np.array([base]), calibration=np.array([[scale]]))

    def _fit_base(
        self, labels: Labels, offsets: np.ndarray, base: float, tolerance: float, is_fixed: bool = False
    ) -> tuple[float, float]:
        """Return the best number to add to the offsets, and the scale. Newton's method steps each in turn."""
        scores, pairs = np.empty(len(offsets)), np.empty((len(offsets), 2), np.float32)
        joint = self.plan_derivatives(labels, 1.0)
        passes = CpuBackend(1).bind_passes(joint, scores, pairs, 0)
        for _ in range(_MAX_STEPS):
            scores[:], log_scale = offsets + base, aft.log_scale_of(joint.table, passes.room)
            passes(0)
            step = 0.0 if is_fixed else mean(pairs[:, 0], None) / mean(pairs[:, 1], None)
            base -= min(max(step, -1.0), 1.0)
            if max(abs(step), abs(aft.log_scale_of(joint.table, passes.room) - log_scale)) < tolerance:
                break
        return base, exp(log_scale)

    def misses_centre(self, labels: Labels) -> bool:
        """With delayed entry, shorter lives with a larger scale explain the rows almost as well as the true ones.

        The start, which knows nothing of X, errs in that direction, and the rounds correct it only slowly.
        """
        return get_entries(labels) is not None

    def find_shift(self, labels: Labels, scores: np.ndarray) -> float:
        rows = np.arange(0, len(labels.values), len(labels.values) // _SHIFT_ROWS + 1)
        return self._fit_base(labels.take(rows), scores[0, rows], 0.0, _SCALE_TOLERANCE)[0]

    def count_evidence(self, labels: Labels) -> float:
        """Count only the rows that have an event."""
        return super().count_evidence(labels) * labels.mean_of(np.isfinite(labels.values[:, 1]).astype(np.float64))

    def continuing(self, earlier: Objective) -> Self:
        return replace(super().continuing(earlier), calibration=earlier.calibration)

    def check_training(self, labels: Labels) -> None:
        if not labels.values[:, 0].any():
            raise ValueError("objective='aft' needs some row that is known to have lasted longer than 0.")

    def _plan(self, labels: Labels, stage: int, n_repeats: int) -> Joint:
        n_rows = len(labels.values)
        sum_scale = 2.0 ** (min(61 - n_rows.bit_length(), 49) - 2 * aft.SCALE_GRADIENT_BITS)
        entries = get_entries(labels)
        log_entries = np.empty(0) if entries is None else log_each(entries)
        log_lowers, log_uppers = _take_logs(labels)
        by_row = log_lowers, log_uppers, labels.small_weights, int(entries is not None), log_entries
        table = aft.Lifetimes(n_rows, self._noise, float(log(self.scale)), sum_scale, *by_row)
        over_rows = Pass(stage, range(math.ceil(n_rows / CHUNK_ROWS)), CHUNK_ROWS)
        return Joint(table, aft.AFT_ROOM, [over_rows, Pass(aft.STEP_SCALE, range(1), 1)] * n_repeats)

    def plan_derivatives(self, labels: Labels, fraction: float) -> Joint:
        return self._plan(labels, aft.AFT_DERIVATIVES, 1)

    def plan_losses(self, labels: Labels) -> Joint:
        """Plan the losses at a scale fitted to this table. The smaller training scale would end a search too soon."""
        return self._plan(labels, aft.AFT_LOSSES, 2)

    def calibrate(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        joint = self._plan(labels, aft.AFT_LOSSES, 1)
        passes = CpuBackend(1).bind_passes(joint, scores[0], 0, np.empty(scores.shape[1]))
        for _ in range(_MAX_STEPS):
            log_scale = aft.log_scale_of(joint.table, passes.room)
            passes(0)
            if abs(aft.log_scale_of(joint.table, passes.room) - log_scale) < _SCALE_TOLERANCE:
                break
        return np.array([[exp(log_scale)]])

    def list_responses(self, labels: Labels) -> Responses:
        """Return each row's negative gradient in the first round."""
        scores, pairs = labels.start_scores(self.base_scores)[0], np.empty((len(labels.values), 2), np.float32)
        CpuBackend(1).bind_passes(self.plan_derivatives(labels._replace(weights=None), 1.0), scores, pairs, 0)(0)
        return Responses([-pairs[:, 0].astype(np.float64)], labels)

    def find_survival(self, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        cells = (scores[:, None] + log_each(times)) / self.scale
        _replace_by_tails(self._noise, cells.reshape(-1))
        return cells

    def find_medians(self, scores: np.ndarray) -> np.ndarray:
        median_noise = log(log(2.0)) if self._noise == noises.EXTREME_NOISE else 0.0
        return exp_each(self.scale * median_noise - scores)


@entry_point
def _replace_by_tails(noise: int, cells: Float64Array) -> None:
    """Replace each cell by the probability that the noise exceeds it."""
    for index in range(len(cells)):
        z = cells[index]
        cells[index] = 0.0 if z == np.inf else 1.0 if z == -np.inf else exp(noises.log_tail(noise, z, True))
