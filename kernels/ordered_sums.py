"""Running totals of floats, whose order of additions is part of the result.

A block copies ORDERED_VALUES floats into shared memory, followed by their factors if they have any. One thread adds
them up there, where no step waits for global memory, and the block copies them back. All threads of the block must call
these functions together. Each is a barrier before and after its work.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import ORDERED_VALUES
from gpuboost.formulas.runtime.pointers import Float64s, advance
from kernels.threads import block_size, shared_memory, thread_in_block
from kernels.toolchain import device

_LOADS_IN_FLIGHT = 8


@device
def _copy(source: Float64s, target: Float64s, count: int) -> None:
    index = thread_in_block()
    while index < count:
        target[index] = source[index]
        index += block_size()


@device
def _add_staged(total: float, count: int, has_factors: bool) -> float:
    staged = shared_memory(np.float64)
    loaded = cuda.local.array((2, _LOADS_IN_FLIGHT), np.float64)
    first = 0
    while first < count:
        for step in range(_LOADS_IN_FLIGHT):
            is_staged = first + step < count
            loaded[0, step] = staged[first + step] if is_staged else 0.0
            loaded[1, step] = staged[ORDERED_VALUES + first + step] if has_factors and is_staged else 1.0
        for step in range(_LOADS_IN_FLIGHT):
            total = (total * loaded[1, step] if has_factors else total) + loaded[0, step]
            staged[first + step] = total
        first += _LOADS_IN_FLIGHT
    return total


@device
def _run_through(values: Float64s, factors: Float64s, has_factors: bool, first: int, stop: int) -> None:
    staged = shared_memory(np.float64)
    cuda.syncthreads()
    total = values[first - 1] if 0 < first < stop else 0.0
    while first < stop:
        count = min(stop - first, ORDERED_VALUES)
        _copy(advance(values, first), staged, count)
        if has_factors:
            _copy(advance(factors, first), advance(staged, ORDERED_VALUES), count)
        cuda.syncthreads()
        if thread_in_block() == 0:
            total = _add_staged(total, count, has_factors)
        cuda.syncthreads()
        _copy(staged, advance(values, first), count)
        cuda.syncthreads()
        first += count


@device
def add_span(values: Float64s, first: int, stop: int) -> None:
    """Replace a span by its running totals. The values before it must be running totals already."""
    _run_through(values, values, False, first, stop)


@device
def scale_and_add_span(values: Float64s, factors: Float64s, first: int, stop: int) -> None:
    """Do what `add_span` does, but multiply the total by each value's factor before adding that value."""
    _run_through(values, factors, True, first, stop)
