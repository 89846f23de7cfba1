"""Reading a user's table: an array of any numeric type and strides, or separate columns of different types.

A separate column of numbers may have a byte for each row that marks it as missing. A column may instead hold codes from
-1 up, with a float64 lookup table that gives the value of each code.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import (
    COLUMN_LOOKUP,
    COLUMN_MISSING,
    COLUMN_STRIDE,
    COLUMN_TYPE,
    COLUMN_VALUES,
    COLUMN_WORDS,
    SEPARATE_COLUMNS,
    SHARED_COUNTS,
    Matrix,
)
from gpuboost.formulas.runtime.floats import power_of_two
from gpuboost.formulas.runtime.pointers import Bytes, Int32s, advance, atomic_add, atomic_max, int64, retype
from kernels.threads import (
    block_in_grid,
    block_size,
    clear_shared_words,
    divide,
    lane_in_warp,
    next_in_grid,
    precomputed,
    shared_memory,
    thread_in_block,
    thread_in_grid,
    warp_max,
)
from kernels.toolchain import device, kernel


@device
def _find_row(matrix: Matrix, row: int) -> int:
    return matrix.selected_rows[row] if matrix.selects_rows else matrix.first_row + row


@device
def _cell(matrix: Matrix, row: int, column: int) -> Bytes:
    return advance(matrix.cells, _find_row(matrix, row) * matrix.row_stride + column * matrix.column_stride)


@device
def _read_code(cell: Bytes, element_type: int) -> int:
    """Read a signed integer of any width."""
    if element_type == 4:
        return int64(retype(cell, np.int8)[0])
    if element_type == 6:
        return int64(retype(cell, np.int16)[0])
    if element_type == 8:
        return int64(retype(cell, np.int32)[0])
    return retype(cell, np.int64)[0]


@device
def _locate(matrix: Matrix, row: int, column: int) -> tuple[Bytes, int]:
    """Return the address of a value, and its element type."""
    if matrix.element_type != SEPARATE_COLUMNS:
        return _cell(matrix, row, column), matrix.element_type
    entry, row = advance(retype(matrix.cells, np.int64), column * COLUMN_WORDS), _find_row(matrix, row)
    if entry[COLUMN_MISSING] and matrix.cells[entry[COLUMN_MISSING] + row]:
        return advance(matrix.cells, 8 * (COLUMN_WORDS - 1)), int64(1)
    cell = advance(matrix.cells, entry[COLUMN_VALUES] + row * entry[COLUMN_STRIDE])
    if entry[COLUMN_LOOKUP]:
        return advance(matrix.cells, entry[COLUMN_LOOKUP] + 8 * (_read_code(cell, entry[COLUMN_TYPE]) + 1)), int64(1)
    return cell, entry[COLUMN_TYPE]


@device
def _from_half(bits: int) -> float:
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    if exponent == 31:
        size = np.nan if fraction else np.inf
    else:
        size = (fraction + (1024 if exponent else 0)) * power_of_two(max(exponent, 1) - 25)
    return -size if bits >> 15 else size


@device
def _read_cell(cell: Bytes, element_type: int) -> float:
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


@device
def read_value(matrix: Matrix, row: int, column: int) -> float:
    cell, element_type = _locate(matrix, row, column)
    return _read_cell(cell, element_type)


@device
def read_float32(matrix: Matrix, row: int, column: int) -> float:
    """Return the value rounded to float32. A float32 cell skips the float64 conversion, which is slow on most cards."""
    cell, element_type = _locate(matrix, row, column)
    if element_type == 0:
        return retype(cell, np.float32)[0]
    return np.float32(_read_cell(cell, element_type))  # type: ignore[return-value]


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


@kernel()
def survey_columns(matrix: Matrix, n_parts: int, size: float, findings: Int32s) -> None:
    """Raise a column's finding to 1 if it has any value, and to 2 if it has one of magnitude `size` or more.

    Each column has `n_parts` blocks. A thread strides over the rows, and stops at the first value that large.
    """
    column, part = divide(block_in_grid(), n_parts)
    row, found = part * block_size() + thread_in_block(), 0
    while row < matrix.n_rows and found < 2:
        value = read_value(matrix, row, column)
        if value == value:
            found = 2 if abs(value) >= size else 1
        row = precomputed(row + n_parts * block_size())
    found = warp_max(found)
    if lane_in_warp() == 0 and found:
        atomic_max(findings, column, np.int32(found))


@kernel()
def count_codes(codes: Matrix, n_codes: int, counts: Int32s) -> None:
    """Count the rows of each code other than -1. A thread takes a row.

    A block counts the first codes in shared memory, as a few categories would send all atomics to a few addresses.
    """
    n_shared, shared_counts = min(n_codes, SHARED_COUNTS), shared_memory(np.int32)
    clear_shared_words(n_shared)
    cuda.syncthreads()
    row = thread_in_grid()
    while row < codes.n_rows:
        code = _read_code(_cell(codes, row, 0), codes.element_type)
        if code >= n_shared:
            atomic_add(counts, code, np.int32(1))
        elif code >= 0:
            atomic_add(shared_counts, code, np.int32(1))
        row = next_in_grid(row)
    cuda.syncthreads()
    code = thread_in_block()
    while code < n_shared:
        if shared_counts[code]:
            atomic_add(counts, code, shared_counts[code])
        code = precomputed(code + block_size())
