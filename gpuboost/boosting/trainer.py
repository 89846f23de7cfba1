"""The training loop, which every kind of boosting fit drives one round at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import cycle
from typing import Any, Self

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.baselines import join_baselines
from gpuboost.boosting.boosters.base import Booster, Fitted, Rows, Setup
from gpuboost.boosting.boosters.dart import DartBooster
from gpuboost.boosting.boosters.linear import LinearBooster
from gpuboost.boosting.boosters.trees import TreeBooster
from gpuboost.boosting.doubts import list_doubts
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.monitoring import Monitor, Round, Watch
from gpuboost.boosting.queueing import run_rounds
from gpuboost.boosting.stopping import Best, Stopping

Scores = Sequence[np.ndarray]  # for each fold, the scores of its judging table as [score][row]
_BOOSTERS: dict[str, type[Booster]] = {kind.name: kind for kind in (TreeBooster, DartBooster, LinearBooster)}


class Trainer:
    """A booster for each fold, all of which advance together. Iterating over it yields each finished round.

        with Trainer(setup, stopping, backends, folds) as trainer:
            for finished in trainer:
                ...  # break at any time, or ask for trainer.make_fitted(trainer.n_rounds)

    The backends take the folds in turn. Leaving the block frees the memory that growing trees takes on them. The
    boosters can still give models and score rows until the caller closes the backends.
    """

    def __init__(self, setup: Setup, stopping: Stopping, backends: Sequence[Backend], folds: Sequence[Fold]) -> None:
        self._setup = setup
        self.stopping = stopping
        self.backends = backends
        self.folds = folds
        self.boosters = []
        watches = []
        earlier = (setup.earlier and setup.earlier.history) or {}
        for fold, backend in zip(folds, cycle(backends)):
            own = setup._replace(schema=fold.schema)
            booster = _BOOSTERS[setup.config.booster](own, fold.training, backend, backends[0])
            self.boosters.append(booster)
            tables, metrics = fold.measured.items(), stopping.metrics
            watches.append({name: Watch(booster, rows, metrics, earlier.get(name, {})) for name, rows in tables})
        self._n_earlier_rounds = self.n_rounds
        self.monitor = Monitor(stopping, watches, folds[0].judge, self.n_rounds, earlier)
        self._rounds = run_rounds(stopping, backends, self.boosters, self.monitor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *details: Any) -> None:
        self._rounds = iter(())  # drops the rounds that are queued but not finished
        if error_type is None:  # after an error the device may be unusable, and closing the backends frees it all
            for backend in self.backends:
                backend.planner.end_growths()

    def __iter__(self) -> Iterator[Round]:
        """Go on from the last finished round, until the stopping rule ends the fit."""
        return (Round(self.n_rounds - 1, self.monitor.shown_history) for _ in self._rounds)

    @property
    def n_rounds(self) -> int:
        """The number of finished rounds, with those of the fit that a warm start continues."""
        return self.boosters[0].n_rounds

    @property
    def best(self) -> Best:
        """The best round so far. Only folds that have a judging table have one."""
        assert self.monitor.stopper.best is not None
        return self.monitor.stopper.best

    def list_doubts(self) -> tuple[str, ...]:
        """Return a warning if the number of rounds seems to be badly chosen, or else an empty tuple."""
        if self.folds[0].judge is None:
            return ()
        rate = self._setup.config.learning_rate
        return list_doubts(self.stopping, rate, self.monitor.judged_values, self.best, self._n_earlier_rounds)

    def score_judged_rows(self, n_rounds: int) -> Scores:
        """Return the scores that each fold's model of `n_rounds` rounds gives to that fold's judging table."""
        return self._score([fold.judged for fold in self.folds], n_rounds)

    def calibrate(self, scores: Scores) -> np.ndarray:
        """Return the objective's calibration for these scores of the judging tables, averaged over the folds."""
        return self._average_calibrations([fold.judged for fold in self.folds], scores)

    def calibrate_on(self, tables: Sequence[Rows], n_rounds: int) -> np.ndarray:
        """Return the mean calibration of the models of `n_rounds` rounds, on a table for each fold."""
        return self._average_calibrations(tables, self._score(tables, n_rounds))

    def _score(self, tables: Sequence[Rows], n_rounds: int) -> Scores:
        return [
            booster.score(booster.centre(booster.make_model(n_rounds), fold.training), rows)
            for booster, fold, rows in zip(self.boosters, self.folds, tables, strict=True)
        ]

    def _average_calibrations(self, tables: Sequence[Rows], scores: Scores) -> np.ndarray:
        parts = zip(self.boosters, tables, scores, strict=True)
        calibrations = [booster.objective.calibrate(rows.labels, own) for booster, rows, own in parts]
        return reduce(np.add, calibrations) / len(calibrations)

    def make_fitted(self, n_rounds: int) -> list[Fitted]:
        """Return each fold's model as it was after `n_rounds`, which must all be finished."""
        config, fits = self._setup.config, []
        for booster, (rows, measured, judge, _) in zip(self.boosters, self.folds, strict=True):
            fitted = Fitted(
                booster=booster.name,
                model=booster.make_model(n_rounds),
                schema=booster.schema,
                cuts=booster.cuts,
                max_bin=config.max_bin,
                objective=replace(booster.objective, function=None),
                classes=None if rows.labels.classes is None else rows.labels.classes[0],
                seed=config.seed,
                device=booster.backend.name,
                learning_rate=config.learning_rate,
                has_margins=rows.labels.margins is not None and booster.schema.exposure is None,
            )
            fitted = booster.finish(fitted, rows, config.balances_total)
            if (objective := fitted.objective).calibrated_on is not None:
                chosen = measured[judge] if judge is not None and objective.calibrated_on == "held-out" else rows
                scores = booster.score(fitted.model, chosen)
                calibration = objective.calibrate(chosen.labels, scores)
                fitted = fitted._replace(objective=replace(objective, calibration=calibration))
                if objective.calibrated_on == "training":
                    fitted = join_baselines(fitted, self._setup.earlier, rows.labels, scores)
            fits.append(fitted)
        return fits
