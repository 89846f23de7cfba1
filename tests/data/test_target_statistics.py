import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.metrics import mean_squared_error

import gpuboost
from gpuboost import Dataset, GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backends import tuning
from gpuboost.backends.protocol import CategoryCodes
from gpuboost.data.labels import Labels
from gpuboost.data.target_statistics import _bucket_categories, _choose_smoothing
from tests.models import assert_same_carts, assert_same_model, signal_table


def shops(n_rows, n_categories, seed=0):
    rng = np.random.default_rng(seed)
    codes, x = rng.integers(0, n_categories, n_rows), rng.normal(size=n_rows)
    X = pd.DataFrame({"x": x, "shop": [f"s{code}" for code in codes]})
    return X, codes, x + 2 * rng.normal(size=n_categories)[codes] + 0.3 * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    "model",
    [GradientBoostingRegressor(), gpuboost.RandomForestRegressor(10), gpuboost.DecisionTreeRegressor(max_depth=8)],
)
def test_thousands_of_categories_keep_their_signal(model):
    X, _, y = shops(60_000, 3000)
    assert model.fit(X[:50_000], y[:50_000]).score(X[50_000:], y[50_000:]) > 0.9
    assert model.feature_importances_[1] > 0.6


@pytest.mark.parametrize("n_classes", [2, 3, 20])
def test_categories_can_tell_every_class(n_classes):
    X, codes, _ = shops(14_000, 600)
    model = GradientBoostingClassifier(n_estimators=20).fit(X[:12_000], codes[:12_000] % n_classes)
    assert model.score(X[12_000:], codes[12_000:] % n_classes) > 0.99
    assert model.feature_importances_.shape == (2,)


@pytest.mark.parametrize("n_rows", [1000, 8000])
def test_a_useless_id_costs_under_three_percent(n_rows):
    errors = np.zeros(2)
    for seed in range(3):
        X, y = signal_table(n_rows + 5000, 6, seed)
        with_id = (
            pd.DataFrame(X).assign(id=np.random.default_rng(seed).integers(0, 400, len(y))).astype({"id": "category"})
        )
        for index, table in enumerate((X, with_id)):
            model = GradientBoostingRegressor().fit(table[:n_rows], y[:n_rows])
            errors[index] += mean_squared_error(y[n_rows:], model.predict(table[n_rows:]))
    assert errors[1] < 1.03 * errors[0]


def test_a_rows_own_fold_cannot_move_it_within_the_order():
    rng = np.random.default_rng(0)
    coded, folds, y = CategoryCodes(0, np.arange(2.0), np.repeat([1, 2], 80)), np.arange(160) % 8, rng.normal(size=160)
    y[:80] += 3
    y[:80:8] -= 100
    whole, without = _bucket_categories(coded, folds, y, Labels(y))
    assert whole[0] < whole[1] and without[1, 1] < without[1, 2]
    assert without[0, 1] > without[0, 2]


def test_smoothing_is_the_ratio_of_the_variances():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(4000, 1)) + 3 * rng.normal(size=(4000, 10))
    assert _choose_smoothing(np.full(4000, 10.0), y.sum(axis=1), (y * y).sum()) == pytest.approx(9, rel=0.1)


def test_the_switch_and_the_threshold():
    for n_categories, are_wanted, is_bucketed in ((32, True, False), (33, True, True), (33, False, False)):
        X, _, y = shops(2000, n_categories)
        model = GradientBoostingRegressor(n_estimators=2, target_statistics=are_wanted).fit(X, y)
        assert model._forest.categories[1].is_bucketed == is_bucketed


