"""SHAP values on the device, a chunk of rows at a time."""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.cuda.matrix import place_in_chunks
from gpuboost.backends.cuda.prediction_arguments import N_CASES, Paths, Tour
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer
from gpuboost.backends.cuda.tours import list_steps
from gpuboost.backends.protocol import Array
from gpuboost.formulas.prediction.shap import Explainer, count_lines, count_row_results

BLOCK_ROWS = 64  # small, so that a chunk of few rows still reaches every multiprocessor
_WORK_PER_POINT = 4  # the cost of one point for one step and row, in steps down a tree
_LEAST_CHARGED_ROWS = 1 << 14  # fewer rows take no less time, as each thread then waits for memory
_LEAST_SHARING_ROWS = 128  # unless shared memory holds this many rows' paths, global memory is faster
_MOST_SHARED_PATH_BYTES = 1024


class Plan(NamedTuple):
    n_point_pairs: int
    n_kinds: int
    n_path_lines: int
    shared_bytes: int  # the shared memory of a block; 0 if the paths stay in global memory
    chunk_rows: int
    launch_steps: int


def plan_explanation(launcher: Launcher, array: Array, explainer: Explainer, depth: int) -> Plan:
    """Plan the chunks and launches. A chunk has enough rows to fill the device, if there is memory for them."""
    settings, driver = tuning.current, launcher.driver
    n_point_pairs, n_kinds = math.ceil(explainer.n_points / 2), 4 if explainer.has_pairs else 2
    n_path_lines = (1 + explainer.has_pairs) * (depth + 1) * n_point_pairs
    path_bytes = 16 * n_path_lines + depth + 1
    is_shared = path_bytes <= min(driver.limits.shared_bytes_per_block // _LEAST_SHARING_ROWS, _MOST_SHARED_PATH_BYTES)

    row_bytes = path_bytes + 8 * count_lines(explainer, -1)
    if isinstance(array, np.ndarray):
        row_bytes += 8 * (array.shape[1] + count_row_results(explainer))
    free_bytes = driver.free_bytes()
    usual_bytes = min(settings.chunk_bytes, free_bytes // 3)
    budget = max(usual_bytes, int(settings.gpu_spare_fraction * free_bytes))
    n_rows = array.shape[0]
    chunk_rows = max(min(n_rows, launcher.count_blocks(n_rows) * THREADS, budget // row_bytes), 1)

    step_work = _WORK_PER_POINT * explainer.n_points * max(chunk_rows, _LEAST_CHARGED_ROWS)
    step_work *= 1 + explainer.has_pairs * depth // 2  # an edge is paired with each edge above it
    step_bytes = 16 * N_CASES * n_kinds * n_point_pairs
    launch_steps = max(min(settings.launch_work // step_work, usual_bytes // step_bytes), 1)
    return Plan(n_point_pairs, n_kinds, n_path_lines, is_shared * BLOCK_ROWS * path_bytes, chunk_rows, launch_steps)


def explain(launcher: Launcher, array: Array, explainer: Explainer, shape: tuple[int, ...]) -> Array:
    driver = launcher.driver
    is_on_host = isinstance(array, np.ndarray)
    row_size = count_row_results(explainer)
    steps, steps_of_outputs, depth = list_steps(explainer)
    with Arena(driver) as arena:
        placed = arena.upload_fields(explainer)
        placed_steps = arena.upload(steps)
        if not is_on_host:
            result, address = driver.new_array(shape, np.dtype(np.float64))
            values = DevicePointer(address, np.dtype(np.float64))
        plan = plan_explanation(launcher, array, explainer, depth)
        stride = plan.chunk_rows
        if is_on_host:
            result, values = np.empty(shape), arena.empty(stride * row_size, np.float64)
        cells = arena.zeros(count_lines(explainer, -1) * stride, np.float64)
        lines = arena.zeros(2 * plan.n_path_lines * stride, np.float64)
        paths = Paths(depth + 1, stride, lines, arena.zeros((depth + 1) * stride, np.uint8))
        n_step_factors = 2 * plan.n_point_pairs * N_CASES * plan.n_kinds
        factors = arena.empty(min(plan.launch_steps, len(steps)) * n_step_factors, np.float64)
        kernel = "explain_pairs" if explainer.has_pairs else "explain_trees"
        kernel += "_in_shared_memory" if plan.shared_bytes else ""

        def take_steps(chosen: range, component: int, n_rows: int) -> None:
            first_step = placed_steps.advanced(2 * chosen.start)
            tour = Tour(first_step, len(chosen), plan.n_point_pairs, plan.n_kinds, component, factors)
            n_items = 2 * plan.n_point_pairs * len(chosen)
            launcher.launch("fill_step_factors", (placed, tour), launcher.count_blocks(n_items))
            arguments = (placed, tour, cells, paths, n_rows)
            launcher.bind(kernel, arguments, math.ceil(n_rows / BLOCK_ROWS), BLOCK_ROWS, plan.shared_bytes)()

        for first, matrix in place_in_chunks(driver, arena, array, stride):
            n_rows = matrix.n_rows
            n_blocks = launcher.count_blocks(n_rows, BLOCK_ROWS)
            target = values if is_on_host else values.advanced(first * row_size)
            launcher.bind("start_sheets", (matrix, placed, cells, stride), n_blocks, BLOCK_ROWS)()
            for output, own in enumerate(steps_of_outputs):
                for start in range(0, len(own), plan.launch_steps):
                    take_steps(own[start : start + plan.launch_steps], output % explainer.walker.leaf_width, n_rows)
                launcher.bind("finish_sheets", (placed, cells, stride, n_rows, output, target), n_blocks, BLOCK_ROWS)()
            if is_on_host:
                driver.download(result[first : first + n_rows], values.address)
    return result
