"""Checking whether fitted trees keep monotone constraints, as those must that a warm start continues."""

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.formulas.layouts.records import NONE
from gpuboost.trees.forest import Forest


def keeps_directions(forest: Forest, schema: Schema, directions: np.ndarray) -> bool:
    """Whether the trees are as if grown under these directions, of which there is one for each of the user's columns.

    That is so if each split on a constrained column has all leaves of one side below all leaves of the other, and no
    split reads a column that is derived from a constrained one.
    """
    nodes, sizes = forest.nodes, forest.trees["n_nodes"]
    derived = [at for at, each in enumerate(schema.derived, schema.n_columns) if directions[list(each.sources)].any()]
    if np.isin(nodes["feature"], derived).any():
        return False
    roots = np.cumsum(sizes) - sizes
    left_children = nodes["left_child"] + np.repeat(roots, sizes)
    levels, level = [], roots
    while len(level := level[nodes["feature"][level] != NONE]):
        levels.append(level)
        level = np.concatenate([left_children[level], left_children[level] + 1])
    least, greatest = forest.values.copy(), forest.values.copy()  # of the leaves below each node
    for level in reversed(levels):
        splits, left = nodes[level], left_children[level]
        # An infinite threshold only separates the missing values from the rest, and those have no order.
        has_order = (splits["category_set"] == NONE) & (splits["threshold"] < np.inf)
        own = np.append(directions, np.int32(0))[np.minimum(splits["feature"], len(directions))] * has_order
        if (greatest[left + (own < 0)] > least[left + (own > 0)])[own != 0].any():
            return False
        least[level] = np.minimum(least[left], least[left + 1])
        greatest[level] = np.maximum(greatest[left], greatest[left + 1])
    return True
