"""The one place where a column's kind is decided.

`survey_column` notes what one batch holds in a column, and `ColumnSurvey.merge` joins the notes of all batches.
`choose_schema` sees only the merged survey, so its answer cannot depend on how the rows were divided.

A first survey does not list a column's numbers, and may keep only a sample of text that has digits, because a long
table has too many. `ColumnSurvey.plan_next` says whether the column must be surveyed again, and how.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.schema import ColumnSchema, Kind
from gpuboost.data.spellings import join_twins, marks_gap
from gpuboost.data.tables.calendar import SeenParts, merge_spans, see_offsets
from gpuboost.data.tables.column import FLOAT64_INTEGERS, Column
from gpuboost.data.tables.objects import as_text, join_kinds
from gpuboost.data.tables.typed_text import SAMPLE_SIZE, Reading, find_reading, has_digit, read_text, sample_texts
from gpuboost.data.zones import SeenOffsets, choose_zone


class Plan(NamedTuple):
    """How to survey a column. The default is a first survey."""

    numbers_as_text: bool = False  # whether to count the numbers as texts, because other rows hold text
    lists_all: bool = False  # whether to list every distinct value, because they will be categories
    reading: Reading | None = None  # what the text stands for, once that is known


FIRST_PLAN = Plan()


@dataclass(frozen=True, eq=False)
class ColumnSurvey:
    """What some rows of a table hold in one column."""

    is_named: bool  # in `categorical_features`
    kinds: frozenset[Kind] = frozenset()  # of the values as they are stored. Never "mixed" or "empty"
    plan: Plan = FIRST_PLAN
    has_category_dtype: bool = False
    order: ColumnSchema | None = None  # the schema of ordered categories that have a monotone constraint
    dtypes: frozenset[np.dtype] = frozenset()  # of the numbers
    extremes: tuple[int, ...] = ()  # the least and the greatest of the integers or times
    has_fractions: bool = False  # floats, or times finer than a second
    calendar: SeenParts = field(default_factory=dict)
    zones: frozenset[str] = frozenset()  # the names of the dates' zones
    offsets: SeenOffsets = field(default_factory=dict)
    counts: Counter[Any] = field(default_factory=Counter)  # the number of rows of each listed value
    is_sampled: bool = False  # whether `counts` lacks some of the texts
    strays: tuple[str, ...] = ()  # an example of any text that the plan's reading does not fit

    def merge(self, other: "ColumnSurvey") -> "ColumnSurvey":
        if self.order != other.order:
            raise ValueError("A monotone column must have the same ordered categories in all parts of X.")
        extremes, counts = self.extremes + other.extremes, self.counts.copy()
        counts.update(other.counts)
        return replace(
            self,
            kinds=self.kinds | other.kinds,
            has_category_dtype=self.has_category_dtype or other.has_category_dtype,
            dtypes=self.dtypes | other.dtypes,
            extremes=extremes and (min(extremes), max(extremes)),
            has_fractions=self.has_fractions or other.has_fractions,
            calendar=merge_spans(self.calendar, other.calendar),
            zones=self.zones | other.zones,
            offsets=merge_spans(self.offsets, other.offsets),
            counts=counts,
            is_sampled=self.is_sampled or other.is_sampled,
            strays=tuple(sorted(self.strays + other.strays)[:1]),
        ).abridge()

    def abridge(self) -> "ColumnSurvey":
        """Keep only a sample of many texts that may be numbers or times. A wrong guess only costs another survey."""
        may_be_read = not (self.is_marked or self.plan.lists_all) and len(self.counts) > SAMPLE_SIZE
        if may_be_read and sum(map(has_digit, islice(self.counts, 20))) > 10:
            return replace(self, counts=sample_texts(self.counts), is_sampled=True)
        return self

    @property
    def is_marked(self) -> bool:
        """Whether the user has made the column categorical, by its name or by its dtype."""
        return self.is_named or self.has_category_dtype

    @property
    def has_huge_integers(self) -> bool:
        """Whether the column holds only integers, of which float64 would round some."""
        largest = max(map(abs, self.extremes), default=0)
        return self.kind == "number" and not self.has_fractions and largest >= FLOAT64_INTEGERS

    @cached_property
    def reading(self) -> Reading:
        if self.plan.reading is not None:
            return self.plan.reading
        if len(times := self.kinds - {"text"}) == 1 and "number" not in times and all(map(marks_gap, self.counts)):
            return Reading(min(times))  # the only text among these times marks their gaps
        return find_reading(self.counts) if self.kinds <= {"text", "number"} and not self.is_marked else Reading()

    @property
    def kind(self) -> Kind | None:
        """Return the kind of the values once any text is read, or None if they are of several kinds."""
        if "text" in self.kinds and self.reading.kind != "text":
            return self.reading.kind
        return None if len(self.kinds) > 1 else next(iter(self.kinds), "empty")

    @cached_property
    def plan_next(self) -> Plan | None:
        """Return how to survey the column again, or None if this merged survey has all that `choose_schema` needs."""
        if self.plan.lists_all or self.plan.reading is not None:
            return None
        if "text" not in self.kinds:
            # Huge integers need the range of all batches, and a first survey skips it for a batch of small ones.
            return Plan(lists_all=self.is_marked, reading=Reading()) if self.has_huge_integers else None
        if self.kinds == {"text", "number"} and not self.plan.numbers_as_text:
            return Plan(numbers_as_text=True, lists_all=self.is_marked)
        if self.reading.kind != "text":
            return Plan(reading=self.reading)
        return Plan(self.plan.numbers_as_text, True, self.reading) if self.is_sampled else None


def survey_column(
    column: Column, is_named: bool, plan: Plan = FIRST_PLAN, counts: np.ndarray | None = None
) -> tuple[ColumnSurvey, Column]:
    """Survey one batch of a column. Also return the column, with its text read if the plan has a reading.

    If the column holds only distinct values, `counts` has the number of rows of each.
    """
    kinds = frozenset[Kind](["text", "number"] if column.kind == "mixed" else [column.kind]) - {"empty"}
    survey = ColumnSurvey(is_named, kinds, plan, column.has_category_dtype)
    if plan.reading is not None and plan.reading.kind != "text":
        column, strays = read_text(column, plan.reading.kind, plan.reading.notation)
        survey = replace(survey, strays=tuple(sorted(strays)[:1]))
    if column.kind == "empty":
        return survey, column
    if column.categories or plan.numbers_as_text:
        return replace(survey, counts=as_text(column).count_distinct(counts)).abridge(), column
    is_float = column.values.dtype.kind == "f"
    return replace(
        survey,
        dtypes=frozenset([column.values.dtype] if column.kind == "number" else ()),
        extremes=() if is_float else column.integer_range,
        has_fractions=is_float or column.nanoseconds is not None,
        zones=column.zones if column.kind == "date" else frozenset(),
        offsets=see_offsets(column),
        counts=column.count_distinct(counts) if plan.lists_all else Counter(),
    ), column


def choose_schema(survey: ColumnSurvey, title: str) -> ColumnSchema:
    """Decide how a column becomes numbers, from the survey of all its rows. `title` is what an error calls it."""
    if survey.order is not None:
        return survey.order
    kind = survey.kind or join_kinds(survey.kinds, filterfalse(marks_gap, survey.counts), title)
    if kind in ("text", "mixed"):
        return _choose_categories(survey, kind)
    dtype = np.result_type(*survey.dtypes) if survey.is_marked and survey.dtypes else None
    integer_type = dtype.name if dtype is not None and dtype.kind in "iu" else None
    if survey.has_huge_integers and survey.is_marked:
        return ColumnSchema(kind, True, tuple(sorted(survey.counts)), integer_type=integer_type)
    has_origin = survey.has_huge_integers if kind == "number" else survey.has_fractions
    return ColumnSchema(
        kind,
        survey.is_marked,
        origin=_choose_origin(*survey.extremes) if has_origin else 0,
        was_text=kind != "empty" and "text" in survey.kinds and survey.kinds <= {"text", "number"},
        integer_type=integer_type,
        notation=survey.reading.notation,
        zone=choose_zone(survey.zones, survey.offsets, title) if kind == "date" else None,
    )


def plan_within(whole: ColumnSchema) -> Plan:
    """Return how to survey some rows of a column that holds text, given the schema of all its rows."""
    if whole.was_text:
        return Plan(reading=Reading(whole.kind, whole.notation))
    return Plan(numbers_as_text=whole.kind == "mixed", lists_all=True)


def choose_within(survey: ColumnSurvey, whole: ColumnSchema) -> ColumnSchema:
    """Return the schema of some rows of a column that holds text. Only the categories are their own."""
    return whole if whole.was_text else _choose_categories(survey, whole.kind)


def _choose_categories(survey: ColumnSurvey, kind: Kind) -> ColumnSchema:
    names = survey.counts if survey.is_marked else join_twins(survey.counts)
    return ColumnSchema(kind, True, tuple(sorted(names)), joins_twins=not survey.is_marked)


def _choose_origin(least: int, greatest: int) -> int:
    """Return the point of the range nearest to zero. Floats are densest at zero, and this moves no value away."""
    return int(float(min(max(least, 0), greatest)))
