"""A cuDF frame must give the bits of the same table in pandas, and stay on the GPU.

The `cudf` fixture is a stand-in, unless the tests run under --hardware with the real cuDF installed. Tests that count
bytes always use the stand-in on the emulator.
"""

import importlib.util
import subprocess
import sys
import warnings

import narwhals
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuboost
import gpuboost.xgboost as xgb
from gpuboost.backends import tuning
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.data.tables.learning import ColumnOptions, learn_table
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import read_table
from tests.models import assert_same_bits, assert_same_carts, assert_same_model
from tests.plain import plain_classifier, plain_regressor
from tests.round_trip.columns import KINDS, draw_column
from tests.round_trip.draws import Draws

pytest.importorskip("pyarrow")

from tests.emulator import emulated_gpu
from tests.stand_in_cudf import stand_in_cudf

N_ROWS = 240
QUICK = {"n_estimators": 3, "max_depth": 3, "random_state": 0}


@pytest.fixture
def cudf(gpu, request):
    if request.config.getoption("--hardware") and importlib.util.find_spec("cudf"):
        yield importlib.import_module("cudf")
    else:
        with stand_in_cudf(gpu.to_device) as module:
            yield module


@pytest.fixture
def counted(emulator):
    with stand_in_cudf(emulator.to_device) as module:
        yield module


