"""The value and the score of a leaf, from its sums of gradients G and hessians H.

A leaf of value v changes twice the loss by about 2 G v + (H + lambda) v**2 + 2 alpha |v|. Its value minimises that,
and its score is how far below zero the minimum lies: G**2 / (H + lambda) with no alpha and no step limit.
"""

from typing import NamedTuple

from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.formulas.runtime.compiling import formula

# A split must beat its parent by more than rounding could, or a pure node would go on splitting.
_ROUNDING_MARGIN = 1.0 + 2.0**-46


class Sums(NamedTuple):
    gradient: float
    hessian: float
    n_rows: float


@formula
def _pull(gradient: float, rules: Rules) -> float:
    """Return max(|G| - alpha, 0)."""
    pull = abs(gradient) - rules.reg_alpha
    return pull if pull > 0.0 else 0.0


@formula
def _step_size(gradient: float, hessian: float, rules: Rules) -> float:
    size = _pull(gradient, rules) / (hessian + rules.reg_lambda)
    return rules.max_delta_step if 0.0 < rules.max_delta_step < size else size


@formula
def leaf_value(gradient: float, hessian: float, rules: Rules) -> float:
    size = _step_size(gradient, hessian, rules)
    return -size if gradient > 0.0 else size


@formula
def leaf_score(gradient: float, hessian: float, rules: Rules) -> float:
    size = _step_size(gradient, hessian, rules)
    return size * (2.0 * _pull(gradient, rules) - (hessian + rules.reg_lambda) * size)


@formula
def score_to_beat(gradient: float, hessian: float, rules: Rules) -> float:
    return leaf_score(gradient, hessian, rules) * _ROUNDING_MARGIN


@formula
def is_large_enough(left: Sums, right: Sums, rules: Rules) -> bool:
    has_weight = (left.hessian >= rules.min_hessian) & (right.hessian >= rules.min_hessian)
    return has_weight & (left.n_rows >= rules.min_rows) & (right.n_rows >= rules.min_rows)


@formula
def less(sums: Sums, part: Sums) -> Sums:
    return Sums(sums.gradient - part.gradient, sums.hessian - part.hessian, sums.n_rows - part.n_rows)


@formula
def score_of_pulls(left_pull: float, right_pull: float, left_curve: float, right_curve: float) -> float:
    """Return the sum of pull**2 / curve over two children. With no alpha, a child's G may stand for its pull."""
    # A common denominator saves one division, and division is the slowest part of a scan.
    return (left_pull * left_pull * right_curve + right_pull * right_pull * left_curve) / (left_curve * right_curve)


@formula
def children_score(left: Sums, right: Sums, rules: Rules) -> float:
    """Return the sum of two children's scores. Swapping the children changes no bit, so equal splits tie exactly."""
    if rules.max_delta_step > 0.0:
        return leaf_score(left.gradient, left.hessian, rules) + leaf_score(right.gradient, right.hessian, rules)
    left_pull, right_pull = _pull(left.gradient, rules), _pull(right.gradient, rules)
    return score_of_pulls(left_pull, right_pull, left.hessian + rules.reg_lambda, right.hessian + rules.reg_lambda)


@formula
def split_score(left: Sums, total: Sums, rules: Rules) -> float:
    """Return the sum of the two children's scores, or 0 if either child is too small."""
    right = less(total, left)
    score = children_score(left, right, rules)
    return score if is_large_enough(left, right, rules) else 0.0


@formula
def category_response(gradient: float, hessian: float, rules: Rules) -> float:
    """Return the key by which a feature's categories are sorted before the scan."""
    return gradient / (hessian + rules.reg_lambda)
