"""The type of a vector, and the instructions of the operations in `backends/cpu/runtime/vectors.py`.

All but `look_up` are LLVM's own operations on vectors, which it knows how to do on every CPU.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from gpuboost.backends.cpu.runtime import vectors
from gpuboost.compiler.intrinsics import emits
from gpuboost.compiler.platform_operations import call_operation, take_lanes

_INT64 = ir.IntType(64)
# Each operator's method of LLVM's builder, for floats, for signed integers and for unsigned ones.
_ARITHMETIC = {
    operator.add: ("fadd", "add", "add"),
    operator.sub: ("fsub", "sub", "sub"),
    operator.mul: ("fmul", "mul", "mul"),
    operator.truediv: ("fdiv", "", ""),
    operator.and_: ("", "and_", "and_"),
    operator.or_: ("", "or_", "or_"),
    operator.xor: ("", "xor", "xor"),
    operator.lshift: ("", "shl", "shl"),
    operator.rshift: ("", "ashr", "lshr"),
}
_COMPARISONS = {
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">"},
    **{operator.ge: ">=", operator.eq: "==", operator.ne: "!="},
}


class VectorType(types.Type):
    def __init__(self, lane: types.Type, n_lanes: int) -> None:
        self.lane, self.n_lanes = lane, n_lanes
        super().__init__(f"Vector({lane}, {n_lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.lane).get_value_type(), kind.n_lanes))


def _repeat_value(builder: ir.IRBuilder, value: ir.Value, n_lanes: int) -> ir.Value:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT64(0))
    return take_lanes(builder, single, single, [0] * n_lanes)


def _define_operator(function: Any) -> None:
    @type_callable(function)
    def type_call(context: Any) -> Any:
        def find_result(left: Any, right: Any) -> VectorType | None:
            if not (isinstance(left, VectorType) and (right == left or isinstance(right, types.Number))):
                return None
            return VectorType(types.boolean, left.n_lanes) if function in _COMPARISONS else left

        return find_result

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (kind, right_kind), (left, right) = signature.args, values
        if right_kind != kind:
            right = _repeat_value(builder, context.cast(builder, right, right_kind, kind.lane), kind.n_lanes)
        family = 0 if isinstance(kind.lane, types.Float) else 1 if getattr(kind.lane, "signed", False) else 2
        if function in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[function][family])(left, right)
        compare_floats = builder.fcmp_unordered if function is operator.ne else builder.fcmp_ordered  # as for NaN
        return (compare_floats, builder.icmp_signed, builder.icmp_unsigned)[family](_COMPARISONS[function], left, right)


for _function in (*_ARITHMETIC, *_COMPARISONS):
    _define_operator(_function)


@type_callable(operator.invert)
def _type_invert(context: Any) -> Any:
    return lambda vector: vector if isinstance(vector, VectorType) else None


@lower_builtin(operator.invert, VectorType)
def _invert(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.not_(values[0])


def _type_load(typing_context: Any, pointer: Any, index: Any, n_lanes: Any) -> Any:
    return VectorType(pointer.dtype, n_lanes.literal_value)(pointer, types.int64, n_lanes)


@emits(vectors.load, _type_load, prefer_literal=True)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = context.get_value_type(signature.return_type)
    return builder.load(builder.bitcast(builder.gep(values[0], [values[1]]), vector.as_pointer()), align=1)


def _type_store(typing_context: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return types.none(pointer, types.int64, vector) if vector.lane == pointer.dtype else None


@emits(vectors.store, _type_store)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    pointer, index, vector = values
    builder.store(vector, builder.bitcast(builder.gep(pointer, [index]), vector.type.as_pointer()), align=1)


def _type_repeat(typing_context: Any, value: Any, n_lanes: Any) -> Any:
    lane = types.unliteral(value)
    return VectorType(lane, n_lanes.literal_value)(lane, n_lanes)


@emits(vectors.repeat, _type_repeat, prefer_literal=True)
def _repeat(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _repeat_value(builder, values[0], signature.return_type.n_lanes)


def _type_view(typing_context: Any, vector: Any, scalar_class: Any) -> Any:
    lane = scalar_class.instance_type
    return VectorType(lane, vector.n_lanes * vector.lane.bitwidth // lane.bitwidth)(vector, scalar_class)


@emits(vectors.view, _type_view)
def _view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@emits(vectors.where, lambda _, condition, if_true, if_false: if_true(condition, if_true, if_true))
def _where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.select(*values)


@emits(vectors.join, lambda _, first, second: VectorType(first.lane, 2 * first.n_lanes)(first, first))
def _join(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return take_lanes(builder, values[0], values[1], range(signature.return_type.n_lanes))


@emits(vectors.pick, lambda _, vector, lanes: VectorType(vector.lane, len(lanes))(vector, types.unliteral(lanes)))
def _pick(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """LLVM joins these steps into one shuffle, once it sees that the lanes are constant."""
    picked = context.get_value_type(signature.return_type)(None)
    for place in range(signature.return_type.n_lanes):
        lane = builder.extract_element(values[0], builder.extract_value(values[1], place))
        picked = builder.insert_element(picked, lane, _INT64(place))
    return picked


@emits(vectors.true_bits, lambda _, condition: types.int64(condition))
def _true_bits(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.zext(builder.bitcast(values[0], ir.IntType(signature.args[0].n_lanes)), _INT64)


@emits(vectors.look_up, lambda _, table, places: VectorType(types.uint8, vectors.LOOK_UP_LANES)(table, places))
def _look_up(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table = builder.load(builder.bitcast(values[0], ir.VectorType(ir.IntType(8), 16).as_pointer()), align=1)
    return call_operation(builder, "look_up", table, values[1])
