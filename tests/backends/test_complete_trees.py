"""Many rows through filled-out trees get the bits that they get a few at a time."""

import numpy as np
import pytest
from gpuboost.backends.cpu.complete_trees import LEAST_ROWS

from gpuboost import RandomForestRegressor
from tests.models import assert_same_bits, raw_scores, signal_table
from tests.plain import plain_classifier, plain_regressor

EDGE_VALUES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -5e-324]


def in_short_runs(predict, X):
    return np.concatenate([predict(part) for part in np.array_split(X, 3)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_edge_values_and_thresholds_themselves_go_the_same_way(n_classes, dtype):
    rng = np.random.default_rng(0)
    X, y = signal_table(LEAST_ROWS + 77, 4, missing=0.1)
    X[:, 1] = rng.choice([-1, 1, np.inf, -np.inf], len(y))  # one cut is at zero
    y += np.tanh(X[:, 1]) + 3 * np.isnan(X[:, 2])
    kind, y = (plain_classifier, np.floor(y) % n_classes) if n_classes else (plain_regressor, y)
    model = kind(n_estimators=5, max_depth=6, min_child_weight=8, device="cpu").fit(X, y)
    X = rng.choice([*model._forest.nodes["threshold"][:90], *EDGE_VALUES * 8], X.shape).astype(dtype)
    assert_same_bits(raw_scores(model, X), in_short_runs(lambda part: raw_scores(model, part), X))
    assert model._forest.predictor.cpu_complete_trees not in (None, ...)
    *_, last = model.staged_decision_function(X) if n_classes else model.staged_predict(X)
    assert_same_bits(last, raw_scores(model, X))
    assert_same_bits(model.apply(X), in_short_runs(model.apply, X))


def test_trees_that_are_only_a_leaf():
    X = np.zeros((LEAST_ROWS, 2))
    assert plain_regressor(n_estimators=2, device="cpu").fit(X, X[:, 0] + 3).predict(X).tolist() == [3] * LEAST_ROWS


def test_deep_thin_trees_are_not_filled_out():
    X = np.resize(np.arange(12.0), (LEAST_ROWS, 1))
    model = RandomForestRegressor(1, bootstrap=False, device="cpu").fit(X, 10 ** X[:, 0])
    assert_same_bits(model.predict(X), 10 ** X[:, 0])
    assert model._fitted.predictor.cpu_complete_trees is None
