import dataclasses
import json
import pickle
import subprocess
import sys
import warnings
from types import SimpleNamespace

import narwhals
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuboost.data.schema import ColumnSchema
from gpuboost.data.tables.learning import ColumnOptions, learn_table
from gpuboost.data.tables.placement import device_of, is_on_gpu
from gpuboost.data.tables.reading import count_rows, read_table
from gpuboost.limits import MAX_COLUMNS, MAX_ROWS

NAN = np.nan
PEOPLE = {"height": [1.6, None, 1.8], "colour": ["red", "blue", None], "member": [True, False, True]}
PEOPLE_MATRIX = [[1.6, 1, 1], [NAN, 0, 0], [1.8, NAN, 1]]

FRAMES = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas object": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas arrow": lambda columns: pytest.importorskip("pyarrow").table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(columns),
    "arrow": lambda columns: pytest.importorskip("pyarrow").table(columns),
    "arrow batch": lambda columns: pytest.importorskip("pyarrow").record_batch(columns),
    "narwhals": lambda columns: narwhals.from_native(pd.DataFrame(columns)),
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


class HostTensor:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def interface_array(shape, typestr="<f4"):
    return SimpleNamespace(__cuda_array_interface__={"shape": shape, "typestr": typestr})


def device_tensor(shape, dtype="torch.float32", device=(2, 1)):
    return SimpleNamespace(shape=shape, dtype=dtype, __dlpack_device__=lambda: device)


def test_every_library_gives_the_same_schema_and_matrix(frame):
    schema, matrix = learn_table(frame(PEOPLE))
    assert schema.names == ("height", "colour", "member")
    assert schema.columns == (
        ColumnSchema("number"),
        ColumnSchema("text", True, ("blue", "red")),
        ColumnSchema("number"),
    )
    assert_array_equal(schema.is_categorical, [False, True, False])
    assert_array_equal(matrix, PEOPLE_MATRIX)
    assert matrix.flags.f_contiguous
    assert count_rows(frame(PEOPLE)) == 3


def test_lists_and_object_arrays_keep_numbers_beside_strings():
    rows = [[1.6, "red", True], [NAN, "blue", False], [1.8, None, True]]
    for table in rows, tuple(map(tuple, rows)), np.array(rows, dtype=object):
        schema, matrix = learn_table(table)
        assert schema.names is None
        assert_array_equal(matrix, PEOPLE_MATRIX)


def test_a_structured_array_has_names():
    schema, matrix = learn_table(np.array([(2.5, "b"), (1.0, "a")], dtype=[("size", ">f8"), ("grade", "U1")]))
    assert schema.names == ("size", "grade")
    assert_array_equal(matrix, [[2.5, 1], [1, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype):
    array = np.arange(24, dtype=dtype).reshape(4, 6)
    array.flags.writeable = False
    for view in array, array.T, array[::-1, ::2]:
        schema, matrix = learn_table(view)
        assert matrix is view
        assert read_table(view, schema) is view


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array.astype(">f8"),
        lambda array: array.astype(">i4"),
        lambda array: array.astype(np.float16),
        lambda array: array.astype(np.longdouble),
        lambda array: array.astype(np.uint8),
        lambda array: np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape),
        np.matrix,
        np.ma.masked_array,
        memoryview,
        HostTensor,
        list,
    ],
)
def test_other_arrays_become_native_aligned_floats(convert):
    array = np.arange(6.0).reshape(3, 2)
    schema, learned = learn_table(convert(array))
    for matrix in learned, read_table(convert(array), schema):
        assert type(matrix) is np.ndarray
        assert matrix.dtype in (np.float32, np.float64)
        assert matrix.flags.aligned
        assert_array_equal(matrix, array)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, object])
def test_masked_values_are_missing(dtype):
    array = np.ma.masked_array(np.array([[1, 2], [3, 4]], dtype=dtype), mask=[[False, True], [True, True]])
    schema, matrix = learn_table(array)
    assert_array_equal(matrix, [[1, NAN], [NAN, NAN]])
    assert_array_equal(read_table(array, schema), matrix)


@pytest.mark.parametrize(("value", "dtype"), [(2**24 - 1, np.float32), (2**24 + 1, np.float64), (0.1, np.float64)])
def test_float32_is_used_only_where_exact(value, dtype):
    for table in np.array([[value], [-value]]), pd.DataFrame({"x": [value, -value], "text": ["a", "b"]}):
        matrix = learn_table(table)[1]
        assert matrix.dtype == dtype
        assert matrix[:, 0].tolist() == [value, -value]


