"""What a row's residual adds to the sums from which its leaf's value is refitted."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.boosting.fixed_point import derivatives_of, hessian_steps
from gpuboost.formulas.boosting.losses import smooth_clip
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import bits_of, from_bits, round_to_int
from gpuboost.formulas.runtime.pointers import Int32s, Int64s, at, int64, retype

SIGN_BIT = -(1 << 63)
_MAX_HISTOGRAM_CELLS = 1 << 20


class Probe(NamedTuple):
    """A request for sums over each leaf's residuals. Each component of a vector leaf counts as a leaf.

    Rows are weighted by their hessians, which for these losses equal their weights. With `digit_bits`, a leaf's sums
    are a histogram of the next digit of the residuals' keys, among the rows whose keys match the leaf's guess so far.
    Without, a leaf has two sums: that of (residual - guess) / reach clipped to ±1, and the weight that was not clipped.
    """

    digit_bits: int
    shift: int  # the position of the digit's lowest bit
    reach: float
    leaf_of_node: Int32s  # [grown node]
    guesses: Int64s  # [leaf]: a key, or the bits of a float64
    sums: Int64s  # [leaf][2**digit_bits, or 2]
    is_smooth: int = False  # whether to clip smoothly as pseudo-Huber does; the weight is then multiplied by the slope


def choose_digit_bits(n_leaves: int) -> int:
    return next((bits for bits in (8, 4, 2) if n_leaves << bits <= _MAX_HISTOGRAM_CELLS), 1)


@formula
def sorting_key(value: float) -> int:
    """Return a key that, compared as uint64, sorts in the order of the values."""
    bits = bits_of(value)
    return ~bits if bits < 0 else bits ^ SIGN_BIT


@formula
def value_of_key(key: int) -> float:
    return from_bits(key ^ SIGN_BIT if key < 0 else ~key)


@formula
def needed_weight(fraction: float, total: int) -> int:
    """Return the least weight that must lie at or below the quantile with this fraction."""
    weight = fraction * float(total)
    whole = int64(weight)
    return min(max(whole + (1 if float(whole) < weight else 0), 1), total)


@formula
def weigh_residual(work: Workspace, tree: int, component: int, row: int) -> tuple[float, int]:
    """Return a row's residual for a tree of the last batch, and the row's weight in integer steps."""
    output = at(work.progress, 0).first_output + tree + component
    target = work.loss.targets[output * work.loss.target_stride + row]
    hessian_scale = at(work.trees, tree + component).leaf_hessian_scale
    weight = hessian_steps(derivatives_of(work, output)[2 * row + 1], hessian_scale)
    return target - work.scores[output * work.sizes.n_rows + row], weight


@formula
def probe_row(work: Workspace, probe: Probe, tree: int, component: int, row: int) -> tuple[int, int, int]:
    """Return the index of the sum that a row adds to (or NONE), the amount, and the amount for the next sum."""
    node = work.leaf_of_row[tree * work.sizes.n_rows + row]
    if node <= NONE:  # the row was not drawn
        return int64(NONE), 0, 0
    leaf = probe.leaf_of_node[node] * work.sizes.leaf_width + component
    residual, weight = weigh_residual(work, tree, component, row)
    if probe.digit_bits:
        key = sorting_key(residual + 0.0)
        n_digits = 1 << probe.digit_bits
        known_from = probe.shift + probe.digit_bits
        if known_from < 64 and (key ^ probe.guesses[leaf]) >> known_from:
            return int64(NONE), 0, 0
        return leaf * n_digits + ((key >> probe.shift) & (n_digits - 1)), weight, 0
    offset = (residual - retype(probe.guesses, np.float64)[leaf]) / probe.reach
    if probe.is_smooth:
        clipped, root = smooth_clip(offset)
        return 2 * leaf, round_to_int(clipped * weight), round_to_int(weight / (root * root * root))
    if -1.0 < offset < 1.0:
        return 2 * leaf, round_to_int(offset * weight), weight
    return 2 * leaf, weight if offset > 0.0 else -weight, 0
