"""How much device memory a fit says it needs, and that it gives all of it back."""

import re

import numpy as np
import pytest

from gpuboost import Dataset
from gpuboost.boosting.boosters import trees as rounds
from tests.models import signal_table
from tests.plain import plain_classifier, plain_regressor


def stated_need(estimator, X, y, memory_bytes):
    """None if the fit succeeds. Otherwise what it says needs memory, and the bytes."""
    from tests.emulator import emulated_gpu

    with emulated_gpu(memory_bytes=memory_bytes) as gpu:
        try:
            estimator.fit(X, y)
        except MemoryError as error:
            assert gpu.counters.graph_replays == 0
            purpose, size = re.match(r"(.+) needs ([\d.]+) MiB of GPU memory, but only", str(error)).groups()
            return purpose, float(size) * 2**20
    return None


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_classes", "max_depth", "memory_bytes"),
    [(8000, 2, 2, 1, 300_000), (3000, 8, 2, 4, 300_000), (3000, 8, 2, 6, 300_000), (4000, 2, 12, 2, 400_000)],
)
def test_the_memory_that_a_fit_asks_for_is_enough(n_rows, n_features, n_classes, max_depth, memory_bytes):
    X, y = signal_table(n_rows, n_features)
    fit = plain_classifier(n_estimators=1, max_depth=max_depth, device="cuda"), X, np.floor(9 * y) % n_classes
    purpose, n_bytes = stated_need(*fit, memory_bytes)
    assert purpose == "This fit" and n_bytes > memory_bytes
    assert stated_need(*fit, int(n_bytes + 0.01 * 2**20)) is None  # the message has two decimals
    assert stated_need(*fit, int(n_bytes * 0.75)) is not None


def test_a_table_whose_bins_do_not_fit_says_the_least_that_a_fit_needs(emulator):
    X, y = signal_table(8000, 5)
    estimator = plain_regressor(n_estimators=1, max_depth=1, device="cuda")
    purpose, n_bytes = stated_need(estimator, X, y, 30_000)
    estimator.fit(X, y)
    assert purpose == "Even the smallest fit on this table"
    assert emulator.peak_bytes / 2 < n_bytes <= emulator.peak_bytes


@pytest.mark.parametrize("is_on_host", [True, False])
def test_nothing_is_held_after_a_fit_and_only_the_model_after_a_prediction(gpu, is_on_host):
    X, y = signal_table(200, 3)
    model = plain_classifier(n_estimators=2, max_depth=2, device="cuda")
    model.fit(X if is_on_host else gpu.to_device(X), y > 0)
    assert (model.device_, gpu.allocated_bytes) == ("cuda:0", 0)
    model.predict_proba(gpu.to_device(X[:1]))
    model_bytes = gpu.allocated_bytes
    model.predict_proba(gpu.to_device(X))
    stages = model.staged_predict(gpu.to_device(X))
    next(stages)
    assert gpu.allocated_bytes == model_bytes
    del model, stages
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("keeps_traceback", [False, True])
def test_nothing_is_held_after_an_exception_in_mid_fit(gpu, monkeypatch, error, keeps_traceback):
    """A notebook keeps the last traceback, and with it the variables of every frame."""
    held = []

    def fail(*arguments):
        held.append(gpu.allocated_bytes)
        raise error

    monkeypatch.setattr(rounds, "prune", fail)
    with pytest.raises(error) as caught:
        plain_regressor(max_depth=2, device="cuda").fit(*signal_table(200, 3))
    if not keeps_traceback:
        del caught
    assert held[0] > 0 and gpu.allocated_bytes == 0


def test_a_dataset_holds_its_bins_until_it_is_dropped(gpu):
    X, y = signal_table(200, 3)
    dataset = Dataset(X, device="cuda")
    held = gpu.allocated_bytes
    model = plain_regressor(n_estimators=1, max_depth=2, device="cuda").fit(dataset, y)
    assert gpu.allocated_bytes == held >= X.size
    del dataset
    assert (model.device_, gpu.allocated_bytes) == ("cuda:0", 0)
