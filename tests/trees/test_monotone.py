"""Predictions along a constrained column never turn back, whatever the other columns hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuboost.backends import tuning
from tests.models import assert_same_model, one_tree, raw_scores, signal_table
from tests.plain import plain_classifier, plain_regressor

_DIRECTIONS = (1, -1, 0, 0)
_GRID = np.r_[-np.inf, np.linspace(-3, 3, 60), np.inf]
_VARIANTS = {
    "plain": {},
    "sampled": {"subsample": 0.5, "colsample_bynode": 0.5},
    "best first": {"max_leaves": 12, "max_depth": None, "grow_policy": "lossguide", "gamma": 0.3},
    "penalised": {"reg_alpha": 0.5, "max_delta_step": 0.4, "min_samples_leaf": 5},
}


def pseudo_huber(targets, scores):
    root = np.sqrt(1 + (scores - targets) ** 2)
    return (scores - targets) / root, 1 / root**3


def wavy_problem(objective, n_rows, seed=0, **parameters):
    """The target mostly follows the directions, and in places goes against them."""
    X, noise = signal_table(n_rows, 4, seed)
    y = (X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + noise) / 2
    X[np.random.default_rng(seed).random(X.shape) < 0.1] = np.nan
    counts = np.floor(np.exp(y))
    targets = {"logistic": y > 0, "poisson": counts, "tweedie": counts, "gamma": np.exp(y)}.get(objective, y)
    kind = plain_classifier if objective == "logistic" else plain_regressor
    return kind(objective=objective, monotone_constraints=_DIRECTIONS, **parameters), X, targets


def steps_along(model, X, column):
    """Changes of the prediction in the column's direction, as [row][step of the grid]."""
    table = X.repeat(len(_GRID), axis=0)
    table[:, column] = np.tile(_GRID, len(X))
    return np.diff(raw_scores(model, table).reshape(len(X), -1)) * _DIRECTIONS[column]


def assert_monotone(model, X):
    for column in (0, 1):
        steps = steps_along(model, X, column)
        assert steps.min() == 0 < steps.max()


@pytest.mark.parametrize("min_coarse_rows", [0, 10**6])
@pytest.mark.parametrize("variant", _VARIANTS)
@pytest.mark.parametrize("objective", ["squared_error", "logistic", "poisson", "gamma", "tweedie", pseudo_huber])
def test_directions_hold_under_every_objective(objective, variant, min_coarse_rows):
    model, X, y = wavy_problem(objective, 1000, n_estimators=15, learning_rate=0.3, device="cpu", **_VARIANTS[variant])
    with tuning.override(min_coarse_rows=min_coarse_rows):
        assert_monotone(model.fit(X, y), X[:100])
        assert steps_along(model.set_params(monotone_constraints=None).fit(X, y), X[:100], 0).min() < 0


@pytest.mark.parametrize("variant", _VARIANTS)
def test_directions_hold_on_either_device(device, variant):
    model, X, y = wavy_problem("poisson", 300, n_estimators=3, device=device, **_VARIANTS[variant])
    with tuning.override(min_coarse_rows=0):
        assert_monotone(model.fit(X, y).set_params(device="cpu"), X[:100])


def test_directions_hold_where_rounding_misleads_the_search():
    """The second column's effect is far below a coarse step of the first's, and against its direction."""
    X, _ = signal_table(3000, 4)
    y = np.sign(X[:, 0]) + 1e-7 * X[:, 1]
    with tuning.override(min_coarse_rows=0):
        model = one_tree(monotone_constraints=_DIRECTIONS, device="cpu").fit(np.round(X), y)
    assert min(steps_along(model, X[:200], column).min() for column in (0, 1)) == 0


@pytest.mark.parametrize("direction", [1, -1])
def test_a_target_that_obeys_is_fitted_freely_and_its_opposite_is_flat(device, direction):
    X = np.arange(40.0)[:, None]
    y = direction * X[:, 0] ** 1.5
    model = one_tree(max_depth=3, monotone_constraints=[direction], device=device)
    assert_same_model(model.fit(X, y), one_tree(max_depth=3, device=device).fit(X, y))
    assert_allclose(model.fit(X, -y).predict(X), -y.mean(), rtol=1e-6)


@pytest.mark.parametrize("missing_target", [-9, 9])
@pytest.mark.parametrize("direction", [1, -1])
def test_missing_values_may_lie_above_or_below_all_others(device, direction, missing_target):
    X, y = np.array([[1, 2, 3, np.nan]]).T, [0, 0, 0, missing_target]
    assert_allclose(one_tree(monotone_constraints=[direction], device=device).fit(X, y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize("objective", ["squared_error", "logistic"])
def test_loss_is_within_two_percent_of_xgboosts(objective):
    xgboost = pytest.importorskip("xgboost")
    settings = {"n_estimators": 60, "learning_rate": 0.2, "max_depth": 4, "n_jobs": 1, "device": "cpu"}
    model, X, y = wavy_problem(objective, 5000, **settings)
    _, X_test, y_test = wavy_problem(objective, 20_000, seed=1)
    kind = xgboost.XGBClassifier if objective == "logistic" else xgboost.XGBRegressor
    peer = kind(monotone_constraints=_DIRECTIONS, **settings).fit(X, y)
    scores = np.array([raw_scores(model.fit(X, y), X_test), peer.predict(X_test, output_margin=True)])
    losses = np.logaddexp(0, scores * (1 - 2 * y_test)) if objective == "logistic" else (scores - y_test) ** 2
    assert losses[0].mean() <= 1.02 * losses[1].mean()
