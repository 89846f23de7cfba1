"""Whatever a user passes as a table, behind one interface: a shape, labels, and a column at a time."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals
import numpy as np
from narwhals.dependencies import get_pyarrow, is_pandas_dataframe, is_polars_dataframe

from gpuboost.data.tables.cudf_frames import CudfFrame, find_cudf_frame, is_cudf_column, is_cudf_frame
from gpuboost.data.tables.placement import is_on_gpu, on_host
from gpuboost.data.tables.series import is_series
from gpuboost.data.tables.sparse import is_any_sparse, is_gpu_sparse
from gpuboost.limits import check_sizes, check_table_shape

_REAL_DTYPE_NAME = re.compile(r"\b(bool|u?int\d+|b?float\d+)\b")


@dataclass(frozen=True)
class Source:
    """An opened table. `column(position)` gives a series, and `numbers` is the whole table if it has one real dtype."""

    shape: tuple[int, ...]
    column: Callable[[int], Any]
    labels: tuple[str, ...] | None = None
    has_default_labels: bool = False  # pandas' 0, 1, 2, ..., which nobody chose
    numbers: np.ndarray | None = None


def open_once(X: Any) -> Any:
    """Return a form of X from which nothing is downloaded twice, however often it is read."""
    if type(X) is np.ndarray:
        return X
    if is_gpu_sparse(X):
        check_sizes("X", X, "MAX_COLUMNS")
        return on_host(X)
    frame = find_cudf_frame(unwrap(X))
    return X if frame is None else CudfFrame(frame)


def open_table(X: Any) -> Source:
    """Open a table for the host to read, and check its shape. A GPU frame's columns are downloaded on demand."""
    X = unwrap(X)
    check_sizes("X", X, "MAX_COLUMNS")
    source = _open_records(X) if is_records(X) else open_frame(X)
    if source is None:
        _refuse_what_is_no_table(X)
        source = _open_array(as_array(X))
    check_table_shape(source.shape)
    return source


def table_shape(X: Any) -> tuple[int, ...]:
    """Return the checked shape of a table on the host or on a GPU, with no conversion where that can be avoided."""
    X = unwrap(X)
    if is_on_gpu(X):
        shape = _device_shape(X)
    elif is_pandas_dataframe(X) or is_any_sparse(X):
        shape = X.shape
    elif isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple):
        shape = (len(X), len(X[0]))
    else:
        shape = open_table(X).shape
    check_table_shape(shape)
    return shape


