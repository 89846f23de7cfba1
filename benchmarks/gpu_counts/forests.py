"""What a forest of full trees plans on a table too large to emulate, and what it moves for one that is not."""

import bisect
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.gpu_counts.cases import H100, Case
from benchmarks.gpu_counts.fits import count_case
from gpuboost import RandomForestClassifier
from gpuboost.backends.cuda.growth.impurity_memory import plan_impurity_memory
from gpuboost.backends.cuda.runtime.driver import GpuMemoryError, Limits
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.protocol import Bins, ImpurityProblem
from gpuboost.cart.config import ForestConfig
from gpuboost.cart.draws import Draws
from gpuboost.cart.growing import prepare_problem
from gpuboost.cart.tree import Outcome
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.formulas.cart.impurity import GINI
from tests.emulator import emulated_gpu

LARGE_FOREST = Case(1_000_000, 28, {"n_estimators": 20}, n_classes=2, is_forest=True)
TALL_FOREST = LARGE_FOREST._replace(n_rows=10_000_000)  # for which the memory that any fit needs is a small part


def _describe(case: Case) -> tuple[Bins, ImpurityProblem]:
    """With a classifier's default settings."""
    bins = Bins(None, case.n_rows, case.max_bin * np.arange(case.n_features + 1), np.zeros(case.n_features, bool))
    labels = (np.arange(case.n_rows) % case.n_classes).astype(np.float64)[:, None]
    outcome = Outcome(GINI, labels, np.ones(case.n_rows), np.array([0, case.n_classes]))
    parameters = RandomForestClassifier().get_params()
    config = ForestConfig(seed=parameters.pop("random_state"), **parameters)
    table = SimpleNamespace(schema=Schema((ColumnSchema("number"),) * case.n_features))
    data: Any = SimpleNamespace(
        config=config, table=table, outcome=outcome, cuts=[None] * case.n_features, directions=None
    )
    search = prepare_problem(data).search
    return bins, ImpurityProblem(search, None, None, case.parameters["n_estimators"])


def count_forest_bytes_per_row(case: Case = TALL_FOREST) -> float:
    """The least memory in which the fit starts: its bins, its targets, one tree, and what is left free for CUDA."""
    bins, problem = _describe(case)

    def is_enough(free_bytes: int) -> bool:
        driver: Any = SimpleNamespace(limits=Limits(), free_bytes=lambda: free_bytes, identify_card=lambda: None)
        try:
            plan_impurity_memory(driver, bins, problem)
        except GpuMemoryError:
            return False
        return True

    return (bisect.bisect_left(range(H100["memory_bytes"]), True, key=is_enough) + bins.n_bytes) / case.n_rows


def count_root_blocks(case: Case = LARGE_FOREST) -> int:
    """The blocks that have rows to sum in the first batch's root level. Later tasks wait for one of those."""
    bins, problem = _describe(case)
    with emulated_gpu(**H100) as gpu:
        launcher = Launcher(gpu.open_driver(0))
        plan = plan_impurity_memory(launcher.driver, bins, problem)
        n_resident = launcher.count_resident_blocks("sum_spread_nodes", shared_bytes=plan.cell_bytes)
    draws = Draws(case.n_rows, case.n_rows, True, 0)
    sizes = [np.count_nonzero(draws.count_rows(tree)) for tree in range(plan.layout.trees_per_batch)]
    n_parts = sum(math.ceil(size / plan.part_rows) if size >= plan.spread_rows else 1 for size in sizes)
    return min(n_parts * plan.search.n_drawn_lots, n_resident)


def count_downloaded_bytes_per_row(case: Case) -> float:
    """For one tree, on the emulator."""
    return count_case(case).calls["bytes_downloaded"] / case.n_rows
