"""Which rows a tree is grown on."""

from typing import NamedTuple

import numpy as np

from gpuboost.data.sums import fixed_point
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_array, random_bits


class Draws(NamedTuple):
    n_rows: int
    n_draws: int
    replaces: bool
    seed: int
    chances: np.ndarray | None = None  # in proportion; only with replacement

    @property
    def takes_every_row(self) -> bool:
        return not self.replaces and self.n_draws == self.n_rows

    def count_rows(self, tree: int) -> np.ndarray:
        """How often the tree draws each row."""
        if self.takes_every_row:
            return np.ones(self.n_rows, np.int32)
        return np.bincount(self.list_rows(tree), minlength=self.n_rows).astype(np.int32)

    def list_rows(self, tree: int) -> np.ndarray:
        key = random_bits(key_for(self.seed, Purpose.ROW_SAMPLE), tree)
        if not self.replaces:
            return np.sort(np.argpartition(random_array(key, self.n_rows), self.n_draws - 1)[: self.n_draws])
        if self.chances is None:
            return (random_array(key, self.n_draws) * self.n_rows) >> 32
        through = np.cumsum(fixed_point(self.chances)[0])
        points = (np.sort(random_array(key, self.n_draws)) * (through[-1] / 2**32)).astype(np.int64)
        return np.searchsorted(through, points, "right")
