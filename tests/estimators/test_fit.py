"""Fitting: odd tables and labels, weights, the effect of each parameter, and bad input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone

from gpuboost.backends import tuning
from gpuboost.data.binning import binned_table
from tests.models import assert_same_bits, assert_same_model, raw_scores, small_problem
from tests.plain import plain_classifier, plain_regressor

EACH_LOSS = pytest.mark.parametrize("n_classes", [0, 2, 3])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["yes", "no"]),
        np.array([True, False]),
        np.array([7, -3, 10**12]),
        np.array([2.0, -1.0], np.float32),
        np.array(["b", "é", ""], object),
        np.array(["2021-01-01", "2020-01-01"], "datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_they_were_given(device, labels):
    codes = np.arange(60) % len(labels)
    X, y = codes[:, None], labels[codes]
    model = plain_classifier(n_estimators=2, device=device).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y, strict=True)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], y)
    assert (model.classes_.tolist(), model.n_classes_) == (sorted(labels.tolist()), len(labels))
    assert model.score(X, y) == 1


@pytest.mark.parametrize("n_rows", [1, 50])
def test_a_single_class_or_value_is_predicted_exactly(device, n_rows):
    X, others = np.arange(n_rows)[:, None], [[-5], [np.nan]]
    classifier = plain_classifier(n_estimators=2, device=device).fit(X, ["only"] * n_rows)
    assert classifier.predict(others).tolist() == ["only"] * 2
    assert classifier.predict_proba(others).tolist() == [[1], [1]]
    regressor = plain_regressor(n_estimators=2, device=device).fit(X, [0.1] * n_rows)
    assert regressor.predict(others).tolist() == [0.1] * 2


def test_constant_and_empty_columns_change_nothing(device):
    model, X, y = small_problem(0, device=device)
    useless = pd.DataFrame({"constant": 3, "empty": np.nan, "one category": "a", "no category": [None] * len(y)})
    padded = useless.join(pd.DataFrame(X, columns=list("abcd")))
    assert_same_bits(clone(model).fit(padded, y).predict(padded), model.fit(X, y).predict(X))
    assert_allclose(model.fit(useless, y).predict(useless), y.mean(), atol=1e-7)


@EACH_LOSS
def test_whole_weights_equal_repeated_rows(device, n_classes):
    estimator, X, y = small_problem(n_classes, max_bin=16, device=device)
    weights = np.random.default_rng(0).integers(0, 5, len(y))
    repeated = clone(estimator).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(raw_scores(estimator.fit(X, y, weights), X), raw_scores(repeated, X), atol=1e-6)


@EACH_LOSS
@pytest.mark.parametrize("n_weights", [2, 4])
def test_zero_weights_equal_dropped_rows(device, n_classes, n_weights):
    estimator, X, y = small_problem(n_classes, max_bin=4, min_samples_leaf=9, device=device)
    weights = np.arange(len(y)) % n_weights
    is_kept = weights > 0
    X[~is_kept], y[~is_kept] = 1e9, 10**9
    with tuning.override(min_coarse_rows=0, bin_sample_rows=80):
        assert_same_model(clone(estimator).fit(X, y, weights), estimator.fit(X[is_kept], y[is_kept], weights[is_kept]))


@EACH_LOSS
def test_weights_that_are_powers_of_two_break_ties_as_repeated_rows_do(n_classes):
    rng = np.random.default_rng(0)
    X, weights = rng.random((15, 30)), rng.choice([0, 1, 2, 4], 15)  # so wide that many splits tie
    estimator, _, y = small_problem(n_classes, n_rows=15, n_estimators=20)
    repeated = clone(estimator).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(raw_scores(estimator.fit(X, y, weights), X), raw_scores(repeated, X), atol=1e-9)


def test_weights_that_sum_to_one_still_grow_trees():
    estimator, X, y = small_problem(2, n_rows=256)
    assert_same_model(clone(estimator).fit(X, y, np.full(256, 1 / 256)), estimator.fit(X, y))


CHANGES = {
    "n_estimators": 4,
    "learning_rate": 0.2,
    "max_depth": 2,
    "max_bin": 4,
    "min_child_weight": 25,
    "min_samples_leaf": 50,
    "reg_lambda": 5,
    "reg_alpha": 2,
    "gamma": 10,
    "max_delta_step": 0.1,
    "categorical_features": [0],
    "max_leaves": 3,
    "subsample": 0.5,
    "sampling_method": "goss",
    "colsample_bytree": 0.5,
    "colsample_bylevel": 0.5,
    "colsample_bynode": 0.5,
    "interaction_constraints": [[0, 1]],
    "early_stopping_rounds": 1,
    "callbacks": [lambda finished: True],
    "objective": lambda y, scores: (scores - 1, np.ones_like(scores)),
}
# Each of these matters only beside another parameter, or for some targets: (n_classes, the others, its value).
CONDITIONAL_CHANGES = {
    "grow_policy": (0, {"max_leaves": 16, "max_depth": None}, "lossguide"),
    "monotone_constraints": (2, {}, {0: -1}),
    "class_weight": (3, {}, {0: 5}),
    "tweedie_variance_power": (0, {"objective": "tweedie"}, 1.1),
    "quantile_alpha": (0, {"objective": "quantile"}, 0.8),
    "huber_slope": (0, {"objective": "huber"}, 0.1),
    "expectile_alpha": (0, {"objective": "expectile"}, 0.8),
    "top_rate": (0, {"sampling_method": "goss"}, 0.5),
    "other_rate": (0, {"sampling_method": "goss"}, 0.5),
    "multi_strategy": (3, {}, "multi_output_tree"),
    "booster": (0, {"n_estimators": 20}, "dart"),
    "rate_drop": (0, {"booster": "dart"}, 0.9),
    "skip_drop": (0, {"booster": "dart", "rate_drop": 1}, 1),
    "one_drop": (0, {"booster": "dart", "rate_drop": 0}, True),
    "normalize_type": (0, {"booster": "dart", "rate_drop": 1}, "forest"),
    "sample_type": (0, {"booster": "dart", "rate_drop": 0.5, "n_estimators": 20}, "weighted"),
    "validation_fraction": (0, {"early_stopping_rounds": 1}, 0.5),
    "validation_split": (0, {"early_stopping_rounds": 1}, "last"),
    "balance_total": (0, {"objective": "gamma"}, False),
    "eval_metric": (0, {"early_stopping_rounds": 3}, lambda y, predictions: 0.0),
}


@EACH_LOSS
def test_every_parameter_changes_the_model(n_classes):
    estimator, X, y = small_problem(n_classes)
    changes = {**CHANGES, "base_score": [0.2, 0.3, 0.5] if n_classes == 3 else 0.3}
    tested_elsewhere = {"exposure", "device", "n_jobs", "random_state", "verbose", "warm_start", "target_statistics"}
    tested_elsewhere |= {"coverage", "aft_distribution", "effort", "calendar_parts", "text_scores"}
    tested_elsewhere |= {"category_pairs", "category_counts"}
    assert {*changes, *CONDITIONAL_CHANGES, *tested_elsewhere} == set(estimator.get_params())
    plain = raw_scores(estimator.fit(X, y), X)
    for name, value in changes.items():
        changed = raw_scores(clone(estimator).set_params(**{name: value}).fit(X, y), X)
        assert np.abs(changed - plain).max() > 1e-3, name


@pytest.mark.parametrize("name", CONDITIONAL_CHANGES)
def test_a_conditional_parameter_changes_the_model(name):
    n_classes, others, value = CONDITIONAL_CHANGES[name]
    estimator, X, y = small_problem(n_classes, **others)
    y = y if n_classes else np.exp(y)
    changed = raw_scores(clone(estimator).set_params(**{name: value}).fit(X, y), X)
    assert np.abs(changed - raw_scores(estimator.fit(X, y), X)).max() > 1e-3


def test_random_state_seeds_the_rounding_of_large_fits_only():
    def scores(random_state, min_coarse_rows=0):
        model, X, y = small_problem(0, n_rows=2000, n_estimators=30, max_depth=8, random_state=random_state)
        with tuning.override(min_coarse_rows=min_coarse_rows):
            return model.fit(X, y).predict(X).tobytes()

    assert scores(1) == scores(1) != scores(2**63 - 1)
    assert scores(np.random.RandomState(1)) == scores(np.random.RandomState(1)) != scores(np.random.RandomState(2))
    assert scores(1, 10**6) == scores(None, 10**6)


def test_only_verbose_shows_progress(capsys):
    model, X, y = small_problem(3, device="cpu")
    model.fit(X, y)  # may say that it is compiling
    capsys.readouterr()
    model.fit(X, y)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(X, y)
    progress = capsys.readouterr().err
    assert "Boosting on cpu: 100%" in progress
    assert "3/3" in progress


@EACH_LOSS
@pytest.mark.parametrize("is_writeable", [True, False])
def test_inputs_are_never_changed(device, n_classes, is_writeable):
    model, X, y = small_problem(n_classes, categorical_features=[1], device=device)
    arrays = X, y, np.linspace(0, 0.5, len(y))
    copies = [array.copy() for array in arrays]
    for array in arrays:
        array.flags.writeable = is_writeable
    model.fit(*arrays).score(*arrays)
    for array, copy in zip(arrays, copies, strict=True):
        assert_same_bits(array, copy)


def test_a_refit_forgets_the_last_fit():
    model, X, y = small_problem(2)
    model.fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), np.arange(len(y)) % 3).predict(X[:, :2])
    assert_same_bits(model.fit(X, y).predict_proba(X), clone(model).fit(X, y).predict_proba(X))
    assert not hasattr(model, "feature_names_in_")
    assert (model.n_features_in_, model.n_classes_, model.n_estimators_) == (4, 2, 3)


@pytest.mark.parametrize("change", [{"learning_rate": 1e308}, {"categorical_features": [9]}, {"max_bin": 0}])
def test_a_failed_refit_leaves_the_old_model(device, change):
    model, X, y = small_problem(3, device=device)
    before = model.fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match=next(iter(change))):
        model.set_params(**change).fit(X[:, :2], np.where(y > 0, "a", "b"))
    assert_same_bits(model.predict_proba(X), before)
    assert (model.classes_.tolist(), model.n_features_in_) == ([0, 1, 2], 4)


@pytest.mark.parametrize("kind", [plain_regressor, plain_classifier])
@pytest.mark.parametrize(
    ("argument", "change"),
    [
        *[("y", {"y": y}) for y in ([0, np.nan], [0, np.inf], [0, None], [0], [0, 1, 1], [[0, 1]], None)],
        *[("sample_weight", {"sample_weight": w}) for w in ([1, -1], [1, np.nan], [1, np.inf], [0, 0], [1], "ab")],
        ("X", {"X": np.empty((0, 2)), "y": []}),
        ("X", {"X": pd.DataFrame({"a": []}), "y": []}),
        ("X", {"X": np.empty((2, 0))}),
        ("X", {"X": [1, 2]}),
        ("X", {"X": np.ones((2, 2, 2))}),
    ],
)
def test_bad_data_is_named_before_any_work(monkeypatch, kind, argument, change):
    monkeypatch.setattr(binned_table, "bin_matrix", lambda *arguments: pytest.fail("Binning began."))
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        kind().fit(**{"X": [[1], [2]], "y": [0, 1], **change})


def test_a_target_too_large_to_sum_is_refused():
    with pytest.raises(ValueError, match="y must lie within"):
        plain_regressor().fit([[1], [2]], [-1.7e308, 1.7e308])
