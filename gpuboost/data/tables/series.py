"""One column of numpy, pandas, Polars or Arrow, read with that library's own bulk operations.

None of the three frame libraries is imported here: whoever holds their data has already imported them.
"""

from dataclasses import replace
from datetime import UTC
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow, is_pandas_series, is_polars_series

from gpuboost.data.schema import Kind
from gpuboost.data.tables.column import NANOSECONDS_PER_SECOND, Column
from gpuboost.data.tables.objects import read_distinct, read_objects
from gpuboost.data.zones import NO_NAME, ONLY_OFFSET, name_zone

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_series(data: Any) -> bool:
    return is_pandas_series(data) or is_polars_series(data) or _is_arrow(data)


def read_series(series: Any, title: str) -> Column:
    """Read a 1-D numpy array, or anything that `is_series` accepts. `title` is what an error calls it."""
    if isinstance(series, np.ndarray):
        column = _read_numpy(series, title)
    elif is_pandas_series(series):
        column = _read_pandas(series, title)
    elif is_polars_series(series):
        column = _read_polars(series, title)
    else:
        column = _read_arrow(series, title)
    return Column.empty(len(series)) if len(series) == 0 or column.is_all_missing() else column


def read_order(series: Any, title: str) -> Column | None:
    """Return all the categories of an ordered dtype, in their order, or None for any other dtype."""
    if is_pandas_series(series) and isinstance(series.dtype, get_pandas().CategoricalDtype):
        declared = get_pandas().Series(series.dtype.categories) if series.dtype.ordered else None
    elif is_pandas_series(series) and isinstance(series.dtype, get_pandas().ArrowDtype):
        return read_order(series.array.__arrow_array__(), title)
    elif is_polars_series(series):
        declared = getattr(series.dtype, "categories", None) if series.dtype == get_polars().Enum else None
    elif _is_arrow(series) and get_pyarrow().types.is_dictionary(series.type) and series.type.ordered:
        declared = (series.combine_chunks() if hasattr(series, "chunks") else series).dictionary
    else:
        declared = None
    return None if declared is None or len(declared) == 0 else read_series(declared, title)


def take_rows(series: Any, rows: np.ndarray | None) -> Any:
    """Return the given rows, or all for None, of anything that `read_series` reads, still in its own library."""
    if rows is None:
        return series
    if is_pandas_series(series):
        return series.iloc[rows]
    if _is_arrow(series):
        taken = _decoded_arrow(series).take(rows)
        return taken.dictionary_encode() if get_pyarrow().types.is_dictionary(series.type) else taken
    return series.rename("values")[rows] if is_polars_series(series) else series[rows]


def _is_arrow(data: Any) -> bool:
    pyarrow = get_pyarrow()
    return pyarrow is not None and isinstance(data, pyarrow.Array | pyarrow.ChunkedArray)


def _mask_or_none(mask: np.ndarray) -> np.ndarray | None:
    return mask if mask.any() else None


def _read_numpy(array: np.ndarray, title: str) -> Column:
    if isinstance(array, np.ma.MaskedArray):
        is_present = ~np.ma.getmaskarray(array)
        present = read_series(array.data[is_present], title)
        return present.take(np.where(is_present, np.cumsum(is_present) - 1, -1))
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind in "biuf":
        return Column("number", array)
    if array.dtype.kind in "mM":
        return _read_times(array)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {title} has dtype {array.dtype}.")
    return read_objects(array.tolist(), title)


