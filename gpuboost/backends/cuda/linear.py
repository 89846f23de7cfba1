"""Coordinate descent on a GPU."""

import math

import numpy as np

from gpuboost.backends.cuda.joint import CudaPasses
from gpuboost.backends.cuda.parking import make_room_or_raise
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.cuda.runtime.watchdog import split_work
from gpuboost.backends.layout import list_sizes
from gpuboost.backends.protocol import Joint
from gpuboost.formulas.boosting.linear import N_PARTIALS, LinearWork

# These costs are in steps down a tree on a whole GPU. They are high because one multiprocessor does all the work, and
# waits at a dozen barriers for each term.
_WORK_PER_VALUE, _WORK_PER_TERM = 2.0**6, 2.0**17


class CudaDescent:
    def __init__(self, launcher: Launcher, arena: Arena, work: LinearWork) -> None:
        self._launcher = launcher
        self._arena = arena
        self._driver = launcher.driver
        n_rows, n_outputs, n_terms = work.sizes
        n_bytes = sum(list_sizes(work)) + 8 * n_outputs * (3 * n_rows + 1 + n_terms)
        make_room_or_raise(self._driver, "This fit", n_bytes)
        self._work = arena.upload_fields(work)._replace(
            scores=arena.empty(n_outputs * n_rows, np.float64),
            derivatives=arena.empty(2 * n_outputs * n_rows, np.float32),
            gradients=arena.empty(n_outputs * n_rows, np.float64),
            coefficients=arena.empty(n_outputs * (1 + n_terms), np.float64),
        )
        self._carried = arena.empty(3 * n_outputs, np.float64)
        n_waves = math.ceil(n_outputs / self._driver.limits.n_multiprocessors)
        self._batches = split_work(n_waves * (_WORK_PER_TERM + _WORK_PER_VALUE * np.diff(work.terms.starts)))

    def _launch_by_output(self, name: str, shared_bytes: int, *more: DevicePointer) -> None:
        for terms in self._batches:
            arguments = (self._work, terms.start, terms.stop, *more)
            n_blocks = self._work.sizes.n_outputs
            self._launcher.bind(name, arguments, n_blocks, N_PARTIALS, shared_bytes)()

    def start_round(self, coefficients: np.ndarray) -> None:
        self._driver.upload(self._work.coefficients.address, coefficients)
        self._launch_by_output("linear_scores", 0)

    def read_scores(self) -> np.ndarray:
        return download(self._driver, self._work.scores, (self._work.sizes.n_outputs, self._work.sizes.n_rows))

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        self._driver.upload(self._work.derivatives.address, derivatives)

    def bind_passes(self, joint: Joint) -> CudaPasses:
        return CudaPasses(self._launcher, self._arena, joint, self._work.scores, self._work.derivatives)

    def sweep(self) -> np.ndarray:
        n_rows, n_outputs, n_terms = self._work.sizes
        self._launcher.launch("linear_derivatives", (self._work,), self._launcher.count_blocks(n_rows))
        self._launch_by_output("linear_sweep", 3 * 8 * N_PARTIALS, self._carried)
        return download(self._driver, self._work.coefficients, (n_outputs, 1 + n_terms))
