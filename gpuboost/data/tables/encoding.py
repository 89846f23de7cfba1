"""Learning how a column becomes floats, and turning it into them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema
from gpuboost.data.spellings import normalise, spells_number
from gpuboost.data.tables.column import NANOSECONDS_PER_SECOND, Column
from gpuboost.data.tables.misread_text import is_plain_number
from gpuboost.data.tables.objects import number_as_text
from gpuboost.data.tables.time_text import as_times, is_missing_time, read_iso_time
from gpuboost.warning import warn

# Integers of smaller magnitude are exact, and no other integer rounds to one of them.
FLOAT32_INTEGERS = 2**24
FLOAT64_INTEGERS = 2**53

KIND_WORDS = {
    "number": "numbers",
    "date": "dates",
    "duration": "durations",
    "text": "text",
    "mixed": "both text and numbers",
}


def learn_column(column: Column, is_named_categorical: bool) -> ColumnSchema:
    if column.kind in ("text", "mixed"):
        return ColumnSchema(column.kind, True, tuple(sorted(set(column.categories))))
    is_categorical = is_named_categorical or column.has_category_dtype
    if column.kind == "number":
        if column.values.dtype.kind == "f" or _largest_magnitude(column) < FLOAT64_INTEGERS:
            return ColumnSchema("number", is_categorical, integer_type=name_integers(column, is_categorical))
        if is_categorical:
            categories = tuple(np.unique(column.present_values()).tolist())
            return ColumnSchema("number", True, categories, integer_type=name_integers(column, True))
    elif column.nanoseconds is None:
        return ColumnSchema(column.kind, is_categorical)
    return ColumnSchema(column.kind, is_categorical, origin=origin_for(*column.integer_range))


def name_integers(column: Column, is_categorical: bool) -> str | None:
    """The dtype of a column whose categories are integers."""
    is_named = is_categorical and column.kind == "number" and column.values.dtype.kind in "iu"
    return column.values.dtype.name if is_named else None


def learn_order(declared: Column) -> ColumnSchema:
    """From the categories of an ordered dtype, for a column that is split by that order."""
    if declared.categories:
        return ColumnSchema(declared.kind, False, tuple(declared.categories[each] for each in declared.values.tolist()))
    if (declared.values[:-1] <= declared.values[1:]).all():
        return learn_column(replace(declared, has_category_dtype=False), is_named_categorical=False)
    if declared.kind == "number":
        return ColumnSchema("mixed", False, tuple(map(number_as_text, declared.values.tolist())))
    return learn_column(declared, is_named_categorical=True)


def origin_for(least: int, greatest: int) -> int:
    """Floats are densest at zero. The point of the range nearest to zero moves no value away from it."""
    return int(float(min(max(least, 0), greatest)))


def conform(column: Column, learned: ColumnSchema, title: str) -> Column:
    """As the kind of values that the fit had. Refuse a column that cannot be compared with those."""
    if learned.kind in ("date", "duration"):
        column = as_times(_drop_strays(column, learned, title) if learned.was_text else column)
    kinds = {column.kind, learned.kind}
    if len(kinds) == 1 or "empty" in kinds or (column.kind, learned.kind) == ("text", "mixed"):
        return column
    # Only the fit decides whether numbers may stand for text, so that a row fares alike in any batch.
    if column.kind in ("number", "mixed") and learned.kind in ("text", "mixed") and learned.may_hold_numbers:
        if column.kind == "mixed":
            return column
        # A file that happens to have only a column's numeric categories is read as numbers.
        distinct, positions = np.unique(column.values, return_inverse=True)
        texts = Column("mixed", np.arange(len(distinct)), categories=tuple(map(number_as_text, distinct.tolist())))
        return texts.take(np.where(column.missing_rows(), -1, positions))
    if column.categories and learned.kind != "number" and all(map(is_missing_time, column.categories)):
        return Column.empty(len(column.values))
    example, place = ",", ""
    if column.categories:
        tests = {"number": is_plain_number, "text": lambda text: not spells_number(text)}
        is_readable: Any = tests.get(learned.kind, read_iso_time)
        position = next((index for index, text in enumerate(column.categories) if not is_readable(text)), 0)
        example = f", such as {column.categories[position]!r},"
        place = f" That value is at row {np.argmax((column.values == position) & ~column.missing_rows())}."
    elif column.kind == "number":
        row = np.argmin(column.missing_rows())
        place = f" Row {row} has {column.values[row]}."
    if learned.kind == "text" and column.kind in ("number", "mixed"):
        place += " If that is a category, give it as text."
    raise ValueError(
        f"{title} holds {KIND_WORDS[column.kind]}{example} but held {KIND_WORDS[learned.kind]} "
        f"when the model was fitted.{place}"
    )


def _drop_strays(column: Column, learned: ColumnSchema, title: str) -> Column:
    times = list(map(read_iso_time, column.categories))
    is_stray = [time is None or time[0] not in (learned.kind, "empty") for time in times]
    if not any(is_stray):
        return column
    warn(
        f"{title} held {KIND_WORDS[learned.kind]} in ISO 8601 when the model was fitted, and "
        f"{column.categories[is_stray.index(True)]!r} is not one, so it counts as missing. Spell it as in the fit, or "
        "name the column in categorical_features if it holds categories."
    )
    kept = tuple("" if flag else text for text, flag in zip(column.categories, is_stray, strict=True))
    return replace(column, kind="text", categories=kept)


def _is_all_missing(column: Column, learned: ColumnSchema) -> bool:
    """A column that was empty in the fit keeps its numbers, as in an array: a warm start may split on them."""
    return column.kind == "empty" or (learned.kind == "empty" and column.kind != "number")


def fits_float32(column: Column, learned: ColumnSchema) -> bool:
    """Whether `encode_column` gives values that float32 is sure to hold exactly."""
    if _is_all_missing(column, learned):
        return True
    if learned.categories is not None:
        return len(learned.categories) <= FLOAT32_INTEGERS
    if learned.origin or column.nanoseconds is not None:
        return False
    if column.values.dtype.kind == "f":
        return column.values.itemsize <= 4
    return _largest_magnitude(column) < FLOAT32_INTEGERS


def encode_column(column: Column, learned: ColumnSchema, out: np.ndarray) -> None:
    """Write the column's numbers to `out`, with NaN for missing values and unseen categories."""
    if _is_all_missing(column, learned):
        out[:] = np.nan
    elif column.categories:
        out[:] = find_codes(column.categories, learned).astype(out.dtype)[column.values]
    elif learned.categories is not None:
        distinct, positions = np.unique(column.values, return_inverse=True)
        categories = distinct.tolist()
        out[:] = find_codes(list(map(number_as_text, categories)) if learned.kind == "mixed" else categories, learned)[
            positions
        ]
    else:
        out[:] = _distance_from(learned.origin, column.values) if learned.origin else column.values
        if column.nanoseconds is not None:
            # Rounding must not carry a time into the next second, which may lie on another day.
            np.minimum(out + column.nanoseconds / NANOSECONDS_PER_SECOND, np.nextafter(out + 1, out), out=out)
    if column.missing is not None:
        out[column.missing] = np.nan


def _largest_magnitude(column: Column) -> int:
    least, greatest = column.integer_range
    return max(-least, greatest)


def find_codes(categories: Sequence[Any], learned: ColumnSchema) -> np.ndarray:
    """NaN for an unseen one. Text that is only spelled otherwise matches, if just one category is like it."""
    codes = np.fromiter(map(learned.code_of_category.get, categories, repeat(np.nan)), np.float64)
    if learned.kind != "number":
        for position in np.flatnonzero(np.isnan(codes)).tolist():
            codes[position] = learned.code_of_spelling.get(normalise(categories[position]), np.nan)
    return codes


def _distance_from(origin: int, values: np.ndarray) -> np.ndarray:
    """`values - origin` with one rounding and no overflow. The origin is always exact as a float."""
    if values.dtype == object:
        return (values - origin).astype(np.float64)
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64) - float(origin)
    # Each half of a 64-bit integer is exact in float64, and so is its difference from the origin's half.
    origin_high, origin_low = divmod(origin, 2**32)
    return ((values >> 32) - float(origin_high)) * 2.0**32 + ((values & 0xFFFFFFFF) - float(origin_low))
