"""The GPU's short forks and tiles give the CPU's bits, and a model is uploaded once."""

import copy
import gc
import pickle

import numpy as np
import pytest

from benchmarks.gpu_counts.prediction import count_prediction
from gpuboost import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuboost.backends import tuning
from gpuboost.backends.cuda.predict import plan_tile
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, NONE
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, Forest
from tests.backends.stepping import backend_for
from tests.backends.test_predict import random_forest, random_matrix
from tests.emulator import emulated_gpu
from tests.models import assert_same_bits, small_problem

T4 = Limits(n_multiprocessors=40, shared_bytes_per_block=65536)


def stumps(features, thresholds, n_outputs=1, distance=1):
    """Each has its leaves `distance` nodes after its root."""
    nodes = np.zeros((len(features), distance + 2), FITTED_NODE)
    nodes["feature"] = nodes["left_child"] = nodes["category_set"] = NONE
    roots = nodes[:, 0]
    roots["feature"], roots["threshold"], roots["left_child"] = features, thresholds, distance
    roots["missing_goes_left"] = np.arange(len(roots)) % 2
    trees = np.array([(distance + 2, 1, tree % n_outputs) for tree in range(len(roots))], FITTED_TREE)
    values = np.random.default_rng(0).normal(size=(nodes.size, 1))
    return Forest(np.zeros(n_outputs), trees, nodes.ravel(), values, np.empty((0, CATEGORY_WORDS), np.uint32), {})


def assert_devices_agree(forest, matrix):
    found = []
    for device in ("cpu", "cuda"):
        with backend_for(device) as backend:
            found.append(backend.add_trees(matrix, forest.predictor, range(len(forest.trees)), None))
    assert_same_bits(*found)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_that_float32_cannot_tell_from_a_threshold_go_the_exact_way(gpu, dtype):
    sizes = np.array([0, 5e-324, 1e-46, 1e-45, 1e-40, 0.1, 1, 2**24 + 1, 1.7e9 + 0.5, 3.4028235e38, 1e300, np.inf])
    thresholds = np.concatenate([sizes, -sizes])
    with np.errstate(over="ignore", invalid="ignore"):
        near = [
            np.nextafter(thresholds.astype(kind), kind(side)) for kind in (dtype, np.float32) for side in (-9e9, 9e9)
        ]
        values = np.concatenate([thresholds, thresholds.astype(np.float32), *near, [np.nan]]).astype(dtype)
    assert_devices_agree(stumps(np.zeros(len(thresholds), int), thresholds), values[:, None])


@pytest.mark.parametrize(("n_columns", "n_outputs"), [(300, 1), (2100, 1), (500, 40), (400, 400)])
def test_columns_and_outputs_that_a_tile_cannot_hold_are_read_where_they_lie(gpu, n_columns, n_outputs):
    generator = np.random.default_rng(0)
    matrix = np.where(generator.random((37, n_columns)) < 0.1, np.nan, generator.normal(size=(37, n_columns)))
    assert_devices_agree(stumps(np.arange(n_columns), generator.normal(size=n_columns), n_outputs), matrix)


@pytest.mark.large
@pytest.mark.parametrize("distance", [2**18 - 1, 2**18])
def test_children_may_lie_further_off_than_a_short_fork_can_say(gpu, distance):
    assert_devices_agree(stumps([0], [0.5], distance=distance), np.array([[0.0], [1.0], [np.nan]]))


@pytest.mark.parametrize("n_rows", [130, 300, 600, 1100])
@pytest.mark.parametrize(("n_outputs", "leaf_width"), [(1, 1), (3, 1), (5, 2)])
def test_tiles_of_every_size_add_the_trees_in_order(n_rows, n_outputs, leaf_width):
    with emulated_gpu(n_multiprocessors=1):
        assert_devices_agree(random_forest(35, n_outputs, leaf_width), random_matrix(n_rows, np.float32))


@pytest.mark.parametrize("limits", [T4, Limits()], ids=["T4", "H100"])
@pytest.mark.parametrize("n_outputs", [1, 2, 50, 1000])
@pytest.mark.parametrize("n_columns", [0, 28, 500, 5000])
def test_a_tile_fits_the_card(limits, n_columns, n_outputs):
    walker = stumps([0], [0]).predictor.walker._replace(n_used_columns=n_columns, n_outputs=n_outputs)
    tile, shared_bytes = plan_tile(limits, walker, 10**6)
    assert shared_bytes <= limits.shared_bytes_per_block
    assert tile.n_columns >= min(n_columns, 300)


def test_a_row_reads_few_bytes_and_does_few_float64_operations():
    counts = count_prediction(1024)
    assert counts.bytes_read <= 90 and counts.float64_operations <= 2


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (GradientBoostingRegressor(n_estimators=3), "predict"),
        (GradientBoostingClassifier(n_estimators=3), "predict_proba"),
        (RandomForestRegressor(n_estimators=3), "predict"),
        (RandomForestClassifier(n_estimators=3), "predict_proba"),
    ],
)
def test_a_second_call_with_gpu_rows_copies_nothing(emulator, model, method):
    _, X, y = small_problem(3)
    predict = getattr(copy.copy(model).set_params(device="cpu").fit(X, y), method)
    predict(emulator.to_device(X[:1]))
    emulator.counters.reset()
    found = predict(emulator.to_device(X))
    assert (emulator.counters.bytes_uploaded, emulator.counters.bytes_downloaded) == (0, 0)
    assert_same_bits(found.get(), predict(X))


def test_a_model_leaves_the_gpu_when_it_is_dropped_or_fitted_again(gpu):
    model, X, y = small_problem(0, device="cpu")
    on_gpu = gpu.to_device(X)
    gc.disable()  # memory must not wait for a collection
    try:
        model.fit(X, y).predict(on_gpu)
        assert gpu.allocated_bytes > 0
        model.fit(X, -y)
        assert gpu.allocated_bytes == 0
        assert_same_bits(model.predict(on_gpu).get(), model.predict(X))
        twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
        del model
        assert gpu.allocated_bytes == 0
    finally:
        gc.enable()
    assert_same_bits(*(twin.predict(on_gpu).get() for twin in twins))


def test_host_rows_leave_nothing_on_the_gpu_and_wait_once(emulator):
    forest, matrix = random_forest(9, 1, 1), random_matrix(1000, np.float64)
    with tuning.override(chunk_bytes=8000, gpu_spare_fraction=0):
        assert_devices_agree(forest, matrix)
    assert emulator.counters.kernels["walk_trees"].runs == 7
    assert (emulator.allocated_bytes, emulator.counters.waits) == (0, 1)


def test_each_gpu_gets_its_own_copy_of_a_model():
    model, X, y = small_problem(0, device="cpu")
    with emulated_gpu(n_devices=2) as gpu:
        model.fit(X, y)
        for index in (0, 1, 0):
            assert_same_bits(model.predict(gpu.to_device(X, index)).get(), model.predict(X))
