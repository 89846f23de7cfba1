"""What predicting and explaining rows that are already on the GPU costs, for 20 trees of depth 8 on 28 columns."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu_counts.cases import H100, Case
from benchmarks.gpu_counts.plans import launcher_beside, stand_in_table
from gpuboost import GradientBoostingRegressor
from gpuboost.backends.cuda.predict import count_walked_rows, plan_tile
from gpuboost.backends.cuda.shap import BLOCK_ROWS, plan_explanation
from gpuboost.explain.shap import make_explainer
from tests.emulator import emulated_gpu
from tests.emulator.counters import Counters

_N_TREES = 20


class PredictionCounts(NamedTuple):
    bytes_read: float  # from global memory, for each row and tree
    float64_operations: float  # likewise
    bytes_uploaded: int


@cache
def _fit() -> tuple[Any, np.ndarray]:
    X, y = Case(50_000, 28, {}).make_table()
    return GradientBoostingRegressor(n_estimators=_N_TREES, max_depth=8, device="cpu", random_state=0).fit(X, y), X


def _count_second_call(method: str, n_rows: int, card: dict[str, int]) -> Counters:
    model, X = _fit()
    with emulated_gpu(**card) as gpu:
        getattr(model, method)(gpu.to_device(X[:1]))
        gpu.counters.reset()
        getattr(model, method)(gpu.to_device(X[:n_rows]))
    return gpu.counters


def _total(counters: Counters, field: str) -> int:
    return sum(getattr(kernel, field) for kernel in counters.kernels.values())


def count_prediction(n_rows: int = 4096) -> PredictionCounts:
    """The card has few multiprocessors, so that these rows are as many for each as those of a large table."""
    counters = _count_second_call("predict", n_rows, H100 | {"n_multiprocessors": 2})
    n_walks = n_rows * _N_TREES
    reads, operations = _total(counters, "global_bytes_read"), _total(counters, "float64_operations")
    return PredictionCounts(reads / n_walks, operations / n_walks, counters.bytes_uploaded)


def count_shap_loads(n_rows: int = 256) -> float:
    """Global loads for each row and node. Those that prepare the model, whatever the rows, are included."""
    counters = _count_second_call("shap_values", n_rows, H100)
    return _total(counters, "global_loads") / (n_rows * len(_fit()[0]._forest.nodes))


def count_predicting_blocks(n_rows: int, n_features: int, card: dict[str, int] = H100) -> int:
    """In the launch for a full chunk, with the table on the card. No such table is made."""
    walker = _fit_stump(n_features)._forest.predictor.walker._replace(n_used_columns=n_features)
    table = stand_in_table(n_rows, n_features)
    with launcher_beside(table.nbytes, card) as launcher:
        chunk_rows = count_walked_rows(launcher, table, walker)
        tile, _ = plan_tile(launcher.driver.limits, walker, chunk_rows)
    return math.ceil(chunk_rows / (1 << tile.row_bits))


def count_explaining_blocks(n_rows: int, n_features: int) -> int:
    """Likewise for the interactions of a host table, under trees of depth 8 that use every column."""
    explainer, _ = make_explainer(_fit_stump(n_features)._ensemble, in_pairs=True)
    explainer = explainer._replace(walker=explainer.walker._replace(n_used_columns=n_features), n_points=4)
    with launcher_beside(0, H100) as launcher:
        plan = plan_explanation(launcher, stand_in_table(n_rows, n_features), explainer, 8)
    return math.ceil(plan.chunk_rows / BLOCK_ROWS)


def _fit_stump(n_features: int) -> Any:
    return GradientBoostingRegressor(n_estimators=1, device="cpu").fit(np.eye(2, n_features), [0, 1])
