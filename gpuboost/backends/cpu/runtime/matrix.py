"""Reading a float32 or float64 matrix of any strides with one compiled version of each kernel."""

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import scalar
from gpuboost.formulas.runtime.compiling import inlined, intrinsic, subroutine
from gpuboost.formulas.runtime.pointers import Float64s, Pointer, advance, retype

MatrixView = tuple[int, int, int, int]  # the address, the row and column strides in bytes, and an element's bytes


def view_matrix(matrix: np.ndarray) -> MatrixView:
    row_stride, column_stride = matrix.strides
    return matrix.ctypes.data, row_stride, column_stride, matrix.itemsize


@intrinsic
def bytes_at(address: int) -> Pointer:
    """Return a pointer to the bytes at an address."""


@inlined
def is_float32(matrix: MatrixView) -> bool:
    return matrix[3] == 4


@subroutine
def read_rows(matrix: MatrixView, column: int, first_row: int, count: int, values: Float64s) -> None:
    address, row_stride, column_stride, _ = matrix
    cells = bytes_at(address + first_row * row_stride + column * column_stride)
    if is_float32(matrix):
        for index in range(count):
            values[index] = retype(advance(cells, scalar(index * row_stride)), np.float32)[0]
    else:
        for index in range(count):
            values[index] = retype(advance(cells, scalar(index * row_stride)), np.float64)[0]
