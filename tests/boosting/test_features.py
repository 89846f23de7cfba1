"""Which columns a tree, a level, a node and a path may use, and how the constraints are read."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from gpuboost.boosting.boosters.sampling import draw_lots
from tests.models import assert_same_model, signal_table
from tests.plain import plain_classifier, plain_regressor
from tests.trees.reference import each_tree, paths


def fit_noise(n_rows, n_columns, **parameters):
    """Every column is as useful as any other."""
    rng = np.random.default_rng(0)
    model = plain_regressor(**{"max_bin": 16, "learning_rate": 1, "device": "cpu", **parameters})
    return model.fit(rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_rows))


def columns_by_level(nodes):
    every_path = paths(nodes)
    return [{path[depth] for path in every_path if depth < len(path)} for depth in range(max(map(len, every_path)))]


def named_table():
    X, y = signal_table(200, 3)
    return pd.DataFrame(X, columns=[*"abc"]).assign(kind=np.where(X[:, 1] > 0, "high", "low")), y


@pytest.mark.parametrize(("n_features", "count"), [(4, 1), (5, 2), (6, 3), (6, 5)])
def test_every_subset_of_columns_is_as_likely(n_features, count):
    subsets = list(combinations(range(n_features), count))
    draws = [
        subsets.index(tuple(np.flatnonzero(draw_lots(key, np.arange(n_features), count) >= 0))) for key in range(2000)
    ]
    assert chisquare(np.bincount(draws, minlength=len(subsets))).pvalue > 1e-4


@pytest.mark.parametrize(("n_columns", "share", "count"), [(10, 0.39, 3), (10, 0.01, 1), (100, 0.29, 29)])
def test_a_tree_has_its_share_rounded_down_and_at_least_one(n_columns, share, count):
    model = fit_noise(3000, n_columns, n_estimators=4, max_depth=12, colsample_bytree=share)
    used = [frozenset().union(*paths(nodes)) for nodes in each_tree(model)]
    assert {len(columns) for columns in used} == {count}
    assert len(set(used)) > 1


def test_a_level_draws_from_its_trees_columns(device):
    model = fit_noise(500, 12, n_estimators=3, max_depth=7, colsample_bytree=0.34, colsample_bylevel=0.5, device=device)
    for nodes in each_tree(model):
        levels = columns_by_level(nodes)
        assert max(map(len, levels)) == 2 < len(set().union(*levels)) <= 4


def test_a_node_draws_from_its_levels_columns(device):
    model = fit_noise(500, 12, n_estimators=3, max_depth=7, colsample_bylevel=0.25, colsample_bynode=0.1, device=device)
    assert [max(map(len, columns_by_level(nodes))) for nodes in each_tree(model)] == [3, 3, 3]


@pytest.mark.parametrize(
    ("shares", "count"),
    [((0.5, 1, 1), 4), ((1, 0.4, 1), 3), ((1, 1, 0.25), 2), ((0.75, 0.7, 0.5), 2), ((1, 1, 0.01), 1)],
)
def test_a_root_takes_the_best_of_a_uniform_draw(shares, count):
    """The columns are equal, so the first that is drawn wins, and how often each does shows the draw's size."""
    X = np.tile(np.arange(4.0)[:, None], 8)
    sampling = dict(zip(("colsample_bytree", "colsample_bylevel", "colsample_bynode"), shares, strict=True))
    model = plain_regressor(n_estimators=1500, learning_rate=1e-4, max_depth=1, device="cpu", **sampling)
    roots = [nodes["feature"][0] for nodes in each_tree(model.fit(X, X[:, 0]))]
    subsets = np.bincount([min(subset) for subset in combinations(range(8), count)])
    assert max(roots) == 8 - count
    assert chisquare(np.bincount(roots), subsets / subsets.sum() * len(roots)).pvalue > 1e-4


def test_the_classes_of_a_round_share_their_columns(device):
    X, y = signal_table(200, 6)
    model = plain_classifier(n_estimators=4, max_depth=2, colsample_bytree=0.2, device=device)
    roots = np.reshape([nodes["feature"][0] for nodes in each_tree(model.fit(X, np.digitize(y, [-0.5, 0.5])))], (4, 3))
    assert (roots == roots[:, :1]).all() and len(np.unique(roots)) > 1


