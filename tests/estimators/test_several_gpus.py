"""`device` as a list of GPUs: each gets its own work, and the result has the bits of one device."""

import copy
import gc
import pickle
import signal
import threading
from collections import Counter

import numpy as np
import pytest
from sklearn import clone

import gpuboost
from gpuboost import Dataset, GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.runtime.driver import GpuMemoryError
from gpuboost.io import container
from tests.emulator import emulated_gpu
from tests.emulator.driver import EmulatedDriver
from tests.models import assert_same_bits
from tests.round_trip.scaling import Scaling

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.filterwarnings("ignore:.*still improving")]

BOTH = ["cuda:0", "cuda:1"]
X = np.random.default_rng(0).normal(size=(120, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2]
BOOSTER = GradientBoostingRegressor(n_estimators=2, max_depth=2)
ON_CPU = clone(BOOSTER).set_params(device="cpu").fit(X, Y)


def squared_error(y, scores):
    return scores - y, np.ones(len(y))


def fit(estimator, y=Y):
    def job(device, table=X):
        model = clone(estimator).set_params(device=device).fit(table, y)
        return model.set_params(device="cpu").predict(X)

    return job


def cross_validate(**parameters):
    def job(device, table=X):
        found = gpuboost.cv(clone(BOOSTER).set_params(device=device, **parameters), table, Y, 3)
        return np.concatenate([found.oof_predictions, *found.history.values()])

    return job


def search_grid(depths):
    def job(device, table=X):
        found = gpuboost.grid_search(clone(BOOSTER).set_params(device=device), {"max_depth": depths}, table, Y, 2)
        return np.append(found.best_estimator.set_params(device="cpu").predict(X), found.results["test_rmse_mean"])

    return job


def answer(method, **keywords):
    return lambda device: getattr(copy.deepcopy(ON_CPU).set_params(device=device), method)(X, **keywords)


FITS = {
    "forest": fit(RandomForestRegressor(5, max_depth=2)),
    "balanced forest": fit(RandomForestClassifier(3, max_depth=2, class_weight="balanced_subsample"), Y > 0),
    "default search": fit(GradientBoostingRegressor(max_depth=2)),
    "cv": cross_validate(),
    "cv of trees that wait": cross_validate(max_leaves=3),
    "cv of a linear model": cross_validate(booster="gblinear", max_depth="auto"),
    "cv of a user's objective": cross_validate(objective=squared_error, eval_metric="rmse"),
    "candidates": search_grid([1, 2, 3]),
    "one candidate's folds": search_grid([2]),
}
ANSWERS = {
    "predict": answer("predict", base_margin=Y),
    "shap_values": answer("shap_values"),
    "shap_interaction_values": answer("shap_interaction_values"),
}
JOBS = FITS | ANSWERS
THOROUGH = fit(GradientBoostingRegressor(effort="thorough", max_depth=1, validation_fraction=0.5))


@pytest.fixture(autouse=True)
def all_is_large_and_searches_are_short():
    thresholds = {"min_gpu_fit_cells": 1, "min_gpu_walks_per_cell": 0, "min_gpu_explained_rows": 1}
    with Scaling(thresholds, 2).applied():
        yield
    assert not [thread for thread in threading.enumerate() if thread.name == "gpuboost-gpu"]


@pytest.fixture
def gpus():
    with emulated_gpu(n_devices=3) as emulated:
        yield emulated


@pytest.fixture
def before(monkeypatch):
    """Has a function called with the GPU's number before each call of a driver's method."""

    def watch(method, function):
        original = getattr(EmulatedDriver, method)

        def watched(driver, *arguments):
            function(driver._device)
            return original(driver, *arguments)

        monkeypatch.setattr(EmulatedDriver, method, watched)

    return watch


@pytest.fixture
def launches(before):
    """By GPU."""
    counts = Counter()
    before("launch", lambda index: counts.update([index]))
    return counts


def warns_of(full, other):
    return pytest.warns(UserWarning, match=f"giving the work of {full} to {other}")


@pytest.mark.parametrize("job", [*JOBS.values(), THOROUGH], ids=[*JOBS, "thorough"])
def test_each_gpu_works_and_gives_its_memory_back_and_the_bits_are_the_cpus(gpus, launches, job):
    assert_same_bits(job(["cuda:2", "cuda:1"]), job("cpu"))
    assert (set(launches), gpus.allocated_bytes) == ({1, 2}, 0)


@pytest.mark.parametrize("name", JOBS)
def test_one_gpu_may_be_named_twice(gpu, name):
    assert_same_bits(JOBS[name](("cuda:0", "cuda:0")), JOBS[name]("cpu"))
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize("name", JOBS)
def test_two_gpus_work_through_cupy(simulation, name):
    assert_same_bits(JOBS[name](BOTH), JOBS[name]("cpu"))
    assert simulation.contexts == {0, 1}
    assert (simulation.allocated_bytes(0), simulation.allocated_bytes(1)) == (0, 0)


@pytest.mark.parametrize("name", ["forest", "cv", "candidates", "predict"])
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("trouble", [{"is_taken": True}, {"module_bytes": 1 << 40}], ids=["taken", "full"])
def test_a_gpu_that_cuda_refuses_is_left_out(simulation, name, index, trouble):
    vars(simulation.gpus[index]).update(trouble)
    with warns_of(BOTH[index], BOTH[1 - index]) as warned:
        assert_same_bits(JOBS[name](BOTH), JOBS[name]("cpu"))
    assert [each.filename for each in warned] == [__file__]
    assert (simulation.allocated_bytes(0), simulation.allocated_bytes(1)) == (0, 0)


@pytest.mark.parametrize("name", ["forest", "cv of trees that wait", "cv of a linear model", "candidates", "predict"])
def test_the_gpus_are_waited_for_at_the_same_time(gpus, before, name):
    """Each GPU's first wait in a thread's work lasts until the other GPU's has begun."""
    meeting, met = threading.Barrier(2, timeout=30), set()

    def meet(index):
        is_working = any(thread.name == "gpuboost-gpu" for thread in threading.enumerate())
        if is_working and threading.get_ident() not in met and len(met) < 2:
            met.add(threading.get_ident())
            meeting.wait()

    before("launch", meet)
    JOBS[name](BOTH)
    assert len(met) == 2


def test_every_gpu_has_rounds_queued_before_the_first_is_waited_for(gpus, before):
    events = []
    before("fetch", events.append)
    before("_receive", lambda index: events.append("wait"))
    JOBS["cv"](BOTH)
    assert set(events[: events.index("wait")]) == {0, 1}


@pytest.mark.parametrize("name", ["forest", "default search", "cv", "cv of trees that wait", "candidates", "predict"])
@pytest.mark.parametrize("index", [0, 1])
def test_a_gpu_may_fill_up_at_any_time(gpus, before, name, index):
    expected, n_allocations, room = JOBS[name]("cpu"), Counter(), {index: np.inf}

    def allocate(own):
        n_allocations[own] += 1
        if n_allocations[own] > room.get(own, np.inf):
            raise GpuMemoryError("It is full.")

    before("allocate", allocate)
    by_last_round = {}
    before("fetch", lambda own: by_last_round.update({own: n_allocations[own]}))
    JOBS[name](BOTH)
    n_all = n_allocations[index]
    # Of three candidates, either GPU may get only one, so the late allocations of this fit may not come again.
    n_certain = n_all // 3 if name == "candidates" else by_last_round[index] - 1 if name.startswith("cv") else n_all - 1
    for room[index] in (0, n_certain // 2, n_certain):
        n_allocations.clear()
        with warns_of(BOTH[index], BOTH[1 - index]) as warned:
            assert_same_bits(JOBS[name](BOTH), expected)
        assert (sum("giving" in str(each.message) for each in warned), gpus.allocated_bytes) == (1, 0)
    if name.startswith("cv"):  # after the rounds, the host scores what a full GPU cannot, and nothing starts again
        room[index] = n_all - 1
        n_allocations.clear()
        assert_same_bits(JOBS[name](BOTH), expected)
        assert n_allocations[index] > room[index] and gpus.allocated_bytes == 0


@pytest.mark.parametrize("name", ["forest", "cv", "cv of trees that wait", "candidates"])
def test_a_gpu_with_too_little_free_memory_is_the_one_that_is_left_out(gpus, launches, name):
    filler = gpus.fill(1, left_bytes=3000)
    with warns_of("cuda:1", "cuda:0, cuda:2") as warned:
        assert_same_bits(JOBS[name](["cuda:0", "cuda:1", "cuda:2"]), JOBS[name]("cpu"))
    assert len(warned) == 1
    del filler


def test_when_all_gpus_are_full_a_fit_fails_and_a_prediction_uses_the_cpu(gpus):
    fillers = gpus.fill(0), gpus.fill(1)
    with warns_of("cuda:0", "cuda:1"), pytest.raises(MemoryError):
        JOBS["forest"](BOTH)
    with pytest.warns(UserWarning) as warned:
        assert_same_bits(JOBS["predict"](BOTH), JOBS["predict"]("cpu"))
    assert ["using the CPU" in str(each.message) for each in warned] == [False, True]
    del fillers


def test_a_single_booster_uses_the_first_gpu_or_the_one_with_its_data(gpus, launches):
    model = clone(BOOSTER).set_params(device=["cuda:1", "cuda:0"])
    assert (model.fit(X, Y).device_, set(launches)) == ("cuda:1", {1})
    launches.clear()
    assert (model.fit(gpus.to_device(X, 0), Y).device_, set(launches)) == ("cuda:0", {0})
    assert model.fit(Dataset(X, device="cuda:0"), Y).device_ == "cuda:0"
    assert model.fit(Dataset(X, device="cuda:2"), Y).device_ == "cuda:1"
    with pytest.raises(ValueError, match=r"the data is on cuda:2\. Move the data, or add cuda:2 to the list"):
        model.fit(gpus.to_device(X, 2), Y)


def test_an_eval_set_may_be_on_another_of_the_gpus(gpus):
    expected = clone(ON_CPU).fit(X, Y, eval_set=[(-X, Y)])
    model = clone(BOOSTER).set_params(device=BOTH).fit(X, Y, eval_set=[(gpus.to_device(-X, 1), Y)])
    assert (model.device_, model.evals_result_) == ("cuda:0", expected.evals_result_)


@pytest.mark.parametrize("name", ["forest", "cv", "candidates"])
@pytest.mark.parametrize("kind", ["array", "Dataset"])
def test_a_table_may_be_on_one_of_the_gpus_even_if_that_is_full(gpus, name, kind):
    table = gpus.to_device(X, 1)
    if kind == "Dataset":
        table = Dataset(table, device=BOTH)
        assert table.device == "cuda:1"
    expected = JOBS[name]("cpu")
    assert_same_bits(JOBS[name](BOTH, table), expected)
    filler = gpus.fill(1)
    with warns_of("cuda:1", "cuda:0"):
        assert_same_bits(JOBS[name](BOTH, table), expected)
    del filler


def test_device_names_a_gpu_that_did_the_work(gpus):
    found = gpuboost.cv(clone(BOOSTER).set_params(device=BOTH), X, Y, 3)
    assert [each.device_ for each in found.estimators] == ["cuda:0", "cuda:1", "cuda:0"]
    dataset = Dataset(X, device=BOTH)
    filler = gpus.fill(0)
    with warns_of("cuda:0", "cuda:1"):
        assert RandomForestRegressor(2, max_depth=2, device=BOTH).fit(dataset, Y).device_ == "cuda:1"
    with warns_of("cuda:0", "cuda:1"):
        assert Dataset(X, device=BOTH).device == "cuda:1"
    del filler


def test_a_gpu_table_is_predicted_where_it_is_and_explained_on_all(gpus, launches):
    model, table = copy.deepcopy(ON_CPU).set_params(device=BOTH), gpus.to_device(X, 1)
    assert_same_bits(model.predict(table).get(), ON_CPU.predict(X))
    assert set(launches) == {1}
    values = model.shap_values(table)
    assert_same_bits(values.get(), ON_CPU.shap_values(X))
    assert (set(launches), values.__dlpack_device__()[1]) == ({0, 1}, 1)


@pytest.mark.parametrize(
    ("n_rows", "least_rows", "expected"), [(120, 61, [120]), (120, 60, [60, 60]), (300, 1, [50] * 6)]
)
def test_few_rows_go_to_one_gpu_and_many_are_cut_into_chunks(gpus, monkeypatch, n_rows, least_rows, expected):
    sizes, add_trees = [], CudaBackend.add_trees

    def note_size(backend, matrix, *others):
        sizes.append(len(matrix))
        return add_trees(backend, matrix, *others)

    monkeypatch.setattr(CudaBackend, "add_trees", note_size)
    table = np.random.default_rng(1).normal(size=(n_rows, 3))
    with tuning.override(min_gpu_fit_cells=3 * least_rows):
        assert_same_bits(copy.deepcopy(ON_CPU).set_params(device=BOTH).predict(table), ON_CPU.predict(table))
    assert sizes == expected


def test_a_users_functions_are_called_as_with_one_gpu(gpus):
    def list_calls(device):
        calls = []

        def note(*facts):
            calls.append((threading.get_ident(), *facts))

        def objective(y, scores):
            note(scores.get().tolist(), scores.__dlpack_device__())
            return squared_error(y.get(), scores.get())

        options = {"objective": objective, "eval_metric": "rmse", "callbacks": [lambda each: note(repr(each))]}
        model = clone(BOOSTER).set_params(device=device, **options)
        gpuboost.grid_search(model, {"max_depth": [1, 2]}, gpus.to_device(X, 1), Y, 2)
        return calls

    assert list_calls(BOTH) == list_calls("cuda:1") != []


@pytest.mark.parametrize("name", ["forest", "cv", "cv of trees that wait", "candidates", "shap_values"])
def test_ctrl_c_leaves_no_thread_and_no_memory(gpus, before, request, name):
    has_come = threading.Event()
    # A shell has its background jobs ignore the signal.
    earlier_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier_handler))

    def interrupt(index):
        if index == 1 and not has_come.is_set():
            has_come.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before("fetch" if name.startswith("cv") else "launch", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        JOBS[name](BOTH)
    assert caught.traceback and gpus.allocated_bytes == 0


def test_an_error_in_one_candidate_ends_the_long_fit_of_another(gpus):
    grid = [{"n_estimators": [10**5]}, {"learning_rate": [1e308]}]
    with pytest.raises(ValueError, match="diverged"):
        gpuboost.grid_search(clone(BOOSTER).set_params(device=BOTH, learning_rate=0.1), grid, X, Y, 2)
    gc.collect()
    assert gpus.allocated_bytes == 0


def test_a_pickle_keeps_the_list_and_a_file_its_first_gpu(gpus, tmp_path):
    model = RandomForestRegressor(2, max_depth=2, device=["cuda:1", "cuda:0"]).fit(X, Y)
    for twin in (clone(model), pickle.loads(pickle.dumps(model))):
        assert twin.get_params()["device"] == ["cuda:1", "cuda:0"]
    model.save(tmp_path / "several")
    clone(model).set_params(device="cuda:1").fit(X, Y).save(tmp_path / "one")
    assert (tmp_path / "several").read_bytes() == (tmp_path / "one").read_bytes()
    assert container.read(tmp_path / "several")[1]["parameters"]["device"] == "cuda:1"


@pytest.mark.parametrize(("n_gpus", "used"), [(0, set()), (1, {0}), (2, {1}), (3, {1, 2})])
def test_a_fitted_model_uses_those_of_its_gpus_that_the_machine_has(launches, n_gpus, used):
    with emulated_gpu(n_devices=n_gpus):
        assert_same_bits(JOBS["predict"](["cuda:2", "cuda:1"]), JOBS["predict"]("cpu"))
    assert set(launches) == used


@pytest.mark.parametrize(
    "device", [[], ["cpu"], ["cuda:0", "auto"], ["cuda"], [0, 1], [BOTH], "cuda:0,cuda:1", {*BOTH}]
)
def test_a_bad_list_is_refused(gpus, device):
    for job in (JOBS["forest"], JOBS["cv"], JOBS["predict"], lambda device: Dataset(X, device=device)):
        with pytest.raises(ValueError, match=r"device must .*such as .*.cuda:1."):
            job(device)


def test_a_missing_gpu_is_refused_before_any_work(gpus, launches):
    with pytest.raises(ValueError, match="asks for cuda:3, but the usable GPUs are: cuda:0, cuda:1, cuda:2"):
        JOBS["forest"](["cuda:0", "cuda:3"])
    assert not launches


def test_dask_and_the_xgboost_layer_refuse_a_list():
    pytest.importorskip("distributed")
    from gpuboost import dask, xgboost

    with pytest.raises(ValueError, match="A list as device cannot be used on Dask"):
        dask.GradientBoostingRegressor(device=BOTH).fit(X, Y)
    with pytest.raises(ValueError, match="does not support a list as device"):
        xgboost.XGBRegressor(device=BOTH).fit(X, Y)
    with pytest.raises(ValueError, match="does not support a list as device"):
        xgboost.train({}, xgboost.DMatrix(X, Y), 1).set_param("device", BOTH)
