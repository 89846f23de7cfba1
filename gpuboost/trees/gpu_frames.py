"""Predicting and explaining a cuDF frame. The work is done on its GPU, and the result is numpy's, as for any frame."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.choice import warn_of_refusal
from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.tables.placement import host_matrix


def compute_on_frame(table: ColumnTable, work: Callable[[Backend, Array], Array], n_jobs: int | None) -> np.ndarray:
    """Return `work(backend, table)` as a numpy array. If the GPU has no room, the CPU works on a copy of the table."""
    try:
        with open_backend(f"cuda:{table.device}", n_jobs) as backend:
            return backend.to_host(work(backend, table))
    except GPU_REFUSALS as error:
        warn_of_refusal(error)
    with open_backend("cpu", n_jobs) as host:
        return work(host, host_matrix(table, None))
