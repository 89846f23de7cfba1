import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuboost
from tests.models import assert_same_bits, assert_same_model

Booster, Forest = gpuboost.GradientBoostingRegressor, gpuboost.RandomForestRegressor
MODELS = {
    "booster": Booster(n_estimators=12),
    "native": Booster(n_estimators=12, target_statistics=False),
    "dart": Booster(n_estimators=12, booster="dart"),
    "linear": Booster(n_estimators=12, booster="gblinear"),
    "intervals": Booster(n_estimators=12, coverage=0.8),
    "thorough": Booster(n_estimators=4, effort="thorough"),
    "tree": gpuboost.DecisionTreeRegressor(missing="surrogate"),
    "forest": Forest(12, oob_score=True, max_samples=0.3),
}
each_model = pytest.mark.parametrize("name", MODELS)
pytestmark = pytest.mark.filterwarnings("ignore:.*out.of.bag")


def make_customers(n_single):
    """Forty customers have ten rows each, and matter. The others have one row."""
    rng = np.random.default_rng(0)
    numbers = rng.permutation(np.append(np.arange(400) % 40, np.arange(n_single) + 40))
    emails = [f"{'regular' if each < 40 else 'passing'}{each}@example.org" for each in numbers]
    X = pd.DataFrame({"email": emails, "size": rng.normal(size=len(numbers))})
    return X, X["size"] + 3 * (numbers % 2) + rng.normal(size=len(numbers)) / 9, numbers


def list_files(model, folder):
    model.save(folder / "saved")
    if getattr(model, "booster", None) != "gblinear" and getattr(model, "missing", None) != "surrogate":
        model.export_onnx(folder / "onnx")
        model.export_xgboost(folder / "xgboost")
    members = [pickle.dumps(model.estimators_)] if hasattr(model, "estimators_") else []
    return [pickle.dumps(model), *members, *(path.read_bytes() for path in folder.iterdir())]


def holds(content, text):
    """XGBoost's file has a list of bytes."""
    return text.encode() in content or ",".join(map(str, text.encode())).encode() in content


@each_model
@pytest.mark.parametrize("n_single", [3, 100, 900])
def test_a_value_that_one_row_had_never_leaves_the_process(name, n_single, tmp_path):
    X, y, _ = make_customers(n_single)
    model = clone(MODELS[name]).fit(X, y)
    for content in list_files(model, tmp_path):
        assert holds(content, "regular") and not holds(content, "passing")
    assert_same_bits(gpuboost.load(tmp_path / "saved").predict(X), model.predict(X))
    strangers = X.assign(email=X["email"].str.replace("passing", "new"))
    assert_same_bits(model.predict(strangers), model.predict(X))


@each_model
@pytest.mark.parametrize("n_single", [100, 900])
def test_nor_does_such_a_number(name, n_single, tmp_path):
    X, y, numbers = make_customers(n_single)
    model = clone(MODELS[name]).set_params(categorical_features=["id"])
    model.fit(X[["size"]].assign(id=numbers + 7_654_321), y).save(tmp_path / "saved")
    for content in ((tmp_path / "saved").read_bytes(), pickle.dumps(model)):
        found = [np.float64(each + 7_654_321).tobytes() in content for each in range(40 + n_single)]
        assert any(found[:40]) and not any(found[40:])


@pytest.mark.parametrize("model", [Booster(n_estimators=2, max_depth=1), Forest(3, max_depth=1)])
@pytest.mark.parametrize("n_names", [3, 50, 300])
def test_a_column_that_no_tree_splits_leaves_no_name(model, n_names, tmp_path):
    rows = np.arange(1200)
    X = pd.DataFrame({"name": [f"secret {each}" for each in rows % n_names], "size": rows})
    model = clone(model).set_params(**{"max_features": None} if isinstance(model, Forest) else {}).fit(X, rows)
    assert not any(holds(content, "secret") for content in list_files(model, tmp_path))
    for table in (X, X[:1], X.iloc[7].to_dict()):
        assert_same_bits(gpuboost.load(tmp_path / "saved").predict(table), model.predict(table))


