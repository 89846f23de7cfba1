"""The state behind the entry points: GPUs, contexts, memory and handles. Tests set it and read it."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tests.emulator.memory import EmulatedBuffer
from tests.simulation.status import CudaError, Status
from tests.simulation.streams import Stream, Work

_LAST_DEFAULT_STREAM = 2  # 0, cudaStreamLegacy and cudaStreamPerThread


@dataclass
class SimulatedGpu:
    """An H100's limits, with less memory."""

    compute_capability: tuple[int, int] = (9, 0)
    n_multiprocessors: int = 132
    shared_bytes_per_block: int = 232_448
    reserved_shared_bytes: int = 1024
    threads_per_multiprocessor: int = 2048
    blocks_per_multiprocessor: int = 32
    memory_bytes: int = 1 << 30
    context_bytes: int = 0  # of that memory, which a context takes
    module_bytes: int = 0  # which must be free for a module to load
    is_taken: bool = False  # by another process, in exclusive mode


class Allocation(NamedTuple):
    buffer: EmulatedBuffer
    device: int
    n_bytes: int


class _ThreadState(threading.local):
    device = 0
    has_context = False


class Machine:
    def __init__(self) -> None:
        # CuPy may hold on to these from one test to the next, so `reset` keeps them.
        self.allocations: dict[int, Allocation] = {}
        self.pinned: dict[int, np.ndarray] = {}
        self.objects: dict[int, Any] = {}  # streams, events, graphs, modules and kernels, by handle
        self._handles = itertools.count(_LAST_DEFAULT_STREAM + 1)
        self.reset()

    def reset(self) -> None:
        self.gpus = [SimulatedGpu(), SimulatedGpu()]
        self.driver_version = 13000
        self.initialisation_error: int | None = None
        self.contexts: set[int] = set()  # the devices that have one
        self.calls: Counter[str] = Counter()
        # Run ahead of the entry point of that name, in the caller's thread. They may block, or raise a CudaError.
        self.before: dict[str, Callable[[], None]] = {}
        self.defects: list[BaseException] = []
        self.thread = _ThreadState()
        self.streams: list[Stream] = []  # a destroyed one too, as its work goes on
        self._default_streams: dict[int, Stream] = {}
        self.inherited = set(
            self.allocations
        )  # an earlier test's garbage takes no room in this one, and makes no context

    def fail(self, name: str, status: int) -> None:
        """Make every later call of an entry point return `status`."""

        def refuse() -> None:
            raise CudaError(status)

        self.before[name] = refuse

    def gpu(self, device: int) -> SimulatedGpu:
        if not 0 <= device < len(self.gpus):
            raise CudaError(Status.InvalidDevice)
        return self.gpus[device]

    def allocated_bytes(self, device: int) -> int:
        own = [each for address, each in self.allocations.copy().items() if address not in self.inherited]
        return sum(each.n_bytes for each in own if each.device == device)

    def free_bytes(self, device: int) -> int:
        gpu = self.gpus[device]
        return gpu.memory_bytes - gpu.context_bytes - self.allocated_bytes(device)

    def select(self, device: int) -> None:
        """Make the device's context current in this thread, creating it if need be."""
        if device not in self.contexts:
            if self.gpu(device).is_taken:
                raise CudaError(Status.DevicesUnavailable)
            if self.free_bytes(device) < 0:
                raise CudaError(Status.MemoryAllocation)
            self.contexts.add(device)
        self.thread.device = device
        self.thread.has_context = True

    def runtime_device(self) -> int:
        """The device of a runtime call that needs a context, which the runtime makes unasked."""
        self.select(self.thread.device)
        return self.thread.device

    def driver_device(self) -> int:
        """The device of a driver call, which fails in a thread with no context."""
        if not self.thread.has_context:
            raise CudaError(Status.DeviceUninitialized)
        return self.thread.device

    def add(self, item: Any) -> int:
        handle = next(self._handles)
        self.objects[handle] = item
        return handle

    def new_stream(self, is_blocking: bool) -> Stream:
        self.streams.append(Stream(self.runtime_device(), is_blocking))
        return self.streams[-1]

    def stream(self, handle: int) -> Stream:
        if handle > _LAST_DEFAULT_STREAM:
            return self.objects[handle]
        device = self.runtime_device()
        if device not in self._default_streams:
            self._default_streams[device] = self.new_stream(is_blocking=True)
        return self._default_streams[device]

    def enqueue(self, handle: int, work: Work) -> None:
        """The default stream waits for the blocking streams of its device, and they wait for it."""
        stream = self.stream(handle)
        default = self._default_streams.get(stream.device)
        for other in self.streams:
            are_ordered = stream.is_blocking and other.is_blocking and default in (stream, other)
            if are_ordered and other is not stream and other.device == stream.device:
                stream.put(other.mark())
        stream.put(work)

    def finish(self, device: int) -> None:
        """Wait for the whole device, which breaks every capture on it."""
        for stream in self.streams:
            if stream.device == device:
                stream.finish()
        self.break_captures(device)

    def break_captures(self, device: int) -> None:
        for stream in self.streams:
            if stream.device == device and stream.captured is not None:
                stream.capture_is_broken = True

    def is_pinned(self, address: int) -> bool:
        return any(start <= address < start + len(block) for start, block in self.pinned.items())


machine = Machine()
