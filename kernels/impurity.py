"""Searching a level's nodes under an impurity. The search is in `formulas/cart/`, and each block is a team.

Most kernels here are launched twice: with full blocks for the listed large nodes, and with blocks of one warp for the
others. Before that, many blocks sum the very largest nodes into the pool, whose layout `ImpuritySearch` gives.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import MAX_TEAM_THREADS, TEAM_SHARED_BYTES
from gpuboost.backends.cuda.impurity_arguments import Batch
from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.cart.impurity import ImpuritySearch, bound_drawn_features
from gpuboost.formulas.cart.node_histograms import NodeHistogram, Rows, add_row, pooled_cells, room_at, room_of
from gpuboost.formulas.cart.splits import (
    Share,
    bound_child,
    deal_lots,
    feature_after,
    feature_at,
    is_worth_taking,
    search_node,
)
from gpuboost.formulas.cart.surrogates import copy_split, ranked_splits_of, route_by_surrogates
from gpuboost.formulas.layouts.columns import bin_of_row
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, NONE
from gpuboost.formulas.nodes import choose_candidate
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, atomic_add, field_pointer, int64
from gpuboost.formulas.runtime.randomness import random_bits
from kernels.impurity_levels import count_listed, count_parts, count_positions, find_node, find_part, rows_of
from kernels.threads import (
    block_in_grid,
    block_size,
    clear_shared_words,
    divide,
    n_blocks,
    narrow,
    next_in_grid,
    precomputed,
    shared_memory,
    thread_in_block,
    thread_in_grid,
)
from kernels.toolchain import device, kernel


@device
def _count_cells(search: ImpuritySearch) -> int:
    """Return the number of cells that one feature has in the pool."""
    return search.max_bins * search.targets.n_channels


@device
def _add_rows(work: Batch, search: ImpuritySearch, cells: Int64s, rows: Rows, feature: int) -> None:
    position = thread_in_block()
    while position < rows.size:
        entry = rows.entries[position]
        cell = advance(cells, bin_of_row(work.columns, feature, entry_row(entry)) * search.targets.n_channels)
        add_row(search.targets, cell, entry_row(entry), entry >> 32)
        position = narrow(position + block_size())


@device
def _flush_cells(cells: Int64s, pooled: Int64s, n_cells: int) -> None:
    cuda.syncthreads()
    index = thread_in_block()
    while index < n_cells:
        if cells[index]:
            atomic_add(pooled, index, cells[index])
            cells[index] = 0
        index = narrow(index + block_size())
    cuda.syncthreads()


@kernel(max_registers=64)
def sum_spread_nodes(work: Batch, search: ImpuritySearch, has_shared_cells: int) -> None:
    """Sum the largest nodes into the pool. A block takes one lot of one part, in shared memory if that fits."""
    if block_in_grid() >= count_parts(work.spread) * search.n_drawn_lots:
        return
    if has_shared_cells:
        clear_shared_words(2 * _count_cells(search))
        cuda.syncthreads()
    task = block_in_grid()
    while task < count_parts(work.spread) * search.n_drawn_lots:
        part, place = divide(task, search.n_drawn_lots)
        position, rows = find_part(work, work.spread, part)
        feature = feature_at(search, at(work.nodes, work.spread.nodes[position]), place)
        while feature != NONE:
            pooled = pooled_cells(search, position, place, feature)
            if has_shared_cells:
                _add_rows(work, search, shared_memory(np.int64), rows, feature)
                _flush_cells(shared_memory(np.int64), pooled, _count_cells(search))
            else:
                _add_rows(work, search, pooled, rows, feature)
            feature = feature_after(search, feature)
        task = narrow(task + n_blocks())


@device
def _count_shares(work: Batch, search: ImpuritySearch, are_large: int) -> int:
    """Return into how many shares each node's lots are dealt: as many as the array of candidates has room for."""
    n_fitting = divide(work.n_candidates, max(count_positions(work, are_large), 1))[0]
    return max(min(search.n_drawn_lots, n_fitting), 1)


@device
def _keep_detail(work: Batch, search: ImpuritySearch, node: Record, split: Record) -> None:
    node.detail = atomic_add(field_pointer(at(work.level, 0), "n_details"), 0, 1)
    if search.n_ranks:
        copy_split(at(ranked_splits_of(search, int64(node.detail)), 0), split)
    if work.is_categorical[split.feature]:
        sets = at(work.categories, node.detail)
        for word in range(CATEGORY_WORDS):
            field_pointer(sets, "left_categories")[word] = field_pointer(split, "left_categories")[word]
            field_pointer(sets, "seen_categories")[word] = field_pointer(split, "seen_categories")[word]


