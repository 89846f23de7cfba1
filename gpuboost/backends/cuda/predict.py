"""Walking fitted trees on the device."""

import math

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.cuda.matrix import count_chunk_rows, describe, place_in_chunks
from gpuboost.backends.cuda.runtime.driver import ArrayView
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.cuda.runtime.watchdog import split_trees
from gpuboost.backends.protocol import Array
from gpuboost.formulas.prediction.walks import Walker

_FLOAT64 = np.dtype(np.float64)


def _count_walked_rows(launcher: Launcher, array: Array, walker: Walker) -> int:
    """In a chunk. That of a wide table still fills the device, if there is memory to spare."""
    n_rows = array.shape[0]
    row_bytes = 8 * max(array.shape[1], walker.n_outputs)
    filling_rows = min(launcher.count_blocks(n_rows) * THREADS, n_rows)
    chunk_rows = count_chunk_rows(n_rows, row_bytes)
    if chunk_rows >= filling_rows:
        return chunk_rows
    # A row takes its raw values, those that the trees use, and its scores.
    affordable_rows = int(tuning.current.gpu_spare_fraction * launcher.driver.free_bytes()) // (3 * row_bytes)
    return max(chunk_rows, min(filling_rows, affordable_rows))


def add_trees(launcher: Launcher, array: Array, walker: Walker, trees: range, scores: Array | None) -> Array:
    driver = launcher.driver
    n_rows = array.shape[0]
    n_outputs = walker.n_outputs
    is_on_host = isinstance(array, np.ndarray)
    chunk_rows = _count_walked_rows(launcher, array, walker)
    batches = split_trees(walker.walks[trees.start : trees.stop], chunk_rows)
    with Arena(driver) as arena:
        device_walker = arena.upload_fields(walker)
        values = arena.empty(walker.n_used_columns * chunk_rows, np.float64)
        if scores is None:
            earlier = device_walker.base_scores
            earlier_stride = 0
        else:
            are_on_host = isinstance(scores, np.ndarray)
            earlier = arena.upload(scores) if are_on_host else DevicePointer(driver.adopt(scores).address, _FLOAT64)
            earlier_stride = n_outputs
        if is_on_host:
            result, sums = np.empty((n_rows, n_outputs)), arena.empty(chunk_rows * n_outputs, np.float64)
        else:
            result, address = driver.new_array((n_rows, n_outputs), _FLOAT64)
            sums = DevicePointer(address, _FLOAT64)

        for first, matrix in place_in_chunks(driver, arena, array, chunk_rows):
            start = (earlier.advanced(first * earlier_stride), earlier_stride)
            target = sums if is_on_host else sums.advanced(first * n_outputs)
            for batch in batches:
                bounds = trees.start + batch.start, trees.start + batch.stop
                arguments = (matrix, device_walker, bounds, values, start, target)
                launcher.launch("walk_trees", arguments, launcher.count_blocks(matrix.n_rows))
                start = (target, n_outputs)
            if is_on_host:
                driver.download(result[first : first + matrix.n_rows], sums.address)
    return result


def exponentials(launcher: Launcher, scores: Array) -> Array:
    view = launcher.driver.adopt(scores)
    result, address = launcher.driver.new_array(view.shape, _FLOAT64)
    count = math.prod(view.shape)
    arguments = (DevicePointer(view.address, _FLOAT64), count, DevicePointer(address, _FLOAT64))
    launcher.launch("fill_exponentials", arguments, launcher.count_blocks(count))
    return result


def sort_rows(launcher: Launcher, scores: Array) -> Array:
    view = launcher.driver.adopt(scores)
    result, address = launcher.driver.new_array(view.shape, _FLOAT64)
    arguments = (DevicePointer(view.address, _FLOAT64), view.shape, DevicePointer(address, _FLOAT64))
    launcher.launch("sort_rows", arguments, launcher.count_blocks(view.shape[0]))
    return result


def probabilities(launcher: Launcher, scores: Array, n_classes: int) -> Array:
    view = launcher.driver.adopt(scores)
    n_rows, n_scores = view.shape
    result, address = launcher.driver.new_array((n_rows, n_classes), _FLOAT64)
    arguments = (DevicePointer(view.address, _FLOAT64), n_rows, n_scores, n_classes, DevicePointer(address, _FLOAT64))
    launcher.launch("fill_probabilities", arguments, launcher.count_blocks(n_rows))
    return result


def labels(launcher: Launcher, scores: Array, classes: np.ndarray) -> Array:
    driver = launcher.driver
    view = launcher.driver.adopt(scores)
    n_rows, n_scores = view.shape
    n_blocks = launcher.count_blocks(n_rows)
    with Arena(driver) as arena:
        positions = arena.empty(n_rows, np.int64)
        launcher.launch(
            "fill_likeliest", (DevicePointer(view.address, _FLOAT64), n_rows, n_scores, positions), n_blocks
        )
        if classes.dtype.kind not in "biuf":
            return classes[download(driver, positions, n_rows)]
        table = describe(ArrayView(arena.upload(classes).address, classes.shape, (classes.itemsize,), classes.dtype))
        chosen = table._replace(n_rows=n_rows, selects_rows=True, selected_rows=positions)
        result, address = driver.new_array((n_rows,), classes.dtype)
        launcher.launch("pack_elements", (chosen, 1, classes.itemsize, DevicePointer(address, classes.dtype)), n_blocks)
    return result
