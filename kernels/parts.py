"""Dealing a level's histograms to the blocks that build them, and clearing the sums that blocks will add to.

The rows of all nodes to be built are laid end to end, once for each tile, and cut into equal parts, one for each block.
A cursor is a place in that sequence, with its tile from bit 32 up and its position among the level's rows below. A
block that has all of a node's rows for a tile overwrites the node's sums. Only a node that is divided between parts
needs its sums cleared first, and added atomically.
"""

from typing import NamedTuple

from gpuboost.backends.cuda.arguments import TILE_WIDTH, Scratch
from gpuboost.formulas.layouts.records import N_CHANNELS, NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_families, family_members
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, int64
from kernels.levels import find_owner
from kernels.threads import (
    block_in_grid,
    block_size,
    n_blocks,
    narrow,
    next_in_grid,
    thread_in_block,
    thread_in_grid,
)
from kernels.toolchain import device, kernel


class Stretch(NamedTuple):
    """The rows of one node that a block adds up between two flushes."""

    tree: int
    component: int
    histogram: int  # its number in the pool, where a slot has one for each component
    entries: Int64s
    n_rows: int


@device
def pooled_sums(work: Workspace, scratch: Scratch, histogram: int, feature: int) -> Int64s:
    return advance(scratch.pool, histogram * scratch.histogram_size + scratch.pool_offsets[feature])


@device
def for_component(first: Stretch, component: int, width: int) -> Stretch:
    return Stretch(first.tree, component, first.histogram * width + component, first.entries, first.n_rows)


@device
def _position_of(cursor: int) -> int:
    return cursor & 0xFFFFFFFF


@device
def _built_node(work: Workspace, family: int) -> Record:
    return at(work.nodes, family_members(work, at(work.progress, 0).level_start, family)[0])


@device
def next_stretch(work: Workspace, scratch: Scratch, cursor: int) -> tuple[Stretch, bool, int]:
    """Return the stretch at the cursor, whether it starts a node that this block has to itself, and the next cursor.

    Each node's rows are followed by an allowance for the cost of its flush. A stretch within that has no rows.
    """
    progress = at(work.progress, 0)
    position = _position_of(cursor)
    stop = scratch.part_starts[narrow(block_in_grid()) + 1]
    n_families = count_families(progress)
    family = find_owner(scratch.row_offsets, n_families, position)
    index = family_members(work, progress.level_start, family)[0]
    node = at(work.nodes, index)
    n_skipped = position - scratch.row_offsets[family]
    length = min(min(stop - cursor, scratch.row_offsets[family + 1] - position), work.sizes.flush_rows)
    entries = advance(work.entries, scratch.starts[index] + n_skipped)
    stretch = Stretch(int64(node.tree), 0, int64(node.slot), entries, min(length, node.n_rows - n_skipped))
    ends_tile = position + length == scratch.row_offsets[n_families]
    after = cursor - position + (1 << 32) if ends_tile else cursor + length
    return stretch, n_skipped == 0 and node.n_rows <= stop - cursor, after


@device
def _part_start(work: Workspace, scratch: Scratch, part: int) -> int:
    tile_rows = scratch.row_offsets[count_families(at(work.progress, 0))]
    if tile_rows == 0:
        return 0
    total = tile_rows * scratch.n_tiles
    start = min(part * max(total // scratch.n_parts + 1, scratch.min_part_rows), total)
    return (start // tile_rows) << 32 | start % tile_rows


@device
def _clear_tile(work: Workspace, scratch: Scratch, histogram: int, tile: int) -> None:
    """Clear one tile's sums in a histogram. A tile's features are neighbours in the pool."""
    first = int64(work.choice.features[tile * TILE_WIDTH])
    last = int64(work.choice.features[min((tile + 1) * TILE_WIDTH, work.choice.n_tree_features) - 1])
    n_cells = scratch.pool_offsets[last] - scratch.pool_offsets[first]
    n_cells += work.sizes.n_channels * (work.bin_offsets[last + 1] - work.bin_offsets[last])
    sums = pooled_sums(work, scratch, histogram, first)
    cell = thread_in_block()
    while cell < n_cells:
        sums[cell] = 0
        cell += block_size()


@kernel(max_threads=512)
def plan_parts(work: Workspace, scratch: Scratch) -> None:
    """Find where each part ends, with a block for each. The first part to end inside a node clears that node's sums."""
    start = _part_start(work, scratch, block_in_grid())
    stop = _part_start(work, scratch, block_in_grid() + 1)
    if thread_in_block() == 0:
        scratch.part_starts[block_in_grid() + 1] = stop
    if start == stop or _position_of(stop) == 0:
        return
    family = find_owner(scratch.row_offsets, count_families(at(work.progress, 0)), _position_of(stop))
    node = _built_node(work, family)
    n_before = _position_of(stop) - scratch.row_offsets[family]
    if 0 < n_before < node.n_rows and start <= stop - n_before:
        for component in range(work.sizes.leaf_width):
            _clear_tile(work, scratch, node.slot * work.sizes.leaf_width + component, stop >> 32)


@kernel()
def plan_cleared_parts(work: Workspace, scratch: Scratch) -> None:
    """Find the parts, and clear the slot of every node to be built, as wide and sparse bins only add to sums."""
    part = thread_in_grid()
    while part < scratch.n_parts:
        scratch.part_starts[part + 1] = _part_start(work, scratch, part + 1)
        part = next_in_grid(part)
    width = work.sizes.leaf_width
    n_families = count_families(at(work.progress, 0))
    n_pieces = n_blocks() // max(n_families, 1) + 1  # cut slots up, so that a narrow level fills the grid
    for task in range(block_in_grid(), n_families * n_pieces, n_blocks()):
        slot = _built_node(work, task // n_pieces).slot
        first = task % n_pieces * block_size() + thread_in_block()
        if slot == NONE:
            continue
        for cell in range(first, width * scratch.histogram_size, n_pieces * block_size()):
            scratch.pool[slot * width * scratch.histogram_size + cell] = 0
        for cell in range(first, width * N_CHANNELS if work.columns.lists.are_used else 0, n_pieces * block_size()):
            scratch.pool_totals[slot * width * N_CHANNELS + cell] = 0
