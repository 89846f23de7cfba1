"""The GPU's versions of `formulas/runtime/team.py`, where a block is a team. It needs TEAM_SHARED_BYTES."""

from typing import Any

import numpy as np
from numba import cuda, types
from numba.extending import intrinsic

from gpuboost.backends.cuda.arguments import WARP
from gpuboost.formulas.runtime import team
from gpuboost.formulas.runtime.pointers import Int64s, advance, atomic_add, int64, retype
from gpuboost.formulas.runtime.team import NO_RANK
from kernels.access import add_to_halves, is_shared
from kernels.threads import block_size, block_sum, lane_in_warp, shared_memory, thread_in_block, warp_best
from kernels.toolchain import in_place_of


@intrinsic
def _atomic_or(typing_context: Any, words: Any, index: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("or", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return types.uint32(words, types.int64, types.uint32), generate


@in_place_of(team.member)
def member() -> int:
    return thread_in_block()


@in_place_of(team.n_members)
def n_members() -> int:
    return block_size()


@in_place_of(team.meet)
def meet() -> None:
    cuda.syncthreads()


@in_place_of(team.best_of_threads)
def best_of_threads(score: float, rank: int) -> tuple[float, int]:
    score, rank = warp_best(score, rank)
    if block_size() == WARP:
        return score, rank
    scores = shared_memory(np.float64)
    ranks = advance(shared_memory(np.int64), WARP)
    lane = lane_in_warp()
    cuda.syncthreads()  # other threads may still be reading the last call's results
    if lane == 0:
        scores[thread_in_block() >> 5], ranks[thread_in_block() >> 5] = score, rank
    cuda.syncthreads()
    has_warp = lane < block_size() >> 5
    return warp_best(scores[lane] if has_warp else -np.inf, ranks[lane] if has_warp else int64(NO_RANK))


@in_place_of(team.sum_of_threads)
def sum_of_threads(amount: int) -> int:
    return block_sum(amount)


@in_place_of(team.add_together)
def add_together(sums: Int64s, index: int, amount: int) -> None:
    if is_shared(sums):
        add_to_halves(retype(sums, np.uint32), 2 * index, 2 * index + 1, amount)
    else:
        atomic_add(sums, index, amount)


@in_place_of(team.set_bit_together)
def set_bit_together(words: Int64s, bit: int) -> None:
    _atomic_or(retype(words, np.uint32), bit >> 5, 1 << (bit & 31))
