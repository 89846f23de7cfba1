"""Finding columns by name: at prediction, and in `categorical_features`."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.tables.sources import Source

_MOST_NAMES_SHOWN = 10


def names_of(source: Source) -> tuple[str, ...] | None:
    """The column names to keep in a schema."""
    if source.labels is not None and len(set(source.labels)) < len(source.labels):
        repeated = [label for label, count in Counter(source.labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {_listing(repeated)}. Give each column its own name.")
    return None if source.has_default_labels else source.labels


def align_columns(source: Source, schema: Schema) -> list[int]:
    """For each column of the schema, its position in `source`: by name where both have names."""
    names = names_of(source)
    if source.labels is not None:
        position_of = {label: position for position, label in enumerate(source.labels)}
        # A pandas frame with numbered columns can be reordered too, so its numbers serve as names.
        wanted = schema.names or tuple(map(str, range(schema.n_columns)))
        absent = [name for name in wanted if name not in position_of]
        if not absent and (schema.names is not None or len(wanted) == source.shape[1]):
            return [position_of[name] for name in wanted]
        if names is not None and schema.names is not None:
            raise ValueError(f"X lacks columns that the model was fitted with: {_listing(absent)}.")
    check_column_count(source.shape[1], schema)
    return list(range(schema.n_columns))


def check_column_count(n_columns: int, schema: Schema) -> None:
    if n_columns != schema.n_columns:
        raise ValueError(f"X has {n_columns} features, but gpuboost is expecting {schema.n_columns} features as input.")


def categorical_mask(categorical_features: Any, names: tuple[str, ...] | None, n_columns: int) -> list[bool]:
    """Turn names, positions or a boolean mask into a flag per column."""
    mask = [False] * n_columns
    if categorical_features is None:
        return mask
    if isinstance(categorical_features, str | bytes) or not isinstance(categorical_features, Iterable):
        raise ValueError(
            "categorical_features must be None, a list of column names or positions, or a boolean mask, "
            f"but is {categorical_features!r}."
        )
    entries = list(categorical_features)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of {len(entries)} entries, but X has {n_columns} columns."
            )
        return [bool(entry) for entry in entries]
    for entry in entries:
        mask[position_of_column(entry, names, n_columns, "categorical_features")] = True
    return mask


def position_of_column(column: Any, names: tuple[str, ...] | None, n_columns: int, argument: str) -> int:
    """From the name or position that `argument` holds."""
    if isinstance(column, str):
        if column not in (names or ()):
            reason = "X has no column names" if names is None else "X has no such column"
            raise ValueError(f"{argument} names {column!r}, but {reason}.")
        return (names or ()).index(column)
    if isinstance(column, Integral) and not isinstance(column, bool) and 0 <= int(column) < n_columns:
        return int(column)
    raise ValueError(f"{argument} holds {column!r}, which is no column name or position from 0 to {n_columns - 1}.")


def _listing(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN]))
    return shown if len(names) <= _MOST_NAMES_SHOWN else f"{shown} and {len(names) - _MOST_NAMES_SHOWN} more"
