"""Loading a fit's kernels in threads."""

import subprocess
import sys
import threading

import pytest

from gpuboost import Dataset
from gpuboost.backends import tuning
from gpuboost.backends.cuda.runtime import discovery, kernel_cache
from gpuboost.backends.cuda.runtime.launcher import PRELOADED_KERNELS, Launcher
from tests.emulator.kernel import EmulatedKernel
from tests.models import assert_same_model, small_problem
from tests.simulation import CudaError, Status

PATIENCE_SECONDS = 60


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(kernel_cache, "usable_cores", lambda: 2)


def is_preloader(thread):
    return thread.name == "gpuboost-preload"


def join_preloaders():
    for thread in filter(is_preloader, threading.enumerate()):
        thread.join()


def loaded_on(simulation, device):
    modules = [each for each in simulation.objects.values() if isinstance(each, EmulatedKernel)]
    return [module.name for module in modules[-simulation.calls["cuModuleLoadData"] :] if module.device == device]


def test_a_plain_fit_needs_every_preloaded_kernel(emulator):
    model, X, y = small_problem(0, n_estimators=2, device="cuda")
    with tuning.override(min_coarse_rows=1):
        model.fit(X, y)
    assert set(PRELOADED_KERNELS) <= set(emulator.counters.kernels)


def test_kernels_load_side_by_side_on_the_right_gpu_while_the_caller_goes_on(simulation):
    first_two, meeting = threading.Semaphore(2), threading.Barrier(3, timeout=PATIENCE_SECONDS)
    simulation.before["cuModuleLoadData"] = lambda: first_two.acquire(blocking=False) and meeting.wait()
    with discovery.open_driver(1) as driver:
        Launcher(driver).preload()
        meeting.wait()
    join_preloaders()
    assert sorted(loaded_on(simulation, 1)) == sorted(PRELOADED_KERNELS)
    assert simulation.contexts == {1}


def test_binning_loads_the_kernels_and_later_fits_start_no_thread(simulation, monkeypatch):
    model, X, y = small_problem(0, n_estimators=1, device="cuda")
    dataset = Dataset(X, device="cuda")
    join_preloaders()
    assert sorted(loaded_on(simulation, 0)) == sorted(PRELOADED_KERNELS)
    monkeypatch.setattr(kernel_cache, "usable_cores", lambda: pytest.fail("threads were about to start"))
    model.fit(dataset, y).fit(X, y)
    assert len(set(loaded_on(simulation, 0))) == len(loaded_on(simulation, 0))


def test_a_capture_waits_for_a_load_that_would_break_it(simulation):
    is_loading, is_capturing = threading.Event(), threading.Event()

    def linger():
        is_loading.set()
        is_capturing.wait(0.5)

    def enqueue():
        is_capturing.set()
        join_preloaders()

    simulation.before["cuModuleLoadData"] = linger
    with discovery.open_driver(0) as driver:
        Launcher(driver).preload()
        assert is_loading.wait(PATIENCE_SECONDS)
        assert driver.capture(enqueue) is not None


@pytest.mark.filterwarnings("error")
def test_a_load_that_fails_in_a_thread_is_repeated_by_the_fit(simulation):
    def fail_in_threads():
        if is_preloader(threading.current_thread()):
            raise CudaError(Status.MemoryAllocation)

    simulation.before["cuModuleLoadData"] = fail_in_threads
    model, X, y = small_problem(0, n_estimators=1, device="cuda")
    assert_same_model(model.fit(X, y), small_problem(0, n_estimators=1, device="cpu")[0].fit(X, y))


EXITING = """
import atexit, threading
from gpuboost.backends.cuda.runtime import kernel_cache
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.launcher import Launcher
from tests.simulation import install, machine

def outlast_the_program():
    meeting.wait()
    threading.main_thread().join()

install()
kernel_cache.usable_cores = lambda: 2
meeting = threading.Barrier(3, timeout=60)
machine.before["cuModuleLoadData"] = outlast_the_program
atexit.register(lambda: print(machine.calls["cuFuncSetAttribute"], machine.defects))
with discovery.open_driver(0) as driver:
    Launcher(driver).preload()
meeting.wait()
"""


def test_exit_finishes_the_loads_that_have_started_and_no_others(simulation, pytestconfig):
    child = subprocess.run([sys.executable, "-c", EXITING], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (child.returncode, child.stderr, child.stdout) == (0, "", "2 []\n")
