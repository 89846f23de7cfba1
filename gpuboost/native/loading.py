"""Putting object code into this process. llvmlite links it, so no linker or C compiler is needed."""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from gpuboost.native import bundles
from gpuboost.native.building import compile_all
from gpuboost.native.targets import list_host_targets

# The compiled code uses only these symbols of Python. They are in its stable ABI, so one build serves every version.
PYTHON_SYMBOLS = (
    *("PyBool_FromLong", "PyFloat_AsDouble", "PyFloat_FromDouble", "PyLong_AsLongLong", "PyLong_FromLongLong"),
    *("PyBuffer_Release", "PyObject_GetBuffer", "PyObject_IsTrue", "PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem"),
    *("PyErr_Occurred", "PyErr_SetString", "PyExc_TypeError", "PyEval_RestoreThread", "PyEval_SaveThread", "Py_IncRef"),
)
_METH_FASTCALL = 0x80

_lock = threading.RLock()
_addresses: dict[str, int] = {}


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def find_objects(symbols: Sequence[str]) -> bundles.Objects:
    """Return the object code that was shipped with the package, or else cached. If there is none, compile it."""
    targets = list_host_targets()
    cached = bundles.cache_folder() / bundles.name_bundle(targets[0])
    for path in [*(bundles.SHIPPED_FOLDER / bundles.name_bundle(target) for target in targets), cached]:
        if (objects := bundles.read_bundle(path)) is not None:
            return objects
    print("gpuboost: compiling for this CPU, which takes about half a minute on two cores.", file=sys.stderr)
    objects = compile_all(symbols, targets[:1])[targets[0]]
    try:
        bundles.write_bundle(cached, objects)
    except OSError as error:
        print(f"gpuboost: the result cannot be kept ({error}). Set GPUBOOST_CACHE_DIR to keep it.", file=sys.stderr)
    return objects


@cache
def _start_linker(list_symbols: Callable[[], Sequence[str]]) -> tuple[Any, bundles.Objects]:
    from llvmlite import binding

    objects = find_objects(list_symbols())
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    for name in PYTHON_SYMBOLS:
        binding.add_symbol(name, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)))
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    linker = binding.create_mcjit_compiler(empty := binding.parse_assembly(""), machine)
    linker.remove_module(empty)  # compiling even an empty module would page in megabytes of LLVM
    return linker, objects


def find_address(symbol: str, list_symbols: Callable[[], Sequence[str]]) -> int:
    """Return the address of a compiled function, and link the function into this process on first use."""
    from llvmlite import binding

    with _lock:
        if symbol not in _addresses:
            linker, objects = _start_linker(list_symbols)
            linker.add_object_file(binding.ObjectFileRef.from_data(objects[symbol]))
            linker.finalize_object()
            _addresses[symbol] = linker.get_function_address(symbol)
        return _addresses[symbol]


def make_builtin(name: str, address: int) -> Callable[..., Any]:
    """Make a built-in function of the code at this address. Its `self` is None, which code with no result returns."""
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    # The definition is never freed. The function reads it while being destroyed, which at exit may happen very late.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), None, None)
