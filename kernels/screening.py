"""Estimating the score of a cut in float32, to find the few cuts that need their exact score.

Most cards take 32 or 64 times as long over float64. A cut is dropped only if its estimate is below `bar_for` another
score that the winner must reach: that of a rival cut, or of the node unsplit. So no cut that wins or ties is dropped.

Proof. Let u = 2**-24. Let S be a score by the formulas of `gains.py` in real numbers, in the units of a `Screen`.
Sums are integers of at most 2**51 steps, so at most 2**28 units, and a child that is large enough has at least one step
of hessian, which is 2**-23 units. Errors below are relative, and rounded up to cover their products.

1. Differences of sums, the limits on a child's size and the whole part of alpha are taken with no error (see `Parts`).
2. `_join` is off by 2.1u. A pull is that plus a rounded part of a step, and a curve is that plus the rounded
   lambda. Neither term is negative, so both are off by 3.2u. That includes the cap on lambda (see `make_screen`).
3. Without a step limit, the score only multiplies, divides and adds numbers that are not negative, so errors add
   up: 12.7u in the numerator, 7.5u in the denominator and u in the quotient.
4. With one, a leaf scores s (2p - cs) with s = min(p / c, limit). An error in p changes that by at most twice as
   much, and one in c, the limit or s by at most as much. As cs <= p, the subtraction magnifies no rounding error. With
   the sum of two leaves that makes 16u. The same holds for the node's own score.
5. Nothing overflows: pulls are at most 2**28 and curves under 2**61, so the largest product is under 2**123.
   A step limit that overflows could never be reached, as p / c is at most 2**51.
6. A pull is 0 or at least 2**-76, so it does not underflow. A later result that does is off by 2**-150 absolutely. That
   is magnified by at most 2**46, in a division by two curves. Together such errors stay under 2**-102.
7. By the same steps, the float64 score F is within 2**-48 of S, and its underflow is far below that bound.

So an estimate E has |E - F| <= 22u F + 2**-102. If one score F is at least another F', it follows that
E >= (1 - 44u) E' - 2**-101. `bar_for(E')` lies below that even after its own two roundings, as its margins are 64u
and 2**-100.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.formulas.runtime.pointers import int64
from kernels.toolchain import device

_UNIT_BITS = 23
_STEP = 2.0**-_UNIT_BITS  # one integer step, in units
_MAX_LAMBDA = 2.0**83  # counted in steps; it is 2**32 times any hessian
_BEYOND_ANY_SUM = 2.0**52
_ONE_BITS = 0x3F800000

_RELATIVE_BAR = np.float32(1 - 2.0**-18)
_ABSOLUTE_MARGIN = np.float32(2.0**-100)
_ONE = np.float32(1)
ZERO = np.float32(0)
NO_LIMIT = np.float32(np.inf)


class Parts(NamedTuple):
    """A number of steps as whole units and a fraction. The fraction is within ±2, so float32 holds it exactly."""

    whole: int
    fraction: np.float32


class Screen(NamedTuple):
    """The `Rules` in the form that estimates use. Integers are in steps, and float32s in units of 2**23 steps."""

    min_hessian: int
    min_rows: int
    whole_alpha: int  # alpha, rounded up
    alpha_excess: np.float32  # what that rounding added
    reg_lambda: np.float32
    max_delta_step: np.float32  # infinity for no limit


@device
def _round_up(value: float) -> int:
    value = value if value < _BEYOND_ANY_SUM else _BEYOND_ANY_SUM
    whole = int64(value)
    return whole + 1 if float(whole) < value else whole


@device
def make_screen(rules: Rules) -> tuple[Screen, float]:
    """Return the screen for these rules, and the factor that converts an exact score to the screen's units.

    A lambda that is k times its cap is cut to the cap. That divides every curve by k, to within 2**-32. The step limit
    is then made k times as large, so that every score is k times as large too.
    """
    stretch = rules.reg_lambda * (1 / _MAX_LAMBDA) if rules.reg_lambda > _MAX_LAMBDA else 1.0
    whole_alpha = _round_up(rules.reg_alpha)
    screen = Screen(
        _round_up(rules.min_hessian),
        _round_up(rules.min_rows),
        whole_alpha,
        np.float32((whole_alpha - rules.reg_alpha) * _STEP),
        np.float32((_MAX_LAMBDA if stretch > 1.0 else rules.reg_lambda) * _STEP),
        np.float32(rules.max_delta_step * stretch) if rules.max_delta_step > 0.0 else NO_LIMIT,
    )
    return screen, stretch * _STEP


@device
def cut_in_parts(steps: int) -> Parts:
    """Split steps into Parts by bit operations, as converting a 64-bit integer would be as slow as float64."""
    one_and_low = np.int32((steps & ((1 << _UNIT_BITS) - 1)) | _ONE_BITS).view(np.float32)
    return Parts(steps >> _UNIT_BITS, one_and_low - _ONE)


@device
def parts_less(parts: Parts, other: Parts) -> Parts:
    return Parts(parts.whole - other.whole, parts.fraction - other.fraction)


@device
def _join(parts: Parts) -> np.float32:
    """Add the parts. Whole units are rounded only above 2**24, where the fraction can cancel next to nothing."""
    return np.float32(np.int32(parts.whole)) + parts.fraction


@device
def estimate_pull(gradient: Parts, screen: Screen) -> np.float32:
    """Estimate max(|G| - alpha, 0). The estimate is 0 only if the exact value is."""
    value = _join(gradient)
    if screen.whole_alpha == 0:
        return abs(value)
    size = Parts(-gradient.whole, -gradient.fraction) if value < ZERO else gradient
    return max(_join(parts_less(size, cut_in_parts(screen.whole_alpha))) + screen.alpha_excess, ZERO)


@device
def estimate_leaf(pull: np.float32, hessian: Parts, screen: Screen) -> np.float32:
    curve = _join(hessian) + screen.reg_lambda
    size = min(pull / curve, screen.max_delta_step)
    return size * ((pull + pull) - curve * size)


@device
def estimate_children(
    pulls: tuple[np.float32, np.float32], hessians: tuple[Parts, Parts], screen: Screen
) -> np.float32:
    if screen.max_delta_step < NO_LIMIT:
        return estimate_leaf(pulls[0], hessians[0], screen) + estimate_leaf(pulls[1], hessians[1], screen)
    left_curve, right_curve = _join(hessians[0]) + screen.reg_lambda, _join(hessians[1]) + screen.reg_lambda
    return (pulls[0] * pulls[0] * right_curve + pulls[1] * pulls[1] * left_curve) / (left_curve * right_curve)


@device
def bar_for(estimate: np.float32) -> np.float32:
    """Return a bar such that any cut estimated below it has a lower exact score than the cut with this estimate."""
    return estimate * _RELATIVE_BAR - _ABSOLUTE_MARGIN
