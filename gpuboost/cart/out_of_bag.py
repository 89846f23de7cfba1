"""Judging a forest by predicting each training row with only the trees that did not draw it."""

from typing import Any

import numpy as np
import sklearn

from gpuboost.cart.draws import Draws
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.node_values import measure_errors, name_classes, pick_classes, stack_outputs
from gpuboost.cart.training_data import CartData
from gpuboost.data.sums import mean
from gpuboost.warning import warn

_NOTABLY_FEW_DISTINCT = 0.9  # the fraction of distinct rows below which copies get a warning


def judge_out_of_bag(fitted: FittedCarts, data: CartData, draws: Draws, oob_score: Any) -> dict[str, Any]:
    """Return the forest's `oob_` attributes. If `oob_score` is a function, it replaces R² or accuracy."""
    keys = data.table.mark_duplicates(data.labels).holdout_keys
    if keys is not None and len(np.unique(keys)) < _NOTABLY_FEW_DISTINCT * len(keys):
        warn(
            "X has copies of rows, so a row that is out of bag may have a copy that is in it, and oob_score_ is "
            "too good. Drop the copies, or give them as sample_weight."
        )
    values, errors = _predict_out_of_bag(fitted, data, draws)
    is_judged = ~np.isnan(values[:, 0])
    warn_of_unjudged_rows(is_judged)
    truth, predicted, spread = data.outcome.values[is_judged], values[is_judged], data.spread(values, np.nan)
    if fitted.classes is None:
        name, metric = "oob_prediction_", sklearn.metrics.r2_score
        if truth.shape[1] == 1:
            truth, predicted, spread = truth[:, 0], predicted[:, 0], spread[:, 0]
    else:
        name, metric = "oob_decision_function_", _fraction_all_right
        spread = spread if truth.shape[1] == 1 else stack_outputs(spread, fitted.value_starts, axis=2)
        truth = name_classes(fitted.classes, truth.astype(np.intp))
        predicted = name_classes(fitted.classes, pick_classes(predicted, fitted.value_starts))
    metric = oob_score if callable(oob_score) else metric
    score = float(metric(truth, predicted)) if len(truth) else np.nan
    return {name: spread, "oob_errors_": errors, "oob_score_": score}


def _predict_out_of_bag(fitted: FittedCarts, data: CartData, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean values, or NaN if every tree drew the row, and the rows' mean error after each tree."""
    find_leaves, outcome = data.make_leaf_finder(for_held_out_rows=True), data.outcome
    totals = np.zeros((draws.n_rows, outcome.value_starts[-1]))
    n_trees, row_errors = np.zeros((2, draws.n_rows))
    errors = []
    for tree, cart in enumerate(fitted.carts):
        rows = np.flatnonzero(draws.count_rows(tree) == 0)
        totals[rows] += fitted.score_values(tree, cart)[find_leaves(cart)[rows]]
        n_trees[rows] += 1
        row_errors[rows] = measure_errors(totals[rows] / n_trees[rows, None], outcome.values[rows], outcome)
        errors.append(mean(row_errors[n_trees > 0], None) if n_trees.any() else np.nan)
    return totals / np.where(n_trees > 0, n_trees, np.nan)[:, None], np.array(errors)


def warn_of_unjudged_rows(is_judged: np.ndarray) -> None:
    if n_unjudged := np.count_nonzero(~is_judged):
        warn(
            f"{n_unjudged} of {len(is_judged)} rows were never out of bag. Their predictions are NaN, and oob_score_ "
            "leaves them out. Raise n_estimators."
        )


def _fraction_all_right(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean((truth == predicted).reshape(len(truth), -1).all(axis=1)))
