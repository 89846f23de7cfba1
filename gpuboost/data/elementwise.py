"""Elementwise functions of host arrays that, unlike numpy's, give the same bits on every machine."""

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.pointers import Float64Array

_LEAST_NORMAL = 2.0**-1022


def exp_each(values: np.ndarray) -> np.ndarray:
    with open_backend("cpu", 1) as host:
        return host.exponentials(np.ascontiguousarray(values, np.float64))


def log_each(values: np.ndarray) -> np.ndarray:
    """Return the natural logarithm of each value, which may be from 0 to infinity."""
    logs = np.array(values, np.float64, order="C")
    _take_logs(logs.reshape(-1))
    return logs


@entry_point
def _take_logs(values: Float64Array) -> None:
    for index in range(len(values)):
        value = values[index]
        values[index] = -np.inf if value == 0.0 else value if value == np.inf else log(max(value, _LEAST_NORMAL))
