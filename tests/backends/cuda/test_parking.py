"""Bins that wait in host memory while their GPU needs the room."""

import numpy as np
import pytest

from gpuboost import Dataset
from gpuboost.backends import tuning
from gpuboost.backends.cuda.parking import make_room
from gpuboost.backends.cuda.runtime.memory import Arena
from gpuboost.backends.opening import open_backend
from tests.backends.tasks import random_task
from tests.models import assert_same_model, signal_table
from tests.plain import plain_regressor


def test_a_fit_that_is_short_of_memory_parks_an_idle_dataset_which_stays_usable():
    from tests.emulator import emulated_gpu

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
def test_rows_and_columns_are_the_same_wherever_the_bins_are(gpu, n_bins, is_parked):
    host_bins, rows = random_task(100, 3, n_bins).bins(), np.array([7, 3, 3, 99])
    column = host_bins.columns[0, ::-1].copy()
    with open_backend("cuda:0", None) as backend:
        bins = backend.import_bins(host_bins)
        if not is_parked:
            bins.columns.place(Arena(backend._driver))
        taken, replaced = backend.take_rows(bins, rows), backend.replace_columns(bins, bins, {1: column})
        assert taken.columns.is_on_gpu == replaced.columns.is_on_gpu != is_parked
        np.testing.assert_array_equal(backend.export_bins(taken).columns, host_bins.columns[:, rows])
        expected = [host_bins.columns[0], column, host_bins.columns[2]]
        np.testing.assert_array_equal([backend.read_bins(replaced, feature) for feature in range(3)], expected)
