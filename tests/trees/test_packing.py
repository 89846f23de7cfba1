"""A packed tree loses nothing, and takes under half the bytes."""

import pickle

import numpy as np
import pytest

from gpuboost import RandomForestClassifier, RandomForestRegressor
from gpuboost.backends.layout import list_sizes
from gpuboost.cart import forests
from gpuboost.cart.packing import pack, unpack
from tests.models import assert_same_bits, random_cart_case, signal_table


@pytest.mark.filterwarnings("ignore:.*never out of bag", "ignore:R\\^2 score")
@pytest.mark.parametrize("seed", range(60))
def test_every_field_comes_back_from_memory_and_from_a_pickle(monkeypatch, seed):
    grown = []
    monkeypatch.setattr(forests, "pack", lambda cart: grown.append(cart) or pack(cart))
    estimator, data = random_cart_case(seed)
    model = estimator.set_params(device="cpu", n_jobs=1).fit(*data)
    for cart, loaded in zip(grown or model._fitted.carts, pickle.loads(pickle.dumps(model))._fitted.carts, strict=True):
        for expected, unpacked, read in zip(cart, unpack(pack(cart)), loaded, strict=True):
            assert_same_bits(unpacked, expected)
            assert_same_bits(read, expected)


@pytest.mark.parametrize("n_columns", [128, 129])
def test_the_last_feature_fits_its_type(n_columns):
    X = np.zeros((300, n_columns))
    X[:, -1] = np.arange(300) >= 2
    model = RandomForestRegressor(1, bootstrap=False).fit(X, X[:, -1], np.full(300, 1000))
    (cart,) = model._fitted.carts
    assert cart.nodes["feature"].tolist() == [n_columns - 1, -1, -1]
    assert (cart.nodes["weight"].tolist(), cart.row_counts.tolist()) == ([300_000, 2000, 298_000], [300, 2, 298])


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_a_forest_takes_under_half_the_bytes_of_its_nodes(kind):
    X, y = signal_table(3000, 3)
    model = kind(10, max_bin=256, random_state=0).fit(X, y > 0 if kind is RandomForestClassifier else y)
    whole = sum(list_sizes(tuple(model._fitted.carts)))
    assert sum(list_sizes(tuple(model._fitted.carts.packed))) < len(pickle.dumps(model)) < whole / 2
