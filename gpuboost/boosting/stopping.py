"""When a fit stops adding rounds, and which of its rounds is the best."""

from typing import NamedTuple

from gpuboost.objectives.metrics import Metric

_FLAT_FRACTION = 0.0005


class Stopping(NamedTuple):
    """The rule that ends a fit."""

    n_rounds: int  # the fit never goes beyond this many
    metrics: list[Metric]  # all are recorded, and the last one decides
    patience: int | None = None  # the fit stops after this many rounds without an improvement
    ends_when_flat: bool = False  # whether a negligible improvement counts as none
    is_automatic: bool = False  # whether n_estimators is "auto", so that `n_rounds` is only a safety limit
    has_named_metrics: bool = False  # whether the user gave eval_metric
    least_rounds: int = 0  # the best round is chosen from this many on, because other rows have shown a need for them

    def as_loss(self, value: float) -> float:
        """Return a value of the deciding metric with the sign that makes lower better."""
        return -value if self.metrics[-1].greater_is_better else value

    def fixed_at(self, n_rounds: int) -> "Stopping":
        """Return the rule that runs exactly this many rounds, and records the same metrics."""
        return Stopping(n_rounds, self.metrics, has_named_metrics=self.has_named_metrics)


class Best(NamedTuple):
    iteration: int
    value: float  # of the deciding metric


class Stopper:
    """Takes in the deciding metric of each round, to find the best round and the round at which to stop."""

    def __init__(self, stopping: Stopping, n_earlier_rounds: int) -> None:
        self._stopping = stopping
        self._patience_start = n_earlier_rounds - 1  # the round from which patience is counted
        # Accuracy may be constant at first. So with automatic rounds, patience waits until a named metric has changed.
        self._waits_for_change = stopping.is_automatic and stopping.has_named_metrics
        self.best: Best | None = None

    @property
    def round_limit(self) -> int:
        """The number of rounds at which the fit ends, unless the metric improves before then."""
        n_rounds, patience = self._stopping.n_rounds, self._stopping.patience
        return n_rounds if patience is None else min(self._patience_start + 1 + patience, n_rounds)

    def record(self, values: list[float]) -> None:
        """Take note of a new round. `values` holds the deciding metric for every round up to it."""
        iteration, value, as_loss = len(values) - 1, values[-1], self._stopping.as_loss
        if iteration < self._stopping.least_rounds:
            self.best, self._patience_start = Best(iteration, value), iteration
        elif self.best is None or as_loss(value) < as_loss(self.best.value):
            self.best = Best(iteration, value)
            if not (self._stopping.ends_when_flat and self._is_flat(values)):
                self._patience_start = iteration
        self._waits_for_change &= value == values[0]
        if self._waits_for_change:
            self._patience_start = iteration

    def _is_flat(self, values: list[float]) -> bool:
        """Whether the metric has hardly moved since the last round that counted as an improvement."""
        # A custom objective's metric is only a change, and a small part of that may be much of the loss that is left.
        if not self._stopping.metrics[-1].has_own_size:
            return False
        # A metric's zero may be arbitrary, so its change since the first round is used as the scale if that is less.
        scale = min(abs(values[-1]), abs(values[-1] - values[0]))
        return self._patience_start >= 0 and abs(values[-1] - values[self._patience_start]) < _FLAT_FRACTION * scale
