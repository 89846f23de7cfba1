"""Dask finds the order of the dates, and holds out the latest rows, as one process does."""

import numpy as np
import pytest

import gpuboost
from tests.dask.clusters import for_dask
from tests.data.test_time_order import AT_RANDOM, BY_DAY, DAYS, ROWS, SWAPPED, X, Y, described, make_next_day
from tests.models import assert_same_model

pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")

STOPPING = {"n_estimators": 3, "early_stopping_rounds": 2}


@pytest.mark.parametrize(
    ("days", "parameters", "n_partitions", "expected"),
    [
        (ROWS, {}, 4, BY_DAY),
        (ROWS, STOPPING, 1, BY_DAY),  # the other workers have no rows
        (199 - ROWS, STOPPING, 4, BY_DAY),
        (SWAPPED, STOPPING, 4, BY_DAY),
        (np.roll(ROWS, 50), STOPPING, 4, AT_RANDOM),  # each partition is in order
        (ROWS % 50, STOPPING | {"validation_split": "day"}, 4, BY_DAY),
    ],
)
def test_partitions_hold_out_the_rows_that_one_table_does(client, days, parameters, n_partitions, expected):
    table, y = X.assign(day=DAYS[days].to_numpy()), pd.Series(Y)
    local = gpuboost.GradientBoostingRegressor(max_depth=1, learning_rate=0.9, **parameters)
    model = for_dask(local).fit(*(dd.from_pandas(each, n_partitions) for each in (table, y)))
    assert_same_model(model, local.fit(table, y))
    assert described(model) == described(local) == expected


def test_a_warm_start_on_one_new_time_gives_the_same_model(client):
    local = gpuboost.GradientBoostingRegressor(max_depth=1, learning_rate=0.9, validation_split="day", warm_start=True)
    model = for_dask(local)
    for table, y in ((X, pd.Series(Y)), (make_next_day(1), pd.Series(Y[:40]))):
        assert_same_model(model.fit(dd.from_pandas(table, 2), dd.from_pandas(y, 2)), local.fit(table, y))
