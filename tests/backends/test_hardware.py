"""`devices()`, on the simulation of CUDA and a mock of NVML."""

import dataclasses
import os

import pytest

from gpuboost.backends import cores
from gpuboost.backends.cores import usable_cores
from gpuboost.backends.hardware import devices


def test_a_laptop_lists_its_cpu(no_cupy, fake_nvml):
    fake_nvml.cards = []
    (cpu,) = devices()
    assert (cpu.device, cpu.n_cores, cpu.usable) == ("cpu", usable_cores(), True)
    assert cpu.name in repr(cpu)
    assert cpu.memory_bytes > 2**28
    with pytest.raises(dataclasses.FrozenInstanceError):
        cpu.name = ""


def test_gpus_come_in_cudas_order(simulation, fake_nvml):
    assert list(map(repr, devices()[1:])) == [
        "<cuda:0: Simulated 0, 1.0 GiB, driver 580.1>",
        "<cuda:1: Simulated 1, 1.0 GiB, driver 580.1>",
    ]
    assert simulation.contexts == set()


def test_a_gpu_that_cuda_does_not_see(simulation, fake_nvml):
    del simulation.gpus[1]
    _, seen, hidden = devices()
    assert seen.usable
    assert (hidden.device, hidden.name, hidden.usable) == (None, "Mock 1", False)
    assert "not usable: CUDA does not see this GPU" in repr(hidden)


def test_an_old_gpu(simulation, fake_nvml):
    simulation.gpus[1].compute_capability = (6, 1)
    _, new, old = devices()
    assert new.usable
    assert "cuda:1 (Simulated 1) has compute capability 6.1" in old.problem


def test_gpus_without_cupy(no_cupy, fake_nvml):
    assert ["CuPy is not installed" in gpu.problem for gpu in devices()[1:]] == [True, True]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_usable_cores_follows_affinity():
    allowed = os.sched_getaffinity(0)
    cores._count_cores.cache_clear()
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)
        cores._count_cores.cache_clear()
