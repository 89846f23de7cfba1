"""Finding whether an array lives on the host or on a GPU, and bringing it to the host."""

from types import SimpleNamespace
from typing import Any

import narwhals
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow
from scipy.sparse import issparse

from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.data.tables.cudf_frames import download_cudf, is_cudf_column, is_cudf_frame
from gpuboost.data.tables.sparse import is_gpu_sparse

_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13


def is_on_gpu(array: Any) -> bool:
    """Whether kernels can read the array as it is. They cannot read a frame or a series. This does not start CUDA."""
    if isinstance(array, np.ndarray | ColumnTable):  # under cudf.pandas a numpy array has the CUDA interface too
        return isinstance(array, ColumnTable)
    pandas = get_pandas()
    if is_cudf_column(array) or (pandas is not None and isinstance(array, (pandas.Series, pandas.Index))):
        return False  # a series or an index of cuDF or cudf.pandas has only part of the CUDA interface
    if _tells_its_device(array):
        return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def device_of(array: Any) -> int | None:
    """Return the index of the CUDA device that holds `array`, or None for host data."""
    if not is_on_gpu(array):
        return None
    if isinstance(array, ColumnTable):
        return array.device
    if _tells_its_device(array):
        return int(array.__dlpack_device__()[1])
    address, _ = array.__cuda_array_interface__["data"]
    return discovery.device_at(address) if address else 0  # an empty array has no address


def on_host(data: Any) -> Any:
    """Download a GPU array to numpy, cuDF's data to Arrow, and a sparse matrix to SciPy. Return others as they are."""
    if isinstance(data, np.ndarray):
        return data
    native = narwhals.to_native(data, pass_through=True)
    if is_cudf_frame(native) or is_cudf_column(native):
        return download_cudf(native)
    if is_gpu_sparse(data):
        return data.get()
    index = device_of(data)
    if index is None:
        return data
    with open_backend(f"cuda:{index}", None) as backend:
        return backend.to_host(data)


def to_host_matrix(matrix: Any, kept_rows: np.ndarray | None = None) -> Any:
    """Return the kept rows of a matrix on the host, wherever it lies."""
    if not is_on_gpu(matrix):
        return matrix if kept_rows is None else matrix[kept_rows]
    numbers = to_host_matrix(on_host(matrix), kept_rows)
    # These are the floats that a GPU would read, so large integers are rounded and get no origin.
    return numbers.astype(np.promote_types(numbers.dtype, np.float32), copy=False)


def take_matrix_column(matrix: Any, position: int) -> np.ndarray:
    """Return a column of a dense or sparse matrix on the host, as float64."""
    return (matrix[:, [position]].toarray()[:, 0] if issparse(matrix) else matrix[:, position]).astype(np.float64)


def with_shape(array: Any) -> Any:
    """Return `array`, or a stand-in with a `shape` if all that it has is the CUDA array interface."""
    if hasattr(array, "shape") or (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        return array
    return SimpleNamespace(owner=array, __cuda_array_interface__=interface, shape=tuple(interface["shape"]))


def _tells_its_device(array: Any) -> bool:
    """Whether `__dlpack_device__` can be called. That of an Arrow array raises for strings and for nulls."""
    pyarrow = get_pyarrow()
    return hasattr(array, "__dlpack_device__") and not (pyarrow is not None and isinstance(array, pyarrow.Array))
