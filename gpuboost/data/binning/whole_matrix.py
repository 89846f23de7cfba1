"""The passes of binning over a matrix that is in memory, on the host or on a GPU. It is read where it lies."""

from functools import cache, partial

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import DeviceChoice, choose_device, list_remaining
from gpuboost.backends.cpu.sparse_binning import SparseBinner
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.protocol import Binner, Bins, CategoryCodes, FeatureCuts
from gpuboost.collective import ALONE
from gpuboost.data.binning.category_counts import count_codes
from gpuboost.data.binning.cutting import BinLimits, Summaries, list_coded_features, make_weights_whole
from gpuboost.data.labels import WeightedRows
from gpuboost.data.numbering import number_values
from gpuboost.data.schema import FEW_CATEGORIES, Schema
from gpuboost.data.tables.placement import device_of, is_on_gpu, to_host_matrix
from gpuboost.data.tables.reading import Matrix


def may_follow(device: DeviceChoice, holder: str) -> bool:
    """Whether `device` leaves the work free to go to the GPU that holds its data."""
    return device in ("auto", "cuda") if isinstance(device, str) else holder in list_remaining(device)


class WholeMatrix:
    """A RawTable. A matrix on the host has only the kept rows, and one on a GPU has all `n_given_rows`."""

    row_partition = ALONE

    def __init__(
        self, matrix: Matrix, schema: Schema, n_given_rows: int, rows: WeightedRows, device: DeviceChoice
    ) -> None:
        self.schema = schema
        self.n_rows = n_given_rows if rows.kept is None else len(rows.kept)
        # A user's functions get GPU arrays only if X is one. With a frame they get numpy's, wherever it lies.
        self.came_from_gpu = is_on_gpu(matrix) and not isinstance(matrix, ColumnTable)
        n_cells = matrix.nnz if issparse(matrix) else n_given_rows * matrix.shape[1]
        self.is_large = n_cells >= tuning.current.min_gpu_fit_cells
        home = device_of(matrix)
        # A CUDA array must lie on the GPU that is asked for. A frame is moved there.
        is_moved = isinstance(matrix, ColumnTable) and not may_follow(device, f"cuda:{home}")
        device = choose_device(device, gpu_is_faster=self.is_large, data_device=None if is_moved else home)
        self.device = "cpu" if issparse(matrix) else device
        stays_on_gpu = device == f"cuda:{home}"
        self._matrix: Matrix = matrix if home is None or stays_on_gpu else to_host_matrix(matrix, rows.kept)
        self._rows = rows.kept if stays_on_gpu else None  # those that are still to be selected
        self._weigh = partial(make_weights_whole, rows.weights, ALONE)
        self._codes: dict[int, CategoryCodes] = {}  # of the features with too many categories for a bin each

    def summarise(
        self, backend: Binner, host: Binner, features: np.ndarray, sample: np.ndarray | None, limits: BinLimits
    ) -> Summaries:
        sample = None if sample is None or len(sample) == self.n_rows else sample  # all rows are read with no indices
        cutter = SparseBinner() if issparse(self._matrix) else host if isinstance(self._matrix, np.ndarray) else backend
        rows = self._rows if sample is None else sample if self._rows is None else self._rows[sample]
        found = cutter.find_cuts(self._matrix, rows, self._weigh(sample), features, limits.max_bins)
        weigh_all = cache(self._weigh)
        for feature, cuts in zip(features.tolist(), found, strict=True):
            if not self.schema.is_categorical[feature] or self._has_bin_for_each(cutter, feature, cuts, rows, limits):
                yield feature, cuts
                continue
            column = self._code_categories(cutter, self._matrix, feature)
            if len(column.categories) > limits.max_categories:
                self._codes[feature] = column
            yield feature, count_codes(column.categories, column.codes, weigh_all())

    def _has_bin_for_each(
        self, cutter: Binner, feature: int, cuts: FeatureCuts, sample: np.ndarray | None, limits: BinLimits
    ) -> bool:
        """Whether a categorical feature's cuts can stand without counting each category's rows on the host."""
        n_categories = len(cuts.top_values)
        if not cuts.is_exact or n_categories > limits.max_categories or feature in limits.continued:
            return False
        if n_categories <= FEW_CATEGORIES or not is_on_gpu(self._matrix):
            return n_categories <= FEW_CATEGORIES
        # A category that occurs in both halves of the sample has several rows. If all do, a GPU keeps its column.
        rows, features = np.arange(self.n_rows) if sample is None else sample, np.array([feature])
        halves = (
            cutter.find_cuts(self._matrix, rows[start::2].copy(), None, features, limits.max_bins) for start in (0, 1)
        )
        return all(len(half.top_values) == n_categories for [half] in halves)

    def bin(self, backend: Binner, cuts: list[FeatureCuts]) -> tuple[Bins, np.ndarray]:
        binner, matrix = (SparseBinner(), self._matrix.tocsc()) if issparse(self._matrix) else (backend, self._matrix)
        bins, has_strays = binner.bin_matrix(matrix, self._rows, cuts, self.schema.is_categorical.copy())
        crowded = list_coded_features(self.schema, cuts)
        codes = tuple(self._codes.get(each) or self._code_categories(binner, matrix, each) for each in crowded)
        return bins._replace(category_codes=codes), has_strays

    def _code_categories(self, reader: Binner, matrix: Matrix, feature: int) -> CategoryCodes:
        return CategoryCodes(feature, *number_values(reader.read_column(matrix, self._rows, feature)))
