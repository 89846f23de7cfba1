"""Soft labels, squared log error and the pseudo-Huber loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from gpuboost import GradientBoostingRegressor
from tests.models import signal_table
from tests.plain import plain_classifier, plain_regressor

X, SIGNAL = signal_table(600, 3)


def test_soft_labels_give_xgboosts_model():
    import xgboost

    y, shared = special.expit(SIGNAL), {"n_estimators": 5, "learning_rate": 0.3, "max_depth": 2, "reg_lambda": 1}
    shared |= {"objective": "reg:logistic", "base_score": 0.4, "min_child_weight": 1}
    theirs = xgboost.XGBRegressor(**shared).fit(X.round(1), y)
    ours = plain_regressor(**shared).fit(X.round(1), y)
    assert_allclose(ours.predict(X.round(1)), theirs.predict(X.round(1)), atol=1e-5)


def test_hard_labels_give_the_classifiers_probabilities():
    ours = plain_regressor(objective="cross_entropy", n_estimators=5, eval_metric="mae").fit(X, SIGNAL > 0)
    assert_allclose(ours.predict(X), plain_classifier(n_estimators=5).fit(X, SIGNAL > 0).predict_proba(X)[:, 1])
    assert ours.evals_result_["training"]["mae"][-1] == pytest.approx(abs(ours.predict(X) - (SIGNAL > 0)).mean())


def test_squared_log_error_is_squared_error_of_log1p():
    y = np.exp(3 * SIGNAL + 8)
    expected = np.expm1(plain_regressor(n_estimators=9).fit(X, np.log1p(y)).predict(X))
    assert_allclose(
        plain_regressor(n_estimators=9, objective="reg:squaredlogerror").fit(X, y).predict(X), expected, 1e-6
    )


@pytest.mark.parametrize("slope", [1e-3, 0.3, 5, 1e6])
def test_a_pseudo_huber_leaf_has_the_least_loss(device, slope):
    rng = np.random.default_rng(0)
    side, weights = np.arange(200) % 4, rng.integers(1, 4, 200)
    y = 5 * side + rng.exponential(1 + side) ** 2
    model = plain_regressor(objective="pseudo_huber", huber_slope=slope, n_estimators=1, learning_rate=1, reg_lambda=0)
    centres = (
        model.set_params(device=device, base_score=12, max_depth=3)
        .fit(side[:, None], y, weights)
        .predict(side[:, None])
    )
    assert len(np.unique(centres)) > 1
    for centre in np.unique(centres):
        rows = centres == centre

        def total_loss(guess, rows=rows):
            return special.pseudo_huber(slope, y[rows] - guess) @ weights[rows]

        assert total_loss(centre) == pytest.approx(optimize.minimize_scalar(total_loss).fun, rel=1e-6)


def test_pseudo_huber_learns_a_target_far_larger_than_its_slope():
    model = GradientBoostingRegressor(objective="pseudo_huber", n_estimators=100).fit(X[:400], 1e6 * SIGNAL[:400])
    assert model.score(X[400:], 1e6 * SIGNAL[400:]) > 0.7


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"objective": "reg:logistic"}, SIGNAL * 0 + 50, "from 0 to 1, but holds 50"),
        ({"objective": "reg:logistic", "base_score": 1}, SIGNAL > 0, "above 0 and below 1"),
        ({"objective": "squared_log_error"}, SIGNAL * 0 - 2, "zero or more, but holds -2"),
    ],
)
def test_a_target_out_of_range_is_named(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(**parameters).fit(X, y)
