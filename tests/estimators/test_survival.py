"""The survival estimator, as people use it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import gpuboost
from gpuboost import GradientBoostingSurvival as Survival
from gpuboost.backends import tuning
from gpuboost.boosting import training
from tests.models import assert_same_bits, assert_same_model

each_objective = pytest.mark.parametrize("objective", ["cox", "aft"])


def make_lives(n_rows, has_ties=True):
    """With each row's hazard, which is constant. It is the true one unless the times are rounded into ties."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    hazards = np.exp(X[:, 0] + np.abs(X[:, 1]) - 1)
    lives, stays = rng.exponential(1 / hazards), rng.exponential(2, n_rows)
    times = np.minimum(lives, stays)
    return X, pd.DataFrame({"event": lives < stays, "time": times.round(2) + 0.01 if has_ties else times}), hazards


X, Y, _ = make_lives(400)


def few(**parameters):
    return Survival(**{"n_estimators": 5} | parameters)


@each_objective
def test_y_may_come_in_any_of_its_forms(objective):
    import polars

    event, time = Y["event"].to_numpy(), Y["time"].to_numpy()
    expected = few(objective=objective).fit(X, Y).predict_survival(X, [1])
    for y in (
        np.rec.fromarrays([event, time], names="Status,Survival_in_days").view(np.ndarray),
        np.rec.fromarrays([time, event * 1], names="time,event"),
        {"event": list(event * 1.0), "time": list(time)},
        Y[["time", "event"]].assign(entry=0).convert_dtypes().set_axis(range(400, 0, -1)),
        polars.from_pandas(Y),
        pd.DataFrame({"lower": time, "upper": np.where(event, time, np.inf)}),
        pd.DataFrame({"lower": time, "upper": np.where(event, time, None)}),
    ):
        assert_same_bits(few(objective=objective).fit(X, y).predict_survival(X, [1]), expected)


@pytest.mark.parametrize("parameters", [{}, {"objective": "aft", "aft_distribution": "extreme"}])
def test_default_curves_are_calibrated(parameters):
    X, y, hazards = make_lives(12_000, has_ties=False)
    model, times = Survival(**parameters).fit(X[:6000], y[:6000]), np.array([0.2, 1, 3])
    found, true = model.predict_survival(X[6000:], times), np.exp(-np.outer(hazards[6000:], times))
    for rows in np.array_split(np.argsort(found[:, 1]), 5):
        assert_allclose(found[rows].mean(axis=0), true[rows].mean(axis=0), atol=0.035)
    assert np.corrcoef(model.predict(X[6000:]), np.log(hazards[6000:]))[0, 1] > 0.97
    assert np.median(model.predict_time(X[6000:]) * hazards[6000:]) == pytest.approx(np.log(2), rel=0.1)


@pytest.mark.parametrize("distribution", [None, "normal", "logistic", "extreme"])
@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_a_gpu_gives_the_same_model_over_several_chunks(gpu, distribution, booster):
    X, y, _ = make_lives(4200)
    if distribution:
        y = {"lower": np.where(X[:, 2] > 1, y["time"].round(), y["time"]), "upper": y["time"].where(y["event"])}
        y["upper"] += 0.5 * (X[:, 2] > 1)
    name = "aft" if distribution else "cox"
    model = few(objective=name, aft_distribution=distribution, booster=booster, eval_metric=f"{name}-nloglik")
    model.set_params(n_estimators=2, **{} if booster == "gblinear" else {"max_depth": 2})
    weights = np.arange(4200) % 5 + 1
    fits = [sklearn.clone(model).set_params(device=device).fit(X, y, weights) for device in ("cuda", "cpu")]
    assert fits[0].evals_result_ == fits[1].evals_result_
    on_device = fits[0].predict_survival(gpu.to_device(X[:50]), [0.5, 2])
    assert_same_bits(on_device.get(), fits[1].predict_survival(X[:50], [0.5, 2]))


