"""Cutting columns and finding each value's bin, on the device."""

import math

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import FEATURES_PER_THREAD, PREFIX_SHARED_BYTES, TILE_WIDTH
from gpuboost.backends.cuda.matrix import count_chunk_rows, place_in_chunks, place_whole
from gpuboost.backends.cuda.parking import GpuColumns, make_room_or_raise
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download, require_memory
from gpuboost.backends.cuda.sorting import bind_sort
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Array, Bins, FeatureCuts
from gpuboost.formulas.cuts import SortedColumn

_MAX_BATCH_BYTES = 1 << 32  # the most bytes of columns to sort at once, as their keys are numbered in 32 bits
_FIT_BYTES_PER_ROW = 44  # a target, a score, two derivatives, two entries and a leaf number


def find_cuts(
    launcher: Launcher,
    array: Array,
    rows: np.ndarray | None,
    weights: np.ndarray | None,
    features: np.ndarray,
    max_bins: int,
) -> list[FeatureCuts]:
    driver = launcher.driver
    n_rows = array.shape[0] if rows is None else len(rows)
    batch_size = _size_batch(launcher, array, n_rows, len(features))
    n_blocks = launcher.count_blocks(n_rows)
    result_size = 2 + 2 * max_bins
    # This counts the batch, the rows' numbers and weights, and the results.
    n_bytes = 16 * n_rows * (batch_size + 1) + 8 * len(features) * (result_size + 1)
    require_memory(driver.free_bytes(), "Choosing the bins", n_bytes)
    with Arena(driver) as arena:
        matrix = place_whole(driver, arena, array, rows)
        row_weights = None if weights is None else arena.upload(weights)
        feature_numbers = arena.upload(features.astype(np.int64))
        keys, spare = arena.empty(batch_size * n_rows, np.int64), arena.empty(batch_size * n_rows, np.int64)
        results = arena.empty(len(features) * result_size, np.float64)
        for first in range(0, len(features), batch_size):
            batch = feature_numbers.advanced(first)
            count = min(batch_size, len(features) - first)
            launcher.launch("gather_keys", (matrix, batch, count, keys), n_blocks)
            sort, values, run_weights = bind_sort(launcher, keys, spare, count, n_rows)
            for launch in sort:
                launch()
            if row_weights is not None:
                driver.zero(run_weights.address, 8 * count * n_rows)
                launcher.launch("weigh_runs", (matrix, batch, count, row_weights, values, run_weights), n_blocks)
            first_column = SortedColumn(values, n_rows, row_weights is not None, run_weights)  # the others follow it
            arguments = (first_column, max_bins, results.advanced(first * result_size))
            launcher.launch("cut_columns", arguments, count, PREFIX_SHARED_BYTES)
        found = download(driver, results, (len(features), result_size))
    edges, tops = found[:, 2 : 2 + max_bins], found[:, 2 + max_bins :]
    return [
        FeatureCuts(edges[position, : int(n_bins)].copy(), tops[position, : int(n_bins)].copy(), bool(is_exact))
        for position, (n_bins, is_exact) in enumerate(found[:, :2])
    ]


