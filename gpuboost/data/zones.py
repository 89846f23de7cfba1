"""Time zones as tables of their offsets from UTC.

A model keeps its table. So it predicts the same on a machine whose database of zones is older, newer or absent.
"""

import datetime
import re
from bisect import bisect_left
from collections.abc import Set
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

NO_NAME = ""  # of the zone of a time that has none
ONLY_OFFSET = "offset"  # the name of a zone that is known only by the offset of each time, as in 10:00-05:00
WEEK = 7 * 86_400

# For each week and each offset that a time in it had, the first and the last such time, in seconds since 1970.
SeenOffsets = dict[tuple[int, int], tuple[int, int]]

_YEAR_1900, _YEAR_2100 = -2_208_988_800, 4_102_444_800
_SEARCH_STEP = 3 * 86_400  # no zone has changed its clocks and changed them back within this time
_FIXED_OFFSET = re.compile(r"[-+]\d\d:?\d\d")
_LEAST_AGREEMENT = 0.9
_ZONES_WITH_SUMMER_TIME = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *("America/Halifax", "America/St_Johns", "America/Mexico_City", "America/Sao_Paulo", "America/Santiago"),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Europe/Istanbul", "Atlantic/Azores"),
    *("Africa/Cairo", "Africa/Casablanca", "Asia/Jerusalem", "Asia/Tehran"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)


class Zone(NamedTuple):
    name: str
    offsets: tuple[int, ...] = (0,)  # in seconds: before the first change, and then from each change on
    changes: tuple[int, ...] = ()  # ascending, in seconds since 1970

    @property
    def is_offset(self) -> bool:
        """Whether only an offset is known, so that the place may have a summer time which the zone lacks."""
        return self.name.startswith(("UTC+", "UTC-"))

    def find_offsets(self, seconds: np.ndarray) -> np.ndarray:
        """Return what to add to each time in UTC, to get the time on the zone's clocks."""
        return np.array(self.offsets)[np.searchsorted(np.array(self.changes, np.int64), seconds, "right")]


NO_ZONE, UTC = Zone(NO_NAME), Zone("UTC")


def name_zone(zone: datetime.tzinfo | None) -> str:
    """Return the name that zoneinfo or pytz has for a zone."""
    return NO_NAME if zone is None else getattr(zone, "key", None) or getattr(zone, "zone", None) or ONLY_OFFSET


@cache
def find_zone(name: str) -> Zone:
    """Return a zone's changes from 1900 to 2100. zoneinfo does not list them, so they are found by bisection."""
    if name in (NO_NAME, "UTC"):
        return Zone(name)
    if _FIXED_OFFSET.fullmatch(name):  # as Arrow names one
        return _make_fixed_zone(_find_offset(datetime.datetime.strptime(name, "%z").tzinfo, 0))
    rules = ZoneInfo(name)
    offsets, changes = [_find_offset(rules, _YEAR_1900)], []
    for start in range(_YEAR_1900, _YEAR_2100, _SEARCH_STEP):
        if (offset := _find_offset(rules, start + _SEARCH_STEP)) != offsets[-1]:
            times = range(start, start + _SEARCH_STEP)
            changes.append(start + bisect_left(times, True, key=lambda time: _find_offset(rules, time) != offsets[-1]))
            offsets.append(offset)
    return Zone(name, tuple(offsets), tuple(changes))


def choose_zone(names: Set[str], seen: SeenOffsets, title: str) -> Zone:
    """Return the zone of a column whose times are in these zones. It is UTC for times from several places."""
    if NO_NAME in names and len(names) > 1:
        raise ValueError(f"{title} mixes times that have a time zone with times that have none. Give all of them one.")
    if len(names) > 1:
        return UTC
    [name] = names
    return _recognise_zone(seen) if name == ONLY_OFFSET else find_zone(name)


def _recognise_zone(seen: SeenOffsets) -> Zone:
    """Return the zone that has these offsets. A CSV file keeps no zone's name, but later rows need its summer time."""
    if len(offsets := {offset for _, offset in seen}) == 1:
        return _make_fixed_zone(offsets.pop())
    pairs = [(time, offset) for (_, offset), times in seen.items() for time in times if _YEAR_1900 < time < _YEAR_2100]
    n_agreeing = {
        name: sum(_find_offset(ZoneInfo(name), time) == offset for time, offset in pairs)
        for name in _ZONES_WITH_SUMMER_TIME
    }
    best = max(n_agreeing, key=n_agreeing.__getitem__)
    return find_zone(best) if n_agreeing[best] > _LEAST_AGREEMENT * len(pairs) else UTC


def _make_fixed_zone(offset: int) -> Zone:
    return Zone(str(datetime.timezone(datetime.timedelta(seconds=offset))), (offset,))


def _find_offset(zone: datetime.tzinfo | None, seconds: int) -> int:
    # fromtimestamp would be shorter, but on Windows it refuses times before 1970.
    moment = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(seconds=seconds)
    return int((moment.astimezone(zone).utcoffset() or datetime.timedelta()).total_seconds())
