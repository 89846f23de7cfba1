"""Sums across processes. Every quantity over all rows passes through here; in one process, that does nothing.

All processes must make the same calls in the same order.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class Collective(Protocol):
    def add_up(self, amounts: np.ndarray) -> np.ndarray:
        """The sum of all processes' arrays, which hold whole numbers."""

    def gather(self, value: Any) -> list[Any]:
        """All processes' values, in the same order for each."""


@dataclass(frozen=True, eq=False)
class RowPartition:
    """The table is a sequence of parts, of which this process holds some, in order."""

    collective: Collective | None = None
    parts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()  # of all parts

    @staticmethod
    def of_parts(collective: Collective, own_sizes: dict[int, int], n_parts: int) -> "RowPartition":
        sizes = np.zeros(n_parts, np.int64)
        sizes[list(own_sizes)] = list(own_sizes.values())
        return RowPartition(collective, tuple(sorted(own_sizes)), tuple(collective.add_up(sizes).tolist()))

    def count(self, n_own_rows: int) -> int:
        return n_own_rows if self.collective is None else sum(self.sizes)

    def number_rows(self, n_own_rows: int) -> np.ndarray:
        """The place of each of this process's rows among all."""
        if self.collective is None:
            return np.arange(n_own_rows, dtype=np.int64)
        stops = np.cumsum(self.sizes)
        return np.concatenate(
            [np.arange(0), *(np.arange(stops[part] - self.sizes[part], stops[part]) for part in self.parts)]
        )

    def take(self, rows: np.ndarray) -> "RowPartition":
        """Of a table that keeps only these rows, ascending, and those that the other processes give."""
        if self.collective is None:
            return self
        counts = np.diff(np.searchsorted(rows, np.cumsum([0, *(self.sizes[part] for part in self.parts)])))
        return RowPartition.of_parts(
            self.collective, dict(zip(self.parts, counts.tolist(), strict=True)), len(self.sizes)
        )

    def list_every(self, step: int, n_own_rows: int) -> np.ndarray:
        """This process's rows whose place among all is a multiple of `step`."""
        if self.collective is None:
            return np.arange(0, n_own_rows, step)
        return np.flatnonzero(self.number_rows(n_own_rows) % step == 0)

    def take_every(self, step: int, values: np.ndarray) -> np.ndarray:
        return values[self.list_every(step, len(values))]

    def gather(self, value: Any) -> list[Any]:
        return [value] if self.collective is None else self.collective.gather(value)

    def add_up(self, amounts: np.ndarray) -> np.ndarray:
        return amounts if self.collective is None else self.collective.add_up(amounts)

    def extremes(self, values: np.ndarray) -> tuple[float, float]:
        """The least and the greatest."""
        pairs = self.gather((float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))))
        return min(least for least, _ in pairs), max(greatest for _, greatest in pairs)

    def select(self, keys: np.ndarray, groups: np.ndarray, weights: np.ndarray | int, needed: np.ndarray) -> np.ndarray:
        """For each group, the least uint64 key at or below which its whole weights reach `needed`, a byte at a time."""
        found = np.zeros(len(needed), np.uint64)
        needed = needed.copy()
        rows = np.arange(len(keys))
        for shift in range(56, -1, -8):
            digits = (keys[rows] >> np.uint64(shift) & np.uint64(255)).astype(np.intp)
            totals = np.zeros((len(found), 256), np.int64)
            np.add.at(totals, (groups[rows], digits), np.broadcast_to(weights, keys.shape)[rows])
            through = np.cumsum(np.pad(self.add_up(totals), [(0, 0), (1, 0)]), axis=1)
            chosen = np.argmax(through[:, 1:] >= needed[:, None], axis=1)
            needed -= through[np.arange(len(found)), chosen]
            found = found | chosen.astype(np.uint64) << np.uint64(shift)
            rows = rows[digits == chosen[groups[rows]]]
        return found


ALONE = RowPartition()
