"""Floating-point building blocks made of +, -, *, / and bit operations, which every device rounds alike."""

import numpy as np

from gpuboost.formulas.runtime.compiling import formula

# Adding this leaves a float with no bits after the point, so its low bits are the nearest integer.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
EXACT_BITS = 51  # `round_to_int` and `to_float` are exact for magnitudes below 2**EXACT_BITS

_LOG2_E = 1.4426950408889634
_LN2_HIGH = 0.693145751953125  # it has few bits, so its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06
_EXP_LIMIT = 700.0


@formula
def bits_of(value: float) -> int:
    """Return the bits of a float64 as an integer. For floats that are not negative, this keeps their order."""
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@formula
def from_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@formula
def power_of_two(exponent: int) -> float:
    return from_bits((exponent + 1023) << 52)


@formula
def round_to_int(value: float) -> int:
    """Round to the nearest integer, with ties to even. Unlike a cast, this vectorises on every CPU."""
    return bits_of(value + ROUNDER) - ROUNDER_BITS


@formula
def to_float(integer: int) -> float:
    """Convert an integer to a float, as the inverse of `round_to_int`."""
    return from_bits(integer + ROUNDER_BITS) - ROUNDER


@formula
def exp(x: float) -> float:
    """Return e**x, accurate to 2 units in the last place. x is first clipped to ±700."""
    x = -_EXP_LIMIT if x < -_EXP_LIMIT else x
    x = _EXP_LIMIT if x > _EXP_LIMIT else x
    exponent = round_to_int(x * _LOG2_E)
    doublings = to_float(exponent)
    r = (x - doublings * _LN2_HIGH) - doublings * _LN2_LOW
    # This is Taylor's series from r**2 to r**13, in three parts that the processor can compute in parallel.
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    return (1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))) * power_of_two(exponent)


@formula
def log(x: float) -> float:
    """Return the natural logarithm of a number that is positive and not subnormal."""
    exponent = (bits_of(x) >> 52) - 1023
    mantissa = from_bits(bits_of(x) - (exponent << 52))
    if mantissa > 1.4142135623730951:
        mantissa, exponent = mantissa * 0.5, exponent + 1
    # log(m) = 2 atanh(s) = 2 (s + s**3 / 3 + s**5 / 5 + ...), with |s| < 0.172.
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for term in range(11):
        series = (series + 1.0 / (23 - 2 * term)) * (s * s)
    return exponent * _LN2_HIGH + (2.0 * s + (2.0 * s * series + exponent * _LN2_LOW))
