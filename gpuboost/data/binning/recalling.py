"""Giving a warm start the categories that its model forgot, from the table that it goes on with.

On the table of the first fit, that restores them all, so the result is that of one longer fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.binning.category_counts import count_values, cut_categories, merge_counts
from gpuboost.data.binning.cutting import limit_bins, make_weights_whole
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.encoding import encode_column
from gpuboost.data.tables.placement import is_on_gpu, take_matrix_column, to_host_matrix
from gpuboost.data.tables.reading import read_column, read_distinct_values, read_table
from gpuboost.data.tables.rounding import round_categories
from gpuboost.data.tables.sparse import is_any_sparse


def can_stand_for(names: tuple[Any, ...], remembered: ColumnSchema) -> bool:
    """Whether every name that the model remembers would keep its code."""
    known = remembered.categories or ()
    if not remembered.code_of_category:
        return True
    return len(names) == len(known) and all(old in (None, new) for old, new in zip(known, names, strict=True))


def recall_names(batches: Batches, schema: Schema) -> Schema:
    """Return the schema with the names that it has forgotten, for each column where the table's can stand for them."""
    columns = list(schema.columns)
    for position, learned in enumerate(schema.columns):
        if learned.has_forgotten:
            own = set(chain.from_iterable(batches.map(partial(_list_names, schema, position))))
            names = tuple(sorted(set().union(*batches.row_partition.gather(own))))
            columns[position] = replace(learned, categories=names) if can_stand_for(names, learned) else learned
    return replace(schema, columns=tuple(columns))


def recall_categories(
    batches: Batches, schema: Schema, cuts: list[FeatureCuts], max_bin: int
) -> tuple[Schema, list[FeatureCuts]]:
    """Recall the names, and cut anew each column of which the model knows no category. No tree has split on those."""
    blank, row_partition = list_blank_columns(schema, cuts), batches.row_partition
    schema, cuts = recall_names(batches, schema), cuts[:]
    for position in blank:
        values = np.concatenate([np.empty(0), *batches.map(partial(_read_values, schema, position))])
        own = count_values(values, make_weights_whole(batches.weights, row_partition))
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


def _list_names(schema: Schema, position: int, X: Any, rows: np.ndarray | None) -> Sequence[Any]:
    column = read_distinct_values(X, schema, position, rows)
    if column.kind == "number":  # integers that are too large for a float
        return list(map(int, np.unique(column.values[~column.missing_rows()]).tolist()))
    return column.categories


def _read_values(schema: Schema, position: int, X: Any, rows: np.ndarray | None) -> np.ndarray:
    if is_on_gpu(X) or is_any_sparse(X):
        return take_matrix_column(to_host_matrix(read_table(X, schema), rows), position)
    learned = schema.columns[position]
    return round_categories(encode_column(read_column(X, schema, position, rows), learned), learned.rounding)
