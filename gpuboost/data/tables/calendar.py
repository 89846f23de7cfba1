"""The hour, weekday, day and month of a date, in its own zone. To a tree, the date itself is only one rising number."""

from collections import Counter
from typing import TypeVar

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS, Derivation
from gpuboost.data.tables.column import Column
from gpuboost.data.zones import WEEK, SeenOffsets

Key = TypeVar("Key")

# For each part and each value that it took, the first and the last hour in which it did, in seconds since 1970.
SeenParts = dict[tuple[str, int], tuple[int, int]]

_HOUR, _DAY = 3600, 86_400
_LONGEST_STAY = {"hour": _HOUR, "weekday": _DAY, "day": _DAY, "month": 31 * _DAY}  # how long a part keeps one value
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday


def find_part(part: str, seconds: np.ndarray) -> np.ndarray:
    """Return that part of each time, given as int64 seconds since 1970. Monday is 0; days and months start at 1."""
    if part == "hour":
        return seconds // _HOUR % 24
    days = seconds // _DAY
    if part == "weekday":
        return (days + _FIRST_WEEKDAY) % 7
    months = days.view("M8[D]").astype("M8[M]")
    return months.view(np.int64) % 12 + 1 if part == "month" else days - months.astype("M8[D]").view(np.int64) + 1


def see_parts(column: Column) -> SeenParts:
    if column.kind != "date":
        return {}
    seconds, seen = np.unique((column.present_values() + column.list_offsets()) // _HOUR) * _HOUR, {}
    for part in CALENDAR_PARTS:
        values = find_part(part, seconds)
        for value in np.unique(values).tolist():
            times = seconds[values == value]
            seen[part, value] = int(times[0]), int(times[-1])
    return seen


def see_offsets(column: Column) -> SeenOffsets:
    """Note when each offset from UTC occurs, if the column's dates each have their own."""
    if column.offsets is None:
        return {}
    seen: SeenOffsets = {}
    is_present = ~column.missing_rows()
    for offset in np.unique(column.offsets[is_present]).tolist():
        times = np.unique(column.values[is_present & (column.offsets == offset)])
        weeks, starts, sizes = np.unique(times // WEEK, return_index=True, return_counts=True)
        spans = zip(times[starts].tolist(), times[starts + sizes - 1].tolist(), strict=True)
        seen |= {(week, offset): span for week, span in zip(weeks.tolist(), spans, strict=True)}
    return seen


def merge_spans(seen: dict[Key, tuple[int, int]], other: dict[Key, tuple[int, int]]) -> dict[Key, tuple[int, int]]:
    """Return what two batches have seen together."""
    shared = {key: seen[key] + other[key] for key in seen.keys() & other.keys()}
    return seen | other | {key: (min(times), max(times)) for key, times in shared.items()}


def list_repeating_parts(position: int, seen: SeenParts) -> list[Derivation]:
    """Return the parts of which at least two values come round again, as March and April do in a second year.

    Until then the rows cannot tell a cycle from a trend. A tree would learn the trend from the part, and start it again
    when the part does. One value is too few: it shows no rise or fall, and a single stray date can supply it.
    """
    n_repeated = Counter(part for (part, _), (first, last) in seen.items() if last - first >= _LONGEST_STAY[part])
    return [Derivation(part, (position,)) for part in CALENDAR_PARTS if n_repeated[part] > 1]
