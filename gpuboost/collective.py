"""Sums across processes. Every quantity over all rows passes through here; in one process, that does nothing.

All processes must make the same calls in the same order.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np


class Buffer(Protocol):
    """Flat numbers in a backend's own memory. A collective between devices could use them where they are."""

    def open_on_host(self) -> AbstractContextManager[np.ndarray]:
        """Lend the numbers as a numpy array. What the `with` block changes there, it changes in the buffer."""


class HostBuffer(NamedTuple):
    array: np.ndarray

    def open_on_host(self) -> AbstractContextManager[np.ndarray]:
        return nullcontext(self.array)


class Stretches(NamedTuple):
    """Runs of whole numbers in a buffer. Every row, such as a histogram, has the same runs, such as its features."""

    buffer: Buffer
    rows: np.ndarray  # where each begins
    starts: np.ndarray  # within a row
    lengths: np.ndarray
    are_totals: bool = False  # float64 that run on along a stretch; otherwise int64


class Collective(Protocol):
    rank: int
    size: int

    def add_up(self, amounts: np.ndarray) -> np.ndarray:
        """Return the sum of all processes' integer arrays."""

    def reduce_scatter(self, stretches: Stretches, owners: np.ndarray) -> None:
        """Sum each stretch over all processes, in place. Only the process that owns a stretch gets its sum."""

    def gather(self, value: Any) -> list[Any]:
        """Return all processes' values, in the order of their ranks."""

    def deal(self, values: Sequence[Any]) -> list[Any]:
        """Send each process its entry of `values`, and return the entry that each has sent to this one."""


@dataclass(frozen=True, eq=False)
class RowPartition:
    """Where this process's rows lie in a table. The table is a sequence of parts, of which the process holds some."""

    collective: Collective | None = None
    parts: np.ndarray = field(default_factory=lambda: np.arange(0))
    starts: np.ndarray = field(default_factory=lambda: np.arange(1))  # of all parts, and the end of the last

    @staticmethod
    def of_parts(collective: Collective, parts: np.ndarray, own_sizes: Any, n_parts: int) -> "RowPartition":
        """Make one from the ascending numbers of this process's parts, and the number of rows in each."""
        sizes = np.zeros(n_parts + 1, np.int64)
        sizes[parts + 1] = own_sizes
        return RowPartition(collective, parts, np.cumsum(collective.add_up(sizes)))

    @staticmethod
    def of_rows(collective: Collective, numbers: np.ndarray, n_all_rows: int) -> "RowPartition":
        """Make one from the ascending places of this process's rows among all. Each run of neighbours is a part."""
        own_starts = numbers[np.diff(numbers, prepend=-2) > 1]
        starts = np.sort(np.concatenate([*collective.gather(own_starts), [n_all_rows]]))
        return RowPartition(collective, np.searchsorted(starts, own_starts), starts)

    @property
    def _own_starts(self) -> np.ndarray:
        """Return where each of this process's parts begins among its own rows, and where the last ends."""
        return np.append(0, np.cumsum(np.diff(self.starts)[self.parts]))

    def count(self, n_own_rows: int) -> int:
        return n_own_rows if self.collective is None else int(self.starts[-1])

    def number_rows(self, n_own_rows: int) -> np.ndarray:
        """Return the place of each of this process's rows among all."""
        if self.collective is None:
            return np.arange(n_own_rows, dtype=np.int64)
        own_starts = self._own_starts
        numbers = np.repeat(self.starts[self.parts] - own_starts[:-1], np.diff(own_starts))
        return np.add(numbers, np.arange(len(numbers)), out=numbers)

    def take(self, rows: np.ndarray) -> "RowPartition":
        """Return the partition of the table that remains when each process keeps only its `rows`, which ascend."""
        if self.collective is None:
            return self
        sizes = np.diff(np.searchsorted(rows, self._own_starts))
        return RowPartition.of_parts(self.collective, self.parts, sizes, len(self.starts) - 1)

    def list_every(self, step: int, n_own_rows: int) -> np.ndarray:
        """Return this process's rows whose place among all is a multiple of `step`."""
        if self.collective is None:
            return np.arange(0, n_own_rows, step)
        return np.flatnonzero(self.number_rows(n_own_rows) % step == 0)

    def take_every(self, step: int, values: np.ndarray) -> np.ndarray:
        return values[self.list_every(step, len(values))]

    def gather(self, value: Any) -> list[Any]:
        return [value] if self.collective is None else self.collective.gather(value)

    def add_up(self, amounts: np.ndarray) -> np.ndarray:
        return amounts if self.collective is None else self.collective.add_up(amounts)

    def list_distinct(self, values: np.ndarray) -> np.ndarray:
        """Return the distinct values of all processes, in ascending order."""
        own = np.unique(values)
        return own if self.collective is None else np.unique(np.concatenate(self.gather(own)))

    def count_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the number of rows that have each key, from 0 to the greatest key."""
        return self.add_up(np.bincount(keys, minlength=max(self.gather(int(keys.max(initial=0)))) + 1))

    def find_least(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the least of the integer values of each key's rows, for the keys from 0 to the greatest."""
        least = np.full(max(self.gather(int(keys.max(initial=0)))) + 1, np.iinfo(np.int64).max)
        np.minimum.at(least, keys, values)
        present = np.flatnonzero(least < np.iinfo(np.int64).max)
        for others, found in self.gather((present, least[present])):
            least[others] = np.minimum(least[others], found)
        return least

    def extremes(self, values: np.ndarray) -> tuple[float, float]:
        """Return the least and the greatest value of all processes."""
        pairs = self.gather((float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))))
        return min(least for least, _ in pairs), max(greatest for _, greatest in pairs)

    def select(self, keys: np.ndarray, strata: np.ndarray, weights: np.ndarray | int, needed: np.ndarray) -> np.ndarray:
        """Return each stratum's least uint64 key at or below which its rows' integer weights reach `needed`."""
        found = np.zeros(len(needed), np.uint64)
        needed = needed.copy()
        rows = np.arange(len(keys))
        for shift in range(56, -1, -8):  # a byte at a time, so that the processes exchange only small histograms
            digits = (keys[rows] >> np.uint64(shift) & np.uint64(255)).astype(np.intp)
            totals = np.zeros((len(found), 256), np.int64)
            np.add.at(totals, (strata[rows], digits), np.broadcast_to(weights, keys.shape)[rows])
            through = np.cumsum(np.pad(self.add_up(totals), [(0, 0), (1, 0)]), axis=1)
            chosen = np.argmax(through[:, 1:] >= needed[:, None], axis=1)
            needed -= through[np.arange(len(found)), chosen]
            found = found | chosen.astype(np.uint64) << np.uint64(shift)
            rows = rows[digits == chosen[strata[rows]]]
        return found


ALONE = RowPartition()
