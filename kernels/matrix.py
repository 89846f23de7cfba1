"""Reading a user's array of any numeric type and strides."""

import numpy as np

from gpuboost.backends.cuda.arguments import Matrix
from gpuboost.formulas.runtime.floats import power_of_two
from gpuboost.formulas.runtime.pointers import Bytes, advance, int64, retype
from kernels.threads import next_in_grid, thread_in_grid
from kernels.toolchain import device, kernel


@device
def _cell(matrix: Matrix, row: int, column: int) -> Bytes:
    row = matrix.selected_rows[row] if matrix.selects_rows else row
    return advance(matrix.cells, row * matrix.row_stride + column * matrix.column_stride)


@device
def _from_half(bits: int) -> float:
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    if exponent == 31:
        size = np.nan if fraction else np.inf
    else:
        size = (fraction + (1024 if exponent else 0)) * power_of_two(max(exponent, 1) - 25)
    return -size if bits >> 15 else size


@device
def read_value(matrix: Matrix, row: int, column: int) -> float:
    cell = _cell(matrix, row, column)
    element_type = matrix.element_type
    if element_type == 0:
        return np.float64(retype(cell, np.float32)[0])
    if element_type == 1:
        return retype(cell, np.float64)[0]
    if element_type == 2:
        return _from_half(int64(retype(cell, np.uint16)[0]))
    if element_type == 3:
        return np.float64(cell[0])
    if element_type == 4:
        return np.float64(retype(cell, np.int8)[0])
    if element_type == 5:
        return np.float64(retype(cell, np.uint16)[0])
    if element_type == 6:
        return np.float64(retype(cell, np.int16)[0])
    if element_type == 7:
        return np.float64(retype(cell, np.uint32)[0])
    if element_type == 8:
        return np.float64(retype(cell, np.int32)[0])
    if element_type == 9:
        return np.float64(retype(cell, np.uint64)[0])
    return np.float64(retype(cell, np.int64)[0])


@kernel()
def pack_elements(matrix: Matrix, n_columns: int, element_bytes: int, packed: Bytes) -> None:
    """Copy the matrix in row-major order. A thread takes a row."""
    row = thread_in_grid()
    while row < matrix.n_rows:
        for column in range(n_columns):
            cell = _cell(matrix, row, column)
            target = advance(packed, (row * n_columns + column) * element_bytes)
            for byte in range(element_bytes):
                target[byte] = cell[byte]
        row = next_in_grid(row)
