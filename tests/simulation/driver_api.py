"""The entry points of CUDA's driver API: modules and launches."""

import ctypes
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.emulator.counters import KernelCounters
from tests.emulator.kernel import EmulatedKernel
from tests.simulation.entry_points import Address, Handle, Int, Out, Text, entry_point
from tests.simulation.machine import machine
from tests.simulation.runtime_api import cudaGetErrorName, cudaGetErrorString
from tests.simulation.status import CudaError, Status

# CUfunction_attribute
_SHARED_SIZE_BYTES = 1
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

_SHARED_BYTES_WITHOUT_OPT_IN = 48 * 1024


@dataclass
class Function:
    kernel: EmulatedKernel
    max_dynamic_shared_bytes: int


@entry_point
def cuGetErrorName(status: Int, text: Out(Address)):
    text[0] = cudaGetErrorName(status)


@entry_point
def cuGetErrorString(status: Int, text: Out(Address)):
    text[0] = cudaGetErrorString(status)


@entry_point
def cuCtxGetCurrent(context: Out(Handle)):
    context[0] = 1 + machine.thread.device if machine.thread.has_context else 0


@entry_point
def cuModuleLoadData(module: Out(Handle), image: Text):
    device = machine.driver_device()
    gpu = machine.gpu(device)
    if machine.free_bytes(device) < gpu.module_bytes:
        raise CudaError(Status.MemoryAllocation)
    # A driver may wait for the device here. So it breaks captures, yet makes up for no missing wait.
    machine.break_captures(device)
    module[0] = machine.add(EmulatedKernel(image.decode(), device, gpu.shared_bytes_per_block))


@entry_point
def cuModuleUnload(module: Handle):
    del machine.objects[module]


@entry_point
def cuModuleGetFunction(function: Out(Handle), module: Handle, name: Text):
    kernel = machine.objects[module]
    if name.decode() != kernel.name:
        raise CudaError(Status.SymbolNotFound)
    function[0] = machine.add(Function(kernel, _SHARED_BYTES_WITHOUT_OPT_IN - kernel.static_shared_bytes))


@entry_point
def cuFuncGetAttribute(value: Out(Int), attribute: Int, handle: Handle):
    function = machine.objects[handle]
    value[0] = {
        _SHARED_SIZE_BYTES: function.kernel.static_shared_bytes,
        _MAX_DYNAMIC_SHARED_SIZE_BYTES: function.max_dynamic_shared_bytes,
    }[attribute]


@entry_point
def cuFuncSetAttribute(handle: Handle, attribute: Int, value: Int):
    if attribute != _MAX_DYNAMIC_SHARED_SIZE_BYTES:
        raise NotImplementedError(f"The simulation cannot set attribute {attribute} of a function.")
    function = machine.objects[handle]
    if value + function.kernel.static_shared_bytes > machine.gpu(function.kernel.device).shared_bytes_per_block:
        raise CudaError(Status.InvalidValue)
    function.max_dynamic_shared_bytes = value


@entry_point
def cuLaunchKernel(
    handle: Handle,
    grid_x: Int,
    grid_y: Int,
    grid_z: Int,
    block_x: Int,
    block_y: Int,
    block_z: Int,
    shared_bytes: Int,
    stream: Handle,
    parameters: Out(Address),
    extra: Address,
):
    if {grid_y, grid_z, block_y, block_z} != {1}:
        raise NotImplementedError("The emulator runs only one-dimensional launches.")
    function = machine.objects[handle]
    kernel = function.kernel
    if not kernel.device == machine.stream(stream).device == machine.driver_device():
        raise CudaError(Status.InvalidResourceHandle)
    if shared_bytes > function.max_dynamic_shared_bytes:
        raise CudaError(Status.InvalidValue)
    # As CUDA does, this reads the bytes that the kernel declares, whatever the caller put there.
    arguments = [
        np.frombuffer(ctypes.string_at(parameters[position], n_bytes), f"u{n_bytes}")[0]
        for position, n_bytes in enumerate(kernel.parameter_sizes)
    ]
    configuration = kernel.configure(grid_x, block_x, shared_bytes, arguments)
    seed = machine.calls["cuLaunchKernel"]
    machine.enqueue(stream, partial(kernel.run, configuration, seed, KernelCounters(), counts_traffic=False))
