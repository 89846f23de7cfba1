"""The Driver over CuPy, and the only module that imports it.

Nothing here makes CuPy compile: it allocates, copies and launches the shipped PTX. Calls name the
driver's stream instead of making it current, so a user's CuPy code in a callback stays on the user's stream.
"""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import cupy
import numpy as np
from cupy import cuda

from gpuboost.backends import tuning
from gpuboost.backends.cores import usable_cores
from gpuboost.backends.cuda.runtime.driver import ArrayView, CaptureError, GpuInUseError, GpuMemoryError, Limits
from gpuboost.backends.cuda.runtime.kernel_cache import KernelCache
from gpuboost.backends.cuda.runtime.requirements import Installation, VisibleGpu
from gpuboost.backends.later import Later

# These codes are the same in cudaError_t and in CUresult.
_OUT_OF_MEMORY = 2
_DEVICE_UNAVAILABLE = 46

_ADVICE_WHEN_FULL = (
    'Free some of its memory (`nvidia-smi` shows who holds it), or use device="cpu" with the table in host memory.'
)

_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13

# One slot is copied to the GPU while the next is filled, and the third absorbs uneven timing.
_N_PINNED_SLOTS = 3
_PINNED_SLOT_BYTES = 16 << 20
_LEAST_BYTES_PER_THREAD = 1 << 20


def inspect_installation() -> Installation:
    """Report CuPy, the driver and the GPUs. This makes no context, which `Device.compute_capability` would on each."""
    driver_version = cuda.runtime.driverGetVersion()
    try:
        gpus = tuple(_inspect_gpu(index) for index in range(cuda.runtime.getDeviceCount()))
    except cuda.runtime.CUDARuntimeError as error:
        return Installation(cupy.__version__, driver_version, (), error.status, str(error))
    return Installation(cupy.__version__, driver_version, gpus)


def _inspect_gpu(index: int) -> VisibleGpu:
    properties = cuda.runtime.getDeviceProperties(index)
    return VisibleGpu(
        name=properties["name"].decode(),
        memory_bytes=properties["totalGlobalMem"],
        compute_capability=(properties["major"], properties["minor"]),
        bus_id=cuda.runtime.deviceGetPCIBusId(index),
    )


def device_at(address: int) -> int:
    attributes = cuda.runtime.pointerGetAttributes(address)
    if attributes.type == cuda.runtime.memoryTypeUnregistered:
        raise ValueError("This array has __cuda_array_interface__, but is not in the memory of a CUDA device.")
    return attributes.device


@contextlib.contextmanager
def _using(index: int) -> Iterator[None]:
    """Make a GPU current within the block, and raise a plain error if it is full or in use."""
    # `with cuda.Device` would not do: on leaving it in a thread that had used no GPU, it makes a context on GPU 0.
    earlier = cuda.runtime.getDevice() if cuda.driver.ctxGetCurrent() else index
    try:
        cuda.runtime.setDevice(index)
        yield
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError, cuda.memory.OutOfMemoryError) as error:
        if isinstance(error, cuda.memory.OutOfMemoryError) or error.status == _OUT_OF_MEMORY:
            raise GpuMemoryError(f"cuda:{index} has no room for this work ({error}). {_ADVICE_WHEN_FULL}") from error
        if error.status == _DEVICE_UNAVAILABLE:
            raise GpuInUseError(
                f"cuda:{index} is in use by another process, and its compute mode admits no more ({error}). "
                'Wait for it, choose another GPU, or use device="cpu".'
            ) from error
        raise
    finally:
        if earlier != index:
            cuda.runtime.setDevice(earlier)


@functools.cache
def _limits(index: int) -> Limits:
    runtime = cuda.runtime
    return Limits(
        n_multiprocessors=runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index),
        shared_bytes_per_block=runtime.deviceGetAttribute(runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin, index),
        threads_per_multiprocessor=runtime.deviceGetAttribute(runtime.cudaDevAttrMaxThreadsPerMultiProcessor, index),
        blocks_per_multiprocessor=runtime.deviceGetAttribute(runtime.cudaDevAttrMaxBlocksPerMultiprocessor, index),
        shared_bytes_per_multiprocessor=runtime.deviceGetAttribute(
            runtime.cudaDevAttrMaxSharedMemoryPerMultiprocessor, index
        ),
        reserved_shared_bytes=runtime.deviceGetAttribute(runtime.cudaDevAttrReservedSharedMemoryPerBlock, index),
    )