def is_records(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and (type(X[0]) is dict or isinstance(X[0], Mapping))


def _open_records(records: Sequence[Any]) -> Source:
    """Open a list of dicts. The first row's keys are the columns, and every row must have any that is read."""
    keys = list(records[0])
    for row, record in enumerate(records):
        if type(record) is not dict and not isinstance(record, Mapping):
            raise TypeError(f"Row {row} of X is a {type(record).__name__}, but row 0 is a dict. All must be dicts.")

    def gather(position: int) -> np.ndarray:
        key = keys[position]
        for row, record in enumerate(records):
            if key not in record:
                raise ValueError(f"Row {row} of X lacks {key!r}, which row 0 has. Give a missing value as None.")
        return np.fromiter((record[key] for record in records), object, len(records))

    return Source((len(records), len(keys)), gather, tuple(map(str, keys)))


def open_frame(data: Any) -> Source | None:
    """Open a data frame of any library, or return None for anything else."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    if is_pandas_dataframe(data):
        return _open_pandas(data)
    if is_cudf_frame(data):
        data = CudfFrame(data)
    if isinstance(data, CudfFrame):
        return _label_columns(data.native, data.download)
    if is_polars_dataframe(data):
        return Source(data.shape, data.to_series, tuple(data.columns))
    pyarrow = get_pyarrow()
    if pyarrow is not None and isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
        return Source((data.num_rows, data.num_columns), data.column, tuple(data.schema.names))
    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(f"A lazy frame ({type(data).__name__}) holds no data yet. Collect or compute it first.")
    return open_frame(frame.to_arrow()) if isinstance(frame, narwhals.DataFrame) else None


def unwrap(data: Any) -> Any:
    """Return the frame or series inside a narwhals wrapper, or else `data` itself."""
    return narwhals.to_native(data, pass_through=True)


def as_array(data: Any) -> np.ndarray:
    """View or convert host data that is neither a frame nor a series."""
    if isinstance(data, np.ma.MaskedArray):
        return data if data.dtype.names or np.ma.is_masked(data) else np.asarray(data.data)
    if isinstance(data, list | tuple):
        # Left to choose a dtype, numpy would turn numbers beside strings into text, and round large integers.
        rows_are_alike = all(isinstance(row, np.ndarray) and row.shape == data[0].shape for row in data)
        if not rows_are_alike or len({row.dtype for row in data}) > 1:
            return np.array(data, dtype=object)
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    return np.asarray(data)


def _refuse_what_is_no_table(X: Any) -> None:
    if is_series(X) or is_cudf_column(X):
        check_table_shape((len(X),))
    if isinstance(X, Mapping) or not (
        isinstance(X, list | tuple | memoryview)
        or any(hasattr(X, name) for name in ("__array__", "__array_interface__", "__dlpack__"))
    ):
        raise TypeError(f"X must be a DataFrame, a 2D array or a list of rows, but is a {type(X).__name__}.")


def _open_array(array: np.ndarray) -> Source:
    fields = array.dtype.names
    if fields is not None and array.ndim == 1:
        return Source((len(array), len(fields)), lambda position: array[fields[position]], fields)
    if array.dtype == object and array.ndim == 1 and len(array):
        _refuse_uneven_rows(array)
    is_numbers = array.dtype.kind in "biuf" and not isinstance(array, np.ma.MaskedArray)
    return Source(array.shape, lambda position: array[:, position], numbers=array if is_numbers else None)


def _refuse_uneven_rows(rows: np.ndarray) -> None:
    if isinstance(rows[0], Mapping):
        raise TypeError("X is an array of dicts. Pass them as a list.")
    if all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        for position, row in enumerate(rows):
            if len(row) != len(rows[0]):
                raise ValueError(f"Row {position} of X has {len(row)} values, but row 0 has {len(rows[0])}.")


def _open_pandas(frame: Any) -> Source:
    dtypes = set(frame.dtypes)
    is_numbers = len(dtypes) == 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    return _label_columns(frame, lambda position: frame.iloc[:, position], frame.to_numpy() if is_numbers else None)


def _label_columns(frame: Any, column: Callable[[int], Any], numbers: np.ndarray | None = None) -> Source:
    """Return the Source of a pandas or cuDF frame, with its labels as text."""
    labels = frame.columns.tolist()
    has_default_labels = all(type(label) is int and label == position for position, label in enumerate(labels))
    return Source(frame.shape, column, tuple(map(str, labels)), has_default_labels, numbers)


def _device_shape(X: Any) -> tuple[int, ...]:
    if hasattr(X, "shape") and hasattr(X, "dtype"):
        shape = X.shape
        dtype = str(X.dtype)
    elif hasattr(X, "__cuda_array_interface__"):
        interface = X.__cuda_array_interface__
        shape = interface["shape"]
        dtype = str(np.dtype(interface["typestr"]))
    else:
        raise TypeError(f"X is on a GPU, but a {type(X).__name__} has no shape and dtype. Pass cupy.from_dlpack(X).")
    if "complex" in dtype:
        raise ValueError(f"Complex data not supported: X has dtype {dtype}.")
    if not _REAL_DTYPE_NAME.search(dtype):
        raise TypeError(f"X is on a GPU, where it must hold real numbers or booleans, but has dtype {dtype}.")
    return tuple(map(int, shape))
