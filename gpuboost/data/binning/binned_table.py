"""A table's bins on some device, and what a fit does with them."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import DeviceChoice, choose_device, list_remaining
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.sparse_binning import SparseBinner
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts
from gpuboost.data.binning.batches import Batches, bin_batches, cut_and_bin
from gpuboost.data.binning.cutting import bin_matrix, code_categories
from gpuboost.data.binning.new_values import warn_of_values_beyond
from gpuboost.data.binning.recalling import can_stand_for, list_blank_columns
from gpuboost.data.copies import hash_rows, key_copies
from gpuboost.data.labels import Labels, WeightedRows
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import device_of, host_matrix, is_on_gpu
from gpuboost.data.tables.reading import Matrix, read_table
from gpuboost.data.tables.rounding import note_roundings
from gpuboost.data.tables.unseen import IN_PREDICTION, IN_WARM_START
from gpuboost.limits import check_table_shape


@dataclass(frozen=True, eq=False)
class BinnedTable:
    """A TrainingTable for trees."""

    schema: Schema
    cuts: list[FeatureCuts]
    bins: Bins  # of the rows that `rows` keeps
    rows: WeightedRows
    device: str
    came_from_gpu: bool
    is_large: bool  # enough for a GPU to be faster

    def choose_device(self, device: DeviceChoice) -> str:
        """For a fit. "auto", "cuda" and a list that names it prefer the GPU that already has the bins."""
        follows_bins = self.device != "cpu" and _may_follow(device, self.device)
        data_device = int(self.device.removeprefix("cuda:")) if follows_bins else None
        return choose_device(device, gpu_is_faster=self.is_large, data_device=data_device)

    def on_host(self) -> "BinnedTable":
        return replace(self, bins=self.host_bins(), device="cpu")

    def place(self, backend: Backend, kept_rows: np.ndarray | None) -> Bins:
        """The bins of `kept_rows`, which the table must hold, in the backend's memory."""
        backend.expect_fit()  # the bins may have been made elsewhere
        bins = self.bins if backend.name == self.device else backend.import_bins(self.host_bins())
        places = self._find_places(kept_rows)
        return bins if places is None else self.take(backend, bins, places)

    def _find_places(self, kept_rows: np.ndarray | None) -> np.ndarray | None:
        """Among the binned rows. None for all of them."""
        if kept_rows is None or len(kept_rows) == self.bins.n_rows:
            return None
        return kept_rows if self.rows.kept is None else np.searchsorted(self.rows.kept, kept_rows)

    def take(self, backend: Backend, bins: Bins, rows: np.ndarray) -> Bins:
        category_codes = tuple(column._replace(codes=column.codes[rows]) for column in bins.category_codes)
        return backend.take_rows(bins, rows)._replace(category_codes=category_codes)

    def place_other(
        self, backend: Backend, X: Any, rows: WeightedRows, n_jobs: int | None, clean_up: ExitStack
    ) -> Bins:
        if isinstance(X, BinnedTable):
            return X.place(backend, None)
        other = bin_on_cuts(X, rows, self.schema, self.cuts, backend.name, n_jobs)
        clean_up.callback(other.release)
        return other.place(backend, None)

    def key_copies(self, labels: Labels) -> Labels:
        """With holdout keys for rows that are copies. Groups that the user gave come first."""
        if labels.groups is not None:
            return labels
        places = self._find_places(labels.kept_rows)

        def read_bins(rows: np.ndarray) -> Bins:
            with open_backend(self.device, None) as owner:
                taken = self.take(owner, self.bins, rows if places is None else places[rows])
                return owner.export_bins(taken)

        bins = self.bins
        cells_per_row = len(bins.lists.rows) // bins.n_rows + 1 if bins.is_sparse else bins.n_features
        n_lookups = 0
        if bins.is_categorical.all():  # one column may then decide the others. A gap counts as a category
            n_lookups = 1 + max(
                map(len, [*(each.top_values for each in self.cuts), *(each.categories for each in bins.category_codes)])
            )
        return labels._replace(holdout_keys=key_copies(read_bins, cells_per_row, n_lookups, labels))

    def are_equal(self, backend: Backend, bins: Bins, other: Bins) -> bool:
        """One may be sparse and the other dense."""
        return np.array_equal(hash_rows(backend.export_bins(bins)), hash_rows(backend.export_bins(other)))

    def host_bins(self) -> Bins:
        with open_backend(self.device, None) as owner:
            return owner.export_bins(self.bins)

    def has_bins_of(self, schema: Schema, cuts: list[FeatureCuts]) -> bool:
        """Whether a model's trees can be walked over these bins. What the model has forgotten may be anything."""
        columns = tuple(
            replace(known, categories=own.categories)
            if known.has_forgotten and can_stand_for(own.categories or (), known)
            else known
            for own, known in zip(self.schema.columns, schema.columns, strict=False)
        )
        if self.schema.n_columns != schema.n_columns or self.schema != replace(schema, columns=columns):
            return False
        blank = set(list_blank_columns(schema, cuts))
        return all(
            column in blank or all(map(np.array_equal, own[:2], other[:2]))
            for column, (own, other) in enumerate(zip(self.cuts, cuts, strict=True))
        )

    def release(self) -> None:
        """Give the device's memory back now, whatever still refers to this: a traceback may."""
        if self.device != "cpu":
            self.bins.columns.release()