def test_prediction_widens_the_matrix_when_its_values_need_it():
    schema, matrix = learn_table(pd.DataFrame({"x": [1, 2], "text": ["a", "b"]}))
    assert matrix.dtype == np.float32
    assert read_table(pd.DataFrame({"x": [0.1], "text": ["b"]}), schema).tolist() == [[0.1, 1]]


def test_infinities_and_extreme_values_are_kept():
    values = [-np.inf, 5e-324, 1.7e308, np.inf]
    assert learn_table(pd.DataFrame({"x": values, "text": list("abcd")}))[1][:, 0].tolist() == values


def test_kept_rows_give_the_same_result_as_a_table_without_the_others(frame):
    table = frame({"text": ["b", "a", "c", "b"], "rare": [None, "x", None, None], "id": [2**60, 0, 2**60 + 1, 2**60]})
    schema, matrix = learn_table(table, kept_rows=np.array([0, 2, 3]))
    assert schema.columns == (
        ColumnSchema("text", True, ("b", "c")),
        ColumnSchema("empty"),
        ColumnSchema("number", origin=2**60),
    )
    assert_array_equal(matrix, [[0, NAN, 0], [1, NAN, 1], [0, NAN, 0]])


def test_a_dropped_row_cannot_change_the_kind_of_a_column():
    schema, matrix = learn_table([[1.5], ["junk"], [2.5]], kept_rows=np.array([0, 2]))
    assert schema.columns == (ColumnSchema("number"),)
    assert_array_equal(matrix, [[1.5], [2.5]])


@pytest.mark.parametrize("values", [[7, 3, None, 7], [0.5, 1.5, None, 0.5], [True, False, None, True], list("abca")])
def test_an_arrow_dictionary_stays_categorical_when_rows_are_left_out(values):
    pyarrow = pytest.importorskip("pyarrow")
    rows = np.array([1, 2, 3])
    schema, matrix = learn_table(pyarrow.table({"code": pyarrow.array(values).dictionary_encode()}), kept_rows=rows)
    expected = learn_table(pyarrow.table({"code": pyarrow.array(values[1:]).dictionary_encode()}))
    assert schema == expected[0] and schema.columns[0].is_categorical
    assert_array_equal(matrix, expected[1])


@pytest.mark.parametrize("other", [1.0, 1, "text"])
@pytest.mark.parametrize("n_rows", [2, 400])
def test_a_column_that_was_empty_keeps_its_numbers_whatever_the_other_columns_are(frame, other, n_rows):
    late = [0.1, NAN] * (n_rows // 2)
    schema, _ = learn_table(frame({"other": [other] * 2, "late": [NAN] * 2}))
    assert_array_equal(read_table(frame({"other": [other] * n_rows, "late": late}), schema)[:, 1], late)


def test_kept_rows_select_from_an_array():
    assert_array_equal(learn_table(np.eye(3), kept_rows=np.array([0, 2]))[1], [[1, 0, 0], [0, 0, 1]])


def test_columns_are_aligned_by_name_and_further_ones_ignored(frame):
    schema, _ = learn_table(pd.DataFrame(PEOPLE))
    later = frame({"member": [False], "note": ["unused"], "colour": ["red"], "height": [2.0]})
    assert_array_equal(read_table(later, schema), [[2, 1, 0]])


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0, 1, 2], [2, 0, 1], [2019, "total", ("a", 1)]])
def test_a_frame_of_floats_is_aligned_whatever_its_labels(labels):
    table = pd.DataFrame([[1.0, 2.0, 3.0]], columns=labels)
    schema, _ = learn_table(table)
    for order in [0, 1, 2], [2, 1, 0], [1, 2, 0]:
        assert_array_equal(read_table(table.iloc[:, order], schema), [[1, 2, 3]])


def test_tables_without_names_are_read_by_position():
    schema, _ = learn_table(pd.DataFrame(PEOPLE))
    for table in [[2.0, "red", False]], pd.DataFrame([[2.0, "red", False]]):
        assert_array_equal(read_table(table, schema), [[2, 1, 0]])
    assert_array_equal(read_table(pd.DataFrame({"b": [1], "a": [2]}), learn_table(np.eye(2))[0]), [[1, 2]])


def test_names_are_kept_exactly(frame):
    names = ("a[0]<b", " padded ", "", "^x.*$", "*", "名前\n")
    for values in [1, 2], ["a", "b"]:
        for kept_rows in None, np.array([1]):
            assert learn_table(frame(dict.fromkeys(names, values)), kept_rows=kept_rows)[0].names == names


def test_an_absent_column_is_named(frame):
    schema, _ = learn_table(frame(PEOPLE))
    with pytest.raises(ValueError, match=r"lacks columns .* 'colour'"):
        read_table(frame({"height": [1.0], "color": ["red"], "member": [True]}), schema)


