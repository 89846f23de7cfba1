"""Walking fitted trees on the device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS, WARP
from gpuboost.backends.cuda.matrix import count_chunk_rows, place_in_chunks
from gpuboost.backends.cuda.parking import find_card
from gpuboost.backends.cuda.prediction_arguments import (
    MAX_KEPT_COLUMNS,
    PREDICTION_THREADS,
    TREES_PER_TURN,
    RowTile,
    ShortForks,
)
from gpuboost.backends.cuda.runtime.driver import Buffer, Limits
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer
from gpuboost.backends.cuda.runtime.watchdog import split_trees
from gpuboost.backends.protocol import Array, Predictor
from gpuboost.formulas.prediction.walks import Walker

_FLOAT64 = np.dtype(np.float64)
_LEAF_BYTES = 4 * TREES_PER_TURN * PREDICTION_THREADS
_MOST_TILE_BYTES = 48 << 10  # kept low, as the first-level cache holds the trees and gets what the blocks leave


class PlacedTrees(NamedTuple):
    walker: Walker
    short: ShortForks
    buffers: Sequence[Buffer] = ()  # set if the trees outlive the call that placed them


def _place_trees(launcher: Launcher, arena: Arena, walker: Walker) -> PlacedTrees:
    n_nodes = len(walker.forks)
    placed = arena.upload_fields(walker)
    short = ShortForks(arena.upload(walker.walks["root"]), arena.empty(2 * n_nodes, np.uint32))
    launcher.launch("shorten_forks", (placed, n_nodes, short), launcher.count_blocks(n_nodes))
    return PlacedTrees(placed, short)


def _find_trees(launcher: Launcher, passing: Arena, array: Array, predictor: Predictor) -> PlacedTrees:
    """Return the model's trees on the GPU. They are kept there for later calls only if the rows are on the GPU too."""
    models = find_card(launcher.driver).models
    if (placed := models.get(predictor)) is not None:
        return placed
    if isinstance(array, np.ndarray):
        return _place_trees(launcher, passing, predictor.walker)
    with Arena(launcher.driver, is_pooled=False) as arena:
        placed = _place_trees(launcher, arena, predictor.walker)
        launcher.driver.wait()  # later calls have other streams, which do not wait for ours
        models[predictor] = placed = placed._replace(buffers=arena.detach())
        return placed


def plan_tile(limits: Limits, walker: Walker, n_rows: int) -> tuple[RowTile, int]:
    """Choose what a block keeps in shared memory, and return that with its size in bytes."""
    most_row_bytes = (limits.shared_bytes_per_block - _LEAF_BYTES) // WARP  # a row's part of the smallest tile
    n_outputs = walker.n_outputs if 1 < walker.n_outputs <= most_row_bytes // 32 else 0
    n_columns = min(walker.n_used_columns, MAX_KEPT_COLUMNS, (most_row_bytes - 8 * n_outputs) // 4)
    row_bytes = 4 * n_columns + 8 * n_outputs
    most_bytes = min(limits.shared_bytes_per_block // 2 - 1024, _MOST_TILE_BYTES)  # so that two blocks fit
    # A block's rows read the same trees, so a tile has as many rows as it can while the cache has room for the trees.
    tile_rows = PREDICTION_THREADS
    while tile_rows > WARP and (
        _LEAF_BYTES + tile_rows * row_bytes > most_bytes or n_rows < 2 * limits.n_multiprocessors * tile_rows
    ):
        tile_rows //= 2
    return RowTile(tile_rows.bit_length() - 1, n_columns, n_outputs), _LEAF_BYTES + tile_rows * row_bytes


def count_walked_rows(launcher: Launcher, array: Array, walker: Walker) -> int:
    """Return how many rows one launch predicts. Even a wide table gets enough to fill the GPU, if memory allows."""
    n_rows = array.shape[0]
    row_bytes = 8 * max(array.shape[1], walker.n_outputs)
    filling_rows = min(launcher.count_blocks(n_rows) * THREADS, n_rows)
    chunk_rows = count_chunk_rows(n_rows, row_bytes)
    if chunk_rows >= filling_rows:
        return chunk_rows
    # A row from the host needs room for both its values and its scores.
    affordable_rows = int(tuning.current.gpu_spare_fraction * launcher.driver.free_bytes()) // (2 * row_bytes)
    return max(chunk_rows, min(filling_rows, affordable_rows))


def add_trees(launcher: Launcher, array: Array, predictor: Predictor, trees: range, scores: Array | None) -> Array:
    driver, walker = launcher.driver, predictor.walker
    n_rows, n_outputs = array.shape[0], walker.n_outputs
    is_on_host = isinstance(array, np.ndarray)
    with Arena(driver) as arena:
        placed = _find_trees(launcher, arena, array, predictor)
        chunk_rows = count_walked_rows(launcher, array, walker)
        batches = split_trees(walker.walks[trees.start : trees.stop], chunk_rows)
        tile, shared_bytes = plan_tile(driver.limits, walker, chunk_rows)
        if scores is None:
            earlier, earlier_stride = placed.walker.base_scores, 0
        else:
            are_on_host = isinstance(scores, np.ndarray)
            earlier = arena.upload(scores) if are_on_host else DevicePointer(driver.adopt(scores).address, _FLOAT64)
            earlier_stride = n_outputs
        # A download waits for the GPU, so hold several chunks' scores. Meanwhile uploads overlap with walking.
        held_rows = math.ceil(count_chunk_rows(n_rows, 8 * n_outputs) / chunk_rows) * chunk_rows
        if is_on_host:
            result, sums = np.empty((n_rows, n_outputs)), arena.empty(min(held_rows, n_rows) * n_outputs, np.float64)
        else:
            result, address = driver.new_array((n_rows, n_outputs), _FLOAT64)
            sums = DevicePointer(address, _FLOAT64)

        for first, matrix in place_in_chunks(driver, arena, array, chunk_rows):
            start = (earlier.advanced(first * earlier_stride), earlier_stride)
            target = sums.advanced((first % held_rows if is_on_host else first) * n_outputs)
            n_blocks = math.ceil(matrix.n_rows / (1 << tile.row_bits))
            for batch in batches:
                bounds = trees.start + batch.start, trees.start + batch.stop
                arguments = (matrix, placed.walker, placed.short, tile, bounds, start, target)
                launcher.bind("walk_trees", arguments, n_blocks, PREDICTION_THREADS, shared_bytes)()
                start = (target, n_outputs)
            stop = first + matrix.n_rows
            if is_on_host and (stop == n_rows or stop % held_rows == 0):
                driver.download(result[first - first % held_rows : stop], sums.address)
    return result
