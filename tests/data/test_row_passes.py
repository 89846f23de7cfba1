"""The compiled passes over a fit's rows, beside numpy."""

import math

import numpy as np
import pytest

from gpuboost.backends.cpu.growth.quantiles import find_quantile
from gpuboost.collective import ALONE
from gpuboost.data.hashed_rows import StratifiedHashes, list_small_hashes
from gpuboost.data.numbering import number_values, number_whole_numbers
from gpuboost.data.sums import fixed_point, mean, sum_by_cell
from gpuboost.formulas.runtime.randomness import random_array, random_bits, random_for
from tests.models import assert_same_bits


def test_compiled_hashes_are_pythons():
    counters = np.array([0, 1, 2**31, 2**32 - 1, 2**40 + 7, -5, *range(100, 140)])
    assert random_for(2**32 - 3, counters).tolist() == [random_bits(2**32 - 3, each) for each in counters.tolist()]
    assert random_array(9, 50).tolist() == [random_bits(9, each) for each in range(50)]


@pytest.mark.parametrize(("n_rows", "bound"), [(0, 2**31), (1025, 2**32), (3000, 2**28), (10, 0)])
def test_small_hashes(n_rows, bound):
    assert_same_bits(list_small_hashes(3, n_rows, bound), np.flatnonzero(random_array(3, n_rows) < bound))


@pytest.mark.parametrize("n_distinct", [3, 2**10, 2**32])
def test_each_stratum_has_its_own_ranks(n_distinct):
    rng = np.random.default_rng(0)
    hashes, strata = 2**32 - 1 - rng.integers(n_distinct, size=5000), rng.integers(3, size=5000, dtype=np.int32)
    ranked = StratifiedHashes(hashes.astype(np.uint32), strata, 3, ALONE)
    ranks = np.array([1, 700, np.count_nonzero(strata == 2)])
    bounds = ranked.select(ranks)
    assert bounds.tolist() == [np.sort(hashes[strata == each])[rank - 1] for each, rank in enumerate(ranks)]
    for actual, expected in zip(ranked.split(bounds), (hashes < bounds[strata], hashes >= bounds[strata]), strict=True):
        assert_same_bits(actual, np.flatnonzero(expected))


@pytest.mark.parametrize("size", [5e-324, 1e-300, 1, 1e300])
@pytest.mark.parametrize("n_rows", [1, 3, 1000])
def test_fixed_point_rounds_to_nearest_at_any_size(size, n_rows):
    rng = np.random.default_rng(n_rows)
    values = size * np.append(40, rng.integers(-(2**20), 2**20, n_rows - 1) * 2.0 ** -rng.integers(15, 70, n_rows - 1))
    steps, exponent = fixed_point(values)
    assert_same_bits(steps, np.rint(np.ldexp(values, -exponent)).astype(np.int64))
    assert mean(values, None) == math.ldexp(int(steps.sum()) / n_rows, exponent)
    cells = np.arange(n_rows, dtype=np.int32) % 2
    assert sum_by_cell(values, cells, 2)[0].tolist() == [steps[::2].sum(), steps[1::2].sum()]


@pytest.mark.parametrize("dtype", ["i1", "u1", "u8", "f2", "f8", "?"])
def test_whole_numbers_of_any_type(dtype):
    values = np.array([100, 0, 7, 100, -120 if dtype[0] in "if" else 250]).astype(dtype)
    for actual, expected in zip(number_whole_numbers(values), np.unique(values, return_inverse=True), strict=True):
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("odd_one", [0.0, -0.0, 5.0, -1.0, 2.5, 2.0**20 - 1, 2.0**20, np.inf])
def test_values_count_from_one_and_gaps_are_zero(odd_one):
    values = np.array([3, np.nan, 9, odd_one, 3])
    distinct, codes = number_values(values)
    assert_same_bits(distinct, np.unique([3, 9, odd_one + 0.0]))
    np.testing.assert_array_equal(np.append(np.nan, distinct)[codes], values)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled", "equal"])
@pytest.mark.parametrize("fraction", [1e-9, 0.3, 0.5, 1 - 1e-9])
def test_a_weighted_quantile(order, fraction):
    rng, values = np.random.default_rng(0), np.arange(3000.0) // 3 - 400
    values = {"rising": values, "falling": -values, "shuffled": rng.permutation(values), "equal": values * 0}[order]
    weights = rng.integers(0, 9, len(values))
    expected = np.quantile(values, fraction, weights=weights, method="inverted_cdf")
    assert find_quantile(values.copy(), weights.copy(), fraction) == expected
