"""Adding the last trees to the scores, and the derivatives of the loss at those scores. A thread takes a row."""

from typing import NamedTuple

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import Scratch
from gpuboost.formulas.boosting.fixed_point import derivatives_of, magnitude_bits
from gpuboost.formulas.boosting.losses import (
    GIVEN,
    NORMAL,
    SOFTMAX,
    normal_derivatives,
    score_loss,
    softmax_derivatives,
    softmax_numerator,
    store_derivatives,
)
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Loss, Workspace
from gpuboost.formulas.runtime.pointers import Float64s, advance, at, atomic_add, atomic_max, field_pointer, int64
from kernels.access import load_vector, store_vector
from kernels.routes import find_route_leaf
from kernels.threads import block_max, block_sum, next_in_grid, thread_in_block, thread_in_grid
from kernels.toolchain import device, kernel
from kernels.walked_leaves import mark_skipped


class Spread(NamedTuple):
    """The fields of a SPREAD record, over one thread's rows."""

    top_gradient: int
    top_hessian: int
    exponent_sum: int
    n_nonzero: int


@kernel()
def start_scores(work: Workspace, base_scores: Float64s) -> None:
    row = thread_in_grid()
    while row < work.sizes.n_rows:
        for output in range(work.sizes.n_outputs):
            work.scores[output * work.sizes.n_rows + row] = base_scores[output]
        row = next_in_grid(row)


@device
def _softmax_row(work: Workspace, row: int, target: float, weight: float) -> None:
    n_rows = work.sizes.n_rows
    top_score = -np.inf
    total = 0.0
    for output in range(work.sizes.n_outputs):
        score = work.scores[output * n_rows + row]
        top_score = score if score > top_score else top_score
    for output in range(work.sizes.n_outputs):
        numerator = softmax_numerator(work.scores[output * n_rows + row], top_score)
        derivatives_of(work, output)[2 * row] = numerator
        total += np.float64(numerator)
    for output in range(work.sizes.n_outputs):
        pairs = derivatives_of(work, output)
        store_derivatives(pairs, row, softmax_derivatives(pairs[2 * row], total, target == output), 1.0, weight)


@device
def _include(spread: Spread, gradient: np.float32, hessian: np.float32) -> Spread:
    gradient_bits = magnitude_bits(gradient)
    return Spread(
        max(spread.top_gradient, gradient_bits),
        max(spread.top_hessian, magnitude_bits(hessian)),
        spread.exponent_sum + (gradient_bits >> 23),
        spread.n_nonzero + (1 if gradient_bits else 0),
    )


@device
def _report(work: Workspace, output: int, own: Spread) -> None:
    """Add the block's spread to the output's record. Only one thread writes, as the whole grid adds to that record."""
    top_gradient, top_hessian = block_max(own.top_gradient), block_max(own.top_hessian)
    exponent_sum, n_nonzero = block_sum(own.exponent_sum), block_sum(own.n_nonzero)
    if thread_in_block() == 0:
        spread = at(work.spreads, output)
        atomic_max(field_pointer(spread, "top_gradient"), 0, top_gradient)
        atomic_max(field_pointer(spread, "top_hessian"), 0, top_hessian)
        atomic_add(field_pointer(spread, "exponent_sum"), 0, exponent_sum)
        atomic_add(field_pointer(spread, "n_nonzero"), 0, n_nonzero)


@device
def _measure_spread(work: Workspace, output: int) -> None:
    """Measure the derivatives that this thread has just written, and report them."""
    spread = Spread(int64(0), int64(0), int64(0), int64(0))
    row = thread_in_grid()
    while row < work.sizes.n_rows:
        gradient, hessian = load_vector(advance(derivatives_of(work, output), 2 * row), 2)
        spread = _include(spread, gradient, hessian)
        row = next_in_grid(row)
    _report(work, output, spread)


@device
def _derivatives_at(loss: Loss, output: int, score: float, target: float) -> tuple[float, float]:
    _, gradient, hessian = score_loss(loss.code, score, target, loss.parameters[output])
    return gradient, hessian


@device
def _weight_of(loss: Loss, row: int) -> float:
    return np.float64(loss.weights[row]) if loss.has_weights else 1.0


@device
def _fill_output(work: Workspace, output: int) -> None:
    loss, n_rows = work.loss, work.sizes.n_rows
    row = thread_in_grid()
    while row < n_rows:
        if loss.code == NORMAL:
            scores = work.scores[row], work.scores[n_rows + row]
            derivatives = normal_derivatives(output, *scores, loss.targets[row], loss.parameters[0], loss.parameters[1])
        else:
            target = loss.targets[output * loss.target_stride + row]
            derivatives = _derivatives_at(loss, output, work.scores[output * n_rows + row], target)
        store_derivatives(derivatives_of(work, output), row, derivatives, loss.gradient_factor, _weight_of(loss, row))
        row = next_in_grid(row)


@device
def fill_derivatives(work: Workspace) -> None:
    """Write the derivatives of a built-in loss. Softmax has its own loop, as a single loop would spill registers."""
    loss = work.loss
    if loss.code == SOFTMAX:
        row = thread_in_grid()
        while row < work.sizes.n_rows:
            _softmax_row(work, row, loss.targets[row], _weight_of(loss, row))
            row = next_in_grid(row)
    elif loss.code != GIVEN:
        for output in range(work.sizes.n_outputs):
            _fill_output(work, output)


@kernel(max_registers=64)
def compute_derivatives(work: Workspace, scratch: Scratch) -> None:
    fill_derivatives(work)
    for output in range(work.sizes.n_outputs):
        _measure_spread(work, output)


@device
def _leaf_values(work: Workspace, tree: int, row: int) -> Float64s:
    """Return a pointer to the values of the row's leaf in a tree of the last batch, one for each component."""
    leaf = int64(work.leaf_of_row[tree * work.sizes.n_rows + row])
    width = work.sizes.leaf_width
    if leaf == NONE:
        return advance(work.route_values, find_route_leaf(work.routes, at(work.walks, tree), work.columns, row) * width)
    return advance(work.leaf_values, max(leaf, mark_skipped(leaf)) * width)


@kernel(max_registers=40)
def add_leaves(work: Workspace, scratch: Scratch) -> None:
    progress = at(work.progress, 0)
    n_rows = work.sizes.n_rows
    for tree in range(progress.n_trees):
        scores = advance(work.scores, (progress.first_output + tree) * n_rows)
        row = thread_in_grid()
        while row < n_rows:
            values = _leaf_values(work, tree, row)
            for component in range(work.sizes.leaf_width):
                scores[component * n_rows + row] += values[component]
            row = next_in_grid(row)


@kernel(max_registers=48)
def advance_one_output(work: Workspace, scratch: Scratch) -> None:
    """Do `add_leaves` and `compute_derivatives` in one pass, for a built-in loss with one score a row."""
    loss = work.loss
    has_tree = at(work.progress, 0).n_trees > 0
    pair = cuda.local.array(2, np.float32)
    spread = Spread(int64(0), int64(0), int64(0), int64(0))
    row = thread_in_grid()
    while row < work.sizes.n_rows:
        score, target = work.scores[row], loss.targets[row]
        weight = _weight_of(loss, row)
        if has_tree:
            score += _leaf_values(work, 0, row)[0]
            work.scores[row] = score
        store_derivatives(pair, 0, _derivatives_at(loss, 0, score, target), loss.gradient_factor, weight)
        store_vector(advance(work.derivatives, 2 * row), (pair[0], pair[1]))
        spread = _include(spread, pair[0], pair[1])
        row = next_in_grid(row)
    _report(work, 0, spread)
