"""A `DMatrix` keeps what it was given, marks missing values in any table, and checks sizes before it copies."""

import pickle
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import coo_matrix, csc_array, csr_array, csr_matrix

import gpuboost.xgboost as xgb
from tests.models import assert_same_bits
from tests.xgboost.scripts import AMOUNT, GRADE, WEIGHT, X, assert_near

NAMES = list("abcdef")
# Each makes a table that is a view of the array's memory.
VIEWS = {
    "numpy": lambda array: array,
    "masked": np.ma.masked_array,
    "pandas": lambda array: pd.DataFrame(array, columns=NAMES, copy=False),
    "pandas_with_default_labels": lambda array: pd.DataFrame(array, copy=False),
    "polars": lambda array: pytest.importorskip("polars").DataFrame(dict(zip(NAMES, array.T, strict=True))),
    "arrow": lambda array: pa.table(dict(zip(NAMES, array.T, strict=True))),
    "sparse": lambda array: csc_array((array.T.ravel(), np.tile(np.arange(len(X)), 6), np.arange(7) * len(X))),
}
MOSTLY_ZEROS = np.where(np.random.default_rng(1).random(X.shape) < 0.1, X - 2, 0)
SIGNS = np.sign(MOSTLY_ZEROS) @ np.arange(6.0) + 3 * (MOSTLY_ZEROS[:, 0] == 0) + AMOUNT / 10


def fit_and_predict(table, library=xgb, **params):
    return library.train({"max_depth": 3} | params, table, 3).predict(table)


@contextmanager
def allocating_under(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("missing", [None, 1.5, -1])
@pytest.mark.parametrize("kind", VIEWS)
def test_a_later_change_to_the_table_changes_nothing(kind, missing):
    array = np.array(X, order="F")
    table = xgb.DMatrix(VIEWS[kind](array), AMOUNT, missing=missing)
    assert_same_bits(array, X)
    array[:] = 0
    assert_same_bits(fit_and_predict(table), fit_and_predict(xgb.DMatrix(np.where(missing == X, np.nan, X), AMOUNT)))


def test_a_column_that_is_added_later_is_not_trained_on():
    frame = pd.DataFrame(X, columns=NAMES)
    table = xgb.QuantileDMatrix(frame, AMOUNT)
    frame["target"] = AMOUNT
    assert xgb.train({}, table, 1).num_features() == table.num_col() == 6


def test_a_table_on_a_gpu_is_copied_there(gpu):
    given = gpu.to_device(X[:200])
    table = xgb.DMatrix(given, AMOUNT[:200])
    assert table.data.__cuda_array_interface__["data"] != given.__cuda_array_interface__["data"]
    params = {"objective": "reg:absoluteerror"}
    boosters = (xgb.train(params, each, 2) for each in (table, xgb.DMatrix(X[:200], AMOUNT[:200])))
    assert_same_bits(*(each.inplace_predict(X[:200]) for each in boosters))


def test_a_later_change_to_any_other_argument_changes_nothing():
    fields = {"label": GRADE * 1.0, "weight": WEIGHT.copy(), "base_margin": AMOUNT / 9, "qid": np.arange(len(X)) // 20}
    names, types = NAMES.copy(), ["q"] * 6
    table = xgb.DMatrix(X, feature_names=names, feature_types=types, **fields)
    expected = fit_and_predict(table, objective="rank:ndcg")
    for array in (*fields.values(), table.get_label(), table.get_weight(), table.get_base_margin()):
        array[:] = 1
    names[0], types[0], table.feature_names[1], table.feature_types[1] = "z", "c", "y", "c"
    assert (table.feature_names, table.feature_types) == (NAMES, ["q"] * 6)
    assert_same_bits(fit_and_predict(table, objective="rank:ndcg"), expected)


def test_marking_a_sparse_matrix_with_repeated_entries_leaves_it_as_it_was():
    given = csr_array(([1, 2, -2, 3], [1, 0, 0, 1], [0, 3, 4]))
    assert_same_bits(xgb.DMatrix(given, missing=0).data.toarray(), np.array([[np.nan, 1], [np.nan, 3]]))
    assert (given.data.tolist(), given.indices.tolist()) == ([1, 2, -2, 3], [1, 0, 0, 1])


def test_an_empty_array_removes_a_field():
    table = xgb.DMatrix(X, AMOUNT, weight=WEIGHT, base_margin=AMOUNT)
    table.set_weight([])
    table.set_base_margin([])
    assert_same_bits(fit_and_predict(table), fit_and_predict(xgb.DMatrix(X, AMOUNT)))


def test_flat_margins_of_several_classes_follow_their_rows():
    part = xgb.DMatrix(X, GRADE, base_margin=X[:, :4].ravel()).slice([7, 2])
    assert_same_bits(part.get_base_margin(), X[[7, 2], :4].astype(np.float32))


@pytest.mark.parametrize("layout", [csr_matrix, csc_array, coo_matrix])
@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}], ids=["trees", "linear"])
def test_sparse_zeros_that_are_missing_give_the_model_of_dense_ones(params, layout, device):
    rows, stored = slice(600), layout(MOSTLY_ZEROS[:600] + (X[:600] == 1))
    stored.data[::9] = 0  # a zero that is stored is missing too
    results = []
    for data in (stored, stored.toarray()):
        table = pickle.loads(pickle.dumps(xgb.DMatrix(data, SIGNS[rows], missing=0)))
        part, log = table.slice(np.arange(500)), {}
        options = {"evals": [(table, "all")], "evals_result": log, "verbose_eval": False}
        first = xgb.train(params | {"device": device}, part, 2)
        booster = xgb.train({}, part, 1, xgb_model=first, **options)
        results.append([booster.predict(table), booster.inplace_predict(data, missing=0), np.array(log["all"]["rmse"])])
        results[-1] += [] if params else [booster.predict(table.slice([0, 1, 2]), pred_contribs=True)]
    for pair in zip(*results, strict=True):
        assert_same_bits(*pair)


