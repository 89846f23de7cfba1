"""A column as the exposure. The reference is the model of the other columns, with the column's log as base_margin."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.inspection import partial_dependence
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gpuboost
from gpuboost.backends import tuning
from gpuboost.data.elementwise import log_each
from gpuboost.data.tables.placement import on_host
from tests.models import assert_same_bits, shorten_searches
from tests.stand_in_cudf import stand_in_cudf

pytestmark = pytest.mark.filterwarnings("error:.*base_margin", "ignore:The search for rounds")


def make_policies(n_rows, seed=0):
    """Return a table whose second column is the exposure, and its counts."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 80, n_rows), "years": rng.uniform(0.05, 3, n_rows)})
    X["town"] = rng.choice(["Ayr", "Bath", "Cork"], n_rows)
    X["dealer"] = [f"dealer {each}" for each in rng.integers(0, 40, n_rows)]
    X[["power", "value", "noise"]] = rng.normal(size=(n_rows, 3))
    rates = np.exp(2 - X["age"] / 40 + (X["town"] == "Bath") + X["power"] * X["value"] / 4).to_numpy()
    return X, rng.poisson(rates * X["years"]).astype(float)


X, Y = make_policies(400)
REST, LOGS = X.drop(columns="years"), log_each(X["years"].to_numpy())
NUMBERS = X.select_dtypes("number").to_numpy()
WITH_ZEROS = X.assign(years=X["years"].where(X.index % 7 > 0, 0))


def poisson(**parameters):
    usual = {"objective": "poisson", "exposure": "years", "n_estimators": 6, "max_depth": 3, "n_jobs": 1}
    return gpuboost.GradientBoostingRegressor(**usual | parameters)


def reference(**parameters):
    return poisson(**parameters, exposure=None)


@pytest.fixture(scope="module")
def model():
    return poisson(coverage=0.8).fit(X, Y)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_estimators": "auto", "max_depth": "auto"},
        {"n_estimators": "auto", "effort": "thorough"},
        {"early_stopping_rounds": 2},
        {"colsample_bytree": 0.5, "colsample_bylevel": 0.7, "colsample_bynode": 0.5},
        {"objective": "tweedie", "max_bin": 700},
        {"objective": "gamma", "max_leaves": 5, "grow_policy": "lossguide"},
        {"balance_total": True, "sampling_method": "goss"},
        {"monotone_constraints": {"power": 1}, "interaction_constraints": [["age", "power"], ["town", "value"]]},
        {"booster": "dart", "rate_drop": 0.5},
        {"booster": "gblinear", "max_depth": "auto"},
    ],
    ids=lambda parameters: "-".join(map(str, parameters.values())),
)
def test_the_model_has_the_bits_of_base_margin(parameters, monkeypatch):
    shorten_searches(monkeypatch, 45)
    y = Y + (parameters.get("objective") == "gamma")
    actual, expected = poisson(**parameters).fit(X, y), reference(**parameters).fit(REST, y, base_margin=LOGS)
    assert_same_bits(actual.predict(X), expected.predict(REST, base_margin=LOGS))
    assert_same_bits(actual.predict_raw(X), expected.predict_raw(REST, base_margin=LOGS))
    assert_same_bits(list(actual.staged_predict(X))[2], list(expected.staged_predict(REST, base_margin=LOGS))[2])
    assert_same_bits(actual.first_rounds(2).predict(X), expected.first_rounds(2).predict(REST, base_margin=LOGS))
    assert_same_bits(pickle.loads(pickle.dumps(actual)).predict(X), actual.predict(X))
    if parameters.get("booster") == "gblinear":
        assert_array_equal(actual.coef_names_, expected.coef_names_)
        assert_same_bits(actual.coef_, expected.coef_)
    else:
        assert_array_equal(actual.get_importance(), np.insert(expected.get_importance(), 1, 0))


