"""Turning columns into floats, as their schema says."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema, Notation, Schema
from gpuboost.data.tables.column import FLOAT32_INTEGERS, FLOAT64_INTEGERS, KIND_WORDS, NANOSECONDS_PER_SECOND, Column
from gpuboost.data.tables.number_text import changes_value
from gpuboost.data.tables.objects import as_text, number_as_text
from gpuboost.data.tables.survey import choose_schema, survey_column
from gpuboost.data.tables.typed_text import Reading, find_reading, read_text
from gpuboost.data.zones import NO_NAME
from gpuboost.warning import warn

_ROWS_PER_SCAN = 4096


def learn_column(column: Column, is_named_categorical: bool) -> ColumnSchema:
    """Return the schema of a whole column that is no part of X, such as y."""
    survey, _ = survey_column(column, is_named_categorical)
    while survey.plan_next is not None:
        survey, _ = survey_column(column, is_named_categorical, survey.plan_next)
    return choose_schema(survey, "A column")


def learn_order(declared: Column) -> ColumnSchema:
    """Return the schema of a column that is split by the declared order of its dtype's categories."""
    if declared.categories:
        return ColumnSchema(declared.kind, False, tuple(declared.categories[each] for each in declared.values.tolist()))
    if (declared.values[:-1] <= declared.values[1:]).all():
        return learn_column(replace(declared, has_category_dtype=False), is_named_categorical=False)
    if declared.kind == "number":
        return ColumnSchema("mixed", False, tuple(map(number_as_text, declared.values.tolist())))
    return learn_column(declared, is_named_categorical=True)


def as_exact_floats(numbers: np.ndarray) -> np.ndarray | None:
    """Return an array of one real dtype as a matrix, or None if its integers need an origin for each column."""
    if numbers.dtype.kind == "f":
        return np.require(numbers, np.float32 if numbers.itemsize <= 4 else np.float64, "A")
    largest = 0 if numbers.itemsize <= 2 else max(-int(numbers.min()), int(numbers.max()))
    if largest >= FLOAT64_INTEGERS:
        return None
    return numbers.astype(np.float32 if largest < FLOAT32_INTEGERS else np.float64)


def list_empty_columns(matrix: np.ndarray) -> list[int]:
    """Return the columns that are all NaN. The first rows rule out nearly every other."""
    candidates = np.flatnonzero(np.isnan(matrix[0]))
    for start in range(0, len(matrix), _ROWS_PER_SCAN):
        if len(candidates) == 0:
            break
        candidates = candidates[np.isnan(matrix[start : start + _ROWS_PER_SCAN, candidates]).all(axis=0)]
    return candidates.tolist()


def conform(column: Column, schema: Schema, position: int, strays: dict[int, str] | None) -> Column:
    """Return the column as the kind of values that the fit had there. Refuse one that cannot be compared with those.

    If the fit read text as numbers or times, other text counts as missing, and an example of it is noted in `strays`.
    Pass None for a column that the schema was learned from.
    """
    learned = schema.columns[position]
    if (column.categories and learned.kind in ("number", "date", "duration")) or (learned.was_text and strays is None):
        column = _read_as_learned(column, schema, position, strays)
    kinds = {column.kind, learned.kind}
    if kinds == {"date"}:
        _check_zone(column, learned, schema.title(position))
    if len(kinds) == 1 or "empty" in kinds or (column.kind, learned.kind) == ("text", "mixed"):
        return column
    # Only the fit decides whether numbers may stand for text, so that a row fares alike in any batch.
    takes_numbers = learned.kind in ("text", "mixed") and (position in schema.text_scorers or learned.may_hold_numbers)
    if column.kind in ("number", "mixed") and takes_numbers:
        return as_text(column)  # a file that happens to have only a column's numeric categories is read as numbers
    example = next((text for text in column.categories if text in column.number_texts), None)
    advice = " If that is a category, give it as text." if learned.kind == "text" else ""
    raise _refuse_kind(column, learned, schema.title(position), example, advice)


def _read_as_learned(column: Column, schema: Schema, position: int, strays: dict[int, str] | None) -> Column:
    """Read text by the notation of the fit. The column's own values settle whatever the fit left open."""
    learned, title = schema.columns[position], schema.title(position)
    known, own = learned.notation, Reading() if strays is None else find_reading(column.count_distinct(None))
    unit = "" if changes_value(own.notation.unit) else own.notation.unit
    found = own.notation._replace(unit=unit, multiplies=own.notation.multiplies and not changes_value(known.unit))
    notation = Notation._make(first or second for first, second in zip(known, found, strict=True))
    is_settled_here = (found.decimal_mark or found.order) and not (known.decimal_mark or known.order)
    if own.doubt and own.kind == learned.kind and is_settled_here:
        warn(f"{title} {own.doubt}")
    read, unread = read_text(column, learned.kind, notation)
    if unread and not learned.was_text:
        cause = f" The column {own.doubt.partition('. ')[0]}." if own.doubt else ""
        raise _refuse_kind(column, learned, title, unread[0], cause)
    if unread and strays is not None:
        strays[position] = min(unread)
    return read


