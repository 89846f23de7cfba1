"""A boosting fit from top to bottom: choose the rounds, set rows aside, and run the one loop."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Booster, Fitted, Journal, Member, Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import PATIENCE, configure_refit, list_open_settings
from gpuboost.boosting.folds import Fold, FoldSet, make_only_fold, take_splits
from gpuboost.boosting.search import Search, choose_columns, search, suit_metrics
from gpuboost.boosting.training_data import TrainingData, naming_eval_set
from gpuboost.data.holdout import split_for_stopping
from gpuboost.data.target_statistics import list_crowded_columns


def train(config: Config, data: TrainingData, journal: Journal | None = None) -> Fitted:
    with training(config, data, journal) as (fitted, _, _):
        return fitted


@contextmanager
def training(
    config: Config, data: TrainingData, journal: Journal | None = None
) -> Iterator[tuple[Fitted, Booster, Backend]]:
    """Within the block, the booster can still score other rows."""
    doubts: list[str] = []
    judge, is_chosen = find_judge(config, data, doubts), config.chooses_rounds
    holds_out = judge is None and (config.chooses_rounds or config.patience is not None)
    if (holds_out and config.holdout.method == "random") or uses_statistics(config, data):
        data = data._replace(labels=data.table.key_copies(data.labels))
    found, split = Search(config), None
    if holds_out and config.patience is None:  # the default: search for the rounds, then fit to all rows
        found = search(config, data, journal)
        config = configure_refit(found.config) if found.trees else found.config
    elif holds_out:  # the user's early stopping, with no eval_set
        split = split_for_stopping(data.labels, config.holdout, config.seed)
        config = suit_metrics(config, data, split, doubts)
    elif config.chooses_rounds:  # by an eval_set
        config = replace(config, patience=config.patience or PATIENCE)
    with ExitStack() as clean_up:
        backend = clean_up.enter_context(open_backend(config.device, config.n_jobs))
        if split is None:
            fold = make_only_fold(config, data, judge, backend, clean_up)
        else:
            [(kept, held)] = take_splits(data, [backend], [split])
            fold = Fold(kept, {"validation": held}, "validation")
        if fold.judge is not None and config.chooses_rounds:
            config = choose_columns(config, data, fold, journal)
        fold_set = FoldSet(Setting(config, [backend], data.table, data.earlier, journal, found.trees), [fold])
        fold_set.boost("Refitting the leaves" if found.trees else "Boosting")
        best = fold_set.monitor.best
        n_rounds = fold_set.n_rounds if best is None else best.iteration + 1
        [fitted] = fold_set.describe_fits(n_rounds)
        fitted = fitted if found.calibration is None else fitted.calibrated(found.calibration)
        settings = list_open_settings(found.config if found.trees else config)
        fitted = fitted._replace(
            history=fold_set.monitor.collect_history() or None,
            best=best,
            search=found.history,
            doubts=(*doubts, *found.doubts, *fold_set.list_doubts()),
            members=(Member(1.0, n_rounds, False, settings),) if is_chosen else (),
        )
        yield fitted, fold_set.boosters[0], backend


def uses_statistics(config: Config, data: TrainingData) -> bool:
    crowded = list_crowded_columns(data.table.cuts, data.table.schema.is_categorical)
    return config.uses_target_statistics and bool(crowded)


def find_judge(config: Config, data: TrainingData, doubts: list[str]) -> int | None:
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
