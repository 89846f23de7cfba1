"""Deciding when a fit stops."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Round(NamedTuple):
    """What a callback is given after each round. It stops the fit by returning True."""

    iteration: int  # from 0
    evals_result: dict[str, dict[str, list[float]]]  # by table and metric, up to this round


class Best:
    """The best round so far, and whether patience has run out."""

    def __init__(self, greater_is_better: bool, patience: int | None) -> None:
        self._sign, self._patience = -1 if greater_is_better else 1, patience
        self.iteration, self.score = -1, float("nan")

    def is_exhausted_by(self, iteration: int, score: float) -> bool:
        if self.iteration < 0 or self._sign * score < self._sign * self.score:
            self.iteration, self.score = iteration, score
        return self._patience is not None and iteration - self.iteration >= self._patience


def wants_stop(callbacks: Sequence[Callable[[Round], Any]], finished: Round) -> bool:
    """Every callback sees the round, also after one has asked to stop."""
    answers = [callback(finished) for callback in callbacks]
    # A logging callback may well return something else, such as the count that `write` does.
    return any(answer is True or answer is np.True_ for answer in answers)
