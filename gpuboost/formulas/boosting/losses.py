"""Each loss and its derivatives at a raw score. The compiler drops the parts of a result that a caller ignores."""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.formulas.prediction.links import both_probabilities
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import exp, log
from gpuboost.formulas.runtime.pointers import Float32s

# These losses depend on one score at a time. `score_loss` branches on their codes.
SQUARED_ERROR, LOGISTIC, TWEEDIE, QUANTILE, HUBER, EXPECTILE = range(6)
CROSS_ENTROPY, SQUARED_LOG_ERROR, PSEUDO_HUBER, N_SCORE_LOSSES = range(6, 10)
SOFTMAX = -1  # depends on all of a row's scores at once
GIVEN = -2  # a user's function or a joint loss sets the derivatives
NORMAL = -3  # depends on a row's two scores, for its mean and its spread

MAX_LOG_SPREAD = 8.0  # bounds |log spread|, as rows that are fitted exactly would drive their spread to zero

_SPLITTER = 2.0**33 + 1.0
_MIN_HESSIAN = 1e-16  # a leaf of rows that are all certain must not divide by zero
_TINY = 1e-37  # the same guard for hessians that have the target's scale; float32 can still hold it


class LossAtScore(NamedTuple):
    value: float
    gradient: float
    hessian: float


@formula
def score_loss(code: int, score: float, target: float, parameter: float) -> LossAtScore:
    """Return the loss with this code, and its derivatives. An unknown code gives NaN, which ends a fit."""
    if code == SQUARED_ERROR:
        return squared_error(score, target)
    if code == LOGISTIC:
        return logistic_loss(score, target)
    if code == TWEEDIE:
        return tweedie_loss(score, target, parameter)
    if code == QUANTILE:
        return pinball_loss(score, target, parameter)
    if code == HUBER:
        return huber_loss(score, target, parameter)
    if code == EXPECTILE:
        return expectile_loss(score, target, parameter)
    if code == CROSS_ENTROPY:
        return cross_entropy(score, target)
    if code == SQUARED_LOG_ERROR:
        return squared_error(score, log(1.0 + target))
    if code == PSEUDO_HUBER:
        return pseudo_huber_loss(score, target, parameter)
    return LossAtScore(np.nan, np.nan, np.nan)


@formula
def squared_error(score: float, target: float) -> LossAtScore:
    excess = score - target
    return LossAtScore(0.5 * excess * excess, excess, 1.0)


@formula
def expectile_loss(score: float, target: float, alpha: float) -> LossAtScore:
    """Return the squared error, weighted by alpha if the score is below the target and by 1 - alpha otherwise."""
    excess = score - target
    weight = alpha if excess < 0.0 else 1.0 - alpha
    return LossAtScore(weight * excess * excess, 2.0 * weight * excess, 2.0 * weight)


@formula
def pinball_loss(score: float, target: float, quantile: float) -> LossAtScore:
    """Return the quantile loss. It has no curvature, so a hessian of 1 makes splits fit it by least squares."""
    value = (target - score) * (quantile if target > score else quantile - 1.0)
    return LossAtScore(value, 1.0 - quantile if score > target else -quantile if score < target else 0.0, 1.0)


@formula
def huber_loss(score: float, target: float, slope: float) -> LossAtScore:
    """Return a loss that is quadratic within `slope` of the target and linear beyond. Its hessian is taken as 1."""
    excess = score - target
    clipped = slope if excess > slope else -slope if excess < -slope else excess
    return LossAtScore(abs(clipped) * (abs(excess) - abs(clipped) * 0.5), clipped, 1.0)


@formula
def smooth_clip(offset: float) -> tuple[float, float]:
    """Return offset / root, which tends to ±1, and root = sqrt(1 + offset**2)."""
    offset = 1e100 if offset > 1e100 else -1e100 if offset < -1e100 else offset
    root = math.sqrt(1.0 + offset * offset)
    return offset / root, root


@formula
def pseudo_huber_loss(score: float, target: float, slope: float) -> LossAtScore:
    """Return slope**2 (sqrt(1 + (excess / slope)**2) - 1). Its hessian is taken as 1, as for Huber's loss."""
    excess = score - target
    clipped, root = smooth_clip(excess / slope)
    return LossAtScore(slope * clipped * excess * (root / (root + 1.0)), slope * clipped, 1.0)


@formula
def _half_deviance(score: float, target: float, power: float) -> float:
    log_target = log(target) if target > 0.0 else 0.0
    if power == 1.0:
        return target * (log_target - score - 1.0) + exp(score)
    if power == 2.0:
        return score - log_target + target * exp(-score) - 1.0
    at_target = exp((2.0 - power) * log_target) / ((1.0 - power) * (2.0 - power)) if target > 0.0 else 0.0
    at_score = exp((2.0 - power) * score) / (2.0 - power) - target * exp((1.0 - power) * score) / (1.0 - power)
    return at_target + at_score


