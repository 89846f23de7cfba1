"""Opening the backend of a device."""

from gpuboost.backends.cores import count_threads
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.protocol import Backend


def open_backend(device: str, n_jobs: int | None) -> Backend:
    """`device` is "cpu" or "cuda:N"."""
    return CpuBackend(count_threads(n_jobs)) if device == "cpu" else CudaBackend(int(device.removeprefix("cuda:")))
