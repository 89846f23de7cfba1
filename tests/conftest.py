"""Settings that speed up a run, and the fixtures that give a test a GPU: emulated, simulated or real."""

import functools
import gc
import os
import re

import pytest

from gpuboost.backends.cuda.runtime import discovery
from gpuboost.native.loading import load_library


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="run the gpu tests on CUDA device 0, not the emulator")
    parser.addoption("--installed", action="store_true", help="require gpuboost to come from a wheel, with no numba")
    parser.addoption(
        "--simulation",
        choices=("sample", "all"),
        help="run only the simulation tests and the gpu tests, through CuPy on the simulation of CUDA. "
        "The sample has the first case of each gpu test that is not large",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses the gpu fixture; added automatically")
    config.addinivalue_line("markers", "simulation: uses the simulation fixture; added automatically")
    config.addinivalue_line("markers", "large: a gpu test that is too big for compute-sanitizer")
    if config.getoption("--hardware") and config.getoption("--simulation"):
        raise pytest.UsageError("--hardware and --simulation exclude each other.")
    gc.set_threshold(10_000)  # by default, Python looks for cycles after every 700 new objects
    if not hasattr(config, "workerinput"):
        # OpenMP's threads spin while they wait. On busy cores, that makes the peers' fits up to 200 times slower.
        # xdist's workers inherit these settings, which gpuboost's own threads ignore.
        os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
        os.environ["MPLBACKEND"] = "agg"  # on a desktop, matplotlib would start its windows' toolkit
        load_library()  # compiles once, before several processes would each do so


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    extent = config.getoption("--simulation")
    sampled, selected, deselected = set(), [], []
    for item in items:
        for name in {"gpu", "simulation"}.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(name)
        if item.get_closest_marker("simulation"):
            is_wanted = extent is not None
        elif not item.get_closest_marker("gpu"):
            is_wanted = extent is None
        elif extent == "sample":
            is_wanted = item.function not in sampled and not item.get_closest_marker("large")
            if is_wanted:
                sampled.add(item.function)
        else:
            is_wanted = True
        (selected if is_wanted else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_without_libomp((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_without_libomp((yield), item)


def _skip_without_libomp(report, node):
    """Some peers' wheels for macOS need an OpenMP that pip does not install. Their imports raise no ImportError."""
    if report.failed and re.search(r"Library not loaded: \S*libomp\.dylib", report.longreprtext):
        report.outcome, report.longrepr = "skipped", (str(node.path), 1, "needs libomp: `brew install libomp`")
    return report


def pytest_collection_finish():
    gc.freeze()  # the tests and the modules last until the end, so the garbage collector need not visit them again


def pytest_unconfigure():
    gc.unfreeze()  # LIEF would list at exit every object of its own that has not been collected


@pytest.fixture
def emulator():
    """The emulator, whatever the options: for tests of its counters or of a tiny memory."""
    from tests.emulator import emulated_gpu

    with emulated_gpu() as emulated:
        yield emulated


@pytest.fixture
def first_look(monkeypatch):
    """A process that has not looked for a GPU yet."""
    monkeypatch.setattr(discovery, "_first_survey", functools.cache(discovery._first_survey.__wrapped__))


@pytest.fixture
def simulation(first_look):
    """The simulated machine, in a process that has not used CUDA. Its tests run only under `--simulation`."""
    from gpuboost.backends.cuda.runtime import cupy_driver
    from tests.simulation import simulated_cuda

    with simulated_cuda() as machine:
        yield machine
        for index in machine.contexts:
            cupy_driver._kernels(index).stop_preloading()
        cupy_driver._kernels.cache_clear()
        cupy_driver._limits.cache_clear()


@pytest.fixture
def cupy(simulation):
    """The real CuPy, on the simulation."""
    import cupy

    return cupy


@pytest.fixture
def gpu(request):
    """Makes `device="cuda"` work. Has `to_device(ndarray)` and `allocated_bytes`."""
    if request.config.getoption("--simulation"):
        request.getfixturevalue("simulation")
    elif not request.config.getoption("--hardware"):
        return request.getfixturevalue("emulator")
    from tests.real_gpu import RealGpu

    return RealGpu(request.getfixturevalue("monkeypatch"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
