"""Turning a tree's configuration into the grower's settings, for a table of a known size."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.cart.growing import CartSettings
from gpuboost.cart.training_data import CartData
from gpuboost.data.tables.names import read_ordered_directions
from gpuboost.formulas.cart.impurity import NO_SPLIT
from gpuboost.trees.grower import Shape

_DEFAULT_SURROGATES = 5


def read_cart_settings(data: CartData) -> CartSettings:
    def count_rows(given: float) -> int:
        return int(given) if isinstance(given, Integral) else math.ceil(given * data.bins.n_rows)

    config = data.config
    depth, leaves = config.max_depth, config.max_leaf_nodes
    return CartSettings(
        shape=Shape(depth and int(depth), leaves and int(leaves), by_gain=True),
        min_split_rows=count_rows(config.min_samples_split),
        min_leaf_rows=count_rows(config.min_samples_leaf),
        min_weight_fraction=float(config.min_weight_fraction_leaf),
        min_decrease=float(config.min_impurity_decrease),
        n_drawn_features=_count_features(config.max_features, len(data.cuts)),
        shuffles_features=False,
        n_surrogates=int(config.max_surrogates or _DEFAULT_SURROGATES) if config.missing == "surrogate" else 0,
        ccp_alpha=0.0 if config.ccp_alpha == "cv" else float(config.ccp_alpha),
        prunes_by_error=config.prune_criterion is not None,
        seed=config.seed,
        draws_cuts=config.splitter == "random",
        directions=_read_monotone(data),
    )


def _read_monotone(data: CartData) -> np.ndarray | None:
    """Return the direction of each feature under `monotonic_cst`, or None if no feature is constrained."""
    schema, outcome = data.table.schema, data.outcome
    directions = read_ordered_directions(data.config.monotonic_cst, schema, "monotonic_cst")
    if not directions.any():
        return None
    if outcome.values.shape[1] > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs: leave monotonic_cst out.")
    if outcome.value_starts[-1] > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification: leave monotonic_cst out."
        )
    derived = [NO_SPLIT if directions[list(each.sources)].any() else 0 for each in schema.derived]
    return np.pad(np.array([*directions, *derived], np.int32), (0, len(data.cuts) - schema.width))


def _count_features(max_features: Any, n_features: int) -> int:
    if isinstance(max_features, Integral):
        if int(max_features) > n_features:
            raise ValueError(f"max_features is {max_features}, but X has only {n_features} feature(s).")
        return int(max_features)
    named = {None: n_features, "sqrt": math.isqrt(n_features), "log2": n_features.bit_length() - 1}
    return max(named[max_features] if max_features in named else int(max_features * n_features), 1)
