"""Named tuples of numbers and arrays as C structs.

A struct crosses into compiled code as one address. A tuple would be copied field by field at every call, which
makes numba compile several times slower.
"""

import mmap
import struct
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.layout import flatten
from gpuboost.formulas.runtime.compiling import intrinsic


@cache
def _format(declaration: type) -> str:
    """Return the `struct` format of a named tuple's class. Every number and pointer takes 8 bytes."""
    kinds = declaration.__annotations__.values()
    return "".join(_format(kind) if hasattr(kind, "_fields") else "d" if kind is float else "q" for kind in kinds)


class Struct:
    """A packed copy of a named tuple, which keeps the tuple's arrays alive."""

    def __init__(self, fields: tuple) -> None:
        self._fields = fields
        values = [field.ctypes.data if isinstance(field, np.ndarray) else field for field in flatten(fields)]
        self._memory = np.empty(len(values), np.int64)
        struct.pack_into(_format(type(fields)), self._memory.data, 0, *values)
        self.address = self._memory.ctypes.data


@intrinsic
def struct_at(address: int, declaration: type) -> Any:
    """Return the `Struct` at an address, given its named tuple's class."""


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """Return an array of zeros that starts on a cache line."""
    n_bytes = count * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + n_bytes].view(dtype)


def untouched_zeros(count: int, dtype: Any) -> np.ndarray:
    """Return zeros that take no memory until they are written. numpy would ask for huge pages, or clear them all."""
    pages = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count)
