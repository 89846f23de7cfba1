"""Columns of Python objects, whose kind is found from their distinct values."""

import datetime
import enum
import itertools
import math
import numbers
import uuid
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

from gpuboost.data.schema import Kind
from gpuboost.data.spellings import marks_gap
from gpuboost.data.tables.column import KIND_WORDS, NANOSECONDS_PER_SECOND, Column
from gpuboost.data.zones import NO_NAME, name_zone

_EPOCH = datetime.datetime(1970, 1, 1)


def read_objects(objects: list[Any], title: str) -> Column:
    """Read a list of values. `title` is what an error calls the column."""
    types = set(map(type, objects))
    if types <= {float, np.float64}:
        return Column("number", np.array(objects, dtype=np.float64))
    for value_type in types:
        if value_type.__hash__ is None:
            raise _unsupported(next(value for value in objects if type(value) is value_type), title)
    if datetime.datetime in types and any(getattr(value, "fold", 0) for value in objects):
        return read_distinct(objects, title)  # the two times of an hour that the clocks repeat compare as equal
    numbering: dict[Any, int] = defaultdict(itertools.count().__next__)
    positions = np.fromiter(map(numbering.__getitem__, objects), dtype=np.intp, count=len(objects))
    return read_distinct(list(numbering), title).take(positions)


def read_distinct(objects: list[Any], title: str) -> Column:
    """Read values one by one, which suits a list with no repeats."""
    if set(map(type, objects)) == {str}:
        return Column("text", np.arange(len(objects)), categories=tuple(objects))
    kinds, values = zip(*(_classify(value, title) for value in objects), strict=True) if objects else ((), ())
    if "text" in kinds and ("date" in kinds or "duration" in kinds):
        pairs = zip(kinds, values, strict=True)
        kinds = tuple("empty" if kind == "text" and marks_gap(value) else kind for kind, value in pairs)
    is_present = np.array([kind != "empty" for kind in kinds], dtype=bool)
    present = list(itertools.compress(values, is_present))
    kind = join_kinds(set(kinds) - {"empty"}, present, title)
    if kind == "empty":
        return Column.empty(len(objects))
    if kind == "number":
        column = Column(kind, make_number_array(present, title))
    elif kind in ("text", "mixed"):
        categories = tuple(value if isinstance(value, str) else number_as_text(value) for value in present)
        number_texts = frozenset(itertools.compress(categories, (not isinstance(value, str) for value in present)))
        column = Column(kind, np.arange(len(categories)), categories=categories, number_texts=number_texts)
    else:
        seconds, nanoseconds = np.array([divmod(value, NANOSECONDS_PER_SECOND) for value in present]).T
        column = Column(kind, seconds, nanoseconds=nanoseconds if nanoseconds.any() else None)
        column = _note_zones(column, list(itertools.compress(objects, is_present))) if kind == "date" else column
    return column.take(np.where(is_present, np.cumsum(is_present) - 1, -1))


def _note_zones(column: Column, dates: list[Any]) -> Column:
    zones = [getattr(date, "tzinfo", None) for date in dates]
    if (names := frozenset(map(name_zone, zones))) == {NO_NAME}:
        return column
    offsets = [0 if zone is None else date.utcoffset().total_seconds() for date, zone in zip(dates, zones, strict=True)]
    return replace(column, zones=names, offsets=np.array(offsets, np.int64))


def as_text(column: Column) -> Column:
    """Return a column of numbers as the categories that they would be among text. Return any other as it is."""
    if column.kind != "number":
        return column
    is_present = ~column.missing_rows()
    distinct, positions = np.unique(column.values[is_present], return_inverse=True)
    places = np.full(len(is_present), -1)
    places[is_present] = positions
    texts = tuple(map(number_as_text, distinct.tolist()))
    return Column("mixed", np.arange(len(texts)), categories=texts).take(places)


def join_kinds(kinds: Set[Kind], values: Iterable[Any], title: str) -> Kind:
    """Return the kind of a column whose values are of these kinds. An error shows a text from among `values`."""
    if len(kinds) <= 1:
        return next(iter(kinds), "empty")
    if kinds == {"text", "number"}:
        return "mixed"
    found = " and ".join(KIND_WORDS[kind] for kind in sorted(kinds))
    example = f", such as {min(each for each in values if isinstance(each, str))!r}" if "text" in kinds else ""
    raise ValueError(f"{title} mixes values of different kinds: {found}{example}. Convert them to one kind.")


