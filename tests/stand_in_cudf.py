"""As much of cuDF as gpuboost may call, written from cuDF 26.10's source. Any other method is an AttributeError.

Numbers lie in the memory of the `gpu` fixture. What cuDF would compute there is done by Arrow on a hidden copy, and
what it would send to the host is added to `bytes_downloaded`.
"""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_UNDER_NULLS = 77  # a null's value is undefined, and must never be read


class _Column:
    """`offset` is that of a slice of the rows. As in cuDF, it shifts the data's address but not the mask's bits."""

    def __init__(self, cudf, array, dtype, buffers=None, offset=0):
        self.cudf, self.array, self.dtype, self.offset = cudf, array, dtype, offset
        self.buffers = buffers or (self._upload() if dtype.kind in "biuf" else None)

    def _upload(self):
        values = self.array.fill_null(True if self.dtype.kind == "b" else _UNDER_NULLS).to_numpy(zero_copy_only=False)
        bits = np.packbits(self.array.is_valid().to_numpy(zero_copy_only=False), bitorder="little")
        return self.cudf.to_device(values), self.cudf.to_device(bits)

    def take(self, rows):
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self.array))
            if step == 1:
                return _Column(self.cudf, self.array[start:stop], self.dtype, self.buffers, self.offset + start)
        return _Column(self.cudf, self.array.take(np.arange(len(self.array))[rows]), self.dtype)

    def download(self):
        self.cudf.bytes_downloaded += self.array.nbytes
        return self.array


class _RowLabels:
    """The index of a frame or a series. A range takes no memory on the GPU."""

    def __init__(self, cudf, labels):
        self._cudf, self._labels, self.nlevels = cudf, labels, labels.nlevels

    def __len__(self):
        return len(self._labels)

    def equals(self, other):
        return isinstance(other, _RowLabels) and self._labels.equals(other._labels)

    def to_pandas(self):
        if not isinstance(self._labels, pd.RangeIndex):
            self._cudf.bytes_downloaded += self._labels.nbytes
        return self._labels


class _Frame:
    _index = None  # only `from_pandas` gives other labels than 0, 1, 2, ...

    @property
    def index(self):
        return _RowLabels(None, pd.RangeIndex(len(self))) if self._index is None else self._index

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")

    def __len__(self):
        return self.shape[0]


class _SingleColumn(_Frame):
    def __init__(self, column):
        self._column, self.dtype, self.shape = column, column.dtype, (len(column.array),)

    def __iter__(self):
        raise TypeError(f"{type(self).__name__} object is not iterable")

    @property
    def __cuda_array_interface__(self):
        column = self._column
        if column.buffers is None:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '__cuda_array_interface__'")
        if not len(self):
            raise ValueError("__cuda_array_interface__ not supported for columns with no data buffer")
        values, bits = column.buffers
        address = values.__cuda_array_interface__["data"][0] + column.offset * values.dtype.itemsize
        interface = {"shape": self.shape, "strides": (values.dtype.itemsize,), "typestr": values.dtype.str}
        return (
            interface | {"data": (address, False), "version": 3} | ({"mask": bits} if column.array.null_count else {})
        )

    def to_arrow(self):
        return self._column.download()


class Index(_SingleColumn):
    pass


class Series(_SingleColumn):
    def isna(self):
        flags = self._column.array.is_null(nan_is_null=True)
        return Series(_Column(self._column.cudf, flags, np.dtype(bool)))

    def factorize(self):
        """A category dtype keeps all that it declares. NaN is a value, and only a null gets the code -1."""
        cudf, array = self._column.cudf, self._column.array
        keys = array.indices if pa.types.is_dictionary(array.type) else array
        encoded = pc.dictionary_encode(keys)
        codes = encoded.indices.fill_null(-1).to_numpy()
        first_rows = np.unique(codes, return_index=True)[1][int(keys.null_count > 0) :]
        narrowest = np.min_scalar_type(-len(first_rows) - 1)
        cudf.n_factorised += 1
        return (
            cudf.to_device(codes.astype(narrowest if cudf.has_narrow_codes else np.int64)),
            Index(self._column.take(first_rows)),
        )


