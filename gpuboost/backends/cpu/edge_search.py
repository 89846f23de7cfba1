"""Counting how many of a sorted list of edges lie below a value, by comparing the value with 16 edges at once.

A list is stored as levels. The last level has all edges, and each level above it has every 16th of the level below.
Infinity fills the rest of each level. So a list of under 16 edges takes one step, and one of under 256 takes two.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import scalar, stack_array
from gpuboost.backends.cpu.runtime.structs import aligned_zeros
from gpuboost.backends.cpu.runtime.vectors import load, true_bits
from gpuboost.formulas.runtime.compiling import entry_point, inlined, subroutine
from gpuboost.formulas.runtime.pointers import (
    Float32s,
    Float64Array,
    Float64s,
    Int32s,
    Int64Array,
    Int64s,
    Pointer,
    advance,
    int64,
)
from gpuboost.formulas.runtime.team import count_bits

MOST_VALUES = 512  # in one call of `count_edges_below`

_WAY_BITS = 4
_WAYS = 1 << _WAY_BITS
_FEW_EDGES = 8  # up to here, it is quicker to compare each edge with many values at once


class EdgeLists(NamedTuple):
    lengths: Int64s  # [list]
    n_levels: Int64s  # [list]
    starts: Int64s  # [list]: where its top level starts in the arrays below
    edges: Float64s
    # These are rounded down. A float32 is then above an edge exactly when it is above the edge's float64.
    float32_edges: Float32s


def index_edges(edges: np.ndarray, firsts: np.ndarray, lengths: np.ndarray) -> EdgeLists:
    """Prepare lists for searching. Each is the part of `edges` with that first position and that length."""
    n_levels = 1 + np.searchsorted(_WAYS ** np.arange(1, 9), lengths, side="right")
    sizes = _WAYS * (lengths // (_WAYS - 1) + n_levels)  # this bounds the sum of a list's levels
    size = int(sizes.sum())
    levels, rounded = aligned_zeros(size, np.float64), aligned_zeros(size, np.float32)
    lists = EdgeLists(lengths, n_levels, np.cumsum(sizes) - sizes, levels, rounded)
    _fill_levels(edges, firsts, lists)
    with np.errstate(over="ignore", under="ignore"):
        rounded[:] = levels
        np.nextafter(rounded, np.float32(-np.inf), out=rounded, where=rounded > levels)
    return lists


@inlined
def _size_level(length: int, height: int) -> int:
    """Return the size of the level that is `height` levels above the last."""
    return _WAYS * (1 + (length >> _WAY_BITS * (height + 1)))


@entry_point
def _fill_levels(edges: Float64Array, firsts: Int64Array, lists: EdgeLists) -> None:
    for index in range(len(firsts)):
        level, length = advance(lists.edges, lists.starts[index]), lists.lengths[index]
        for height in range(lists.n_levels[index] - 1, -1, -1):
            for place in range(_size_level(length, height)):
                source = ((place + 1) << _WAY_BITS * height) - 1
                level[place] = edges[firsts[index] + source] if source < length else np.inf
            level = advance(level, _size_level(length, height))


@inlined
def _search(level: Pointer, length: int, n_levels: int, values: Pointer, n_values: int, counts: Int32s) -> None:
    """Search a level at a time for all values, so that no step has to wait for the one before it."""
    if length <= _FEW_EDGES:
        for index in range(n_values):
            counts[index] = 0
        for place in range(length):
            edge = level[place]
            for index in range(n_values):
                counts[index] += edge < values[index]
        return
    top_edges = load(level, 0, _WAYS)
    for index in range(n_values):
        counts[index] = count_bits(true_bits(top_edges < values[index]))
    for height in range(n_levels - 1, 0, -1):
        level = advance(level, _size_level(length, height))
        for index in range(n_values):
            first = _WAYS * scalar(int64(counts[index]))
            counts[index] = first + count_bits(true_bits(load(level, first, _WAYS) < values[index]))


@subroutine
def count_edges_below(
    lists: EdgeLists, index: int, values: Float64s, n_values: int, are_float32: bool, counts: Int32s
) -> None:
    """Count the edges of one list below each value. NaN has none. Values that came from float32 take half the time."""
    start, length, n_levels = lists.starts[index], lists.lengths[index], lists.n_levels[index]
    if are_float32:
        narrowed = stack_array(MOST_VALUES, np.float32)
        for place in range(n_values):
            narrowed[place] = values[place]
        _search(advance(lists.float32_edges, start), length, n_levels, narrowed, n_values, counts)
    else:
        _search(advance(lists.edges, start), length, n_levels, values, n_values, counts)
