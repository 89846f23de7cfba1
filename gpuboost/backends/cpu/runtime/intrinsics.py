"""CPU operations that numba cannot express."""

from typing import Any

import numpy as np

from gpuboost.formulas.runtime.compiling import intrinsic
from gpuboost.formulas.runtime.pointers import Pointer


@intrinsic
def pointer_to(array: np.ndarray) -> Pointer:
    """Return a pointer to an array's first element."""


@intrinsic
def stack_array(count: int, scalar_class: type) -> Pointer:
    """Return uninitialised stack memory for a constant number of scalars, known to overlap nothing else."""


@intrinsic
def scalar(index: Any) -> Any:
    """Return the integer unchanged, but stop its loop being vectorised with gathers, which are usually slow."""


@intrinsic
def call_address(address: int, arguments: tuple[Any, ...]) -> None:
    """Call the C function at `address` with a tuple of arguments, whose types must be exactly its own."""


@intrinsic
def copy_four(source: Pointer, order: Pointer, target: Pointer) -> None:
    """Copy four int64s, with their eight 32-bit halves permuted by `order`. The source and target may overlap."""


@intrinsic
def load_acquire(pointer: Pointer, index: int) -> int:
    """Read an int64. Everything that its writer did before writing it is then visible."""


@intrinsic
def add_ordered(pointer: Pointer, index: int, amount: int) -> int:
    """Add atomically and return the old value. This is also a memory fence."""


@intrinsic
def swap_ordered(pointer: Pointer, index: int, value: int) -> int:
    """Store atomically and return the old value. This is also a memory fence."""


@intrinsic
def trailing_zeros(word: int) -> int:
    """Return the position of the lowest bit that is set."""


@intrinsic
def yield_core() -> None:
    """Let another thread run on this core, if one is waiting."""