def test_a_large_table_whose_leaves_are_refitted_has_the_bits_of_base_margin(device, monkeypatch):
    shorten_searches(monkeypatch, 3)
    monkeypatch.setattr("gpuboost.data.holdout.split_for_search.__defaults__", (10,))
    parameters = {"n_estimators": "auto", "colsample_bynode": 0.5}
    with tuning.override(min_refit_rows=1):
        actual = poisson(**parameters, device=device).fit(X, Y)
        expected = reference(**parameters).fit(REST, Y, base_margin=LOGS)
    assert_same_bits(actual.predict(X), expected.predict(REST, base_margin=LOGS))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_copies_of_a_row_are_found_by_the_other_columns(form):
    table, y = np.tile(NUMBERS, (2, 1)), np.tile(Y, 2)
    table[400:, 1] += 1
    actual = gpuboost.cv(poisson(exposure=1), form(table), y, cv=2)
    expected = gpuboost.cv(reference(), form(np.delete(table, 1, 1)), y, cv=2, base_margin=log_each(table[:, 1]))
    assert_same_bits(actual.oof_predictions, expected.oof_predictions)


@pytest.mark.parametrize("form", [np.asarray, csr_array, np.ndarray.tolist, pd.DataFrame])
def test_positions_refer_to_the_users_table(form):
    table = np.column_stack([NUMBERS, X["town"].factorize()[0]])
    actual = poisson(
        exposure=1,
        categorical_features=[5],
        monotone_constraints=[-1, 1, 1, 0, 0, 0],
        interaction_constraints=[[0, 1, 5], [2, 3]],
    ).fit(form(table), Y)
    rest = form(np.delete(table, 1, axis=1))
    expected = reference(
        categorical_features=[4], monotone_constraints=[-1, 1, 0, 0, 0], interaction_constraints=[[0, 4], [1, 2]]
    ).fit(rest, Y, base_margin=LOGS)
    assert_same_bits(actual.predict(form(table)), expected.predict(rest, base_margin=LOGS))


def test_gpu_arrays_and_cudf_frames_give_the_bits_of_the_host(gpu, monkeypatch):
    shorten_searches(monkeypatch, 2)
    small = {"n_estimators": 2, "coverage": 0.5}
    frame, y = WITH_ZEROS[:100], (Y * (WITH_ZEROS["years"] > 0)).to_numpy()[:100]
    with stand_in_cudf(gpu.to_device) as cudf:
        array = frame.select_dtypes("number").to_numpy()
        for table, move in ((array, gpu.to_device), (frame, cudf.from_pandas)):
            actual = poisson(**small, exposure=1, device="cuda").fit(move(table), y)
            expected = poisson(**small, exposure=1, device="cpu").fit(table, y)
            for method in ("predict", "predict_raw", "predict_interval", "shap_values"):
                result = getattr(actual, method)(move(table))
                assert isinstance(result, np.ndarray) == (table is frame)
                assert_same_bits(on_host(result), getattr(expected, method)(table))
            assert_same_bits(on_host(list(actual.staged_predict(move(table)))[-1]), expected.predict(table))


def test_it_agrees_with_xgboosts_base_margin():
    shared = {"max_depth": 2, "learning_rate": 0.3, "reg_lambda": 1, "min_child_weight": 1, "subsample": 1}
    shared |= {"n_estimators": 60, "colsample_bynode": 1}
    table, y = make_policies(3000)
    table = table[["age", "years"]].assign(is_bath=(table["town"] == "Bath") * 1.0)
    rest, logs = table.drop(columns="years"), np.log(table["years"])
    theirs = xgboost.XGBRegressor(objective="count:poisson", **shared, n_jobs=1).fit(rest, y, base_margin=logs)
    ratios = poisson(**shared).fit(table, y).predict(table) / theirs.predict(rest, base_margin=logs)
    assert np.abs(ratios - 1).mean() < 0.03  # the libraries start and damp their steps differently


