"""The entry points of CUDA's runtime API: devices, memory, streams, events and graphs."""

import ctypes
import functools
from dataclasses import dataclass

import numpy as np

from tests.emulator.errors import DriverMisuse
from tests.emulator.memory import POISON, EmulatedBuffer, device_at, find_span
from tests.simulation.entry_points import Address, Handle, Int, Out, Size, entry_point
from tests.simulation.machine import Allocation, machine
from tests.simulation.status import CudaError, Status
from tests.simulation.streams import Work

_RUNTIME_VERSION = 13000
_STREAM_NON_BLOCKING = 1
_INVALID_DEVICE = -2
_COPY_BY_ADDRESS = 4  # cudaMemcpyDefault

# cudaMemoryType
_UNREGISTERED, _PINNED, _ON_DEVICE = range(3)

# cudaDeviceAttr
_MULTIPROCESSOR_COUNT = 16
_MAX_THREADS_PER_MULTIPROCESSOR = 39
_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81
_MAX_SHARED_MEMORY_PER_BLOCK_OPT_IN = 97
_MAX_BLOCKS_PER_MULTIPROCESSOR = 106
_RESERVED_SHARED_MEMORY_PER_BLOCK = 111
_LISTED_WITH_THE_PROPERTIES = (13, 15, 17, 20, 36, 69, 87)  # CuPy asks for these; nothing here reads them


class _Properties(ctypes.Structure):
    """Mirrors cudaDeviceProp of CUDA 13, as far as the compute capability."""

    _fields_ = (
        ("name", ctypes.c_char * 256),
        ("identifiers", ctypes.c_char * 28),
        ("memory_bytes", ctypes.c_size_t),
        ("launch_limits", ctypes.c_char * 64),
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
    )


class _PointerAttributes(ctypes.Structure):
    """Mirrors cudaPointerAttributes."""

    _fields_ = (("type", Int), ("device", Int), ("device_address", Address), ("host_address", Address))


@dataclass
class Event:
    device: int
    wait: Work = lambda: None
    pending: list[int] | None = None  # emptied when its stream gets there


@functools.cache
def _lasting(text: str) -> ctypes.Array:
    return ctypes.create_string_buffer(text.encode())


def _host_bytes(address: int, n_bytes: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * n_bytes).from_address(address))


@entry_point
def cudaGetLastError():
    """No error is sticky here."""


@entry_point
def cudaGetErrorName(status: Int):
    return ctypes.addressof(_lasting(f"cudaError{Status(status).name}"))


@entry_point
def cudaGetErrorString(status: Int):
    is_defect = status == Status.Unknown and machine.defects
    return ctypes.addressof(_lasting(repr(machine.defects[-1]) if is_defect else f"simulated error {status}"))


@entry_point
def cudaDriverGetVersion(version: Out(Int)):
    version[0] = machine.driver_version


@entry_point
def cudaRuntimeGetVersion(version: Out(Int)):
    version[0] = _RUNTIME_VERSION


@entry_point
def cudaGetDeviceCount(count: Out(Int)):
    if machine.initialisation_error:
        raise CudaError(machine.initialisation_error)
    count[0] = len(machine.gpus)


@entry_point
def cudaGetDeviceProperties(properties: Out(_Properties), device: Int):
    gpu = machine.gpu(device)
    major, minor = gpu.compute_capability
    properties[0] = _Properties(name=b"Simulated %d" % device, memory_bytes=gpu.memory_bytes, major=major, minor=minor)


@entry_point
def cudaDeviceGetAttribute(value: Out(Int), attribute: Int, device: Int):
    gpu = machine.gpu(device)
    value[0] = {
        _MULTIPROCESSOR_COUNT: gpu.n_multiprocessors,
        _MAX_SHARED_MEMORY_PER_BLOCK_OPT_IN: gpu.shared_bytes_per_block,
        _MAX_THREADS_PER_MULTIPROCESSOR: gpu.threads_per_multiprocessor,
        _MAX_BLOCKS_PER_MULTIPROCESSOR: gpu.blocks_per_multiprocessor,
        _MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: gpu.shared_bytes_per_block + gpu.reserved_shared_bytes,
        _RESERVED_SHARED_MEMORY_PER_BLOCK: gpu.reserved_shared_bytes,
        **dict.fromkeys(_LISTED_WITH_THE_PROPERTIES, 0),
    }[attribute]


@entry_point
def cudaDeviceGetPCIBusId(text: Address, n_bytes: Int, device: Int):
    (ctypes.c_char * n_bytes).from_address(text).value = b"0000:%02X:00.0" % (0x3A + device)


@entry_point
def cudaGetDevice(device: Out(Int)):
    device[0] = machine.thread.device


@entry_point
def cudaSetDevice(device: Int):
    """Since CUDA 12 this makes the context at once."""
    machine.select(device)


@entry_point
def cudaDeviceSynchronize():
    machine.finish(machine.runtime_device())


@entry_point
def cudaMemGetInfo(free_bytes: Out(Size), total_bytes: Out(Size)):
    device = machine.runtime_device()
    free_bytes[0] = machine.free_bytes(device)
    total_bytes[0] = machine.gpu(device).memory_bytes


@entry_point
def cudaMalloc(address: Out(Address), n_bytes: Size):
    device = machine.runtime_device()
    if n_bytes > machine.free_bytes(device):
        raise CudaError(Status.MemoryAllocation)
    buffer = EmulatedBuffer(n_bytes, device)
    machine.allocations[buffer.address] = Allocation(buffer, device, n_bytes)
    address[0] = buffer.address


@entry_point
def cudaFree(address: Address):
    try:
        if address not in machine.inherited:
            machine.runtime_device()
            machine.finish(machine.allocations[address].device)
    finally:
        del machine.allocations[address]


