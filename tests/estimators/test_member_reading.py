"""The whole table decides how an ensemble's members read it, whichever rows each of them gets."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import clone
from sklearn.dummy import DummyRegressor

import gpuboost
from gpuboost import BaggingRegressor, DecisionTreeRegressor, StackingRegressor
from tests.models import assert_same_bits

RNG = np.random.default_rng(0)
AMOUNTS = np.r_[5.5, RNG.integers(1000, 9999, 119) / 1000]
DAYS = pd.to_datetime({"year": RNG.integers(2015, 2024, 120), "month": 3, "day": np.r_[25, RNG.integers(1, 13, 119)]})
CODES = np.where(AMOUNTS > 5, "a", "b").tolist()
NOISE = RNG.normal(size=120)
Y = AMOUNTS + DAYS.dt.day.to_numpy() + NOISE

# Each column as it is typed, and clean. Only the first row shows how the typed one must be read.
COLUMNS = {
    "dates": (DAYS.dt.strftime("%d/%m/%Y").tolist(), DAYS.tolist()),
    "commas": (["5,5", *(f"{each:.3f}".replace(".", ",") for each in AMOUNTS[1:])], AMOUNTS.tolist()),
    "a gap among numbers": (["?", *AMOUNTS[1:].tolist()], [None, *AMOUNTS[1:].tolist()]),
    "a number among text": ([3, *CODES[1:]], ["3", *CODES[1:]]),
}
TREE = DecisionTreeRegressor(max_depth=3)
BOOSTER = gpuboost.GradientBoostingRegressor(n_estimators=3)
ENSEMBLES = {
    "bagging": BaggingRegressor(n_estimators=20, oob_score=True, random_state=0),
    "some columns": BaggingRegressor(BOOSTER, 8, bootstrap_features=True, random_state=0),
    "stacking": StackingRegressor([("tree", TREE), ("booster", BOOSTER)], cv=2),
    "nested": StackingRegressor([("bagging", BaggingRegressor(TREE, 3, random_state=0))], cv=2),
    "blending": StackingRegressor([("tree", TREE)], TREE, holdout=0.5, passthrough=True),
    "other half": StackingRegressor([("tree", TREE)], TREE, holdout=0.5, passthrough=True, random_state=1),
}


def make_frame(values):
    return pd.DataFrame({"noise": NOISE, "typed": pd.Series(values, dtype=object)})


def test_a_warning_of_the_members_points_at_the_users_line():
    model = BaggingRegressor(n_estimators=2, random_state=0).fit(make_frame(COLUMNS["commas"][0]), Y)
    with pytest.warns(UserWarning, match="'about 5' cannot be read") as caught:
        model.predict(make_frame(["about 5"] * 120))
    assert {each.filename for each in caught} == {__file__}


def list_warnings(work, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work(*arguments)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("as_table", [np.asarray, pd.DataFrame])
def test_bagging_refuses_a_value_in_a_row_that_no_member_draws(as_table):
    X = np.column_stack([AMOUNTS, NOISE]).astype(object)
    model = BaggingRegressor(n_estimators=2, random_state=0).fit(as_table(X), Y)
    row = np.setdiff1d(range(120), model.estimators_samples_)[0]
    X[row, 1] = {"a": 1}
    with pytest.raises(TypeError, match="Column 1 of X holds a value of type dict"):
        model.fit(as_table(X), Y)
    assert len(model.fit(as_table(X), Y, np.arange(120) != row).estimators_) == 2


@pytest.mark.parametrize("ensemble", [BaggingRegressor(DummyRegressor()), StackingRegressor([("a", DummyRegressor())])])
def test_other_members_may_take_values_that_ours_refuse(ensemble):
    X = make_frame([{"a": 1}] * 120)
    assert ensemble.fit(X, Y).predict(X).shape == (120,)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("as_table", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_a_column_that_one_row_settles_gives_the_model_of_the_clean_column(ensemble, column, as_table):
    typed, clean = (as_table(make_frame(each)) for each in COLUMNS[column])
    actual, expected = (clone(ENSEMBLES[ensemble]).fit(each, Y) for each in (typed, clean))
    assert_same_bits(actual.predict(typed), expected.predict(clean))
    assert b"_Settled" not in pickle.dumps(actual)


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_a_stray_gives_one_warning_for_all_members(ensemble):
    X, model = make_frame(["about 5", *AMOUNTS[1:].tolist()]), clone(ENSEMBLES[ensemble])
    for messages in list_warnings(model.fit, X, Y), list_warnings(getattr(model, "transform", model.predict), X):
        assert len(messages) == 1 and "'about 5' cannot be read" in messages[0]


@pytest.mark.filterwarnings("error")
def test_a_member_may_name_a_column_of_doubtful_text_as_categorical():
    X, named = make_frame(["01/02/2024", "03/04/2024"] * 60), DecisionTreeRegressor(categorical_features=["typed"])
    assert BaggingRegressor(named, 2).fit(X, Y).estimators_[0].is_categorical_[1]
    stack = StackingRegressor([("named", named), ("plain", TREE)], cv=2).fit(make_frame(COLUMNS["commas"][0]), Y)
    assert stack.named_estimators_.named.is_categorical_[1] and stack.named_estimators_.plain.is_categorical_ is None


@pytest.mark.parametrize("options", [{"cv": 2}, {"holdout": 0.5}, {"cv": 2, "n_jobs": 2}])
def test_a_stack_of_classifiers_reads_text_in_workers_and_with_routed_weights(options):
    with sklearn.config_context(enable_metadata_routing=True):
        member = gpuboost.GradientBoostingClassifier(n_estimators=3).set_fit_request(sample_weight=True)
        stack = gpuboost.StackingClassifier([("a", member), ("b", "drop")], **options)
        tables, weights = list(map(make_frame, COLUMNS["dates"])), 1 + np.arange(120) % 3
        assert_same_bits(*(stack.fit(X, Y > 12, sample_weight=weights).predict_proba(X) for X in tables))
