"""Noticing text that makes poor categories: numbers, times, or one category spelled in two ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from gpuboost.data.spellings import index_spellings
from gpuboost.data.tables.time_text import looks_like_time, read_iso_time
from gpuboost.formulas.runtime.randomness import random_array
from gpuboost.warning import warn

_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
# One number, with any mark between its thousands, and with no digit before or after it.
_AMOUNT = re.compile(
    r"(\D*?)((?:\d{1,3}(?:[\W_]\d{2,3})*[\W_]\d{3}|\d+)(?:[^\w\s:/-]\d+)?(?:e[-+]\d+)?|[.,]\d+)(\D*|\D*m[23]|/10*)"
)
_SIGNS = str.maketrans("", "", "+-\u2212\u2013()")
_SHORT_WORD = re.compile(r"[A-Z]{3}|[^\W\d]{2,3}\.?\s")  # such as the code of a currency
_SERIAL_FRACTION = 0.9  # ids use this much of the whole numbers in their range, and amounts do not
_SEPARATORS = ";\t|"
_FRACTION_MISREAD = 0.8
_SAMPLE_SIZE = 400
_MOST_UNITS = 3  # such as "month" and "months"
_MANY_AMOUNTS = 10  # fewer, such as "<40" and "40+", do well as categories
_FEW_CATEGORIES = 255  # among more, as in free text, a few twins are to be expected
_NOTABLE_TWINS = 0.01  # of the rows


def is_plain_number(text: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(text) is not None


def warn_if_misread(counts: Mapping[str, int], has_category_dtype: bool, title: str) -> None:
    """Warn if a training column's text makes poor categories. `counts` has the number of rows of each text."""
    categories = sorted(counts)
    sizes = np.fromiter(map(counts.__getitem__, categories), np.int64, len(categories))
    for separator in _SEPARATORS:
        if repr(separator)[1:-1] in title and all(separator in text for text in categories):
            warn(
                f"{title} has {separator!r} in its name and in every value, so it looks like several columns. Read the "
                "file with that separator."
            )
            return
    finding = None if has_category_dtype else _find_misreading(categories, sizes)
    if finding is None:
        _warn_of_twins(categories, sizes, title)
        return
    warn(
        f"{title} {finding[0]}, so its values are used as unordered categories. Convert the column to {finding[1]}, "
        "or name it in categorical_features if categories are what you mean."
    )


def _warn_of_twins(categories: list[str], counts: np.ndarray, title: str) -> None:
    twins = [positions for positions in index_spellings(categories).values() if len(positions) > 1]
    if not twins:
        return
    n_stray_rows = [counts[positions].sum() - counts[positions].max() for positions in twins]
    if len(categories) <= _FEW_CATEGORIES or sum(n_stray_rows) >= _NOTABLE_TWINS * counts.sum():
        first, second, *_ = (categories[position] for position in twins[np.argmax(n_stray_rows)])
        warn(
            f"{title} has categories that differ only in case, spaces or zeros, such as {first!r} and {second!r}. "
            "They are kept apart. Spell each one way, or name the column in categorical_features if they do differ."
        )


def _find_misreading(categories: list[str], counts: np.ndarray) -> tuple[str, str] | None:
    """Return what most rows, or most categories, really hold, and what to convert them to. None if that is text."""
    of_rows = np.searchsorted(counts.cumsum(), _sample(counts.sum()), "right")
    samples = [[categories[each] for each in chosen.tolist()] for chosen in (of_rows, _sample(len(categories)))]
    if any(sum(map(looks_like_time, sample)) >= _FRACTION_MISREAD * len(sample) for sample in samples):
        offender = next((text for text in categories if read_iso_time(text) is None), categories[0])
        return f"looks like dates or times, but {offender!r} is not one in ISO 8601 (2024-01-31 13:45)", "times"
    is_serial = _are_serial(samples[1], len(categories))
    by_row, by_category = (_are_mostly_amounts(sample, len(categories), is_serial) for sample in samples)
    if not (by_row or by_category):
        return None
    stray = next((text for text in categories if not is_plain_number(text)), None)
    if stray is None:
        return f"holds numbers stored as text, such as {categories[0]!r}", "numbers"
    finding = "is nearly all numbers" if by_row else "has distinct values that are nearly all numbers"
    return f"{finding}, but {stray!r} is not one", "numbers"


def _sample(length: int) -> np.ndarray:
    """Return a sample of the positions below `length`. It is random, as even steps could follow a pattern."""
    return np.arange(length) if length <= _SAMPLE_SIZE else random_array(0, _SAMPLE_SIZE) * length >> 32


def _are_serial(some_categories: Sequence[str], n_categories: int) -> bool:
    numbers = [found[2] for text in some_categories if (found := _AMOUNT.fullmatch(text.strip()))]
    wholes = [int(number) for number in numbers if number.isdecimal() and len(number) < 19]
    return len(wholes) == len(numbers) > 0 and n_categories >= _SERIAL_FRACTION * (max(wholes) - min(wholes))


def _are_mostly_amounts(texts: Sequence[str], n_categories: int, is_serial: bool) -> bool:
    units = Counter(_find_unit(text, n_categories >= _MANY_AMOUNTS, is_serial) for text in texts)
    del units[None]
    n_bare = units.pop("", 0)
    return n_bare + sum(count for _, count in units.most_common(_MOST_UNITS)) >= _FRACTION_MISREAD * len(texts)


def _find_unit(text: str, are_many: bool, is_serial: bool) -> str | None:
    """Return the unit around a number, as in "R$ 12" or "6.3 months", or None for a name such as "shop 12"."""
    if is_plain_number(text):
        return ""
    if (found := _AMOUNT.fullmatch(text.strip())) is None:
        return None
    before, number, after = found.groups()
    unit = "".join(f"{before}{after}".translate(_SIGNS).split())
    if not unit.strip("%") or any(unicodedata.category(character) == "Sc" for character in unit):
        return unit
    if "#" in before or any(map(str.isalpha, before)):
        # A word before a whole number makes a name, unless it is short ("USD 12") and the numbers are not in sequence.
        has_fraction = before[-1].isspace() and not number.isdecimal()
        is_amount = has_fraction or (not is_serial and _SHORT_WORD.fullmatch(before.translate(_SIGNS)) is not None)
    else:
        is_amount = not (is_serial and len(after) == 1 and after.isupper())  # 12A is a seat, and no amount
    return unit if are_many and is_amount else None
