"""Typed pointers to device memory, and the arenas that own that memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpuboost.backends.cuda.runtime.driver import Buffer, Driver, GpuMemoryError
from gpuboost.backends.later import Later, then


@dataclass(frozen=True)
class DevicePointer:
    address: int
    dtype: np.dtype

    def advanced(self, count: int) -> "DevicePointer":
        return DevicePointer(self.address + count * self.dtype.itemsize, self.dtype)


def null(dtype: Any) -> DevicePointer:
    return DevicePointer(0, np.dtype(dtype))


class Arena:
    """Owns buffers until its block ends. Pointers own nothing, so a traceback cannot keep device memory alive."""

    def __init__(self, driver: Driver, is_pooled: bool = True) -> None:
        """Unless `is_pooled`, freed memory goes straight back to the device, where other drivers can have it."""
        self.driver = driver
        self._is_pooled = is_pooled
        self._buffers: list[Buffer] = []
        self._kept: list[object] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._buffers.clear()
        self._kept.clear()

    def keep(self, item: object) -> None:
        """Keep an object alive until the arena closes."""
        self._kept.append(item)

    def detach(self) -> list[Buffer]:
        """Hand the buffers over to the caller, so that they outlive this block."""
        buffers, self._buffers = self._buffers, []
        return buffers

    def empty(self, count: int, dtype: Any) -> DevicePointer:
        if count == 0:
            return null(dtype)
        self._buffers.append(self.driver.allocate(count * np.dtype(dtype).itemsize))
        if not self._is_pooled:
            self.driver.unpool(self._buffers[-1])
        return DevicePointer(self._buffers[-1].address, np.dtype(dtype))

    def zeros(self, count: int, dtype: Any) -> DevicePointer:
        pointer = self.empty(count, dtype)
        if count:
            self.driver.zero(pointer.address, count * pointer.dtype.itemsize)
        return pointer

    def upload(self, array: np.ndarray) -> DevicePointer:
        pointer = self.empty(array.size, array.dtype)
        if array.size:
            self.driver.upload(pointer.address, np.ascontiguousarray(array))
        return pointer

    def upload_fields(self, fields: Any) -> Any:
        """Return the same nested named tuples, with each numpy array replaced by a pointer to its copy on the GPU."""
        if hasattr(fields, "_fields"):
            return fields._make(map(self.upload_fields, fields))
        return self.upload(fields) if isinstance(fields, np.ndarray) else fields


def download(driver: Driver, pointer: DevicePointer, shape: int | tuple[int, ...]) -> np.ndarray:
    array = np.empty(shape, pointer.dtype)
    driver.download(array, pointer.address)
    return array


@dataclass(frozen=True)
class DeviceBuffer:
    """Device memory that a `Collective` reads and changes through a copy on the host."""

    driver: Driver
    pointer: DevicePointer
    count: int

    @contextmanager
    def open_on_host(self) -> Iterator[np.ndarray]:
        array = download(self.driver, self.pointer, self.count)
        yield array
        self.driver.upload(self.pointer.address, array)


def fetch(driver: Driver, pointer: DevicePointer, count: int) -> Later[np.ndarray]:
    return then(driver.fetch(pointer.address, count * pointer.dtype.itemsize), lambda data: data.view(pointer.dtype))


def require_memory(free_bytes: int, purpose: str, n_bytes: int, held_bytes: int = 0) -> None:
    """Raise GpuMemoryError unless `n_bytes` are free. The message adds `held_bytes`, which are allocated already."""
    if n_bytes > free_bytes:
        raise GpuMemoryError(
            f"{purpose} needs {_describe(n_bytes + held_bytes)} of GPU memory, but only "
            f'{_describe(free_bytes + held_bytes)} is free. Use fewer rows or columns, a larger GPU, or device="cpu".',
            missing_bytes=n_bytes - free_bytes,
        )


def _describe(n_bytes: int) -> str:
    unit, name = (2**30, "GiB") if n_bytes >= 2**30 else (2**20, "MiB")
    return f"{math.ceil(100 * n_bytes / unit) / 100:.2f} {name}"