def test_an_eval_set_and_a_warm_start_find_the_column_by_name():
    def fit_twice(model, table, margins):
        later = table[200:].iloc[:, ::-1]
        model.fit(table[:200], Y[:200], eval_set=[(later, Y[200:])], **margins(slice(200), [LOGS[200:]]))
        return model.set_params(n_estimators=9).fit(later, Y[200:], **margins(slice(200, None), None))

    actual = fit_twice(poisson(exposure=1, warm_start=True), X, lambda rows, others: {})
    expected = fit_twice(
        reference(warm_start=True),
        REST,
        lambda rows, others: {"base_margin": LOGS[rows], "base_margin_eval_set": others},
    )
    assert_same_bits(actual.predict(X), expected.predict(REST, base_margin=LOGS))
    assert getattr(actual, "evals_result_", None) == getattr(expected, "evals_result_", None)
    actual.set_params(exposure="years", n_estimators=10).fit(X, Y)
    with pytest.raises(ValueError, match="Keep the first fit's exposure"):
        actual.set_params(exposure=None, n_estimators=11).fit(X, Y)


def test_an_eval_set_is_measured_at_its_own_exposures():
    fitted = poisson().fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])])
    expected = mean_poisson_deviance(Y[200:], fitted.predict(X[200:]))
    assert fitted.evals_result_["validation_0"]["poisson-deviance"][-1] == pytest.approx(expected)


def test_cv_and_grid_search_need_nothing_passed():
    grid = {"reg_lambda": [0, 30]}
    actual = gpuboost.grid_search(poisson(), grid, X, Y, cv=2)
    expected = gpuboost.grid_search(reference(), grid, REST, Y, cv=2, base_margin=LOGS)
    assert actual.results == expected.results
    assert_same_bits(actual.best_estimator.predict(X), expected.best_estimator.predict(REST, base_margin=LOGS))
    is_exposed = WITH_ZEROS["years"].to_numpy() > 0
    assert_array_equal(gpuboost.cv(poisson(), WITH_ZEROS, Y * is_exposed, cv=2).oof_predictions > 0, is_exposed)


def test_scikit_learn_needs_nothing_passed():
    pipeline, folds = make_pipeline(FunctionTransformer(), poisson()), list(KFold(2).split(X))
    expected = [
        reference()
        .fit(REST.iloc[kept], Y[kept], base_margin=LOGS[kept])
        .predict(REST.iloc[held], base_margin=LOGS[held])
        for kept, held in folds
    ]
    assert_same_bits(cross_val_predict(pipeline, X, Y, cv=folds), np.concatenate(expected))
    deviances = [mean_poisson_deviance(Y[held], each) for (_, held), each in zip(folds, expected, strict=True)]
    assert_allclose(-cross_val_score(pipeline, X, Y, cv=folds, scoring="neg_mean_poisson_deviance"), deviances)
    curve = partial_dependence(pipeline.fit(X, Y), X, ["years"], grid_resolution=3)
    assert_allclose(curve["average"][0] / curve["grid_values"][0], pipeline.predict(X.assign(years=1)).mean())
    bagged = gpuboost.BaggingRegressor(poisson(), 2).fit(X, Y)
    assert_allclose(bagged.predict(X.assign(years=2)), 2 * bagged.predict(X.assign(years=1)))


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@pytest.mark.parametrize(("exposure", "time"), [("years", "age"), (1, 0), ("years", 5)])
def test_every_member_of_a_bag_gets_the_columns_that_it_names(exposure, time):
    member = poisson(exposure=exposure, validation_split=time, early_stopping_rounds=2)
    bagged = gpuboost.BaggingRegressor(member, 8, max_features=1, oob_score=True, random_state=0).fit(X, Y)
    assert_allclose(bagged.predict(X.assign(years=2)), 2 * bagged.predict(X.assign(years=1)))
    name = time if isinstance(time, str) else X.columns[time]
    for each, features in zip(bagged.estimators_, bagged.estimators_features_, strict=True):
        assert {*each.feature_names_in_} == {*X.columns[features]} >= {"years", name} and len(features) <= 4
        assert f"the latest rows by {name!r}" in str(each.describe())


