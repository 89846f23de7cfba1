"""Spellings and situations in which a script could train another model than it means. XGBoost is the reference."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

import gpuboost.xgboost
from tests.xgboost.scripts import AMOUNT, GRADE, IS_HIGH, X, assert_near

xgboost = pytest.importorskip("xgboost")

SMALL = {"max_depth": 3}
BINARY, CLASSES = SMALL | {"objective": "binary:logistic"}, SMALL | {"objective": "multi:softprob", "num_class": 4}
# Before 3.4, XGBoost gives no value to a root that is lighter than min_child_weight. And its log loss has a ceiling.
FOR_RARE_CLASSES = {"min_child_weight": 0, "max_delta_step": 1}
FRAME = pd.DataFrame(X).add_prefix("c")


def assert_alike(script):
    assert_near(script(gpuboost.xgboost), script(xgboost))


def train_and_predict(params):
    return lambda xgb: xgb.train(params, xgb.DMatrix(X, AMOUNT), 3).predict(xgb.DMatrix(X))


@pytest.mark.parametrize(
    "params",
    [
        *({"interaction_constraints": empty} for empty in ("", "[]", [], (), [[]], "[[]]")),
        *({"monotone_constraints": empty} for empty in ("()", (), {})),
        {"base_score": "[5E-1]"},
        {"base_score": 0},
        {"eta": "+.5", "seed": -1},
    ],
    ids=repr,
)
def test_an_unusual_spelling(params):
    assert_alike(train_and_predict(SMALL | params))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "pair",
    [
        {"eta": 0.1, "learning_rate": 0.9},
        {"lambda": 1, "reg_lambda": 500},
        {"alpha": 1, "reg_alpha": 50},
        {"gamma": 0, "min_split_loss": 1e6},
        {"eta": 0.1, "learning_rate": None},
    ],
    ids=repr,
)
def test_both_names_of_a_parameter(pair, step):
    params = SMALL | dict(list(pair.items())[::step])
    assert_alike(train_and_predict(params))
    assert_alike(lambda xgb: xgb.XGBRegressor(n_estimators=3, **params).fit(X, AMOUNT).predict(X))


def test_seed_and_nthread_overrule_their_other_names():
    model = gpuboost.xgboost.XGBRegressor(n_estimators=1, seed=1, random_state=2, nthread=1, n_jobs=2).fit(X, AMOUNT)
    assert (model.get_booster().model.random_state, model.get_booster().model.n_jobs) == (1, 1)


@pytest.mark.parametrize("params", [{"eta": 0.9}, {"base_score": 7}, {}], ids=repr)
def test_a_continued_fit_obeys_its_own_parameters(params):
    def script(xgb):
        table = xgb.DMatrix(X, AMOUNT)
        first = xgb.train(SMALL | {"learning_rate": 0.1, "base_score": 1}, table, 2)
        return xgb.train(params, table, 2, xgb_model=first).predict(xgb.DMatrix(X))

    assert_alike(script)


def test_zero_rounds_add_no_tree():
    def script(xgb):
        table = xgb.DMatrix(X, AMOUNT)
        none = xgb.XGBRegressor(n_estimators=0).fit(X, AMOUNT).get_booster()
        three = xgb.train(SMALL, table, 3, xgb_model=none)
        still_three = xgb.train(SMALL, table, 0, xgb_model=three)
        assert [each.num_boosted_rounds() for each in (none, three, still_three)] == [0, 3, 3]
        return still_three.predict(table)

    assert_alike(script)
    with pytest.raises(ValueError, match="at least one round"):
        gpuboost.xgboost.XGBRegressor(n_estimators=0).fit(X, AMOUNT).predict(X)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:logistic", "count:poisson", "binary:logitraw"])
def test_a_classifier_cuts_its_prediction_at_a_half(objective):
    assert_alike(lambda xgb: xgb.XGBClassifier(n_estimators=4, objective=objective, **SMALL).fit(X, IS_HIGH).predict(X))


@pytest.mark.parametrize("base_score", [None, 0.2])
@pytest.mark.parametrize("with_margins", ["first", "second", "measured"])
def test_margins_replace_the_start_only_where_they_are_given(with_margins, base_score):
    def script(xgb):
        first, second, measured = (
            xgb.DMatrix(X, IS_HIGH, base_margin=X[:, 5] - 2 if name == with_margins else None)
            for name in ("first", "second", "measured")
        )
        booster, log = xgb.train(BINARY | {"base_score": base_score}, first, 2), {}
        options = {"evals": [(measured, "new")], "evals_result": log, "verbose_eval": False}
        return {"values": xgb.train(BINARY, second, 2, xgb_model=booster, **options).predict(xgb.DMatrix(X)), **log}

    assert_alike(script)


@pytest.mark.parametrize("columns", [list("uvwxyz"), list(FRAME.columns[::-1]), [5, 4, 3, 2, 1, 0]], ids=str)
@pytest.mark.parametrize("fitted_on", [FRAME, pd.DataFrame(X), X], ids=["names", "numbers", "array"])
def test_columns_that_are_not_validated_go_by_position(fitted_on, columns):
    def script(xgb):
        model, other = xgb.XGBRegressor(n_estimators=3, **SMALL).fit(fitted_on, AMOUNT), FRAME.set_axis(columns, axis=1)
        booster, table = model.get_booster(), xgb.DMatrix(other)
        return {
            "estimator": model.predict(other, validate_features=False),
            "booster": booster.predict(table, validate_features=False),
            "contributions": booster.predict(table, validate_features=False, pred_contribs=True),
        }

    assert_alike(script)


def test_the_names_of_a_matrix_replace_those_of_its_frame():
    def script(xgb):
        fit, new = (xgb.DMatrix(each, AMOUNT, feature_names=list("uvwxyz")) for each in (FRAME, FRAME.add_prefix("_")))
        return xgb.train(SMALL, fit, 3, evals=[(new, "new")], verbose_eval=False).predict(new)

    assert_alike(script)


@pytest.mark.parametrize(
    ("params", "first_y", "second_y", "batch"),
    [
        (BINARY, IS_HIGH, IS_HIGH, IS_HIGH == 0),
        (BINARY, IS_HIGH, IS_HIGH, IS_HIGH == 1),
        (BINARY, IS_HIGH, expit(AMOUNT), GRADE > 0),
        (BINARY, expit(AMOUNT), IS_HIGH, GRADE > 0),
        (CLASSES, GRADE, GRADE, GRADE != 1),
        (CLASSES | FOR_RARE_CLASSES, GRADE.clip(max=2), GRADE, GRADE > 0),
    ],
    ids=["zeros", "ones", "then_fractions", "then_classes", "a_class_leaves", "a_class_arrives"],
)
def test_continuing_on_a_batch_with_other_labels(params, first_y, second_y, batch):
    def script(xgb):
        first, second, log = xgb.DMatrix(X, first_y), xgb.DMatrix(X[batch], second_y[batch]), {}
        options = {"evals": [(first, "first"), (second, "second")], "evals_result": log, "verbose_eval": False}
        booster = xgb.train(params, second, 2, xgb_model=xgb.train(params, first, 2), **options)
        return {"scores": booster.predict(second, output_margin=True), "log": log["second"]}

    assert_alike(script)


@pytest.mark.parametrize(("params", "y"), [(BINARY, IS_HIGH), (CLASSES, GRADE)], ids=["binary", "classes"])
def test_a_classifier_continues_on_a_batch_as_train_does(params, y):
    xgb, batch = gpuboost.xgboost, y != 0
    first = xgb.XGBClassifier(n_estimators=2, **SMALL).fit(X, y)
    second = xgb.XGBClassifier(n_estimators=2, **SMALL).fit(X[batch], y[batch], xgb_model=first)
    expected = xgb.train(params, xgb.DMatrix(X[batch], y[batch]), 2, xgb_model=first).inplace_predict(X)
    assert_array_equal(second.classes_, first.classes_)
    assert_array_equal(second.predict_proba(X)[:, -1], expected.reshape(len(X), -1)[:, -1])


@pytest.mark.filterwarnings("error")
def test_predicting_without_margins_gives_no_warning():
    model = gpuboost.xgboost.XGBRegressor(n_estimators=1).fit(X, AMOUNT, base_margin=X[:, 0])
    assert model.predict(X).shape == AMOUNT.shape


def test_a_classifier_of_one_class_or_of_more_than_it_sees():
    assert_alike(lambda xgb: xgb.XGBClassifier(n_estimators=2).fit(X, 0 * GRADE).predict_proba(X))
    assert_alike(lambda xgb: xgb.XGBClassifier(n_estimators=2, **CLASSES).fit(X, IS_HIGH).predict_proba(X))


@pytest.mark.parametrize(
    ("params", "y"), [(BINARY, 0 * GRADE), (CLASSES, GRADE.clip(max=2))], ids=["binary", "classes"]
)
def test_folds_that_lack_a_class(params, y):
    y = np.append(y.max() + 1, y[1:])  # one row has the last class, so one fold trains without it
    params = params | FOR_RARE_CLASSES | {"max_depth": 1}
    assert_alike(lambda xgb: xgb.cv(params, xgb.DMatrix(X, y), 3).filter(like="mean").to_dict("list"))


@pytest.mark.parametrize(("params", "y"), [(BINARY, IS_HIGH), (CLASSES, GRADE)], ids=["binary", "classes"])
@pytest.mark.parametrize("metric", ["auc", "aucpr"])
def test_an_area_is_nan_for_a_table_that_lacks_a_class(metric, params, y):
    for xgb in (gpuboost.xgboost, xgboost):
        whole, log = xgb.DMatrix(X, y), {}
        evals = [(xgb.DMatrix(X[y > 0], y[y > 0]), "part"), (whole, "whole")]
        with pytest.warns(UserWarning, match="lacks a class|only positive or negative"):
            xgb.train(params | {"eval_metric": metric}, whole, 2, evals=evals, evals_result=log, verbose_eval=False)
        assert np.isnan(log["part"][metric]).all() and min(log["whole"][metric]) > 0.5


def test_a_custom_objective_of_several_classes_starts_from_a_half():
    def squared(scores, table):
        return scores - np.eye(4)[table.get_label().astype(int)], np.ones(scores.shape)

    assert_alike(lambda xgb: xgb.train(CLASSES, xgb.DMatrix(X, GRADE), 2, obj=squared).predict(xgb.DMatrix(X), True))
