"""A table binned once, for many fits."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import choose_device
from gpuboost.backends.cpu.sparse_binning import SparseBinner
from gpuboost.backends.fallback import run_or_restart
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts
from gpuboost.collective import ALONE
from gpuboost.data.batch_schema import settle_schema, survey_batch
from gpuboost.data.batches import Batches, bin_batches, cut_and_bin
from gpuboost.data.binning import bin_matrix, code_levels
from gpuboost.data.placement import device_of, is_on_gpu, with_shape
from gpuboost.data.schema import Schema
from gpuboost.data.table import Matrix, count_rows, learn_table, read_table
from gpuboost.data.targets import read_weights
from gpuboost.limits import check_table_shape
from gpuboost.parameters.ranges import check_parameters


def on_host(data: Any) -> Any:
    """A target or weights that are on a GPU as a numpy array; anything else as it is."""
    index = device_of(data)
    if index is None:
        return data
    with open_backend(f"cuda:{index}", None) as backend:
        return backend.to_host(data)


class WeightedRows(NamedTuple):
    """The rows of a table that take part in a fit: those of positive weight."""

    kept: np.ndarray | None  # ascending; None if that is all of them
    weights: np.ndarray | None  # of the kept rows; None if all are one


def read_weighted_rows(sample_weight: Any, n_rows: int) -> WeightedRows:
    weights = read_weights(on_host(sample_weight), n_rows)
    if weights is None or weights.all():
        return WeightedRows(None, weights)
    kept = np.flatnonzero(weights)
    weights = weights[kept]
    return WeightedRows(kept, None if (weights == 1).all() else weights)


def host_matrix(device_matrix: Matrix, kept_rows: np.ndarray | None) -> np.ndarray:
    """The values that a GPU would read, so large integers are rounded and get no origin."""
    numbers = on_host(device_matrix)
    numbers = numbers if kept_rows is None else numbers[kept_rows]
    return numbers.astype(np.promote_types(numbers.dtype, np.float32), copy=False)


def read_batch(X: Any) -> Any:
    """On the host, or None if it has no rows."""
    if issparse(X):
        raise TypeError("A batch or partition of X cannot be sparse. Pass one sparse matrix to fit.")
    X = with_shape(X)
    if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        return None
    return host_matrix(X, None) if is_on_gpu(X) else X


def _read_pairs(make_iterator: Callable[[], Iterable[tuple[Any, Any]]]) -> Iterator[tuple[Any, Any]]:
    for pair in make_iterator():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"make_iterator must yield (X, y) pairs, not a {type(pair).__name__}.")
        if (X := read_batch(pair[0])) is not None:
            yield X, pair[1]


def _loosen(cuts: list[FeatureCuts], schema: Schema) -> list[FeatureCuts]:
    """For another table, only a level has to match exactly. A new number falls between the old ones."""
    return [each._replace(is_exact=flag) for each, flag in zip(cuts, schema.is_categorical, strict=True)]


class Dataset:
    """A table, binned once, that `fit` takes in place of X.

    It holds one byte a cell (two if a column has over 256 bins) on its device, and not the table itself. It
    learns nothing from a target, so it serves any y: `model.fit(Dataset(X), y)` equals `model.fit(X, y)`.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix or CuPy array of shape (n_rows, n_columns)
    sample_weight : array of shape (n_rows,), optional
        Bins hold about equal weight, and rows of weight zero are dropped. A fit that is given no weights of its
        own uses these.
    max_bin : int, default=256
        The most bins for a column's values. An estimator must have the same `max_bin`.
    categorical_features : names, positions or a mask, optional
        Columns that are categorical although they hold numbers.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to bin and keep the bins. A fit on another device copies them. A sparse matrix is binned and
        kept on the host.
    n_jobs : int, optional
        CPU threads. By default, all the cores that this process may use.

    Attributes
    ----------
    shape : (n_rows, n_columns) of X.
    device : "cpu" or "cuda:N".
    max_bin : as given.
    y : the targets that `from_batches` was given, which `fit` takes if it is given none. Otherwise None.
    """

    y: np.ndarray | None = None

    def __init__(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        max_bin: int = 256,
        categorical_features: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        check_parameters({"max_bin": max_bin, "device": device, "n_jobs": n_jobs})
        n_rows = count_rows(X)
        self._rows = read_weighted_rows(sample_weight, n_rows)
        self._schema, matrix = learn_table(X, categorical_features, self._rows.kept)
        self.shape = (n_rows, self._schema.n_columns)
        self.max_bin = int(max_bin)
        run_or_restart(device, partial(self._cut_and_bin, matrix, device, n_jobs))

    def _cut_and_bin(self, matrix: Matrix, device: str, n_jobs: int | None) -> None:
        kept_rows, weights = self._rows
        matrix, rows = self._place(matrix, kept_rows, device)
        with open_backend("cpu", n_jobs) as host, open_backend(self.device, n_jobs) as backend:
            backend.expect_fit()
            binner, cutter = [SparseBinner()] * 2 if issparse(matrix) else (backend, host)
            self._cuts, self._bins = bin_matrix(
                binner, cutter, matrix, rows, weights, self._schema.is_categorical.copy(), self.max_bin
            )

    @classmethod
    def from_batches(
        cls,
        make_iterator: Callable[[], Iterable[tuple[Any, Any]]],
        *,
        max_bin: int = 256,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> "Dataset":
        """Bin a table that does not fit in memory, into the bins that the whole table would give.

        `make_iterator()` is called three to five times, and each time must yield the same (X, y) pairs in the same
        order. Only the bins and y are kept, on the host: `model.fit(dataset)` trains on them, on any device.
        """
        check_parameters({"max_bin": max_bin, "device": "cpu", "n_jobs": n_jobs})
        if not callable(make_iterator):
            raise TypeError("make_iterator must be a function that returns an iterator, as the batches are read again.")
        survey, targets = None, []
        for X, y in _read_pairs(make_iterator):
            survey = survey_batch(X, None, categorical_features, survey)
            targets.append(np.array(on_host(y)))
            if targets[-1].shape[:1] != (n_rows := count_rows(X),):
                raise ValueError(f"A batch has {n_rows} rows of X, but a y of shape {targets[-1].shape}.")
        if survey is None:
            raise ValueError("make_iterator gave no rows.")
        if len({each.dtype.kind in "SU" for each in targets}) > 1:  # numpy would turn numbers into text
            targets = [each.astype(object) for each in targets]
        y, targets = np.concatenate(targets), []
        batches = Batches(lambda: ((X, None) for X, _ in _read_pairs(make_iterator)), len(y), ALONE)
        dataset = cls._of_batches(batches, settle_schema([survey]), None, max_bin, n_jobs)
        dataset.y = y
        return dataset

    @classmethod
    def _of_batches(
        cls, batches: Batches, schema: Schema, weights: np.ndarray | None, max_bin: int, n_jobs: int | None
    ) -> "Dataset":
        dataset, all_shape = cls.__new__(cls), (batches.row_partition.count(batches.n_rows), schema.n_columns)
        check_table_shape(all_shape)
        dataset._rows, dataset._schema, dataset._came_from_gpu = WeightedRows(None, weights), schema, False
        dataset.shape, dataset.max_bin, dataset.device = (batches.n_rows, schema.n_columns), int(max_bin), "cpu"
        dataset._is_large = math.prod(all_shape) >= tuning.current.min_gpu_fit_cells
        with open_backend("cpu", n_jobs) as host:
            dataset._cuts, dataset._bins = cut_and_bin(host, batches, schema, weights, dataset.max_bin)
        return dataset

    @classmethod
    def _on_cuts(
        cls, X: Any, rows: WeightedRows, schema: Schema, cuts: list[FeatureCuts], device: str, n_jobs: int | None
    ) -> "Dataset":
        """Another table in a fit's bins, so that its trees send each row where `predict` would."""
        dataset, matrix = cls.__new__(cls), read_table(X, schema)
        dataset._rows, dataset._schema, dataset._cuts = rows, schema, cuts
        dataset.shape = (matrix.shape[0], schema.n_columns)
        if not is_on_gpu(matrix) and rows.kept is not None:
            matrix = matrix[rows.kept]
        matrix, kept_rows = dataset._place(matrix, rows.kept, device)
        with open_backend(dataset.device, n_jobs) as backend:
            binner, matrix = (SparseBinner(), matrix.tocsc()) if issparse(matrix) else (backend, matrix)
            bins, _ = binner.bin_matrix(matrix, kept_rows, _loosen(cuts, schema), schema.is_categorical.copy())
            crowded = [feature for feature, each in enumerate(cuts) if each.has_rare_levels]
            dataset._bins = bins._replace(
                level_codes=tuple(code_levels(binner, matrix, kept_rows, each) for each in crowded)
            )
        return dataset

    def _place(self, matrix: Matrix, kept_rows: np.ndarray | None, device: str) -> tuple[Matrix, np.ndarray | None]:
        """Choose the device. Returns a matrix that it can read, and the rows that are still to be selected."""
        data_device = device_of(matrix)
        self._came_from_gpu = data_device is not None
        self._is_large = (matrix.nnz if issparse(matrix) else math.prod(self.shape)) >= tuning.current.min_gpu_fit_cells
        self.device = choose_device(device, gpu_is_faster=self._is_large, data_device=data_device)
        if issparse(matrix):
            self.device = "cpu"
            return matrix, None
        if data_device is not None and self.device == "cpu":
            matrix = host_matrix(matrix, kept_rows)
        return matrix, None if isinstance(matrix, np.ndarray) else kept_rows

    def _has_bins_of(self, schema: Schema, cuts: list[FeatureCuts]) -> bool:
        return self._schema == schema and all(
            np.array_equal(own.upper_edges, other.upper_edges) and np.array_equal(own.top_values, other.top_values)
            for own, other in zip(self._cuts, cuts, strict=True)
        )

    def _release(self) -> None:
        """Give the device's memory back now, whatever still refers to this: a traceback may."""
        if self.device != "cpu":
            self._bins.columns.release()

    def _choose_device(self, device: str) -> str:
        """For a fit. "auto" and "cuda" prefer the GPU that already has the bins."""
        follows_bins = device in ("auto", "cuda") and self.device != "cpu"
        data_device = int(self.device.removeprefix("cuda:")) if follows_bins else None
        return choose_device(device, gpu_is_faster=self._is_large, data_device=data_device)

    def _host_bins(self) -> Bins:
        with open_backend(self.device, None) as owner:
            return owner.export_bins(self._bins)

    def _rows_for(self, sample_weight: Any) -> WeightedRows:
        """For a fit, whose own weights replace those that the table was binned with."""
        if sample_weight is None:
            return self._rows
        rows = read_weighted_rows(sample_weight, self.shape[0])
        if self._rows.kept is not None:
            wanted = np.arange(self.shape[0]) if rows.kept is None else rows.kept
            if (absent := wanted[~np.isin(wanted, self._rows.kept)]).size:
                raise ValueError(
                    f"sample_weight is positive at row {absent[0]}, which the Dataset dropped for its weight of zero. "
                    "Make the Dataset without weights."
                )
        return rows

    def _table_for(self, backend: Backend, kept_rows: np.ndarray | None) -> Bins:
        """The bins of `kept_rows`, which the Dataset must hold, in the backend's memory."""
        backend.expect_fit()  # the bins may have been made elsewhere
        bins = self._bins if backend.name == self.device else backend.import_bins(self._host_bins())
        if kept_rows is None or len(kept_rows) == bins.n_rows:
            return bins
        return self._take(
            backend, bins, kept_rows if self._rows.kept is None else np.searchsorted(self._rows.kept, kept_rows)
        )

    def _take(self, backend: Backend, bins: Bins, rows: np.ndarray) -> Bins:
        level_codes = tuple(column._replace(codes=column.codes[rows]) for column in bins.level_codes)
        return backend.take_rows(bins, rows)._replace(level_codes=level_codes)

    def _read_like(self, X: Any, rows: WeightedRows, backend: Backend, n_jobs: int | None, clean_up: ExitStack) -> Bins:
        if isinstance(X, Batches):
            with open_backend("cpu", n_jobs) as host:
                return backend.import_bins(bin_batches(host, X, self._schema, _loosen(self._cuts, self._schema))[0])
        other = Dataset._on_cuts(X, rows, self._schema, self._cuts, backend.name, n_jobs)
        clean_up.callback(other._release)
        return other._table_for(backend, None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_bins": self._host_bins(), "device": "cpu"}

    def __repr__(self) -> str:
        return f"<gpuboost.Dataset: {self.shape[0]:,} rows x {self.shape[1]:,} columns on {self.device}>"
