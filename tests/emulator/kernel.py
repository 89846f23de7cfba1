"""A kernel loaded on a device: the limits on its launches, and running one."""

import ctypes
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tests.emulator import native
from tests.emulator.compiler import compile_kernel
from tests.emulator.counters import KernelCounters
from tests.emulator.errors import DriverMisuse, KernelFault
from tests.emulator.memory import EmulatedBuffer, find_span
from tests.emulator.translation import Translation, translate

MAX_LOOP_ITERATIONS = 2**26  # summed over a block's threads; any more is taken for a loop that never ends

_MAX_THREADS = 1024
_MAX_BLOCKS = 2**31 - 1
_MAX_STATIC_SHARED_BYTES = 48 * 1024
_COUNTED_IN_C = [field.name for field in fields(KernelCounters) if field.name != "runs"]


class Configuration(NamedTuple):
    """A checked launch, with its arguments frozen."""

    n_blocks: int
    n_threads: int
    shared_bytes: int
    parameters: bytes


@cache
def _build(ptx: str) -> tuple[Translation, ctypes.c_char]:
    translation = translate(ptx)
    return translation, ctypes.c_char.in_dll(compile_kernel(translation.name, translation.source), "program")


class EmulatedKernel:
    def __init__(self, ptx: str, device: int, shared_bytes_per_block: int):
        self._translation, self._program = _build(ptx)
        self.name, self.device = self._translation.name, device
        self._ptx = ptx
        static_bytes = self._translation.static_shared_bytes
        if static_bytes > _MAX_STATIC_SHARED_BYTES:
            raise DriverMisuse(f"{self.name} has {static_bytes} bytes of static shared memory, over 48 KiB")
        self._max_dynamic_bytes = shared_bytes_per_block - static_bytes

        self._variables = []
        for contents, is_constant in self._translation.variables:
            self._variables.append(EmulatedBuffer(len(contents), device, is_constant=is_constant))
            find_span(self._variables[-1].address, len(contents), device).write(np.frombuffer(contents, np.uint8))
        self._addresses = (ctypes.c_uint64 * len(self._variables))(*(buffer.address for buffer in self._variables))

    @property
    def static_shared_bytes(self) -> int:
        return self._translation.static_shared_bytes

    @property
    def parameter_sizes(self) -> list[int]:
        return [parameter.n_bytes for parameter in self._translation.parameters]

    def configure(
        self, n_blocks: int, n_threads: int, shared_bytes: int, arguments: Sequence[np.generic]
    ) -> Configuration:
        required = self._translation.required_threads
        max_threads = min(required or self._translation.max_threads or _MAX_THREADS, _MAX_THREADS)
        for what, value, lowest, highest in [
            ("blocks", n_blocks, 0, _MAX_BLOCKS),
            ("threads", n_threads, required or 1, max_threads),
            ("dynamic shared bytes", shared_bytes, 0, self._max_dynamic_bytes),
        ]:
            if not isinstance(value, int | np.integer) or not lowest <= value <= highest:
                raise DriverMisuse(f"{self.name} takes {lowest} to {highest} {what}, not {value!r}")
        return Configuration(int(n_blocks), int(n_threads), int(shared_bytes), self._pack(arguments))

    def run(self, configuration: Configuration, seed: int, counters: KernelCounters, counts_traffic: bool) -> None:
        launch = native.Launch(
            program=ctypes.addressof(self._program),
            parameters=configuration.parameters,
            variable_addresses=self._addresses,
            seed=seed,
            max_iterations=MAX_LOOP_ITERATIONS,
            device=self.device,
            n_blocks=configuration.n_blocks,
            n_threads=configuration.n_threads,
            dynamic_shared_bytes=configuration.shared_bytes,
            counts_traffic=counts_traffic,
        )
        with native.lock:
            if native.library().run_launch(launch):
                instruction = " ".join(self._ptx.split("\n")[launch.fault_line - 1].split())
                raise KernelFault(
                    f"{launch.fault.decode()}\n  in kernel {self.name}, block {launch.fault_block}, "
                    f"thread {launch.fault_thread}, PTX line {launch.fault_line}: {instruction}"
                )
            counters.runs += 1
            for name in _COUNTED_IN_C:
                setattr(counters, name, getattr(counters, name) + getattr(launch, name))

    def _pack(self, arguments: Sequence[np.generic]) -> bytes:
        sizes = self.parameter_sizes
        if len(arguments) != len(sizes):
            raise DriverMisuse(f"{self.name} takes {len(sizes)} arguments, not {len(arguments)}")
        pieces: list[Any] = []  # joining reads a scalar's bytes much faster than its `tobytes` does
        for position, (argument, n_bytes) in enumerate(zip(arguments, sizes, strict=True)):
            if not isinstance(argument, np.generic) or argument.itemsize != n_bytes:
                raise DriverMisuse(
                    f"argument {position} of {self.name} must be a numpy scalar of {n_bytes} bytes, not {argument!r}"
                )
            pieces += argument, bytes(-n_bytes % 8)
        return b"".join(pieces)
