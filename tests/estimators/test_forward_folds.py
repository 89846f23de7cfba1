"""A number of folds in `cv` and `grid_search` goes forward in time wherever a fit would."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.model_selection import KFold, TimeSeriesSplit

import gpuboost
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from tests.data.test_time_order import DAYS, ROWS, SHUFFLED, X, Y, described, make_lucky, survive
from tests.models import assert_same_bits, assert_same_model

FORWARD = "forward by 'day'"
PANEL = X.assign(day=DAYS[ROWS % 50].to_numpy())


def few(kind=Regressor, **parameters):
    return kind(**{"n_estimators": 3, "max_depth": 2} | parameters)


def list_tested(result):
    return np.flatnonzero(~np.isnan(result.oof_predictions.reshape(200, -1)[:, 0]))


def test_a_random_walk_gets_the_error_of_a_forecast():
    table = pd.DataFrame({"day": pd.date_range("2020", periods=1000)})
    y = np.random.default_rng(0).normal(size=1000).cumsum()
    forward, shuffled = (gpuboost.cv(Regressor(validation_split=each), table, y) for each in ("auto", "random"))
    assert forward.best_score == pytest.approx(gpuboost.cv(Regressor(), table, y, TimeSeriesSplit()).best_score, 0.1)
    assert forward.best_score > 4 * shuffled.best_score
    assert (forward.folds, shuffled.folds) == (FORWARD, "shuffled")


@pytest.mark.parametrize(
    ("parameters", "words"),
    [({}, FORWARD), ({"validation_split": 1}, FORWARD), ({"validation_split": "last"}, "forward by position")],
)
@pytest.mark.parametrize("n_folds", [2, 5])
def test_the_folds_are_those_of_scikit_learn(parameters, words, n_folds):
    result, expected = gpuboost.cv(few(**parameters), X, Y, n_folds), gpuboost.cv(few(), X, Y, TimeSeriesSplit(n_folds))
    assert_equal((result.history, result.oof_predictions), (expected.history, expected.oof_predictions))
    assert (result.folds, expected.folds) == (words, "as given")


@pytest.mark.parametrize("table", [X.iloc[SHUFFLED], PANEL], ids=["shuffled", "panel"])
def test_other_tables_are_shuffled(table):
    result, expected = (
        gpuboost.cv(few(), table, Y, 3),
        gpuboost.cv(few(), table, Y, KFold(3, shuffle=True, random_state=0)),
    )
    assert_same_bits(result.oof_predictions, expected.oof_predictions)
    assert result.folds == "shuffled"


def test_a_panel_goes_by_the_named_column_and_no_day_is_cut():
    steps = ROWS % 50
    folds = [(ROWS[steps < start], ROWS[(start <= steps) & (steps < stop)]) for start, stop in ((17, 33), (33, 50))]
    result = gpuboost.cv(few(validation_split="day"), PANEL, Y, 2)
    assert_array_equal(result.oof_predictions, gpuboost.cv(few(), PANEL, Y, folds).oof_predictions)


@pytest.mark.parametrize(
    ("model", "days", "y", "arguments", "n_folds", "tested"),
    [
        (few(), DAYS[::-1], Y, {}, 3, ROWS[:150]),
        (few(), DAYS.where(ROWS % 5 < 4), Y, {}, 3, ROWS[(ROWS >= 50) & (ROWS % 5 < 4)]),
        (few(), DAYS, Y, {"groups": ROWS // 7}, 3, ROWS[56:]),
        (few(), DAYS, Y, {"sample_weight": ROWS >= 40}, 3, ROWS[80:]),
        (few(booster="gblinear", max_depth="auto"), DAYS, Y, {}, 3, ROWS[50:]),
        (few(), DAYS[ROWS // 20], Y, {"cv": 500}, 9, ROWS[20:]),
        (few(Classifier), DAYS, (ROWS > 60) & (ROWS % 2 == 0), {}, 2, ROWS[100:]),
        (few(Classifier, eval_metric="auc"), DAYS, (ROWS // 50 != 2) & (ROWS % 2 == 0), {}, 2, np.r_[50:100, 150:200]),
        (few(Classifier), DAYS, np.where(ROWS == 199, 2, ROWS % 2), {}, 3, ROWS[50:199]),
        (few(Classifier), DAYS, (ROWS > 160) & (ROWS % 2 == 0), {}, 1, ROWS[180:]),
        (few(gpuboost.GradientBoostingRanker), DAYS, ROWS % 3, {"qid": ROWS // 8}, 3, ROWS[56:]),
        (few(gpuboost.GradientBoostingSurvival), DAYS, survive(ROWS > 60), {}, 2, ROWS[100:]),
    ],
)
def test_only_rows_that_can_judge_earlier_ones_are_tested(model, days, y, arguments, n_folds, tested):
    result = gpuboost.cv(model, X.assign(day=days.to_numpy()), y, **{"cv": 3} | arguments)
    assert (result.folds, len(result.estimators)) == (FORWARD, n_folds)
    assert_array_equal(list_tested(result), tested)


def test_a_column_that_a_fit_refuses_is_refused():
    with pytest.raises(ValueError, match="For a panel, leave groups out"):
        gpuboost.cv(few(validation_split="day"), PANEL, Y, groups=ROWS // 50)


def test_a_search_uses_the_same_folds_and_refits_on_all_rows():
    model = few(validation_split="day", objective="normal", learning_rate=0.3)
    search = gpuboost.grid_search(model, {"reg_lambda": [2]}, PANEL, Y, 2)
    assert search.best_score == gpuboost.cv(model.set_params(reg_lambda=2), PANEL, Y, 2).best_score
    assert_same_model(search.best_estimator, model.set_params(**search.best_params).fit(PANEL, Y))
    assert (search.folds, described(search.best_estimator, "Calibrated on")) == (FORWARD, "the latest rows by 'day'")


def test_one_lucky_period_does_not_leave_the_refit_untrained():
    y = make_lucky()
    assert (
        gpuboost.grid_search(Regressor(learning_rate=0.3), {"max_depth": [3]}, X, y).best_estimator.score(X, y) > 0.99
    )


def test_a_gpu_gives_the_same_result(gpu):
    assert_equal(*(gpuboost.cv(few(device=device), X, Y, 2).history for device in ("cuda", "cpu")))
