"""A board from which threads claim the tasks of a stage, without returning to Python between stages.

The leader posts a stage and works on it too. It waits only for tasks that another thread has claimed, so a helper that
starts late, or never, holds nothing up.
"""

from collections.abc import Callable
from typing import Any

from gpuboost.backends.cpu.runtime.intrinsics import add_ordered, load_acquire, swap_ordered, yield_core
from gpuboost.formulas.runtime.compiling import inlined
from gpuboost.formulas.runtime.pointers import Int64s

# These index the board, an array of int64. The two counters that threads contend for have a cache line each.
STAGE, N_TASKS, IS_DISMISSED, N_CALLED_THREADS, _N_UNCLAIMED, _N_FINISHED = 0, 1, 2, 3, 8, 16
BOARD_SIZE = 24
NO_TASK = -1

_SPINS_PER_YIELD = 1 << 11
_IDLE_SPINS = 1 << 22  # about a millisecond: longer than Python takes between two trees


@inlined
def post_stage(board: Int64s, stage: int, n_tasks: int) -> None:
    board[STAGE], board[N_TASKS], board[_N_FINISHED] = stage, n_tasks, 0
    swap_ordered(board, _N_UNCLAIMED, n_tasks)


@inlined
def claim_task(board: Int64s) -> int:
    """Return the number of an unclaimed task, or NO_TASK. The stage cannot change until a claimed task is finished."""
    n_unclaimed = add_ordered(board, _N_UNCLAIMED, -1)
    return board[N_TASKS] - n_unclaimed if n_unclaimed > 0 else NO_TASK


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
def wait_for_tasks(board: Int64s) -> bool:
    """Spin until there are tasks, and return True. Return False if the helper is dismissed or has idled too long."""
    for n_spins in range(1, _IDLE_SPINS):
        if load_acquire(board, _N_UNCLAIMED) > 0:
            return True
        if n_spins % _SPINS_PER_YIELD == 0:
            if load_acquire(board, IS_DISMISSED):
                break
            yield_core()
    return False


# Given a task, a number of items and the work in each, it runs task(start, stop) over ranges and lists the results.
MapRanges = Callable[[Callable[[int, int], Any], int, int], list[Any]]
