"""Derivatives of the loss, and the entries that carry them into the roots. Each task is one shard."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from gpuboost.backends.cpu.growth.byte_plans import NOT_DRAWN
from gpuboost.backends.cpu.growth.flush import with_count
from gpuboost.backends.cpu.growth.node_bytes import places_of, start_bytes
from gpuboost.backends.cpu.growth.scratch import Scratch, has_node_bytes, range_of, shard_bounds
from gpuboost.backends.cpu.runtime.intrinsics import stack_array
from gpuboost.formulas.boosting.fixed_point import derivatives_of, exact_steps, is_drawn, magnitude_bits, make_entry
from gpuboost.formulas.boosting.losses import (
    GIVEN,
    N_SCORE_LOSSES,
    NORMAL,
    SOFTMAX,
    normal_derivatives,
    score_loss,
    softmax_derivatives,
    softmax_numerator,
    store_derivatives,
)
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import (
    Float64s,
    Int32s,
    Pointer,
    advance,
    at,
    atomic_add,
    atomic_max,
    field_pointer,
    int64,
)
from gpuboost.formulas.runtime.randomness import random_bits

_BLOCK = 512  # so few rows that repeated passes over them stay in the first-level cache


@subroutine
def _softmax_block(work: Workspace, first: int, count: int, weights: Float64s) -> None:
    n_rows = work.sizes.n_rows
    targets = advance(work.loss.targets, first)
    top_scores, totals = stack_array(_BLOCK, np.float64), stack_array(_BLOCK, np.float64)
    for index in range(count):
        top_scores[index], totals[index] = -np.inf, 0.0
    for output in range(work.sizes.n_outputs):
        scores = advance(work.scores, output * n_rows + first)
        for index in range(count):
            top_scores[index] = scores[index] if scores[index] > top_scores[index] else top_scores[index]
    for output in range(work.sizes.n_outputs):
        scores, pairs = advance(work.scores, output * n_rows + first), advance(derivatives_of(work, output), 2 * first)
        for index in range(count):
            numerator = softmax_numerator(scores[index], top_scores[index])
            pairs[2 * index] = pairs[2 * index + 1] = numerator  # a store with gaps would not vectorise
            totals[index] += numerator
    for output in range(work.sizes.n_outputs):
        pairs = advance(derivatives_of(work, output), 2 * first)
        label = float(output)
        for index in range(count):
            derivatives = softmax_derivatives(pairs[2 * index], totals[index], targets[index] == label)
            store_derivatives(pairs, index, derivatives, 1.0, weights[index])


@subroutine
def _normal_block(work: Workspace, first: int, count: int, weights: Float64s) -> None:
    means, spreads = advance(work.scores, first), advance(work.scores, work.sizes.n_rows + first)
    targets = advance(work.loss.targets, first)
    unit, small_spread, gradient_factor = work.loss.parameters[0], work.loss.parameters[1], work.loss.gradient_factor
    for output in range(2):
        pairs = advance(derivatives_of(work, output), 2 * first)
        for index in range(count):
            derivatives = normal_derivatives(output, means[index], spreads[index], targets[index], unit, small_spread)
            store_derivatives(pairs, index, derivatives, gradient_factor, weights[index])


@subroutine
def _measure_spread(work: Workspace, output: int, start: int, stop: int) -> None:
    pairs = derivatives_of(work, output)
    top_gradient = top_hessian = exponent_sum = n_nonzero = 0
    for row in range(start, stop):
        gradient_bits = magnitude_bits(pairs[2 * row])
        top_gradient = max(top_gradient, gradient_bits)
        top_hessian = max(top_hessian, magnitude_bits(pairs[2 * row + 1]))
        exponent_sum += gradient_bits >> 23
        n_nonzero += gradient_bits != 0
    spread = at(work.spreads, output)
    atomic_max(field_pointer(spread, "top_gradient"), 0, top_gradient)
    atomic_max(field_pointer(spread, "top_hessian"), 0, top_hessian)
    atomic_add(field_pointer(spread, "exponent_sum"), 0, exponent_sum)
    atomic_add(field_pointer(spread, "n_nonzero"), 0, n_nonzero)


@inlined
def _fill_with(code: int, work: Workspace, output: int, first: int, count: int, weights: Float64s) -> None:
    scores = advance(work.scores, output * work.sizes.n_rows + first)
    targets = advance(work.loss.targets, output * work.loss.target_stride + first)
    pairs = advance(derivatives_of(work, output), 2 * first)
    parameter = work.loss.parameters[output]
    gradient_factor = work.loss.gradient_factor
    for index in range(count):
        _, gradient, hessian = score_loss(code, scores[index], targets[index], parameter)
        store_derivatives(pairs, index, (gradient, hessian), gradient_factor, weights[index])


@subroutine
def _fill_for_unknown_loss(work: Workspace, output: int, first: int, count: int, weights: Float64s) -> None:
    _fill_with(N_SCORE_LOSSES, work, output, first, count, weights)


def _add_loop(otherwise: Callable[..., None], code: int) -> Callable[..., None]:
    """Return `otherwise` with one more branch: a loop for this loss, which vectorises because its code is constant."""

    def fill(work: Workspace, output: int, first: int, count: int, weights: Float64s) -> None:
        if work.loss.code == code:
            _fill_with(code, work, output, first, count, weights)
        else:
            otherwise(work, output, first, count, weights)

    return subroutine(fill)


_output_block = reduce(_add_loop, range(N_SCORE_LOSSES), _fill_for_unknown_loss)


@subroutine
def fill_derivatives(work: Workspace, start: int, stop: int) -> None:
    weights = stack_array(_BLOCK, np.float64)
    for index in range(_BLOCK):
        weights[index] = 1.0
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        if work.loss.has_weights:
            for index in range(count):
                weights[index] = work.loss.weights[first + index]
        if work.loss.code == SOFTMAX:
            _softmax_block(work, first, count, weights)
        elif work.loss.code == NORMAL:
            _normal_block(work, first, count, weights)
        elif work.loss.code != GIVEN:
            for output in range(work.sizes.n_outputs):
                _output_block(work, output, first, count, weights)


@inlined
def compute_derivatives(work: Workspace, start: int, stop: int) -> None:
    fill_derivatives(work, start, stop)
    for output in range(work.sizes.n_outputs):
        _measure_spread(work, output, start, stop)


@subroutine
def fill_roots(work: Workspace, scratch: Scratch, shard: int) -> None:
    start, stop = shard_bounds(work, scratch, shard)
    order = at(work.order, 0)
    for tree in range(order.n_trees):
        output = order.first_output + tree
        pairs = derivatives_of(work, output)
        entries = advance(work.entries, tree * work.sizes.n_rows)
        key = random_bits(order.rounding_key, output)
        gradient_scale, hessian_scale = at(work.trees, tree).gradient_scale, at(work.trees, tree).hessian_scale
        if at(work.trees, tree).is_fine:
            for row in range(start, stop):
                entries[row] = row
            if scratch.is_small:
                rounded = advance(scratch.rounded, 2 * tree * work.sizes.n_rows)
                for row in range(start, stop):
                    gradient, hessian = exact_steps(pairs, row, gradient_scale, hessian_scale)
                    rounded[2 * row], rounded[2 * row + 1] = gradient, with_count(hessian)
        else:
            numbers, is_shared = work.sampling.row_numbers, work.sampling.is_shared  # read once, so the loop vectorises
            noises = stack_array(_BLOCK, np.uint32)
            for first in range(start, stop, _BLOCK):
                count = min(_BLOCK, stop - first)
                for index in range(count):  # in a loop of its own, the hash gets twice the lanes
                    noises[index] = random_bits(key, int64(numbers[first + index]) if is_shared else first + index)
                for row in range(first, first + count):
                    gradient, hessian, noise = pairs[2 * row], pairs[2 * row + 1], int64(noises[row - first])
                    entries[row] = make_entry(row, gradient, hessian, gradient_scale, hessian_scale, noise)
        root_range = range_of(scratch, shard, tree)
        root_range[0], root_range[1] = start, stop
        if work.sampling.skips_rows:
            _mark_drawn_rows(work, tree, start, stop)
        if has_node_bytes(scratch):
            start_bytes(work, scratch, tree, shard)
            if work.sampling.skips_rows:
                _keep_drawn_rows(work, tree, root_range, places_of(scratch, tree, shard), int64(NOT_DRAWN))
        elif work.sampling.skips_rows:
            leaves = advance(work.leaf_of_row, tree * work.sizes.n_rows + start)
            _keep_drawn_rows(work, tree, root_range, leaves, int64(NONE))


@inlined
def _keep_drawn_rows(work: Workspace, tree: int, root_range: Int32s, marks: Pointer, skipped: int) -> None:
    """Move the drawn rows' entries to the front of the root's range. `marks` begins at the shard's first row."""
    entries, n_drawn = advance(work.entries, tree * work.sizes.n_rows + root_range[0]), 0
    for index in range(root_range[1] - root_range[0]):
        entries[n_drawn] = entries[index]
        n_drawn += marks[index] != skipped
    root_range[1] = root_range[0] + n_drawn


@inlined
def _mark_drawn_rows(work: Workspace, tree: int, start: int, stop: int) -> None:
    """Give each row that is not drawn the leaf NONE."""
    order = at(work.order, 0)
    leaf_of_row = advance(work.leaf_of_row, tree * work.sizes.n_rows)
    key = random_bits(order.sampling_key, order.first_output + tree)
    if work.sampling.by_gradient or work.sampling.is_shared:
        for row in range(start, stop):
            leaf_of_row[row] = 0 if is_drawn(work, order.first_output + tree, key, row) else NONE
    else:
        bound = work.sampling.bound
        for row in range(start, stop):  # a separate loop lets the hash vectorise
            leaf_of_row[row] = 0 if random_bits(key, row) < bound else NONE
