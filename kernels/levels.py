"""Kernels that open a level and list its work, so that Python need not wait to look at it.

One block does all of this for a narrow level. For a wide level, each phase but the last is a launch of many blocks.
"""

from numba import cuda

from gpuboost.backends.cuda.arguments import ADD_UP_WORK, COUNT_WORK, RELEASE_SLOTS, SETTLE_CHILDREN, Scratch
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import (
    count_families,
    divide_rows,
    family_members,
    holds_final_rows,
    release_slot,
    split_as_given,
    start_batch,
    start_tree,
    take_free_slot,
    take_new_slot,
)
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at
from kernels.threads import accumulate, block_size, divide, next_in_grid, thread_in_block, thread_in_grid
from kernels.toolchain import device, kernel


@device
def find_owner(offsets: Int64s, count: int, item: int) -> int:
    """Return the i for which offsets[i] <= item < offsets[i + 1]."""
    low = 0
    high = count - 1
    while low < high:
        middle = (low + high) >> 1
        if offsets[middle + 1] <= item:
            low = middle + 1
        else:
            high = middle
    return low


@device
def children_start(scratch: Scratch, start: int) -> int:
    return start + scratch.buffer_size if start < scratch.buffer_size else start - scratch.buffer_size


@device
def _count_chunks(scratch: Scratch, node: Record) -> int:
    return divide(node.n_rows + scratch.chunk_rows - 1, scratch.chunk_rows)[0]


@device
def _count_work(work: Workspace, scratch: Scratch, level_start: int, level_stop: int) -> None:
    """Count each node's chunks to partition, and each family's rows to add to the pool."""
    width = level_stop - level_start
    index = thread_in_grid()
    while index < width:
        scratch.cursors[index] = 0
        n_chunks = _count_chunks(scratch, at(work.nodes, level_start + index))
        if level_start == 0 or index < width >> 1:
            built = at(work.nodes, family_members(work, level_start, index)[0])
            scratch.row_offsets[index + 1] = 0 if built.slot == NONE else built.n_rows + scratch.flush_cost
        scratch.chunk_offsets[index + 1] = n_chunks
        index = next_in_grid(index)


@device
def _add_up_work(work: Workspace, scratch: Scratch) -> None:
    progress = at(work.progress, 0)
    accumulate(advance(scratch.chunk_offsets, 1), progress.level_stop - progress.level_start)
    accumulate(advance(scratch.row_offsets, 1), count_families(progress) if scratch.histogram_size else 0)


@device
def _plan_level(work: Workspace, scratch: Scratch) -> None:
    cuda.syncthreads()
    _count_work(work, scratch, at(work.progress, 0).level_start, at(work.progress, 0).level_stop)
    _add_up_work(work, scratch)


@kernel()
def start_trees(work: Workspace, scratch: Scratch) -> None:
    if thread_in_block() == 0:
        start_batch(work)
        scratch.row_offsets[0] = scratch.chunk_offsets[0] = scratch.free_slots[0] = 0
    tree = thread_in_block()
    while tree < at(work.order, 0).n_trees:
        start_tree(work, tree)
        scratch.starts[tree] = tree * work.sizes.n_rows
        tree += block_size()
    _plan_level(work, scratch)


@kernel()
def plan_sampled_roots(work: Workspace, scratch: Scratch) -> None:
    """Plan the first level again, now that the rows drawn into the roots are counted."""
    tree = thread_in_block()
    while tree < at(work.order, 0).n_trees:
        at(work.nodes, tree).n_rows = scratch.cursors[tree]
        tree += block_size()
    _plan_level(work, scratch)


@kernel()
def plan_level(work: Workspace, scratch: Scratch) -> None:
    """Plan the level again, after Python has changed its slots."""
    _plan_level(work, scratch)


@kernel()
def take_given_splits(work: Workspace, scratch: Scratch) -> None:
    index = at(work.progress, 0).level_start + thread_in_grid()
    while index < at(work.progress, 0).level_stop:
        split_as_given(work, index)
        index = next_in_grid(index)


@device
def _release_slots(work: Workspace, scratch: Scratch) -> None:
    progress = at(work.progress, 0)
    index = progress.level_start + thread_in_grid()
    while index < progress.level_stop:
        release_slot(at(work.nodes, index), scratch.free_slots)
        index = next_in_grid(index)


@device
def _take_slot(work: Workspace, scratch: Scratch) -> int:
    return take_free_slot(work, scratch.free_slots) if scratch.reuses_slots else take_new_slot(work)


@device
def _settle_children(work: Workspace, scratch: Scratch) -> None:
    progress = at(work.progress, 0)
    index = progress.level_start + thread_in_grid()
    while index < progress.level_stop:
        node = at(work.nodes, index)
        n_left_rows = scratch.cursors[index - progress.level_start] & 0xFFFFFFFF
        start = children_start(scratch, scratch.starts[index])
        left = node.left_child
        if left != NONE:
            smaller = divide_rows(work, node, n_left_rows)
            scratch.starts[left] = start
            scratch.starts[left + 1] = start + n_left_rows
            if smaller != NONE:
                at(work.nodes, smaller).slot = _take_slot(work, scratch)
        index = next_in_grid(index)


@kernel(max_threads=1024)
def descend(work: Workspace, scratch: Scratch, first_phase: int, last_phase: int) -> None:
    """Give the children their rows and slots, and make them the current level."""
    progress = at(work.progress, 0)
    if first_phase <= RELEASE_SLOTS <= last_phase and scratch.reuses_slots:
        _release_slots(work, scratch)
        cuda.syncthreads()
    if first_phase <= SETTLE_CHILDREN <= last_phase:
        _settle_children(work, scratch)
        cuda.syncthreads()
    if first_phase <= COUNT_WORK <= last_phase:
        _count_work(work, scratch, progress.level_stop, progress.n_nodes)
        cuda.syncthreads()
    if last_phase == ADD_UP_WORK:
        if thread_in_block() == 0:
            progress.level_start, progress.level_stop = progress.level_stop, progress.n_nodes
            scratch.free_slots[0] = max(scratch.free_slots[0], 0)
        cuda.syncthreads()
        _add_up_work(work, scratch)


@kernel(max_threads=1024)
def plan_leaves(work: Workspace, scratch: Scratch, first_phase: int, last_phase: int) -> None:
    """List the chunks of all rows that were never handed down, unless `walk_to_leaves` takes them."""
    progress = at(work.progress, 0)
    index = thread_in_grid()
    if progress.n_nodes <= scratch.max_walked_nodes:
        return
    while first_phase <= COUNT_WORK and index < progress.level_stop:
        node = at(work.nodes, index)
        is_final = holds_final_rows(node, index, progress.level_start)
        scratch.chunk_offsets[index + 1] = _count_chunks(scratch, node) if is_final else 0
        index = next_in_grid(index)
    if last_phase == ADD_UP_WORK:
        accumulate(advance(scratch.chunk_offsets, 1), progress.level_stop)