def _read_times(array: np.ndarray, zone: str | None = None) -> Column:
    """Read durations or dates. Dates that have a `zone` are given in UTC."""
    unit, step = np.datetime_data(array.dtype)
    if unit not in _TICKS_PER_SECOND or step != 1:
        unit = "ns" if unit in ("ps", "fs", "as") else unit if unit in _TICKS_PER_SECOND else "s"
        array = array.astype(f"{array.dtype.kind}8[{unit}]")
    missing = np.isnat(array)
    ticks = np.where(missing, 0, array.view(np.int64))
    seconds, rest = np.divmod(ticks, _TICKS_PER_SECOND[unit])
    nanoseconds = rest * (NANOSECONDS_PER_SECOND // _TICKS_PER_SECOND[unit]) if rest.any() else None
    kind: Kind = "date" if array.dtype.kind == "M" else "duration"
    return Column(kind, seconds, _mask_or_none(missing), nanoseconds, zones=frozenset([zone or NO_NAME]))


def _read_pandas(series: Any, title: str) -> Column:
    pandas = get_pandas()
    dtype = series.dtype
    if isinstance(dtype, np.dtype | pandas.SparseDtype):
        return _read_numpy(np.asarray(series), title)
    if isinstance(dtype, pandas.CategoricalDtype):
        return _read_pandas_categories(series.array, title)
    if isinstance(dtype, pandas.StringDtype):
        positions, distinct = series.array.factorize()
        return read_distinct(distinct.to_numpy().tolist(), title).take(positions)
    if isinstance(dtype, pandas.ArrowDtype):
        return _read_arrow(series.array.__arrow_array__(), title)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        column = _read_times(series.dt.tz_convert(None).to_numpy(), "UTC" if dtype.tz == UTC else name_zone(dtype.tz))
        if ONLY_OFFSET not in column.zones:
            return column
        return replace(column, offsets=_read_times(series.dt.tz_localize(None).to_numpy()).values - column.values)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Column("number", values, _mask_or_none(series.isna().to_numpy()))
    return read_objects(series.tolist(), title)


def _read_pandas_categories(categorical: Any, title: str) -> Column:
    """Read a Categorical. Declared categories that do not occur are left out, so they cannot change the result."""
    codes = categorical.codes.astype(np.intp)
    occurs = np.zeros(len(categorical.categories) + 1, dtype=bool)  # the spare last entry takes the code -1
    occurs[codes] = True
    positions = np.cumsum(occurs) - 1
    positions[-1] = -1
    categories = read_series(get_pandas().Series(categorical.categories[occurs[:-1]]), title)
    return replace(categories.take(positions[codes]), has_category_dtype=True)


def _read_polars(series: Any, title: str) -> Column:
    polars = get_polars()
    series = series.rename("values")  # Polars would take a name such as "^x$" for a pattern
    dtype = series.dtype
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        text = series.cast(polars.String)
        distinct = text.unique().drop_nulls()
        positions = text.cast(polars.Enum(distinct)).to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
        column = read_distinct(distinct.to_list(), title).take(positions)
        return replace(column, has_category_dtype=dtype != polars.String)
    if dtype.is_float():
        return Column("number", series.to_numpy())
    if dtype == polars.Boolean or (dtype.is_integer() and "128" not in str(dtype)):  # numpy stops at 64 bits
        missing = series.is_null().to_numpy() if series.null_count() else None
        return Column("number", series.fill_null(strategy="zero").to_numpy(), missing)
    if dtype.is_temporal():
        times = series.cast(polars.Duration("ns")) if dtype == polars.Time else series
        return _read_times(times.to_numpy(), getattr(dtype, "time_zone", None))
    return read_objects(series.to_list(), title)


def _decoded_arrow(array: Any) -> Any:
    """Return the same values in a flat layout, which all of Arrow's kernels take. Each chunk has its own dictionary."""
    pyarrow = get_pyarrow()
    if pyarrow.types.is_dictionary(array.type):
        chunks = array.chunks if isinstance(array, pyarrow.ChunkedArray) else [array]
        return pyarrow.chunked_array([_decoded_arrow(chunk.dictionary).take(chunk.indices) for chunk in chunks])
    return array.cast(pyarrow.large_string()) if array.type == pyarrow.string_view() else array


def _read_arrow(array: Any, title: str) -> Column:
    pyarrow = get_pyarrow()
    types = pyarrow.types
    if len(array) == array.null_count:
        return Column.empty(len(array))
    if types.is_dictionary(array.type):
        return replace(_read_arrow(_decoded_arrow(array), title), has_category_dtype=True)
    array = _decoded_arrow(array)
    if isinstance(array, pyarrow.Array):
        array = pyarrow.chunked_array([array])
    if types.is_string(array.type) or types.is_large_string(array.type):
        encoded = array.dictionary_encode().combine_chunks()
        return read_distinct(encoded.dictionary.to_pylist(), title).take(encoded.indices.fill_null(-1).to_numpy())
    if types.is_floating(array.type):
        return Column("number", array.to_numpy())
    if types.is_integer(array.type) or types.is_boolean(array.type):
        missing = array.is_null().to_numpy() if array.null_count else None
        return Column("number", array.fill_null(False if types.is_boolean(array.type) else 0).to_numpy(), missing)
    if types.is_timestamp(array.type) or types.is_date(array.type) or types.is_duration(array.type):
        return _read_times(array.to_numpy(), getattr(array.type, "tz", None))
    return read_objects(array.to_pylist(), title)