@entry_point
def cudaHostAlloc(address: Out(Address), n_bytes: Size, flags: Int):
    machine.runtime_device()
    block = np.full(n_bytes, POISON, np.uint8)
    machine.pinned[block.ctypes.data] = block
    address[0] = block.ctypes.data


@entry_point
def cudaFreeHost(address: Address):
    for device in machine.contexts:
        machine.finish(device)
    del machine.pinned[address]


@entry_point
def cudaPointerGetAttributes(attributes: Out(_PointerAttributes), address: Address):
    if (device := device_at(address)) is not None:
        attributes[0] = _PointerAttributes(_ON_DEVICE, device, address, 0)
    elif machine.is_pinned(address):
        attributes[0] = _PointerAttributes(_PINNED, machine.thread.device, address, address)
    else:
        attributes[0] = _PointerAttributes(_UNREGISTERED, _INVALID_DEVICE, 0, address)


@entry_point
def cudaMemsetAsync(address: Address, value: Int, n_bytes: Size, stream: Handle):
    device = machine.stream(stream).device
    machine.enqueue(stream, lambda: find_span(address, n_bytes, device).write(value & 0xFF))


@entry_point
def cudaMemcpyAsync(target: Address, source: Address, n_bytes: Size, kind: Int, stream: Handle):
    """Pinned memory is read or written when the copy runs. Pageable memory is read at once, or waited for."""
    target_device = device_at(target)
    source_device = device_at(source)
    if kind not in (_COPY_BY_ADDRESS, (target_device is not None) + 2 * (source_device is not None)):
        raise DriverMisuse(f"a copy from {source:#x} to {target:#x} is not of kind {kind}")
    is_staged = source_device is None and not machine.is_pinned(source)
    blocks = target_device is None and not machine.is_pinned(target)
    if is_staged or blocks:
        machine.stream(stream).refuse_capture()
    staged = _host_bytes(source, n_bytes).copy() if is_staged else None

    def read() -> np.ndarray:
        if source_device is not None:
            return find_span(source, n_bytes, source_device).data
        return staged if is_staged else _host_bytes(source, n_bytes)

    def copy() -> None:
        if target_device is None:
            _host_bytes(target, n_bytes)[:] = read()
        else:
            find_span(target, n_bytes, target_device).write(read())

    machine.enqueue(stream, copy)
    if blocks:
        machine.stream(stream).finish()


@entry_point
def cudaMemcpy(target: Address, source: Address, n_bytes: Size, kind: Int):
    """A copy to the device may return before it has run, unless it reads pinned memory."""
    cudaMemcpyAsync(target, source, n_bytes, kind, 0)
    if device_at(target) is None or machine.is_pinned(source):
        machine.stream(0).finish()


@entry_point
def cudaStreamCreateWithPriority(stream: Out(Handle), flags: Int, priority: Int):
    stream[0] = machine.add(machine.new_stream(is_blocking=not flags & _STREAM_NON_BLOCKING))


@entry_point
def cudaStreamDestroy(stream: Handle):
    destroyed = machine.objects.pop(stream)
    if destroyed.is_idle and destroyed in machine.streams:
        machine.streams.remove(destroyed)


@entry_point
def cudaStreamSynchronize(stream: Handle):
    machine.stream(stream).refuse_capture()
    machine.stream(stream).finish()


@entry_point
def cudaStreamWaitEvent(stream: Handle, event: Handle, flags: Int):
    machine.enqueue(stream, machine.objects[event].wait)


@entry_point
def cudaEventCreateWithFlags(event: Out(Handle), flags: Int):
    event[0] = machine.add(Event(machine.runtime_device()))


@entry_point
def cudaEventDestroy(event: Handle):
    del machine.objects[event]


@entry_point
def cudaEventRecord(event: Handle, stream: Handle):
    if machine.objects[event].device != machine.stream(stream).device:
        raise CudaError(Status.InvalidResourceHandle)
    pending = machine.objects[event].pending = [event]
    machine.enqueue(stream, pending.clear)  # behind whatever the stream is ordered with
    machine.objects[event].wait = machine.stream(stream).mark()


@entry_point
def cudaEventQuery(event: Handle):
    return Status.NotReady if machine.objects[event].pending else 0


@entry_point
def cudaEventSynchronize(event: Handle):
    machine.objects[event].wait()


@entry_point
def cudaStreamBeginCapture(handle: Handle, mode: Int):
    stream = machine.stream(handle)
    if stream.captured is not None:
        raise CudaError(Status.IllegalState)
    stream.captured = []
    stream.capture_is_broken = False


@entry_point
def cudaStreamIsCapturing(handle: Handle, status: Out(Int)):
    stream = machine.stream(handle)
    status[0] = 0 if stream.captured is None else 1 + stream.capture_is_broken


@entry_point
def cudaStreamEndCapture(handle: Handle, graph: Out(Handle)):
    stream = machine.stream(handle)
    captured, stream.captured = stream.captured, None
    if captured is None:
        raise CudaError(Status.IllegalState)
    if stream.capture_is_broken:
        raise CudaError(Status.StreamCaptureInvalidated)
    graph[0] = machine.add(captured)


@entry_point
def cudaGraphInstantiate(executable: Out(Handle), graph: Handle):
    executable[0] = machine.add(machine.objects[graph])


@entry_point
def cudaGraphLaunch(executable: Handle, stream: Handle):
    for work in machine.objects[executable]:
        machine.enqueue(stream, work)


@entry_point
def cudaGraphDestroy(graph: Handle):
    del machine.objects[graph]


@entry_point
def cudaGraphExecDestroy(executable: Handle):
    del machine.objects[executable]
