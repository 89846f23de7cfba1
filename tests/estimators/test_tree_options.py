"""scikit-learn's rarer options of trees, forests and AdaBoost."""

import pickle
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

import gpuboost
from tests.models import assert_same_bits, assert_same_carts, signal_table

X, Y = signal_table(400, 4)
X = X.astype(np.float32)
GAPPY = pd.DataFrame(signal_table(400, 4, missing=0.1)[0]).add_prefix("c").assign(town=np.resize(list("abcde"), 400))
COUNTS = np.random.default_rng(0).poisson(np.exp(Y))


def test_poisson_grows_scikit_learns_tree():
    options = {"criterion": "poisson", "max_depth": 4, "min_samples_leaf": 5}
    ours, theirs = (library.DecisionTreeRegressor(**options).fit(X, COUNTS) for library in (gpuboost, tree))
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(np.sort(ours.tree_.impurity), np.sort(theirs.tree_.impurity), atol=1e-12)
    assert gpuboost.DecisionTreeRegressor(criterion="poisson").fit(X, COUNTS).predict(X).min() > 0
    with pytest.raises(ValueError, match="0 or more"):
        ours.fit(X, Y)


def test_a_random_cut_is_drawn_evenly():
    line = np.arange(9.0)[:, None]
    stump = gpuboost.DecisionTreeRegressor(splitter="random", max_depth=1)
    cuts = [stump.set_params(random_state=seed).fit(line, line[:, 0]).tree_.threshold[0] for seed in range(400)]
    values, counts = np.unique(cuts, return_counts=True)
    assert_array_equal(values, np.arange(8) + 0.5)
    assert chisquare(counts).pvalue > 0.001
    assert_allclose(gpuboost.DecisionTreeRegressor(splitter="random").fit(GAPPY, Y).predict(GAPPY), Y)


def test_a_monotone_tree_is_scikit_learns():
    options = {"monotonic_cst": [1, 0, 0, -1], "max_depth": 4, "min_samples_leaf": 5}
    ours, theirs = (library.DecisionTreeRegressor(**options).fit(X, Y) for library in (gpuboost, tree))
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("kind", ["DecisionTreeRegressor", "RandomForestRegressor", "RandomForestClassifier"])
def test_constraints_hold_on_every_row(kind):
    model = getattr(gpuboost, kind)(monotonic_cst={"c0": 1, "c3": -1}).fit(GAPPY, Y > 0 if "Class" in kind else Y)
    predict = (lambda table: model.predict_proba(table)[:, 1]) if "Class" in kind else model.predict
    for name, direction in model.monotonic_cst.items():
        steps = direction * np.diff([predict(GAPPY.assign(**{name: each})) for each in np.linspace(-3, 3, 40)], axis=0)
        assert steps.min() >= 0 and steps.max() > 0


@pytest.mark.parametrize("kind", ["DecisionTreeRegressor", "RandomForestRegressor", "RandomForestClassifier"])
def test_an_ordered_category_is_constrained_by_its_rank(kind, tmp_path):
    ranks, y = np.digitize(X[:, 0], [-1, 0, 1]), Y > 0 if "Class" in kind else Y
    grades = pd.Categorical.from_codes(ranks, ["poor", "fair", "good", "best"], ordered=True)
    named, numbered = GAPPY.assign(c0=grades), GAPPY.assign(c0=ranks)
    model = getattr(gpuboost, kind)(monotonic_cst={"c0": 1})
    expected = clone(model).fit(numbered, y).predict(numbered)
    model.fit(named, y).save(tmp_path / "model.gpuboost")
    assert_array_equal(model.predict(named), expected)
    assert_array_equal(gpuboost.load(tmp_path / "model.gpuboost").predict(named.astype({"c0": str})), expected)
    with pytest.raises(ValueError, match="no order for monotonic_cst"):
        model.fit(GAPPY.assign(c0=grades.as_unordered()), y)
    with pytest.raises(ValueError, match="monotonic_cst must hold"):
        model.set_params(monotonic_cst={"c0": 2}).fit(named, y)


