"""A row, a few rows or none, in the forms in which a service holds them."""

import datetime
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import gpuboost
from tests.fitted import KINDS, fit, outputs
from tests.models import assert_same_bits, signal_table

polars = pytest.importorskip("polars")

FORMS = {
    "pandas": lambda rows: rows,
    "categories": lambda rows: rows.astype({"town": "category"}),
    "nullable": lambda rows: rows.convert_dtypes(),
    "reordered": lambda rows: rows.iloc[:, ::-1].assign(extra=[[1]] * len(rows)),
    "polars": polars.from_pandas,
    "dicts": lambda rows: rows.to_dict("records"),
    "mappings": lambda rows: tuple(map(MappingProxyType, rows.iloc[:, ::-1].to_dict("records"))),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.filterwarnings("ignore:.*never out of bag")
def test_few_rows_in_any_form_get_the_bits_that_they_get_among_many(name):
    model, X, _ = fit(name)
    expected = outputs(model, X)
    for convert in FORMS.values():
        for rows in (slice(0, 1), slice(3, 4), slice(7, 11), slice(20, 36), slice(40, 80)):
            assert_same_bits(outputs(model, convert(X.iloc[rows])), expected[rows])
    for row in range(12):
        assert_same_bits(outputs(model, X.iloc[row]), expected[row : row + 1])
        assert_same_bits(outputs(model, X.iloc[row].to_dict()), expected[row : row + 1])


def test_a_lone_row_walks_as_a_block_does():
    X, y = signal_table(600, 5, missing=0.1)
    X[:, 0] = np.round(X[:, 0] * 3)
    model = gpuboost.GradientBoostingClassifier(n_estimators=13, max_leaves=20, categorical_features=[0])
    expected = model.fit(X, np.digitize(y, [-1, 0, 1])).predict_proba(X)
    for table in (X, np.asfortranarray(X)):
        assert_same_bits(np.vstack([model.predict_proba(table[row : row + 3]) for row in range(0, 600, 3)]), expected)
    assert_same_bits(list(model.staged_predict_proba(X[:1]))[-1], expected[:1])


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ([1.5, 2.5], Decimal("2.5")),
        ([1, 2], np.uint8(2)),
        ([False, True], np.True_),
        ([2**60, 2**60 + 1], 2**60 + 1),
        (["a", "b"], np.str_("b")),
        (["a", "b"], " B"),
        (["a", 7], 7.0),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), datetime.date(2024, 1, 2)),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), "2024-01-02T00:00:00"),
        (pd.to_datetime(["2024-01-01", "2024-01-02"], utc=True), "2024-01-02T00:00:00Z"),
        (pd.to_datetime([1, 2], unit="ns"), pd.Timestamp(2)),
    ],
)
def test_any_value_that_a_column_may_hold_is_read_from_one_row(column, value):
    X = pd.DataFrame({"x": column, "other": 0.5})
    model = gpuboost.DecisionTreeRegressor().fit(X, [10, 20])
    for row in ({"x": value, "other": 0.5}, X[1:], X.iloc[[1]].astype(object).iloc[0]):
        assert_same_bits(model.encode(row), model.encode(pd.concat([X] * 9))[1:2])


def test_mistakes_in_a_row_are_named():
    model, X, _ = fit("regressor")
    row = X.iloc[1].to_dict()
    with pytest.raises(ValueError, match="lacks columns that the model was fitted with: 'count'"):
        model.predict({name: value for name, value in row.items() if name != "count"})
    with pytest.raises(ValueError, match="Row 1 of X lacks 'count'"):
        model.predict([row, {name: value for name, value in row.items() if name != "count"}])
    with pytest.raises(ValueError, match="'count' of X holds text, such as 'three'"):
        model.predict(row | {"count": "three"})
    with pytest.raises(ValueError, match="'town' of X holds numbers"):
        model.predict(row | {"town": 3})
    with pytest.raises(TypeError, match="'count' of X holds a value of type list"):
        model.predict(row | {"count": [1, 2]})
    with pytest.raises(TypeError, match="fitted on columns with no names"):
        gpuboost.DecisionTreeRegressor().fit([[1], [2]], [1, 2]).predict({"x": 1})
    with pytest.raises(ValueError, match="must be a 2D table"):
        model.predict(X["count"])


def test_a_list_of_dicts_can_be_fitted():
    model, X, y = fit("regressor")
    assert_same_bits(model.predict(X), model.fit(X.to_dict("records"), y).predict(X))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.filterwarnings("ignore:.*never out of bag")
