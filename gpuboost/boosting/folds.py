"""Boosters that advance together, each on its own rows."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import cycle
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Best, Booster, Fitted, Rows, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.doubts import list_doubts
from gpuboost.boosting.monitoring import Monitor, Round, Watch, show_round, wants_stop
from gpuboost.boosting.rounds import run_rounds
from gpuboost.boosting.training_data import BOOSTERS, TrainingData, naming_eval_set


class Fold(NamedTuple):
    """The rows that one booster trains on, and those that it is measured on, by name."""

    training: Rows
    measured: dict[str, Rows]
    judge: str | None = None  # the table that finds the best round

    @property
    def judged(self) -> Rows:
        assert self.judge is not None
        return self.measured[self.judge]


def make_only_fold(
    config: Config, data: TrainingData, judge: int | None, backend: Backend, clean_up: ExitStack
) -> Fold:
    rows = Rows(data.table.place(backend, data.labels.kept_rows), data.labels)
    measured = {"training": rows} if config.names_metrics and not data.evaluations else {}
    for index, (X, own) in enumerate(data.evaluations):
        with naming_eval_set(index):
            cells = data.table.place_other(backend, X, own.rows, config.n_jobs, clean_up)
        measured[f"validation_{index}"] = Rows(cells, own)
    return Fold(rows, measured, None if judge is None else f"validation_{judge}")


def take_splits(
    data: TrainingData, backends: Sequence[Backend], splits: Sequence[Sequence[np.ndarray]]
) -> list[list[Rows]]:
    """The rows of each split's sides. The backends take the splits in turn, as they do a FoldSet's folds."""
    placed = [(backend, data.table.place(backend, data.labels.kept_rows)) for backend in backends]
    return [
        [Rows(data.table.take(backend, cells, side), data.labels.take(side)) for side in split]
        for split, (backend, cells) in zip(splits, cycle(placed))
    ]


class FoldSet:
    """Boosters that advance round by round together. An ordinary fit is a set of one."""

    def __init__(self, setting: Setting, folds: Sequence[Fold]) -> None:
        self._setting = setting
        self.folds = folds
        self.boosters: list[Booster] = []
        self.watches: list[dict[str, Watch]] = []
        earlier = (setting.earlier and setting.earlier.history) or {}
        metrics = setting.config.metrics
        for index, fold in enumerate(folds):
            booster = BOOSTERS[setting.config.booster](setting._replace(fold=index), fold.training)
            self.boosters.append(booster)
            self.watches.append(
                {name: Watch(booster, rows, metrics, earlier.get(name, {})) for name, rows in fold.measured.items()}
            )
        self.monitor = Monitor(setting.config, self.watches, folds[0].judge, self.n_rounds, earlier)

    @property
    def n_rounds(self) -> int:
        return self.boosters[0].n_rounds

    @property
    def best(self) -> Best:
        assert self.monitor.best is not None, "no table is measured"
        return self.monitor.best

    def boost(self, title: str) -> None:
        """The training loop. It runs once: afterwards the boosters can score rows, but not grow."""
        config = self._setting.config
        callbacks = list(config.callbacks)
        with ExitStack() as clean_up:
            if config.shows_progress:
                devices = ", ".join(backend.name for backend in self._setting.backends)
                words = {"desc": f"{title} on {devices}", "unit": "round"}
                bar = tqdm(total=config.n_rounds, initial=self.n_rounds, file=config.progress_stream, **words)
                callbacks.append(partial(show_round, clean_up.enter_context(bar), self.monitor.history))
            for iteration in run_rounds(config, self._setting.backends, self.boosters, self.monitor):
                if wants_stop(callbacks, Round(iteration, self.monitor.shown_history)):
                    break
        for backend in self._setting.backends:
            backend.end_growths()

    def list_doubts(self) -> tuple[str, ...]:
        if self.monitor.best is None:
            return ()
        n_earlier_rounds = 0 if self._setting.earlier is None else self._setting.earlier.model.n_rounds
        return list_doubts(self._setting.config, self.monitor.judged_values, self.best, n_earlier_rounds)

    def average_calibrations(self) -> np.ndarray | None:
        """At the best round, for an objective that is calibrated on held-out rows."""
        if self.boosters[0].objective.calibrated_on != "held-out":
            return None
        calibrations = [fitted.objective.calibration for fitted in self.describe_fits(self.best.iteration + 1)]
        return reduce(np.add, calibrations) / len(calibrations)

    def describe_fits(self, n_rounds: int) -> list[Fitted]:
        """Each fold's model, as it was after `n_rounds`."""
        config, table = self._setting.config, self._setting.table
        fits = []
        for booster, (rows, measured, judge) in zip(self.boosters, self.folds, strict=True):
            model, objective = booster.make_model(n_rounds), replace(booster.objective, function=None)
            if objective.calibrated_on is not None:
                chosen = measured[judge] if judge is not None and objective.calibrated_on == "held-out" else rows
                calibration = objective.calibrate(chosen.labels, booster.score(model, chosen))
                objective = replace(objective, calibration=calibration)
            fitted = Fitted(
                booster=type(booster),
                model=booster.balance_total(model, rows) if config.balances_total else model,
                schema=table.schema,
                cuts=table.cuts,
                max_bin=config.max_bin,
                objective=objective,
                classes=None if rows.labels.classes is None else rows.labels.classes[0],
                seed=config.seed,
                device=booster.backend.name,
                learning_rate=config.learning_rate,
                has_margins=rows.labels.margins is not None,
            )
            fits.append(fitted)
        return fits
