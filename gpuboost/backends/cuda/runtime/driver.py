"""What the CUDA backend needs from a GPU. CuPy provides it in the product, the emulator in tests."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.later import Later


class GpuMemoryError(MemoryError):
    """The GPU is too full for the work, which the host may still have room for."""

    device: str | None = None  # such as "cuda:1", once the error has left its backend's block

    def __init__(self, *arguments: object, missing_bytes: int = 0) -> None:
        super().__init__(*arguments)
        self.missing_bytes = missing_bytes  # if a plan has counted them


class GpuInUseError(RuntimeError):
    """The GPU admits no further process."""

    device: str | None = None


GPU_REFUSALS = (GpuMemoryError, GpuInUseError)


class CaptureError(RuntimeError):
    """CUDA made no graph. The stream is still usable, and a later capture may succeed."""


class Limits(NamedTuple):
    """The defaults are an H100's."""

    n_multiprocessors: int = 132
    shared_bytes_per_block: int = 232_448  # with the opt-in above 48 KiB
    threads_per_multiprocessor: int = 2048
    blocks_per_multiprocessor: int = 32
    shared_bytes_per_multiprocessor: int = 233_472
    reserved_shared_bytes: int = 1024  # that CUDA adds to each block's
    page_bytes: int = 2 << 20  # the unit in which CUDA takes memory from the device
    headroom_bytes: int = 64 << 20  # that a plan leaves free, for the kernels and graphs that CUDA has yet to load


class Buffer(Protocol):
    """Device memory, aligned to 256 bytes. It is given back when the last reference to it goes."""

    @property
    def address(self) -> int: ...


class ArrayView(NamedTuple):
    """Where the elements of a user's device array lie."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of either sign
    dtype: np.dtype


class Driver(AbstractContextManager["Driver", None], Protocol):
    """One stream and one private memory pool on one device, used by one thread inside `with driver:`.

    Work is queued in order; only `download`, `wait` and a fetch's result block. Leaving the `with` block waits, lets
    go of adopted arrays and returns the pool's unused memory to the device. Buffers that are still referenced stay
    valid, also for other drivers on the same device, but those wait for nothing that is queued here.

    Opening a GPU that is full or taken raises one of `GPU_REFUSALS`, and so does the `with` block of one that fills up.
    """

    def selected(self) -> AbstractContextManager[None]:
        """Within `with driver:`, a block in which any one thread may use it, whichever GPU was current there."""

    def deselect(self) -> None:
        """Give this thread back the GPU that was current before the `with` block. All work then needs `selected`."""

    @property
    def limits(self) -> Limits: ...

    def identify_card(self) -> object:
        """Equal for all drivers of one GPU."""

    def free_bytes(self) -> int:
        """How much more this driver could allocate."""

    def allocate(self, n_bytes: int) -> Buffer:
        """Uninitialised memory, or GpuMemoryError."""

    def unpool(self, buffer: Buffer) -> None:
        """When this buffer is dropped it goes straight back to the device, where other drivers can have it."""

    def zero(self, address: int, n_bytes: int) -> None: ...

    def copy(self, address: int, source_address: int, n_bytes: int) -> None:
        """Within the device."""

    def upload(self, address: int, source: np.ndarray) -> None:
        """Queue a copy of a C-contiguous array through pinned memory. The caller may change it on return."""

    def download(self, target: np.ndarray, address: int) -> None:
        """Wait for queued work and fill a C-contiguous array."""

    def fetch(self, address: int, n_bytes: int) -> Later[np.ndarray]:
        """Queue a copy into pinned bytes. Asking for them waits until the next `mark`, or else for all queued work."""

    def mark(self) -> None: ...

    def adopt(self, array: Any) -> ArrayView:
        """Use a caller's device array in place, after the work that the caller has queued on it."""

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        """An uninitialised C-contiguous device array to hand to the caller, and its address."""

    def load(self, ptx_path: Path, name: str) -> Any:
        """The kernel `name` of a PTX file, allowed all the shared memory of `limits`."""

    def preload(self, ptx_paths: Sequence[Path]) -> None:
        """A hint, which does not block, that `load` will be asked for the kernels named like these files."""

    def launch(
        self, kernel: Any, n_blocks: int, n_threads: int, shared_bytes: int, arguments: Sequence[np.generic]
    ) -> None:
        """Queue a one-dimensional launch. Arguments are exact numpy scalars, pointers `np.uint64`."""

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """Record the `launch` and `zero` calls of `enqueue` as a graph, unrun, or raise CaptureError."""

    def replay(self, graph: Any) -> None: ...

    def wait(self) -> None: ...
