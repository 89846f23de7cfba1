"""Bins that wait in host memory while their GPU needs the room."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest

from gpuboost import Dataset, GradientBoostingRegressor, RandomForestRegressor, cv
from gpuboost.backends import tuning
from gpuboost.backends.cuda.parking import GpuColumns, make_room
from gpuboost.backends.cuda.runtime.memory import Arena
from gpuboost.backends.opening import open_backend
from gpuboost.data.tables.placement import on_host
from tests.backends.tasks import random_task
from tests.emulator import EmulatedDriver, emulated_gpu
from tests.models import assert_same_bits, assert_same_carts, assert_same_model, signal_table
from tests.plain import plain_regressor


def test_a_fit_that_is_short_of_memory_parks_an_idle_dataset_which_stays_usable():
    X, y = signal_table(1000, 3)
    wide_X, wide_y = signal_table(1000, 100)
    model = plain_regressor(n_estimators=2, max_depth=2, max_bin=4, device="cuda")
    with emulated_gpu(memory_bytes=600_000) as gpu, tuning.override(chunk_bytes=4096):
        idle = Dataset(wide_X, max_bin=4, device="cuda")
        others = gpu.to_device(np.zeros(390_000, np.uint8))
        model.fit(X, y)
        assert gpu.allocated_bytes == 0
        del others
        model.fit(idle, wide_y)
        assert gpu.allocated_bytes == wide_X.size
    assert_same_model(model, plain_regressor(n_estimators=2, max_depth=2, max_bin=4, device="cpu").fit(wide_X, wide_y))


def test_a_table_that_another_backend_reads_is_not_parked(gpu):
    host_bins = random_task(100, 3, 9).bins()
    with open_backend("cuda:0", None) as reader, open_backend("cuda:0", None) as other:
        columns = reader.import_bins(host_bins).columns
        with Arena(reader._driver) as arena:
            columns.place(arena)
            make_room(other._driver, np.inf)
            assert gpu.allocated_bytes == 300
        make_room(other._driver, np.inf)
        assert gpu.allocated_bytes == 0  # although the driver that allocated them is still open
        np.testing.assert_array_equal(columns.read(reader._driver), host_bins.columns)


@pytest.mark.parametrize("n_bins", [9, 300])
@pytest.mark.parametrize("is_parked", [False, True])
def test_rows_and_columns_are_the_same_wherever_the_bins_are(gpu, monkeypatch, n_bins, is_parked):
    host_bins, rows = random_task(100, 3, n_bins).bins(), np.array([7, 3, 3, 99])
    column = host_bins.columns[0, ::-1].copy()
    with open_backend("cuda:0", None) as backend:
        bins = backend.import_bins(host_bins)
        if is_parked:  # they stay so only on a GPU with no room
            monkeypatch.setattr(backend._driver, "free_bytes", lambda: 0)
        taken, replaced = backend.take_rows(bins, rows), backend.replace_columns(bins, bins, {1: column})
        assert taken.columns.is_on_gpu == replaced.columns.is_on_gpu != is_parked
        np.testing.assert_array_equal(backend.export_bins(taken).columns, host_bins.columns[:, rows])
        expected = [host_bins.columns[0], column, host_bins.columns[2]]
        np.testing.assert_array_equal([backend.read_bins(replaced, feature) for feature in range(3)], expected)


def small_forest(device, n_estimators=1):
    return RandomForestRegressor(n_estimators, max_depth=2, max_bin=8, device=device, random_state=0)


@pytest.mark.parametrize("holder", ["dataset", "model"])
@pytest.mark.parametrize("job", ["forest", "booster", "linear", "predict", "shap_values"])
def test_any_work_takes_the_room_of_an_idle_dataset_or_model(emulator, holder, job):
    X, y = signal_table(300, 3)
    fitted, on_gpu = plain_regressor(n_estimators=2, max_depth=2, device="cpu").fit(X, y), emulator.to_device(X)
    work = {
        "forest": lambda device: small_forest(device).fit(X, y).predict(X),
        "booster": lambda device: plain_regressor(n_estimators=1, max_bin=8, device=device).fit(X, y).predict(X),
        "linear": lambda device: (
            GradientBoostingRegressor(booster="gblinear", n_estimators=1, device=device).fit(X, y).coef_
        ),
    }.get(job, lambda device: on_host(getattr(fitted, job)(X if device == "cpu" else on_gpu)))
    if holder == "dataset":
        idle = Dataset(signal_table(3000, 100)[0], max_bin=4, device="cuda")
    else:
        idle = RandomForestRegressor(30, device="cpu").fit(X, y)
        idle.predict(on_gpu)
    _rest = emulator.fill(left_bytes=100)
    with tuning.override(chunk_bytes=4096):
        assert_same_bits(work("cuda"), work("cpu"))


def test_ctrl_c_while_bins_are_parked_loses_nothing(emulator, monkeypatch):
    X, y = signal_table(300, 3)
    dataset, leave = Dataset(X, max_bin=8, device="cuda"), GpuColumns._leave_gpu

    def interrupt(columns):
        leave(columns)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, emulator.open_driver(0) as driver, pytest.raises(KeyboardInterrupt):
        patch.setattr(GpuColumns, "_leave_gpu", interrupt)
        make_room(driver, np.inf)
    assert_same_carts(small_forest("cuda").fit(dataset, y), small_forest("cpu").fit(X, y))


@pytest.mark.filterwarnings("ignore:.*GPU")
def test_two_forests_on_one_card_do_not_count_on_the_same_memory(monkeypatch):
    X, y = signal_table(400, 4)
    dataset, allocate = Dataset(X, max_bin=8, device="cpu"), EmulatedDriver.allocate
    # The pause lets the other thread run, as CUDA's allocation does.
    monkeypatch.setattr(EmulatedDriver, "allocate", lambda *arguments: time.sleep(0.002) or allocate(*arguments))
    for memory_bytes in range(24_000, 34_000, 2000):
        with emulated_gpu(memory_bytes=memory_bytes):
            assert_same_carts(small_forest(["cuda:0"] * 2, 4).fit(dataset, y), small_forest("cpu", 4).fit(X, y))


def test_folds_of_a_host_dataset_are_taken_on_a_gpu_that_has_room(emulator):
    X, y = signal_table(300, 3)
    cv(plain_regressor(n_estimators=1, max_bin=8, device="cuda"), Dataset(X, max_bin=8, device="cpu"), y, cv=2)
    assert emulator.counters.kernels["take_rows"].runs >= 4


@pytest.mark.filterwarnings("ignore:.*GPU")
@pytest.mark.parametrize("kind", ["booster", "default", "forest"])
def test_a_refused_fit_lets_go_of_its_table_at_once(emulator, kind):
    X, y = signal_table(3000, 3)
    models = {
        "booster": plain_regressor(n_estimators=1, device="cuda"),
        "default": GradientBoostingRegressor(device="cuda"),
        "forest": RandomForestRegressor(2, device=["cuda:0", "cuda:0"]),
    }
    dataset = Dataset(X, max_bin=256, device="cuda")
    _rest, left = emulator.fill(left_bytes=20_000), weakref.ref(dataset)
    gc.disable()
    try:
        with pytest.raises(MemoryError):
            models[kind].set_params(max_bin=256).fit(dataset, y)
        del dataset
        assert left() is None and emulator.allocated_bytes == 0
    finally:
        gc.enable()


def test_a_model_that_is_dropped_in_a_new_thread_makes_no_context(simulation, cupy):
    X, y = signal_table(100, 3)
    models = [plain_regressor(n_estimators=1, device="cpu").fit(X, y)]

    def predict():
        cupy.cuda.runtime.setDevice(1)
        models[0].predict(cupy.asarray(X))

    held = []
    for work in (predict, models.clear):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        held.append(simulation.allocated_bytes(1))
    assert simulation.contexts == {1} and held[1] < held[0]
