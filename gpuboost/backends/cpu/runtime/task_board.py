"""A board from which threads claim the tasks of a stage, without returning to Python between stages.

The leader posts a stage and works on it too. It waits only for tasks that another thread has claimed, so a helper that
starts late, or never, holds nothing up.

Each thread has a run of neighbouring tasks, and takes those of others only when its own are gone. So from stage to
stage it mostly gets the same rows and features, which are still in its core's cache.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import add_ordered, load_acquire, swap_ordered, yield_core
from gpuboost.backends.cpu.runtime.structs import aligned_zeros
from gpuboost.formulas.runtime.compiling import inlined
from gpuboost.formulas.runtime.pointers import Int64s, advance

# These index the board, an array of int64. Each counter that threads contend for has a cache line of its own.
STAGE, N_TASKS, IS_DISMISSED, N_CALLED_THREADS, _N_FINISHED, _RUNS = 0, 1, 2, 3, 8, 16
_LINE = 8
_N_UNCLAIMED, _STOP = 0, 1  # these index a thread's run
NO_TASK = -1

_SPINS_PER_YIELD = 1 << 11
_IDLE_SPINS = 1 << 22  # about a millisecond: longer than Python takes between two trees


def make_board(n_threads: int) -> np.ndarray:
    return aligned_zeros(_RUNS + _LINE * n_threads, np.int64)


@inlined
def _run_of(board: Int64s, thread: int) -> Int64s:
    return advance(board, _RUNS + _LINE * thread)


@inlined
def post_stage(board: Int64s, stage: int, n_tasks: int) -> None:
    board[STAGE], board[N_TASKS], board[_N_FINISHED] = stage, n_tasks, 0
    n_threads, start = board[N_CALLED_THREADS], 0
    for thread in range(n_threads):
        run = _run_of(board, thread)
        run[_STOP] = stop = ((thread + 1) * n_tasks + n_threads - 1) // n_threads
        swap_ordered(run, _N_UNCLAIMED, stop - start)
        start = stop


@inlined
def claim_task(board: Int64s, thread: int, n_threads: int) -> int:
    """Return the number of an unclaimed task, or NO_TASK. The stage cannot change until a claimed task is finished."""
    for other in range(thread, thread + n_threads):
        run = _run_of(board, other if other < n_threads else other - n_threads)
        if load_acquire(run, _N_UNCLAIMED) > 0:
            n_unclaimed = add_ordered(run, _N_UNCLAIMED, -1)
            if n_unclaimed > 0:
                return run[_STOP] - n_unclaimed
    return NO_TASK


@inlined
def finish_task(board: Int64s) -> None:
    add_ordered(board, _N_FINISHED, 1)


@inlined
def wait_for_stage(board: Int64s) -> None:
    n_spins = 0
    while load_acquire(board, _N_FINISHED) < board[N_TASKS]:
        n_spins += 1
        if n_spins % _SPINS_PER_YIELD == 0:
            yield_core()


@inlined
def wait_for_tasks(board: Int64s, thread: int) -> bool:
    """Spin until a helper has tasks, and return True. Return False if it is dismissed or has idled too long."""
    for n_spins in range(1, _IDLE_SPINS):
        if load_acquire(_run_of(board, thread), _N_UNCLAIMED) > 0:
            return True
        if n_spins % _SPINS_PER_YIELD == 0:
            if load_acquire(board, IS_DISMISSED):
                break
            yield_core()
    return False


# Given a task, a number of items and the work in each, it runs task(start, stop) over ranges and lists the results.
MapRanges = Callable[[Callable[[int, int], Any], int, int], list[Any]]
