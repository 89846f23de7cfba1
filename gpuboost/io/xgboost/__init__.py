"""Writing XGBoost's JSON, which Treelite and the ONNX converters read too."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.explain.ensemble import Ensemble
from gpuboost.io.xgboost.categories import name_categories
from gpuboost.io.xgboost.thresholds import LARGEST, Float32Thresholds, is_too_fine
from gpuboost.io.xgboost.trees import Tests, convert_splits, shape_tree, write_numbers
from gpuboost.warning import warn

# For each link: XGBoost's objective, and the base_score that stands for a raw score of zero.
_OBJECTIVES: dict[str, tuple[dict[str, Any], float]] = {
    "identity": ({"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}, 0.0),
    "logistic": ({"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}, 0.5),
    "sigmoid": ({"name": "reg:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}, 0.5),
    "exp": ({"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}, 1.0),
    "softmax": ({"name": "multi:softprob"}, 0.0),
}
_UNWRITABLE_LINKS = {
    "sorted": "the sorting that keeps several quantiles from crossing",
    "expm1": "a prediction of exp(score) - 1. Fit squared error to log1p(y) instead",
    "first": "a mean with its spread",
}
_ESCAPE = "or pass encoded_only=True, and give XGBoost only what encode gives."


def write_json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def make_document(
    ensemble: Ensemble,
    cuts: Sequence[FeatureCuts],
    start: np.ndarray,
    score_scale: float = 1.0,
    names_categories: bool = True,
    is_encoded_only: bool = False,
) -> dict[str, Any]:
    """Return the model as XGBoost's JSON data. The starting scores, `start`, are added to the first trees' leaves."""
    forest = ensemble.forest
    if ensemble.link in _UNWRITABLE_LINKS:
        raise ValueError(f"XGBoost's format cannot hold {_UNWRITABLE_LINKS[ensemble.link]}.")
    if len(ensemble.walked.nodes) > len(forest.nodes):
        raise ValueError("XGBoost's format cannot hold surrogate splits.")
    n_outputs, is_softmax = len(forest.base_scores), ensemble.link == "softmax"
    if is_softmax and n_outputs < 2:
        raise ValueError("XGBoost's format cannot hold a classifier of a single class.")
    thresholds = Float32Thresholds(ensemble)
    tests = convert_splits(ensemble, thresholds)
    if not is_encoded_only:
        _check_precision(ensemble, cuts, thresholds)
        _check_absent_entries(ensemble, tests)
    trees = list[dict[str, Any]]()
    outputs = list[int]()
    for index, root in enumerate(ensemble.roots.tolist()):
        shape, order = shape_tree(ensemble, tests, root)
        for component in range(forest.values.shape[1]):
            outputs.append(int(forest.trees["output"][index]) + component)
            # XGBoost's `base_margin` replaces its `base_score`, and ours is added to the start. With the start in the
            # trees, both libraries add the margin to it.
            values = forest.values[order, component] + start[outputs[-1]] * (len(trees) < n_outputs)
            numbers = write_numbers(values * score_scale, tests.thresholds[order], ensemble.is_split[order])
            trees.append({**shape, "id": len(trees), **numbers})

    objective, base_score = _OBJECTIVES[ensemble.link]
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": outputs,
        "trees": trees,
        **(name_categories(ensemble.drop_unneeded_names(spares_few=True)) if names_categories else {}),
    }
    learner = {
        "attributes": {},
        "feature_names": _legal_names(ensemble),
        "feature_types": ["c" if is_categorical else "float" for is_categorical in ensemble.schema.is_categorical],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": str(base_score),
            "boost_from_average": "0",
            "num_class": str(n_outputs if is_softmax else 0),
            "num_feature": str(len(ensemble.names)),
            "num_target": str(1 if is_softmax else n_outputs),
        },
        "objective": objective | ({"softmax_multiclass_param": {"num_class": str(n_outputs)}} if is_softmax else {}),
    }
    return {"learner": learner, "version": [2, 1, 0]}


def _check_precision(ensemble: Ensemble, cuts: Sequence[FeatureCuts], thresholds: Float32Thresholds) -> None:
    """Refuse a column of plain numbers whose splits float32 cannot express.

    XGBoost could be given such a column without `encode`. A model that keeps no `cuts` is judged by its thresholds.
    """
    schema = ensemble.schema
    for column, (ours, _) in thresholds.by_column.items():
        if column >= schema.n_columns or not schema.columns[column].is_plain:
            continue
        if (np.isfinite(ours) & (np.abs(ours) >= LARGEST)).any():
            raise ValueError(
                f"{schema.title(column)} has a threshold beyond the range of float32, in which XGBoost reads it. "
                f"Scale the column and fit again, {_ESCAPE}"
            )
        if is_too_fine(cuts[column].top_values if cuts else ours):
            raise ValueError(
                f"{schema.title(column)} has values that the model tells apart, but that collide in float32, in which "
                f"XGBoost reads them. Subtract an offset from the column and fit again, {_ESCAPE}"
            )


def _check_absent_entries(ensemble: Ensemble, tests: Tests) -> None:
    """Refuse a model of a sparse matrix in which zeros and NaN go different ways."""
    differs = ensemble.is_split & (tests.zero_goes_left != tests.missing_goes_left)
    if ensemble.schema.was_sparse and differs.any():
        raise ValueError(
            f"{ensemble.schema.title(int(ensemble.columns[differs][0]))} held both zeros and NaN in a sparse matrix. "
            "The model tells them apart, but XGBoost takes an absent entry for NaN. Fill the gaps and fit again, "
            f"{_ESCAPE}"
        )


def _legal_names(ensemble: Ensemble) -> list[str]:
    names = list(ensemble.names if ensemble.schema.names else ())
    counts = Counter(names)  # a user's column may be named like a derived one
    if illegal := [name for name in names if {*"[]<"} & {*name} or not name.isprintable() or counts[name] > 1]:
        warn(f"XGBoost refuses the name {illegal[0]!r}, so the exported columns go by position.")
    return [] if illegal else names
