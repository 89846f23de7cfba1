"""Warning of a column whose values are largely new to a fitted model, or all missing."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.warning import warn

_LEAST_ROWS = 100
_MOST_DISTINCT = 0.5  # of the unseen rows. With more, the column holds ids, of which new ones are to be expected


class Tolerance(NamedTuple):
    fraction: float  # of the rows that have a value
    advice: str


IN_PREDICTION = Tolerance(0.5, "They count as missing. Check that the column is spelled as it was in the fit.")
IN_WARM_START = Tolerance(0.1, "warm_start keeps the first fit's bins, so it cannot learn them. Fit anew on all rows.")


def allow_for_forgetting(tolerance: Tolerance, learned: ColumnSchema) -> Tolerance:
    """A category that the model has forgotten looks like a new one."""
    n_known = len(learned.code_of_category)
    if 2 * n_known > len(learned.categories or ()):
        return tolerance
    return tolerance._replace(fraction=0.99 if n_known else 1.0)


def warn_of_empty_columns(schema: Schema, positions: Iterable[int]) -> None:
    """Those columns of a sizeable table have no value."""
    if lost := [position for position in positions if not schema.had_missing(position)]:
        others = f" So are {len(lost) - 1:,} more columns." if len(lost) > 1 else ""
        warn(
            f"{schema.title(lost[0])} is missing in every row, but had no gaps when the model was fitted.{others} "
            "Check the join or the conversion that made it."
        )


def is_sizeable(n_rows: int) -> bool:
    return n_rows >= _LEAST_ROWS


def warn_of_unseen(
    title: str,
    values: np.ndarray,
    is_unseen: np.ndarray,
    tolerance: Tolerance,
    names: tuple[str, ...] = (),
    counts: np.ndarray | None = None,
) -> None:
    """`values` are categories, or positions in `names`. Each is one row's, unless `counts` says how many have it."""
    n_rows = len(values) if counts is None else counts.sum()
    n_unseen = np.count_nonzero(is_unseen) if counts is None else counts[is_unseen].sum()
    if not is_sizeable(n_rows) or n_unseen <= tolerance.fraction * n_rows:
        return
    distinct, counts = np.unique_counts(values[is_unseen]) if counts is None else (values[is_unseen], counts[is_unseen])
    if len(distinct) <= _MOST_DISTINCT * n_unseen:
        commonest = distinct[counts == counts.max()].tolist()
        example = min(map(names.__getitem__, commonest) if names else commonest)
        warn(
            f"{title} has categories that the model was not fitted on in {n_unseen / n_rows:.0%} of its rows, "
            f"such as {example!r}. {tolerance.advice}"
        )
