"""A messy table has the same schema, bins, warnings and errors whole, in batches, and as Dask partitions."""

import re
import warnings
from contextlib import ExitStack
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.backends import tuning
from gpuboost.boosting.training_data import read_training_data
from gpuboost.data.binning.binned_table import bin_on_cuts
from gpuboost.data.labels import Inputs, read_classes
from gpuboost.warning import diverting_warnings
from tests.dask.clusters import for_dask
from tests.dask.test_mesh import run_together
from tests.models import assert_same_model

held_table, dd = pytest.importorskip("gpuboost.dask.held_table"), pytest.importorskip("dask.dataframe")

N_ROWS = 300
ROW = np.arange(N_ROWS)
Y = np.sin(ROW / 7) + ROW % 3
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROW * 7, "h")
DAYS = TIMES.strftime("%Y-%m-%d")
TOWNS = np.array(["Ayr", "Bath", "Cork"], object)[ROW % 3]
SHOPS = np.array([f"shop {each * each % 997}" for each in ROW], object)

# The first rows of the batches after the first, and the number of workers. In the first, the last row is alone.
LAYOUTS = [([1, 70, 70, 200, 299], 3), ([150], 1)]


def ending_in(values, *last):
    return np.array([*list(values)[: N_ROWS - len(last)], *last], object)


