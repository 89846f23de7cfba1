"""A model is balanced and calibrated in the same way, however its rounds were chosen."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuboost
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost import GradientBoostingSurvival as Survival
from tests.models import assert_same_bits, shorten_searches

pytestmark = pytest.mark.filterwarnings("ignore:.*still", "ignore:The search for rounds")


def make_table(n_rows, seed=0, spread=0.5):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    return X, 2 * X[:, 0] + spread * rng.normal(size=n_rows)


def as_lifetimes(y):
    return pd.DataFrame({"time": np.exp(y), "event": True})


def normal(**parameters):
    return Regressor(objective="normal", n_jobs=1, **parameters)


def deviations(model, X):
    return model.predict(X, return_std=True)[1]


def standard_errors(model, X, y):
    means, spreads = model.predict(X, return_std=True)
    return (y - means) / spreads


X, Y = make_table(500)
X_NEW, Y_NEW = make_table(4000, 1)
OVERFITTING = {"n_estimators": 100, "learning_rate": 0.3}


@pytest.mark.parametrize("objective", ["gamma", "tweedie"])
def test_given_rounds_predict_the_training_total(objective):
    y = np.exp(make_table(500, spread=2)[1])
    model = Regressor(objective=objective, n_estimators=200, n_jobs=1)
    assert model.fit(X, y).predict(X).sum() == pytest.approx(y.sum())
    assert model.set_params(balance_total=False).fit(X, y).predict(X).sum() < 0.95 * y.sum()


def test_the_band_of_a_thousand_rounds_covers_new_rows():
    errors = standard_errors(normal(n_estimators=1000).fit(X, Y), X_NEW, Y_NEW)
    assert np.mean(np.abs(errors) < 1.645) == pytest.approx(0.9, abs=0.05)


def test_the_scale_of_given_rounds_is_that_of_new_rows():
    model = Survival(objective="aft", max_depth=5, n_jobs=1, **OVERFITTING).fit(X, as_lifetimes(Y))
    assert model.scale_ == pytest.approx(np.std(Y_NEW + model.predict(X_NEW)), rel=0.1)


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
@pytest.mark.parametrize(
    ("model", "y", "answer"),
    [
        (normal(), Y, deviations),
        (normal(validation_split="last", validation_fraction=0.3), Y, deviations),
        (normal(callbacks=[lambda finished: finished.iteration == 2]), Y, deviations),
        (Regressor(objective="tweedie"), np.exp(Y), Regressor.predict),
        (Survival(objective="aft"), as_lifetimes(Y), lambda model, X: model.predict(X) * model.scale_),
    ],
)
def test_the_chosen_parameters_give_the_same_model(model, y, answer, booster, monkeypatch):
    shorten_searches(monkeypatch, 20)
    model = clone(model).set_params(booster=booster, n_jobs=1).fit(X, y)
    again = clone(model).set_params(**model.chosen_params_).fit(X, y)
    assert_same_bits(answer(again, X_NEW), answer(model, X_NEW))


def test_an_eval_set_calibrates_unless_it_is_the_training_table():
    model = normal(n_estimators=20, learning_rate=0.3)
    errors = standard_errors(model.fit(X, Y, eval_set=[(X_NEW, Y_NEW), (X, Y)]), X_NEW, Y_NEW)
    assert np.mean(errors**2) == pytest.approx(1)
    assert_same_bits(deviations(model.fit(X, Y, eval_set=[(X, Y)]), X), deviations(model.fit(X, Y), X))


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_a_warm_start_on_the_same_rows_has_the_spreads_of_one_fit(booster):
    model = normal(n_estimators=5, learning_rate=0.3, booster=booster, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=12).fit(X, Y)
    assert_same_bits(deviations(model, X_NEW), deviations(clone(model).fit(X, Y), X_NEW))


@pytest.mark.parametrize("rows", [slice(500, 560), slice(560)], ids=["new rows", "old and new rows"])
def test_a_warm_start_on_other_rows_stays_calibrated(rows):
    X, y = make_table(560)
    model = normal(warm_start=True, n_estimators=200).fit(X[:500], y[:500])
    model.set_params(n_estimators=205).fit(X[rows], y[rows])
    assert np.std(standard_errors(model, X_NEW, Y_NEW)) == pytest.approx(1, abs=0.25)


def cover(model, X, y):
    return np.mean(np.abs(standard_errors(model, X, y)) < 1.645)


@pytest.mark.parametrize("n_first_rounds", [20, 200])
@pytest.mark.parametrize("spread", [0.1, 0.5, 2])
def test_a_warm_start_on_new_rows_follows_their_noise(n_first_rounds, spread):
    model = normal(warm_start=True, n_estimators=n_first_rounds, learning_rate=0.1).fit(*make_table(1000))
    model.set_params(n_estimators=n_first_rounds + 10).fit(*make_table(1000, 2, spread))
    assert cover(model, *make_table(4000, 1, spread)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("parameters", [{"n_estimators": 210}, {"n_estimators": 210, "early_stopping_rounds": 5}, {}])
@pytest.mark.parametrize(
    "rows",
    [np.arange(1200), np.random.default_rng(0).permutation(2000), np.arange(300, 1300), np.arange(600)],
    ids=["appended", "shuffled", "sliding window", "some of the old"],
)
@pytest.mark.filterwarnings("ignore:No new round")
def test_a_warm_start_allows_for_the_rows_that_it_has_seen(rows, parameters, tmp_path):
    X, y = make_table(2000)
    normal(warm_start=True, n_estimators=200, learning_rate=0.1).fit(X[:1000], y[:1000]).save(tmp_path / "model")
    model = gpuboost.load(tmp_path / "model").set_params(**{"n_estimators": "auto"} | parameters).fit(X[rows], y[rows])
    assert cover(model, X_NEW, Y_NEW) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("n_rounds", [210, 300])
def test_a_warm_start_that_holds_out_its_new_rows_is_calibrated(n_rounds):
    X, y = make_table(3000)
    model = normal(warm_start=True, n_estimators=200, learning_rate=0.1, validation_split="last")
    model.set_params(validation_fraction=0.2).fit(X[:2400], y[:2400]).set_params(n_estimators=n_rounds).fit(X, y)
    assert cover(model, X_NEW, Y_NEW) == pytest.approx(0.9, abs=0.03)


def test_retraining_again_and_again_stays_calibrated():
    X, y = make_table(2000)
    model = normal(warm_start=True, learning_rate=0.1)
    for n_rounds, rows in enumerate([slice(500), slice(1000), slice(1000, 1500), slice(2000), slice(500)], 1):
        model.set_params(n_estimators=50 * n_rounds).fit(X[rows], y[rows])
        assert cover(model, X_NEW, Y_NEW) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_few_new_rows_hardly_change_the_spreads(n_rows):
    model = normal(warm_start=True, n_estimators=50).fit(X, Y)
    before = np.median(deviations(model, X_NEW))
    model.set_params(n_estimators=51).fit(*make_table(n_rows, 2))
    assert np.median(deviations(model, X_NEW)) == pytest.approx(before, rel=0.15)


@pytest.mark.parametrize("rows", [slice(500, 1000), slice(1000)], ids=["new rows", "old and new rows"])
def test_the_scale_falls_as_a_warm_start_learns(rows):
    X, y = make_table(1000)
    model = Survival(objective="aft", n_estimators=2, learning_rate=0.1, warm_start=True)
    assert model.fit(X[:500], as_lifetimes(y[:500])).scale_ > 1
    assert model.set_params(n_estimators=60).fit(X[rows], as_lifetimes(y[rows])).scale_ == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize(
    "eval_pair",
    [(X_NEW[:3], Y_NEW[:3]), (X[:300], Y[:300]), (np.r_[X_NEW[:300], X[::-2]], np.r_[Y_NEW[:300], Y[::-2]])],
    ids=["tiny", "training rows", "half training rows"],
)
@pytest.mark.parametrize("patience", [None, 100])
def test_an_eval_set_that_is_tiny_or_was_trained_on_does_not_calibrate(eval_pair, patience):
    model = normal(early_stopping_rounds=patience, **OVERFITTING).fit(X, Y, eval_set=[eval_pair])
    assert cover(model, X_NEW, Y_NEW) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("n_rounds", [2, 45])
def test_a_blend_that_a_callback_stops_is_calibrated_as_it_is(n_rounds, monkeypatch):
    shorten_searches(monkeypatch, 30)
    X, y = make_table(500, spread=0.1)
    model = normal(effort="thorough", learning_rate=0.2, callbacks=[lambda each: each.iteration + 1 == n_rounds])
    errors = standard_errors(model.fit(X, y), *make_table(4000, 1, 0.1))
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.15)


def make_amounts(n_rows, seed, objective):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    amounts = np.exp(X[:, 0]) * rng.gamma(0.7, size=n_rows)
    return X, amounts * (rng.uniform(size=n_rows) < 0.3) if objective == "tweedie" else amounts


@pytest.mark.parametrize("objective", ["gamma", "tweedie"])
def test_a_warm_start_moves_the_total_as_far_as_its_rows_give_evidence(objective):
    X, y = make_amounts(3000, 0, objective)
    first = Regressor(objective=objective, n_estimators=100, learning_rate=0.1, warm_start=True, n_jobs=1).fit(X, y)

    def continue_on(X, y):
        return copy.copy(first).set_params(n_estimators=101, learning_rate=1e-6).fit(X, y)

    for seed in range(1, 11):
        assert continue_on(*make_amounts(20, seed, objective)).predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    X_new, y_new = make_amounts(1000, 11, objective)
    assert continue_on(X_new, 3 * y_new).predict(X_new).sum() == pytest.approx(3 * y_new.sum(), rel=0.1)
    X_all, y_all = np.r_[X, X_new], np.r_[y, y_new]
    assert continue_on(X_all, y_all).predict(X_all).sum() == pytest.approx(y_all.sum())
    if objective == "tweedie":
        assert continue_on(X[:9], np.zeros(9)).predict(X).sum() == pytest.approx(y.sum(), rel=0.01)


def test_thorough_fits_and_grid_searches_are_calibrated():
    model = normal(n_estimators=20, learning_rate=0.5, max_depth=6)
    searched = gpuboost.grid_search(model, {"reg_lambda": [1]}, X, Y, 2).best_estimator
    for fitted in (searched, model.set_params(effort="thorough").fit(X, Y)):
        assert np.std(standard_errors(fitted, X_NEW, Y_NEW)) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("y", [[1.0], [1.0, 2.0], [0.0] * 29 + [1.0]])
def test_a_tiny_table_gets_spreads_of_its_own_size(y):
    spreads = deviations(normal(n_estimators=3).fit(X[: len(y)], y), X)
    assert spreads.min() > 0 and spreads.max() < 1


def test_a_gpu_gives_the_same_calibration(gpu):
    y = np.append(Y[:99], 1e6)
    ours, cpus = (normal(n_estimators=2, max_depth=2, device=device).fit(X[:100], y) for device in ("cuda", "cpu"))
    assert_same_bits(deviations(ours.set_params(device="cpu"), X), deviations(cpus, X))
    assert gpu.allocated_bytes == 0


def test_the_rows_that_calibrate_can_be_chosen_without_a_warning():
    model = normal(n_estimators=2, validation_fraction=0.3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.fit(X, Y)
        model.fit(X, Y, eval_set=[(X, Y)])
        model.fit(X, Y, eval_set=[(X_NEW[:9], Y_NEW[:9])])
        gpuboost.grid_search(model, {"reg_lambda": [1]}, X, Y, 2)
    with pytest.warns(UserWarning, match="no effect in cv"):
        gpuboost.cv(model, X, Y, 2)
