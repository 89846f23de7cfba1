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


class OutOfBag:
    """Finds the rows that a member of an ensemble has not seen: it drew neither them nor a duplicate of them."""

    def __init__(self, holdout_keys: np.ndarray | None) -> None:
        self._originals = None if holdout_keys is None else np.unique_inverse(holdout_keys).inverse_indices

    def list_rows(self, counts: np.ndarray) -> np.ndarray:
        """Return those rows, given how often the member drew each row."""
        if self._originals is not None:
            counts = np.bincount(self._originals, counts)[self._originals]
        return np.flatnonzero(counts == 0)

    def warn_of_unjudged_rows(self, is_judged: np.ndarray) -> None:
        if n_unjudged := np.count_nonzero(~is_judged):
            advice = "Raise n_estimators."
            if self._originals is not None:
                advice = (
                    "X has duplicate rows, and a row is out of bag only if all its copies are. Replace the copies by "
                    "one row with a sample_weight, or raise n_estimators."
                )
            warn(
                f"{n_unjudged} of {len(is_judged)} rows were never out of bag. Their predictions are NaN, and "
                f"oob_score_ leaves them out. {advice}"
            )


def judge_out_of_bag(fitted: FittedCarts, data: CartData, draws: Draws, oob_score: Any) -> dict[str, Any]:
    """Return the forest's `oob_` attributes. If `oob_score` is a function, it replaces R² or accuracy."""
    out_of_bag = OutOfBag(data.table.mark_duplicates(data.labels).holdout_keys)
    values, errors = _predict_out_of_bag(fitted, data, draws, out_of_bag)
    is_judged = ~np.isnan(values[:, 0])
    out_of_bag.warn_of_unjudged_rows(is_judged)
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


def _predict_out_of_bag(
    fitted: FittedCarts, data: CartData, draws: Draws, out_of_bag: OutOfBag
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean values, or NaN if every tree drew the row, and the rows' mean error after each tree."""
    find_leaves, outcome = data.make_leaf_finder(for_held_out_rows=True), data.outcome
    totals = np.zeros((draws.n_rows, outcome.value_starts[-1]))
    n_trees, row_errors = np.zeros((2, draws.n_rows))
    errors = []
    for tree, cart in enumerate(fitted.carts):
        rows = out_of_bag.list_rows(draws.count_rows(tree))
        totals[rows] += fitted.score_values(tree, cart)[find_leaves(cart)[rows]]
        n_trees[rows] += 1
        row_errors[rows] = measure_errors(totals[rows] / n_trees[rows, None], outcome.values[rows], outcome)
        errors.append(mean(row_errors[n_trees > 0], None) if n_trees.any() else np.nan)
    return totals / np.where(n_trees > 0, n_trees, np.nan)[:, None], np.array(errors)


def _fraction_all_right(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean((truth == predicted).reshape(len(truth), -1).all(axis=1)))
