"""Stacking and out-of-bag scores on a table whose rows have copies, where memorising could pass for learning."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import gpuboost

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
Y = X[:, 0] + np.sin(2 * X[:, 1]) + RNG.normal(size=3000)
ONCE, NEW = np.arange(1000), slice(2000, None)
TWICE, THRICE = np.tile(ONCE, 2), np.tile(ONCE, 3)
MEMBERS = [("tree", gpuboost.DecisionTreeRegressor()), ("line", LinearRegression())]


@pytest.mark.parametrize("as_table", [np.asarray, pd.DataFrame, csr_array])
@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"holdout": 0.3}], ids=str)
def test_a_stack_does_not_trust_a_member_that_memorises(options, as_table):
    stack = gpuboost.StackingRegressor(MEMBERS, **options).fit(as_table(X[THRICE]), Y[THRICE])
    assert stack.final_estimator_.coef_[0] < 0.4 and stack.score(as_table(X[NEW]), Y[NEW]) > 0.38
    assert stack.cv == options.get("cv")


def test_a_stack_of_classifiers_finds_copies_among_weighted_rows():
    members = [("tree", gpuboost.DecisionTreeClassifier()), ("line", LogisticRegression())]
    labels, weights = np.where(Y > 0, "yes", "no"), np.arange(3000) % 7
    stack = gpuboost.StackingClassifier(members).fit(X[THRICE], labels[THRICE], weights)
    [[of_tree, of_line]] = stack.final_estimator_.coef_
    assert of_tree < of_line / 2


def test_a_stack_of_several_labels_finds_copies():
    labels = (RNG.random((1000, 2)) < 0.5).astype(int)
    stack = gpuboost.StackingClassifier([("nearest", KNeighborsClassifier(1))], gpuboost.DecisionTreeClassifier())
    assert stack.fit(X[THRICE], labels[THRICE]).score(X[ONCE], labels) < 0.9


def test_a_splitter_keeps_its_own_folds():
    kinds = gpuboost.StackingRegressor, ensemble.StackingRegressor
    assert_array_equal(*(kind(MEMBERS, cv=KFold(3)).fit(X[THRICE], Y[THRICE]).predict(X) for kind in kinds))


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, 1j, "01/02/2024"], ids=str)
def test_a_column_that_only_the_members_can_read_does_no_harm(cell):
    frame = pd.DataFrame({"x": X[:50, 0], "other": [cell] * 50})
    member = make_pipeline(make_column_transformer(("passthrough", ["x"])), LinearRegression())
    gpuboost.StackingRegressor([("line", member)]).fit(frame, Y[:50])
    gpuboost.BaggingRegressor(member, 40, oob_score=True, random_state=0).fit(frame, Y[:50])


@pytest.mark.parametrize("kind", [gpuboost.RandomForestRegressor, gpuboost.BaggingRegressor])
def test_a_row_is_out_of_bag_only_if_its_copies_are(kind):
    model = kind(n_estimators=100, oob_score=True, random_state=0).fit(X[TWICE], Y[TWICE])
    assert -0.06 < model.oob_score_ - model.score(X[NEW], Y[NEW]) < 0.02
    samples = zip(model, model.estimators_samples_, strict=True)
    unseen = [np.where(np.isin(ONCE, TWICE[drawn]), np.nan, member.predict(X[ONCE])) for member, drawn in samples]
    assert model.oob_prediction_ == pytest.approx(np.nanmean(unseen, axis=0)[TWICE])


@pytest.mark.parametrize("kind", [gpuboost.RandomForestClassifier, gpuboost.BaggingClassifier])
def test_rows_that_no_member_left_out_are_blamed_on_their_copies(kind):
    with pytest.warns(UserWarning, match="never out of bag.*Replace the copies by one row"):
        model = kind(n_estimators=20, oob_score=True, random_state=0).fit(X[THRICE], Y[THRICE] > 0)
    assert model.oob_score_ < model.score(X[NEW], Y[NEW] > 0)
