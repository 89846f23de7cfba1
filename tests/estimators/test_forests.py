import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error

from gpuboost import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from tests.models import assert_same_carts, signal_table

X, y = signal_table(400, 5, missing=0.05)
LABELS = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]


def test_about_37_percent_of_rows_are_out_of_bag_for_each_tree():
    model = RandomForestRegressor(10, max_depth=1).fit(*signal_table(20_000, 2))
    for tree, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert len(rows) == tree.tree_.weighted_n_node_samples[0] == 20_000
        assert len(set(rows)) == tree.tree_.n_node_samples[0] == pytest.approx(20_000 * (1 - np.exp(-1)), rel=0.015)


def test_pasting_draws_distinct_rows():
    model = RandomForestRegressor(5, bootstrap=False, max_samples=0.25).fit(X, y)
    assert {len(set(rows)) for rows in model.estimators_samples_} == {100}
    for tree, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert_array_equal(tree.predict(X[rows]), y[rows])


def test_a_tree_is_the_one_that_its_sample_would_grow():
    rounded = np.nan_to_num(X)[:, :1]
    model = RandomForestRegressor(2, max_depth=4, max_bin=None).fit(rounded, y)
    for tree, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert_allclose(
            tree.predict(rounded), DecisionTreeRegressor(max_depth=4).fit(rounded[rows], y[rows]).predict(rounded)
        )


def test_weights_are_chances():
    weights = np.arange(400) % 3
    drawn = np.concatenate(RandomForestRegressor(40, max_depth=1).fit(X, y, weights).estimators_samples_)
    assert_allclose(np.bincount(weights[drawn]) / len(drawn), [0, 1 / 3, 2 / 3], atol=0.02)


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_votes_and_out_of_bag_figures_follow_from_the_trees(voting):
    model = RandomForestClassifier(25, min_samples_leaf=5, voting=voting, oob_score=True).fit(X, LABELS)
    shares = np.array([tree.predict_proba(X) for tree in model.estimators_])
    shares = np.eye(3)[shares.argmax(axis=2)] if voting == "hard" else shares
    assert_allclose(model.predict_proba(X), shares.mean(axis=0))
    is_out = np.array([~np.isin(np.arange(400), rows) for rows in model.estimators_samples_])
    totals, counts = np.cumsum(shares * is_out[..., None], axis=0), np.cumsum(is_out, axis=0)
    assert_allclose(model.oob_decision_function_, totals[-1] / counts[-1, :, None])
    is_wrong = model.classes_[totals.argmax(axis=2)] != LABELS
    assert_allclose(model.oob_errors_, np.average(is_wrong, axis=1, weights=counts > 0))
    assert model.oob_score_ == pytest.approx(1 - model.oob_errors_[-1])
    assert_array_equal(model.apply(X)[:, 3], model.estimators_[3].apply(X))
    assert model.decision_path(X)[0].shape == (400, sum(tree.tree_.node_count for tree in model.estimators_))


def test_a_row_that_is_never_out_of_bag_warns_and_is_left_out():
    with pytest.warns(UserWarning, match="never out of bag"):
        model = RandomForestRegressor(2, oob_score=mean_absolute_error).fit(X, y)
    in_both = np.intersect1d(*model.estimators_samples_)
    assert_array_equal(np.flatnonzero(np.isnan(model.oob_prediction_)), in_both)
    assert model.oob_score_ == pytest.approx(np.nanmean(abs(model.oob_prediction_ - y)))


def test_a_warm_start_gives_the_forest_of_one_fit():
    model = RandomForestClassifier(20, warm_start=True, oob_score=True).fit(X, LABELS)
    assert_same_carts(model.set_params(n_estimators=30).fit(X, LABELS), clone(model).fit(X, LABELS))
    with pytest.raises(ValueError, match="oob_score needs the rows"):
        model.set_params(n_estimators=31).fit(X[:300], LABELS[:300])
    assert len(model.estimators_) == 30


@pytest.mark.parametrize("max_features", [None, 2])
def test_ties_favour_no_column(max_features):
    copies = np.repeat(np.nan_to_num(X[:, :1]), 4, axis=1)
    importances = RandomForestRegressor(300, max_features=max_features).fit(copies, y).feature_importances_
    assert_allclose(importances, 0.25, atol=0.05)


def test_depth_costs_no_memory():
    chain = np.arange(300.0)[:, None]
    model = RandomForestClassifier(2, bootstrap=False, max_bin=None).fit(chain, np.arange(300) % 2)
    assert model.estimators_[0].get_depth() == 299
    assert_array_equal(model.predict(chain), np.arange(300) % 2)


@pytest.mark.parametrize(
    "options",
    [
        {"oob_score": True, "bootstrap": False},
        {"oob_score": "yes"},
        {"max_samples": 401, "bootstrap": False},
        {"class_weight": "even"},
        {"voting": "loud"},
        {"ccp_alpha": "cv"},
        {"n_estimators": 0},
    ],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RandomForestClassifier(**options).fit(X, LABELS)
