"""Derivatives as integers, so that their sums do not depend on the order of the rows.

Splits are searched at one of two precisions. Coarse: 16 bits, rounded at random once a tree. Fine: up to 30 bits
of hessian and 44 of gradient, rounded to nearest. Leaves are always summed afresh with more bits than either.
Every scale is a power of two, set by the largest derivative.
"""

import numpy as np

from gpuboost.formulas.layouts.records import N_CHANNELS, Spreads, Trees
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import power_of_two, round_to_int
from gpuboost.formulas.runtime.pointers import Float32s, Record, advance, at, int64
from gpuboost.formulas.runtime.randomness import random_bits

COARSE_BITS = 16
MAX_FINE_HESSIAN_BITS = 30
MAX_FINE_GRADIENT_BITS = 44  # with its sign and a carry from rounding, three digits of a GPU histogram
MAX_FLUSH_ROWS = 1 << 16  # the sum of this many 16-bit numbers fits 32 bits

_FLOAT32_INFINITY = 0x7F800000
_HUGE = 2.0**200  # larger than any sum, yet small enough that a product of three stays finite


@formula
def magnitude_bits(value: np.float32) -> int:
    """Return the float32 bits of |value|. They sort as the magnitudes do, and hold the exponent from bit 23 up."""
    return np.float32(value).view(np.int32) & 0x7FFFFFFF  # type: ignore[return-value]


@formula
def _scale_for(top_bits: int, n_bits: int) -> float:
    """Return the scale that puts the largest magnitude just below 2**n_bits."""
    return power_of_two(n_bits + 126 - (top_bits >> 23))


@formula
def choose_scales(work: Workspace, spreads: Spreads, trees: Trees) -> None:
    """Choose a tree's precision and scales from the sizes of its derivatives, given for each component."""
    precision = work.precision
    # Gains are added across components, so the search uses one scale for all of them.
    top_gradient = 0
    top_hessian = 0
    for component in range(work.sizes.leaf_width):
        spread, scales = at(spreads, component), at(trees, component)
        top_gradient, top_hessian = max(top_gradient, spread.top_gradient), max(top_hessian, spread.top_hessian)
        scales.leaf_gradient_scale = _scale_for(spread.top_gradient, precision.leaf_bits)
        scales.leaf_hessian_scale = _scale_for(spread.top_hessian, precision.leaf_bits)
        scales.leaf_weight_scale = power_of_two(precision.leaf_bits - 1)
    # The mean exponent gives the size of a typical gradient, and outliers hardly move it.
    lowest_typical_exponent = (top_gradient >> 23) - (COARSE_BITS - 2)
    has_outlier = power_of_two(lowest_typical_exponent - 127) > precision.typical_gradient
    for component in range(work.sizes.leaf_width):
        spread = at(spreads, component)
        has_outlier |= spread.exponent_sum < lowest_typical_exponent * spread.n_nonzero
    tree = at(trees, 0)
    is_fine = precision.always_fine != 0 or (precision.watches_outliers != 0 and has_outlier)
    tree.is_fine = is_fine
    tree.has_diverged = max(top_gradient, top_hessian) >= _FLOAT32_INFINITY
    tree.gradient_scale = _scale_for(top_gradient, precision.fine_bits if is_fine else COARSE_BITS - 1)
    fine_hessian_bits = min(precision.fine_bits, MAX_FINE_HESSIAN_BITS)
    tree.hessian_scale = _scale_for(top_hessian, fine_hessian_bits if is_fine else COARSE_BITS)


@formula
def rules_in_steps(rules: Rules, gradient_scale: float, hessian_scale: float) -> Rules:
    reg_lambda, min_hessian = rules.reg_lambda * hessian_scale, rules.min_hessian * hessian_scale
    return Rules(
        reg_lambda if reg_lambda < _HUGE else _HUGE,
        rules.reg_alpha * gradient_scale,
        rules.max_delta_step * gradient_scale / hessian_scale,
        min_hessian if min_hessian > 1.0 else 1.0,  # at least one step, so that no child is empty
        rules.min_rows,
    )


