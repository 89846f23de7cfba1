"""Launching the shipped kernels with their arguments checked against the manifest, since CuPy checks none."""

import json
import math
from collections.abc import Callable
from functools import cache, partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.cuda.runtime.driver import Driver
from gpuboost.backends.cuda.runtime.memory import DevicePointer
from gpuboost.backends.layout import flatten

Launch = Callable[[], None]

PTX_FOLDER = Path(__file__).parents[1] / "ptx"

# Those of a plain boosting fit, in the order of their first use. Any other is loaded when it is needed.
PRELOADED_KERNELS = (
    "bin_rows",
    "fill_tiles",
    "start_scores",
    "advance_one_output",
    "start_trees",
    "fill_roots",
    "plan_parts",
    "histograms",
    "search_numbers",
    "choose_splits",
    "partition",
    "descend",
    "walk_to_leaves",
    "sum_ancestors",
    "keep_splits",
    "settle_leaves",
)
_PRELOADED_PATHS = tuple(PTX_FOLDER / f"{name}.ptx" for name in PRELOADED_KERNELS)

_BLOCKS_PER_MULTIPROCESSOR = 8
_REGISTERS_PER_MULTIPROCESSOR = 1 << 16
_MAX_RESIDENT_BLOCKS = 32


@cache
def _manifest() -> dict[str, Any]:
    return json.loads((PTX_FOLDER / "manifest.json").read_text())


@cache
def pointer_type_name(dtype: np.dtype) -> str:
    return f"record{dtype.itemsize}*" if dtype.names else f"{dtype.name}*"


def _convert(kernel: str, name: str, type_name: str, value: Any) -> np.generic:
    if isinstance(value, DevicePointer):
        if type_name in ("uint8*", pointer_type_name(value.dtype)):
            return np.uint64(value.address)
    elif type_name == "int64" and isinstance(value, Integral | np.bool_):
        return np.int64(value)
    elif type_name == "float64" and isinstance(value, Real):
        return np.float64(value)
    raise TypeError(f"Parameter {name} of the kernel {kernel} is {type_name}, but was given {value!r}.")


def _check(kernel: str, arguments: tuple, places: slice | None = None) -> tuple[np.generic, ...]:
    parameters: list[tuple[str, str]] = list(_manifest()["kernels"][kernel].items())[places or slice(None)]
    return tuple(_convert(kernel, *pair, value) for pair, value in zip(parameters, flatten(arguments), strict=True))


class Launcher:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._kernels: dict[str, Any] = {}

    def preload(self) -> None:
        self.driver.preload(_PRELOADED_PATHS)

    def count_blocks(self, n_items: int, items_per_block: int = THREADS) -> int:
        """Enough to fill the device. Each block strides over the items that remain."""
        most = _BLOCKS_PER_MULTIPROCESSOR * self.driver.limits.n_multiprocessors
        return max(min(math.ceil(n_items / items_per_block), most), 1)

    def count_resident_blocks(self, name: str, n_threads: int = THREADS, shared_bytes: int = 0) -> int:
        """How many the device holds at once, for a kernel with a ceiling on its registers.

        Blocks that stride over equal shares all end together only if none has to wait for another's place.
        """
        limits = self.driver.limits
        by_registers = _REGISTERS_PER_MULTIPROCESSOR // (_manifest()["max_registers"][name] * n_threads)
        by_shared_memory = limits.shared_bytes_per_block // (shared_bytes + 1024)  # CUDA keeps 1 KiB a block
        return max(min(by_registers, by_shared_memory, _MAX_RESIDENT_BLOCKS), 1) * limits.n_multiprocessors

    def bind(
        self, name: str, arguments: tuple, n_blocks: int, n_threads: int = THREADS, shared_bytes: int = 0
    ) -> Launch:
        """The arguments are checked once. The kernel is loaded now, as that is not allowed during a capture."""
        return partial(self.driver.launch, self._load(name), n_blocks, n_threads, shared_bytes, _check(name, arguments))

    def bind_first(
        self, name: str, first: tuple, n_blocks: int, shared_bytes: int = 0, n_threads: int = THREADS
    ) -> Callable[..., None]:
        """For a kernel whose last few arguments change from launch to launch."""
        kernel = self._load(name)
        values = _check(name, first, slice(len(list(flatten(first)))))

        def launch(*last: Any) -> None:
            all_values = values + _check(name, last, slice(len(values), None))
            self.driver.launch(kernel, n_blocks, n_threads, shared_bytes, all_values)

        return launch

    def _load(self, name: str) -> Any:
        if name not in self._kernels:
            self._kernels[name] = self.driver.load(PTX_FOLDER / f"{name}.ptx", name)
        return self._kernels[name]

    def launch(self, name: str, arguments: tuple, n_blocks: int, shared_bytes: int = 0) -> None:
        self.bind(name, arguments, n_blocks, THREADS, shared_bytes)()

    def join(self, launches: list[Launch]) -> Launch:
        """Into one graph."""

        def launch_all() -> None:
            for launch in launches:
                launch()

        graph = self.driver.capture(launch_all) if tuning.current.use_graphs else None
        return launch_all if graph is None else partial(self.driver.replay, graph)
