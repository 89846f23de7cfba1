"""A model is balanced and calibrated in the same way, however its rounds were chosen."""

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
        gpuboost.grid_search(model, {"reg_lambda": [1]}, X, Y, 2)
    with pytest.warns(UserWarning, match="no effect with an eval_set"):
        model.fit(X, Y, eval_set=[(X_NEW, Y_NEW)])
    with pytest.warns(UserWarning, match="no effect in cv"):
        gpuboost.cv(model, X, Y, 2)
