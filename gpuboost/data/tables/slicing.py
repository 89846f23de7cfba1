"""Parts of a user's table, in the library that holds it, for estimators that are not ours."""

from typing import Any

import narwhals
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.sparse import issparse

from gpuboost.data.schema import Schema
from gpuboost.data.tables.cudf_frames import is_cudf_frame
from gpuboost.data.tables.names import align_columns, check_column_count, make_header, read_header
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.sources import as_array, is_records, open_frame, open_table, table_shape, unwrap
from gpuboost.data.tables.sparse import check_sparse


def as_sliceable(X: Any, allows_no_rows: bool = False) -> Any:
    """Return X as a frame or a CSR matrix if it is a frame or sparse, or else as a numpy array."""
    X = unwrap(X)
    X = X if is_cudf_frame(X) else on_host(X)
    if is_records(X):
        raise TypeError("X is a list of dicts, which the members may not take. Make a DataFrame of it first.")
    if not allows_no_rows or getattr(X, "shape", ())[:1] != (0,) or len(X.shape) != 2:
        table_shape(X)
    if issparse(X):
        return check_sparse(X).tocsr()
    return X if is_frame(X) else as_array(X)


def is_frame(X: Any) -> bool:
    return not issparse(X) and open_frame(X) is not None


def name_columns(table: Any) -> Schema:
    """Return a schema that knows only the table's column names."""
    return read_header(table) if is_frame(table) else make_header(None, table.shape[1])


def align_table(X: Any, schema: Schema) -> Any:
    table = as_sliceable(X, allows_no_rows=True)
    if not is_frame(table):
        check_column_count(table.shape[1], schema)
        return table
    return take_columns(table, align_columns(open_frame(table) or open_table(table), schema))


def take_rows(table: Any, rows: np.ndarray) -> Any:
    if is_pandas_dataframe(table) or is_cudf_frame(table):
        return table.iloc[rows]
    return narwhals.from_native(table)[rows.tolist()].to_native() if is_frame(table) else table[rows]


def take_columns(table: Any, columns: list[int]) -> Any:
    if columns == list(range(table.shape[1])):
        return table
    if is_pandas_dataframe(table) or is_cudf_frame(table):
        return table.iloc[:, columns]
    return narwhals.from_native(table)[:, columns].to_native() if is_frame(table) else table[:, columns]