def test_a_member_that_draws_only_the_exposure_gets_a_feature():
    bagged = gpuboost.BaggingRegressor(poisson(), 6, max_features=1, random_state=0).fit(X[["age", "years"]], Y)
    assert {tuple(features) for features in bagged.estimators_features_} == {(0, 1), (1, 0)}


def test_a_bag_cannot_draw_the_columns_of_an_array_with_an_exposure():
    bagged = gpuboost.BaggingRegressor(poisson(exposure=1), 2).fit(NUMBERS, Y)
    assert_allclose(bagged.predict(NUMBERS * [1, 2, 1, 1, 1]), 2 * bagged.predict(NUMBERS))
    with pytest.raises(ValueError, match="needs the column of exposure"):
        bagged.set_params(max_features=3).fit(NUMBERS, Y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("parameters", [{}, {"holdout": 0.3}, {"final_estimator": Ridge(fit_intercept=False)}])
def test_a_stack_is_in_proportion_to_the_exposure(parameters):
    deep, shallow = (poisson(max_depth=depth) for depth in (3, 1))
    members = [("deep", deep), ("piped", make_pipeline(shallow)), ("none", "drop")]
    stack = gpuboost.StackingRegressor(members, **parameters).fit(X, Y)
    assert_allclose(stack.predict(X.assign(years=2)), 2 * stack.predict(X.assign(years=1)))
    assert stack.predict(X).sum() == pytest.approx(Y.sum(), rel=0.1)
    assert stack.final_estimator is parameters.get("final_estimator")


@pytest.mark.parametrize(
    ("other", "parameters"), [(None, {}), (1, {"passthrough": True}), (1, {"final_estimator": Ridge()})]
)
def test_a_stack_that_loses_the_proportion_warns(other, parameters):
    members = [("first", poisson(exposure=1)), ("second", poisson(exposure=other))]
    with pytest.warns(UserWarning, match="will not be in proportion"):
        gpuboost.StackingRegressor(members, cv=2, **parameters).fit(NUMBERS, Y)


def test_one_row_and_a_file_need_nothing_passed(model, tmp_path):
    model.save(tmp_path / "model")
    for each in (model, gpuboost.load(tmp_path / "model")):
        for row in (X.iloc[3].to_dict(), X.iloc[3], pl.from_pandas(X[3:4].iloc[:, ::-1])):
            assert_same_bits(each.predict(row), model.predict(X)[3:4])
            assert_same_bits(each.predict_interval(row), model.predict_interval(X)[3:4])
    assert model.predict(X[:0]).shape == (0,)
    assert {("Exposure", "years"), ("Columns", "7: 4 number, 1 exposure, 2 categorical")} <= {
        *model.describe().sections["Data"]
    }


@pytest.mark.parametrize("position", [-1, 2, 7, 1.0, "years"])
def test_a_file_with_a_wrong_exposure_is_refused(model, position):
    state = model.__getstate__()
    state["fitted"]["exposure"] = position
    with pytest.raises(ValueError, match="exposure cannot be right"):
        poisson().__setstate__(state)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, Y[::-1]])], ids=["one output", "two outputs"])
def test_shap_values_credit_the_column_with_its_log(y):
    fitted = poisson().fit(X, y)
    margins = LOGS if y.ndim == 1 else np.column_stack([LOGS, LOGS])
    assert_same_bits(
        fitted.predict(X), reference().fit(REST, y, base_margin=margins).predict(REST, base_margin=margins)
    )
    values = fitted.shap_values(X)
    assert_array_equal(values[:, 1], margins)
    assert_allclose(values.sum(axis=1) + fitted.expected_value_, fitted.predict_raw(X), atol=1e-12)
    assert_allclose(fitted.shap_interaction_values(X[:5]).sum(axis=2), values[:5], atol=1e-12)


