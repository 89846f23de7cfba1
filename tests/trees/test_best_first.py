"""Trees with `max_leaves`, against growth that really splits one leaf at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

from gpuboost.backends import tuning
from tests.models import assert_same_model, one_tree, signal_table
from tests.plain import plain_classifier, plain_regressor
from tests.trees.reference import each_tree, limited_leaf_values, paths


def hidden_splits():
    """The root parts two halves. One has many fair splits; the other is a chequerboard behind a weak one."""
    rng = np.random.default_rng(0)
    X = np.indices((2, 2, 2, 12)).reshape(4, -1).T.repeat(3, axis=0).astype(float)
    chequerboard = 5 * (-1) ** (X[:, 1] + X[:, 2]) + 0.6 * X[:, 1]
    return X, np.where(X[:, 0], 100 + chequerboard, X[:, 3]) + rng.normal(size=len(X)) / 20


@pytest.mark.parametrize(
    ("max_leaves", "max_depth"), [(2, None), (3, None), (7, None), (8, 3), (9, 3), (7, 3), (16, None), (33, 6)]
)
def test_lossguide_equals_scikit_learns_best_first_tree(device, max_leaves, max_depth):
    X, y = signal_table(400, 3)
    X, weights = X.astype(np.float32), np.random.default_rng(1).uniform(1, 5, len(y))
    ours = one_tree(max_leaves=max_leaves, max_depth=max_depth, grow_policy="lossguide", max_bin=1000, device=device)
    theirs = DecisionTreeRegressor(max_leaf_nodes=max_leaves, max_depth=max_depth, random_state=0)
    assert_allclose(ours.fit(X, y, weights).predict(X), theirs.fit(X, y, weights).predict(X), atol=1e-6)
    assert len(ours._forest.nodes) == theirs.tree_.node_count


def test_strong_splits_wait_for_the_weak_one_above_them(device):
    X, y = hidden_splits()
    is_found = []
    for max_leaves in range(4, 12):
        ours = one_tree(max_leaves=max_leaves, max_depth=None, grow_policy="lossguide", device=device).fit(X, y)
        theirs = DecisionTreeRegressor(max_leaf_nodes=max_leaves, random_state=0).fit(X, y)
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
        is_found.append(2 in ours._forest.nodes["feature"])
    assert is_found[-1] and not is_found[0]


@pytest.mark.parametrize("max_leaves", [5, 8, 23])
@pytest.mark.parametrize("has_hidden_splits", [False, True])
def test_lossguide_equals_xgboosts(has_hidden_splits, max_leaves):
    xgboost = pytest.importorskip("xgboost")
    X, y = hidden_splits() if has_hidden_splits else signal_table(2000, 4, missing=0.1)
    X = np.round(4 * X)  # each value has a bin
    settings = {"n_estimators": 4, "learning_rate": 0.3, "max_depth": 0, "n_jobs": 1, "device": "cpu"}
    models = [
        kind(max_leaves=max_leaves, grow_policy="lossguide", **settings).fit(X, y)
        for kind in (plain_regressor, xgboost.XGBRegressor)
    ]
    assert_allclose(*(model.predict(X) for model in models), rtol=1e-6, atol=1e-5)  # XGBoost's scores are float32


@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize(
    ("max_leaves", "max_depth", "gamma"), [(3, None, 0), (6, None, 0), (13, 4, 0), (13, None, 4), (20, 5, 0.8)]
)
def test_the_limit_comes_before_pruning(device, grow_policy, max_leaves, max_depth, gamma):
    X, y = signal_table(150, 3)
    limits = {"max_leaves": max_leaves, "max_depth": max_depth, "gamma": gamma, "reg_lambda": 1}
    model = one_tree(grow_policy=grow_policy, base_score=0, device=device, **limits).fit(X, y)
    expected = limited_leaf_values(X, -y, np.ones(len(y)), by_gain=grow_policy == "lossguide", **limits)
    assert_allclose(model.predict(X), expected, atol=1e-6)
    assert (len(paths(model._forest.nodes)) < max_leaves) == (gamma > 0)


@pytest.mark.parametrize("batch_bytes", [1, 1 << 30])
@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
def test_each_class_has_its_own_leaves(device, grow_policy, batch_bytes):
    X, y = signal_table(150, 3)
    labels, weights = np.digitize(y, [-0.5, 0.5]), np.random.default_rng(1).uniform(1, 5, len(y))
    model = plain_classifier(n_estimators=1, learning_rate=1, max_depth=None, min_child_weight=0)
    with tuning.override(batch_bytes=batch_bytes):
        model.set_params(max_leaves=6, grow_policy=grow_policy, device=device).fit(X, labels, weights)
    steps = model.decision_function(X) - model._forest.base_scores
    for label, share in enumerate(np.bincount(labels, weights) / weights.sum()):
        derivatives = (share - (labels == label)) * weights, 2 * share * (1 - share) * weights
        expected = limited_leaf_values(X, *derivatives, 6, grow_policy == "lossguide", reg_lambda=1)
        assert_allclose(steps[:, label], expected, atol=1e-5)


def test_a_chain_is_as_deep_as_its_leaves_allow(device):
    X = np.arange(100.0)[:, None]
    model = one_tree(max_leaves=20, max_depth=None, device=device).fit(X, X[:, 0] % 2)  # each split peels off one row
    assert model._forest.trees[["n_nodes", "depth"]].tolist() == [(39, 19)]


@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
def test_a_limit_that_is_never_reached_changes_nothing(device, grow_policy):
    X, y = signal_table(60, 3, missing=0.1)
    free = plain_regressor(n_estimators=2, max_depth=None, device=device).fit(X, y)
    limited = plain_regressor(**free.get_params() | {"max_leaves": 61, "grow_policy": grow_policy})
    assert_same_model(limited.fit(X, y), free)


def test_equal_gains_do_not_exceed_the_limit(device):
    X = np.arange(32.0)[:, None]
    model = one_tree(max_leaves=11, grow_policy="lossguide", device=device).fit(X, X[:, 0])
    assert [len(paths(nodes)) for nodes in each_tree(model)] == [11]
