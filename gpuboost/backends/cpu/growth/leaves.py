"""Summing the leaves at full precision, and adding their values to the scores. Each task is one shard."""

import numpy as np

from gpuboost.backends.cpu.growth.partition import BLOCK, mark_left_rows
from gpuboost.backends.cpu.growth.scratch import Scratch, range_of, shard_bounds
from gpuboost.backends.cpu.routes import BLOCK as _ROUTE_BLOCK
from gpuboost.backends.cpu.routes import Leaves, add_route_values
from gpuboost.backends.cpu.runtime.intrinsics import scalar, stack_array
from gpuboost.backends.cpu.runtime.vectors import add_pair, load
from gpuboost.formulas.boosting.fixed_point import derivatives_of, entry_row, exact_steps
from gpuboost.formulas.layouts.records import GRADIENT, HESSIAN, N_CHANNELS, NONE, WEIGHT
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import holds_final_rows
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.floats import round_to_int
from gpuboost.formulas.runtime.pointers import Int64s, advance, at, atomic_add, field_pointer, int64

_BLOCK_PAIRS = 2 * BLOCK


@inlined
def _sums_of_thread(scratch: Scratch, thread: int) -> Int64s:
    return advance(scratch.leaf_sums, (thread * (1 + scratch.max_nodes) + 1) * N_CHANNELS)


@inlined
def _label_rows(work: Workspace, scratch: Scratch, shard: int, index: int) -> None:
    node = at(work.nodes, index)
    bounds = range_of(scratch, shard, index)
    tree_start = node.tree * work.sizes.n_rows
    goes_left = stack_array(BLOCK, np.uint8)
    leaf_of_row = advance(work.leaf_of_row, tree_start)
    right_child = node.left_child + 1
    for first in range(bounds[0], bounds[1], BLOCK):
        entries = advance(work.entries, tree_start + first)
        count = min(BLOCK, bounds[1] - first)
        if node.left_child == NONE:
            for position in range(count):
                leaf_of_row[scalar(entry_row(entries[position]))] = index
        else:
            mark_left_rows(work, node, entries, count, goes_left)
            for position in range(count):
                leaf_of_row[scalar(entry_row(entries[position]))] = right_child - goes_left[position]


@inlined
def label_all_rows(work: Workspace, scratch: Scratch, shard: int) -> None:
    progress = at(work.progress, 0)
    for index in range(progress.level_stop):
        if holds_final_rows(at(work.nodes, index), index, progress.level_start):
            _label_rows(work, scratch, shard, index)


@subroutine
def sum_leaves(work: Workspace, scratch: Scratch, thread: int, shard: int) -> None:
    """Add a shard's rows to this thread's sums of the leaves. Each row must have its leaf."""
    progress = at(work.progress, 0)
    start, stop = shard_bounds(work, scratch, shard)
    sums = _sums_of_thread(scratch, thread)
    steps, weight_steps = stack_array(_BLOCK_PAIRS, np.int64), stack_array(BLOCK, np.int64)
    weights = work.loss.weights
    has_weights = work.loss.has_weights
    for tree in range(progress.n_trees):
        scales = at(work.trees, tree)
        derivatives = derivatives_of(work, progress.first_output + tree)
        gradient_scale, hessian_scale = scales.leaf_gradient_scale, scales.leaf_hessian_scale
        weight_scale = scales.leaf_weight_scale
        for first in range(start, stop, BLOCK):
            count = min(BLOCK, stop - first)
            leaves = advance(work.leaf_of_row, tree * work.sizes.n_rows + first)
            for index in range(count):  # separate from the scatter below, so that it vectorises
                steps[2 * index], steps[2 * index + 1] = exact_steps(
                    derivatives, first + index, gradient_scale, hessian_scale
                )
                weight_steps[index] = round_to_int((weights[first + index] if has_weights else 1.0) * weight_scale)
            for index in range(count):
                leaf_sums = advance(sums, N_CHANNELS * leaves[index])
                add_pair(leaf_sums, int64(0), load(steps, 2 * index, 2))
                leaf_sums[WEIGHT] += weight_steps[index]


@subroutine
def collect_leaf_sums(work: Workspace, scratch: Scratch) -> None:
    for thread in range(scratch.n_threads):
        for index in range(at(work.progress, 0).n_nodes):
            sums = advance(_sums_of_thread(scratch, thread), index * N_CHANNELS)
            for channel in range(N_CHANNELS):
                field_pointer(at(work.nodes, index), "sums")[channel] += sums[channel]
                sums[channel] = 0


@subroutine
def sum_vector_leaves(work: Workspace, scratch: Scratch, thread: int, shard: int) -> None:
    """Sum one shard into the vector leaves. Call this after `collect_leaf_sums`, which zeroes the thread's sums."""
    start, stop = shard_bounds(work, scratch, shard)
    sums = _sums_of_thread(scratch, thread)
    width = work.sizes.leaf_width
    for component in range(width):
        scales = at(work.trees, component)
        derivatives = derivatives_of(work, component)
        for row in range(start, stop):
            gradient, hessian = exact_steps(derivatives, row, scales.leaf_gradient_scale, scales.leaf_hessian_scale)
            sums[N_CHANNELS * work.leaf_of_row[row] + GRADIENT] += gradient
            sums[N_CHANNELS * work.leaf_of_row[row] + HESSIAN] += hessian
        for node in range(at(work.progress, 0).n_nodes):
            for channel in range(2):
                if sums[N_CHANNELS * node + channel]:
                    atomic_add(
                        work.vector_sums, 2 * (node * width + component) + channel, sums[N_CHANNELS * node + channel]
                    )
                    sums[N_CHANNELS * node + channel] = 0


@subroutine
def add_leaves(work: Workspace, scratch: Scratch, shard: int) -> None:
    start, stop = shard_bounds(work, scratch, shard)
    progress = at(work.progress, 0)
    n_rows = work.sizes.n_rows
    width = work.sizes.leaf_width
    drawn, skipped = stack_array(_ROUTE_BLOCK, np.int64), stack_array(_ROUTE_BLOCK, np.int64)
    for tree in range(progress.n_trees):
        scores = advance(work.scores, (progress.first_output + tree) * n_rows)
        leaf_of_row = advance(work.leaf_of_row, tree * n_rows)
        values = work.leaf_values
        if width == 1 and not work.sampling.skips_rows:
            for row in range(start, stop):
                scores[row] += values[scalar(leaf_of_row[row])]
            continue
        for first in range(start, stop, _ROUTE_BLOCK):
            n_drawn = n_skipped = 0
            for row in range(first, min(first + _ROUTE_BLOCK, stop)):
                drawn[n_drawn] = skipped[n_skipped] = row
                n_drawn, n_skipped = n_drawn + (leaf_of_row[row] != NONE), n_skipped + (leaf_of_row[row] == NONE)
            for component in range(width):
                for index in range(n_drawn):
                    scores[component * n_rows + drawn[index]] += values[leaf_of_row[drawn[index]] * width + component]
            if n_skipped:
                leaves = Leaves(work.routes, work.route_values, width)
                add_route_values(leaves, at(work.walks, tree), work.columns, skipped, n_skipped, work.scores)
