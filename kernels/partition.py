"""Moving each node's rows to its children, from one buffer of entries to the other.

A block takes a chunk of a node's rows, and reserves room on both sides with one atomic. The left child fills the node's
range from its start, and the right from its end. The order of the chunks does not matter, as sums are integers.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import ROWS_PER_THREAD, WARP, WARP_ROWS, Scratch
from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.layouts.columns import bin_of_row
from gpuboost.formulas.layouts.records import NONE, has_category, is_among
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import left_bins
from gpuboost.formulas.runtime.pointers import Int64s, Record, Uint32s, advance, at, field_pointer, int64
from kernels.levels import children_start, find_owner
from kernels.strides import offset_of_row
from kernels.threads import (
    ballot,
    block_in_grid,
    count_lanes,
    count_lanes_before,
    lane_in_warp,
    n_blocks,
    narrow,
    reserve,
    thread_in_block,
)
from kernels.toolchain import device, kernel


class Router(NamedTuple):
    """A copy of a node's split in registers, so that the node is read only once."""

    has_bytes: bool  # whether the table is dense, with uint8 bins
    feature: int
    is_categorical: bool
    left_categories: Uint32s
    first_left_bin: int
    n_left_bins: int


@device
def read_router(work: Workspace, node: Record, has_bytes: bool) -> Router:
    first, count = left_bins(node)
    is_categorical = work.is_categorical[node.feature] != 0
    return Router(has_bytes, int64(node.feature), is_categorical, field_pointer(node, "left_categories"), first, count)


@device
def bin_of_entry(work: Workspace, router: Router, entry: int) -> int:
    if router.has_bytes:
        column = advance(work.columns.bins, router.feature * work.columns.feature_stride)
        return int64(column[offset_of_row(entry_row(entry), work.columns.row_stride)])
    return bin_of_row(work.columns, router.feature, entry_row(entry))


@device
def goes_left(router: Router, bin_index: int) -> bool:
    if router.is_categorical:
        return has_category(router.left_categories, bin_index) != 0
    return is_among(bin_index, router.first_left_bin, router.n_left_bins)


@device
def warp_entries(work: Workspace, scratch: Scratch, index: int, chunk: int) -> tuple[Int64s, int]:
    """Return this warp's entries in a node's chunk, and how many there are."""
    first = chunk * scratch.chunk_rows + (thread_in_block() >> 5) * WARP_ROWS
    count = max(min(at(work.nodes, index).n_rows - first, WARP_ROWS), 0)
    return advance(work.entries, scratch.starts[index] + first), count


@device
def _partition_chunk(work: Workspace, scratch: Scratch, index: int, position: int, chunk: int, has_bytes: bool) -> None:
    node = at(work.nodes, index)
    lane = narrow(lane_in_warp())
    router = read_router(work, node, has_bytes)
    source, count = warp_entries(work, scratch, index, chunk)
    entries, bins = cuda.local.array(ROWS_PER_THREAD, np.int64), cuda.local.array(ROWS_PER_THREAD, np.int32)
    n_ahead = np.int32(count - lane)
    for step in range(ROWS_PER_THREAD):
        entries[step] = source[step * WARP + lane] if step * WARP < n_ahead else 0
    for step in range(ROWS_PER_THREAD):
        bins[step] = bin_of_entry(work, router, entries[step]) if step * WARP < n_ahead else 0
    n_left = left_steps = 0
    for step in range(ROWS_PER_THREAD):
        is_left = step * WARP < n_ahead and goes_left(router, int64(bins[step]))
        left_steps, n_left = narrow(left_steps | int64(is_left) << step), narrow(n_left + count_lanes(ballot(is_left)))

    before = reserve(scratch.cursors, narrow(position), ((count - n_left) << 32) | n_left)
    index = narrow(index)  # makes the compiler find the node's addresses again, and not hold them in registers
    node = at(work.nodes, index)
    target = advance(work.entries, children_start(scratch, scratch.starts[index]))
    next_left, next_right = np.uint32(before), np.uint32(node.n_rows - 1 - (before >> 32) - lane)
    for step in range(ROWS_PER_THREAD):
        is_left = (left_steps >> step) & 1 != 0
        lanes = ballot(is_left)
        if step * WARP < n_ahead:
            target[np.uint32((next_left if is_left else next_right) + count_lanes_before(lanes))] = entries[step]
        next_left = np.uint32(next_left + count_lanes(lanes))
        next_right = np.uint32(next_right - (WARP - count_lanes(lanes)))


@device
def _partition(work: Workspace, scratch: Scratch, has_bytes: bool) -> None:
    progress = at(work.progress, 0)
    chunk = block_in_grid()
    while chunk < scratch.chunk_offsets[narrow(progress.level_stop - progress.level_start)]:
        position = narrow(find_owner(scratch.chunk_offsets, progress.level_stop - progress.level_start, chunk))
        if at(work.nodes, progress.level_start + position).left_child != NONE:
            own_chunk = chunk - scratch.chunk_offsets[position]
            _partition_chunk(work, scratch, progress.level_start + position, position, own_chunk, has_bytes)
        chunk = narrow(chunk + n_blocks())


@kernel(max_threads=512, max_registers=48)
def partition(work: Workspace, scratch: Scratch) -> None:
    _partition(work, scratch, True)


@kernel(max_threads=512, max_registers=80)
def partition_any_bins(work: Workspace, scratch: Scratch) -> None:
    """Do what `partition` does, but also for wide or sparse bins."""
    _partition(work, scratch, False)
