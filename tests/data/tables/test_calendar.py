"""The calendar parts of dates, from the intake to the explanations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, root_mean_squared_error

import gpuboost
from gpuboost import Dataset, GradientBoostingRegressor
from tests.models import assert_gpu_equals_cpu, assert_same_bits, assert_same_model

TIMES = pd.date_range("2023-01-01", periods=24 * 120, freq="h")
X = pd.DataFrame({"sold_at": TIMES, "price": np.random.default_rng(0).normal(size=len(TIMES))})
Y = (100 * np.sin(TIMES.hour / 24 * 2 * np.pi) + 80 * (TIMES.day_of_week >= 5) + 10 * X["price"].to_numpy()).to_numpy()


def few(**parameters):
    return GradientBoostingRegressor(**{"n_estimators": 8, "max_depth": 4} | parameters)


CLASSIFIERS = [
    gpuboost.GradientBoostingClassifier(n_estimators=100),
    gpuboost.RandomForestClassifier(30),
    gpuboost.DecisionTreeClassifier(),
    gpuboost.AdaBoostClassifier(gpuboost.DecisionTreeClassifier(max_depth=3, max_features=1)),
]


def split_names(model):
    return set(model.trees_table()["feature"]) - {None}


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_the_parts_are_those_of_pandas(unit):
    ticks = np.random.default_rng(0).integers(-(5 * 10**18), 5 * 10**18, 2000)
    times = pd.Series(pd.to_datetime(ticks).as_unit(unit)).where(np.arange(2000) % 9 > 0)
    table = pd.DataFrame({"at": times, "other": 1.0})
    encoded = few(n_estimators=1).fit(table, np.arange(2000)).encode(table)
    assert_array_equal(encoded[:, 2:], np.c_[times.dt.hour, times.dt.day_of_week, times.dt.day, times.dt.month])


@pytest.mark.parametrize(
    ("times", "parts"),
    [
        (pd.date_range("2024-03-01", periods=8, freq="D"), []),
        (pd.date_range("2024-03-01", periods=9, freq="D"), ["weekday"]),
        (pd.date_range("2024-03-01", periods=33, freq="D"), ["weekday", "day"]),
        (pd.date_range("2024-03-01", periods=25 * 60, freq="min"), []),
        (pd.date_range("2024-03-01", periods=26, freq="h"), ["hour"]),
        (pd.date_range("2023-12-01", "2024-12-31"), ["weekday", "day"]),
        (pd.date_range("2023-12-01", "2025-01-01"), ["weekday", "day", "month"]),
        (pd.date_range("2024-01-01", "2024-10-31").insert(0, pd.Timestamp(0)), ["weekday", "day"]),
        (pd.date_range("2024-03-01", periods=9, freq="s"), []),
        (pd.date_range("2024-03-01", periods=9, freq="MS"), ["weekday"]),
        (pd.date_range("2024-03-01", periods=14, freq="MS"), ["weekday", "month"]),
        (pd.timedelta_range("1h", periods=9, freq="7h"), []),
        (pd.date_range("2024-03-01", periods=9, freq="D").astype("category"), []),
    ],
)
def test_only_the_parts_that_repeat_are_derived(times, parts):
    table, y = pd.DataFrame({"at": times}), np.arange(len(times))
    batches = [(table.iloc[rows], y[rows]) for rows in np.array_split(y[::-1], 7)]
    for model in (few().fit(table, y), few().fit(Dataset.from_batches(batches.copy))):
        assert model._fitted.schema.matrix_names == ("at", *(f"{part} of at" for part in parts))


def make_trend():
    """Return a table of the days from March to January, a rising target, and which rows lie before January."""
    times, random = pd.date_range("2023-03-01", "2024-01-31"), np.random.default_rng(0)
    table = pd.DataFrame({"at": times, "price": random.normal(size=len(times))})
    return table, np.arange(len(times)) / 2 + random.normal(size=len(times)), times.year == 2023


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(),
        GradientBoostingRegressor(effort="thorough"),
        GradientBoostingRegressor(n_estimators=200, colsample_bynode=0.3),
        GradientBoostingRegressor(n_estimators=200, colsample_bylevel=0.5),
        GradientBoostingRegressor(n_estimators=200, colsample_bytree=0.5),
        gpuboost.DecisionTreeRegressor(random_state=0),
        gpuboost.DecisionTreeRegressor(splitter="random"),
        gpuboost.RandomForestRegressor(20),
        gpuboost.RandomForestRegressor(20, max_features="sqrt"),
    ],
)
def test_a_trend_from_march_to_december_predicts_january_as_well_as_without_parts(model):
    table, y, is_past = make_trend()
    with_parts, without = (
        root_mean_squared_error(y[~is_past], model.fit(each[is_past], y[is_past]).predict(each[~is_past]))
        for each in (table, table.assign(at=np.arange(len(y))))
    )
    assert with_parts < 1.1 * without


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_january_stays_in_the_class_that_a_trend_reached_in_december(model):
    table, y, is_past = make_trend()
    classes = np.digitize(y, [50, 100, 145])
    assert model.fit(table[is_past], classes[is_past]).score(table[~is_past], classes[~is_past]) == 1


@pytest.mark.parametrize("kind", [GradientBoostingRegressor, lambda: gpuboost.RandomForestRegressor(20)])
def test_hourly_demand_is_predicted_beyond_the_last_date(kind):
    model = kind().fit(X[:2200], Y[:2200])
    assert root_mean_squared_error(Y[2200:], model.predict(X[2200:])) < 0.1 * Y.std()
    assert model.n_features_in_ == len(model.feature_importances_) == 2
    assert model.feature_importances_[0] > 0.9


def make_daily_cycle(n_other_columns):
    """Return a table of two months and two weeks of hours, a target that follows the hour, and the two months' rows."""
    times, random = pd.date_range("2024-03-01", "2024-05-14", freq="h"), np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(len(times), n_other_columns))).add_prefix("x").assign(at=times)
    y = 10 * np.sin(table["at"].dt.hour / 24 * 2 * np.pi) + random.normal(0, 0.3, len(times))
    return table, y, times.month < 5


