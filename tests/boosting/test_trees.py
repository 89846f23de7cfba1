"""The numbers in the round loop: precision, extreme scales and divergence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.metrics import log_loss

from gpuboost.backends import tuning
from tests.models import TEXTBOOK, assert_same_bits, one_tree, signal_table, small_problem
from tests.plain import plain_classifier, plain_regressor


def coarse_and_fine(estimator, *data):
    for min_coarse_rows in (0, 10**9):
        with tuning.override(min_coarse_rows=min_coarse_rows):
            model = clone(estimator).set_params(device="cpu").fit(*data)
        yield model


@pytest.mark.parametrize("threshold", [0, 2.5], ids=["balanced", "rare"])
def test_a_coarse_classifier_is_as_good_as_a_fine_one(threshold):
    (X, y), (X_test, y_test) = signal_table(40_000, 5), signal_table(40_000, 5, seed=1)
    models = coarse_and_fine(plain_classifier(), X, y > threshold)
    coarse, fine = (log_loss(y_test > threshold, model.predict_proba(X_test)) for model in models)
    assert coarse != fine
    assert coarse < 1.01 * fine


@pytest.mark.parametrize("outlier", [0, 1e4, 1e6, 1e9])
@pytest.mark.parametrize("reg_lambda", [0, 1])
def test_a_coarse_regressor_is_as_good_as_a_fine_one_on_heavy_tails(outlier, reg_lambda):
    (X, y), (X_test, y_test) = signal_table(40_000, 5), signal_table(40_000, 5, seed=1)
    y, y_test = np.exp(y), np.exp(y_test)
    # A column marks the outliers, so a good model sets them apart and fits the other rows undisturbed.
    X[:, 2], X_test[:, 2] = np.arange(len(X)) < 20, 0
    y[:20] += outlier * np.arange(20)
    models = coarse_and_fine(plain_regressor(learning_rate=0.3, reg_lambda=reg_lambda), X, y)
    coarse, fine = (np.abs(model.predict(X_test) - y_test) for model in models)
    assert np.median(coarse) < 1.01 * np.median(fine)
    assert np.median(fine) < np.median(np.abs(y_test - np.median(y))) / 2


@pytest.mark.parametrize("min_coarse_rows", [0, 10**9])
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e20, 0), (1e200, 0), (1e-200, 0), (1, 1e9)])
def test_the_units_of_y_do_not_matter(device, scale, offset, min_coarse_rows):
    model, X, y = small_problem(0, device=device, max_bin=16)
    with tuning.override(min_coarse_rows=min_coarse_rows):
        expected = model.fit(X, y).predict(X)
        actual = model.fit(X, y * scale + offset).predict(X)
    assert_allclose((actual - offset) / scale, expected, atol=1e-6)


def test_penalties_are_in_the_units_of_y_and_of_the_weights(device):
    model, X, y = small_problem(0, device=device)
    predictions = []
    for unit, weight in [(1, 1), (2.0**70, 2.0**200)]:
        model.set_params(gamma=3 * unit**2 * weight, reg_alpha=2 * unit * weight, max_delta_step=0.9 * unit)
        model.set_params(reg_lambda=4 * weight, min_child_weight=20 * weight)
        predictions.append(model.fit(X, y * unit, (1 + np.arange(len(y)) % 3) * weight).predict(X) / unit)
    assert_same_bits(*predictions)


def test_later_rounds_reach_float64_precision(device):
    X, y = np.arange(8.0)[:, None], np.sqrt(np.arange(8.0))
    assert_allclose(one_tree(n_estimators=4, max_depth=None, device=device).fit(X, y).predict(X), y, atol=1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("n_classes", "scale", "n_estimators", "learning_rate"),
    [(0, 1, 40, 1e3), (0, 1e290, 1, 1e30), (0, 1e290, 5, 1e4), (0, 100, 1, 1e308), (2, 1, 1, 1e308), (3, 1, 3, 1e308)],
)
def test_divergence_is_an_error_even_in_the_last_round(device, n_classes, scale, n_estimators, learning_rate):
    model, X, y = small_problem(n_classes, n_estimators=n_estimators, learning_rate=learning_rate, device=device)
    with pytest.raises(ValueError, match=r"diverged in round \d+. Lower learning_rate"):
        model.fit(X, y * scale)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_stay_finite_without_regularisation(n_classes):
    y = np.arange(60) % n_classes
    model = plain_classifier(n_estimators=300, learning_rate=1, **TEXTBOOK).fit(y[:, None], y)
    assert np.isfinite(model.decision_function(y[:, None])).all()
    assert_allclose(model.predict_proba(y[:, None]), np.eye(n_classes)[y], atol=1e-6)
