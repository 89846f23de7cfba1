"""Machines and tasks for the check's child process, which imports them by name. None of their figures is a time."""

import itertools
import os
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from benchmarks import device
from benchmarks.gpu_check import measuring, shared_atomics
from benchmarks.gpu_check.machine import CudaMachine
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.backends.tuning import override
from tests.emulator import emulated_gpu

_for_the_process = ExitStack()


def _shrink():
    """Send a tiny host table to the GPU, and do each timed thing once."""
    _for_the_process.enter_context(override(min_gpu_fit_cells=0, min_gpu_explained_rows=0, min_gpu_walks_per_cell=0))
    _for_the_process.enter_context(mock.patch.object(measuring, "_MOST_REPEATS", 1))
    _for_the_process.enter_context(mock.patch.object(shared_atomics, "N_TURNS", 2))


class FakeMachine:
    """The emulator, with a clock that ticks whenever it is read."""

    def __init__(self, emulator):
        self.to_device = emulator.to_device
        self._ticks = itertools.count()

    def now(self):
        return next(self._ticks)

    def mark(self, driver):
        return self.now()

    def seconds_between(self, start, end):
        return end - start


def start_emulator():
    _shrink()
    return FakeMachine(_for_the_process.enter_context(emulated_gpu()))


def _fill_without_cusparse(matrix, source):
    matrix._shape = source.shape
    for name in ("data", "indices", "indptr"):
        setattr(matrix, name, device.to_device(getattr(source, name)))


def start_simulation():
    from tests.simulation import simulated_cuda
    from tests.stand_in_cudf import stand_in_cudf

    _shrink()
    gpu = _for_the_process.enter_context(simulated_cuda()).gpus[0]
    gpu.n_multiprocessors, gpu.memory_bytes = 2, Limits().headroom_bytes + (1 << 26)
    _for_the_process.enter_context(stand_in_cudf(device.to_device))
    _for_the_process.enter_context(mock.patch("cupyx.scipy.sparse.csr_matrix.__init__", _fill_without_cusparse))
    machine = CudaMachine()
    machine.seconds_between = lambda start, end: 1.0  # the simulation's events have no times
    return machine


def misbehave(machine, job, path):
    """In place of a job's task. It does what the job is named for, after one finding."""
    yield ("host", "seconds"), 1
    match job.name:
        case "raises":
            raise ValueError("no")
        case "dies":
            os._exit(7)
        case "hangs":
            time.sleep(1000)
    yield ("host", "same_bits"), job.name != "differs"
    yield ("gpu", "not_run"), "no cuDF"


def compile_with_cupy():
    folder = Path(os.environ["CUPY_CACHE_DIR"])
    folder.mkdir(exist_ok=True)
    (folder / "kernel.cubin").touch()
