"""Reading `monotone_constraints` and `interaction_constraints`."""

import math
from collections import Counter
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema, column_title
from gpuboost.data.tables.names import position_of_column


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def read_directions(monotone: Any, schema: Schema) -> np.ndarray:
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


def read_groups(interactions: Any, schema: Schema) -> np.ndarray:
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
