"""Marking the functions that are compiled. The marks only keep lists, from which `gpuboost.compiler` works."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpuboost.native.loading import find_address, make_builtin

Function = TypeVar("Function", bound=Callable[..., Any])

SUBROUTINES: list[Callable[..., Any]] = []
INLINED: list[Callable[..., Any]] = []
FORMULAS: list[Callable[..., Any]] = []
# By symbol. The annotations of these are their signatures.
ENTRY_POINTS: dict[str, Callable[..., Any]] = {}
C_FUNCTIONS: dict[str, Callable[..., None]] = {}


def subroutine(function: Function) -> Function:
    """Make a function callable from compiled CPU code. From Python it stays the plain function."""
    SUBROUTINES.append(function)
    return function


def inlined(function: Function) -> Function:
    """A subroutine that is meant to be inlined, so that loops around it can vectorise."""
    INLINED.append(function)
    return function


def formula(function: Function) -> Function:
    """A function that the CUDA kernels compile too."""
    FORMULAS.append(function)
    return inlined(function)


def intrinsic(declaration: Function) -> Function:
    """An operation that has no Python body: `gpuboost.compiler.intrinsics` emits its instructions."""

    @functools.wraps(declaration)
    def refuse(*arguments: Any) -> Any:
        raise TypeError(f"{declaration.__name__} works only in compiled code.")

    return cast(Function, refuse)


def entry_point(function: Function) -> Function:
    """A function whose machine code Python calls. It releases the GIL."""
    symbol = _name_symbol(function)
    ENTRY_POINTS[symbol] = function
    load = functools.cache(lambda: make_builtin(function.__name__, find_address(symbol, list_symbols)))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return load()(*arguments)

    return cast(Function, call)


def c_function(function: Function) -> Function:
    """One that compiled code calls by its address. By name, it would be optimised again in each of its callers."""
    C_FUNCTIONS[_name_symbol(function)] = function
    return function


@functools.cache
def address_of(function: Callable[..., None]) -> int:
    return find_address(_name_symbol(function), list_symbols)


def list_symbols() -> list[str]:
    """The largest come first, so that the processes which compile them end together."""
    return [*C_FUNCTIONS, *ENTRY_POINTS]


def _name_symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"
