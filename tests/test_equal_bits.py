"""The same data, parameters and seed give the same model on any device, however the work is divided."""

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn import clone

from gpuboost.backends import tuning
from gpuboost.data.tables.placement import on_host
from tests.models import (
    assert_same_bits,
    assert_same_carts,
    assert_same_model,
    random_cart_case,
    random_case,
    random_speed_settings,
    raw_scores,
    signal_table,
)
from tests.plain import plain_classifier, plain_regressor


@pytest.mark.parametrize("seed", range(300))
def test_threads_and_thresholds_change_no_bit(seed):
    estimator, data, model_thresholds = random_case(seed)
    with tuning.override(**model_thresholds):
        expected = clone(estimator).set_params(device="cpu", n_jobs=1).fit(*data)
        with tuning.override(**random_speed_settings(seed)):
            actual = clone(estimator).set_params(device="cpu", n_jobs=2 + seed % 3).fit(*data)
            scores = raw_scores(actual, data[0])
    assert_same_model(actual, expected)
    assert_same_bits(scores, raw_scores(expected, data[0]))


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.large) for seed in range(10, 160))]
)
def test_gpu_equals_cpu(gpu, seed):
    estimator, (X, y, weights), model_thresholds = random_case(seed)
    device_X = X if issparse(X) else gpu.to_device(X)
    with tuning.override(**model_thresholds):
        expected = clone(estimator).set_params(device="cpu").fit(X, y, weights)
        with tuning.override(**random_speed_settings(seed)):
            actual = clone(estimator).set_params(device="cuda").fit(device_X if seed % 2 else X, y, weights)
            scores = on_host(raw_scores(actual, device_X))
    assert actual.device_ == "cuda:0"
    assert_same_model(actual, expected)
    assert_same_bits(scores, raw_scores(expected, X))
    del actual  # its trees stay on the GPU whose rows it has scored
    assert gpu.allocated_bytes == 0


@pytest.mark.filterwarnings("ignore:.*never out of bag", "ignore:R\\^2 score")
@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.large) for seed in range(6, 70))])
def test_trees_by_impurity_are_equal_on_any_device(gpu, seed):
    estimator, (X, y, weights) = random_cart_case(seed)
    expected = clone(estimator).set_params(device="cpu", n_jobs=1).fit(X, y, weights)
    device_X = X if issparse(X) else gpu.to_device(X)
    with tuning.override(**random_speed_settings(seed)):
        threaded = clone(estimator).set_params(device="cpu", n_jobs=3).fit(X, y, weights)
        on_gpu = clone(estimator).set_params(device="cuda").fit(device_X if seed % 2 else X, y, weights)
        assert_same_bits(on_host(raw_scores(on_gpu, device_X)), raw_scores(expected, X))
    assert on_gpu.device_ == "cuda:0"
    assert_same_carts(threaded, expected)
    assert_same_carts(on_gpu, expected)
    del on_gpu
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize("min_coarse_rows", [0, 10**6])
def test_three_shared_planes_equal_cpu(min_coarse_rows):
    """Newer GPUs have the shared memory for three planes at once; the emulator's default does not."""
    from tests.emulator import emulated_gpu

    X, y = signal_table(1500, 34, missing=0.05)
    estimator = plain_classifier(n_estimators=2, max_depth=3, min_samples_leaf=30)
    with emulated_gpu(shared_bytes_per_block=227 * 1024), tuning.override(min_coarse_rows=min_coarse_rows):
        assert_same_model(*(clone(estimator).set_params(device=name).fit(X, y > 0) for name in ("cuda", "cpu")))


@pytest.mark.large
@pytest.mark.parametrize("sign", [-1, 1])
def test_accumulators_hold_a_full_flush_of_the_largest_derivatives(gpu, sign):
    """With no threshold lowered: over 65,536 rows in one bin, each with the top gradient and hessian."""
    n_rows = 70_000
    X, y = (np.arange(n_rows) < 500).astype(np.float32)[:, None], np.full(n_rows, sign * (2 - 2.0**-22))
    y[:500] *= -1
    estimator = plain_regressor(n_estimators=1, max_depth=1, learning_rate=1, base_score=0, reg_lambda=0)
    weights = np.full(n_rows, 2 - 2.0**-22)
    with tuning.override(min_rows_per_histogram_block=10**6):
        models = [clone(estimator).set_params(device=name, n_jobs=1).fit(X, y, weights) for name in ("cuda", "cpu")]
    assert_same_model(*models)
    np.testing.assert_allclose(models[0].predict(X), y, rtol=1e-6)
