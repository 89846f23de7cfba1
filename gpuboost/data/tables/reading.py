"""Reading a user's table into a matrix of floats, by the schema that a fit has learned."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from gpuboost.backends.cuda.columns import ColumnReader
from gpuboost.backends.gapped import Gapped
from gpuboost.backends.opening import open_backend
from gpuboost.data.schema import Schema
from gpuboost.data.tables import slicing
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.cudf_frames import CudfFrame
from gpuboost.data.tables.deriving import add_derived
from gpuboost.data.tables.digests import Digest, digest_distinct, digest_for_schema, list_gpu_columns, try_in_place
from gpuboost.data.tables.encoding import as_exact_floats, conform, encode_column, encode_columns, list_empty_columns
from gpuboost.data.tables.few_rows import as_records, read_few_rows
from gpuboost.data.tables.names import align_columns, check_column_count
from gpuboost.data.tables.placement import device_of, is_on_gpu, to_host_matrix, with_shape
from gpuboost.data.tables.rounding import round_categories
from gpuboost.data.tables.series import read_series, take_rows
from gpuboost.data.tables.sources import is_records, open_frame, open_once, open_table, table_shape, unwrap
from gpuboost.data.tables.sparse import read_sparse
from gpuboost.data.tables.unseen import NewValues, warn_of_new_values
from gpuboost.limits import MAX_ROWS

# A 2-D, aligned, native float32 or float64 numpy array of any strides, the caller's CUDA array, the ColumnTable of a
# cuDF frame, or a sparse array with sorted, distinct indices. NaN is missing. It may be the caller's memory, and
# read-only: never write to it.
Matrix: TypeAlias = Any

_MATRIX_DTYPES = frozenset({np.dtype(np.float32), np.dtype(np.float64)})


def count_rows(X: Any) -> int:
    """Return the number of rows of a table, without reading its values."""
    return table_shape(X)[0]


def read_table(X: Any, schema: Schema) -> Matrix:
    """Return the matrix of a table that has the columns of `schema`."""
    X, new_values, matrix = open_once(X), NewValues(), None
    if isinstance(X, CudfFrame) and X.shape[0] and _reads_column_by_column(schema):
        positions = align_columns(open_table(X), schema)
        matrix = try_in_place(X, positions[0], None, partial(_read_in_place, X, positions, schema, new_values))
    if matrix is None:
        matrix = _read_without_digests(X, schema, new_values)
    if new_values.n_rows or new_values.strays:
        warn_of_new_values([new_values], schema)
    return matrix


def read_rows(X: Any, schema: Schema, kept_rows: np.ndarray | None) -> Matrix:
    """Return the matrix of some rows, on the host. The others are not read, as a row of weight 0 may hold anything."""
    if is_on_gpu(X):
        return to_host_matrix(read_table(X, schema), kept_rows)
    if kept_rows is not None:
        X = unwrap(X)
        X = [X[row] for row in kept_rows.tolist()] if isinstance(X, list | tuple) else slicing.take_rows(X, kept_rows)
    return to_host_matrix(read_table(X, schema))


def read_batches(batches: Batches, schema: Schema) -> Callable[[], Iterator[np.ndarray]]:
    """Return a function that yields the matrix of each batch's kept rows. Its first pass warns as `read_table` does."""
    passes = count()

    def read_all() -> Iterator[np.ndarray]:
        found = []

        def read(X: Any, kept_rows: np.ndarray | None) -> np.ndarray:
            found.append(NewValues(is_batch=True))
            matrix = _read_without_digests(X, schema, found[-1])
            return matrix if kept_rows is None else matrix[kept_rows]

        yield from batches.map(read, skips_weightless=False)
        if next(passes) == 0:
            warn_of_new_values(list(chain(*batches.row_partition.gather(found))), schema)

    return read_all


def _reads_column_by_column(schema: Schema) -> bool:
    """Whether each column of the matrix follows from one column of the table, and keeps its missing values."""
    return not schema.zero_filled and all(len(each.sources) == 1 for each in schema.derived)


def _read_in_place(
    frame: CudfFrame, positions: list[int], schema: Schema, new_values: NewValues, reader: ColumnReader
) -> Matrix | None:
    digests = digest_for_schema(frame, reader, positions, schema)
    conformed = (_conform_digest(each, schema, position, new_values.strays) for position, each in enumerate(digests))
    columns = [column for column in conformed if column is not None]
    if len(columns) < len(digests):
        return None
    if new_values.is_worth_counting(frame.shape[0]):
        encoded = map(encode_column, columns, schema.columns)
        new_values.count(frame.shape[0], columns, encoded, [digest.counts for digest in digests], schema)
    return reader.join(list_gpu_columns(digests, columns, schema))


def _conform_digest(digest: Digest, schema: Schema, position: int, strays: dict[int, str] | None) -> Column | None:
    """Return None if the column must be refused. Reading all of it on the host then does so, and names the row."""
    try:
        return conform(read_series(digest.values, schema.title(position)), schema, position, strays)
    except ValueError:
        return None


def _read_without_digests(X: Any, schema: Schema, new_values: NewValues) -> Matrix:
    """Return the matrix of a table. A cuDF frame is downloaded, and gives a numpy matrix as other frames do."""
    matrix = _read_given_columns(X, schema, new_values)
    if not (schema.derived or schema.rounded_columns or schema.was_sparse):
        return matrix
    if (index := device_of(matrix)) is not None:
        with open_backend(f"cuda:{index}", None) as backend:
            return backend.to_device(np.ascontiguousarray(read_table(to_host_matrix(matrix), schema)))
    if not matrix.shape[0]:
        return np.empty((0, schema.width))
    matrix = _round_categories(_fill_zeros(matrix, schema), schema)
    if not schema.derived:
        return matrix
    return add_derived(matrix.toarray() if issparse(matrix) else matrix, schema, partial(read_column, X, schema))


