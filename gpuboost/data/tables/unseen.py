"""Warning of a column whose values are largely new to a fitted model."""

from typing import NamedTuple

import numpy as np

from gpuboost.warning import warn

_LEAST_ROWS = 100
_MOST_DISTINCT = 0.5  # of the unseen rows. With more, the column holds ids, of which new ones are to be expected


class Tolerance(NamedTuple):
    fraction: float  # of the rows that have a value
    advice: str


IN_PREDICTION = Tolerance(0.5, "They count as missing. Check that the column is spelled as it was in the fit.")
IN_WARM_START = Tolerance(0.1, "warm_start keeps the first fit's bins, so it cannot learn them. Fit anew on all rows.")


def is_sizeable(n_rows: int) -> bool:
    return n_rows >= _LEAST_ROWS


def warn_of_unseen(
    title: str, values: np.ndarray, is_unseen: np.ndarray, tolerance: Tolerance, names: tuple[str, ...] = ()
) -> None:
    """`values` are those of the rows that have one: categories, or positions in `names`."""
    n_unseen = np.count_nonzero(is_unseen)
    if not is_sizeable(len(values)) or n_unseen <= tolerance.fraction * len(values):
        return
    distinct, counts = np.unique_counts(values[is_unseen])
    if len(distinct) <= _MOST_DISTINCT * n_unseen:
        example = distinct.tolist()[counts.argmax()]
        warn(
            f"{title} has categories that the model was not fitted on in {n_unseen / len(values):.0%} of its rows, "
            f"such as {names[example] if names else example!r}. {tolerance.advice}"
        )
