"""Turning scores into what a user asked for, on the device."""

import math

import numpy as np

from gpuboost.backends.cuda.matrix import describe
from gpuboost.backends.cuda.runtime.driver import ArrayView
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.protocol import Array

_FLOAT64 = np.dtype(np.float64)


def _map_scores(
    launcher: Launcher, kernel: str, scores: Array, shape: tuple[int, ...], n_items: int, *more: float
) -> Array:
    """Return the new array that a kernel fills. Its arguments are the scores, `n_items`, `more` and that array."""
    source = DevicePointer(launcher.driver.adopt(scores).address, _FLOAT64)
    result, address = launcher.driver.new_array(shape, _FLOAT64)
    launcher.launch(kernel, (source, n_items, *more, DevicePointer(address, _FLOAT64)), launcher.count_blocks(n_items))
    return result


def exponentials(launcher: Launcher, scores: Array) -> Array:
    return _map_scores(launcher, "fill_exponentials", scores, scores.shape, math.prod(scores.shape))


def quotients(launcher: Launcher, scores: Array, divisor: float) -> Array:
    return _map_scores(launcher, "fill_quotients", scores, scores.shape, math.prod(scores.shape), divisor)


def sort_rows(launcher: Launcher, scores: Array) -> Array:
    return _map_scores(launcher, "sort_rows", scores, scores.shape, *scores.shape)


def probabilities(launcher: Launcher, scores: Array, n_classes: int) -> Array:
    n_rows, n_scores = scores.shape
    return _map_scores(launcher, "fill_probabilities", scores, (n_rows, n_classes), n_rows, n_scores, n_classes)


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
