"""Coordinate descent on a GPU. `formulas/boosting/linear.py` has the method.

Each update depends on the one before, and blocks cannot wait for each other. So one block takes an output through all
its terms, with a thread for each partial sum.
"""

from typing import Any

import numpy as np
from numba import cuda

from gpuboost.formulas.boosting.fixed_point import derivatives_of
from gpuboost.formulas.boosting.linear import N_PARTIALS, LinearWork, TermSums, coefficient_step, intercept_step
from gpuboost.formulas.runtime.pointers import Float32s, Float64s, advance, int64
from kernels.gradients import fill_derivatives
from kernels.threads import block_in_grid, shared_memory, thread_in_block
from kernels.toolchain import device, kernel


@kernel(max_threads=N_PARTIALS)
def linear_scores(work: LinearWork, first_term: int, stop_term: int) -> None:
    terms = work.terms
    first = block_in_grid() * work.sizes.n_rows
    coefficients = advance(work.coefficients, block_in_grid() * (1 + work.sizes.n_terms))
    for row in range(thread_in_block(), 0 if first_term else work.sizes.n_rows, N_PARTIALS):
        work.scores[first + row] = work.start_scores[first + row] + coefficients[0]
    for term in range(first_term, stop_term):
        coefficient = coefficients[1 + term]
        if coefficient:
            cuda.syncthreads()
            for place in range(terms.starts[term] + thread_in_block(), terms.starts[term + 1], N_PARTIALS):
                work.scores[first + terms.rows[place]] += coefficient * terms.values[place]


@kernel()
def linear_derivatives(work: LinearWork) -> None:
    like_a_workspace: Any = work
    fill_derivatives(like_a_workspace)


@device
def _sum_term(work: LinearWork, term: int, gradients: Float64s, pairs: Float32s) -> TermSums:
    """Sum a term's derivatives through three sets of partial sums in shared memory. Term -1 is the intercept."""
    partials = shared_memory(np.float64)
    thread = thread_in_block()
    start = work.terms.starts[max(term, 0)]
    count = work.sizes.n_rows if term < 0 else work.terms.starts[term + 1] - start
    gradient = hessian = curvature = 0.0
    cuda.syncthreads()  # wait until the gradients are up to date and the last sums have been read
    for index in range(thread, count, N_PARTIALS):
        row = index if term < 0 else int64(work.terms.rows[start + index])
        value = 1.0 if term < 0 else work.terms.values[start + index]
        gradient += gradients[row] * value
        hessian += pairs[2 * row + 1] * value
        curvature += pairs[2 * row + 1] * value * value
    partials[thread], partials[N_PARTIALS + thread], partials[2 * N_PARTIALS + thread] = gradient, hessian, curvature
    width = N_PARTIALS >> 1
    while width:
        if width < count:  # otherwise the upper half is all zeros
            cuda.syncthreads()
            for part in range(3 if thread < width else 0):
                partials[part * N_PARTIALS + thread] += partials[part * N_PARTIALS + thread + width]
        width >>= 1
    cuda.syncthreads()
    return TermSums(partials[0], partials[N_PARTIALS], partials[2 * N_PARTIALS])


@kernel(max_threads=N_PARTIALS)
def linear_sweep(work: LinearWork, first_term: int, stop_term: int, carried: Float64s) -> None:
    """Update some terms in turn. `carried` keeps each output's total gradient, hessian and shift between launches."""
    like_a_workspace: Any = work
    terms = work.terms
    output = block_in_grid()
    pairs = derivatives_of(like_a_workspace, output)
    gradients = advance(work.gradients, output * work.sizes.n_rows)
    coefficients = advance(work.coefficients, output * (1 + work.sizes.n_terms))
    kept = advance(carried, 3 * output)
    if first_term:
        total = TermSums(kept[0], kept[1], 0.0)
        shift = kept[2]
    else:
        for row in range(thread_in_block(), work.sizes.n_rows, N_PARTIALS):
            gradients[row] = pairs[2 * row] / work.penalties.gradient_factor
        total = _sum_term(work, -1, gradients, pairs)
        shift = intercept_step(work.penalties, total)
        total = TermSums(total.gradient + shift * total.hessian, total.hessian, 0.0)
    for term in range(first_term, stop_term):
        coefficient = coefficients[1 + term]  # read before the barriers below, and written after them
        sums = _sum_term(work, term, gradients, pairs)
        step, intercept_change = coefficient_step(work.penalties, term, coefficient, sums, total, shift)
        shift += intercept_change
        if thread_in_block() == 0:
            coefficients[1 + term] = coefficient + step
        for place in range(terms.starts[term] + thread_in_block(), terms.starts[term + 1] if step else 0, N_PARTIALS):
            gradients[terms.rows[place]] += pairs[2 * terms.rows[place] + 1] * terms.values[place] * step
    if thread_in_block() == 0:
        kept[0] = total.gradient
        kept[1] = total.hessian
        kept[2] = shift
        if stop_term == work.sizes.n_terms:
            coefficients[0] += shift
