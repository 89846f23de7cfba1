"""Dates and times as people type them: "2012-03-15", "03/15/2012", "15-Mar-12" or "11:37:15 3 Sep 2020".

This finds a text's fields, and leaves their checking and arithmetic to `datetime`. A parser that guesses, such as
dateutil's, would not do. It swaps day and month for the values that do not fit, and takes its century from today.
"""

import datetime
import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from gpuboost.data.schema import DATE_ORDERS, Kind, Notation
from gpuboost.data.tables.column import NANOSECONDS_PER_SECOND, Match
from gpuboost.data.tables.duration_text import read_duration

_LONGEST = 80  # characters. Longer text is no time, and is not searched for one
_ISO = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d|\d{4}-W\d\d(?:-\d)?|\d{8}(?=T))"
    r"(?:[T ](?P<clock>\d\d:\d\d(?::\d\d)?|(?<=T)(?:\d\d){1,3})(?:(?<=:\d\d:\d\d)[.,](?P<fraction>\d{1,9}))?"
    r" ?(?P<zone>Z|[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
# Each abbreviation has its most common meaning. Whichever was meant, the time on the clock stays as it is written.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "ist": 5.5, "jst": 9, "kst": 9, "aest": 10, "aedt": 11}
_ZONE_HOURS |= {"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = re.compile(
    r"(?<![\d:])(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?(?![\d:])"
    r"(?: ?(?P<half>[ap])\.?m\b\.?| uhr)?"
    rf"(?: ?(?:(?P<zone>{'|'.join(_ZONE_HOURS)})(?![a-z]))?(?P<offset>[-+](?:\d\d:?\d\d|\d\d?)(?!\d))?)?"
    r"(?: \([a-z ]+\))?"  # JavaScript adds the zone's name
)
_MINUTES = re.compile(r"\s*(\d{1,3}):([0-5]\d)(?:[.,](\d{1,9}))?\s*")
# These rewrite Apache's and SAS's 24/Jul/2019:09:37:52, a camera's 2019:07:24, and Oracle's 24-Jul-19 09.37.52.
_OTHER_CLOCKS = (
    (re.compile(r"(?<=[a-z/]\d{4}):(?=\d\d:\d\d)"), " "),
    (re.compile(r"^(\d{4}):(\d\d):(\d\d)"), r"\1-\2-\3"),
    (re.compile(r"^([^:]{8,}?)[ -](\d\d?)\.(\d\d)\.(\d\d)(?!\d)"), r"\1 \2:\3:\4"),
)
_TOKEN = re.compile(r"q[1-4](?!\d)|\d+|[^\W\d_]+|[^-\s/.,_']")
# These words say nothing that the rest of a date does not.
_FILLER = re.compile("(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|at|de|t|m|[年月日년월일]")
_NUMERIC_DATE = re.compile(r"\d+([-/._]) ?\d+\1 ?\d+\.?|\d+[-/]\d+|\d\d\.(19|20)\d\d|.*[^\W\d_].*")
_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_MONTHS = {
    name[:length]: month
    for names in _MONTH_NAMES
    for month, name in enumerate(names.split(), 1)
    for length in (3, 4, None)
    if name[:length] != "jui"  # June or July
} | {f"q{quarter + 1}": 3 * quarter + 1 for quarter in range(4)}
_FIRST_YEAR = 1950  # of the hundred that two digits stand for, unless the column shows otherwise
_LATEST_YEAR = 2075
_DAYS_OF_A_MONTH = 28
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SECOND, _DAY = datetime.timedelta(seconds=1), 86_400


class Time(NamedTuple):
    kind: Kind  # "date", or "duration" for a time of day
    seconds: int  # whole ones, since 1970 in UTC or since midnight
    nanoseconds: int = 0
    offset: int | None = None  # from UTC in seconds, if the text gives one


class _Day(NamedTuple):
    year: int  # below 100, if it has two digits
    month: int
    day: int


