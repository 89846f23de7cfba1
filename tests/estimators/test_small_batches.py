"""A warm start on a small or one-sided batch keeps what the earlier rows have taught, or says that it cannot."""

import copy
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest

import gpuboost
import gpuboost.xgboost as xgb
from tests.models import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore:.*added no tree")

Regressor = partial(gpuboost.GradientBoostingRegressor, warm_start=True, n_jobs=1)
KINDS = {
    "trees": partial(Regressor, learning_rate=0.3),
    "linear": partial(Regressor, booster="gblinear"),
    "forest": partial(gpuboost.RandomForestRegressor, warm_start=True, n_jobs=1),
}


def make_shops(shops, n_rows, seed=0):
    """Shops from number 100 on sell 10 more."""
    rng = np.random.default_rng(seed)
    codes, x = rng.choice(shops, n_rows), rng.normal(size=n_rows)
    X = pd.DataFrame({"x": x, "shop": pd.Categorical([f"shop {code}" for code in codes])})
    return X, x + codes % 3 + 10 * (codes >= 100) + rng.normal(0, 0.3, n_rows)


def list_warnings(model, X, y):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.set_params(n_estimators=2 * model.n_estimators).fit(X, y)
    return [str(each.message) for each in caught if "include some earlier rows" in str(each.message)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_shops", "later_shops"), [(3, [100]), (60, [100]), (60, [5]), (3, [0, *[100] * 99])])
def test_a_batch_with_almost_none_of_the_known_categories_draws_a_warning(kind, n_shops, later_shops):
    model = KINDS[kind](n_estimators=5).fit(*make_shops(range(n_shops), 1000))
    [message] = list_warnings(model, *make_shops(later_shops, 300))
    assert "'shop'" in message


@pytest.mark.parametrize(("n_shops", "n_rows"), [(3, 1), (3, 20), (400, 20), (400, 1000), (100_000, 300)])
def test_a_batch_from_the_same_population_draws_none(n_shops, n_rows):
    model = KINDS["trees"](n_estimators=5).fit(*make_shops(range(n_shops), 3000))
    assert not list_warnings(model, *make_shops(range(n_shops), n_rows, 1))


def test_some_earlier_rows_keep_the_earlier_categories_right():
    (X, y), (X_new, y_new) = make_shops(range(3), 3000), make_shops([100], 300)
    model = KINDS["trees"](n_estimators=30).fit(X, y)
    assert not list_warnings(model, pd.concat([X[:100], X_new]), np.r_[y[:100], y_new])
    assert model.score(X, y) > 0.9
    assert model.score(X_new, y_new) > 0.85


def test_xgboosts_interface_does_not_warn():
    first, later = (xgb.DMatrix(*make_shops(shops, 300), enable_categorical=True) for shops in (range(3), [100]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        xgb.train({"nthread": 1}, later, 2, xgb_model=xgb.train({"nthread": 1}, first, 2))
    assert not any("earlier rows" in str(each.message) for each in caught)


def make_rows(n_rows, seed, noise=1.0, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, 5 * X[:, 0] + 3 * X[:, 1] * X[:, 2] + rng.normal(shift, noise, n_rows)


def measure_intervals(model, X, y):
    """Return the coverage and the median width."""
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high)), np.median(high - low)


@pytest.fixture(scope="module")
def covering():
    return Regressor(coverage=0.9).fit(*make_rows(5000, 0))


@pytest.mark.parametrize("n_rows", [1, 2, 9])
def test_a_handful_of_rows_cannot_choose_any_rounds(covering, n_rows):
    with pytest.warns(UserWarning, match="needs 10 rows"):
        model = copy.copy(covering).fit(*make_rows(n_rows, 1))
    X, _ = make_rows(100, 2)
    assert_same_bits(model.predict(X), covering.predict(X))


@pytest.mark.parametrize("n_rows", [1, 20, 40, 300])
def test_a_batch_from_the_same_population_hardly_changes_the_intervals(covering, n_rows):
    new = make_rows(4000, 2)
    coverage, width = measure_intervals(copy.copy(covering).fit(*make_rows(n_rows, 1)), *new)
    assert coverage == pytest.approx(0.9, abs=0.03)
    assert width == pytest.approx(measure_intervals(covering, *new)[1], rel=0.05)


@pytest.mark.parametrize("change", [{"noise": 2}, {"shift": 5}])
def test_the_intervals_follow_a_batch_that_differs(covering, change):
    model = copy.copy(covering).fit(*make_rows(500, 1, **change))
    assert measure_intervals(model, *make_rows(4000, 2, **change))[0] == pytest.approx(0.9, abs=0.05)


def test_a_new_coverage_makes_new_intervals(covering):
    model = copy.copy(covering).set_params(coverage=0.5).fit(*make_rows(800, 1))
    assert measure_intervals(model, *make_rows(4000, 2))[0] == pytest.approx(0.5, abs=0.1)


def test_intervals_of_amounts_with_an_exposure_survive_a_small_batch():
    def make_claims(n_rows, seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"x": rng.normal(size=n_rows), "years": rng.uniform(0.1, 3, n_rows)})
        return X, rng.gamma(2 * rng.poisson(X["years"] * np.exp(X["x"] / 2)), 50)

    first = Regressor(objective="tweedie", exposure="years", coverage=0.9).fit(*make_claims(3000, 0))
    new = make_claims(4000, 1)
    for seed in (2, 3, 4):
        found = measure_intervals(copy.copy(first).fit(*make_claims(50, seed)), *new)
        assert found[0] == pytest.approx(measure_intervals(first, *new)[0], abs=0.02)


def test_continued_intervals_change_no_prediction_and_are_alike_from_a_file_and_on_a_gpu(gpu, tmp_path):
    (X, y), (X_new, y_new) = make_shops(range(3), 200), make_shops([0, 1, 2, 100], 60, 1)
    X_new, y_new = X_new.assign(x=X_new["x"] + 2), y_new + 2
    first, plain = (Regressor(n_estimators=3, coverage=coverage).fit(X, y) for coverage in (0.8, None))
    first.save(tmp_path / "model")
    models = [first, gpuboost.load(tmp_path / "model"), copy.copy(first).set_params(device="cuda"), plain]
    for model in models:
        model.set_params(n_estimators=6).fit(X_new, y_new).set_params(device="cpu")
    assert_same_bits(first.predict(X_new), plain.predict(X_new))
    for model in models[1:3]:
        assert_same_bits(model.predict_interval(X_new), first.predict_interval(X_new))
    assert measure_intervals(first, *make_shops([100], 500, 2))[0] > 0.6