def bin_learned(
    schema: Schema,
    matrix: Matrix,
    n_rows: int,
    rows: WeightedRows,
    max_bin: int,
    device: DeviceChoice,
    n_jobs: int | None,
) -> BinnedTable:
    """From what `learn_table` gave for a table of `n_rows`."""
    came_from_gpu = _is_gpu_array(matrix)
    is_large = _is_large(matrix, n_rows)
    device, matrix, selected = _choose_place(matrix, rows.kept, device, is_large)
    with open_backend("cpu", n_jobs) as host, open_backend(device, n_jobs) as backend:
        backend.expect_fit()
        binner, cutter = [SparseBinner()] * 2 if issparse(matrix) else (backend, host)
        is_categorical, n_derived = schema.is_categorical.copy(), len(schema.derived)
        cuts, bins = bin_matrix(binner, cutter, matrix, selected, rows.weights, is_categorical, max_bin, n_derived)
    return BinnedTable(_note_values(schema, cuts, bins), cuts, bins, rows, device, came_from_gpu, is_large)


def bin_on_cuts(
    X: Any,
    rows: WeightedRows,
    schema: Schema,
    cuts: list[FeatureCuts],
    device: DeviceChoice,
    n_jobs: int | None,
    is_continued: bool = False,
) -> BinnedTable:
    """Another table in a fit's bins, so that its trees send each row where `predict` would."""
    matrix = read_table(X, schema, IN_WARM_START if is_continued else IN_PREDICTION)
    came_from_gpu = _is_gpu_array(matrix)
    n_rows = matrix.shape[0]
    if not is_on_gpu(matrix) and rows.kept is not None:
        matrix = matrix[rows.kept]
    is_large = _is_large(matrix, n_rows)
    device, matrix, selected = _choose_place(matrix, rows.kept, device, is_large)
    with open_backend(device, n_jobs) as backend:
        if is_continued:
            reader = CpuBackend(1) if isinstance(matrix, np.ndarray) else backend
            warn_of_values_beyond(reader, matrix, schema, cuts)
        binner, matrix = (SparseBinner(), matrix.tocsc()) if issparse(matrix) else (backend, matrix)
        bins, _ = binner.bin_matrix(matrix, selected, _loosen(cuts, schema), schema.is_categorical.copy())
        crowded = [feature for feature, each in enumerate(cuts) if each.has_rare_categories]
        bins = bins._replace(category_codes=tuple(code_categories(binner, matrix, selected, each) for each in crowded))
    return BinnedTable(schema, cuts, bins, rows, device, came_from_gpu, is_large)


def bin_in_batches(
    batches: Batches, schema: Schema, weights: np.ndarray | None, max_bin: int, n_jobs: int | None
) -> BinnedTable:
    check_table_shape((batches.row_partition.count(batches.n_rows), schema.width))
    with open_backend("cpu", n_jobs) as host:
        cuts, bins = cut_and_bin(host, batches, schema, weights, max_bin)
    return _hold_batches(batches, _note_values(schema, cuts, bins), cuts, bins, weights)


def bin_batches_on_cuts(
    batches: Batches, schema: Schema, cuts: list[FeatureCuts], weights: np.ndarray | None, n_jobs: int | None
) -> BinnedTable:
    with open_backend("cpu", n_jobs) as host:
        return _hold_batches(
            batches, schema, cuts, bin_batches(host, batches, schema, _loosen(cuts, schema))[0], weights
        )


def _hold_batches(
    batches: Batches, schema: Schema, cuts: list[FeatureCuts], bins: Bins, weights: np.ndarray | None
) -> BinnedTable:
    is_large = batches.row_partition.count(batches.n_rows) * schema.width >= tuning.current.min_gpu_fit_cells
    return BinnedTable(schema, cuts, bins, WeightedRows(None, weights), "cpu", False, is_large)


def _note_values(schema: Schema, cuts: list[FeatureCuts], bins: Bins) -> Schema:
    categories = {column: cuts[column].top_values for column in schema.coded_columns}
    schema = note_roundings(schema, categories | {each.feature: each.categories for each in bins.category_codes})
    return replace(schema, gaps=tuple(np.flatnonzero(bins.has_gaps[: schema.n_columns]).tolist()))


def _is_gpu_array(matrix: Matrix) -> bool:
    """Whether a user's functions get GPU arrays. With a frame they get numpy's, wherever it lies."""
    return is_on_gpu(matrix) and not isinstance(matrix, ColumnTable)


def _may_follow(device: DeviceChoice, holder: str) -> bool:
    """Whether `device` leaves the work free to go to the GPU that holds its data."""
    return device in ("auto", "cuda") if isinstance(device, str) else holder in list_remaining(device)


def _is_large(matrix: Matrix, n_rows: int) -> bool:
    return (matrix.nnz if issparse(matrix) else n_rows * matrix.shape[1]) >= tuning.current.min_gpu_fit_cells


def _choose_place(
    matrix: Matrix, kept_rows: np.ndarray | None, device: DeviceChoice, is_large: bool
) -> tuple[str, Matrix, np.ndarray | None]:
    """The device, a matrix that it can read, and the rows that are still to be selected."""
    home = device_of(matrix)
    # A CUDA array must lie on the GPU that is asked for. A frame is moved there.
    is_moved = isinstance(matrix, ColumnTable) and not _may_follow(device, f"cuda:{home}")
    device = choose_device(device, gpu_is_faster=is_large, data_device=None if is_moved else home)
    if issparse(matrix):
        return "cpu", matrix, None
    if home is not None and device != f"cuda:{home}":
        matrix = host_matrix(matrix, kept_rows)
    return device, matrix, None if isinstance(matrix, np.ndarray) else kept_rows


def _loosen(cuts: list[FeatureCuts], schema: Schema) -> list[FeatureCuts]:
    """For another table, only a category has to match exactly. A new number falls between the old ones."""
    return [each._replace(is_exact=flag) for each, flag in zip(cuts, schema.is_categorical, strict=True)]
