"""The benchmark's own use of the current GPU. CuPy is imported on first use, as a CPU run does not have it."""

from typing import Any

import numpy as np


def to_device(array: np.ndarray) -> Any:
    import cupy

    on_device = cupy.empty(array.shape, array.dtype)
    on_device.set(np.ascontiguousarray(array))  # `cupy.asarray` would lock a copy of the whole table in host memory
    wait()
    return on_device


def to_host(array: Any) -> Any:
    """Return a CuPy array as a numpy array, and anything else as it is."""
    return array.get() if hasattr(array, "__cuda_array_interface__") else array


def wait() -> None:
    """Wait for all that any library has queued."""
    import cupy

    cupy.cuda.Device().synchronize()
