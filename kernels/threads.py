"""Where a thread is in the grid, and how the threads of a warp or a block combine values, which all must do at once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda, types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cuda.arguments import WARP
from gpuboost.formulas.runtime.pointers import Int64s, advance, atomic_add, int64
from kernels.toolchain import device

ALL_LANES = 0xFFFFFFFF
_SHARED_ADDRESS_SPACE = 3


@intrinsic
def shared_memory(typing_context: Any, scalar_class: Any) -> Any:
    """Return a pointer to the block's dynamic shared memory."""
    result = types.CPointer(scalar_class.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = builder.module.globals.get("shared_memory")
        if memory is None:
            memory = ir.GlobalVariable(
                builder.module, ir.ArrayType(ir.IntType(8), 0), "shared_memory", _SHARED_ADDRESS_SPACE
            )
            memory.linkage, memory.align = "external", 16
        return builder.addrspacecast(memory, context.get_value_type(result))

    return result(scalar_class), generate


@intrinsic
def pick_byte(typing_context: Any, word: Any, byte: Any) -> Any:
    """Return one of a uint32's four bytes, in one instruction where a shift and a mask take two."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        int32 = ir.IntType(32)
        permute = cgutils.get_or_insert_function(builder.module, ir.FunctionType(int32, [int32] * 3), "llvm.nvvm.prmt")
        zeros_above = builder.or_(values[1], int32(0x4440))
        return builder.zext(builder.call(permute, [values[0], int32(0), zeros_above]), ir.IntType(64))

    return types.int64(types.uint32, types.uint32), generate


@intrinsic
def precomputed(typing_context: Any, value: Any) -> Any:
    """Return the integer unchanged, and stop NVVM from moving its computation into an inner loop or out of an outer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = values[0].type
        register = "l" if value.bitwidth == 64 else "r"
        move = f"mov.b{value.bitwidth} $0, $1;"
        return builder.asm(
            ir.FunctionType(integer, [integer]), move, f"={register},{register}", values, side_effect=True
        )

    return value(value), generate


@device
def narrow(value: int) -> int:
    """Return a number below 2**32 unchanged, but held in one register instead of two."""
    return int64(precomputed(np.uint32(value)))


@device
def thread_in_block() -> int:
    return int64(cuda.threadIdx.x)


@device
def block_size() -> int:
    return int64(cuda.blockDim.x)


@device
def block_in_grid() -> int:
    return int64(cuda.blockIdx.x)


@device
def n_blocks() -> int:
    return int64(cuda.gridDim.x)


@device
def thread_in_grid() -> int:
    return block_in_grid() * block_size() + thread_in_block()


@device
def grid_size() -> int:
    return n_blocks() * block_size()


@device
def next_in_grid(index: int) -> int:
    """Return this thread's next item. The stride is hidden, or NVVM would count loop trips with a 64-bit division."""
    return precomputed(index + grid_size())


@device
def lane_in_warp() -> int:
    return thread_in_block() & (WARP - 1)


@device
def divide(dividend: int, divisor: int) -> tuple[int, int]:
    """Return the quotient and remainder of numbers below 2**32. A GPU takes many times as long over 64 bits."""
    quotient = int64(np.uint32(dividend) // np.uint32(divisor))
    return quotient, dividend - quotient * divisor


@device
def ballot(condition: bool | np.bool_) -> int:
    return int64(np.uint32(cuda.ballot_sync(ALL_LANES, condition)))


@device
def count_lanes(lanes: int | np.uint32) -> int:
    return int64(cuda.popc(np.uint32(lanes)))


@device
def count_lanes_before(lanes: int) -> int:
    return count_lanes(lanes & (np.uint32(1 << lane_in_warp()) - 1))


@device
def from_lane(value: Any, lane: int) -> Any:
    return cuda.shfl_sync(ALL_LANES, value, lane)


@device
def warp_sum(value: int) -> int:
    for step in range(5):
        value += cuda.shfl_xor_sync(ALL_LANES, value, 1 << step)
    return value


@device
def warp_max(value: int) -> int:
    for step in range(5):
        value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 1 << step))
    return value


@device
def warp_best(score: float, rank: int) -> tuple[float, int]:
    """Return the warp's top score, and the lowest rank that has that score."""
    for step in range(5):
        other_score = cuda.shfl_xor_sync(ALL_LANES, score, 1 << step)
        other_rank = int64(cuda.shfl_xor_sync(ALL_LANES, np.int32(rank), 1 << step))
        if other_score > score or (other_score == score and other_rank < rank):
            score, rank = other_score, other_rank
    return score, rank


@device
def warp_running_total(value: int) -> int:
    """Return the sum over this lane and those before it."""
    lane = narrow(lane_in_warp())  # otherwise five comparisons stay in registers across a caller's loop
    for step in range(5):
        earlier = cuda.shfl_up_sync(ALL_LANES, value, 1 << step)
        value += earlier if lane >= 1 << step else 0
    return value


@device
def sum_earlier_warps(warp_total: int) -> tuple[int, int]:
    """Sum each warp's last lane's value over the warps before this one, and over all. It uses PREFIX_SHARED_BYTES."""
    thread = narrow(thread_in_block())  # stops the compiler holding what follows in registers during a caller's loop
    totals = shared_memory(np.int64)
    warp = thread >> 5
    lane = thread & (WARP - 1)
    cuda.syncthreads()  # other threads may still be reading the last call's totals
    if lane == WARP - 1:
        totals[warp] = warp_total
    cuda.syncthreads()
    through = warp_running_total(totals[lane] if lane < block_size() >> 5 else 0)
    return from_lane(through, warp) - totals[warp], from_lane(through, WARP - 1)


@device
def block_sum(value: int) -> int:
    """Sum the value over the block. This is also a barrier, and uses PREFIX_SHARED_BYTES."""
    return sum_earlier_warps(warp_sum(value))[1]


@device
def block_max(value: int) -> int:
    """Return the block's largest value. Values must not be negative. This uses PREFIX_SHARED_BYTES."""
    tops = shared_memory(np.int64)
    top = warp_max(value)
    lane = lane_in_warp()
    cuda.syncthreads()  # other threads may still be reading the last call's results
    if lane == 0:
        tops[thread_in_block() >> 5] = top
    cuda.syncthreads()
    return warp_max(tops[lane] if lane < block_size() >> 5 else 0)


@device
def clear_shared_words(count: int) -> None:
    word = thread_in_block()
    while word < count:
        shared_memory(np.int32)[word] = 0
        word += block_size()


@device
def reserve(cursors: Int64s, index: int, warp_count: int) -> int:
    """Advance a cursor by all warps' counts with one atomic, and return where this warp's range starts."""
    before, block_total = sum_earlier_warps(warp_count)
    reserved = advance(shared_memory(np.int64), WARP)
    if thread_in_block() == 0:
        reserved[0] = atomic_add(cursors, index, block_total)
    cuda.syncthreads()
    return reserved[0] + before


@device
def accumulate(values: Int64s, count: int) -> None:
    """Replace values by their running totals in one block. A thread touches only every `block_size()`-th value."""
    carried, first = 0, 0
    while first < count:
        index = first + thread_in_block()
        through = warp_running_total(values[index] if index < count else 0)
        before, total = sum_earlier_warps(through)
        if index < count:
            values[index] = carried + before + through
        carried, first = carried + total, first + block_size()
