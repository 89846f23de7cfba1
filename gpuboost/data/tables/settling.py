"""Letting a whole table settle how its text is read, for a fit that gets only some of its rows.

Those rows may lack the one value that shows which field of a date is the day, or the only text among numbers.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.slicing import as_sliceable, name_columns

# What a whole table has shown of the columns that hold text, by position.
Settled = Mapping[int, ColumnSchema]

_SETTLED = ContextVar[tuple[Schema, Settled] | None]("settled", default=None)


def list_text_columns(schema: Schema) -> Settled:
    """Return the columns that held text, without their categories, which each fit learns from its own rows."""
    return {
        position: replace(column, categories=None)
        for position, column in enumerate(schema.columns)
        if column.was_text or column.kind in ("text", "mixed")
    }


@contextmanager
def reading_as_settled(X: Any, settled: Settled) -> Iterator[None]:
    """Make a fit to X in this block read these columns as given. A negative position counts from the last column."""
    header = name_columns(as_sliceable(X))
    token = _SETTLED.set((header, {position % header.n_columns: column for position, column in settled.items()}))
    try:
        yield
    finally:
        _SETTLED.reset(token)


def find_settled(header: Schema) -> Settled:
    """Return what is settled for a table with this header. A callback may fit a model to another table."""
    own, settled = _SETTLED.get() or (None, {})
    return settled if own == header else {}
