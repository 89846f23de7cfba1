import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from tests.models import small_problem
from tests.plain import plain_classifier, plain_regressor
from tests.trees.reference import leaf_values

NO_TREES = {"reg_alpha": 1e9, "n_estimators": 1}  # every leaf is zero


def test_multiclass_equals_a_numpy_reference(device):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(0, 6, (500, 3)), rng.uniform(1, 2, 500)
    y = (X[:, 0] + (X[:, 1] > 2) + rng.integers(0, 2, 500)) % 4
    model = plain_classifier(n_estimators=3, learning_rate=0.5, max_depth=2, min_child_weight=0)
    model.set_params(device=device).fit(X, y, weights)
    scores = np.tile(np.log(np.bincount(y, weights) / weights.sum()), (500, 1))
    for _ in range(3):
        for label, share in enumerate(softmax(scores, axis=1).T):
            gradients, hessians = (share - (y == label)) * weights, 2 * share * (1 - share) * weights
            scores[:, label] += 0.5 * leaf_values(X, gradients, hessians, 2, reg_lambda=1)
    assert_allclose(model.decision_function(X), scores, atol=1e-6)
    assert_allclose(model.predict_proba(X), softmax(scores, axis=1), atol=1e-6)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_default_start_is_the_best_constant(n_classes):
    model, X, y = small_problem(n_classes, **NO_TREES)
    weights = 1 + np.exp(y)
    model.fit(X, y, weights)
    if n_classes:
        assert_allclose(model.predict_proba(X)[0], np.bincount(y, weights) / weights.sum(), rtol=1e-12)
    else:
        assert_allclose(model.predict(X), np.average(y, weights=weights), rtol=1e-12)


@pytest.mark.parametrize(
    ("n_classes", "base_score", "expected"),
    [
        (0, -7, -7),
        (0, np.float32(2.5), 2.5),
        (2, 0.2, [0.8, 0.2]),
        (2, (0.3, 0.7), [0.3, 0.7]),
        (3, np.array([0.5, 0.125, 0.375], np.float32), [0.5, 0.125, 0.375]),
    ],
)
def test_base_score_is_on_the_scale_of_the_response(n_classes, base_score, expected):
    model, X, y = small_problem(n_classes, base_score=base_score, **NO_TREES)
    model.fit(X, y)
    assert_allclose((model.predict_proba(X) if n_classes else model.predict(X))[0], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("n_classes", "base_score"),
    [
        *[(0, value) for value in (np.nan, np.inf, 1e301, 10**400, "1", True, [1.0])],
        *[(2, value) for value in (0, 0.0, 1.0, -0.1, np.nan, "0.5", [0.5], [0.5, 0.6], [0.5, [0.5]])],
        *[(3, value) for value in (0.5, [0.5, 0.5], [0.5, 0.5, 0.0], [1.5, -0.25, -0.25])],
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_base_score_is_named(n_classes, base_score):
    model, X, y = small_problem(n_classes, base_score=base_score)
    with pytest.raises(ValueError, match="base_score"):
        model.fit(X, y)


def test_a_tiny_gamma_target_keeps_its_scale():
    X, y = np.arange(50.0)[:, None], np.linspace(1, 2, 50)
    model = plain_regressor(objective="gamma", n_estimators=5)
    np.testing.assert_allclose(model.fit(X, y * 1e-25).predict(X) * 1e25, model.fit(X, y).predict(X), rtol=1e-5)


@pytest.mark.parametrize("margin", [-800, 800])
def test_an_exposure_given_in_place_of_its_log_is_refused(margin):
    with pytest.raises(ValueError, match="base_margin is the log of an exposure"):
        plain_regressor(objective="poisson").fit(np.eye(3), [1, 2, 3], base_margin=np.full(3, margin))
