"""Finding each row's leaf and summing the leaves, in the order of the rows, so that all memory is read in runs.

It serves tables of a few tiles. A warp copies the tiles of 32 rows into shared memory, and each thread walks its row
down every tree of the batch. The words of shared memory are:

    forks   [node]                    a split in 32 bits, or 0 for a leaf
    sums    [channel][low, high][node]   a leaf's int64 sums, in halves
    bins    [warp][word][row]         a warp's tiles, with each row on a bank of its own
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import TILE_WORDS, WALK_THREADS, WALK_WORDS_PER_NODE, WARP, Scratch
from gpuboost.formulas.boosting.fixed_point import derivatives_of, hessian_steps, is_drawn
from gpuboost.formulas.layouts.records import (
    GRADIENT,
    HESSIAN,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_UNSEEN,
    N_CHANNELS,
    NONE,
    WEIGHT,
    has_category,
)
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.floats import round_to_int
from gpuboost.formulas.runtime.pointers import Record, Uint32s, advance, at, atomic_add, field_pointer, int64, retype
from gpuboost.formulas.runtime.randomness import random_bits
from kernels.access import add_to_halves, join_halves, load_vector
from kernels.threads import block_size, lane_in_warp, next_in_grid, shared_memory, thread_in_block, thread_in_grid
from kernels.tiles import row_of_tile
from kernels.toolchain import device, kernel

# A fork's bits: its last bin on the left, its feature's place in the tiles, three flags, and its left child.
_PLACE_SHIFT, _CHILD_SHIFT = 8, 18
_MISSING_LEFT_FLAG, _MISSING_UNSEEN_FLAG, _CATEGORICAL_FLAG = 1 << 15, 1 << 16, 1 << 17


@device
def mark_skipped(leaf: int) -> int:
    """Return what `leaf_of_row` holds for an undrawn row in this leaf. It is below NONE, and is its own inverse."""
    return NONE - 1 - leaf


@device
def _pack_fork(work: Workspace, node: Record) -> int:
    if node.left_child == NONE:
        return 0
    fork = node.left_child << _CHILD_SHIFT | work.choice.places[node.feature] << _PLACE_SHIFT
    if work.is_categorical[node.feature]:
        return fork | _CATEGORICAL_FLAG
    fork |= _MISSING_LEFT_FLAG if node.missing_side == MISSING_LEFT else 0
    return fork | node.bin | (_MISSING_UNSEEN_FLAG if node.missing_side == MISSING_UNSEEN else 0)


@device
def _low_halves(scratch: Scratch, channel: int) -> Uint32s:
    """Return a pointer to the low halves of a channel's sums, which the high halves follow."""
    return advance(shared_memory(np.uint32), (1 + 2 * channel) * scratch.max_walked_nodes)


@device
def _warp_bins(scratch: Scratch) -> Uint32s:
    first = WALK_WORDS_PER_NODE * scratch.max_walked_nodes
    return advance(shared_memory(np.uint32), first + (thread_in_block() >> 5) * scratch.n_tiles * TILE_WORDS * WARP)


