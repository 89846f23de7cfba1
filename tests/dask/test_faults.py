"""A worker process is killed in the middle of a fit."""

import asyncio
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gpuboost
from gpuboost.boosting.boosters.trees import TreeBooster
from tests.dask.clusters import for_dask, open_cluster, scatter
from tests.models import assert_same_model, signal_table

on_dask = pytest.importorskip("gpuboost.dask")
da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")

X, y = signal_table(3000, 5, missing=0.1)
SETTINGS = {"n_estimators": 12, "max_depth": 3, "early_stopping_rounds": 20}
GROWN = []


@pytest.fixture(autouse=True)
def slow_replacements(monkeypatch):
    """Replace a dead worker only after a delay, as a real cluster does. The fit must first go on without it."""
    instantiate = distributed.Nanny.instantiate

    async def instantiate_late(nanny):
        if nanny.process is not None:
            await asyncio.sleep(3)
            if nanny.status != distributed.Status.running:
                return nanny.status
        return await instantiate(nanny)

    monkeypatch.setattr(distributed.Nanny, "instantiate", instantiate_late)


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
    """The first worker also writes to the client."""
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


def test_a_survivors_rounds_are_kept_while_the_scheduler_still_lists_a_dead_worker():
    from gpuboost.dask.coordinator import _Attempt

    def run(function, name, n_known_rounds, workers):
        if "dead" in workers:
            raise ConnectionResetError
        return {worker: ([b"first", b"second"], []) for worker in workers}

    rounds = []
    client = SimpleNamespace(run=run, nthreads=lambda: {"dead": 1, "alive": 1}, cancel=lambda tasks: None)
    _Attempt(client, ["dead", "alive"], rounds).end()
    assert rounds == [b"first", b"second"]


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


SWAPS = []


def count_swaps(fatal_swap):
    """Every stage of a fit exchanges something: reading, binning, the search, the rounds and the callbacks."""
    from gpuboost.dask.links import Links

    swap = getattr(Links.swap, "plain", Links.swap)

    def swap_or_die(links, messages):
        if len(SWAPS) == fatal_swap:
            os.kill(os.getpid(), signal.SIGKILL)
        SWAPS.append(None)
        return swap(links, messages)

    SWAPS.clear()
    Links.swap, swap_or_die.plain = swap_or_die, swap


def read_swaps():
    return len(SWAPS)


@pytest.fixture
def mortal_client():
    """A new cluster each time, as a nanny can fail to replace its worker."""
    with open_cluster(3) as opened:
        yield opened


@pytest.mark.parametrize("seed", range(10))
def test_a_worker_killed_at_any_stage(mortal_client, seed):
    client, shown = mortal_client, []
    local = gpuboost.GradientBoostingRegressor(
        learning_rate=0.9, max_depth=1, validation_fraction=0.7, eval_metric="mae"
    )
    model = for_dask(local, callbacks=[lambda finished: shown.append(finished.iteration)])
    data = [deal(client, each + seed) for each in (X, y)]
    rng, victim = np.random.default_rng(seed), sorted(client.nthreads())[seed % 3]
    if seed < 3:  # the first seeds strike while the table is read, and the last in the final rounds
        fatal_swap = rng.integers(40)
    else:
        client.run(count_swaps, None)
        model.fit(*data)
        n_swaps = client.run(read_swaps)[victim]
        fatal_swap = n_swaps - 1 - rng.integers(n_swaps if seed < 7 else 9 * len(shown))
    client.run(count_swaps, fatal_swap, workers=[victim])
    shown.clear()
    workers = set(client.nthreads())
    model.fit(*data)
    assert workers - set(client.nthreads()) == {victim}
    assert_same_model(model, local.fit(X + seed, y + seed))
    assert shown == list(range(local.n_estimators_))


def test_a_worker_killed_as_it_posts_the_model():
    def die_with_the_model():
        from gpuboost.dask.station import Station

        post = Station.post
        Station.post = lambda *letter: os.kill(os.getpid(), signal.SIGKILL) if letter[1] == "fitted" else post(*letter)

    with open_cluster(2) as client:
        client.run(die_with_the_model, workers=sorted(client.nthreads())[:1])
        model = on_dask.GradientBoostingRegressor(**SETTINGS).fit(deal(client, X), deal(client, y))
    assert_same_model(model, gpuboost.GradientBoostingRegressor(**SETTINGS).fit(X, y))


def list_leftovers(dask_worker):
    is_fitting = any(each.state in ("long-running", "cancelled") for each in dask_worker.state.tasks.values())
    return [name for name in [*dask_worker.extensions, *dask_worker.handlers] if "gpuboost" in name] + [
        "fit"
    ] * is_fitting


def test_an_interrupted_fit_leaves_nothing_on_the_workers(mortal_client):
    def interrupt(finished):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        on_dask.GradientBoostingRegressor(**SETTINGS, callbacks=[interrupt]).fit(
            *(deal(mortal_client, each) for each in (X, y))
        )
    for _ in range(300):
        if not any(leftovers := list(mortal_client.run(list_leftovers).values())):
            break
        time.sleep(0.1)
    assert leftovers == [[]] * 3
