"""Histograms of a sparse table. A row adds only to the bins that it lists; the zero bins get what is left over."""

from gpuboost.backends.cuda.arguments import WARP, Scratch
from gpuboost.formulas.boosting.fixed_point import entry_row, search_steps
from gpuboost.formulas.layouts.records import GRADIENT, HESSIAN, N_CHANNELS, NONE, WEIGHT
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_families, family_members
from gpuboost.formulas.runtime.pointers import advance, at, atomic_add, int64
from kernels.parts import Stretch, for_component, next_stretch, pooled_sums
from kernels.threads import (
    block_in_grid,
    block_size,
    grid_size,
    lane_in_warp,
    thread_in_block,
    thread_in_grid,
    warp_sum,
)
from kernels.toolchain import device, kernel
from kernels.wide_histograms import add_to_bin


@device
def _add_listed_rows(work: Workspace, scratch: Scratch, stretch: Stretch) -> None:
    """Add a stretch's rows to the pool, with a thread for each. Cells are scattered, so atomics seldom collide."""
    index = thread_in_block()
    total_gradient = 0
    total_hessian = 0
    n_counted = 0
    while index < stretch.n_rows:
        entry = stretch.entries[index]
        gradient, hessian = search_steps(work, stretch.tree, stretch.component, entry)
        total_gradient, total_hessian = total_gradient + gradient, total_hessian + hessian
        n_counted += min(hessian, 1)
        for place in range(scratch.row_starts[entry_row(entry)], scratch.row_starts[entry_row(entry) + 1]):
            feature = int64(scratch.listed_features[place])
            if work.choice.places[feature] != NONE:
                n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
                sums = pooled_sums(work, scratch, stretch.histogram, feature)
                add_to_bin(work, sums, n_bins, int64(scratch.listed_bins[place]), gradient, hessian)
        index += block_size()
    total_gradient, total_hessian, n_counted = warp_sum(total_gradient), warp_sum(total_hessian), warp_sum(n_counted)
    if lane_in_warp() == 0:
        totals = advance(scratch.pool_totals, N_CHANNELS * stretch.histogram)
        atomic_add(totals, GRADIENT, total_gradient)
        atomic_add(totals, HESSIAN, total_hessian)
        atomic_add(totals, WEIGHT, n_counted)


@kernel(max_threads=1024)
def sparse_histograms(work: Workspace, scratch: Scratch) -> None:
    cursor = scratch.part_starts[block_in_grid()]
    while cursor < scratch.part_starts[block_in_grid() + 1]:
        stretch, _, cursor = next_stretch(work, scratch, cursor)
        for component in range(work.sizes.leaf_width):
            _add_listed_rows(work, scratch, for_component(stretch, component, work.sizes.leaf_width))


@device
def _fill_zero_bin(work: Workspace, scratch: Scratch, histogram: int, feature: int) -> None:
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    zero_bin = work.columns.lists.zero_bins[feature]
    for channel in range(work.sizes.n_channels):
        sums = advance(pooled_sums(work, scratch, histogram, feature), channel * n_bins)
        listed = 0
        bin_index = lane_in_warp()
        while bin_index < n_bins:
            listed += 0 if bin_index == zero_bin else sums[bin_index]
            bin_index += WARP
        listed = warp_sum(listed)
        if lane_in_warp() == 0:
            sums[zero_bin] = scratch.pool_totals[N_CHANNELS * histogram + channel] - listed


@kernel()
def fill_zero_bins(work: Workspace, scratch: Scratch) -> None:
    """Set each built node's zero bins to its totals minus the other bins. A warp takes a feature."""
    progress = at(work.progress, 0)
    width = work.sizes.leaf_width
    for family in range(count_families(progress)):
        slot = at(work.nodes, family_members(work, progress.level_start, family)[0]).slot
        place = thread_in_grid() >> 5
        while slot != NONE and place < work.choice.n_tree_features:
            for component in range(width):
                _fill_zero_bin(work, scratch, slot * width + component, int64(work.choice.features[place]))
            place += grid_size() >> 5
