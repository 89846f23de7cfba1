"""Choosing each column's bins, and binning a table.

The result does not depend on the device, on the target, or on how the rows are divided into batches and processes.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cpu.binning import cut_sorted
from gpuboost.backends.protocol import Binner, Bins, FeatureCuts
from gpuboost.collective import RowPartition
from gpuboost.data.binning.category_counts import Counts, cut_categories
from gpuboost.data.hashed_rows import list_small_hashes
from gpuboost.data.schema import Schema
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS
from gpuboost.formulas.runtime.randomness import Purpose, key_for

_SAMPLE_KEY = key_for(0, Purpose.BIN_SAMPLE)
_SAMPLE_ROWS_PER_BIN = 16
_WEIGHT_TOTAL_BITS = 44  # leaves room to multiply by a number of bins


class BinLimits(NamedTuple):
    max_bins: int  # for a column's values, without the missing bin
    max_categories: int
    continued: Container[int] = ()  # the columns to whose earlier categories a warm start adds


# Features, each with its cuts or with the counts of its values in all rows, from which the cuts are then made.
Summaries = Iterator[tuple[int, FeatureCuts | Counts]]

# Returns the cuts of a warm start, given those that a new fit would choose for a categorical column, and its counts.
AddCategories = Callable[[FeatureCuts, Counts], FeatureCuts]


class RawTable(Protocol):
    """The values of the rows to bin: a matrix in memory, or one that is read in batches."""

    schema: Schema
    n_rows: int  # in this process
    row_partition: RowPartition
    device: str  # on which the bins are made
    came_from_gpu: bool
    is_large: bool  # enough for a GPU to be faster

    def summarise(
        self, backend: Binner, host: Binner, features: np.ndarray, sample: np.ndarray | None, limits: BinLimits
    ) -> Summaries:
        """Summarise these features. Cuts come from the rows in `sample`, or from all rows if that is None."""

    def bin(self, backend: Binner, cuts: list[FeatureCuts]) -> tuple[Bins, np.ndarray]:
        """Return the bins, and a flag for each feature whose cuts are exact but lack a bin for one of its values."""


def bin_matrix(
    table: RawTable, backend: Binner, host: Binner, max_bin: int, continued: Mapping[int, AddCategories] | None = None
) -> tuple[list[FeatureCuts], Bins]:
    """Choose the cuts of each feature, and bin the table into the backend's memory. See BinLimits for `continued`."""
    schema, continued = table.schema, continued or {}
    limits = limit_bins(max_bin, table.row_partition.count(table.n_rows))._replace(continued=continued)
    cuts_of: dict[int, FeatureCuts] = {}
    is_counted = np.zeros(schema.width, bool)

    def cut(summaries: Summaries) -> list[FeatureCuts]:
        for feature, summary in summaries:
            if isinstance(summary, FeatureCuts):
                cuts_of[feature] = summary
                continue
            is_counted[feature] = True
            if schema.is_categorical[feature]:  # a derived column holds no ids of its own
                own = cut_categories(
                    summary, limits.max_bins, limits.max_categories, feature < schema.n_columns, feature in continued
                )
                cuts_of[feature] = continued[feature](own, summary) if feature in continued else own
            else:
                cuts_of[feature] = cut_sorted(summary.values, np.cumsum(summary.weights), limits.max_bins)
        return [cuts_of[feature] for feature in range(schema.width)]

    cuts = cut(table.summarise(backend, host, np.arange(schema.width), _sample_rows(table, limits.max_bins), limits))
    bins, has_strays = table.bin(backend, cuts)
    # A column of few values gets a bin for each, also for one so rare that the sample missed it.
    if (incomplete := np.flatnonzero(has_strays & ~is_counted)).size:
        del bins
        cuts = cut(table.summarise(backend, host, incomplete, None, limits))
        bins, _ = table.bin(backend, cuts)
    return cuts, bins


def list_coded_features(schema: Schema, cuts: list[FeatureCuts]) -> list[int]:
    """Return the features whose categories are kept apart beside their bins, for target statistics or text scores."""
    texts = {
        column
        for column in np.flatnonzero(schema.is_categorical).tolist()
        if schema.matrix_columns[column].tokenizer is not None
    }
    return [feature for feature, each in enumerate(cuts) if each.has_rare_categories or feature in texts]


def limit_bins(max_bin: int, n_rows: int) -> BinLimits:
    """Return the most bins that a column may have. The missing bin must not push a column into a wider integer."""
    max_bins = min(max_bin - (max_bin in (1 << 8, 1 << 16)), n_rows)
    return BinLimits(max_bins, min(max_bins, MAX_CATEGORY_BINS - 1))


def _sample_rows(table: RawTable, max_bins: int) -> np.ndarray:
    """Return this process's rows whose numbers have the smallest hashes. In a small table, that is all of them."""
    n_wanted = max(tuning.current.bin_sample_rows, _SAMPLE_ROWS_PER_BIN * max_bins)
    if (bound := (n_wanted << 32) // table.row_partition.count(table.n_rows)) >> 32:
        return np.arange(table.n_rows)
    return list_small_hashes(_SAMPLE_KEY, table.n_rows, bound, table.row_partition)


def make_weights_whole(
    weights: np.ndarray | None, row_partition: RowPartition, rows: np.ndarray | None = None
) -> np.ndarray | None:
    """Return positive integers in proportion to the weights of `rows`."""
    if weights is None:
        return None
    # The scale is a power of two, so that a whole weight equals as many copies of its row.
    top_exponent = math.frexp(row_partition.extremes(weights)[1])[1]
    shift = _WEIGHT_TOTAL_BITS - row_partition.count(len(weights)).bit_length() - top_exponent
    return np.maximum(np.ldexp(weights if rows is None else weights[rows], shift), 1).astype(np.int64)