@device
def _take_split(work: Batch, search: ImpuritySearch, index: int, split: Record) -> None:
    """Split the node and open its children, unless the split gains too little. One thread calls this."""
    node = at(work.nodes, index)
    if not is_worth_taking(search, node, split):
        return
    node.gain, node.feature, node.missing_side = split.gain, split.feature, split.missing_side
    node.bin, node.next_bin = split.bin, split.next_bin
    if search.n_ranks or work.is_categorical[split.feature]:
        _keep_detail(work, search, node, split)
    left_child = node.left_child = atomic_add(field_pointer(at(work.level, 0), "n_nodes"), 0, 2)
    for side in range(2):
        child = at(work.nodes, left_child + side)
        child.parent, child.tree, child.key = index, node.tree, random_bits(int64(node.key), side)
        child.feature = child.left_child = child.next_bin = child.place = NONE
        child.n_rows = child.start = child.bin = child.missing_side = child.detail = 0
        child.gain = 0.0
        bound_child(work, node, split, side, child)


@device
def _search_nodes(
    work: Batch, search: ImpuritySearch, room: NodeHistogram, are_large: int, turn: int, n_turns: int
) -> None:
    """Search the level's nodes. A block takes a share of a node's features, and splits the node if that is all.

    A long search is cut into `n_turns` launches, which take a grid's worth of tasks in turn.
    """
    task = narrow(turn * n_blocks() + block_in_grid())
    while task < count_positions(work, are_large) * _count_shares(work, search, are_large):
        n_shares = _count_shares(work, search, are_large)
        position, share = divide(task, n_shares)
        index = find_node(work, are_large, position)
        if index != NONE:
            index = narrow(index)
            pool_position = precomputed(np.int32(work.pool_positions[position] if are_large else NONE))
            first, stop = deal_lots(search, share, n_shares)
            places = Share(narrow(first), narrow(stop), int64(pool_position))
            best = at(work.candidates, narrow(task if n_shares > 1 else block_in_grid()))
            search_node(work, search, search.targets, room, rows_of(work, index), at(work.nodes, index), places, best)
            if thread_in_block() == 0 and _count_shares(work, search, are_large) == 1:
                index = find_node(work, are_large, narrow(task))  # found again to free a register during the search
                _take_split(work, search, index, at(work.candidates, narrow(block_in_grid())))
        task = narrow(task + n_turns * n_blocks())


@kernel(max_threads=MAX_TEAM_THREADS, max_registers=168)
def search_nodes(work: Batch, search: ImpuritySearch, are_large: int, turn: int, n_turns: int) -> None:
    _search_nodes(work, search, room_of(search, narrow(block_in_grid())), are_large, turn, n_turns)


@kernel(max_threads=MAX_TEAM_THREADS, max_registers=128)
def search_nodes_in_shared_memory(work: Batch, search: ImpuritySearch, are_large: int, turn: int, n_turns: int) -> None:
    """Do what `search_nodes` does, with the team's room in shared memory after its TEAM_SHARED_BYTES."""
    if turn * n_blocks() + block_in_grid() >= count_positions(work, are_large) * _count_shares(work, search, are_large):
        return
    clear_shared_words((TEAM_SHARED_BYTES + 8 * search.room_size) >> 2)
    cuda.syncthreads()
    _search_nodes(
        work,
        search,
        room_at(search, advance(shared_memory(np.int64), TEAM_SHARED_BYTES // 8)),
        are_large,
        turn,
        n_turns,
    )


@kernel()
def choose_node_splits(work: Batch, search: ImpuritySearch, are_large: int) -> None:
    """Split each node that was searched in several shares, with a thread for each, and clear the pool."""
    n_shares = _count_shares(work, search, are_large)
    position = thread_in_grid()
    while n_shares > 1 and position < count_positions(work, are_large):
        index = find_node(work, are_large, position)
        if index != NONE:
            _take_split(work, search, index, choose_candidate(advance(work.candidates, position * n_shares), n_shares))
        position = next_in_grid(position)
    cell = thread_in_grid()
    while are_large and cell < count_listed(work.spread) * bound_drawn_features(search) * _count_cells(search):
        search.pool[cell] = 0
        cell = next_in_grid(cell)


@kernel(max_threads=MAX_TEAM_THREADS)
def find_surrogates(work: Batch, search: ImpuritySearch, are_large: int) -> None:
    """Find the surrogates of each node that was split, with a block for each node."""
    room = room_of(search, block_in_grid())
    position = block_in_grid()
    while position < count_positions(work, are_large):
        index = find_node(work, are_large, position)
        if index != NONE and at(work.nodes, index).left_child != NONE:
            node = at(work.nodes, index)
            ranked = ranked_splits_of(search, int64(node.detail))
            route_by_surrogates(work, search, room, rows_of(work, index), node, ranked)
        position += n_blocks()
