"""Cox's proportional hazards. The score is the log of a row's hazard over the baseline's."""

import math
from dataclasses import replace

import numpy as np

from gpuboost.backends.protocol import Joint, Pass
from gpuboost.data.elementwise import exp_each
from gpuboost.data.labels import Labels
from gpuboost.data.lifetimes import get_entries, order_by_entry
from gpuboost.data.target_statistics import Responses
from gpuboost.formulas.boosting import cox
from gpuboost.formulas.boosting.joint import CHUNK_ROWS
from gpuboost.formulas.runtime.floats import log
from gpuboost.objectives.base import Objective, ObjectiveChoice, Survival, register

_MAX_START = 100.0  # e**score must stay far from the ends of float64


def _order_rows(times: np.ndarray, has_event: np.ndarray) -> np.ndarray:
    """Return the rows from the latest time to the earliest. Among ties, censored rows come first, then lower rows."""
    keys = ~times.view(np.uint64) << np.uint64(1) | has_event  # no time is negative, so the sign bit is spare
    # Two of numpy's vectorised sorts are faster than one stable sort.
    rows = np.argsort(keys)
    keys = keys[rows]
    ties = np.cumsum(np.append(False, keys[1:] != keys[:-1]))
    return np.sort(ties << 32 | rows) & 0xFFFFFFFF


def _sort_by_time(labels: Labels, weights: np.ndarray) -> cox.RiskSets:
    times, has_event = labels.values[:, 0], np.isfinite(labels.values[:, 1])
    n_rows = len(times)
    rows = _order_rows(times, has_event)
    times, has_event, weights = times[rows], has_event[rows], weights[rows]
    opens_run = np.append(True, (times[1:] != times[:-1]) | ~has_event[1:] | ~has_event[:-1])
    runs, run_starts = np.cumsum(opens_run) - 1, np.flatnonzero(opens_run)
    sizes = np.diff(run_starts, append=n_rows)
    starts = run_starts[runs]
    rows, starts, stops = np.array([rows, starts, starts + sizes[runs] * has_event], np.int32)
    tie_weights = (np.bincount(runs, weights) / sizes)[runs]
    entries = get_entries(labels)
    by_entry = np.empty((3, 0), np.int32) if entries is None else _sort_by_entry(entries[rows], times)
    by_time = rows, starts, stops, weights, tie_weights
    return cox.RiskSets(n_rows, math.ceil(n_rows / CHUNK_ROWS), *by_time, int(entries is not None), *by_entry)


def _sort_by_entry(entries: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the last three arrays of `RiskSets`. The entries and the times are given by place."""
    n_missed = np.searchsorted(times[::-1], entries, "right") * (entries > 0)
    return np.array([*order_by_entry(entries, times), n_missed], np.int32)


def _plan(sets: cox.RiskSets, *later_stages: int) -> Joint:
    n_series = {cox.JOIN_RISKS: 1, cox.JOIN_HAZARDS: 2, cox.JOIN_WAITING: 1}
    entry_stages = (cox.WAITING, cox.JOIN_WAITING) if sets.has_entries else ()
    passes = [
        Pass(stage, range(n_series[stage]), sets.n_chunks)
        if stage in n_series
        else Pass(stage, range(sets.n_chunks), CHUNK_ROWS)
        for stage in (cox.RISKS, cox.JOIN_RISKS, *entry_stages, *later_stages)
    ]
    return Joint(sets, cox.find_room_size(sets), passes)


@register
class Cox(Survival):
    """Cox's loss. Its calibration is the baseline hazard: the events' times, and the cumulative hazard through each."""

    name = "cox"
    synonyms = ("survival:cox",)
    metric_name = "cox-nloglik"
    step_limit = 0.7  # as for Poisson's loss, which Cox's equals between one event and the next
    calibrated_on = "training"
    calibration_shape = (2, None)

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        objective = super().start(choice, labels)
        largest_margin = 0.0 if labels.margins is None else np.abs(labels.margins).max(initial=0)
        if (size := abs(objective.base_scores[0]) + largest_margin) > _MAX_START:
            raise ValueError(
                f"For objective='cox', base_score and base_margin are log hazard ratios, but they reach ±{size:g}."
            )
        return objective

    def check_targets(self, values: np.ndarray) -> None:
        super().check_targets(values)
        if (is_interval := (values[:, 0] < values[:, 1]) & np.isfinite(values[:, 1])).any():
            lower, upper = values[np.argmax(is_interval), :2]
            raise ValueError(
                f"objective='cox' needs the time of each event, but one lies between {lower:g} and {upper:g}. "
                'Use objective="aft".'
            )

    def plan_derivatives(self, labels: Labels, fraction: float) -> Joint:
        sets = _sort_by_time(labels, labels.small_weights)
        return _plan(sets, cox.HAZARDS, cox.JOIN_HAZARDS, cox.COX_DERIVATIVES)

    def plan_losses(self, labels: Labels) -> Joint:
        weights = np.ones(len(labels.values)) if labels.weights is None else labels.weights
        return _plan(_sort_by_time(labels, weights), cox.COX_LOSSES)

    def calibrate(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        """Return Breslow's estimate of the baseline hazard, with Efron's correction for ties."""
        sets = _sort_by_time(labels, labels.small_weights)
        risks = exp_each(scores[0, sets.rows]) * sets.weights
        totals = np.append(0, np.cumsum(risks))
        events = np.flatnonzero(sets.tie_starts < sets.tie_stops)[::-1]
        starts, stops = sets.tie_starts[events], sets.tie_stops[events]
        past = (events - starts) / (stops - starts)
        at_risk = (1 - past) * totals[stops] + past * totals[starts]
        if sets.has_entries:
            waiting = np.append(0, np.cumsum(risks[sets.places_by_entry]))[sets.n_waiting[events]]
            at_risk = np.maximum(at_risk - waiting, (1 - past) * risks[events])
        hazards = np.cumsum(sets.tie_weights[events] / at_risk)
        return np.array([labels.values[sets.rows[events], 0], hazards]).compress(events == starts, axis=1)

    def _find_baseline(self, times: np.ndarray) -> np.ndarray:
        return np.append(0, self.calibration[1])[np.searchsorted(self.calibration[0], times, "right")]

    def list_responses(self, labels: Labels) -> Responses:
        """Return each row's number of events, 0 or 1, less the number that was expected of it."""
        scores = labels.start_scores(self.base_scores)
        expected = replace(self, calibration=self.calibrate(labels, scores)).count_expected_events(labels, scores)
        return Responses([np.isfinite(labels.values[:, 1]) - expected], labels)

    def count_expected_events(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        """Return each row's cumulative hazard over the time for which it was at risk."""
        hazards = self._find_baseline(labels.values[:, 0])
        if (entries := get_entries(labels)) is not None:
            hazards -= self._find_baseline(entries) * (entries > 0)
        return hazards * exp_each(scores[0])

    def find_survival(self, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        return exp_each(-exp_each(scores)[:, None] * self._find_baseline(times))

    def find_medians(self, scores: np.ndarray) -> np.ndarray:
        times, hazards = self.calibration
        return np.append(times, np.inf)[np.searchsorted(hazards, log(2.0) / exp_each(scores))]
