"""The warning for pandas and cuDF objects whose indexes hold the same labels in different orders."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import gpuboost
from gpuboost.data.row_order import warn_if_reordered
from tests.stand_in_cudf import stand_in_cudf

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
Y = (X["a"] > 0) * 1
ONES = pd.Series(1.0, X.index)
FEW = {"n_estimators": 2}
ESTIMATORS = [
    gpuboost.GradientBoostingRegressor(**FEW),
    gpuboost.GradientBoostingClassifier(**FEW),
    gpuboost.DecisionTreeRegressor(),
    gpuboost.DecisionTreeClassifier(),
    gpuboost.RandomForestRegressor(**FEW),
    gpuboost.RandomForestClassifier(**FEW),
    gpuboost.AdaBoostClassifier(**FEW),
    gpuboost.AdaBoostClassifier(GaussianNB(), **FEW),
    gpuboost.BaggingRegressor(**FEW),
    gpuboost.BaggingClassifier(**FEW),
    gpuboost.StackingRegressor([("tree", gpuboost.DecisionTreeRegressor())], cv=2),
    gpuboost.StackingClassifier([("tree", gpuboost.DecisionTreeClassifier())], cv=2),
]


def list_warned(call, *arguments, **named):
    """Return the pair of arguments that each warning names."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **named)
    messages = [str(each.message) for each in caught if "matched by position" in str(each.message)]
    return [message.removeprefix("The indexes of ").split(" hold ")[0] for message in messages]


@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_fit_and_score_warn_once(model):
    for call in (model.fit, model.score):
        assert list_warned(call, X, Y[::-1]) == ["X and y"]
        assert list_warned(call, X, Y, ONES[::-1]) == ["X and sample_weight"]
        assert list_warned(call, X[::-1], Y[::-1], ONES[::-1]) == []


def test_every_argument_with_a_value_for_each_row_is_checked():
    model, back = gpuboost.GradientBoostingRegressor(**FEW), ONES[::-1]
    queries = pd.Series(np.arange(60) // 6)
    assert list_warned(model.fit, X, Y, eval_set=[(X, Y[::-1])]) == ["X and y"]
    assert list_warned(model.fit, X.to_numpy(), Y, back) == ["y and sample_weight"]
    assert list_warned(gpuboost.cv, model, X, Y[::-1], 2) == ["X and y"]
    assert list_warned(gpuboost.cv, model, X, Y, 2, groups=queries[::-1]) == ["X and groups"]
    assert set(list_warned(gpuboost.grid_search, model, {"gamma": [0]}, X, Y[::-1], 2)) == {"X and y"}
    for call in (model.fit, model.score):
        assert list_warned(call, X, Y, base_margin=back) == ["X and base_margin"]
    assert list_warned(gpuboost.Dataset, X, sample_weight=back) == ["X and sample_weight"]
    assert list_warned(gpuboost.Dataset.from_batches, lambda: [(X, Y[::-1])]) == ["X and y"]
    ranker, survival = gpuboost.GradientBoostingRanker(**FEW), gpuboost.GradientBoostingSurvival(**FEW)
    for call in (ranker.fit, ranker.score):
        assert list_warned(call, X, Y, qid=queries[::-1]) == ["X and qid"]
    for call in (survival.fit, survival.score):
        assert list_warned(call, X, {"event": Y, "time": (queries + 1)[::-1]}) == ["X and y['time']"]


def test_the_staged_methods_check_their_arguments():
    assert list_warned(gpuboost.AdaBoostClassifier(**FEW).fit(X, Y).staged_score, X, Y[::-1]) == ["X and y"]
    model = gpuboost.GradientBoostingRegressor(**FEW).fit(X, Y)
    assert list_warned(model.staged_predict, X, base_margin=ONES[::-1]) == ["X and base_margin"]


def test_cudf_objects_are_checked_and_equal_indexes_are_not_downloaded(gpu):
    model, rows = gpuboost.GradientBoostingRegressor(n_estimators=1, max_depth=1), np.arange(60) * 7 % 60
    with stand_in_cudf(gpu.to_device) as cudf:
        table, y = cudf.from_pandas(X.iloc[rows]), cudf.from_pandas(Y.iloc[rows])
        assert list_warned(warn_if_reordered, X=table, y=y) == [] and cudf.bytes_downloaded == 0
        assert list_warned(model.fit, table, Y.iloc[rows]) == []
        for pair in [(table, cudf.from_pandas(Y)), (table, Y), (X, y)]:
            assert list_warned(model.fit, *pair) == list_warned(model.score, *pair) == ["X and y"]


DAYS = pd.date_range("2020", periods=3)
PAIRS = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])


@pytest.mark.parametrize(
    ("index", "other", "warns"),
    [
        ([0, 1, 2], [2.0, 0.0, 1.0], True),
        (["a", "a", "b"], ["a", "b", "a"], True),
        (["a", 1, None], [None, "a", 1], True),
        (DAYS, DAYS[::-1], True),
        (PAIRS, PAIRS[::-1], True),
        (pd.CategoricalIndex(list("abc")), list("cab"), True),
        (pd.Index([0, 1, 2], dtype="Int64"), [0, 1, 2], False),
        (["a", "a", "b"], ["a", "b", "b"], False),
        ([5, 9, 2], [0, 1, 2], False),
        (DAYS, [0, 1, 2], False),
        (DAYS, DAYS.tz_localize("UTC")[::-1], False),
        (PAIRS, [0, 1, 2], False),
        (pd.Series([[1], [2], [3]]), [0, 1, 2], False),
    ],
)
def test_only_the_same_labels_in_another_order_give_a_warning(index, other, warns):
    assert len(list_warned(warn_if_reordered, X=pd.Series(0, index), y=pd.Series(0, other))) == warns


def test_equal_indexes_are_never_hashed(monkeypatch):
    monkeypatch.setattr(pd.Index, "factorize", None)
    warn_if_reordered(X=X, y=Y.set_axis(np.arange(60)))
