"""Turning scores into exponentials, probabilities and classes."""

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to
from gpuboost.formulas.prediction.links import likeliest_class, write_probabilities
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.floats import exp
from gpuboost.formulas.runtime.pointers import Float64Array, Float64Array2D, Int64Array, advance


@entry_point
def fill_exponentials(scores: Float64Array, exponentials: Float64Array) -> None:
    for index in range(scores.size):
        pointer_to(exponentials)[index] = exp(pointer_to(scores)[index])


@entry_point
def fill_probabilities(scores: Float64Array2D, probabilities: Float64Array2D) -> None:
    n_scores, n_classes = scores.shape[1], probabilities.shape[1]
    for row in range(len(scores)):
        row_scores = advance(pointer_to(scores), row * n_scores)
        write_probabilities(row_scores, n_scores, n_classes, advance(pointer_to(probabilities), row * n_classes))


@entry_point
def fill_likeliest(scores: Float64Array2D, positions: Int64Array) -> None:
    for row in range(len(scores)):
        positions[row] = likeliest_class(advance(pointer_to(scores), row * scores.shape[1]), scores.shape[1])
