import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.linear_model import LinearRegression

from gpuboost import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
)
from tests.tables import mixed_problem


def test_out_of_fold_stacking_is_scikit_learns():
    booster, X, y = mixed_problem(0)
    members = [("forest", RandomForestRegressor(5)), ("booster", booster)]
    ours, theirs = (kind(members, LinearRegression()) for kind in (StackingRegressor, ensemble.StackingRegressor))
    assert_array_equal(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X))


def test_the_blender_learns_only_from_rows_that_the_members_never_saw():
    X, y = np.arange(200.0)[:, None], np.random.default_rng(0).normal(size=200)
    model = StackingRegressor([("tree", DecisionTreeRegressor()), ("none", "drop")], LinearRegression(), holdout=0.3)
    recalled = model.fit(X, y).estimators_[0].predict(X)
    is_held = recalled != y
    assert is_held.sum() == 60
    assert_allclose(model.final_estimator_.coef_, LinearRegression().fit(recalled[is_held, None], y[is_held]).coef_)
    assert model.cv is None and not hasattr(model.estimators[0][1], "tree_")


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("options", [{}, {"holdout": 0.4}, {"holdout": 0.4, "stack_method": "predict"}], ids=str)
def test_frames_pass_through_with_their_strings(options, library):
    _, X, codes = mixed_problem(3)
    X, labels = X.set_index(X.index[::-1]), np.array(["x", "y", "z"])[codes]
    X = X if library == "pandas" else pytest.importorskip("polars").from_pandas(X)
    model = StackingClassifier(
        [("forest", RandomForestClassifier(9))], DecisionTreeClassifier(max_depth=2), passthrough=True
    )
    model.set_params(**options).fit(X, labels)
    assert list(model.final_estimator_.feature_names_in_[-4:]) == list(X.columns)
    assert_array_equal(np.asarray(model.transform(X)["size"]), np.asarray(X["size"]))
    assert model.score(X[list(X.columns)[::-1]], labels) > 0.45


@pytest.mark.parametrize("options", [{"holdout": 1.0}, {"holdout": 0.2, "cv": 3}, {"holdout": 0.2}], ids=str)
def test_a_holdout_that_cannot_work_is_refused(options):
    with pytest.raises(ValueError, match="holdout"):
        StackingClassifier([("tree", DecisionTreeClassifier())], **options).fit(np.eye(21), [0] * 20 + [1])


@pytest.mark.parametrize("holdout", [None, 0.3])
def test_a_single_class_is_predicted(holdout):
    X = np.arange(40.0).reshape(20, 2)
    model = StackingClassifier([("tree", DecisionTreeClassifier())], holdout=holdout).fit(X, ["only"] * 20)
    assert (model.predict(X[:2]).tolist(), model.predict_proba(X[:2]).tolist()) == (["only"] * 2, [[1.0]] * 2)
