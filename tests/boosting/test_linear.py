import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn import clone
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, PoissonRegressor

import gpuboost
from gpuboost import Dataset
from gpuboost.backends import tuning
from tests.models import assert_same_bits, raw_scores
from tests.plain import plain_classifier, plain_regressor
from tests.tables import mixed_problem, random_margins

CONVERGED = {"booster": "gblinear", "n_estimators": 300, "learning_rate": 0.7}


def correlated(n_rows=500):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n_rows, 6)) + rng.normal(size=(n_rows, 1)) / 2) * [1, 10, 0.1, 1, 1, 1] + [0, 0, 0, 50, 0, 0]
    return X, X @ [1, 0.1, -5, 0.5, 0, 0] - 25 + rng.normal(size=n_rows), rng.uniform(1, 3, n_rows)


def linear_problem(n_classes, n_rows=240, **parameters):
    model, X, y = mixed_problem(n_classes, n_rows, booster="gblinear", **parameters)
    return model.set_params(max_depth="auto", max_bin=256), X, y


@pytest.mark.parametrize(("reg_alpha", "reg_lambda"), [(100, 0), (100, 40), (1, 40)])
def test_it_reaches_scikit_learns_elastic_net(reg_alpha, reg_lambda):
    X, y, weights = correlated()
    model = plain_regressor(**CONVERGED, reg_alpha=reg_alpha, reg_lambda=reg_lambda).fit(X, y, weights)
    total = reg_alpha + reg_lambda
    expected = ElasticNet(total / weights.sum(), l1_ratio=reg_alpha / total, tol=1e-12).fit(X, y, weights)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-5)  # so the zeros are exact
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-5)
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)


@pytest.mark.filterwarnings("ignore:.C. was deprecated")  # its successor is not in all supported versions
@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_reaches_scikit_learns_logistic_regression(n_classes):
    X, y, _ = correlated()
    labels = y.argsort().argsort() * n_classes // len(y)
    model = plain_classifier(**CONVERGED, reg_lambda=4).fit(X, labels)
    expected = LogisticRegression(C=1 / 4, solver="newton-cholesky", tol=1e-10).fit(X, labels)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)
    assert model.coef_.shape == expected.coef_.shape


def test_it_reaches_scikit_learns_poisson_regression():
    X, y, _ = correlated()
    counts = np.random.default_rng(1).poisson(np.exp(y / 3))
    model = plain_regressor(**CONVERGED, objective="poisson").fit(X, counts)
    expected = PoissonRegressor(alpha=1 / len(y), solver="newton-cholesky", tol=1e-10).fit(X, counts)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)


def test_constraints_fix_the_signs():
    X, y, _ = correlated()
    model = plain_regressor(**CONVERGED, reg_lambda=0, monotone_constraints=[1] * 6).fit(X, y)
    assert_allclose(model.coef_, LinearRegression(positive=True).fit(X, y).coef_, rtol=1e-5)
    assert model.coef_[2] == 0


def test_levels_get_indicators_and_gaps_the_mean():
    X = pd.DataFrame({"town": ["a", "b", "a", None, "b", "a"], "size": [1, 2, np.nan, 4, 5, 8], "none": np.nan})
    plain = np.column_stack([X["size"].fillna(4), X["town"] == "a", X["town"] == "b"])
    model, y = plain_regressor(**CONVERGED), [1, 5, 2, 7, 3, 0]
    assert_allclose(clone(model).fit(plain, y).predict(plain), model.fit(X, y).predict(X))
    assert model.coef_names_.tolist() == ["size", "none", "town=a", "town=b"]
    assert_same_bits(model.predict(X.assign(town="new")), model.predict(X.assign(town=None)))


@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e200, 0), (1e-100, 0)])
def test_scale_and_offset_of_a_column_do_not_matter(scale, offset):
    X, y, _ = correlated()
    model = plain_regressor(**CONVERGED, reg_lambda=0)
    moved = X * scale + offset
    assert_allclose(clone(model).fit(moved, y).predict(moved), model.fit(X, y).predict(X), atol=1e-4)