@formula
def tweedie_loss(score: float, target: float, power: float) -> LossAtScore:
    """Return m**(2 - p) / (2 - p) - target m**(1 - p) / (1 - p) at m = exp(score), minus its value at m = target.

    Poisson has the power p = 1, and gamma p = 2.
    """
    expected = exp((2.0 - power) * score)
    observed = target * exp((1.0 - power) * score)
    hessian = (2.0 - power) * expected + (power - 1.0) * observed
    return LossAtScore(_half_deviance(score, target, power), expected - observed, hessian if hessian > _TINY else _TINY)


@formula
def _shorten(value: float) -> float:
    """Round to 20 bits, so that a whole weight below 16 multiplies it exactly in float32, as repeated rows would."""
    spread = value * _SPLITTER
    return spread - (spread - value)


@formula
def logistic_loss(score: float, target: float) -> LossAtScore:
    """Return -log of the target's probability. Its derivatives are p - target and p (1 - p), with p that of class 1."""
    against_target = -score if target > 0.0 else score
    value = (against_target if against_target > 0.0 else 0.0) + log(1.0 + exp(-abs(score)))
    first, second = both_probabilities(score)
    hessian = first * second
    hessian = hessian if hessian > _MIN_HESSIAN else _MIN_HESSIAN
    return LossAtScore(value, _shorten(-first if target > 0.0 else second), _shorten(hessian))


@formula
def cross_entropy(score: float, target: float) -> LossAtScore:
    """Return the log loss for a target that is a probability."""
    value = (score * (1.0 - target) if score > 0.0 else -score * target) + log(1.0 + exp(-abs(score)))
    first, second = both_probabilities(score)
    hessian = first * second
    hessian = hessian if hessian > _MIN_HESSIAN else _MIN_HESSIAN
    return LossAtScore(value, _shorten(second * (1.0 - target) - first * target), _shorten(hessian))


@formula
def _log_spread(spread_score: float, unit: float) -> float:
    log_spread = spread_score / unit
    log_spread = -MAX_LOG_SPREAD if log_spread < -MAX_LOG_SPREAD else log_spread
    return MAX_LOG_SPREAD if log_spread > MAX_LOG_SPREAD else log_spread


@formula
def normal_terms(mean: float, spread_score: float, target: float, unit: float) -> tuple[float, float]:
    """Return z**2 and log(standard deviation / unit). The loss is half of the first plus the second."""
    log_spread = _log_spread(spread_score, unit)
    z = (target - mean) / unit * exp(-log_spread)
    return z * z, log_spread


@formula
def normal_derivatives(
    output: int, mean: float, spread_score: float, target: float, unit: float, small_spread: float
) -> tuple[float, float]:
    """Return the gradient and hessian for the mean (output 0) or the spread (output 1), multiplied by unit**2.

    The spread's gradient is that of the loss. Its hessian is the observed plus the expected one, 2 z**2 + 2, which
    damps the steps, because a row that is fitted well looks more certain than it is.

    The mean's derivatives are those of a weighted squared error. The loss itself has the weight 1 / deviation**2, but
    a large value of a skewed y raises its own deviation, so it would lose its say and the mean would be too low. So
    the weight is max(1, small_spread / deviation). If `small_spread` is infinite, it is unit / deviation.
    """
    log_spread = _log_spread(spread_score, unit)
    inverse = exp(-log_spread)
    if output == 0:
        weight = inverse if small_spread == np.inf else small_spread / unit * inverse
        weight = 1.0 if weight < 1.0 and small_spread < np.inf else weight
        return (mean - target) * weight, weight
    z = (target - mean) / unit * inverse
    gradient = 1.0 - z * z
    return (0.0 if log_spread == -MAX_LOG_SPREAD and gradient > 0.0 else gradient * unit), 2.0 + 2.0 * z * z


@formula
def softmax_numerator(score: float, top_score: float) -> np.float32:
    """Return a class's probability before normalising. It is float32, so it can be stored in the gradient's place."""
    return np.float32(exp(score - top_score))


@formula
def softmax_derivatives(numerator: float, denominator: float, is_target: bool) -> tuple[float, float]:
    """Return one class's gradient and hessian. The hessian, 2 p (1 - p), is safe when all classes move at once."""
    probability = numerator / denominator
    hessian = 2.0 * probability * (1.0 - probability)
    gradient = probability - 1.0 if is_target else probability
    return _shorten(gradient), _shorten(hessian if hessian > _MIN_HESSIAN else _MIN_HESSIAN)


@formula
def store_derivatives(
    pairs: Float32s, row: int, derivatives: tuple[float, float], gradient_factor: float, weight: float
) -> None:
    pairs[2 * row] = derivatives[0] * gradient_factor * weight
    pairs[2 * row + 1] = derivatives[1] * weight
