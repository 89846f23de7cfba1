import math
from decimal import Context, Decimal

import numpy as np
import pytest

from gpuboost.formulas.runtime.floats import EXACT_BITS, exp, log, power_of_two, round_to_int, to_float

_EXACT = Context(prec=40)


def errors_in_last_places(function, exact_function, values):
    pairs = [(function(value), exact_function(Decimal(value))) for value in values.tolist()]
    return np.array([float(abs(Decimal(float(found)) - exact)) / math.ulp(float(exact)) for found, exact in pairs])


def test_exp_is_within_two_units_in_the_last_place():
    generator = np.random.default_rng(0)
    hardest = (np.arange(-1000, 1000) + 0.5) * math.log(2)  # where the reduced argument is largest
    values = np.r_[generator.uniform(-700, 700, 3000), generator.normal(size=3000), hardest, -700, 700, 1e-300]
    assert errors_in_last_places(exp, _EXACT.exp, values).max() <= 2


def test_exp_is_exact_at_zero_and_clips_its_argument():
    assert exp(0.0) == exp(-0.0) == 1
    assert exp(math.inf) == exp(701.0) == exp(700.0) < math.inf
    assert exp(-math.inf) == exp(-701.0) == exp(-700.0) > 0


def test_log_is_within_two_units_in_the_last_place():
    generator, limits = np.random.default_rng(0), np.finfo(np.float64)
    near_one = 1 + generator.normal(size=1000) * 10 ** generator.uniform(-15, -1, 1000)
    values = np.r_[10 ** generator.uniform(-307, 308, 2000), generator.uniform(0.5, 2, 4000), near_one]
    values = np.r_[values, limits.smallest_normal, limits.max, math.sqrt(2), math.sqrt(0.5)]
    assert errors_in_last_places(log, _EXACT.ln, values).max() <= 2
    assert log(1.0) == 0


@pytest.mark.parametrize("size", [0.0, 0.49999999999999994, 0.5, 1.5, 2.5, 1e9 + 0.5, 2.0**EXACT_BITS - 0.75])
@pytest.mark.parametrize("sign", [-1, 1])
def test_rounding_is_to_nearest_with_ties_to_even(size, sign):
    assert round_to_int(sign * size) == round(sign * size)
    assert to_float(round(sign * size)) == round(sign * size)


def test_powers_of_two_cover_the_normal_range():
    assert [power_of_two(exponent) for exponent in range(-1022, 1024)] == [2.0**n for n in range(-1022, 1024)]
