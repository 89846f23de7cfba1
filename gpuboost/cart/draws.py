"""Drawing the rows on which each tree is grown."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Bootstrap
from gpuboost.data.sums import fixed_point
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Int32Array, Uint32Array, int64
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_array, random_bits, random_words


class Draws(NamedTuple):
    n_rows: int
    n_draws: int
    replaces: bool
    seed: int
    chances: np.ndarray | None = None  # proportional to each row's chance to be drawn; only with replacement

    def count_rows(self, tree: int) -> np.ndarray:
        """Return how often the tree draws each row."""
        if not self.replaces and self.n_draws == self.n_rows:
            return np.ones(self.n_rows, np.int32)
        if not self.replaces or self.chances is not None:
            return np.bincount(self.list_rows(tree), minlength=self.n_rows).astype(np.int32)
        counts = np.zeros(self.n_rows, np.int32)
        _count_draws(random_words(self._key(tree), self.n_draws), counts)
        return counts

    def list_bootstraps(self, batches: list[range]) -> list[Bootstrap]:
        """Return for each batch of trees what a GPU needs to compute `count_rows` itself. It draws with replacement."""
        through = np.empty(0, np.int64) if self.chances is None else self._accumulate_chances()
        return [Bootstrap(np.array(list(map(self._key, trees)), np.int64), self.n_draws, through) for trees in batches]

    def _accumulate_chances(self) -> np.ndarray:
        assert self.chances is not None
        return np.cumsum(fixed_point(self.chances)[0])

    def _key(self, tree: int) -> int:
        return random_bits(key_for(self.seed, Purpose.ROW_SAMPLE), tree)

    def list_rows(self, tree: int) -> np.ndarray:
        key = self._key(tree)
        if not self.replaces:
            return np.sort(np.argpartition(random_array(key, self.n_rows), self.n_draws - 1)[: self.n_draws])
        if self.chances is None:
            return (random_array(key, self.n_draws) * self.n_rows) >> 32
        through = self._accumulate_chances()
        points = (np.sort(random_array(key, self.n_draws)) * (through[-1] / 2**32)).astype(np.int64)
        return np.searchsorted(through, points, "right")


@entry_point
def _count_draws(words: Uint32Array, counts: Int32Array) -> None:
    for draw in range(len(words)):
        counts[(int64(words[draw]) * len(counts)) >> 32] += 1
