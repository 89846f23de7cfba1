import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from gpuboost import Dataset
from gpuboost.data.labels import Labels


def find_keys(X, y):
    return Dataset(X)._table.mark_duplicates(Labels(np.asarray(y, float))).holdout_keys


def test_copies_share_a_key_and_no_other_rows_do():
    rng = np.random.default_rng(0)
    X, y, rows = rng.normal(size=(500, 4)), rng.integers(2, size=500), rng.integers(500, size=900)
    keys = find_keys(X[rows], y[rows])
    assert ((keys[:, None] == keys) == (rows[:, None] == rows)).all()


def test_a_sample_finds_a_few_copies_in_a_large_table():
    X = np.random.default_rng(0).normal(size=(200_000, 6))
    assert find_keys(X, X[:, 0]) is None
    X[-4000:] = X[:4000]
    keys = find_keys(X, X[:, 0])
    assert (keys[-4000:] == keys[:4000]).all() and len(np.unique(keys)) > 195_900


@pytest.mark.parametrize("noise", [0, 1])
def test_rows_that_repeat_by_chance_are_no_copies(noise):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(3000, 4))
    assert find_keys(X, X.sum(axis=1) + noise * rng.normal(size=3000) > 6) is None


def test_a_few_chance_meetings_are_no_copies_even_if_their_targets_agree():
    X = np.random.default_rng(0).integers(250, size=(3000, 2))
    assert find_keys(X, X[:, 0] > 99) is None


def test_new_outcomes_of_the_same_product_are_no_copies():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 8))[rng.integers(60, size=3000)]
    assert find_keys(X, X[:, 0] + rng.normal(size=3000) > 0) is None


def test_a_toy_table_has_no_copies():
    assert find_keys(np.tile(np.arange(4)[:, None], (50, 9)), [0, 1, 2, 3] * 50) is None


def test_a_table_to_look_categories_up_in_has_no_copies():
    shops = np.arange(2000) % 500
    assert find_keys(pd.DataFrame({"shop": shops, "town": shops % 9}, dtype="category"), shops % 7) is None


def test_rare_categories_tell_rows_apart():
    X = pd.DataFrame({"id": [f"n{row % 900}" for row in range(1800)], "size": np.arange(1800) % 900 % 7})
    assert len(np.unique(find_keys(X, np.zeros(1800)))) == 900


def test_a_sparse_table_has_the_keys_of_its_dense_form():
    X = np.random.default_rng(0).normal(size=(200, 90))
    X = np.tile(X * (X > 1.7), (2, 1))
    assert Dataset(csr_array(X))._table.bins.is_sparse
    assert find_keys(csr_array(X), X[:, 0]).tolist() == find_keys(X, X[:, 0]).tolist()
