"""Running a fit's steps on the CPU, and reading its node table."""

import numpy as np

from gpuboost.backends.cpu.growth.steps import Fit, lead
from gpuboost.backends.cpu.growth.thread_pool import ThreadPool
from gpuboost.backends.cpu.runtime.structs import Struct
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Grown, Order


class CpuStepping:
    blind_width = 0

    def __init__(self, fit: Fit, thread_pool: ThreadPool) -> None:
        self.work, self.scratch, self._progress = fit.work, fit.scratch, fit.work.progress[0]
        self._fit = fit
        self._packed = Struct(fit)
        self._thread_pool = thread_pool

    def _list_stages(self, steps: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def set_order(self, order: Order) -> None:
        self.work.order[0] = order

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        self._progress["n_nodes"] = len(nodes)  # Python changed the table in place

    def run(self, steps: tuple[int, ...]) -> None:
        self._thread_pool.call_to(self._fit, self._packed)
        lead(self._packed.address, self._list_stages(steps))

    def count_open_nodes(self) -> int:
        return int(self._progress["level_stop"] - self._progress["level_start"])

    def fetch_trees(self) -> Later[Grown]:
        return self.read_trees

    def read_trees(self) -> Grown:
        _, n_trees, level_start, level_stop, n_nodes, _ = self._progress.item()
        work = self.work
        level = range(level_start, level_stop)
        return Grown(work.trees[: n_trees * work.sizes.leaf_width], work.nodes[:n_nodes], level, work.vector_sums)
