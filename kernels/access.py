"""Memory accesses that numba cannot express: 16 bytes at once, and 64-bit sums in shared memory."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.formulas.runtime.pointers import Uint32s, atomic_add, int64
from kernels.toolchain import device


def _vector_at(context: Any, builder: Any, pointer: Any, element: Any, length: int) -> tuple[Any, int]:
    """Return the same address as a pointer to a vector, and the alignment that the vector needs."""
    vector = ir.VectorType(context.get_value_type(element), length)
    return builder.bitcast(pointer, vector.as_pointer()), length * element.bitwidth // 8


@intrinsic(prefer_literal=True)
def load_vector(typing_context: Any, pointer: Any, length: Any) -> Any:
    """Load 2 or 4 neighbouring elements as a tuple, in one instruction. The address must be aligned to their size."""
    result = types.UniTuple(pointer.dtype, length.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, alignment = _vector_at(context, builder, values[0], pointer.dtype, result.count)
        vector = builder.load(address, align=alignment)
        elements = [builder.extract_element(vector, cgutils.int32_t(index)) for index in range(result.count)]
        return context.make_tuple(builder, result, elements)

    return result(pointer, length), generate


@intrinsic
def store_vector(typing_context: Any, pointer: Any, elements: Any) -> Any:
    """Store a tuple in neighbouring elements, as the reverse of `load_vector`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, alignment = _vector_at(context, builder, values[0], pointer.dtype, elements.count)
        vector = ir.Constant(address.type.pointee, ir.Undefined)
        for index, element in enumerate(cgutils.unpack_tuple(builder, values[1])):
            vector = builder.insert_element(vector, element, cgutils.int32_t(index))
        builder.store(vector, address, align=alignment)
        return context.get_dummy_value()

    return types.none(pointer, types.UniTuple(pointer.dtype, elements.count)), generate


@intrinsic
def is_shared(typing_context: Any, pointer: Any) -> Any:
    """Whether the pointer is into shared memory. After inlining NVVM knows the answer, and keeps only one branch."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(1), [cgutils.voidptr_t])
        test = cgutils.get_or_insert_function(builder.module, kind, "llvm.nvvm.isspacep.shared")
        return builder.call(test, [builder.bitcast(values[0], cgutils.voidptr_t)])

    return types.boolean(pointer), generate


@device
def add_to_halves(halves: Uint32s, low_index: int, high_index: int, amount: int) -> None:
    """Add atomically to an int64 kept as two halves, since shared memory has native atomics only for 32 bits.

    Whichever thread wraps the low half adds the carry, so the sum is exact once all have finished.
    """
    low, high = amount & 0xFFFFFFFF, amount >> 32
    if low:
        high += (int64(atomic_add(halves, low_index, np.uint32(low))) + low) >> 32
    if high:
        atomic_add(halves, high_index, np.uint32(high))


@device
def join_halves(halves: Uint32s, low_index: int, high_index: int) -> int:
    return int64(halves[high_index]) << 32 | int64(halves[low_index])