def test_rows_of_exposure_0_are_left_out_of_a_fit_and_predicted_as_0(model):
    is_exposed, weights = WITH_ZEROS["years"].to_numpy() > 0, np.arange(400) % 3 / 4
    for given in (None, weights):
        expected = poisson().fit(X[is_exposed], Y[is_exposed], given if given is None else given[is_exposed])
        assert_same_bits(poisson().fit(WITH_ZEROS, Y * is_exposed, given).predict(X), expected.predict(X))
    with pytest.warns(UserWarning, match="'years' of X is the exposure, and is 0 in some rows whose y is not 0"):
        assert_same_bits(poisson().fit(WITH_ZEROS, Y, weights).predict(X), expected.predict(X))
    assert_array_equal(model.predict(WITH_ZEROS), model.predict(X) * is_exposed)
    assert_array_equal(list(model.staged_predict(WITH_ZEROS))[-1], model.predict(WITH_ZEROS))
    assert_array_equal(model.predict_interval(WITH_ZEROS), model.predict_interval(X) * is_exposed[:, None])
    assert model.predict_raw(WITH_ZEROS)[0] == model.shap_values(WITH_ZEROS)[0].sum() == -np.inf
    assert model.predict(pd.concat([WITH_ZEROS] * 3))[0] == 0  # from 1,024 rows, the CPU walks trees in another way


@pytest.mark.parametrize(("value", "shown"), [(-1, "-1"), (np.nan, "missing"), (np.inf, "inf"), (1e-40, "1e-40")])
def test_an_invalid_exposure_is_named_with_its_row(model, value, shown):
    wrong = X.assign(years=X["years"].where(X.index != 5, value))
    message = f"Column 'years' of X is the exposure, so it must be 0 or a number .* but it is {shown} at row 5"
    for call in (model.predict, model.predict_interval, model.shap_values, lambda table: poisson().fit(table, Y)):
        with pytest.raises(ValueError, match=message):
            call(wrong)
    with pytest.raises(ValueError, match=rf"In eval_set\[0\]: {message}"):
        poisson().fit(X, Y, eval_set=[(wrong, Y)])
    weights = (X.index != 5) * 1.0
    assert_same_bits(poisson().fit(wrong, Y, weights).predict(X), poisson().fit(X, Y, weights).predict(X))


def test_a_sparse_model_does_not_take_a_missing_exposure_for_0():
    with pytest.raises(ValueError, match="missing at row 0"):
        poisson(exposure=1).fit(csr_array(NUMBERS), Y).predict(NUMBERS[:1] * [1, np.nan, 1, 1, 1])


@pytest.mark.parametrize(
    ("parameters", "table", "message"),
    [
        ({"objective": None}, X, 'Set objective="poisson" for counts'),
        ({"exposure": "yrs"}, X, "exposure names 'yrs', but X has no such column"),
        ({}, NUMBERS, "exposure names 'years', but X has no column names"),
        ({"exposure": 7}, X, "no column name or position from 0 to 6"),
        ({"exposure": X["years"]}, X, "exposure must be a column's name or position, or None"),
        ({"exposure": True}, X, "exposure must be a column's name or position, or None"),
        ({"exposure": "town"}, X, "'town' of X, which is the exposure, must hold numbers, but holds text"),
        ({}, X.assign(years=pd.Timestamp("2020-01-01")), "must hold numbers, but holds dates"),
        ({"categorical_features": ["years"]}, X, "is the exposure, so it cannot be categorical"),
        ({"monotone_constraints": {"years": -1}}, X, "monotone_constraints cannot give it -1"),
        ({"validation_split": "years", "n_estimators": "auto"}, X, "cannot also be the time of validation_split"),
        ({}, X[["years"]], "X needs another column"),
        ({}, X.assign(years=0), "is not above 0 in any row"),
    ],
)
def test_a_mistake_is_explained(parameters, table, message):
    with pytest.raises(ValueError, match=message):
        poisson(**parameters).fit(table, Y)


