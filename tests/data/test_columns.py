"""Each kind of value, in each way that a library can hold it."""

import datetime
import enum
import uuid
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuboost.data.schema import ColumnSchema
from gpuboost.data.tables.learning import ColumnOptions, learn_table
from gpuboost.data.tables.reading import read_table

NAN = np.nan


def in_pandas(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def in_polars(build):
    polars = pytest.importorskip("polars")
    return polars.DataFrame({"x": build(polars)})


def in_arrow(build):
    pyarrow = pytest.importorskip("pyarrow")
    return pyarrow.table({"x": build(pyarrow)})


def in_rows(values):
    return [[value] for value in values]


def assert_reads_as(table, learned, expected, categorical_features=None):
    schema, matrix = learn_table(table, ColumnOptions(categorical_features))
    assert [replace(column, zone=None) for column in schema.columns] == [learned]  # test_zones.py checks the zone
    assert_array_equal(matrix[:, 0], expected)
    assert_array_equal(read_table(table, schema)[:, 0], expected)
    every_row = np.arange(len(expected))
    assert_array_equal(learn_table(table, ColumnOptions(categorical_features), every_row)[1][:, 0], expected)


WORDS = ["é", "b", None, "", "B", "b"]
DECLARED = ["unused", "é", "b", "B", ""]


@pytest.mark.parametrize(
    "table",
    [
        lambda: in_rows(WORDS),
        lambda: in_rows([word if word is None else word.encode() for word in WORDS]),
        lambda: np.array(in_rows(WORDS), dtype=np.dtypes.StringDType(na_object=None)),
        lambda: np.ma.masked_equal(np.array(in_rows(map(str, WORDS))), "None"),
        lambda: in_pandas(WORDS),
        lambda: in_pandas(WORDS, "string[python]"),
        lambda: in_pandas(["é", "b", pd.NA, "", np.str_("B"), "b"], object),
        lambda: in_pandas(pd.Categorical(WORDS, DECLARED, ordered=True)),
        lambda: in_pandas(pd.Categorical(WORDS, [*DECLARED, 7])),
        lambda: in_polars(lambda polars: WORDS),
        lambda: in_polars(lambda polars: polars.Series(WORDS, dtype=polars.Categorical)),
        lambda: in_polars(lambda polars: polars.Series(WORDS, dtype=polars.Enum(DECLARED))),
        lambda: in_arrow(lambda arrow: arrow.chunked_array([WORDS[:2], [], WORDS[2:]])),
        lambda: in_arrow(lambda arrow: arrow.array(WORDS, arrow.string_view())),
        lambda: in_arrow(lambda arrow: arrow.array(WORDS, arrow.string_view()).dictionary_encode()),
        lambda: in_arrow(lambda arrow: arrow.array(["cut", *WORDS]).dictionary_encode(null_encoding="encode")[1:]),
        lambda: in_arrow(
            lambda arrow: arrow.chunked_array(
                [arrow.array(part).dictionary_encode() for part in (WORDS[:3], WORDS[3:])]
            )
        ),
    ],
)
def test_categories_that_occur_are_numbered_by_sorted_value(table):
    assert_reads_as(table(), ColumnSchema("text", True, ("", "B", "b", "é")), [3, 2, NAN, 0, 1, 2])


def test_categories_are_matched_by_value_and_unseen_ones_are_missing():
    schema, _ = learn_table(in_pandas(["a", "b", "c"]))
    later = in_pandas(pd.Categorical(["c", "new", "a"], ["new", "c", "a"]))
    assert_array_equal(read_table(later, schema)[:, 0], [2, NAN, 0])


def test_many_categories():
    order = np.random.default_rng(0).permutation(70_000)
    table = in_pandas([f"id{number:05}" for number in order])
    assert_array_equal(learn_table(table)[1][:, 0], order)
    assert_array_equal(learn_table(table.astype("category"))[1][:, 0], order)


def test_numbers_among_text_are_categories_even_when_they_come_alone():
    schema, matrix = learn_table(in_rows([2, "many", 2.0, 0.5, "2", "few"]))
    assert schema.columns == (ColumnSchema("mixed", True, ("0.5", "2", "few", "many")),)
    assert_array_equal(matrix[:, 0], [1, 3, 1, 0, 1, 2])
    assert_array_equal(read_table(np.array([[2.0], [0.5], [3.0], [NAN]]), schema)[:, 0], [1, 0, NAN, NAN])


def test_intervals_enums_and_uuids_are_categories():
    colour = enum.Enum("Colour", ["RED", "BLUE"])
    assert_reads_as(in_rows(colour), ColumnSchema("text", True, ("Colour.BLUE", "Colour.RED")), [1, 0])
    bands = in_pandas(pd.cut([7, 1, 20], [0, 5, 10]))
    assert_reads_as(bands, ColumnSchema("text", True, ("(0, 5]", "(5, 10]")), [1, 0, NAN])
    identifier = uuid.UUID(int=1)
    assert_reads_as(in_rows([identifier]), ColumnSchema("text", True, (str(identifier),)), [0])


@pytest.mark.parametrize(
    "table",
    [
        lambda: in_rows([Decimal("1.0"), Decimal("NaN"), np.float32(0)]),
        lambda: in_rows([True, None, np.False_]),
        lambda: in_pandas([1, None, 0], "UInt8"),
        lambda: in_pandas([1, None, 0], "Float32"),
        lambda: in_pandas([True, None, False], "boolean"),
        lambda: in_pandas([1, NAN, 0], pd.SparseDtype(float, 0)),
        lambda: in_polars(lambda polars: [True, None, False]),
        lambda: in_polars(lambda polars: polars.Series([1, None, 0], dtype=polars.Int128)),
        lambda: in_polars(lambda polars: [Decimal("1.00"), None, Decimal(0)]),
        lambda: in_arrow(lambda arrow: [True, None, False]),
        lambda: in_arrow(lambda arrow: arrow.array([1, None, 0], arrow.uint8())),
        lambda: in_arrow(lambda arrow: [Decimal("1.00"), None, Decimal(0)]),
    ],
)
def test_numbers_and_booleans_with_missing_values(table):
    assert_reads_as(table(), ColumnSchema("number"), [1, NAN, 0])


@pytest.mark.parametrize(
    "table",
    [
        lambda: in_pandas(pd.Categorical([30, None, -1], [30, 2**60, -1])),
        lambda: in_arrow(lambda arrow: arrow.array([30, None, -1]).dictionary_encode()),
    ],
)
def test_categories_of_numbers_keep_their_numbers(table):
    assert_reads_as(table(), ColumnSchema("number", True), [30, NAN, -1])


@pytest.mark.parametrize(
    "hold",
    [
        in_rows,
        lambda values: in_pandas(values, "Int64"),
        lambda values: in_polars(lambda polars: values),
        lambda values: in_arrow(lambda arrow: values),
    ],
)
def test_integers_beyond_float64_stay_apart(hold):
    table = hold([2**62 + 3, None, 2**62, 2**62 + 1])
    assert_reads_as(table, ColumnSchema("number", origin=2**62), [3, NAN, 0, 1])
    categories = (2**62, 2**62 + 1, 2**62 + 3)
    assert_reads_as(table, ColumnSchema("number", True, categories), [2, NAN, 0, 1], categorical_features=[0])
    later = hold([2**62 + 2, 2**62 + 1])
    assert_array_equal(read_table(later, learn_table(table, ColumnOptions([0]))[0])[:, 0], [NAN, 1])


@pytest.mark.parametrize(
    ("values", "dtype", "origin"),
    [
        ([2**64 - 2, 2**64 - 1], np.uint64, 2**64),
        ([-(2**63), -(2**63) + 1], np.int64, -(2**63)),
        ([2**100, 2**100 + 1], object, 2**100),
        ([-(2**63), 1, 2], np.int64, 0),
    ],
)
def test_origins_at_the_ends_of_the_integers(values, dtype, origin):
    expected = [float(value - origin) for value in values]
    assert_reads_as(np.array(in_rows(values), dtype=dtype), ColumnSchema("number", origin=origin), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float32, np.float64])
