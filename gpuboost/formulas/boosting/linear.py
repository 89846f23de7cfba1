"""Coordinate descent on a linear model with an elastic net.

A term's sums are floats, added in a fixed order: its i-th entry goes to partial sum i % N_PARTIALS, and the upper half
of the partial sums is added to the lower half until one is left.

A coefficient moves together with the intercept, as if its term were centred. That changes every row's score, but rows
that the term does not list are not visited. The change is kept as one `shift`, and a row's true gradient is its stored
gradient plus hessian * shift.

In XGBoost's "plain" descent a coefficient moves alone, and every step is shrunk. It reaches the same optimum slowly.
"""

from typing import NamedTuple

from gpuboost.formulas.layouts.workspace import Loss
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Float32s, Float64s, Int32s, Int64s

N_PARTIALS = 1024
_CONSTANT_TERM = 2.0**-40  # a variance below this fraction of the mean square is only rounding


class LinearSizes(NamedTuple):
    n_rows: int
    n_outputs: int
    n_terms: int


class TermColumns(NamedTuple):
    starts: Int64s  # [term + 1]
    rows: Int32s
    values: Float64s


class Penalties(NamedTuple):
    learning_rate: float
    is_plain: int
    gradient_factor: float  # the power of two by which the stored gradients are multiplied
    max_step: float  # the most that one update may move a score, before the learning rate; infinity for no limit
    reg_lambdas: Float64s  # [term]
    reg_alphas: Float64s
    reaches: Float64s  # [term]: the largest magnitude among its values
    directions: Int32s


class LinearWork(NamedTuple):
    """A linear fit's memory. Fields are named as in a Workspace, so the same code can compute derivatives for both."""

    sizes: LinearSizes
    loss: Loss
    terms: TermColumns
    penalties: Penalties
    start_scores: Float64s  # [output][row]
    scores: Float64s
    derivatives: Float32s
    gradients: Float64s  # [output][row], updated as the coefficients move
    coefficients: Float64s  # [output][1 + term]: the intercept comes first


class TermSums(NamedTuple):
    gradient: float  # each field sums a derivative times the term's value
    hessian: float
    curvature: float  # this one sums the hessian times the square of the value


@formula
def _limited(step: float, limit: float) -> float:
    return limit if step > limit else -limit if step < -limit else step


@formula
def intercept_step(penalties: Penalties, total: TermSums) -> float:
    return penalties.learning_rate * _limited(-total.gradient / total.hessian, penalties.max_step)


@formula
def coefficient_step(
    penalties: Penalties, term: int, coefficient: float, sums: TermSums, total: TermSums, shift: float
) -> tuple[float, float]:
    """Return the changes of the coefficient and of the intercept. `total` must have the true sum of the gradients."""
    centre = 0.0 if penalties.is_plain else sums.hessian / total.hessian
    gradient = (sums.gradient + shift * sums.hessian) - centre * total.gradient
    curvature = sums.curvature - centre * sums.hessian
    if not curvature > sums.curvature * _CONSTANT_TERM:
        return 0.0, 0.0
    pull = coefficient * curvature - gradient
    size = (abs(pull) - penalties.reg_alphas[term]) / (curvature + penalties.reg_lambdas[term])
    limit = penalties.max_step / penalties.reaches[term]
    if size <= 0.0 or pull * penalties.directions[term] < 0.0:
        # Unless the descent is plain, the step to zero is not shrunk, as it would then never arrive.
        step = (penalties.learning_rate if penalties.is_plain else 1.0) * _limited(-coefficient, limit)
    else:
        step = penalties.learning_rate * _limited((size if pull > 0.0 else -size) - coefficient, limit)
    return step, -step * centre