def test_prediction_needs_the_column_and_takes_no_margins(model):
    with pytest.raises(ValueError, match="lacks columns that the model was fitted with: 'years'"):
        model.predict(REST)
    with pytest.raises(ValueError, match="To predict rates, set the exposure's column to 1"):
        model.predict(X, base_margin=0)


def test_an_exposure_in_text_is_read_as_any_other_column_is():
    table = X.assign(years=X["years"].round(2))
    typed = table.assign(years=[f"{each:.2f} years".replace(".", ",") for each in table["years"]])
    fitted = poisson().fit(typed, Y)
    assert_same_bits(fitted.predict(typed), poisson().fit(table, Y).predict(table))
    assert_same_bits(fitted.predict(typed), fitted.predict(table))
    with pytest.raises(ValueError, match="missing at row 399"):
        poisson().fit(typed.assign(years=[*typed["years"][:-1], "?"]), Y)


def type_with_commas(first):
    """Return a table of clean exposures, and one that has them as "1,500", which only the `first` may settle."""
    table = X.assign(years=(X["years"] + 1).round(3))
    texts = [f"{each:.3f}".replace(".", ",") for each in table["years"]]
    table.loc[0, "years"] = float(first.replace(",", "."))
    return table, table.assign(years=[first, *texts[1:]])


def test_later_tables_have_the_notation_of_the_training_tables_exposure():
    fits = [
        poisson(n_estimators=3, warm_start=True).fit(each, Y, eval_set=[(each[1:], Y[1:])])
        for each in type_with_commas("0,5")
    ]
    assert fits[0].evals_result_ == fits[1].evals_result_
    for fitted, each in zip(fits, type_with_commas("0,5"), strict=True):
        fitted.set_params(n_estimators=6).fit(each[1:], Y[1:])
    assert_same_bits(*(fitted.predict(X) for fitted in fits))


@pytest.mark.parametrize(("first", "weight"), [("0,5", 0), ("0,0", 1)])
def test_a_row_that_is_left_out_does_not_settle_the_notation_of_an_exposure(first, weight):
    typed, y = type_with_commas(first)[1], np.r_[0, Y[1:]]
    with pytest.warns(UserWarning, match="numbers with two readings"):
        actual, expected = poisson().fit(typed, y, np.r_[weight, np.ones(399)]), poisson().fit(typed[1:], y[1:])
    assert_same_bits(actual.predict(typed[1:]), expected.predict(typed[1:]))


@pytest.mark.parametrize(
    "ensemble",
    [
        gpuboost.BaggingRegressor(poisson(n_estimators=3), 6, random_state=0),
        gpuboost.StackingRegressor([("a", poisson(n_estimators=3)), ("b", poisson(n_estimators=1))], cv=2),
    ],
)
def test_all_members_read_an_exposure_alike(ensemble):
    assert_same_bits(*(ensemble.fit(each, Y).predict(each) for each in type_with_commas("0,5")))


def test_bagging_refuses_an_exposure_in_a_row_that_no_member_draws():
    bagging = gpuboost.BaggingRegressor(poisson(n_estimators=1), 1, random_state=0).fit(X, Y)
    row = np.setdiff1d(X.index, bagging.estimators_samples_)[0]
    with pytest.raises(ValueError, match=f"it is -1 at row {row}"):
        bagging.fit(X.assign(years=X["years"].where(X.index != row, -1)), Y)