@pytest.mark.parametrize(
    "parameters", [{}, {"max_leaves": 20, "grow_policy": "lossguide"}, {"colsample_bytree": 0.8, "subsample": 0.7}]
)
@pytest.mark.parametrize(
    "groups",
    [[[0, 1], [1, 2, 3], [0, 3]], [[4]] * 63 + [[0, 1]] + [[1, 2, 3]] + [[]] * 70 + [[0, 3]]],
    ids=["one word", "three words"],
)
def test_each_path_stays_in_one_group(device, groups, parameters):
    n_rounds = 30 if device == "cpu" else 2
    model = fit_noise(300, 6, n_estimators=n_rounds, interaction_constraints=groups, device=device, **parameters)
    used = {frozenset(path) for nodes in each_tree(model) for path in paths(nodes)}
    allowed = [{0, 1}, {1, 2, 3}, {0, 3}, {4}, {5}]
    assert all(any(columns <= group for group in allowed) for columns in used)
    assert max(map(len, used)) > 1
    if device == "cpu":
        assert all(group in used for group in allowed)


def test_unlisted_columns_beyond_one_word_are_each_alone(device):
    X = np.random.default_rng(0).integers(0, 4, (200, 70))
    model = plain_regressor(n_estimators=1, max_depth=3, interaction_constraints=[[0, 1]], device=device)
    assert set().union(*paths(model.fit(X, 3 * X[:, 69] + X[:, 5] + X[:, 68])._forest.nodes)) == {69}


def test_interaction_constraints_equal_xgboosts():
    xgboost = pytest.importorskip("xgboost")
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (2000, 6)), columns=[*"abcdef"])
    y = np.sin(X.a * X.c / 9) + X.b * X.d / 30 + np.sin(X.e + X.f / 3) + np.random.default_rng(1).normal(size=len(X))
    groups = [["a", "b"], ["b", "c", "d"], ["a", "d"]]
    settings = {"n_estimators": 12, "learning_rate": 0.3, "max_depth": 4, "n_jobs": 1, "device": "cpu"}
    kinds = plain_regressor, xgboost.XGBRegressor
    assert_allclose(
        *(kind(interaction_constraints=groups, **settings).fit(X, y).predict(X) for kind in kinds), atol=1e-5
    )


@pytest.mark.parametrize(
    "directions",
    [
        {"c": -1, "a": 1},
        {0: 1, "c": -1.0, "kind": 0},
        np.array([1, 0, -1, 0]),
        pd.Series([1, 0, -1, 0]),
        pd.Series({"c": -1, "b": 0, "a": 1, "kind": 0}),
    ],
    ids=["names", "mixed", "array", "series by position", "series by name"],
)
def test_directions_by_name_equal_those_by_position(directions):
    models = [
        plain_regressor(n_estimators=3, monotone_constraints=given, device="cpu").fit(*named_table())
        for given in (directions, [1, 0, -1, 0])
    ]
    assert_same_model(*models)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("monotone_constraints", [1, 0], "each of the 4 columns"),
        ("monotone_constraints", "(1,0,0,0)", "must map column names"),
        ("monotone_constraints", 1, "must map column names"),
        ("monotone_constraints", np.array(1), "must map column names"),
        ("monotone_constraints", [2, 0, 0, 0], "1, 0 or -1, not 2"),
        ("monotone_constraints", {"a": np.nan}, "1, 0 or -1, not nan"),
        ("monotone_constraints", {"a": "up"}, "1, 0 or -1, not 'up'"),
        ("monotone_constraints", {"z": 1}, "'z', but X has no such column"),
        ("monotone_constraints", {4: 1}, "position from 0 to 3"),
        ("monotone_constraints", {"kind": 1}, "'kind' of X is categorical"),
        ("monotone_constraints", {"a": 1, 0: -1}, "'a' of X is in monotone_constraints twice"),
        ("interaction_constraints", [0, 1], "list of lists"),
        ("interaction_constraints", ["ab"], "list of lists"),
        ("interaction_constraints", "[[0, 1]]", "list of lists"),
        ("interaction_constraints", [["a", "z"]], "'z', but X has no such column"),
        ("interaction_constraints", [[0, -1]], "position from 0 to 3"),
        ("max_leaves", 1, "max_leaves"),
        ("grow_policy", "leafwise", "lossguide"),
        ("subsample", 0, "subsample"),
        ("colsample_bynode", 1.5, "colsample_bynode"),
    ],
)
def test_a_bad_constraint_is_named(name, value, message):
    with pytest.raises(ValueError, match=message) as raised:
        plain_regressor(device="cpu", **{name: value}).fit(*named_table())
    assert name in str(raised.value)


def test_directions_are_refused_for_several_classes():
    X, y = named_table()
    with pytest.raises(ValueError, match="monotone_constraints cannot hold under softmax"):
        plain_classifier(monotone_constraints={"a": 1}, device="cpu").fit(X, np.digitize(y, [-0.5, 0.5]))
