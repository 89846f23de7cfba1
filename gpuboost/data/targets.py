"""Reading `y`, `sample_weight` and `groups` from host data. Every array returned is new, never the caller's."""

import math
import numbers
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.numbering import number_whole_numbers
from gpuboost.data.sums import times_power_of_two
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.encoding import encode_column, learn_column
from gpuboost.data.tables.number_text import is_plain_number
from gpuboost.data.tables.series import is_series, read_series, take_rows
from gpuboost.data.tables.sources import as_array, open_frame, unwrap
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, int64
from gpuboost.limits import MAX_CLASSES, check_limit
from gpuboost.warning import warn

# With more numeric labels than this, if most occur only once, they are taken for measurements such as prices.
_MOST_CLASSES_UNQUESTIONED = 100
_MAX_WEIGHT_EXPONENT = 256  # keeps the sum of all weights, times a squared target, finite


class CategoryLabels(np.ndarray):
    """A view that marks labels as having had a category dtype, which numpy lacks."""


def has_category_dtype(y: Any) -> bool:
    """Whether y, or any of its columns, has a category dtype."""
    y = unwrap(y)
    if (frame := open_frame(y)) is not None:
        return any(has_category_dtype(frame.column(position)) for position in range(frame.shape[1]))
    return _read_with_gaps(y, "y").has_category_dtype if is_series(y) else _is_array_of_categories(y)


def _is_array_of_categories(y: Any) -> bool:
    return isinstance(y, CategoryLabels) or ((pandas := get_pandas()) is not None and isinstance(y, pandas.Categorical))


def read_numeric_target(y: Any, n_rows: int) -> np.ndarray:
    """Return a regression target as finite float64 values: [row], or [row][output] if it has several columns."""
    if columns := several_columns(y):
        series = (_one_column(each, n_rows, "y") for each in columns)
        return np.column_stack([_read_finite(each, f"Column {place} of y") for place, each in enumerate(series)])
    return _read_finite(_one_column(y, n_rows, "y"), "y")


def read_named_numbers(data: Any, n_rows: int, name: str) -> np.ndarray:
    """Return a column of numbers as float64, with NaN for a missing value. Infinity is allowed."""
    column = _read_with_gaps(_one_column(data, n_rows, name), name)
    return np.where(column.missing_rows(), np.nan, np.nan if column.kind == "empty" else _numbers(column, name))


