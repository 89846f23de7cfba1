"""From the parameters that sample and constrain features to what the kernels read."""

import math
from collections import Counter
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from gpuboost.backends.layout import free_choice
from gpuboost.data.names import position_of_column
from gpuboost.data.schema import Schema, column_title
from gpuboost.formulas.randomness import random_array
from gpuboost.formulas.workspace import FeatureChoice


def choose_features(
    schema: Schema, shares: tuple[float, float, float], monotone: Any, interactions: Any
) -> FeatureChoice:
    """`shares` are of all features for a tree, of a tree's for a level, and of a level's for a node."""
    return _make_choice(shares, _read_directions(monotone, schema), _read_groups(interactions, schema))


def widen_choice(choice: FeatureChoice, shares: tuple[float, float, float], columns: np.ndarray) -> FeatureChoice:
    """For features that have these columns, and so their constraints."""
    return _make_choice(shares, choice.directions[columns], choice.groups[columns])


def _make_choice(shares: tuple[float, float, float], directions: np.ndarray, groups: np.ndarray) -> FeatureChoice:
    counts = [len(directions)]
    for share in shares:
        counts.append(max(math.floor(round(share * counts[-1], 9)), 1))  # 0.29 * 100 is just below 29
    return free_choice(len(directions))._replace(
        n_tree_features=counts[1],
        n_level_features=counts[2],
        n_node_features=counts[3],
        n_group_words=groups.shape[1],
        has_directions=bool(directions.any()),
        groups=groups,
        directions=directions,
    )


def draw_features(key: int, n_features: int, count: int) -> np.ndarray:
    """Those of smallest hash, ascending."""
    return np.sort(np.argpartition(random_array(key, n_features), count - 1)[:count])


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _read_directions(monotone: Any, schema: Schema) -> np.ndarray:
    directions = np.zeros(schema.n_columns, np.int32)
    if monotone is None:
        return directions
    if hasattr(monotone, "items"):  # a pandas Series is no Mapping, but its labels say which column is meant
        positions = [
            position_of_column(key, schema.names, schema.n_columns, "monotone_constraints")
            for key, _ in monotone.items()
        ]
        given = [direction for _, direction in monotone.items()]
        if repeated := [position for position, count in Counter(positions).items() if count > 1]:
            raise ValueError(f"{column_title(schema.names, repeated[0])} is in monotone_constraints twice.")
    elif _is_list(monotone) and len(given := list(monotone)) == schema.n_columns:
        positions = list(range(schema.n_columns))
    else:
        raise ValueError(
            "monotone_constraints must map column names or positions to 1, 0 or -1, or list one of those for each "
            f"of the {schema.n_columns} columns, but is {monotone!r}."
        )
    for position, direction in zip(positions, given, strict=True):
        if not isinstance(direction, Real) or direction not in (1, 0, -1):
            raise ValueError(f"monotone_constraints must hold 1, 0 or -1, not {direction!r}.")
        if direction and schema.is_categorical[position]:
            title = column_title(schema.names, position)
            raise ValueError(f"{title} is categorical, and has no order for monotone_constraints to keep.")
        directions[position] = float(direction)
    return directions


def _read_groups(interactions: Any, schema: Schema) -> np.ndarray:
    """As [feature][word] of bits. A feature that no group lists is a group alone."""
    if interactions is None:
        return np.empty((schema.n_columns, 0), np.int64)
    if not _is_list(interactions) or not all(map(_is_list, listed := list(interactions))):
        raise ValueError(f"interaction_constraints must be a list of lists of columns, but is {interactions!r}.")
    groups = [
        [position_of_column(column, schema.names, schema.n_columns, "interaction_constraints") for column in group]
        for group in listed
    ]
    groups += [[feature] for feature in sorted(set(range(schema.n_columns)).difference(*groups))]
    bits = np.zeros((schema.n_columns, math.ceil(len(groups) / 64)), np.uint64)
    for index, group in enumerate(groups):
        bits[group, index // 64] |= np.uint64(1 << index % 64)
    return bits.view(np.int64)
