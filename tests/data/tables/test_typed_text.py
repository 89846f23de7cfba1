"""Numbers, dates and categories as people type them give the model of the clean column."""

import datetime
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import r2_score

import gpuboost
from gpuboost import Dataset
from gpuboost import GradientBoostingRegressor as Regressor
from tests.models import assert_gpu_equals_cpu, assert_same_bits, assert_same_model

pytestmark = pytest.mark.filterwarnings("error")

ROW = np.arange(400)
Y = np.sin(ROW * 37 % 400 / 40) + ROW % 4
AMOUNTS = ((ROW * 37 % 400 - 100) ** 3 + ROW) / 4  # of either sign, from under 1 to millions
WHOLES = (ROW * 37 % 400) ** 2
TIMES = pd.Series(pd.Timestamp("2011-12-20") + pd.to_timedelta(ROW * 37 % 400 * 77_777, "s"))
DAYS = TIMES.dt.floor("D")
IN_LONDON = TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/London")
NAN = np.nan


def column(values):
    return pd.DataFrame({"x": values})


def fit(values, **parameters):
    return Regressor(n_estimators=4, **parameters).fit(column(values), Y[: len(values)])


def read(values, model=None):
    return (model or fit(values)).encode(column(values))[:, 0]


def is_text(values):
    return fit(values)._fitted.schema.columns[0].categories is not None


def assert_read_as(texts, clean, tmp_path):
    """Both give one model, and each model takes either form, also row by row and after it is saved."""
    model, expected = fit(texts), fit(clean)
    assert_same_model(model, expected)
    model.save(tmp_path / "model")
    answers = expected.predict(column(clean))
    for each in model, gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(read(texts, each), read(clean, expected))
        assert_same_bits(each.predict(column(clean)), answers)
    assert_same_bits(np.concatenate([model.predict({"x": each}) for each in list(texts)[:40]]), answers[:40])
    batches = [(column(texts)[rows], Y[rows]) for rows in (slice(1), slice(1, 90), slice(90, None))]
    assert_same_model(Regressor(n_estimators=4).fit(Dataset.from_batches(batches.copy)), expected)


def swap_marks(text):
    return text.translate(str.maketrans(",.", ".,"))


def in_india(number):
    head, tail = str(number)[:-3], str(number)[-3:]
    return ",".join([*(head[max(stop - 2, 0) : stop] for stop in range(len(head) % 2 or 2, len(head) + 1, 2)), tail])


@pytest.mark.parametrize(
    "spell",
    [
        *(each.format for each in ("{}", " {} ", "{:+}", "{:.10E}", "{:,.2f}", "${:,.2f}", "{:012.2f}", "{}%")),
        *(each.format for each in ("USD {}", "{} USD", "R$ {}", "Rs.{}", "CHF {}", "{}kg", "{} m2", "{} m²", "{} °C")),
        *(each.format for each in ("{} sq ft", "{}/10", "~{}", "'{}", "[{}]", "{}-year")),
        lambda number: str(number).replace(".", ","),
        lambda number: swap_marks(f"{number:,.2f} €"),
        lambda number: swap_marks(f"{number:,.2f} zł").replace(".", "\u202f"),
        lambda number: f"{number:,.2f}".replace(",", "\u2019"),
        lambda number: f"(${-number:,.2f})" if number < 0 else f"${number:,.2f} ",
        lambda number: f"-${-number}" if number < 0 else f"${number}",
        lambda number: f"{-number}-" if number < 0 else str(number),
        lambda number: str(number).replace("-", "\u2212"),
        lambda number: str(number).translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
        lambda number: f"{number} {['KG', 'kg', 'kgs', 'Kg.', ''][int(number) % 5]}",
    ],
)
def test_an_amount_is_read_in_any_notation(spell, tmp_path):
    assert_read_as(list(map(spell, AMOUNTS.tolist())), AMOUNTS, tmp_path)


@pytest.mark.parametrize(
    "spell",
    [
        "{:,}".format,
        in_india,
        lambda number: swap_marks(f"{number:,} €"),
        lambda number: swap_marks(f"{number:,}"),
        lambda number: swap_marks(f"{number:,}") + ",-",
        "Rs. {}/-".format,
        lambda number: f"${number:,}" if number else " $ -  ",
        lambda number: f"{number} month" + "s" * (number != 1),
    ],
)
def test_a_whole_number_is_read_in_any_notation(spell, tmp_path):
    assert_read_as(list(map(spell, WHOLES.tolist())), WHOLES, tmp_path)


