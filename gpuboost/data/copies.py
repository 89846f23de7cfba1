"""Finding rows that are copies of each other, as a join or oversampling makes them.

A held-out row whose copy is trained on rewards memorising. But a table of few distinct rows repeats them by chance,
and so will the rows to predict. So rows count as copies only if chance cannot explain them.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Bins
from gpuboost.data.hashed_rows import list_small_hashes
from gpuboost.data.labels import Labels
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_array, random_for

_KEY = key_for(0, Purpose.COPIES)
_SAMPLE_FACTOR = 64  # times the root of the rows: if 1% of them are copies, a sample of any table has 20 pairs
_LEAST_SAMPLE_ROWS = 1 << 15
_LEAST_FRACTION_OF_COPIES = 0.01
_LEAST_DISTINCT_ROWS = 20
_MOST_DISAGREEMENT = 0.1  # how often copies' targets may differ, relative to those of any two rows
_PEAK_FACTOR = 10  # leaves room for noise in the counts
_CHANCE_MARGIN = 2  # times the repeats that chance would give among those rows
_STEPS_PER_NAT = 2**10
_STEPS_PER_BIT = 710
_CELLS_PER_CHUNK = 1 << 22
_COMPARED_ROWS = 2048

BinReader = Callable[[np.ndarray], Bins]  # returns the bins of the given rows, on the host


class _Indicators(NamedTuple):
    """Rows as 0s and 1s, with a 1 for each bin or crowded category. A row is its `differences` plus `usual`."""

    differences: csr_array
    usual: np.ndarray

    def add_by_row(self, amounts: np.ndarray) -> np.ndarray:
        return self.differences @ amounts + self.usual @ amounts

    def hash_rows(self) -> np.ndarray:
        """Return a hash of each row: the sum of a random int64 for each of its 1s, which wraps around."""
        return self.add_by_row(random_array(_KEY, len(self.usual)) << 32 | random_array(_KEY + 1, len(self.usual)))

    def count_rows(self) -> np.ndarray:
        return self.differences.sum(axis=0) + self.usual * self.differences.shape[0]


def number_duplicates(read_bins: BinReader, cells_per_row: int, n_lookups: int, labels: Labels) -> np.ndarray | None:
    """Return `holdout_keys` that are equal for copies, or None if a sample shows too few copies to matter.

    A table of at most `n_lookups` distinct rows is one to look values up in, and is meant to be learned by heart.
    """
    row_partition, n_all_rows = labels.row_partition, labels.n_all_rows
    sampled_fraction = min(max(_SAMPLE_FACTOR * math.sqrt(n_all_rows), _LEAST_SAMPLE_ROWS) / n_all_rows, 1.0)
    sample = list_small_hashes(_KEY, len(labels.values), math.ceil(sampled_fraction * 2**32), row_partition)

    def read_chunks(rows: np.ndarray) -> Iterator[_Indicators]:
        for chunk in np.array_split(rows, len(rows) * cells_per_row // _CELLS_PER_CHUNK + 1):
            yield _indicate(read_bins(chunk))

    def gather(values: np.ndarray) -> np.ndarray:
        return np.concatenate(row_partition.gather(values))

    hashes = gather(np.concatenate([chunk.hash_rows() for chunk in read_chunks(sample)]))
    least_repeats = _LEAST_FRACTION_OF_COPIES * len(hashes) * sampled_fraction
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(hashes)))  # several times faster than `np.unique`
    if n_distinct < max(_LEAST_DISTINCT_ROWS, n_lookups + 1) or len(hashes) - n_distinct < least_repeats:
        return None

    numbers = row_partition.number_rows(len(labels.values))
    targets = gather(hash_targets(labels.values[sample]))
    if _are_too_regular(np.unique_counts(hashes + targets).counts):
        hashes = np.concatenate([chunk.hash_rows() for chunk in read_chunks(np.arange(len(numbers)))])
        return (hashes + hash_targets(labels.values)) & 0xFFFFFFFF

    counts = row_partition.add_up(reduce(np.add, (chunk.count_rows() for chunk in read_chunks(sample))))
    surprises = _measure_surprises(counts, len(hashes))

    # Independent columns would give a row that is more surprising than this less than once in the table.
    least_surprise = log(float(n_all_rows)) * _STEPS_PER_NAT
    row_surprises = gather(np.concatenate([chunk.add_by_row(surprises) for chunk in read_chunks(sample)]))
    order = np.lexsort((gather(numbers[sample]), hashes))
    order = order[row_surprises[order] > least_surprise]
    chances = np.ldexp(1.0, -(row_surprises[order] // _STEPS_PER_BIT))
    # The second sign of copies: surprising rows repeat far more often than by chance, and their y seldom differ.
    least_repeats += _CHANCE_MARGIN * math.fsum(chances) * len(hashes) / 2
    repeats = np.diff(hashes[order]) == 0
    n_repeats = np.count_nonzero(repeats)
    n_disagreeing = np.count_nonzero(repeats & (np.diff(targets[order]) != 0))
    usual_disagreement = 1 - int(np.square(np.unique_counts(targets).counts).sum()) / len(targets) ** 2
    if n_repeats < least_repeats or n_disagreeing > _MOST_DISAGREEMENT * usual_disagreement * n_repeats:
        return None
    chunks = [(chunk.hash_rows(), chunk.add_by_row(surprises)) for chunk in read_chunks(np.arange(len(numbers)))]
    hashes, row_surprises = map(np.concatenate, zip(*chunks, strict=True))
    # Only the surprising rows get shared keys. Every other row keeps its own number.
    return np.where(row_surprises > least_surprise, (hashes + hash_targets(labels.values)) & 0xFFFFFFFF, numbers)


def _are_too_regular(counts: np.ndarray) -> bool:
    """Whether far more rows come exactly k times than k - 1 or k + 1 times."""
    n = np.pad(np.bincount(counts), (0, 1)).astype(np.float64)
    k = np.arange(2, len(n) - 1)
    # Independent draws from any distribution give no peak: if n[k] rows come k times, k! n[k] is log-convex.
    is_peak = k * n[k] ** 2 > _PEAK_FACTOR * (k + 1) * (n[k - 1] + 1) * (n[k + 1] + 1)
    return bool((is_peak & (n[k] >= _LEAST_DISTINCT_ROWS)).any())


def hash_rows(host_bins: Bins) -> np.ndarray:
    """Return the hashes of at most a few thousand rows, evenly spread over the table."""
    rows = np.arange(0, host_bins.n_rows, host_bins.n_rows // _COMPARED_ROWS + 1)
    with open_backend("cpu", 1) as host:
        return _indicate(host.take_rows(host_bins, rows)._replace(category_codes=())).hash_rows()


def _indicate(bins: Bins) -> _Indicators:
    offsets, n_rows = bins.bin_offsets[:-1], bins.n_rows
    usual = np.zeros(bins.bin_offsets[-1], np.int64)
    if bins.is_sparse:
        lists = bins.lists
        features = np.repeat(np.arange(bins.n_features), np.diff(lists.starts))
        zero_bins = offsets + lists.zero_bins
        places = np.tile(lists.rows, 2), np.concatenate([offsets[features] + lists.bins, zero_bins[features]])
        differences = csr_array((np.repeat([1, -1], len(features)), places), shape=(n_rows, len(usual)))
        usual[zero_bins] = 1
    else:
        differences = _place_ones(bins.columns.T + offsets, len(usual))
    for coded in bins.category_codes:  # its bins merge the rare categories, so its codes take their place
        is_other = np.ones(len(usual), np.int64)
        is_other[slice(*bins.bin_offsets[coded.feature : coded.feature + 2])] = 0
        differences.data *= is_other[differences.indices]
        differences = hstack([differences, _place_ones(coded.codes[:, None], len(coded.categories) + 1)], "csr")
        usual = np.pad(usual * is_other, (0, len(coded.categories) + 1))
    return _Indicators(differences, usual)


def _place_ones(places: np.ndarray, width: int) -> csr_array:
    starts = np.arange(len(places) + 1) * places.shape[1]
    return csr_array((np.ones(places.size, np.int64), places.ravel(), starts), shape=(len(places), width))


def _measure_surprises(counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Return -log of each frequency, in whole steps, so that no order of adding can change a sum."""
    distinct, positions = np.unique(np.maximum(counts, 1), return_inverse=True)
    return np.array([round(log(n_rows / count) * _STEPS_PER_NAT) for count in distinct.tolist()], np.int64)[positions]


def hash_targets(values: np.ndarray) -> np.ndarray:
    """Return a hash of 32 bits for each row of float64 values, as int64."""
    hashes = np.zeros(len(values), np.int64)
    for bits in np.atleast_2d(values.T + 0.0).view(np.int64):
        hashes = random_for(_KEY, random_for(_KEY, hashes + bits) + (bits >> 32))
    return hashes
