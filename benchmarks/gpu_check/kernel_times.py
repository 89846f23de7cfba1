"""The time of each kernel, from a mark before and after every launch."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest import mock

from benchmarks.gpu_check.machine import Machine
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import Driver


class KernelTime(NamedTuple):
    name: str
    launches: int
    seconds: float


def time_kernels(machine: Machine, work: Callable[[], object]) -> list[KernelTime]:
    """Run `work`, which must use no graphs, and return its kernels, the slowest first."""
    seconds: dict[str, list[float]] = defaultdict(list)
    open_driver = discovery.open_driver
    with mock.patch.object(discovery, "open_driver", lambda index: _TimedDriver(open_driver(index), machine, seconds)):
        work()
    kernels = [KernelTime(name, len(launches), sum(launches)) for name, launches in seconds.items()]
    return sorted(kernels, key=lambda kernel: -kernel.seconds)


class _TimedDriver:
    def __init__(self, driver: Driver, machine: Machine, seconds: dict[str, list[float]]) -> None:
        self._driver = driver
        self._machine = machine
        self._seconds = seconds
        self._marks: list[tuple[str, Any, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def __enter__(self) -> Self:
        self._driver.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._driver.__exit__(*exception)  # waits, so the device has passed every mark
        for name, start, end in self._marks:
            self._seconds[name].append(self._machine.seconds_between(start, end))
        self._marks.clear()

    def load(self, ptx_path: Path, name: str) -> tuple[str, Any]:
        return name, self._driver.load(ptx_path, name)

    def launch(self, named_kernel: tuple[str, Any], *configuration: Any, **keywords: Any) -> None:
        name, kernel = named_kernel
        start = self._machine.mark(self._driver)
        self._driver.launch(kernel, *configuration, **keywords)
        self._marks.append((name, start, self._machine.mark(self._driver)))