def test_sparse_zeros_that_are_missing_give_the_model_of_xgboost():
    xgboost = pytest.importorskip("xgboost")
    ours, theirs = (each.DMatrix(csr_matrix(MOSTLY_ZEROS), SIGNS, missing=0) for each in (xgb, xgboost))
    assert_near(fit_and_predict(ours), fit_and_predict(theirs, xgboost))
    booster = xgb.train({}, ours, 3)
    assert_near(xgboost.Booster(model_file=booster.save_raw()).predict(theirs), booster.predict(ours))


def test_a_sparse_matrix_whose_zeros_are_missing_is_never_dense():
    rng = np.random.default_rng(0)
    n_rows, n_columns = 100_000, 5000
    data = csr_array((rng.integers(1, 4, n_rows), rng.integers(0, n_columns, n_rows), np.arange(n_rows + 1)))
    fit_and_predict(xgb.DMatrix(X, AMOUNT))  # loads the compiled code
    with allocating_under(n_rows * n_columns / 8):
        fit_and_predict(xgb.DMatrix(data, rng.normal(size=n_rows), missing=0), nthread=1)


def huge(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xgb.DMatrix(huge(2**31, 2)), "MAX_ROWS"),
        (lambda: xgb.DMatrix(huge(2**20, 2**20 + 1), missing=1), "MAX_COLUMNS"),
        (lambda: xgb.DMatrix(coo_matrix((2**40, 2)), missing=0), "MAX_ROWS"),
        (lambda: xgb.DMatrix(X, huge(len(X), 10**6)), "MAX_OUTPUTS"),
        (lambda: xgb.DMatrix(X, base_margin=huge(len(X) * 10**6)), "MAX_OUTPUTS"),
        (lambda: xgb.DMatrix(X, huge(10**11 + 1)), "label has shape"),
        (lambda: xgb.DMatrix(X, weight=huge(10**11)), "weight has shape"),
        (lambda: xgb.DMatrix(X, qid=huge(10**11)), "qid has shape"),
        (lambda: xgb.DMatrix(X, group=[10**12]), "group adds up"),
        (lambda: xgb.train({"objective": "multi:softprob", "num_class": 10**13}, xgb.DMatrix(X, GRADE)), "MAX_CLASSES"),
        (lambda: xgb.train({"objective": "multi:softprob"}, xgb.DMatrix(X, GRADE * 10**12)), "give num_class"),
        (lambda: xgb.XGBClassifier(num_class=10**13).fit(X, GRADE), "MAX_CLASSES"),
        (lambda: xgb.cv({}, xgb.DMatrix(X, AMOUNT), nfold=10**12), "nfold"),
    ],
)
def test_a_size_past_a_limit_is_refused_before_it_is_allocated(call, message):
    with allocating_under(10**7), pytest.raises(ValueError, match=message):
        call()
