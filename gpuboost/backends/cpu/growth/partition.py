"""Moving each node's rows to its children. A task is one shard. Rows keep their order, so gathers read forwards."""

import numpy as np

from gpuboost.backends.cpu.growth.scratch import Scratch, range_of
from gpuboost.backends.cpu.runtime.intrinsics import copy_four, scalar, stack_array
from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.layouts.columns import find_listed
from gpuboost.formulas.layouts.records import NONE, has_category, is_among
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import divide_rows, left_bins, release_slot, sends_left, take_free_slot
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Bytes, Int32s, Int64s, Record, advance, at, field_pointer, int64, retype

BLOCK = 512

# Multiplying four bytes of 0 or 1 by the first number gathers them as bits in the top byte. The second sums them there.
_FLAGS_TO_BITS, _FLAGS_TO_COUNT = 0x01020408, 0x01010101
_N_ORDERED_HALVES = 16 * 8


@inlined
def _mark_listed_rows(work: Workspace, node: Record, entries: Int64s, count: int, goes_left: Bytes) -> None:
    """Mark the rows that go left in a sparse table, by merging the entries with the feature's list. Both are sorted."""
    lists = work.columns.lists
    feature = int64(node.feature)
    place = find_listed(lists, feature, entry_row(entries[0]))
    stop = lists.starts[feature + 1]
    zero_goes_left = sends_left(work, node, int64(lists.zero_bins[feature]))
    for index in range(count):
        row = entry_row(entries[index])
        if place < stop and lists.rows[place] < row:
            place += 1
            if place < stop and lists.rows[place] < row:  # the gap may be long, so search
                place = find_listed(lists, feature, row)
        is_listed = place < stop and lists.rows[place] == row
        goes_left[index] = sends_left(work, node, int64(lists.bins[place])) if is_listed else zero_goes_left


@subroutine
def mark_left_rows(work: Workspace, node: Record, entries: Int64s, count: int, goes_left: Bytes) -> None:
    """Mark the rows that go left. In a pass of its own, no load depends on another, so many cache misses overlap."""
    if work.columns.lists.are_used:
        _mark_listed_rows(work, node, entries, count, goes_left)
        return
    column = advance(work.columns.bins, node.feature * work.columns.feature_stride)
    stride = work.columns.row_stride
    first, n_left_bins = left_bins(node)
    if work.columns.has_wide_bins:
        wide_column = advance(retype(work.columns.bins, np.uint16), node.feature * work.sizes.n_rows)
        for index in range(count):
            goes_left[index] = sends_left(work, node, int64(wide_column[entry_row(entries[index])]))
        return
    if work.is_categorical[node.feature]:
        for index in range(count):
            goes_left[index] = has_category(
                field_pointer(node, "left_categories"), scalar(column[entry_row(entries[index]) * stride])
            )
    else:
        for index in range(count):
            goes_left[index] = column[scalar(entry_row(entries[index]) * stride)]
        for index in range(count):
            goes_left[index] = is_among(goes_left[index], first, n_left_bins)


@inlined
def _list_orders(orders: Int32s) -> None:
    """For each subset of four entries, write the order for `copy_four` that brings that subset to the front."""
    for subset in range(16):
        n_listed = 0
        for half in range(8):
            orders[8 * subset + half] = 0
            orders[8 * subset + n_listed] = half
            n_listed += subset >> (half >> 1) & 1


@inlined
def _partition_entries(
    work: Workspace, node: Record, entries: Int64s, count: int, spare: Int64s, orders: Int32s
) -> int:
    """Move the entries that go left to the front, keeping their order, and return their number."""
    goes_left = stack_array(BLOCK, np.uint8)
    n_left = 0
    for first in range(0, count, BLOCK):
        block_size = min(BLOCK, count - first)
        mark_left_rows(work, node, advance(entries, first), block_size, goes_left)
        # Each entry is written to both sides and kept on only one, as a branch would be mispredicted half the time.
        for four in range(block_size >> 2):
            index = first + 4 * four
            flags = int64(retype(goes_left, np.uint32)[four])
            subset = flags * _FLAGS_TO_BITS >> 24 & 15
            copy_four(advance(entries, index), advance(orders, 8 * (15 - subset)), advance(spare, index - n_left))
            copy_four(advance(entries, index), advance(orders, 8 * subset), advance(entries, n_left))
            n_left += flags * _FLAGS_TO_COUNT >> 24 & 7
        for index in range(first + (block_size & ~3), first + block_size):
            entries[n_left] = spare[index - n_left] = entries[index]
            n_left += goes_left[index - first]
    for index in range(count - n_left):
        entries[n_left + index] = spare[index]
    return n_left


@subroutine
def partition_shard(work: Workspace, scratch: Scratch, thread: int, shard: int) -> None:
    progress = at(work.progress, 0)
    spare = advance(scratch.spare_entries, thread * scratch.shard_rows)
    orders = stack_array(_N_ORDERED_HALVES, np.int32)
    _list_orders(orders)
    for index in range(progress.level_start, progress.level_stop):
        node = at(work.nodes, index)
        if node.left_child != NONE:
            start, stop = range_of(scratch, shard, index)[0], range_of(scratch, shard, index)[1]
            entries = advance(work.entries, node.tree * work.sizes.n_rows + start)
            middle = start + _partition_entries(work, node, entries, stop - start, spare, orders)
            children = range_of(scratch, shard, int64(node.left_child))
            children[0], children[1], children[2], children[3] = start, middle, middle, stop


@inlined
def count_rows(scratch: Scratch, node: int) -> int:
    n_rows = 0
    for shard in range(scratch.n_shards):
        n_rows += range_of(scratch, shard, node)[1] - range_of(scratch, shard, node)[0]
    return n_rows


@subroutine
def descend(work: Workspace, scratch: Scratch) -> None:
    """Give the children their numbers of rows and their slots, and make them the current level."""
    progress = at(work.progress, 0)
    scratch.free_slots[0] = max(scratch.free_slots[0], 0) if progress.level_start else 0
    for index in range(progress.level_start, progress.level_stop):
        release_slot(at(work.nodes, index), scratch.free_slots)
    for index in range(progress.level_start, progress.level_stop):
        node = at(work.nodes, index)
        if node.left_child != NONE:
            smaller = divide_rows(work, node, count_rows(scratch, int64(node.left_child)))
            if smaller != NONE:
                at(work.nodes, smaller).slot = take_free_slot(work, scratch.free_slots)
    progress.level_start, progress.level_stop = progress.level_stop, progress.n_nodes
