"""A table as the terms of a linear model: its numbers, then an indicator for each category."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csc_array, hstack, issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import choose_device
from gpuboost.backends.gapped import Gapped
from gpuboost.backends.protocol import Backend, FeatureCuts
from gpuboost.data.binning.category_counts import count_values, is_shared
from gpuboost.data.binning.recalling import recall_names
from gpuboost.data.dataset import Binning
from gpuboost.data.labels import Labels, WeightedRows
from gpuboost.data.schema import Schema
from gpuboost.data.sums import mean, normaliser
from gpuboost.data.tables.batches import OneBatch
from gpuboost.data.tables.learning import ColumnOptions, learn_table
from gpuboost.data.tables.placement import device_of, is_on_gpu, take_matrix_column, to_host_matrix
from gpuboost.data.tables.reading import Matrix, read_table
from gpuboost.data.tables.rounding import note_roundings
from gpuboost.data.tables.sources import open_once

_MAX_SCALE = 2.0**400  # its square multiplies a penalty


@dataclass(frozen=True, eq=False)
class DesignColumns:
    """How columns become terms. A number becomes (value - origin) * scale, so squares neither cancel nor overflow."""

    schema: Schema
    fills: np.ndarray  # [numeric column]: the mean, which stands in for a missing value
    origins: np.ndarray  # the point of its range that is nearest to zero, so zeros stay zeros
    scales: np.ndarray  # powers of two
    categories: dict[int, np.ndarray]  # of each categorical column. Any other value has no indicator

    @property
    def numeric_columns(self) -> np.ndarray:
        return np.flatnonzero(~self.schema.is_categorical)

    def pad_to_all_terms(self, of_numbers: np.ndarray, of_indicators: float) -> np.ndarray:
        return np.pad(of_numbers, (0, sum(map(len, self.categories.values()))), constant_values=of_indicators)

    def find_terms_of(self, earlier: "DesignColumns") -> np.ndarray:
        """Return a flag for each term, which says whether an earlier fit with fewer categories had it too."""
        flags = [np.isin(values, earlier.categories[column]) for column, values in self.categories.items()]
        return np.concatenate([np.ones(len(self.scales), bool), *flags])

    def list_names(self) -> list[str]:
        names = self.schema.matrix_names
        listed = [names[position] for position in self.numeric_columns]
        for position, values in self.categories.items():
            column = self.schema.columns[position]
            for value in values.tolist():
                category = value + column.origin if column.categories is None else column.categories[int(value)]
                listed.append(f"{names[position]}={category}")
        return listed

    def encode(self, matrix: Matrix) -> csc_array:
        """Return the terms of each row of a matrix on the host."""
        if isinstance(matrix, Gapped) and self.fills.any():
            matrix = matrix.toarray()
        matrix, n_rows = matrix.tocsc() if issparse(matrix) else matrix, matrix.shape[0]
        numbers = _list_numbers(matrix, self.schema)
        if issparse(matrix) and (shifted := np.flatnonzero(self.origins)).size:
            # Absent entries of these columns become terms too.
            others = np.flatnonzero(self.origins == 0)
            parts = [numbers[:, others], _list_every_cell(numbers[:, shifted].toarray())]
            numbers = hstack(parts, format="csc")[:, np.argsort(np.concatenate([others, shifted]))]
        counts = np.diff(numbers.indptr)
        is_missing = np.isnan(numbers.data)
        if is_missing.any():
            numbers.data[is_missing] = np.repeat(self.fills, counts)[is_missing]
        numbers.data -= np.repeat(self.origins, counts)
        numbers.data *= np.repeat(self.scales, counts)
        numbers.eliminate_zeros()  # so that a dense table gives the same sums as its sparse form
        parts = [numbers]
        for position, categories in self.categories.items():
            values = take_matrix_column(matrix, position)
            rows = np.flatnonzero(np.isin(values, categories))
            cells = np.ones(len(rows)), (rows, np.searchsorted(categories, values[rows]))
            parts.append(csc_array(cells, shape=(n_rows, len(categories))))
        return (hstack(parts, format="csc") if self.categories else numbers).sorted_indices()


def learn_design_columns(schema: Schema, matrix: Matrix, weights: np.ndarray | None, is_plain: bool) -> DesignColumns:
    numbers = _list_numbers(matrix, schema)
    n_rows = matrix.shape[0]
    row_weights = np.ones(n_rows) if weights is None else weights * normaliser(weights.max())
    fills = np.zeros(numbers.shape[1])
    origins = np.zeros(numbers.shape[1])
    scales = np.ones(numbers.shape[1])
    total_weight = mean(row_weights, None) * n_rows
    numbers.eliminate_zeros()
    for index, (start, stop) in enumerate(pairwise(numbers.indptr.tolist())):
        values, own_weights = numbers.data[start:stop], row_weights[numbers.indices[start:stop]]
        is_present = ~np.isnan(values)
        if not is_present.any():
            continue
        if stop - start == n_rows and not is_plain:
            origins[index] = np.clip(0.0, values[is_present].min(), values[is_present].max())
        offsets = values[is_present] - origins[index]
        scales[index] = min(normaliser(np.abs(offsets).max()), _MAX_SCALE)
        if is_plain:
            continue
        missing_weight = 0.0 if is_present.all() else mean(own_weights * ~is_present, None) * len(values)
        total = mean(offsets * scales[index] * own_weights[is_present], None) * len(offsets)
        fills[index] = origins[index] + total / (total_weight - missing_weight) / scales[index]
    counts = {
        column: count_values(take_matrix_column(matrix, column), None)
        for column in np.flatnonzero(schema.is_categorical).tolist()
    }
    schema = note_roundings(schema, {column: each.values for column, each in counts.items()})
    categories = {column: each.values[is_shared(each.n_rows)] for column, each in counts.items()}
    gaps = tuple(np.flatnonzero((matrix != matrix).sum(axis=0)).tolist())
    return DesignColumns(replace(schema, gaps=gaps), fills, origins, scales, categories)


def _list_every_cell(dense: np.ndarray) -> csc_array:
    n_rows, n_columns = dense.shape
    index_type = np.int32 if dense.size < 2**31 else np.int64
    rows = np.tile(np.arange(n_rows, dtype=index_type), n_columns)
    starts = np.arange(n_columns + 1, dtype=index_type)
    return csc_array((np.array(dense.T, np.float64, order="C").ravel(), rows, starts * n_rows), shape=dense.shape)


def _list_numbers(matrix: Matrix, schema: Schema) -> csc_array:
    """Return a float64 copy of the numeric columns."""
    columns = np.flatnonzero(~schema.is_categorical)
    numbers = matrix[:, columns].astype(np.float64) if issparse(matrix) else _list_every_cell(matrix[:, columns])
    if (is_infinite := np.isinf(numbers.data)).any():
        position = columns[np.searchsorted(numbers.indptr, is_infinite.argmax(), side="right") - 1]
        raise ValueError(f'{schema.title(position)} holds infinity, which booster="gblinear" cannot use.')
    return numbers


class DesignMatrix:
    """The TrainingTable of a linear model. It stays on the host.

    With `is_plain` it is as in XGBoost: a missing value counts as zero, and no term is centred.
    """

    def __init__(
        self, X: Any, rows: WeightedRows, binning: Binning, earlier: DesignColumns | None, is_plain: bool = False
    ) -> None:
        self.is_plain = is_plain
        self._data_device = device_of(X)
        self.came_from_gpu = self._data_device is not None
        X = open_once(X)
        if earlier is None:
            options = ColumnOptions(binning.categorical_features, binning.monotone_constraints, calendar_parts=False)
            schema, matrix = learn_table(X, options, rows.kept)
            schema = replace(schema, was_sparse=False)  # a linear model has no export that needs to know
            matrix = to_host_matrix(matrix, rows.kept if is_on_gpu(matrix) else None)
            self.terms = learn_design_columns(schema, matrix, rows.weights, is_plain)
        else:
            schema = recall_names(OneBatch(X, *rows), earlier.schema)
            matrix = to_host_matrix(read_table(X, schema), rows.kept)
            categories = {}
            for column, known in earlier.categories.items():
                counts = count_values(take_matrix_column(matrix, column), None)
                categories[column] = np.union1d(known, counts.values[is_shared(counts.n_rows, len(known) > 0)])
            self.terms = replace(earlier, schema=schema, categories=categories)
        self.schema = self.terms.schema
        self.cuts: list[FeatureCuts] = []
        self._cells = self.terms.encode(matrix)

    def choose_device(self, device: str) -> str:
        is_large = self._cells.nnz >= tuning.current.min_gpu_fit_cells
        return choose_device(device, gpu_is_faster=is_large, data_device=self._data_device)

    def place(self, backend: Backend, kept_rows: np.ndarray | None) -> csc_array:
        return self._cells

    def take(self, backend: Backend, cells: csc_array, rows: np.ndarray) -> csc_array:
        return cells[rows].sorted_indices()

    def mark_duplicates(self, labels: Labels) -> Labels:
        """Return the labels as they are, since a linear model cannot learn single rows by heart."""
        return labels

    def are_equal(self, backend: Backend, cells: csc_array, other: csc_array) -> bool:
        return not (cells != other).nnz

    def place_other(
        self, backend: Backend, X: Any, rows: WeightedRows, n_jobs: int | None, clean_up: ExitStack
    ) -> csc_array:
        return self.terms.encode(to_host_matrix(read_table(X, self.schema), rows.kept))
