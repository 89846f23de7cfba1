"""Extending a model's schema to the table of a warm start, by what a new fit would learn from that table.

A column that the model uses is still read as it was. On the table of the first fit, nothing is added.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from typing import Any

import numpy as np

from gpuboost.data.binning.recalling import list_names, recall_names
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.batches import Batches, OneBatch, Result
from gpuboost.data.tables.calendar import SeenParts, list_repeating_parts, merge_spans, see_parts
from gpuboost.data.tables.cudf_frames import CudfFrame
from gpuboost.data.tables.encoding import find_codes
from gpuboost.data.tables.learning import ColumnOptions, learn_batches
from gpuboost.data.tables.names import align_columns, list_some, make_header, read_directions, read_header
from gpuboost.data.tables.placement import is_on_gpu
from gpuboost.data.tables.reading import read_distinct_values
from gpuboost.data.tables.rounding import note_roundings
from gpuboost.data.tables.slicing import as_sliceable, is_frame, take_columns
from gpuboost.data.tables.sources import open_table, unwrap
from gpuboost.data.tables.sparse import is_any_sparse


def extend_schema(
    X: Any, kept_rows: np.ndarray | None, schema: Schema, unused: Container[int], options: ColumnOptions
) -> Schema:
    """Return the schema by which a warm start reads its table or its Batches.

    `unused` has columns on which no prediction depends. Of those, any that was empty is learned as in a first fit.
    """
    if schema.gaps is None:  # an old file does not say which columns had gaps, so any may have had some
        schema = replace(schema, gaps=tuple(range(schema.n_columns)))
    if not isinstance(X, Batches) and (is_on_gpu(X) or is_any_sparse(X)):  # these hold only numbers
        return schema
    batches = X if isinstance(X, Batches) else OneBatch(X, kept_rows, None)
    _refuse_further_columns(X, schema)
    schema = recall_names(batches, schema)
    columns = dict(enumerate(schema.columns))
    if empty := [position for position, column in columns.items() if column.kind == "empty" and position in unused]:
        directions = read_directions(options.monotone_constraints, schema)[empty] * ~schema.is_categorical[empty]
        own = ColumnOptions(schema.is_categorical[empty], directions.tolist(), calendar_parts=False)
        columns.update(zip(empty, _learn_columns(batches, schema, empty, own), strict=True))
    for position, column in enumerate(schema.columns):
        if column.categories is not None and not column.is_categorical:
            columns[position] = _extend_order(batches, schema, position)
    schema = replace(schema, columns=tuple(columns.values()))
    return _add_calendar_parts(batches, schema) if options.calendar_parts else schema


def note_values(schema: Schema, categories: Mapping[int, np.ndarray], gaps: Iterable[int]) -> Schema:
    """Return the schema with a rounding for the numeric `categories`, and with these columns as having gaps.

    What an earlier fit has noted stays.
    """
    columns = list(note_roundings(schema, categories).columns)
    for position in schema.rounded_columns:
        columns[position] = schema.columns[position]
    return replace(schema, columns=tuple(columns), gaps=tuple(sorted({*gaps, *(schema.gaps or ())})))


def _refuse_further_columns(X: Any, schema: Schema) -> None:
    """Refuse columns that the model lacks. `predict` ignores those, but a fit is expected to learn from all."""
    header = X.header if isinstance(X, Batches) else read_header(X)
    labels = () if header is None else header.names or ()
    if schema.names is not None and len(labels) > schema.n_columns:
        further = list_some(repr(label) for label in labels if label not in schema.names)
        raise ValueError(f"warm_start cannot add columns, but X also has {further}. Drop them, or fit a new model.")


def _extend_order(batches: Batches, schema: Schema, position: int) -> ColumnSchema:
    """Give ranks to new categories that the dtype orders after all known ones, and refuse any others.

    The model's thresholds and coefficients refer to the ranks of the known categories, so those cannot move.
    """
    column, names = schema.columns[position], list_names(batches, schema, position)
    if not _list_unknown(names, column):
        return column
    [own] = _learn_columns(batches, schema, [position], ColumnOptions(None, [1], calendar_parts=False))
    known, declared = column.categories or (), () if own.is_categorical else own.categories or ()
    codes = find_codes(declared, column)
    if (last := np.flatnonzero(codes == len(known) - 1)).size and np.isnan(codes[last[0] + 1 :]).all():
        ranked: Any = (*known, *declared[last[0] + 1 :])
        column = replace(column, categories=ranked)
    if unknown := _list_unknown(names, column):
        raise ValueError(
            f"{schema.title(position)} is split by the order of its categories, in which {unknown[0]!r} has no place. "
            f"A warm start can add only categories that an ordered dtype lists after {known[-1]!r}. Fit a new model "
            "with a dtype that lists them all, or make that value missing."
        )
    return column


def _list_unknown(names: tuple[Any, ...], column: ColumnSchema) -> list[Any]:
    return list(compress(names, np.isnan(find_codes(names, column))))


def _add_calendar_parts(batches: Batches, schema: Schema) -> Schema:
    """Add the parts whose cycles repeat in these rows. Earlier rows do not count, as no new tree sees them."""
    derived = list(schema.derived)
    for position, column in enumerate(schema.columns):
        if column.kind == "date" and not column.is_categorical:
            own = reduce(merge_spans, batches.map(partial(_see_parts, schema, position)), SeenParts())
            seen = reduce(merge_spans, batches.row_partition.gather(own))
            derived += [part for part in list_repeating_parts(position, seen) if part not in schema.derived]
    return replace(schema, derived=tuple(derived))


def _see_parts(schema: Schema, position: int, X: Any, kept_rows: np.ndarray | None) -> SeenParts:
    return see_parts(read_distinct_values(X, schema, position, kept_rows)[0])


def _learn_columns(
    batches: Batches, schema: Schema, positions: list[int], options: ColumnOptions
) -> tuple[ColumnSchema, ...]:
    """Learn these columns as a first fit would. The options refer to a table that has only them."""
    return learn_batches(_SomeColumns(batches, schema, positions), options)[0].columns


class _SomeColumns(Batches):
    """The batches of a table, with only some of the columns of its schema."""

    def __init__(self, batches: Batches, schema: Schema, positions: list[int]) -> None:
        self._batches, self._schema, self._positions = batches, schema, positions
        self.weights, self.row_partition = batches.weights, batches.row_partition
        self.header = make_header(schema.names and tuple(schema.names[each] for each in positions), len(positions))

    def map(self, read: Callable[[Any, np.ndarray | None], Result], skips_weightless: bool = True) -> Iterator[Result]:
        return self._batches.map(lambda X, kept_rows: read(self._take(X), kept_rows), skips_weightless)

    def _take(self, X: Any) -> Any:
        source = open_table(X)
        places = np.take(align_columns(source, self._schema), self._positions).tolist()
        if is_frame(X):
            return take_columns(X.native if isinstance(X, CudfFrame) else unwrap(X), places)
        if source.labels is None:
            return take_columns(as_sliceable(X), places)
        # These are dicts or a structured array. In a structured array, each column keeps its name and dtype.
        fields = [(source.labels[place], source.column(place).dtype) for place in places]
        return np.rec.fromarrays(list(map(source.column, places)), fields)