@pytest.mark.parametrize(
    "gap",
    [
        " ",
        "?",
        "-",
        "--",
        ".",
        "\u2014",
        "n/a",
        "N.A.",
        "NULL",
        "#DIV/0!",
        "#NV",
        "#WERT!",
        "k.A.",
        "(null)",
        "unknown",
        "\\N",
    ],
)
@pytest.mark.parametrize("has_numbers", [False, True])
def test_a_marker_of_a_gap_is_missing(gap, has_numbers, tmp_path):
    cells = AMOUNTS.astype(object if has_numbers else str)
    assert_read_as(np.where(ROW == 7, gap, cells), np.where(ROW == 7, NAN, AMOUNTS), tmp_path)


@pytest.mark.parametrize("gap", " ?-")
def test_one_gap_among_4000_prices_costs_nothing(gap):
    random = np.random.default_rng(0)
    prices = random.lognormal(5, 1, 5000).round(2)
    y, texts = np.log(prices) + random.normal(0, 0.14, 5000), prices.astype(str)
    texts[100] = gap
    X = pd.read_csv(io.StringIO(pd.DataFrame({"price": texts, "shop": 1}).to_csv(index=False)))
    assert r2_score(y[4000:], Regressor().fit(X[:4000], y[:4000]).predict(X[4000:])) > 0.975


def test_integers_too_large_for_a_float_stay_distinct():
    assert_array_equal(read([str(2**60 + row) for row in range(9)] + ["?"]), [*range(9), NAN])


def test_a_real_number_keeps_its_value_among_decimal_commas():
    assert_array_equal(read(["1,5", "2,25", "3,75", "1.500", 1.125]), [1.5, 2.25, 3.75, 1500, 1.125])


