"""Reading a caller's device array in place, whatever its type and strides."""

import numpy as np
import pytest

from gpuboost.backends.cuda.arguments import ELEMENT_TYPES
from gpuboost.backends.cuda.matrix import describe
from gpuboost.backends.cuda.runtime.driver import ArrayView
from tests.backends.stepping import backend_for
from tests.models import assert_same_bits

_VIEWS = {
    "row-major": lambda matrix: matrix,
    "column-major": np.asfortranarray,
    "gaps": lambda matrix: matrix[1::2, ::2],
    "reversed": lambda matrix: matrix[::-1, ::-1],
    "broadcast": lambda matrix: np.broadcast_to(matrix[3], matrix.shape),
}


def any_bits(dtype, shape):
    generator = np.random.default_rng(0)
    if dtype.kind == "b":
        return generator.random(shape) < 0.5
    matrix = np.frombuffer(generator.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    matrix[1], matrix[3] = limits.min, limits.max
    return matrix


def as_float64(array):
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return array.astype(np.float64)


@pytest.mark.parametrize("dtype", [*ELEMENT_TYPES, np.dtype(bool)], ids=str)
@pytest.mark.parametrize("view", _VIEWS)
def test_every_type_and_stride_is_read_and_copied(gpu, dtype, view):
    matrix = _VIEWS[view](any_bits(dtype, (257, 3)))
    device_matrix, rows = gpu.to_device(matrix), np.array([100, 0, 0, 7])
    with backend_for("cuda") as backend:
        assert_same_bits(backend.to_host(device_matrix), matrix)
        for feature, column in enumerate(as_float64(matrix).T):
            np.testing.assert_array_equal(backend.read_column(device_matrix, None, feature), column)
        np.testing.assert_array_equal(backend.read_column(device_matrix, rows, 1), as_float64(matrix)[rows, 1])


@pytest.mark.large
def test_every_half_precision_value_is_read_exactly(gpu):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with backend_for("cuda") as backend:
        found = backend.read_column(gpu.to_device(halves[:, None]), None, 0)
    assert np.array_equal(np.isnan(found), np.isnan(halves))
    assert_same_bits(found[~np.isnan(halves)], as_float64(halves[~np.isnan(halves)]))


@pytest.mark.parametrize("vector", [np.arange(4099.0)[::-3], np.arange(1), np.empty(0)], ids=len)
def test_vectors_are_copied(gpu, vector):
    with backend_for("cuda") as backend:
        assert_same_bits(backend.to_host(gpu.to_device(vector)), vector)


@pytest.mark.parametrize(
    ("address", "stride", "dtype", "message"),
    [(256, 8, "c8", "not complex64"), (256, 4, ">f4", "not >f4"), (258, 4, "f4", "aligned"), (256, 6, "f4", "aligned")],
)
def test_arrays_that_a_kernel_would_misread_are_refused(address, stride, dtype, message):
    with pytest.raises(ValueError, match=message):
        describe(ArrayView(address, (5,), (stride,), np.dtype(dtype)))
