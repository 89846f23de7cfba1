import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_iris

import gpuboost
from gpuboost.data.schema import ColumnSchema
from gpuboost.data.spellings import normalise
from gpuboost.data.tables import encoding
from tests.fitted import KINDS, WITH_TREES, fit, learn_on_towns, make_table, outputs
from tests.models import signal_table
from tests.texts import SCRIPTS, make_reviews

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

NANOSECONDS = np.datetime64("2024-03-01", "ns") + np.arange(20) * np.timedelta64(7, "ns")


def as_input(column, kind):
    if kind == "tensor(string)":
        return column.astype(object).fillna("").to_numpy(object)
    if column.dtype.kind in "Mm":
        times = np.asarray(column)
        return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
    if kind == "tensor(int64)":
        return column.astype("Int64").to_numpy(np.int64, na_value=np.iinfo(np.int64).min)
    return column.to_numpy(np.float64)


@pytest.fixture
def serve(tmp_path):
    def run(model, X, **further):
        model.export_onnx(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other tests need the cores
        session = onnxruntime.InferenceSession(path, options)
        types = {each.name: each.type for each in session.get_inputs()}
        feed = {name: as_input(X[name], types[name]) for name in X} if isinstance(X, pd.DataFrame) else {"X": X}
        feed |= further
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))

    return run


def assert_agrees(served, model, X):
    """Only a link's exponential may differ, in its last bits."""
    assert list(served) == (["label", "probabilities"] if hasattr(model, "classes_") else ["prediction"])
    assert_allclose(list(served.values())[-1], outputs(model, X), rtol=1e-13, atol=0, strict=True)
    if "label" in served:
        assert_array_equal(served["label"], model.predict(X))


def memorise(values, **parameters):
    """A tree that predicts the position of each value of its one column, "x"."""
    model = gpuboost.DecisionTreeRegressor(**{"max_bin": 65536} | parameters)
    return model.fit(pd.DataFrame({"x": values}), np.arange(len(values)))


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
        assert_array_equal(served[f"probabilities_{output}"], expected)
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
    model.fit(X, time.hour % 5 + time.day_of_week + time.day % 4 + time.month % 3)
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


@pytest.mark.parametrize("seed", range(8))
def test_categorical_splits_whose_leaves_share_their_first_value(seed, serve):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"kind": rng.choice([*"abcdefghij", None], 40), "size": rng.choice([1, 2, np.nan], 40)})
    model = gpuboost.DecisionTreeClassifier().fit(X, rng.integers(0, 4, 40))
    X = X[["kind"]].merge(X[["size"]].drop_duplicates(), how="cross")
    assert_agrees(serve(model, X), model, X)


def test_classes_that_tie_but_for_rounding(serve):
    rng = np.random.default_rng(0)
    model = gpuboost.RandomForestClassifier(6, min_samples_leaf=2, random_state=0)
    model.fit(rng.normal(size=(60, 3)), rng.integers(0, 3, 60))
    X = rng.normal(size=(5000, 3))
    best, second = np.sort(model.predict_proba(X))[:, :0:-1].T
    assert ((best > second) & (best < second + 1e-12)).any()
    assert (best == second).any()
    assert_agrees(serve(model, X), model, X)


def test_scores_that_differ_decide_a_label_though_their_probabilities_are_equal(serve):
    X = np.zeros((4, 1))
    model = gpuboost.GradientBoostingClassifier(n_estimators=1, subsample=1).fit(
        X, [0, 1, 0, 1], base_margin=np.zeros(4)
    )
    served = serve(model, X[:3], base_margin=np.array([-1e-20, 0, 1e-20]))
    assert_array_equal(served["probabilities"], 0.5)
    assert_array_equal(served["label"], [0, 0, 1])


@pytest.mark.parametrize("n_rows", [0, 1, 3495, 3496, 9001])
@pytest.mark.parametrize(("scale", "shift"), [(1e-60, 0), (1, 1.7e9), (1e60, 0)])
def test_sums_have_the_same_bits_at_any_scale_and_for_any_number_of_blocks(n_rows, scale, shift, serve):
    X, y = signal_table(200, 3, missing=0.1)
    model = gpuboost.RandomForestRegressor(150, max_depth=3).fit(X, y * scale + shift)
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    assert_array_equal(serve(model, X)["prediction"], model.predict(X), strict=True)


