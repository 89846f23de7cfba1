"""What a model remembers of its rows."""

import numpy as np
import pytest

from gpuboost.data.copies import hash_targets
from gpuboost.data.labels import Labels
from gpuboost.data.seen_rows import _sketch, add_rows, are_same_rows, bound_seen_fraction

Y = np.random.default_rng(0).normal(size=20_000)


@pytest.mark.parametrize("first", [0, 2500, 5000, 10_000])
def test_the_bounds_are_close_to_the_fraction_of_seen_rows(first):
    lower, upper = bound_seen_fraction(add_rows(None, Labels(Y[:10_000])), Labels(Y[first : first + 10_000]))
    assert lower <= 1 - first / 10_000 <= upper < lower + 0.2


def test_ties_are_not_taken_for_seen_rows():
    assert bound_seen_fraction(add_rows(None, Labels(Y[:10_000].round())), Labels(Y[10_000:].round())) == (0, 1)


def test_the_same_rows_are_known_in_any_order_until_others_have_come():
    seen = add_rows(None, Labels(Y[:100]))
    assert are_same_rows(seen, Labels(Y[99::-1])) and not are_same_rows(seen, Labels(Y[1:101]))
    assert not are_same_rows(add_rows(seen, Labels(Y[1:101])), Labels(Y[:100]))


def test_a_sketch_gives_only_a_weak_hint_of_whether_one_row_was_there():
    sketch = add_rows(None, Labels(Y[:400])).sketch
    owns = [_sketch(Labels(y), hash_targets(y), len(sketch)) for y in Y[:800, None]]
    assert np.mean((np.array(owns) @ sketch > 0) == (np.arange(800) < 400)) < 0.62
