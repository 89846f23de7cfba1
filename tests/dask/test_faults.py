"""A worker process is killed in the middle of a fit."""

import os
import signal

import numpy as np
import pytest

import gpuboost
from gpuboost.boosting.tree_booster import TreeBooster
from tests.dask.clusters import open_cluster, scatter
from tests.models import assert_same_model, signal_table

on_dask = pytest.importorskip("gpuboost.dask")
da = pytest.importorskip("dask.array")

X, y = signal_table(3000, 5, missing=0.1)
SETTINGS = {"n_estimators": 12, "max_depth": 3, "early_stopping_rounds": 20}
GROWN = []


def watch_rounds(fatal_round):
    grow_trees = TreeBooster._queue_trees

    def grow_or_die(booster):
        if booster.n_rounds == fatal_round:
            os.kill(os.getpid(), signal.SIGKILL)
        trees = grow_trees(booster)
        GROWN.append(booster.n_rounds)
        return trees

    TreeBooster._queue_trees = grow_or_die


def deal(client, array, may_move=True):
    """Parts that start on each worker in turn, and that Dask can make again on any."""
    workers, parts = sorted(client.nthreads()), np.split(array, 6)
    blocks = []
    for index, part in enumerate(parts):
        future = client.submit(np.copy, part, workers=workers[index % len(workers)], allow_other_workers=may_move)
        future.result()
        blocks.append(da.from_delayed(future, part.shape, part.dtype))
    return da.concatenate(blocks)


def list_grown():
    return GROWN


@pytest.mark.parametrize(("n_workers", "victim"), [(1, 0), (2, 0), (2, 1)])
def test_the_fit_resumes_from_the_last_finished_round(n_workers, victim):
    """The first worker also holds the actor."""
    with open_cluster(n_workers) as client:
        workers = sorted(client.nthreads())
        for index, worker in enumerate(workers):
            client.run(watch_rounds, 7 if index == victim else None, workers=[worker])
        # Once the cluster has been empty, Dask does not move a task that prefers a worker.
        data = [deal(client, each) if n_workers > 1 else da.from_array(each, 500) for each in (X, y)]
        model = on_dask.GradientBoostingRegressor(**SETTINGS).fit(*data)
        assert workers[victim] not in client.nthreads()
        if n_workers > 1:
            grown = client.run(list_grown)[workers[1 - victim]]
            # The victim may die before its last answer of round 6 is sent. That round is then replayed.
            assert grown in (list(range(12)), [*range(6), *range(7, 12)])
    assert_same_model(model, gpuboost.GradientBoostingRegressor(**SETTINGS).fit(X, y))


@pytest.mark.parametrize("message", ["cannot be recomputed", "restricted to one that is gone"])
def test_data_that_cannot_be_recomputed_is_an_error(message, monkeypatch):
    monkeypatch.setattr("gpuboost.dask.coordinator._MOST_IDLE_SECONDS", 2)
    with open_cluster(2) as client:
        client.run(watch_rounds, 3, workers=sorted(client.nthreads())[1:])
        data = [
            deal(client, each, False) if "restricted" in message else scatter(client, each, [1000], 2)
            for each in (X, y)
        ]
        with pytest.raises(RuntimeError, match=message):
            on_dask.GradientBoostingRegressor(**SETTINGS).fit(*data)
