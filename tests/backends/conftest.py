"""A machine without CuPy, and a mock of NVML."""

import sys
from types import SimpleNamespace

import pytest

from gpuboost.backends import choice, cuda

DRIVER_MODULE = "gpuboost.backends.cuda.runtime.cupy_driver"


@pytest.fixture
def no_cupy(first_look, monkeypatch):
    """A process that has not looked for a GPU yet, on a machine without CuPy."""
    choice._warn_once_of_idle_gpu.cache_clear()
    monkeypatch.setitem(sys.modules, "cupy", None)
    # Set before it is deleted, so that monkeypatch also removes a module that the test imports.
    for namespace, name in ((sys.modules, DRIVER_MODULE), (vars(cuda), "cupy_driver")):
        monkeypatch.setitem(namespace, name, None)
        del namespace[name]


@pytest.fixture
def fake_nvml(monkeypatch):
    """Two cards, in the opposite order to the simulation's."""

    class NVMLError(Exception):
        pass

    def initialise():
        nvml.n_open += 1

    def shut_down():
        nvml.n_open -= 1

    nvml = SimpleNamespace(
        n_open=0,
        cards=[("00000000:3B:00.0", "Mock 1"), ("00000000:3A:00.0", "Mock 0")],
        NVMLError=NVMLError,
        nvmlInit=initialise,
        nvmlShutdown=shut_down,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetCount=lambda: len(nvml.cards),
        nvmlDeviceGetHandleByIndex=lambda index: nvml.cards[index],
        nvmlDeviceGetPciInfo=lambda handle: SimpleNamespace(busId=handle[0]),
        nvmlDeviceGetName=lambda handle: handle[1],
        nvmlDeviceGetMemoryInfo=lambda handle, version=None: SimpleNamespace(total=16 << 30),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    return nvml
