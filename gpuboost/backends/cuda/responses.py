"""Turning scores into what a user asked for, on the device."""

import math

import numpy as np

from gpuboost.backends.cuda.matrix import describe
from gpuboost.backends.cuda.runtime.driver import ArrayView
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.protocol import Array

_FLOAT64 = np.dtype(np.float64)


def _map_scores(launcher: Launcher, kernel: str, scores: Array, *more: float) -> Array:
    view = launcher.driver.adopt(scores)
    result, address = launcher.driver.new_array(view.shape, _FLOAT64)
    count = math.prod(view.shape)
    arguments = (DevicePointer(view.address, _FLOAT64), count, *more, DevicePointer(address, _FLOAT64))
    launcher.launch(kernel, arguments, launcher.count_blocks(count))
    return result


def exponentials(launcher: Launcher, scores: Array) -> Array:
    return _map_scores(launcher, "fill_exponentials", scores)


def quotients(launcher: Launcher, scores: Array, divisor: float) -> Array:
    return _map_scores(launcher, "fill_quotients", scores, divisor)


def sort_rows(launcher: Launcher, scores: Array) -> Array:
    view = launcher.driver.adopt(scores)
    result, address = launcher.driver.new_array(view.shape, _FLOAT64)
    arguments = (DevicePointer(view.address, _FLOAT64), view.shape, DevicePointer(address, _FLOAT64))
    launcher.launch("sort_rows", arguments, launcher.count_blocks(view.shape[0]))
    return result


def probabilities(launcher: Launcher, scores: Array, n_classes: int) -> Array:
    view = launcher.driver.adopt(scores)
    n_rows, n_scores = view.shape
    result, address = launcher.driver.new_array((n_rows, n_classes), _FLOAT64)
    arguments = (DevicePointer(view.address, _FLOAT64), n_rows, n_scores, n_classes, DevicePointer(address, _FLOAT64))
    launcher.launch("fill_probabilities", arguments, launcher.count_blocks(n_rows))
    return result


def labels(launcher: Launcher, scores: Array, classes: np.ndarray) -> Array:
    driver = launcher.driver
    view = launcher.driver.adopt(scores)
    n_rows, n_scores = view.shape
    n_blocks = launcher.count_blocks(n_rows)
    with Arena(driver) as arena:
        positions = arena.empty(n_rows, np.int64)
        launcher.launch(
            "fill_likeliest", (DevicePointer(view.address, _FLOAT64), n_rows, n_scores, positions), n_blocks
        )
        if classes.dtype.kind not in "biuf":
            return classes[download(driver, positions, n_rows)]
        table = describe(ArrayView(arena.upload(classes).address, classes.shape, (classes.itemsize,), classes.dtype))
        chosen = table._replace(n_rows=n_rows, selects_rows=True, selected_rows=positions)
        result, address = driver.new_array((n_rows,), classes.dtype)
        launcher.launch("pack_elements", (chosen, 1, classes.itemsize, DevicePointer(address, classes.dtype)), n_blocks)
    return result
