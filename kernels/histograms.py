"""Histograms of a whole level in one launch.

A block takes one of the parts of `parts.py`. It sums the digits of a stretch of rows into planes in shared memory,
for a tile of 32 features, and then flushes them to the int64 pool.

A plane is [bin][feature], so a cell's bank is its feature. Eight lanes share a row, four bins each, and the four
rows of a warp start at different bytes: at every step the 32 lanes meet 32 different banks.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import MAX_VECTOR_THREADS, PLANE_CELLS, TILE_WIDTH, TILE_WORDS, WARP, Scratch
from gpuboost.formulas.boosting.fixed_point import search_steps
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.pointers import Int32s, advance, at, atomic_add, int64, retype
from kernels.digits import count_planes, digit_of, opens_channel, plane_meaning, widen_total
from kernels.parts import Stretch, for_component, next_stretch, pooled_sums
from kernels.strides import offset_of_row
from kernels.threads import (
    block_in_grid,
    block_size,
    clear_shared_words,
    from_lane,
    narrow,
    pick_byte,
    precomputed,
    shared_memory,
    thread_in_block,
)
from kernels.toolchain import device, kernel

_ROWS_PER_STEP = WARP // TILE_WORDS
_N_STEPS = WARP // _ROWS_PER_STEP


@device
def _add_rows(
    work: Workspace, scratch: Scratch, stretch: Stretch, tile: int, first_plane: int, has_third: bool
) -> None:
    """Add a stretch's rows to the planes. A warp takes 32 rows, and loads all their bins first to hide the wait.

    Nothing is skipped, as a test would cost more than it saves. Lanes past the end add zeros for row 0, and the cells
    of features past the last are never read.
    """
    lane = precomputed(np.int32(thread_in_block())) & (WARP - 1)
    is_fine = at(work.trees, stretch.tree).is_fine
    word, row_in_step = lane & (TILE_WORDS - 1), lane >> 3
    tile_stride = work.sizes.n_rows * TILE_WIDTH if has_third else scratch.tile_stride
    row_0_word = advance(retype(scratch.tiles, np.uint8), precomputed(tile * tile_stride + 4 * word))
    is_plain = not (is_fine or has_third or first_plane or stretch.component)
    words = cuda.local.array(_N_STEPS, np.uint32)
    column_offsets = cuda.local.array(4, np.int32)
    for turn in range(4):
        column_offsets[turn] = precomputed(np.int32(4 * (4 * word + ((turn + row_in_step) & 3))))
    first, count = np.int32(thread_in_block() - lane), np.int32(stretch.n_rows)
    while first < count:
        has_row = np.int32(first + lane) < count
        entry = stretch.entries[first + lane] if has_row else 0
        digit_pair, third_digit = np.int32(entry >> 32), np.int32(0)
        if has_row and not is_plain:
            gradient, hessian = search_steps(work, stretch.tree, stretch.component, entry)
            high_digit = digit_of(is_fine, first_plane + 1, gradient, hessian)
            digit_pair = np.int32(high_digit << 16 | digit_of(is_fine, first_plane, gradient, hessian))
            third_digit = np.int32(digit_of(is_fine, first_plane + 2, gradient, hessian))
        for step in range(_N_STEPS):
            row = np.uint32(from_lane(np.int32(entry), step * _ROWS_PER_STEP + row_in_step))
            row_offset = int64(row) * TILE_WIDTH if has_third else offset_of_row(row, scratch.tile_row_stride)
            words[step] = retype(advance(row_0_word, row_offset), np.uint32)[0]
        for step in range(_N_STEPS):
            source = step * _ROWS_PER_STEP + row_in_step
            pair = from_lane(digit_pair, source)
            third = from_lane(third_digit, source) if has_third else np.int32(0)
            for turn in range(4):
                offset = pick_byte(words[step], (turn + row_in_step) & 3) * (4 * TILE_WIDTH) + column_offsets[turn]
                cell = retype(advance(shared_memory(np.uint8), offset), np.int32)
                atomic_add(cell, 0, pair & 0xFFFF)
                atomic_add(cell, PLANE_CELLS, pair >> 16)
                if has_third:
                    atomic_add(cell, 2 * PLANE_CELLS, third)
        first = np.int32(first + block_size())


@device
def _flush(
    work: Workspace, scratch: Scratch, stretch: Stretch, tile: int, plane: int, cells: Int32s, owns: bool
) -> None:
    """Move one plane into the pool, and clear it.

    Four neighbouring threads take four neighbouring bins, which fills a sector of global memory. A block that `owns`
    the sums overwrites them with the first plane of each channel.
    """
    thread = narrow(thread_in_block())  # stops the compiler holding what follows in registers during the row loop
    column = (thread >> 2) & (TILE_WIDTH - 1)
    if tile * TILE_WIDTH + column >= work.choice.n_tree_features:
        return
    feature = int64(work.choice.features[tile * TILE_WIDTH + column])
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    is_fine = at(work.trees, stretch.tree).is_fine
    channel, shift = plane_meaning(is_fine, plane)
    is_used = plane < count_planes(work, is_fine)
    overwrites = is_used and owns and opens_channel(is_fine, plane)
    sums = advance(pooled_sums(work, scratch, stretch.histogram, feature), channel * n_bins)
    bin_index = (thread >> 7) * 4 + (thread & 3)
    while bin_index < n_bins:
        total = widen_total(plane, cells[bin_index * TILE_WIDTH + column])
        if total:
            cells[bin_index * TILE_WIDTH + column] = 0
        if overwrites:
            sums[bin_index] = total << shift
        elif total and is_used:
            atomic_add(sums, bin_index, total << shift)
        bin_index += block_size() >> 5


@device
def _build(work: Workspace, scratch: Scratch, has_third: bool, width: int) -> None:
    """Build the histograms of this block's part. The block's size must be a multiple of 128."""
    n_shared_planes = 3 if has_third else 2
    cursor = scratch.part_starts[block_in_grid()]
    if cursor < scratch.part_starts[block_in_grid() + 1]:
        clear_shared_words(n_shared_planes * PLANE_CELLS)
    while cursor < scratch.part_starts[narrow(block_in_grid()) + 1]:
        tile = narrow(cursor >> 32)
        stretch, owns, cursor = next_stretch(work, scratch, cursor)
        n_planes = count_planes(work, at(work.trees, stretch.tree).is_fine)
        for component in range(width):
            own = for_component(stretch, component, width)
            first_plane = 0
            while first_plane < n_planes and (owns or stretch.n_rows > 0):
                cuda.syncthreads()
                _add_rows(work, scratch, own, tile, first_plane, has_third)
                cuda.syncthreads()
                for position in range(n_shared_planes):
                    cells = advance(shared_memory(np.int32), position * PLANE_CELLS)
                    _flush(work, scratch, own, tile, first_plane + position, cells, owns)
                first_plane += n_shared_planes


@kernel(max_threads=1024, max_registers=64)
def histograms(work: Workspace, scratch: Scratch) -> None:
    """Build histograms with two planes a pass. A coarse tree needs only one pass, unless it counts rows."""
    _build(work, scratch, False, 1)


@kernel(max_threads=1024, max_registers=64)
def three_plane_histograms(work: Workspace, scratch: Scratch) -> None:
    """Build histograms with three planes a pass. With no register for strides, it needs [tile][row][feature]."""
    _build(work, scratch, True, 1)


@kernel(max_threads=MAX_VECTOR_THREADS)
def vector_histograms(work: Workspace, scratch: Scratch) -> None:
    _build(work, scratch, False, work.sizes.leaf_width)
