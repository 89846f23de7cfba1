"""The kinds of column. Each function draws the values of a column, and others that a fit to those has not seen."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

N_NEW_ROWS = 120

_TOWNS = ["Ayr", "Bath", "Zug", "Zürich", "Zwolle", "Århus", "São Paulo", "東京", "Straße", "707", "new york", "NA"]
_WORDS = ["good", "bad", "late", "cheap", "très", "broken", "fast", "kind", "again", "never"]
_ZONES = ["Asia/Kolkata", "America/New_York", "Europe/London", "UTC"]


class Kind(NamedTuple):
    draw: Callable  # from the draws and a number of rows, to that many values and some unseen ones
    dtype: object = None  # None is that of the values
    is_number: bool = False  # so a plain array can hold it, and XGBoost can read it raw
    is_ordered: bool = True
    is_id: bool = False
    clean: Callable | None = None  # from a series of text to the numbers or dates that it spells
    effect: Callable | None = None  # from a series to its part of the signal, if that is not drawn


def _floats(dtype, draws, n_rows):
    values = (draws.normal(size=n_rows) * draws.pick(1, 1, 1e-7, 1e9) + draws.pick(0, 0, 1000)).astype(dtype)
    return values, np.r_[_find_midpoints(draws, values), np.nextafter(values, dtype(np.inf))].astype(dtype)


def _find_midpoints(draws, values):
    """Where thresholds lie: between neighbours in the table, or between any two, which may be neighbours in a node."""
    distinct = np.unique(values[np.isfinite(values)]).astype(float)
    pairs = (distinct + draws.permutation(distinct)) / 2
    return np.r_[(distinct[1:] + distinct[:-1]) / 2, pairs, distinct[0] - 1, distinct[-1] + 1]


def _decimals(draws, n_rows):
    digits = draws.pick(1, 1, 2)
    values = np.round(draws.normal(draws.pick(0, 5, 70), draws.pick(0.5, 3), n_rows), digits)
    return values, np.round(_find_midpoints(draws, values), digits + 1)


def _infinities(draws, n_rows):
    values = draws.integers(-3, 4, n_rows).astype(float)
    values[1:][draws.random(n_rows - 1) < 0.25] = draws.pick(np.inf, -np.inf)
    values[1:][draws.random(n_rows - 1) < 0.1] = draws.pick(np.inf, -np.inf, -0.0)
    return values, np.array([np.inf, -np.inf, 0.5, 1e30, -1e30])


def _mostly_zeros(draws, n_rows):
    values = np.round(draws.pick(1, draws.normal(size=n_rows)) * (draws.random(n_rows) < draws.pick(0.05, 0.3)), 2)
    return values.astype(float), np.array([0.5, -1, 0, 0, np.inf, -np.inf])


def _integers(draws, n_rows):
    values = draws.integers(draws.pick(0, 0, -5), draws.pick(3, 12, 500), n_rows)
    return values, np.arange(values.min() - 2, values.max() + 3)


def _large_integers(draws, n_rows):
    start = draws.pick(2**24, 1_700_000_000, 2**60)
    return start + 2 * draws.integers(0, 40, n_rows), start + np.arange(-2, 83)


def _booleans(draws, n_rows):
    return draws.random(n_rows) < 0.4, np.array([True, False])


def _constants(draws, n_rows):
    return np.full(n_rows, draws.pick(0.0, 2.5, np.nan)), np.array([0.0, 7.0])


def _texts(draws, n_rows):
    known = draws.permutation(_TOWNS)[: draws.pick(2, 5, 12)].tolist()
    spellings = [spell(each) for each in known for spell in (str.upper, str.lower, " {} ".format)]
    twins = spellings[:2] if draws.chance(0.2) else []
    return draws.choice(known + twins, n_rows), np.array([*spellings, "Zu\u0308rich", "707.0", "Cork", "Łódź"])


def _many_texts(draws, n_rows):
    numbers = draws.zipf(1.3, n_rows) % 400 if draws.chance(0.5) else draws.integers(0, draws.pick(45, 300), n_rows)
    names = np.char.add(np.where(numbers % 3, "shop ", "café "), numbers.astype(str))
    return names, np.array(["shop 1000", "CAFÉ 3", "shop 2 "])


def _ids(draws, n_rows):
    ids = np.array([f"user{number:x}@example.com" for number in draws.integers(2**40, 2**44, n_rows + 5)])
    ids[:n_rows][draws.random(n_rows) < draws.pick(0, 0, 0.15)] = ids[0]
    return ids[:n_rows], ids[n_rows:]


def _sentences(draws, n_rows):
    sentences = np.array([" ".join(draws.choice(_WORDS, 5)) for _ in range(n_rows + 20)])
    return sentences[:n_rows], sentences[n_rows:]


def _reviews(joiner, draws, n_rows):
    """The effect is that of one word. Some reviews repeat, and new ones are typed in other ways too."""
    words = draws.choice([*_WORDS, "很好", "!", "좋아요"], (n_rows + 20, 7))
    reviews = np.array(list(map(joiner.join, words)))
    reviews[:n_rows][draws.random(n_rows) < draws.pick(0, 0.1, 0.6)] = reviews[0]
    return reviews[:n_rows], np.r_[reviews[n_rows:], np.char.upper(reviews[:5]), ["quite unheard of", " "]]


def _rate_reviews(reviews):
    return 3 * reviews.astype("str").str.contains("good", na=False).to_numpy(float) - 1


def _codes(dtype, draws, n_rows):
    codes = draws.permutation(draws.pick(8, 8, 60, 330)) * draws.pick(1, 1, 7) - draws.pick(0, 0, 0, 3)
    codes = (codes / 10 if np.dtype(dtype).kind == "f" and draws.chance(0.6) else codes).astype(dtype)
    return draws.choice(codes[2:], n_rows), codes[:2]


def _times(draws, n_rows):
    unit, step = draws.pick(("s", 86_400), ("s", 3600), ("ms", 77_777_777), ("ns", 10**14 + 1))
    start = np.datetime64(draws.pick("2023-12-20", "1969-11-01"), unit)
    return start + 2 * step * draws.integers(0, 90, n_rows), start + step * np.arange(-9, 400)


def _times_as_text(draws, n_rows):
    return tuple(np.datetime_as_string(each, "s") for each in _times(draws, n_rows))


def _typed_dates(spelling):
    def draw(draws, n_rows):
        return tuple(np.array(pd.to_datetime(each).strftime(spelling)) for each in _times(draws, n_rows))

    return Kind(draw, "str", clean=partial(pd.to_datetime, format=spelling))


def _times_with_offsets(draws, n_rows):
    zone = draws.pick(*_ZONES)
    times = (pd.to_datetime(each, utc=True).floor("s").tz_convert(zone) for each in _times(draws, n_rows))
    return tuple(np.array(each.astype(str)) for each in times)


def _typed_numbers(spelling, thousands_mark, decimal_mark):
    def draw(draws, n_rows):
        marks, gap = str.maketrans(",.", thousands_mark + decimal_mark), draws.pick("?", " ", "n/a")
        columns = draws.integers(-900, draws.pick(5000, 10**7), (2, n_rows - 1)) / 100
        return tuple(np.array([*(spelling.format(each).translate(marks) for each in part), gap]) for part in columns)

    def clean(texts):
        digits = texts.str.replace(rf"[^-\d{decimal_mark}]", "", regex=True).str.replace(",", ".")
        return digits.mask(digits == "").astype(float)

    return Kind(draw, "str", clean=clean)


def _millions(draws, n_rows):
    thousands = draws.integers(1, 300, (2, n_rows)) * 10
    return tuple(
        np.array([f"${each / 1000:g}M" if each >= 1000 else f"${each}K" for each in part]) for part in thousands
    )


def _clean_millions(texts):
    return texts.str.removeprefix("$").str.replace("K", "e3").str.replace("M", "e6").astype(float)


def _race_times(draws, n_rows):
    seconds = draws.integers(200, 4000, (2, n_rows))
    return tuple(np.array([f"{each // 60}:{each % 60:02}.5" for each in part]) for part in seconds)


def _clean_race_times(texts):
    fields = texts.str.extract(r"(\d+):(.+)").astype(float)
    return 60 * fields[0] + fields[1]


def _durations(draws, n_rows):
    step = np.timedelta64(*draws.pick((60, "s"), (150, "ms")))
    return 2 * step * draws.integers(-5, 60, n_rows), step * np.arange(-20, 130)


KINDS = {
    "float64": Kind(partial(_floats, np.float64), is_number=True),
    "float32": Kind(partial(_floats, np.float32), is_number=True),
    "decimals": Kind(_decimals, is_number=True),
    "decimals in float32": Kind(_decimals, np.float32, is_number=True),
    "infinities": Kind(_infinities, is_number=True),
    "mostly zeros": Kind(_mostly_zeros, is_number=True),
    "integers": Kind(_integers, is_number=True),
    "booleans": Kind(_booleans, is_number=True),
    "constant": Kind(_constants, is_number=True),
    "large integers": Kind(_large_integers, "Int64"),
    "nullable integers": Kind(_integers, "Int32"),
    "nullable decimals": Kind(_decimals, "Float64"),
    "nullable booleans": Kind(_booleans, "boolean"),
    "text": Kind(_texts, "str", is_ordered=False),
    "text as objects": Kind(_texts, object, is_ordered=False),
    "many texts": Kind(_many_texts, "string", is_ordered=False),
    "ids": Kind(_ids, "str", is_ordered=False, is_id=True),
    "sentences": Kind(_sentences, "str"),
    "reviews": Kind(partial(_reviews, " "), "str", is_ordered=False, is_id=True, effect=_rate_reviews),
    "reviews without spaces": Kind(partial(_reviews, ""), "category", is_ordered=False, effect=_rate_reviews),
    "text categories": Kind(_texts, "category", is_ordered=False),
    "many text categories": Kind(_many_texts, "category", is_ordered=False),
    "int32 categories": Kind(partial(_codes, np.int32), "category", is_ordered=False),
    "int64 categories": Kind(partial(_codes, np.int64), "category", is_ordered=False),
    "float32 categories": Kind(partial(_codes, np.float32), "category", is_ordered=False),
    "codes": Kind(partial(_codes, np.float64), is_number=True, is_ordered=False),
    "dates": Kind(_times),
    "dates with a zone": Kind(_times, "Asia/Kolkata"),
    "dates with summer time": Kind(_times, "America/New_York"),
    "dates as text": Kind(_times_as_text, "str", clean=pd.to_datetime),
    "dates with offsets": Kind(_times_with_offsets, "str", clean=partial(pd.to_datetime, utc=True)),
    "dates day first": _typed_dates("%d/%m/%Y %H:%M"),
    "dates with month names": _typed_dates("%d-%b-%y"),
    "dollars": _typed_numbers("${:,.2f}", ",", "."),
    "decimal commas": _typed_numbers("{:,.2f} kg", ".", ","),
    "millions": Kind(_millions, "str", clean=_clean_millions),
    "race times": Kind(_race_times, "str", clean=_clean_race_times),
    "durations": Kind(_durations),
}


def draw_column(kind, draws, n_rows, may_have_gaps):
    """The training rows' values, and the new rows'. Either may have gaps where the other has none."""
    values, unseen = kind.draw(draws, n_rows)
    new = np.where(draws.random(N_NEW_ROWS) < 0.5, draws.choice(values, N_NEW_ROWS), draws.choice(unseen, N_NEW_ROWS))
    return (
        _make_series(values, kind.dtype, draws.random(n_rows) < draws.pick(0, 0, 0.05, 0.3) * may_have_gaps),
        _make_series(new, kind.dtype, draws.random(N_NEW_ROWS) < draws.pick(0, 0.15, 0.15)),
    )


def _make_series(values, dtype, is_gap):
    series = pd.Series(values)
    series = series.dt.tz_localize("UTC").dt.tz_convert(dtype) if (has_zone := str(dtype) in _ZONES) else series
    series = series if dtype is None or has_zone else series.astype(dtype)
    if not is_gap.any():
        return series
    return (series.astype(float) if series.dtype == bool else series).mask(is_gap)
