"""The Backend protocol on a GPU."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends import size_checks
from gpuboost.backends.cuda import binning, predict, shap, tables
from gpuboost.backends.cuda.eval_scores import CudaEvalScores
from gpuboost.backends.cuda.growth.impurity import CudaImpurityGrowth
from gpuboost.backends.cuda.growth.planned import PlannedGrowth
from gpuboost.backends.cuda.linear import CudaDescent
from gpuboost.backends.cuda.matrix import copy_on_device, copy_to_host, describe
from gpuboost.backends.cuda.parking import GpuColumns, find_card, run_with_room
from gpuboost.backends.cuda.planning import Planner, list_tables
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import ArrayView, Driver
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.cuda.runtime.selecting import SelectingDriver, blaming
from gpuboost.backends.layout import describe_watched
from gpuboost.backends.lists import take_listed_rows
from gpuboost.backends.protocol import Array, Bins, EvalTable, FeatureCuts, ImpurityProblem, Predictor, Problem
from gpuboost.formulas.boosting.linear import LinearWork
from gpuboost.formulas.prediction.shap import Explainer

_FLOAT64 = np.dtype(np.float64)


class CudaBackend:
    """A GPU's backend. After its `with` block, only `bin_matrix`'s bins and models that predicted there hold memory."""

    def __init__(self, name: str, is_one_of_several: bool = False) -> None:
        self.name = name
        with blaming(self.name):
            driver = discovery.open_driver(int(name.removeprefix("cuda:")))
        self._driver: Driver = SelectingDriver(driver, self.name) if is_one_of_several else driver
        self._launcher = Launcher(self._driver)
        self._arena = Arena(self._driver)
        self.planner = Planner(self._launcher)
        self._clean_up = ExitStack()

    def __enter__(self) -> "CudaBackend":
        self._clean_up.enter_context(blaming(self.name))
        self._clean_up.enter_context(self._driver)
        self._clean_up.enter_context(self._arena)
        self._clean_up.callback(self.planner.close)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._clean_up.__exit__(*exception)  # the driver translates CUDA's errors

    def deselect(self) -> None:
        """Stop keeping the GPU current between calls. Only a backend that is one of several can work after that."""
        assert isinstance(self._driver, SelectingDriver)
        self._driver.deselect()

    def expect_fit(self) -> None:
        self._launcher.preload()

    def mark_queue(self) -> None:
        self._driver.mark()

    def to_host(self, array: Array) -> np.ndarray:
        return copy_to_host(self._launcher, array)

    def copy_array(self, array: Array) -> Array:
        return copy_on_device(self._launcher, array)

    def to_device(self, array: np.ndarray) -> Array:
        result, address = self._driver.new_array(array.shape, array.dtype)
        self._driver.upload(address, array)
        self._driver.wait()  # the caller's stream does not wait for ours
        return result

    def find_cuts(
        self, matrix: Array, rows: np.ndarray | None, weights: np.ndarray | None, features: np.ndarray, max_bins: int
    ) -> list[FeatureCuts]:
        work = partial(binning.find_cuts, self._launcher, matrix, rows, weights, features, max_bins)
        return run_with_room(self._driver, work)

    def read_column(self, matrix: Array, rows: np.ndarray | None, feature: int) -> np.ndarray:
        return binning.read_column(self._launcher, matrix, rows, feature)

    def bin_matrix(
        self, matrix: Array, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
    ) -> tuple[Bins, np.ndarray]:
        work = partial(binning.bin_matrix, self._launcher, matrix, rows, cuts, is_categorical)
        return run_with_room(self._driver, work)

    def export_bins(self, bins: Bins) -> Bins:
        return bins if bins.is_sparse else bins._replace(columns=bins.columns.read(self._driver))

    def import_bins(self, host_bins: Bins) -> Bins:
        """Wrap bins from the host. They are uploaded when they are first needed on the GPU."""
        if host_bins.is_sparse:
            return host_bins
        return self._own(host_bins, GpuColumns.on_host(self._driver, host_bins.columns))

    def take_rows(self, bins: Bins, rows: np.ndarray) -> Bins:
        if bins.is_sparse:
            return take_listed_rows(bins, rows)
        return self._own(bins._replace(n_rows=len(rows)), tables.take_rows(self._launcher, bins, rows))

    def read_bins(self, bins: Bins, feature: int) -> np.ndarray:
        with Arena(self._driver) as passing:
            cells = bins.columns.pin(passing)
            if isinstance(cells, DevicePointer):
                return download(self._driver, cells.advanced(feature * bins.n_rows), bins.n_rows)
            return cells[feature].copy()

    def replace_columns(self, bins: Bins, changed: Bins, columns: dict[int, np.ndarray]) -> Bins:
        assert changed.dtype == bins.dtype
        return self._own(changed, tables.replace_columns(self._driver, bins, changed, columns))

    def _own(self, bins: Bins, columns: GpuColumns) -> Bins:
        self._clean_up.callback(columns.release)
        return bins._replace(columns=columns)

    def start_growth(self, bins: Bins, problem: Problem) -> PlannedGrowth:
        size_checks.check_problem(bins, problem)
        return PlannedGrowth(self.planner, bins, problem)

    def start_impurity_growth(self, bins: Bins, problem: ImpurityProblem) -> CudaImpurityGrowth:
        size_checks.check_rows(bins, problem.search.targets.weights)
        with find_card(self._driver).lock:  # or another thread's fit could take the memory that this one plans for
            for columns in list_tables(bins):
                columns.place(self._arena)
            return CudaImpurityGrowth(self._launcher, self._arena, bins, problem)

    def start_descent(self, work: LinearWork) -> CudaDescent:
        with find_card(self._driver).lock:
            return CudaDescent(self._launcher, self._arena, work)

    def start_eval_scores(self, bins: Bins, table: EvalTable) -> CudaEvalScores:
        return CudaEvalScores(self.planner, bins, describe_watched(bins, table), table.row_partition)

    def add_trees(self, matrix: Array, predictor: Predictor, trees: range, scores: Array | None) -> Array:
        size_checks.check_walk(matrix, predictor, trees, scores)
        return run_with_room(self._driver, partial(predict.add_trees, self._launcher, matrix, predictor, trees, scores))

    def explain(self, matrix: Array, explainer: Explainer, n_lines: int, shape: tuple[int, ...]) -> Array:
        size_checks.check_explanation(matrix, explainer, shape)
        return run_with_room(self._driver, partial(shap.explain, self._launcher, matrix, explainer, shape))

    def _map_scores(self, kernel: str, scores: Array, shape: tuple[int, ...], n_items: int, *more: float) -> Array:
        """Return the new array that a kernel fills. Its arguments are the scores, `n_items`, `more` and that array."""
        source = DevicePointer(self._driver.adopt(scores).address, _FLOAT64)
        result, address = self._driver.new_array(shape, _FLOAT64)
        arguments = (source, n_items, *more, DevicePointer(address, _FLOAT64))
        self._launcher.launch(kernel, arguments, self._launcher.count_blocks(n_items))
        return result

    def exponentials(self, scores: Array) -> Array:
        return self._map_scores("fill_exponentials", scores, scores.shape, math.prod(scores.shape))

    def quotients(self, scores: Array, divisor: float) -> Array:
        return self._map_scores("fill_quotients", scores, scores.shape, math.prod(scores.shape), divisor)

    def sort_rows(self, scores: Array) -> Array:
        return self._map_scores("sort_rows", scores, scores.shape, *scores.shape)

    def probabilities(self, scores: Array, n_classes: int) -> Array:
        size_checks.check_classes(scores, n_classes)
        n_rows, n_scores = scores.shape
        return self._map_scores("fill_probabilities", scores, (n_rows, n_classes), n_rows, n_scores, n_classes)

    def labels(self, scores: Array, classes: np.ndarray) -> Array:
        size_checks.check_classes(scores, len(classes))
        driver, launcher, dtype = self._driver, self._launcher, classes.dtype
        view = driver.adopt(scores)
        n_rows, n_scores = view.shape
        source, n_blocks = DevicePointer(view.address, _FLOAT64), launcher.count_blocks(n_rows)
        with Arena(driver) as arena:
            positions = arena.empty(n_rows, np.int64)
            launcher.launch("fill_likeliest", (source, n_rows, n_scores, positions), n_blocks)
            if dtype.kind not in "biuf":
                return classes[download(driver, positions, n_rows)]
            table = describe(ArrayView(arena.upload(classes).address, classes.shape, (dtype.itemsize,), dtype))
            chosen = table._replace(n_rows=n_rows, selects_rows=True, selected_rows=positions)
            result, address = driver.new_array((n_rows,), dtype)
            launcher.launch("pack_elements", (chosen, 1, dtype.itemsize, DevicePointer(address, dtype)), n_blocks)
        return result
