"""The largest tables, targets and parameters that gpuboost takes."""

from typing import Any

MAX_ROWS = 2**31 - 1  # row indices are int32
MAX_COLUMNS = 2**20
MAX_BIN = 2**16  # bins are at most uint16
MAX_CLASSES = 10_000
MAX_OUTPUTS = 10_000
MAX_BIN_SUMS = 2**28  # a column's bins times the classes, in a tree grown by impurity
MAX_LISTED_CATEGORIES = 2**26  # categories that `trees_table` lists, at 8 bytes each
MAX_ESTIMATORS = 10_000_000  # rounds, trees or members of a fit that cannot stop early
MAX_FOLDS = 10_000
MAX_CANDIDATES = 100_000  # candidates of a grid search
MAX_JOBS = 4096  # threads or processes


def check_limit(subject: str, size: int, unit: str, limit: str) -> None:
    """Refuse a size above a limit. `limit` is the name of one of the constants above, which the message gives."""
    if size > (most := globals()[limit]):
        amount = f"{size:,} {unit}".rstrip()
        raise ValueError(f"{subject} {amount}, more than the limit {limit} = {most:,}.")


def peek_shape(data: Any) -> tuple[int, ...]:
    """Return the first two sizes of an array or of nested sequences, without copying what may be a huge view."""
    if isinstance(data, list | tuple | range):
        return (len(data), *peek_shape(data[0])[:1]) if data else (0,)
    shape = getattr(data, "shape", None)
    return shape[:2] if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape) else ()


def check_sizes(argument: str, data: Any, width_limit: str = "MAX_OUTPUTS") -> None:
    """Refuse an argument with too many rows or columns, before it is converted."""
    for size, unit, limit in zip(peek_shape(data), ("rows", "columns"), ("MAX_ROWS", width_limit), strict=False):
        check_limit(f"{argument} has", size, unit, limit)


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
    check_limit("X has", n_rows, "rows", "MAX_ROWS")
    check_limit("X has", n_columns, "columns", "MAX_COLUMNS")
