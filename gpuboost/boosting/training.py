"""A boosting fit from top to bottom: choose the rounds, set rows aside, and run the one loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Best, Booster, Fitted, Journal, Rows, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE, configure_refit
from gpuboost.boosting.doubts import list_doubts
from gpuboost.boosting.monitoring import Monitor, Round, Watch, show_round, wants_stop
from gpuboost.boosting.rounds import run_rounds
from gpuboost.boosting.training_data import BOOSTERS, TrainingData, naming_eval_set
from gpuboost.boosting.tree_booster import TreeBooster
from gpuboost.data.holdout import Split, has_two_classes, split_for_search, split_for_stopping
from gpuboost.data.target_statistics import list_crowded_columns
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.trees.forest import Forest

_UNJUDGED_ROUNDS = 100  # when no row can be held out


class Fold(NamedTuple):
    """The rows that one booster trains on, and those that it is measured on, by name."""

    training: Rows
    measured: dict[str, Rows]
    judge: str | None = None  # the table that finds the best round


class Search(NamedTuple):
    n_rounds: int  # for all rows
    history: dict[str, list[float]] | None = None  # of the held-out metrics
    trees: Sequence[Forest] = ()  # if they are kept, and only their leaves are fitted again
    calibration: np.ndarray | None = None  # the objective's, if the held-out rows give it


def train(config: Config, data: TrainingData, journal: Journal | None = None) -> Fitted:
    with training(config, data, journal) as (fitted, _, _):
        return fitted


@contextmanager
def training(
    config: Config, data: TrainingData, journal: Journal | None = None
) -> Iterator[tuple[Fitted, Booster, Backend]]:
    """Within the block, the booster can still score other rows."""
    doubts: list[str] = []
    judge = _find_judge(config, data, doubts)
    holds_out = judge is None and (config.chooses_rounds or config.patience is not None)
    if (holds_out and config.holdout.method == "random") or uses_statistics(config, data):
        data = data._replace(labels=data.table.key_copies(data.labels))
    search = split = calibration = None
    given_trees: Sequence[Forest] = ()
    if holds_out and config.patience is None:  # the default: search for the rounds, then fit to all rows
        n_rounds, search, given_trees, calibration = _search_rounds(config, data, journal, doubts)
        config = replace(config, n_rounds=n_rounds, chooses_rounds=False)
        config = configure_refit(config, data) if given_trees else config
    elif holds_out:  # the user's early stopping, with no eval_set
        split = split_for_stopping(data.labels, config.holdout, config.seed)
        config = _suit_metrics(config, data, split, doubts)
    elif config.chooses_rounds:  # by an eval_set
        config = replace(config, patience=config.patience or PATIENCE)
    with ExitStack() as clean_up:
        backend = clean_up.enter_context(open_backend(config.device, config.n_jobs))
        if split is None:
            fold = _make_only_fold(config, data, judge, backend, clean_up)
        else:
            [(kept, held)] = take_splits(data, backend, [split])
            fold = Fold(kept, {"validation": held}, "validation")
        fold_set = FoldSet(Setting(config, backend, data.table, data.earlier, journal, given_trees), [fold])
        fold_set.boost("Refitting the leaves" if given_trees else "Boosting")
        best = fold_set.monitor.best
        [fitted] = fold_set.describe_fits(fold_set.n_rounds if best is None else best.iteration + 1)
        if calibration is not None:
            fitted = fitted._replace(objective=replace(fitted.objective, calibration=calibration))
        history = fold_set.monitor.collect_history() or None
        fitted = fitted._replace(history=history, best=best, search=search, doubts=(*doubts, *fold_set.list_doubts()))
        yield fitted, fold_set.boosters[0], backend


def uses_statistics(config: Config, data: TrainingData) -> bool:
    crowded = list_crowded_columns(data.table.cuts, data.table.schema.is_categorical)
    return config.uses_target_statistics and bool(crowded)


def _find_judge(config: Config, data: TrainingData, doubts: list[str]) -> int | None:
    """The pair of `eval_set` that finds the best round: the last that is not the training table."""
    if not config.chooses_rounds and config.patience is None:
        return None
    for index in reversed(range(len(data.evaluations))):
        if not _is_training_table(config, data, index):
            return index
    if config.patience is None or not data.evaluations:
        return None
    doubts.append(
        "eval_set holds only the training table, whose loss always falls, so early stopping cannot notice "
        "overfitting. Give it other rows, or leave eval_set out."
    )
    return len(data.evaluations) - 1


def _is_training_table(config: Config, data: TrainingData, index: int) -> bool:
    (X, own), labels, table = data.evaluations[index], data.labels, data.table
    if not all(labels.row_partition.gather(np.array_equal(own.values, labels.values))):
        return False
    with ExitStack() as clean_up, naming_eval_set(index):
        backend = clean_up.enter_context(open_backend(config.device, config.n_jobs))
        cells = table.place_other(backend, X, own.rows, config.n_jobs, clean_up)
        return all(labels.row_partition.gather(table.are_equal(backend, table.place(backend, labels.kept_rows), cells)))


def _search_rounds(config: Config, data: TrainingData, journal: Journal | None, doubts: list[str]) -> Search:
    splits = split_for_search(data.labels, config.holdout, config.seed)
    if not splits:
        if data.labels.groups is not None:
            doubts.append(f"No group can be held out, so {_UNJUDGED_ROUNDS} rounds are a guess. Give more groups.")
        return Search(_UNJUDGED_ROUNDS)
    config = replace(_suit_metrics(config, data, splits[0], doubts), patience=PATIENCE, callbacks=())
    with open_backend(config.device, config.n_jobs) as backend:
        folds = [Fold(kept, {"test": held}, "test") for kept, held in take_splits(data, backend, splits)]
        fold_set = FoldSet(Setting(config, backend, data.table, None, journal), folds)
        fold_set.boost("Choosing the rounds")
        calibration = fold_set.average_calibrations()
    doubts += fold_set.list_doubts()
    n_rounds, history, booster = fold_set.best.iteration + 1, fold_set.monitor.history["test"], fold_set.boosters[0]
    # All rows bear somewhat more rounds than those that the search trained on.
    growth = data.labels.n_all_rows * len(folds) / sum(fold.training.labels.n_all_rows for fold in folds)
    if len(folds) > 1 or not config.keeps_searched_trees:
        return Search(round(n_rounds * math.sqrt(growth)), history, (), calibration)
    assert isinstance(booster, TreeBooster)
    n_rounds = min(round(n_rounds * math.sqrt(growth / config.subsample)), booster.n_rounds)
    return Search(n_rounds, history, booster.list_trees(n_rounds), calibration)


def _suit_metrics(config: Config, data: TrainingData, split: Split, doubts: list[str]) -> Config:
    if not config.holdout.needs_two_classes or has_two_classes(data.labels, split[1]):
        return config
    metrics = read_metrics(None, data.try_objective(config.objective), follows_objective=True)
    doubts.append(
        f"The rows that can be held out are all of one class, so {metrics[-1].name} chose the rounds in place of "
        "eval_metric. Give an eval_set, or more rows of the rare class."
    )
    return replace(config, metrics=metrics, names_metrics=False)


def _make_only_fold(
    config: Config, data: TrainingData, judge: int | None, backend: Backend, clean_up: ExitStack
) -> Fold:
    rows = Rows(data.table.place(backend, data.labels.kept_rows), data.labels)
    measured = {"training": rows} if config.names_metrics and not data.evaluations else {}
    for index, (X, own) in enumerate(data.evaluations):
        with naming_eval_set(index):
            cells = data.table.place_other(backend, X, own.rows, config.n_jobs, clean_up)
        measured[f"validation_{index}"] = Rows(cells, own)
    return Fold(rows, measured, None if judge is None else f"validation_{judge}")


def take_splits(data: TrainingData, backend: Backend, splits: Sequence[Sequence[np.ndarray]]) -> list[list[Rows]]:
    cells = data.table.place(backend, data.labels.kept_rows)
    return [[Rows(data.table.take(backend, cells, side), data.labels.take(side)) for side in split] for split in splits]


class FoldSet:
    """Boosters that advance round by round together. An ordinary fit is a set of one."""

    def __init__(self, setting: Setting, folds: Sequence[Fold]) -> None:
        self._setting = setting
        self._folds = folds
        self.boosters: list[Booster] = []
        self.watches: list[dict[str, Watch]] = []
        earlier = (setting.earlier and setting.earlier.history) or {}
        metrics = setting.config.metrics
        for fold in folds:
            booster = BOOSTERS[setting.config.booster](setting, fold.training)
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
        """The training loop."""
        config = self._setting.config
        callbacks = list(config.callbacks)
        with ExitStack() as clean_up:
            if config.shows_progress:
                bar = tqdm(
                    total=config.n_rounds, initial=self.n_rounds, desc=f"{title} on {config.device}", unit="round"
                )
                callbacks.append(partial(show_round, clean_up.enter_context(bar), self.monitor.history))
            for iteration in run_rounds(config, self._setting.backend, self.boosters, self.monitor):
                if wants_stop(callbacks, Round(iteration, self.monitor.shown_history)):
                    break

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
        for booster, (rows, measured, judge) in zip(self.boosters, self._folds, strict=True):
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
                device=config.device,
                learning_rate=config.learning_rate,
                has_margins=rows.labels.margins is not None,
            )
            fits.append(fitted)
        return fits
