"""Measuring a fit after each round, and keeping the history of its metrics."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.boosting.boosters.base import Booster, History, Rows
from gpuboost.boosting.stopping import Best, Stopper, Stopping
from gpuboost.objectives.metrics import Metric, ScoredTable


class Round(NamedTuple):
    """What a callback is given after each round. The callback stops the fit by returning True."""

    iteration: int  # counted from 0
    evals_result: History  # up to and including this round


Callback = Callable[[Round], Any]


class Watch:
    """A table whose scores one booster keeps up to date, with the history of its metrics."""

    def __init__(self, booster: Booster, rows: Rows, metrics: list[Metric], earlier: dict[str, list[float]]) -> None:
        last_values = {name: values[: booster.n_rounds][-1] for name, values in earlier.items()}
        track = partial(booster.track_scores, rows.cells)
        self.tables: dict[bool, ScoredTable] = {}  # the key says whether class_weight applies
        self.measures = {}
        for metric in metrics:
            is_weighed = metric.uses_class_weight and booster.objective.class_factors is not None
            if is_weighed not in self.tables:
                labels = booster.weigh_classes(rows.labels) if is_weighed else rows.labels
                self.tables[is_weighed] = ScoredTable(booster.objective, labels, track, booster.presenter, last_values)
            self.measures[metric.name] = metric.prepare(self.tables[is_weighed])
        self.history: dict[str, list[float]] = {name: [] for name in self.measures}

    def write_scores(self, scores: np.ndarray) -> None:
        """Overwrite the scores that the booster keeps up to date. It may run no round afterwards."""
        for table in self.tables.values():
            table.scores.write_scores(scores)

    def measure(self) -> list[tuple[list[float], Later[float]]]:
        """Queue each metric, and return its future value beside the list that the value belongs in."""
        return [(self.history[name], measure()) for name, measure in self.measures.items()]


class Monitor:
    """Records the mean of each metric over the folds. The table named `judge` decides when the fit stops.

    `watches` has, for each fold, a watch for each named table. Under a warm start, `earlier` is the first fit's
    history, and NaN stands for any of its rounds that was not measured.
    """

    def __init__(
        self,
        stopping: Stopping,
        watches: list[dict[str, Watch]],
        judge: str | None,
        n_earlier_rounds: int,
        earlier: History,
    ) -> None:
        self.watches = watches
        self._judge = judge
        self._metric_name = stopping.metrics[-1].name
        self.stopper = Stopper(stopping, n_earlier_rounds)
        unmeasured = [math.nan] * n_earlier_rounds
        self.history = {
            table: {name: earlier.get(table, {}).get(name, unmeasured)[:n_earlier_rounds] for name in watch.history}
            for table, watch in watches[0].items()
        }
        self.shown_history = copy_history(self.history)  # callbacks get this copy, as they may change it
        if n_earlier_rounds and judge is not None:  # a continued model must beat what it already was
            values = [fold[judge].measures[self._metric_name]()() for fold in watches]
            self.stopper.best = Best(n_earlier_rounds - 1, math.fsum(values) / len(values))

    @property
    def judged_values(self) -> list[float]:
        """The deciding metric on the judging table, for each round."""
        return [] if self._judge is None else self.history[self._judge][self._metric_name]

    def measure(self) -> Later[None]:
        """Queue the metrics of the round that was queued last. Calling the result records their values."""
        measured = [pair for table in self.history for fold in self.watches for pair in fold[table].measure()]
        return partial(self._record, measured)

    def _record(self, measured: list[tuple[list[float], Later[float]]]) -> None:
        for own_values, value in measured:
            own_values.append(value())
        for table, by_metric in self.history.items():
            watches = [fold[table] for fold in self.watches]
            for name, values in by_metric.items():
                values.append(math.fsum([watch.history[name][-1] for watch in watches]) / len(watches))
                self.shown_history.setdefault(table, {}).setdefault(name, []).append(values[-1])
        if self._judge is not None:
            self.stopper.record(self.judged_values)

    def measure_scores(self, scores: Sequence[np.ndarray]) -> float:
        """Return the deciding metric of the given scores, which are an array for each fold's judging table.

        They overwrite the scores that the boosters keep up to date, so no round may be run afterwards.
        """
        assert self._judge is not None
        values = []
        for fold, own in zip(self.watches, scores, strict=True):
            fold[self._judge].write_scores(own)
            values.append(fold[self._judge].measures[self._metric_name]())
        return math.fsum(value() for value in values) / len(values)


def copy_history(history: History, start: int = 0, stop: int | None = None) -> History:
    """Return a copy of the history, with only the rounds from `start` up to `stop`."""
    return {table: {name: values[start:stop] for name, values in own.items()} for table, own in history.items()}


def merge_histories(measured: History, shown: dict[Any, Any]) -> History:
    """Return the measured history, with the lists of numbers that callbacks added to their copy under new names."""
    added = keep_numbers(shown)
    return {table: added.get(table, {}) | measured.get(table, {}) for table in {**measured, **added}}


def keep_numbers(history: dict[Any, Any]) -> History:
    """Return only the lists of numbers, from a history in which a callback may have put anything."""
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
    """Show the round to every callback, and return whether any of them asks to stop."""
    answers = [callback(finished) for callback in callbacks]
    # Only True stops the fit. A logging callback may well return something else, such as the count from `write`.
    return any(answer is True or answer is np.True_ for answer in answers)


class CallbackRelay:
    """Shows the user's callbacks one fit whose rounds run elsewhere: in a blend's members, or on Dask's workers."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = callbacks
        self.shown_history: History = {}
        self.last_iteration = -1
        self.has_stopped = False

    def show(self, news: Round) -> bool:
        """Show the callbacks a round, and return whether to stop. `news` has only the values that they have not seen.

        A round that Dask replays after losing a worker is not shown again, and gets the answer that it had.
        """
        if news.iteration > self.last_iteration:
            for table, by_metric in news.evals_result.items():
                for name, values in by_metric.items():
                    self.shown_history.setdefault(table, {}).setdefault(name, []).extend(values)
            self.last_iteration = news.iteration
            self.has_stopped = wants_stop(self._callbacks, Round(news.iteration, self.shown_history))
        return self.has_stopped and news.iteration == self.last_iteration
