"""Finding columns by name: at prediction, and in parameters."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.spellings import index_unique_spellings
from gpuboost.data.tables.sources import Source, open_table

_MOST_NAMES_SHOWN = 10


def names_of(source: Source) -> tuple[str, ...] | None:
    """Return the column names to keep in a schema, or None if the table has none. Refuse duplicate names."""
    if source.labels is not None and len(set(source.labels)) < len(source.labels):
        repeated = [repr(label) for label, count in Counter(source.labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {list_some(repeated)}. Give each column its own name.")
    return None if source.has_default_labels else source.labels


def make_header(names: tuple[str, ...] | None, n_columns: int) -> Schema:
    """Return a schema that knows only the number of columns and their names."""
    return Schema((ColumnSchema("number"),) * n_columns, names)


def read_header(X: Any) -> Schema:
    source = open_table(X)
    return make_header(names_of(source), source.shape[1])


def align_columns(source: Source, schema: Schema) -> list[int]:
    """Return the position in `source` of each column of the schema. They are matched by name if both have names."""
    names = names_of(source)
    if source.labels is not None:
        position_of = {label: position for position, label in enumerate(source.labels)}
        # A pandas frame with numbered columns can be reordered too, so its numbers serve as names.
        wanted = schema.names or tuple(map(str, range(schema.n_columns)))
        absent = [name for name in wanted if name not in position_of]
        if absent and schema.names is not None:
            position_of |= _match_spellings(absent, source.labels, set(wanted))
            absent = [name for name in absent if name not in position_of]
        if not absent and (schema.names is not None or len(wanted) == source.shape[1]):
            return [position_of[name] for name in wanted]
        if names is not None and schema.names is not None:
            raise ValueError(f"X lacks columns that the model was fitted with: {list_some(map(repr, absent))}.")
    check_column_count(source.shape[1], schema)
    return list(range(schema.n_columns))


def _match_spellings(absent: list[str], labels: tuple[str, ...], wanted: set[str]) -> dict[str, int]:
    """Match absent names to spare labels that differ only in case or spaces, if the match is the only one."""
    spare = [position for position, label in enumerate(labels) if label not in wanted]
    found = index_unique_spellings(labels[position] for position in spare)
    return {
        absent[index]: spare[found[form]] for form, index in index_unique_spellings(absent).items() if form in found
    }


def check_column_count(n_columns: int, schema: Schema) -> None:
    if n_columns != schema.n_columns:
        raise ValueError(f"X has {n_columns} features, but gpuboost is expecting {schema.n_columns} features as input.")


def categorical_mask(categorical_features: Any, schema: Schema) -> list[bool]:
    """Turn names, positions or a boolean mask into a flag per column."""
    mask = [False] * schema.n_columns
    if categorical_features is None or (isinstance(categorical_features, str) and categorical_features == "from_dtype"):
        return mask
    if isinstance(categorical_features, str | bytes) or not isinstance(categorical_features, Iterable):
        raise ValueError(
            'categorical_features must be None, "from_dtype", a list of column names or positions, or a boolean '
            f"mask, but is {categorical_features!r}."
        )
    entries = list(categorical_features)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != len(mask):
            raise ValueError(
                f"categorical_features is a mask of {len(entries)} entries, but X has {len(mask)} columns."
            )
        return [bool(entry) for entry in entries]
    for position in find_columns(entries, schema, "categorical_features"):
        mask[position] = True
    return mask


def read_directions(monotone: Any, schema: Schema, argument: str = "monotone_constraints") -> np.ndarray:
    """Turn monotone constraints into 1, 0 or -1 for each column."""
    directions = np.zeros(schema.n_columns, np.int32)
    if monotone is None:
        return directions
    if hasattr(monotone, "items"):  # a pandas Series is no Mapping, but its labels say which column is meant
        positions = find_columns([key for key, _ in monotone.items()], schema, argument)
        given = [direction for _, direction in monotone.items()]
        if repeated := [position for position, count in Counter(positions).items() if count > 1]:
            raise ValueError(f"{schema.title(repeated[0])} is in {argument} twice.")
    elif is_list(monotone) and len(given := list(monotone)) == schema.n_columns:
        positions = list(range(schema.n_columns))
    else:
        raise ValueError(
            f"{argument} must map column names or positions to 1, 0 or -1, or list one of those for each "
            f"of the {schema.n_columns} columns, but is {monotone!r}."
        )
    for position, direction in zip(positions, given, strict=True):
        if not isinstance(direction, Real) or direction not in (1, 0, -1):
            raise ValueError(f"{argument} must hold 1, 0 or -1, not {direction!r}.")
        directions[position] = float(direction)
    return directions


def read_ordered_directions(monotone: Any, schema: Schema, argument: str) -> np.ndarray:
    """Return the monotone direction of each of the user's columns. Refuse a constraint on a categorical one."""
    directions = read_directions(monotone, schema, argument)
    if (unordered := np.flatnonzero(schema.is_categorical[: schema.n_columns] & (directions != 0))).size:
        raise ValueError(
            f"{schema.title(unordered[0])} is categorical, and has no order for {argument} to "
            "keep. Give it an ordered category dtype, and pass the table itself to a first fit."
        )
    return directions


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def find_columns(columns: list[Any], schema: Schema, argument: str) -> list[int]:
    """Return the positions of the columns that `argument` gives by name or by position."""
    n_columns = schema.n_columns
    position_of = {name: position for position, name in enumerate(schema.names or ())}

    def find(column: Any) -> int:
        if isinstance(column, str):
            if column not in position_of:
                reason = "X has no column names" if schema.names is None else "X has no such column"
                raise ValueError(f"{argument} names {column!r}, but {reason}.")
            return position_of[column]
        if isinstance(column, Integral) and not isinstance(column, bool) and 0 <= int(column) < n_columns:
            return int(column)
        raise ValueError(f"{argument} holds {column!r}, which is no column name or position from 0 to {n_columns - 1}.")

    return list(map(find, columns))


def list_some(items: Iterable[Any]) -> str:
    texts = list(map(str, items))
    rest = f" and {len(texts) - _MOST_NAMES_SHOWN:,} more" if len(texts) > _MOST_NAMES_SHOWN else ""
    return ", ".join(texts[:_MOST_NAMES_SHOWN]) + rest
