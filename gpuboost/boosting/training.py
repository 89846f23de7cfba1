"""A boosting fit from top to bottom: choose the rounds, set rows aside, and run the one loop."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Best, Booster, Fitted, Journal, Rows, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE
from gpuboost.boosting.monitoring import Monitor, Round, Watch, show_round, wants_stop
from gpuboost.boosting.training_data import BOOSTERS, TrainingData, naming_eval_set
from gpuboost.data.holdout import hold_out, split_for_search

_UNJUDGED_ROUNDS = 100  # when no row can be held out


class Fold(NamedTuple):
    """The rows that one booster trains on, and those that it is measured on, by name."""

    training: Rows
    measured: dict[str, Rows]


def train(config: Config, data: TrainingData, journal: Journal | None = None) -> Fitted:
    search = None
    if config.chooses_rounds and config.patience is None:
        if data.evaluations:
            config = replace(config, patience=PATIENCE)
        else:
            n_rounds, search = _search_rounds(config, data, journal)
            config = replace(config, n_rounds=n_rounds)
    with ExitStack() as clean_up:
        backend = clean_up.enter_context(open_backend(config.device, config.n_jobs))
        fold = _make_only_fold(config, data, backend, clean_up)
        fold_set = FoldSet(Setting(config, backend, data.table, data.earlier, journal), [fold])
        fold_set.boost("Boosting")
        best = None if config.patience is None else fold_set.monitor.best
        [fitted] = fold_set.describe_fits(fold_set.n_rounds if best is None else best.iteration + 1)
    return fitted._replace(history=fold_set.monitor.history or None, best=best, search=search)


def _search_rounds(
    config: Config, data: TrainingData, journal: Journal | None
) -> tuple[int, dict[str, list[float]] | None]:
    """The number of rounds for all rows, and the held-out metrics by which it was chosen."""
    splits = split_for_search(data.labels, config.validation_fraction, config.seed)
    if not splits:
        return _UNJUDGED_ROUNDS, None
    config = replace(config, patience=PATIENCE, callbacks=())
    with open_backend(config.device, config.n_jobs) as backend:
        folds = [Fold(kept, {"test": held}) for kept, held in take_splits(data, backend, splits)]
        fold_set = FoldSet(Setting(config, backend, data.table, None, journal), folds)
        fold_set.boost("Choosing the rounds")
    # All rows bear somewhat more rounds than those that the search trained on.
    growth = math.sqrt(data.labels.n_all_rows / folds[0].training.labels.n_all_rows)
    return round((fold_set.best.iteration + 1) * growth), fold_set.monitor.history["test"]


def _make_only_fold(config: Config, data: TrainingData, backend: Backend, clean_up: ExitStack) -> Fold:
    labels = data.labels
    if config.patience is not None and not data.evaluations:
        split = hold_out(labels, config.validation_fraction, config.seed)
        [(kept, held)] = take_splits(data, backend, [split])
        return Fold(kept, {"validation": held})
    rows = Rows(data.table.place(backend, labels.kept_rows), labels)
    measured = {"training": rows} if config.measures_training and not data.evaluations else {}
    for index, (X, own) in enumerate(data.evaluations):
        with naming_eval_set(index):
            cells = data.table.place_other(backend, X, own.rows, config.n_jobs, clean_up)
        measured[f"validation_{index}"] = Rows(cells, own)
    return Fold(rows, measured)


def take_splits(data: TrainingData, backend: Backend, splits: Sequence[Sequence[np.ndarray]]) -> list[list[Rows]]:
    cells = data.table.place(backend, data.labels.kept_rows)
    return [[Rows(data.table.take(backend, cells, side), data.labels.take(side)) for side in split] for split in splits]


class FoldSet:
    """Boosters that advance round by round together. An ordinary fit is a set of one."""

    def __init__(self, setting: Setting, folds: Sequence[Fold]) -> None:
        self._setting = setting
        self._classes = folds[0].training.labels.classes
        self.boosters: list[Booster] = []
        self.watches: list[dict[str, Watch]] = []
        for fold in folds:
            booster = BOOSTERS[setting.config.booster](setting, fold.training)
            self.boosters.append(booster)
            self.watches.append(
                {name: Watch(booster, rows, setting.config.metrics) for name, rows in fold.measured.items()}
            )
        earlier_history = setting.earlier and setting.earlier.history
        self.monitor = Monitor(setting.config, self.watches, self.n_rounds, earlier_history or {})

    @property
    def n_rounds(self) -> int:
        return self.boosters[0].n_rounds

    @property
    def best(self) -> Best:
        assert self.monitor.best is not None, "no table is measured"
        return self.monitor.best

    def boost(self, title: str) -> None:
        """The training loop."""
        config = self._setting.config
        callbacks = list(config.callbacks)
        with ExitStack() as clean_up:
            if config.shows_progress:
                bar = tqdm(
                    total=config.n_rounds, initial=self.n_rounds, desc=f"{title} on {config.device}", unit="round"
                )
                callbacks.append(partial(show_round, clean_up.enter_context(bar)))
            for iteration in range(self.n_rounds, config.n_rounds):
                for booster in self.boosters:
                    booster.grow_round()
                self.monitor.record(iteration)
                is_asked_to_stop = wants_stop(callbacks, Round(iteration, self.monitor.history))
                if is_asked_to_stop or self.monitor.has_run_out_of_patience(iteration):
                    break

    def describe_fits(self, n_rounds: int) -> list[Fitted]:
        """Each fold's model, as it was after `n_rounds`."""
        config, table = self._setting.config, self._setting.table
        return [
            Fitted(
                booster=type(booster),
                model=booster.make_model(n_rounds),
                schema=table.schema,
                cuts=table.cuts,
                max_bin=config.max_bin,
                objective=replace(booster.objective, function=None),
                classes=None if self._classes is None else self._classes[0],
                seed=config.seed,
                device=config.device,
                learning_rate=config.learning_rate,
            )
            for booster in self.boosters
        ]
