"""Reading a row or a few, value by value. A frame library's bulk operations cost far more for those."""

from collections.abc import Mapping, Sequence
from math import nan
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_polars
from scipy.sparse import issparse

from gpuboost.data.schema import Schema
from gpuboost.data.tables.column import FLOAT64_INTEGERS
from gpuboost.data.tables.encoding import conform, encode_column
from gpuboost.data.tables.names import align_columns
from gpuboost.data.tables.series import read_series
from gpuboost.data.tables.sources import is_records, open_table

_MOST_ROWS = 16
_FLOATS = frozenset({float, bool, np.float64, np.float32, np.bool_})
_INTEGERS = frozenset({int, np.int64, np.int32})


def as_records(X: Any, schema: Schema) -> Any:
    """Return a dict, or a pandas row, as a list of one dict. Return anything else as it is."""
    if type(X) is dict or (isinstance(X, Mapping) and not issparse(X)):  # a DOK matrix is a dict too
        return [X]
    pandas = get_pandas()
    is_row = (
        pandas is not None and isinstance(X, pandas.Series) and X.index.inferred_type in ("string", "mixed-integer")
    )
    if is_row and schema.names is not None and X.index.is_unique:
        return [dict(zip(X.index.tolist(), X.tolist(), strict=True))]
    return X


def read_few_rows(X: Any, schema: Schema, strays: dict[int, str]) -> np.ndarray | None:
    """Return the matrix of a small frame or list of dicts. Return None for another X, or if the fit had no names."""
    if schema.names is None or (rows := _list_rows(X)) is None:
        return None
    labels, cells = rows
    positions: Sequence[int] = range(schema.n_columns)
    if labels != schema.names:
        position_of = {label: position for position, label in enumerate(labels)}
        positions = [position_of.get(name, -1) for name in schema.names]
        if -1 in positions or len(position_of) < len(labels):
            positions = align_columns(open_table(X), schema)
        cells = [[row[position] for position in positions] for row in cells]
    unusual: set[int] = set()
    matrix = np.array([_encode_row(row, schema, unusual) for row in cells], np.float64)
    if unusual:
        source = open_table(X)
        for column in sorted(unusual):
            values = read_series(source.column(positions[column]), schema.title(column))
            encode_column(conform(values, schema, column, strays), schema.columns[column], matrix[:, column])
    return matrix


def _list_rows(X: Any) -> tuple[tuple[Any, ...], Sequence[Sequence[Any]]] | None:
    """Return the labels of the columns and the values of each row, or None if X is no small frame or list of dicts."""
    if is_records(X):
        labels = tuple(X[0])
        if len(X) > _MOST_ROWS or not all(type(record) is dict and tuple(record) == labels for record in X[1:]):
            return None
        return labels, [list(record.values()) for record in X]
    pandas, polars = get_pandas(), get_polars()
    if pandas is not None and isinstance(X, pandas.DataFrame) and len(X) <= _MOST_ROWS:
        return tuple(X.columns.tolist()), [X.iloc[row].tolist() for row in range(len(X))]
    if polars is not None and isinstance(X, polars.DataFrame) and len(X) <= _MOST_ROWS:
        return tuple(X.columns), X.rows()
    return None


def _encode_row(row: Sequence[Any], schema: Schema, unusual: set[int]) -> list[Any]:
    """Encode plain numbers, text and gaps. A column with any other value is added to `unusual`, to be read later."""
    numbers = []
    for value, lookup in zip(row, schema.lookups, strict=True):
        kind = type(value)
        if lookup is None and (kind in _FLOATS or (kind in _INTEGERS and abs(value) < FLOAT64_INTEGERS)):
            numbers.append(value)
        elif lookup and kind is str and value in lookup:
            numbers.append(lookup[value])
        elif kind is str and (learned := schema.columns[len(numbers)]).kind in ("text", "mixed"):
            numbers.append(learned.find_code(value))
        else:
            if not (value is None or (kind is float and value != value)):
                unusual.add(len(numbers))
            numbers.append(nan)
    return numbers
