"""The least GPU memory with which a whole fit runs, binning included. Only its allocations are made: no kernel runs."""

import bisect
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from gpuboost import GradientBoostingRegressor
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import GpuMemoryError, Limits


class _Block:
    address = 256


class _CountingDriver:
    """An H100 that gives out memory, and does nothing else. Its bins read as noise, and all else as zeros."""

    limits = Limits(page_bytes=1)

    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._card = object()
        self._sizes = weakref.WeakKeyDictionary[_Block, int]()

    def __enter__(self) -> "_CountingDriver":
        return self

    def __exit__(self, *exception: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None

    def identify_card(self) -> object:
        return self._card

    def free_bytes(self) -> int:
        return self._memory_bytes - sum(self._sizes.values())

    def allocate(self, n_bytes: int) -> _Block:
        if n_bytes > self.free_bytes():
            raise GpuMemoryError
        self._sizes[block := _Block()] = n_bytes
        return block

    def download(self, target: np.ndarray, address: int) -> None:
        are_bins = target.dtype == np.uint8 and target.ndim == 2
        target[...] = np.random.default_rng(0).integers(1, 256, target.shape, np.uint8) if are_bins else 0

    def fetch(self, address: int, n_bytes: int) -> Any:
        return lambda: np.zeros(n_bytes, np.uint8)


def count_least_row_bytes(n_rows: int = 1_000_000, n_features: int = 28, **parameters: Any) -> int:
    """Return the fewest whole bytes for each row with which the fit runs."""
    return bisect.bisect_left(range(128), True, key=prepare_fit(n_rows, n_features, **parameters))


def prepare_fit(n_rows: int, n_features: int, **parameters: Any) -> Callable[[int], bool]:
    """Return a function that tells whether the fit runs with a given number of bytes for each row.

    Those bytes leave out CUDA's headroom, and rounding to pages.
    """
    generator = np.random.default_rng(0)
    X, y = generator.random((n_rows, n_features), np.float32), generator.normal(size=n_rows)
    model = GradientBoostingRegressor(device="cuda", random_state=0, verbose=0, **parameters)

    def runs(row_bytes: int) -> bool:
        driver = _CountingDriver(Limits().headroom_bytes + n_rows * row_bytes)
        with mock.patch.multiple(discovery, open_driver=lambda index: driver, probe=lambda: (1, None)):
            try:
                model.fit(X, y)
            except GpuMemoryError:
                return False
        return True

    return runs
