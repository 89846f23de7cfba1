"""From scikit-learn's parameters of a tree to what the grower takes."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.cart.growing import CartSettings
from gpuboost.cart.training import CartTraining
from gpuboost.data.tables.names import read_ordered_directions
from gpuboost.formulas.cart.impurity import NO_SPLIT
from gpuboost.trees.grower import Shape

_DEFAULT_SURROGATES = 5
_DEFAULT_FOLDS = 10


def read_cart_settings(parameters: Mapping[str, Any], training: CartTraining) -> CartSettings:
    def count_rows(name: str) -> int:
        given = parameters[name]
        return int(given) if isinstance(given, Integral) else math.ceil(given * training.bins.n_rows)

    depth = parameters["max_depth"]
    leaves = parameters["max_leaf_nodes"]
    has_surrogates = parameters.get("missing") == "surrogate"
    return CartSettings(
        shape=Shape(depth and int(depth), leaves and int(leaves), by_gain=True),
        min_split_rows=count_rows("min_samples_split"),
        min_leaf_rows=count_rows("min_samples_leaf"),
        min_weight_fraction=float(parameters["min_weight_fraction_leaf"]),
        min_decrease=float(parameters["min_impurity_decrease"]),
        n_drawn_features=count_features(parameters["max_features"], len(training.cuts)),
        shuffles_features=False,
        n_surrogates=int(parameters["max_surrogates"] or _DEFAULT_SURROGATES) if has_surrogates else 0,
        ccp_alpha=0.0 if parameters["ccp_alpha"] == "cv" else float(parameters["ccp_alpha"]),
        prunes_by_error=parameters.get("prune_criterion") is not None,
        seed=training.seed,
        draws_cuts=parameters.get("splitter") == "random",
        directions=_read_monotone(parameters["monotonic_cst"], training),
    )


def _read_monotone(monotone: Any, training: CartTraining) -> np.ndarray | None:
    """For each feature. None if all are free."""
    schema, outcome = training.table.schema, training.outcome
    directions = read_ordered_directions(monotone, schema, "monotonic_cst")
    if not directions.any():
        return None
    if outcome.values.shape[1] > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs: leave monotonic_cst out.")
    if outcome.value_starts[-1] > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification: leave monotonic_cst out."
        )
    derived = [NO_SPLIT if directions[list(each.sources)].any() else 0 for each in schema.derived]
    return np.pad(np.array([*directions, *derived], np.int32), (0, len(training.cuts) - schema.width))


def count_features(max_features: Any, n_features: int) -> int:
    if isinstance(max_features, Integral):
        if int(max_features) > n_features:
            raise ValueError(f"max_features is {max_features}, but X has only {n_features} feature(s).")
        return int(max_features)
    named = {None: n_features, "sqrt": math.isqrt(n_features), "log2": n_features.bit_length() - 1}
    return max(named[max_features] if max_features in named else int(max_features * n_features), 1)


def count_folds(given: int | None, n_rows: int) -> int:
    if n_rows < (given or 2):
        raise ValueError(
            f'ccp_alpha="cv" needs a row for each of at least {given or 2} folds, but X has {n_rows} sample(s).'
        )
    return min(int(given or _DEFAULT_FOLDS), n_rows)
