"""A sparse matrix gives the model that its dense form gives."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import clone

import gpuboost
from gpuboost import Dataset
from gpuboost.backends import tuning
from tests.models import assert_same_bits, assert_same_model, random_case, random_speed_settings, raw_scores
from tests.plain import plain_regressor


def sparse_problem(n_rows=400, n_columns=30):
    X = sparse.random_array((n_rows, n_columns), density=0.06, random_state=0, format="csr")
    X.data = np.round(X.data * 20 - 8)
    return plain_regressor(n_estimators=3, max_depth=4), X, X @ np.sin(np.arange(n_columns))


@pytest.mark.parametrize("seed", range(4, 1000, 5))
def test_lists_give_the_dense_model(seed):
    estimator, (X, y, weights), model_thresholds = random_case(seed)
    with tuning.override(**model_thresholds):
        expected = clone(estimator).fit(X.toarray(), y, weights)
        with tuning.override(**random_speed_settings(seed) | {"max_sparse_fraction": 1}):
            actual = clone(estimator).set_params(n_jobs=1 + seed % 3).fit(X, y, weights)
    assert_same_model(actual, expected)
    assert_same_bits(raw_scores(actual, X), raw_scores(expected, X.toarray()))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, bool])
def test_every_layout_and_type(layout, dtype):
    model, X, y = sparse_problem()
    X = sparse.csr_matrix(X).astype(dtype).asformat(layout)
    expected = clone(model).fit(X.toarray(), y)
    assert_same_model(model.fit(X, y), expected)
    assert_same_bits(model.predict(X), expected.predict(X.toarray()))


def test_repeated_and_unsorted_entries_are_summed_and_left_alone():
    model, X, y = sparse_problem()
    order = np.concatenate([np.tile(np.arange(*ends)[::-1], 2) for ends in zip(X.indptr, X.indptr[1:], strict=False)])
    untidy = sparse.csr_array((X.data[order] / 2, X.indices[order], 2 * X.indptr), shape=X.shape)
    assert_same_model(clone(model).fit(untidy, y), model.fit(X, y))
    assert_same_bits(model.predict(untidy), model.predict(X))
    assert_same_bits(untidy.indices, X.indices[order])


def test_datasets_eval_sets_folds_and_warm_starts(device):
    model, X, y = sparse_problem()
    model.set_params(device=device, early_stopping_rounds=5)
    dense = X.toarray()
    assert Dataset(X)._table.bins.is_sparse
    expected = clone(model).fit(dense, y, eval_set=[(dense[:50] + 0.5 * (dense[:50] > 0), y[:50])])
    assert_same_model(clone(model).fit(Dataset(X), y, eval_set=[(X[:50] + 0.5 * (X[:50] > 0), y[:50])]), expected)
    assert_same_bits(*(gpuboost.cv(model, each, y, cv=2).oof_predictions for each in (X, dense)))
    model.set_params(early_stopping_rounds=None)
    continued = clone(model).set_params(n_estimators=1, warm_start=True).fit(X, y).set_params(n_estimators=3).fit(X, y)
    assert_same_model(continued, model.fit(dense, y))
    assert_same_bits(list(model.staged_predict(X)), list(model.staged_predict(dense)))


def test_no_dense_copy_is_made():
    model, X, y = sparse_problem()
    model.fit(X, y).predict(X)  # compiling takes memory too
    X = sparse.eye_array(100_000, 5_000, format="csr")
    tracemalloc.start()
    model.fit(X, np.arange(100_000.0)).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[0] * X.shape[1] / 10


def test_bad_matrices_are_refused():
    model, X, y = sparse_problem()
    with pytest.raises(ValueError, match="Complex"):
        model.fit(X.astype(complex), y)
    with pytest.raises(ValueError, match="expecting 30"):
        model.fit(X, y).predict(X[:, :29])
    with pytest.raises(ValueError, match="cannot be read from a sparse matrix"):
        clone(model).fit(pd.DataFrame({"a": ["x", "y"]}), [0, 1]).predict(X[:, :1])
    X.indices[3] = 30
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        model.predict(X)
