"""The paths that only a GPU takes when it grows trees by impurity, and the memory that it plans for them."""

import numpy as np
import pytest
from sklearn.base import clone

from benchmarks.gpu_counts import forests
from benchmarks.gpu_counts.cases import CASES
from gpuboost import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import MAX_TEAM_THREADS, WARP
from gpuboost.backends.cuda.growth import impurity_memory
from gpuboost.backends.cuda.impurity_arguments import CATEGORIES, LEVEL, SMALL_NODE
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.cart.draws import Draws
from tests.models import assert_gpu_equals_cpu, assert_same_carts, signal_table

_TEAMS_IN_SHARED_MEMORY = {1 << 15: [WARP, MAX_TEAM_THREADS], 1 << 13: [MAX_TEAM_THREADS], 0: []}


def fit_on_both(model, *data):
    """Returns the trees that the GPU grew."""
    actual, expected = (clone(model).set_params(device=name, random_state=0).fit(*data) for name in ("cuda", "cpu"))
    assert actual.device_ == "cuda:0"
    assert_same_carts(actual, expected)
    return actual._fitted.carts


@pytest.mark.parametrize("shared_room_bytes", _TEAMS_IN_SHARED_MEMORY)
@pytest.mark.parametrize("has_classes", [False, True])
def test_rooms_in_shared_and_in_global_memory(gpu, seen, monkeypatch, has_classes, shared_room_bytes):
    """Negative targets and fractional weights make the halves of a shared sum carry."""
    monkeypatch.setattr(impurity_memory, "_LEAST_WARPS", 1)  # so that the card does not decide
    X, y = signal_table(300, 3, missing=0.1)
    X[:, 1] = np.floor(4 * y) % 20
    kind = RandomForestClassifier if has_classes else RandomForestRegressor
    model = kind(2, max_depth=4, max_features=2, categorical_features=[1])
    weights = np.random.default_rng(0).lognormal(size=len(y))
    with tuning.override(shared_room_bytes=shared_room_bytes, min_large_node_rows=100):
        carts = fit_on_both(model, X, np.floor(y) % 3 if has_classes else y, weights)
    shared = [n_threads for _, n_threads in seen.grids["search_nodes_in_shared_memory"]]
    other = [n_threads for _, n_threads in seen.grids["search_nodes"]]
    assert sorted(shared) == _TEAMS_IN_SHARED_MEMORY[shared_room_bytes]
    assert sorted(shared + other) == [WARP, MAX_TEAM_THREADS]
    sizes = np.concatenate([cart.row_counts[cart.nodes["left_child"] >= 0] for cart in carts])
    assert sizes.min() < 256 // 4 and sizes.max() >= 100  # marked bins, and a whole block


def test_rooms_leave_shared_memory_where_it_would_hold_few_warps():
    turing = Limits(shared_bytes_per_block=65536, shared_bytes_per_multiprocessor=65536)
    assert impurity_memory.fits_shared_memory(Limits(), 23_424, WARP)
    assert not impurity_memory.fits_shared_memory(turing, 23_424, WARP)
    assert impurity_memory.fits_shared_memory(turing, 23_424, MAX_TEAM_THREADS)


def test_a_room_too_large_for_shared_memory_stays_in_global_memory(gpu, seen):
    with tuning.override(shared_room_bytes=1 << 30):
        assert_gpu_equals_cpu(RandomForestRegressor(1, max_depth=2, max_bin=None), *signal_table(9000, 1))
    assert len(seen.grids["search_nodes"]) == 2 and "search_nodes_in_shared_memory" not in seen.grids


@pytest.mark.parametrize("shared_room_bytes", [0, 1 << 15])
@pytest.mark.parametrize("n_candidates", [1, 1 << 16])
def test_large_nodes_are_summed_by_several_blocks(gpu, seen, shared_room_bytes, n_candidates):
    """Some large nodes are pure, and leave their sums unused. Others draw the constant column, and need another."""
    X, y = signal_table(5000, 3, missing=0.05)
    X[:, 1] = 0
    y[X[:, 0] < 0] = -3
    model = RandomForestRegressor(2, max_depth=4, max_features=1, bootstrap=False, max_bin=32)
    with tuning.override(
        shared_room_bytes=shared_room_bytes, n_candidates=n_candidates, min_large_node_rows=300, min_spread_rows=600
    ):
        fit_on_both(model, X, y, np.random.default_rng(0).lognormal(size=len(y)))
    assert seen.grids["sum_spread_nodes"][0][0] > 2


@pytest.mark.parametrize("has_weights", [False, True])
def test_a_gpu_draws_the_bootstrap_itself(gpu, monkeypatch, has_weights):
    X, y = signal_table(400, 2)
    weights = np.random.default_rng(0).lognormal(sigma=2, size=len(y)) if has_weights else None
    model = RandomForestRegressor(5, max_depth=3, max_samples=900, min_weight_fraction_leaf=0.1, random_state=0)
    expected = clone(model).set_params(device="cpu").fit(X, y, weights)
    monkeypatch.setattr(Draws, "count_rows", lambda *_: pytest.fail("The host drew a tree's rows."))
    with tuning.override(batch_bytes=1 << 12):
        assert_same_carts(model.set_params(device="cuda").fit(X, y, weights), expected)


@pytest.mark.parametrize(
    ("n_classes", "options", "kernel"),
    [
        (2, {}, "tally_leaves"),
        (3, {"max_leaf_nodes": 9}, "tally_leaves"),
        (30, {}, "place_leaves"),  # the tallies would be larger than the rows
        (2, {"bootstrap": False, "class_weight": {0: 0.3, 1: 0.3}}, "place_leaves"),  # these sums are rounded
    ],
)
def test_classes_are_tallied_on_the_gpu_where_that_is_exact_and_small(gpu, seen, n_classes, options, kernel):
    X, y = signal_table(200, 3)
    labels = y.argsort().argsort() * n_classes // len(y)
    fit_on_both(
        RandomForestClassifier(2, **options), X, np.column_stack([labels, labels[::-1]]) if n_classes == 3 else labels
    )
    assert seen.grids.keys() & {"tally_leaves", "place_leaves"} == {kernel}


def test_a_level_wider_than_a_block_is_put_in_order(gpu):
    """Each cut is in the middle, so the tree has every node that its table has room for."""
    X = np.arange(2048.0)[:, None]
    [cart] = fit_on_both(DecisionTreeRegressor(max_bin=None), X, X[:, 0])
    assert cart.trees["depth"] == 11 and len(cart.nodes) == 4095


def test_the_records_are_aligned_so_that_a_field_is_one_load():
    assert all(record.isalignedstruct for record in (SMALL_NODE, CATEGORIES, LEVEL))


def test_a_large_forest_needs_little_memory_and_fills_the_gpu_from_its_roots():
    assert forests.count_forest_bytes_per_row() <= 250
    assert forests.count_root_blocks() >= 264
    assert forests.count_root_blocks(forests.LARGE_FOREST._replace(parameters={"n_estimators": 1})) >= 264


def test_a_classifier_downloads_nothing_for_each_row():
    assert (
        forests.count_downloaded_bytes_per_row(CASES["forest"]._replace(n_rows=2000, parameters={"max_depth": 3})) < 1
    )
