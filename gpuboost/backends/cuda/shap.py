"""SHAP values on the device, a grid of rows at a time."""

import math

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.cuda.matrix import count_chunk_rows, place_in_chunks
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer
from gpuboost.backends.protocol import Array
from gpuboost.formulas.prediction.shap import Cursor, Explainer

_WORK_PER_POINT = 4  # of an edge and a row, in steps down a tree
_LEAST_CHARGED_ROWS = 1 << 14  # fewer take no less time, as each thread then waits for its own memory


def _place_explainer(launcher: Launcher, arena: Arena, explainer: Explainer) -> Explainer:
    """With a table of its edges' factors, unless that would be large."""
    n_edges = len(explainer.edges)
    n_factors = 4 * n_edges * explainer.n_points
    has_factors = 8 * n_factors <= tuning.current.chunk_bytes
    placed = arena.upload_fields(explainer)._replace(
        walker=arena.upload_fields(explainer.walker),
        has_factors=has_factors,
        factors=arena.empty(n_factors if has_factors else 0, np.float64),
    )
    if has_factors:
        launcher.launch("fill_edge_factors", (placed, n_edges), launcher.count_blocks(n_edges))
    return placed


def explain(launcher: Launcher, array: Array, explainer: Explainer, n_lines: int, shape: tuple[int, ...]) -> Array:
    driver = launcher.driver
    is_on_host = isinstance(array, np.ndarray)
    row_size = math.prod(shape[1:])
    most_rows = count_chunk_rows(shape[0], 8 * row_size) if is_on_host else max(shape[0], 1)
    n_blocks = launcher.count_blocks(min(most_rows, tuning.current.batch_bytes // (8 * n_lines)))
    chunk_rows = min(most_rows, n_blocks * THREADS)
    step_work = _WORK_PER_POINT * explainer.n_points * max(chunk_rows, _LEAST_CHARGED_ROWS)
    step_work *= 1 + explainer.has_pairs * explainer.n_points  # an edge meets each one above it
    n_steps = max(tuning.current.launch_work // step_work, 1)
    n_launches = math.ceil(len(explainer.edges) * explainer.walker.leaf_width / n_steps)
    with Arena(driver) as arena:
        placed = _place_explainer(launcher, arena, explainer)
        sheets = arena.empty(n_lines * n_blocks * THREADS, np.float64)
        cursors = arena.empty(len(Cursor._fields) * chunk_rows, np.int64)
        if is_on_host:
            result, values = np.empty(shape), arena.empty(chunk_rows * row_size, np.float64)
        else:
            result, address = driver.new_array(shape, np.dtype(np.float64))
            values = DevicePointer(address, np.dtype(np.float64))
        for first, matrix in place_in_chunks(driver, arena, array, chunk_rows):
            target = values if is_on_host else values.advanced(first * row_size)
            for turn in range(n_launches):
                launcher.launch("explain_trees", (matrix, placed, sheets, cursors, turn > 0, n_steps, target), n_blocks)
            if is_on_host:
                driver.download(result[first : first + matrix.n_rows], values.address)
    return result
