"""The Driver protocol on the CPU. Work runs at once, so a fault is raised by the call that caused it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.runtime.driver import ArrayView, CaptureError, Limits
from tests.emulator.device_array import EmulatedArray, contiguous_strides
from tests.emulator.errors import DriverMisuse, UnsupportedPtx
from tests.emulator.kernel import EmulatedKernel
from tests.emulator.memory import EmulatedBuffer, Span, device_at, find_span

if TYPE_CHECKING:
    from tests.emulator.gpu import EmulatedGpu


class Graph(NamedTuple):
    """Its steps hold addresses, not buffers."""

    device: int
    steps: tuple[Callable[[], None], ...]


class EmulatedDriver:
    def __init__(self, gpu: "EmulatedGpu", device: int):
        self._gpu, self._device = gpu, device
        self._thread: int | None = None
        self._adopted: list[Any] = []
        self._captured: list[Callable[[], None]] | None = None
        self._n_marks = self._n_awaited_marks = 0

    def __enter__(self) -> "EmulatedDriver":
        if self._thread is not None:
            raise DriverMisuse("the driver is already in use")
        self._thread = threading.get_ident()
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread = None
        self._adopted.clear()

    def deselect(self) -> None:
        self._check_call("deselect")
        self._thread = 0  # no thread has this number

    @contextmanager
    def selected(self) -> Iterator[None]:
        if self._thread is None:
            raise DriverMisuse("selected outside `with driver:`")
        owner, self._thread = self._thread, threading.get_ident()
        try:
            yield
        finally:
            self._thread = owner

    @property
    def limits(self) -> Limits:
        return self._gpu.limits

    def identify_card(self) -> object:
        return self._gpu.cards[self._device]

    def free_bytes(self) -> int:
        return self._gpu.free_bytes(self._device)

    def allocate(self, n_bytes: int) -> EmulatedBuffer:
        self._check_call("allocate")
        buffer = self._gpu.allocate(n_bytes, self._device, for_user=False)
        self._gpu.count(allocations=1)
        return buffer

    def unpool(self, buffer: EmulatedBuffer) -> None:
        self._check_call("unpool")

    def zero(self, address: int, n_bytes: int) -> None:
        self._check_call("zero", can_be_captured=True)
        if n_bytes != 0:
            self._enqueue(partial(_zero, address, n_bytes, self._device))

    def copy(self, address: int, source_address: int, n_bytes: int) -> None:
        self._check_call("copy")
        if n_bytes != 0:
            self._span(address, n_bytes).write(self._span(source_address, n_bytes).data)

    def upload(self, address: int, source: np.ndarray) -> None:
        self._check_call("upload")
        data = _bytes_of(source)
        if len(data):
            self._span(address, len(data)).write(data)
        self._gpu.count(bytes_uploaded=len(data))

    def download(self, target: np.ndarray, address: int) -> None:
        self._check_call("download")
        data = _bytes_of(target)
        if len(data):
            data[:] = self._span(address, len(data)).data
        self._gpu.count(bytes_downloaded=len(data))
        self.wait()

    def fetch(self, address: int, n_bytes: int) -> Callable[[], np.ndarray]:
        self._check_call("fetch")
        self._gpu.count(bytes_downloaded=n_bytes)
        return partial(self._receive, np.array(self._span(address, n_bytes).data, np.uint8), self._n_marks)

    def mark(self) -> None:
        self._check_call("mark")
        self._n_marks += 1

    def _receive(self, data: np.ndarray, n_marks_before: int) -> np.ndarray:
        self._check_call("a fetch's result")
        if n_marks_before >= self._n_awaited_marks:
            self._n_awaited_marks = n_marks_before + 1
            self._n_marks = max(self._n_marks, self._n_awaited_marks)
            self._gpu.count(waits=1)
        return data

    def adopt(self, array: Any) -> ArrayView:
        self._check_call("adopt")
        if not hasattr(array, "__cuda_array_interface__"):
            raise DriverMisuse(f"cannot adopt a {type(array).__name__}: use to_device")
        interface = array.__cuda_array_interface__
        address, shape, dtype = interface["data"][0], interface["shape"], np.dtype(interface["typestr"])
        if (device := device_at(address)) != self._device:
            raise DriverMisuse(f"the array is on device {device}, not {self._device}")
        self._adopted.append(array)
        return ArrayView(address, shape, interface["strides"] or contiguous_strides(shape, dtype), dtype)

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[EmulatedArray, int]:
        self._check_call("new_array")
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        buffer = self._gpu.allocate(int(np.prod(shape)) * dtype.itemsize, self._device, for_user=True)
        self._gpu.count(allocations=1)
        return EmulatedArray(buffer, self._device, shape, contiguous_strides(shape, dtype), dtype), buffer.address

    def load(self, ptx_path: Path, name: str) -> EmulatedKernel:
        self._check_call("load")
        try:
            kernel = EmulatedKernel(ptx_path.read_text(), self._device, self.limits.shared_bytes_per_block)
        except UnsupportedPtx as error:
            raise UnsupportedPtx(f"{ptx_path.name}: {error}") from None
        if kernel.name != name:
            raise DriverMisuse(f"{ptx_path.name} holds {kernel.name}, not {name}")
        return kernel

    def preload(self, ptx_paths: Sequence[Path]) -> None:
        self._check_call("preload")

    def launch(
        self, kernel: EmulatedKernel, n_blocks: int, n_threads: int, shared_bytes: int, arguments: Sequence[np.generic]
    ) -> None:
        self._check_call("launch", can_be_captured=True)
        if kernel.device != self._device:
            raise DriverMisuse(f"{kernel.name} was loaded on device {kernel.device}, not {self._device}")
        configuration = kernel.configure(n_blocks, n_threads, shared_bytes, arguments)
        if n_blocks == 0:
            return
        if self._captured is None:
            self._gpu.count(direct_launches=1)
        self._enqueue(partial(self._gpu.run, kernel, configuration))

    def capture(self, enqueue: Callable[[], None]) -> Graph:
        self._check_call("capture")
        self._captured = steps = []
        try:
            enqueue()
        finally:
            self._captured = None
        if self._gpu.breaks_captures:
            raise CaptureError("the emulator was told to break captures")
        return Graph(self._device, tuple(steps))

    def replay(self, graph: Graph) -> None:
        self._check_call("replay")
        if graph.device != self._device:
            raise DriverMisuse(f"the graph was captured on device {graph.device}, not {self._device}")
        self._gpu.count(graph_replays=1)
        for step in graph.steps:
            step()

    def wait(self) -> None:
        self._check_call("wait")
        self._n_marks = self._n_awaited_marks = self._n_marks + 1
        self._gpu.count(waits=1)

    def _check_call(self, name: str, *, can_be_captured: bool = False) -> None:
        if self._thread != threading.get_ident():
            raise DriverMisuse(f"{name} outside `with driver:`, or from another thread")
        if self._captured is not None and not can_be_captured:
            raise DriverMisuse(f"{name} during capture")

    def _enqueue(self, step: Callable[[], None]) -> None:
        if self._captured is None:
            step()
        else:
            self._captured.append(step)

    def _span(self, address: int, n_bytes: int) -> Span:
        return find_span(address, n_bytes, self._device)


def _zero(address: int, n_bytes: int, device: int) -> None:
    find_span(address, n_bytes, device).write(0)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous:
        raise DriverMisuse("a copy needs a C-contiguous numpy array")
    return array.reshape(-1).view(np.uint8)
