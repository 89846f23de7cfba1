import pickle
import weakref
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, issparse
from sklearn.base import clone

import gpuboost
from gpuboost import Dataset
from gpuboost.backends import tuning
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Bins, EvalTable, Routing
from gpuboost.formulas.layouts.records import ROUTE, WALK
from tests.fitted import make_table
from tests.models import assert_same_carts, assert_same_model, random_case


def in_batches(X, y, bounds):
    return lambda: ((X[start:stop], y[start:stop]) for start, stop in pairwise([0, *bounds, len(y)]))


@pytest.mark.parametrize("seed", range(100))
def test_batches_give_the_model_of_the_whole_table(seed):
    estimator, (X, y, _), thresholds = random_case(seed)
    X = X.toarray() if issparse(X) else X
    bounds = np.sort(np.random.default_rng(seed).integers(0, len(y) + 1, seed % 5))
    options = {name: getattr(estimator, name) for name in ("max_bin", "categorical_features")}
    with tuning.override(**thresholds, min_by_row_bytes=seed % 2 * 10**9):
        dataset = Dataset.from_batches(in_batches(X, y, bounds), **options)
        assert_same_model(clone(estimator).fit(dataset), estimator.fit(X, y))


@pytest.mark.parametrize("n_columns", [1, 8, 37])
def test_bins_kept_by_row_serve_every_use(device, n_columns):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 20, (200, n_columns)), rng.normal(size=200)
    with tuning.override(min_by_row_bytes=0):
        dataset = Dataset.from_batches(in_batches(X, y, [70]))
        assert dataset._table.bins.is_by_row
        booster = gpuboost.GradientBoostingRegressor(
            n_estimators=2, max_depth=2, early_stopping_rounds=2, device=device
        )
        assert_same_model(clone(booster).fit(dataset), booster.fit(X, y))
        for missing in ("learned", "surrogate"):
            tree = gpuboost.DecisionTreeRegressor(max_depth=2, max_bin=256, missing=missing, device=device)
            assert_same_carts(clone(tree).fit(dataset), tree.fit(X, y))


def test_what_only_some_batches_show_is_learned():
    X, y = make_table()
    X = X.assign(
        late=[None] * 200 + ["a", "b"] * 50,
        huge=np.arange(300) * 2**46,
        ids=pd.Categorical(np.arange(300) // 100 * 2**60 + np.arange(300) % 3),
        fine=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) * 1000 + (np.arange(300) == 299), "ms"),
    )
    labels = np.where(np.arange(300) > 280, "rare", np.where(y > 4, "high", "low"))
    reordered = [(X[:100], labels[:100]), (X[100:100], []), (X[100:][X.columns[::-1]], pd.Series(labels[100:]))]
    dataset, model = Dataset.from_batches(lambda: reordered), gpuboost.GradientBoostingClassifier(n_estimators=3)
    assert dataset._table.schema == Dataset(X)._table.schema
    assert_same_model(clone(model).fit(dataset), model.fit(X, labels))


@pytest.mark.parametrize(
    "as_categories",
    [
        pd.Categorical,
        lambda labels: pd.Series(labels, dtype="category"),
        lambda labels: pytest.importorskip("pyarrow").array(labels).dictionary_encode(),
        lambda labels: pd.DataFrame({"code": labels, "is_odd": labels % 2}).astype("category"),
    ],
    ids=["categorical", "series", "arrow", "frame"],
)
def test_labels_that_look_like_prices_are_classes_if_given_as_categories(as_categories):
    X, labels = np.arange(150.0)[:, None], np.arange(150) * 7
    tree = gpuboost.DecisionTreeClassifier(max_depth=2, max_bin=256, device="cpu")
    with pytest.raises(ValueError, match="pass the labels as text or categories"):
        clone(tree).fit(Dataset.from_batches(in_batches(X, labels, [70])))

    dataset = Dataset.from_batches(lambda: [(X[:70], as_categories(labels[:70])), (X[70:], as_categories(labels[70:]))])
    assert type(dataset.y) is np.ndarray
    tree.fit(X, as_categories(labels))
    for each in dataset, pickle.loads(pickle.dumps(dataset)):
        assert_same_carts(clone(tree).fit(each), tree)


def test_parquet_row_groups(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    X, y = make_table()
    X.assign(y=y).to_parquet(tmp_path / "table", row_group_size=64)

    def read():
        for batch in parquet.ParquetFile(tmp_path / "table").iter_batches(64):
            yield batch.drop_columns("y"), batch["y"]

    assert_same_model(
        gpuboost.GradientBoostingRegressor().fit(Dataset.from_batches(read)),
        gpuboost.GradientBoostingRegressor().fit(X, y),
    )


def test_no_more_than_two_batches_are_alive_at_once():
    alive = []

    def read():
        for seed in range(6):
            assert sum(batch() is not None for batch in alive) <= 2
            X = np.random.default_rng(seed).normal(size=(50, 3))
            alive.append(weakref.ref(X))
            yield X, X[:, 0]

    assert Dataset.from_batches(read).shape == (300, 3)
    assert all(batch() is None for batch in alive)


def test_a_cell_past_two_to_the_31_is_found():
    """Pages that are never touched take no memory."""
    n_rows, n_features = 2**20, 2100
    routes, walks = np.zeros(3, ROUTE), np.array([(0, 1, 0, 0)], WALK)
    routes["feature"], routes["left"], routes["n_bins"] = n_features - 1, [1, 1, 2], [1, 9, 9]
    columns = np.zeros((n_features, n_rows), np.uint8)
    columns[-1, -1] = 1
    bins = Bins(columns, n_rows, np.arange(n_features + 1) * 2, np.zeros(n_features, bool))
    with open_backend("cpu", 1) as backend:
        tally = backend.start_eval_scores(bins, EvalTable(np.zeros((1, n_rows)), np.zeros(n_rows)))
        tally.add_trees(Routing(walks, routes, np.array([[0.0], [0], [1]])))
    assert np.flatnonzero(tally.read_scores()[0]).tolist() == [n_rows - 1]


ONCE = iter([(np.eye(2), [0, 1])])


@pytest.mark.parametrize(
    ("make_iterator", "error", "message"),
    [
        (iter([]), TypeError, "must be a function"),
        (list, ValueError, "no rows"),
        (lambda: ONCE, ValueError, "start anew"),
        (lambda: [np.eye(3)], TypeError, "pairs"),
        (lambda: [(np.eye(2), [0])], ValueError, "2 rows of X"),
        (lambda: [(np.eye(2), [0, 1]), (np.eye(3), [0, 1, 2])], ValueError, "3 columns"),
        (
            lambda: [(pd.DataFrame({"a": [each]}), [0]) for each in (pd.Timestamp(0), "x")],
            ValueError,
            "'a' of X mixes values of different kinds: dates and text, such as 'x'",
        ),
        (lambda: [(csr_array(np.eye(2)), [0, 1])], TypeError, "sparse"),
    ],
)
def test_bad_batches_are_named(make_iterator, error, message):
    with pytest.raises(error, match=message):
        Dataset.from_batches(make_iterator)
