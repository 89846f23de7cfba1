"""A table as the terms of a linear model: its numbers, then an indicator for each category."""

from collections.abc import Container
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
from gpuboost.data.binning.category_counts import Counts, count_values, is_shared, warn_if_one_sided
from gpuboost.data.binning.extending import extend_schema, note_values
from gpuboost.data.dataset import Binning
from gpuboost.data.exposures import mark_exposure
from gpuboost.data.labels import Labels, WeightedRows
from gpuboost.data.schema import Schema
from gpuboost.data.sums import mean, normaliser
from gpuboost.data.tables.learning import learn_table
from gpuboost.data.tables.placement import device_of, is_on_gpu, take_matrix_column, to_host_matrix
from gpuboost.data.tables.reading import Matrix, read_table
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
        return np.flatnonzero(self.schema.is_numeric_feature)

    def pad_to_all_terms(self, of_numbers: np.ndarray, of_indicators: float) -> np.ndarray:
        return np.pad(of_numbers, (0, sum(map(len, self.categories.values()))), constant_values=of_indicators)

    def find_terms_of(self, other: "DesignColumns") -> np.ndarray:
        """Return a flag for each term, which says whether another fit of the same model has it too."""
        flags = [np.isin(values, other.categories.get(column, ())) for column, values in self.categories.items()]
        return np.concatenate([np.isin(self.numeric_columns, other.numeric_columns), *flags])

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
    counts = _count_categories(schema, matrix)
    categories = {column: each.values[is_shared(each.n_rows)] for column, each in counts.items()}
    values = {column: each.values for column, each in counts.items()}
    return DesignColumns(_note_values(schema, matrix, values), fills, origins, scales, categories)


def _count_categories(schema: Schema, matrix: Matrix) -> dict[int, Counts]:
    columns = np.flatnonzero(schema.is_categorical).tolist()
    return {column: count_values(take_matrix_column(matrix, column), None) for column in columns}


def _note_values(schema: Schema, matrix: Matrix, categories: dict[int, np.ndarray]) -> Schema:
    return note_values(schema, categories, np.flatnonzero((matrix != matrix).sum(axis=0)).tolist())


def _continue_design_columns(
    earlier: DesignColumns, unused: Container[int], schema: Schema, matrix: Matrix, weights: Any, is_plain: bool
) -> DesignColumns:
    """Return the terms of a warm start. A number that the model uses keeps its fill, its origin and its scale."""
    own = learn_design_columns(schema, matrix, weights, is_plain)
    used = [column for column in earlier.numeric_columns.tolist() if column not in unused]
    places, own_places = (np.searchsorted(each.numeric_columns, used) for each in (earlier, own))
    for name in ("fills", "origins", "scales"):
        getattr(own, name)[own_places] = getattr(earlier, name)[places]
    categories, values = {}, {}
    for column, counts in _count_categories(schema, matrix).items():
        known = earlier.categories.get(column, np.empty(0))
        if not is_plain:
            warn_if_one_sided(schema.title(column), known, counts)
        categories[column] = np.union1d(known, counts.values[is_shared(counts.n_rows, len(known) > 0)])
        values[column] = np.union1d(known, counts.values)
    return replace(own, schema=_note_values(schema, matrix, values), categories=categories)


def _list_every_cell(dense: np.ndarray) -> csc_array:
    n_rows, n_columns = dense.shape
    index_type = np.int32 if dense.size < 2**31 else np.int64
    rows = np.tile(np.arange(n_rows, dtype=index_type), n_columns)
    starts = np.arange(n_columns + 1, dtype=index_type)
    return csc_array((np.array(dense.T, np.float64, order="C").ravel(), rows, starts * n_rows), shape=dense.shape)


def _list_numbers(matrix: Matrix, schema: Schema) -> csc_array:
    """Return a float64 copy of the numeric columns."""
    columns = np.flatnonzero(schema.is_numeric_feature)
    numbers = matrix[:, columns].astype(np.float64) if issparse(matrix) else _list_every_cell(matrix[:, columns])
    if (is_infinite := np.isinf(numbers.data)).any():
        position = columns[np.searchsorted(numbers.indptr, is_infinite.argmax(), side="right") - 1]
        raise ValueError(f'{schema.title(position)} holds infinity, which booster="gblinear" cannot use.')
    return numbers


class DesignMatrix:
    """The TrainingTable of a linear model. It stays on the host.

    With `is_plain` it is as in XGBoost: a missing value counts as zero, and no term is centred. In a warm start,
    `unused` has the columns on which no prediction depends.
    """

    def __init__(
        self,
        X: Any,
        rows: WeightedRows,
        binning: Binning,
        earlier: DesignColumns | None,
        unused: Container[int] = (),
        is_plain: bool = False,
    ) -> None:
        self.is_plain = is_plain
        self._data_device = device_of(X)
        self.came_from_gpu = self._data_device is not None
        X, options = open_once(X), binning.column_options._replace(calendar_parts=False)
        if earlier is None:
            schema, matrix = learn_table(X, options, rows.kept)
            schema = replace(schema, was_sparse=False)  # a linear model has no export that needs to know
            schema = mark_exposure(schema, binning.exposure)
            matrix = to_host_matrix(matrix, rows.kept if is_on_gpu(matrix) else None)
            self.terms = learn_design_columns(schema, matrix, rows.weights, is_plain)
        else:
            schema = extend_schema(X, rows.kept, earlier.schema, unused, options)
            matrix = to_host_matrix(read_table(X, schema), rows.kept)
            matrix = matrix.tocsc() if issparse(matrix) else matrix
            self.terms = _continue_design_columns(earlier, unused, schema, matrix, rows.weights, is_plain)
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