def read_column(X: Any, schema: Schema, position: int, kept_rows: np.ndarray | None = None) -> Column:
    """Return one of the schema's columns from a dense table on the host, before it becomes numbers."""
    source = open_table(as_records(X, schema))
    series = take_rows(source.column(align_columns(source, schema)[position]), kept_rows)
    return conform(read_series(series, schema.title(position)), schema, position, {})


def read_distinct_values(
    X: Any, schema: Schema, position: int, kept_rows: np.ndarray | None
) -> tuple[Column, np.ndarray | None]:
    """Return a column as `read_column` does, and None. Or return its distinct values, and the rows of each."""
    X = open_once(X)
    if isinstance(X, CudfFrame):
        place = align_columns(open_table(X), schema)[position]
        digest = try_in_place(X, place, kept_rows, lambda reader: digest_distinct(X, reader, place))
        if digest is not None and (column := _conform_digest(digest, schema, position, {})) is not None:
            return column, digest.counts
    return read_column(X, schema, position, kept_rows), None


def _fill_zeros(matrix: Matrix, schema: Schema) -> Matrix:
    if not schema.was_sparse or not np.isnan(matrix.data if issparse(matrix) else matrix).any():
        return matrix
    matrix = matrix.copy()
    cells, columns = (matrix.data, matrix.indices) if issparse(matrix) else (matrix, np.arange(schema.n_columns))
    cells[np.isnan(cells) & np.isin(columns, schema.zero_filled)] = 0
    return matrix


def _round_categories(matrix: Matrix, schema: Schema) -> Matrix:
    matrix = matrix.astype(np.float64) if schema.rounded_columns else matrix
    for column in schema.rounded_columns:
        cells, places = (matrix.data, matrix.indices == column) if issparse(matrix) else (matrix, (..., column))
        cells[places] = round_categories(cells[places], schema.columns[column].rounding)
    return matrix


def _read_given_columns(X: Any, schema: Schema, new_values: NewValues) -> Matrix:
    """Return the matrix of the user's own columns, without the derived ones."""
    # A service that predicts row by row pays for this call each time.
    if type(X) is np.ndarray and schema.is_plain and X.dtype in _MATRIX_DTYPES and X.ndim == 2:
        n_rows, n_columns = X.shape
        if n_columns == schema.n_columns and 0 < n_rows <= MAX_ROWS and X.flags.aligned:
            return _noting_empty_columns(X, new_values)

    X = as_records(X, schema)
    if _has_no_rows(X):
        return _read_no_rows(X, schema)
    if not new_values.is_batch and (matrix := read_few_rows(X, schema, new_values.strays)) is not None:
        return matrix
    if is_records(X) and schema.names is None:
        raise TypeError(
            "X has its values by name, but the model was fitted on columns with no names. Pass a list of rows."
        )

    if is_on_gpu(X) or issparse(X):
        check_column_count(table_shape(X)[1], schema)
        if not schema.is_plain:
            position = next(position for position, column in enumerate(schema.columns) if not column.is_plain)
            raise ValueError(
                f"{schema.title(position)} held text, times or very large integers when the model "
                f"was fitted, which cannot be read from a {'sparse matrix' if issparse(X) else 'GPU array'}. "
                "Pass X as a table on the host."
            )
        if isinstance(X, Gapped) and schema.was_sparse:  # the fit took absent entries as zeros
            X = csr_array(X)
        return read_sparse(X, csr_array, None) if issparse(X) else with_shape(X)

    source = open_table(X)
    positions = align_columns(source, schema)
    if source.numbers is not None and schema.is_plain:
        matrix = as_exact_floats(slicing.take_columns(source.numbers, positions))
        if matrix is not None:
            return _noting_empty_columns(matrix, new_values)

    columns = [
        conform(read_series(source.column(place), schema.title(position)), schema, position, new_values.strays)
        for position, place in enumerate(positions)
    ]
    matrix = encode_columns(columns, schema)
    if new_values.is_worth_counting(len(matrix)):
        new_values.count(len(matrix), columns, matrix.T, [None] * len(columns), schema)
    return matrix


def _noting_empty_columns(matrix: np.ndarray, new_values: NewValues) -> np.ndarray:
    if new_values.is_worth_counting(len(matrix)):
        new_values.n_rows, new_values.empty_columns = len(matrix), list_empty_columns(matrix)
    return matrix


def _has_no_rows(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return not X
    shape: Any = getattr(X, "shape", ())
    return len(shape) == 2 and shape[0] == 0


def _read_no_rows(X: Any, schema: Schema) -> Matrix:
    """Return a matrix of no rows. The table's columns are still checked, if it has any."""
    n_columns = 0 if isinstance(X, list | tuple) else X.shape[1]
    if n_columns and not is_on_gpu(X) and not issparse(X) and (frame := open_frame(unwrap(X))) is not None:
        align_columns(frame, schema)
    elif n_columns or is_on_gpu(X):
        check_column_count(n_columns, schema)
    return X if is_on_gpu(X) else np.empty((0, schema.n_columns))
