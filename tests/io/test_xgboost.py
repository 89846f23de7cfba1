import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix
from sklearn.base import clone

import gpuboost
from tests.fitted import ODD_NAME, WITH_TREES, fit, learn_on_towns, outputs

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:XGBoost refuses the name")


def export(model, folder, **options):
    model.export_xgboost(folder / "model.json", **options)
    return xgboost.Booster(model_file=folder / "model.json")


def assert_agrees(booster, model, X, given=None):
    assert_allclose(booster.inplace_predict(X if given is None else given), model.predict(X), rtol=1e-5, atol=1e-5)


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


def test_a_refused_name_warns(tmp_path):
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
        (lambda: gpuboost.DecisionTreeRegressor(categorical_features=[0]).fit([[0], [2**21]], [0, 1]), "too large"),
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


@pytest.mark.parametrize("kind", [gpuboost.GradientBoostingRegressor, gpuboost.RandomForestRegressor])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_new_decimals_between_the_training_values_go_the_same_way(kind, dtype, tmp_path):
    X = (np.random.default_rng(0).integers(-300, 300, (5000, 2)) / 10).astype(dtype)
    model = kind(n_estimators=30).fit(X[:200], X[:200].prod(axis=1) / 100)
    assert_agrees(export(model, tmp_path), model, X)


def test_encode_keeps_every_double_on_its_side_of_a_threshold(tmp_path):
    X = np.random.default_rng(0).integers(-300, 300, (200, 1)) / 10
    model = gpuboost.RandomForestRegressor(10).fit(X, np.arange(200))
    thresholds = np.unique(model.trees_table()["threshold"])[:-1, None]
    near = np.vstack([np.nextafter(thresholds, -np.inf), thresholds, np.nextafter(thresholds, np.inf)])
    assert_agrees(export(model, tmp_path), model, near, model.encode(near))
    assert (model.encode(X) == X).mean() > 0.9


@pytest.mark.parametrize("kind", [gpuboost.DecisionTreeRegressor, gpuboost.GradientBoostingRegressor])
def test_a_column_too_fine_for_float32_needs_encode(kind, tmp_path):
    X, y = pd.DataFrame({"seconds": 1.7e9 + np.arange(180) % 9}), np.arange(180) % 9 % 4
    model = kind().fit(X, y)
    with pytest.raises(ValueError, match="'seconds' of X has values that the model tells apart, but that collide"):
        export(model, tmp_path)
    assert_agrees(export(model, tmp_path, encoded_only=True), model, X, model.encode(X))
    times = pd.to_datetime(X["seconds"], unit="s").to_frame()
    model = kind().fit(times, y)
    assert_agrees(export(model, tmp_path), model, times, model.encode(times))


@pytest.mark.parametrize("kind", [gpuboost.DecisionTreeRegressor, gpuboost.GradientBoostingRegressor])
@pytest.mark.parametrize("values", [[1, 2, np.nan], [-np.inf, 1, np.inf, np.nan]])
def test_infinities_go_the_same_way(kind, values, tmp_path):
    treelite = pytest.importorskip("treelite")
    X = np.repeat(values, 40)[:, None]
    model = kind().fit(X, np.repeat(np.arange(len(values)) ** 3, 40))
    booster, new = export(model, tmp_path), np.array([[-np.inf], [-1e30], [1], [1e30], [np.inf], [np.nan]])
    assert_agrees(booster, model, new)
    assert_allclose(booster.predict(xgboost.DMatrix(model.encode(new))), model.predict(new), rtol=1e-5, atol=1e-5)
    compiled = treelite.frontend.load_xgboost_model(tmp_path / "model.json")
    assert_allclose(treelite.gtil.predict(compiled, np.float32(new)).ravel(), model.predict(new), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "model", [gpuboost.DecisionTreeRegressor(), gpuboost.GradientBoostingRegressor(n_estimators=40, learning_rate=0.4)]
)
def test_absent_entries_of_a_sparse_matrix_go_the_way_of_zero(model, tmp_path):
    dense = np.random.default_rng(0).choice([-1.0, 0, 1, 2], (600, 3), p=[0.2, 0.2, 0.3, 0.3])
    dense[:, 2] = np.abs(dense[:, 2])
    y = (dense == 0) @ [1, 2, 3] + dense[:, 0]
    model = clone(model).set_params(categorical_features=[2]).fit(csr_matrix(dense), y)
    booster = export(model, tmp_path)
    for X in (csr_matrix(dense), dense, np.where(dense == 1, np.nan, dense)):
        assert_agrees(booster, model, X)
    for code in (-1, 1.5, 7, np.inf):
        X = np.c_[dense[:, :2], np.full(600, code)]
        assert_agrees(booster, model, X, model.encode(X))
    assert model.score(csr_matrix(dense), y) > 0.999


def test_a_sparse_matrix_with_both_zeros_and_gaps_needs_encode(tmp_path):
    X = csr_matrix(np.tile([0, np.nan, 1], 50)[:, None])
    model = gpuboost.DecisionTreeRegressor().fit(X, np.tile([0, 5, 1], 50))
    with pytest.raises(ValueError, match="Column 0 of X held both zeros and NaN"):
        export(model, tmp_path)
    assert_agrees(export(model, tmp_path, encoded_only=True), model, X, model.encode(X))


