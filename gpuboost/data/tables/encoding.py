"""Learning how a column becomes floats, and turning it into them."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema
from gpuboost.data.tables.column import NANOSECONDS_PER_SECOND, Column
from gpuboost.data.tables.objects import number_as_text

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
            return ColumnSchema("number", is_categorical)
        if is_categorical:
            return ColumnSchema("number", True, tuple(np.unique(column.present_values()).tolist()))
    elif column.nanoseconds is None:
        return ColumnSchema(column.kind, is_categorical)
    return ColumnSchema(column.kind, is_categorical, origin=origin_for(*column.integer_range))


def origin_for(least: int, greatest: int) -> int:
    """Floats are densest at zero. The point of the range nearest to zero moves no value away from it."""
    return int(float(min(max(least, 0), greatest)))


def check_kind(column: Column, learned: ColumnSchema, title: str) -> None:
    """Refuse a column whose values cannot be compared with those of the fit."""
    kinds = {column.kind, learned.kind}
    if len(kinds) == 1 or "empty" in kinds or kinds == {"text", "mixed"}:
        return
    if (learned.kind, column.kind) != ("mixed", "number"):
        example = f", such as {column.categories[0]!r}," if column.kind == "text" else ","
        raise ValueError(
            f"{title} holds {KIND_WORDS[column.kind]}{example} but held {KIND_WORDS[learned.kind]} "
            "when the model was fitted."
        )


def fits_float32(column: Column, learned: ColumnSchema) -> bool:
    """Whether `encode_column` gives values that float32 is sure to hold exactly."""
    if "empty" in (column.kind, learned.kind):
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
    if "empty" in (column.kind, learned.kind):
        out[:] = np.nan
    elif column.categories:
        out[:] = _codes_of(column.categories, learned, out.dtype)[column.values]
    elif learned.categories is not None:
        distinct, positions = np.unique(column.values, return_inverse=True)
        categories = map(number_as_text, distinct.tolist()) if learned.kind == "mixed" else distinct.tolist()
        out[:] = _codes_of(categories, learned, out.dtype)[positions]
    else:
        out[:] = _distance_from(learned.origin, column.values) if learned.origin else column.values
        if column.nanoseconds is not None:
            out += column.nanoseconds / NANOSECONDS_PER_SECOND
    if column.missing is not None:
        out[column.missing] = np.nan


def _largest_magnitude(column: Column) -> int:
    least, greatest = column.integer_range
    return max(-least, greatest)


def _codes_of(categories: Iterable[Any], learned: ColumnSchema, dtype: np.dtype) -> np.ndarray:
    return np.fromiter(map(learned.code_of_category.get, categories, repeat(np.nan)), dtype=dtype)


def _distance_from(origin: int, values: np.ndarray) -> np.ndarray:
    """`values - origin` with one rounding and no overflow. The origin is always exact as a float."""
    if values.dtype == object:
        return (values - origin).astype(np.float64)
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64) - float(origin)
    # Each half of a 64-bit integer is exact in float64, and so is its difference from the origin's half.
    origin_high, origin_low = divmod(origin, 2**32)
    return ((values >> 32) - float(origin_high)) * 2.0**32 + ((values & 0xFFFFFFFF) - float(origin_low))