def test_no_rows_give_no_rows(name):
    model, X, _ = fit(name)
    methods = ["predict", "predict_proba", "decision_function", "encode"] + ["shap_values", "apply"] * (
        name != "linear"
    )
    for method in (getattr(model, each) for each in methods if hasattr(model, each)):
        for empty in ([], X[:0], polars.from_pandas(X[:0]), pd.DataFrame(), np.empty((0, 5))):
            assert_same_bits(method(empty), method(X)[:0])
    with pytest.raises(ValueError, match="lacks columns"):
        model.predict(X.iloc[:0, 1:])


def test_no_rows_of_any_kind_give_no_rows_but_cannot_be_fitted(gpu):
    X, y = signal_table(50, 3)
    model = gpuboost.GradientBoostingClassifier(n_estimators=2).fit(X, y > 0)
    for empty in (csr_array(X[:0]), gpu.to_device(X[:0])):
        assert model.predict(empty, base_margin=[]).shape == (0,) and model.predict_proba(empty).shape == (0, 2)
        assert model.shap_values(empty).shape == (0, 3) and len(list(model.staged_predict(empty))) == 2
    assert gpuboost.BaggingClassifier().fit(X, y > 0).predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(X[:0], y[:0])


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
@pytest.mark.parametrize("fitted_as", [np.float32, np.float64])
def test_a_category_with_a_fraction_is_found_in_either_precision(booster, fitted_as):
    sizes = np.tile([1.2, 1.6, 2.0], 40)
    model = gpuboost.GradientBoostingRegressor(booster=booster, n_estimators=9, categorical_features=["engine"])
    X = pd.DataFrame({"engine": sizes.astype(fitted_as)})
    expected = model.fit(X, np.tile([0, 9, 5], 40)).predict(X)
    assert len(set(expected)) == 3
    for table in (pd.DataFrame({"engine": sizes}), pd.DataFrame({"engine": sizes}, dtype=np.float32)):
        for form in (table, table[:3], table[:3].to_dict("records"), polars.from_pandas(table), csr_array(table)):
            predicted = model.predict(form)
            assert_same_bits(predicted, expected[: len(predicted)])


def test_a_number_among_text_fares_alike_alone_and_in_a_batch():
    def fit_on(names):
        return gpuboost.DecisionTreeRegressor().fit(pd.DataFrame({"code": names}), [0, 1, 5])

    model, rows = fit_on(["707", "x", None]), [{"code": 999}, {"code": 707}, {"code": "x"}]
    assert [model.predict(row)[0] for row in rows] == model.predict(rows).tolist() == [5, 0, 1]
    for table in (rows[0], rows):
        with pytest.raises(ValueError, match=r"'code' of X holds (numbers|both .* '999'), but held text"):
            fit_on(["w", "x", None]).predict(table)


@pytest.mark.parametrize("n_rows", [1, 40])
def test_a_row_that_is_no_dict_is_named(n_rows):
    model, X, _ = fit("regressor")
    with pytest.raises(TypeError, match=f"Row {n_rows} of X is a NoneType"):
        model.predict([*X[:n_rows].to_dict("records"), None])


@pytest.mark.parametrize("name", ["regressor", "linear", "forest"])
@pytest.mark.filterwarnings("error", "ignore:.*never out of bag")
def test_a_complete_column_that_arrives_empty_warns(name):
    model, X, y = fit(name)
    for column in ("count", "shop", "when"):
        with pytest.warns(UserWarning, match=f"'{column}' of X is missing in every row, but had no gaps"):
            model.predict(X.assign(**{column: None}))
    model.predict(X[:20].assign(count=None))
    model.predict(X.assign(town=None))  # it had gaps
    numbers = X[["count"]].to_numpy(float)
    with pytest.warns(UserWarning, match="Column 0 of X is missing in every row"):
        model.fit(numbers, y).predict(numbers * np.nan)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("error")
def test_a_fit_with_margins_warns_of_their_absence_unless_they_are_zero(n_classes):
    X, _ = signal_table(200, 2)
    margins = np.tile(X[:, :1], n_classes if n_classes > 2 else 1)
    model = gpuboost.GradientBoostingClassifier(n_estimators=3).fit(X, np.arange(200) % n_classes, base_margin=margins)
    for table in (X, X[:1]):
        with pytest.warns(UserWarning, match="fitted with base_margin, but is given none"):
            rates = model.predict_proba(table)
        assert_same_bits(model.predict_proba(table, base_margin=0), rates)
    assert_same_bits(model.predict_raw(X, base_margin=2), model.predict_raw(X, base_margin=margins * 0 + 2))
