"""Planning batches for tables too large to make. A GPU numbers the rows of a level in 32 bits."""

import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cuda.growth import workspace
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, null
from gpuboost.backends.layout import blank, plan_impurity_layout
from gpuboost.backends.protocol import ImpurityProblem
from gpuboost.formulas.cart.impurity import ImpuritySearch
from tests.backends.tasks import random_task

PLENTY = 1 << 60


def plan_scratch(monkeypatch, n_rows, max_depth):
    """Of 200 classes, with memory for any batch. Nothing is allocated."""
    from tests.emulator import emulated_gpu

    task = random_task(9, 1, 2, n_classes=200, max_depth=max_depth)
    bins, problem = task.bins()._replace(n_rows=n_rows), task.problem()
    monkeypatch.setattr(workspace, "place_columns", lambda arena, bins: None)
    monkeypatch.setattr(Arena, "empty", lambda arena, count, dtype: null(dtype))
    with emulated_gpu(memory_bytes=PLENTY) as gpu, gpu.open_driver(0) as driver, tuning.override(batch_bytes=PLENTY):
        monkeypatch.setattr(driver, "zero", lambda *arguments: None)
        monkeypatch.setattr(driver, "upload", lambda *arguments: None)
        plan = workspace.plan_memory(Launcher(driver), bins, problem)
        return plan.layout, workspace.allocate(Arena(driver), bins, problem, plan)[1]


@pytest.mark.parametrize(("n_rows", "n_trees"), [(10**7, 200), (2**24, 100), (10**8, 20), (2**30, 2), (2**31 - 1, 1)])
def test_the_rows_of_a_batch_and_their_flushes_fit_32_bits(monkeypatch, n_rows, n_trees):
    layout, scratch = plan_scratch(monkeypatch, n_rows, 8)
    assert (layout.trees_per_batch, scratch.flush_cost) == (n_trees, tuning.current.flush_cost_rows)
    assert n_trees * n_rows + layout.n_slots * scratch.flush_cost < 2**32


def test_a_flush_counts_for_less_where_a_level_has_millions_of_slots(monkeypatch):
    layout, scratch = plan_scratch(monkeypatch, 10**7, 16)
    assert layout.n_slots * tuning.current.flush_cost_rows > 2**32
    assert scratch.flush_cost > 0 and layout.trees_per_batch * 10**7 + layout.n_slots * scratch.flush_cost < 2**32


def test_the_rows_of_a_batch_of_a_forest_fit_31_bits():
    bins = random_task(9, 1, 2).bins()._replace(n_rows=10**8)
    problem = ImpurityProblem(
        blank(ImpuritySearch)._replace(min_leaf_rows=1), max_depth=3, max_leaves=None, n_trees=100
    )
    assert plan_impurity_layout(bins, problem, PLENTY)[0].trees_per_batch == 2**31 // 10**8
