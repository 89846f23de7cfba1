"""The trees as a table, with a row for each node."""

from functools import cache, partial
from typing import Any

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import NONE
from gpuboost.limits import MAX_LISTED_CATEGORIES


def make_table(ensemble: Ensemble) -> dict[str, Any]:
    forest, is_split, trees = ensemble.forest, ensemble.is_split, ensemble.tree_of_node
    nodes = forest.nodes
    origins = np.array([float(column.origin) for column in ensemble.schema.matrix_columns])
    has_categories = nodes["category_set"] != NONE
    table = {
        "tree": trees,
        "node": np.arange(len(nodes)) - ensemble.roots[trees],
        "feature": np.array([*ensemble.names, None], object)[ensemble.columns],
        "threshold": np.where(is_split & ~has_categories, nodes["threshold"] + origins[ensemble.columns], np.nan),
        "left_levels": _list_left_categories(ensemble),
        "missing_goes_left": nodes["missing_goes_left"].astype(bool),
        "left": nodes["left_child"].astype(np.int64),
        "right": nodes["left_child"].astype(np.int64) + is_split,
        **{name: nodes[name].copy() for name in ("gain", "cover", "weight")},
    }
    if forest.values.shape[1] == 1:
        return table | {"output": forest.trees["output"][trees].astype(np.int64), "value": forest.values[:, 0].copy()}
    return table | {f"value_{output}": values.copy() for output, values in enumerate(forest.values.T)}


def _list_left_categories(ensemble: Ensemble) -> np.ndarray:
    """Return each node's list of the categories that go left, or None. Equal splits share a list, to save memory."""
    forest = ensemble.forest
    nodes = np.flatnonzero(forest.nodes["category_set"] != NONE)
    left_sets = forest.left_categories[forest.nodes["category_set"][nodes]]
    splits = np.column_stack([forest.nodes["feature"][nodes], left_sets])
    _, firsts, positions = np.unique(splits, axis=0, return_index=True, return_inverse=True)
    examples = nodes[firsts].tolist()
    n_entries = sum(len(forest.categories[feature].categories) for feature in splits[firsts, 0].tolist()) // 2
    if n_entries > MAX_LISTED_CATEGORIES:
        raise ValueError(
            f"left_levels would list about {n_entries:,} categories, more than the limit MAX_LISTED_CATEGORIES = "
            f"{MAX_LISTED_CATEGORIES:,}. Take a forest's trees one at a time, from estimators_."
        )

    @cache
    def name_categories(feature: int) -> np.ndarray:
        table = forest.categories[feature]
        return np.fromiter(map(partial(ensemble.decode, table.column), table.categories.tolist()), object)

    lists = (
        name_categories(int(forest.nodes["feature"][node]))[ensemble.left_categories(node)[1]].tolist()
        for node in examples
    )
    by_node = np.full(len(forest.nodes), None, object)
    by_node[nodes] = np.fromiter(lists, object)[positions.reshape(-1)]
    return by_node