def read_time(text: str, notation: Notation) -> Time | None:
    """Return the time, or None if the text is none, or if it has two readings that the notation does not settle."""
    if len(text) > _LONGEST:
        return None
    if notation.counts_minutes and (found := _MINUTES.fullmatch(text)):
        return Time("duration", 60 * int(found[1]) + int(found[2]), _read_fraction(found[3]))
    try:
        if found := _ISO.fullmatch(text.strip()):
            moment = datetime.datetime.fromisoformat(f"{found['day']}T{found['clock'] or '00'}{found['zone'] or 'Z'}")
            offset = _read_offset(found["zone"]) if found["zone"] else None
            return Time("date", (moment - _EPOCH) // _SECOND, _read_fraction(found["fraction"]), offset)
        if duration := read_duration(text):
            return Time("duration", duration[0], _read_fraction(duration[1]))
        rest, clock = _cut_out_clock(text)
        if not rest:
            return clock if clock and clock.offset is None else None
        clock, days = clock or Time("duration", 0), _list_days(rest)
        if len(readings := set(days.values())) > 1 or (notation.order and len(days) < len(DATE_ORDERS)):
            readings = {days[notation.order]} if notation.order in days else set()
        if not readings or clock.seconds >= _DAY:
            return None
        midnight = (_to_datetime(readings.pop(), notation.first_year) - _EPOCH) // _SECOND
    except ValueError:  # such as a 13th month
        return None
    return clock._replace(kind="date", seconds=midnight + clock.seconds - (clock.offset or 0))


def looks_like_time(text: str) -> bool:
    """Whether the text is a time in any notation, has a time of day in it, or is a day and a month with no year."""
    if len(text) > _LONGEST:
        return False
    tokens = _list_tokens(text.casefold())
    lacks_year = len(tokens) == 2 and any(map(str.isdecimal, tokens)) and not _MONTHS.keys().isdisjoint(tokens)
    return (
        lacks_year or bool(_CLOCK.search(text)) or any(read_time(text, Notation(order=order)) for order in DATE_ORDERS)
    )


def find_time_notation(texts: Collection[str]) -> Match:
    """Return the kind and the notation that fit most texts."""
    days = {text: _list_days(_cut_out_clock(text)[0]) for text in texts if len(text) <= _LONGEST}
    short_years = {
        order: {day.year for each in days.values() if (day := each.get(order)) and day.year < 100}
        for order in DATE_ORDERS
    }
    sizes = {order: sum(order in each for each in days.values()) for order in DATE_ORDERS}
    orders = [each for each in DATE_ORDERS if sizes[each] == max(sizes.values()) and not _are_days(short_years[each])]
    if not orders:
        return Match("date", Notation(), set())
    if "ymd" in orders[1:]:
        # A year of two digits seldom comes first. It is a doubt only among numbers, if it means fewer years.
        has_names = any(character.isalpha() for text in days for character in _cut_out_clock(text)[0])
        if has_names or len(short_years["ymd"]) >= len(short_years[orders[0]]):
            orders.pop()
    monthly = [each for each in orders if _are_monthly([own[each] for own in days.values() if each in own])]
    orders = list(dict.fromkeys(monthly + orders))
    order = orders[0] if min(sizes.values()) < max(sizes.values()) or any(short_years.values()) else ""
    # Neither "59:10" nor "1:23.45" is a time of day, so such a column holds the times of races or of songs.
    counts_minutes = any(int(found[1]) > 24 or found[3] for text in days if (found := _MINUTES.fullmatch(text)))
    notation, doubt = Notation("", "", order, _choose_first_year(short_years[orders[0]]), counts_minutes), ""
    for text in sorted(days):
        readings = dict.fromkeys(days[text][each] for each in orders if each in days[text])
        if len(readings) > 1:
            meanings = (str(_to_datetime(day, notation.first_year).date()) for day in readings)
            notation, doubt = notation._replace(order=orders[0]), f"{text!r} could mean {' or '.join(meanings)}"
            break
    times = {text: time for text in texts if (time := read_time(text, notation)) is not None}
    kinds = Counter(time.kind for time in times.values())
    kind: Kind = "duration" if kinds["duration"] > kinds["date"] else "date"
    fitting = {text for text, time in times.items() if time.kind == kind}
    return Match(kind, notation, fitting, doubt, is_guess=bool(doubt) and not monthly)


def _are_monthly(days: list[_Day]) -> bool:
    """Whether the dates fall on one day of the month, all through several years. Few tables cover only January."""
    n_years, n_months, n_days = (len(set(each)) for each in zip(*days, strict=True)) if days else (0, 0, 0)
    return n_days == 1 and n_months >= 4 and n_years > 1


def _are_days(short_years: set[int]) -> bool:
    """Whether numbers that were taken for years are just the days of a month."""
    return len(short_years) >= _DAYS_OF_A_MONTH and short_years <= set(range(1, 32))


def _choose_first_year(short_years: set[int]) -> int:
    """Return the start of a century that does not cut the years in two, as 1950 would cut dates of birth."""
    if not short_years:
        return 0
    first = _FIRST_YEAR % 100
    if short_years.intersection(range(first, first + 10)):
        if min(short_years) < first and max(short_years) < _LATEST_YEAR % 100:
            return _LATEST_YEAR - 100  # no year is late in the last century, so these lie ahead, as maturities do
        while earlier := short_years.intersection(range(first - 10, first)):
            first = min(earlier)
        first = max(first - 10, 0)
    return 1900 + first


def _to_datetime(day: _Day, first_year: int) -> datetime.datetime:
    first_year = first_year or _FIRST_YEAR
    year = day.year if day.year >= 100 else first_year + (day.year - first_year) % 100
    return datetime.datetime(year, day.month, day.day, tzinfo=datetime.UTC)


def _cut_out_clock(text: str) -> tuple[str, Time | None]:
    """Return the text in lower case without its time of day, and that time if it has a valid one."""
    text = " ".join(text.casefold().split())
    for pattern, usual in _OTHER_CLOCKS:
        text = pattern.sub(usual, text)
    if (found := _CLOCK.search(text)) is None:
        return text, None
    hour = int(found["hour"])
    if hour > (12 if found["half"] else 999 if found["second"] else 23):
        return text, None
    hour = hour % 12 + 12 * (found["half"] == "p") if found["half"] else hour
    seconds = 3600 * hour + 60 * int(found["minute"]) + int(found["second"] or 0)
    offset = int(3600 * _ZONE_HOURS[found["zone"]]) if found["zone"] else None
    offset = _read_offset(found["offset"]) if found["offset"] else offset
    if abs(offset or 0) >= _DAY:
        return text, None
    rest = f"{text[: found.start()]} {text[found.end() :]}".strip(" ,")
    return rest, Time("duration", seconds, _read_fraction(found["fraction"]), offset)


def _read_offset(text: str) -> int:
    return 0 if text == "Z" else int(text[0] + "1") * (3600 * int(text[1:3]) + 60 * int(text[3:].lstrip(":") or 0))


def _read_fraction(digits: str | None) -> int:
    return int(digits) * NANOSECONDS_PER_SECOND // 10 ** len(digits) if digits else 0


def _list_tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if not _FILLER.fullmatch(token)]


