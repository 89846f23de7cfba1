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
from gpuboost.backends.cuda.arguments import THREADS, WARP
from gpuboost.backends.cuda.runtime.driver import CaptureError, Driver
from gpuboost.backends.cuda.runtime.memory import DevicePointer
from gpuboost.backends.layout import flatten
from gpuboost.warning import warn

Launch = Callable[[], None]

PTX_FOLDER = Path(__file__).parents[1] / "ptx"

# The kernels of a plain boosting fit, in the order of their first use. Any other is loaded when it is needed.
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

# On every supported GPU a multiprocessor has four schedulers, and a warp's registers all come from one of them.
_N_SCHEDULERS = 4
_REGISTERS_PER_SCHEDULER = 1 << 14
_REGISTER_STEP = 8  # a thread's registers come in multiples of this
_SHARED_BYTES_STEP = 256  # a block's shared memory comes in multiples of this, or of half on some GPUs

# Making a graph costs about as much as a few runs without one, so failing to make it costs nothing before this run.
_FIRST_SLOW_RUN = 4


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
        self._has_warned = False

    def preload(self) -> None:
        self.driver.preload(_PRELOADED_PATHS)

    def count_blocks(self, n_items: int, items_per_block: int = THREADS) -> int:
        """Return enough blocks for the items, but no more than fill the device. They stride over further items."""
        limits = self.driver.limits
        most = limits.threads_per_multiprocessor // THREADS * limits.n_multiprocessors
        return max(min(math.ceil(n_items / items_per_block), most), 1)

    def count_resident_blocks(self, name: str, n_threads: int = THREADS, shared_bytes: int = 0) -> int:
        """Return how many blocks the device holds at once, for a kernel that has a ceiling on its registers.

        Blocks with equal work end together only if none of them has to wait for another's place.
        """
        limits = self.driver.limits
        warp_registers = WARP * _REGISTER_STEP * math.ceil(_manifest()["max_registers"][name] / _REGISTER_STEP)
        n_warps = min(
            _N_SCHEDULERS * (_REGISTERS_PER_SCHEDULER // warp_registers), limits.threads_per_multiprocessor // WARP
        )
        shared_steps = max(math.ceil((shared_bytes + limits.reserved_shared_bytes) / _SHARED_BYTES_STEP), 1)
        n_blocks = min(
            n_warps // math.ceil(n_threads / WARP),
            limits.shared_bytes_per_multiprocessor // (_SHARED_BYTES_STEP * shared_steps),
            limits.blocks_per_multiprocessor,
        )
        return max(n_blocks, 1) * limits.n_multiprocessors

    def bind(
        self, name: str, arguments: tuple, n_blocks: int, n_threads: int = THREADS, shared_bytes: int = 0
    ) -> Launch:
        """Check the arguments once, and return the launch. The kernel is loaded now, as a capture forbids that."""
        return partial(self.driver.launch, self._load(name), n_blocks, n_threads, shared_bytes, _check(name, arguments))

    def bind_first(
        self, name: str, first: tuple, n_blocks: int, shared_bytes: int = 0, n_threads: int = THREADS
    ) -> Callable[..., None]:
        """Bind a kernel's first arguments, and return a function that launches it with the remaining ones."""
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
        """Join launches into a CUDA graph, made on the first run. If that fails, retry on runs 2, 4, 8 and so on."""
        graph, n_runs = None, 0

        def launch_all() -> None:
            for launch in launches:
                launch()

        def run() -> None:
            nonlocal graph, n_runs
            n_runs += 1
            if graph is None and n_runs.bit_count() == 1:
                try:
                    graph = self.driver.capture(launch_all)
                except CaptureError as error:
                    if n_runs >= _FIRST_SLOW_RUN:
                        self._warn_of_broken_captures(error)
            if graph is None:
                launch_all()
            else:
                self.driver.replay(graph)

        return run if tuning.current.use_graphs else launch_all

    def _warn_of_broken_captures(self, error: CaptureError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"CUDA has repeatedly failed to record this fit's kernels as a graph ({error}). They are launched one "
                "by one until it succeeds, which gives the same model but can take three times as long. The usual "
                "cause is another thread that keeps waiting for the whole GPU, as torch.cuda.synchronize() does."
            )
