import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import clone
from sklearn.exceptions import NotFittedError

from tests.models import assert_same_bits, small_problem

METHODS = [(0, "predict")] + [(n, name) for n in (2, 3) for name in ("predict", "predict_proba", "decision_function")]


@pytest.mark.parametrize(("n_classes", "method"), METHODS)
def test_stages_equal_shorter_fits(n_classes, method):
    model, X, y = small_problem(n_classes, learning_rate=0.5)
    stages = list(getattr(model.fit(X, y), f"staged_{method}")(X))
    assert len(stages) == 3
    for n_rounds, stage in enumerate(stages, start=1):
        assert_same_bits(stage, getattr(clone(model).set_params(n_estimators=n_rounds).fit(X, y), method)(X))


@pytest.mark.parametrize(("n_classes", "method"), METHODS)
def test_a_device_array_gives_device_arrays_with_the_same_bits(gpu, n_classes, method):
    model, X, y = small_problem(n_classes, device="cpu")
    predict, in_stages = getattr(model.fit(X, y), method), getattr(model, f"staged_{method}")
    device_X = gpu.to_device(X)
    assert_same_bits(predict(device_X).get(), predict(X))
    model_bytes = gpu.allocated_bytes
    for actual, expected in zip(in_stages(device_X), in_stages(X), strict=True):
        assert gpu.allocated_bytes == model_bytes
        assert_same_bits(actual.get(), expected)


def test_text_labels_of_a_device_array_come_back_on_the_host(gpu):
    model, X, y = small_problem(3)
    model.fit(X, np.array(["a", "b", "c"])[y])
    assert_same_bits(model.predict(gpu.to_device(X)), model.predict(X))


def test_changing_a_stage_does_not_spoil_the_next():
    model, X, y = small_problem(0, n_estimators=2)
    stages = model.fit(X, y).staged_predict(X)
    next(stages)[:] = 0
    assert_same_bits(next(stages), model.predict(X))


def test_probabilities_and_labels_follow_from_the_log_odds():
    model, X, y = small_problem(2)
    log_odds = model.fit(X, y).decision_function(X)
    assert_allclose(model.predict_proba(X), expit(np.column_stack([-log_odds, log_odds])), rtol=1e-14)
    assert model.predict(X).tolist() == (log_odds > 0).tolist()


def test_a_row_scores_alike_alone_and_among_others():
    model, X, y = small_problem(0)
    model.fit(X, y)
    assert_same_bits(np.concatenate([model.predict(row[None]) for row in X]), model.predict(X))


@pytest.mark.parametrize("method", ["predict", "staged_predict"])
def test_mistakes_are_reported_at_the_call(method):
    model, X, y = small_problem(0)
    with pytest.raises(NotFittedError):
        getattr(model, method)(X)
    with pytest.raises(ValueError, match="X has 2 features"):
        getattr(model.fit(X, y), method)(X[:, :2])
