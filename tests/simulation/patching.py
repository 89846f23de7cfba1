"""Putting the entry points under CuPy, in this process's memory only.

CuPy's wheel links the CUDA runtime statically, so no library can replace it. But it keeps its symbol table, so each of
the runtime's functions is made to start with a jump.
"""

import ctypes
import functools
import mmap
import platform
import re
import struct
import subprocess
from types import ModuleType
from typing import Any
from unittest import mock

from tests.simulation.entry_points import callback_for


@functools.cache
def install() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise RuntimeError("The simulation runs only on Linux for x86-64.")
    from cupy.cuda import driver
    from cupy_backends.cuda.api import runtime

    functions = {name: at for name, at in _find_functions(runtime).items() if re.fullmatch(r"cuda[A-Z]\w+", name)}
    if "cudaMalloc" not in functions:
        raise RuntimeError("The simulation needs the CuPy wheel that pyproject.toml pins. Run `make check-cupy`.")
    for name, address in functions.items():
        _redirect(address, callback_for(name))

    # CuPy opens libcuda at its first driver call, and takes every function from it then.
    with mock.patch.object(ctypes, "CDLL", return_value=_DriverLibrary()):
        driver.ctxGetCurrent()


class _DriverLibrary:
    def __getattr__(self, name: str) -> Any:
        return callback_for(name)


def _find_functions(extension: ModuleType) -> dict[str, int]:
    """The address of each function of a loaded extension, exported or not."""
    listing = subprocess.check_output(["nm", "--defined-only", extension.__file__], text=True)
    offsets = {name: int(offset, 16) for offset, name in re.findall(r"^(\w+) [tT] (\S+)$", listing, re.MULTILINE)}
    exported = f"PyInit_{extension.__name__.rpartition('.')[2]}"
    base = _address_of(ctypes.CDLL(extension.__file__)[exported]) - offsets[exported]
    return {name: base + offset for name, offset in offsets.items()}


def _redirect(address: int, callback: Any) -> None:
    jump = b"\x48\xb8" + struct.pack("<Q", _address_of(callback)) + b"\xff\xe0"  # movabs rax, callback; jmp rax
    page = address - address % mmap.PAGESIZE
    protection = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(address + len(jump) - page), protection):
        raise OSError(ctypes.get_errno(), "CuPy's code cannot be made writable")
    ctypes.memmove(address, jump, len(jump))


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value
