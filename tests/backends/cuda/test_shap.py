"""How a GPU lays out SHAP's work. `tests/explain/test_shap.py` checks the values of every kind of model."""

import numpy as np
import pytest

from benchmarks.gpu_counts.prediction import count_explaining_blocks, count_shap_loads
from gpuboost import DecisionTreeClassifier, GradientBoostingClassifier
from gpuboost.backends import tuning
from gpuboost.backends.cuda import shap
from tests.emulator import emulated_gpu
from tests.models import assert_same_bits, signal_table


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("depth", [1, 2, 5, 7])
def test_paths_give_the_cpus_bits_in_either_memory_and_across_launches(
    gpu, seen, monkeypatch, method, is_shared, depth
):
    X, y = signal_table(600, 7, missing=0.1)
    model = DecisionTreeClassifier(max_depth=depth, device="cpu").fit(X, np.digitize(y, [-0.5, 0.5]))
    expected = getattr(model, method)(X[:70])
    monkeypatch.setattr(shap, "_LEAST_SHARING_ROWS", 64 if is_shared else 1 << 20)
    with tuning.override(launch_work=1 << 22):
        assert_same_bits(getattr(model, method)(gpu.to_device(X[:70])).get(), expected)
    assert {name.endswith("shared_memory") for name in seen.grids if name.startswith("explain")} == {is_shared}


def test_a_small_card_explains_many_rows_in_chunks():
    X, y = signal_table(400, 30)
    model = GradientBoostingClassifier(n_estimators=2, max_depth=3, device="cpu").fit(X, y > 0)
    expected = model.shap_interaction_values(X)
    with emulated_gpu(memory_bytes=expected.nbytes // 2) as gpu, tuning.override(min_gpu_explained_rows=1):
        assert_same_bits(model.set_params(device="cuda").shap_interaction_values(X), expected)
    assert gpu.counters.kernels["start_sheets"].runs > 2


def test_interactions_of_a_wide_host_table_fill_a_large_card():
    assert count_explaining_blocks(100_000, 300) >= 264


def test_a_row_makes_few_global_loads():
    assert count_shap_loads(64) <= 10
