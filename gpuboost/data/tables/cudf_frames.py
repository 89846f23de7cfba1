"""All that gpuboost asks of cuDF, which it never imports. tests/stand_in_cudf.py mirrors these calls."""

from functools import cache, partial
from typing import Any

from narwhals.dependencies import get_cudf, get_pyarrow, is_pandas_dataframe

from gpuboost.backends.gpu_columns import GpuColumn

_DEFAULT_STREAM = 1  # as the CUDA array interface numbers it


def is_cudf_frame(data: Any) -> bool:
    return (cudf := get_cudf()) is not None and isinstance(data, cudf.DataFrame)


def is_cudf_column(data: Any) -> bool:
    return (cudf := get_cudf()) is not None and isinstance(data, (cudf.Series, cudf.Index))


def download_cudf(data: Any) -> Any:
    """Return an Arrow table or array, in which integers stay exact beside nulls."""
    return data.to_arrow(preserve_index=False) if is_cudf_frame(data) else data.to_arrow()


def find_cudf_frame(data: Any) -> Any:
    """Return `data` if it is a cuDF frame, or the cuDF frame behind a frame of cudf.pandas, or else None."""
    if is_cudf_frame(data):
        return data
    if get_cudf() is None or not is_pandas_dataframe(data) or not hasattr(type(data), "as_gpu_object"):
        return None
    try:
        return data.as_gpu_object()
    except Exception:  # cudf.pandas takes any error here to mean that only pandas can hold the frame
        return None


class CudfFrame:
    """An opened frame. It remembers what it has had cuDF compute or download, so it must not outlast one call."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.shape: tuple[int, int] = native.shape
        self.view_numbers = cache(partial(_view_numbers, native))
        self.factorise = cache(partial(_factorise, native))
        self.download = cache(partial(_download, native))


def _view_numbers(frame: Any, position: int) -> GpuColumn | None:
    """Return a column of booleans, integers or floats where it lies. Return None for any other dtype."""
    series = frame.iloc[:, position]
    if series.dtype.kind not in "biuf":
        return None
    # The interface's mask only tells that there are nulls. Its bits are not shifted for a slice of the rows.
    has_nulls = series.__cuda_array_interface__.get("mask") is not None
    return GpuColumn(_Values(series), _Values(series.isna()) if has_nulls else None)


def _factorise(frame: Any, position: int) -> tuple[Any, Any]:
    """Return each row's code on the GPU, which is -1 for a null, and the column's distinct values as an Arrow array."""
    codes, distinct = frame.iloc[:, position].factorize()
    return _Values(codes), distinct.to_arrow()


def _download(frame: Any, position: int) -> Any:
    """Return the whole column, as something that `read_series` reads."""
    array = frame.iloc[:, position].to_arrow()
    # Taking rows from an Arrow dictionary would drop its category dtype.
    return array.to_pandas() if get_pyarrow().types.is_dictionary(array.type) else array


class _Values:
    """A column's memory without its mask, which CuPy refuses. cuDF works on the default stream but does not say so."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        interface = {name: part for name, part in owner.__cuda_array_interface__.items() if name != "mask"}
        self.__cuda_array_interface__ = interface | {"version": 3, "stream": _DEFAULT_STREAM}
