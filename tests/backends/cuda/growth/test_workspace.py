"""The pool of histograms: its size, and who gets its slots."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cuda.growth.workspace import plan_memory
from gpuboost.backends.cuda.planning import Allowance
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.formulas.layouts.records import NONE
from tests.backends.tasks import random_task
from tests.models import assert_gpu_equals_cpu, signal_table, unequal_bins_table
from tests.plain import plain_classifier, plain_regressor


def searched(nodes, max_depth):
    return nodes[nodes["depth"] < max_depth]


@pytest.mark.parametrize("min_wide_level_nodes", [1 << 12, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_leaf_limit_reuses_the_slots_of_nodes_that_were_not_split(gpu, seen, n_classes, min_wide_level_nodes):
    X, y = signal_table(300, 2)
    model = plain_classifier(
        n_estimators=2, max_leaves=12, max_depth=None, grow_policy="lossguide", max_bin=32, min_child_weight=0
    )
    with tuning.override(min_wide_level_nodes=min_wide_level_nodes):
        assert_gpu_equals_cpu(model, X, y.argsort().argsort() * n_classes // len(y))
    layout, nodes = seen.plan.layout, seen.tables[-1]
    assert (layout.sizes.min_kept_rows, layout.n_slots) == (0, layout.trees_per_batch * 3 * 12)
    leaves = nodes[(nodes["left_child"] == NONE) & (nodes["slot"] != NONE)]
    assert len(np.unique(leaves["slot"])) < len(leaves)
    for depth in np.unique(leaves["depth"]):
        slots = nodes["slot"][(nodes["depth"] == depth) & (nodes["slot"] != NONE)]
        assert len(np.unique(slots)) == len(slots) and slots.max() < layout.n_slots


@pytest.mark.parametrize(("spare_fraction", "has_all_slots"), [(1 / 3, True), (0, False)])
def test_the_pool_grows_into_free_memory(gpu, seen, spare_fraction, has_all_slots):
    model = plain_regressor(n_estimators=2, max_depth=5, max_bin=32)
    with tuning.override(pool_bytes=5000, gpu_spare_fraction=spare_fraction):
        assert_gpu_equals_cpu(model, *signal_table(800, 3, missing=0.1))
    assert (searched(seen.tables[-1], 5)["slot"] != NONE).all() == has_all_slots
    assert ("search_other_features" in seen.grids) != has_all_slots


@pytest.mark.parametrize("max_leaves", [None, 40])
def test_a_small_card_sums_small_nodes_without_slots(seen, max_leaves):
    from tests.emulator import emulated_gpu

    X, y = signal_table(400, 4, missing=0.1)
    model = plain_regressor(n_estimators=2, max_depth=7, max_leaves=max_leaves)
    with emulated_gpu() as large, tuning.override(n_candidates=1):
        assert_gpu_equals_cpu(model, X, y)
    assert (searched(seen.tables[-1], 7)["slot"] != NONE).all()
    with emulated_gpu(memory_bytes=large.peak_bytes // 2), tuning.override(n_candidates=1):
        assert_gpu_equals_cpu(model, X, y)
    has_slot = searched(seen.tables[-1], 7)["slot"] != NONE
    assert 1 < has_slot.sum() < len(has_slot)


@pytest.mark.parametrize("max_bin", [256, 400])
def test_a_slot_holds_only_the_columns_of_a_tree(gpu, seen, max_bin):
    X, y, n_bins = unequal_bins_table(450, 8, max_bin)
    model = plain_regressor(n_estimators=4, max_depth=3, max_bin=max_bin, colsample_bytree=0.4)
    assert len(np.unique(assert_gpu_equals_cpu(model, X, y)._forest.nodes["feature"])) > 1 + 3  # new draws were used
    assert seen.plan.histogram_size == 2 * sum(sorted(n_bins)[-3:])


@pytest.mark.parametrize(
    ("n_features", "parameters", "settings"),
    [
        (5, {"min_samples_leaf": 3}, {}),
        (70, {"subsample": 0.6, "min_samples_leaf": 3}, {"min_coarse_rows": 0}),
        (70, {"colsample_bytree": 0.5, "colsample_bynode": 0.5}, {"min_rows_per_histogram_block": 16}),
        (40, {"colsample_bytree": 0.8, "max_leaves": 5}, {"max_walked_tiles": 0, "small_node_rows": 60}),
        (40, {"multi_strategy": "multi_output_tree", "categorical_features": [35]}, {}),
        (40, {"booster": "dart", "rate_drop": 1.0}, {}),
    ],
)
def test_bins_that_are_kept_once_give_equal_bits(gpu, seen, n_features, parameters, settings):
    X, y = signal_table(301, n_features, missing=0.1)
    X = X[:, ::-1].copy()  # so that the last tile has the signal
    X[:, 35:36] = np.floor(X[:, 35:36]) % 5
    model = plain_classifier(n_estimators=3, max_depth=3, max_bin=16, **parameters)
    with tuning.override(keeps_bins_once=True, **settings):
        assert_gpu_equals_cpu(model, X, y.argsort().argsort() * 3 // len(y))
    assert seen.plan.keeps_bins_once


def plan_classes(n_rows, n_features, max_depth, free_bytes):
    task = random_task(9, n_features, 200, n_classes=12, max_depth=max_depth)
    launcher = Launcher(SimpleNamespace(limits=Limits()))
    return plan_memory(launcher, task.bins()._replace(n_rows=n_rows), task.problem(), Allowance(free_bytes))


@pytest.mark.parametrize(
    ("n_features", "max_depth", "free_bytes", "n_trees"),
    [
        (28, 6, 80 * 10**9, 12),
        (28, 6, 4 * 10**9, 6),  # in a third of what is free
        (28, 6, 10**9, 1),
        (28, 8, 80 * 10**9, 6),  # more nodes would halve the blocks that walk to the leaves
        (200, 8, 80 * 10**9, 12),
        (200, 14, 80 * 10**9, 1),  # the node table would be too large to read at once
    ],
)
def test_more_classes_grow_at_once_where_memory_is_to_spare(n_features, max_depth, free_bytes, n_trees):
    assert plan_classes(10**7, n_features, max_depth, free_bytes).layout.trees_per_batch == n_trees