def _size_batch(launcher: Launcher, array: Array, n_rows: int, n_features: int) -> int:
    """Return how many columns to sort at once."""
    spare_bytes = int(tuning.current.gpu_spare_fraction * launcher.driver.free_bytes())
    # One thread cuts each column, so a batch should be large. It may use the memory that the bins will need later.
    budget = max(tuning.current.chunk_bytes, min(2 * math.prod(array.shape), spare_bytes, _MAX_BATCH_BYTES))
    n_batches = math.ceil(n_features / max(budget // (16 * n_rows), 1))
    return math.ceil(n_features / n_batches)


def read_column(launcher: Launcher, array: Array, rows: np.ndarray | None, feature: int) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array[slice(None) if rows is None else rows, feature].astype(np.float64)
    n_bytes = 8 + (8 * array.shape[0] if rows is None else 16 * len(rows))
    make_room_or_raise(launcher.driver, "Reading a column of categories", n_bytes)
    with Arena(launcher.driver) as arena:
        matrix = place_whole(launcher.driver, arena, array, rows)
        features = arena.upload(np.array([feature], np.int64))
        keys = arena.empty(matrix.n_rows, np.int64)
        launcher.launch("gather_keys", (matrix, features, 1, keys), launcher.count_blocks(matrix.n_rows))
        launcher.launch("keys_to_values", (keys, matrix.n_rows), launcher.count_blocks(matrix.n_rows))
        return download(launcher.driver, keys, matrix.n_rows).view(np.float64)


def _signed_keys(values: np.ndarray) -> np.ndarray:
    """Return the integers that `bin_rows` compares in place of floats: the bits of |value|, with the value's sign."""
    sizes = np.abs(values).view(np.int64)
    return np.where(values < 0, -sizes, sizes)


def bin_matrix(
    launcher: Launcher, array: Array, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
) -> tuple[Bins, np.ndarray]:
    driver = launcher.driver
    table = make_cut_table(cuts)
    bins = Bins(None, array.shape[0] if rows is None else len(rows), table.bin_offsets, is_categorical)
    is_on_host = isinstance(array, np.ndarray)
    raw_row_bytes = bins.n_features * array.itemsize if is_on_host else 0
    chunk_rows = count_chunk_rows(bins.n_rows, max(raw_row_bytes, 1))
    passing_bytes = chunk_rows * raw_row_bytes + sum(part.nbytes for part in table) + 8 * bins.n_features
    _require_bin_memory(launcher, bins, passing_bytes + (0 if rows is None else 8 * len(rows)))

    cells = driver.allocate(bins.n_bytes)
    with Arena(driver) as arena:
        keys = _signed_keys(table.upper_edges), _signed_keys(table.top_values)
        device_table = tuple(map(arena.upload, (table.bin_offsets, *keys, table.is_exact)))
        flags = arena.zeros(2 * bins.n_features, np.int32)
        if is_on_host:
            chunks = place_in_chunks(driver, arena, array if rows is None else array[rows], chunk_rows)
        else:
            chunks = iter([(0, place_whole(driver, arena, array, rows))])
        for first, matrix in chunks:
            target = DevicePointer(cells.address, bins.dtype).advanced(first)
            blocks_per_share = launcher.count_blocks(matrix.n_rows)
            results = target, bins.n_rows, bins.dtype == np.uint16, flags, flags.advanced(bins.n_features)
            arguments = (matrix, device_table, bins.n_features, blocks_per_share, results)
            n_blocks = blocks_per_share * math.ceil(bins.n_features / FEATURES_PER_THREAD)
            launcher.launch("bin_rows", arguments, n_blocks, PREFIX_SHARED_BYTES)
        has_strays, has_gaps = download(driver, flags, (2, bins.n_features)).astype(bool)
    return bins._replace(columns=GpuColumns.on_gpu(driver, bins, cells, cells.address), has_gaps=has_gaps), has_strays


def _require_bin_memory(launcher: Launcher, bins: Bins, passing_bytes: int) -> None:
    """Raise if even the bins do not fit. The error gives the need of a whole fit, which the user has to plan for."""
    driver = launcher.driver
    if bins.n_bytes + passing_bytes > driver.free_bytes():
        tile_bytes = bins.n_rows * math.ceil(bins.n_features / TILE_WIDTH) * TILE_WIDTH
        kept_bytes = bins.n_bytes if bins.dtype == np.uint16 else tile_bytes
        fit_bytes = kept_bytes + bins.n_rows * _FIT_BYTES_PER_ROW + driver.limits.headroom_bytes
        n_bytes = max(bins.n_bytes + passing_bytes, fit_bytes)
        require_memory(driver.free_bytes(), "Even the smallest fit on this table", n_bytes)
