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
    """In C order. Only an entry point, and what it calls, takes arrays."""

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
Int64Array3D = Annotated[np.ndarray, ArrayOf(np.int64, 3)]

Pointer = Any  # to any type
Record = Any  # one element of a structured array, by reference

# numba's `int` keeps a narrow or unsigned type. This widens it, so that a callee is compiled for one type only.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


@intrinsic
def at(records: Pointer, index: int) -> Record:
    """The record `records[index]`, by reference."""


@intrinsic
def advance(pointer: Pointer, count: int) -> Pointer:
    """The pointer `count` elements further on."""


@intrinsic
def retype(pointer: Pointer, scalar_class: type) -> Pointer:
    """The same address as a pointer to another scalar type, such as `np.uint16`."""


@intrinsic
def field_pointer(record: Record, name: str) -> Pointer:
    """A pointer to a record's field, or to the first element of a field that is an array."""


@intrinsic
def prefetch(pointer: Pointer, index: int) -> None:
    """Start loading the cache line of `pointer[index]`. Any address is allowed. Only for the CPU."""


@intrinsic
def atomic_add(pointer: Pointer, index: int, amount: Any) -> Any:
    """Add to the integer `pointer[index]` and return what it was. Orders no other access."""


@intrinsic
def atomic_max(pointer: Pointer, index: int, candidate: Any) -> Any:
    """Raise the signed integer `pointer[index]` to `candidate`. Orders no other access."""
