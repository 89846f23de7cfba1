"""Scoring a split whose leaves are vectors. Both devices add the components up in order, which fixes the bits."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.boosting.gains import Sums, children_score, is_large_enough, leaf_score, leaf_value, less
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Pointer


class Vectors(NamedTuple):
    """One feature's histogram, laid out as [component][channel][bin]."""

    sums: Pointer
    n_bins: int
    stride: int  # the distance from one component to the next


@formula
def direction_of(work: Workspace, feature: int) -> float:
    return float(work.choice.directions[feature]) if work.choice.has_directions else 0.0


@formula
def component_score(left: Sums, total: Sums, rules: Rules, direction: float) -> float:
    """Return one component's score. One that breaks a monotone constraint gains nothing, as it will be flattened."""
    right = less(total, left)
    if direction != 0.0:
        rise = leaf_value(right.gradient, right.hessian, rules) - leaf_value(left.gradient, left.hessian, rules)
        if rise * direction < 0.0:
            return leaf_score(total.gradient, total.hessian, rules)
    return children_score(left, right, rules)


@formula
def admitted_score(score: float, left: Sums, total: Sums, rules: Rules) -> float:
    """Return the score, or 0 if either child is too small. The given hessians are sums over the components."""
    return score if is_large_enough(left, less(total, left), rules) else 0.0


@formula
def gain_of_categories(sums: Pointer, n_bins: int, are_running_totals: bool, rules: Rules) -> float:
    """Return what one component would gain from a leaf for each category. The top component orders the categories."""
    score = total_gradient = total_hessian = 0.0
    for category in range(n_bins):
        gradient, hessian = np.float64(sums[category]), np.float64(sums[n_bins + category])
        if are_running_totals:
            gradient, hessian = gradient - total_gradient, hessian - total_hessian
        score += leaf_score(gradient, hessian, rules) if hessian > 0.0 else 0.0
        total_gradient, total_hessian = total_gradient + gradient, total_hessian + hessian
    return score - leaf_score(total_gradient, total_hessian, rules)
