"""Where a forest's thread groups keep their histograms."""

import numpy as np
import pytest

from gpuboost import RandomForestClassifier, RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import MAX_GROUP_THREADS, WARP
from tests.models import assert_gpu_equals_cpu, signal_table

_TEAMS_IN_SHARED_MEMORY = {1 << 15: [WARP, MAX_GROUP_THREADS], 1 << 13: [MAX_GROUP_THREADS], 0: []}


@pytest.mark.parametrize("shared_room_bytes", _TEAMS_IN_SHARED_MEMORY)
@pytest.mark.parametrize("has_classes", [False, True])
def test_rooms_in_shared_and_in_global_memory(gpu, seen, has_classes, shared_room_bytes):
    """Negative targets and fractional weights make the halves of a shared sum carry."""
    X, y = signal_table(300, 3, missing=0.1)
    X[:, 1] = np.floor(4 * y) % 20
    kind = RandomForestClassifier if has_classes else RandomForestRegressor
    model = kind(2, max_depth=4, max_features=2, categorical_features=[1])
    weights = np.random.default_rng(0).lognormal(size=len(y))
    with tuning.override(shared_room_bytes=shared_room_bytes, min_large_node_rows=100):
        assert_gpu_equals_cpu(model, X, np.floor(y) % 3 if has_classes else y, weights)
    shared = [n_threads for _, n_threads in seen.grids["search_nodes_in_shared_memory"]]
    other = [n_threads for _, n_threads in seen.grids["search_nodes"]]
    assert sorted(shared) == _TEAMS_IN_SHARED_MEMORY[shared_room_bytes]
    assert sorted(shared + other) == [WARP, MAX_GROUP_THREADS]
    splits = seen.tables[-1][seen.tables[-1]["left_child"] >= 0]
    assert splits["n_rows"].min() < 256 // 4 and splits["n_rows"].max() >= 100  # marked bins, and a whole block


def test_a_room_too_large_for_shared_memory_stays_in_global_memory(gpu, seen):
    with tuning.override(shared_room_bytes=1 << 30):
        assert_gpu_equals_cpu(RandomForestRegressor(1, max_depth=2, max_bin=None), *signal_table(9000, 1))
    assert len(seen.grids["search_nodes"]) == 2 and "search_nodes_in_shared_memory" not in seen.grids
