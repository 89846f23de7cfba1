"""Weighted quantiles by quickselect: of each leaf's residuals, or of any values."""

import numpy as np

from gpuboost.backends.cpu.growth.steps import Fit
from gpuboost.backends.cpu.runtime.intrinsics import pointer_to
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.formulas.boosting.residuals import needed_weight, weigh_residual
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Float64Array, Float64s, Int32Array, Int64Array, Int64s, advance
from gpuboost.formulas.runtime.randomness import scramble


def find_quantile(values: np.ndarray, weights: np.ndarray, fraction: float) -> float:
    """The least value with that fraction of the whole `weights` at or below it. Both arrays are overwritten."""
    found = np.zeros(1)
    select_quantiles(values, weights, np.array([0, len(values)]), np.array([fraction]), found, 0, 1)
    return float(found[0])


@entry_point
def group_residuals(
    fit_address: int,
    tree: int,
    component: int,
    leaf_of_node: Int32Array,
    residuals: Float64Array,
    weights: Int64Array,
    starts: Int64Array,
) -> None:
    """List a tree's drawn rows leaf by leaf. `starts` comes as zeros, two more than there are leaves."""
    work = struct_at(fit_address, Fit).work
    n_rows, width = work.sizes.n_rows, work.sizes.leaf_width
    nodes = advance(work.leaf_of_row, tree * n_rows)
    for row in range(n_rows):
        if nodes[row] != NONE:
            starts[leaf_of_node[nodes[row]] * width + component + 2] += 1
    for leaf in range(2, len(starts)):
        starts[leaf] += starts[leaf - 1]
    for row in range(n_rows):
        if nodes[row] != NONE:
            cursor = leaf_of_node[nodes[row]] * width + component + 1  # it ends as the next leaf's start
            place = starts[cursor]
            residuals[place], weights[place] = weigh_residual(work, tree, component, row)
            starts[cursor] = place + 1


@inlined
def _choose_pivot(values: Float64s, count: int) -> float:
    """The median of three at random, so that no order of the rows is slow."""
    first = values[(scramble(count) * count) >> 32]
    second = values[(scramble(count + 1) * count) >> 32]
    third = values[(scramble(count + 2) * count) >> 32]
    return max(min(first, second), min(max(first, second), third))


@inlined
def _select(values: Float64s, weights: Int64s, count: int, needed: int) -> float:
    """Each turn keeps one side of a pivot, with no branch on a value."""
    while count > 1:
        pivot = _choose_pivot(values, count)
        below = through = 0
        for index in range(count):
            below += weights[index] if values[index] < pivot else 0
            through += 0 if values[index] > pivot else weights[index]
        if below < needed <= through:
            return pivot
        sign = 1.0 if needed <= below else -1.0
        needed -= 0 if needed <= below else through
        n_kept = 0
        for index in range(count):
            value = values[index]
            values[n_kept], weights[n_kept] = value, weights[index]
            n_kept += sign * value < sign * pivot
        count = n_kept
    return values[0]


@entry_point
def select_quantiles(
    values: Float64Array,
    weights: Int64Array,
    starts: Int64Array,
    fractions: Float64Array,
    found: Float64Array,
    first_group: int,
    stop_group: int,
) -> None:
    """A group with no weight is left as it is."""
    for group in range(first_group, stop_group):
        start, count = starts[group], starts[group + 1] - starts[group]
        own_values, own_weights = advance(pointer_to(values), start), advance(pointer_to(weights), start)
        total = 0
        for index in range(count):
            total += own_weights[index]
        if total:
            found[group] = _select(own_values, own_weights, count, needed_weight(fractions[group], total)) + 0.0
