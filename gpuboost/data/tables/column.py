"""One column of values, in a form that no longer depends on the library that held it."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.schema import Kind, Notation
from gpuboost.data.zones import NO_NAME, find_zone

NANOSECONDS_PER_SECOND = 10**9

# Integers of smaller magnitude are exact, and no other integer rounds to one of them.
FLOAT32_INTEGERS = 2**24
FLOAT64_INTEGERS = 2**53

KIND_WORDS = {
    "number": "numbers",
    "date": "dates",
    "duration": "durations",
    "text": "text",
    "mixed": "both text and numbers",
}


class Match(NamedTuple):
    """How well one kind of value explains some texts."""

    kind: Kind
    notation: Notation
    texts: set[str]  # those that can be read in the notation
    doubt: str = ""  # a clause that names two readings of one text. The notation gives the first
    is_guess: bool = False  # whether the second reading is as likely, and would put the values in another order


@dataclass(frozen=True, eq=False)
class Column:
    """The values of one column. They may be the caller's memory, and mean nothing where `missing` is set.

    number           booleans, integers (Python's, if they pass 64 bits) or floats; NaN is missing too
    date, duration   whole seconds, rounded down; `nanoseconds` has the rest, or is None if there is none. A date with
                     a zone is counted in UTC
    text, mixed      positions in `categories`, which are unsorted, may repeat, and all occur
    """

    kind: Kind
    values: np.ndarray
    missing: np.ndarray | None = None
    nanoseconds: np.ndarray | None = None
    categories: tuple[str, ...] = ()
    has_category_dtype: bool = False
    number_texts: frozenset[str] = frozenset()  # those of a mixed column's categories that were given as numbers
    zones: frozenset[str] = frozenset([NO_NAME])  # the names of the dates' zones
    offsets: np.ndarray | None = None  # each date's seconds ahead of UTC, unless the dtype names the one zone of all

    @staticmethod
    def empty(n_rows: int) -> "Column":
        return Column("empty", np.full(n_rows, np.nan, dtype=np.float32))

    def take(self, positions: np.ndarray) -> "Column":
        """Return the column of the values at `positions`, where -1 stands for a missing value."""
        if self.kind == "empty":
            return Column.empty(len(positions))
        missing = positions < 0
        if self.missing is not None:
            missing |= self.missing[positions]
        return replace(
            self,
            values=self.values[positions],
            missing=missing if missing.any() else None,
            nanoseconds=None if self.nanoseconds is None else self.nanoseconds[positions],
            offsets=None if self.offsets is None else self.offsets[positions],
        )

    def missing_rows(self) -> np.ndarray:
        """Return a boolean mask of the missing values, NaN included."""
        mask = np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self.values), dtype=bool)
        return mask if self.missing is None else mask | self.missing

    def is_all_missing(self) -> bool:
        first_is_missing = self.values[0] != self.values[0] or (self.missing is not None and self.missing[0])
        return bool(first_is_missing and self.missing_rows().all())

    def present_values(self) -> np.ndarray:
        return self.values if self.missing is None else self.values[~self.missing]

    def list_offsets(self) -> np.ndarray:
        """Return the seconds by which each present date's clock is ahead of UTC."""
        if self.offsets is None:
            return find_zone(*self.zones).find_offsets(self.present_values())
        return self.offsets[~self.missing_rows()]

    def count_distinct(self, counts: np.ndarray | None) -> Counter[Any]:
        """Return the number of rows of each text or number. An entry is one row, unless `counts` says how many."""
        is_present = slice(None) if self.categories and self.missing is None else ~self.missing_rows()
        values = self.values[is_present]
        if self.categories:
            distinct = np.array(self.categories, object)
        else:
            distinct, values = np.unique_inverse(values)
        sizes = np.bincount(values, None if counts is None else counts[is_present], len(distinct)).astype(np.int64)
        counted = Counter[Any]()
        for value, size in zip(distinct[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True):
            counted[value] = counted.get(value, 0) + size
        return counted

    @cached_property
    def integer_range(self) -> tuple[int, int]:
        """Return the least and the greatest value of a column whose `values` are not floats."""
        present = self.present_values()
        return int(present.min()), int(present.max())
