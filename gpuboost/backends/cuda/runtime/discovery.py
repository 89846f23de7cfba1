"""Finding GPUs and opening one. The emulator replaces only `probe`, `open_driver` and `device_at`."""

import functools
import os
from typing import NamedTuple

from gpuboost.backends.cuda.runtime import requirements
from gpuboost.backends.cuda.runtime.driver import Driver
from gpuboost.backends.cuda.runtime.requirements import VisibleGpu


class GpuProbe(NamedTuple):
    n_usable: int  # CUDA devices 0 to n_usable - 1 can be opened
    problem: str | None  # if no GPU is usable: why, and what to do about it


class GpuSurvey(NamedTuple):
    gpus: tuple[VisibleGpu, ...]  # in CUDA's order
    problem: str | None  # a problem that makes all of them unusable


def probe() -> GpuProbe:
    """Count the usable GPUs. The first call imports CuPy and initialises CUDA, so call it only if a GPU is wanted."""
    gpus, problem = survey()
    if problem is not None:
        return GpuProbe(0, problem)
    problems = [requirements.gpu_problem(gpus, index) for index in range(len(gpus))]
    return GpuProbe(problems.count(None), problems[0])


def open_driver(index: int) -> Driver:
    n_usable, problem = probe()
    if index >= n_usable:
        raise RuntimeError(f"cuda:{index} cannot be used. {problem or 'gpuboost.devices() lists the GPUs that can.'}")
    from gpuboost.backends.cuda.runtime.cupy_driver import CupyDriver

    return CupyDriver(index)


def device_at(address: int) -> int:
    """Return the number of the GPU whose memory holds an address."""
    n_usable, problem = probe()
    if n_usable == 0:
        raise RuntimeError(f"An array is on a GPU, but no GPU can be used. {problem}")
    from gpuboost.backends.cuda.runtime import cupy_driver

    return cupy_driver.device_at(address)


def survey() -> GpuSurvey:
    process_id, found = _first_survey()
    if found.gpus and process_id != os.getpid():
        return GpuSurvey(found.gpus, requirements.FORKED)
    return found


@functools.cache
def _first_survey() -> tuple[int, GpuSurvey]:
    """Return this process's id and its GPUs. A forked child inherits the result, and sees the fork from the id."""
    try:
        from gpuboost.backends.cuda.runtime.cupy_driver import inspect_installation
    except (ImportError, OSError) as error:  # OSError: CuPy makes its cache folder on import
        return os.getpid(), GpuSurvey((), requirements.import_problem(error))
    installation = inspect_installation()
    return os.getpid(), GpuSurvey(installation.gpus, requirements.installation_problem(installation))
