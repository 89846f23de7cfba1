"""Loading the compiled code into this process. A checkout has none at first, and compiles it in other processes."""

import ctypes
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from gpuboost.native import libraries
from gpuboost.native.levels import PROBE, choose_level, read_features
from gpuboost.native.platforms import HOST

_METH_FASTCALL = 0x80

_lock = threading.Lock()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def load_library() -> ctypes.CDLL:
    """Return the library for the best level that this CPU can run."""
    with _lock:  # so that threads that start together compile only once
        return _load_best()


@cache
def _load_best() -> ctypes.CDLL:
    return open_library(find_level())


def find_level() -> str:
    """Return the level whose library this CPU is given, such as x86-64-v4."""
    return choose_level(read_features(open_library(PROBE))) if HOST.is_x86 else HOST.levels[0]


def open_library(level: str) -> ctypes.CDLL:
    """Open the library that was shipped with the package, or else the cached one. If there is none, compile it."""
    name = libraries.name_library(level)
    for shipped in libraries.list_shipped_copies(name):
        return ctypes.CDLL(str(shipped))
    if libraries.RECORDED_HASH.exists():
        found = ", ".join(sorted(path.name for path in libraries.SHIPPED_FOLDER.iterdir()))
        raise RuntimeError(
            f"gpuboost needs the library {name}, but {libraries.SHIPPED_FOLDER} has only {found}. Install the wheel "
            f"for {HOST}, with `pip install --force-reinstall --no-deps`."
        )
    with suppress(OSError):
        for cached in libraries.list_cached(name):
            return ctypes.CDLL(str(cached))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows cannot delete a loaded library
        _compile(level, folder)
        try:
            return ctypes.CDLL(str(libraries.add_to_cache(Path(folder, name))))
        except OSError as error:
            _tell(level, f"the cache cannot be used ({error}). Set GPUBOOST_CACHE_DIR to another folder.")
            return ctypes.CDLL(str(Path(folder, name)))


def _tell(level: str, message: str) -> None:
    if level != PROBE:  # the probe takes a moment, and a level always follows it
        print(f"gpuboost: {message}", file=sys.stderr)


def _compile(level: str, folder: str) -> None:
    """Run the compiler in a process of its own, as it changes numba's internals, which the user's code may need."""
    _tell(level, "compiling for this CPU, which takes under a minute on two cores.")
    paths = os.pathsep.join([str(libraries.PACKAGE.parent), *filter(None, sys.path)])
    command = [sys.executable, "-P", "-m", "gpuboost.compiler", folder, "--level", level]
    ended = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, errors="replace")
    if ended.returncode:
        raise RuntimeError(
            f"{ended.stderr}\ngpuboost was imported from the sources in {libraries.PACKAGE}, and compiling them "
            "failed, as shown above. To use an installed gpuboost, start Python in another folder. To use these "
            "sources, run `pip install .`, or `pip install --editable '.[compiler]'` if you will edit them."
        )


def find_address(symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(load_library(), symbol))


def make_builtin(name: str, address: int) -> Callable[..., Any]:
    """Make a built-in function of the code at this address. Its `self` is None, which code with no result returns."""
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    # The definition is never freed. The function reads it while being destroyed, which at exit may happen very late.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), None, None)
