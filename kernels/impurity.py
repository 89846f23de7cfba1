"""Growing trees by impurity. The search is in `formulas/`, and each block is a thread group."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import GROUP_SHARED_BYTES, MAX_GROUP_THREADS, ROWS_PER_THREAD, WARP, Scratch
from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.cart.impurity import ImpuritySearch
from gpuboost.formulas.cart.node_histograms import NodeHistogram, Rows, room_at, room_of
from gpuboost.formulas.cart.splits import choose_split, search_node
from gpuboost.formulas.cart.surrogates import route_by_surrogates
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_groups
from gpuboost.formulas.runtime.pointers import advance, at, int64
from kernels.levels import find_owner
from kernels.partition import bin_of_entry, goes_left, read_router, warp_share
from kernels.threads import (
    block_in_grid,
    clear_shared_words,
    divide,
    lane_in_warp,
    n_blocks,
    narrow,
    next_in_grid,
    shared_memory,
    thread_in_grid,
)
from kernels.toolchain import device, kernel


@device
def _rows_of(work: Workspace, scratch: Scratch, index: int) -> Rows:
    return Rows(advance(work.entries, scratch.starts[index]), int64(at(work.nodes, index).n_rows))


@device
def _search_nodes(
    work: Workspace, scratch: Scratch, search: ImpuritySearch, room: NodeHistogram, sizes: tuple[int, int]
) -> None:
    """Those whose number of rows is within `sizes`."""
    progress = at(work.progress, 0)
    n_groups = narrow(count_groups(work, search.max_groups))
    task = block_in_grid()
    while task < (progress.level_stop - progress.level_start) * n_groups:
        position, group = divide(task, n_groups)
        index = narrow(progress.level_start + position)
        rows = _rows_of(work, scratch, index)
        if sizes[0] <= rows.size <= sizes[1]:
            search_node(work, search, search.targets, room, rows, index, narrow(group))
        task = narrow(task + n_blocks())


@kernel(max_threads=MAX_GROUP_THREADS, max_registers=168)
def search_nodes(work: Workspace, scratch: Scratch, search: ImpuritySearch, least_rows: int, most_rows: int) -> None:
    """Launched twice: with large blocks for large nodes, and with a warp to a block for the others."""
    _search_nodes(work, scratch, search, room_of(search, block_in_grid()), (least_rows, most_rows))


@kernel(max_threads=MAX_GROUP_THREADS, max_registers=128)
def search_nodes_in_shared_memory(
    work: Workspace, scratch: Scratch, search: ImpuritySearch, least_rows: int, most_rows: int
) -> None:
    """The same, where a thread group's histogram fits there after its GROUP_SHARED_BYTES."""
    clear_shared_words((GROUP_SHARED_BYTES + 8 * search.room_size) >> 2)
    cuda.syncthreads()
    room = room_at(search, advance(shared_memory(np.int64), GROUP_SHARED_BYTES // 8))
    _search_nodes(work, scratch, search, room, (least_rows, most_rows))


@kernel()
def choose_node_splits(work: Workspace, scratch: Scratch, search: ImpuritySearch) -> None:
    """A thread takes a node."""
    index = at(work.progress, 0).level_start + thread_in_grid()
    while index < at(work.progress, 0).level_stop:
        choose_split(work, search, index)
        index = next_in_grid(index)


@kernel(max_threads=MAX_GROUP_THREADS)
def find_surrogates(work: Workspace, scratch: Scratch, search: ImpuritySearch, least_rows: int, most_rows: int) -> None:
    index = at(work.progress, 0).level_start + block_in_grid()
    room = room_of(search, block_in_grid())
    while index < at(work.progress, 0).level_stop:
        rows = _rows_of(work, scratch, index)
        if at(work.nodes, index).left_child != NONE and least_rows <= rows.size <= most_rows:
            route_by_surrogates(work, search, room, rows, index)
        index += n_blocks()


@kernel(max_threads=512, max_registers=64)
def label_rows(work: Workspace, scratch: Scratch) -> None:
    """A block takes a chunk of a leaf's rows, or of a last split's, which is never partitioned."""
    n_nodes = at(work.progress, 0).level_stop
    chunk = block_in_grid()
    while chunk < scratch.chunk_offsets[n_nodes]:
        index = find_owner(scratch.chunk_offsets, n_nodes, chunk)
        entries, count = warp_share(work, scratch, index, chunk - scratch.chunk_offsets[index])
        node = at(work.nodes, index)
        for step in range(ROWS_PER_THREAD):
            if step * WARP + lane_in_warp() < count:
                entry = entries[step * WARP + lane_in_warp()]
                leaf = index
                if node.left_child != NONE:
                    router = read_router(work, node, False)
                    leaf = node.left_child + (0 if goes_left(router, bin_of_entry(work, router, entry)) else 1)
                work.leaf_of_row[node.tree * work.sizes.n_rows + entry_row(entry)] = leaf
        chunk += n_blocks()
