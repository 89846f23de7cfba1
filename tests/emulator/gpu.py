"""The emulated machine: its devices, their memory, and the counts of what ran."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import GpuMemoryError, Limits
from tests.emulator import native
from tests.emulator.counters import Counters
from tests.emulator.device_array import EmulatedArray, extent
from tests.emulator.driver import EmulatedDriver
from tests.emulator.errors import DriverMisuse
from tests.emulator.kernel import Configuration, EmulatedKernel
from tests.emulator.memory import EmulatedBuffer, device_at

_MAX_SHARED_BYTES = 2**20  # as in memory.c


class EmulatedGpu:
    def __init__(self, memory_bytes: int, n_devices: int, limits: Limits, seed: int):
        if limits.shared_bytes_per_block > _MAX_SHARED_BYTES:
            raise ValueError(f"shared_bytes_per_block must be at most {_MAX_SHARED_BYTES}")
        self.limits = limits
        self.counters = Counters()
        self.allocated_bytes = 0  # in live buffers of drivers, on all devices; users' arrays are left out
        self.peak_bytes = 0
        self.breaks_captures = False  # set it to test the path without graphs
        self.counts_traffic = False  # set it to count `warp_bytes` and `sector_bytes`, which is slow
        self.cards = [object() for _ in range(n_devices)]
        self._free_bytes = [memory_bytes] * n_devices
        self._random = random.Random(seed)

    def probe(self) -> discovery.GpuProbe:
        return discovery.GpuProbe(len(self._free_bytes), None if self._free_bytes else "no device is emulated")

    def open_driver(self, index: int) -> EmulatedDriver:
        self._check_device(index)
        return EmulatedDriver(self, index)

    def to_device(self, source: np.ndarray, device: int = 0) -> EmulatedArray:
        """A copy with the same strides, gaps and all."""
        self._check_device(device)
        if source.dtype.hasobject:
            raise TypeError("a device array cannot hold Python objects")
        _, n_bytes = extent(source.shape, source.strides, source.dtype)
        buffer = self.allocate(n_bytes, device, for_user=True)
        array = EmulatedArray(buffer, device, source.shape, source.strides, source.dtype)
        array.set(source)
        return array

    def free_bytes(self, device: int) -> int:
        return self._free_bytes[device]

    def allocate(self, n_bytes: int, device: int, *, for_user: bool) -> EmulatedBuffer:
        if not isinstance(n_bytes, int | np.integer) or n_bytes < 0:
            raise DriverMisuse(f"cannot allocate {n_bytes!r} bytes")
        n_bytes = int(n_bytes)
        with native.lock:
            if n_bytes > self._free_bytes[device]:
                raise GpuMemoryError(f"{n_bytes} bytes wanted on device {device}, {self._free_bytes[device]} free")
            buffer = EmulatedBuffer(n_bytes, device, on_free=partial(self._account, -n_bytes, device, for_user))
            self._account(n_bytes, device, for_user)
        return buffer

    def fill(self, device: int = 0, *, left_bytes: int = 0) -> EmulatedBuffer:
        """Take all but `left_bytes` of the device's free memory, until the result is dropped.

        Nothing can reach those bytes, so the host does not have to provide and poison them.
        """
        with native.lock:
            n_bytes = self._free_bytes[device] - left_bytes
            if n_bytes < 0:
                raise DriverMisuse(f"cannot leave {left_bytes} bytes of {self._free_bytes[device]}")
            self._account(n_bytes, device, for_user=True)
            return EmulatedBuffer(0, device, on_free=partial(self._account, -n_bytes, device, for_user=True))

    def run(self, kernel: EmulatedKernel, configuration: Configuration) -> None:
        with native.lock:
            self.counters.kernels_run += 1
            kernel.run(
                configuration, self._random.getrandbits(64), self.counters.kernels[kernel.name], self.counts_traffic
            )

    def count(self, **increments: int) -> None:
        with native.lock:
            for name, increment in increments.items():
                setattr(self.counters, name, getattr(self.counters, name) + increment)

    def _account(self, n_bytes: int, device: int, for_user: bool) -> None:
        self._free_bytes[device] -= n_bytes
        if not for_user:
            self.allocated_bytes += n_bytes
            self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)

    def _check_device(self, index: int) -> None:
        if not 0 <= index < len(self._free_bytes):
            raise DriverMisuse(f"there is no device {index}")


@contextmanager
def emulated_gpu(
    *,
    memory_bytes: int = 2**30,
    n_devices: int = 1,
    shared_bytes_per_block: int = 65536,
    n_multiprocessors: int = 2,
    threads_per_multiprocessor: int = 2048,
    blocks_per_multiprocessor: int = 32,
    reserved_shared_bytes: int = 1024,
    seed: int = 0,
) -> Iterator[EmulatedGpu]:
    """Make `device="cuda"` mean the emulator. Each device has `memory_bytes`; `seed` orders blocks and threads."""
    limits = Limits(
        n_multiprocessors,
        shared_bytes_per_block,
        threads_per_multiprocessor,
        blocks_per_multiprocessor,
        shared_bytes_per_block + reserved_shared_bytes,
        reserved_shared_bytes,
        page_bytes=1,
        headroom_bytes=0,
    )
    gpu = EmulatedGpu(memory_bytes, n_devices, limits, seed)
    with mock.patch.multiple(discovery, probe=gpu.probe, open_driver=gpu.open_driver, device_at=device_at):
        yield gpu
