"""Decorators that mark functions for compiling. They only fill lists, which `gpuboost.compiler` reads."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpuboost.native.loading import find_address, make_builtin

Function = TypeVar("Function", bound=Callable[..., Any])

SUBROUTINES: list[Callable[..., Any]] = []
INLINED: list[Callable[..., Any]] = []
FORMULAS: list[Callable[..., Any]] = []
# These two map each function's symbol to the function. Its annotations are its compiled signature.
ENTRY_POINTS: dict[str, Callable[..., Any]] = {}
C_FUNCTIONS: dict[str, Callable[..., None]] = {}


def subroutine(function: Function) -> Function:
    """Make a function callable from compiled CPU code. From Python it stays the plain function."""
    SUBROUTINES.append(function)
    return function


def inlined(function: Function) -> Function:
    """Mark a subroutine for inlining, so that the loops that call it can be vectorised."""
    INLINED.append(function)
    return function


def formula(function: Function) -> Function:
    """Mark an inlined subroutine that the CUDA kernels compile too."""
    FORMULAS.append(function)
    return inlined(function)


def intrinsic(declaration: Function) -> Function:
    """Declare an operation that has no Python body. `gpuboost.compiler.intrinsics` emits its instructions."""

    @functools.wraps(declaration)
    def refuse(*arguments: Any) -> Any:
        raise TypeError(f"{declaration.__name__} works only in compiled code.")

    return cast(Function, refuse)


def entry_point(function: Function) -> Function:
    """Replace a function by one that calls its machine code from Python, and releases the GIL meanwhile."""
    symbol = _name_symbol(function)
    ENTRY_POINTS[symbol] = function
    load = functools.cache(lambda: make_builtin(function.__name__, find_address(symbol)))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return load()(*arguments)

    return cast(Function, call)


def c_function(function: Function) -> Function:
    """Mark a function that compiled code calls by address, so that it is optimised once and not in each caller."""
    C_FUNCTIONS[_name_symbol(function)] = function
    return function


@functools.cache
def address_of(function: Callable[..., None]) -> int:
    return find_address(_name_symbol(function))


def list_symbols() -> list[str]:
    """Return the symbols to compile. The largest come first, so that the compiling processes end together."""
    return [*C_FUNCTIONS, *ENTRY_POINTS]


def _name_symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"
