"""From a user's table to a matrix of floats, at the fit and at every prediction after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse

from gpuboost.backends.cuda.columns import ColumnReader
from gpuboost.backends.gapped import GAPPED_LAYOUTS, Gapped
from gpuboost.backends.opening import open_backend
from gpuboost.data.schema import ColumnSchema, Schema, column_title
from gpuboost.data.tables.calendar import list_varying_parts, see_parts
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.cudf_frames import CudfFrame
from gpuboost.data.tables.deriving import add_derived
from gpuboost.data.tables.digests import (
    Digest,
    digest_distinct,
    digest_for_fit,
    digest_for_schema,
    encode_digests,
    list_gpu_columns,
    try_in_place,
)
from gpuboost.data.tables.encoding import (
    FLOAT32_INTEGERS,
    FLOAT64_INTEGERS,
    conform,
    encode_column,
    fits_float32,
    learn_column,
    learn_order,
)
from gpuboost.data.tables.few_rows import as_records, read_few_rows
from gpuboost.data.tables.misread_text import warn_if_misread
from gpuboost.data.tables.names import align_columns, categorical_mask, check_column_count, names_of, read_directions
from gpuboost.data.tables.placement import device_of, host_matrix, is_on_gpu, with_shape
from gpuboost.data.tables.rounding import round_categories
from gpuboost.data.tables.series import read_order, read_series, take_rows
from gpuboost.data.tables.sources import Source, is_records, open_frame, open_once, open_table, table_shape, unwrap
from gpuboost.data.tables.sparse import check_sparse
from gpuboost.data.tables.time_text import as_times
from gpuboost.data.tables.unseen import (
    IN_PREDICTION,
    Tolerance,
    allow_for_forgetting,
    is_sizeable,
    warn_of_empty_columns,
    warn_of_unseen,
)
from gpuboost.limits import MAX_ROWS

# A 2-D, aligned, native float32 or float64 numpy array of any strides, the caller's CUDA array, the ColumnTable of a
# cuDF frame, or a sparse array with sorted, distinct indices. NaN is missing. It may be the caller's memory, and
# read-only: never write to it.
Matrix: TypeAlias = Any

_MATRIX_DTYPES = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
_ROWS_PER_SCAN = 4096


def count_rows(X: Any) -> int:
    """The number of rows of a table, whose values are not read."""
    return table_shape(X)[0]


def learn_table(
    X: Any,
    categorical_features: Any = None,
    kept_rows: np.ndarray | None = None,
    monotone_constraints: Any = None,
    derives_calendar: bool = True,
) -> tuple[Schema, Matrix]:
    """Learn the schema of a training table, and return it with the table's matrix.

    `categorical_features` marks columns as categorical beyond those whose dtype says so. `kept_rows` are the
    sorted indices of the rows to use. A matrix on a GPU comes back whole, whatever `kept_rows` says.
    """
    X = open_once(X)
    if is_on_gpu(X) or issparse(X):
        schema = _schema_of_numbers(None, categorical_mask(categorical_features, None, table_shape(X)[1]), [])
        if issparse(X):
            return replace(schema, was_sparse=not isinstance(X, Gapped)), _read_sparse(X, csc_array, kept_rows)
        return schema, with_shape(X)

    source = open_table(X)
    names = names_of(source)
    named_categorical = categorical_mask(categorical_features, names, source.shape[1])
    if kept_rows is not None and len(kept_rows) == 0:
        raise ValueError("X has no rows left once those of weight zero are dropped.")
    if source.numbers is not None:
        matrix = _exact_floats(source.numbers if kept_rows is None else source.numbers[kept_rows])
        if matrix is not None:
            integer_type = source.numbers.dtype.name if source.numbers.dtype.kind in "iu" else None
            return _schema_of_numbers(names, named_categorical, _empty_columns(matrix), integer_type), matrix

    def learn_in_place(reader: ColumnReader) -> tuple[Schema, Matrix]:
        digests = digest_for_fit(X, reader)
        digested = replace(source, column=lambda position: digests[position].values)
        counts = [digest.counts for digest in digests]
        schema, columns = _learn_columns(
            digested, None, counts, named_categorical, monotone_constraints, derives_calendar
        )
        return schema, reader.join(list_gpu_columns(digests, columns, encode_digests(columns, schema), schema))

    if isinstance(X, CudfFrame) and (learned := try_in_place(X, 0, kept_rows, learn_in_place)) is not None:
        return learned
    schema, columns = _learn_columns(source, kept_rows, None, named_categorical, monotone_constraints, derives_calendar)
    matrix = _assemble(columns, schema)
    return schema, add_derived(matrix, schema, columns.__getitem__) if schema.derived else matrix


def _learn_columns(
    source: Source,
    kept_rows: np.ndarray | None,
    counts: list[np.ndarray | None] | None,
    named_categorical: list[bool],
    monotone_constraints: Any,
    derives_calendar: bool,
) -> tuple[Schema, list[Column]]:
    """`counts` is for a source of digests, and has the number of rows of each of their values."""
    names = names_of(source)
    columns, learned, derived = [], [], []
    ranked = learn_ranked_columns(source, names, range(source.shape[1]), monotone_constraints)
    for position, is_named in enumerate(named_categorical):
        title = column_title(names, position)
        series = source.column(position)
        column = read_series(series if kept_rows is None else take_rows(series, kept_rows), title)
        was_text = column.kind == "text"
        if not is_named and not column.has_category_dtype:
            column = as_times(column)
        if column.categories and not is_named and position not in ranked:
            warn_if_misread(column, title, None if counts is None else counts[position])
        columns.append(column)
        learned.append(ranked.get(position) or learn_column(column, is_named))
        if was_text and column.kind != "text":
            learned[-1] = replace(learned[-1], was_text=True)
        if derives_calendar and column.kind == "date" and not learned[-1].is_categorical:
            derived += list_varying_parts(position, see_parts(column))
    return Schema(tuple(learned), names, tuple(derived)), columns


def learn_ranked_columns(
    source: Source, names: tuple[str, ...] | None, positions: Sequence[int], monotone_constraints: Any
) -> dict[int, ColumnSchema]:
    """The ordered categories that must be monotone, and so are read as their ranks. `positions` are in `source`."""
    constrained = np.flatnonzero(read_directions(monotone_constraints, names, len(positions))).tolist()
    orders = {each: read_order(source.column(positions[each]), column_title(names, each)) for each in constrained}
    return {column: learn_order(order) for column, order in orders.items() if order is not None}


def read_table(X: Any, schema: Schema, tolerance: Tolerance = IN_PREDICTION) -> Matrix:
    """The matrix of a table that has the columns of `schema`. `tolerance` is for unseen categories."""
    X = open_once(X)
    if isinstance(X, CudfFrame) and X.shape[0] and _reads_column_by_column(schema):
        positions = align_columns(open_table(X), schema)
        matrix = try_in_place(X, positions[0], None, partial(_read_in_place, X, positions, schema, tolerance))
        if matrix is not None:
            return matrix
    return read_without_digests(X, schema, tolerance)


def _reads_column_by_column(schema: Schema) -> bool:
    """Whether each column of the matrix follows from one column of the table, and keeps its missing values."""
    return not schema.zero_filled and all(len(each.sources) == 1 for each in schema.derived)


def _read_in_place(
    frame: CudfFrame, positions: list[int], schema: Schema, tolerance: Tolerance, reader: ColumnReader
) -> Matrix | None:
    digests = digest_for_schema(frame, reader, positions, schema)
    conformed = (_conform_digest(digest, schema, position) for position, digest in enumerate(digests))
    columns = [column for column in conformed if column is not None]
    if len(columns) < len(digests):
        return None
    encoded = encode_digests(columns, schema)
    if is_sizeable(frame.shape[0]):
        _warn_of_new_values(columns, encoded.__getitem__, [digest.counts for digest in digests], schema, tolerance)
    return reader.join(list_gpu_columns(digests, columns, encoded, schema))


def _conform_digest(digest: Digest, schema: Schema, position: int) -> Column | None:
    """Return None if the column must be refused. Reading all of it on the host then does so, and names the row."""
    title = schema.title(position)
    try:
        return conform(read_series(digest.values, title), schema.columns[position], title)
    except ValueError:
        return None


def read_without_digests(X: Any, schema: Schema, tolerance: Tolerance = IN_PREDICTION) -> Matrix:
    """Like `read_table`, but a cuDF frame is downloaded, and gives a numpy matrix as other frames do."""
    matrix = _read_columns(X, schema, tolerance)
    if not (schema.derived or schema.rounded_columns or schema.was_sparse):
        return matrix
    if (index := device_of(matrix)) is not None:
        with open_backend(f"cuda:{index}", None) as backend:
            return backend.to_device(np.ascontiguousarray(read_table(host_matrix(matrix, None), schema)))
    if not matrix.shape[0]:
        return np.empty((0, schema.width))
    matrix = _round_categories(_fill_zeros(matrix, schema), schema)
    if not schema.derived:
        return matrix
    return add_derived(matrix.toarray() if issparse(matrix) else matrix, schema, partial(read_column, X, schema))


def read_column(X: Any, schema: Schema, position: int, kept_rows: np.ndarray | None = None) -> Column:
    """One of the schema's columns from a dense table on the host, before it becomes numbers."""
    source, title = open_table(as_records(X, schema)), schema.title(position)
    series = source.column(align_columns(source, schema)[position])
    series = series if kept_rows is None else take_rows(series, kept_rows)
    return conform(read_series(series, title), schema.columns[position], title)


