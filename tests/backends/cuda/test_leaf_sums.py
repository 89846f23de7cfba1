"""Summing the leaves in the order of the rows, against summing them node by node."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cuda.growth.workspace import count_walk_bytes
from gpuboost.formulas.layouts.records import MISSING_UNSEEN, NONE
from tests.models import assert_gpu_equals_cpu, signal_table
from tests.plain import plain_classifier, plain_regressor


def check_both_ways(seen, model, *data):
    for max_walked_tiles, kernel in [(0, "sum_leaves"), (4, "walk_to_leaves")]:
        seen.grids.clear()
        with tuning.override(max_walked_tiles=max_walked_tiles):
            fitted = assert_gpu_equals_cpu(model, *data)
        assert seen.grids.keys() & {"sum_leaves", "walk_to_leaves"} == {kernel}
    return fitted


@pytest.mark.parametrize(("n_features", "n_tiles"), [(32, 1), (33, 2), (70, 3), (128, 4)])
def test_rows_walk_over_each_tile(seen, n_features, n_tiles):
    """Four tiles need more shared memory than the emulator's default."""
    from tests.emulator import emulated_gpu

    X, y = signal_table(530, n_features, missing=0.05)
    with emulated_gpu(shared_bytes_per_block=227 * 1024):
        model = check_both_ways(seen, plain_regressor(n_estimators=2, max_depth=2, max_bin=8), X, y)
    assert seen.plan.n_tiles == n_tiles and {0, n_features - 1} <= set(model._forest.nodes["feature"])


def test_a_fifth_tile_is_not_walked(gpu, seen):
    with tuning.override(max_walked_tiles=9):
        assert_gpu_equals_cpu(plain_regressor(n_estimators=1, max_depth=1), *signal_table(20, 129))
    assert "sum_leaves" in seen.grids and "walk_to_leaves" not in seen.grids


@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.5}, {"sampling_method": "goss"}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_weighted_rows_walk_through_categories_and_missing_values(gpu, seen, n_classes, sampling):
    X, y = signal_table(333, 3, missing=0.1)
    X[:, 1] = np.arange(len(y)) % 70
    y += X[:, 1] % 3
    model = plain_classifier(
        n_estimators=2, max_depth=3, max_bin=80, categorical_features=[1], target_statistics=False, **sampling
    )
    weights = np.random.default_rng(0).lognormal(size=len(y))
    nodes = check_both_ways(seen, model, X, y.argsort().argsort() * n_classes // len(y), weights)._forest.nodes
    assert {0, 1} <= set(nodes["feature"])


@pytest.mark.parametrize("is_categorical", [False, True])
def test_a_skipped_row_may_have_a_value_that_its_node_never_saw(gpu, seen, is_categorical):
    """It takes the side that Python picks afterwards, which is the larger one: here the left."""
    X = np.r_[np.full(2, np.nan), np.zeros(70), np.ones(28)][:, None]
    y = np.r_[-9.0, -7.0, X[2:, 0] * (-5 if is_categorical else 5)]
    model = plain_regressor(
        n_estimators=12, max_depth=1, subsample=0.5, categorical_features=[is_categorical], target_statistics=False
    )
    forest = check_both_ways(seen, model, X, y)._forest
    roots = np.concatenate([nodes[:1] for nodes in seen.tables[-12:]])
    is_unseen = (roots["missing_side"] == MISSING_UNSEEN) & (roots["left_child"] != NONE)
    # A wrong score shows only in a later tree that draws the row.
    assert (is_unseen[:-1] & ~is_unseen[1:]).any()
    assert forest.nodes["missing_goes_left"][::3][is_unseen].any()


@pytest.mark.parametrize("subsample", [1, 0.7])
def test_a_batch_with_more_nodes_than_shared_memory_holds_is_summed_node_by_node(seen, subsample):
    """With room for only the smallest tree, one fit takes both ways."""
    from tests.emulator import emulated_gpu

    X, y = signal_table(300, 2, missing=0.1)
    model = plain_regressor(n_estimators=4, max_depth=5, max_bin=16, subsample=subsample, learning_rate=0.5)
    with emulated_gpu():
        assert_gpu_equals_cpu(model, X, y)
    sizes = sorted(map(len, seen.tables))
    assert sizes[0] < sizes[-1]
    for room, n_walked in [(sizes[0] - 1, 0), (sizes[0], sizes.count(sizes[0])), (sizes[-1], 4)]:
        with emulated_gpu() as gpu, pytest.MonkeyPatch.context() as patch:
            patch.setattr("gpuboost.backends.cuda.growth.workspace.MAX_WALKED_NODES", room)
            assert_gpu_equals_cpu(model, X, y)
        written = [gpu.counters.kernels[name].global_bytes_written for name in ("walk_to_leaves", "sum_leaves")]
        assert seen.plan.max_walked_nodes == room
        assert (written[0], written[1] > 0) == (4 * len(X) * n_walked, n_walked < 4)


def test_shared_memory_bounds_the_nodes_that_are_walked(emulator, seen):
    assert_gpu_equals_cpu(plain_regressor(n_estimators=1, max_depth=11, max_bin=4), *signal_table(1100, 1))
    room = seen.plan.max_walked_nodes
    assert count_walk_bytes(1, room) <= emulator.limits.shared_bytes_per_block < count_walk_bytes(1, room + 1)
