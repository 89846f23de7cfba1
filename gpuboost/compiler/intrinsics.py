"""The instructions of each function that is declared `@intrinsic`. Its docstring is with the declaration."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.types import CPointer, int64, none, uint8
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime import intrinsics as operations
from gpuboost.backends.cpu.runtime import matrix, structs
from gpuboost.compiler.platform_operations import EIGHT_WORDS, call_operation
from gpuboost.compiler.signatures import struct_type
from gpuboost.formulas.runtime import pointers, randomness, team

_EMITTERS: dict[Any, Any] = {operations.trailing_zeros: trailing_zeros}


def bind_intrinsics(*other_packages: str) -> None:
    """Replace each declared intrinsic by its emitter in every loaded module, which is where numba looks names up."""
    for module in list(sys.modules.values()):
        if getattr(module, "__name__", "").partition(".")[0] in ("gpuboost", *other_packages):
            names = vars(module)
            names |= {name: _EMITTERS.get(value, value) for name, value in names.items() if inspect.isfunction(value)}


def emits(declaration: Any, type_call: Callable[..., Any], prefer_literal: bool = False) -> Callable[[Any], Any]:
    """Mark a declaration's emitter. `type_call` maps a typing context and the arguments' types to a signature."""

    def register(emit: Any) -> Any:
        @functools.wraps(type_call)  # numba reads the parameters' names
        def define(*arguments: Any) -> Any:
            return type_call(*arguments), emit

        _EMITTERS[declaration] = intrinsic(prefer_literal=prefer_literal)(define)
        return emit

    return register


@emits(pointers.at, lambda _, records, index: records.dtype(records, int64))
@emits(pointers.advance, lambda _, pointer, count: pointer(pointer, int64))
def _offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], values[1:])


@emits(structs.struct_at, lambda _, address, declaration: struct_type(declaration.instance_class)(int64, declaration))
@emits(matrix.bytes_at, lambda _, address: CPointer(uint8)(int64))
def _point_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))


@emits(pointers.retype, lambda _, pointer, scalar_class: CPointer(scalar_class.instance_type)(pointer, scalar_class))
def _retype(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


def _type_field_pointer(typing_context: Any, record: Any, name: Any) -> Any:
    field = record.typeof(name.literal_value)
    return CPointer(getattr(field, "dtype", field))(record, name)


@emits(pointers.field_pointer, _type_field_pointer, prefer_literal=True)
def _field_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    record, name = signature.args
    start = builder.gep(values[0], [cgutils.int32_t(0), cgutils.int32_t(record.offset(name.literal_value))])
    return builder.bitcast(start, context.get_value_type(signature.return_type))


@emits(operations.pointer_to, lambda _, array: CPointer(array.dtype)(array))
def _pointer_to(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, values[0]).data


@emits(operations.stack_array, lambda _, count, kind: CPointer(kind.instance_type)(count, kind), prefer_literal=True)
def _stack_array(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    element = context.get_data_type(signature.return_type.dtype)
    with builder.goto_entry_block():  # numba's own `alloca_once` would clear the memory at each call
        pointer = builder.alloca(ir.ArrayType(element, signature.args[0].literal_value))
    pointer.align = 64
    return builder.bitcast(pointer, element.as_pointer())


@emits(randomness.scramble, lambda _, value: int64(int64))
def _scramble(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    word = builder.trunc(values[0], cgutils.int32_t)
    for shift, multiplier in randomness.SCRAMBLE_STEPS:
        word = builder.mul(builder.xor(word, builder.lshr(word, word.type(shift))), word.type(multiplier))
    return builder.zext(word, values[0].type)


@emits(team.count_bits, lambda _, word: int64(int64))
def _count_bits(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.ctpop(values[0])


@emits(pointers.prefetch, lambda _, pointer, index: none(pointer, int64))
def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> None:
    int32 = cgutils.int32_t
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    address = builder.bitcast(builder.gep(values[0], values[1:]), cgutils.voidptr_t)
    for_reading, into_every_cache, as_data = int32(0), int32(3), int32(1)
    builder.call(function, [address, for_reading, into_every_cache, as_data])


@emits(operations.scalar, lambda _, index: int64(int64))
def _scalar(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.asm(ir.FunctionType(ir.IntType(64), [ir.IntType(64)]), "", "=r,0", values, side_effect=False)


@emits(operations.call_address, lambda _, address, arguments: none(int64, arguments))
def _call_address(context: Any, builder: Any, signature: Any, values: Any) -> None:
    unpacked = cgutils.unpack_tuple(builder, values[1])
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
    builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)


@emits(operations.copy_four, lambda _, source, order, target: none(source, order, target))
def _copy_four(context: Any, builder: Any, signature: Any, values: Any) -> None:
    source, order, target = (builder.bitcast(value, EIGHT_WORDS.as_pointer()) for value in values)
    copied = call_operation(builder, "permute_eight", builder.load(source, align=8), builder.load(order, align=4))
    builder.store(copied, target, align=8)


@emits(operations.yield_core, lambda _: none())
def _yield_core(context: Any, builder: Any, signature: Any, values: Any) -> None:
    call_operation(builder, "yield_core")


@emits(operations.load_acquire, lambda _, pointer, index: int64(pointer, int64))
def _load_acquire(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load_atomic(builder.gep(values[0], values[1:]), "acquire", 8)


def _define_atomic(declaration: Any, operation: str, ordering: str) -> None:
    @emits(declaration, lambda _, pointer, index, value: pointer.dtype(pointer, int64, pointer.dtype))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(operation, builder.gep(values[0], [values[1]]), values[2], ordering)


_define_atomic(pointers.atomic_add, "add", "monotonic")
_define_atomic(pointers.atomic_max, "max", "monotonic")
_define_atomic(operations.add_ordered, "add", "acq_rel")
_define_atomic(operations.swap_ordered, "xchg", "acq_rel")
