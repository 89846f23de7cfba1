"""Tables as people save them, and as `read_csv` gives them back."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost import Dataset
from gpuboost import GradientBoostingRegressor as Regressor
from tests.models import assert_gpu_equals_cpu, assert_same_bits, assert_same_model

pytestmark = pytest.mark.filterwarnings("error")

ROW = np.arange(400)
TIMES = pd.Series(pd.Timestamp("2023-12-20") + pd.to_timedelta(ROW * 37 % 400 * 5, "h")).where(ROW % 17 > 0)
IN_UTC = TIMES.dt.tz_localize("UTC")
Y = np.sin(ROW * 37 % 400 / 40) + ROW % 4
TOWNS = np.array(["Austin", "El Paso", "Saint-Étienne", "Waco"])[ROW % 4]


def fit(X, **parameters):
    return Regressor(n_estimators=8, **parameters).fit(X, Y)


def column(values):
    return pd.DataFrame({"x": values})


@pytest.mark.parametrize(
    ("times", "spelling"),
    [
        (TIMES.dt.floor("D"), "%Y-%m-%d"),
        (TIMES, "%Y-%m-%d %H:%M"),
        (IN_UTC, "%Y%m%dT%H%M%SZ"),
        (TIMES, "%Y-%m-%dT%H"),
        (TIMES.dt.floor("D"), "%G-W%V-%u"),
        (IN_UTC, " %Y-%m-%dT%H:%M:%SZ"),
        (IN_UTC, "%Y-%m-%d %H:%M:%S UTC"),
        (TIMES + pd.Timedelta("250ms"), "%Y-%m-%d %H:%M:%S.%f"),
        (IN_UTC.dt.tz_convert("Asia/Kolkata"), "%Y-%m-%dT%H:%M:%S%z"),
        (TIMES.dt.to_period("M").dt.start_time, "%Y-%m"),
    ],
)
@pytest.mark.parametrize("gap", [None, "", "NA"])
def test_iso_text_is_the_time_that_it_spells(times, spelling, gap):
    text = column(times.dt.strftime(spelling).astype(object).where(times.notna(), gap))
    model, expected = fit(text), fit(column(times))
    assert_same_model(model, expected)
    assert_same_bits(expected.predict(text), model.predict(column(times)))
    assert_same_bits(model.predict(text[:1]), expected.predict(column(times)[:1]))  # only a gap
    batches = Dataset.from_batches(lambda: [(text[:90], Y[:90]), (text[90:], Y[90:])])
    assert_same_model(Regressor(n_estimators=8).fit(batches), expected)


def test_a_time_of_day_is_a_duration():
    assert_same_model(fit(column(TIMES.dt.strftime("%H:%M:%S"))), fit(column(TIMES.dt.time)))


def test_dates_that_are_named_as_categories_stay_so():
    text = column(TIMES.dt.strftime("%Y-%m"))
    assert fit(text, categorical_features=["x"]).encode(text[1:2]) == fit(text.astype("category")).encode(text[1:2]) < 9


@pytest.mark.parametrize("separator", ";\t|")
def test_a_file_that_was_read_with_the_wrong_separator_warns(separator):
    saved = pd.DataFrame({"town": TOWNS, "size": ROW}).to_csv(index=False, sep=separator)
    with pytest.warns(UserWarning, match="looks like several columns. Read the file with that separator"):
        fit(pd.read_csv(io.StringIO(saved)))


@pytest.mark.parametrize("kind", [Regressor, gpuboost.RandomForestRegressor])
@pytest.mark.parametrize(
    "respell",
    [str.upper, "{} ".format, "\u00a0{}".format, lambda text: text.replace(" ", "  ").replace("É", "E\u0301")],
)
def test_a_category_or_a_name_that_is_only_spelled_otherwise_matches(kind, respell):
    X = pd.DataFrame({"Home town": TOWNS, "size": ROW % 7})
    model = kind(n_estimators=5).fit(X, Y)
    respelled = pd.DataFrame({"\ufeffsize": X["size"], respell("Home town"): X["Home town"].map(respell)})
    assert_same_bits(model.predict(respelled), model.predict(X))


def test_a_code_matches_however_its_number_is_written():
    model = fit(column(np.array(["707", "0415", "9.5", "other"])[ROW % 4]), categorical_features=["x"])
    expected = model.predict(column(["707", "0415", "9.5", None]))
    assert len(set(expected[:3])) == 3
    assert_same_bits(model.predict(column(["707.0", "415", "9.50", None])), expected)
    assert_same_bits(model.predict(column([707, 415, 9.5, np.nan])), expected)


def test_a_spelling_that_could_be_either_matches_neither():
    X = column(np.array(["aa", "AA", "b", "c"])[ROW % 4])
    with pytest.warns(UserWarning, match="differ only in case, spaces or zeros, such as 'AA' and 'aa'"):
        fit(X)
    model = fit(X, categorical_features=["x"])
    np.testing.assert_array_equal(model.encode(column(["AA", "aa", "Aa", "B"]))[:, 0], [0, 1, np.nan, 2])
    with pytest.raises(ValueError, match=r"lacks columns.*'x'"):
        model.predict(pd.DataFrame({"X": ["b"], "x ": ["c"]}))


@pytest.mark.parametrize("kind", [Regressor, gpuboost.RandomForestRegressor])
@pytest.mark.parametrize(("seen", "new"), [(TOWNS, np.char.add(TOWNS, ", TX")), (ROW % 4, ROW % 4 + 10)])
def test_a_column_that_is_mostly_unseen_warns_in_a_sizeable_table(kind, seen, new):
    model = kind(n_estimators=3, categorical_features=["x"]).fit(column(seen), Y)
    with pytest.warns(UserWarning, match="'x' of X has categories that the model was not fitted on in 100%"):
        model.predict(column(new))
    model.predict(column(new[:20]))
    model.predict(column(np.where(ROW % 3, seen, new)))


def test_new_ids_are_to_be_expected():
    fit(column([f"id{row}" for row in ROW])).predict(column([f"id{row}" for row in ROW + 400]))


@pytest.mark.parametrize("codes", [[-99999], [999], [-1], [-9999, -999, 997, 998], [np.inf]])
def test_a_rare_code_far_from_the_rest_has_its_own_bin(device, codes):
    ages = np.random.default_rng(0).uniform(18, 70, 8000).round(1)
    ages[: 8 * len(codes)] = np.repeat(codes, 8)
    y = np.where(np.isin(ages, codes), ages.clip(-9999, 999) % 7 + 1, 0)
    model = gpuboost.DecisionTreeRegressor(max_bin=256, device=device).fit(ages[:, None], y)
    np.testing.assert_allclose(model.predict(ages[:, None]), y, atol=1e-9)


GRADES = ["poor", "fair", "good", "great", "ideal"]


def graded(library, order=GRADES):
    values = [order[each] for each in np.array([0, 1, 3, 4])[ROW % 4]]
    frame = column(pd.Categorical(values, order, ordered=True))
    if library == "polars":
        polars = pytest.importorskip("polars")
        return polars.DataFrame({"x": polars.Series(values, dtype=polars.Enum(order))})
    return frame if library == "pandas" else pytest.importorskip("pyarrow").Table.from_pandas(frame)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_an_ordered_category_can_be_monotone(library, tmp_path):
    y = np.array([0, 2, 1, 3.0])[ROW % 4]
    model = Regressor(n_estimators=30, monotone_constraints={"x": 1}).fit(graded(library), y)
    model.save(tmp_path / "model")
    for each in (model, gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        predicted = each.predict(column(GRADES))  # "good" never occurred, and still has its place
        assert (np.diff(predicted) >= 0).all() and predicted == pytest.approx([0, 1.5, 1.5, 1.5, 3], abs=0.05)
    assert "x" in str(model.describe()) and model.shap_values(column(GRADES)).shape == (5, 1)


@pytest.mark.parametrize("order", [[1, 2, 5, 7, 9], [9, 7.5, 5, 2, 1], list(pd.interval_range(0, 50, 5))])
def test_any_ordered_dtype_is_split_by_its_order(gpu, order):
    X = graded("pandas", order)
    model = assert_gpu_equals_cpu(Regressor(n_estimators=3, monotone_constraints=[-1]), X, -(ROW % 4.0))
    assert (np.diff(model.predict(X[:4])) < 0).all()


def test_a_grid_may_vary_whether_an_ordered_category_is_monotone():
    grid = {"monotone_constraints": [None, {"x": -1}]}
    search = gpuboost.grid_search(Regressor(n_estimators=5), grid, graded("pandas"), Y, 2)
    assert search.best_params["monotone_constraints"] is None


def test_a_category_with_no_order_says_how_to_give_it_one():
    with pytest.raises(ValueError, match="ordered category dtype"):
        fit(column(TOWNS), monotone_constraints=[1])
