"""Making dense bins from other bins. If the GPU has no room, the host does the work and the result is parked."""

import numpy as np

from gpuboost.backends.cuda.parking import GpuColumns, count_taken_bytes, find_card
from gpuboost.backends.cuda.runtime.driver import Driver
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer
from gpuboost.backends.protocol import Bins


def take_rows(launcher: Launcher, bins: Bins, rows: np.ndarray) -> GpuColumns:
    driver, taken = launcher.driver, bins._replace(n_rows=len(rows))
    with Arena(driver, is_pooled=False) as passing:
        cells = _find_source(passing, bins, taken.n_bytes, 8 * len(rows))
        if cells is None:
            return GpuColumns.on_host(driver, bins.columns.read(driver).take(rows, axis=1))
        owner = Arena(driver, is_pooled=False)
        target = owner.empty(bins.n_features * len(rows), bins.dtype)
        source = cells, bins.n_rows, bins.n_features, bins.dtype == np.uint16
        arguments = (source, passing.upload(rows.astype(np.int64, copy=False)), len(rows), target)
        launcher.launch("take_rows", arguments, launcher.count_blocks(len(rows)))
        return _complete(driver, taken, owner, target.address)


def replace_columns(driver: Driver, bins: Bins, changed: Bins, columns: dict[int, np.ndarray]) -> GpuColumns:
    with Arena(driver) as passing:
        cells = _find_source(passing, bins, changed.n_bytes)
        if cells is None:
            array = np.empty((changed.n_features, bins.n_rows), bins.dtype)
            array[: bins.n_features] = bins.columns.read(driver)
            for feature, column in columns.items():
                array[feature] = column
            return GpuColumns.on_host(driver, array)
        owner = Arena(driver, is_pooled=False)
        target = owner.empty(changed.n_features * bins.n_rows, bins.dtype)
        driver.copy(target.address, cells.address, bins.n_bytes)
        for feature, column in columns.items():
            driver.upload(target.advanced(feature * bins.n_rows).address, column.astype(bins.dtype, copy=False))
        return _complete(driver, changed, owner, target.address)


def _complete(driver: Driver, bins: Bins, owner: object, address: int) -> GpuColumns:
    """Wait for the new bins and wrap them. Another backend may read them, and its stream does not wait for ours."""
    driver.wait()
    return GpuColumns.on_gpu(driver, bins, owner, address)


def _find_source(arena: Arena, bins: Bins, *sizes: int) -> DevicePointer | None:
    """Return the bins on the GPU, or None if it has no room for them and for further buffers of these sizes."""
    driver, columns = arena.driver, bins.columns
    with find_card(driver).lock:
        n_bytes = count_taken_bytes(driver, [*sizes, 0 if columns.is_on_gpu else columns.n_bytes])
        return columns.place(arena) if n_bytes + driver.limits.headroom_bytes <= driver.free_bytes() else None
