"""How numba compiles this package for the CPU."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import cfunc, njit
from numba.core import event
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing compiled here allocates, so it needs no reference counts, which threads would fight over.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

FORMULAS: list[Callable[..., Any]] = []


def subroutine(function: Function) -> Function:
    """Make a function callable from compiled CPU code. From Python it stays the plain function."""
    options = {**_OPTIONS, "no_cpython_wrapper": True}
    overload(function, target="cpu", strict=False, jit_options=options)(lambda *arguments: function)
    return function


def inlined(function: Function) -> Function:
    """A subroutine that is always inlined, so that loops around it can vectorise."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    overload(function, target="cpu", strict=False, jit_options=options)(lambda *arguments: function)
    return function


def formula(function: Function) -> Function:
    """A function that the CUDA kernels compile too."""
    FORMULAS.append(function)
    return inlined(function)


@cache
def _hash_sources(folder: Path) -> str:
    """Of all that a function in this folder may call."""
    package = Path(__file__).parents[2]
    paths = {path for each in (package / "formulas", package / "backends/cpu", folder) for path in each.rglob("*.py")}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]


def _named_for_sources(function: Function) -> Function:
    """numba names its cache file after the function, and would miss an edit to a callee in another file."""
    function.__qualname__ = f"{function.__name__}_{_hash_sources(Path(function.__code__.co_filename).parent)}"
    return function


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls: it releases the GIL and is cached on disk."""
    return cast(Function, njit(nogil=True, cache=True, **_OPTIONS)(_named_for_sources(function)))


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, or load from the cache, a function that compiled code calls by its `address`."""
    return cfunc(signature, cache=True, error_model="numpy", _nrt=False)(_named_for_sources(function))


class _CompilingNotice(event.Listener):
    """Says why the first fit is slow. numba sends the event only when its cache misses."""

    has_spoken = False

    def on_start(self, compiling: event.Event) -> None:
        if not self.has_spoken and compiling.data["dispatcher"].py_func.__module__.startswith("gpuboost."):
            self.has_spoken = True
            print("gpuboost: compiling for this CPU; later runs reuse the result.", file=sys.stderr)

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())
