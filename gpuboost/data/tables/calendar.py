"""The hour, weekday, day and month of a date, in UTC. To a tree, the date itself is only one rising number."""

from collections import Counter

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS, Derivation
from gpuboost.data.tables.column import Column

SeenParts = frozenset[tuple[str, int]]  # each part with each value that it took

_HOUR, _DAY = 3600, 86_400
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
        return frozenset()
    seconds = np.unique(column.present_values() // _HOUR) * _HOUR
    return frozenset((part, value) for part in CALENDAR_PARTS for value in np.unique(find_part(part, seconds)).tolist())


def list_varying_parts(position: int, seen: SeenParts) -> list[Derivation]:
    n_values = Counter(part for part, _ in seen)
    return [Derivation(part, (position,)) for part in CALENDAR_PARTS if n_values[part] > 1]
