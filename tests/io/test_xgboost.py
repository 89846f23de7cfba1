import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpuboost
from tests.fitted import ODD_NAME, WITH_TREES, fit, outputs

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:XGBoost refuses the name")


REFUSED = ("quantiles", "surrogates", "log_error", "normal")


@pytest.mark.parametrize("name", [name for name in WITH_TREES if name not in REFUSED])
def test_xgboost_and_treelite_predict_the_same(name, tmp_path):
    treelite = pytest.importorskip("treelite")
    model, X, _ = fit(name)
    X.loc[::7, "shop"], X.loc[::5, "count"] = "new", np.nan
    model.export_xgboost(path := tmp_path / "model.json")
    expected, matrix = outputs(model, X), model.encode(X)
    expected = expected[:, 1] if name in ("binary", "adaboost") else expected
    assert_allclose(xgboost.Booster(model_file=path).inplace_predict(matrix), expected, rtol=1e-5, atol=1e-6)
    model.export_xgboost(path, category_names=False)
    compiled = treelite.frontend.load_xgboost_model(path)
    assert_allclose(
        treelite.gtil.predict(compiled, matrix.astype(np.float32)).squeeze(), expected, rtol=1e-5, atol=1e-6
    )


def test_neighbouring_floats_and_unseen_numeric_categories_go_the_same_way(tmp_path):
    values = np.float32(1) + np.arange(40, dtype=np.float32) * np.finfo(np.float32).eps
    X = pd.DataFrame({"close": values, "code": np.arange(40) % 5 * 3})
    model = gpuboost.DecisionTreeRegressor(categorical_features=["code"]).fit(X, np.arange(40) % 2 + X["code"] % 4 * 5)
    model.export_xgboost(tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    assert booster.feature_names == ["close", "code"]
    for table in (X, X.assign(code=1), X.assign(code=500)):
        assert_allclose(booster.inplace_predict(model.encode(table)), model.predict(table))


def test_collisions_and_refused_names_warn(tmp_path):
    X = pd.DataFrame({"seconds": 1.7e9 + np.arange(9)})
    with pytest.warns(UserWarning, match="'seconds' of X has thresholds that collide"):
        gpuboost.DecisionTreeRegressor().fit(X, np.arange(9)).export_xgboost(tmp_path / "model.json")
    with pytest.warns(UserWarning, match="by position") as caught:
        fit("tree")[0].export_xgboost(tmp_path / "model.json")
    assert ODD_NAME in str(caught[0].message) and caught[0].filename == __file__


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fit("quantiles")[0], "quantiles"),
        (lambda: fit("surrogates")[0], "surrogate"),
        (lambda: fit("log_error")[0], "log1p"),
        (lambda: fit("normal")[0], "spread"),
        (lambda: fit("linear")[0], "no trees"),
        (lambda: gpuboost.DecisionTreeRegressor().fit([[0], [1e60]], [0, 1]), "threshold"),
        (lambda: gpuboost.DecisionTreeRegressor().fit([[0], [1]], [0, 1e60]), "leaf"),
        (lambda: gpuboost.DecisionTreeRegressor(categorical_features=[0]).fit([[0.5], [1]], [0, 1]), "categories"),
    ],
)
def test_what_the_format_cannot_hold_is_an_error(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make().export_xgboost(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_a_row_with_a_category_dtype_of_its_own_is_recoded(tmp_path):
    rows = np.arange(300)
    X = pd.DataFrame({"town": np.array(["Cork", "Ayr", "Bath"])[rows % 3], "size": rows % 7, "code": rows % 4 * 3})
    model = gpuboost.GradientBoostingRegressor(categorical_features=["code"], n_estimators=20)
    model.fit(X, rows % 3 * 2.0 + rows % 7 + rows % 4 % 3).export_xgboost(tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    for row in range(12):
        alone = X[row : row + 1].astype({"town": "category", "code": "category"})
        assert_allclose(booster.inplace_predict(alone), model.predict(alone), rtol=1e-5)
