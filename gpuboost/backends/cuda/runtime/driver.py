"""What the CUDA backend needs from a GPU. CuPy provides it in the product, the emulator in tests."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.later import Later


class GpuMemoryError(MemoryError):
    """The GPU has too little free memory for the work. The host may still have enough."""

    device: str | None = None  # such as "cuda:1"; set when the error leaves its backend's block

    def __init__(self, *arguments: object, missing_bytes: int = 0) -> None:
        super().__init__(*arguments)
        self.missing_bytes = missing_bytes  # 0 unless a plan has counted them


class GpuInUseError(RuntimeError):
    """The GPU is in use, and its compute mode admits no further process."""

    device: str | None = None


GPU_REFUSALS = (GpuMemoryError, GpuInUseError)


class CaptureError(RuntimeError):
    """CUDA could not record a graph. The stream is still usable, and a later capture may succeed."""


class Limits(NamedTuple):
    """The hardware limits of a GPU. The defaults are an H100's."""

    n_multiprocessors: int = 132
    shared_bytes_per_block: int = 232_448  # including what a kernel must opt in to, above 48 KiB
    threads_per_multiprocessor: int = 2048
    blocks_per_multiprocessor: int = 32
    shared_bytes_per_multiprocessor: int = 233_472
    reserved_shared_bytes: int = 1024  # the shared memory that CUDA adds to each block for itself
    page_bytes: int = 2 << 20  # the unit in which CUDA takes memory from the device
    headroom_bytes: int = 64 << 20  # a plan leaves this free for the kernels and graphs that CUDA has yet to load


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

    Work is queued in order. Only `download`, `wait` and the result of `fetch` block. Leaving the `with` block waits,
    lets go of adopted arrays and returns the pool's unused memory to the device. Buffers that are still referenced stay
    valid. Other drivers on the same device may use them, but those drivers do not wait for work that is queued here.
    Opening a GPU that is full or in use raises one of `GPU_REFUSALS`, and so does the block of one that fills up.
    """

    def selected(self) -> AbstractContextManager[None]:
        """Return a context, for use inside `with driver:`, that makes this GPU current in the calling thread."""

    def deselect(self) -> None:
        """Give this thread back the GPU that was current before the `with` block. All work then needs `selected`."""

    @property
    def limits(self) -> Limits: ...

    def identify_card(self) -> object:
        """Return a value that is equal for all drivers of the same GPU."""

    def free_bytes(self) -> int:
        """Return how many more bytes this driver could allocate."""

    def allocate(self, n_bytes: int) -> Buffer:
        """Return uninitialised device memory, or raise GpuMemoryError."""

    def unpool(self, buffer: Buffer) -> None:
        """Have this buffer go straight back to the device when it is dropped, for other drivers to use."""

    def zero(self, address: int, n_bytes: int) -> None: ...

    def copy(self, address: int, source_address: int, n_bytes: int) -> None:
        """Queue a copy within the device's memory."""

    def upload(self, address: int, source: np.ndarray) -> None:
        """Queue a copy of a C-contiguous array through pinned memory. The caller may change the array afterwards."""

    def download(self, target: np.ndarray, address: int) -> None:
        """Wait for queued work and fill a C-contiguous array."""

    def fetch(self, address: int, n_bytes: int) -> Later[np.ndarray]:
        """Queue a copy to pinned host bytes. Reading them waits for the work up to the next `mark`, or else for all."""

    def mark(self) -> None: ...

    def adopt(self, array: Any) -> ArrayView:
        """Use a caller's device array in place, after the work that the caller has queued on it."""

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        """Return an uninitialised C-contiguous device array that the caller may keep, and its address."""

    def load(self, ptx_path: Path, name: str) -> Any:
        """Return the kernel `name` of a PTX file. It may use all the shared memory that `limits` allows a block."""

    def preload(self, ptx_paths: Sequence[Path]) -> None:
        """Start to load, in the background, the kernels that are named like these files. This is only a hint."""

    def launch(
        self, kernel: Any, n_blocks: int, n_threads: int, shared_bytes: int, arguments: Sequence[np.generic]
    ) -> None:
        """Queue a one-dimensional launch. Arguments are numpy scalars of exact type, and pointers `np.uint64`."""

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """Record the `launch` and `zero` calls of `enqueue` as a graph without running them, or raise CaptureError."""

    def replay(self, graph: Any) -> None: ...

    def wait(self) -> None: ...