def make_shops(n_rows=N_ROWS, seed=0):
    """A frame with a column of each common dtype, and a target that depends on all of them."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.normal(size=n_rows).astype(np.float32),
            "rent": random.normal(size=n_rows),
            "staff": pd.array(random.integers(0, 9, n_rows), "Int32"),
            "floor": random.integers(0, 4, n_rows).astype(np.uint8),
            "open": random.random(n_rows) < 0.5,
            "town": pd.array(random.choice(["Zug", "Ayr", "Bath", "Århus"], n_rows), "str"),
            "chain": pd.Categorical(random.choice([30, 10, 20], n_rows), [40, 30, 20, 10]),
            "since": np.datetime64("2024-01-01", "s") + random.integers(0, 50, n_rows) * 90_000,
        }
    )
    y = sum(np.sin(pd.factorize(frame[name], sort=True)[0] / frame[name].nunique() * 5) for name in frame)
    for name in ("rent", "staff", "town", "chain"):
        frame[name] = frame[name].mask(random.random(n_rows) < 0.1)
    return frame, y


def record(work, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return work(*arguments), [str(each.message) for each in caught]


def assert_same_values(matrix, expected):
    assert isinstance(matrix, ColumnTable)
    np.testing.assert_array_equal(on_host(matrix), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_column_has_the_schema_values_and_warnings_of_pandas(cudf, kind):
    for seed in range(4):
        training, new = (each.to_frame("x") for each in draw_column(KINDS[kind], Draws(seed, kind), 150, True))
        kept_rows, named = np.arange(1, 150, 3) if seed % 2 else None, ["x"] if seed == 2 else None
        (schema, expected), complaints = record(learn_table, training, ColumnOptions(named), kept_rows)
        (found, matrix), own = record(learn_table, cudf.from_pandas(training), ColumnOptions(named), kept_rows)
        assert (found, found.columns[0].integer_type, own) == (schema, schema.columns[0].integer_type, complaints)
        np.testing.assert_array_equal(on_host(matrix)[slice(None) if kept_rows is None else kept_rows], expected)
        expected, complaints = record(read_table, new, schema)
        matrix, own = record(read_table, cudf.from_pandas(new), schema)
        assert_same_values(matrix, expected)
        assert own == complaints


def test_nulls_of_a_slice_and_nan_beside_nulls_are_missing(cudf):
    frame, _ = make_shops()
    schema, expected = learn_table(frame)
    assert_same_values(read_table(cudf.from_pandas(frame).iloc[3:200], schema), expected[3:200])
    assert_same_values(read_table(cudf.from_pandas(frame, nan_as_null=False), schema), expected)


def test_narrow_codes_are_read(counted):
    counted.has_narrow_codes = True
    frame, _ = make_shops()
    assert_same_values(learn_table(counted.from_pandas(frame))[1], learn_table(frame)[1])


def test_a_download_is_float32_only_where_that_is_exact(cudf):
    frame, _ = make_shops()
    for names in (["area", "floor", "town"], ["area", "rent"], ["area", "since"]):
        found, expected = learn_table(cudf.from_pandas(frame[names]))[1], learn_table(frame[names])[1]
        assert_same_bits(on_host(found), expected)


def test_rows_of_weight_zero_teach_the_schema_nothing(cudf):
    frame = pd.DataFrame(
        {"huge": [2**60, 1, 2], "late": [1.0, None, None], "text": ["odd", "2024-01-01", "2024-02-03"]}
    )
    kept_rows = np.array([1, 2])
    assert learn_table(cudf.from_pandas(frame), kept_rows=kept_rows)[0] == learn_table(frame, kept_rows=kept_rows)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_was_empty_in_the_fit_is_read_as_in_pandas(cudf, dtype):
    frame = pd.DataFrame({"full": [1.0, 2.0] * 20, "late": np.array([3, np.nan] * 20, dtype)})
    schema, _ = learn_table(frame.assign(late=np.nan))
    assert_same_values(read_table(cudf.from_pandas(frame), schema), read_table(frame, schema))


def test_columns_are_matched_by_name_and_default_labels_are_no_names(cudf):
    frame, _ = make_shops()
    schema, expected = learn_table(frame)
    shuffled = frame.assign(extra="unused").iloc[:, ::-1]
    assert_same_values(read_table(narwhals.from_native(cudf.from_pandas(shuffled)), schema), expected)
    assert learn_table(cudf.from_pandas(pd.DataFrame(np.eye(3))))[0].names is None
    assert read_table(cudf.from_pandas(frame).iloc[:0], schema).shape == (0, schema.width)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="rent"), "X lacks columns that the model was fitted with: 'rent'"),
        (lambda frame: frame.assign(area=["1"] * 7 + ["big"] * (N_ROWS - 7)), "such as 'big'.* is at row 7"),
        (lambda frame: frame.assign(town=2.5), "'town' of X holds numbers, but held text"),
        (lambda frame: frame["area"], "X must be a 2D table"),
    ],
)
def test_a_wrong_table_is_refused_as_in_pandas(cudf, change, message):
    frame, _ = make_shops()
    with pytest.raises(ValueError, match=message):
        read_table(cudf.from_pandas(change(frame)), learn_table(frame)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"area": np.nan}, "'area' of X is missing in every row"),
        ({"town": ["Zug", "Ayr"] + ["Cork"] * (N_ROWS - 2)}, "in 99% of its rows, such as 'Cork'"),
        ({"floor": 17}, "'floor' of X has categories that the model was not fitted on"),
    ],
)
def test_prediction_warns_as_for_pandas(cudf, changes, message):
    frame, y = make_shops()
    model = plain_regressor(**QUICK, categorical_features=["floor"], device="cpu").fit(frame, y)
    with pytest.warns(UserWarning, match=message):
        model.predict(cudf.from_pandas(frame.assign(**changes)))


def test_a_fit_judges_text_by_its_rows(cudf):
    frame = pd.DataFrame({"price": ["12", "13", "14"] * 300 + ["ask"]})  # a quarter of the values, but few rows
    with pytest.warns(UserWarning, match="is read as numbers, but 'ask' cannot"):
        assert not learn_table(cudf.from_pandas(frame))[0].is_categorical.any()


@pytest.mark.parametrize("fit_device", ["auto", "cpu"])
@pytest.mark.parametrize(
    "estimator",
    [
        plain_regressor(**QUICK, monotone_constraints={"size": 1}),
        plain_regressor(booster="gblinear", n_estimators=3),
        gpuboost.RandomForestRegressor(**QUICK),
    ],
    ids=["trees", "linear", "forest"],
)
def test_a_model_and_its_answers_have_the_bits_of_pandas(cudf, estimator, fit_device):
    frame, y = make_shops()
    frame["size"] = pd.Categorical.from_codes(y.argsort().argsort() * 3 // N_ROWS, ["S", "M", "L"], ordered=True)
    weights, on_gpu = np.arange(N_ROWS) % 3, cudf.from_pandas(frame)
    expected = clone(estimator).set_params(device="cpu").fit(frame, y, weights)
    model = clone(estimator).set_params(device=fit_device).fit(on_gpu, y, weights)
    assert model._fitted.schema == expected._fitted.schema
    has_trees = getattr(model, "booster", "gbtree") == "gbtree"
    assert not has_trees or model.device_ == fit_device.replace("auto", "cuda:0")
    for method in ["predict", *["shap_values", "apply", "encode"] * has_trees]:
        answer = getattr(model, method)(on_gpu)
        assert isinstance(answer, np.ndarray)
        assert_same_bits(answer, getattr(expected, method)(frame))
    if hasattr(model, "staged_predict"):
        assert_same_bits(list(model.staged_predict(on_gpu)), list(expected.staged_predict(frame)))


def test_prediction_in_chunks(cudf):
    frame, y = make_shops(1500)
    model = plain_regressor(**QUICK, device="cpu").fit(frame, y)
    with tuning.override(chunk_bytes=4096, gpu_spare_fraction=0.0):
        assert_same_bits(model.predict(cudf.from_pandas(frame)), model.predict(frame))


def test_a_dataset_an_eval_set_cv_and_a_warm_start_have_the_bits_of_pandas(cudf):
    def use(convert):
        (frame, y), (other, other_y) = make_shops(), make_shops(seed=1)
        for each in (frame, other):
            each["owner"] = [f"owner {number**2 % 97}x" if number % 9 else f"id {number}x" for number in range(N_ROWS)]
        X, estimator = convert(frame), plain_regressor(**QUICK, warm_start=True)
        watched = clone(estimator).fit(gpuboost.Dataset(X), y, eval_set=[(convert(other), other_y)])
        continued = clone(estimator).fit(X, y).set_params(n_estimators=5).fit(X, y)
        batched = gpuboost.Dataset.from_batches(lambda: [(X, y), (convert(other), other_y)])
        folds = gpuboost.cv(plain_regressor(**QUICK), X, y, cv=2)
        return watched, continued, clone(estimator).fit(batched), folds

    (*models, folds), (*expected, expected_folds) = use(cudf.from_pandas), use(lambda frame: frame)
    for pair in zip(models, expected, strict=True):
        assert_same_model(*pair)
    assert repr(folds) == repr(expected_folds)


def test_a_users_objective_gets_numpy_arrays(cudf):
    def squared_error(y, scores):
        assert isinstance(y, np.ndarray) and isinstance(scores, np.ndarray)
        return scores - y, np.ones(len(y))

    frame, y = make_shops()
    assert plain_regressor(**QUICK, objective=squared_error).fit(cudf.from_pandas(frame), y).device_ == "cuda:0"


def test_a_regressor_scores_cudfs_targets(cudf):
    frame, y = make_shops()
    for target in (pd.Series(y, dtype="Float64"), pd.DataFrame({"a": y, "b": -y})):
        for model in (plain_regressor(**QUICK), gpuboost.RandomForestRegressor(**QUICK)):
            expected = model.fit(frame, target).score(frame, target)
            assert model.score(cudf.from_pandas(frame), cudf.from_pandas(target)) == pytest.approx(expected, rel=1e-12)


def test_bagging_gives_its_members_parts_of_the_frame(cudf):
    frame, y = make_shops()
    bagging = gpuboost.BaggingRegressor(gpuboost.DecisionTreeRegressor(max_depth=2), 2, max_features=4, random_state=0)
    on_gpu = cudf.from_pandas(frame)
    assert_same_bits(clone(bagging).fit(on_gpu, y).predict(on_gpu), bagging.fit(frame, y).predict(frame))


def test_the_xgboost_layer_has_the_bits_of_pandas(cudf):
    def use(convert):
        frame, y = make_shops()
        X, labels = convert(frame), convert(pd.Series(y > np.median(y)).astype(int))
        table = xgb.DMatrix(X, labels, weight=convert(pd.Series(1.0 + np.arange(N_ROWS) % 2)))
        booster = xgb.train({"max_depth": 2}, table, 2, evals=[(table.slice(range(50)), "some")], verbose_eval=False)
        classifier = xgb.XGBClassifier(n_estimators=2, max_depth=2).fit(X, labels)
        return booster.inplace_predict(X), booster.predict(table, pred_contribs=True), classifier.predict_proba(X)

    for answer, expected in zip(use(cudf.from_pandas), use(lambda data: data), strict=True):
        assert_same_bits(answer, expected)


@pytest.mark.parametrize("dtype", ["str", "category", "Int64", "boolean", "int8"])
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_classes_may_be_a_series_or_a_frame_of_any_dtype(cudf, dtype):
    frame, y = make_shops()
    labels = pd.Series(np.where(y > np.median(y), *(("yes", "no") if dtype in ("str", "category") else (1, 0))))
    labels, estimator = labels.astype(dtype), plain_classifier(**QUICK, device="cpu")
    expected = clone(estimator).fit(frame, labels)
    for given in (cudf.from_pandas(labels), cudf.from_pandas(labels.to_frame())):
        model = clone(estimator).fit(frame, given)
        assert_same_model(model, expected)
        assert model.classes_.dtype == expected.classes_.dtype and model.classes_.tolist() == expected.classes_.tolist()
        assert model.score(frame, given) == np.mean(expected.predict(frame) == labels.to_numpy())
    with pytest.raises(ValueError, match="y contains NaN or a missing value, first at row 5"):
        estimator.fit(frame, cudf.from_pandas(labels.convert_dtypes().mask(labels.index == 5)))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_every_kind_of_classifier_takes_and_scores_cudfs_labels_and_weights(cudf, dtype):
    frame, y = make_shops()
    tree = gpuboost.DecisionTreeClassifier(max_depth=2, random_state=0)
    given = pd.Series(np.where(y > np.median(y), "yes", "no"), dtype=dtype), pd.Series(1 + np.arange(N_ROWS) % 2)
    on_gpu = [cudf.from_pandas(each) for each in given]
    for estimator in (
        tree,
        gpuboost.RandomForestClassifier(**QUICK),
        gpuboost.AdaBoostClassifier(n_estimators=2, random_state=0),
        gpuboost.BaggingClassifier(tree, 2, random_state=0),
        gpuboost.StackingClassifier([("tree", tree)], cv=2),
    ):
        model, expected = clone(estimator).fit(frame, *on_gpu), clone(estimator).fit(frame, *given)
        assert_same_bits(model.predict_proba(frame), expected.predict_proba(frame))
        assert model.score(frame, *on_gpu) == expected.score(frame, *given)


def test_all_that_goes_with_the_rows_may_be_cudfs(cudf):
    def use(convert):
        frame, y = make_shops()
        rows = pd.Series(np.arange(N_ROWS))
        target, weights, names = (
            convert(each) for each in (pd.Series(y), (rows % 3).astype("Int8"), (rows // 8).map(hex))
        )
        times = {"event": rows % 2 == 0, "time": pd.Series(np.exp(y))}
        booster, survival = plain_regressor(**QUICK), gpuboost.GradientBoostingSurvival(**QUICK)
        return (
            clone(booster).fit(frame, target, weights, base_margin=convert(rows / 100), groups=names),
            clone(booster).fit(frame, convert(pd.DataFrame({"a": y, "b": -y})), groups=convert(rows.to_frame())),
            gpuboost.GradientBoostingRanker(**QUICK).fit(frame, convert(rows % 3), qid=names),
            gpuboost.GradientBoostingRanker(**QUICK).fit(
                frame, convert(rows % 3), group=convert(pd.Series([120, 120]))
            ),
            clone(survival).fit(frame, convert(pd.DataFrame(times))),
            clone(survival).fit(frame, {name: convert(column) for name, column in times.items()}),
        )

    for pair in zip(use(cudf.from_pandas), use(lambda data: data), strict=True):
        assert_same_model(*pair)


def test_frames_and_series_of_cudf_pandas(counted):
    frame, y = make_shops()
    labels, forest = pd.Series(y).astype("Float64"), gpuboost.RandomForestRegressor(**QUICK)
    model = clone(forest).fit(counted.accelerate(frame), counted.accelerate(labels))
    assert (model.device_, counted.n_factorised) == ("cuda:0", 3)
    assert_same_carts(model, forest.fit(frame, y))
    with pytest.raises(ValueError, match="y contains NaN or a missing value, first at row 5"):
        forest.fit(frame, counted.accelerate(labels.mask(labels.index == 5)))
    mixed = pd.DataFrame({"code": ["a", 2, "b"]})  # which cuDF cannot hold
    assert learn_table(counted.accelerate(mixed))[0] == learn_table(mixed)[0]


@pytest.mark.parametrize("use", ["booster", "forest", "dataset", "eval_set", "cv", "predict", "shap", "xgboost"])
@pytest.mark.filterwarnings("ignore:eval_set holds only")
def test_only_dictionaries_are_downloaded(emulator, counted, use):
    """Beyond what the same work downloads for a CUDA array, nothing may grow with the rows."""

    def count_bytes(X, y, categorical):
        booster = plain_regressor(**QUICK, categorical_features=categorical)
        if use in ("predict", "shap"):
            booster.fit(X, y)
        emulator.counters.reset()
        counted.bytes_downloaded = counted.n_factorised = 0
        {
            "booster": lambda: booster.fit(X, y),
            "forest": lambda: gpuboost.RandomForestRegressor(**QUICK, categorical_features=categorical).fit(X, y),
            "dataset": lambda: gpuboost.Dataset(X, categorical_features=categorical),
            "eval_set": lambda: booster.set_params(early_stopping_rounds=2).fit(X, y, eval_set=[(X, y)]),
            "cv": lambda: gpuboost.cv(booster, X, y, cv=2),
            "predict": lambda: on_host(booster.predict(X)),
            "shap": lambda: on_host(booster.shap_values(X)),
            "xgboost": lambda: xgb.train({"max_depth": 3}, xgb.DMatrix(X, y), 3),
        }[use]()
        return emulator.counters.bytes_downloaded + counted.bytes_downloaded

    frame, y = make_shops(3000)
    frame = frame.drop(columns="since")
    as_array = count_bytes(emulator.to_device(learn_table(frame)[1]), y, [5, 6])
    as_frame = count_bytes(counted.from_pandas(frame), y, None)
    n_tables = 2 if use == "eval_set" else 1
    assert counted.n_factorised == 2 * n_tables
    # Prediction looks for new categories in every second row of "chain", and in at most 2,000 rows of a larger table.
    sampled_bytes = 8 * 1500 if use in ("predict", "shap") else 0
    assert as_frame - as_array - sampled_bytes < 200 * n_tables


def test_a_column_of_many_categories_comes_to_the_host_once(emulator, counted):
    n_rows, random = 4000, np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"shop {each}" for each in random.integers(0, 400, n_rows)]})
    gpuboost.Dataset(counted.from_pandas(frame))
    assert counted.bytes_downloaded < 20 * 400
    assert 8 * n_rows <= emulator.counters.bytes_downloaded < 10 * n_rows


def test_a_frame_moves_to_the_gpu_that_is_asked_for():
    frame, y = make_shops()
    with emulated_gpu(n_devices=2) as gpu, stand_in_cudf(lambda array: gpu.to_device(array, 1)) as cudf:
        X, estimator = cudf.from_pandas(frame), plain_regressor(**QUICK)
        at_home = clone(estimator).fit(X, y, eval_set=[(X, y)])
        moved = clone(estimator).set_params(device="cuda:0").fit(X, y, eval_set=[(X, y)])
    assert (at_home.device_, moved.device_) == ("cuda:1", "cuda:0")
    assert_same_model(moved, at_home)


@pytest.mark.parametrize("free_bytes", [0, 3000])
@pytest.mark.filterwarnings("ignore:gpuboost is using the CPU")
def test_a_full_gpu_loses_no_fit_and_no_prediction(emulator, counted, free_bytes):
    frame, y = make_shops()
    frame, weights = frame.iloc[:, :5], np.arange(N_ROWS) % 3
    estimator = plain_regressor(**QUICK, categorical_features=["floor"])
    X, expected = counted.from_pandas(frame), clone(estimator).fit(frame, y, weights)
    ballast = emulator.fill(left_bytes=free_bytes)
    model = estimator.fit(X, y, weights)
    assert model.device_ == "cpu"
    assert_same_bits(model.predict(X), expected.predict(frame))
    del ballast


def test_with_no_usable_gpu_each_column_is_downloaded_once(counted):
    frame, y = make_shops()
    X, weights = counted.from_pandas(frame), np.arange(N_ROWS) % 3
    with emulated_gpu(n_devices=0):
        model = plain_regressor(**QUICK).fit(X, y, weights)
    assert counted.bytes_downloaded == X.to_arrow(preserve_index=False).nbytes
    assert_same_model(model, plain_regressor(**QUICK).fit(frame, y, weights))


_UNDER_CUDF_PANDAS = """
import cudf.pandas
cudf.pandas.install()
import sys, pandas, gpuboost
from tests.data.tables.test_cudf_frames import QUICK, make_shops
frame, y = make_shops()
model = gpuboost.GradientBoostingClassifier(**QUICK).fit(frame, pandas.Series(y > 0).map({True: "yes", False: "no"}))
assert model.device_ == "cuda:0"
sys.stdout.write(model.predict_proba(frame).tobytes().hex())
"""


def test_the_real_cudf(gpu, request):
    """What the stand-in cannot show: cudf.pandas itself, and the calls that narwhals makes."""
    cudf = pytest.importorskip("cudf")
    if not request.config.getoption("--hardware"):
        pytest.skip("The real cuDF needs --hardware.")
    frame, y = make_shops()
    expected = gpuboost.GradientBoostingClassifier(**QUICK).fit(frame, np.where(y > 0, "yes", "no"))
    run = subprocess.run([sys.executable, "-c", _UNDER_CUDF_PANDAS], capture_output=True, text=True, check=False)
    assert run.stdout == expected.predict_proba(frame).tobytes().hex(), run.stderr
    tables = [xgb.DMatrix(each, y, missing=3) for each in (cudf.from_pandas(frame), frame)]
    assert_same_bits(*(xgb.train({"max_depth": 2}, table, 2).predict(table) for table in tables))


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_explanations_with_more_than_two_axes_come_to_the_host(cudf, method):
    frame = pd.DataFrame({"size": np.arange(60.0), "shop": list("abc") * 20})
    model = gpuboost.RandomForestClassifier(2, max_depth=2, device="cpu").fit(frame, np.arange(60) % 7 % 3)
    assert_same_bits(getattr(model, method)(cudf.from_pandas(frame)), getattr(model, method)(frame))
