"""How far memory use rises inside a ``with`` block."""

import ctypes
import gc
import platform
import sys
import threading
from pathlib import Path
from typing import Self

_SAMPLING_SECONDS = 0.005


def can_measure_host() -> bool:
    return platform.libc_ver()[0] == "glibc"


def exit_unless_host_is_measurable() -> None:
    if not can_measure_host():
        sys.exit(
            "This benchmark needs Linux with glibc to measure peak memory. On another system, use the container:\n"
            "    docker compose --file docker/compose.yaml run --build --rm cpu --quick\n"
            "docs/benchmark.md has the details."
        )


class HostPeak:
    """The peak resident set over its size on entry, from Linux's own high-water mark."""

    bytes: int

    def __enter__(self) -> Self:
        # Memory that was freed but is still resident could be reused without showing.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the mark to the present size.
        self._before = _high_water_mark()
        return self

    def __exit__(self, *exception: object) -> None:
        self.bytes = max(_high_water_mark() - self._before, 0)


class DevicePeak:
    """The peak use of the current GPU over its use on entry, sampled through NVML."""

    def __enter__(self) -> Self:
        import cupy
        import pynvml

        cupy.get_default_memory_pool().free_all_blocks()
        pynvml.nvmlInit()
        # NVML and CUDA can number the GPUs differently.
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)
        self._used = lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used
        self._before = self._used()
        self.bytes = 0
        self._finished = threading.Event()
        self._sampler = threading.Thread(target=self._sample)
        self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        self._sampler.join()

    def _sample(self) -> None:
        while not self._finished.wait(_SAMPLING_SECONDS):
            self.bytes = max(self.bytes, self._used() - self._before)


def _high_water_mark() -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields["VmHWM"].removesuffix("kB"))
