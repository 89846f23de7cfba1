"""Signs, in a fit's metrics, that its rounds were badly chosen."""

from collections.abc import Iterable

from gpuboost.boosting.booster import Best
from gpuboost.boosting.config import Config
from gpuboost.warning import warn

_EARLY_ROUNDS = 3
_LEAST_WORSE_ROUNDS = 5
# The last tenth of the rounds matters if it improved the metric by these fractions of its value and of all its change.
_NOTABLE_OF_VALUE = 0.01
_NOTABLE_OF_CHANGE = 0.001
_CERTAIN_LOG_LOSS = 0.15  # of its first value. For classes that can be told apart, it falls for ever


def list_doubts(config: Config, values: list[float], best: Best, n_earlier_rounds: int) -> tuple[str, ...]:
    """`values` are those of the metric that chose the rounds, from the first round on."""
    metric = config.metrics[-1]
    if best.iteration < n_earlier_rounds < len(values):
        return (
            f"No new round improved {metric.name}, so this warm start added no tree. If the rows are new, fit anew on "
            "all rows, or leave early_stopping_rounds out.",
        )
    has_got_worse = len(values) - 1 - best.iteration >= min(config.patience or _LEAST_WORSE_ROUNDS, _LEAST_WORSE_ROUNDS)
    if has_got_worse and not metric.has_known_direction and best.iteration < _EARLY_ROUNDS:
        return (
            f"eval_metric {metric.name} is minimised, but only rose after round {best.iteration + 1}, so the model "
            "has hardly any trees. If higher is better, set its attribute greater_is_better = True, or else to False.",
        )
    if has_got_worse and config.names_metrics and best.iteration == 0:
        return (
            f"eval_metric {metric.name} was never better than after the first round, so the model has only that one. "
            "If that is not what you expect, check the metric's direction, or leave eval_metric out.",
        )
    if is_still_improving(config, values):
        return (
            f"The search for rounds ended at its limit of {config.n_rounds:,}, with {metric.name} still improving by "
            f"{_late_change(values):.3g} in the last {len(values) // 10}. For a better model, raise learning_rate "
            f"above {config.learning_rate:.3g}, or give a larger n_estimators with early_stopping_rounds. But if "
            "the held-out rows have near copies among the others, as those of one person do, give groups.",
        )
    return ()


def is_still_improving(config: Config, values: list[float]) -> bool:
    """Whether a search was cut short by its limit."""
    if not config.chooses_rounds or len(values) < config.n_rounds:
        return False
    notable = max(_NOTABLE_OF_VALUE * abs(values[-1]), _NOTABLE_OF_CHANGE * abs(values[-1] - values[0]))
    is_all_but_certain = config.metrics[-1].name.endswith("logloss") and values[-1] < _CERTAIN_LOG_LOSS * values[0]
    return _late_change(values) > notable and not is_all_but_certain


def _late_change(values: list[float]) -> float:
    return abs(values[-1] - values[-len(values) // 10 - 1])


def warn_of(doubts: Iterable[str]) -> None:
    """In the caller's process, which a Dask worker is not."""
    for doubt in doubts:
        warn(doubt)
