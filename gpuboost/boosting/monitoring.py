"""Watching a fit: the history of its metrics, its best round, and the callbacks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from gpuboost.backends.later import Later
from gpuboost.boosting.booster import Best, Booster, History, Rows
from gpuboost.boosting.config import Config
from gpuboost.objectives.metrics import Metric, ScoredTable

_FLAT_FRACTION = 0.0005


class Round(NamedTuple):
    """What a callback is given after each round. It stops the fit by returning True."""

    iteration: int  # from 0
    evals_result: History  # up to this round


Callback = Callable[[Round], Any]


class Watch:
    """A table that follows one booster, and the history of its metrics."""

    def __init__(self, booster: Booster, rows: Rows, metrics: list[Metric], earlier: dict[str, list[float]]) -> None:
        last_values = {name: values[: booster.n_rounds][-1] for name, values in earlier.items()}
        follow = partial(booster.follow, rows.cells)

        self.tables: dict[bool, ScoredTable] = {}  # by whether classes are weighed

        def make_table(weighs_classes: bool) -> ScoredTable:
            if weighs_classes not in self.tables:
                labels = booster.weigh_classes(rows.labels) if weighs_classes else rows.labels
                self.tables[weighs_classes] = ScoredTable(
                    booster.objective, labels, follow, booster.presenter, last_values
                )
            return self.tables[weighs_classes]

        has_class_weight = booster.objective.class_factors is not None
        self.measures = {
            metric.name: metric.prepare(make_table(metric.follows_class_weight and has_class_weight))
            for metric in metrics
        }
        self.history: dict[str, list[float]] = {name: [] for name in self.measures}

    def measure(self) -> list[tuple[list[float], Later[float]]]:
        return [(self.history[name], measure()) for name, measure in self.measures.items()]


class Monitor:
    """The mean of each metric over the folds. Stopping follows the last metric of the table named `judge`."""

    def __init__(
        self,
        config: Config,
        watches: list[dict[str, Watch]],
        judge: str | None,
        n_earlier_rounds: int,
        earlier: History,
    ) -> None:
        """`watches` are by fold and table. NaN in the history stands for an earlier round that was not measured."""
        self._watches = watches
        self._judge = judge
        self._patience = config.patience
        self._ends_when_flat = config.ends_when_flat
        self._stopping_metric = config.metrics[-1]
        # A metric of labels may not move until the probabilities cross a half.
        self._waits_for_change = config.chooses_rounds and config.names_metrics
        self._waiting_since = n_earlier_rounds - 1
        self.best: Best | None = None
        unmeasured = [math.nan] * n_earlier_rounds
        self.history = {
            table: {name: earlier.get(table, {}).get(name, unmeasured)[:n_earlier_rounds] for name in watch.history}
            for table, watch in watches[0].items()
        }
        self.shown_history = copy_history(self.history)  # a callback may change it
        if n_earlier_rounds and judge is not None:  # a continued model must beat what it already was
            self.best = Best(n_earlier_rounds - 1, watches[0][judge].measures[self._stopping_metric.name]()())

    @property
    def judged_values(self) -> list[float]:
        return [] if self._judge is None else self.history[self._judge][self._stopping_metric.name]

    def measure(self, iteration: int) -> Later[None]:
        """Start on a round that has just been queued. The result records it."""
        measured = [pair for table in self.history for fold in self._watches for pair in fold[table].measure()]
        return partial(self._record, iteration, measured)

    def _record(self, iteration: int, measured: list[tuple[list[float], Later[float]]]) -> None:
        for own_values, value in measured:
            own_values.append(value())
        for table, by_metric in self.history.items():
            watches = [fold[table] for fold in self._watches]
            for name, values in by_metric.items():
                values.append(math.fsum([watch.history[name][-1] for watch in watches]) / len(watches))
                self.shown_history.setdefault(table, {}).setdefault(name, []).append(values[-1])
        if self._judge is not None:
            score = self.judged_values[-1]
            sign = -1 if self._stopping_metric.greater_is_better else 1
            if self.best is None or sign * score < sign * self.best.score:
                self.best = Best(iteration, score)
                if not (self._ends_when_flat and self._is_flat()):
                    self._waiting_since = iteration
            self._waits_for_change &= score == self.judged_values[0]
            if self._waits_for_change:
                self._waiting_since = iteration

    def _is_flat(self) -> bool:
        """Whether the rounds since the last notable gain add up to next to none. A metric's zero may be arbitrary."""
        values = self.judged_values
        size = min(abs(values[-1]), abs(values[-1] - values[0]))
        return self._waiting_since >= 0 and abs(values[-1] - values[self._waiting_since]) < _FLAT_FRACTION * size

    def judge_scores(self, scores: Sequence[np.ndarray]) -> float:
        """The stopping metric of other scores, by fold. They replace the boosters' own, so the rounds must be over."""
        assert self._judge is not None
        values = []
        for fold, own in zip(self._watches, scores, strict=True):
            for table in fold[self._judge].tables.values():
                table.scores.write_scores(own)
            values.append(fold[self._judge].measures[self._stopping_metric.name]())
        return math.fsum(value() for value in values) / len(values)

    def collect_history(self) -> History:
        """With any lists of numbers that callbacks added under names of their own."""
        return merge_histories(self.history, keep_numbers(self.shown_history))

    def bound_rounds(self, n_rounds: int) -> int:
        """How many of them there is patience for, unless a better one comes."""
        return n_rounds if self._patience is None else min(self._waiting_since + 1 + self._patience, n_rounds)


def copy_history(history: History) -> History:
    return {table: {name: values[:] for name, values in by_metric.items()} for table, by_metric in history.items()}


def merge_histories(measured: History, added: History) -> History:
    return {table: added.get(table, {}) | measured.get(table, {}) for table in {**measured, **added}}


def keep_numbers(history: dict[Any, Any]) -> History:
    """The lists of numbers in a history that a callback may have put anything in."""
    return {
        str(table): {
            str(name): list(map(float, values))
            for name, values in by_metric.items()
            if isinstance(values, list) and values and all(isinstance(value, float | Real) for value in values)
        }
        for table, by_metric in history.items()
        if isinstance(by_metric, dict)
    }


def wants_stop(callbacks: Sequence[Callback], finished: Round) -> bool:
    """Every callback sees the round, also after one has asked to stop."""
    answers = [callback(finished) for callback in callbacks]
    # A logging callback may well return something else, such as the count that `write` does.
    return any(answer is True or answer is np.True_ for answer in answers)


def show_round(bar: tqdm, history: History, finished: Round) -> None:
    for table, by_metric in list(history.items())[-1:]:
        bar.set_postfix({f"{table} {name}": values[-1] for name, values in by_metric.items()}, refresh=False)
    bar.update()
