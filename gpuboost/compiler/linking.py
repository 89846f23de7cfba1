"""Linking object code into a shared library, with the linkers that Zig's wheel has for every platform."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lief

from gpuboost.native.platforms import Platform

# The compiled code uses only these symbols of Python. They are in its stable ABI, so one build serves every version.
PYTHON_SYMBOLS = (
    *("PyBool_FromLong", "PyFloat_AsDouble", "PyFloat_FromDouble", "PyLong_AsLongLong", "PyLong_FromLongLong"),
    *("PyBuffer_Release", "PyObject_GetBuffer", "PyObject_IsTrue", "PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem"),
    *("PyErr_Occurred", "PyErr_SetString", "PyExc_TypeError", "PyEval_RestoreThread", "PyEval_SaveThread", "Py_IncRef"),
)
_MEMORY_SYMBOLS = ("memcpy", "memmove", "memset")
# A DLL names the file that each symbol comes from. LLVM calls __chkstk in a function that needs much of the stack.
_WINDOWS_IMPORTS = {
    "python3.dll": PYTHON_SYMBOLS,
    "vcruntime140.dll": _MEMORY_SYMBOLS,
    "kernel32.dll": ("SwitchToThread",),
    "ntdll.dll": ("__chkstk",),
}
# Nothing else may be left to the system. Its `exp` or `pow`, for one, would round differently on each.
ALLOWED_IMPORTS = {
    "linux": {*PYTHON_SYMBOLS, *_MEMORY_SYMBOLS, "sched_yield"},
    "macos": {*PYTHON_SYMBOLS, *_MEMORY_SYMBOLS, "sched_yield", "bzero", "memset_pattern16", "dyld_stub_binder"},
    "windows": {symbol for symbols in _WINDOWS_IMPORTS.values() for symbol in symbols},
}
# These are Zig's names, with the oldest versions that the wheels' tags promise.
_SYSTEMS = {"linux": "linux-gnu.2.17", "macos": "macos.11.0", "windows": "windows-gnu"}


def link(objects: Sequence[bytes], platform: Platform, name: str) -> bytes:
    """Return a shared library of this object code. Raise if it needs a symbol that is not allowed."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = [f"{number}.o" for number in range(len(objects))]
        for file, code in zip(inputs, objects, strict=True):
            Path(folder, file).write_bytes(code)
        (_link_dll if platform.system == "windows" else _link_for_unix)(folder, inputs, platform, name)
        library = Path(folder, name).read_bytes()
    if foreign := sorted(list_imports(library) - ALLOWED_IMPORTS[platform.system]):
        raise ValueError(f"{name} needs {', '.join(foreign)}, which compiled code may not take from the system.")
    return library


def list_imports(library: bytes) -> set[str]:
    """Return a library's undefined symbols, by their names in C."""
    lief.logging.disable()  # it complains of the empty tables in a Mach-O file
    parsed: Any = lief.parse(library)
    if isinstance(parsed, lief.PE.Binary):
        return {str(entry.name) for source in parsed.imports for entry in source.entries}
    if isinstance(parsed, lief.MachO.Binary):
        return {str(symbol.name).removeprefix("_") for symbol in parsed.imported_symbols}
    # For ELF, `imported_symbols` would leave out those that have no type, as Python's do.
    return {symbol.name for symbol in parsed.dynamic_symbols if symbol.name and not symbol.shndx}


def _link_for_unix(folder: str, inputs: list[str], platform: Platform, name: str) -> None:
    """Python's symbols stay undefined, as in any extension module, and the process that loads the library has them."""
    # Zig's own run-time libraries are left out, as they would replace the system's tuned memcpy.
    options = ["-dynamic", "-OReleaseFast", "-lc", "-fno-compiler-rt", "-fno-ubsan-rt", "-fallow-shlib-undefined"]
    output = ["--name", "gpuboost", f"-femit-bin={name}"]
    run_zig(folder, "build-lib", "-target", name_target(platform), *options, *output, *inputs)


def _link_dll(folder: str, inputs: list[str], platform: Platform, name: str) -> None:
    machine = "i386:x86-64" if platform.is_x86 else "arm64"
    for source, symbols in _WINDOWS_IMPORTS.items():
        Path(folder, "exports.def").write_text("\n".join([f"LIBRARY {source}", "EXPORTS", *symbols]))
        run_zig(folder, "dlltool", "-m", machine, "-d", "exports.def", "-l", f"{source}.lib")
    # Code with floats mentions _fltused, but never reads it. Only Microsoft's C library, which is not linked, cares.
    options = ["-dll", "-noentry", "-nodefaultlib", "-Brepro", "-alternatename:_fltused=__ImageBase"]
    run_zig(folder, "lld-link", *options, f"-out:{name}", *inputs, *(f"{each}.lib" for each in _WINDOWS_IMPORTS))


def name_target(platform: Platform) -> str:
    return f"{platform.architecture}-{_SYSTEMS[platform.system]}"


def run_zig(folder: str, *arguments: str) -> None:
    caches = {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}  # so that nothing is left behind
    subprocess.run([sys.executable, "-m", "ziglang", *arguments], cwd=folder, env=os.environ | caches, check=True)