def read_class_column(
    y: Any, n_rows: int, kept_rows: np.ndarray | None = None, known: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, which are `known` or else those of the kept rows sorted, and each kept row's int32 code."""
    found, codes, may_be_measurements = _find_labels(y, n_rows, kept_rows)
    if known is None:
        if may_be_measurements:
            _refuse_measurements(len(found), codes)
        return found, codes
    positions = {label: position for position, label in enumerate(known.tolist())}
    if unknown := [label for label in found.tolist() if label not in positions]:
        raise ValueError(f"y holds {unknown[0]!r}, which is not among the classes that the model is trained on.")
    return known, np.array([positions[label] for label in found.tolist()], np.int32)[codes]


def abridge_labels(y: Any, n_rows: int, kept_rows: np.ndarray | None) -> np.ndarray:
    """Return each class of a part of y once or twice. Joined, such parts have the classes and errors of all of y."""
    found, codes, may_be_measurements = _find_labels(y, n_rows, kept_rows)
    return found.repeat(np.bincount(codes).clip(max=2) if may_be_measurements else 2)


def join_labels(parts: Collection[np.ndarray]) -> np.ndarray:
    """Concatenate the parts. Numbers beside text stay numbers, which numpy would turn into text."""
    is_mixed = len({part.dtype.kind in "SU" for part in parts}) > 1
    return np.concatenate(list(parts), dtype=object if is_mixed else None)


def _find_labels(y: Any, n_rows: int, kept_rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the classes, each kept row's code, and whether the labels are numbers with no category dtype."""
    series = _one_column(y, n_rows, "y")
    column = _read(series, "y")
    if kept_rows is not None:
        series = take_rows(series, kept_rows)
        column = _read(series, "y")
    if column.kind == "mixed":
        raise ValueError("Unknown label type: y mixes text and numbers. Convert the labels to one kind.")

    if column.kind == "number":
        _refuse_fractions(column.values, kept_rows)
        return *_number_classes(column.values), not (column.has_category_dtype or _is_array_of_categories(y))

    distinct, codes = _number_classes(encode_column(column, learn_column(column, is_named_categorical=True)))
    # Taking a row of each class from the caller's data keeps its type: str, bytes, a date, an enum member.
    example_rows = np.empty(len(distinct), dtype=np.intp)
    example_rows[codes] = np.arange(len(codes))
    classes = np.asarray(take_rows(series, example_rows))
    return (np.array(classes.tolist()) if isinstance(y, list | tuple) else classes), codes, False


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return the weights as float64, or None if all are 1. If the positive ones average below 1, scale them up to 1."""
    return None if sample_weight is None else scale_weights(read_given_weights(sample_weight, n_rows), ALONE)


def read_given_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if isinstance(sample_weight, numbers.Real) or getattr(sample_weight, "shape", None) == ():
        sample_weight = np.full(n_rows, sample_weight)
    weights = _read_finite(_one_column(sample_weight, n_rows, "sample_weight"), "sample_weight")
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise ValueError(f"sample_weight must not be negative, but is {weights[row]} at row {row}.")
    return weights


def scale_weights(weights: np.ndarray, row_partition: RowPartition) -> np.ndarray | None:
    least, greatest = row_partition.extremes(weights)
    if greatest == 0:
        raise ValueError("sample_weight is zero for every row. At least one weight must be positive.")
    if (reduction := find_weight_reduction(greatest)) < 1:
        return np.maximum(weights * reduction, (weights > 0) * sys.float_info.min)
    if least < 1:
        weights = _raise_mean_to_one(weights, greatest, row_partition)
    return None if row_partition.extremes(weights) == (1, 1) else weights


def find_weight_reduction(*factors: float) -> float:
    """Return the power of two that keeps the product of these factors far from overflow. It is usually 1."""
    return math.ldexp(1.0, min(_MAX_WEIGHT_EXPONENT - sum(math.frexp(factor)[1] for factor in factors), 0))


def _raise_mean_to_one(weights: np.ndarray, greatest: float, row_partition: RowPartition) -> np.ndarray:
    """Scale positive weights that average below 1 up to a mean of 1. An integer sum ignores the rows' order."""
    exponent = math.frexp(greatest)[1]
    scaled = times_power_of_two(weights, -exponent)
    high, low = _sum_in_halves(scaled)
    total = sum(row_partition.gather((high << 31) + low))
    scaled_mean = total / (sum(row_partition.gather(int(np.count_nonzero(weights)))) << 62)
    return np.divide(scaled, scaled_mean, out=scaled) if math.ldexp(scaled_mean, exponent) < 1 else weights


@entry_point
def _sum_in_halves(fractions: Float64Array) -> tuple[int, int]:
    high = low = 0
    for row in range(len(fractions)):
        steps = int64(fractions[row] * 2.0**62)
        high, low = high + (steps >> 31), low + (steps & 0x7FFFFFFF)
    return high, low


def number_groups(groups: Any, n_rows: int, kept_rows: np.ndarray | None, name: str = "groups") -> np.ndarray:
    """Return each kept row's group, numbered by first appearance, so that the groups' names cannot matter."""
    if (shape := np.shape(groups))[:1] != (n_rows,):
        raise ValueError(f"{name} must have an entry for each of X's {n_rows} rows, but has shape {shape}.")
    keys = np.zeros(n_rows if kept_rows is None else len(kept_rows), np.int64)
    for each in several_columns(groups) or [np.reshape(groups, -1) if shape[1:] == (1,) else groups]:
        column = _read(_one_column(each, n_rows, name), name)
        ranks = encode_column(column, learn_column(column, is_named_categorical=True))
        codes = np.unique_inverse(ranks if kept_rows is None else ranks[kept_rows]).inverse_indices
        distinct = np.unique_all(keys * n_rows + codes)
        keys = np.argsort(np.argsort(distinct.indices))[distinct.inverse_indices]
    return keys


def several_columns(y: Any) -> list[Any]:
    y = unwrap(y)
    if y is None or issparse(y) or is_series(y):
        return []
    frame = open_frame(y)
    table = y if isinstance(y, CategoryLabels) else as_array(y) if frame is None else frame
    if len(table.shape) != 2 or table.shape[1] < 2:
        return []
    check_limit("y has", table.shape[1], "columns", "MAX_OUTPUTS")
    return list(table.T) if isinstance(table, np.ndarray) else list(map(table.column, range(table.shape[1])))


def _one_column(data: Any, n_rows: int, argument: str) -> Any:
    """Check the shape of `data`, and return it as something that `read_series` reads."""
    if data is None and argument == "y":
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(data):
        raise ValueError(f"{argument} is sparse, and sparse input is not supported. Pass a dense array.")
    data = unwrap(data)
    shape: tuple[int, ...]
    if is_series(data):
        shape = (len(data),)
        series = data
    elif (frame := open_frame(data)) is not None:
        shape = frame.shape
        series = frame.column(0) if frame.shape[1] else None
    else:
        array = as_array(data)
        shape = array.shape
        series = array.reshape(-1)
    if argument == "y" and shape[1:] == (1,):
        warn(
            "A column-vector y was passed when a 1d array was expected. Change the shape of y to (n_samples,), "
            "for example with ravel().",
            DataConversionWarning,
        )
    elif len(shape) != 1:
        given = f"has shape {shape}" if shape else f"is a {type(data).__name__}"
        raise ValueError(f"{argument} should be a 1d array with a value for each row, but {given}.")
    if shape[0] != n_rows:
        raise ValueError(
            f"X and {argument} have inconsistent numbers of samples: X has {n_rows} rows, {argument} has {shape[0]}."
        )
    return series


def _read_with_gaps(series: Any, argument: str) -> Column:
    try:
        return read_series(series, argument)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _read(series: Any, argument: str) -> Column:
    column = _read_with_gaps(series, argument)
    missing = column.missing_rows()
    if missing.any():
        raise ValueError(f"Input {argument} contains NaN or a missing value, first at row {np.argmax(missing)}.")
    return column


def _numbers(column: Column, argument: str) -> np.ndarray:
    if column.categories:
        row = int(np.argmin(np.array([is_plain_number(category) for category in column.categories])[column.values]))
        text = column.categories[column.values[row]]
        raise ValueError(f"{argument} must hold numbers, but holds text, such as {text!r} at row {row}.")
    if column.kind != "number":
        raise ValueError(f"{argument} must hold numbers, but holds {column.kind}s. Convert them to a unit of your own.")
    return column.values.astype(np.float64)


def _read_finite(series: Any, argument: str) -> np.ndarray:
    values = _numbers(_read(series, argument), argument)
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise ValueError(f"Input {argument} contains infinity, first at row {np.argmax(is_infinite)}.")
    return values


def _refuse_fractions(labels: np.ndarray, kept_rows: np.ndarray | None) -> None:
    if labels.dtype.kind != "f":
        return
    is_no_class = (labels != np.floor(labels)) | np.isinf(labels)
    if is_no_class.any():
        position = int(np.argmax(is_no_class))
        row = position if kept_rows is None else kept_rows[position]
        if np.isinf(labels[position]):
            raise ValueError(f"Input y contains infinity, first at row {row}.")
        raise ValueError(
            f"Unknown label type: continuous. y is {labels[position]} at row {row}, but a classifier needs classes. "
            "Use a regressor, or pass the labels as text."
        )


def _number_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = number_whole_numbers(labels)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, more than the limit MAX_CLASSES = {MAX_CLASSES:,}. "
            "If it is a continuous target, use a regressor."
        )
    return classes, codes


def _refuse_measurements(n_classes: int, codes: np.ndarray) -> None:
    if n_classes <= _MOST_CLASSES_UNQUESTIONED:
        return
    n_single = np.count_nonzero(np.bincount(codes) == 1)
    if 2 * n_single > n_classes:
        raise ValueError(
            f"Unknown label type: continuous. y has {n_classes:,} distinct numbers, of which {n_single:,} occur "
            "only once. Use a regressor, or pass the labels as text or categories if they are classes."
        )
