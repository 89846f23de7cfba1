"""Multiplying a row by a stride in one instruction."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels.toolchain import device


@intrinsic
def _multiply_wide(typing_context: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.asm(function, "mul.wide.u32 $0, $1, $2;", "=l,r,r", values, side_effect=False)

    return types.int64(types.uint32, types.uint32), generate


@device
def offset_of_row(row: int | np.uint32, stride: int) -> int:
    """Return row * stride, both below 2**32. NVVM would use 64 bits, with three instructions and more registers."""
    return _multiply_wide(np.uint32(row), np.uint32(stride))