def test_a_changed_kind_is_named(frame):
    schema, _ = learn_table(frame(PEOPLE))
    with pytest.raises(ValueError, match="'colour' of X holds numbers, but held text"):
        read_table(frame({**PEOPLE, "colour": [0, 1, 0]}), schema)
    with pytest.raises(ValueError, match="'height' of X holds text, such as 'tall', but held numbers"):
        read_table(frame({**PEOPLE, "height": ["tall"] * 3}), schema)


def test_floats_are_not_taken_for_the_codes_of_categories():
    with pytest.raises(ValueError, match="'colour' of X holds numbers"):
        read_table(np.zeros((1, 3)), learn_table(pd.DataFrame(PEOPLE))[0])


def test_a_column_of_missing_values_conflicts_with_no_kind(frame):
    blank = frame({"height": [None], "colour": [NAN], "member": [None]})
    assert_array_equal(read_table(blank, learn_table(frame(PEOPLE))[0]), [[NAN] * 3])
    assert_array_equal(read_table(frame(PEOPLE), learn_table(blank)[0]), [[1.6, NAN, 1], [NAN, NAN, 0], [1.8, NAN, 1]])


def test_only_columns_missing_to_the_last_row_are_empty():
    array = np.full((10_000, 3), NAN)
    array[0, 0] = array[-1, 1] = 1
    assert [column.kind for column in learn_table(array)[0].columns] == ["number", "number", "empty"]


def test_duplicate_names_are_refused():
    table = pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"])
    with pytest.raises(ValueError, match="duplicate column names: 'a'"):
        learn_table(table)
    with pytest.raises(ValueError, match="duplicate column names: 'a'"):
        read_table(table, learn_table(table.iloc[:, :2])[0])


@pytest.mark.parametrize("choice", [["zone"], [1], np.array([1]), [False, True, False], pd.Index(["zone", "text"])])
def test_categorical_features_add_columns_which_keep_their_numbers(choice):
    schema, matrix = learn_table(
        pd.DataFrame({"x": [1, 2], "zone": [70, -3], "text": ["b", "a"]}), ColumnOptions(choice)
    )
    assert_array_equal(schema.is_categorical, [False, True, True])
    assert_array_equal(matrix, [[1, 70, 1], [2, -3, 0]])


@pytest.mark.parametrize("choice", ["a", 0, ["c"], [2], [-1], [0.0], [True], [True, 0]])
def test_bad_categorical_features_are_refused(choice):
    with pytest.raises(ValueError, match="categorical_features"):
        learn_table(pd.DataFrame({"a": [1], "b": [2]}), ColumnOptions(choice))


def test_text_that_is_meant_as_categories_does_not_warn():
    table = pd.DataFrame({"zip": ["01", "02"], "code": pd.Categorical(["1", "2"]), "flight": ["UA1", "7"]})
    with warnings.catch_warnings(action="error"):
        assert learn_table(table, ColumnOptions(["zip"]))[0].is_categorical.all()


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (np.empty((12, 0)), ValueError, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required"),
        (np.ones(3), ValueError, "Reshape your data"),
        ([1, 2], ValueError, "Reshape your data"),
        (pd.Series(["a"]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, r"shape \(2, 2, 2\)"),
        (np.broadcast_to(0.0, (MAX_ROWS + 1, 1)), ValueError, "MAX_ROWS"),
        (np.broadcast_to(0.0, (1, MAX_COLUMNS + 1)), ValueError, "MAX_COLUMNS"),
        (None, TypeError, "is a NoneType"),
        ("data.csv", TypeError, "is a str"),
        (interface_array((3,)), ValueError, "Reshape your data"),
        (interface_array((3, 1), "<c8"), ValueError, "Complex data not supported"),
        (interface_array((3, 1), ">f4"), TypeError, "real numbers"),
    ],
)
def test_what_is_no_table_is_refused_everywhere(table, error, message):
    schema, _ = learn_table(np.ones((1, 1)))
    for call in count_rows, learn_table, lambda table: read_table(table, schema):
        with pytest.raises(error, match=message):
            call(table)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (np.empty((0, 3)), ValueError, r"0 sample\(s\)"),
        (pd.DataFrame({"a": []}), ValueError, r"0 sample\(s\)"),
        ([], ValueError, "Reshape your data"),
        (scipy.sparse.csr_array((0, 2)), ValueError, "0 sample"),
        (device_tensor((0, 1)), ValueError, r"0 sample\(s\)"),
        ({"a": [1]}, TypeError, "is a dict"),
    ],
)
def test_what_can_only_be_predicted_is_refused_in_a_fit(table, error, message):
    for call in count_rows, learn_table:
        with pytest.raises(error, match=message):
            call(table)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (np.ones((2, 2), dtype=complex), ValueError, "Complex data not supported"),
        ([[1, 2j]], ValueError, "Complex data not supported: Column 1"),
        ([[1, 2], [3]], ValueError, "Row 1 of X has 1 values, but row 0 has 2"),
        ([[10**400]], ValueError, "too large"),
        (pd.DataFrame({"a": [1, {"b": 2}]}), TypeError, "'a' .* dict.* argument must be .* string.* number"),
        (pd.DataFrame({"a": [object()]}), TypeError, "'a' .* type object"),
        (pd.DataFrame({"a": [pd.Timestamp(0), "soon"]}), ValueError, "'a' of X mixes .*'soon'"),
    ],
)
def test_values_that_cannot_be_read_are_refused(table, error, message):
    with pytest.raises(error, match=message):
        learn_table(table)


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="Collect"):
        learn_table(pytest.importorskip("polars").LazyFrame(PEOPLE))


