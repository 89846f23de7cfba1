"""CPU operations for which numba has no spelling."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def pointer_to(typing_context: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic(prefer_literal=True)
def stack_array(typing_context: Any, count: Any, scalar_class: Any) -> Any:
    """Uninitialised memory for a constant number of scalars, which the compiler knows to overlap nothing."""
    element = scalar_class.instance_type

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(element), count.literal_value))
        pointer.align = 64
        return builder.bitcast(pointer, context.get_data_type(element).as_pointer())

    return types.CPointer(element)(count, scalar_class), generate


@intrinsic
def prefetch(typing_context: Any, pointer: Any, index: Any) -> Any:
    """Start loading the cache line of `pointer[index]`. Any address is allowed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        int32 = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(values[0], values[1:]), cgutils.voidptr_t)
        for_reading, into_every_cache, as_data = int32(0), int32(3), int32(1)
        builder.call(function, [address, for_reading, into_every_cache, as_data])

    return types.none(pointer, types.int64), generate


@intrinsic
def scalar(typing_context: Any, index: Any) -> Any:
    """The same integer, but its loop stays scalar. LLVM would use vector gathers, several times slower on most CPUs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(ir.IntType(64), [ir.IntType(64)]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), generate


@intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of arguments, whose types must be exactly its own."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)

    return types.none(types.int64, arguments), generate


@intrinsic
def add_pair(typing_context: Any, pairs: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to `pairs[2 * index]` and the int64 after it, with one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.IntType(64), 2)
        amount = ir.Constant(vector, None)
        for lane in range(2):
            amount = builder.insert_element(amount, values[2 + lane], cgutils.int32_t(lane))
        cell = builder.gep(builder.bitcast(values[0], vector.as_pointer()), [values[1]])
        builder.store(builder.add(builder.load(cell, align=16), amount), cell, align=16)

    return types.none(pairs, types.int64, types.int64, types.int64), generate


@intrinsic
def load_acquire(typing_context: Any, pointer: Any, index: Any) -> Any:
    """Read an int64, and see all that its writer did before writing it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.gep(values[0], values[1:]), "acquire", 8)

    return types.int64(pointer, types.int64), generate


def _ordered(operation: str) -> Any:
    @intrinsic
    def apply(typing_context: Any, pointer: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, builder.gep(values[0], [values[1]]), values[2], "acq_rel")

        return types.int64(pointer, types.int64, types.int64), generate

    return apply


# Atomic operations on pointer[index] that return its old value and order the accesses around them.
add_ordered = _ordered("add")
swap_ordered = _ordered("xchg")


@intrinsic
def yield_core(typing_context: Any) -> Any:
    """Let another thread run on this core, if one is waiting."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(cgutils.int32_t, []), name), [])

    return types.none(), generate