@lru_cache(maxsize=8192)  # a day is shared by many times
def _list_days(text: str) -> dict[str, _Day]:
    """Return what a date means in each order of its fields that gives a real day."""
    tokens = _list_tokens(text)
    if len(tokens) not in (2, 3) or not _NUMERIC_DATE.fullmatch(text):
        return {}
    if len(tokens) == 2:
        # A month and its year. With two digits, only a spreadsheet's "Mar-12" is taken for one.
        has_year = any(len(each) == 4 and each.isdecimal() for each in tokens) or text[3:4] == "-"
        layouts = dict.fromkeys(DATE_ORDERS, "ym" if len(tokens[0]) == 4 and tokens[0].isdecimal() else "my")
        layouts = layouts if has_year else {}
    else:
        layouts = {order: order for order in DATE_ORDERS}
    days = {
        order: day for order, layout in layouts.items() if (day := _read_day(dict(zip(layout, tokens, strict=True))))
    }
    # A year of four digits that comes first, or beside the name of a month, leaves no doubt in any column.
    is_clear = len(tokens[0]) == 4 or not all(map(str.isdecimal, tokens))
    if len(days) == 1 and is_clear:
        return dict.fromkeys(DATE_ORDERS, *days.values())
    return days


def _read_day(fields: dict[str, str]) -> _Day | None:
    year, month, day = fields["y"], fields["m"], fields.get("d", "1")
    is_year = len(year) == 2 or (len(year) == 4 and (year[0] in "12" or year == "9999"))
    if not (is_year and year.isdecimal() and len(day) <= 2 and (month in _MONTHS or len(month) <= 2)):
        return None
    try:
        found = _Day(int(year), _MONTHS.get(month) or int(month), int(day))
        _to_datetime(found, 0)
    except ValueError:
        return None
    return found
