"""Several targets at once, and trees whose leaves are vectors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.metrics import log_loss, mean_absolute_error, mean_squared_error
from sklearn.tree import DecisionTreeRegressor

import gpuboost
from tests.models import assert_same_bits, assert_same_model, one_tree, small_problem
from tests.plain import plain_regressor


def three_targets(n_rows=400):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 12, (n_rows, 4)).astype(float)
    return X, np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2] / 50, X[:, 3] > 4]) + rng.random((n_rows, 3))


def test_one_tree_is_scikit_learns(device):
    X, Y = three_targets()
    model = one_tree(max_depth=4, min_samples_leaf=5, device=device).fit(X, Y)
    assert len(model._forest.trees) == 1
    assert_allclose(
        model.predict(X), DecisionTreeRegressor(max_depth=4, min_samples_leaf=5).fit(X, Y).predict(X), atol=1e-6
    )


def test_vector_leaves_are_xgboosts():
    xgboost = pytest.importorskip("xgboost")
    X, Y = three_targets(2000)
    settings = {"n_estimators": 6, "learning_rate": 0.3, "max_depth": 3, "reg_lambda": 20, "base_score": 0.5}
    theirs = xgboost.XGBRegressor(**settings, multi_strategy="multi_output_tree", n_jobs=1).fit(X, Y)
    assert_allclose(plain_regressor(**settings).fit(X, Y).predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber", "poisson"])
def test_a_tree_for_each_output_equals_separate_fits(device, objective):
    X, Y = three_targets()
    model = plain_regressor(n_estimators=3, max_depth=2, objective=objective, device=device)
    separate = np.column_stack([clone(model).fit(X, y + 1).predict(X) for y in Y.T])
    assert_allclose(
        model.set_params(multi_strategy="one_output_per_tree").fit(X, Y + 1).predict(X), separate, rtol=1e-6
    )


def test_each_component_of_a_leaf_is_its_median(device):
    X, Y = three_targets()
    predictions = one_tree(objective="absolute_error", max_depth=2, device=device).fit(X, Y).predict(X)
    leaves, leaf_of_row = np.unique(predictions, axis=0, return_inverse=True)
    assert len(leaves) == 4
    for index, values in enumerate(leaves):
        assert_allclose(values, np.quantile(Y[leaf_of_row == index], 0.5, axis=0, method="inverted_cdf"))


def test_every_component_is_monotone():
    X, Y = three_targets()
    model = plain_regressor(n_estimators=20, monotone_constraints=[1, -1, 0, 0]).fit(X, Y)
    assert (model.predict(X + np.array([1, -1, 0, 0])) >= model.predict(X)).all()
    assert (model.predict(X + np.array([1, 0, 0, 0])) > model.predict(X)).any()


def test_frames_metrics_folds_and_stages():
    X, Y = three_targets()
    model = plain_regressor(n_estimators=4, eval_metric=["rmse", "mae"])
    assert_same_model(
        clone(model).fit(X, pd.DataFrame(Y), eval_set=[(X, Y.tolist())]), model.fit(X, Y, eval_set=[(X, Y)])
    )
    stages, history = list(model.staged_predict(X)), model.evals_result_["validation_0"]
    assert_allclose(history["rmse"], [mean_squared_error(Y, stage) ** 0.5 for stage in stages])
    assert_allclose(history["mae"], [mean_absolute_error(Y, stage) for stage in stages])
    result = gpuboost.cv(model, X, Y, cv=[(np.arange(300), np.arange(300, 400))])
    assert_same_bits(result.oof_predictions[300:], result.estimators[0].predict(X[300:]))


def test_a_custom_objective_gets_all_columns():
    X, Y = three_targets()
    model = plain_regressor(n_estimators=3, base_score=[0, 1, 2])
    custom = clone(model).set_params(objective=lambda y, score: (score - y, np.ones_like(y)))
    assert_allclose(custom.fit(X, Y).predict(X), model.fit(X, Y).predict(X), atol=1e-6)


def test_classes_can_share_a_tree():
    model, X, y = small_problem(4, n_estimators=30, multi_strategy="multi_output_tree")
    assert len(model.fit(X, y)._forest.trees) == 30
    assert log_loss(y, model.predict_proba(X)) < 0.75 * np.log(4)


def test_mistakes_are_named():
    X, Y = three_targets()
    model = plain_regressor(n_estimators=1, warm_start=True).fit(X, Y)
    for change, y, options, message in [
        ({}, Y[:, :2], {}, "as many columns"),
        ({}, np.where([0, 1, 0], np.nan, Y), {}, "Column 1 of y contains NaN"),
        ({}, Y, {"eval_set": [(X, Y[:, 0])]}, r"eval_set\[0\]: y has 1 column"),
        ({}, Y, {"base_margin": Y[:, 0]}, "base_margin has 1 columns"),
        ({"multi_strategy": "one_output_per_tree"}, Y, {}, "cannot be used with a new multi_strategy"),
        ({"multi_strategy": None, "base_score": [1, 2]}, Y, {}, "base_score has 2 entries"),
        ({"base_score": None, "objective": "quantile", "quantile_alpha": [0.1, 0.9]}, Y, {}, "a single number"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(**change).fit(X, y, **options)
