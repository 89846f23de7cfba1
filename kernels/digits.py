"""Splitting a row's derivatives into 16-bit digits, as shared memory has fast atomics only for 32 bits.

Each digit is summed in its own plane of int32 cells. A coarse tree has two planes, for its hessian and its gradient. A
fine tree has five: two digits of hessian and three of gradient. A plane of row counts may follow. Only plane 1 can be
negative, and only plane 0 can exceed 31 bits.
"""

from gpuboost.formulas.layouts.records import GRADIENT, HESSIAN, N_CHANNELS, WEIGHT
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.pointers import int64
from kernels.toolchain import device

_DIGIT_BITS = 15  # the bits in a fine value's digit, so that it reads the same signed or unsigned
_N_FINE_PLANES, _N_COARSE_PLANES = 5, 2


@device
def count_planes(work: Workspace, is_fine: int) -> int:
    return (_N_FINE_PLANES if is_fine else _N_COARSE_PLANES) + (1 if work.sizes.n_channels == N_CHANNELS else 0)


@device
def plane_meaning(is_fine: int, plane: int) -> tuple[int, int]:
    """Return the histogram's channel that a plane adds to, and how far its digit is shifted."""
    if plane == (_N_FINE_PLANES if is_fine else _N_COARSE_PLANES):
        return WEIGHT, 0
    if plane == 1:
        return GRADIENT, 2 * _DIGIT_BITS if is_fine else 0
    return (HESSIAN if plane <= 2 else GRADIENT), (_DIGIT_BITS if plane == 2 or plane == 3 else 0)


@device
def opens_channel(is_fine: int, plane: int) -> bool:
    """Whether no earlier plane adds to the same channel."""
    return plane < 2 or plane_meaning(is_fine, plane)[0] == WEIGHT


@device
def digit_of(is_fine: int, plane: int, gradient: int, hessian: int) -> int:
    channel, shift = plane_meaning(is_fine, plane)
    digit = (gradient if channel == GRADIENT else hessian if channel == HESSIAN else min(hessian, 1)) >> shift
    return digit & ((1 << _DIGIT_BITS) - 1) if is_fine and plane != 1 else digit


@device
def widen_total(plane: int, total: int) -> int:
    """Convert a cell's int32 to an int64. Plane 0 is unsigned."""
    return int64(total) if plane else int64(total) & 0xFFFFFFFF
