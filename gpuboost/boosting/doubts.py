"""Doubts: warnings that a fit collects, and emits at its end. Most say that its rounds were badly chosen."""

from collections.abc import Iterable

from gpuboost.boosting.stopping import Best, Stopping
from gpuboost.warning import warn

_EARLY_ROUNDS = 3  # a metric of unknown direction is doubted if its best round is among this many first ones
_LEAST_WORSE_ROUNDS = 5  # an early best round is doubted only after this many worse ones, or the whole patience
# The last tenth of the rounds matters if it improved the metric by these fractions of its value and of all its change.
_NOTABLE_OF_VALUE = 0.01
_NOTABLE_OF_CHANGE = 0.001
_CERTAIN_LOG_LOSS = 0.15  # log loss below this fraction of its first value may fall for ever, to no purpose


def list_doubts(
    stopping: Stopping, rate: float, values: list[float], best: Best, n_earlier_rounds: int
) -> tuple[str, ...]:
    """Return at most one warning, for the first sign of badly chosen rounds. `values` are the deciding metric's."""
    metric = stopping.metrics[-1]
    if best.iteration < n_earlier_rounds < len(values):
        return (
            f"No new round improved {metric.name}, so this warm start added no tree. To add rounds all the same, give "
            "n_estimators a number, and leave early_stopping_rounds out.",
        )
    n_later_rounds = len(values) - 1 - best.iteration
    has_got_worse = n_later_rounds >= min(stopping.patience or _LEAST_WORSE_ROUNDS, _LEAST_WORSE_ROUNDS)
    if has_got_worse and not metric.has_known_direction and best.iteration < _EARLY_ROUNDS:
        return (
            f"eval_metric {metric.name} is minimised, but only rose after round {best.iteration + 1}, so the model "
            "has hardly any trees. If higher is better, set its attribute greater_is_better = True. If lower is "
            "better, set that attribute to False to silence this warning.",
        )
    if has_got_worse and stopping.has_named_metrics and best.iteration == 0:
        return (
            f"eval_metric {metric.name} was never better than after the first round, so the model has only that one. "
            "If that is not what you expect, check the metric's direction, or leave eval_metric out.",
        )
    if is_still_improving(stopping, values):
        return (
            f"The search for rounds ended at its limit of {stopping.n_rounds:,}, with {metric.name} still improving by "
            f"{_late_change(values):.3g} in the last {len(values) // 10}. For a better model, raise learning_rate "
            f"above {rate:.3g}, or give a larger n_estimators with early_stopping_rounds. But if "
            "the held-out rows have near copies among the others, as those of one person do, give groups.",
        )
    return ()


def is_still_improving(stopping: Stopping, values: list[float]) -> bool:
    """Whether a search reached its limit of rounds while the metric was still improving notably."""
    if not stopping.is_automatic or len(values) < stopping.n_rounds:
        return False
    size = abs(values[-1]) if stopping.metrics[-1].has_own_size else 0.0
    notable = max(_NOTABLE_OF_VALUE * size, _NOTABLE_OF_CHANGE * abs(values[-1] - values[0]))
    is_all_but_certain = stopping.metrics[-1].name.endswith("logloss") and values[-1] < _CERTAIN_LOG_LOSS * values[0]
    return _late_change(values) > notable and not is_all_but_certain


def _late_change(values: list[float]) -> float:
    return abs(values[-1] - values[-len(values) // 10 - 1])


def warn_of(doubts: Iterable[str]) -> None:
    """Emit the fit's warnings. On Dask, call this on the client."""
    for doubt in doubts:
        warn(doubt)