def test_the_origin_applies_to_any_dtype_at_prediction(dtype):
    schema, _ = learn_table(np.array([[2**60], [2**60 + 1]]))
    assert read_table(np.zeros((1, 1), dtype=dtype), schema).tolist() == [[-(2.0**60)]]


DAYS = [datetime.datetime(1969, 12, 31), None, datetime.datetime(2024, 3, 1)]
DATES = [day and day.date() for day in DAYS]
TOKYO = datetime.timezone(datetime.timedelta(hours=9))


@pytest.mark.parametrize(
    "table",
    [
        *(lambda unit=unit: np.array(in_rows(DAYS), dtype=f"M8[{unit}]") for unit in ("D", "h", "s", "10ms", "ns")),
        lambda: np.array(in_rows(DAYS), dtype=">M8[us]"),
        lambda: in_rows(DAYS),
        lambda: in_rows(DATES),
        lambda: in_rows(np.array(DAYS, dtype="M8[ns]")),
        lambda: in_rows([day and day.replace(tzinfo=datetime.UTC).astimezone(TOKYO) for day in DAYS]),
        lambda: in_pandas(DAYS),
        lambda: in_pandas(pd.to_datetime(DAYS, utc=True).tz_convert(TOKYO)),
        lambda: in_pandas(pd.to_datetime(DAYS).to_period("D")),
        lambda: in_pandas(DAYS).astype(object),
        lambda: in_polars(lambda polars: DATES),
        lambda: in_polars(lambda polars: polars.Series(DAYS).dt.replace_time_zone("UTC").dt.convert_time_zone("Japan")),
        lambda: in_arrow(lambda arrow: DATES),
        lambda: in_arrow(lambda arrow: arrow.array(DAYS, arrow.timestamp("ms", "Japan"))),
    ],
)
def test_dates_are_epoch_seconds_in_any_unit_or_zone(table):
    assert_reads_as(table(), ColumnSchema("date"), [-86_400, NAN, 1_709_251_200])