@pytest.mark.parametrize(
    ("n_other_columns", "parameters"),
    [
        *((n_other_columns, {}) for n_other_columns in (0, 1, 4, 12)),
        (4, {"early_stopping_rounds": 10}),
        *((n_other_columns, {"n_estimators": 200}) for n_other_columns in (3, 4)),
        *((0, {"n_estimators": 200, f"colsample_by{each}": 0.3}) for each in ("tree", "level", "node")),
        (4, {"effort": "thorough"}),
        (4, {"booster": "dart"}),
    ],
)
def test_two_months_of_a_daily_cycle_predict_the_next_two_weeks(n_other_columns, parameters):
    table, y, is_past = make_daily_cycle(n_other_columns)
    model = GradientBoostingRegressor(**parameters).fit(table[is_past], y[is_past])
    assert r2_score(y[~is_past], model.predict(table[~is_past])) > 0.995


@pytest.mark.parametrize(
    ("n_other_columns", "model"),
    [
        (4, gpuboost.DecisionTreeRegressor()),
        (4, gpuboost.RandomForestRegressor(20)),
        (0, gpuboost.RandomForestRegressor(20, max_features="sqrt")),
    ],
)
def test_trees_and_forests_predict_two_weeks_of_a_daily_cycle(n_other_columns, model):
    table, y, is_past = make_daily_cycle(n_other_columns)
    assert model.fit(table[is_past], y[is_past]).score(table[~is_past], y[~is_past]) > 0.995


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_three_classes_follow_a_daily_cycle_for_two_more_weeks(model):
    table, y, is_past = make_daily_cycle(4)
    classes = np.digitize(y, [-3.8, 3.8])
    assert model.fit(table[is_past], classes[is_past]).score(table[~is_past], classes[~is_past]) == 1


def test_a_daily_cycle_is_predicted_beside_columns_of_signal_and_of_noise():
    table, y, is_past = make_daily_cycle(12)
    y = y + table[["x0", "x1", "x2", "x3"]].sum(axis=1)
    assert GradientBoostingRegressor().fit(table[is_past], y[is_past]).score(table[~is_past], y[~is_past]) > 0.99


def test_columns_are_still_sampled_if_the_date_matters_little():
    table, y, _ = make_daily_cycle(7)
    model = GradientBoostingRegressor(early_stopping_rounds=3).fit(table, y / 20 + table.filter(like="x").sum(axis=1))
    assert model.chosen_params_["colsample_bynode"] == 0.5