@pytest.mark.parametrize("n_categories", [50, 400])
@pytest.mark.parametrize("has_classes", [False, True])
def test_every_route_gives_the_same_model(has_classes, n_categories):
    frame, codes, y = shops(1500, n_categories)
    X, y = np.c_[frame["x"], np.where(codes % 9, codes, np.nan)], codes % 3 if has_classes else y
    kind = GradientBoostingClassifier if has_classes else GradientBoostingRegressor
    model = kind(
        n_estimators=8, learning_rate=0.3, categorical_features=[1], eval_metric="mlogloss" if has_classes else "rmse"
    )
    watched = {"eval_set": [(X[::-1] + np.array([0, 7]), y)]}
    expected = clone(model).fit(X, y, **watched)
    assert_same_model(clone(model).fit(Dataset(X, categorical_features=[1]), y, **watched), expected)
    with tuning.override(max_sparse_fraction=1):
        assert_same_model(clone(model).fit(csr_array(X), y, **watched), expected)
    model.set_params(warm_start=True, n_estimators=3).fit(X, y, **watched)
    assert_same_model(model.set_params(n_estimators=8).fit(X, y, **watched), expected)
    if not has_classes:
        error = mean_squared_error(y, expected.predict(watched["eval_set"][0][0])) ** 0.5
        assert expected.evals_result_["validation_0"]["rmse"][-1] == pytest.approx(error)


def test_a_warm_start_on_other_rows_keeps_the_groups():
    X, _, y = shops(9000, 300)
    model = GradientBoostingRegressor(n_estimators=5, warm_start=True).fit(X[:3000], y[:3000])
    groups, before = model._forest.categories[1].bins, model.score(X[6000:], y[6000:])
    model.set_params(n_estimators=20).fit(X[3000:6000], y[3000:6000])
    assert_array_equal(model._forest.categories[1].bins, groups)
    assert model.score(X[6000:], y[6000:]) > before


def test_an_unseen_category_is_missing_and_folds_do_not_leak():
    X, _, y = shops(2000, 1000)
    model = GradientBoostingRegressor(n_estimators=20).fit(X, y)
    assert_array_equal(model.predict(X.assign(shop="new")), model.predict(X.assign(shop=None)))
    noise = np.random.default_rng(1).normal(size=2000)
    assert gpuboost.cv(model, X, noise).best_score > 0.98 * noise.std()


@pytest.mark.parametrize("n_categories", [200, 400])
def test_a_full_tree_fits_its_rows_however_many_categories_they_have(n_categories):
    X, _, y = shops(4000, n_categories)
    model = gpuboost.DecisionTreeRegressor().fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(np.asarray(model.decision_path(X).sum(axis=0))[0], model.tree_.n_node_samples)


def test_a_forests_leaves_hold_the_rows_that_prediction_sends_there():
    X, _, y = shops(3000, 700)
    forest = gpuboost.RandomForestRegressor(3, min_samples_leaf=9).fit(X, y)
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        means = pd.Series(y[rows]).groupby(tree.apply(X.iloc[rows])).mean()
        np.testing.assert_allclose(tree.tree_.value[means.index, 0, 0], means)


@pytest.mark.parametrize("n_ids", [600, 10**9])
def test_a_forest_does_not_take_useless_ids_for_the_target(n_ids):
    X, y = signal_table(6000, 4)
    with_id = pd.DataFrame(X).assign(id=[f"p{each}" for each in np.random.default_rng(1).integers(0, n_ids, 6000)])
    plain, burdened = (
        gpuboost.RandomForestRegressor(30).fit(table[:3000], y[:3000]).score(table[3000:], y[3000:])
        for table in (X, with_id)
    )
    assert burdened > plain - 0.01


def test_out_of_bag_rows_are_not_judged_by_groups_that_saw_them():
    X, codes, _ = shops(12_000, 1200)
    rng = np.random.default_rng(1)
    y = rng.normal(size=1200)[codes] + rng.normal(size=12_000)
    forest = gpuboost.RandomForestRegressor(40, oob_score=True, min_samples_leaf=20).fit(X[:6000], y[:6000])
    assert 0.2 < forest.oob_score_ < forest.score(X[6000:], y[6000:]) + 0.02


@pytest.mark.parametrize(
    "model",
    [
        gpuboost.RandomForestClassifier(30, oob_score=True),
        gpuboost.AdaBoostClassifier(n_estimators=5, resample=True),
        gpuboost.DecisionTreeClassifier(ccp_alpha="cv", ccp_folds=3),
    ],
)
def test_a_sparse_table_of_grouped_categories_is_judged_as_the_dense_one(model):
    frame, codes, y = shops(3000, 300)
    X, model = np.c_[frame["x"], codes], clone(model).set_params(categorical_features=[1])
    with tuning.override(max_sparse_fraction=1):
        assert_same_carts(clone(model).fit(csr_array(X), y > 0), model.fit(X, y > 0))
