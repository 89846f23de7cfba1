"""Calibrating a model on held-out rows when no search has done so, as when the user gives the rounds."""

import numpy as np

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.request import Request
from gpuboost.boosting.search.trials import find_round_factor
from gpuboost.data.holdout import split_for_search
from gpuboost.objectives.base import make_objective


def calibrate_on_folds(request: Request, n_rounds: int) -> np.ndarray | None:
    """Return the calibration for a model of `n_rounds` rounds, or None if no row can be held out.

    This boosts the folds of a standard search, for the rounds that such a search would have had to find. So the result
    has the bits that the search would have given.
    """
    if request.holdout.method == "random":
        request = request.with_duplicates_marked()
    splits = split_for_search(request.data.labels, request.holdout, request.config.seed)
    if not splits:
        return None
    earlier = request.data.earlier
    if earlier is not None and _has_same_targets(request, earlier):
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
        calibration = trainer.calibrate_on([fold.judged for fold in folds], n_fold_rounds)
    # The earlier trees may have seen some of the held-out rows, whose errors are then too small.
    return calibration if earlier is None else np.maximum(calibration, earlier.objective.calibration)


def _has_same_targets(request: Request, earlier: Fitted) -> bool:
    """Whether a warm start has the first fit's y. A model keeps no rows, so this compares what was computed from y."""
    own, _ = make_objective(request.config.objective, request.data.labels)
    grid_step = getattr(earlier.model, "grid_step", 0)  # DART rounds its base scores
    distances = np.abs(own.base_scores - earlier.objective.base_scores)
    return own.parameters == earlier.objective.parameters and bool((distances <= grid_step).all())
