"""Work on one GPU leaves the others alone, and streams that share a buffer are ordered. On the simulation of CUDA."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import clone

from gpuboost import Dataset, cv, grid_search
from gpuboost.backends import tuning
from gpuboost.backends.opening import open_backend
from tests.models import assert_same_bits, assert_same_model, small_problem


def in_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("is_first_taken", [False, True])
def test_the_second_gpu_makes_no_context_on_the_first(simulation, is_first_taken):
    simulation.gpus[0].is_taken = is_first_taken
    model, X, y = small_problem(0, n_estimators=1, device="cuda:1")
    with tuning.override(min_gpu_fit_cells=1, min_gpu_walks_per_cell=0):
        assert model.fit(X, y).device_ == "cuda:1"
        in_new_thread(model.predict, X)
    assert simulation.contexts == {1}


def test_the_callers_device_is_current_again(cupy):
    cupy.cuda.Device(0).use()
    model, X, y = small_problem(0, n_estimators=1, device="cuda:1")
    model.fit(X, y)
    assert cupy.cuda.Device().id == 0


def test_an_array_with_only_the_interface_is_found_on_its_gpu(simulation, cupy, gpu):
    model, X, y = small_problem(0, n_estimators=1)
    cupy.cuda.Device(1).use()
    arrays = gpu.to_device(X), gpu.to_device(y)
    bare_X, bare_y = (SimpleNamespace(__cuda_array_interface__=each.__cuda_array_interface__) for each in arrays)
    assert in_new_thread(model.fit, bare_X, bare_y).device_ == "cuda:1"
    predictions = model.predict(bare_X)
    assert (predictions.device.id, simulation.contexts) == (1, {1})
    assert_same_bits(predictions.get(), clone(model).set_params(device="cpu").fit(X, y).predict(X))


def test_an_interface_to_host_memory_is_refused(simulation):
    model, X, y = small_problem(0)
    with pytest.raises(ValueError, match="not in the memory of a CUDA device"):
        model.fit(SimpleNamespace(__cuda_array_interface__=X.__array_interface__), y)


@pytest.mark.parametrize("rows", [None, np.arange(0, 300, 3)], ids=["imported", "taken"])
def test_another_backend_may_read_bins_at_once(simulation, rows):
    host_bins = Dataset(small_problem(0)[1], device="cpu")._table.host_bins()
    with open_backend("cuda:0", None) as maker, open_backend("cuda:0", None) as reader:
        bins = maker.import_bins(host_bins)
        found = reader.export_bins(bins if rows is None else maker.take_rows(bins, rows))
    assert_same_bits(found.columns, host_bins.columns if rows is None else host_bins.columns[:, rows])


def test_folds_are_complete_before_another_stream_trains_on_them(simulation):
    model, X, y = small_problem(0, n_estimators=1, random_state=0, device="cuda")
    on_cpu = clone(model).set_params(device="cpu")
    assert_same_bits(cv(model, X, y, 2).oof_predictions, cv(on_cpu, X, y, 2).oof_predictions)
    found, expected = (grid_search(each, {"max_depth": [1, 2]}, X, y, 2) for each in (model, on_cpu))
    assert found.results == expected.results
    assert_same_model(found.best_estimator, expected.best_estimator)
