"""Turning scores into what a user asked for. A thread takes a score or a row."""

from gpuboost.formulas.prediction.links import likeliest_class, write_ascending, write_probabilities
from gpuboost.formulas.runtime.floats import exp
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, advance
from kernels.threads import next_in_grid, thread_in_grid
from kernels.toolchain import kernel


@kernel()
def fill_quotients(scores: Float64s, count: int, divisor: float, quotients: Float64s) -> None:
    index = thread_in_grid()
    while index < count:
        quotients[index] = scores[index] / divisor
        index = next_in_grid(index)


@kernel()
def fill_exponentials(scores: Float64s, count: int, exponentials: Float64s) -> None:
    index = thread_in_grid()
    while index < count:
        exponentials[index] = exp(scores[index])
        index = next_in_grid(index)


@kernel()
def sort_rows(scores: Float64s, n_rows: int, n_scores: int, ascending: Float64s) -> None:
    row = thread_in_grid()
    while row < n_rows:
        write_ascending(advance(scores, row * n_scores), n_scores, advance(ascending, row * n_scores))
        row = next_in_grid(row)


@kernel()
def fill_probabilities(scores: Float64s, n_rows: int, n_scores: int, n_classes: int, probabilities: Float64s) -> None:
    row = thread_in_grid()
    while row < n_rows:
        write_probabilities(
            advance(scores, row * n_scores), n_scores, n_classes, advance(probabilities, row * n_classes)
        )
        row = next_in_grid(row)


@kernel()
def fill_likeliest(scores: Float64s, n_rows: int, n_scores: int, positions: Int64s) -> None:
    row = thread_in_grid()
    while row < n_rows:
        positions[row] = likeliest_class(advance(scores, row * n_scores), n_scores)
        row = next_in_grid(row)
