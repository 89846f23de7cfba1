"""Going down a level of trees that grow by impurity: handing the rows down, and listing the large nodes.

A block takes a part of a node's rows, and reserves room in each child by adding to its `n_rows`. The left child fills
the node's range in the other buffer from its start, and the right child from its end. The order of the parts does not
matter, as sums are integers. The rows of a node that was not split are labelled with that node, and go no further.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import ROWS_PER_THREAD, WARP, WARP_ROWS
from gpuboost.backends.cuda.impurity_arguments import Batch, Listing
from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.cart.node_histograms import Rows
from gpuboost.formulas.layouts.columns import bin_of_row
from gpuboost.formulas.layouts.records import NONE, has_category, is_among
from gpuboost.formulas.nodes import left_bins
from gpuboost.formulas.runtime.pointers import Record, advance, at, atomic_add, field_pointer, int64
from kernels.levels import find_owner
from kernels.threads import (
    ballot,
    block_in_grid,
    block_size,
    count_lanes,
    count_lanes_before,
    divide,
    lane_in_warp,
    n_blocks,
    narrow,
    next_in_grid,
    reserve,
    thread_in_block,
    thread_in_grid,
)
from kernels.toolchain import device, kernel


@device
def count_listed(listing: Listing) -> int:
    return listing.sizes[0] >> 32


@device
def count_parts(listing: Listing) -> int:
    return listing.sizes[0] & 0xFFFFFFFF


@device
def count_positions(work: Batch, are_large: int) -> int:
    """Return how many positions to visit: the list's length for large nodes, or the level's width for the others."""
    return count_listed(work.large) if are_large else at(work.level, 0).stop - at(work.level, 0).start


@device
def find_node(work: Batch, are_large: int, position: int) -> int:
    """Return the node at a position. A pass over the small nodes gets NONE for a large one."""
    if are_large:
        return int64(work.large.nodes[position])
    index = at(work.level, 0).start + position
    return index if at(work.nodes, index).n_rows < work.large.least_rows else NONE


@device
def rows_of(work: Batch, index: int) -> Rows:
    node = at(work.nodes, index)
    return Rows(advance(work.entries, int64(node.start)), int64(node.n_rows))


@device
def _slice_rows(rows: Rows, first: int, most_rows: int) -> Rows:
    return Rows(advance(rows.entries, first), min(rows.size - first, most_rows))


@device
def find_part(work: Batch, listing: Listing, part: int) -> tuple[int, Rows]:
    """Return the position in the list of the node that a part belongs to, and the part's rows."""
    position = find_owner(listing.first_parts, count_listed(listing), part)
    first = (part - listing.first_parts[position]) * listing.part_rows
    return position, _slice_rows(rows_of(work, int64(listing.nodes[position])), first, listing.part_rows)


@device
def position_at(step: int) -> int:
    """Return this thread's row within its block's part. A warp takes WARP_ROWS neighbours in ROWS_PER_THREAD steps."""
    return (thread_in_block() >> 5) * WARP_ROWS + step * WARP + lane_in_warp()


@device
def reserve_rows(node: Record, steps: int) -> int:
    """Add to the node's rows one for each bit in each thread's `steps`, and return where this warp's rows begin."""
    n_rows = 0
    for step in range(ROWS_PER_THREAD):
        n_rows += count_lanes(ballot((steps >> step) & 1 != 0))
    return reserve(field_pointer(node, "n_rows"), int64(0), n_rows)


@device
def _children_start(work: Batch, node: Record) -> int:
    start = int64(node.start)
    return start + work.buffer_size if start < work.buffer_size else start - work.buffer_size


@device
def _goes_left(work: Batch, node: Record, bin_index: int) -> bool:
    if work.is_categorical[node.feature]:
        return has_category(field_pointer(at(work.categories, node.detail), "left_categories"), bin_index) != 0
    first, count = left_bins(node)
    return is_among(bin_index, first, count)


@device
def _label_rows(work: Batch, index: int, rows: Rows) -> None:
    leaf_of_row = advance(work.leaf_of_row, int64(at(work.nodes, index).tree) * work.columns.n_rows)
    position = thread_in_block()
    while position < rows.size:
        leaf_of_row[entry_row(rows.entries[position])] = index
        position = narrow(position + block_size())


