"""Column sampling draws a date and its calendar parts together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binomtest
from sklearn.base import clone

from gpuboost import DecisionTreeRegressor, GradientBoostingClassifier, GradientBoostingRegressor, RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.data.derivations import Derivation
from gpuboost.data.lots import chain_lots, extend_lots, number_lots
from gpuboost.data.schema import ColumnSchema, Schema
from tests.models import assert_gpu_equals_cpu, assert_same_carts, two_dates_table


def test_only_calendar_parts_share_a_lot():
    parts = Derivation("hour", (0,)), Derivation("day", (0,)), Derivation("month", (2,))
    columns = ColumnSchema("date"), ColumnSchema("number"), ColumnSchema("date")
    lots = extend_lots(number_lots(Schema(columns, derived=(*parts, Derivation("difference", (0, 2))))), 8)
    assert_array_equal(lots, [0, 1, 2, 0, 0, 2, 3, 4])
    assert_array_equal(chain_lots(lots, -1), [3, -1, 5, 4, -1, -1, -1, -1])


def list_stumps(model, others):
    """Return the split of each tree of depth 1, for a target that only the hour explains."""
    times = pd.date_range("2024-03-01", periods=200, freq="7h")
    table = pd.DataFrame(others).add_prefix("x").assign(at=times)
    return pd.DataFrame(model.fit(table, times.hour // 12).trees_table())["feature"].dropna()


@pytest.mark.parametrize(
    ("model", "chance"),
    [
        (GradientBoostingRegressor(colsample_bytree=0.5), 0.5),
        (GradientBoostingRegressor(colsample_bylevel=0.75), 0.75),
        (GradientBoostingRegressor(colsample_bynode=0.25), 0.25),
        (GradientBoostingRegressor(colsample_bytree=0.75, colsample_bylevel=0.7, colsample_bynode=0.5), 0.25),
        (RandomForestRegressor(max_features="sqrt"), 0.5),
        (RandomForestRegressor(max_features=0.75), 0.75),
        (RandomForestRegressor(max_features=1), 0.25),
    ],
)
def test_a_date_is_drawn_as_one_of_four_columns_and_never_without_its_hour(model, chance):
    slow = {"learning_rate": 1e-4} if isinstance(model, GradientBoostingRegressor) else {}
    model.set_params(n_estimators=400, max_depth=1, n_jobs=1, **slow)
    splits = list_stumps(model, np.random.default_rng(0).normal(size=(200, 3)))
    assert set(splits) == {"x0", "x1", "x2", "hour of at"}
    assert binomtest((splits == "hour of at").sum(), 400, chance).pvalue > 1e-4


def test_a_node_that_must_draw_again_gets_a_date_with_its_hour():
    splits = list_stumps(RandomForestRegressor(40, max_depth=1, max_features=1), np.zeros((200, 3)))
    assert list(splits) == ["hour of at"] * 40


def test_max_features_counts_the_users_columns():
    X, y = two_dates_table(200)
    X = X.drop(columns="shop")
    counts = [DecisionTreeRegressor(max_features=each).fit(X, y).max_features_ for each in (None, "sqrt", 0.8, 6)]
    assert counts == [4, 2, 3, 4]
    with pytest.raises(ValueError, match="max_features is 50, but X has only 4 feature"):
        DecisionTreeRegressor(max_features=50).fit(X, y)


@pytest.mark.parametrize("max_features", [1, 3, None])
def test_threads_that_share_a_node_keep_its_lots_whole(max_features):
    X, y = two_dates_table(3000)
    with tuning.override(min_cells_per_thread=1):
        assert_same_carts(*(DecisionTreeRegressor(max_features=max_features, n_jobs=n).fit(X, y) for n in (1, 2)))


@pytest.mark.parametrize(
    ("parameters", "keeps_bins_once"),
    [
        ({"colsample_bytree": 0.4}, False),
        ({"colsample_bytree": 0.4}, True),
        ({"colsample_bytree": 0.6, "max_bin": 300, "subsample": 1}, False),
        ({"colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.7}, False),
        ({"colsample_bytree": 0.6, "multi_strategy": "multi_output_tree"}, False),
    ],
)
def test_a_gpu_boosts_the_same_trees(gpu, parameters, keeps_bins_once):
    X, y = two_dates_table(400)
    model = GradientBoostingClassifier(n_estimators=4, max_depth=3, **parameters)
    with tuning.override(keeps_bins_once=keeps_bins_once):
        assert_gpu_equals_cpu(model, X, np.digitize(y, [-0.5, 0.5]))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (RandomForestRegressor(2, max_features=1), {}),
        (RandomForestRegressor(2, max_features=3), {"shared_room_bytes": 0}),
        (RandomForestRegressor(2), {"n_candidates": 1}),
        (DecisionTreeRegressor(splitter="random", max_features=4), {}),
        (DecisionTreeRegressor(missing="surrogate", max_features=2), {}),
    ],
)
def test_a_gpu_grows_the_same_forest(gpu, model, settings):
    X, y = two_dates_table(900)
    with tuning.override(min_large_node_rows=100, min_spread_rows=200, **settings):
        on_gpu, on_cpu = (
            clone(model).set_params(max_depth=5, max_bin=32, device=device).fit(X.assign(price=0.0), y)
            for device in ("cuda", "cpu")
        )
    assert on_gpu.device_ == "cuda:0"
    assert_same_carts(on_gpu, on_cpu)


def test_a_part_that_follows_a_generated_column_joins_its_date():
    derived = Derivation("hour", (0,)), Derivation("sum", (1, 1)), Derivation("month", (0,))
    assert number_lots(Schema((ColumnSchema("date"), ColumnSchema("number")), derived=derived)).tolist() == [
        0,
        1,
        0,
        2,
        0,
    ]