@pytest.mark.parametrize("name", ["poisson", "soft_labels", "binary", "multiclass", "outputs"])
def test_a_model_fitted_with_margins_takes_them(name, serve):
    X, y = make_table()
    model, y = KINDS[name](y)
    shape = {"multiclass": (300, 3), "outputs": (300, 2)}.get(name, 300)
    margins = np.random.default_rng(0).normal(size=shape)
    model.fit(X, y, base_margin=margins)
    margins *= 30
    expected = getattr(model, "predict_proba", model.predict)(X, base_margin=margins)
    assert_allclose(list(serve(model, X, base_margin=margins).values())[-1], expected, rtol=1e-13)
    rates = getattr(model, "predict_proba", model.predict)(X, base_margin=0)
    assert_allclose(list(serve(model, X).values())[-1], rates, rtol=1e-13)


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize(
    ("start", "step"),
    [
        (np.datetime64("2024-02-29T23:59:59.900"), np.timedelta64(1, "ms")),
        (np.datetime64("1931-01-01T00:00:00.3"), np.timedelta64(1, "us")),
        (np.timedelta64(3, "h"), np.timedelta64(1, "ns")),
    ],
)
def test_fractions_of_a_second_on_a_threshold_or_as_a_category(start, step, is_categorical, serve):
    X = pd.DataFrame({"x": start + np.arange(200) * step})
    model = memorise(X["x"][::2], categorical_features=[is_categorical])
    assert_agrees(serve(model, X), model, X)


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("sign", [-1, 1])
def test_large_integers_that_are_missing_or_far_from_the_fit(sign, is_categorical, serve):
    values = [sign * (2**62 + each) for each in range(9)]
    model = memorise(pd.array([*values, None], "Int64"), categorical_features=[is_categorical])
    X = pd.DataFrame({"x": pd.array([*values, None, 0, 1 - 2**63, 2**63 - 1], "Int64")})
    assert_agrees(serve(model, X), model, X)


def test_numeric_categories_at_the_edges_of_the_doubles(serve):
    X = pd.DataFrame({"x": [0.0, np.inf, -np.inf, 5e-324, 1.5, np.nan, -0.0, 2.5]})
    model = memorise(X["x"][:6], categorical_features=["x"])
    assert_agrees(serve(model, X), model, X)


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("served", [np.float32, np.float64])
def test_a_category_with_a_fraction_is_found_in_either_precision(fitted, served, serve):
    model = memorise(np.array([1.2, 1.6, 2.1, np.nan], fitted), categorical_features=["x"])
    X = pd.DataFrame({"x": np.array([1.2, 1.6, 2.1, 1.3], served)})
    assert_array_equal(serve(model, X)["prediction"], [0, 1, 2, 3])


def test_a_sparse_fit_takes_a_gap_for_zero_unless_it_saw_one(serve):
    X = np.array([[0, 0], [1, 0], [1, 0], [1, np.nan]] * 20)
    model = gpuboost.DecisionTreeRegressor().fit(csr_array(X), [0, 1, 1, 2] * 20)
    assert_array_equal(serve(model, np.array([[np.nan, 0], [1, 0], [1, np.nan]]))["prediction"], [0, 1, 2])


def test_the_deepest_tree_that_can_be_exported(serve):
    X, y = np.arange(5002.0)[:, None], np.arange(5002) % 2
    model = gpuboost.DecisionTreeRegressor(max_bin=65536).fit(X[1:], y[1:])
    assert model.get_depth() == 5000
    assert_agrees(serve(model, X), model, X)
    with pytest.raises(ValueError, match="5,001 tests in a row"):
        serve(model.fit(X, y), X)


def serve_texts(serve, categories, texts):
    """The category that each text is taken for, or None. It must be the one that `predict` takes it for."""
    model = memorise(pd.Series([*categories, None], dtype=object), categorical_features=["x"])
    X = pd.DataFrame({"x": pd.Series(texts, dtype=object)})
    served = serve(model, X)["prediction"]
    assert_array_equal(served, model.predict(X))
    return [[*categories, None][int(each)] for each in served]


SPELLINGS = {
    "Bath": ["Bath", "BATH ", "\tbath\r\n", "\ufeffBa\u00adth", "\uff22\uff41\uff54\uff48"],
    "New York": ["new  york", "NEW\u00a0YORK", "new \u200b york" + " " * 5000],
    "Straße": ["STRASSE", "stra\u1e9ee"],
    "Zürich": ["ZÜRICH", "zu\u0308rich"],
    "Việt": ["VIÊ\u0323T", "vie\u0302\u0323t", "viẹ\u0302t"],
    "서울": [unicodedata.normalize("NFD", "서울")],
    "ΟΔΟΣ": ["οδος"],
    "fit™": ["\ufb01tTM"],
    "a\0b": ["A\0B"],
    "7": ["007", "+7.00", " 7. ", "\u2466"],
    "70": ["70.0"],
    "-0.5": ["-00.50"],
    ".5": [" .5"],
    "0": ["0.0", "+000"],
    "\u0667": ["0\u0667.0"],
    "twin": ["twin"],
    "TWIN": ["TWIN"],
    None: [
        "",
        " ",
        "Twin",
        "newyork",
        "zurich",
        "Bath.",
        "bathA",
        "0.5",
        "-7",
        "-0",
        ".",
        "7 0",
        "7.0.0",
        "+-7",
        ".50",
    ],
}


