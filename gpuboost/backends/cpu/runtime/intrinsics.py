"""CPU operations for which numba has no spelling."""

from typing import Any

import numpy as np

from gpuboost.formulas.runtime.compiling import intrinsic
from gpuboost.formulas.runtime.pointers import Pointer


@intrinsic
def pointer_to(array: np.ndarray) -> Pointer:
    """The address of an array's first element."""


@intrinsic
def stack_array(count: int, scalar_class: type) -> Pointer:
    """Uninitialised memory for a constant number of scalars, which the compiler knows to overlap nothing."""


@intrinsic
def scalar(index: Any) -> Any:
    """The same integer, but its loop stays scalar. LLVM would use vector gathers, several times slower on most CPUs."""


@intrinsic
def call_address(address: int, arguments: tuple[Any, ...]) -> None:
    """Call the C function at `address` with a tuple of arguments, whose types must be exactly its own."""


@intrinsic
def add_pair(pairs: Pointer, index: int, first: int, second: int) -> None:
    """Add to `pairs[2 * index]` and the int64 after it, with one vector instruction."""


@intrinsic
def copy_sixteen_bytes(source: Pointer, target: Pointer) -> None:
    """With one load and one store."""


@intrinsic
def copy_four(source: Pointer, order: Pointer, target: Pointer) -> None:
    """Copy four int64s, with their eight halves in the given int32 order. The two places may overlap."""


@intrinsic
def load_acquire(pointer: Pointer, index: int) -> int:
    """Read an int64, and see all that its writer did before writing it."""


@intrinsic
def add_ordered(pointer: Pointer, index: int, amount: int) -> int:
    """Add atomically, return the old value, and order the accesses around it."""


@intrinsic
def swap_ordered(pointer: Pointer, index: int, value: int) -> int:
    """Likewise, but store the value."""


@intrinsic
def trailing_zeros(word: int) -> int:
    """The position of the lowest bit that is set."""


@intrinsic
def yield_core() -> None:
    """Let another thread run on this core, if one is waiting."""