def test_every_way_of_giving_the_dates_gives_one_model():
    polars = pytest.importorskip("polars")
    expected = few().fit(X, Y)
    as_text = X.assign(sold_at=X["sold_at"].astype(str))
    for table in (as_text, polars.from_pandas(X)):
        assert_same_model(few().fit(table, Y), expected)
        assert_same_bits(expected.predict(table), expected.predict(X))
    for table in (X, as_text):  # no batch has two months
        batches = [(table[TIMES.month == month], Y[TIMES.month == month]) for month in range(1, 5)]
        assert_same_model(few().fit(Dataset.from_batches(batches.copy)), expected)
    assert_same_model(few().fit(Dataset(X), Y), expected)
    assert_same_bits(expected.predict(X.iloc[77].to_dict()), expected.predict(X)[77:78])
    assert expected.predict(X[:0]).shape == (0,) and expected.shap_values(X[:0]).shape == (0, 2)


def test_explanations_go_to_the_date_and_name_its_part():
    model = few().fit(X, Y)
    values = model.shap_values(X)
    assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(X), atol=1e-9)
    assert values.shape == X.shape and values[:, 0].std() > 5 * values[:, 1].std()
    assert {"hour of sold_at", "weekday of sold_at"} <= split_names(model)
    assert "weekday of sold_at" in str(model.describe())
    pytest.importorskip("matplotlib")
    assert any("weekday of sold_at" in text.get_text() for text in gpuboost.plot_tree(model).texts)


def test_a_tree_view_keeps_to_the_users_columns():
    tree = gpuboost.DecisionTreeRegressor(max_depth=1).fit(X, Y).tree_
    assert (tree.n_features, tree.feature[0]) == (2, 0) and np.isnan(tree.threshold[0])


@pytest.mark.filterwarnings("ignore:.*collide in float32")
def test_an_export_reads_what_encode_gives(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    for table in (X, X.rename(columns={"price": "hour of sold_at"})):
        model = few().fit(table, Y)
        model.export_xgboost(tmp_path / "model.json")
        predicted = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(model.encode(table))
        assert_allclose(predicted, model.predict(table), atol=1e-3)


def test_constraints_on_a_date_bind_its_parts():
    for table in (X, Dataset(X)):
        model = few(monotone_constraints={"sold_at": 1}).fit(table, Y + np.arange(len(Y)))
        assert "sold_at" in split_names(model) <= set(X)
    apart = few(interaction_constraints=[["price"]], n_estimators=30).fit(X, Y * X["price"])
    nodes = pd.DataFrame(apart.trees_table()).dropna(subset="feature")
    assert {*nodes.groupby("tree")["feature"].agg(lambda names: (names == "price").mean())} == {0, 1}


def test_the_parts_can_be_left_out():
    seconds = X.assign(sold_at=TIMES.as_unit("s").astype(np.int64))
    assert_same_model(few(calendar_parts=False).fit(X, Y), few().fit(seconds, Y))
    assert len(GradientBoostingRegressor(booster="gblinear", n_estimators=2).fit(X, Y).coef_) == 2
    with pytest.raises(ValueError, match="Dataset of dates cannot be used with calendar_parts=False"):
        few(calendar_parts=False).fit(Dataset(X), Y)


def test_a_warm_start_and_an_eval_set_read_the_same_parts():
    model = few(warm_start=True, learning_rate=0.3, n_estimators=4).fit(X, Y)
    model.set_params(n_estimators=8).fit(X, Y, eval_set=[(X[:5], Y[:5])])
    assert_same_bits(model.predict(X), few(learning_rate=0.3).fit(X, Y).predict(X))
    rmse = root_mean_squared_error(Y[:5], model.predict(X[:5]))
    assert model.evals_result_["validation_0"]["rmse"][-1] == pytest.approx(rmse)


def test_a_gpu_gives_the_same_model(gpu):
    assert_gpu_equals_cpu(few(n_estimators=2, monotone_constraints={"price": 1}), X[::9], Y[::9])


def test_the_last_nanosecond_of_a_day_lies_on_that_day():
    ends = pd.Series(pd.date_range("1960-01-01", periods=300, freq="127D", unit="ns") - pd.Timedelta(1, "ns"))
    model = gpuboost.DecisionTreeRegressor().fit(ends.to_frame("end"), np.arange(300))
    assert (model.encode(ends.to_frame("end"))[:, 1:] == np.c_[ends.dt.weekday, ends.dt.day, ends.dt.month]).all()
