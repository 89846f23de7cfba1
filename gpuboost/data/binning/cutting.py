"""Choosing each column's bins, and binning a matrix. The result depends on neither the device nor the target."""

import math
from functools import cache, partial

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.protocol import Array, Binner, Bins, CategoryCodes, FeatureCuts
from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.binning.category_counts import Counts, cut_categories
from gpuboost.data.hashed_rows import list_small_hashes
from gpuboost.data.numbering import number_values
from gpuboost.data.schema import FEW_CATEGORIES
from gpuboost.data.tables.placement import is_on_gpu
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS
from gpuboost.formulas.runtime.randomness import Purpose, key_for

SAMPLE_KEY = key_for(0, Purpose.BIN_SAMPLE)

_SAMPLE_ROWS_PER_BIN = 16
_WEIGHT_TOTAL_BITS = 44  # leaves room to multiply by a number of bins


def bin_matrix(
    backend: Binner,
    host: Binner,
    matrix: Array,
    rows: np.ndarray | None,
    weights: np.ndarray | None,
    is_categorical: np.ndarray,
    max_bin: int,
    n_derived: int = 0,
) -> tuple[list[FeatureCuts], Bins]:
    """Bin `rows` of the matrix, or all if None, into the backend's memory. `host` cuts a numpy matrix.

    The last `n_derived` columns are computed from the others, so they hold no ids of their own.
    """
    cutter = host if isinstance(matrix, np.ndarray) else backend
    n_rows = matrix.shape[0] if rows is None else len(rows)
    max_bins, max_categories = limit_bins(max_bin, n_rows)
    cuts_of: dict[int, FeatureCuts] = {}
    coded: dict[int, CategoryCodes] = {}

    def weigh(chosen: np.ndarray | None) -> np.ndarray | None:
        return None if weights is None else make_weights_whole(weights, ALONE, chosen)

    weigh_all = cache(partial(weigh, None))

    def has_bin_for_each(feature: int, cuts: FeatureCuts, sample_rows: np.ndarray | None) -> bool:
        """Whether these cuts can stand without counting each category's rows on the host.

        A category that occurs in both halves of the sample has several rows. If all do, a GPU keeps its column.
        """
        n_categories = len(cuts.top_values)
        if not cuts.is_exact or n_categories > max_categories:
            return False
        if n_categories <= FEW_CATEGORIES or not is_on_gpu(matrix):
            return n_categories <= FEW_CATEGORIES
        chosen = np.arange(n_rows) if sample_rows is None else sample_rows
        halves = (
            cutter.find_cuts(matrix, chosen[start::2].copy(), None, np.array([feature]), max_bins) for start in (0, 1)
        )
        return all(len(half.top_values) == n_categories for [half] in halves)

    def cut(features: np.ndarray, sample: np.ndarray | None) -> None:
        sample_rows = rows if sample is None else sample if rows is None else rows[sample]
        found = cutter.find_cuts(matrix, sample_rows, weigh(sample), features, max_bins)
        for feature, cuts in zip(features, found, strict=True):
            if is_categorical[feature] and not has_bin_for_each(feature, cuts, sample_rows):
                column = code_categories(cutter, matrix, rows, feature)
                sizes = np.bincount(column.codes)[1:]
                totals = sizes if weights is None else np.bincount(column.codes, weigh_all())[1:].astype(np.int64)
                may_be_id = feature < len(is_categorical) - n_derived
                cuts = cut_categories(Counts(column.categories, totals, sizes), max_bins, max_categories, may_be_id)
                is_counted[feature] = True
                if cuts.has_rare_categories:
                    coded[feature] = column
            cuts_of[feature] = cuts

    is_counted = np.zeros(len(is_categorical), bool)
    cut(np.arange(len(is_categorical)), _sample_rows(n_rows, max_bins))
    bins, has_strays = backend.bin_matrix(matrix, rows, list(cuts_of.values()), is_categorical)
    # A column of few values gets a bin for each, also for one so rare that the sample missed it.
    if (incomplete := np.flatnonzero(has_strays & ~is_counted)).size:
        del bins
        cut(incomplete, None)
        bins, _ = backend.bin_matrix(matrix, rows, list(cuts_of.values()), is_categorical)
    return list(cuts_of.values()), bins._replace(category_codes=tuple(coded.values()))


def code_categories(reader: Binner, matrix: Array, rows: np.ndarray | None, feature: int) -> CategoryCodes:
    return CategoryCodes(int(feature), *number_values(reader.read_column(matrix, rows, feature)))


def limit_bins(max_bin: int, n_rows: int) -> tuple[int, int]:
    """The most bins for values, and for categories. The missing bin must not push a column into a wider integer."""
    max_bins = min(max_bin - (max_bin in (1 << 8, 1 << 16)), n_rows)
    return max_bins, min(max_bins, MAX_CATEGORY_BINS - 1)


def bound_sample(n_rows: int, max_bins: int) -> int:
    """A row is in the sample if its bits under SAMPLE_KEY are below this."""
    return (max(tuning.current.bin_sample_rows, _SAMPLE_ROWS_PER_BIN * max_bins) << 32) // n_rows


def _sample_rows(n_rows: int, max_bins: int) -> np.ndarray | None:
    """The rows of smallest hash, or None for all."""
    if (bound := bound_sample(n_rows, max_bins)) >> 32:
        return None
    return list_small_hashes(SAMPLE_KEY, n_rows, bound)


def make_weights_whole(weights: np.ndarray, row_partition: RowPartition, rows: np.ndarray | None = None) -> np.ndarray:
    """Positive integers in proportion. Scaling by a power of two keeps whole weights equal to repeated rows."""
    shift = (
        _WEIGHT_TOTAL_BITS
        - row_partition.count(len(weights)).bit_length()
        - math.frexp(row_partition.extremes(weights)[1])[1]
    )
    return np.maximum(np.ldexp(weights if rows is None else weights[rows], shift), 1).astype(np.int64)
