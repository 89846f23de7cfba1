"""Warnings about a column whose values are largely new to a fitted model, or all missing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.typed_text import describe_strays
from gpuboost.warning import warn

_LEAST_ROWS = 100
_MOST_DISTINCT = 0.5  # of the unseen rows. With more, the column holds ids, of which new ones are to be expected
_MOST_UNSEEN = 0.5  # the fraction of a column's present values that may be unseen with no warning


class NewValues:
    """What a table, or one batch of it, holds that a fitted model has not seen. The dicts are keyed by column."""

    def __init__(self, is_batch: bool = False) -> None:
        self.is_batch = is_batch
        self.n_rows = 0  # that have been counted
        self.strays: dict[int, str] = {}  # an example of text that cannot be read, in a column of numbers or times
        self.empty_columns: Sequence[int] = ()
        self.n_known: dict[int, int] = {}  # rows of a category that the model knows
        self.unseen: dict[int, Counter[Any]] = {}  # rows of each other category

    def is_worth_counting(self, n_rows: int) -> bool:
        """Whether so many rows could lead to a warning. A small batch may belong to a large table."""
        return self.is_batch or is_sizeable(n_rows)

    def count(
        self, n_rows: int, columns: list[Column], encoded: Iterable[np.ndarray], counts: list[Any], schema: Schema
    ) -> None:
        """Count the empty columns and unseen categories. For a digest, `counts` has the rows of each of its values."""
        self.n_rows = n_rows
        self.empty_columns = [position for position, column in enumerate(columns) if column.kind == "empty"]
        for position, (column, codes, sizes) in enumerate(zip(columns, encoded, counts, strict=True)):
            if schema.columns[position].categories is not None:
                is_known = ~np.isnan(codes)
                self.n_known[position] = int(np.count_nonzero(is_known) if sizes is None else sizes[is_known].sum())
                if not is_known.all():
                    unseen = replace(column, missing=is_known | column.missing_rows())
                    self.unseen[position] = unseen.count_distinct(sizes)


def warn_of_new_values(batches: Sequence[NewValues], schema: Schema) -> None:
    """Warn once for a whole table, from what all its batches hold."""
    for position in sorted({position for each in batches for position in each.strays}):
        stray = min(each.strays[position] for each in batches if position in each.strays)
        warn(f"{schema.title(position)} {describe_strays(schema.columns[position].kind, stray)}")
    if not is_sizeable(sum(each.n_rows for each in batches)):
        return
    empty_columns = set.intersection(*(set(each.empty_columns) for each in batches))
    if lost := [position for position in sorted(empty_columns) if not schema.had_missing(position)]:
        others = f" So are {len(lost) - 1:,} more columns." if len(lost) > 1 else ""
        warn(
            f"{schema.title(lost[0])} is missing in every row, but had no gaps when the model was fitted.{others} "
            "Check the join or the conversion that made it."
        )
    for position in sorted({position for each in batches for position in each.unseen}):
        unseen = Counter[Any]()
        for each in batches:
            unseen.update(each.unseen.get(position))
        n_rows = unseen.total() + sum(each.n_known.get(position, 0) for each in batches)
        own = _choose_most_unseen(schema.columns[position])
        warn_of_unseen(schema.title(position), unseen, n_rows, own)


def _choose_most_unseen(learned: ColumnSchema) -> float:
    """Return the fraction that may be unseen. It is higher if most categories were forgotten, as those look new."""
    n_known = len(learned.code_of_category)
    if 2 * n_known > len(learned.categories or ()):
        return _MOST_UNSEEN
    return 0.99 if n_known else 1.0


def is_sizeable(n_rows: int) -> bool:
    """Whether a table has enough rows for a warning about its values."""
    return n_rows >= _LEAST_ROWS


def warn_of_unseen(title: str, unseen: Counter[Any], n_rows: int, most_unseen: float = _MOST_UNSEEN) -> None:
    """Warn if too many of the `n_rows` rows that have a category have an unseen one."""
    n_unseen = unseen.total()
    if is_sizeable(n_rows) and n_unseen > most_unseen * n_rows and len(unseen) <= _MOST_DISTINCT * n_unseen:
        example = min(unseen, key=lambda category: (-unseen[category], category))
        warn(
            f"{title} has categories that the model was not fitted on in {n_unseen / n_rows:.0%} of its rows, "
            f"such as {example!r}. They count as missing. Check that the column is spelled as it was in the fit."
        )
