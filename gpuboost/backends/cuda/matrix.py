"""Giving kernels a table: a device array or a `ColumnTable` is read in place, and a host array comes in chunks."""

import math
from collections.abc import Iterator

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import ELEMENT_TYPES, SEPARATE_COLUMNS, Matrix
from gpuboost.backends.cuda.runtime.driver import ArrayView, Driver
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download, null
from gpuboost.backends.gpu_columns import ColumnTable, GpuColumn
from gpuboost.backends.protocol import Array


def describe(view: ArrayView) -> Matrix:
    if len(view.shape) > 2:
        raise ValueError(f"Expected a GPU array of one or two dimensions, but its shape is {view.shape}.")
    dtype = np.dtype(np.uint8) if view.dtype == bool else view.dtype
    if dtype not in ELEMENT_TYPES:
        raise ValueError(f"A GPU array must hold booleans, integers or floats of up to 64 bits, not {view.dtype}.")
    if any(offset % dtype.itemsize for offset in (view.address, *view.strides)):
        raise ValueError("A GPU array must be aligned to the size of its elements. Copy it first.")
    (n_rows, *_), (row_stride, column_stride, *_) = (*view.shape, 1), (*view.strides, 0, 0)
    cells = DevicePointer(view.address, dtype)
    return Matrix(cells, 0, n_rows, row_stride, column_stride, ELEMENT_TYPES.index(dtype), False, null(np.int64))


def _place_on_device(driver: Driver, array: Array) -> Matrix:
    if not isinstance(array, ColumnTable):
        return describe(driver.adopt(array))
    directory = describe(driver.adopt(array.directory))
    return directory._replace(n_rows=array.shape[0], element_type=SEPARATE_COLUMNS)


def place_whole(driver: Driver, arena: Arena, array: Array, rows: np.ndarray | None) -> Matrix:
    if isinstance(array, np.ndarray):
        chosen = np.ascontiguousarray(array if rows is None else array[rows])
        return describe(ArrayView(arena.upload(chosen).address, chosen.shape, chosen.strides, chosen.dtype))
    matrix = _place_on_device(driver, array)
    if rows is None:
        return matrix
    return matrix._replace(n_rows=len(rows), selects_rows=True, selected_rows=arena.upload(rows.astype(np.int64)))


def count_chunk_rows(n_rows: int, row_bytes: int) -> int:
    return max(min(tuning.current.chunk_bytes // row_bytes, n_rows), 1)


def place_in_chunks(driver: Driver, arena: Arena, array: Array, chunk_rows: int) -> Iterator[tuple[int, Matrix]]:
    """Yield each chunk's first row and its Matrix. Host chunks reuse one buffer, which is safe on one stream."""
    n_rows = array.shape[0]
    if not isinstance(array, np.ndarray):
        whole = _place_on_device(driver, array)
        for first in range(0, n_rows, chunk_rows):
            yield first, whole._replace(first_row=first, n_rows=min(chunk_rows, n_rows - first))
        return
    staging = arena.empty(chunk_rows * array.shape[1], array.dtype)
    is_column_major = abs(array.strides[0]) < abs(array.strides[1])
    for first in range(0, n_rows, chunk_rows):
        chunk = np.asarray(array[first : first + chunk_rows], order="F" if is_column_major else "C")
        driver.upload(staging.address, chunk.T if is_column_major else chunk)
        yield first, describe(ArrayView(staging.address, chunk.shape, chunk.strides, chunk.dtype))


def copy_to_host(launcher: Launcher, array: Array) -> np.ndarray:
    """Download a table. A contiguous array or a `ColumnTable` needs no device memory, so it can leave a full GPU."""
    if isinstance(array, ColumnTable):
        dtypes = (_find_exact_dtype(launcher.driver, column) for column in array.columns)
        matrix = np.empty(array.shape, np.result_type(np.float32, *set(dtypes)), order="F")
        for position, column in enumerate(array.columns):
            matrix[:, position] = _download_column(launcher, column)
        return matrix
    view = launcher.driver.adopt(array)
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    describe(view._replace(shape=view.shape[:2]))  # raises for elements that no kernel could read
    start = DevicePointer(view.address, view.dtype)
    if _is_packed(view.shape, view.strides, view.dtype.itemsize):
        return download(launcher.driver, start, view.shape)
    if _is_packed(view.shape[::-1], view.strides[::-1], view.dtype.itemsize):
        return download(launcher.driver, start, view.shape[::-1]).T
    with Arena(launcher.driver) as arena:
        packed = arena.empty(int(np.prod(view.shape)), view.dtype)
        _pack(launcher, view, packed)
        return download(launcher.driver, packed, view.shape)


def _is_packed(shape: tuple[int, ...], strides: tuple[int, ...], element_bytes: int) -> bool:
    """Whether the elements lie in C order, with no gaps."""
    return all(
        shape[axis] == 1 or stride == element_bytes * math.prod(shape[axis + 1 :])
        for axis, stride in enumerate(strides)
    )


def _find_exact_dtype(driver: Driver, column: GpuColumn) -> np.dtype:
    if column.lookup is None:
        return driver.adopt(column.values).dtype
    with np.errstate(over="ignore"):
        is_narrow = np.array_equal(column.lookup.astype(np.float32), column.lookup, equal_nan=True)
    return np.dtype(np.float32 if is_narrow else np.float64)


def _download_column(launcher: Launcher, column: GpuColumn) -> np.ndarray:
    values = copy_to_host(launcher, column.values)
    if column.lookup is not None:
        return column.lookup[values + 1]
    return values if column.is_missing is None else np.where(copy_to_host(launcher, column.is_missing), np.nan, values)


def copy_on_device(launcher: Launcher, array: Array) -> Array:
    """Copy a device array. CuPy's own `copy` needs a compiler, which gpuboost does not ask users to install."""
    view = launcher.driver.adopt(array)
    result, address = launcher.driver.new_array(view.shape, view.dtype)
    if 0 not in view.shape:
        _pack(launcher, view, DevicePointer(address, view.dtype))
    launcher.driver.wait()  # the caller's stream does not wait for ours
    return result


def _pack(launcher: Launcher, view: ArrayView, packed: DevicePointer) -> None:
    """Copy an array's elements into `packed`, in C order."""
    matrix = describe(view)
    arguments = (matrix, int(np.prod(view.shape)) // matrix.n_rows, view.dtype.itemsize, packed)
    launcher.launch("pack_elements", arguments, launcher.count_blocks(matrix.n_rows))