def test_margins_and_first_rounds_agree(tmp_path):
    X, margins = np.random.default_rng(0).normal(size=(300, 2)), np.linspace(-1, 1, 300)
    model = gpuboost.GradientBoostingRegressor(objective="poisson", n_estimators=6)
    booster = export(model.fit(X, np.exp(X[:, 0] + margins + 2), base_margin=margins), tmp_path)
    actual = booster.inplace_predict(X, base_margin=margins, iteration_range=(0, 4))
    assert_allclose(actual, model.first_rounds(4).predict(X, base_margin=margins), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_a_frame_with_integer_categories_of_any_width_is_recoded(dtype, tmp_path):
    codes = np.arange(200) % 5 * 7
    X = pd.DataFrame({"code": codes.astype(dtype), "unused": "same", "year": 2**30}).astype("category")
    model = gpuboost.DecisionTreeRegressor().fit(X, codes % 4)
    assert_agrees(export(model, tmp_path), model, X[1:4].apply(lambda each: each.cat.remove_unused_categories()))


def test_names_are_ordered_as_xgboost_searches_them(tmp_path):
    X = pd.DataFrame({"town": ["Zug", "Zwolle", "Zürich", "Ålesund"] * 9}, dtype="category")
    model = gpuboost.DecisionTreeRegressor().fit(X, [0, 1, 2, 3] * 9)
    booster = export(model, tmp_path)
    cats = json.loads((tmp_path / "model.json").read_text())["learner"]["gradient_booster"]["model"]["cats"]
    assert [code for code in cats["sorted_idx"] if code < 4] == [3, 2, 0, 1]
    for town in X["town"].cat.categories:
        assert_agrees(booster, model, pd.DataFrame({"town": [town]}, dtype="category"))


def test_an_unseen_code_above_a_split_of_only_the_missing_goes_the_same_way(tmp_path):
    model = gpuboost.GradientBoostingRegressor(categorical_features=[0], n_estimators=9)
    model.fit(np.tile([0, 1, np.nan], 50)[:, None], np.tile([0, 1, 5], 50))
    new = np.array([[0], [1], [2], [1.5], [-1], [np.inf], [np.nan]])
    assert_agrees(export(model, tmp_path), model, new, model.encode(new))


def test_the_names_of_a_column_come_from_all_its_statistics(tmp_path):
    X = pd.DataFrame({"code": np.arange(600) % 40}, dtype="category")
    model = gpuboost.DecisionTreeClassifier(max_depth=1, max_bin=16).fit(X, np.arange(600) % 40 % 3)
    assert_allclose(export(model, tmp_path).inplace_predict(X), model.predict_proba(X), rtol=1e-5)


@pytest.mark.parametrize("as_text", [True, False])
def test_a_new_or_forgotten_category_of_a_frame_is_not_taken_for_its_neighbour(as_text, tmp_path):
    def make_frame(numbers):
        names = [f"id{each}" if as_text else each for each in numbers]
        return pd.DataFrame({"id": names, "idle": [f"row{each}" for each in range(len(names))]}, dtype="category")

    numbers = np.append(np.arange(400) % 40 * 3, np.arange(50) * 3 + 1)
    model = gpuboost.GradientBoostingRegressor(n_estimators=9).fit(make_frame(numbers), numbers % 2)
    booster, X = export(model, tmp_path), make_frame(range(-3, 200))
    if tuple(map(int, xgboost.__version__.split(".")[:2])) <= (3, 2):
        assert_agrees(booster, model, X)
    else:
        with pytest.raises(xgboost.core.XGBoostError, match="not in the training set"):
            booster.inplace_predict(X)


def test_the_float32_beside_a_threshold_of_eight_digits_goes_the_same_way(tmp_path):
    model = gpuboost.DecisionTreeRegressor().fit(np.float32([[-2e9], [-178862400]]), [0, 1])
    assert_agrees(export(model, tmp_path), model, np.float32([[-1089431168], [-1089431296]]))


@pytest.mark.parametrize(
    ("trained", "served"),
    [
        (np.float32([-328898048, -328897952, 475859264, 781340032]), np.float32([-328898016, -328897984])),
        (np.float64([-328899000, -328897000, 475859000, 781340000]), np.float64([-328898000, -328897000])),
    ],
)
def test_a_round_threshold_is_read_by_its_columns_other_thresholds(trained, served, tmp_path):
    model = gpuboost.DecisionTreeRegressor().fit(trained[:, None], np.arange(len(trained)))
    assert -328898000 in model.tree_.threshold
    assert_agrees(export(model, tmp_path), model, served[:, None])


def test_a_threshold_of_seven_digits_does_not_pass_for_a_decimal(tmp_path):
    model = gpuboost.DecisionTreeRegressor().fit(np.float32([[48], [775207552]]), [0, 1])
    assert model.tree_.threshold[0] == 387603800
    assert_agrees(export(model, tmp_path), model, np.float32([[387603776], [387603808]]))


@pytest.mark.parametrize("kind", [gpuboost.GradientBoostingRegressor, gpuboost.RandomForestRegressor])
def test_what_a_warm_start_learned_is_exported(tmp_path, kind):
    model, X = learn_on_towns(kind)
    booster = export(model, tmp_path)
    assert_agrees(booster, model, X, model.encode(X))
    assert_agrees(booster, model, X, X.astype({"town": "category"}))
