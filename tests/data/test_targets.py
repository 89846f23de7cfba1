import math

import narwhals
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning

from gpuboost.data.targets import read_class_column, read_numeric_target, read_weights
from gpuboost.limits import MAX_CLASSES

HOLDERS = {
    "list": list,
    "object array": lambda values: np.array(values, dtype=object),
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "pandas nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas array": pd.array,
    "pandas index": pd.Index,
    "pandas categories": lambda values: pd.Series(values, dtype="category"),
    "narwhals": lambda values: narwhals.from_native(pd.Series(values), series_only=True),
    "polars": lambda values: pytest.importorskip("polars").Series(values),
    "arrow": lambda values: pytest.importorskip("pyarrow").array(values),
    "arrow dictionary": lambda values: pytest.importorskip("pyarrow").array(values).dictionary_encode(),
}


@pytest.fixture(params=HOLDERS)
def hold(request):
    return HOLDERS[request.param]


@pytest.mark.parametrize("values", [[1.5, -1e20, 1e-12], [3, 1, 2], [True, False, True]])
def test_numeric_targets(hold, values):
    target = read_numeric_target(hold(values), 3)
    assert target.dtype == np.float64
    assert target.tolist() == values


@pytest.mark.parametrize("read", [read_numeric_target, read_weights])
def test_the_result_is_a_new_contiguous_array(read):
    given = np.array([2.0, 3.0])
    assert not np.shares_memory(read(given, 2), given)
    assert read(given[::-1], 2).flags.c_contiguous


@pytest.mark.parametrize(
    ("read", "argument"), [(read_numeric_target, "y"), (read_class_column, "y"), (read_weights, "sample_weight")]
)
def test_bad_values_are_refused_with_their_argument_and_row(hold, read, argument):
    with pytest.raises(ValueError, match=f"{argument} contains NaN or a missing value, first at row 1"):
        read(hold([1, None, None]), 3)
    with pytest.raises(ValueError, match=f"{argument} contains infinity, first at row 2"):
        read(hold([1.0, 2.0, math.inf]), 3)
    with pytest.raises(ValueError, match=f"X has 3 rows, {argument} has 2"):
        read(hold([1, 2]), 3)


@pytest.mark.parametrize("read", [read_numeric_target, read_class_column])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        (np.ones((2, 2, 2)), r"y should be a 1d array .* shape \(2, 2, 2\)"),
        ("price", "y should be a 1d array .* is a str"),
        (np.array([1j, 2j]), "Complex data not supported: y"),
        ([{}, {}], "y holds a value of type dict"),
        (np.ma.masked_array([1, 2], mask=[False, True]), "missing value, first at row 1"),
    ],
)
def test_what_is_no_target_is_refused(read, y, message):
    with pytest.raises(ValueError, match=message):
        read(y, 2)


def test_text_and_dates_are_no_numeric_target():
    with pytest.raises(ValueError, match=r"y must hold numbers.*'n/a' at row 1"):
        read_numeric_target([1.5, "n/a", "?"], 3)
    with pytest.raises(ValueError, match="y must hold numbers, but holds dates"):
        read_numeric_target(np.array(["2024-01-01"], dtype="M8[D]"), 1)


@pytest.mark.parametrize("y", [np.array([[4], [2]]), [[4], [2]], pd.DataFrame({"target": [4, 2]})])
def test_a_column_vector_warns(y):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed when a 1d array was expected"):
        assert read_numeric_target(y, 2).tolist() == [4, 2]
    with pytest.warns(DataConversionWarning):
        assert read_class_column(y, 2)[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("low", "high"), [("no", "yes"), (False, True), (-1, 7), (5, 6), (2**62, 2**62 + 1), (0, 10**12)]
)
def test_labels_are_sorted_and_keep_their_type(hold, low, high):
    classes, codes = read_class_column(hold([high, low, high]), 3)
    assert classes.tolist() == [low, high]
    assert type(classes.tolist()[0]) is type(low)
    assert codes.dtype == np.int32
    assert codes.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "y",
    [
        np.array([127, -128, 127], dtype=np.int8),
        np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], dtype=np.uint64),
        np.array([3, -1, 3], dtype=np.float32),
        np.array([1e300, 0, 1e300]),
        np.array(["b", "a", "b"]),
        np.array([b"b", b"a", b"b"]),
        np.array(["2024", "1960", "2024"], dtype="M8[Y]"),
    ],
)
def test_classes_have_the_dtype_of_an_array(y):
    classes, codes = read_class_column(y, 3)
    assert classes.dtype == y.dtype
    assert_array_equal(classes, y[[1, 0]])
    assert codes.tolist() == [1, 0, 1]


