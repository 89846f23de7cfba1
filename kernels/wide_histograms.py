"""Histograms of uint16 bins. Each feature is a tile of its own, and a thread takes a row.

Shared memory holds two planes of digits as [bin]. A feature with more bins than that, and a stretch with fewer rows
than bins, are summed straight into the pool.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import PLANE_CELLS, Scratch
from gpuboost.formulas.boosting.fixed_point import entry_row, search_steps
from gpuboost.formulas.layouts.columns import bin_of_row
from gpuboost.formulas.layouts.records import GRADIENT, HESSIAN, N_CHANNELS, WEIGHT
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.pointers import Int64s, advance, at, atomic_add, int64, retype
from kernels.digits import count_planes, digit_of, plane_meaning, widen_total
from kernels.parts import Stretch, for_component, next_stretch, pooled_sums
from kernels.threads import block_in_grid, block_size, clear_shared_words, shared_memory, thread_in_block
from kernels.toolchain import device, kernel


@device
def add_to_bin(work: Workspace, sums: Int64s, n_bins: int, bin_index: int, gradient: int, hessian: int) -> None:
    atomic_add(sums, GRADIENT * n_bins + bin_index, gradient)
    atomic_add(sums, HESSIAN * n_bins + bin_index, hessian)
    if work.sizes.n_channels == N_CHANNELS and hessian > 0:
        atomic_add(sums, WEIGHT * n_bins + bin_index, 1)


@device
def add_rows_globally(work: Workspace, stretch: Stretch, feature: int, sums: Int64s, first: int, step: int) -> None:
    """Add rows straight to global memory, for bins too many for shared memory and for nodes too small to gain by it."""
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    index = first
    while index < stretch.n_rows:
        entry = stretch.entries[index]
        gradient, hessian = search_steps(work, stretch.tree, stretch.component, entry)
        add_to_bin(work, sums, n_bins, bin_of_row(work.columns, feature, entry_row(entry)), gradient, hessian)
        index += step


@device
def _add_two_planes(work: Workspace, stretch: Stretch, feature: int, first_plane: int) -> None:
    is_fine = at(work.trees, stretch.tree).is_fine
    cells = shared_memory(np.int32)
    index = thread_in_block()
    bins = advance(retype(work.columns.bins, np.uint16), feature * work.sizes.n_rows)
    while index < stretch.n_rows:
        entry = stretch.entries[index]
        bin_index = int64(bins[entry_row(entry)])
        gradient, hessian = search_steps(work, stretch.tree, stretch.component, entry)
        atomic_add(cells, bin_index, digit_of(is_fine, first_plane, gradient, hessian))
        atomic_add(cells, PLANE_CELLS + bin_index, digit_of(is_fine, first_plane + 1, gradient, hessian))
        index += block_size()


@device
def _flush_two_planes(work: Workspace, sums: Int64s, n_bins: int, is_fine: int, first_plane: int) -> None:
    for plane in range(first_plane, first_plane + 2):
        channel, shift = plane_meaning(is_fine, plane)
        cells = advance(shared_memory(np.int32), (plane - first_plane) * PLANE_CELLS)
        bin_index = thread_in_block()
        while bin_index < n_bins:
            total = widen_total(plane, cells[bin_index])
            cells[bin_index] = 0
            if total and plane < count_planes(work, is_fine):
                atomic_add(sums, channel * n_bins + bin_index, total << shift)
            bin_index += block_size()


@device
def _add_stretch(work: Workspace, scratch: Scratch, stretch: Stretch, feature: int) -> None:
    sums = pooled_sums(work, scratch, stretch.histogram, feature)
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    is_fine = at(work.trees, stretch.tree).is_fine
    if n_bins > min(PLANE_CELLS, stretch.n_rows):
        add_rows_globally(work, stretch, feature, sums, thread_in_block(), block_size())
        return
    for first_plane in range(0, count_planes(work, is_fine), 2):
        cuda.syncthreads()
        _add_two_planes(work, stretch, feature, first_plane)
        cuda.syncthreads()
        _flush_two_planes(work, sums, n_bins, is_fine, first_plane)


@kernel(max_threads=1024, max_registers=64)
def wide_histograms(work: Workspace, scratch: Scratch) -> None:
    cursor = scratch.part_starts[block_in_grid()]
    clear_shared_words(2 * PLANE_CELLS)
    while cursor < scratch.part_starts[block_in_grid() + 1]:
        feature = int64(work.choice.features[cursor >> 32])
        stretch, _, cursor = next_stretch(work, scratch, cursor)
        for component in range(work.sizes.leaf_width):
            _add_stretch(work, scratch, for_component(stretch, component, work.sizes.leaf_width), feature)
