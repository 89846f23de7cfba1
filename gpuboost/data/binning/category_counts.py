"""Counting the rows of each value in a column, and choosing the categories that get a bin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.binning import cut_sorted
from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.numbering import number_values
from gpuboost.data.schema import FEW_CATEGORIES
from gpuboost.warning import warn

_ALMOST_NONE = 0.05  # as a fraction of a column's categories, or of its rows
_LEAST_KNOWN_ROWS = 10  # new trees can give this many rows of known categories leaves of their own


class Counts(NamedTuple):
    values: np.ndarray  # distinct, and ascending
    weights: np.ndarray  # int64
    n_rows: np.ndarray


NO_COUNTS = Counts(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))


def count_values(values: np.ndarray, weights: np.ndarray | None) -> Counts:
    return count_codes(*number_values(np.ascontiguousarray(values, np.float64)), weights)


def count_codes(distinct: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> Counts:
    """Count the rows of each value, from what `number_values` gives."""
    sizes = np.bincount(codes, minlength=1)[1:]
    return Counts(distinct, sizes if weights is None else np.bincount(codes, weights, 1)[1:].astype(np.int64), sizes)


def merge_counts(parts: Sequence[Counts]) -> Counts:
    values, *amounts = map(np.concatenate, zip(*parts, strict=True))
    distinct, positions = np.unique(values, return_inverse=True)
    # The sums are exact, as they stay below 2**44.
    return Counts(distinct, *(np.bincount(positions, each, len(distinct)).astype(np.int64) for each in amounts))


def is_shared(n_rows: np.ndarray, adds_to_earlier: bool = False) -> np.ndarray:
    """Return a flag for each category of a column, which says whether a model may learn that category.

    `adds_to_earlier` means that a warm start adds to a column's categories, which may then be many in all.
    """
    # Among many categories, one that a single row has is likely to identify that row, and says little about others.
    return n_rows > (1 if adds_to_earlier or len(n_rows) > FEW_CATEGORIES else 0)


def warn_if_one_sided(title: str, known: np.ndarray, counts: Counts) -> None:
    """Warn if a warm start's rows have almost none of the categories that the model tells apart in a column."""
    n_rows, known = counts.n_rows.sum(), np.unique(known)
    if not 0 < 2 * len(counts.values) <= n_rows or not len(known):  # like ids, these seldom recur in any table
        return
    is_known = np.isin(counts.values, known)
    n_shared, n_known_rows = np.count_nonzero(is_known), counts.n_rows[is_known].sum()
    has_few_categories = n_shared < _ALMOST_NONE * min(len(known), n_rows)
    if has_few_categories or n_known_rows < min(_ALMOST_NONE * n_rows, _LEAST_KNOWN_ROWS):
        warn(
            f"{title} has {n_shared:,} of the {len(known):,} categories that the model knows, in {n_known_rows:,} "
            "row(s). What this warm start learns will also change the predictions for the known categories. To keep "
            "those right, include some earlier rows of each."
        )


def cut_categories(
    counts: Counts, max_bins: int, max_categories: int, may_be_id: bool = True, adds_to_earlier: bool = False
) -> FeatureCuts:
    """Give a bin to each of the heaviest categories. The others share the missing bin."""
    is_known = is_shared(counts.n_rows, adds_to_earlier) | (not may_be_id)
    values, weights = counts.values[is_known], counts.weights[is_known]
    if len(counts.values) <= max_categories:
        return cut_sorted(values, np.cumsum(weights), max_bins)
    kept = values[np.sort(np.argsort(-weights, kind="stable")[:max_categories])]
    return FeatureCuts(upper_edges=kept, top_values=kept, is_exact=True, has_rare_categories=True)
