"""The distributions of the noise in a log survival time. Logarithms keep them accurate far into the tails."""

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import exp, log

NORMAL_NOISE, LOGISTIC_NOISE, EXTREME_NOISE = range(3)
LOG_SQRT_2_PI = 0.9189385332046727


@formula
def log_density(noise: int, z: float) -> tuple[float, float, float]:
    """Return the log density at z, and the first two derivatives of its negative."""
    if noise == NORMAL_NOISE:
        return -0.5 * z * z - LOG_SQRT_2_PI, z, 1.0
    if noise == EXTREME_NOISE:
        hazard = exp(z)
        return z - hazard, hazard - 1.0, hazard
    odds = exp(-abs(z))
    more = 1.0 / (1.0 + odds)
    slope = (1.0 - odds) * more
    return -abs(z) - 2.0 * log(1.0 + odds), slope if z > 0.0 else -slope, 2.0 * odds * more * more


@formula
def _mills_ratio(x: float) -> float:
    """Return the normal probability above x >= 0, divided by the density at x, to 13 digits."""
    inverse = 1.0 / (x + 4.0)
    # The polynomial interpolates (x + 4) times the ratio at the 20 Chebyshev points of t = (x - 4) / (x + 4).
    t = (x - 4.0) * inverse
    t2 = t * t
    odd = ((3.292225301265717e-08 * t2 - 3.721041139215228e-07) * t2 + 2.533302176743745e-06) * t2
    odd = (((odd - 1.4817157170909926e-05) * t2 + 8.808397524262547e-05) * t2 - 0.0005792661159318869) * t2
    odd = (((odd + 0.004087855189767708) * t2 - 0.018900450823788616) * t2 - 0.4675409629994517) * t2
    even = ((-5.6787393987178804e-08 * t2 + 4.0688901208341107e-07) * t2 - 1.2886732292827218e-06) * t2
    even = (((even + 1.6035263342928375e-06) * t2 - 4.7019217618071685e-06) * t2 + 0.0003342234209497974) * t2
    even = (((even - 0.008722292071423252) * t2 + 0.1513917620649914) * t2 + 0.9704095548750451) * t2
    return ((odd - 1.5237709108199777) * t + (even + 1.893219063308448)) * inverse


@formula
def log_of_rest(log_part: float) -> float:
    """Return log(1 - e**log_part), for a negative argument."""
    if log_part < -1e-3:
        return log(1.0 - exp(log_part))
    return log(1e-300 - log_part) + log_part * (0.5 + log_part / 24.0)


@formula
def log_tail(noise: int, z: float, is_upper: bool) -> float:
    """Return the log of the probability above z if `is_upper`, and otherwise of that below z."""
    if noise == EXTREME_NOISE:
        return -exp(z) if is_upper else log_of_rest(-exp(z))
    x = z if is_upper else -z
    if noise == LOGISTIC_NOISE:
        return -(x if x > 0.0 else 0.0) - log(1.0 + exp(-abs(x)))
    smaller = log(_mills_ratio(abs(x))) - 0.5 * x * x - LOG_SQRT_2_PI
    return smaller if x > 0.0 else log_of_rest(smaller)
