"""Keeping the helper threads at work on whichever fit is running."""

from concurrent.futures import Executor, Future

from gpuboost.backends.cpu.growth.steps import Fit, assist
from gpuboost.backends.cpu.runtime.structs import Struct
from gpuboost.backends.cpu.runtime.task_board import IS_DISMISSED


class ThreadPool:
    """Threads that help one fit at a time. Otherwise an idle fold's threads would spin on cores that another needs."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._fit: Fit | None = None
        self._helpers: dict[tuple[int, int], Future] = {}

    def call_to(self, fit: Fit, packed: Struct) -> None:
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
