"""A GPU that is there but cannot serve: it is full, or another process has it to itself."""

import gc

import numpy as np
import pytest
from sklearn import clone

import gpuboost
from gpuboost import Dataset, cv, grid_search
from gpuboost.backends import tuning
from tests.emulator import emulated_gpu
from tests.models import assert_same_bits, assert_same_model, small_problem
from tests.simulation import Status

pytestmark = pytest.mark.filterwarnings("error")

FULL = "has no room|of GPU memory, but only"
TAKEN = "cuda:0 is in use by another process"
# What goes wrong, with the error and the message that it gives.
TROUBLES = {
    "taken": (lambda machine: vars(machine.gpus[0]).update(is_taken=True), RuntimeError, TAKEN),
    "no room for a context": (lambda machine: vars(machine.gpus[0]).update(context_bytes=1 << 40), MemoryError, FULL),
    "no room for a module": (lambda machine: vars(machine.gpus[0]).update(module_bytes=1 << 40), MemoryError, FULL),
    "no room for the data": (lambda machine: vars(machine.gpus[0]).update(memory_bytes=100), MemoryError, FULL),
    "no room to launch": (lambda machine: machine.fail("cuLaunchKernel", Status.MemoryAllocation), MemoryError, FULL),
}
ESTIMATORS = [
    gpuboost.GradientBoostingRegressor(n_estimators=2, max_depth=2),
    gpuboost.GradientBoostingClassifier(n_estimators=2, max_depth=2, booster="dart"),
    gpuboost.GradientBoostingRegressor(n_estimators=2, booster="gblinear"),
    gpuboost.DecisionTreeClassifier(max_depth=2),
    gpuboost.DecisionTreeRegressor(max_depth=2),
    gpuboost.RandomForestClassifier(2, max_depth=2),
    gpuboost.RandomForestRegressor(2, max_depth=2),
    gpuboost.AdaBoostClassifier(n_estimators=2),
]


@pytest.fixture(autouse=True)
def all_is_large():
    with tuning.override(min_gpu_fit_cells=1, min_gpu_walks_per_cell=0, min_gpu_explained_rows=1):
        yield


@pytest.fixture(params=TROUBLES)
def trouble(request, simulation):
    """The type of its error, and a pattern for the message."""
    cause, error, message = TROUBLES[request.param]
    cause(simulation)
    return error, message


def warns_of(trouble):
    return pytest.warns(UserWarning, match=f"gpuboost is using the CPU.*({trouble[1]})")


def name_of(estimator):
    return f"{type(estimator).__name__}-{getattr(estimator, 'booster', 'cart')}"


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_auto_warns_and_fits_on_the_cpu_but_cuda_says_what_is_wrong(simulation, trouble, estimator):
    _, X, y = small_problem(2)
    estimator = clone(estimator).set_params(random_state=0)
    with warns_of(trouble) as warned:
        model = clone(estimator).fit(X, y)
    assert (model.device, model.device_, len(warned), warned[0].filename) == ("auto", "cpu", 1, __file__)
    with pytest.raises(trouble[0], match=trouble[1]):
        estimator.set_params(device="cuda").fit(X, y)
    gc.collect()  # the traceback
    assert simulation.allocated_bytes(0) == 0
    assert_same_bits(model.set_params(device="cpu").predict(X), estimator.set_params(device="cpu").fit(X, y).predict(X))


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("method", ["predict", "apply", "shap_values"])
@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[5]], ids=name_of)
def test_a_host_table_is_predicted_on_the_cpu_with_a_warning(trouble, estimator, method, device):
    _, X, y = small_problem(2)
    model = clone(estimator).set_params(device="cpu").fit(X, y)
    expected = getattr(model, method)(X)
    with warns_of(trouble):
        assert_same_bits(getattr(model.set_params(device=device), method)(X), expected)


def test_a_dataset_is_binned_on_the_cpu(trouble):
    _, X, _ = small_problem(0)
    with warns_of(trouble):
        assert Dataset(X).device == "cpu"
    with pytest.raises(trouble[0], match=trouble[1]):
        Dataset(X, device="cuda")


def test_cross_validation_starts_again_with_the_same_folds(simulation):
    simulation.gpus[0].module_bytes = 1 << 40
    model, X, y = small_problem(0, random_state=0)
    folds = [(np.arange(200), np.arange(200, 300)), (np.arange(100, 300), np.arange(100))]
    dataset = Dataset(X, device="cpu")  # so the folds are read before the first kernel fails
    with pytest.warns(UserWarning, match="using the CPU"):
        found = cv(model, dataset, y, iter(folds))
    with pytest.warns(UserWarning, match="using the CPU"):
        search = grid_search(model, {"max_depth": [3]}, dataset, y, iter(folds))
    expected = cv(clone(model).set_params(device="cpu"), X, y, folds)
    assert_same_bits(found.oof_predictions, expected.oof_predictions)
    assert search.best_score == expected.best_score
    assert [(each.device, each.device_) for each in (*found.estimators, search.best_estimator)] == [("auto", "cpu")] * 3


def test_a_table_on_a_full_gpu_gets_a_clear_error(simulation, gpu):
    model, X, y = small_problem(0, device="cpu")
    model.fit(X, y).set_params(device="auto")
    device_X = gpu.to_device(X)
    simulation.gpus[0].memory_bytes = simulation.allocated_bytes(0)
    with pytest.raises(MemoryError, match=FULL):
        model.predict(device_X)


def test_a_fit_that_starts_again_has_the_same_seed_and_leaves_the_gpus_bins():
    model, X, y = small_problem(0, subsample=0.5)
    expected = clone(model).set_params(device="cpu", random_state=np.random.RandomState(0)).fit(X, y)
    with emulated_gpu() as gpu:
        dataset = Dataset(X)
        filler = gpu.fill()
        with pytest.warns(UserWarning, match="using the CPU.*This fit needs"):
            model.set_params(random_state=np.random.RandomState(0)).fit(dataset, y)
        assert (dataset.device, model.device_) == ("cuda:0", "cpu")
        assert_same_model(model, expected)
        del filler
        assert model.fit(dataset, y).device_ == "cuda:0"


def test_a_lack_of_host_memory_is_not_blamed_on_the_gpu(emulator):
    def exhaust(finished):
        raise MemoryError("the host is full")

    model, X, y = small_problem(0, callbacks=[exhaust])
    with pytest.raises(MemoryError, match="the host is full"):
        model.fit(X, y)
