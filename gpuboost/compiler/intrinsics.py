"""The instructions of each function that is declared `@intrinsic`. Its docstring is with the declaration."""

import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime import intrinsics as operations
from gpuboost.backends.cpu.runtime import matrix, structs
from gpuboost.compiler.signatures import struct_type
from gpuboost.formulas.runtime import pointers, randomness, team

_EMITTERS: dict[Any, Any] = {operations.trailing_zeros: trailing_zeros}


def bind_intrinsics(*other_packages: str) -> None:
    """Replace each declared intrinsic by its emitter in every loaded module, which is where numba looks names up."""
    for module in list(sys.modules.values()):
        if getattr(module, "__name__", "").partition(".")[0] in ("gpuboost", *other_packages):
            names = vars(module)
            names |= {name: _EMITTERS.get(value, value) for name, value in names.items() if inspect.isfunction(value)}


def _emits(declaration: Any, prefer_literal: bool = False) -> Callable[[Any], Any]:
    return lambda typer: _EMITTERS.setdefault(declaration, intrinsic(prefer_literal=prefer_literal)(typer))


@_emits(pointers.at)
def _at(typing_context: Any, records: Any, index: Any) -> Any:
    return records.dtype(records, types.int64), lambda context, builder, _, values: builder.gep(values[0], values[1:])


@_emits(pointers.advance)
def _advance(typing_context: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), lambda context, builder, _, values: builder.gep(values[0], values[1:])


@_emits(pointers.retype)
def _retype(typing_context: Any, pointer: Any, scalar_class: Any) -> Any:
    result = types.CPointer(scalar_class.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer, scalar_class), generate


@_emits(pointers.field_pointer, prefer_literal=True)
def _field_pointer(typing_context: Any, record: Any, name: Any) -> Any:
    field = record.typeof(name.literal_value)
    result = types.CPointer(getattr(field, "dtype", field))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(values[0], [cgutils.int32_t(0), cgutils.int32_t(record.offset(name.literal_value))])
        return builder.bitcast(start, context.get_value_type(result))

    return result(record, name), generate


@_emits(pointers.atomic_add)
def _atomic_add(typing_context: Any, pointer: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return pointer.dtype(pointer, types.int64, pointer.dtype), generate


@_emits(pointers.atomic_max)
def _atomic_max(typing_context: Any, pointer: Any, index: Any, candidate: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("max", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return pointer.dtype(pointer, types.int64, pointer.dtype), generate


@_emits(randomness.scramble)
def _scramble(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = builder.trunc(values[0], cgutils.int32_t)
        for shift, multiplier in randomness.SCRAMBLE_STEPS:
            word = builder.mul(builder.xor(word, builder.lshr(word, word.type(shift))), word.type(multiplier))
        return builder.zext(word, values[0].type)

    return types.int64(types.int64), generate


@_emits(team.count_bits)
def _count_bits(typing_context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


@_emits(structs.struct_at)
def _struct_at(typing_context: Any, address: Any, declaration: Any) -> Any:
    record = struct_type(declaration.instance_class)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(record))

    return record(types.int64, declaration), generate


@_emits(matrix.bytes_at)
def _bytes_at(typing_context: Any, address: Any) -> Any:
    result = types.CPointer(types.uint8)
    return result(types.int64), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(result)
    )


@_emits(operations.pointer_to)
def _pointer_to(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@_emits(operations.stack_array, prefer_literal=True)
def _stack_array(typing_context: Any, count: Any, scalar_class: Any) -> Any:
    element = scalar_class.instance_type

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(element), count.literal_value))
        pointer.align = 64
        return builder.bitcast(pointer, context.get_data_type(element).as_pointer())

    return types.CPointer(element)(count, scalar_class), generate


@_emits(pointers.prefetch)
def _prefetch(typing_context: Any, pointer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        int32 = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(values[0], values[1:]), cgutils.voidptr_t)
        for_reading, into_every_cache, as_data = int32(0), int32(3), int32(1)
        builder.call(function, [address, for_reading, into_every_cache, as_data])

    return types.none(pointer, types.int64), generate


@_emits(operations.scalar)
def _scalar(typing_context: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(ir.IntType(64), [ir.IntType(64)]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), generate


@_emits(operations.call_address)
def _call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)

    return types.none(types.int64, arguments), generate


@_emits(operations.add_pair)
def _add_pair(typing_context: Any, pairs: Any, index: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.IntType(64), 2)
        amount = ir.Constant(vector, None)
        for lane in range(2):
            amount = builder.insert_element(amount, values[2 + lane], cgutils.int32_t(lane))
        cell = builder.gep(builder.bitcast(values[0], vector.as_pointer()), [values[1]])
        builder.store(builder.add(builder.load(cell, align=16), amount), cell, align=16)

    return types.none(pairs, types.int64, types.int64, types.int64), generate


@_emits(operations.copy_sixteen_bytes)
def _copy_sixteen_bytes(typing_context: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = (builder.bitcast(value, ir.VectorType(cgutils.int32_t, 4).as_pointer()) for value in values)
        builder.store(builder.load(source, align=1), target, align=1)

    return types.none(source, target), generate


@_emits(operations.copy_four)
def _copy_four(typing_context: Any, source: Any, order: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(cgutils.int32_t, 8)
        source, order, target = (builder.bitcast(value, vector.as_pointer()) for value in values)
        halves = builder.load(source, align=8)
        places = builder.and_(builder.load(order, align=4), vector([7] * 8))  # the mask keeps the load whole
        copied = ir.Constant(vector, None)
        for lane in map(cgutils.int32_t, range(8)):  # with AVX2, LLVM makes one instruction of this
            half = builder.extract_element(halves, builder.extract_element(places, lane))
            copied = builder.insert_element(copied, half, lane)
        builder.store(copied, target, align=8)

    return types.none(source, order, target), generate


@_emits(operations.load_acquire)
def _load_acquire(typing_context: Any, pointer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.gep(values[0], values[1:]), "acquire", 8)

    return types.int64(pointer, types.int64), generate


@_emits(operations.yield_core)
def _yield_core(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(cgutils.int32_t, []), name), [])

    return types.none(), generate


def _ordered(operation: str) -> Any:
    def apply(typing_context: Any, pointer: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, builder.gep(values[0], [values[1]]), values[2], "acq_rel")

        return types.int64(pointer, types.int64, types.int64), generate

    return apply


_emits(operations.add_ordered)(_ordered("add"))
_emits(operations.swap_ordered)(_ordered("xchg"))
