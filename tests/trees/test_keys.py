from gpuboost.boosting.boosters.sampling import RoundKeys
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits


def test_keys_do_not_depend_on_the_order_of_asking():
    keys = RoundKeys(2**40 + 3)
    for round_index in (500, 0, 127, 128, 1):
        for purpose in Purpose:
            assert keys.of(round_index, purpose) == random_bits(key_for(2**40 + 3, purpose), round_index)
