"""Calibrating a model on rows that its trees have not seen, when no search has done so."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.boosting.boosters.base import Booster, Fitted, Rows
from gpuboost.boosting.folds import Fold, make_split_folds, place_all_rows
from gpuboost.boosting.request import Request
from gpuboost.boosting.search.periods import adds_one_time
from gpuboost.boosting.search.trials import find_round_factor
from gpuboost.data.copies import hash_targets
from gpuboost.data.holdout import split_for_search
from gpuboost.data.labels import Labels
from gpuboost.data.seen_rows import are_same_rows, bound_seen_fraction, weigh_change
from gpuboost.data.tails import sample_rows
from gpuboost.formulas.runtime.floats import log

_ENOUGH_ROWS = 100  # these measure a standard deviation with a standard error of 7%
_MOST_SHARED_FRACTION = 0.05  # rows with no error at all would then make a standard deviation 2.5% too small


def calibrate(request: Request, booster: Booster, fitted: Fitted, training: Rows, judge: Rows | None) -> Fitted:
    """Return the model calibrated on `judge` if that table is fit for it, and otherwise on folds of its own rows."""
    calibration = None if judge is None else _calibrate_on_table(booster, fitted, training, judge)
    if calibration is None and request.data.earlier is not None and adds_one_time(request):
        calibration = request.data.earlier.objective.calibration  # these rows cannot show the error of a forecast
    elif calibration is None:
        request = request.with_holdout_chosen()
        calibration = request.run_where_it_fits(lambda own: _calibrate_on_folds(own, booster, fitted.model, training))
        if calibration is not None:
            fitted = fitted._replace(held_out=fitted.held_out | {"calibration": request.holdout.record})
    if calibration is None:
        return fitted
    return fitted._replace(objective=replace(fitted.objective, calibration=calibration))


def note_optimism(booster: Booster, fitted: Fitted, labels: Labels, scores: np.ndarray) -> Fitted:
    """Return the calibrated model with a record of how much smaller its errors are on rows that it has trained on."""
    assert fitted.seen is not None
    on_training = booster.objective.calibrate(labels, scores)
    optimism = fitted.objective.calibration.item() / on_training.item()
    return fitted._replace(seen=fitted.seen._replace(optimism=max(fitted.seen.optimism, optimism)))


def _calibrate_on_table(booster: Booster, fitted: Fitted, training: Rows, table: Rows) -> np.ndarray | None:
    """Return the calibration on this table, or None if it is too small or shares rows with the training table."""
    objective = booster.objective
    if objective.count_evidence(table.labels) < min(_ENOUGH_ROWS, objective.count_evidence(training.labels)):
        return None
    scores = booster.score(fitted.model, table)
    sample = sample_rows(table.labels, _identify_rows(table.labels, scores))
    own_matches = np.isin(sample, _identify_rows(training.labels, booster.score(fitted.model, training)))
    if np.mean(training.labels.row_partition.add_up(own_matches.astype(np.int64)) > 0) > _MOST_SHARED_FRACTION:
        return None
    return objective.calibrate(table.labels, scores)


def _identify_rows(labels: Labels, scores: np.ndarray) -> np.ndarray:
    """Return a hash of each row's y and scores. Copies of a row have the same scores, so X need not be compared."""
    return hash_targets(labels.values) << 32 | hash_targets(scores.T)


def _calibrate_on_folds(request: Request, booster: Booster, model: Any, training: Rows) -> np.ndarray | None:
    """Return the calibration for the model that this booster has trained, or None if no row can be held out.

    This boosts the folds of a standard search, for the rounds that such a search would have had to find. So the result
    has the bits that the search would have given.
    """
    if request.holdout.method == "random":
        request = request.with_duplicates_marked()
    earlier, labels, n_rounds = request.data.earlier, request.data.labels, model.n_rounds
    splits = split_for_search(labels, request.holdout, request.config.seed)
    if not splits:
        return None if earlier is None else earlier.objective.calibration
    if earlier is not None and are_same_rows(earlier.seen, labels):
        earlier = None  # its trees have seen every held-out row, so the folds start afresh, as in one longer fit
    n_earlier = 0 if earlier is None else earlier.model.n_rounds
    with request.open_backends(len(splits)) as backends:
        folds = make_split_folds(request.data, backends, splits)
        n_fold_rounds = n_earlier + max(round((n_rounds - n_earlier) / find_round_factor(request, folds)), 1)
        request = request._replace(
            data=request.data._replace(earlier=earlier), stopping=request.stopping.fixed_at(n_fold_rounds)
        )
        with request.start(backends, [Fold(fold.training, {}) for fold in folds]) as trainer:  # no metric is needed
            for _ in request.show_progress(trainer, "Calibrating"):
                pass
        tables = [fold.judged for fold in folds]
        calibration = trainer.calibrate_on(tables, n_fold_rounds)
        if earlier is None:
            return calibration
        of_earlier_trees = trainer.calibrate_on(tables, n_earlier)
        spreads = [
            _find_typical_spread(each, each.make_model(n_fold_rounds), place_all_rows(request.data, each.backend))
            for each in trainer.boosters
        ]
    held = labels.take(np.unique(np.concatenate([rows for _, rows in splits])))
    found = calibration.item() * _find_optimism(earlier, held, of_earlier_trees.item())
    # New rows have larger errors than old ones, so the model learns wider spreads than a fold that held those rows out.
    found *= math.fsum(spreads) / len(spreads) / _find_typical_spread(booster, model, training)
    before = carry_calibration(earlier, booster, model, training)
    n_rows = earlier.objective.count_evidence(held)
    # The log of a standard deviation that is measured on n rows has a variance of 1 / 2n.
    weight = weigh_change(earlier.seen, labels, log(found / before.item()), 1 / math.sqrt(2 * n_rows or 1))
    return before + weight * (found - before)


def carry_calibration(earlier: Fitted, booster: Booster, model: Any, rows: Rows) -> np.ndarray:
    """Return the calibration that gives a warm start's rows the typical spread that the earlier fit gave them.

    It differs from the earlier calibration, because new trees may widen or narrow all spreads alike.
    """
    earlier_spread = _find_typical_spread(booster, booster.make_model(earlier.model.n_rounds), rows)
    return earlier.objective.calibration * (earlier_spread / _find_typical_spread(booster, model, rows))


def _find_typical_spread(booster: Booster, model: Any, rows: Rows) -> float:
    return booster.objective.find_typical_spread(rows.labels, booster.score(model, rows))


def _find_optimism(earlier: Fitted, labels: Labels, found: float) -> float:
    """Return the factor by which the errors on a warm start's held-out rows understate those on new rows.

    They do so because the earlier trees may have trained on some of them. `found` is the calibration of those trees on
    these rows. If the noise has not changed, the factor is their own calibration divided by that. But the noise may
    have changed, so the factor must also agree with the fraction of the rows that the trees can have seen.
    """
    seen = earlier.seen
    seen_variance = 0.0 if seen is None else 1 / (seen.optimism * seen.optimism)  # that of a new row's error is 1
    variances = (1 - fraction * (1 - seen_variance) for fraction in bound_seen_fraction(seen, labels))
    least, most = (1 / math.sqrt(variance) if variance > 0 else math.inf for variance in variances)
    return min(max(earlier.objective.calibration.item() / found, least if least < math.inf else 1.0), most)
