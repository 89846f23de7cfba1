"""Where the estimators work, given their `device` and where the data is."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import clone

from gpuboost import Dataset, RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.runtime import discovery
from tests.emulator import emulated_gpu
from tests.models import assert_same_bits, assert_same_model, small_problem

ALL_IS_LARGE = {"min_gpu_fit_cells": 1, "min_gpu_walks_per_cell": 1}


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(("name", "expected"), [("auto", "cuda:0"), ("cuda:0", "cuda:0"), ("cpu", "cpu")])
def test_device_arrays_give_the_model_of_host_arrays(gpu, n_classes, name, expected):
    estimator, X, y = small_problem(n_classes, device=name, max_bin=16, categorical_features=[1])
    weights = np.arange(len(y)) % 3
    arrays, is_kept = [gpu.to_device(array) for array in (X, y, weights)], weights > 0
    model = clone(estimator).fit(*arrays)
    assert model.device_ == expected
    assert_same_model(model, estimator.set_params(device="cpu").fit(X[is_kept], y[is_kept], weights[is_kept]))
    assert model.score(*arrays) == estimator.score(X, y, weights)
    for array, original in zip(arrays, (X, y, weights), strict=True):
        assert_same_bits(array.get(), original)
    del model  # its trees stay on the GPU whose rows it has scored
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize("fit_device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64, np.float16])
def test_a_device_array_may_have_any_real_dtype(gpu, fit_device, dtype):
    estimator, _, y = small_problem(0, n_estimators=1, device=fit_device)
    X = np.abs(np.column_stack([y * 3, y * 20])).astype(int).astype(dtype)
    assert_same_model(clone(estimator).fit(gpu.to_device(X), y), estimator.set_params(device="cpu").fit(X, y))


@pytest.mark.parametrize("kind", ["gbtree", "gblinear", "forest"])
def test_an_array_needs_nothing_but_the_cuda_array_interface(gpu, kind):
    estimator, X, y = small_problem(0, n_estimators=1, random_state=0)
    if kind == "gblinear":
        estimator = type(estimator)(n_estimators=1, booster=kind)
    elif kind == "forest":
        estimator = RandomForestRegressor(1, max_depth=2, random_state=0)
    arrays = gpu.to_device(X), gpu.to_device(y)
    bare_X, bare_y = (SimpleNamespace(__cuda_array_interface__=each.__cuda_array_interface__) for each in arrays)
    model = clone(estimator).fit(bare_X, bare_y, **({} if kind == "forest" else {"eval_set": [(bare_X, bare_y)]}))
    estimator.set_params(device="cpu").fit(X, y)
    assert model.device_ == "cuda:0"
    assert_same_bits(model.predict(bare_X).get(), estimator.predict(X))
    if kind == "gbtree":
        assert_same_bits(model.shap_values(bare_X).get(), estimator.shap_values(X))
        assert_same_model(clone(estimator).fit(Dataset.from_batches(lambda: [(bare_X, bare_y)])), estimator)


def test_bad_values_on_a_device_are_named(gpu):
    model, X, y = small_problem(0)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(gpu.to_device(X), gpu.to_device(y * np.nan))
    with pytest.raises(ValueError, match="sample_weight must not be negative"):
        model.fit(gpu.to_device(X), y, gpu.to_device(y))


def test_auto_takes_the_gpu_for_large_tables_only(gpu):
    model, X, y = small_problem(0)
    with tuning.override(min_gpu_fit_cells=X.size):
        assert model.fit(X, y).device_ == "cuda:0"
        assert model.fit(X[1:], y[1:]).device_ == "cpu"


@pytest.mark.parametrize(("name", "n_gpu_calls"), [("auto", 2), ("cuda", 2), ("cuda:7", 2), ("cpu", 0)])
def test_a_large_host_table_is_predicted_on_the_gpu(gpu, monkeypatch, name, n_gpu_calls):
    calls, add_trees = [], CudaBackend.add_trees
    monkeypatch.setattr(CudaBackend, "add_trees", lambda *arguments: calls.append(1) or add_trees(*arguments))
    model, X, y = small_problem(3, device="cpu")
    model.fit(X, y.astype(str)).set_params(device=name)
    labels, probabilities = model.predict(X), model.predict_proba(X)
    with tuning.override(**ALL_IS_LARGE, chunk_bytes=4000):
        assert_same_bits(model.predict(X), labels)
        assert_same_bits(model.predict_proba(X), probabilities)
    assert len(calls) == n_gpu_calls
    assert gpu.allocated_bytes == 0


@pytest.mark.filterwarnings("ignore:gpuboost is using the CPU")
def test_without_a_gpu_only_a_fit_that_asks_for_one_fails(monkeypatch):
    monkeypatch.setattr(discovery, "probe", lambda: discovery.GpuProbe(0, "Install CuPy."))
    model, X, y = small_problem(0)
    expected = model.fit(X, y).predict(X)
    with tuning.override(**ALL_IS_LARGE):
        assert model.fit(X, y).device_ == "cpu"
        assert_same_bits(model.set_params(device="cuda").predict(X), expected)
    with pytest.raises(RuntimeError, match=r"needs a usable NVIDIA GPU\. Install CuPy"):
        model.fit(X, y)


def test_a_fit_follows_its_data_to_the_second_gpu():
    model, X, y = small_problem(0, n_estimators=1)
    with emulated_gpu(n_devices=2) as gpu:
        device_X = gpu.to_device(X, device=1)
        assert model.fit(device_X, y).device_ == "cuda:1"
        assert model.predict(device_X).__dlpack_device__()[1] == 1
        with pytest.raises(ValueError, match="the data is on cuda:1"):
            model.set_params(device="cuda:0").fit(device_X, y)
        with pytest.raises(ValueError, match="the usable GPUs are: cuda:0, cuda:1"):
            model.set_params(device="cuda:2").fit(X, y)


def test_a_fit_too_large_for_the_gpu_says_what_it_needs():
    model, X, y = small_problem(0, n_rows=20_000, device="cuda")
    with emulated_gpu(memory_bytes=100_000) as gpu, pytest.raises(MemoryError, match=r"needs .*\d"):
        model.fit(X, y)
    assert gpu.allocated_bytes == 0


def test_a_host_table_is_still_predicted_when_the_gpu_is_full():
    model, X, y = small_problem(0)
    expected = model.fit(X, y).predict(X)
    with emulated_gpu(memory_bytes=1000), tuning.override(**ALL_IS_LARGE), pytest.warns(match="using the CPU"):
        assert_same_bits(model.predict(X), expected)


def test_a_failed_fit_holds_no_device_memory(gpu):
    model, X, y = small_problem(2, learning_rate=1e308, device="cuda")
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X, y)
    assert gpu.allocated_bytes == 0
