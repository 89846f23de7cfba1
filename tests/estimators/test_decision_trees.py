from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import tree as reference
from sklearn.base import clone

from gpuboost import Dataset, DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.data.holdout import deal_folds
from gpuboost.data.labels import Labels
from tests.models import assert_same_carts, signal_table


def tables(n_rows=600, missing=0.0):
    """float32, which scikit-learn rounds to. Uneven weights keep gains from tying."""
    X, y = signal_table(2 * n_rows, 5, missing=missing)
    weights = np.random.default_rng(1).uniform(1, 3, n_rows)
    return X[:n_rows].astype(np.float32), y[:n_rows], weights, X[n_rows:].astype(np.float32)


def by_depth_first(tree, node=0):
    children = [] if tree.children_left[node] < 0 else [tree.children_left[node], tree.children_right[node]]
    return [node] + [below for child in children for below in by_depth_first(tree, child)]


LIMITS = [
    {"min_samples_leaf": 12},
    {"min_samples_leaf": 0.03},
    {"max_depth": 3, "min_samples_leaf": 8},
    {"max_leaf_nodes": 11, "min_samples_leaf": 8},
    {"min_samples_split": 90, "min_samples_leaf": 8},
    {"min_weight_fraction_leaf": 0.04},
    {"min_impurity_decrease": 0.006, "min_samples_leaf": 8},
    {"ccp_alpha": 0.004, "min_samples_leaf": 8},
]


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("kind", ["squared_error", "gini", "entropy", "two numbers", "two labels", "class weights"])
def test_it_equals_scikit_learns_tree_on_new_rows(kind, limits):
    X, y, weights, X_new = tables()
    noise = np.random.default_rng(2).integers(0, 3, len(y))
    labels = np.where(np.arange(len(y)) % 2, np.digitize(y, [-0.5, 0.5]), noise)  # pure nodes would tie
    targets = {"squared_error": y, "two numbers": np.c_[y, X[:, 1] * y], "two labels": np.c_[labels, y > 0]}
    options = {"class weights": {"class_weight": {0: 2.5, 1: 1, 2: 0.7}}, "entropy": {"criterion": "entropy"}}
    name = "DecisionTreeRegressor" if kind in ("squared_error", "two numbers") else "DecisionTreeClassifier"
    ours, theirs = (
        maker(**limits, **options.get(kind, {})).fit(X, targets.get(kind, labels), weights)
        for maker in (globals()[name], getattr(reference, name))
    )
    our_order, their_order = by_depth_first(ours.tree_), by_depth_first(theirs.tree_)
    for field in ("feature", "threshold", "value", "impurity", "n_node_samples", "weighted_n_node_samples"):
        assert_allclose(getattr(ours.tree_, field)[our_order], getattr(theirs.tree_, field)[their_order], atol=1e-9)
    assert_allclose(ours.predict(X_new), theirs.predict(X_new))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    assert_array_equal(
        ours.decision_path(X_new)[:, our_order].toarray(), theirs.decision_path(X_new)[:, their_order].toarray()
    )


def test_missing_values_go_as_in_scikit_learn():
    X, y, weights, X_new = tables(missing=0.3)
    ours, theirs = (
        kind(max_depth=3, min_samples_leaf=30) for kind in (DecisionTreeRegressor, reference.DecisionTreeRegressor)
    )
    assert_allclose(ours.fit(X, y, weights).predict(X_new), theirs.fit(X, y, weights).predict(X_new))


def test_65535_distinct_values_are_all_tried():
    X = np.random.default_rng(0).permutation(65535)[:, None] / 7
    y = np.arange(65535) % 11 * 0.1
    assert_array_equal(DecisionTreeRegressor().fit(X, y).predict(X), y)


def test_an_impure_node_takes_a_split_that_gains_nothing(device):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    for criterion in ("gini", "entropy", "misclassification"):
        assert DecisionTreeClassifier(criterion=criterion, device=device).fit(X, y).predict(X).tolist() == y
    assert DecisionTreeRegressor(device=device).fit(X, [0.1] * 4, [1, 0.3, 7, 2]).get_n_leaves() == 1


def test_a_stump_makes_the_fewest_mistakes_possible():
    X, y, weights, _ = tables(200)
    labels = np.digitize(y, [-0.5, 0.5])
    model = DecisionTreeClassifier(criterion="misclassification", max_depth=1).fit(X, labels, weights)
    sides = (column <= value for column in X.T for value in column)
    most_right = max(sum(np.bincount(labels[each], weights[each], 3).max() for each in (side, ~side)) for side in sides)
    assert_allclose(weights @ (model.predict(X) == labels), most_right)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
def test_ordering_the_categories_finds_the_best_of_all_subsets(criterion, seed):
    rng = np.random.default_rng(seed)
    codes, weights = rng.integers(0, 7, 150), rng.uniform(1, 4, 150)
    y = rng.normal(size=7)[codes] + rng.normal(size=150)
    kind, y = (DecisionTreeRegressor, y) if criterion == "squared_error" else (DecisionTreeClassifier, y > 0)

    def remaining(X):
        tree = (kind if isinstance(X, pd.DataFrame) else getattr(reference, kind.__name__))(
            criterion=criterion, max_depth=1
        )
        tree = tree.fit(X, y, weights).tree_
        return tree.impurity[1:] @ tree.weighted_n_node_samples[1:]

    subsets = (subset for size in range(1, 4) for subset in combinations(range(7), size))
    ours = remaining(pd.DataFrame({"town": np.array([None, *"bcdefg"])[codes]}))
    assert_allclose(ours, min(remaining(np.isin(codes, subset)[:, None]) for subset in subsets))