@pytest.mark.parametrize("category", SPELLINGS, ids=ascii)
def test_text_that_is_spelled_otherwise(category, serve):
    texts = SPELLINGS[category]
    assert serve_texts(serve, list(SPELLINGS)[:-1], texts) == [category] * len(texts)


@pytest.mark.parametrize("texts", [[], [""], ["\u200b"], ["  ", "", "\t"]])
def test_blank_text_finds_a_blank_category(texts, serve):
    assert serve_texts(serve, ["a", " ", "1"], texts) == [" "] * len(texts)


def test_each_column_has_its_own_spellings(serve):
    X = pd.DataFrame({"to": ["Ayr", "Bath", "7", None]}).merge(pd.DataFrame({"via": ["BATH", "Cork", None]}), "cross")
    model = gpuboost.DecisionTreeRegressor().fit(X, np.arange(12))
    X = pd.DataFrame({"to": ["bath", "cork", "07", "Ayr"], "via": ["Cork", "bath", "07", "cork"]})
    assert_array_equal(serve(model, X)["prediction"], [4, 9, 8, 1])
    assert serve(model, X[:0])["prediction"].shape == (0,)


def test_every_character_that_has_another_spelling():
    from gpuboost.io.onnx.graph import Graph
    from gpuboost.io.onnx.text import find_codes

    texts = [f"x{chr(each)}x" for each in range(sys.maxunicode) if unicodedata.category(chr(each)) not in ("Cn", "Co")]
    texts = [each for each in texts if normalise(each) != each]
    column = ColumnSchema("text", True, tuple(sorted(set(map(normalise, texts)))))
    graph = Graph()
    graph.add_output("codes", find_codes([graph.add_input("x", object)], [column]).take(0), np.float64)
    (codes,) = onnxruntime.InferenceSession(graph.serialize()).run(None, {"x": np.array(texts, object)})
    assert_array_equal(codes, encoding.find_codes(texts, column))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fit("surrogates")[0], "surrogate"),
        (lambda: fit("linear")[0], "no trees"),
        (lambda: gpuboost.DecisionTreeClassifier().fit([[0], [1]], np.array([-1, 2**63 + 1], object)), "labels"),
        (lambda: memorise(NANOSECONDS), "'x' of X is split between times less than a microsecond"),
        (lambda: memorise(NANOSECONDS, categorical_features=["x"]), "'x' of X is split between times"),
        (lambda: memorise(np.array([2**62, 2**63 + 2**62, 2**64 - 1], np.uint64)), "'x' of X has integers"),
        (lambda: memorise(pd.Series(["a", "b\udc80"], dtype=object)), "'x' of X has text that is not valid"),
        (
            lambda: gpuboost.GradientBoostingRegressor().fit(
                pd.DataFrame({"base_margin": [0, 1]}), [0, 1], base_margin=[1, 2]
            ),
            "named 'base_margin'",
        ),
        (lambda: gpuboost.DecisionTreeClassifier().fit(pd.DataFrame({"label": [0, 1]}), [0, 1]), "named 'label'"),
    ],
)
def test_what_cannot_be_exported_is_an_error(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make().export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [gpuboost.GradientBoostingRegressor, gpuboost.RandomForestRegressor])
def test_what_a_warm_start_learned_is_served(serve, kind):
    model, X = learn_on_towns(kind)
    assert_allclose(serve(model, X)["prediction"], model.predict(X), rtol=1e-13, atol=0)


@pytest.mark.parametrize("script", SCRIPTS)
def test_free_text_is_scored_as_predict_does(serve, script):
    X, y = make_reviews(600, script)
    model = gpuboost.GradientBoostingClassifier(n_estimators=10).fit(X, np.digitize(y, [-1, 1]))
    assert len(model._fitted.schema.text_features[0]) > 1
    new = make_reviews(150, script, seed=1)[0]
    edits = [str.upper, lambda text: unicodedata.normalize("NFD", text), lambda text: f"{text}\t{text}", str]
    edits += [lambda text, other=other: other.join([text[:5], text[5:]]) for other in "A!\u00ad\u3000\0😀한ﬁ\U000e0fff"]
    new["review"] = [edits[row % len(edits)](text) for row, text in enumerate(new["review"])]
    new.loc[:3, "review"] = [None, " ", "unknown", new["review"][3] * 300]
    for rows in (new, new[:1], new[:0]):
        assert_agrees(serve(model, rows), model, rows)
