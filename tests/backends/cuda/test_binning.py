"""Sorting many columns at once, to cut them."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from tests.backends.stepping import backend_for
from tests.models import assert_same_bits


def awkward_matrix(n_rows, n_features):
    generator = np.random.default_rng(n_rows)
    matrix = generator.normal(size=(n_rows, n_features))
    matrix[:, ::2] = np.round(3 * matrix[:, ::2])
    is_special = generator.random(matrix.shape) < 0.3
    matrix[is_special] = generator.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 5e-324], is_special.sum())
    matrix[:, 3] = np.nan
    return matrix


def check_cuts(gpu, matrix, rows, weights, features):
    with backend_for("cuda") as on_gpu, backend_for("cpu") as on_cpu:
        found = on_gpu.find_cuts(gpu.to_device(matrix), rows, weights, features, 16)
        for cuts, expected in zip(found, on_cpu.find_cuts(matrix, rows, weights, features, 16), strict=True):
            for fields in zip(cuts, expected, strict=True):
                assert_same_bits(*fields)


@pytest.mark.parametrize("has_weights", [True, False])
@pytest.mark.parametrize("n_rows", [257, 1, 2, 3, 64, 127, 700])
def test_batches_of_sorted_columns_give_the_cuts_of_the_cpu(gpu, seen, n_rows, has_weights):
    matrix, generator = awkward_matrix(n_rows + 5, 9), np.random.default_rng(0)
    rows = np.sort(generator.choice(n_rows + 5, n_rows, replace=False))
    weights = generator.integers(1, 1 << 30, n_rows) if has_weights else None
    with tuning.override(chunk_bytes=3 * 16 * n_rows, gpu_spare_fraction=0):
        check_cuts(gpu, matrix, rows, weights, np.array([0, 1, 3, 4, 5, 7, 8]))
    assert [n_blocks for n_blocks, _ in seen.grids["cut_columns"]] == [3, 3, 1]
    assert len(seen.grids["merge_runs"]) == 3 * (n_rows - 1).bit_length()


@pytest.mark.parametrize(("chunk_bytes", "n_batches"), [(1 << 26, 1), (1, 9)])
def test_one_wait_cuts_all_columns(emulator, chunk_bytes, n_batches):
    with tuning.override(chunk_bytes=chunk_bytes):
        check_cuts(emulator, awkward_matrix(20, 100), None, None, np.arange(100))
    assert (emulator.counters.waits, emulator.counters.kernels["cut_columns"].runs) == (1, n_batches)
