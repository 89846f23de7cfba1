"""Long work is cut into more launches, with the same bits."""

import numpy as np
import pytest
from sklearn import clone

from gpuboost import RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cuda.runtime.watchdog import split_work
from gpuboost.data.tables.placement import on_host
from tests.models import assert_same_bits, assert_same_carts, assert_same_model, raw_scores, small_problem
from tests.tables import mixed_problem

EVERY_SIZE_ON_THE_GPU = {"min_gpu_fit_cells": 1, "min_gpu_walks_per_cell": 0, "min_gpu_explained_rows": 1}


@pytest.mark.parametrize(
    ("costs", "bounds"),
    [
        ([], [(0, 0)]),
        ([4, 6], [(0, 2)]),
        ([4, 4, 4, 4, 4, 4], [(0, 3), (3, 5), (5, 6)]),
        ([35, 1, 50], [(0, 1), (1, 3)]),
    ],
)
def test_work_is_cut_in_order_with_no_empty_launch(costs, bounds):
    with tuning.override(launch_work=10):
        assert [(batch.start, batch.stop) for batch in split_work(np.array(costs))] == bounds


@pytest.mark.parametrize("is_on_host", [False, True])
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_prediction_goes_on_from_the_last_launch(gpu, seen, is_on_host, strategy):
    model, X, y = small_problem(3, multi_strategy=strategy, device="cpu")
    margins = np.random.default_rng(0).normal(size=(len(X), 3))
    expected = model.fit(X, y).decision_function(X, base_margin=margins)
    model.set_params(device="cuda")
    for launch_work, n_launches in [(1 << 32, 1), (1, len(model._forest.trees))]:
        seen.grids.clear()
        # In three chunks.
        with tuning.override(**EVERY_SIZE_ON_THE_GPU, launch_work=launch_work, chunk_bytes=3200, gpu_spare_fraction=0):
            scores = model.decision_function(X if is_on_host else gpu.to_device(X), base_margin=margins)
        assert len(seen.grids["walk_trees"]) == 3 * n_launches
        assert_same_bits(on_host(scores), expected)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_shap_values_go_on_from_any_edge(gpu, seen, strategy):
    model, X, y = mixed_problem(3, n_estimators=2, multi_strategy=strategy, device="cpu")
    expected = model.fit(X, y).shap_values(X[-20:])
    model.set_params(device="cuda")
    n_launches = []
    for launch_work in (1 << 32, 1 << 20, 1):
        seen.grids.clear()
        with tuning.override(**EVERY_SIZE_ON_THE_GPU, launch_work=launch_work):
            assert_same_bits(model.shap_values(X[-20:]), expected)
        n_launches.append(len(seen.grids["explain_trees_in_shared_memory"]))
    assert 0 < n_launches[0] < n_launches[1] < n_launches[2]


@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_linear_round_goes_on_from_any_term(gpu, seen, n_classes):
    model, X, y = mixed_problem(n_classes, 90, booster="gblinear", n_estimators=2, reg_alpha=0.5)
    model.set_params(max_depth="auto", max_bin=256)
    expected, n_launches = clone(model).set_params(device="cpu").fit(X, y), []
    for launch_work in (1 << 32, 1 << 20, 1):
        seen.grids.clear()
        with tuning.override(launch_work=launch_work):
            model.set_params(device="cuda").fit(X, y)
        assert_same_bits(model.coef_, expected.coef_)
        assert_same_bits(raw_scores(model, X), raw_scores(expected, X))
        assert len(seen.grids["linear_scores"]) == len(seen.grids["linear_sweep"])
        n_launches.append(len(seen.grids["linear_sweep"]))
    assert 2 == n_launches[0] < n_launches[1] < n_launches[2] == 2 * model.coef_.shape[-1]


def test_routes_are_added_a_few_trees_at_a_time(gpu, seen):
    """Both to the training rows, by a warm start, and to an evaluation set."""

    def fit(device):
        model, X, y = mixed_problem(3, n_estimators=2, warm_start=True, device=device)
        for n_estimators in (2, 3):
            model.set_params(n_estimators=n_estimators).fit(X[:160], y[:160], eval_set=[(X[160:], y[160:])])
        return model

    n_launches = []
    for launch_work in (1 << 32, 1):
        seen.grids.clear()
        with tuning.override(launch_work=launch_work, rounds_per_wait=0):
            assert_same_model(fit("cuda"), fit("cpu"))
        n_launches.append(len(seen.grids["add_routes"]))
    # Three rounds of three trees, and the six earlier trees for each of the two tables.
    assert n_launches == [3 + 2, 3 * 3 + 2 * 6]


@pytest.mark.parametrize("n_candidates", [16, 1 << 16])
@pytest.mark.parametrize("max_bin", [16, 256])
def test_a_forests_level_is_searched_in_turns(gpu, seen, max_bin, n_candidates):
    _, X, y = small_problem(0)
    model = RandomForestRegressor(n_estimators=3, max_bin=max_bin, max_depth=7, random_state=0)
    expected, n_launches = clone(model).set_params(device="cpu").fit(X, y), []
    for launch_work in (1 << 32, 1 << 13):
        seen.grids.clear()
        with tuning.override(launch_work=launch_work, min_large_node_rows=32, n_candidates=n_candidates):
            assert_same_carts(model.set_params(device="cuda").fit(X, y), expected)
        n_launches.append(len(seen.grids["search_nodes"]) + len(seen.grids["search_nodes_in_shared_memory"]))
    assert 2 == n_launches[0] < n_launches[1]