def test_nanoseconds_stay_apart():
    table = in_pandas(pd.Timestamp("2024-03-01") + pd.to_timedelta([2, 0, None, 1], unit="ns"))
    for held in table, table.astype(object):
        assert_reads_as(held, ColumnSchema("date", origin=1_709_251_200), [2e-9, 0, NAN, 1e-9])
    later = np.array([["2024-03-02"]], dtype="M8[D]")
    assert read_table(later, learn_table(table)[0]).tolist() == [[86_400]]


def test_dates_beyond_the_range_of_nanoseconds():
    days = [datetime.date.min, datetime.date.max]
    for table in in_rows(days), np.array(in_rows(days), dtype="M8[us]"), in_rows(np.array(days, dtype="M8[D]")):
        assert_reads_as(table, ColumnSchema("date"), [-62_135_596_800, 253_402_214_400])


SPANS = [datetime.timedelta(0), None, datetime.timedelta(hours=1, milliseconds=500)]
CLOCKS = [datetime.time(0), None, datetime.time(1, 0, 0, 500_000)]


@pytest.mark.parametrize(
    "table",
    [
        lambda: in_rows(SPANS),
        lambda: in_rows(CLOCKS),
        lambda: in_rows(np.array(SPANS, dtype="m8[ms]")),
        lambda: in_pandas(SPANS),
        lambda: in_polars(lambda polars: SPANS),
        lambda: in_polars(lambda polars: CLOCKS),
        lambda: in_arrow(lambda arrow: SPANS),
        lambda: in_arrow(lambda arrow: CLOCKS),
    ],
)
def test_durations_and_times_of_day_are_seconds(table):
    assert_reads_as(table(), ColumnSchema("duration"), [0, NAN, 3600.5])


def test_a_number_is_not_taken_for_a_date():
    with pytest.raises(ValueError, match="'x' of X holds numbers, but held dates"):
        read_table(in_pandas([1_709_251_200]), learn_table(in_pandas(DAYS))[0])


@pytest.mark.parametrize(
    "table",
    [
        lambda: in_pandas(pd.Categorical([None, None], ["a"])),
        lambda: in_pandas([None, None], "string"),
        lambda: in_pandas([None, None], "Int64"),
        lambda: in_pandas([None, None], "M8[ns]"),
        lambda: in_polars(lambda polars: polars.Series([None, None], dtype=polars.String)),
        lambda: in_polars(lambda polars: polars.Series([None, None], dtype=polars.Boolean)),
        lambda: in_arrow(lambda arrow: arrow.array([None, None], arrow.string()).dictionary_encode()),
    ],
)
def test_a_column_of_missing_values_is_empty_whatever_its_dtype(table):
    assert_reads_as(table(), ColumnSchema("empty"), [NAN, NAN])


@pytest.mark.parametrize("hold", [in_polars, in_arrow])
def test_nested_columns_are_refused_by_name(hold):
    with pytest.raises(TypeError, match="'x' of X holds a value of type list"):
        learn_table(hold(lambda library: [[1], [2, 3]]))
