"""The accelerated failure time loss: log T = -score + scale Z, where the time T is known to lie between two bounds.

The loss is joint because all rows have one scale. Each pass over the rows, with one chunk of rows as a task, also sums
the gradient of the scale, which then takes a step. So the scale follows the scores with no wait for the host.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.boosting.joint import CHUNK_ROWS, Scored
from gpuboost.formulas.boosting.losses import store_derivatives
from gpuboost.formulas.boosting.noises import EXTREME_NOISE, log_density, log_of_rest, log_tail
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import exp, log, round_to_int
from gpuboost.formulas.runtime.pointers import Float64s, atomic_add, retype
from gpuboost.formulas.runtime.team import member, n_members, sum_of_threads

AFT_DERIVATIVES, AFT_LOSSES, STEP_SCALE = range(3)
# The scratch memory holds how far the scale's logarithm has moved, and three integer sums over the rows.
_MOVED, _GRADIENT, _SQUARED_GRADIENT, _BOUNDED_WEIGHT, AFT_ROOM = range(5)
SCALE_GRADIENT_BITS = 8  # a row's gradient of the scale is clipped to ±2**8

_MAX_SCALE_GRADIENT = 2.0**SCALE_GRADIENT_BITS
_MAX_STEP = 0.25
_LEAST_LOG_SCALE, _MOST_LOG_SCALE = -7.0, 5.0
_FAR, _FAR_EXTREME = 100.0, 8.0  # beyond these values of z, the loss continues as a straight line
_NARROW = 1e-5  # bounds closer than this use the density, as a difference of two tails would lose its digits
_MIN_HESSIAN = 1e-16


class Lifetimes(NamedTuple):
    n_rows: int
    noise: int
    first_log_scale: float
    sum_scale: float  # the number of integer steps in one unit of the sums
    log_lowers: Float64s  # [row]
    log_uppers: Float64s
    weights: Float64s
    has_entries: int  # if this is 0, the array below is empty
    log_entries: Float64s


class AftLoss(NamedTuple):
    value: float
    gradient: float  # this and the hessian are derivatives with respect to z
    hessian: float
    scale_gradient: float  # the derivative with respect to the scale's logarithm


@formula
def _censored_loss(noise: int, lower: float, upper: float, has_lower: bool, has_upper: bool) -> AftLoss:
    """Return the loss of a time that lies between bounds. For accuracy, its probability comes from the nearer tail."""
    is_upper = not has_upper or (has_lower and lower > 0.0)
    log_mass = log_tail(noise, lower if is_upper else upper, is_upper)
    if has_lower and has_upper:
        log_mass += log_of_rest(log_tail(noise, upper if is_upper else lower, is_upper) - log_mass)
    gradient = bend = scale_gradient = 0.0
    for is_lower in (True, False):
        if has_lower if is_lower else has_upper:
            z = lower if is_lower else upper
            log_height, slope, _ = log_density(noise, z)
            rate = exp(log_height - log_mass) * (1.0 if is_lower else -1.0)
            gradient, bend, scale_gradient = gradient + rate, bend + rate * slope, scale_gradient - rate * z
    return AftLoss(-log_mass, gradient, gradient * gradient - bend, scale_gradient)


@formula
def _given_entry(noise: int, loss: AftLoss, entry: float) -> AftLoss:
    """Return the loss given that z is above `entry`, which divides the likelihood by the probability of that."""
    log_mass = log_tail(noise, entry, True)
    log_height, slope, _ = log_density(noise, entry)
    rate = exp(log_height - log_mass)
    hessian = loss.hessian - rate * (rate - slope)
    return AftLoss(loss.value + log_mass, loss.gradient - rate, hessian, loss.scale_gradient + rate * entry)


@formula
def aft_loss(
    noise: int, log_lower: float, log_upper: float, log_entry: float, score: float, log_scale: float, scale: float
) -> AftLoss:
    """Return -log of the probability between the bounds, or -log of the density of T if the bounds are equal.

    Both are conditional on T being after the entry time, whose log is -inf for a row that was observed from the start.
    """
    lower, upper = (log_lower + score) / scale, (log_upper + score) / scale
    far = _FAR_EXTREME if noise == EXTREME_NOISE else _FAR
    excess = lower - far if lower > far else upper + _FAR if upper < -_FAR else 0.0
    lower, upper = lower - excess, upper - excess
    has_lower, has_upper = lower > -2.0 * _FAR, upper < 2.0 * far
    if upper - lower < _NARROW:
        z = 0.5 * (lower + upper)
        log_height, slope, curvature = log_density(noise, z)
        log_width = log(log_upper - log_lower) if log_upper > log_lower else -log_lower
        loss = AftLoss(log_scale - log_width - log_height, slope, curvature, 1.0 - z * slope)
    elif has_lower or has_upper:
        loss = _censored_loss(noise, lower, upper, has_lower, has_upper)
    else:
        loss = AftLoss(0.0, 0.0, 0.0, 0.0)
    if log_entry > -np.inf:
        entry = (log_entry + score) / scale - excess  # it moves with the bounds, so that a wild score is pulled back
        if entry > -2.0 * _FAR:
            loss = _given_entry(noise, loss, entry)
    beyond = excess * loss.gradient
    return AftLoss(loss.value + beyond, loss.gradient, loss.hessian, loss.scale_gradient - beyond)


@formula
def bound_hessian(loss: AftLoss) -> float:
    """Return the hessian, raised to a minimum. In a tail with no curvature, Newton's step would be far too long."""
    least = 0.25 * (abs(loss.gradient) if abs(loss.gradient) < 1.0 else 1.0) + _MIN_HESSIAN
    return loss.hessian if loss.hessian > least else least


