"""Named tuples of numbers and arrays as C structs.

A struct crosses into compiled code as one address. A tuple would be copied field by field at every call, which
makes numba compile several times slower.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.datamodel.models import RecordModel
from numba.extending import intrinsic, register_model

from gpuboost.backends.layout import flatten
from gpuboost.formulas.runtime.compiling import c_function

_FIELD_BYTES = 8


class _StructType(types.Record):
    """A record that may hold pointers, which numpy's dtypes cannot describe."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


register_model(_StructType)(RecordModel)


def _type_of(annotation: Any) -> types.Type:
    if hasattr(annotation, "_fields"):
        return _record_type(annotation)
    return types.int64 if annotation is int else annotation.__metadata__[0]


@cache
def _record_type(declaration: type) -> types.Record:
    fields = []
    offset = 0
    for name, annotation in declaration.__annotations__.items():
        field_type = _type_of(annotation)
        fields.append((name, {"type": field_type, "offset": offset, "alignment": _FIELD_BYTES}))
        offset += field_type.size if isinstance(field_type, types.Record) else _FIELD_BYTES
    return _StructType(fields, offset, aligned=True)


@cache
def _format(record: types.Record) -> str:
    return "".join(
        _format(field) if isinstance(field, types.Record) else "d" if field == types.float64 else "q"
        for _, field in record.members
    )


class Struct:
    """A packed copy of a named tuple, which keeps the tuple's arrays alive."""

    def __init__(self, fields: tuple) -> None:
        self._fields = fields
        values = [field.ctypes.data if isinstance(field, np.ndarray) else field for field in flatten(fields)]
        self._memory = np.empty(len(values), np.int64)
        struct.pack_into(_format(_record_type(type(fields))), self._memory.data, 0, *values)
        self.address = self._memory.ctypes.data


@intrinsic
def struct_at(typing_context: Any, address: Any, declaration: Any) -> Any:
    """The `Struct` at an address, given its named tuple's class."""
    record = _record_type(declaration.instance_class)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(record))

    return record(types.int64, declaration), generate


@cache
def _compiled(function: Callable[..., None]) -> Any:
    *arguments, _ = function.__annotations__.values()
    return c_function(function, types.void(*map(_type_of, arguments)))


def address_of(function: Callable[..., None]) -> int:
    """For `call_address`. Called by name, a large function would be optimised again in each of its callers."""
    return _compiled(function).address


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """Starts on a cache line. Pages that are never touched take no memory."""
    n_bytes = count * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + n_bytes].view(dtype)
