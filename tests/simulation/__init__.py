"""A simulation of CUDA under an unmodified CuPy wheel, with the emulator as its device. Never shipped, never timed.

    with simulated_cuda() as machine:
        machine.gpus[0].is_taken = True
        model = GradientBoostingRegressor(device="cuda:1").fit(X, y)
    assert machine.contexts == {1}

It follows NVIDIA's manuals, so it shows how gpuboost and CuPy use CUDA, and nothing about a GPU or its driver.
`runtime_api.py` and `driver_api.py` hold the entry points: to add one, write it there under its C name.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.simulation import driver_api, runtime_api
from tests.simulation.machine import Machine, SimulatedGpu, machine
from tests.simulation.patching import install
from tests.simulation.status import CudaError, Status

__all__ = ["CudaError", "SimulatedGpu", "Status", "driver_api", "runtime_api", "simulated_cuda"]


@contextmanager
def simulated_cuda() -> Iterator[Machine]:
    """Two idle GPUs with no context. CuPy stays on the simulation for the rest of the process."""
    install()
    import cupy

    # CuPy sizes a thread's state by the number of GPUs at its first call, which a test must not have changed.
    cupy.cuda.get_current_stream()
    try:
        yield machine
    finally:
        defects = list(machine.defects)
        machine.reset()
        for device in range(len(machine.gpus)):
            cupy.cuda.runtime.setDevice(device)
            cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        machine.reset()
    # The product rightly passes over some of CUDA's errors, as it does a broken capture.
    if defects:
        raise defects[0]
