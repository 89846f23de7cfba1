"""One column of values, in a form that no longer depends on the library that held it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuboost.data.schema import Kind

NANOSECONDS_PER_SECOND = 10**9


@dataclass(frozen=True, eq=False)
class Column:
    """`values` has an entry per row, which means nothing where `missing` is set, and may be the caller's memory.

    number           booleans, integers (Python's, if they pass 64 bits) or floats; NaN is missing too
    date, duration   whole seconds, rounded down; `nanoseconds` has the rest, or is None if there is none
    text, mixed      positions in `categories`, which are unsorted, may repeat, and all occur
    """

    kind: Kind
    values: np.ndarray
    missing: np.ndarray | None = None
    nanoseconds: np.ndarray | None = None
    categories: tuple[str, ...] = ()
    has_category_dtype: bool = False

    @staticmethod
    def empty(n_rows: int) -> "Column":
        return Column("empty", np.full(n_rows, np.nan, dtype=np.float32))

    def take(self, positions: np.ndarray) -> "Column":
        """The column of the values at `positions`, where -1 stands for a missing value."""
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
        )

    def missing_rows(self) -> np.ndarray:
        """A boolean mask of the missing values, NaN included."""
        mask = np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self.values), dtype=bool)
        return mask if self.missing is None else mask | self.missing

    def is_all_missing(self) -> bool:
        first_is_missing = self.values[0] != self.values[0] or (self.missing is not None and self.missing[0])
        return bool(first_is_missing and self.missing_rows().all())

    def present_values(self) -> np.ndarray:
        return self.values if self.missing is None else self.values[~self.missing]

    @cached_property
    def integer_range(self) -> tuple[int, int]:
        """The least and the greatest value, for `values` that are not floats."""
        present = self.present_values()
        return int(present.min()), int(present.max())
