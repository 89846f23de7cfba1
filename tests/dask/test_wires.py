"""A fit over TCP with a cluster as users start it, which needs no fork. `make check-windows` runs this too."""

import numpy as np
import pytest

import gpuboost
from tests.models import assert_same_bits

distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
on_dask = pytest.importorskip("gpuboost.dask")


def test_two_workers_over_tcp_give_the_bits_of_one_process():
    X = np.random.default_rng(0).normal(size=(2000, 5))
    y = X[:, 0] * X[:, 1]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        parts = [
            [
                da.from_delayed(client.scatter([half], workers=worker)[0], half.shape, half.dtype)
                for half, worker in zip(np.split(array, 2), client.nthreads(), strict=True)
            ]
            for array in (X, y)
        ]
        model = on_dask.GradientBoostingRegressor(n_estimators=5).fit(*map(da.concatenate, parts))
        predictions = model.predict(da.from_array(X)).compute()
    assert_same_bits(predictions, gpuboost.GradientBoostingRegressor(n_estimators=5).fit(X, y).predict(X))