@pytest.mark.parametrize("table", [np.ones((2, 1)), [[1]], pd.DataFrame({"a": [1]}), interface_array((2, 1))])
def test_the_wrong_number_of_columns_is_refused(table):
    with pytest.raises(ValueError, match=r"X has 1 features, but \w+ is expecting 2 features as input"):
        read_table(table, learn_table(np.eye(2))[0])


@pytest.mark.parametrize("array", [interface_array((5, 2)), interface_array((5, 2), "|b1"), device_tensor((5, 2))])
def test_a_device_array_comes_back_untouched(array):
    schema, matrix = learn_table(array, ColumnOptions([1]), kept_rows=np.array([0]))
    for found in matrix, read_table(array, schema):
        assert found.shape == (5, 2)
        if hasattr(array, "shape"):
            assert found is array
        else:
            assert found.__cuda_array_interface__ is array.__cuda_array_interface__
    assert count_rows(array) == 5
    assert_array_equal(schema.is_categorical, [False, True])


def test_a_device_array_cannot_stand_for_text():
    with pytest.raises(ValueError, match=r"'colour' .* GPU array"):
        read_table(interface_array((5, 3)), learn_table(pd.DataFrame(PEOPLE))[0])


def test_device_of():
    assert is_on_gpu(interface_array((1, 1)))
    assert device_of(device_tensor((1, 1), device=(2, 3))) == 3
    assert device_of(device_tensor((1, 1), device=(13, 1))) == 1
    for host in np.eye(2), [[1]], pd.DataFrame(PEOPLE), None, device_tensor((1, 1), device=(3, 0)):
        assert device_of(host) is None


def test_an_arrow_array_of_text_is_on_the_host():
    assert device_of(pytest.importorskip("pyarrow").array(["a", None])) is None


def test_a_schema_is_plain_data_that_use_does_not_change():
    table = pd.DataFrame({**PEOPLE, "id": [2**60, 2**60 + 1, 2**60]})
    schema, matrix = learn_table(table, ColumnOptions(["id"]))
    pickled = pickle.dumps(schema)
    assert_array_equal(read_table(table, pickle.loads(pickled)), matrix)
    assert schema.is_categorical.any()
    assert pickle.dumps(schema) == pickled
    assert json.loads(json.dumps(dataclasses.asdict(schema)))["columns"][3]["categories"] == [2**60, 2**60 + 1]


ONE_LIBRARY_SCRIPT = """
import datetime, importlib, sys
library = sys.argv[1]
class Uninstalled:
    def find_spec(self, name, *arguments):
        if name in {"pandas", "polars", "pyarrow"} - {library}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Uninstalled())
import sklearn.base  # some of its versions import pandas
was_imported = library in sys.modules
from gpuboost.data.tables.learning import learn_table
from gpuboost.data.targets import read_class_column
import numpy as np
assert (library in sys.modules) == was_imported
module = importlib.import_module(library)
columns = {"text": ["b", None, "a"], "count": [1, None, 3], "day": [datetime.datetime(1970, 1, 2)] * 3}
table = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
rows = np.array([0, 2])
assert learn_table(table, kept_rows=rows)[1].tolist() == [[1, 1, 86400], [0, 3, 86400]]
assert np.isnan(learn_table(table)[1][1, :2]).all()
kept = table[rows] if library == "polars" else table.take(rows)
assert read_class_column(kept["text"], 2)[0].tolist() == ["a", "b"]
"""


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_each_library_works_without_the_others(library, pytestconfig):
    pytest.importorskip(library)
    result = subprocess.run(
        [sys.executable, "-c", ONE_LIBRARY_SCRIPT, library], capture_output=True, text=True, cwd=pytestconfig.rootpath
    )
    assert result.returncode == 0, result.stderr
