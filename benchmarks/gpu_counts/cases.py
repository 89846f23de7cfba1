"""The emulated card, and the fits that are counted on it."""

from typing import Any, NamedTuple

import numpy as np

H100 = {"n_multiprocessors": 132, "shared_bytes_per_block": 232_448, "memory_bytes": 80 * 10**9}

_UNSAMPLED = {"subsample": 1, "colsample_bynode": 1, "learning_rate": 0.1}


class Case(NamedTuple):
    n_rows: int
    n_features: int
    parameters: dict[str, Any]
    n_classes: int = 0  # 0 for regression
    is_forest: bool = False
    max_bin: int = 256

    def describe(self) -> str:
        words = [f"{self.n_rows:,} x {self.n_features:,}", f"{self.max_bin} bins"]
        words += [f"{self.n_classes} classes"] if self.n_classes else []
        return ", ".join(words + [f"{name}={value}" for name, value in self.parameters.items()])

    def make_table(self) -> tuple[np.ndarray, np.ndarray]:
        generator = np.random.default_rng(0)
        X = generator.normal(size=(self.n_rows, self.n_features)).astype(np.float32)
        y = np.sin(X) @ (0.9 ** np.arange(self.n_features)) + X[:, 0] * X[:, 1] + generator.normal(size=self.n_rows)
        return X, y.argsort().argsort() * self.n_classes // self.n_rows if self.n_classes else y


CASES = {
    "tall": Case(280_000, 28, {"max_depth": 6, **_UNSAMPLED}),
    "wide": Case(33_000, 500, {"max_depth": 6, **_UNSAMPLED}),
    "leaf-wise": Case(100_000, 28, {"max_leaves": 255, "grow_policy": "lossguide", **_UNSAMPLED}),
    "default": Case(200_000, 28, {}),  # the fewest rows that get the depth of large tables
    "multiclass": Case(50_000, 28, {"max_depth": 6, **_UNSAMPLED}, n_classes=5),
    "forest": Case(30_000, 28, {}, n_classes=2, is_forest=True),
}
