"""Vectors: several numbers of one type, called lanes, on which an operation acts at once.

The code chooses the number of lanes, which is the same on every CPU. LLVM spreads a vector over as many registers as
it needs, so one of 64 bytes takes one register with AVX-512, two with AVX2 and four with NEON.

Vectors have the operators + - * / & | ^ ~ << >> < <= > >= == and !=. The right operand may be a single number, which
then applies to every lane. A comparison gives a vector of booleans.
"""

from typing import Any

from gpuboost.formulas.runtime.compiling import inlined, intrinsic
from gpuboost.formulas.runtime.pointers import Bytes, Pointer

Vector = Any
LOOK_UP_LANES = 32


@intrinsic
def load(pointer: Pointer, index: int, n_lanes: int) -> Vector:
    """Read a constant number of elements, from `pointer[index]` on. They need not be aligned."""


@intrinsic
def store(pointer: Pointer, index: int, vector: Vector) -> None:
    """Write a vector's lanes, from `pointer[index]` on. They need not be aligned."""


@intrinsic
def repeat(value: Any, n_lanes: int) -> Vector:
    """Return a vector of the value's type that has the value in each of a constant number of lanes."""


@intrinsic
def view(vector: Vector, scalar_class: type) -> Vector:
    """Return the same bytes as lanes of another type, such as `np.uint8`."""


@intrinsic
def where(condition: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """Take each lane from one of two vectors."""


@intrinsic
def join(first: Vector, second: Vector) -> Vector:
    """Return one vector with the lanes of two that are equally long."""


@intrinsic
def pick(vector: Vector, lanes: tuple[int, ...]) -> Vector:
    """Return a vector of the lanes that a constant tuple names."""


@intrinsic
def true_bits(condition: Vector) -> int:
    """Return up to 64 booleans as the bits of an integer, with the first lane as the lowest bit."""


@intrinsic
def look_up(table: Bytes, places: Vector) -> Vector:
    """Return `table[place]` for each of LOOK_UP_LANES bytes. A place must be below 16, or else from 128 on to get 0."""


@inlined
def make_pair(first: int, second: int) -> Vector:
    return join(repeat(first, 1), repeat(second, 1))


@inlined
def add_pair(pairs: Pointer, index: int, pair: Vector) -> None:
    """Add to `pairs[2 * index]` and the element after it."""
    store(pairs, 2 * index, load(pairs, 2 * index, 2) + pair)