@formula
def search_rules(work: Workspace, tree: Record) -> Rules:
    """Return the rules for a tree's search, in its integer steps. `min_hessian` is for the sum over the components."""
    rules = rules_in_steps(work.rules, tree.gradient_scale, tree.hessian_scale)
    min_hessian = np.inf if tree.has_diverged else rules.min_hessian * work.sizes.leaf_width
    min_rows = rules.min_rows if work.sizes.n_channels == N_CHANNELS else 0.0
    return Rules(rules.reg_lambda, rules.reg_alpha, rules.max_delta_step, min_hessian, min_rows)


@formula
def derivatives_of(work: Workspace, output: int) -> Float32s:
    return advance(work.derivatives, 2 * output * work.sizes.n_rows)


@formula
def hessian_steps(hessian: float, scale: float) -> int:
    """Round a hessian to integer steps. A positive one counts at least one step, so only an empty bin sums to zero."""
    return max(round_to_int(hessian * scale), 1 if hessian > 0.0 else 0)


@formula
def row_number(work: Workspace, row: int) -> int:
    """Return the row's number among the rows of all processes."""
    return int64(work.sampling.row_numbers[row]) if work.sampling.is_shared else row


@formula
def row_noise(work: Workspace, key: int, row: int) -> int:
    return random_bits(key, row_number(work, row))


@formula
def make_entry(
    row: int, gradient: float, hessian: float, gradient_scale: float, hessian_scale: float, noise: int
) -> int:
    """Pack a row's number into bits 0-31, its coarse hessian into bits 32-47 and its coarse gradient into 48-63."""
    # 16 more bits are kept at first; adding 16 random ones and dropping them rounds without bias.
    gradient_part = (round_to_int(gradient * (gradient_scale * 65536.0)) + (noise & 0xFFFF)) >> 16
    hessian_part = (round_to_int(hessian * (hessian_scale * 65536.0)) + (noise >> 16)) >> 16
    hessian_part = min(max(hessian_part, 1 if hessian > 0.0 else 0), 0xFFFF)
    return (min(gradient_part, 0x7FFF) << 48) | (hessian_part << 32) | row


@formula
def is_drawn(work: Workspace, output: int, key: int, row: int) -> bool:
    if work.sampling.by_gradient:
        return derivatives_of(work, output)[2 * row + 1] > 0.0
    return row_noise(work, key, row) < work.sampling.bound


@formula
def entry_row(entry: int) -> int:
    return entry & 0xFFFFFFFF


@formula
def coarse_steps(entry: int) -> tuple[int, int]:
    return entry >> 48, (entry >> 32) & 0xFFFF


@formula
def exact_steps(derivatives: Float32s, row: int, gradient_scale: float, hessian_scale: float) -> tuple[int, int]:
    """Return a row's gradient and hessian rounded to the nearest step, as fine histograms and leaves use them."""
    return round_to_int(derivatives[2 * row] * gradient_scale), hessian_steps(derivatives[2 * row + 1], hessian_scale)


@formula
def component_entry(work: Workspace, tree: int, component: int, row: int) -> int:
    """Compute a row's entry for one component of a vector leaf. Only the first component's entries are stored."""
    order, scales = at(work.order, 0), at(work.trees, tree)
    output = order.first_output + tree + component
    pairs = derivatives_of(work, output)
    key = random_bits(order.rounding_key, output)
    return make_entry(
        row, pairs[2 * row], pairs[2 * row + 1], scales.gradient_scale, scales.hessian_scale, row_noise(work, key, row)
    )


@formula
def search_steps(work: Workspace, tree: int, component: int, entry: int) -> tuple[int, int]:
    """Return the integer gradient and hessian that a row adds to a histogram."""
    scales = at(work.trees, tree)
    if scales.is_fine:
        derivatives = derivatives_of(work, at(work.progress, 0).first_output + tree + component)
        return exact_steps(derivatives, entry_row(entry), scales.gradient_scale, scales.hessian_scale)
    return coarse_steps(component_entry(work, tree, component, entry_row(entry)) if component else entry)