class DataFrame(_Frame):
    def __init__(self, labels, columns, n_rows):
        self.columns, self._columns, self.shape = labels, columns, (n_rows, len(columns))

    @property
    def columns(self):
        return self._labels

    @columns.setter
    def columns(self, labels):
        if not pd.Index(labels).is_unique:
            raise ValueError("Duplicate column names are not allowed")
        self._labels = pd.Index(labels)

    @property
    def dtypes(self):
        return pd.Series([column.dtype for column in self._columns], self.columns, object)

    @property
    def iloc(self):
        return _Indexer(self)

    def __getitem__(self, labels):
        positions = self.columns.get_indexer(labels) if isinstance(labels, list) else self.columns.get_loc(labels)
        return self.iloc[:, positions]

    def copy(self, deep=True):
        columns = [column.take(np.arange(len(self))) if deep else column for column in self._columns]
        return DataFrame(self.columns, columns, len(self))

    def to_arrow(self, preserve_index=None):
        assert preserve_index is False, "cuDF would add an index that is not a range as a column"
        return pa.table([column.download() for column in self._columns], list(map(str, self.columns)))


class _Indexer:
    def __init__(self, frame):
        self._frame = frame

    def __getitem__(self, key):
        frame, (rows, positions) = self._frame, key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(positions, int):
            return Series(frame._columns[positions].take(rows))
        columns = [frame._columns[each].take(rows) for each in np.arange(frame.shape[1])[positions]]
        return DataFrame(frame.columns[positions], columns, len(np.arange(len(frame))[rows]))


class _StandIn(ModuleType):
    __version__ = "26.10.00"
    DataFrame, Series, Index = DataFrame, Series, Index

    def __init__(self, to_device):
        super().__init__("cudf")
        self.to_device = to_device
        self.bytes_downloaded = self.n_factorised = 0
        self.has_narrow_codes = False  # as `factorize` gave them in 24.10

    def from_pandas(self, data, nan_as_null=True):
        converted = self._convert(data, nan_as_null)
        converted._index = _RowLabels(self, data.index)
        return converted

    def _convert(self, data, nan_as_null):
        if isinstance(data, pd.DataFrame):
            columns = [self._convert(data.iloc[:, each], nan_as_null)._column for each in range(data.shape[1])]
            return DataFrame(data.columns, columns, len(data))
        array = pa.array(data, from_pandas=nan_as_null or data.dtype.kind != "f")
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if data.dtype == object:  # cuDF holds no Python objects
            array = array.cast(pa.string()) if pa.types.is_null(array.type) else array
            return Series(_Column(self, array, pd.ArrowDtype(array.type)))
        return Series(_Column(self, array, data.dtype))

    def accelerate(self, data):
        """Return pandas' frame or series as cudf.pandas would hold it."""
        proxy = _ProxyFrame(data) if isinstance(data, pd.DataFrame) else _ProxySeries(data)
        object.__setattr__(proxy, "_fast", SimpleNamespace(get=lambda: self.from_pandas(data)))
        return proxy


class _ProxyFrame(pd.DataFrame):
    """It passes for pandas' class and not for cuDF's."""

    def as_gpu_object(self):
        return self._fast.get()


class _ProxySeries(pd.Series):
    @property
    def __cuda_array_interface__(self):
        return self._fast.get().__cuda_array_interface__


@contextmanager
def stand_in_cudf(to_device):
    """Put the stand-in where gpuboost and narwhals look for cuDF."""
    cudf = _StandIn(to_device)
    earlier = sys.modules.get("cudf")
    sys.modules["cudf"] = cudf
    try:
        yield cudf
    finally:
        del sys.modules["cudf"]
        sys.modules.update({} if earlier is None else {"cudf": earlier})