def test_the_pruning_path_is_scikit_learns():
    X, y, weights, _ = tables()
    ours, theirs = (
        kind(min_samples_leaf=8).cost_complexity_pruning_path(X, y, weights)
        for kind in (DecisionTreeRegressor, reference.DecisionTreeRegressor)
    )
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-12)
    assert_allclose(ours.impurities, theirs.impurities)


def test_pruning_by_mistakes_minimises_them_plus_alpha_for_each_leaf():
    X, y, weights, _ = tables()
    whole, alpha = DecisionTreeClassifier().fit(X, y > 0, weights).tree_, 0.004

    def least_cost(node):
        as_leaf = (1 - whole.value[node].max()) * whole.weighted_n_node_samples[node] / weights.sum() + alpha
        left = whole.children_left[node]
        return as_leaf if left < 0 else min(as_leaf, least_cost(left) + least_cost(left + 1))

    pruned = DecisionTreeClassifier(ccp_alpha=alpha, prune_criterion="misclassification").fit(X, y > 0, weights)
    assert_allclose(1 - pruned.score(X, y > 0, weights) + alpha * pruned.get_n_leaves(), least_cost(0))


@pytest.mark.parametrize("missing", ["learned", "surrogate"])
def test_cross_validation_measures_what_refitting_each_alpha_would(missing):
    X, y, weights, _ = tables(200, missing=0.1)
    X = np.round(X * 2)  # so that a fold's own bins are those of the whole table
    plain = DecisionTreeRegressor(min_samples_leaf=10, missing=missing)
    model = clone(plain).set_params(ccp_alpha="cv", ccp_folds=3).fit(X, y, weights)
    folds, errors, dataset = deal_folds(Labels(np.zeros(200)), 3, 0), [], Dataset(X, max_bin=65536)
    for alpha in model.cv_results_["ccp_alphas"]:
        fits = [
            clone(plain).set_params(ccp_alpha=alpha).fit(dataset, y, weights * (folds != fold)) for fold in range(3)
        ]
        errors.append(np.average((np.choose(folds, [fit.predict(X) for fit in fits]) - y) ** 2, weights=weights))
    assert_allclose(model.cv_results_["errors"], errors)
    assert model.ccp_alpha_ == model.cv_results_["ccp_alphas"][np.argmin(errors)]
    assert 1 < model.get_n_leaves() <= plain.fit(X, y, weights).get_n_leaves()


def test_surrogates_route_by_rank(device):
    size = np.arange(40.0)
    X = pd.DataFrame(
        {
            "kind": np.where((size < 25) ^ (size % 8 == 0), "low", "high"),  # wrong for 5 rows
            "size": size,
            "against": np.where(size == 3, -99, -size),  # wrong for 1, and swapped
            "noise": size % 2,
        }
    )
    model = DecisionTreeClassifier(max_depth=1, missing="surrogate", device=device).fit(X, size >= 25)
    ranked = model._fitted.carts[0].surrogates
    assert ranked["feature"].tolist() == [1, 2, 0]
    assert_allclose(ranked["agreement"], [1, 39 / 40, 35 / 40])
    cases = [
        ("low", 30, 0),
        ("low", None, -30),
        ("high", None, -3),
        ("high", None, None),
        ("low", None, None),
        ("new", None, None),
    ]
    new = pd.DataFrame(cases, columns=X.columns[:3]).assign(noise=1)
    assert model.predict(new).tolist() == [True, True, False, True, False, False]


@pytest.mark.parametrize("max_bin", [None, 16])
@pytest.mark.parametrize("max_surrogates", [1, 5])
def test_surrogates_send_training_rows_where_prediction_does(max_bin, max_surrogates):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 1)) + rng.normal(size=(900, 5)) * 0.5
    y, X[:, 1], X[:, 4] = X[:, 0] + X[:, 4] + rng.normal(size=900), -X[:, 1], np.round(X[:, 4] * 3)
    X[rng.random(X.shape) < 0.25] = np.nan
    model = DecisionTreeRegressor(
        missing="surrogate", max_surrogates=max_surrogates, max_bin=max_bin, categorical_features=[4]
    )
    tree = model.set_params(min_samples_leaf=3).fit(X, y).tree_
    assert_array_equal(np.asarray(model.decision_path(X).sum(axis=0))[0], tree.n_node_samples)


def test_a_node_draws_more_columns_if_its_own_are_constant():
    X = np.c_[np.zeros((50, 9)), np.arange(50)]
    assert DecisionTreeRegressor(max_features=1).fit(X, X[:, 9]).get_n_leaves() == 50


def test_sparse_and_binned_tables_give_the_same_tree():
    X, y, weights, _ = tables()
    X[np.abs(X) < 1.9] = 0
    expected = DecisionTreeRegressor().fit(X, y, weights)
    for table in (csr_array(X), Dataset(X, max_bin=65536)):
        assert_same_carts(DecisionTreeRegressor().fit(table, y, weights), expected)


def test_the_view_cannot_be_written():
    with pytest.raises(ValueError, match="read-only"):
        DecisionTreeRegressor().fit([[0], [1]], [0, 1]).tree_.threshold[0] = 3


@pytest.mark.parametrize(
    "options",
    [
        {"splitter": "worst"},
        {"criterion": "absolute_error"},
        {"criterion": "gini"},
        {"monotonic_cst": [2]},
        {"max_depth": 0},
        {"min_samples_leaf": 1.5},
        {"min_samples_split": 1},
        {"max_features": 2},
        {"max_features": "auto"},
        {"ccp_alpha": -1},
        {"ccp_folds": 3},
        {"max_surrogates": 2},
        {"missing": "mean"},
    ],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecisionTreeRegressor(**options).fit([[0], [1]], [0, 1])
