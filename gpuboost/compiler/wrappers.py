"""The wrappers through which Python, and other compiled code, call the functions that numba compiled."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

_POINTER = cgutils.voidptr_t
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_VOID = ir.VoidType()
# This is Py_buffer: buf, obj, len, itemsize, readonly, ndim, format, shape, strides, suboffsets, internal.
_BUFFER = ir.LiteralStructType(
    [_POINTER, _POINTER, _INT64, _INT64, _INT32, _INT32, _POINTER, *[_INT64.as_pointer()] * 3, _POINTER]
)
_DATA, _ITEM_BYTES, _N_DIMENSIONS, _FORMAT, _SHAPE, _STRIDES = 0, 3, 5, 6, 7, 8
_WITH_FORMAT, _C_CONTIGUOUS = 0x4, 0x38


def _call_compiled(compiled: Any, builder: ir.IRBuilder, arguments: list[ir.Value]) -> tuple[Any, ir.Value]:
    """Emit a call to the compiled function, and return its status and its result."""
    context, signature = compiled.target_context, compiled.signature
    function = context.declare_function(builder.module, compiled.fndesc)
    return context.call_conv.call_function(builder, function, signature.return_type, signature.args, arguments)


def wrap_for_c(compiled: Any, symbol: str) -> ir.Module:
    context = compiled.target_context
    module = context.create_module(symbol)
    function_type = ir.FunctionType(_VOID, list(map(context.get_value_type, compiled.signature.args)))
    builder = ir.IRBuilder(ir.Function(module, function_type, symbol).append_basic_block())
    _call_compiled(compiled, builder, list(builder.function.args))
    builder.ret_void()
    return module


def wrap_for_python(compiled: Any, symbol: str) -> ir.Module:
    """Return the IR of a METH_FASTCALL built-in that checks each argument, and releases the GIL for the call."""
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module(symbol)
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _INT64]), symbol)
    none, objects, n_objects = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    python = _PythonCalls(context, builder)

    n_wanted = len(signature.args)
    python.require(builder.icmp_signed("==", n_objects, _INT64(n_wanted)), f"{symbol} takes {n_wanted} arguments")
    arguments = [
        python.read(builder.load(builder.gep(objects, [_INT64(position)])), kind, f"{symbol}, argument {position},")
        for position, kind in enumerate(signature.args)
    ]
    thread = python.call("PyEval_SaveThread", _POINTER)
    status, result = _call_compiled(compiled, builder, arguments)
    python.call("PyEval_RestoreThread", _VOID, thread)
    python.require(builder.not_(status.is_error), f"{symbol} raised an error")
    python.finish(python.write(result, signature.return_type, none))
    return module


class _PythonCalls:
    """Emits calls to Python's C interface. Any failure goes to one block, which releases the buffers."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self._context = context
        self._builder = builder
        self._buffers: list[ir.Value] = []
        self._failure = builder.append_basic_block("failure")

    def call(self, name: str, returned: ir.Type, *arguments: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(returned, [argument.type for argument in arguments])
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, function_type, name), arguments)

    def require(self, condition: ir.Value, message: str) -> None:
        builder, module = self._builder, self._builder.module
        with builder.if_then(builder.not_(condition), likely=False):
            kind = module.globals.get("PyExc_TypeError") or ir.GlobalVariable(module, _POINTER, "PyExc_TypeError")
            self.call("PyErr_SetString", _VOID, builder.load(kind), self._context.insert_const_string(module, message))
            builder.branch(self._failure)

    def _checked(self, name: str, returned: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Emit a call to a function that returns NULL or -1 on failure. -1 may be a result too, so it asks Python."""
        builder = self._builder
        result = self.call(name, returned, *arguments)
        compare = builder.fcmp_ordered if returned == ir.DoubleType() else builder.icmp_signed
        with builder.if_then(compare("==", result, returned(None if returned == _POINTER else -1)), likely=False):  # noqa: SIM117
            with builder.if_then(cgutils.is_not_null(builder, self.call("PyErr_Occurred", _POINTER))):
                builder.branch(self._failure)
        return result

    def read(self, value: ir.Value, kind: types.Type, title: str) -> ir.Value:
        if isinstance(kind, types.BaseTuple):
            fields = [
                self.read(self._checked("PyTuple_GetItem", _POINTER, value, _INT64(position)), field, title)
                for position, field in enumerate(kind)
            ]
            return self._context.make_tuple(self._builder, kind, fields)
        if isinstance(kind, types.CPointer):
            return self._read_array(value, types.Array(kind.dtype, 1, "C"), title).data
        if isinstance(kind, types.Array):
            return self._read_array(value, kind, title)._getvalue()
        if kind == types.boolean:
            return self._builder.trunc(self._checked("PyObject_IsTrue", _INT32, value), ir.IntType(1))
        name = "PyFloat_AsDouble" if kind == types.float64 else "PyLong_AsLongLong"
        return self._checked(name, self._context.get_value_type(kind), value)

    def _read_array(self, value: ir.Value, kind: types.Array, title: str) -> Any:
        """Emit code that checks and reads an array argument. For speed, records are checked only by size."""
        context, builder = self._context, self._builder
        is_record = isinstance(kind.dtype, types.Record)
        with builder.goto_entry_block():
            builder.position_at_start(builder.block)
            buffer = builder.alloca(_BUFFER)
            builder.store(_BUFFER(None), buffer)
        self._buffers.append(buffer)
        self._checked(
            "PyObject_GetBuffer", _INT32, value, buffer, _INT32(_C_CONTIGUOUS | _WITH_FORMAT * (not is_record))
        )

        def field(position: int) -> ir.Value:
            return builder.load(cgutils.gep_inbounds(builder, buffer, 0, position))

        item_bytes = _INT64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        message = f"{title} must be a {kind.ndim}-dimensional array of {'records' if is_record else kind.dtype}"
        self.require(builder.icmp_signed("==", field(_N_DIMENSIONS), _INT32(kind.ndim)), message)
        self.require(builder.icmp_signed("==", field(_ITEM_BYTES), item_bytes), message)
        if not is_record:
            letter = builder.load(field(_FORMAT))
            # "g" is a long double, which on Windows and Apple silicon is a float64 that numpy does not convert.
            is_float = reduce(builder.or_, [builder.icmp_signed("==", letter, letter.type(each)) for each in b"fdg"])
            self.require(is_float if isinstance(kind.dtype, types.Float) else builder.not_(is_float), message)
        array = context.make_array(kind)(context, builder)
        shape, strides = (
            [builder.load(builder.gep(field(position), [_INT64(axis)])) for axis in range(kind.ndim)]
            for position in (_SHAPE, _STRIDES)
        )
        data = builder.bitcast(field(_DATA), array.data.type)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_bytes, meminfo=None)
        return array

    def write(self, value: ir.Value, kind: types.Type, none: ir.Value) -> ir.Value:
        if isinstance(kind, types.BaseTuple):
            result = self._checked("PyTuple_New", _POINTER, _INT64(len(kind)))
            for position, field in enumerate(kind):
                item = self.write(self._builder.extract_value(value, position), field, none)
                self.call("PyTuple_SetItem", _INT32, result, _INT64(position), item)
            return result
        if kind == types.none:
            self.call("Py_IncRef", _VOID, none)
            return none
        if kind == types.boolean:
            return self.call("PyBool_FromLong", _POINTER, self._builder.zext(value, _INT64))
        return self._checked("PyFloat_FromDouble" if kind == types.float64 else "PyLong_FromLongLong", _POINTER, value)

    def finish(self, result: ir.Value) -> None:
        for block, returned in ((self._builder.block, result), (self._failure, _POINTER(None))):
            self._builder.position_at_end(block)
            for buffer in self._buffers:
                self.call("PyBuffer_Release", _VOID, buffer)
            self._builder.ret(returned)
