"""Times that arrive as text. Those of ISO 8601 are read; any other spelling may be ambiguous, and is only noticed."""

import datetime
import re

import numpy as np

from gpuboost.data.schema import Kind
from gpuboost.data.tables.column import NANOSECONDS_PER_SECOND, Column

_CLOCK = r"(?P<clock>\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)[.,](?P<fraction>\d{1,9}))?"
_ISO_DATE = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d|\d{4}-W\d\d(?:-\d)?|\d{8}(?=T))"
    rf"(?:[T ](?:{_CLOCK}|(?<=T)(?P<compact>(?:\d\d){{1,3}})) ?(?:Z|UTC|(?P<offset>[-+]\d\d(?::?\d\d)?))?)?"
    r"|(?P<month>[12]\d{3}-\d\d)",
    re.ASCII,
)
_ISO_CLOCK = re.compile(_CLOCK, re.ASCII)
_MONTH = r"(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_OTHER_TIME = re.compile(
    r"\s*([a-z]{2,9},? )?("  # a weekday may come first
    r"\d{1,2}(?P<mark>[-/])\d{1,2}(?P=mark)(\d\d|\d{4})|\d\d\.\d\d\.\d\d|\d{1,2}\. ?\d{1,2}\. ?\d{4}"
    r"|[12]\d{3}[-/._年]\d{1,2}[-/._月]\d{1,2}日?|\d{1,2}/[12]\d{3}|[12]\d{3}/\d{1,2}"
    rf"|(\d{{1,2}}(st|nd|rd|th|\.)?[- /]?)?{_MONTH}[- /,]*(\d{{1,2}}(st|nd|rd|th)?,? )?(\d\d|\d{{4}})"
    rf"|\d{{1,2}}[- ]{_MONTH}"
    r"|\d{1,2}:\d\d(:\d\d)?( ?[ap]m)?"
    r")([T ,]+\d{1,2}:\d\d.*)?\s*",
    re.IGNORECASE,
)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SECOND = datetime.timedelta(seconds=1)
_MISSING = frozenset({"", "NA", "N/A", "NaN", "NaT", "nan", "null", "NULL", "None"})

Time = tuple[Kind, int, int]  # the kind, the whole seconds, and the nanoseconds beyond them


def is_missing_time(text: str) -> bool:
    return text.strip() in _MISSING


def read_iso_time(text: str) -> Time | None:
    """Parse a date, or a time of day as a duration, or return None. A time with no zone counts as UTC."""
    text = text.strip()
    if is_missing_time(text):
        return "empty", 0, 0
    kind: Kind = "date"
    if found := _ISO_DATE.fullmatch(text):
        clock = found["clock"] or found["compact"] or "00:00"
        written = f"{found['day'] or found['month'] + '-01'}T{clock}{found['offset'] or 'Z'}"
    elif found := _ISO_CLOCK.fullmatch(text):
        kind, written = "duration", f"1970-01-01T{found['clock']}Z"
    else:
        return None
    try:
        seconds = (datetime.datetime.fromisoformat(written) - _EPOCH) // _SECOND
    except ValueError:  # such as a 13th month
        return None
    return kind, seconds, int(float(f".{found['fraction'] or 0}") * NANOSECONDS_PER_SECOND + 0.5)


def as_times(column: Column) -> Column:
    """Return the times that a column spells, if each text is missing or a time of one kind. Else return the column."""
    if column.kind != "text":
        return column
    times = []
    for text in column.categories:
        if (time := read_iso_time(text)) is None:
            return column
        times.append(time)
    kinds, seconds, nanoseconds = zip(*times, strict=True)
    if len(found := set(kinds) - {"empty"}) != 1:
        return column
    missing = np.array(kinds) == "empty" if "empty" in kinds else None
    parsed = Column(found.pop(), np.array(seconds), missing, np.array(nanoseconds) if any(nanoseconds) else None)
    return parsed.take(column.values if column.missing is None else np.where(column.missing, -1, column.values))


def looks_like_time(text: str) -> bool:
    """Whether the text looks like a date or a time in any common spelling. A season, such as 2011-12, does not."""
    if (found := _ISO_DATE.fullmatch(text.strip())) is None:
        return _OTHER_TIME.fullmatch(text) is not None
    return not found["month"] or (int(found["month"][:4]) + 1) % 100 != int(found["month"][-2:])