def test_the_declared_categories_do_not_matter():
    classes, codes = read_class_column(pd.Series(pd.Categorical(["b", "a"], ["unused", "b", "a"])), 2)
    assert (classes.tolist(), codes.tolist()) == (["a", "b"], [1, 0])


@pytest.mark.parametrize("labels", [["c", "a", "b", "c"], [9, 1, 5, 9]])
def test_only_kept_rows_make_classes(hold, labels):
    classes, codes = read_class_column(hold(labels), 4, np.array([0, 2, 3]))
    assert (classes.tolist(), codes.tolist()) == ([labels[2], labels[0]], [1, 0, 1])
    classes, codes = read_class_column(hold(labels), 4, np.array([0, 3]))
    assert (classes.tolist(), codes.tolist()) == ([labels[0]], [0, 0])


def test_missing_and_mixed_words_are_refused():
    with pytest.raises(ValueError, match="missing value, first at row 1"):
        read_class_column(["a", math.nan], 2)
    with pytest.raises(ValueError, match="y mixes text and numbers"):
        read_class_column(["a", 1], 2)


def test_fractions_are_refused_with_the_callers_row():
    with pytest.raises(ValueError, match=r"Unknown label type: continuous\. y is 2\.5 at row 2"):
        read_class_column([0.5, 1.0, 2.5], 3, np.array([1, 2]))


def test_whole_prices_are_refused_unless_marked_as_classes():
    prices = np.arange(500) * 100
    with pytest.raises(ValueError, match=r"continuous. y has 500 distinct numbers"):
        read_class_column(prices, 500)
    assert_array_equal(read_class_column(pd.Series(prices, dtype="category"), 500)[0], prices)


def test_known_classes_may_each_occur_once():
    known = np.arange(500)
    assert_array_equal(read_class_column(known[::-1], 500, known=known)[1], known[::-1])


def test_the_limit_on_classes():
    assert len(read_class_column(np.arange(MAX_CLASSES).repeat(2), 2 * MAX_CLASSES)[0]) == MAX_CLASSES
    for labels in np.arange(MAX_CLASSES + 1), np.arange(MAX_CLASSES + 1).astype(str):
        with pytest.raises(ValueError, match="y has 10,001 classes, more than the limit MAX_CLASSES"):
            read_class_column(labels, MAX_CLASSES + 1)


@pytest.mark.parametrize("weights", [None, 1, 0.25, np.array(1.0), [1, 1, 1], [1 / 3] * 3, [5e-324] * 3, [True] * 3])
def test_equal_weights_of_one_or_less_are_no_weights(weights):
    assert read_weights(weights, 3) is None


@pytest.mark.parametrize("weights", [[2, 3, 1], [0, 0, 1], [0.5, 1.5, 1], [0.1, 1.9, 0], [1e70, 1e70, 1e-300]])
def test_weights_of_mean_one_or_more_are_kept(weights):
    assert read_weights(weights, 3).tolist() == weights


def test_weights_whose_sum_would_overflow_are_scaled_down_exactly_and_stay_positive():
    weights = read_weights([1e308, 3e300, 1e-300], 3)
    assert weights[:2].tolist() == [1e308 * 2.0**-768, 3e300 * 2.0**-768] and weights[2] > 0


def test_a_scalar_weight_applies_to_every_row():
    assert read_weights(2, 3).tolist() == [2, 2, 2]


@pytest.mark.parametrize("scale", [2.0**-2, 2.0**-1070])
def test_small_weights_are_raised_to_a_mean_of_one_over_positive_rows(scale):
    given = np.array([1, 0, 3]) * scale
    assert read_weights(given, 3).tolist() == [0.5, 0, 1.5]
    assert given.tolist() == [scale, 0, 3 * scale]


def test_rescaling_does_not_depend_on_the_order_of_rows():
    generator = np.random.default_rng(0)
    given = generator.lognormal(-20, 4, 10_000)
    weights = read_weights(given, len(given))
    assert_allclose(weights, given / (math.fsum(given) / len(given)), rtol=1e-14)
    for _ in range(5):
        order = generator.permutation(len(given))
        assert_array_equal(read_weights(given[order], len(given)), weights[order])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], "sample_weight must not be negative, but is -2.0 at row 1"),
        (-1, "sample_weight must not be negative"),
        (math.nan, "sample_weight contains NaN"),
        ([0, 0], "sample_weight is zero for every row"),
        (np.ones((2, 2)), "sample_weight should be a 1d array"),
        (np.ones((2, 1)), "sample_weight should be a 1d array"),
        ("balanced", "sample_weight should be a 1d array"),
        (["a", "b"], "sample_weight must hold numbers"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2)
