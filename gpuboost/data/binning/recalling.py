"""Giving a warm start the names of the categories in its table: those that its model forgot, and new ones.

On the table of the first fit, that restores them all, so the result is that of one longer fit.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.spellings import join_twins
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.encoding import find_codes
from gpuboost.data.tables.reading import read_distinct_values


def can_stand_for(names: tuple[Any, ...], remembered: ColumnSchema) -> bool:
    """Whether every name that the model remembers would keep its code."""
    known = remembered.categories or ()
    if not remembered.code_of_category:
        return True
    return len(names) == len(known) and all(old in (None, new) for old, new in zip(known, names, strict=True))


def recall_names(batches: Batches, schema: Schema) -> Schema:
    """Return the schema with a code for each category of the table. The names that it has keep their codes."""
    columns = list(schema.columns)
    for position, learned in enumerate(schema.columns):
        if learned.is_categorical and learned.categories is not None:
            names = list_names(batches, schema, position)
            all_names = names if can_stand_for(names, learned) else _add_names(names, learned)
            columns[position] = replace(learned, categories=all_names)
    return replace(schema, columns=tuple(columns))


def list_names(batches: Batches, schema: Schema, position: int) -> tuple[Any, ...]:
    """Return the sorted names of the categories that a column has in any batch."""
    own = _add_up(batches.map(partial(_count_names, schema, position)))
    counts = _add_up(batches.row_partition.gather(own))
    return tuple(sorted(join_twins(counts) if schema.columns[position].joins_twins else counts))


def _add_up(parts: Iterable[Counter[Any]]) -> Counter[Any]:
    total = Counter[Any]()
    for counts in parts:
        total.update(counts)
    return total


def _add_names(names: tuple[Any, ...], learned: ColumnSchema) -> tuple[Any, ...]:
    """Give the unknown names the codes of forgotten ones, which no tree depends on, and then further codes."""
    unknown = compress(names, np.isnan(find_codes(names, learned)))
    filled = [next(unknown, None) if name is None else name for name in learned.categories or ()]
    return (*filled, *unknown)


def list_blank_columns(schema: Schema, cuts: list[FeatureCuts]) -> list[int]:
    """Return the columns of which the model knows no value. No tree has split on those."""
    return [
        position
        for position, column in enumerate(schema.columns)
        if not len(cuts[position].top_values)
        or (column.is_categorical and column.has_forgotten and not column.code_of_category)
    ]


def _count_names(schema: Schema, position: int, X: Any, rows: np.ndarray | None) -> Counter[Any]:
    column, sizes = read_distinct_values(X, schema, position, rows)
    if column.kind == "number":  # integers that are too large for a float
        return Counter({int(value): size for value, size in column.count_distinct(sizes).items() if value % 1 == 0})
    return column.count_distinct(sizes) if column.categories else Counter()
