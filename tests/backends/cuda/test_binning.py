"""Sorting many columns at once to cut them, and binning by integer keys."""

import math

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.protocol import FeatureCuts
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


def test_a_block_stores_each_flag_once_and_compares_no_floats(emulator):
    matrix = np.random.default_rng(0).choice([np.nan, 1.0, 2.0], (3000, 70))
    matrix[:, 33], matrix[:, 69] = 1.0, np.nan
    cuts = [FeatureCuts(np.array([np.inf]), np.array([1.0]), is_exact=True)] * 70
    with backend_for("cuda") as backend:
        bins, has_strays = backend.bin_matrix(emulator.to_device(matrix), None, cuts, np.zeros(70, bool))
    assert (np.flatnonzero(~bins.has_gaps).tolist(), np.flatnonzero(~has_strays).tolist()) == ([33], [33, 69])
    counts = emulator.counters.kernels["bin_rows"]
    assert counts.global_atomics <= 2 * 70 * math.ceil(3000 / THREADS)
    assert counts.float64_operations == 0


@pytest.mark.parametrize("is_exact", [False, True])
def test_keys_order_zeros_subnormals_and_infinities_as_the_cpu_does(gpu, is_exact):
    tops = np.array([-np.inf, -1.0, -5e-324, -0.0, 5e-324, 1e308, np.inf])
    values = np.r_[tops, -tops, np.nextafter(tops[:-2], np.inf), np.nan, -np.nan]
    found = []
    for device in ("cuda", "cpu"):
        with backend_for(device) as backend:
            bins, _ = backend.bin_matrix(values[:, None], None, [FeatureCuts(tops, tops, is_exact)], np.zeros(1, bool))
            found.append(backend.export_bins(bins).columns)
    assert_same_bits(*found)
    assert found[0][0, : len(tops)].tolist() == list(range(1, len(tops) + 1))
