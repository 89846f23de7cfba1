"""Python functions that C can call in place of CUDA's."""

import ctypes
import gc
import inspect
import sys
from collections.abc import Callable
from typing import Any

from tests.emulator import native
from tests.simulation.machine import machine
from tests.simulation.status import CudaError, Status

# An entry point annotates each parameter with its ctypes type. It arrives as an int, as bytes or as a pointer.
Address = Handle = Size = ctypes.c_uint64
Int = ctypes.c_int
Text = ctypes.c_char_p
Out = ctypes.POINTER

_functions: dict[str, Callable[..., int | None]] = {}


def entry_point(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Stand in for the C function of the same name. Returning None is success."""
    _functions[function.__name__] = function
    return function


def callback_for(name: str) -> Any:
    """A C function pointer that stays valid to the end of the process, also for a name that is not simulated."""

    def unknown() -> None:
        raise NotImplementedError(f"The simulation has no {name}. Add it as an @entry_point in tests/simulation.")

    function = _functions.get(name, unknown)
    is_finalizing = sys.is_finalizing

    def call(*arguments: Any) -> int:
        # CuPy frees its last objects after Python has cleared this module.
        return 0 if is_finalizing() else _call(name, function, arguments)

    types = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    callback = ctypes.CFUNCTYPE(ctypes.c_uint64, *types)(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callback


def _call(name: str, function: Callable[..., int | None], arguments: tuple[Any, ...]) -> int:
    """No exception can cross C, so each becomes a status."""
    try:
        if name in machine.before:
            machine.before[name]()
        with native.lock:
            machine.calls[name] += 1
            # A collection could free device memory, and so run a stream, in the middle of that stream's work.
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                return function(*arguments) or 0
            finally:
                if was_collecting:
                    gc.enable()
    except CudaError as error:
        return error.status
    except BaseException as error:
        machine.defects.append(error)
        return Status.Unknown