def read_distinct_values(X: Any, schema: Schema, position: int, kept_rows: np.ndarray | None) -> Column:
    """Like `read_column`, but the values may come in any order and without their repeats."""
    X = open_once(X)
    if isinstance(X, CudfFrame):
        place = align_columns(open_table(X), schema)[position]
        digest = try_in_place(X, place, kept_rows, lambda reader: digest_distinct(X, reader, place))
        if digest is not None and (column := _conform_digest(digest, schema, position)) is not None:
            return column
    return read_column(X, schema, position, kept_rows)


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


def _read_columns(X: Any, schema: Schema, tolerance: Tolerance) -> Matrix:
    """The user's own."""
    # A service that predicts row by row pays for this call each time.
    if type(X) is np.ndarray and schema.is_plain and X.dtype in _MATRIX_DTYPES and X.ndim == 2:
        n_rows, n_columns = X.shape
        if n_columns == schema.n_columns and 0 < n_rows <= MAX_ROWS and X.flags.aligned:
            return _noting_empty_columns(X, schema)

    X = as_records(X, schema)
    if _has_no_rows(X):
        return _read_no_rows(X, schema)
    if (matrix := read_few_rows(X, schema)) is not None:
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
                f"{column_title(schema.names, position)} held text, times or very large integers when the model "
                f"was fitted, which cannot be read from a {'sparse matrix' if issparse(X) else 'GPU array'}. "
                "Pass X as a table on the host."
            )
        if isinstance(X, Gapped) and schema.was_sparse:  # the fit took absent entries as zeros
            X = csr_array(X)
        return _read_sparse(X, csr_array, None) if issparse(X) else with_shape(X)

    source = open_table(X)
    positions = align_columns(source, schema)
    if source.numbers is not None and schema.is_plain:
        is_in_order = positions == list(range(source.shape[1]))
        matrix = _exact_floats(source.numbers if is_in_order else source.numbers[:, positions])
        if matrix is not None:
            return _noting_empty_columns(matrix, schema)

    columns = []
    for position, learned in enumerate(schema.columns):
        title = column_title(schema.names, position)
        columns.append(conform(read_series(source.column(positions[position]), title), learned, title))
    matrix = _assemble(columns, schema)
    if is_sizeable(len(matrix)):
        _warn_of_new_values(columns, matrix.T.__getitem__, [None] * len(columns), schema, tolerance)
    return matrix


