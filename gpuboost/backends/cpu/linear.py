"""Coordinate descent on the CPU, with an output for each thread. `formulas/boosting/linear.py` has the method."""

from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.cpu.growth.gradients import fill_derivatives
from gpuboost.backends.cpu.joint import CpuPasses
from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.backends.protocol import Joint
from gpuboost.formulas.boosting.fixed_point import derivatives_of
from gpuboost.formulas.boosting.linear import (
    N_PARTIALS,
    LinearWork,
    TermColumns,
    TermSums,
    coefficient_step,
    intercept_step,
)
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Float32s, Float64Array2D, Float64s, advance

_ALL_PARTIALS = 3 * N_PARTIALS


class CpuDescent:
    def __init__(self, map_ranges: MapRanges, work: LinearWork) -> None:
        n_rows, n_outputs, n_terms = work.sizes
        self._work = work._replace(
            scores=np.empty((n_outputs, n_rows)),
            derivatives=np.empty((n_outputs, n_rows, 2), np.float32),
            gradients=np.empty((n_outputs, n_rows)),
            coefficients=np.empty((n_outputs, 1 + n_terms)),
        )
        self._map_ranges = map_ranges
        self._packed = Struct(self._work)

    def start_round(self, coefficients: np.ndarray) -> None:
        work = self._work
        work.coefficients[:], work.scores[:] = coefficients, work.start_scores
        add_terms(work.terms, work.coefficients, work.scores)

    def read_scores(self) -> np.ndarray:
        return self._work.scores.copy()

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        self._work.derivatives[:] = derivatives

    def bind_passes(self, joint: Joint) -> CpuPasses:
        return CpuPasses(self._map_ranges, joint, self._work.scores, self._work.derivatives, 0)

    def sweep(self) -> np.ndarray:
        n_rows, n_outputs, _ = self._work.sizes
        self._map_ranges(partial(_fill_derivatives, self._packed.address), n_rows, 4 * n_outputs)
        self._map_ranges(partial(_sweep, self._packed.address), n_outputs, n_rows + len(self._work.terms.rows))
        return self._work.coefficients.copy()


@entry_point
def add_terms(terms: TermColumns, coefficients: Float64Array2D, all_scores: Float64Array2D) -> None:
    """Add the intercept, and then each term in order, to scores that are [output][row]."""
    for output in range(len(all_scores)):
        scores = advance(pointer_to(all_scores), output * all_scores.shape[1])
        for row in range(all_scores.shape[1]):
            scores[row] += coefficients[output, 0]
        for term in range(coefficients.shape[1] - 1):
            coefficient = coefficients[output, 1 + term]
            for place in range(terms.starts[term], terms.starts[term + 1] if coefficient else 0):
                scores[scalar(terms.rows[place])] += coefficient * terms.values[place]


@entry_point
def _fill_derivatives(address: int, start: int, stop: int) -> None:
    work: Any = struct_at(address, LinearWork)
    fill_derivatives(work, start, stop)


@inlined
def _sum_term(work: LinearWork, term: int, gradients: Float64s, pairs: Float32s) -> TermSums:
    """Sum a term's derivatives in the fixed order. Term -1 is the intercept, whose value is 1 in every row."""
    partials = stack_array(_ALL_PARTIALS, np.float64)
    start = work.terms.starts[max(term, 0)]
    count = work.sizes.n_rows if term < 0 else work.terms.starts[term + 1] - start
    width = 1
    while width < min(count, N_PARTIALS):  # further partial sums would add only zeros
        width *= 2
    for index in range(width):
        partials[index] = partials[N_PARTIALS + index] = partials[2 * N_PARTIALS + index] = 0.0
    for first in range(0, count, N_PARTIALS):
        for index in range(min(count - first, N_PARTIALS)):
            row = scalar(first + index if term < 0 else work.terms.rows[start + first + index])
            value = 1.0 if term < 0 else work.terms.values[start + first + index]
            partials[index] += gradients[row] * value
            partials[N_PARTIALS + index] += pairs[2 * row + 1] * value
            partials[2 * N_PARTIALS + index] += pairs[2 * row + 1] * value * value
    while width > 1:
        width >>= 1
        for first in range(0, _ALL_PARTIALS, N_PARTIALS):
            for index in range(first, first + width):
                partials[index] += partials[index + width]
    return TermSums(partials[0], partials[N_PARTIALS], partials[2 * N_PARTIALS])


@entry_point
def _sweep(address: int, first_output: int, stop_output: int) -> None:
    work = struct_at(address, LinearWork)
    terms = work.terms
    n_rows = work.sizes.n_rows
    for output in range(first_output, stop_output):
        pairs = derivatives_of(work, output)
        gradients = advance(work.gradients, output * n_rows)
        coefficients = advance(work.coefficients, output * (1 + work.sizes.n_terms))
        for row in range(n_rows):
            gradients[row] = pairs[2 * row] / work.penalties.gradient_factor
        total = _sum_term(work, -1, gradients, pairs)
        shift = intercept_step(work.penalties, total)
        total = TermSums(total.gradient + shift * total.hessian, total.hessian, 0.0)
        for term in range(work.sizes.n_terms):
            sums = _sum_term(work, term, gradients, pairs)
            step, intercept_change = coefficient_step(work.penalties, term, coefficients[1 + term], sums, total, shift)
            coefficients[1 + term], shift = coefficients[1 + term] + step, shift + intercept_change
            for place in range(terms.starts[term], terms.starts[term + 1] if step else 0):
                row = scalar(terms.rows[place])
                gradients[row] += pairs[2 * row + 1] * terms.values[place] * step
        coefficients[0] += shift
