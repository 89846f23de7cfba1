"""Cutting and binning a CSC matrix, with the result that its dense form would give."""

import numpy as np
from scipy.sparse import csc_array

from gpuboost.backends import tuning
from gpuboost.backends.cpu.binning import cut_sorted
from gpuboost.backends.gapped import read_absent_value
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Bins, FeatureCuts
from gpuboost.formulas.cuts import CutTable, count_below
from gpuboost.formulas.layouts.columns import Lists
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import BoolArray, Float64Array, advance


class SparseBinner:
    """The methods of `Binner` for a sparse matrix."""

    def find_cuts(
        self,
        matrix: csc_array,
        rows: np.ndarray | None,
        weights: np.ndarray | None,
        features: np.ndarray,
        max_bins: int,
    ) -> list[FeatureCuts]:
        sample = matrix if rows is None else matrix[rows]
        weights = np.ones(sample.shape[0], np.int64) if weights is None else weights
        total = int(weights.sum())
        starts, absent = sample.indptr.tolist(), read_absent_value(matrix)

        def cut(start: int, stop: int) -> FeatureCuts:
            values = sample.data[start:stop].astype(np.float64)
            value_weights = weights[sample.indices[start:stop]]
            if stop - start < len(weights):  # one heavy entry stands for all the absent ones
                values = np.concatenate([values, [absent]])
                value_weights = np.concatenate([value_weights, [total - value_weights.sum()]])
            order = values.argsort()
            return cut_sorted(values[order], value_weights[order].cumsum(), max_bins)

        only_absent = cut(0, 0)
        bounds = ((starts[feature], starts[feature + 1]) for feature in features.tolist())
        return [cut(start, stop) if start < stop else only_absent for start, stop in bounds]

    def read_column(self, matrix: csc_array, rows: np.ndarray | None, feature: int) -> np.ndarray:
        return matrix[:, [feature]].toarray()[slice(None) if rows is None else rows, 0].astype(np.float64)

    def bin_matrix(
        self, matrix: csc_array, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
    ) -> tuple[Bins, np.ndarray]:
        matrix = matrix if rows is None else matrix[rows]
        table = make_cut_table(cuts)
        n_rows, n_features = matrix.shape
        starts, listed_rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
        listed_bins, zero_bins = np.empty(matrix.nnz, np.uint16), np.empty(n_features, np.int32)
        has_strays = np.zeros(n_features, bool)
        values, absent = matrix.data.astype(np.float64), read_absent_value(matrix)
        _list_bins(table, n_rows, absent, values, Lists(True, starts, listed_rows, listed_bins, zero_bins), has_strays)
        lists = Lists(True, starts, listed_rows[: starts[-1]], listed_bins[: starts[-1]], zero_bins)
        has_gaps = np.isnan(absent) & (np.diff(matrix.indptr) < n_rows)
        has_gaps[np.searchsorted(matrix.indptr, np.flatnonzero(np.isnan(values)), "right") - 1] = True
        bins = Bins(np.empty(0, np.uint8), n_rows, table.bin_offsets, is_categorical, has_gaps=has_gaps)
        if starts[-1] <= tuning.current.max_sparse_fraction * n_rows * n_features:
            return bins._replace(lists=lists), has_strays
        columns = np.repeat(zero_bins.astype(bins.dtype)[:, None], n_rows, axis=1)
        for column, start, stop in zip(columns, starts[:-1], starts[1:], strict=True):
            column[listed_rows[start:stop]] = listed_bins[start:stop]
        return bins._replace(columns=columns), has_strays


@inlined
def _find_bin(table: CutTable, feature: int, value: float) -> int:
    first = table.bin_offsets[feature] + 1
    stop = table.bin_offsets[feature + 1]
    below = count_below(advance(table.upper_edges, first), stop - first - 1, value)
    has_bin = table.top_values[first + below] == value if table.is_exact[feature] else value == value
    return below + 1 if has_bin else MISSING_BIN


@entry_point
def _list_bins(
    table: CutTable, n_rows: int, absent: float, values: Float64Array, lists: Lists, has_strays: BoolArray
) -> None:
    """Bin the stored values into the lists, and drop those in the zero bin, which is that of `absent`."""
    _, starts, rows, bins, zero_bins = lists
    n_listed = start = 0
    for feature in range(len(has_strays)):
        stop = starts[feature + 1]
        zero_bins[feature] = _find_bin(table, feature, absent)
        has_strays[feature] = zero_bins[feature] == MISSING_BIN and absent == absent and stop - start < n_rows
        for place in range(start, stop):
            bin_index = _find_bin(table, feature, values[place])
            has_strays[feature] |= bin_index == MISSING_BIN and values[place] == values[place]
            rows[n_listed] = rows[place]
            bins[n_listed] = bin_index
            n_listed += bin_index != zero_bins[feature]
        starts[feature + 1], start = n_listed, stop