def _warn_of_new_values(
    columns: list[Column],
    read_encoded: Callable[[int], np.ndarray],
    counts: list[np.ndarray | None],
    schema: Schema,
    tolerance: Tolerance,
) -> None:
    """Warn of empty columns and unseen categories. A digest has `counts`: the number of rows of each of its values."""
    warn_of_empty_columns(schema, (position for position, column in enumerate(columns) if column.kind == "empty"))
    for position, (column, learned, sizes) in enumerate(zip(columns, schema.columns, counts, strict=True)):
        if learned.categories is not None and (is_unseen := np.isnan(read_encoded(position))).any():
            is_present, own = ~column.missing_rows(), allow_for_forgetting(tolerance, learned)
            title, sizes = schema.title(position), None if sizes is None else sizes[is_present]
            warn_of_unseen(title, column.values[is_present], is_unseen[is_present], own, column.categories, sizes)


def _noting_empty_columns(matrix: np.ndarray, schema: Schema) -> np.ndarray:
    if is_sizeable(len(matrix)) and np.isnan(matrix[0]).any():
        warn_of_empty_columns(schema, _empty_columns(matrix))
    return matrix


def _has_no_rows(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return not X
    shape: Any = getattr(X, "shape", ())
    return len(shape) == 2 and shape[0] == 0


def _read_no_rows(X: Any, schema: Schema) -> Matrix:
    """Its columns are still checked, if it has any."""
    n_columns = 0 if isinstance(X, list | tuple) else X.shape[1]
    if n_columns and not is_on_gpu(X) and not issparse(X) and (frame := open_frame(unwrap(X))) is not None:
        align_columns(frame, schema)
    elif n_columns or is_on_gpu(X):
        check_column_count(n_columns, schema)
    return X if is_on_gpu(X) else np.empty((0, schema.n_columns))


def _read_sparse(X: Any, layout: type, kept_rows: np.ndarray | None) -> Matrix:
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
    matrix = (GAPPED_LAYOUTS[layout] if isinstance(X, Gapped) else layout)(check_sparse(X))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix = matrix.astype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64, copy=False)
    return matrix if kept_rows is None else matrix[kept_rows].sorted_indices()


