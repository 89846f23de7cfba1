"""A user's objective."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import clone
from sklearn.datasets import make_friedman1

import gpuboost
from tests.models import assert_same_model, raw_scores, signal_table, small_problem
from tests.tables import mixed_problem, random_margins


def squared_error(y, scores):
    return scores - y, np.ones_like(scores)


def logistic(y, scores):
    return expit(scores) - y, expit(scores) * expit(-scores)


def cross_entropy(y, scores):
    shares = softmax(scores, axis=1)
    return shares - np.eye(3)[y], 2 * shares * (1 - shares)


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(("n_classes", "function"), [(0, squared_error), (2, logistic), (3, cross_entropy)])
def test_a_custom_objective_equals_the_built_in(device, n_classes, function, is_plain):
    base_score = [0.2, 0.3, 0.5] if n_classes == 3 else 0.4
    model, X, y = mixed_problem(n_classes, n_estimators=3, base_score=base_score, subsample=1 if is_plain else 0.7)
    given = {"sample_weight": np.arange(len(y)) % 5, "base_margin": random_margins(n_classes, len(y))}
    given = {} if is_plain else given
    custom = clone(model).set_params(objective=function, device=device).fit(X, y, **given)
    assert_allclose(raw_scores(custom, X), raw_scores(model.fit(X, y, **given), X), atol=1e-6, equal_nan=False)


def test_functions_get_device_arrays_when_x_is_one(gpu):
    def objective(y, scores):  # only a device array has `get`
        return [gpu.to_device(values) for values in squared_error(y.get(), scores.get())]

    def worst(y, predictions):
        return np.abs(y.get() - predictions.get()).max()

    model, X, y = small_problem(0, objective=objective, eval_metric=worst)
    model.fit(gpu.to_device(X), y, eval_set=[(gpu.to_device(X), gpu.to_device(y))])
    expected = small_problem(0, objective=squared_error, device="cpu")[0].fit(X, y).predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert model.evals_result_["validation_0"]["worst"][-1] == np.abs(y - expected).max()
    assert gpu.allocated_bytes == 0


def test_an_objective_may_overwrite_its_arguments():
    def in_place(y, scores):
        scores -= y
        y[:] = 1
        return scores, y

    model, X, y = small_problem(0, objective=squared_error)
    assert_same_model(clone(model).set_params(objective=in_place).fit(X, y), model.fit(X, y))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, scores: scores, r"must return \(gradient, hessian\)"),
        (lambda y, scores: (y[1:], y), "gradient of shape"),
        (lambda y, scores: (y, 1.0), "hessian of shape"),
        (lambda y, scores: (y * np.nan, y * y), "gradient that is NaN"),
        (lambda y, scores: (y, y * y * 1e60), "hessian that is .* beyond float32"),
    ],
)
def test_bad_derivatives_are_named(device, function, message):
    model, X, y = small_problem(0, n_rows=40, objective=function, device=device)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_a_negative_hessian_counts_by_its_size():
    def cauchy(y, scores):
        squares = (scores - y) ** 2
        return 2 * (scores - y) / (1 + squares), 2 * (1 - squares) / (1 + squares) ** 2

    def by_size(y, scores):
        return cauchy(y, scores)[0], abs(cauchy(y, scores)[1])

    X, signal = signal_table(2000, 3)
    y = signal + np.random.default_rng(0).standard_cauchy(2000) / 2
    predictions = [
        gpuboost.GradientBoostingRegressor(objective=each).fit(X, y).predict(X) for each in (cauchy, by_size)
    ]
    np.testing.assert_array_equal(*predictions)
    assert np.mean((predictions[0] - signal) ** 2) < 0.25 * signal.var()


def test_a_function_that_asks_for_rows_can_read_side_data_under_folds_weights_and_eval_sets():
    X, y = signal_table(500, 3)
    calls = []

    def objective(targets, scores, rows):
        np.testing.assert_array_equal(y[rows], targets)
        return scores - y[rows], np.ones(len(rows))

    def metric(targets, predictions, *, rows, sample_weight=None):
        np.testing.assert_array_equal(y[rows], targets)
        calls.append(len(rows))
        return np.mean((predictions - y[rows]) ** 2)

    weights, model = np.arange(300) % 3, gpuboost.GradientBoostingRegressor(objective=objective, learning_rate=0.5)
    model.fit(X[:300], y[:300], weights).set_params(eval_metric=metric).fit(X[:300], y[:300], weights)
    gpuboost.cv(model, X, y, 2)
    model.fit(X[:300], y[:300], weights, eval_set=[(X[300:370], y[300:370]), (X[370:], y[370:])])
    assert {250, 70, 130} < set(calls) and model.score(X[370:], y[370:]) > 0.6


def test_a_parameter_named_rows_that_has_a_default_is_left_alone():
    def objective(targets, scores, rows="mine"):
        assert rows == "mine"
        return scores - targets, np.ones(len(scores))

    assert (
        gpuboost.GradientBoostingRegressor(objective=objective, n_estimators=2).fit(*signal_table(50, 2)).n_estimators_
        == 2
    )


def test_an_objective_gets_no_fewer_rounds_than_with_its_loss_as_the_metric():
    def lopsided(y, scores):
        cost = np.where(scores < y, 30.0, 1.0)
        return cost * (scores - y), cost

    def lopsided_loss(y, predicted):
        return np.mean(lopsided(y, predicted)[0] * (predicted - y))

    X, y = make_friedman1(3000, noise=0.1, random_state=0)
    fits = (gpuboost.GradientBoostingRegressor(objective=lopsided, eval_metric=each) for each in (None, lopsided_loss))
    alone, with_metric = (model.fit(X, y).n_estimators_ for model in fits)
    assert alone >= 0.98 * with_metric