@formula
def log_scale_of(lifetimes: Lifetimes, room: Float64s) -> float:
    return lifetimes.first_log_scale + room[_MOVED]


@formula
def _clip(value: float, least: float, most: float) -> float:
    return least if value < least else most if value > most else value


@formula
def _pass_over_chunk(lifetimes: Lifetimes, scored: Scored, stage: int, chunk: int) -> None:
    log_scale = log_scale_of(lifetimes, scored.room)
    scale = exp(log_scale)
    gradient = squared_gradient = bounded_weight = 0
    row = chunk * CHUNK_ROWS + member()
    while row < min((chunk + 1) * CHUNK_ROWS, lifetimes.n_rows):
        log_lower, log_upper, weight = lifetimes.log_lowers[row], lifetimes.log_uppers[row], lifetimes.weights[row]
        log_entry = lifetimes.log_entries[row] if lifetimes.has_entries else -np.inf
        loss = aft_loss(lifetimes.noise, log_lower, log_upper, log_entry, scored.scores[row], log_scale, scale)
        if stage == AFT_DERIVATIVES:  # both are multiplied by scale**2, so penalties act as in least squares
            store_derivatives(scored.derivatives, row, (loss.gradient, bound_hessian(loss)), scale, weight)
        else:
            scored.losses[row] = loss.value
        own, steps = _clip(loss.scale_gradient, -_MAX_SCALE_GRADIENT, _MAX_SCALE_GRADIENT), weight * lifetimes.sum_scale
        gradient += round_to_int(own * steps)
        squared_gradient += round_to_int(own * own * steps)
        bounded_weight += round_to_int(steps) if log_upper - log_lower < scale else 0
        row += n_members()
    totals = sum_of_threads(gradient), sum_of_threads(squared_gradient), sum_of_threads(bounded_weight)
    if member() == 0:
        sums = retype(scored.room, np.int64)
        atomic_add(sums, _GRADIENT, totals[0])
        atomic_add(sums, _SQUARED_GRADIENT, totals[1])
        atomic_add(sums, _BOUNDED_WEIGHT, totals[2])


@formula
def _step_scale(lifetimes: Lifetimes, room: Float64s) -> None:
    """Move the log scale by one Newton step, and clear the sums."""
    sums = retype(room, np.int64)
    # The curvature is the larger of two estimates: the sum of the squared gradients, or 2 for each closely known time.
    curvature = max(sums[_SQUARED_GRADIENT], 2 * sums[_BOUNDED_WEIGHT], 1)
    step = _clip(-float(sums[_GRADIENT]) / float(curvature), -_MAX_STEP, _MAX_STEP)
    log_scale = _clip(log_scale_of(lifetimes, room) + step, _LEAST_LOG_SCALE, _MOST_LOG_SCALE)
    room[_MOVED] = log_scale - lifetimes.first_log_scale
    sums[_GRADIENT] = sums[_SQUARED_GRADIENT] = sums[_BOUNDED_WEIGHT] = 0


@formula
def run_aft(lifetimes: Lifetimes, scored: Scored, stage: int, chunk: int) -> None:
    if stage != STEP_SCALE:
        _pass_over_chunk(lifetimes, scored, stage, chunk)
    elif member() == 0:
        _step_scale(lifetimes, scored.room)