# By name, a column and a part of the one message that it must cause.
COLUMNS = {
    "dates as text": (DAYS, None),
    "a late stray among dates": (ending_in(DAYS, "soon"), "'soon' cannot be read"),
    "an early stray among dates": (ending_in(DAYS, "soon")[::-1], "'soon' cannot be read"),
    "a late time of day among dates": (ending_in(DAYS, "13:45"), "'13:45' cannot be read"),
    "a late day that settles the order": (ending_in(["01/02/2024"] * N_ROWS, "13/02/2024"), None),
    "dates with two readings": (ending_in(["01/02/2024"] * N_ROWS, "12/02/2024"), "two readings"),
    "late summer time": (TIMES.tz_localize("UTC").tz_convert("Europe/Berlin").shift(5, "D").astype(str), None),
    "a late zone": (ending_in(DAYS, "2024-05-01T10:00Z"), "mixes times that have a time zone"),
    "a late decimal comma": (ending_in(["1.500"] * N_ROWS, "2,5"), None),
    "a late gap among dates": (ending_in(DAYS, "NA"), None),
    "only markers of gaps": (np.where(ROW % 2, "NA", "null"), None),
    "late fractions of a second": (ending_in(DAYS, "2024-05-01T00:00:00.5"), None),
    "late dates in another spelling": (np.where(ROW < 20, DAYS, TIMES.strftime("%d/%m/%Y")), None),
    "a late gap among timestamps": (ending_in(TIMES, "unknown"), None),
    "a late stray among timestamps": (ending_in(TIMES, "soon"), "dates and text, such as 'soon'"),
    "late ISO text among timestamps": (ending_in(TIMES, "2024-05-01"), "dates and text, such as '2024-05-01'"),
    "a late number among timestamps": (ending_in(TIMES, 5), "dates and numbers"),
    "a late number among dates as text": (ending_in(DAYS, 5), "'5' cannot be read"),
    "a late gap among numbers": (ending_in(ROW % 50 / 2, "n/a"), None),
    "a late stray among numbers": (ending_in(ROW % 50 / 2, "many"), "'many' cannot be read"),
    "a late gap among numbers as text": (ending_in((ROW % 50).astype(str), "?"), None),
    "a late stray among numbers as text": (ending_in((ROW % 50).astype(str), "many"), "'many' cannot be read"),
    "a late twin that is joined": (ending_in(TOWNS, "BATH "), None),
    "numbers only at first": (np.where(ROW < 70, (ROW % 2).astype(object), SHOPS), None),
    "a late twin": (ending_in(TOWNS, "AYR"), "such as 'AYR' and 'Ayr'"),
    "a late twin in a category dtype": (pd.Categorical(ending_in(TOWNS, "AYR")), "such as 'AYR' and 'Ayr'"),
    "late text in a category dtype": (pd.Categorical(ending_in((ROW % 5).tolist(), "other")), None),
    "a late first value": (ending_in([None] * N_ROWS, "a"), None),
    "no value": (np.full(N_ROWS, np.nan), None),
    "a late huge integer": (np.append(5 + ROW[1:], 2**60), None),
    "late huge categories": (pd.Categorical(ROW // 100 * 2**60 + ROW % 3), None),
    "a value that the sample misses": (np.append(ROW[1:] % 2, 0.5), None),
    "many categories": (SHOPS, None),
}


def record(read):
    """Return what `read` gives or None, and its warnings or its error. An error may name its partition."""
    messages = []
    try:
        with diverting_warnings(messages.append):
            return read(), messages
    except ValueError as error:
        return None, [re.sub(r"In partition \d+: ", "", str(error))]


def split(data, bounds):
    return [None if data is None else data[start:stop] for start, stop in pairwise([0, *bounds, N_ROWS])]


def read_data(estimator, inputs, eval_sets):
    call = estimator._read_call(Inputs(None, Y))
    with ExitStack() as clean_up:
        data = read_training_data(estimator._task, call.parameters, inputs, clean_up, eval_sets, call.earlier)
    tables = [data.table]
    for X, own in data.evaluations:
        tables.append(
            X if hasattr(X, "bins") else bin_on_cuts(X, own.rows, data.table.schema, data.table.cuts, "cpu", 1)
        )
    return tables, data.labels.row_partition.number_rows(len(data.labels.values))


def assert_same_table(actual, expected, rows):
    assert asdict(actual.schema) == asdict(expected.schema)
    np.testing.assert_equal(actual.cuts, expected.cuts)
    np.testing.assert_equal(actual.bins.columns, expected.bins.columns[:, rows])
    codes = tuple(each._replace(codes=each.codes[rows]) for each in expected.bins.category_codes)
    np.testing.assert_equal(actual.bins.category_codes, codes)


def assert_partitions_read_alike(estimator, tables, weights=None, change_part=lambda index, part: part):
    """`tables` are the training table and those to evaluate. Return the first as it is binned, and the messages."""
    inputs, *eval_sets = (Inputs(X, Y, weights) for X in tables)
    whole, messages = record(lambda: read_data(estimator, inputs, eval_sets))
    for bounds, n_workers in LAYOUTS:

        def hold(X, mesh, bounds=bounds):
            parts = [change_part(index, part) for index, part in enumerate(split(X, bounds))]
            parts = list(map(Inputs, parts, split(Y, bounds), split(weights, bounds)))
            keys = {index: index for index in range(len(parts)) if (index + 1) % mesh.size == mesh.rank}
            return held_table.HeldTable(held_table.HeldKeys(keys, len(parts)), parts.__getitem__, mesh)

        def work(mesh, hold=hold):
            return record(lambda: read_data(estimator, hold(tables[0], mesh), [hold(X, mesh) for X in tables[1:]]))

        for found, own in run_together(n_workers, work):
            assert own == messages and (found is None) == (whole is None)
            for pair in zip(found[0], whole[0], strict=True) if whole else ():
                assert_same_table(*pair, found[1])
    return whole and whole[0][0], messages


def booster(**parameters):
    return gpuboost.GradientBoostingRegressor(**{"n_estimators": 2, "device": "cpu", "n_jobs": 1} | parameters)


@pytest.fixture(autouse=True)
def small_sample():
    with tuning.override(bin_sample_rows=100):
        yield


@pytest.mark.parametrize("named", [None, ["x"]])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_messy_column_is_read_alike(name, named):
    values, message = COLUMNS[name]
    X, options = pd.DataFrame({"x": values, "row": ROW}), {"categorical_features": named, "max_bin": 6}
    whole, messages = assert_partitions_read_alike(booster(**options), [X])
    if named is None:
        assert [message in each for each in messages] == ([True] if message else [])
    for bounds, _ in LAYOUTS:
        pairs = list(zip(split(X, bounds), split(Y, bounds), strict=True))
        dataset, own = record(lambda pairs=pairs: gpuboost.Dataset.from_batches(pairs.copy, **options))
        assert own == messages and (dataset is None) == (whole is None)
        if whole:
            assert_same_table(dataset._table, whole, ROW)


def test_each_partition_may_have_its_own_dtypes_and_order_of_columns():
    X = pd.DataFrame({"code": ROW % 4, "size": ending_in(ROW % 50 / 2, "n/a"), "row": ROW})

    def change(index, part):
        return part.infer_objects()[X.columns[::-1] if index else X.columns]

    whole, _ = assert_partitions_read_alike(booster(categorical_features=[0]), [X], change_part=change)
    assert [column.kind for column in whole.schema.columns] == ["number", "number", "number"]


def test_rows_of_weight_zero_may_hold_anything():
    X = pd.DataFrame({"day": ending_in(DAYS, "?", "?"), "size": ending_in(ROW / 2, "?", "?"), "shop": SHOPS})
    whole, messages = assert_partitions_read_alike(booster(max_bin=6), [X], np.where(ROW < 298, 1 + ROW % 3, 0))
    assert [column.kind for column in whole.schema.columns] == ["date", "number", "text"] and not messages


FIRST = pd.DataFrame({"day": DAYS, "town": TOWNS, "size": ROW / 2, "code": ROW % 4, "full": ROW % 9})
LATER = pd.DataFrame(
    {
        "day": ending_in(DAYS, "soon", "never"),
        "town": np.where(ROW < 100, TOWNS, np.where(ROW < 190, "Derry", "Ely")),
        "size": ROW.astype(float),
        "code": np.where(ROW < 100, ROW % 4, 7),
        "full": np.nan,
    }
)
NEWS = ["'never' cannot be read", "'full' of X is missing in every row", "67% of its rows, such as 'Ely'"]


@pytest.mark.parametrize("weights", [None, np.where(ROW < 299, 1, 0)])
def test_a_warm_start_warns_once_of_the_whole_table(weights):
    model = booster(categorical_features=["code"], warm_start=True).fit(FIRST, Y).set_params(n_estimators=3)
    _, messages = assert_partitions_read_alike(model, [LATER], weights)
    assert all(part in message for part, message in zip(NEWS[:2], messages, strict=True))


def test_an_eval_set_warns_once_of_the_whole_table():
    _, messages = assert_partitions_read_alike(booster(), [FIRST, LATER])
    assert all(part in message for part, message in zip(NEWS, messages, strict=True))


# By name, the labels, the first rows of the partitions after the first, and a part of the error that they must cause.
LABELS = {
    "classes that occur once in each partition": (ROW % 150, [150], None),
    "prices, of which no partition has many": (ROW * 100, [100, 200], "300 distinct numbers, of which 300 occur"),
    "prices as categories": (pd.Series(ROW * 100, dtype="category"), [150], None),
    "text": (TOWNS, [1, 2], None),
    "numbers and then text": (np.where(ROW < 9, (ROW % 2).astype(object), TOWNS), [9], "y mixes text and numbers"),
}


@pytest.mark.parametrize("name", LABELS)
def test_classes_are_judged_on_all_of_y(name):
    y, bounds, message = LABELS[name]
    whole, messages = record(lambda: read_classes(y, N_ROWS, None, None))
    assert [message in each for each in messages] == ([True] if message else [])
    parts = list(map(Inputs, split(ROW[:, None], bounds), split(y, bounds)))

    def work(mesh):
        held = held_table.HeldTable(held_table.HeldKeys({mesh.rank: mesh.rank}, mesh.size), parts.__getitem__, mesh)
        return record(lambda: held.read(read_classes, None)[1])

    for rows, (labels, own) in zip(split(ROW, bounds), run_together(len(parts), work), strict=True):
        assert own == messages
        if whole:
            np.testing.assert_array_equal(labels.classes[0], whole.classes[0], strict=True)
            np.testing.assert_array_equal(labels.values, whole.values[rows])


def test_a_fit_that_fails_on_a_cluster_still_warns_of_its_table(client):
    frame = dd.from_pandas(pd.DataFrame({"town": COLUMNS["a late twin"][0], "size": ROW, "y": Y}), npartitions=5)
    with pytest.warns(UserWarning, match="'AYR' and 'Ayr'") as caught, pytest.raises(ValueError, match="lacks columns"):
        for_dask(booster()).fit(frame[["town", "size"]], frame["y"], eval_set=[(frame[["size"]], frame["y"])])
    assert sum("AYR" in str(each.message) for each in caught) == 1


def test_a_cluster_gives_the_model_and_the_warnings_of_one_process(client):
    names = ["a late stray among dates", "a late stray among numbers as text", "a late twin", "a late gap among dates"]
    frame = pd.DataFrame({name: COLUMNS[name][0] for name in names} | {"y": Y})
    fits = []
    for model, table in (booster(), frame), (for_dask(booster()), dd.from_pandas(frame, npartitions=5)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.fit(table[names], table["y"])
        fits.append((model, [str(each.message) for each in caught if each.category is UserWarning]))
    (expected, messages), (actual, own) = fits
    assert_same_model(actual, expected)
    assert actual._fitted.schema == expected._fitted.schema and own == messages and len(messages) == 3
