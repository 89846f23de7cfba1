"""Warnings about the text of a training column."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuboost.data.schema import ColumnSchema
from gpuboost.data.spellings import index_spellings
from gpuboost.data.tables.survey import ColumnSurvey
from gpuboost.data.tables.typed_text import describe_strays
from gpuboost.warning import warn

_SEPARATORS = ";\t|"
_FEW_CATEGORIES = 255  # among more, as in free text, a few twins are to be expected
_NOTABLE_TWINS = 0.01  # of the rows


def warn_of_text(survey: ColumnSurvey, learned: ColumnSchema, title: str) -> None:
    if "text" not in survey.kinds or survey.is_named or survey.order is not None:
        return
    for separator in _SEPARATORS:
        if repr(separator)[1:-1] in title and survey.counts and all(separator in text for text in survey.counts):
            warn(
                f"{title} has {separator!r} in its name and in every value, so it looks like several columns. Read the "
                "file with that separator."
            )
            return
    if survey.strays:
        warn(f"{title} {describe_strays(learned.kind, *survey.strays)}")
    if survey.reading.doubt:
        warn(f"{title} {survey.reading.doubt}")
    elif learned.categories:
        _warn_of_twins(learned.categories, survey.counts, title)


def _warn_of_twins(categories: Sequence[Any], counts: Mapping[str, int], title: str) -> None:
    """Warn of the twins that stay apart: short codes, numbers, and those of a category dtype."""
    twins = [[categories[place] for place in each] for each in index_spellings(categories).values() if len(each) > 1]
    if not twins:
        return
    n_odd_rows = [sum(sorted(map(counts.__getitem__, names))[:-1]) for names in twins]
    if len(categories) <= _FEW_CATEGORIES or sum(n_odd_rows) >= _NOTABLE_TWINS * sum(counts.values()):
        first, second, *_ = twins[n_odd_rows.index(max(n_odd_rows))]
        warn(
            f"{title} has categories that differ only in case, spaces or zeros, such as {first!r} and {second!r}. "
            "They are kept apart. Spell each one way, or name the column in categorical_features if they do differ."
        )
