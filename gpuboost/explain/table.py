"""The trees as a table, with a row for each node."""

from typing import Any

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import NONE


def make_table(ensemble: Ensemble) -> dict[str, Any]:
    forest, is_split, trees = ensemble.forest, ensemble.is_split, ensemble.tree_of_node
    nodes = forest.nodes
    origins = np.array([float(column.origin) for column in ensemble.schema.columns])
    has_categories = nodes["category_set"] != NONE
    left_categories = np.full(len(nodes), None, object)
    for node in np.flatnonzero(has_categories).tolist():
        categories, goes_left = ensemble.left_categories(node)
        left_categories[node] = [
            ensemble.decode(ensemble.columns[node], category) for category in categories[goes_left].tolist()
        ]
    table = {
        "tree": trees,
        "node": np.arange(len(nodes)) - ensemble.roots[trees],
        "feature": np.array([*ensemble.names, None], object)[ensemble.columns],
        "threshold": np.where(is_split & ~has_categories, nodes["threshold"] + origins[ensemble.columns], np.nan),
        "left_levels": left_categories,
        "missing_goes_left": nodes["missing_goes_left"].astype(bool),
        "left": nodes["left_child"].astype(np.int64),
        "right": nodes["left_child"].astype(np.int64) + is_split,
        **{name: nodes[name].copy() for name in ("gain", "cover", "weight")},
    }
    if forest.values.shape[1] == 1:
        return table | {"output": forest.trees["output"][trees].astype(np.int64), "value": forest.values[:, 0].copy()}
    return table | {f"value_{output}": values.copy() for output, values in enumerate(forest.values.T)}