@functools.cache
def _kernels(index: int) -> KernelCache:
    return KernelCache(functools.partial(_load_kernel, index))


def _load_kernel(index: int, ptx_path: Path, name: str) -> Any:
    """Load a kernel, and allow it all of a block's shared memory. CuPy releases the GIL while the driver compiles."""
    with _using(index):
        module = cuda.Module()
        module.load(ptx_path.read_bytes())  # given a path that is not ASCII, the driver may not find the file
        kernel = module.get_function(name)
        static_bytes = cuda.driver.funcGetAttribute(cuda.driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.ptr)
        cuda.driver.funcSetAttribute(
            kernel.ptr,
            cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            _limits(index).shared_bytes_per_block - static_bytes,
        )
    return kernel


class _Pool:
    """A memory pool that keeps dropped blocks for its stream to reuse, as freeing one waits for the whole device.

    CuPy's MemoryPool splits blocks, so with it a small buffer that outlived its driver would keep a large block alive.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._spare: list[Any] = []
        self.keeps_blocks = False

    @property
    def spare_bytes(self) -> int:
        return sum(block.size for block in self._spare)

    def take(self, n_bytes: int) -> Any:
        for position in range(len(self._spare)):
            if self._spare[position].size == n_bytes:
                return self._spare.pop(position)
        if self._spare:  # free them first, so that they never add to the peak
            self._stream.synchronize()
            self._spare.clear()
        try:
            return cuda.Memory(n_bytes)
        except cuda.runtime.CUDARuntimeError as error:
            if error.status == _OUT_OF_MEMORY:
                raise GpuMemoryError(
                    f"The GPU has no room for another {n_bytes:,} bytes. {_ADVICE_WHEN_FULL}"
                ) from error
            raise

    def put(self, block: Any) -> None:
        self._spare.append(block)

    def close(self) -> None:
        """Free the spare blocks, and from now on free every block as soon as it is dropped."""
        self.keeps_blocks = False
        self._spare.clear()


class _Buffer:
    def __init__(self, block: Any, pool: _Pool) -> None:
        self._block = block
        self.pool: _Pool | None = pool
        self.address: int = block.ptr
        self._process_id = os.getpid()

    def __del__(self) -> None:
        """Return the block to the pool or the device. This may run in any thread, or in a forked child."""
        if self.pool is not None and self.pool.keeps_blocks:
            self.pool.put(self._block)
        elif os.getpid() != self._process_id:
            self._block.ptr = 0  # a forked child must not call CUDA, and CuPy now frees nothing
        else:
            with _using(self._block.device_id):  # otherwise freeing it could make a context on GPU 0
                del self._block


class _PinnedRing:
    """Page-locked host memory for copies. Small uploads share a slot, so they cost no event and no wait."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._slots: dict[int, np.ndarray] = {}
        self._sent: dict[int, Any] = {}  # for each slot being copied, the event after its last copy
        self._current = 0
        self._used_bytes = 0

    def reserve(self, n_bytes: int) -> np.ndarray:
        """Return up to a slot of pinned bytes that no queued copy reads. Queue their copy before the next call."""
        if self._used_bytes + n_bytes > _PINNED_SLOT_BYTES:
            self._sent[self._current] = self._stream.record(cuda.Event(disable_timing=True))
            self._current = (self._current + 1) % _N_PINNED_SLOTS
            self._used_bytes = 0
            if self._current in self._sent:
                self._sent.pop(self._current).synchronize()
        if self._current not in self._slots:
            # CuPy caches pinned blocks, so only a process's first driver pays for locking the pages.
            pinned = cuda.alloc_pinned_memory(_PINNED_SLOT_BYTES)
            self._slots[self._current] = np.frombuffer(pinned, np.uint8, _PINNED_SLOT_BYTES)
        start = self._used_bytes
        self._used_bytes += n_bytes
        return self._slots[self._current][start : self._used_bytes]

    def rewind(self) -> None:
        """Mark all slots as free. Call this only when the stream is idle."""
        self._sent.clear()
        self._current = self._used_bytes = 0

    def close(self) -> None:
        self.rewind()
        self._slots.clear()


