"""Summing the leaves at full precision, node by node, for the batches that `walked_leaves.py` does not take."""

import numpy as np

from gpuboost.backends.cuda.arguments import ROWS_PER_THREAD, WARP, Scratch
from gpuboost.formulas.boosting.fixed_point import derivatives_of, entry_row, exact_steps
from gpuboost.formulas.layouts.records import GRADIENT, HESSIAN, NONE, WEIGHT
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.floats import round_to_int
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, atomic_add, field_pointer
from kernels.levels import find_owner
from kernels.partition import bin_of_entry, goes_left, read_router, warp_entries
from kernels.threads import block_in_grid, lane_in_warp, n_blocks, warp_sum
from kernels.toolchain import device, kernel


@device
def _add_to_leaf(leaf: Record, sums: tuple[int, int, int]) -> None:
    gradient, hessian, weight = warp_sum(sums[GRADIENT]), warp_sum(sums[HESSIAN]), warp_sum(sums[WEIGHT])
    if lane_in_warp() == 0:
        atomic_add(field_pointer(leaf, "sums"), GRADIENT, gradient)
        atomic_add(field_pointer(leaf, "sums"), HESSIAN, hessian)
        atomic_add(field_pointer(leaf, "sums"), WEIGHT, weight)


@device
def _sum_components(work: Workspace, entries: Int64s, count: int, right_steps: int, side: int, leaf: int) -> None:
    for component in range(work.sizes.leaf_width):
        scales = at(work.trees, component)
        derivatives = derivatives_of(work, component)
        gradient = 0
        hessian = 0
        for step in range(ROWS_PER_THREAD):
            if step * WARP + lane_in_warp() < count and (right_steps >> step) & 1 == side:
                row = entry_row(entries[step * WARP + lane_in_warp()])
                steps = exact_steps(derivatives, row, scales.leaf_gradient_scale, scales.leaf_hessian_scale)
                gradient, hessian = gradient + steps[GRADIENT], hessian + steps[HESSIAN]
        gradient, hessian = warp_sum(gradient), warp_sum(hessian)
        if lane_in_warp() == 0:
            sums = advance(work.vector_sums, 2 * (leaf * work.sizes.leaf_width + component))
            atomic_add(sums, GRADIENT, gradient)
            atomic_add(sums, HESSIAN, hessian)


@device
def _sum_chunk(work: Workspace, scratch: Scratch, index: int, chunk: int, has_bytes: bool, has_vectors: bool) -> None:
    entries, count = warp_entries(work, scratch, index, chunk)
    if count == 0:
        return
    node, scales = at(work.nodes, index), at(work.trees, at(work.nodes, index).tree)
    gradient_scale, hessian_scale = scales.leaf_gradient_scale, scales.leaf_hessian_scale
    derivatives = derivatives_of(work, at(work.progress, 0).first_output + node.tree)
    leaf_of_row = advance(work.leaf_of_row, node.tree * work.sizes.n_rows)
    is_split = node.left_child != NONE
    first_leaf = node.left_child if is_split else index

    # All sides are found before anything is stored, so that their loads can be in flight together.
    right_steps = 0
    if is_split:
        router = read_router(work, node, has_bytes)
        for step in range(ROWS_PER_THREAD):
            entry = entries[min(step * WARP + lane_in_warp(), count - 1)]
            right_steps |= (0 if goes_left(router, bin_of_entry(work, router, entry)) else 1) << step
    left, right = (0, 0, 0), (0, 0, 0)
    for step in range(ROWS_PER_THREAD):
        if step * WARP + lane_in_warp() < count:
            row = entry_row(entries[step * WARP + lane_in_warp()])
            side = (right_steps >> step) & 1
            gradient, hessian = exact_steps(derivatives, row, gradient_scale, hessian_scale)
            row_weight = np.float64(work.loss.weights[row]) if work.loss.has_weights else 1.0
            weight = round_to_int(row_weight * scales.leaf_weight_scale)
            leaf_of_row[row] = first_leaf + side
            if side:
                right = (right[0] + gradient, right[1] + hessian, right[2] + weight)
            else:
                left = (left[0] + gradient, left[1] + hessian, left[2] + weight)
    _add_to_leaf(at(work.nodes, first_leaf), left)
    if is_split:
        _add_to_leaf(at(work.nodes, first_leaf + 1), right)
    if has_vectors:
        for side in range(2 if is_split else 1):
            _sum_components(work, entries, count, right_steps, side, first_leaf + side)


@device
def _sum_leaves(work: Workspace, scratch: Scratch, has_bytes: bool, has_vectors: bool) -> None:
    """Sum the leaves. A block takes a chunk of the rows of a leaf, or of a last split, which is never partitioned."""
    n_nodes = at(work.progress, 0).level_stop
    chunk = block_in_grid()
    if at(work.progress, 0).n_nodes <= scratch.max_walked_nodes:
        return
    while chunk < scratch.chunk_offsets[n_nodes]:
        index = find_owner(scratch.chunk_offsets, n_nodes, chunk)
        _sum_chunk(work, scratch, index, chunk - scratch.chunk_offsets[index], has_bytes, has_vectors)
        chunk += n_blocks()


@kernel(max_threads=512, max_registers=64)
def sum_leaves(work: Workspace, scratch: Scratch) -> None:
    _sum_leaves(work, scratch, True, False)


@kernel(max_threads=512, max_registers=128)
def sum_any_leaves(work: Workspace, scratch: Scratch) -> None:
    """Do what `sum_leaves` does, but also for wide or sparse bins and for vector leaves."""
    _sum_leaves(work, scratch, False, work.sizes.leaf_width > 1)
