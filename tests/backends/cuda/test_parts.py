"""Dealing histograms to many blocks, and those of uint16 bins."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import PLANE_CELLS
from tests.models import assert_gpu_equals_cpu, signal_table
from tests.plain import plain_classifier, plain_regressor

_OPTIONS = {
    "coarse": ({}, {"min_coarse_rows": 0}, "histograms"),
    "fine, counted": ({"min_samples_leaf": 5}, {"flush_rows": 7}, "three_plane_histograms"),
    "vectors": ({"multi_strategy": "multi_output_tree"}, {"min_coarse_rows": 0}, "vector_histograms"),
}


@pytest.mark.parametrize("name", _OPTIONS)
def test_132_blocks_share_the_nodes_and_tiles_of_a_level(seen, name):
    """The second round finds the first one's sums in the pool."""
    from tests.emulator import emulated_gpu

    (parameters, settings, kernel), (X, y) = _OPTIONS[name], signal_table(150, 34, missing=0.1)
    model = plain_classifier(n_estimators=2, max_depth=2, max_bin=4, **parameters)
    with (
        emulated_gpu(n_multiprocessors=132, shared_bytes_per_block=232_448) as gpu,
        tuning.override(min_rows_per_histogram_block=1, flush_cost_rows=3, histogram_threads=128, **settings),
    ):
        assert_gpu_equals_cpu(model, X, np.floor(y) % 3 if name == "vectors" else y > 0)
    assert seen.grids[kernel] == [(132, 128)]
    # Only the sums that a cut runs through take atomics. There are more than if each were cut once.
    n_cells = 2 * 2 * seen.plan.layout.sizes.leaf_width * seen.plan.histogram_size
    assert gpu.counters.kernels[kernel].global_atomics > 2 * n_cells


def test_a_block_with_a_node_to_itself_stores_its_sums(emulator):
    with tuning.override(min_coarse_rows=0, min_rows_per_histogram_block=10**6):
        assert_gpu_equals_cpu(plain_regressor(n_estimators=2, max_depth=3), *signal_table(300, 3))
    counts = emulator.counters.kernels["histograms"]
    assert counts.global_atomics == 0 < counts.global_bytes_written


@pytest.mark.parametrize(
    ("parameters", "min_coarse_rows", "n_planes"),
    [({}, 0, 2), ({"min_samples_leaf": 5}, 0, 4), ({}, 10**6, 6), ({"min_samples_leaf": 5}, 10**6, 6)],
)
def test_uint16_bins_are_summed_in_shared_memory(emulator, parameters, min_coarse_rows, n_planes):
    X, y = signal_table(1500, 2, missing=0.1)
    model = plain_classifier(n_estimators=2, max_depth=1, max_bin=300, **parameters)
    with tuning.override(min_coarse_rows=min_coarse_rows, histogram_threads=128, min_rows_per_histogram_block=10**6):
        assert_gpu_equals_cpu(model, X, y > 0)
    assert emulator.counters.kernels["wide_histograms"].shared_atomics == 2 * X.size * n_planes


@pytest.mark.parametrize(("max_bin", "n_shared_features"), [(PLANE_CELLS - 1, 2), (PLANE_CELLS, 1)])
def test_a_feature_with_more_bins_than_a_plane_is_summed_in_the_pool(emulator, max_bin, n_shared_features):
    """The missing bin comes on top of `max_bin`."""
    X, y = signal_table(9000, 2)
    X[:, 1] = np.round(X[:, 1])
    with tuning.override(min_coarse_rows=0, min_rows_per_histogram_block=10**6):
        assert_gpu_equals_cpu(plain_regressor(n_estimators=1, max_depth=1, max_bin=max_bin), X, y)
    assert emulator.counters.kernels["wide_histograms"].shared_atomics == 2 * len(X) * n_shared_features
