"""The rule for text that spells numbers or times: if a column has one reading, it is read.

`find_reading` looks at a sample of a column's distinct texts. The sample is chosen by a hash of each text, so it is the
same however the rows are ordered or divided.
"""

import re
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.schema import FEW_CATEGORIES, Kind, Notation
from gpuboost.data.spellings import marks_gap
from gpuboost.data.tables.column import KIND_WORDS, Column
from gpuboost.data.tables.number_text import find_number_notation, looks_like_number, read_number
from gpuboost.data.tables.objects import as_text, make_number_array
from gpuboost.data.tables.time_text import find_time_notation, looks_like_time, read_time
from gpuboost.data.zones import NO_NAME, ONLY_OFFSET

SAMPLE_SIZE = 1000

_DIGIT = re.compile(r"\d")
_RARE_STRAYS = 0.01  # of the rows
_FEW_STRAYS = 0.1  # of the distinct values of a column that has many, and of its rows
_MOST_BINS = 255  # of a column, by default
_MOSTLY = 0.8  # of the distinct values
_KEEP_AS_TEXT = "or name it in categorical_features if it holds categories."


class Reading(NamedTuple):
    """What a column's text stands for."""

    kind: Kind = "text"
    notation: Notation = Notation()
    doubt: str = ""  # the text of any warning, without the column's title that begins it


def has_digit(text: str) -> bool:
    return _DIGIT.search(text) is not None


def sample_texts(counts: Mapping[str, int]) -> Counter[str]:
    """Return the counts of the texts whose hashes are least. The sample of some samples is that of all their rows."""
    if len(counts) <= SAMPLE_SIZE:
        return Counter(counts)
    hashes = np.fromiter((zlib.crc32(text.encode(errors="replace")) for text in counts), np.uint32, len(counts))
    is_chosen = hashes <= np.partition(hashes, SAMPLE_SIZE - 1)[SAMPLE_SIZE - 1]
    return Counter({text: counts[text] for text in compress(counts, is_chosen.tolist())})


def find_reading(counts: Mapping[str, int]) -> Reading:
    """Decide whether texts are numbers, dates, times of day or just text, from the number of rows of each."""
    sample = sample_texts(counts)
    texts = {text: count for text, count in sample.items() if not marks_gap(text)}
    if not texts and len(sample) == 1 and "*" not in sample:  # a star beside blank cells is a flag
        return Reading("empty")
    # Beside another marker of a gap, "none" is more likely a count of 0.
    texts |= {
        text: count for text, count in sample.items() if text.casefold() == "none" and len(sample) > len(texts) + 1
    }
    if 2 * sum(map(has_digit, texts)) <= len(texts):
        return Reading()
    match = find_time_notation(texts)
    if len(match.texts) < len(texts) or match.kind != "date":
        # "1939 May" could be a number with a unit, and "5 m" a duration, but neither is likely.
        numbers = find_number_notation(texts)
        match = max([match, numbers] if match.kind == "date" else [numbers, match], key=lambda each: len(each.texts))
    strays = {text: count for text, count in texts.items() if text not in match.texts}
    if not _may_drop(strays, texts):
        return Reading(doubt=_explain_strays(texts, match.texts, strays))
    kind, notation, words = match.kind, match.notation, KIND_WORDS[match.kind]
    two_readings = f"has {words} with two readings: {match.doubt}."
    if match.is_guess:
        advice = f"Convert the column to {words}, {_KEEP_AS_TEXT}"
        return Reading(doubt=f"{two_readings} They are used as unordered categories. {advice}")
    if match.doubt:
        return Reading(kind, notation, f"{two_readings} The first is taken. To be sure, convert the column to {words}.")
    if _may_be_ids(sample):
        doubt = f"has whole numbers as text, such as {min(sample)!r}, which could be amounts or ids. They are read as"
        return Reading(kind, notation, f"{doubt} amounts. Convert the column to numbers, {_KEEP_AS_TEXT}")
    return Reading(kind, notation)


