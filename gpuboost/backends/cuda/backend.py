"""The Backend protocol on a GPU."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from gpuboost.backends import size_checks
from gpuboost.backends.cuda import binning, predict, responses, shap
from gpuboost.backends.cuda.eval_scores import CudaEvalScores
from gpuboost.backends.cuda.growth.boosting import CudaGrowth
from gpuboost.backends.cuda.growth.impurity import CudaImpurityGrowth
from gpuboost.backends.cuda.linear import CudaDescent
from gpuboost.backends.cuda.matrix import copy_on_device, copy_to_host
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import Driver
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.cuda.runtime.selecting import SelectingDriver, blaming
from gpuboost.backends.lists import take_listed_rows
from gpuboost.backends.protocol import Array, Bins, FeatureCuts, ImpurityProblem, Predictor, Problem
from gpuboost.collective import ALONE, RowPartition
from gpuboost.formulas.boosting.linear import LinearWork
from gpuboost.formulas.prediction.shap import Explainer


class CudaBackend:
    """When its `with` block ends, only the `Bins` of `bin_matrix` hold device memory."""

    def __init__(self, index: int, is_one_of_several: bool = False) -> None:
        self.name = f"cuda:{index}"
        with blaming(self.name):
            driver = discovery.open_driver(index)
        self._driver: Driver = SelectingDriver(driver, self.name) if is_one_of_several else driver
        self._launcher = Launcher(self._driver)
        self._arena = Arena(self._driver)
        self._clean_up = ExitStack()

    def __enter__(self) -> "CudaBackend":
        self._clean_up.enter_context(blaming(self.name))
        self._clean_up.enter_context(self._driver)
        self._clean_up.enter_context(self._arena)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._clean_up.__exit__(*exception)  # the driver translates CUDA's errors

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
        self._driver.wait()  # the caller's stream knows nothing of ours
        return result

    def find_cuts(
        self, matrix: Array, rows: np.ndarray | None, weights: np.ndarray | None, features: np.ndarray, max_bins: int
    ) -> list[FeatureCuts]:
        return binning.find_cuts(self._launcher, matrix, rows, weights, features, max_bins)

    def read_column(self, matrix: Array, rows: np.ndarray | None, feature: int) -> np.ndarray:
        return binning.read_column(self._launcher, matrix, rows, feature)

    def bin_matrix(
        self, matrix: Array, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
    ) -> tuple[Bins, np.ndarray]:
        return binning.bin_matrix(self._launcher, matrix, rows, cuts, is_categorical)

    def export_bins(self, bins: Bins) -> Bins:
        if bins.is_sparse:
            return bins
        columns = DevicePointer(bins.columns.address, bins.dtype)
        return bins._replace(columns=download(self._driver, columns, (bins.n_features, bins.n_rows)))

    def import_bins(self, host_bins: Bins) -> Bins:
        if host_bins.is_sparse:
            return host_bins
        binning.require_bin_memory(self._launcher, host_bins, 0)
        return self._complete(host_bins._replace(columns=self._arena.upload(host_bins.columns)))

    def take_rows(self, bins: Bins, rows: np.ndarray) -> Bins:
        if bins.is_sparse:
            return take_listed_rows(bins, rows)
        return self._complete(binning.take_rows(self._launcher, self._arena, bins, rows))

    def read_bins(self, bins: Bins, feature: int) -> np.ndarray:
        column = DevicePointer(bins.columns.address, bins.dtype).advanced(feature * bins.n_rows)
        return download(self._driver, column, bins.n_rows)

    def replace_columns(self, bins: Bins, changed: Bins, columns: dict[int, np.ndarray]) -> Bins:
        assert changed.dtype == bins.dtype
        binning.require_bin_memory(self._launcher, changed, 0)
        filled = self._arena.empty(changed.n_features * bins.n_rows, bins.dtype)
        self._driver.copy(filled.address, bins.columns.address, bins.n_bytes)
        for feature, column in columns.items():
            self._driver.upload(filled.advanced(feature * bins.n_rows).address, column.astype(bins.dtype, copy=False))
        return self._complete(changed._replace(columns=filled))

    def _complete(self, bins: Bins) -> Bins:
        """Wait for the bins: another backend may read them, and its stream knows nothing of ours."""
        self._driver.wait()
        return bins

    def start_growth(self, bins: Bins, problem: Problem) -> CudaGrowth:
        size_checks.check_problem(bins, problem)
        return CudaGrowth(self._launcher, self._arena, bins, problem)

    def start_impurity_growth(self, bins: Bins, problem: ImpurityProblem) -> CudaImpurityGrowth:
        size_checks.check_rows(bins, problem.search.targets.weights)
        return CudaImpurityGrowth(self._launcher, self._arena, bins, problem)

    def start_descent(self, work: LinearWork) -> CudaDescent:
        return CudaDescent(self._launcher, self._arena, work)

    def start_eval_scores(
        self,
        bins: Bins,
        scores: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        parameters: tuple[float, ...] = (),
        row_partition: RowPartition = ALONE,
    ) -> CudaEvalScores:
        size_checks.check_rows(bins, scores, targets, weights)
        return CudaEvalScores(self._launcher, self._arena, bins, scores, targets, weights, parameters, row_partition)

    def add_trees(self, matrix: Array, predictor: Predictor, trees: range, scores: Array | None) -> Array:
        size_checks.check_walk(matrix, predictor, trees, scores)
        return predict.add_trees(self._launcher, self.name, matrix, predictor, trees, scores)

    def explain(self, matrix: Array, explainer: Explainer, n_lines: int, shape: tuple[int, ...]) -> Array:
        size_checks.check_explanation(matrix, explainer, shape)
        return shap.explain(self._launcher, matrix, explainer, shape)

    def exponentials(self, scores: Array) -> Array:
        return responses.exponentials(self._launcher, scores)

    def quotients(self, scores: Array, divisor: float) -> Array:
        return responses.quotients(self._launcher, scores, divisor)

    def sort_rows(self, scores: Array) -> Array:
        return responses.sort_rows(self._launcher, scores)

    def probabilities(self, scores: Array, n_classes: int) -> Array:
        size_checks.check_classes(scores, n_classes)
        return responses.probabilities(self._launcher, scores, n_classes)

    def labels(self, scores: Array, classes: np.ndarray) -> Array:
        size_checks.check_classes(scores, len(classes))
        return responses.labels(self._launcher, scores, classes)