def number_as_text(number: float) -> str:
    """Return the category of a number among text. Equal numbers get the same one, whatever their type."""
    return str(int(number)) if _is_whole(number) else repr(number)


def _is_whole(number: float) -> bool:
    return isinstance(number, int) or number.is_integer()


def make_number_array(values: list[Any], title: str) -> np.ndarray:
    """Return the numbers as an array. Integers stay integers, since float64 would round the large ones."""
    if all(isinstance(value, bool) for value in values):
        return np.array(values, dtype=bool)
    largest = max((abs(value) for value in values if isinstance(value, int)), default=0)
    if largest >= 2**1023:
        raise ValueError(f"{title} holds an integer too large for float64.")
    if all(isinstance(value, int) for value in values) or (largest > 2**53 and all(map(_is_whole, values))):
        integers = [int(value) for value in values]
        return np.array(integers, dtype=np.int64 if max(map(abs, integers)) < 2**63 else object)
    return np.array(values, dtype=np.float64)


def _classify(value: Any, title: str) -> tuple[Kind, Any]:
    """Return a value's kind, and the value as a str, bool, int or float. Dates and durations are in nanoseconds."""
    pandas = get_pandas()
    if value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT)):
        return "empty", None
    if isinstance(value, str):
        return "text", str.__str__(value)
    if isinstance(value, bytes):
        return "text", value.decode(errors="backslashreplace")
    if isinstance(value, bool | np.bool_):
        return "number", bool(value)
    if isinstance(value, np.datetime64 | np.timedelta64):  # before the integers: timedelta64 is one
        return _classify_numpy_time(value)
    if isinstance(value, numbers.Integral):
        return "number", int(value)
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return "number", int(value)
    if isinstance(value, numbers.Real | Decimal):
        return ("empty", None) if math.isnan(value) else ("number", float(value))
    if isinstance(value, numbers.Complex):
        raise ValueError(f"Complex data not supported: {title} holds {value!r}.")
    if pandas is not None and isinstance(value, pandas.Period):
        return _classify(value.start_time, title)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _classify_python_time(value)
    if isinstance(value, enum.Enum | uuid.UUID) or (pandas is not None and isinstance(value, pandas.Interval)):
        return "text", str(value)
    raise _unsupported(value, title)


def _classify_numpy_time(value: Any) -> tuple[Kind, int | None]:
    if np.isnat(value):
        return "empty", None
    seconds = value.astype(f"{value.dtype.kind}8[s]")  # apart from the rest, as nanoseconds overflow after 2262
    rest = (value - seconds).astype("m8[ns]")
    nanoseconds = int(seconds.astype(np.int64)) * NANOSECONDS_PER_SECOND + int(rest.astype(np.int64))
    return "date" if isinstance(value, np.datetime64) else "duration", nanoseconds


def _classify_python_time(value: datetime.date | datetime.time | datetime.timedelta) -> tuple[Kind, int]:
    if isinstance(value, datetime.timedelta):
        return "duration", _nanoseconds(value) + getattr(value, "nanoseconds", 0)
    if isinstance(value, datetime.time):
        return "duration", _nanoseconds(datetime.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH)
    if isinstance(value, datetime.datetime):
        clock = datetime.datetime.combine(value.date(), value.time())
        elapsed = clock - _EPOCH - (value.utcoffset() or datetime.timedelta())
        return "date", _nanoseconds(elapsed) + getattr(value, "nanosecond", 0)
    return "date", _nanoseconds(value - _EPOCH.date())


def _nanoseconds(duration: datetime.timedelta) -> int:
    return (duration.days * 86_400 + duration.seconds) * NANOSECONDS_PER_SECOND + duration.microseconds * 1000


def _unsupported(value: Any, title: str) -> TypeError:
    return TypeError(
        f"{title} holds a value of type {type(value).__name__}, but each value of this argument must be a string, "
        "a number, a boolean, a date, a duration or missing."
    )
