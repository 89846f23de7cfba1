"""The schema of a table that is seen a batch at a time: the one that the whole table would give."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.schema import ColumnSchema, Kind, Schema, column_title
from gpuboost.data.tables.calendar import SeenParts, list_varying_parts, see_parts
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.encoding import FLOAT64_INTEGERS, KIND_WORDS, learn_column, name_integers, origin_for
from gpuboost.data.tables.misread_text import warn_if_misread
from gpuboost.data.tables.names import align_columns, categorical_mask, names_of
from gpuboost.data.tables.reading import learn_ranked_columns
from gpuboost.data.tables.series import read_series, take_rows
from gpuboost.data.tables.sources import open_table
from gpuboost.data.tables.time_text import as_times, read_iso_times


class _Seen(NamedTuple):
    """What the batches so far held in one column."""

    kinds: frozenset[Kind] = frozenset()
    is_categorical: bool = False
    categories: frozenset[Any] = frozenset()  # text, or the integers of a categorical column
    extremes: tuple[int, ...] = ()  # of integers and times
    has_fractions: bool = False  # floats, or times finer than a second
    calendar: SeenParts = frozenset()
    integer_type: str | None = None

    def join(self, other: "_Seen") -> "_Seen":
        extremes = self.extremes + other.extremes
        return _Seen(
            self.kinds | other.kinds,
            self.is_categorical or other.is_categorical,
            self.categories if other.categories <= self.categories else self.categories | other.categories,
            extremes and (min(extremes), max(extremes)),
            self.has_fractions or other.has_fractions,
            self.calendar | other.calendar,
            self.integer_type or other.integer_type,
        )


class BatchSurvey(NamedTuple):
    names: tuple[str, ...] | None
    columns: list[_Seen]
    ranked: dict[int, ColumnSchema]


def survey_batch(
    X: Any,
    kept_rows: np.ndarray | None,
    categorical_features: Any,
    so_far: BatchSurvey | None,
    monotone_constraints: Any = None,
) -> BatchSurvey:
    source = open_table(X)
    names = names_of(source)
    positions = list(range(source.shape[1]))
    if so_far is not None:
        if source.shape[1] != len(so_far.columns):
            raise ValueError(
                f"A batch of X has {source.shape[1]} columns, but an earlier one has {len(so_far.columns)}."
            )
        names = so_far.names
        positions = align_columns(source, Schema((ColumnSchema("empty"),) * len(positions), so_far.names))
    columns = []
    ranked = learn_ranked_columns(source, names, positions, monotone_constraints)
    if so_far is not None:
        _check_orders(ranked, so_far.ranked)
    for index, is_named in enumerate(categorical_mask(categorical_features, names, len(positions))):
        series = source.column(positions[index])
        title = column_title(names, index)
        column = read_series(series if kept_rows is None else take_rows(series, kept_rows), title)
        if so_far is None and not is_named and index not in ranked and as_times(column).categories:
            warn_if_misread(column, title)
        columns.append(_see(column, is_named).join(_Seen() if so_far is None else so_far.columns[index]))
    return BatchSurvey(names, columns, ranked)


def _check_orders(ranked: dict[int, ColumnSchema], other: dict[int, ColumnSchema]) -> None:
    if ranked != other:
        raise ValueError("A monotone column must have the same ordered categories in all parts of X.")


def _see(column: Column, is_named: bool) -> _Seen:
    seen = _Seen(frozenset({column.kind}) - {"empty"}, is_named or column.has_category_dtype)
    if column.kind == "empty" or column.categories:
        return seen._replace(categories=frozenset(column.categories))
    if column.values.dtype.kind == "f":
        return seen._replace(has_fractions=True)
    categories = np.unique(column.present_values()).tolist() if seen.is_categorical and column.kind == "number" else ()
    return seen._replace(
        categories=frozenset(categories),
        extremes=column.integer_range,
        has_fractions=column.nanoseconds is not None,
        calendar=see_parts(column),
        integer_type=name_integers(column, seen.is_categorical),
    )


def merge_surveys(surveys: Iterable[BatchSurvey | None]) -> Schema:
    """From the surveys of all processes."""
    first, *others = (survey for survey in surveys if survey is not None)
    columns = first.columns
    for other in others:
        if other.names != first.names or len(other.columns) != len(columns):
            raise ValueError("The parts of X have different columns.")
        _check_orders(first.ranked, other.ranked)
        columns = list(map(_Seen.join, columns, other.columns))
    learned = tuple(
        first.ranked.get(index) or _settle(seen, column_title(first.names, index)) for index, seen in enumerate(columns)
    )
    derived = []
    for index, (column, seen) in enumerate(zip(learned, columns, strict=True)):
        if column.kind == "date" and not column.is_categorical:
            times = read_iso_times(list(seen.categories)) if column.was_text else None
            derived += list_varying_parts(index, seen.calendar if times is None else see_parts(times))
    return Schema(learned, first.names, tuple(derived))


def _settle(seen: _Seen, title: str) -> ColumnSchema:
    kinds = seen.kinds - {"text"} if "mixed" in seen.kinds else seen.kinds
    if len(kinds) > 1:
        found = " and ".join(KIND_WORDS[kind] for kind in sorted(seen.kinds))
        raise ValueError(f"{title} holds {found} in different batches. Give it one dtype in all.")
    kind: Kind = next(iter(kinds), "empty")
    if kind == "text" and not seen.is_categorical and (times := read_iso_times(list(seen.categories))):
        return replace(learn_column(times, is_named_categorical=False), was_text=True)
    if kind in ("text", "mixed"):
        return ColumnSchema(kind, True, tuple(sorted(seen.categories)))
    is_huge = not seen.has_fractions and max(map(abs, seen.extremes), default=0) >= FLOAT64_INTEGERS
    if kind == "number" and is_huge and seen.is_categorical:
        return ColumnSchema(kind, True, tuple(sorted(seen.categories)), integer_type=seen.integer_type)
    has_origin = is_huge if kind == "number" else seen.has_fractions
    origin = origin_for(*seen.extremes) if has_origin else 0
    return ColumnSchema(kind, seen.is_categorical, origin=origin, integer_type=seen.integer_type)
