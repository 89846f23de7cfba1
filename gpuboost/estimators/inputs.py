"""Reading what a boosting estimator takes row by row besides X and y: margins, class weights and evaluation sets."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.dataset import on_host
from gpuboost.objectives.base import Target, class_shares


class EvalSet(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    base_margin: Any


def read_margins(base_margin: Any, n_rows: int, kept_rows: np.ndarray | None) -> np.ndarray | None:
    """As [row][output]."""
    if base_margin is None:
        return None
    try:
        margins = np.array(on_host(base_margin), np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"base_margin must hold numbers: {error}") from None
    if margins.ndim not in (1, 2) or len(margins) != n_rows or margins.size == 0:
        raise ValueError(f"base_margin must have a row for each of X's {n_rows}, but has shape {margins.shape}.")
    margins = margins.reshape(n_rows, -1)
    margins = margins if kept_rows is None else margins[kept_rows]
    if not np.isfinite(margins).all():
        raise ValueError("base_margin contains NaN or infinity. An exposure of zero needs a sample_weight of zero.")
    return margins


def weigh_classes(class_weight: Any, target: Target, classes: np.ndarray) -> Target:
    if class_weight is None:
        return target
    weights = find_class_factors(class_weight, target, classes)[target.values.astype(np.intp)]
    return target._replace(weights=weights if target.weights is None else weights * target.weights)


def find_class_factors(class_weight: Any, target: Target, classes: np.ndarray) -> np.ndarray:
    if class_weight is None:
        factors = np.ones(len(classes))
    elif isinstance(class_weight, str) and class_weight == "balanced":
        shares = np.array(class_shares(target, len(classes)))
        factors = 1 / (np.where(shares > 0, shares, 1) * np.count_nonzero(shares))
    elif isinstance(class_weight, Mapping):
        labels = classes.tolist()
        for label, factor in class_weight.items():
            if label not in labels:
                raise ValueError(f"class_weight names {label!r}, which is not a class of y.")
            if not isinstance(factor, Real) or not 0 < float(factor) < np.inf:
                raise ValueError(f"class_weight must be positive and finite, but is {factor!r} for {label!r}.")
        factors = np.array([class_weight.get(label, 1) for label in labels], np.float64)
    else:
        raise ValueError(
            f'class_weight must be "balanced", a mapping from labels to weights, or None, not {class_weight!r}.'
        )
    return factors


def read_eval_sets(eval_set: Any, weights: Any, margins: Any, needs_margins: bool) -> list[EvalSet]:
    is_lone_pair = isinstance(eval_set, tuple) and len(eval_set) == 2 and not isinstance(eval_set[0], tuple)
    pairs = [] if eval_set is None else [eval_set] if is_lone_pair else eval_set
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ValueError("eval_set must be a list of (X, y) pairs.")
    for name, given in (("sample_weight_eval_set", weights), ("base_margin_eval_set", margins)):
        if given is not None and (not isinstance(given, list | tuple) or len(given) != len(pairs)):
            raise ValueError(f"{name} must be a list with an entry for each of the {len(pairs)} pairs of eval_set.")
    if pairs and needs_margins and margins is None:
        raise ValueError("base_margin is given, so eval_set needs base_margin_eval_set too.")
    nothing = [None] * len(pairs)
    return [EvalSet(X, y, *rest) for (X, y), *rest in zip(pairs, weights or nothing, margins or nothing, strict=True)]
