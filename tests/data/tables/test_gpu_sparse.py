"""CuPy's sparse matrices must give the bits of SciPy's. They need the real CuPy, on the simulation or on hardware."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

import gpuboost
import gpuboost.xgboost as xgb
from tests.models import assert_same_bits, shorten_searches, signal_table
from tests.plain import plain_regressor

QUICK = {"n_estimators": 3, "max_depth": 3, "random_state": 0}


@pytest.fixture
def to_gpu(gpu):
    sparse = pytest.importorskip("cupyx.scipy.sparse")

    def convert(matrix):
        """CuPy's constructors load cuSPARSE, which the simulation lacks, so the arrays are set directly."""
        converted = object.__new__(getattr(sparse, f"{matrix.format}_matrix"))
        converted._shape = matrix.shape
        for name in ("data", "row", "col") if matrix.format == "coo" else ("data", "indices", "indptr"):
            setattr(converted, name, gpu.to_device(getattr(matrix, name)))
        return converted

    return convert


def make_table(layout="csr"):
    X, y = signal_table(200, 5, missing=0.02)
    return scipy.sparse.csr_matrix(np.where(np.abs(X) < 1, 0, X)).asformat(layout), y


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_fit_and_its_answers(to_gpu, layout):
    def use(X):
        model = plain_regressor(**QUICK, device="cuda").fit(X, y, eval_set=[(X, y)])
        return model.predict(X), model.shap_values(X), model.evals_result_["validation_0"]["rmse"]

    X, y = make_table(layout)
    for pair in zip(use(to_gpu(X)), use(X), strict=True):
        assert_same_bits(*pair)


def test_all_else_that_takes_a_sparse_matrix(to_gpu, monkeypatch):
    def use(X):
        estimators = [
            gpuboost.RandomForestRegressor(**QUICK),
            gpuboost.BaggingRegressor(n_estimators=2, random_state=0),
            gpuboost.GradientBoostingRegressor(effort="thorough", random_state=0),
            plain_regressor(booster="gblinear", n_estimators=3),
            xgb.XGBRegressor(n_estimators=2, missing=0),
        ]
        booster = plain_regressor(**QUICK, warm_start=True)
        models = [estimator.fit(X, y) for estimator in estimators]
        models.append(clone(booster).fit(gpuboost.Dataset(X), y).set_params(n_estimators=4).fit(X, y))
        return [model.predict(X) for model in models]

    shorten_searches(monkeypatch, 3)
    X, y = make_table()
    for pair in zip(use(to_gpu(X)), use(X), strict=True):
        assert_same_bits(*pair)


@pytest.mark.filterwarnings("ignore:The search for rounds")
def test_a_fit_downloads_each_matrix_once(to_gpu, monkeypatch):
    X, y = make_table()
    training, watched = to_gpu(X), to_gpu(X[:50])
    shapes, download = [], type(training).get
    monkeypatch.setattr(type(training), "get", lambda matrix: shapes.append(matrix.shape) or download(matrix))
    shorten_searches(monkeypatch, 3)
    model = gpuboost.GradientBoostingRegressor(early_stopping_rounds=2).fit(training, y, eval_set=[(watched, y[:50])])
    assert sorted(shapes) == [(50, 5), (200, 5)]
    assert model.n_features_in_ == 5


def test_it_is_refused_where_scipys_is(to_gpu):
    X, y = make_table()
    with pytest.raises(ValueError, match="y is sparse"):
        plain_regressor(**QUICK).fit(X, to_gpu(X))
    with pytest.raises(TypeError, match="cannot be sparse"):
        gpuboost.Dataset.from_batches(lambda: [(to_gpu(X), y)])
