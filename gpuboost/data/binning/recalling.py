"""Giving a warm start the categories that its model forgot, from the table that it goes on with.

On the table of the first fit, that restores them all, so the result is that of one longer fit.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.collective import RowPartition
from gpuboost.data.binning.category_counts import count_values, cut_categories, merge_counts
from gpuboost.data.binning.cutting import limit_bins, make_weights_whole
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.encoding import encode_column
from gpuboost.data.tables.placement import host_matrix, is_on_gpu
from gpuboost.data.tables.reading import read_column, read_distinct_values, read_table
from gpuboost.data.tables.rounding import round_categories
from gpuboost.data.tables.sparse import is_any_sparse

Parts = Iterable[tuple[Any, np.ndarray | None]]  # this process's tables, each with the rows to keep; read many times


def can_stand_for(names: tuple[Any, ...], remembered: ColumnSchema) -> bool:
    """Whether every name that the model remembers would keep its code."""
    known = remembered.categories or ()
    if not remembered.code_of_category:
        return True
    return len(names) == len(known) and all(old in (None, new) for old, new in zip(known, names, strict=True))


def recall_names(parts: Parts, schema: Schema, row_partition: RowPartition) -> Schema:
    columns = list(schema.columns)
    for position, learned in enumerate(schema.columns):
        if learned.has_forgotten:
            own = set(chain(*(_list_names(read_distinct_values(X, schema, position, rows)) for X, rows in parts)))
            names = tuple(sorted(set().union(*row_partition.gather(own))))
            columns[position] = replace(learned, categories=names) if can_stand_for(names, learned) else learned
    return replace(schema, columns=tuple(columns))


def recall_categories(
    parts: Parts,
    weights: np.ndarray | None,
    row_partition: RowPartition,
    schema: Schema,
    cuts: list[FeatureCuts],
    max_bin: int,
) -> tuple[Schema, list[FeatureCuts]]:
    """A column of which the model knows no category gets new bins too. No tree has split on it."""
    blank = list_blank_columns(schema, cuts)
    schema, cuts = recall_names(parts, schema, row_partition), cuts[:]
    for position in blank:
        values = np.concatenate([np.empty(0), *(_read_values(X, rows, schema, position) for X, rows in parts)])
        own = count_values(values, None if weights is None else make_weights_whole(weights, row_partition))
        limits = limit_bins(max_bin, row_partition.count(len(values)))
        cuts[position] = cut_categories(merge_counts(row_partition.gather(own)), *limits)
    return schema, cuts


def list_blank_columns(schema: Schema, cuts: list[FeatureCuts]) -> list[int]:
    return [
        position
        for position, column in enumerate(schema.columns)
        if column.is_categorical
        and (not len(cuts[position].top_values) or (column.has_forgotten and not column.code_of_category))
    ]


def _list_names(column: Column) -> Sequence[Any]:
    if column.kind == "number":  # integers that are too large for a float
        return list(map(int, np.unique(column.values[~column.missing_rows()]).tolist()))
    return column.categories


def _read_values(X: Any, rows: np.ndarray | None, schema: Schema, position: int) -> np.ndarray:
    if is_on_gpu(X) or is_any_sparse(X):
        matrix = read_table(X, schema)
        values = host_matrix(matrix, None)[:, position] if is_on_gpu(X) else matrix[:, [position]].toarray()[:, 0]
        return values if rows is None else values[rows]
    column = read_column(X, schema, position, rows)
    values = np.empty(len(column.values))
    encode_column(column, schema.columns[position], values)
    return round_categories(values, schema.columns[position].rounding)
