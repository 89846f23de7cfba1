"""Levels so wide that many blocks plan them."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import THREADS, WARP
from tests.models import assert_gpu_equals_cpu, signal_table
from tests.plain import plain_classifier

_BOOSTING = {"n_estimators": 1, "max_depth": 5, "max_bin": 16, "min_child_weight": 0}
_MODELS = {
    "booster": plain_classifier(**_BOOSTING),
    "leaf limit": plain_classifier(**_BOOSTING, max_leaves=24),
}


@pytest.mark.parametrize("name", _MODELS)
def test_many_blocks_plan_a_wide_level(gpu, seen, name):
    X, _ = signal_table(300, 2)
    with tuning.override(min_wide_level_nodes=THREADS, max_walked_tiles=0):
        assert_gpu_equals_cpu(_MODELS[name], X, np.arange(300) % 90)
    assert np.bincount(seen.tables[-1]["depth"])[:-1].max() > THREADS
    for kernel in ("descend", "plan_leaves"):
        *spread, last = seen.grids[kernel]
        assert min(n_blocks for n_blocks, _ in spread) > 1 and last[0] == 1
    assert len(seen.grids["descend"]) == (4 if name == "leaf limit" else 3)
    assert seen.grids["partition"][0][1] == WARP


def test_one_block_plans_a_narrow_level(gpu, seen):
    X, y = signal_table(200, 2)
    assert_gpu_equals_cpu(_MODELS["booster"], X, y > 0)
    assert seen.grids["descend"] == [(1, THREADS)]
