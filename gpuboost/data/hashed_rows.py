"""Finding the rows with the smallest hashes, overall or in each stratum, in a few passes and with no sort."""

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import stack_array
from gpuboost.collective import ALONE, RowPartition
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Int32Array, Int64Array, Int64Array2D, Uint32Array
from gpuboost.formulas.runtime.randomness import random_bits, random_for

_TOP_BYTE_SHIFT = 24  # hashes are first counted by their top byte
_BLOCK = 32  # so few rows that most blocks have no small hash


def list_small_hashes(key: int, n_rows: int, bound: int, row_partition: RowPartition = ALONE) -> np.ndarray:
    """Return those of this process's `n_rows` whose random bits are below the bound. This is fast if they are few."""
    if row_partition.collective is not None:
        return np.flatnonzero(random_for(key, row_partition.number_rows(n_rows)) < bound)
    rows = np.empty(n_rows, np.int64)  # pages that stay untouched take no memory
    return rows[: _list_small_hashes(key, bound, rows)].copy()


@entry_point
def _list_small_hashes(key: int, bound: int, rows: Int64Array) -> int:
    words = stack_array(_BLOCK, np.uint32)
    n_listed = 0
    for first in range(0, len(rows), _BLOCK):
        n_small = 0
        for index in range(_BLOCK):
            words[index] = random_bits(key, first + index)
            n_small += words[index] < bound
        for index in range(min(_BLOCK, len(rows) - first) if n_small else 0):
            if words[index] < bound:
                rows[n_listed] = first + index
                n_listed += 1
    return n_listed


class StratifiedHashes:
    def __init__(self, hashes: np.ndarray, strata: np.ndarray, n_strata: int, row_partition: RowPartition) -> None:
        """Count each stratum's hashes by their top byte. `hashes` must be uint32, and `strata` int32."""
        self._hashes = hashes
        self._strata = strata
        self._row_partition = row_partition
        self._own_sizes = np.zeros((n_strata, 1 << 32 - _TOP_BYTE_SHIFT), np.int64)
        _count_top_bytes(hashes, strata, self._own_sizes)
        self._sizes = row_partition.add_up(self._own_sizes.copy())
        self.counts = self._sizes.sum(axis=1)

    def select(self, ranks: np.ndarray) -> np.ndarray:
        """Return each stratum's hash of the given rank, counted from 1."""
        through = np.cumsum(self._sizes, axis=1)
        top_bytes = np.argmax(through >= ranks[:, None], axis=1)
        chosen = np.arange(len(ranks)), top_bytes
        rows = np.empty(self._own_sizes[chosen].sum(), np.int64)
        _list_rows_by_top_byte(self._hashes, self._strata, top_bytes, rows)
        ranks_within = ranks - (through - self._sizes)[chosen]
        keys = self._hashes[rows].astype(np.uint64) << np.uint64(32)
        return (self._row_partition.select(keys, self._strata[rows], 1, ranks_within) >> np.uint64(32)).astype(np.int64)

    def split(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows whose hash is below their stratum's bound, and the other rows."""
        below, others = np.empty((2, len(self._hashes)), np.int64)
        n_below = _split_rows(self._hashes, self._strata, bounds, below, others)
        return below[:n_below], others[: len(self._hashes) - n_below]


@entry_point
def _count_top_bytes(hashes: Uint32Array, strata: Int32Array, sizes: Int64Array2D) -> None:
    for row in range(len(hashes)):
        sizes[strata[row], hashes[row] >> _TOP_BYTE_SHIFT] += 1


@entry_point
def _list_rows_by_top_byte(hashes: Uint32Array, strata: Int32Array, top_bytes: Int64Array, rows: Int64Array) -> None:
    n_listed = 0
    for row in range(len(hashes)):
        if hashes[row] >> _TOP_BYTE_SHIFT == top_bytes[strata[row]]:
            rows[n_listed] = row
            n_listed += 1


@entry_point
def _split_rows(
    hashes: Uint32Array, strata: Int32Array, bounds: Int64Array, below: Int64Array, others: Int64Array
) -> int:
    n_below = 0
    for row in range(len(hashes)):
        if hashes[row] < bounds[strata[row]]:
            below[n_below] = row
            n_below += 1
        else:
            others[row - n_below] = row
    return n_below
