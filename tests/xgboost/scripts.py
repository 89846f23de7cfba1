"""A table for the scripts that run on both libraries, and the comparison of what they return."""

import numpy as np
from numpy.testing import assert_allclose

_rng = np.random.default_rng(0)
# Few distinct values, so that both libraries try the same cuts and a wrong meaning cannot hide in the noise.
X = _rng.integers(0, 40, (4000, 6)) / 10.0
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 2] > 2) / 2 - X[:, 3] / 4
AMOUNT = SIGNAL + 0.3 * _rng.normal(size=len(X))
IS_HIGH, GRADE = (AMOUNT > 0.5).astype(int), np.digitize(AMOUNT, [-0.7, 0, 0.7])
COUNT = _rng.poisson(np.exp(SIGNAL))
WEIGHT = _rng.uniform(0.5, 2, len(X))
FOUR_DIGITS = 1e-4


def assert_near(actual, expected, tolerance=FOUR_DIGITS):
    """The numbers may differ by this fraction of the largest."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            assert_near(actual[key], expected[key], tolerance)
    else:
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)