@pytest.mark.parametrize(
    ("times", "spelling"),
    [
        *((DAYS, each) for each in ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d. %m. %Y", "%m/%d/%y", "%d.%m.%y")),
        *((DAYS, each) for each in ("%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %dth of %B %Y", "%b %d '%y")),
        *((DAYS, each) for each in ("%Y/%m/%d", "%Y_%m_%d", "%y-%m-%d", "%Y年%m月%d日", "%Y-%b-%d")),
        *((TIMES, each) for each in ("%H:%M:%S %d %b %Y", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S Uhr")),
        *((TIMES, each) for each in ("%d%b%Y:%H:%M:%S", "%d-%b-%y %I.%M.%S.%f %p", "%Y-%m-%d-%H.%M.%S", "%Y:%m:%d %X")),
        *((IN_LONDON, each) for each in ("%a %b %d %X %Z %Y", "%d/%b/%Y:%X %z", "%a %b %d %Y %X GMT%z (London Time)")),
        (DAYS, "%Y. %m. %d."),
        (TIMES + pd.Timedelta("250ms"), "%d.%m.%Y %H:%M:%S,%f"),
        (TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"), "%a, %d %b %Y %H:%M:%S %z"),
        *(
            (DAYS.dt.to_period("M").dt.start_time, each)
            for each in ("%Y, %B", "%b %Y", "%m/%Y", "%m.%Y", "%YM%m", "%b-%y", "01-%b-%y")
        ),
    ],
)
def test_a_date_is_read_in_any_spelling_that_the_column_settles(times, spelling, tmp_path):
    assert_read_as(times.dt.strftime(spelling).where(ROW != 3, "?"), times.where(ROW != 3), tmp_path)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["3/15/2012", "3/4/2012"], ["2012-03-15", "2012-03-04"]),
        (["15. März 2012", "4 août 2012", "1 de enero de 2013"], ["2012-03-15", "2012-08-04", "2013-01-01"]),
        (["15/03/25", "15/03/49", "15/03/55"], ["2025-03-15", "2049-03-15", "2055-03-15"]),
        (["31.12.9999", "15.03.2012"], ["9999-12-31", "2012-03-15"]),
        (["1 May 2012 10:00 GMT+2"], ["2012-05-01 08:00"]),
        (["2012Q1", "Q4 2012", "2013-Q2"], ["2012-01-01", "2012-10-01", "2013-04-01"]),
        (["15.03.2012", "2012-03-04", "5 May 2012 12:30 am"], ["2012-03-15", "2012-03-04", "2012-05-05 00:30"]),
        (
            [f"15-Mar-{year:02}" for year in (38, 45, 55, 99, 4)],
            [f"{year}-03-15" for year in (1938, 1945, 1955, 1999, 2004)],
        ),
    ],
)
def test_dates_are_those_that_were_meant(texts, expected):
    assert_array_equal(read(texts), np.array(expected, "M8[s]").astype(np.int64))


def test_a_time_of_day_is_read_from_a_clock_of_twelve_hours():
    assert_array_equal(read(["12:05 AM", "1:45 p.m.", "12:00pm", "9:05:33"]), [300, 49_500, 43_200, 32_733])


def test_a_marker_of_a_gap_among_date_objects_is_missing():
    assert_array_equal(read([datetime.date(1970, 1, 2), "?", datetime.date(1970, 1, 1)]), [86_400, NAN, 0])


@pytest.mark.parametrize(
    ("texts", "readings"),
    [
        (["01/02/2024", "03/02/2024"], "2024-02-01 or 2024-01-02"),
        (["24-03-15", "24-03-16"], "2015-03-24 or 2024-03-15"),
    ],
)
def test_dates_with_two_readings_stay_categories_and_both_are_named(texts, readings):
    with pytest.warns(UserWarning, match=f"'x' of X has dates with two readings: '{texts[0]}' could mean {readings}"):
        assert is_text(texts)
    with pytest.raises(ValueError, match=f"held dates.*could mean {readings}"):
        read(texts, fit(DAYS))


def test_numbers_with_two_readings_name_both():
    with pytest.warns(UserWarning, match="'x' of X .* '1,234' could mean 1234 or 1.234. The first is taken"):
        assert_array_equal(read(["1,234", "5,678"]), [1234, 5678])
    assert_array_equal(read(["$1,234", "$5,678"]), [1234, 5678])
    assert_array_equal(read(["1.234", "0", "?"]), [1.234, 0, NAN])
    for texts in ["1.200", "850"], ["1,799 €", "1,859 €"], [f"({year})" for year in range(1950, 1999)]:
        with pytest.warns(UserWarning, match="has numbers with two readings"):
            fit(texts)


def test_thousands_and_millions_are_multiplied_out(tmp_path):
    texts = [f"${each / 1e3:g}M" if each >= 1000 else f"${each}K" for each in WHOLES // 100 * 10]
    assert_read_as(texts, WHOLES // 100 * 10_000, tmp_path)
    assert_array_equal(read(["950", "1.1k", "2.3M", "1.5bn"]), [950, 1100, 2.3e6, 1.5e9])
    assert_array_equal(read(["5 m", "2.5 m"]), [5, 2.5])


@pytest.mark.parametrize(
    "spell",
    [
        str,
        pd.Timedelta.isoformat,
        lambda span: str(span.to_pytimedelta()),
        lambda span: f"{span // pd.Timedelta('1h')}h {span.components.minutes}m".removeprefix("0h "),
        lambda span: f"{span.days} days, {span.components.hours} hrs {span.components.minutes} min",
    ],
)
def test_a_duration_is_read_in_any_spelling(spell, tmp_path):
    spans = pd.to_timedelta(ROW * 37 % 400 * 11, "min")
    assert_read_as(list(map(spell, spans)), spans, tmp_path)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_the_first_days_of_the_months_of_several_years_are_read_as_those(spelling):
    months = pd.date_range("2000-01-01", periods=48, freq="MS")
    with pytest.warns(UserWarning, match="could mean 2000-02-01 or 2000-01-02. The first is taken"):
        assert_array_equal(read(months.strftime(spelling)), months.as_unit("s").astype(np.int64))


def test_many_repeated_whole_numbers_as_text_may_be_ids():
    postcodes = column([str(10_000 + row % 300 * 7) for row in range(900)])
    with pytest.warns(UserWarning, match="could be amounts or ids.*categorical_features"):
        model = Regressor(n_estimators=1).fit(postcodes, np.arange(900))
    assert model.encode(postcodes)[1, 0] == 10_007


def test_the_times_of_races_count_minutes():
    assert_array_equal(read(["12:07", "59:07", "1:00:10"]), [727, 3547, 3610])
    assert_array_equal(read(["0:00.0", "1:23.5"]), [0, 83.5])


def test_a_column_of_only_one_marker_is_empty():
    assert_array_equal(read([3.0], fit(["?"] * 9)), [3])


def test_describe_says_how_text_was_read():
    X = pd.DataFrame({"mass": ["1,5 kg", "2,5 kg"], "day": ["15.03.2012", "16.03.2012"]})
    report = str(Regressor(n_estimators=1).fit(X, [0, 1]).describe())
    assert "mass (numbers with a decimal comma in kg), day (dates with the day first)" in report


def test_the_reading_of_the_fit_settles_a_later_table():
    for spelling, expected in ("%d/%m/%Y", "2012-02-01"), ("%m/%d/%Y", "2012-01-02"):
        found = read(["01/02/2012", "2012-07-04"], fit(DAYS.dt.strftime(spelling)))
        assert_array_equal(found, np.array([expected, "2012-07-04"], "M8[s]").astype(np.int64))
    assert_array_equal(read(["1.500", "1,500", "2.5"], fit(["1,5 €", "2,25 €"])), [1500, 1.5, 2.5])


def test_a_model_of_a_clean_table_reads_a_typed_one():
    assert_array_equal(read(["$1,234.50", "?", "(2)"], fit(AMOUNTS)), [1234.5, NAN, -2])
    assert_array_equal(read(DAYS.dt.strftime("%m/%d/%Y"), fit(DAYS)), read(DAYS))
    for texts in ["2", "tall"], ["5%", "6%"], ["1k", "2k"]:  # the fit may have had 0.05 and 1000
        with pytest.raises(ValueError, match=r"'x' of X holds text, such as '(tall|5%|1k)', but held numbers.*row"):
            read(texts, fit(AMOUNTS))


@pytest.mark.parametrize(
    ("texts", "clean", "stray"),
    [
        (AMOUNTS.astype(str), pd.Series(AMOUNTS), "about 12"),
        (np.char.add(AMOUNTS.astype(str), " kg"), pd.Series(AMOUNTS), "3 lb"),
        ((ROW % 5).astype(str), pd.Series(ROW % 5), "three"),
        (DAYS.dt.strftime("%Y-%m-%d"), DAYS, "2024-02-30"),
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS, "03/15/2012"),
    ],
)
def test_a_stray_counts_as_missing_and_is_named(texts, clean, stray):
    spoiled, message = np.where(ROW == 5, stray, texts), f"'x' of X is read as .*, but '{stray}' cannot be read"
    with pytest.warns(UserWarning, match=message):
        assert_same_model(fit(spoiled), fit(clean.where(ROW != 5)))
    with pytest.warns(UserWarning, match=message):
        assert_array_equal(read(spoiled, fit(texts)), read(clean.where(ROW != 5)))


def test_many_numbers_are_read_even_if_most_rows_have_one_word():
    with pytest.warns(UserWarning, match="'free' cannot be read"):
        assert_array_equal(
            read([str(row) if row % 10 < 3 else "free" for row in ROW]), np.where(ROW % 10 < 3, ROW, NAN)
        )


@pytest.mark.parametrize(
    "texts",
    [
        [f"{row} {['kg', 'lb'][row % 2]}" for row in ROW],
        [f"{row}.5{['', '%'][row % 2]}" for row in ROW],
        [f"{row} kg" if row % 2 else f"{row % 9} lb" for row in ROW],
        DAYS.dt.strftime("%d-%b"),
        DAYS.dt.strftime("%b-%d"),
        np.where(ROW % 2, DAYS.dt.strftime("%d/%m/%Y"), DAYS.dt.strftime("%m/%d/%Y")),
    ],
)
def test_text_that_no_one_notation_fits_stays_categories_with_a_warning(texts):
    with pytest.warns(UserWarning, match="'x' of X looks like (numbers|times), but .* unordered categories"):
        assert is_text(texts)


@pytest.mark.parametrize(
    "texts",
    [
        [f"shop {row % 90}" for row in ROW],
        [f"SKU-{row:05}" for row in ROW],
        [f"SKU {row % 50}" for row in ROW],
        [f"#{row}" for row in ROW],
        [f"{row * 97:05}" for row in ROW],
        [f"{row % 30}{'ABCDEF'[row % 6]}" for row in ROW],
        [f"{row % 31}{'AB'[row % 2]}" for row in ROW],
        [f"{row % 12 * 5}-{row % 12 * 5 + 4}" for row in ROW],
        [f"20{row % 9 + 5:02}-{row % 9 + 6:02}" for row in ROW],
        [f"{row % 3}.{row % 14}.{row % 11}" for row in ROW],
        [f"10.0.{row % 7}.{row % 200}" for row in ROW],
        *(each * 100 for each in (["May", "June"], ["<40", "40+"], ["0", "1", "2", "3+"], ["2", "4", "more"])),
        *(each * 100 for each in (["-", "0", "+"], ["1st", "2nd", "3rd"], ["<1", "<2", "1", "2"], ["?", "-"])),
        *(each * 100 for each in (["1", "1-", "2-"], ["None", "unknown", "1", "2"], ["*", None])),
    ],
)
def test_names_and_codes_stay_categories(texts):
    assert is_text(texts)


def test_versions_stay_apart():
    with pytest.warns(UserWarning, match="'3.1' and '3.10'. They are kept apart"):
        assert is_text(["3.1", "3.9", "3.10"])


def test_yes_and_no_are_no_codes():
    assert_array_equal(read(["Yes", "yes", "YES", "no", "No", "Yes"]), [1, 1, 1, 0, 0, 1])


def test_marked_text_is_kept_as_it_is():
    for texts in ["10", "9", "?"], ["15.03.2012", "16.03.2012"], ["Waco", "WACO", "Waco "]:
        assert fit(texts, categorical_features=["x"])._fitted.schema.columns[0].categories == tuple(sorted(texts))
    assert is_text(pd.Categorical(["10", "9"]))


def test_a_long_column_is_read_alike_whole_and_in_batches():
    rows = np.arange(3000)
    X = pd.DataFrame({"price": [f"${row * 7.25:,}" for row in rows], "shop": [f"shop {row // 2}" for row in rows]})
    batches = [(X.iloc[each], each % 7) for each in np.array_split(rows, 7)]
    whole = Regressor(n_estimators=2).fit(X, rows % 7)
    assert_same_model(Regressor(n_estimators=2).fit(Dataset.from_batches(batches.copy)), whole)
    assert_array_equal(whole.encode(X)[:, 0], rows * 7.25)
    assert len(whole._fitted.schema.columns[1].categories) == 1500


TOWNS = np.array(["Austin", "El Paso", "Saint-Étienne", "Waco"])[ROW % 4]


@pytest.mark.parametrize("respell", [str.upper, str.lower, " {} ".format, "{}\u00a0".format])
def test_categories_that_differ_in_case_or_spaces_are_one(respell, tmp_path):
    assert_read_as([respell(town) if row % 3 == 0 else town for row, town in enumerate(TOWNS)], TOWNS, tmp_path)


def test_a_short_code_keeps_its_case_but_not_its_spaces(tmp_path):
    codes = np.array(["mW", "MW", "kW", "MW ", " mW", " kW"])[ROW % 6]
    with pytest.warns(UserWarning, match="such as 'MW' and 'mW'. They are kept apart"):
        model = fit(codes)
    later = ["MW", " MW  ", "kW", "KW", "mW", "mW ", "mw"]
    assert_array_equal(read(later, model), [0, 0, 1, 1, 2, 2, NAN])
    model.export_onnx(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert_same_bits(session.run(None, {"x": np.array(later, object)})[0].ravel(), model.predict(column(later)))


def test_a_gpu_gives_the_same_model(gpu):
    X = pd.DataFrame({"price": [f"${each:,}" for each in AMOUNTS], "day": DAYS.dt.strftime("%d-%b-%y")})
    assert_gpu_equals_cpu(Regressor(n_estimators=2), X, Y)


def test_a_warm_start_joins_twins_as_one_longer_fit_does(tmp_path):
    shops = [f"Shop {row % 60}" if row % 7 else f"SHOP {row % 60} " for row in ROW]
    fit(shops, warm_start=True, learning_rate=0.3).save(tmp_path / "model")
    model = gpuboost.load(tmp_path / "model").set_params(n_estimators=8).fit(column(shops), Y)
    assert_same_model(model, Regressor(n_estimators=8, learning_rate=0.3).fit(column(shops), Y))
    with pytest.warns(UserWarning, match="1 of the 60 categories"):
        model.set_params(n_estimators=12).fit(column(["Depot", "Depot", "DEPOT", "Shop 1"] * 100), Y)
    assert len(set(read(["Depot", "DEPOT", " depot"], model))) == 1