def test_each_sample_is_balanced():
    labels = np.digitize(Y, [1, 1.5])
    forest = gpuboost.RandomForestClassifier(4, class_weight="balanced_subsample", max_depth=2).fit(X, labels)
    for member, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert_allclose(member.tree_.value[0, 0], 1 / 3)
        weights, leaves = compute_sample_weight("balanced", labels[rows]), member.apply(X[rows])
        expected = np.bincount(leaves, weights)
        assert_allclose(member.tree_.weighted_n_node_samples[np.unique(leaves)], expected[expected > 0])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (gpuboost.DecisionTreeRegressor(criterion="poisson"), COUNTS),
        (gpuboost.DecisionTreeClassifier(splitter="random"), COUNTS % 3),
        (gpuboost.DecisionTreeRegressor(splitter="random", missing="surrogate"), Y),
        (gpuboost.RandomForestRegressor(2, monotonic_cst={"c0": 1, "c3": -1}), Y),
        (gpuboost.RandomForestClassifier(2, monotonic_cst={"c3": 1}), Y > 0),
        (gpuboost.RandomForestClassifier(2, class_weight="balanced_subsample"), Y > 1),
    ],
    ids=["poisson", "random", "random surrogates", "monotone", "monotone classes", "balanced"],
)
def test_a_gpu_gives_the_same_bits(gpu, model, y):
    assert_same_carts(*(clone(model).set_params(device=name, max_depth=4).fit(GAPPY, y) for name in ("cuda", "cpu")))


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (gpuboost.AdaBoostClassifier(n_estimators=3), COUNTS > 1),
        (gpuboost.AdaBoostClassifier(n_estimators=3), np.minimum(COUNTS, 2)),
        (gpuboost.AdaBoostClassifier(n_estimators=3), np.full(len(X), 7)),
        (gpuboost.RandomForestClassifier(3, max_depth=3), np.full(len(X), 7)),
        (gpuboost.RandomForestClassifier(3, max_depth=3), np.minimum(COUNTS, 2)),
        (gpuboost.DecisionTreeClassifier(max_depth=3), np.c_[COUNTS > 1, np.minimum(COUNTS, 2)]),
    ],
)
def test_a_classifier_answers_a_device_array_on_its_device(gpu, model, labels):
    model = clone(model).set_params(device="cpu").fit(X, labels)
    assert np.isin(model.predict(X), labels).all()
    methods = "predict", "predict_proba", "predict_log_proba", "decision_function"
    for name in filter(partial(hasattr, model), [*methods, *(f"staged_{each}" for each in methods)]):
        answers = [getattr(model, name)(table) for table in (gpu.to_device(X), X)]
        for actual, expected in zip(*answers, strict=True) if isinstance(answers[1], list | Iterator) else [answers]:
            assert_same_bits(actual.get(), expected)


def test_adaboost_of_any_estimator_is_scikit_learns():
    ours, theirs = (each.AdaBoostClassifier(LogisticRegression(), n_estimators=5) for each in (gpuboost, ensemble))
    ours, theirs = pickle.loads(pickle.dumps(ours.fit(X, COUNTS > 1))), theirs.fit(X, COUNTS > 1)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    assert isinstance(ours[0], LogisticRegression) and len(ours) == len(theirs)
    with pytest.raises(ValueError, match="needs gpuboost's DecisionTreeClassifier"):
        ours.shap_values(X)


def test_the_errors_of_the_vote():
    labels, weights = np.digitize(Y, [-0.5, 0.5]), np.arange(400) % 3 + 1
    model = gpuboost.AdaBoostClassifier(n_estimators=12).fit(X, labels, weights)
    assert_allclose(model.ensemble_errors_, 1 - np.array(list(model.staged_score(X, labels, weights))))


def test_the_rule_of_one_standard_error():
    model = gpuboost.DecisionTreeClassifier(ccp_alpha="cv", ccp_rule="one_standard_error").fit(X, Y > 0)
    errors, spreads, n_leaves = (model.cv_results_[name] for name in ("errors", "standard_errors", "n_leaves"))
    assert_allclose(spreads, np.sqrt(errors * (1 - errors) / 400))
    assert model.get_n_leaves() == n_leaves[errors <= errors.min() + spreads[errors.argmin()]].min()
    assert model.get_n_leaves() <= model.set_params(ccp_rule="least_error").fit(X, Y > 0).get_n_leaves()


def test_an_ensemble_is_a_sequence_and_a_tree_finds_leaves():
    forest = gpuboost.RandomForestRegressor(3, categorical_features="from_dtype")
    assert forest and len(forest.fit(GAPPY, Y)) == len(list(forest)) == 3
    assert_array_equal(forest.is_categorical_, [False] * 4 + [True])
    assert_array_equal(forest[-1].tree_.apply(GAPPY), forest.apply(GAPPY)[:, -1])
    assert_array_equal(forest[0].tree_.decision_path(GAPPY).toarray(), forest[0].decision_path(GAPPY).toarray())
    assert forest.fit(X, Y).is_categorical_ is None


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("gap_target", [-9.0, 9.0])
@pytest.mark.parametrize("max_bin", [None, 4])
def test_a_monotone_tree_parts_the_missing_from_the_rest_either_way(device, direction, gap_target, max_bin):
    X = np.append(np.arange(40.0), [np.nan] * 20)[:, None]
    y = np.where(np.isnan(X[:, 0]), gap_target, direction * (X[:, 0] >= 20))
    tree = gpuboost.DecisionTreeRegressor(monotonic_cst=[direction], max_bin=max_bin, device=device).fit(X, y)
    assert tree.tree_.threshold[0] == np.inf
    assert_array_equal(tree.predict(X), y)
