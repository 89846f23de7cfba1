"""Operations of a team, the threads that work on one task together. On the CPU, as here, a team is one thread.

`kernels/team.py` has the GPU's versions. All members must call `meet`, `best_of_threads` and `sum_of_threads` together.
"""

from gpuboost.formulas.runtime.compiling import formula, inlined, intrinsic
from gpuboost.formulas.runtime.pointers import Int64s, int64

NO_RANK = 2**31 - 1


@inlined
def member() -> int:
    return int64(0)


@inlined
def n_members() -> int:
    return int64(1)


@inlined
def meet() -> None:
    """Wait until the whole team is here. Each member then sees what the others have written."""


@inlined
def best_of_threads(score: float, rank: int) -> tuple[float, int]:
    """Return the team's top score, and the lowest rank that has that score."""
    return score, rank


@inlined
def sum_of_threads(amount: int) -> int:
    """Sum the amount over the team. This is also a barrier, like `meet`."""
    return amount


@inlined
def add_together(sums: Int64s, index: int, amount: int) -> None:
    sums[index] += amount


@inlined
def set_bit_together(words: Int64s, bit: int) -> None:
    words[bit >> 6] |= 1 << (bit & 63)


@intrinsic
def count_bits(word: int) -> int:
    """Return the number of bits that are set."""


@formula
def lowest_bit(word: int) -> int:
    return count_bits(~word & (word - 1))
