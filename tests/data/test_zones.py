"""Dates keep their time zone: in their calendar parts, in a saved model and in the exports."""

import io
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

import gpuboost
from gpuboost import GradientBoostingRegressor as Regressor
from tests.models import assert_same_bits, assert_same_model

pytestmark = pytest.mark.filterwarnings("error")

TIMES = pd.Series(pd.date_range("2023-01-01", "2024-03-31", freq="7h", tz="America/New_York"))
Y = np.isin(TIMES.dt.hour, [8, 17]) * 100.0 + TIMES.dt.day_of_week


def column(times):
    return pd.DataFrame({"at": times})


def fit(X, y=Y):
    return Regressor(n_estimators=8).fit(X, y)


def test_peaks_at_local_hours_are_predicted_across_a_change_of_the_clocks():
    times = pd.Series(pd.date_range("2023-01-01", "2023-12-31", freq="h", tz="America/New_York"))
    y = np.isin(times.dt.hour, [8, 17]) * 100 + np.random.default_rng(0).normal(0, 2, len(times))
    is_past = times.dt.month < 11
    predicted = Regressor().fit(column(times[is_past]), y[is_past]).predict(column(times[~is_past]))
    assert root_mean_squared_error(y[~is_past], predicted) < 2.2


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Kolkata", "UTC"]
)
def test_the_parts_are_those_of_pandas(zone):
    seconds = np.r_[np.random.default_rng(0).integers(-2 * 10**9, 4 * 10**9, 3000), 1_699_164_000 + np.arange(-2, 2)]
    times = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.tz_convert(zone).where(seconds % 9 > 0)
    encoded = fit(column(times), seconds % 5).encode(column(times))
    assert_array_equal(encoded[:, 1:], np.c_[times.dt.hour, times.dt.day_of_week, times.dt.day, times.dt.month])


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pytest.importorskip("polars").from_pandas(X),
        lambda X: pytest.importorskip("pyarrow").Table.from_pandas(X),
        lambda X: X.astype(object),
        lambda X: [{"at": each.to_pydatetime()} for each in X["at"]],
        lambda X: column(X["at"].dt.tz_convert("dateutil/America/New_York")),
        lambda X: pd.read_csv(io.StringIO(X.to_csv(index=False))),
    ],
)
def test_every_way_of_giving_a_zone_gives_one_model(convert):
    model, expected = fit(convert(column(TIMES))), fit(column(TIMES))
    assert_same_model(model, expected)
    assert model._fitted.schema.columns[0].zone == expected._fitted.schema.columns[0].zone


def test_later_times_in_another_zone_are_the_same_instants():
    model = fit(column(TIMES))
    assert_same_bits(model.predict(column(TIMES.dt.tz_convert("Asia/Tokyo"))), model.predict(column(TIMES)))


def test_times_from_several_places_have_their_parts_in_utc():
    zones = [ZoneInfo("Asia/Tokyo"), ZoneInfo("Europe/Paris")]
    times = [time.astimezone(zones[row % 2]) for row, time in enumerate(TIMES)]
    for given in times, list(map(str, times)):
        assert_same_model(fit(column(given)), fit(column(TIMES.dt.tz_convert("UTC"))))


@pytest.mark.parametrize("present", [lambda X: X, lambda X: X.astype(str), lambda X: X.iloc[0].to_dict()])
def test_a_zone_in_only_the_fit_or_only_the_prediction_is_refused(present):
    zoned, plain = column(TIMES), column(TIMES.dt.tz_localize(None))
    with pytest.raises(ValueError, match="'at' of X has times with a time zone, but had none"):
        fit(plain).predict(present(zoned))
    with pytest.raises(ValueError, match="'at' of X has times without a time zone, but was in America/New_York"):
        fit(zoned).predict(present(plain))


def test_a_model_of_one_offset_warns_when_the_clocks_change():
    model = fit(column(TIMES[:200].astype(str)), Y[:200])
    model.predict(column(TIMES[:200].dt.tz_convert("UTC")))
    for later in TIMES, TIMES.astype(str):
        with pytest.warns(UserWarning, match="'at' of X was all in UTC-05:00 .* an hour off"):
            model.predict(column(later))


def test_a_column_with_and_without_zones_is_refused():
    with pytest.raises(ValueError, match="'at' of X mixes times that have a time zone with times that have none"):
        fit(column(["2024-01-01T10:00Z", "2024-01-01T10:00"]), [0, 1])


def test_a_saved_model_needs_no_database_of_zones(tmp_path, monkeypatch):
    model, later = fit(column(TIMES)), column((TIMES + pd.Timedelta(days=4000)).astype(str))
    model.save(tmp_path / "model")
    expected = model.predict(later)
    gpuboost.data.zones.find_zone.cache_clear()
    monkeypatch.delattr(gpuboost.data.zones, "ZoneInfo")
    assert_same_bits(gpuboost.load(tmp_path / "model").predict(later), expected)


@pytest.mark.filterwarnings("ignore:.*collide in float32")
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "+09:00"])
def test_the_exports_use_the_zone(zone, tmp_path):
    times = TIMES.dt.tz_convert(zone)
    model = fit(column(times), times.dt.hour)
    seconds = np.r_[
        np.random.default_rng(0).integers(-3 * 10**9, 5 * 10**9, 500), 1_699_164_000 + np.arange(-2, 2), np.nan
    ]
    later = column(pd.to_datetime(seconds, unit="s", utc=True))
    model.export_onnx(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert_same_bits(session.run(None, {"at": seconds})[0].ravel(), model.predict(later))
    model.export_xgboost(tmp_path / "model.json")
    booster = pytest.importorskip("xgboost").Booster(model_file=tmp_path / "model.json")
    assert_allclose(booster.inplace_predict(model.encode(later)), model.predict(later), atol=1e-4)