def test_a_table_in_date_order_has_the_bits_of_base_margin_and_intervals(monkeypatch):
    shorten_searches(monkeypatch, 10)
    dates = {"start": pd.date_range("2020-01-01", periods=400, freq="53h")}
    parameters = {"n_estimators": "auto", "colsample_bytree": 0.6}
    actual = poisson(**parameters, coverage=0.8).fit(X.assign(**dates), Y)
    expected = reference(**parameters).fit(REST.assign(**dates), Y, base_margin=LOGS)
    assert_same_bits(actual.predict(X.assign(**dates)), expected.predict(REST.assign(**dates), base_margin=LOGS))
    new, y = make_policies(2000, seed=1)
    low, high = actual.predict_interval(new.assign(start=dates["start"][-1])).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.8, abs=0.1)  # only 100 rows set the width


def test_a_duration_is_an_exposure_whose_unit_changes_nothing(model):
    timed = X.assign(years=pd.to_timedelta(X["years"] * 365, "D"))
    fitted = poisson(coverage=0.8).fit(timed, Y)
    assert_allclose(fitted.predict(timed), model.predict(X), rtol=1e-4)
    assert_allclose(fitted.predict_interval(timed), model.predict_interval(X), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("objective", "spread_power"), [("poisson", 0.5), ("gamma", 1), ("tweedie", 0.5)])
def test_intervals_cover_short_and_long_exposures_alike(objective, spread_power):
    """The Tweedie case has Poisson's law of spread, which is not the one that its objective implies."""
    rng = np.random.default_rng(0)
    is_fleet = rng.random(24_000) < 0.5
    years = np.exp(rng.uniform(-2, 2, len(is_fleet))) * np.where(is_fleet, 5, 1)
    table = pd.DataFrame({"is_fleet": is_fleet, "years": years, "risk": rng.uniform(-1, 1, len(years))})
    means = 100 * np.exp(table["risk"].to_numpy()) * years
    y = rng.gamma(20, means / 20) if spread_power == 1 else rng.poisson(means)
    fitted = poisson(objective=objective, coverage=0.9).fit(table[:8000], y[:8000])
    low, high = fitted.predict_interval(table[8000:]).T
    is_covered = pd.Series((low <= y[8000:]) & (y[8000:] <= high))
    assert is_covered.mean() == pytest.approx(0.9, abs=0.02)
    assert_allclose(is_covered.groupby(pd.qcut(years[8000:], 5, labels=False)).mean(), 0.9, atol=0.05)
    # Beyond the exposures of the training rows, the middle grows in proportion, and the width by the objective's law.
    far, further = (fitted.predict_interval(table[:5].assign(years=each)) for each in (100, 400))
    assert_allclose(further.mean(axis=1), 4 * far.mean(axis=1), rtol=0.03)
    assert_allclose(np.diff(further), np.diff(far) * 2 ** fitted._fitted.objective.parameters[0])


def test_onnx_takes_the_column_as_an_input(model, tmp_path):
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {
        name: column.to_numpy(object if name in ("town", "dealer") else float) for name, column in WITH_ZEROS.items()
    }
    assert [each.name for each in session.get_inputs()] == list(X)
    assert_allclose(session.run(None, feed)[0], model.predict(WITH_ZEROS), rtol=1e-14, atol=0)
    assert np.isnan(session.run(None, feed | {"years": np.resize([-1, np.nan, np.inf], 400)})[0]).all()


def test_xgboost_gets_a_model_of_rates_only_on_request(model, tmp_path):
    with pytest.raises(ValueError, match="Pass as_rates=True, and give XGBoost the log of that column as base_margin"):
        model.export_xgboost(tmp_path / "model.json")
    model.export_xgboost(tmp_path / "model.json", as_rates=True)
    booster = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "model.json")
    assert_allclose(booster.inplace_predict(model.encode(X)), model.predict(X.assign(years=1)), rtol=1e-5)
    assert_allclose(booster.inplace_predict(model.encode(X), base_margin=LOGS), model.predict(X), rtol=1e-5)