@device
def _divide_rows(work: Batch, index: int, rows: Rows) -> None:
    """Move rows to the node's children. A thread takes up to ROWS_PER_THREAD, and loads all before it uses any."""
    node = at(work.nodes, index)
    entries, bins = cuda.local.array(ROWS_PER_THREAD, np.int64), cuda.local.array(ROWS_PER_THREAD, np.int32)
    n_ahead = np.int32(rows.size - position_at(0))
    for step in range(ROWS_PER_THREAD):
        entries[step] = rows.entries[position_at(step)] if step * WARP < n_ahead else 0
    for step in range(ROWS_PER_THREAD):
        bins[step] = (
            bin_of_row(work.columns, int64(node.feature), entry_row(entries[step])) if step * WARP < n_ahead else 0
        )
    left_steps = right_steps = 0
    for step in range(ROWS_PER_THREAD):
        if step * WARP < n_ahead:
            is_left = int64(_goes_left(work, node, int64(bins[step])))
            left_steps, right_steps = left_steps | is_left << step, right_steps | (1 - is_left) << step

    next_left = narrow(reserve_rows(at(work.nodes, node.left_child), left_steps))
    next_right = node.n_rows - 1 - reserve_rows(at(work.nodes, node.left_child + 1), right_steps)
    target = advance(work.entries, _children_start(work, node))
    for step in range(ROWS_PER_THREAD):
        left_lanes, right_lanes = ballot((left_steps >> step) & 1 != 0), ballot((right_steps >> step) & 1 != 0)
        left_place, right_place = (
            next_left + count_lanes_before(left_lanes),
            next_right - count_lanes_before(right_lanes),
        )
        if step * WARP < n_ahead:
            target[np.uint32(left_place if (left_steps >> step) & 1 else right_place)] = entries[step]
        next_left, next_right = next_left + count_lanes(left_lanes), next_right - count_lanes(right_lanes)


@device
def _hand_down(work: Batch, index: int, rows: Rows) -> None:
    if at(work.nodes, index).left_child == NONE:
        _label_rows(work, index, rows)
    else:
        _divide_rows(work, index, rows)


@kernel(max_registers=80)
def hand_down_large_nodes(work: Batch) -> None:
    """Hand down the rows of the large nodes, with a block for each part."""
    part = block_in_grid()
    while part < count_parts(work.large):
        position, rows = find_part(work, work.large, part)
        _hand_down(work, int64(work.large.nodes[position]), rows)
        part = narrow(part + n_blocks())


@kernel(max_threads=WARP, max_registers=80)
def hand_down_small_nodes(work: Batch) -> None:
    """Hand down the rows of the other nodes. A block is one warp, and takes all the rows of a node."""
    position = block_in_grid()
    while position < count_positions(work, 0):
        index = find_node(work, 0, position)
        first = 0
        while index != NONE and first < at(work.nodes, index).n_rows:
            _hand_down(work, index, _slice_rows(rows_of(work, index), first, int64(WARP_ROWS)))
            first = narrow(first + WARP_ROWS)
        position = narrow(position + n_blocks())


@kernel(max_threads=WARP)
def close_level(work: Batch) -> None:
    """Make the children the current level, and empty the lists. One thread does this."""
    if thread_in_grid() == 0:
        level = at(work.level, 0)
        level.start, level.stop = level.stop, level.n_nodes
        work.large.sizes[0] = work.spread.sizes[0] = 0


@device
def _enlist(listing: Listing, index: int, n_rows: int) -> int:
    """List the node if it is large enough, and return its position or NONE.

    One atomic gives it both its position and its parts, so the two ascend together.
    """
    if n_rows < listing.least_rows:
        return int64(NONE)
    before = atomic_add(listing.sizes, 0, 1 << 32 | divide(n_rows + listing.part_rows - 1, listing.part_rows)[0])
    listing.nodes[before >> 32] = index
    listing.first_parts[before >> 32] = before & 0xFFFFFFFF
    return before >> 32


@kernel()
def open_level(work: Batch) -> None:
    """Note where each node's rows start, and list the node if it is large. A thread takes a node."""
    index = at(work.level, 0).start + thread_in_grid()
    while index < at(work.level, 0).stop:
        node = at(work.nodes, index)
        if node.parent != NONE:
            parent = at(work.nodes, node.parent)
            n_rows_before = 0 if index == parent.left_child else parent.n_rows - node.n_rows
            node.start = _children_start(work, parent) + n_rows_before
        position = _enlist(work.large, index, int64(node.n_rows))
        if position != NONE:
            work.pool_positions[position] = _enlist(work.spread, index, int64(node.n_rows))
        index = next_in_grid(index)
