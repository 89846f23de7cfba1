"""Objectives by name, margins, class weights and evaluation sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.utils.class_weight import compute_sample_weight

from gpuboost import Dataset
from gpuboost.data.binning import binned_table
from tests.models import assert_same_bits, assert_same_model, raw_scores, small_problem
from tests.tables import mixed_problem, random_margins


@pytest.mark.parametrize(
    ("n_classes", "theirs", "ours"),
    [
        (0, "reg:squarederror", None),
        (0, "count:poisson", "poisson"),
        (0, "reg:gamma", "gamma"),
        (0, "reg:tweedie", "tweedie"),
        (2, "binary:logistic", "log_loss"),
        (2, "multi:softprob", "softmax"),
        (3, "multi:softmax", None),
    ],
)
def test_xgboosts_spellings_give_the_same_model(n_classes, theirs, ours):
    model, X, y = mixed_problem(n_classes, objective=ours)
    assert_same_model(clone(model).set_params(objective=theirs).fit(X, y), model.fit(X, y))


def test_a_margin_is_an_offset_of_the_target(device):
    model, X, y = mixed_problem(0, device=device)
    margins = random_margins(0, len(y))
    expected = clone(model).fit(X, y - margins).predict(X) + margins
    assert_allclose(model.fit(X, y, base_margin=margins).predict(X, base_margin=margins), expected, atol=1e-6)


def test_an_exposure_equals_weighted_rates(device):
    model, X, counts = mixed_problem(0, objective="poisson", max_bin=256, device=device)
    exposure = 1.0 + np.arange(len(counts)) % 5
    rates = clone(model).fit(X, counts / exposure, exposure).predict(X)
    model.fit(X, counts, base_margin=np.log(exposure))
    assert_allclose(model.predict(X, base_margin=0), rates, rtol=1e-5)
    assert_allclose(model.predict(X, base_margin=np.log(exposure)), rates * exposure, rtol=1e-5)


def test_margins_may_be_on_the_device(gpu):
    model, X, y = small_problem(3)
    margins = random_margins(3, len(y))
    expected = clone(model).fit(X, y, base_margin=margins).predict_proba(X, base_margin=margins)
    X, margins = gpu.to_device(X), gpu.to_device(margins)
    assert_same_bits(model.fit(X, y, base_margin=margins).predict_proba(X, base_margin=margins).get(), expected)
    assert_same_bits([*model.staged_predict_proba(X, base_margin=margins)][-1].get(), expected)


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 4}], ids=str)
def test_class_weights_equal_scikit_learns_row_weights(class_weight):
    model, X, y = mixed_problem(5, max_bin=256)
    labels = np.array(list("abbbc"))[y]
    expected = raw_scores(model.fit(X, labels, compute_sample_weight(class_weight, labels)), X)
    assert_allclose(raw_scores(model.set_params(class_weight=class_weight).fit(X, labels), X), expected, atol=1e-6)


X, ONES = np.zeros((4, 2)), np.ones(4)


@pytest.mark.parametrize(
    ("n_classes", "parameters", "arguments", "message"),
    [
        (0, {"objective": "logistic"}, {}, "objective must be one of"),
        (2, {"objective": "poisson"}, {}, "objective must be one of"),
        (3, {"objective": "binary:logistic"}, {}, "for two classes, but y has 3"),
        (0, {"objective": "poisson"}, {"y": [1, 1, 1, -1]}, "y must be zero or more"),
        (0, {"objective": "gamma"}, {"y": [1, 1, 1, 0]}, "y must be positive"),
        (0, {"objective": "gamma", "base_score": 0}, {}, "base_score must be positive"),
        (0, {"tweedie_variance_power": 1.2}, {}, "tweedie_variance_power cannot be used without"),
        (0, {"class_weight": "balanced"}, {}, "class_weight cannot be used outside a classifier"),
        (2, {"class_weight": {7: 1}}, {}, "class_weight names 7"),
        (2, {"class_weight": {1: -1}}, {}, "class_weight must be positive"),
        (2, {"class_weight": [1, 2]}, {}, "class_weight must be"),
        (0, {"eval_metric": "auc"}, {}, "eval_metric must be one of"),
        (2, {"eval_metric": []}, {}, "eval_metric must be one of"),
        (0, {"eval_metric": ["mae", "mae"]}, {}, "two entries of one name"),
        (0, {}, {"base_margin": ONES[1:]}, "base_margin must have a row for each"),
        (0, {}, {"base_margin": ONES * np.inf}, "base_margin contains NaN or infinity"),
        (0, {}, {"base_margin": list("abcd")}, "base_margin must hold numbers"),
        (3, {}, {"base_margin": ONES}, "base_margin has 1 columns, but the model has 3"),
        (0, {}, {"eval_set": [X, ONES]}, "list of .* pairs"),
        (0, {}, {"eval_set": [(X, ONES)], "base_margin": ONES}, "Give base_margin_eval_set"),
        (0, {}, {"eval_set": [(X, ONES)], "sample_weight_eval_set": ONES}, "sample_weight_eval_set must be a list"),
        (0, {}, {"eval_set": [(X, ONES), (X, ONES[1:])]}, r"In eval_set\[1\]: .*y"),
        (2, {}, {"eval_set": [(X, ONES * 5)]}, r"In eval_set\[0\]: y holds 5"),
        (0, {"objective": "gamma"}, {"eval_set": [(X, -ONES)]}, r"In eval_set\[0\]: .*y must be positive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_before_binning(monkeypatch, n_classes, parameters, arguments, message):
    monkeypatch.setattr(binned_table, "bin_matrix", lambda *arguments: pytest.fail("The table was binned."))
    model = small_problem(n_classes, **parameters)[0]
    with pytest.raises(ValueError, match=message):
        model.fit(X, **{"y": np.arange(4) % n_classes if n_classes else ONES, **arguments})


def test_a_bad_evaluation_table_is_named():
    model = small_problem(0)[0]
    for table, message in ((X[:, :1], r"In eval_set\[0\]: X has 1 features"), (Dataset(X), "Dataset .* in eval_set")):
        with pytest.raises(ValueError, match=message):
            model.fit(X, ONES, eval_set=[(table, ONES)])
