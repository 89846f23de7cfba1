"""The last checks before Python hands pointers to compiled code, which checks no index."""

import numpy as np

from gpuboost.backends.protocol import Array, Bins, Predictor, Problem
from gpuboost.formulas.prediction.shap import Explainer


def _require(condition: bool, parts: str) -> None:
    if not condition:
        raise ValueError(f"The sizes of {parts} do not agree. Was one of them changed while it was in use?")


def check_walk(matrix: Array, predictor: Predictor, trees: range, scores: Array | None) -> None:
    walker, shape = predictor.walker, matrix.shape
    _require(len(shape) == 2 and shape[1] >= predictor.n_columns and trees.stop <= len(walker.walks), "X and the model")
    _require(scores is None or tuple(scores.shape) == (shape[0], walker.n_outputs), "X and its scores")


def check_explanation(matrix: Array, explainer: Explainer, shape: tuple[int, ...]) -> None:
    n_rows, width = matrix.shape
    is_wide_enough = width > explainer.walker.used_columns.max(initial=-1)
    _require(is_wide_enough and shape[:2] == (n_rows, explainer.n_columns), "X and the model")


def check_classes(scores: Array, n_classes: int) -> None:
    _require((scores.shape[1], n_classes) in ((1, 2), (n_classes, n_classes)), "the scores and the classes")


def check_rows(bins: Bins, *arrays: np.ndarray | None) -> None:
    """Check that the last axis of each array has one entry for each row of the bins."""
    _require(all(each is None or each.shape[-1] == bins.n_rows for each in arrays), "X and y")


def check_problem(bins: Bins, problem: Problem) -> None:
    loss = problem.loss
    check_rows(bins, loss.targets, loss.weights if loss.has_weights else None, problem.start_scores)
