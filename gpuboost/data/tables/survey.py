"""The one place where a column's kind is decided.

`survey_column` notes what one batch holds in a column, and `ColumnSurvey.merge` joins the notes of all batches.
`choose_schema` sees only the merged survey, so its answer cannot depend on how the rows were divided.

A first survey does not list a column's numbers, or text that spells times, because a long table has too many. If the
merged survey shows that they matter after all, the column is surveyed a second time.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema, Kind
from gpuboost.data.tables.calendar import SeenParts, merge_parts
from gpuboost.data.tables.column import FLOAT64_INTEGERS, Column
from gpuboost.data.tables.objects import join_kinds, number_as_text
from gpuboost.data.tables.time_text import as_times, is_missing_time


@dataclass(frozen=True, eq=False)
class ColumnSurvey:
    """What some rows of a table hold in one column."""

    is_named: bool  # in `categorical_features`
    kinds: frozenset[Kind] = frozenset()  # of the values as they are stored. Never "mixed" or "empty"
    spelled: frozenset[Kind] = frozenset()  # what the text among them stands for: dates, durations or just text
    has_category_dtype: bool = False
    order: ColumnSchema | None = None  # the schema of ordered categories that have a monotone constraint
    dtypes: frozenset[np.dtype] = frozenset()  # of the numbers
    extremes: tuple[int, ...] = ()  # the least and the greatest of the integers or times
    has_fractions: bool = False  # floats, or times finer than a second
    calendar: SeenParts = field(default_factory=dict)
    counts: Counter[Any] = field(default_factory=Counter)  # the number of rows of each listed value

    def merge(self, other: "ColumnSurvey") -> "ColumnSurvey":
        if self.order != other.order:
            raise ValueError("A monotone column must have the same ordered categories in all parts of X.")
        extremes, counts = self.extremes + other.extremes, self.counts.copy()
        counts.update(other.counts)
        return replace(
            self,
            kinds=self.kinds | other.kinds,
            spelled=self.spelled | other.spelled,
            has_category_dtype=self.has_category_dtype or other.has_category_dtype,
            dtypes=self.dtypes | other.dtypes,
            extremes=extremes and (min(extremes), max(extremes)),
            has_fractions=self.has_fractions or other.has_fractions,
            calendar=merge_parts(self.calendar, other.calendar),
            counts=counts,
        )

    @property
    def is_marked(self) -> bool:
        """Whether the user has made the column categorical, by its name or by its dtype."""
        return self.is_named or self.has_category_dtype

    @property
    def has_huge_integers(self) -> bool:
        """Whether the column holds only integers, of which float64 would round some."""
        largest = max(map(abs, self.extremes), default=0)
        return self.kinds == {"number"} and not self.has_fractions and largest >= FLOAT64_INTEGERS

    @cached_property
    def needs_second_survey(self) -> bool:
        return len(self.kinds) > 1 or len(self.spelled) > 1 or self.has_huge_integers

    def count_texts(self) -> Counter[str]:
        """Return the number of rows of each category, for a column that holds text."""
        if "number" not in self.kinds:
            return self.counts
        texts = Counter[str]()
        for value, count in self.counts.items():
            texts[value if isinstance(value, str) else number_as_text(value)] += count
        return texts


def survey_column(
    column: Column, is_named: bool, first: ColumnSurvey | None = None, counts: np.ndarray | None = None
) -> tuple[ColumnSurvey, Column]:
    """Survey one batch of a column. Also return the column, with any times that its text spells already parsed.

    For a second survey, `first` is the merged first one. If the column holds only distinct values, `counts` has the
    number of rows of each.
    """
    kinds = frozenset[Kind](["text", "number"] if column.kind == "mixed" else [column.kind]) - {"empty"}
    survey = ColumnSurvey(is_named, kinds, has_category_dtype=column.has_category_dtype)
    if column.categories:
        may_be_times = first is None and not survey.is_marked
        column = as_times(column) if may_be_times else column
        is_blank = may_be_times and column.kind == "text" and all(map(is_missing_time, column.categories))
        survey = replace(survey, spelled=frozenset(() if is_blank else [column.kind]))
    lists_numbers = first is not None and (first.is_marked or "text" in first.kinds)
    if column.categories or (column.kind == "number" and lists_numbers):
        survey = replace(survey, counts=column.count_distinct(counts))
    if column.categories or column.kind == "empty":
        return survey, column
    is_float = column.values.dtype.kind == "f"
    return replace(
        survey,
        dtypes=frozenset([column.values.dtype] if column.kind == "number" else ()),
        extremes=() if is_float else column.integer_range,
        has_fractions=is_float or column.nanoseconds is not None,
    ), column


def choose_schema(survey: ColumnSurvey, title: str) -> ColumnSchema:
    """Decide how a column becomes numbers, from the survey of all its rows. `title` is what an error calls it."""
    if survey.order is not None:
        return survey.order
    kind = join_kinds(survey.kinds, survey.counts, title)
    was_text = kind == "text" and survey.spelled in ({"date"}, {"duration"})
    if was_text:
        [kind] = survey.spelled
    if kind in ("text", "mixed"):
        return ColumnSchema(kind, True, tuple(sorted(survey.count_texts())))
    dtype = np.result_type(*survey.dtypes) if survey.is_marked and survey.dtypes else None
    integer_type = dtype.name if dtype is not None and dtype.kind in "iu" else None
    if survey.has_huge_integers and survey.is_marked:
        return ColumnSchema(kind, True, tuple(sorted(survey.counts)), integer_type=integer_type)
    has_origin = survey.has_huge_integers if kind == "number" else survey.has_fractions
    origin = _choose_origin(*survey.extremes) if has_origin else 0
    return ColumnSchema(kind, survey.is_marked, origin=origin, was_text=was_text, integer_type=integer_type)


def _choose_origin(least: int, greatest: int) -> int:
    """Return the point of the range nearest to zero. Floats are densest at zero, and this moves no value away."""
    return int(float(min(max(least, 0), greatest)))
