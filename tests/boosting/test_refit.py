"""A default fit of a large table keeps the trees of its search, and fits their leaves to all rows."""

import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn import clone

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backends import tuning
from gpuboost.boosting import defaults
from gpuboost.boosting.boosters.trees import TreeBooster
from gpuboost.boosting.search import trials
from gpuboost.data import holdout
from tests.models import (
    assert_gpu_equals_cpu,
    assert_same_bits,
    assert_same_model,
    random_speed_settings,
    shorten_searches,
    signal_table,
)


@pytest.fixture(autouse=True)
def searched(monkeypatch):
    """Small tables count as large. Lists the trees of each search that were kept."""
    kept, list_trees = [], TreeBooster.list_trees
    monkeypatch.setattr(TreeBooster, "list_trees", lambda *given: kept.append(list_trees(*given)) or kept[-1])
    monkeypatch.setattr(holdout, "_ENOUGH_HELD_ROWS", 10)
    monkeypatch.setattr(defaults, "PATIENCE", 3)
    with tuning.override(min_refit_rows=300):
        yield kept


def mixed_table(n_rows=600):
    """With a few categories, many categories, and a column whose gaps are all that matters."""
    X, y = signal_table(n_rows, 5, missing=0.05)
    rng = np.random.default_rng(1)
    X[:, 1], X[:, 2] = rng.geometric(0.3, n_rows), rng.integers(50, size=n_rows)
    return X, y + np.sin(X[:, 1]) + np.cos(X[:, 2]) + 2 * np.isnan(X[:, 3])


def test_the_splits_are_the_searchs_and_each_leaf_is_newtons_step_over_all_rows(device, searched):
    X, y = mixed_table()
    y, weights = y > 0.5, np.random.default_rng(0).integers(1, 4, len(y))
    settings = {"categorical_features": [1], "learning_rate": 0.5, "max_depth": 3, "reg_lambda": 2, "random_state": 0}
    model = GradientBoostingClassifier(**settings, device=device).fit(X, y, weights)
    (kept,) = searched
    n_best = np.argmin(model.search_result_["logloss"]) + 1
    assert model.n_estimators_ == len(kept) == min(round(n_best / np.sqrt(0.9 * 0.7)), n_best + 3)
    scores = np.full(len(y), model._forest.base_scores[0])
    for tree, given, leaves in zip(model._forest.split(1), kept, model.apply(X).T.astype(int), strict=True):
        for field in ("feature", "threshold", "left_child", "missing_goes_left"):
            assert_same_bits(tree.nodes[field], given.nodes[field])
        assert_same_bits(tree.left_categories, given.left_categories)
        assert tree.nodes["weight"][0] == weights.sum() > given.nodes["weight"][0]
        chances = expit(scores)
        pulls, curves = (np.bincount(leaves, weights * each) for each in (y - chances, chances * (1 - chances)))
        scores += 0.5 * (pulls / (curves + 2))[leaves]
    assert np.isinf(model._forest.nodes["threshold"]).any() and len(model._forest.left_categories)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*still")
@pytest.mark.parametrize(
    ("seed", "n_classes", "parameters"),
    [
        (0, 0, {"categorical_features": [1, 2], "colsample_bytree": 0.7, "eval_metric": "mae"}),
        (1, 0, {"objective": "quantile", "quantile_alpha": [0.2, 0.8], "max_bin": 400}),
        (2, 0, {"objective": "huber", "monotone_constraints": {0: 1}, "gamma": 0.5}),
        (3, 3, {"categorical_features": [1, 2], "subsample": 1}),
        (4, 3, {"multi_strategy": "multi_output_tree", "interaction_constraints": [[0, 4], [1, 2, 3]]}),
        (5, 4, {}),
        (6, 2, {"max_depth": 1}),
    ],
)
def test_equal_bits_on_both_devices(gpu, monkeypatch, seed, n_classes, parameters):
    shorten_searches(monkeypatch, 3)
    monkeypatch.setattr(trials, "configure_refit", refit := Mock(wraps=trials.configure_refit))
    X, y = mixed_table(400)
    X = csr_array(X * (np.abs(X) > 1)) if seed == 5 else X
    kind = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    model = kind(**{"max_depth": 3, "random_state": 0} | parameters)
    y = y.argsort().argsort() * n_classes // len(y) if n_classes else y
    expected = assert_gpu_equals_cpu(model, X, y)
    with tuning.override(**random_speed_settings(seed) | {"max_sparse_fraction": 1}):
        assert_same_model(assert_gpu_equals_cpu(clone(model), X, y), expected)
    assert refit.call_count == 4


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_a_leaf_that_regrouping_leaves_empty_spoils_nothing(searched, objective):
    X, y = mixed_table()
    settings = {"max_depth": 10, "min_samples_leaf": 1, "learning_rate": 0.2, "random_state": 0}
    model = GradientBoostingRegressor(objective=objective, categorical_features=[2], **settings).fit(X, y)
    is_empty = model._forest.nodes["weight"] == 0
    assert searched and is_empty.any() and not model._forest.values[is_empty].any()
    X[:, 2] = np.roll(X[:, 2], 1)
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, model.predict(X), atol=1e-9)
    assert_same_bits(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_direction_still_holds(searched):
    X, y = signal_table(1000, 2)
    model = GradientBoostingRegressor(monotone_constraints=[1, 0], learning_rate=0.5, random_state=0).fit(X, y)
    grid = np.stack(np.meshgrid(np.linspace(-3, 3, 60), np.linspace(-3, 3, 20)), axis=-1)
    assert searched and np.diff(model.predict(grid.reshape(-1, 2)).reshape(20, 60)).min() >= 0


@pytest.mark.parametrize(
    ("n_rows", "parameters"),
    [
        (299, {}),
        (600, {"validation_split": "last"}),
        (600, {"validation_fraction": 0.3}),
        (600, {"max_leaves": 8}),
        (600, {"subsample": 0.7}),
        (600, {"min_samples_leaf": 3}),
        (600, {"min_child_weight": 3}),
        (600, {"sampling_method": "goss"}),
        (600, {"max_depth": 13}),
        (600, {"booster": "dart"}),
    ],
)
def test_other_fits_grow_their_trees_again(searched, n_rows, parameters):
    X, y = signal_table(n_rows, 2)
    model = GradientBoostingRegressor(learning_rate=0.5, random_state=0, **parameters).fit(X, y)
    assert not searched
    assert_same_bits(clone(model).set_params(**model.chosen_params_).fit(X, y).predict(X), model.predict(X))