def _exact_floats(numbers: np.ndarray) -> np.ndarray | None:
    """An array of one real dtype as a matrix, or None if its integers need an origin for each column."""
    if numbers.dtype.kind == "f":
        return np.require(numbers, np.float32 if numbers.itemsize <= 4 else np.float64, "A")
    largest = 0 if numbers.itemsize <= 2 else max(-int(numbers.min()), int(numbers.max()))
    if largest >= FLOAT64_INTEGERS:
        return None
    return numbers.astype(np.float32 if largest < FLOAT32_INTEGERS else np.float64)


def _empty_columns(matrix: np.ndarray) -> list[int]:
    """The columns that are all NaN. The first rows rule out nearly every other."""
    candidates = np.flatnonzero(np.isnan(matrix[0]))
    for start in range(0, len(matrix), _ROWS_PER_SCAN):
        if len(candidates) == 0:
            break
        candidates = candidates[np.isnan(matrix[start : start + _ROWS_PER_SCAN, candidates]).all(axis=0)]
    return candidates.tolist()


def _schema_of_numbers(
    names: tuple[str, ...] | None, is_categorical: list[bool], empty_columns: list[int], integer_type: str | None = None
) -> Schema:
    ordered, categorical = ColumnSchema("number"), ColumnSchema("number", True, integer_type=integer_type)
    columns = [categorical if flag else ordered for flag in is_categorical]
    for position in empty_columns:
        columns[position] = ColumnSchema("empty", is_categorical[position])
    return Schema(tuple(columns), names)


def _assemble(columns: list[Column], schema: Schema) -> np.ndarray:
    dtype = np.float32 if all(map(fits_float32, columns, schema.columns)) else np.float64
    matrix = np.empty((len(columns[0].values), len(columns)), dtype=dtype, order="F")
    for position, (column, learned) in enumerate(zip(columns, schema.columns, strict=True)):
        encode_column(column, learned, matrix[:, position])
    return matrix
