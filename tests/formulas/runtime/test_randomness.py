import numpy as np
import pytest
from scipy.stats import chisquare

from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits, scramble, shuffled_place

_N_DRAWS = 1 << 16
_NOISE = 5 * 0.5 / np.sqrt(_N_DRAWS)  # five standard errors of a fair bit's mean


def draws(key, counters):
    return random_bits(key, np.array(counters, np.int64))


def bit_means(values):
    return (values[:, None] >> np.arange(32) & 1).mean(axis=0)


def test_scramble_is_the_last_step_of_murmur_hash_3():
    """Its published hashes of no bytes, with the seeds 0, 1 and 2**32 - 1."""
    assert [scramble(seed) for seed in (0, 1, 0xFFFFFFFF)] == [0, 0x514E28B7, 0x81F16F39]


@pytest.mark.parametrize("key", [0, 1, 2**32 - 1])
def test_bits_are_fair_and_no_draw_repeats(key):
    values = draws(key, range(_N_DRAWS))
    assert values.min() >= 0 and values.max() < 2**32 and len(set(values)) == _N_DRAWS
    assert abs(bit_means(values) - 0.5).max() < _NOISE


@pytest.mark.parametrize("bit", [0, 1, 15, 16, 31])
def test_one_bit_of_the_key_or_the_counter_changes_half_of_the_result(bit):
    counters = np.arange(_N_DRAWS) * 7919
    for other in (draws(77 ^ 1 << bit, counters), draws(77, counters ^ 1 << bit)):
        assert abs(bit_means(draws(77, counters) ^ other) - 0.5).max() < _NOISE


def test_python_integers_and_int64_give_the_same_bits():
    counters = [0, 1, 2**31 - 1, 2**31, 2**32 - 1]
    assert [random_bits(2**32 - 1, counter) for counter in counters] == draws(2**32 - 1, counters).tolist()


def test_each_seed_and_purpose_has_its_own_key():
    seeds = [*range(100), 2**32, 2**32 + 1, 2**63]
    assert len({key_for(seed, purpose) for seed in seeds for purpose in Purpose}) == len(seeds) * len(Purpose)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 31, 32, 33, 1000])
def test_shuffled_places_are_a_permutation(count):
    for key in (0, 1, 77, 2**32 - 1):
        assert sorted(shuffled_place(key, place, count) for place in range(count)) == list(range(count))


@pytest.mark.parametrize("count", [2, 3, 5, 8, 17])
def test_each_shuffled_place_is_as_likely(count):
    places = [shuffled_place(key, count - 1, count) for key in range(3000)]
    assert chisquare(np.bincount(places, minlength=count)).pvalue > 1e-4


@pytest.mark.parametrize("count", [4, 5, 8, 12])
def test_every_pair_of_places_is_drawn_together_about_as_often(count):
    """A mere rotation would pass the test above, and always draw neighbours."""
    n_keys, n_drawn = 3000, count // 2
    is_drawn = np.array(
        [[shuffled_place(key, place, count) < n_drawn for place in range(count)] for key in range(n_keys)]
    )
    together = (is_drawn.T.astype(int) @ is_drawn)[np.triu_indices(count, 1)] / n_keys
    chance = n_drawn * (n_drawn - 1) / (count * (count - 1))
    assert abs(together - chance).max() < 5 * np.sqrt(chance * (1 - chance) / n_keys)
