"""Gross outliers of y leave the means and spreads as they are. Heavy tails and real clusters are kept."""

import warnings

import numpy as np
import pytest

import gpuboost
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.data.tails import find_fence, shrink_gross_errors
from tests.models import assert_same_bits, shorten_searches

pytestmark = pytest.mark.filterwarnings("error:.*lie far from")

_RNG = np.random.default_rng(0)
X, NOISE, UNIFORM = _RNG.uniform(-1, 1, (6000, 3)), _RNG.normal(size=6000), _RNG.uniform(size=6000)
MEANS = 5 + 2 * X[:, 0]
Y = MEANS + 0.1 * NOISE
OLD, NEW = slice(3000), slice(3000, None)


def normal(**parameters):
    return Regressor(objective="normal", n_jobs=1, **parameters)


def spoil(y, n_rows, size):
    return y + np.pad(np.broadcast_to(size, n_rows), (0, len(y) - n_rows))


def find_coverage(model, y):
    means, deviations = model.predict(X[NEW], return_std=True)
    return np.mean(np.abs(y[NEW] - means) < 1.645 * deviations)


@pytest.mark.parametrize(
    ("n_rows", "size"),
    [(1, 9), (3, 3), (5, 1e6), (30, 1), (30, 2), (30, -4), (30, 1e200), (30, np.logspace(0, 9, 30))],
)
def test_outliers_of_any_size_leave_the_means_and_spreads(n_rows, size):
    with warnings.catch_warnings(action="ignore"):
        model = normal().fit(X[OLD], spoil(Y[OLD], n_rows, size))
    means, deviations = model.predict(X[NEW], return_std=True)
    assert np.median(deviations) == pytest.approx(0.1, rel=0.15)
    assert np.sqrt(np.mean((means - MEANS[NEW]) ** 2)) < 0.05
    assert find_coverage(model, Y) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_the_user_is_told_which_values_were_replaced(booster):
    model, y = normal(n_estimators=30, booster=booster), spoil(Y[:500], 5, 1e7)
    with pytest.warns(UserWarning, match=r"5 value\(s\) of y \(from 1e\+07 to 1e\+07\) lie far"):
        assert model.fit(X[:500], y).predict(X).max() < 8
    with pytest.warns(UserWarning, match=r"5 value\(s\) of the y of eval_set\[0\]"):
        model.fit(X[500:900], Y[500:900], eval_set=[(X[:500], y)])


@pytest.mark.filterwarnings("ignore:.*still")
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: normal(effort="thorough").fit(X, y),
        lambda X, y: Regressor(n_estimators=1, coverage=0.9).fit(X, y),
        lambda X, y: gpuboost.cv(normal(n_estimators=2), X, y, 2),
        lambda X, y: gpuboost.grid_search(normal(n_estimators=2), {"reg_lambda": [1]}, X, y, 2),
    ],
)
def test_every_kind_of_fit_tells_once(fit, monkeypatch):
    shorten_searches(monkeypatch, 2)
    with pytest.warns(UserWarning, match="lie far") as caught:
        fit(X[:300], spoil(Y[:300], 9, 1e6))
    assert sum("lie far" in str(each.message) for each in caught) == 1


def test_a_warm_start_replaces_the_same_values():
    y, model = spoil(Y[:400], 4, 1e6), normal(n_estimators=6, learning_rate=0.3)
    with pytest.warns(UserWarning, match="lie far"):
        expected = model.fit(X[:400], y).predict(X, return_std=True)
        model.set_params(n_estimators=2).fit(X[:400], y).set_params(n_estimators=6, warm_start=True).fit(X[:400], y)
    assert_same_bits(np.array(model.predict(X, return_std=True)), np.array(expected))


_CLAIMS = np.exp(1.5 * NOISE)


@pytest.mark.parametrize(
    "y",
    [np.exp(X[:, 0] + NOISE), np.exp(X[:, 0] + 2 * NOISE), (UNIFORM < 0.05) * _CLAIMS, (UNIFORM < 0.01) * _CLAIMS],
    ids=["log-normal", "wide log-normal", "claims", "rare claims"],
)
def test_a_heavy_tail_is_kept(y):
    """A 90% band of the true means and deviations covers from 95% to 99.5% of these."""
    model = normal(n_estimators=20, max_depth=2).fit(X[OLD], y[OLD])
    assert model._fitted.objective.base_scores[0] == pytest.approx(y[OLD].mean())
    assert 0.9 < find_coverage(model, y) < 0.997


@pytest.mark.parametrize(("n_rows", "leaf_rows"), [(3, 1), (5, "auto"), (20, "auto")])
def test_a_cluster_that_x_explains_is_learned(n_rows, leaf_rows):
    is_rare = np.arange(1000) < n_rows
    table, y = np.c_[X[:1000], is_rare], Y[:1000] + 1000 * is_rare
    model = normal(n_estimators=100, learning_rate=0.3, subsample=1, min_samples_leaf=leaf_rows).fit(table, y)
    assert model.predict(table[is_rare]) == pytest.approx(y[is_rare], rel=0.01)


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
def test_outliers_beside_and_inside_a_cluster_are_replaced(booster):
    is_rare = np.arange(1000) >= 985
    y = spoil(Y[:1000] + 1000 * is_rare, 4, 1e6) + 1e6 * (np.arange(1000) == 999)
    with pytest.warns(UserWarning, match=r"5 value\(s\) of y \(from 1e\+06"):
        normal(n_estimators=1, booster=booster).fit(np.c_[X[:1000], is_rare], y)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("n_rows", "link"), [(3000, np.positive), (500, np.positive), (500, np.exp)])
def test_values_at_the_extremes_of_a_clean_feature_are_kept(n_rows, link, seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(n_rows, 5))
    y = link(table[:, 0]) + 0.1 * rng.normal(size=n_rows)
    assert normal(n_estimators=1).fit(table, y)._fitted.objective.base_scores[0] == pytest.approx(y.mean())


def test_an_outlier_at_the_extreme_of_a_feature_is_replaced():
    y = Y[:500] + 100 * (np.arange(500) == X[:500, 0].argmax())
    with pytest.warns(UserWarning, match=r"1 value\(s\) of y"):
        normal(n_estimators=1).fit(X[:500], y)


def test_large_values_that_the_margins_explain_are_kept():
    margins = np.c_[spoil(np.zeros(500), 3, 1e6), np.zeros(500)]
    normal(n_estimators=1).fit(X[:500], Y[:500] + margins[:, 0], base_margin=margins)


@pytest.mark.parametrize("shape", [0.7, 1.5, 3])
def test_a_power_law_seldom_crosses_its_fence(shape):
    samples = np.sort(np.random.default_rng(0).pareto(shape, (200, 2000)))
    assert np.mean([each[-1] > find_fence(each, 0.05) for each in samples]) < 0.05


def test_errors_shrink_without_a_jump():
    assert shrink_gross_errors(np.array([1, 2, -2.001, 8, 1e300]), 2) == pytest.approx([1, 2, -2, 0.5, 0], abs=0.01)
