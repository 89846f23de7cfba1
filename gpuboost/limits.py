"""The largest tables and targets that gpuboost takes."""

MAX_ROWS = 2**31 - 1  # row indices are int32
MAX_COLUMNS = 2**20
MAX_BIN = 2**16  # bins are at most uint16
MAX_CLASSES = 10_000
MAX_OUTPUTS = 10_000
MAX_BIN_SUMS = 2**28  # a column's bins times the classes, in a tree grown by impurity
MAX_LISTED_CATEGORIES = 2**26  # in `trees_table`, at 8 bytes each


def check_table_shape(shape: tuple[int, ...]) -> None:
    """Refuse a shape that is not two-dimensional, is empty, or is past a limit."""
    if len(shape) == 1:
        raise ValueError(
            f"X must be a 2D table, but got a 1D array of {shape[0]} values. Reshape your data with "
            "array.reshape(-1, 1) if it is one column, or array.reshape(1, -1) if it is one row."
        )
    if len(shape) != 2:
        raise ValueError(f"X must be a 2D table, but has shape {shape}.")
    n_rows, n_columns = shape
    if n_rows == 0:
        raise ValueError(f"X has 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if n_columns == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, more than the limit MAX_ROWS = {MAX_ROWS:,}.")
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns:,} columns, more than the limit MAX_COLUMNS = {MAX_COLUMNS:,}.")
