"""Running a fit's steps on the CPU's threads, and reading its node table."""

from concurrent.futures import Executor, Future
from functools import partial

import numpy as np

from gpuboost.backends.cpu.growth.steps import Fit, assist, lead, write_order
from gpuboost.backends.cpu.runtime.commands import CommandQueue, Owner, run_now
from gpuboost.backends.cpu.runtime.structs import Struct
from gpuboost.backends.cpu.runtime.task_board import IS_DISMISSED, N_CALLED_THREADS
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Grown, Order


class ThreadPool:
    """Threads that help one fit at a time. Otherwise an idle fold's threads would spin on cores that another needs."""

    def __init__(self, executor: Executor, n_threads: int) -> None:
        self.commands = CommandQueue(executor, n_threads)
        self._executor = executor
        self._fit: Fit | None = None
        self._helpers: dict[tuple[int, int], Future] = {}

    def choose_threads(self, fit: Fit, packed: Struct, is_alone: bool) -> None:
        """Call the helpers to a fit, unless it is to run on this thread alone."""
        fit.scratch.board[N_CALLED_THREADS] = 1 if is_alone else fit.scratch.n_threads
        if not is_alone:
            self._call_to(fit, packed)

    def _call_to(self, fit: Fit, packed: Struct) -> None:
        if fit is not self._fit:
            self.dismiss()
            self._fit, fit.scratch.board[IS_DISMISSED] = fit, 0
        for thread in range(1, fit.scratch.n_threads):
            # Each thread number has its own scratch memory, so at most one helper may run under that number.
            helper = self._helpers.get((packed.address, thread))
            if helper is None or helper.done():
                self._helpers[packed.address, thread] = self._executor.submit(_assist, packed, thread)

    def dismiss(self) -> None:
        if self._fit is not None:
            self._fit.scratch.board[IS_DISMISSED] = 1
            self._fit = None


def _assist(packed: Struct, thread: int) -> None:
    """Help a fit. This takes the struct, and not only its address, to keep the memory alive."""
    assist(packed.address, thread)


class CpuStepping:
    blind_width = 0

    def __init__(self, fit: Fit, thread_pool: ThreadPool) -> None:
        self.work, self.scratch, self._progress = fit.work, fit.scratch, fit.work.progress[0]
        self._packed = Struct(fit)
        self.address = self._packed.address
        choose_threads = partial(thread_pool.choose_threads, fit, self._packed)
        self.owner = Owner(thread_pool.commands, fit.scratch.n_threads, choose_threads)
        self._defers = False  # whether steps are queued, and not run at once

    def _list_stages(self, steps: tuple[int, ...]) -> tuple[int, ...]:
        raise NotImplementedError

    def set_order(self, order: Order) -> None:
        if self._defers:
            self.owner.queue(write_order, self.address, *order)
        else:
            self.work.order[0] = order

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        self._progress["n_nodes"] = len(nodes)  # Python changed the table in place

    def run(self, steps: tuple[int, ...]) -> None:
        stages = self._list_stages(steps)
        if self._defers:
            self.owner.queue(lead, self.address, len(stages), *stages)
        else:
            self.owner.choose_threads(False)
            run_now(lead, self.address, len(stages), *stages)

    def count_open_nodes(self) -> int:
        self.owner.finish()
        return int(self._progress["level_stop"] - self._progress["level_start"])

    def fetch_trees(self) -> Later[Grown]:
        return self.read_trees

    def read_trees(self) -> Grown:
        self.owner.finish()
        _, n_trees, level_start, level_stop, n_nodes, _ = self._progress.item()
        work = self.work
        level = range(level_start, level_stop)
        return Grown(work.trees[: n_trees * work.sizes.leaf_width], work.nodes[:n_nodes], level, work.vector_sums)
