"""Clamping fitted values to monotone constraints. The search uses rounded sums, so only this guarantees the order."""

from typing import Any

import numpy as np

from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Float64Array2D, Int32Array
from gpuboost.trees.forest import FittedNodeArray, FittedTreeArray


def enforce_directions(batch: Any, directions: np.ndarray) -> None:
    """Clamp the values of `batch` in place. It has `trees`, `nodes` and `values`, as a Forest does."""
    for component in range(batch.values.shape[1]):
        values = np.ascontiguousarray(batch.values[:, component])
        _clamp(batch.trees, batch.nodes, values, directions, np.empty((len(batch.nodes), 2)))
        batch.values[:, component] = values


@entry_point
def _clamp(
    trees: FittedTreeArray, nodes: FittedNodeArray, values: Float64Array, directions: Int32Array, bounds: Float64Array2D
) -> None:
    root = 0
    for tree in range(len(trees)):
        bounds[root, 0] = -np.inf
        bounds[root, 1] = np.inf
        for index in range(root, root + trees[tree].n_nodes):
            node = nodes[index]
            if node.feature == NONE:
                continue
            left = root + node.left_child
            lower = bounds[index, 0]
            upper = bounds[index, 1]
            middle = min(max(values[left], lower), upper) * 0.5 + min(max(values[left + 1], lower), upper) * 0.5
            # An infinite threshold only separates the missing values from the rest, and those have no order.
            direction = directions[node.feature] if node.threshold < np.inf else 0
            for side in range(2):
                rise = direction if side else -direction
                child_lower, child_upper = middle if rise > 0 else lower, middle if rise < 0 else upper
                bounds[left + side, 0], bounds[left + side, 1] = child_lower, child_upper
                values[left + side] = min(max(values[left + side], child_lower), child_upper)
        root += trees[tree].n_nodes
