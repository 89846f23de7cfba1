"""A node that holds only the last cycle of a calendar part does not split on that part."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

from gpuboost import DecisionTreeRegressor, GradientBoostingRegressor, RandomForestRegressor
from tests.models import assert_gpu_equals_cpu, assert_same_carts


def make_long_trend(start, step):
    """Return a table of times up to the end of January 2024, a rising target, and which rows lie before January."""
    times, random = pd.date_range(start, "2024-01-31", freq=step), np.random.default_rng(0)
    table = pd.DataFrame({"at": times, "price": random.normal(size=len(times))})
    return table, np.array((times - times[0]) / pd.Timedelta("2D")) + random.normal(size=len(times)), times.year < 2024


@pytest.mark.parametrize(("start", "step"), [("2023-03-01", "3h"), ("2021-01-01", "D"), ("2014-01-01", "D")])
@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(n_estimators=200),
        RandomForestRegressor(20),
        DecisionTreeRegressor(max_bin=256),
        DecisionTreeRegressor(splitter="random"),
    ],
)
def test_a_trend_does_not_start_again_though_a_part_has_finer_bins_than_its_date(model, start, step):
    table, y, is_past = make_long_trend(start, step)
    with_parts, without = (
        root_mean_squared_error(y[~is_past], model.fit(each[is_past], y[is_past]).predict(each[~is_past]))
        for each in (table, table.assign(at=np.arange(len(y))))
    )
    assert with_parts < 1.1 * without


@pytest.mark.parametrize("model", [GradientBoostingRegressor(n_estimators=1, reg_lambda=0), DecisionTreeRegressor()])
@pytest.mark.parametrize(("first_late_day", "uses_weekday"), [(-8, False), (-9, True), (8, True)])
def test_the_weekday_is_used_after_a_split_that_leaves_nine_days(model, first_late_day, uses_weekday):
    table = pd.DataFrame({"at": pd.date_range("2024-03-01", periods=25).repeat(20)})
    is_late = table["at"] >= table["at"].unique()[first_late_day]
    y = np.where(is_late, 100 + 10 * (table["at"].dt.day_of_week == 0), 0)
    assert ("weekday of at" in model.fit(table, y).trees_table()["feature"]) == uses_weekday


def test_an_earlier_stretch_of_less_than_a_cycle_may_use_the_part():
    table = pd.DataFrame({"at": pd.date_range("2024-03-01", periods=24 * 20, freq="h")})
    y = np.where(table["at"] < "2024-03-02", 100 + 10 * (table["at"].dt.hour >= 13), 0)
    # The first day has three bins, so only the hour can find 13 o'clock.
    model = DecisionTreeRegressor(max_bin=60, max_depth=2).fit(table, y)
    assert root_mean_squared_error(y, model.predict(table)) == 0


@pytest.mark.parametrize("parameters", [{}, {"max_leaves": 30, "max_depth": None}, {"max_bin": 300}])
def test_a_gpu_boosts_the_same_trees(gpu, parameters):
    table, y, _ = make_long_trend("2022-06-01", "D")
    model = GradientBoostingRegressor(**{"n_estimators": 2, "max_depth": 6, "max_bin": 64} | parameters)
    assert_gpu_equals_cpu(model, table, np.exp(y / 40))


@pytest.mark.parametrize("max_leaf_nodes", [None, 30])
def test_a_gpu_grows_the_same_forest(gpu, max_leaf_nodes):
    table, y, _ = make_long_trend("2022-06-01", "D")
    model = RandomForestRegressor(2, max_depth=6, max_bin=64, max_leaf_nodes=max_leaf_nodes)
    assert_same_carts(*(clone(model).set_params(device=each).fit(table, np.exp(y / 40)) for each in ("cuda", "cpu")))
