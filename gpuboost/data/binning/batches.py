"""Binning a table that is read a batch at a time, by one process or several, as the whole table would be."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.binning import cut_sorted
from gpuboost.backends.layout import empty_columns, make_cut_table
from gpuboost.backends.protocol import Binner, Bins, CategoryCodes, FeatureCuts
from gpuboost.collective import RowPartition
from gpuboost.data.binning.category_counts import NO_COUNTS, Counts, count_values, cut_categories, merge_counts
from gpuboost.data.binning.cutting import (
    SAMPLE_KEY,
    bound_sample,
    limit_bins,
    make_weights_whole,
)
from gpuboost.data.schema import Schema
from gpuboost.data.tables.reading import read_without_digests
from gpuboost.formulas.runtime.randomness import random_for


class Batches(NamedTuple):
    """This process's rows."""

    read: Callable[[], Iterable[tuple[Any, np.ndarray | None]]]  # host tables, each with the rows to keep
    n_rows: int  # that are kept
    row_partition: RowPartition

    def matrices(self, schema: Schema) -> Iterator[tuple[slice, np.ndarray]]:
        """Each with its place among the kept rows."""
        start = 0
        for X, kept_rows in self.read():
            matrix = read_without_digests(X, schema)
            matrix = matrix if kept_rows is None else matrix[kept_rows]
            if (start := start + len(matrix)) > self.n_rows:
                break
            yield slice(start - len(matrix), start), matrix
        if start != self.n_rows:
            raise ValueError(
                f"The batches had {self.n_rows:,} rows at first, but not when read again. Each call must start anew."
            )


def cut_and_bin(
    host: Binner, batches: Batches, schema: Schema, weights: np.ndarray | None, max_bin: int
) -> tuple[list[FeatureCuts], Bins]:
    row_partition = batches.row_partition
    n_all_rows = batches.row_partition.count(batches.n_rows)
    (max_bins, max_categories), is_categorical = limit_bins(max_bin, n_all_rows), schema.is_categorical
    weights = None if weights is None else make_weights_whole(weights, row_partition)

    def cut_counted(feature: int, counts: Counts) -> FeatureCuts:
        counts = merge_counts(row_partition.gather(counts))
        if is_categorical[feature]:
            return cut_categories(counts, max_bins, max_categories)
        return cut_sorted(counts.values, np.cumsum(counts.weights), max_bins)

    sample, sample_weights, counts = _read_sample(batches, schema, weights, bound_sample(n_all_rows, max_bins))
    cuts = host.find_cuts(sample, None, sample_weights, np.arange(schema.width), max_bins)
    del sample
    for feature, each in counts.items():
        cuts[feature] = cut_counted(feature, each)
    bins, has_strays = bin_batches(host, batches, schema, cuts)
    # A column of few values gets a bin for each, also for one so rare that the sample missed it.
    if incomplete := np.flatnonzero(np.any(row_partition.gather(has_strays), axis=0) & ~is_categorical).tolist():
        del bins
        counts = dict.fromkeys(incomplete, NO_COUNTS)
        for rows, matrix in batches.matrices(schema):
            _count_values(counts, matrix, None if weights is None else weights[rows])
        for feature, each in counts.items():
            cuts[feature] = cut_counted(feature, each)
        bins, _ = bin_batches(host, batches, schema, cuts)
    return cuts, bins


def bin_batches(host: Binner, batches: Batches, schema: Schema, cuts: list[FeatureCuts]) -> tuple[Bins, np.ndarray]:
    """Also flags the features that have a value with no bin."""
    bins = Bins(None, batches.n_rows, make_cut_table(cuts).bin_offsets, schema.is_categorical.copy())
    columns = empty_columns(bins)
    has_strays, has_gaps = np.zeros((2, len(cuts)), bool)
    crowded = {feature: np.empty(batches.n_rows) for feature, each in enumerate(cuts) if each.has_rare_categories}
    for rows, matrix in batches.matrices(schema):
        binned, strays = host.bin_matrix(matrix, None, cuts, bins.is_categorical)
        columns[:, rows] = binned.columns
        has_strays |= strays
        has_gaps |= binned.has_gaps
        for feature, values in crowded.items():
            values[rows] = matrix[:, feature]
    category_codes = []
    for feature, values in crowded.items():
        is_present = ~np.isnan(values)
        categories = np.unique(np.concatenate(batches.row_partition.gather(np.unique(values[is_present] + 0.0))))
        category_codes.append(
            CategoryCodes(
                feature, categories, ((np.searchsorted(categories, values) + 1) * is_present).astype(np.int32)
            )
        )
    has_gaps = np.any(batches.row_partition.gather(has_gaps), axis=0)
    return bins._replace(columns=columns, category_codes=tuple(category_codes), has_gaps=has_gaps), has_strays


def _read_sample(
    batches: Batches, schema: Schema, weights: np.ndarray | None, bound: int
) -> tuple[np.ndarray, np.ndarray | None, dict[int, Counts]]:
    """All processes' sampled rows and their weights, and this process's counts of the categorical columns."""
    row_partition = batches.row_partition
    counts = dict.fromkeys(np.flatnonzero(schema.is_categorical).tolist(), NO_COUNTS)
    numbers = None if row_partition.collective is None else row_partition.number_rows(batches.n_rows)
    samples, sample_weights = [np.empty((0, schema.width), np.float32)], [NO_COUNTS.weights]
    for rows, matrix in batches.matrices(schema):
        is_chosen = (
            random_for(SAMPLE_KEY, np.arange(rows.start, rows.stop) if numbers is None else numbers[rows]) < bound
        )
        samples.append(matrix[is_chosen])
        sample_weights += [] if weights is None else [weights[rows][is_chosen]]
        _count_values(counts, matrix, None if weights is None else weights[rows])
    sample, all_weights = (
        np.concatenate(row_partition.gather(np.concatenate(each))) for each in (samples, sample_weights)
    )
    return sample, None if weights is None else all_weights, counts


def _count_values(counts: dict[int, Counts], matrix: np.ndarray, weights: np.ndarray | None) -> None:
    for feature, so_far in counts.items():
        counts[feature] = merge_counts([so_far, count_values(matrix[:, feature], weights)])
