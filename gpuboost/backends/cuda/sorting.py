"""Sorting columns of keys on the device."""

import numpy as np

from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import DevicePointer


def bind_sort(
    launcher: Launcher, keys: DevicePointer, spare: DevicePointer, n_columns: int, n_rows: int
) -> tuple[list[Launch], DevicePointer, DevicePointer]:
    """Return the launches of a sort, the buffer in which they leave the sorted values, and the other buffer."""
    n_blocks = launcher.count_blocks(n_columns * n_rows)
    launches = []
    for doublings in range((n_rows - 1).bit_length()):
        launches.append(launcher.bind("merge_runs", (keys, n_columns, n_rows, 1 << doublings, spare), n_blocks))
        keys, spare = spare, keys
    launches.append(launcher.bind("keys_to_values", (keys, n_columns * n_rows), n_blocks))
    return launches, DevicePointer(keys.address, np.dtype(np.float64)), spare
