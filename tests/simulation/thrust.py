"""Thrust's sort, as CuPy calls it."""

import ctypes
import functools

import numpy as np

from tests.emulator.errors import DriverMisuse
from tests.emulator.memory import find_span
from tests.simulation.entry_points import Address, Handle, Int, Out, Size, entry_point
from tests.simulation.machine import machine

SORT_SYMBOL = "_Z11thrust_sortiPvPmRKSt6vectorIlSaIlEElS_"

_UINT64 = 7  # CUPY_TYPE_UINT64


@functools.cache
def _allocator() -> ctypes.CDLL:
    """The functions through which Thrust reaches CuPy's current allocator."""
    from cupy.cuda import thrust

    library = ctypes.CDLL(thrust.__file__)
    library.cupy_malloc.argtypes = library.cupy_free.argtypes = [Address, Size]
    library.cupy_malloc.restype = Address
    return library


@entry_point
def thrust_sort(dtype: Int, keys: Address, segments: Address, shape: Out(Out(Size)), stream: Handle, manager: Address):
    """Takes a second copy of the keys and gives it back at once, and does not wait."""
    if dtype != _UINT64 or segments:
        raise NotImplementedError("The simulation sorts only vectors of uint64.")
    n_bytes = 8 * shape[0][0]
    device = machine.runtime_device()
    scratch = _allocator().cupy_malloc(manager, n_bytes)
    if not scratch:
        raise NotImplementedError("Thrust would throw std::bad_alloc here, which Python cannot.")

    def sort() -> None:
        span = find_span(keys, n_bytes, device)
        if not span.is_written.all():
            raise DriverMisuse("sort of uninitialised keys")
        find_span(scratch, n_bytes, device).write(span.data)
        span.data.view(np.uint64).sort()

    machine.enqueue(stream, sort)
    _allocator().cupy_free(manager, scratch)
