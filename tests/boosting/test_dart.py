import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.metrics import mean_squared_error

from tests.models import assert_same_bits, assert_same_model, raw_scores, signal_table, small_problem
from tests.plain import plain_regressor
from tests.tables import mixed_problem, random_margins


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
def test_dropping_every_round_gives_xgboosts_model(device, normalize_type):
    xgboost = pytest.importorskip("xgboost")
    X, y = signal_table(500, 3)
    X = np.round(X * 3)
    settings = {"booster": "dart", "rate_drop": 1.0, "normalize_type": normalize_type, "learning_rate": 0.4}
    settings |= {"n_estimators": 5, "max_depth": 2, "base_score": 0.2}
    theirs = xgboost.XGBRegressor(**settings, n_jobs=1).fit(X, y)
    assert_allclose(plain_regressor(**settings, device=device).fit(X, y).predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize("never", [{"rate_drop": 0}, {"skip_drop": 1, "one_drop": True}])
def test_without_drops_it_is_plain_boosting(never):
    model, X, y = small_problem(3, n_estimators=8)
    dart = clone(model).set_params(booster="dart", **never)
    assert_allclose(dart.fit(X, y).predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-7)


def test_the_rate_and_one_drop_set_how_many_are_dropped():
    def count_drops(**options):
        model, X, y = small_problem(
            0, n_estimators=200, max_depth=1, booster="dart", normalize_type="forest", **options
        )
        weights = model.fit(X, y)._forest.round_weights
        return round(-np.log(weights).sum() / np.log(1.1))  # each drop, and each round with one, divides by 1.1

    assert count_drops(rate_drop=0, one_drop=True) == 2 * 199
    assert count_drops(rate_drop=0.2) == pytest.approx(0.2 * 199 * 100 + 195, rel=0.05)
    assert count_drops(rate_drop=0.2, skip_drop=0.5) == pytest.approx(0.1 * 199 * 100 + 98, rel=0.2)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_warm_start_equals_one_fit(device, n_classes):
    options = {"booster": "dart", "rate_drop": 0.4, "sample_type": "weighted", "subsample": 0.8, "device": device}
    model, X, y = mixed_problem(n_classes, n_estimators=7, **options)
    margins = random_margins(n_classes, len(y))
    continued = clone(model).set_params(n_estimators=4, warm_start=True).fit(X, y, base_margin=margins)
    continued.set_params(n_estimators=7).fit(X, y, base_margin=margins)
    assert_same_model(continued, model.fit(X, y, base_margin=margins))


def test_early_stopping_gives_the_model_as_it_was_then():
    model, X, y = mixed_problem(0, booster="dart", n_estimators=200, learning_rate=0.8, rate_drop=0.3)
    stopped = clone(model).set_params(early_stopping_rounds=9).fit(X[:160], y[:160], eval_set=[(X[160:], y[160:])])
    assert 2 < stopped.n_estimators_ < 190
    assert stopped.best_score_ == pytest.approx(mean_squared_error(y[160:], stopped.predict(X[160:])) ** 0.5, rel=1e-12)
    shorter = model.set_params(n_estimators=stopped.n_estimators_).fit(X[:160], y[:160])
    assert_same_bits(raw_scores(stopped, X), raw_scores(shorter, X))


def test_its_parameters_need_it_and_a_warm_start_keeps_it():
    model, X, y = small_problem(0, warm_start=True)
    with pytest.raises(ValueError, match='rate_drop cannot be used without booster="dart"'):
        clone(model).set_params(rate_drop=0.1).fit(X, y)
    with pytest.raises(ValueError, match="warm_start cannot be used with a new booster"):
        model.fit(X, y).set_params(booster="dart").fit(X, y)
