"""The Backend protocol on the CPU."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends import size_checks, tuning
from gpuboost.backends.cpu import shap
from gpuboost.backends.cpu.binning import bin_rows, cut_features, index_cuts
from gpuboost.backends.cpu.eval_scores import CpuEvalScores
from gpuboost.backends.cpu.growth.boosting import CpuGrowth
from gpuboost.backends.cpu.growth.impurity import CpuImpurityGrowth
from gpuboost.backends.cpu.growth.stepping import ThreadPool
from gpuboost.backends.cpu.joint import CpuPasses
from gpuboost.backends.cpu.linear import CpuDescent
from gpuboost.backends.cpu.prediction import links, masks, walks
from gpuboost.backends.cpu.prediction.mask_trees import BLOCK, Masking
from gpuboost.backends.cpu.runtime.matrix import view_matrix
from gpuboost.backends.cpu.runtime.structs import Struct, aligned_zeros
from gpuboost.backends.gapped import read_absent_value
from gpuboost.backends.layout import count_affordable_rooms, describe_watched, empty_columns, make_cut_table
from gpuboost.backends.lists import take_listed_rows
from gpuboost.backends.protocol import (
    Bins,
    EvalTable,
    FeatureCuts,
    ImpurityProblem,
    Joint,
    MemoryPlanner,
    Predictor,
    Problem,
)
from gpuboost.formulas.boosting.linear import LinearWork
from gpuboost.formulas.prediction.shap import Explainer

Result = TypeVar("Result")

_MAX_SAMPLE_CELLS = 1 << 19  # the most cells that one thread gathers and sorts at a time
_ROWS_PER_COPY = 1 << 16
_MAX_TASK_CELLS = 1 << 27  # keeps tasks so short that Ctrl-C acts at once


class CpuBackend:
    """The CPU backend. Its threads last only as long as the `with` block, so a forked process inherits none."""

    name = "cpu"
    planner = MemoryPlanner()

    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads

    def __enter__(self) -> "CpuBackend":
        return self

    def __exit__(self, *exception: object) -> None:
        if "_thread_pool" in vars(self):
            self._thread_pool.commands.drop()
            self._thread_pool.dismiss()
        if "_executor" in vars(self):
            self._executor.shutdown(cancel_futures=True)

    @cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._n_threads, "gpuboost")

    @cached_property
    def _thread_pool(self) -> ThreadPool:
        return ThreadPool(self._executor, self._n_threads)

    def _map_ranges(
        self, task: Callable[[int, int], Result], n_items: int, item_cells: int, max_task_cells: int = _MAX_TASK_CELLS
    ) -> list[Result]:
        n_cells = n_items * item_cells
        thread_cells = 8 * tuning.current.min_cells_per_thread  # starting a thread costs more than calling on the pool
        if n_cells <= max_task_cells and (n_cells < 2 * thread_cells or self._n_threads == 1):
            return [task(0, n_items)]
        n_threads = max(min(self._n_threads, n_cells // thread_cells), 1)
        n_tasks = min(n_threads * max(math.ceil(n_cells / max_task_cells / n_threads), 2), n_items)
        self._thread_pool.dismiss()  # spinning helpers would occupy the threads that these tasks need
        bounds = [n_items * index // n_tasks for index in range(n_tasks + 1)]
        return list((self._executor.map if n_threads > 1 else map)(task, bounds[:-1], bounds[1:]))

    def expect_fit(self) -> None:
        """Do nothing, as the CPU's code is loaded when it is first called."""

    def mark_queue(self) -> None:
        self._thread_pool.commands.mark()

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy_array(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def find_cuts(
        self,
        matrix: np.ndarray,
        rows: np.ndarray | None,
        weights: np.ndarray | None,
        features: np.ndarray,
        max_bins: int,
    ) -> list[FeatureCuts]:
        chosen = np.arange(len(matrix)) if rows is None else rows

        def cut(start: int, stop: int) -> list[FeatureCuts]:
            return cut_features(matrix, chosen, weights, features[start:stop], max_bins)

        parts = self._map_ranges(cut, len(features), len(chosen), _MAX_SAMPLE_CELLS)
        return [cuts for part in parts for cuts in part]

    def read_column(self, matrix: np.ndarray, rows: np.ndarray | None, feature: int) -> np.ndarray:
        return matrix[slice(None) if rows is None else rows, feature].astype(np.float64)

    def bin_matrix(
        self, matrix: np.ndarray, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
    ) -> tuple[Bins, np.ndarray]:
        matrix = matrix if rows is None else matrix[rows]
        table = make_cut_table(cuts)
        bins = Bins(None, len(matrix), table.bin_offsets, is_categorical)
        columns = np.empty((bins.n_features, bins.n_rows), bins.dtype)
        has_strays, has_gaps = np.zeros((2, bins.n_features), bool)
        column_bytes = columns[..., None].view(np.uint8)
        bin_range = partial(bin_rows, view_matrix(matrix), table, index_cuts(table), column_bytes, has_strays, has_gaps)
        self._map_ranges(bin_range, bins.n_rows, bins.n_features)
        return bins._replace(columns=columns, has_gaps=has_gaps), has_strays

    def export_bins(self, bins: Bins) -> Bins:
        return bins

    def import_bins(self, host_bins: Bins) -> Bins:
        return host_bins

    def take_rows(self, bins: Bins, rows: np.ndarray) -> Bins:
        if bins.is_sparse:
            return take_listed_rows(bins, rows)
        taken = bins._replace(n_rows=len(rows))
        if not bins.is_by_row:
            return taken._replace(columns=bins.columns.take(rows, axis=1))
        columns = empty_columns(taken)
        for first in range(0, len(rows), _ROWS_PER_COPY):
            columns.T[first : first + _ROWS_PER_COPY] = bins.columns.T[rows[first : first + _ROWS_PER_COPY]]
        return taken._replace(columns=columns)

    def read_bins(self, bins: Bins, feature: int) -> np.ndarray:
        return bins.columns[feature]

    def replace_columns(self, bins: Bins, changed: Bins, columns: dict[int, np.ndarray]) -> Bins:
        filled = np.empty((changed.n_features, bins.n_rows), changed.dtype)
        for feature in range(changed.n_features):
            filled[feature] = columns[feature] if feature in columns else bins.columns[feature]
        return changed._replace(columns=filled)

    def _count_useful_threads(self, bins: Bins) -> int:
        # Each further thread saves less time than the one before, but costs the leader as much bookkeeping.
        n_cells = bins.n_rows + len(bins.lists.rows) if bins.is_sparse else bins.n_rows * bins.n_features
        return max(min(self._n_threads, math.isqrt(4 * n_cells // tuning.current.min_cells_per_thread)), 1)

    def start_growth(self, bins: Bins, problem: Problem) -> CpuGrowth:
        size_checks.check_problem(bins, problem)
        return CpuGrowth(bins, problem, self._thread_pool, self._map_ranges, self._count_useful_threads(bins))

    def start_impurity_growth(self, bins: Bins, problem: ImpurityProblem) -> CpuImpurityGrowth:
        size_checks.check_rows(bins, problem.search.targets.weights)
        n_threads = min(self._count_useful_threads(bins), count_affordable_rooms(bins, problem.search))
        return CpuImpurityGrowth(bins, problem, self._thread_pool, n_threads)

    def bind_passes(
        self, joint: Joint, scores: np.ndarray, derivatives: np.ndarray | int, losses: np.ndarray | int
    ) -> CpuPasses:
        """Return a function that runs a joint loss's passes over these arrays, outside any fit."""
        return CpuPasses(self._map_ranges, joint, scores, derivatives, losses)

    def start_descent(self, work: LinearWork) -> CpuDescent:
        return CpuDescent(self._map_ranges, work)

    def start_eval_scores(self, bins: Bins, table: EvalTable) -> CpuEvalScores:
        return CpuEvalScores(self._map_ranges, describe_watched(bins, table), table.row_partition)

    def add_trees(
        self, matrix: np.ndarray | csr_array, predictor: Predictor, trees: range, scores: np.ndarray | None
    ) -> np.ndarray:
        size_checks.check_walk(matrix, predictor, trees, scores)
        walker = predictor.walker
        if predictor.cpu_struct is None:
            predictor.cpu_struct = Struct(walker)
        packed_walker = predictor.cpu_struct
        result = np.empty((matrix.shape[0], walker.n_outputs))
        result[...] = walker.base_scores if scores is None else scores
        if not isinstance(matrix, np.ndarray):
            used = matrix[:, walker.used_columns]
            arrays = used.indptr.astype(np.int64), used.indices.astype(np.int32), used.data.astype(np.float64)
            walk = partial(walks.add_sparse_trees, arrays, read_absent_value(matrix), packed_walker.address)

            def walk_rows(start: int, stop: int) -> None:
                walk((trees.start, trees.stop), (start, stop), walks.make_block(walker), result)

            self._map_ranges(walk_rows, len(result), matrix.nnz // len(result) + 4 * len(trees))
            return result

        if len(matrix) <= walks.MOST_LONE_ROWS:
            rows, values = np.ascontiguousarray(matrix, np.float64), np.zeros(2 * walker.n_used_columns + 2)
            walks.add_trees_to_lone_rows(rows, packed_walker.address, (trees.start, trees.stop), values, result)
            return result

        if predictor.cpu_masking is None:
            predictor.cpu_masking = Masking(walker)
        view, chosen, n_rows = view_matrix(matrix), (trees.start, trees.stop), len(matrix)
        row_cells = walker.n_used_columns + 4 * len(trees)
        if prepared := predictor.cpu_masking.choose(n_rows, len(trees)):

            def mask_blocks(start: int, stop: int) -> None:
                rows = start * BLOCK, min(stop * BLOCK, n_rows)
                masks.add_trees(view, prepared[1].address, chosen, rows, masks.make_room(prepared[0]), result)

            self._map_ranges(mask_blocks, math.ceil(n_rows / BLOCK), BLOCK * row_cells)
            return result

        def walk_range(start: int, stop: int) -> None:
            walks.add_trees(view, packed_walker.address, chosen, (start, stop), walks.make_block(walker), result)

        self._map_ranges(walk_range, n_rows, row_cells)
        return result

    def explain(self, matrix: np.ndarray, explainer: Explainer, n_lines: int, shape: tuple[int, ...]) -> np.ndarray:
        size_checks.check_explanation(matrix, explainer, shape)
        packed = Struct(explainer)
        results = np.empty(shape)
        n_rows = len(matrix)

        block = shap.count_block_rows(n_rows, n_lines)

        def explain_blocks(start: int, stop: int) -> None:
            rows = (start * block, min(stop * block, n_rows))
            cells = aligned_zeros(n_lines * (block + shap.PADDING), np.float64)
            shap.explain_range(view_matrix(matrix), packed.address, *rows, block, cells, results.reshape(-1))

        self._map_ranges(explain_blocks, math.ceil(n_rows / block), block * len(explainer.edges))
        return results

    def exponentials(self, scores: np.ndarray) -> np.ndarray:
        result = np.empty(scores.shape)
        links.fill_exponentials(scores.ravel(), result.reshape(-1))
        return result

    def quotients(self, scores: np.ndarray, divisor: float) -> np.ndarray:
        return scores / divisor

    def sort_rows(self, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores, axis=1, kind="stable")

    def probabilities(self, scores: np.ndarray, n_classes: int) -> np.ndarray:
        size_checks.check_classes(scores, n_classes)
        result = np.empty((len(scores), n_classes))

        def fill(start: int, stop: int) -> None:
            links.fill_probabilities(scores[start:stop], result[start:stop])

        self._map_ranges(fill, len(scores), 4 * n_classes)
        return result

    def labels(self, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        size_checks.check_classes(scores, len(classes))
        positions = np.empty(len(scores), np.intp)
        links.fill_likeliest(scores, positions)
        return classes[positions]
