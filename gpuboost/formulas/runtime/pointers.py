"""Typed pointers. Compiled code on both devices sees memory through these and indexes them like arrays.

Each alias carries its element's type, from which signatures and struct layouts are derived.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.formulas.runtime.compiling import intrinsic


class PointerTo(NamedTuple):
    element: Any  # a scalar class or a record's dtype


class ArrayOf(NamedTuple):
    """The type of a C-ordered array. Only entry points, and the functions that they call, take arrays."""

    element: Any
    n_dimensions: int = 1


Bytes = Annotated[Any, PointerTo(np.uint8)]
Uint16s = Annotated[Any, PointerTo(np.uint16)]
Int32s = Annotated[Any, PointerTo(np.int32)]
Uint32s = Annotated[Any, PointerTo(np.uint32)]
Int64s = Annotated[Any, PointerTo(np.int64)]
Float32s = Annotated[Any, PointerTo(np.float32)]
Float64s = Annotated[Any, PointerTo(np.float64)]

BoolArray = Annotated[np.ndarray, ArrayOf(np.bool_)]
ByteArray = Annotated[np.ndarray, ArrayOf(np.uint8)]
Uint16Array = Annotated[np.ndarray, ArrayOf(np.uint16)]
Int32Array = Annotated[np.ndarray, ArrayOf(np.int32)]
Uint32Array = Annotated[np.ndarray, ArrayOf(np.uint32)]
Int64Array = Annotated[np.ndarray, ArrayOf(np.int64)]
Float64Array = Annotated[np.ndarray, ArrayOf(np.float64)]
Uint32Array2D = Annotated[np.ndarray, ArrayOf(np.uint32, 2)]
Int64Array2D = Annotated[np.ndarray, ArrayOf(np.int64, 2)]
Float64Array2D = Annotated[np.ndarray, ArrayOf(np.float64, 2)]
ByteArray3D = Annotated[np.ndarray, ArrayOf(np.uint8, 3)]

Pointer = Any  # a pointer to any type
Record = Any  # one element of a structured array, by reference

# numba's `int` keeps a narrow or unsigned type. This widens it, so that a callee is compiled for one type only.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


@intrinsic
def at(records: Pointer, index: int) -> Record:
    """Return the record `records[index]`, by reference."""


@intrinsic
def advance(pointer: Pointer, count: int) -> Pointer:
    """Return the pointer that is `count` elements further on."""


@intrinsic
def retype(pointer: Pointer, scalar_class: type) -> Pointer:
    """Return the same address as a pointer to another scalar type, such as `np.uint16`."""


@intrinsic
def field_pointer(record: Record, name: str) -> Pointer:
    """Return a pointer to a record's field, or to the field's first element if it is an array."""


@intrinsic
def prefetch(pointer: Pointer, index: int) -> None:
    """Start loading the cache line of `pointer[index]`, which may be any address. A GPU has no such operation."""


@intrinsic
def atomic_add(pointer: Pointer, index: int, amount: Any) -> Any:
    """Add atomically to the integer `pointer[index]`, and return its old value. This is not a memory fence."""


@intrinsic
def atomic_max(pointer: Pointer, index: int, candidate: Any) -> Any:
    """Atomically raise the signed integer `pointer[index]` to at least `candidate`. This is not a memory fence."""
