"""The passes of binning over a table that is read a batch at a time, by one process or by several."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.layout import empty_columns, make_cut_table
from gpuboost.backends.protocol import Binner, Bins, CategoryCodes, FeatureCuts
from gpuboost.data.binning.category_counts import NO_COUNTS, Counts, count_values, merge_counts
from gpuboost.data.binning.cutting import BinLimits, Summaries, list_coded_features, make_weights_whole
from gpuboost.data.numbering import number_values
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches
from gpuboost.limits import check_table_shape


class BatchedMatrix:
    """A RawTable whose methods each make one pass. `read_matrices` yields the matrix of each batch's kept rows."""

    device = "cpu"
    came_from_gpu = False

    def __init__(self, batches: Batches, schema: Schema, read_matrices: Callable[[], Iterator[np.ndarray]]) -> None:
        self.schema, self.n_rows, self.row_partition = schema, batches.n_rows, batches.row_partition
        n_all_rows = self.row_partition.count(self.n_rows)
        check_table_shape((n_all_rows, schema.width))
        self.is_large = n_all_rows * schema.width >= tuning.current.min_gpu_fit_cells
        self.batches = batches
        self._read_matrices = read_matrices

    def summarise(
        self, backend: Binner, host: Binner, features: np.ndarray, sample: np.ndarray | None, limits: BinLimits
    ) -> Summaries:
        """Cut numeric features from the sample. Count the values of the others, or of all if there is no sample."""
        is_counted = self.schema.is_categorical[features] | (sample is None)
        matrix, counts = self._take_and_count(np.arange(0) if sample is None else sample, features[is_counted])
        if (numeric := features[~is_counted]).size:
            weights = make_weights_whole(self.batches.weights, self.row_partition, sample)
            weights = None if weights is None else np.concatenate(self.row_partition.gather(weights))
            yield from zip(numeric, host.find_cuts(matrix, None, weights, numeric, limits.max_bins), strict=True)
        yield from counts.items()

    def _take_and_count(self, sample: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, dict[int, Counts]]:
        """Return the matrix of all processes' `sample` rows, and the counts of these features' values in all rows."""
        weights = make_weights_whole(self.batches.weights, self.row_partition)
        taken, counts = [np.empty((0, self.schema.width), np.float32)], dict.fromkeys(features.tolist(), NO_COUNTS)
        for rows, matrix in self._read():
            taken.append(matrix[sample[slice(*np.searchsorted(sample, (rows.start, rows.stop)))] - rows.start])
            for feature, so_far in counts.items():
                own = count_values(matrix[:, feature], None if weights is None else weights[rows])
                counts[feature] = merge_counts([so_far, own])
        gather = self.row_partition.gather
        taken = gather(np.concatenate(taken))
        return np.concatenate(taken), {feature: merge_counts(gather(own)) for feature, own in counts.items()}

    def bin(self, backend: Binner, cuts: list[FeatureCuts]) -> tuple[Bins, np.ndarray]:
        bins = Bins(None, self.n_rows, make_cut_table(cuts).bin_offsets, self.schema.is_categorical.copy())
        columns, flags = empty_columns(bins), np.zeros((2, len(cuts)), bool)
        crowded = {feature: np.empty(self.n_rows) for feature in list_coded_features(self.schema, cuts)}
        for rows, matrix in self._read():
            binned, has_strays = backend.bin_matrix(matrix, None, cuts, bins.is_categorical)
            columns[:, rows] = binned.columns
            flags |= has_strays, binned.has_gaps
            for feature, values in crowded.items():
                values[rows] = matrix[:, feature]
        codes = tuple(self._code_categories(*pair) for pair in crowded.items())
        has_strays, has_gaps = np.any(self.row_partition.gather(flags), axis=0)
        return bins._replace(columns=columns, category_codes=codes, has_gaps=has_gaps), has_strays

    def _code_categories(self, feature: int, values: np.ndarray) -> CategoryCodes:
        """Number a column's values among the categories of all processes."""
        own, codes = number_values(values)
        categories = self.row_partition.list_distinct(own)
        new_codes = np.append(0, np.searchsorted(categories, own) + 1).astype(np.int32)
        return CategoryCodes(feature, categories, new_codes[codes])

    def _read(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each matrix that has rows, after their place among this process's rows."""
        stop = 0
        for matrix in filter(len, self._read_matrices()):
            stop += len(matrix)
            yield slice(stop - len(matrix), stop), matrix