def test_sparse_equals_dense():
    X, y, weights = correlated()
    X[np.abs(X) < 1], X[::9, 1] = 0, np.nan
    model = plain_regressor(booster="gblinear", n_estimators=5)
    new = np.where(np.arange(len(X))[:, None] % 2, X, 0)  # also in the column that had no zero
    actual = clone(model).fit(csr_array(X), y, weights).predict(csr_array(new))
    assert_same_bits(actual, model.fit(X, y, weights).predict(new))


@pytest.mark.parametrize("n_rows", [3, 240, pytest.param(2500, marks=pytest.mark.large)])
@pytest.mark.parametrize(("n_classes", "objective"), [(0, "huber"), (0, "tweedie"), (2, None), (3, None)])
def test_gpu_equals_cpu(gpu, n_classes, objective, n_rows):
    model, X, y = linear_problem(n_classes, n_rows, n_estimators=2, objective=objective, reg_alpha=0.5)
    arguments = {"sample_weight": 1 + np.arange(n_rows) % 3, "base_margin": random_margins(n_classes, n_rows)}
    with tuning.override(min_cells_per_thread=1):
        fits = [clone(model).set_params(device=name).fit(X, y, **arguments) for name in ("cuda", "cpu")]
    assert_same_bits(*(fit._fitted.model.path for fit in fits))
    assert (fits[0].device_, gpu.allocated_bytes) == ("cuda:0", 0)


def test_a_gpu_array_gives_a_gpu_array(gpu):
    X, y, _ = correlated(50)
    model = plain_regressor(booster="gblinear", n_estimators=2)
    assert_same_bits(clone(model).fit(gpu.to_device(X), y).predict(gpu.to_device(X)).get(), model.fit(X, y).predict(X))


def test_warm_starts_stages_stopping_and_folds():
    model, X, y = linear_problem(3, n_estimators=6)
    continued = clone(model).set_params(n_estimators=2, warm_start=True).fit(X, y)
    assert_same_bits(raw_scores(continued, X), list(model.fit(X, y).staged_decision_function(X))[1])
    assert_same_bits(raw_scores(continued.set_params(n_estimators=6).fit(X, y), X), raw_scores(model, X))
    model.set_params(n_estimators=500, early_stopping_rounds=3, reg_lambda=0)
    assert model.fit(X, y).n_estimators_ == np.argmin(model.evals_result_["validation"]["logloss"]) + 1 < 490
    result = gpuboost.cv(model, X, y, cv=[(np.arange(160), np.arange(160, 240))])
    assert_same_bits(result.oof_predictions[160:], result.estimators[0].predict_proba(X[160:]))
    search = gpuboost.grid_search(model, {"reg_alpha": [1e6, 0.1]}, X, y, cv=2)
    assert search.best_estimator.reg_alpha == 0.1


def test_a_custom_objective(device):
    X, y, _ = correlated(60)
    model = plain_regressor(booster="gblinear", n_estimators=3, base_score=0, device=device)
    custom = clone(model).set_params(objective=lambda y, score: (score - y, np.ones_like(y)))
    assert_allclose(custom.fit(X, y).coef_, model.fit(X, y).coef_)


def test_what_it_cannot_do_is_refused():
    X, y, _ = correlated(60)
    for options, table, message in [
        ({"max_depth": 3}, X, "max_depth cannot .* for trees"),
        ({"interaction_constraints": [[0], [1, 2]]}, X, "interaction_constraints cannot .* for trees"),
        ({"objective": "absolute_error"}, X, "cannot be used with absolute or quantile loss"),
        ({}, Dataset(X), "Pass the table itself"),
        ({}, np.where(np.eye(60, 6, 2), np.inf, X), "Column 2 of X holds infinity"),
        ({"learning_rate": 1e6}, X, "diverged"),
    ]:
        with pytest.raises(ValueError, match=message):
            plain_regressor(booster="gblinear", **options).fit(table, y)
