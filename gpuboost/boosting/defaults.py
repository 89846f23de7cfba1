"""What "auto" means for each of a booster's parameters."""

import copy
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpuboost.collective import RowPartition
from gpuboost.data.holdout import count_classes, deal_folds, hold_out
from gpuboost.formulas.randomness import Purpose, key_for

if TYPE_CHECKING:
    from gpuboost.estimators.base import BaseGradientBoosting

Estimator = TypeVar("Estimator", bound="BaseGradientBoosting")

PATIENCE = 50
_MOST_ROUNDS = {"gbtree": 1000, "dart": 300, "gblinear": 300}  # a round of DART costs more than the one before
# More rows bear deeper trees, and make each step less noisy.
_DEPTH_AND_RATE_FROM_ROWS = {200_000: (10, 0.1), 20_000: (7, 0.07), 0: (5, 0.04)}
_LINEAR_RATE, _MOST_RATE = 0.5, 0.3
_TOTAL_STEP = 10  # the least that given rounds should add up to, at their rate
_ROW_SHARE, _COLUMN_SHARE, _LEAST_COLUMNS = 0.7, 0.3, 4
_LEAF_ROWS = 5  # keeps an outlier from having a leaf of its own; the gradients of classes have none
_N_FOLDS, _ENOUGH_HELD_ROWS = 5, 2000


def is_auto(value: Any) -> bool:
    return isinstance(value, str)


def settle(estimator: Estimator, n_rows: int, n_columns: int, n_classes: int) -> Estimator:
    """A shallow copy with a number for each "auto". For `n_estimators`, that is the most that a search may reach."""
    depth, rate = next(pair for least_rows, pair in _DEPTH_AND_RATE_FROM_ROWS.items() if n_rows >= least_rows)
    rate *= 2 if n_classes > 2 else 1  # softmax's hessian is doubled, which halves its steps
    if estimator.booster == "gblinear":
        rate = _LINEAR_RATE
    elif not is_auto(estimator.n_estimators):
        rate = min(max(_TOTAL_STEP / int(estimator.n_estimators), rate), _MOST_RATE)
    # Where columns are already limited, a node that drew among them could be left with none to split on.
    has_all_columns = (
        estimator.interaction_constraints is None and estimator.colsample_bytree == estimator.colsample_bylevel == 1
    )
    choices = {
        "n_estimators": _MOST_ROUNDS[estimator.booster],
        "learning_rate": rate,
        "max_depth": depth if not estimator.max_leaves else None,
        "min_samples_leaf": 1 if n_classes else min(max(n_rows // 100, 1), _LEAF_ROWS),
        "subsample": _ROW_SHARE if estimator.sampling_method == "uniform" else 1.0,
        "colsample_bynode": min(max(_COLUMN_SHARE, _LEAST_COLUMNS / n_columns), 1.0) if has_all_columns else 1.0,
    }
    settled = copy.copy(estimator)
    settled.__dict__.update({name: value for name, value in choices.items() if is_auto(getattr(estimator, name))})
    return settled


def split_for_search(
    n_rows: int, labels: np.ndarray | None, fraction: float, seed: int, row_partition: RowPartition
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows to train on and rows to judge by: one such pair if that judges by enough, or else some of five folds."""
    if (n_all_rows := row_partition.count(n_rows)) * fraction >= _ENOUGH_HELD_ROWS:
        return [hold_out(n_rows, labels, fraction, seed, row_partition=row_partition)]
    folds = deal_folds(n_rows, labels, _N_FOLDS, key_for(seed, Purpose.FOLDS), row_partition)
    if labels is not None:  # a model that had never seen a class would be judged by that alone
        folds[count_classes(labels.astype(np.intp), row_partition)[labels.astype(np.intp)] == 1] = _N_FOLDS
    n_wanted = min(-(-2 * _ENOUGH_HELD_ROWS * _N_FOLDS // n_all_rows), _N_FOLDS)
    sizes = row_partition.add_up(np.bincount(folds, minlength=_N_FOLDS + 1))
    usable = [fold for fold in range(n_wanted) if 0 < sizes[fold] < n_all_rows]
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in usable]
