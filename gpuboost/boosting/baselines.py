"""The baseline hazard of a Cox model after a warm start, which rests on the rows of all its fits.

At each time, the hazard is a weighted mean of the earlier baseline's and that of the new rows. The new rows' weight is
the number of them at risk, divided by the number of earlier rows that were at risk, but at most 1. So the earlier
baseline stands where the new rows were not followed, and a table that includes all earlier rows has the whole say.

Trees cannot learn that all hazards have risen or fallen, as Cox's loss only compares rows. So the earlier baseline is
first multiplied by a factor, if the new rows have more or fewer events than chance explains.
"""

import math
from dataclasses import replace

import numpy as np

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.data.labels import Labels
from gpuboost.data.lifetimes import get_entries, order_by_entry
from gpuboost.data.seen_rows import add_rows, count_effective_rows, weigh_change
from gpuboost.objectives.cox import Cox


def join_baselines(fitted: Fitted, earlier: Fitted | None, labels: Labels, scores: np.ndarray) -> Fitted:
    """Return a Cox model with the baseline of all its fits, given one whose baseline is that of these rows alone."""
    entries, seen = get_entries(labels), add_rows(None if earlier is None else earlier.seen, labels)
    span = [0.0 if entries is None else entries.min(), labels.values[:, 0].max()]
    times = np.union1d(fitted.objective.calibration[0], span)
    if earlier is None or not earlier.objective.calibration.size:  # XGBoost's interface hands on no baseline
        return fitted._replace(seen=seen._replace(at_risk=np.array([times, _count_at_risk(labels, times)])))
    record, n_new_rows = _recall_at_risk(earlier), seen.n_rows - (0 if earlier.seen is None else earlier.seen.n_rows)
    times = np.union1d(times, record[0])
    n_earlier, n_own = _look_up(record, times), _count_at_risk(labels, times)
    n_at_risk = np.maximum(n_own, n_earlier + n_own * (n_new_rows / labels.n_all_rows))
    fitted = fitted._replace(seen=seen._replace(at_risk=np.array([times, n_at_risk])))
    own_weights = np.divide(n_own, n_earlier, out=np.ones(len(times)), where=n_own < n_earlier)
    old_steps, own_steps = (_list_steps(each.objective.calibration, times) for each in (earlier, fitted))
    if (own_weights[old_steps + own_steps > 0] == 1).all():
        return fitted

    def count_events(steps: np.ndarray) -> float:
        """Return a new row's mean number of events under these hazards, while earlier rows were at risk too."""
        objective = Cox(fitted.objective.base_scores, calibration=np.array([times, np.cumsum(steps * (n_earlier > 0))]))
        return labels.mean_of(objective.count_expected_events(labels, scores))

    factor = _find_factor(count_events(own_steps), count_events(old_steps), labels)
    steps = own_weights * own_steps + (1 - own_weights) * factor * old_steps
    baseline = np.array([times, np.cumsum(steps)]).compress(steps > 0, axis=1)
    return fitted._replace(objective=replace(fitted.objective, calibration=baseline))


def _count_at_risk(labels: Labels, times: np.ndarray) -> np.ndarray:
    n_left = len(labels.values) - np.searchsorted(np.sort(labels.values[:, 0]), times)
    return n_left if (entries := get_entries(labels)) is None else n_left - order_by_entry(entries, times)[1]


def _recall_at_risk(earlier: Fitted) -> np.ndarray:
    """Return the model's record of its rows at risk. Without one, only the rows of its events' times are known."""
    times = earlier.objective.calibration[0]
    return np.array([times, np.arange(len(times), 0, -1)]) if earlier.seen is None else earlier.seen.at_risk


def _look_up(record: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the number of rows that were at risk at the next recorded time, or 0 after the last."""
    return np.append(record[1], 0.0)[np.searchsorted(record[0], times)]


def _list_steps(baseline: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the rise of a cumulative hazard up to each of these ascending times, from the time before it."""
    return np.diff(np.append(0, baseline[1])[np.searchsorted(baseline[0], times, "right")], prepend=0)


def _find_factor(found: float, expected: float, labels: Labels) -> float:
    """Return the factor on the earlier hazards, given the new rows' mean number of events and what those predict."""
    if not 0 < expected < math.inf:
        return 1.0
    # The square root of a Poisson count has a standard error of 1/2.
    change, standard_error = math.sqrt(found) - math.sqrt(expected), 0.5 / math.sqrt(count_effective_rows(labels))
    return 1 + weigh_change(None, labels, change, standard_error) * (found / expected - 1)
