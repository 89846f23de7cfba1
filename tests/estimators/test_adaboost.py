import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.neighbors import KNeighborsClassifier

from gpuboost import AdaBoostClassifier, DecisionTreeClassifier
from tests.models import signal_table

X, y = signal_table(600, 4)
X = X.astype(np.float32)


@pytest.mark.parametrize(("n_classes", "depth", "learning_rate"), [(2, 1, 1), (2, 2, 0.5), (3, 1, 0.7), (4, 2, 1)])
def test_it_equals_scikit_learns(n_classes, depth, learning_rate):
    labels, weights = y.argsort().argsort() * n_classes // 600, np.random.default_rng(0).uniform(1, 2, 400)
    shape, rounds = {"max_depth": depth, "min_samples_leaf": 20}, {"n_estimators": 15, "learning_rate": learning_rate}
    ours = AdaBoostClassifier(DecisionTreeClassifier(**shape), **rounds, max_bin=None).fit(
        X[:400], labels[:400], weights
    )
    theirs = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(**shape), **rounds).fit(
        X[:400], labels[:400], weights
    )
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    for name in ("predict", "predict_proba", "decision_function"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-12)
        assert_allclose(
            list(getattr(ours, f"staged_{name}")(X)), list(getattr(theirs, f"staged_{name}")(X)), atol=1e-12
        )
    assert_allclose(list(ours.staged_score(X, labels)), list(theirs.staged_score(X, labels)))


def test_it_stops_at_a_perfect_tree_or_one_at_chance():
    perfect = AdaBoostClassifier(n_estimators=3).fit([[0], [1]], ["a", "b"])
    assert (len(perfect.estimators_), perfect.estimator_errors_.tolist()) == (1, [0, 1, 1])
    assert len(AdaBoostClassifier().fit(np.zeros((3, 1)), [0, 0, 1]).estimators_) == 1
    with pytest.raises(ValueError, match="no better than chance"):
        AdaBoostClassifier().fit(np.zeros((4, 1)), [0, 0, 1, 1])


def test_the_heaviest_rows_are_the_mislabelled_ones():
    labels = X[:, 0] > 0
    flipped = np.argsort(-abs(X[:, 0]))[[50, 100, 150]]
    labels[flipped] ^= True
    weights = AdaBoostClassifier(n_estimators=20).fit(X, labels).sample_weight_
    assert_array_equal(np.sort(np.argsort(-weights)[:3]), np.sort(flipped))
    assert weights.sum() == pytest.approx(1)


def test_weights_that_span_many_orders_still_train():
    labels = X[:, 0] + X[:, 1] > 0
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=1000).fit(X, labels)
    assert model.sample_weight_.max() / model.sample_weight_.min() > 1e100
    assert len(model.estimators_) == 1000 and model.estimator_errors_.max() < 0.4
    assert model.score(X, labels) == 1


def test_resampling_learns_as_well_as_reweighting():
    X, y = signal_table(6000, 4)
    scores = [
        AdaBoostClassifier(resample=resample).fit(X[:2000], y[:2000] > 0).score(X[2000:], y[2000:] > 0)
        for resample in (False, True)
    ]
    assert scores[0] != scores[1] > scores[0] - 0.02


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (KNeighborsClassifier(), ValueError, "sample_weight"),
        (DecisionTreeClassifier(max_bin=9), ValueError, "max_bin .* Give it to the AdaBoostClassifier"),
        (DecisionTreeClassifier(ccp_alpha="cv"), ValueError, "ccp_alpha"),
    ],
)
def test_unsuitable_estimators_are_refused(estimator, error, message):
    with pytest.raises(error, match=message):
        AdaBoostClassifier(estimator).fit(X, y > 0)


def test_it_can_be_fitted_again_after_scikit_learn_has_boosted():
    labels = y > np.median(y)
    model = AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=1), n_estimators=3)
    first = model.fit(X, labels).decision_function(X)
    assert_allclose(model.fit(X, labels).decision_function(X), first)
    model.set_params(estimator=None).fit(X, labels)
    assert_allclose(model.decision_function(X), AdaBoostClassifier(n_estimators=3).fit(X, labels).decision_function(X))
