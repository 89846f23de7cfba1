import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import gpuboost
from tests.fitted import WITH_TREES, fit, make_table, outputs
from tests.models import signal_table

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def as_input(column, kind):
    if kind == "tensor(string)":
        return column.astype(object).fillna("").to_numpy(object)
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds().to_numpy()
    return column.to_numpy(np.int64 if kind == "tensor(int64)" else np.float64)


@pytest.fixture
def serve(tmp_path):
    def run(model, X):
        model.export_onnx(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        is_frame = isinstance(X, pd.DataFrame)
        feed = {each.name: as_input(X[each.name], each.type) if is_frame else X for each in session.get_inputs()}
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))

    return run


def assert_agrees(served, model, X):
    assert list(served) == (["label", "probabilities"] if hasattr(model, "classes_") else ["prediction"])
    assert_allclose(list(served.values())[-1], outputs(model, X), rtol=1e-5, atol=1e-6, strict=True)
    if "label" in served:
        assert_array_equal(served["label"], model.predict(X))


@pytest.mark.parametrize("name", [name for name in WITH_TREES if name != "surrogates"])
def test_every_kind_of_model_agrees_on_raw_columns(name, serve):
    model, X, _ = fit(name)
    X.loc[::7, "shop"], X.loc[::5, "count"], X.loc[::9, "when"] = "new", np.nan, None
    assert_agrees(serve(model, X), model, X)


@pytest.mark.parametrize("kind", ["RandomForestClassifier", "DecisionTreeClassifier", "GradientBoostingClassifier"])
def test_iris(kind, serve):
    X, y = load_iris(return_X_y=True)
    model = getattr(gpuboost, kind)().fit(X, y)
    assert_agrees(serve(model, X), model, X)


def test_several_outputs_of_a_forest(serve):
    X, y = signal_table(300, 3, missing=0.1)
    regressor = gpuboost.RandomForestRegressor(5).fit(X, np.c_[y, -y * y])
    assert_agrees(serve(regressor, X), regressor, X)
    classifier = gpuboost.RandomForestClassifier(5).fit(X, np.c_[y > 0, np.digitize(y, [-1, 1])])
    served = serve(classifier, X)
    for output, expected in enumerate(classifier.predict_proba(X)):
        assert_allclose(served[f"probabilities_{output}"], expected, atol=1e-6)
        assert_array_equal(served[f"label_{output}"], classifier.predict(X)[:, output])


def test_doubles_that_float32_would_merge_are_told_apart(serve):
    X = np.r_[1.7e9 + np.arange(50), -np.inf, np.inf, np.nan][:, None]
    model = gpuboost.DecisionTreeRegressor().fit(X, np.arange(53) % 7)
    assert_agrees(serve(model, X), model, X)


def test_calendar_parts_over_four_centuries(serve):
    seconds = np.random.default_rng(0).integers(-(200 * 365 * 86400), 200 * 365 * 86400, 4000)
    X = pd.DataFrame({"when": seconds.astype("datetime64[s]")})
    time = X["when"].dt
    model = gpuboost.GradientBoostingRegressor(n_estimators=60, learning_rate=0.5)
    model.fit(X, time.hour % 5 + time.weekday + time.day % 4 + time.month % 3)
    assert len(set(model.trees_table()["feature"])) >= 5
    assert_agrees(serve(model, X), model, X)


def test_many_categories_and_generated_columns(serve):
    X, y = make_table(900)
    X["code"] = np.arange(900) * 7 % 300
    y = y + X.iloc[:, 0].fillna(1) * X["count"] + X["code"] % 3
    model = gpuboost.GradientBoostingRegressor(effort="thorough", learning_rate=0.5, categorical_features=["code"])
    model.fit(X, y)
    X.loc[::9, "code"] = 1000
    assert {each.kind for each in model._fitted.schema.derived} - {"weekday", "day"}
    assert_agrees(serve(model, X), model, X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fit("surrogates")[0], "surrogate"),
        (lambda: fit("linear")[0], "no trees"),
        (lambda: gpuboost.DecisionTreeRegressor().fit([[0], [1]], [0, 1e60]), "float32"),
        (lambda: gpuboost.DecisionTreeClassifier().fit(pd.DataFrame({"label": [0, 1]}), [0, 1]), "named 'label'"),
    ],
)
def test_what_cannot_be_exported_is_an_error(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make().export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
