"""A table of separate columns must read as the float64 matrix that numpy makes of them."""

import numpy as np
import pytest

from gpuboost.backends.cuda.arguments import ELEMENT_TYPES, SHARED_COUNTS
from gpuboost.backends.cuda.columns import open_column_reader
from gpuboost.backends.gpu_columns import GpuColumn
from gpuboost.backends.opening import open_backend

N_ROWS = 700
SOME_ROWS = np.arange(5, N_ROWS, 3)


def make_columns(gpu):
    """One of each kind, and the values that they stand for."""
    random = np.random.default_rng(0)
    columns, expected = [], []
    for dtype in (*ELEMENT_TYPES, bool):
        values = random.integers(-99, 100, 2 * N_ROWS).astype(dtype)[::2]
        is_missing = random.random(N_ROWS) < 0.3
        columns += [GpuColumn(gpu.to_device(values)), GpuColumn(gpu.to_device(values), gpu.to_device(is_missing))]
        expected += [values.astype(float), np.where(is_missing, np.nan, values.astype(float))]
    for n_codes, dtype in enumerate((np.int8, np.int16, np.int32, np.int64), 5):
        codes, lookup = random.integers(-1, n_codes, N_ROWS), random.normal(size=n_codes + 1)
        columns.append(GpuColumn(gpu.to_device(codes.astype(dtype)), lookup=lookup))
        expected.append(lookup[codes + 1])
    return columns, np.column_stack(expected)


@pytest.mark.parametrize("rows", [None, SOME_ROWS])
def test_kernels_and_the_host_read_the_same_values(gpu, rows):
    columns, expected = make_columns(gpu)
    with open_column_reader(0, None) as reader:
        table = reader.join(columns)
    with open_backend("cuda:0", None) as backend:
        found = np.column_stack([backend.read_column(table, rows, position) for position in range(len(columns))])
        np.testing.assert_array_equal(found, expected if rows is None else expected[rows])
        np.testing.assert_array_equal(backend.to_host(table), expected)


@pytest.mark.parametrize("rows", [None, SOME_ROWS])
def test_a_survey_finds_a_single_value(gpu, rows):
    values = np.full((5, N_ROWS), np.nan)
    values[1, SOME_ROWS[-1]], values[2, SOME_ROWS[-1]], values[3, 0], values[4] = 7.5, -8, 9, 0
    with open_column_reader(0, rows) as reader:
        has_value, has_large = reader.survey([GpuColumn(gpu.to_device(each)) for each in values], 8.0)
    assert has_value.tolist() == [False, True, True, rows is None, True]
    assert has_large.tolist() == [False, False, True, rows is None, False]


@pytest.mark.parametrize(("n_codes", "dtype"), [(3, np.int8), (300, np.int16), (2 * SHARED_COUNTS, np.int64)])
@pytest.mark.parametrize("rows", [None, SOME_ROWS])
def test_codes_are_counted(gpu, n_codes, dtype, rows):
    codes = np.random.default_rng(0).integers(-1, n_codes, N_ROWS).astype(dtype)
    with open_column_reader(0, rows) as reader:
        counts = reader.count_codes(gpu.to_device(codes), n_codes)
    chosen = codes if rows is None else codes[rows]
    np.testing.assert_array_equal(counts, np.bincount(chosen[chosen >= 0], minlength=n_codes))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_contiguous_array_is_downloaded_with_no_device_memory(emulator, order):
    array = np.arange(60.0).reshape((12, 5), order=order)
    with open_backend("cuda:0", None) as backend:
        np.testing.assert_array_equal(backend.to_host(emulator.to_device(array)), array)
    assert emulator.counters.allocations == 0
