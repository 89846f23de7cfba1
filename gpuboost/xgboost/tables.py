"""What a `DMatrix` does to the user's table: copying it, marking missing values, and renaming columns."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.sparse import issparse

from gpuboost.backends.gapped import GappedRows
from gpuboost.backends.opening import open_backend
from gpuboost.data.tables.cudf_frames import is_cudf_frame
from gpuboost.data.tables.placement import device_of, on_host
from gpuboost.data.tables.slicing import is_frame
from gpuboost.data.tables.sources import as_array
from gpuboost.data.tables.sparse import check_sparse


def copy_table(table: Any) -> Any:
    """Return an equal table, on the same device, that shares no memory with this one."""
    if (index := device_of(table)) is not None:
        with open_backend(f"cuda:{index}", None) as backend:
            return backend.copy_array(table)
    if hasattr(table, "copy"):
        return (check_sparse(table) if issparse(table) else table).copy()
    if not is_frame(table):
        return as_array(table).copy()
    # Polars and Arrow never change a column, but one may be a view of a numpy array. Gathering the rows copies it.
    return nw.from_native(table)[np.arange(table.shape[0])].to_native()


def mark_missing(table: Any, missing: float) -> Any:
    """Return a table in which the value `missing` is a missing value. A sparse matrix stays sparse."""
    if issparse(table):
        return _mark_sparse(table, missing)
    if not is_frame(table):
        table = as_array(on_host(table))
        return (np.ma if np.ma.isMaskedArray(table) else np).where(table == missing, np.nan, table)
    labels = list(nw.from_native(table).columns)
    frame = nw.from_native(rename_columns(table, list(map(str, range(len(labels))))))  # narwhals needs text
    names = [name for name, dtype in frame.schema.items() if dtype.is_numeric() and (frame[name] == missing).any()]
    marked = [nw.when(nw.col(name) != missing).then(nw.col(name)).name.keep() for name in names]
    return rename_columns(frame.with_columns(marked).to_native(), labels) if marked else table


def _mark_sparse(matrix: Any, missing: float) -> Any:
    marked = check_sparse(matrix).tocsr(copy=True).astype(np.promote_types(matrix.dtype, np.float32), copy=False)
    marked.sum_duplicates()
    if missing == 0:
        marked.eliminate_zeros()
        return GappedRows(marked)
    marked.data[marked.data == missing] = np.nan
    return marked


def rename_columns(table: Any, names: Sequence[Any]) -> Any:
    """Return a frame with these names, in order. Any other table has no names, and is returned as it is."""
    if is_pandas_dataframe(table):
        return table if list(table.columns) == list(names) else table.set_axis(names, axis=1)
    if is_cudf_frame(table):
        renamed = table.copy(deep=False)  # cuDF's `rename` copies the columns
        renamed.columns = list(names)
        return renamed
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return table
    return frame.rename(dict(zip(frame.columns, names, strict=True))).to_native()
