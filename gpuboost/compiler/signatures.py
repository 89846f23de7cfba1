"""Turning a function's annotations into numba's types."""

from functools import cache
from typing import Any, get_args, get_origin

import numpy as np
from numba import from_dtype, types
from numba.core.datamodel.models import RecordModel
from numba.extending import register_model

from gpuboost.formulas.runtime.pointers import ArrayOf, PointerTo

_FIELD_BYTES = 8
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


class _StructType(types.Record):
    """A record that may hold pointers, which numpy's dtypes cannot describe."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


register_model(_StructType)(RecordModel)


def type_of(annotation: Any) -> types.Type:
    """Return the numba type of an annotation. A named tuple is passed by value."""
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types([*map(type_of, annotation.__annotations__.values())], annotation)
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([*map(type_of, get_args(annotation))])
    match getattr(annotation, "__metadata__", None):
        case (PointerTo(element),):
            return types.CPointer(from_dtype(np.dtype(element)))
        case (ArrayOf(element, n_dimensions),):
            return types.Array(from_dtype(np.dtype(element)), n_dimensions, "C")
    return _SCALARS[annotation]


def field_type_of(annotation: Any) -> types.Type:
    """Return the numba type of an annotation, where a named tuple is a `Struct` that is passed by reference."""
    return struct_type(annotation) if hasattr(annotation, "_fields") else type_of(annotation)


@cache
def struct_type(declaration: type) -> types.Record:
    fields = []
    offset = 0
    for name, annotation in declaration.__annotations__.items():
        field_type = field_type_of(annotation)
        fields.append((name, {"type": field_type, "offset": offset, "alignment": _FIELD_BYTES}))
        offset += field_type.size if isinstance(field_type, types.Record) else _FIELD_BYTES
    return _StructType(fields, offset, aligned=True)