def _may_be_ids(counts: Mapping[str, int]) -> bool:
    """Whether the texts are many whole numbers that repeat, as ids do. Trees cannot tell so many apart as numbers."""
    return len(counts) > _MOST_BINS and sum(counts.values()) >= 2 * len(counts) and all(map(str.isdecimal, counts))


def _may_drop(strays: dict[str, int], texts: dict[str, int]) -> bool:
    """Whether less is lost if the strays count as missing, than if all the texts become categories.

    A few categories do nearly as well as numbers, so "1", "2", "3" and "more" stay as they are.
    """
    n_rows, n_stray_rows = sum(texts.values()), sum(strays.values())
    if 2 * len(strays) < len(texts) and n_stray_rows <= _RARE_STRAYS * n_rows:
        return True
    # One stray alone loses nothing, as trees can split off the missing values. So the most common is not counted.
    merges_few_rows = n_stray_rows - max(strays.values()) <= _FEW_STRAYS * n_rows
    return len(texts) > FEW_CATEGORIES and len(strays) <= _FEW_STRAYS * len(texts) and merges_few_rows


def _explain_strays(texts: dict[str, int], fitting: set[str], strays: dict[str, int]) -> str:
    """Return a warning if the texts are too many to make good categories, and look like numbers or times."""
    if len(texts) <= FEW_CATEGORIES:
        return ""
    stray = min(strays, key=lambda text: (-strays[text], text))
    if sum(map(looks_like_time, texts)) >= _MOSTLY * len(texts):
        kind, cause = "times", f"is not written as {min(fitting)!r} is" if fitting else "is no whole date"
    elif fitting and sum(map(looks_like_number, texts)) >= _MOSTLY * len(texts):
        kind, cause = "numbers", f"is not written as {min(fitting)!r} is"
    else:
        return ""
    return (
        f"looks like {kind}, but {stray!r} {cause}, so its values are used as unordered categories. Convert the "
        f"column to {kind}, {_KEEP_AS_TEXT}"
    )


def describe_strays(kind: Kind, example: str) -> str:
    """Return a warning about text that counts as missing, without the column's title that begins it."""
    return (
        f"is read as {KIND_WORDS[kind]}, but {example!r} cannot be read as the others are, so such values count as "
        "missing. Correct them or, if the column holds categories, fit with its name in categorical_features."
    )


def read_text(column: Column, kind: Kind, notation: Notation) -> tuple[Column, list[str]]:
    """Return a column of text as numbers or times. Also return the strays, which are missing in it as gaps are."""
    column = column if kind == "number" else as_text(column)
    if not (texts := column.categories):
        return column, []
    values: list[Any]
    if kind == "number":
        values = [read_number(text, Notation() if text in column.number_texts else notation) for text in texts]
    else:
        values = [time if (time := read_time(text, notation)) and time.kind == kind else None for text in texts]
    strays = [text for text, value in zip(texts, values, strict=True) if value is None and not marks_gap(text)]
    is_present = np.array([value is not None for value in values])
    if not is_present.any():
        return Column.empty(len(column.values)), strays
    present = list(compress(values, is_present.tolist()))
    distinct = Column(kind, make_number_array(present, "A column")) if kind == "number" else _join_times(kind, present)
    places = np.where(is_present, np.cumsum(is_present) - 1, -1)[column.values]
    read = distinct.take(places if column.missing is None else np.where(column.missing, -1, places))
    return replace(read, has_category_dtype=column.has_category_dtype), strays


def _join_times(kind: Kind, times: list[Any]) -> Column:
    _, seconds, nanoseconds, offsets = zip(*times, strict=True)
    zones = frozenset(NO_NAME if offset is None else ONLY_OFFSET for offset in set(offsets))
    return Column(
        kind,
        np.array(seconds),
        nanoseconds=np.array(nanoseconds) if any(nanoseconds) else None,
        zones=zones,
        offsets=np.array([offset or 0 for offset in offsets]) if ONLY_OFFSET in zones else None,
    )