def _check_zone(column: Column, learned: ColumnSchema, title: str) -> None:
    if learned.zone is None:
        return
    if learned.zone.name == NO_NAME and column.zones != {NO_NAME}:
        raise ValueError(
            f"{title} has times with a time zone, but had none when the model was fitted. Convert them to the zone "
            "that those were in, and then drop it, as pandas does with tz_convert(zone).dt.tz_localize(None)."
        )
    if learned.zone.name != NO_NAME and NO_NAME in column.zones:
        raise ValueError(
            f"{title} has times without a time zone, but was in {learned.zone.name} when the model was fitted. Give "
            "them the zone that they are in, as pandas does with tz_localize(zone)."
        )
    if learned.zone.is_offset and _has_changed_clocks(column, learned.zone.offsets[0]):
        warn(
            f"{title} was all in {learned.zone.name} when the model was fitted, and now has times an hour off that. If "
            "the clocks have changed for summer or winter, their calendar parts are an hour off too. Fit again with "
            "the column in its named zone, as pandas gives it with tz_convert(zone)."
        )


def _has_changed_clocks(column: Column, offset: int) -> bool:
    offsets = column.list_offsets()
    return bool(((np.abs(offsets - offset) == 3600) & (offsets != 0)).any())  # UTC is only another way to write a time


def _refuse_kind(column: Column, learned: ColumnSchema, title: str, example: str | None, advice: str) -> ValueError:
    is_present, shown, place = ~column.missing_rows(), ",", ""
    if example is not None:
        row = np.argmax((column.values == column.categories.index(example)) & is_present)
        shown, place = f", such as {example!r},", f" That value is at row {row}.{advice}"
    elif column.kind == "number":
        place = f" Row {np.argmax(is_present)} has {column.values[np.argmax(is_present)]}.{advice}"
    return ValueError(
        f"{title} holds {KIND_WORDS[column.kind]}{shown} but held {KIND_WORDS[learned.kind]} when the model was "
        f"fitted.{place}"
    )


def _is_all_missing(column: Column, learned: ColumnSchema) -> bool:
    """Whether the column becomes all NaN. Numbers in one that was empty in the fit stay, for a warm start to use."""
    return column.kind == "empty" or (learned.kind == "empty" and column.kind != "number")


def encode_columns(columns: list[Column], schema: Schema) -> np.ndarray:
    """Return the matrix of the user's columns, as float32 if that is exact."""
    dtype = np.float32 if all(map(_fits_float32, columns, schema.columns)) else np.float64
    matrix = np.empty((len(columns[0].values), len(columns)), dtype=dtype, order="F")
    for position, (column, learned) in enumerate(zip(columns, schema.columns, strict=True)):
        encode_column(column, learned, matrix[:, position])
    return matrix


def _fits_float32(column: Column, learned: ColumnSchema) -> bool:
    """Whether `encode_column` gives values that float32 is sure to hold exactly."""
    if _is_all_missing(column, learned):
        return True
    if learned.categories is not None:
        return len(learned.categories) <= FLOAT32_INTEGERS
    if learned.origin or column.nanoseconds is not None:
        return False
    if column.values.dtype.kind == "f":
        return column.values.itemsize <= 4
    return max(map(abs, column.integer_range)) < FLOAT32_INTEGERS


def encode_column(column: Column, learned: ColumnSchema, out: np.ndarray | None = None) -> np.ndarray:
    """Return the column's numbers, in `out` or as new float64, with NaN for missing values and unseen categories."""
    out = np.empty(len(column.values)) if out is None else out
    if _is_all_missing(column, learned):
        out[:] = np.nan
    elif column.categories:
        out[:] = find_codes(column.categories, learned).astype(out.dtype)[column.values]
    elif learned.categories is not None:
        distinct, positions = np.unique(column.values, return_inverse=True)
        categories = list(map(number_as_text, distinct.tolist())) if learned.kind == "mixed" else distinct.tolist()
        out[:] = find_codes(categories, learned)[positions]
    else:
        out[:] = _distance_from(learned.origin, column.values) if learned.origin else column.values
        if column.nanoseconds is not None:
            # Rounding must not carry a time into the next second, which may lie on another day.
            np.minimum(out + column.nanoseconds / NANOSECONDS_PER_SECOND, np.nextafter(out + 1, out), out=out)
    if column.missing is not None:
        out[column.missing] = np.nan
    return out


def find_codes(categories: Sequence[Any], learned: ColumnSchema) -> np.ndarray:
    """Return each category's code, or NaN if it is unseen. New text matches a known one if no other is like it."""
    codes = np.fromiter(map(learned.code_of_category.get, categories, repeat(np.nan)), np.float64)
    if learned.kind != "number":
        for position in np.flatnonzero(np.isnan(codes)).tolist():
            codes[position] = learned.find_code(categories[position])
    return codes


def _distance_from(origin: int, values: np.ndarray) -> np.ndarray:
    """Return `values - origin`, with one rounding and no overflow. The origin is always exact as a float."""
    if values.dtype == object:
        return (values - origin).astype(np.float64)
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64) - float(origin)
    # Each half of a 64-bit integer is exact in float64, and so is its difference from the origin's half.
    origin_high, origin_low = divmod(origin, 2**32)
    return ((values >> 32) - float(origin_high)) * 2.0**32 + ((values & 0xFFFFFFFF) - float(origin_low))
