"""A tree in XGBoost's layout."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import NONE
from gpuboost.io.xgboost.thresholds import LARGEST, MOST_CATEGORY, Float32Thresholds, are_codes

_NO_PARENT = 2**31 - 1
MINUS_INFINITY = -1e39  # JSON has no infinity, but this overflows to it in float32


class Tests(NamedTuple):
    """XGBoost's test at each of our nodes. Listed categories go right, and numbers below the threshold go left."""

    thresholds: np.ndarray
    listed: dict[int, np.ndarray]  # the listed categories, by node
    swaps_children: np.ndarray
    missing_goes_left: np.ndarray  # to XGBoost's left, which may be our right
    zero_goes_left: np.ndarray


def convert_splits(ensemble: Ensemble, thresholds: Float32Thresholds) -> Tests:
    nodes = ensemble.forest.nodes
    has_categories, sends_missing_left = nodes["category_set"] != NONE, nodes["missing_goes_left"] != 0
    # Where all values go left, they go to XGBoost's right, as none is below minus infinity. Infinity goes there too.
    swaps = ~has_categories & (nodes["threshold"] == np.inf)
    zero_goes_left = thresholds.of_nodes > 0
    listed = {}
    for node in np.flatnonzero(has_categories).tolist():
        if len(categories := _list_categories(ensemble, node)):
            listed[node], swaps[node] = categories, not sends_missing_left[node]
            zero_goes_left[node] = 0 not in categories
        else:  # XGBoost reads no empty list, so this becomes a test that no number passes
            swaps[node] = sends_missing_left[node]
    is_zero_filled = np.isin(ensemble.columns, ensemble.schema.zero_filled)
    missing_goes_left = np.where(is_zero_filled, zero_goes_left, sends_missing_left ^ swaps)
    return Tests(thresholds.of_nodes, listed, swaps, missing_goes_left, zero_goes_left)


def _list_categories(ensemble: Ensemble, node: int) -> np.ndarray:
    """Return the categories that a split sends the other way than missing values."""
    categories, goes_left = ensemble.left_categories(node)
    if not are_codes(categories).all():
        title = ensemble.schema.title(int(ensemble.columns[node]))
        raise ValueError(
            f"{title} has categories that XGBoost's format cannot hold: it takes whole numbers from 0 to "
            f"{MOST_CATEGORY:,}. Give them as text, and name the column in categorical_features."
        )
    return categories[goes_left != bool(ensemble.forest.nodes["missing_goes_left"][node])].astype(np.int64)


def shape_tree(ensemble: Ensemble, tests: Tests, root: int) -> tuple[dict[str, Any], np.ndarray]:
    """Return a tree's entries in XGBoost's JSON except its values, and our node for each of XGBoost's nodes."""
    nodes = ensemble.forest.nodes
    levels_in_order = [np.array([root])]
    while len(splits := levels_in_order[-1][ensemble.is_split[levels_in_order[-1]]]):
        lefts, swaps = root + nodes["left_child"][splits], tests.swaps_children[splits]
        levels_in_order.append(np.column_stack([lefts + swaps, lefts + ~swaps]).reshape(-1))
    order = np.concatenate(levels_in_order)
    own, is_split = nodes[order], ensemble.is_split[order]
    has_categories = np.array([node in tests.listed for node in order.tolist()])
    lefts = np.where(is_split, 2 * np.cumsum(is_split) - 1, NONE)
    listed = [tests.listed[node] for node in order[has_categories].tolist()]
    sizes = np.array(list(map(len, listed)), np.int64)
    integers = {
        "left_children": lefts,
        "right_children": lefts + is_split,
        "parents": np.append(_NO_PARENT, np.repeat(np.flatnonzero(is_split), 2)),
        "split_indices": np.maximum(ensemble.columns[order], 0),
        "split_type": has_categories,
        "default_left": tests.missing_goes_left[order],
        "categories": np.concatenate([sizes[:0], *listed]),
        "categories_nodes": np.flatnonzero(has_categories),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
    }
    sizes_in_words = {"num_deleted": "0", "num_feature": str(len(ensemble.names)), "num_nodes": str(len(order))}
    return {
        **{name: values.astype(np.int64).tolist() for name, values in integers.items()},
        "loss_changes": _as_floats(np.nan_to_num(own["gain"])),
        "sum_hessian": _as_floats(own["cover"]),
        "tree_param": sizes_in_words | {"size_leaf_vector": "1"},
    }, order


def write_numbers(values: np.ndarray, thresholds: np.ndarray, is_split: np.ndarray) -> dict[str, list[float]]:
    if not (np.abs(values) <= LARGEST).all():
        raise ValueError(f"XGBoost's format cannot hold a leaf of {np.abs(values).max():g}: it is float32.")
    conditions = np.where(is_split, thresholds, values)
    conditions = np.where(conditions == -np.inf, MINUS_INFINITY, _as_floats(conditions))
    return {"base_weights": _as_floats(values), "split_conditions": conditions.tolist()}


def _as_floats(values: np.ndarray) -> list[float]:
    """Return each value as the shortest decimal of its float32, which XGBoost's parser reads exactly."""
    return list(map(float, np.clip(values, -LARGEST, LARGEST).astype(np.float32).astype(str)))
