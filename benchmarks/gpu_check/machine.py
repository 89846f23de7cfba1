"""The GPU and the clocks that the check uses. Its own tests bring an emulator and a fake clock instead."""

import time
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse

from benchmarks import device


class Machine(Protocol):
    def now(self) -> float:
        """Wall-clock seconds."""

    def to_device(self, table: Any) -> Any:
        """Copy an array, a sparse matrix, a frame or a series, each to its own kind on the GPU."""

    def mark(self, driver: Any) -> Any:
        """Queue a time stamp behind the driver's work."""

    def seconds_between(self, start: Any, end: Any) -> float:
        """For two marks that the device has passed."""


class CudaMachine:
    def __init__(self) -> None:
        import cupy

        self._cupy = cupy

    def now(self) -> float:
        return time.perf_counter()

    def to_device(self, table: Any) -> Any:
        self._cupy.get_default_memory_pool().free_all_blocks()  # it still holds the tables of earlier jobs
        if isinstance(table, np.ndarray):
            return device.to_device(table)
        if issparse(table):
            from cupyx.scipy.sparse import csr_matrix

            return csr_matrix(table)
        import cudf

        return cudf.from_pandas(table)

    def mark(self, driver: Any) -> Any:
        return driver.stream.record()

    def seconds_between(self, start: Any, end: Any) -> float:
        return self._cupy.cuda.get_elapsed_time(start, end) / 1000