def test_another_spelling_of_a_kept_name_predicts_alike_after_saving():
    X, y, _ = make_customers(100)
    X.loc[X["email"] == "passing41@example.org", "email"] = "Regular1@example.org"
    model = clone(MODELS["booster"]).fit(X, y)
    new = pd.DataFrame({"email": ["regular1@example.org", "Regular1@example.org", "REGULAR1@example.org"], "size": 0})
    assert_same_bits(copy.deepcopy(model).predict(new), model.predict(new))
    assert len(set(model.predict(new))) == 1 and b"Regular1" not in pickle.dumps(model)


@pytest.mark.parametrize("name", ["booster", "native", "dart", "linear", "forest"])
@pytest.mark.parametrize("n_single", [100, 900])
def test_a_warm_start_from_a_copy_equals_one_longer_fit(name, n_single):
    X, y, _ = make_customers(n_single)
    longer = clone(MODELS[name]).fit(X, y)
    continued = copy.deepcopy(clone(MODELS[name]).set_params(n_estimators=5).fit(X, y))
    continued.set_params(n_estimators=12, warm_start=True).fit(X, y)
    assert_same_bits(continued.predict(X), longer.predict(X))
    assert getattr(continued, "oob_score_", None) == getattr(longer, "oob_score_", None)


@pytest.mark.parametrize("n_names", [3, 50, 300])
@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("is_binned", [False, True])
def test_a_warm_start_learns_a_column_that_was_forgotten(n_names, as_text, is_binned):
    rows = np.arange(3000)
    X = pd.DataFrame({"code": (rows % n_names).astype(str if as_text else int), "size": rows}).astype(
        {"code": "category"}
    )
    y, table = 9 * (rows > 1500) + rows % n_names % 2, gpuboost.Dataset(X) if is_binned else X
    model = Booster(n_estimators=1, max_depth=1, learning_rate=1.0, colsample_bynode=1.0)
    longer, first = clone(model).set_params(n_estimators=4).fit(table, y), model.fit(table, y)
    assert first.feature_importances_[0] == 0 < longer.feature_importances_[0]
    continued = copy.deepcopy(first).set_params(n_estimators=4, warm_start=True)
    assert_same_bits(continued.fit(table, y).predict(X), longer.predict(X))
    other = X.assign(code=X["code"].cat.rename_categories(lambda code: code + ("x" if as_text else 1000)))
    if as_text or n_names > 3:  # a few numbers are kept as any column's bins are
        assert first.set_params(n_estimators=4, warm_start=True).fit(other, y).feature_importances_[0] > 0


def test_batches_leave_out_the_same_categories():
    X, y, _ = make_customers(100)
    dataset = gpuboost.Dataset.from_batches(
        lambda: ((X[row : row + 70], y[row : row + 70]) for row in range(0, 500, 70))
    )
    assert_same_bits(Forest(3).fit(dataset).predict(X), Forest(3).fit(X, y).predict(X))


@pytest.mark.parametrize("member", [None, Booster(n_estimators=3, min_samples_leaf=1)])
def test_bagging_keeps_no_id_although_its_members_see_few(member):
    X, y, _ = make_customers(100)
    model = gpuboost.BaggingRegressor(member, max_samples=25, bootstrap_features=True, random_state=0).fit(X, y)
    content = pickle.dumps(model)
    assert b"regular" in content and b"passing" not in content
    assert_same_bits(pickle.loads(content).predict(X), model.predict(X))


def test_nor_does_stacking_with_a_holdout():
    X = pd.DataFrame({"email": [f"passing{row}@example.org" for row in range(50)], "size": np.arange(50) % 3})
    tree = gpuboost.DecisionTreeRegressor()
    model = gpuboost.StackingRegressor([("tree", tree)], tree, passthrough=True, holdout=0.5, random_state=0)
    assert b"passing" not in pickle.dumps(model.fit(X, np.arange(50)))


@pytest.mark.parametrize("n_single", [0, 3])
def test_a_gpu_array_leaves_out_the_same_categories(gpu, n_single):
    _, y, numbers = make_customers(n_single)
    X, model = numbers[:, None] * 1.0, Booster(n_estimators=2, max_depth=2, categorical_features=[0])
    on_gpu = clone(model).set_params(device="cuda").fit(gpu.to_device(X), y)
    assert_same_model(on_gpu, model.set_params(device="cpu").fit(X, y))
    assert_same_bits(on_gpu._fitted.cuts[0].top_values, np.arange(40.0))
