"""Opening the backend of a device, or those of several GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gpuboost.backends.cores import count_threads
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.runtime.selecting import blaming
from gpuboost.backends.protocol import Backend


def open_backend(device: str, n_jobs: int | None) -> Backend:
    """Return the backend of a device, which is "cpu" or "cuda:N"."""
    return CpuBackend(count_threads(n_jobs)) if device == "cpu" else CudaBackend(device)


@contextmanager
def open_backends(devices: Sequence[str], n_jobs: int | None) -> Iterator[Sequence[Backend]]:
    """Open one device, or several GPUs on which this thread can then queue work in any order."""
    if len(devices) == 1:
        with open_backend(devices[0], n_jobs) as backend:
            yield [backend]
        return
    backends = [CudaBackend(device, is_one_of_several=True) for device in devices]
    with ExitStack() as clean_up:
        for backend in reversed(backends):  # enter the first GPU last, so that it is current in a user's function
            clean_up.enter_context(backend)
        with blaming():
            yield backends


@contextmanager
def open_lasting_backend(device: str, n_jobs: int | None) -> Iterator[Backend]:
    """Open a backend that may stay open between a user's calls, in any thread. A GPU is current only while it works."""
    if device == "cpu":
        with open_backend(device, n_jobs) as host:
            yield host
    else:
        with CudaBackend(device, is_one_of_several=True) as gpu:
            gpu.deselect()
            yield gpu