def make_late_lives(n_rows, seed=0):
    """Lives with a hazard of e**x, of which only those that outlast their entry are seen."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 2))
    lives, entries = rng.exponential(np.exp(-X[:, 0])), rng.uniform(0, 2, n_rows)
    ends = entries + rng.exponential(3, n_rows)
    y = pd.DataFrame({"event": lives < ends, "time": np.minimum(lives, ends), "entry": entries})
    return X[lives > entries], y[lives > entries]


@pytest.mark.parametrize("parameters", [{}, {"objective": "aft", "aft_distribution": "extreme"}])
def test_default_curves_allow_for_delayed_entry(parameters):
    X, y = make_late_lives(12_000)
    model, new = Survival(**parameters).fit(X, y), np.random.default_rng(1).uniform(-1, 1, (3000, 2))
    assert model.predict_survival(new, [1]).mean() == pytest.approx(0.37, abs=0.035)
    for rows in np.array_split(new[np.argsort(new[:, 0])], 3):
        curves, true = model.predict_survival(rows, [0.5, 1, 2]), np.exp(-np.outer(np.exp(rows[:, 0]), [0, 0.5, 1.5]))
        assert_allclose((curves / curves[:, :1]).mean(axis=0), true.mean(axis=0), atol=0.035)


def test_aft_has_no_bias_under_delayed_entry():
    model, new = Survival(objective="aft", aft_distribution="extreme"), np.linspace([-1, 1], [1, -1], 1000)
    found = [model.fit(*make_late_lives(12_000, seed)).predict_survival(new, [1]).mean() for seed in range(1, 5)]
    assert np.mean(found) == pytest.approx(0.371, abs=0.012)  # one fit has a standard deviation of 0.008


@pytest.mark.filterwarnings("error:A new base_score")
def test_a_base_score_is_only_where_an_aft_model_with_delayed_entry_starts(tmp_path):
    (X, y), new = make_late_lives(12_000, 1), np.linspace([-1, 1], [1, -1], 1000)
    model = Survival(objective="aft", aft_distribution="extreme", n_estimators=30, learning_rate=0.04, max_depth=2)
    expected = model.fit(X, y).predict_survival(new, [1]).mean()
    model.set_params(base_score=1.5, warm_start=False).fit(X, y).set_params(warm_start=True)
    for n_rounds in (31, 32):
        assert model.predict_survival(new, [1]).mean() == pytest.approx(expected, abs=0.03)
        model.save(tmp_path / "model")
        model = gpuboost.load(tmp_path / "model").set_params(n_estimators=n_rounds).fit(X, y)
    with pytest.raises(UserWarning, match="A new base_score has no effect"):
        model.set_params(n_estimators=33, base_score=0.5).fit(X, y)


@each_objective
def test_delayed_entry_with_weights_folds_and_many_categories(objective):
    X, y = make_late_lives(2000)
    frame = pd.DataFrame(X, y.index, list("ab")).assign(ward=[f"w{row % 40}" for row in range(len(y))])
    model = few(objective=objective, n_estimators=20, max_depth=2, eval_metric="concordance")
    assert gpuboost.cv(model, frame, y, 3, sample_weight=np.arange(len(y)) % 3).best_score > 0.58
    model.fit(frame, y, eval_set=[(frame, y.drop(columns="entry")), (frame, y)])
    without, given = (each["concordance"][-1] for each in list(model.evals_result_.values())[-2:])
    assert without != given == model.score(frame, y)


@each_objective
def test_a_gpu_gives_the_same_model_with_delayed_entry(gpu, objective):
    X, y = make_late_lives(10_000)
    y = y.assign(time=np.ceil(y["time"] * 500), entry=np.floor(y["entry"] * 500))
    model = few(objective=objective, n_estimators=2, max_depth=2, eval_metric=f"{objective}-nloglik")
    weights = np.arange(len(y)) % 5 + 1
    fits = [sklearn.clone(model).set_params(device=device).fit(X, y, weights) for device in ("cuda", "cpu")]
    assert fits[0].evals_result_ == fits[1].evals_result_
    assert_same_bits(*(fit.predict_survival(X, [250, 1000]) for fit in fits))


@each_objective
def test_threads_change_no_bit(objective):
    X, y, _ = make_lives(9000)
    with tuning.override(min_cells_per_thread=8):
        assert_same_model(*(few(objective=objective, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3)))


@each_objective
@pytest.mark.parametrize("unit", [1e-9, 86400e9])
def test_the_unit_of_time_does_not_matter(objective, unit):
    model = few(objective=objective, subsample=1)
    expected = model.fit(X, Y).predict_survival(X, [0.5])
    found = model.fit(X, Y.assign(time=Y["time"] * unit)).predict_survival(X, [0.5 * unit])
    assert_allclose(found, expected, atol=1e-5)


@each_objective
def test_times_of_zero_and_rare_events(objective):
    y = Y.assign(time=Y["time"].where(X[:, 0] < 1, 0))
    assert Survival(objective=objective).fit(X, y).score(X, y) > 0.75
    curves = Survival(objective=objective).fit(X, Y.assign(event=np.arange(400) == 7)).predict_survival(X, [0.5])
    assert curves.min() > 0.5 and curves.mean() > 0.98


def test_afts_whole_weights_are_repeated_rows(monkeypatch):
    # The scale is left as the training rows give it, as the two fits would hold out different rows.
    monkeypatch.setattr(training, "calibrate", lambda request, booster, fitted, *tables: fitted)
    counts = np.arange(400) % 3
    model, rows = few(objective="aft", subsample=1, min_samples_leaf=1), np.repeat(np.arange(400), counts)
    weighted = model.fit(X, Y, counts).predict_survival(X, [1])
    assert_allclose(model.fit(X[rows], Y.iloc[rows]).predict_survival(X, [1]), weighted, atol=1e-3)


@each_objective
def test_validation_constraints_margins_and_many_categories(objective):
    frame = pd.DataFrame(X, columns=list("abc")).assign(ward=[f"w{row % 40}" for row in range(400)])
    y = Y.assign(time=Y["time"] * np.where(np.arange(400) % 40 < 20, 1, 50))
    model = few(objective=objective, n_estimators=30, monotone_constraints={"b": 1}).fit(frame, y)
    assert (model.predict(frame.assign(b=0)) >= model.predict(frame.assign(b=-2))).all()
    assert model.feature_importances_.argmax() == 3
    result = gpuboost.cv(model.set_params(eval_metric="concordance"), frame, y, 3)
    assert result.best_score == result.history["test_concordance_mean"].max() > 0.75
    assert result.oof_predictions.shape == (400,) and cross_val_score(model, frame, y, cv=3).min() > 0.75
    offset = few(objective=objective).fit(X[:, 1:], Y, base_margin=X[:, 0])
    assert offset.score(X[:, 1:], Y, base_margin=X[:, 0]) > 0.72
    curves = offset.predict_survival(X[:2, 1:] * 0, [1], base_margin=[-1, 1])
    assert curves[0] > curves[1] + 0.3


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(time=Y["time"].where(Y.index != 5, -2)), "time must not be negative, but is -2 at row 5"),
        (Y.assign(time=Y["time"].where(Y.index != 5)), "time must be a finite number, but is nan at row 5"),
        (Y.assign(event=False), "no event"),
        (Y.assign(event=Y["event"] + 1), "event must be True or 1.*but is 2"),
        (Y.assign(event="dead"), "y's event must hold numbers, but holds text"),
        (Y.assign(time=pd.to_timedelta(Y["time"], "D")), "holds durations"),
        (Y.rename(columns={"event": "status"}), r"its columns are \['status', 'time'\]"),
        (Y.to_numpy(float), "no named columns"),
        (Y["time"], "no named columns"),
        (None, "no named columns"),
        (Y.assign(id="a"), "y has the column 'id'"),
        (Y.assign(lower=0), "y has the column 'lower'"),
        ({"lower": Y["time"], "upper": Y["time"], "start": Y["time"]}, "y has the column 'start'"),
        (Y.assign(entry=np.nan), "entry must be a finite number, but is nan at row 0"),
        (Y.assign(entry=-1), "entry must not be negative"),
        (Y.assign(entry=Y["time"] + (Y.index == 5)), "entry must not be after time.*at row 5"),
        (Y.assign(entry=Y["time"]), "entry must be before the row's event"),
        ({"lower": Y["time"], "upper": Y["time"] + 1, "entry": Y["time"] / 2}, 'Use objective="aft"'),
        (Y[1:], "inconsistent numbers of samples"),
        ({"lower": Y["time"], "upper": Y["time"] / 2}, "upper must not be below lower"),
        ({"lower": -Y["time"], "upper": Y["time"]}, "lower must not be negative"),
        ({"lower": Y["time"], "upper": Y["time"] + 1}, 'Use objective="aft"'),
    ],
)
def test_a_bad_y_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        few().fit(X, y)


def test_other_mistakes_are_named():
    model = few().fit(X, Y)
    for call, message in [
        (lambda: model.predict_survival(X, [1, -1]), "times must be 0 or more, but holds -1"),
        (lambda: model.predict_survival(X, [np.nan]), "times must be 0 or more"),
        (lambda: model.predict_survival(X, [[1, 2]]), "times should be a 1d array"),
        (lambda: model.score(X, Y.assign(event=False)), "no pair"),
        (lambda: few(aft_distribution="normal").fit(X, Y), 'aft_distribution cannot be used without objective="aft"'),
        (lambda: few(objective="aft").fit(X, Y.assign(time=0)), "longer than 0"),
        (lambda: few(eval_metric="rmse").fit(X, Y), "'cox-nloglik', 'concordance'"),
        (lambda: few().fit(X, Y, base_margin=np.full(400, 1e3)), "log hazard ratios"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