@device
def _stage_tiles(work: Workspace, scratch: Scratch, first_row: int) -> None:
    """Copy 32 rows' tiles to shared memory, with two threads for each row. Rows past the end repeat the last."""
    n_rows = work.sizes.n_rows
    row = lane_in_warp() >> 1
    first_word = 4 * (lane_in_warp() & 1)
    upper_row, lower_row = min(first_row + row, n_rows - 1), min(first_row + row + WARP // 2, n_rows - 1)
    for tile in range(scratch.n_tiles):
        upper = load_vector(advance(row_of_tile(scratch, tile, upper_row), first_word), 4)
        lower = load_vector(advance(row_of_tile(scratch, tile, lower_row), first_word), 4)
        staged = advance(_warp_bins(scratch), (tile * TILE_WORDS + first_word) * WARP + row)
        for word in range(4):
            staged[word * WARP], staged[word * WARP + WARP // 2] = upper[word], lower[word]


@device
def _find_leaf(work: Workspace, scratch: Scratch, root: int) -> tuple[int, bool]:
    """Return the row's leaf, and whether it met a bin that its node never saw, whose side is chosen only later."""
    forks = shared_memory(np.uint32)
    bins = retype(advance(_warp_bins(scratch), lane_in_warp()), np.uint8)
    index = root
    fork = int64(forks[root])
    met_unseen = False
    while fork:
        place = (fork >> _PLACE_SHIFT) & 0x7F
        bin_index = int64(bins[(place >> 2) * 4 * WARP + (place & 3)])
        goes_left = bin_index <= fork & 0xFF
        if fork & _CATEGORICAL_FLAG:
            goes_left = has_category(field_pointer(at(work.nodes, index), "left_categories"), bin_index) != 0
            met_unseen |= has_category(field_pointer(at(work.nodes, index), "seen_categories"), bin_index) == 0
        elif bin_index == MISSING_BIN:
            goes_left = fork & _MISSING_LEFT_FLAG != 0
            met_unseen |= fork & _MISSING_UNSEEN_FLAG != 0
        index = (fork >> _CHILD_SHIFT) + (0 if goes_left else 1)
        fork = int64(forks[index])
    return index, met_unseen


@device
def _add_row(work: Workspace, scratch: Scratch, tree: int, row: int) -> None:
    order, scales = at(work.order, 0), at(work.trees, tree)
    output = order.first_output + tree
    gradient, hessian = load_vector(advance(derivatives_of(work, output), 2 * row), 2)
    weight = np.float64(work.loss.weights[row]) if work.loss.has_weights else 1.0
    leaf, met_unseen = _find_leaf(work, scratch, tree)
    if work.sampling.skips_rows and not is_drawn(work, output, random_bits(order.sampling_key, output), row):
        work.leaf_of_row[tree * work.sizes.n_rows + row] = NONE if met_unseen else mark_skipped(leaf)
        return
    high = scratch.max_walked_nodes + leaf
    add_to_halves(_low_halves(scratch, GRADIENT), leaf, high, round_to_int(gradient * scales.leaf_gradient_scale))
    add_to_halves(_low_halves(scratch, HESSIAN), leaf, high, hessian_steps(hessian, scales.leaf_hessian_scale))
    add_to_halves(_low_halves(scratch, WEIGHT), leaf, high, round_to_int(weight * scales.leaf_weight_scale))
    work.leaf_of_row[tree * work.sizes.n_rows + row] = leaf


@kernel(max_threads=WALK_THREADS, max_registers=48)
def walk_to_leaves(work: Workspace, scratch: Scratch) -> None:
    """Find and sum the leaves. A batch with too many nodes for shared memory is left to `sum_leaves`."""
    progress = at(work.progress, 0)
    if progress.n_nodes > scratch.max_walked_nodes:
        return
    index = thread_in_block()
    while index < progress.n_nodes:
        shared_memory(np.uint32)[index] = _pack_fork(work, at(work.nodes, index))
        for word in range(1, WALK_WORDS_PER_NODE):
            shared_memory(np.uint32)[word * scratch.max_walked_nodes + index] = 0
        index += block_size()
    cuda.syncthreads()

    row = thread_in_grid()
    while row - lane_in_warp() < work.sizes.n_rows:
        _stage_tiles(work, scratch, row - lane_in_warp())
        cuda.syncwarp()
        for tree in range(progress.n_trees if row < work.sizes.n_rows else 0):
            _add_row(work, scratch, tree, row)
        cuda.syncwarp()
        row = next_in_grid(row)

    cuda.syncthreads()
    index = thread_in_block()
    while index < progress.n_nodes:
        for channel in range(N_CHANNELS):
            total = join_halves(_low_halves(scratch, channel), index, scratch.max_walked_nodes + index)
            if total:
                atomic_add(field_pointer(at(work.nodes, index), "sums"), channel, total)
        index += block_size()
