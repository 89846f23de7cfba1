"""Clusters of separate processes on this machine, and tables laid out on their workers."""

import sys
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from multiprocessing import forkserver

import numpy as np
import pytest

from gpuboost.backends import tuning

_ON_THIS_WORKER = ExitStack()
_DASK_SETTINGS = {
    # A new process would import for seconds. The sample in docs/scale.md tests workers that start that way.
    # On macOS, the system's libraries may crash in a forked process.
    "distributed.worker.multiprocessing-method": "forkserver" if sys.platform == "linux" else "spawn",
    "distributed.nanny.pre-spawn-environ": {},  # these variables would stay set here, and slow every later child
    # Dask's measurements of itself would keep even an idle cluster busy.
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}


@contextmanager
def open_cluster(n_workers, **changes):
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    forkserver.set_forkserver_preload(["tests.dask.preloaded"])
    forkserver.ensure_running()  # before Dask sets its own list of modules
    options = {"threads_per_worker": 1, "processes": True, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with (
        dask.config.set(_DASK_SETTINGS),
        distributed.LocalCluster(n_workers=n_workers, **options | changes, silence_logs=50) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def for_dask(estimator, **changes):
    import gpuboost.dask

    return getattr(gpuboost.dask, type(estimator).__name__)(**estimator.get_params() | changes)


def _enter(settings, has_gpu, gpu_bytes):
    from tests.emulator import emulated_gpu

    _ON_THIS_WORKER.enter_context(tuning.override(**settings))
    if has_gpu:
        _ON_THIS_WORKER.enter_context(emulated_gpu(memory_bytes=gpu_bytes))


def _leave():
    _ON_THIS_WORKER.close()


@contextmanager
def on_workers(client, has_gpu=False, gpu_bytes=2**30, **settings):
    client.run(_enter, settings, has_gpu, gpu_bytes)
    try:
        yield
    finally:
        client.run(_leave)


def scatter(client, array, bounds, n_workers):
    """A Dask array whose parts are dealt in turn, so that no worker's rows are neighbours."""
    import dask.array as da

    if array is None:
        return None
    workers, parts = sorted(client.nthreads())[:n_workers], [array[a:b] for a, b in pairwise([0, *bounds, len(array)])]
    futures = [
        client.scatter([part], workers=workers[index % n_workers], hash=False)[0] for index, part in enumerate(parts)
    ]
    blocks = [da.from_delayed(future, part.shape, meta=part[:0]) for future, part in zip(futures, parts, strict=True)]
    return da.concatenate(blocks) if np.size(array) else blocks[0]
