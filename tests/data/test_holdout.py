import numpy as np
import pytest

from gpuboost.data.holdout import hold_out
from gpuboost.data.labels import Labels


def test_each_class_gives_its_share_and_keeps_a_row():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 3, 4], [100, 10, 1, 20]))
    kept, held = hold_out(Labels(labels, classes=[np.arange(5)]), 0.6, 0)
    assert np.bincount(labels[held]).tolist() == [60, 6, 0, 0, 12]
    assert sorted([*kept, *held]) == list(range(len(labels)))


def test_the_seed_chooses_the_rows():
    first, again, other = (hold_out(Labels(np.zeros(100)), 0.2, seed)[1].tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_too_few_rows_are_named():
    with pytest.raises(ValueError, match="holds out none of the 3 rows"):
        hold_out(Labels(np.zeros(3)), 0.1, 0)
