"""Durations that name their units: "2h 5m", "1 hr 30 mins", ISO 8601's "PT2H5M", or pandas' "1 days 02:05:00"."""

import re

# A capital alone is no unit, as "3M" is more often three months or three million.
_IN_WORDS = re.compile(
    r"(?=\d)(?:(\d+) ?(?:d|[Dd]ays?)[ ,]*)?(?:(\d+) ?(?:h|[Hh](?:ou)?rs?)[ ,]*)?"
    r"(?:(\d+) ?(?:m|[Mm]in(?:ute)?s?)[ ,]*)?(?:(\d+)(?:\.(\d{1,9}))? ?(?:s|[Ss]ec(?:ond)?s?))?"
)
_ISO = re.compile(r"P(?=T?\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d{1,9}))?S)?)?")
_DAYS_AND_CLOCK = re.compile(r"(-?\d+) days?,? \+?(\d\d?):(\d\d):(\d\d)(?:\.(\d{1,9}))?")
_SECONDS = (86_400, 3600, 60, 1)
_MOST_SECONDS = 2**53


def read_duration(text: str) -> tuple[int, str | None] | None:
    """Return the whole seconds and the digits of their fraction, or None if the text is no such duration."""
    text = text.strip()
    if (found := _IN_WORDS.fullmatch(text) or _ISO.fullmatch(text) or _DAYS_AND_CLOCK.fullmatch(text)) is None:
        return None
    *counts, fraction = found.groups()
    seconds = sum(int(count or 0) * length for count, length in zip(counts, _SECONDS, strict=True))
    return (seconds, fraction) if abs(seconds) < _MOST_SECONDS else None
