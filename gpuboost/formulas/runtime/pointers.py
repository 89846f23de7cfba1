"""Typed pointers. Compiled code on both devices sees memory through these and indexes them like arrays.

Each alias carries its numba type, from which kernel signatures and struct layouts are derived.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Int = Annotated[int, types.int64]
Float = Annotated[float, types.float64]
Bytes = Annotated[Any, types.CPointer(types.uint8)]
Uint16s = Annotated[Any, types.CPointer(types.uint16)]
Int32s = Annotated[Any, types.CPointer(types.int32)]
Uint32s = Annotated[Any, types.CPointer(types.uint32)]
Int64s = Annotated[Any, types.CPointer(types.int64)]
Float32s = Annotated[Any, types.CPointer(types.float32)]
Float64s = Annotated[Any, types.CPointer(types.float64)]

Pointer = Any  # to any type
Record = Any  # one element of a structured array, by reference

# numba's `int` keeps a narrow or unsigned type. This widens it, so that a callee is compiled for one type only.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


@intrinsic
def at(typing_context: Any, records: Any, index: Any) -> Any:
    """The record `records[index]`, by reference."""
    return records.dtype(records, types.int64), lambda context, builder, _, values: builder.gep(values[0], values[1:])


@intrinsic
def advance(typing_context: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""
    return pointer(pointer, types.int64), lambda context, builder, _, values: builder.gep(values[0], values[1:])


@intrinsic
def retype(typing_context: Any, pointer: Any, scalar_class: Any) -> Any:
    """The same address as a pointer to another scalar type, such as `np.uint16`."""
    result = types.CPointer(scalar_class.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer, scalar_class), generate


@intrinsic(prefer_literal=True)
def field_pointer(typing_context: Any, record: Any, name: Any) -> Any:
    """A pointer to a record's field, or to the first element of a field that is an array."""
    field = record.typeof(name.literal_value)
    result = types.CPointer(getattr(field, "dtype", field))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(values[0], [cgutils.int32_t(0), cgutils.int32_t(record.offset(name.literal_value))])
        return builder.bitcast(start, context.get_value_type(result))

    return result(record, name), generate


@intrinsic
def atomic_add(typing_context: Any, pointer: Any, index: Any, amount: Any) -> Any:
    """Add to the integer `pointer[index]` and return what it was. Orders no other access."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return pointer.dtype(pointer, types.int64, pointer.dtype), generate


@intrinsic
def atomic_max(typing_context: Any, pointer: Any, index: Any, candidate: Any) -> Any:
    """Raise the signed integer `pointer[index]` to `candidate`. Orders no other access."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("max", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return pointer.dtype(pointer, types.int64, pointer.dtype), generate