class _Fetches:
    """Copies on their way to the host. Their pinned blocks must not go back to CuPy's cache before they arrive."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._unmarked: list[np.ndarray] = []
        self._marked: deque[tuple[Any, list[np.ndarray]]] = deque()  # each event, with the targets that it covers
        self._n_marks = 0

    def start(self, address: int, n_bytes: int) -> Later[np.ndarray]:
        target = np.frombuffer(cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
        self._unmarked.append(target)
        cuda.runtime.memcpyAsync(
            target.ctypes.data, address, n_bytes, cuda.runtime.memcpyDeviceToHost, self._stream.ptr
        )
        return functools.partial(self._receive, target, self._n_marks)

    def mark(self) -> None:
        if self._unmarked:
            self._marked.append((self._stream.record(cuda.Event(disable_timing=True)), self._unmarked))
            self._unmarked = []
            self._n_marks += 1

    def _receive(self, target: np.ndarray, n_marks_before: int) -> np.ndarray:
        if n_marks_before == self._n_marks:
            self.mark()
        while self._n_marks - len(self._marked) <= n_marks_before:
            self._marked[0][0].synchronize()
            self._marked.popleft()
        return target

    def forget(self) -> None:
        """Let go of all the targets. Call this only when the stream is idle."""
        self._n_marks += 1
        self._unmarked = []
        self._marked.clear()


class CupyDriver:
    def __init__(self, index: int) -> None:
        self._index = index
        with _using(index):
            self.stream = cuda.Stream(non_blocking=True)
        self._pool = _Pool(self.stream)
        self._ring = _PinnedRing(self.stream)
        self._fetches = _Fetches(self.stream)
        self._n_copiers = min(tuning.current.staging_threads, usable_cores())
        self._adopted: list[Any] = []
        self._handed_out: list[Any] = []
        self._selection = contextlib.ExitStack()
        self._is_deselected = False
        self._clean_up = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # These run last to first, each of them even if the wait fails or is interrupted.
        self._clean_up.enter_context(self._selection).enter_context(_using(self._index))
        self._clean_up.callback(self._pool.close)
        self._clean_up.callback(self._ring.close)
        self._clean_up.callback(self._fetches.forget)
        self._clean_up.callback(self._adopted.clear)
        self._clean_up.callback(self._handed_out.clear)
        self._clean_up.callback(self.stream.synchronize)
        self._copiers = self._clean_up.enter_context(ThreadPoolExecutor(self._n_copiers))  # threads start on demand
        self._pool.keeps_blocks = True
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._is_deselected:
            self._selection.enter_context(_using(self._index))
        self._clean_up.__exit__(*exception)

    def deselect(self) -> None:
        self._is_deselected = True
        self._selection.close()

    def selected(self) -> contextlib.AbstractContextManager[None]:
        return _using(self._index)

    @property
    def limits(self) -> Limits:
        return _limits(self._index)

    def identify_card(self) -> int:
        return self._index

    def free_bytes(self) -> int:
        free_bytes, _ = cuda.runtime.memGetInfo()
        return free_bytes + self._pool.spare_bytes

    def allocate(self, n_bytes: int) -> _Buffer:
        return _Buffer(self._pool.take(n_bytes), self._pool)

    def unpool(self, buffer: Any) -> None:
        buffer.pool = None

    def zero(self, address: int, n_bytes: int) -> None:
        if n_bytes:
            cuda.runtime.memsetAsync(address, 0, n_bytes, self.stream.ptr)

    def copy(self, address: int, source_address: int, n_bytes: int) -> None:
        if n_bytes:
            direction = cuda.runtime.memcpyDeviceToDevice
            cuda.runtime.memcpyAsync(address, source_address, n_bytes, direction, self.stream.ptr)

    def upload(self, address: int, source: np.ndarray) -> None:
        source_bytes = _as_bytes(source)
        for start in range(0, source_bytes.size, _PINNED_SLOT_BYTES):
            chunk = source_bytes[start : start + _PINNED_SLOT_BYTES]
            pinned = self._ring.reserve(chunk.size)
            self._copy_on_host(chunk, pinned)
            cuda.runtime.memcpyAsync(
                address + start, pinned.ctypes.data, chunk.size, cuda.runtime.memcpyHostToDevice, self.stream.ptr
            )

    def _copy_on_host(self, source: np.ndarray, target: np.ndarray) -> None:
        """Copy host memory with several threads, as one thread is several times slower than the bus."""
        n_threads = min(source.size // _LEAST_BYTES_PER_THREAD, self._n_copiers)
        if n_threads > 1:
            list(self._copiers.map(np.copyto, np.array_split(target, n_threads), np.array_split(source, n_threads)))
        else:
            target[:] = source

    def download(self, target: np.ndarray, address: int) -> None:
        target_bytes = _as_bytes(target)
        if not target_bytes.size:
            self.wait()
        for start in range(0, target_bytes.size, _PINNED_SLOT_BYTES):
            chunk = target_bytes[start : start + _PINNED_SLOT_BYTES]
            pinned = self._ring.reserve(chunk.size)
            cuda.runtime.memcpyAsync(
                pinned.ctypes.data, address + start, chunk.size, cuda.runtime.memcpyDeviceToHost, self.stream.ptr
            )
            self.wait()
            self._copy_on_host(pinned, chunk)

    def fetch(self, address: int, n_bytes: int) -> Later[np.ndarray]:
        return self._fetches.start(address, n_bytes)

    def mark(self) -> None:
        self._fetches.mark()

    def adopt(self, array: Any) -> ArrayView:
        # Check this first, as `cupy.asarray` would silently copy an array from another GPU with a compiled kernel.
        index = self._device_of(array)
        if index != self._index:
            raise ValueError(
                f"The array is on cuda:{index}, but the work is on cuda:{self._index}. Put all inputs on one GPU."
            )
        if hasattr(array, "__dlpack__") and not isinstance(array, cupy.ndarray):
            with self.stream:  # the producer makes the current stream wait for its own
                view = cupy.from_dlpack(array)
        else:
            view = cupy.asarray(array)
        self._follow_caller()
        self._adopted.append(view)
        return ArrayView(view.data.ptr, view.shape, view.strides, view.dtype)

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        with _using(self._index):  # this reports a full GPU here, while the caller can still make room
            array = cupy.empty(shape, dtype)
        # The caller's pool recycles memory in the order of the caller's stream, and knows nothing of ours.
        self._follow_caller()
        self._handed_out.append(array)
        return array, array.data.ptr

    def load(self, ptx_path: Path, name: str) -> Any:
        return _kernels(self._index).get(ptx_path, name)

    def preload(self, ptx_paths: Sequence[Path]) -> None:
        _kernels(self._index).preload(ptx_paths)

    def launch(
        self, kernel: Any, n_blocks: int, n_threads: int, shared_bytes: int, arguments: Sequence[np.generic]
    ) -> None:
        if n_blocks:  # CuPy would run an empty grid as one block
            kernel((n_blocks,), (n_threads,), arguments, shared_mem=shared_bytes, stream=self.stream)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        # A device-wide wait in any thread breaks a capture. The caller then launches directly, and sees any real fault.
        _kernels(self._index).stop_preloading()  # loading a module may cause such a wait
        try:
            try:
                self.stream.begin_capture()
                enqueue()
            except BaseException:
                with contextlib.suppress(cuda.runtime.CUDARuntimeError):
                    self.stream.end_capture()
                raise
            return self.stream.end_capture()
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            raise CaptureError(str(error)) from error

    def replay(self, graph: Any) -> None:
        graph.launch(self.stream)

    def wait(self) -> None:
        self.stream.synchronize()
        self._ring.rewind()
        self._fetches.forget()
        self._handed_out.clear()

    def _follow_caller(self) -> None:
        """Make our later work wait for the work that the caller has queued so far."""
        self.stream.wait_event(cuda.get_current_stream().record(cuda.Event(disable_timing=True)))

    def _device_of(self, array: Any) -> int:
        if isinstance(array, cupy.ndarray):
            return array.device.id
        if hasattr(array, "__dlpack__"):
            kind, index = array.__dlpack_device__()
            if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED):
                return index
        elif hasattr(array, "__cuda_array_interface__"):
            address, _ = array.__cuda_array_interface__["data"]
            return device_at(address) if address else self._index
        raise ValueError(f"This {type(array).__name__} is not in the memory of a CUDA device.")


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if not array.flags.c_contiguous:
        raise ValueError("A copy to or from the GPU needs a C-contiguous array.")
    return array.reshape(-1).view(np.uint8)
