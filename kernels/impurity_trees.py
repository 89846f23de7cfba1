"""The first and last steps of growing by impurity: drawing rows into the roots, and preparing trees for the host."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import MAX_THREADS, ROWS_PER_THREAD
from gpuboost.backends.cuda.impurity_arguments import Batch
from gpuboost.formulas.cart.impurity import FIRST_VALUE, Targets
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, atomic_add, int64
from gpuboost.formulas.runtime.randomness import random_bits
from kernels.impurity_levels import position_at, reserve_rows
from kernels.threads import (
    ballot,
    block_in_grid,
    block_size,
    count_lanes,
    count_lanes_before,
    divide,
    n_blocks,
    narrow,
    next_in_grid,
    sum_earlier_warps,
    thread_in_block,
    thread_in_grid,
)
from kernels.toolchain import device, kernel


@device
def _find_drawn_row(running_chances: Int64s, n_rows: int, bits: int) -> int:
    """Return the first row whose running total of chances exceeds the fraction bits / 2**32 of the whole."""
    point = int64(np.float64(bits) * (np.float64(running_chances[n_rows - 1]) * 2.0**-32))
    low, high = 0, n_rows - 1
    while low < high:
        middle = (low + high) >> 1
        is_before = running_chances[middle] <= point
        low, high = middle + 1 if is_before else low, high if is_before else middle
    return low


@kernel()
def draw_rows(work: Batch, tree: int, key: int, n_draws: int, has_chances: int, running_chances: Int64s) -> None:
    """Count how often a bootstrap draws each row, as `Draws.count_rows` does on the host. A thread takes a draw."""
    n_rows = work.columns.n_rows
    draw = thread_in_grid()
    while draw < n_draws:
        bits = random_bits(key, draw)
        row = _find_drawn_row(running_chances, n_rows, bits) if has_chances else (bits * n_rows) >> 32
        atomic_add(work.counts, tree * n_rows + row, 1)
        draw = next_in_grid(draw)


@kernel(max_registers=64)
def fill_drawn_roots(work: Batch) -> None:
    """Append the drawn rows to their tree's root. Each thread of a block takes ROWS_PER_THREAD rows of one tree."""
    counts = cuda.local.array(ROWS_PER_THREAD, np.int32)
    n_rows = work.columns.n_rows
    part_rows = block_size() * ROWS_PER_THREAD
    parts_per_tree = divide(n_rows + part_rows - 1, part_rows)[0]
    task = block_in_grid()
    while task < at(work.level, 0).stop * parts_per_tree:
        tree, part = divide(task, parts_per_tree)
        drawn_steps = 0
        for step in range(ROWS_PER_THREAD):
            row = part * part_rows + position_at(step)
            counts[step] = work.counts[tree * n_rows + row] if row < n_rows else 0
        for step in range(ROWS_PER_THREAD):
            drawn_steps |= (1 if counts[step] else 0) << step
        place = tree * n_rows + reserve_rows(at(work.nodes, tree), drawn_steps)
        for step in range(ROWS_PER_THREAD):
            drawn_lanes = ballot(counts[step] != 0)
            if counts[step]:
                row = part * part_rows + position_at(step)
                work.entries[place + count_lanes_before(drawn_lanes)] = int64(counts[step]) << 32 | row
            place += count_lanes(drawn_lanes)
        task = narrow(task + n_blocks())


@kernel(max_threads=MAX_THREADS)
def order_nodes(work: Batch) -> None:
    """List each tree's nodes level by level, from left to right. A block takes a tree, and a thread takes a node.

    Until a node's turn comes, the `detail` of its ordered record holds its number in the batch.
    """
    tree = block_in_grid()
    ordered = advance(work.ordered_nodes, tree * work.max_tree_nodes)
    if thread_in_block() == 0:
        at(ordered, 0).detail = tree
    first = depth = 0
    level_stop = n_nodes = 1
    while first < n_nodes:
        cuda.syncthreads()
        if first == level_stop:
            level_stop, depth = n_nodes, depth + 1
        place = first + thread_in_block()
        index = left_child = int64(NONE)
        if place < level_stop:
            target = at(ordered, place)
            index = int64(target.detail)
            node = at(work.nodes, index)
            left_child = int64(NONE if node.feature == NONE else node.left_child)
            target.feature, target.next_bin, target.detail = node.feature, node.next_bin, node.detail
            target.bin, target.missing_side = node.bin, node.missing_side
            node.place = place
        split_lanes = ballot(left_child != NONE)
        n_before, n_splits = sum_earlier_warps(count_lanes(split_lanes))
        n_earlier_splits = (n_nodes >> 1) + n_before + count_lanes_before(split_lanes)
        if left_child != NONE:
            children = advance(ordered, 2 * n_earlier_splits + 1)
            at(children, 0).detail, at(children, 1).detail = left_child, left_child + 1
        elif index != NONE:
            at(work.nodes, index).detail = place - n_earlier_splits
        first, n_nodes = min(first + block_size(), level_stop), n_nodes + 2 * n_splits
    if thread_in_block() == 0:
        work.tree_sizes[2 * tree], work.tree_sizes[2 * tree + 1] = n_nodes, depth


@device
def _find_leaf(work: Batch, entry: int) -> Record:
    """Return a row's leaf. The nodes below a split that was undone belong to the leaf that the split became."""
    node = at(work.nodes, work.leaf_of_row[entry])
    while node.place == NONE:
        node = at(work.nodes, node.parent)
    return node


@kernel()
def place_leaves(work: Batch, tree: int) -> None:
    """Replace each row's leaf by its place among the ordered nodes, or by NONE if the row was not drawn."""
    row = thread_in_grid()
    while row < work.columns.n_rows:
        entry = tree * work.columns.n_rows + row
        work.leaf_of_row[entry] = _find_leaf(work, entry).place if work.counts[entry] else NONE
        row = next_in_grid(row)


@kernel()
def tally_leaves(work: Batch, targets: Targets, tree: int, tallies: Int64s) -> None:
    """Add each drawn row to its leaf's tally, which is laid out as in `GrownCart`. A thread takes a row."""
    row = thread_in_grid()
    while row < work.columns.n_rows:
        entry = tree * work.columns.n_rows + row
        count = int64(work.counts[entry])
        if count:
            tally = advance(tallies, _find_leaf(work, entry).detail * (1 + targets.n_channels - FIRST_VALUE))
            atomic_add(tally, 0, 1)
            for output in range(targets.n_outputs):
                atomic_add(tally, 1 + targets.channels[row * targets.n_outputs + output] - FIRST_VALUE, count)
        row = next_in_grid(row)
