"""What a fit asks of the driver, and on which GPU."""

from collections import Counter

import numpy as np
import pytest

from gpuboost import Dataset
from gpuboost.backends import tuning
from tests.models import assert_same_bits, assert_same_model, signal_table
from tests.plain import plain_classifier, plain_regressor


def count_calls(emulator, estimator, *data):
    emulator.counters.reset()
    estimator.fit(*data)
    return Counter({name: count for name, count in vars(emulator.counters).items() if name != "kernels"})


@pytest.mark.parametrize(("n_classes", "max_depth"), [(2, 1), (2, 8), (2, 12), (4, 3)])
def test_a_round_is_two_replays_with_no_wait_or_allocation(emulator, n_classes, max_depth):
    X, y = signal_table(60, 2)
    models = [plain_classifier(n_estimators=n, max_depth=max_depth, device="cuda") for n in (1, 4)]
    shorter, longer = (count_calls(emulator, model, X, np.floor(3 * y) % n_classes) for model in models)
    longer.subtract(shorter)
    assert [longer[name] for name in ("graph_replays", "waits", "allocations", "direct_launches")] == [6, 0, 0, 0]


def test_a_broken_capture_warns_and_falls_back_to_launches_with_equal_bits(emulator):
    X, y = signal_table(200, 3)
    models = [plain_regressor(n_estimators=4, max_depth=3, device="cuda") for _ in range(2)]
    replayed = count_calls(emulator, models[0], X, y)
    emulator.breaks_captures = True
    with pytest.warns(UserWarning, match="as a graph .the emulator was told") as caught:
        launched = count_calls(emulator, models[1], X, y)
    assert len(caught) == 1
    assert (replayed["graph_replays"], launched["graph_replays"]) == (8, 0)
    assert launched["direct_launches"] == launched["kernels_run"] == replayed["kernels_run"]
    assert_same_model(*models)


def test_device_input_is_never_downloaded(emulator):
    """More rows add no download."""
    downloaded = []
    for n_rows in (500, 1500):
        X, y = signal_table(n_rows, 4)
        X[:, 1] = np.arange(n_rows) % 5
        model = plain_regressor(n_estimators=1, max_depth=2, categorical_features=[1], device="cuda")
        downloaded.append(count_calls(emulator, model, emulator.to_device(X), y)["bytes_downloaded"])
    assert downloaded[0] == downloaded[1]

    emulator.counters.reset()
    predictions = model.predict(emulator.to_device(X))
    assert emulator.counters.bytes_downloaded == 0
    assert_same_bits(predictions.get(), model.predict(X))


def test_only_a_device_column_of_too_many_levels_is_downloaded(emulator):
    """The documented exception: its commonest levels are chosen on the host."""
    downloaded = []
    for n_rows in (1000, 3000):
        emulator.counters.reset()
        with tuning.override(bin_sample_rows=500):
            X = emulator.to_device(np.arange(n_rows)[:, None] % np.array([300.0, 255.0, 7.0]))
            Dataset(X, categorical_features=[0, 1], device="cuda")
        downloaded.append(emulator.counters.bytes_downloaded)
    assert downloaded[1] - downloaded[0] == 8 * 2000


@pytest.mark.parametrize(("device", "is_on_host"), [("cuda:1", True), ("cuda:1", False), ("auto", False)])
def test_a_second_gpu_fits_and_predicts_without_the_first(device, is_on_host):
    from tests.emulator import emulated_gpu

    X, y = signal_table(200, 3)
    expected = plain_regressor(n_estimators=2, max_depth=2, device="cpu").fit(X, y)
    with emulated_gpu(n_devices=2) as gpu:
        filler = gpu.fill()
        device_X = gpu.to_device(X, device=1)
        model = plain_regressor(n_estimators=2, max_depth=2, device=device)
        predictions = model.fit(X if is_on_host else device_X, y).predict(device_X)
        del filler
    assert (model.device_, predictions.__dlpack_device__()[1]) == ("cuda:1", 1)
    assert_same_model(model, expected)
    assert_same_bits(predictions.get(), expected.predict(X))


def test_bins_on_one_gpu_serve_a_fit_on_another():
    from tests.emulator import emulated_gpu

    X, y = signal_table(200, 3)
    with emulated_gpu(n_devices=2):
        dataset = Dataset(X, device="cuda:0")
        models = [plain_regressor(n_estimators=2, max_depth=2, device=name) for name in ("cuda:1", "cpu")]
        assert [model.fit(dataset, y).device_ for model in models] == ["cuda:1", "cpu"]
    assert_same_model(*models)


@pytest.mark.parametrize(
    "parameters",
    [
        {"subsample": 0.5},
        {"subsample": 0.5, "colsample_bytree": 0.7, "colsample_bylevel": 0.7, "colsample_bynode": 0.5},
        {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1], [2, 3]]},
        {"max_leaves": 8, "grow_policy": "lossguide"},
    ],
    ids=["rows", "rows and columns", "constraints", "a leaf limit that the depth implies"],
)
def test_of_sampling_and_constraints_only_directions_add_a_wait(emulator, parameters):
    X, y = signal_table(100, 6)
    models = [plain_regressor(n_estimators=n, max_depth=3, device="cuda", **parameters) for n in (1, 4)]
    shorter, longer = (count_calls(emulator, model, X, y) for model in models)
    longer.subtract(shorter)
    expected = [3, 3, 0] if "monotone_constraints" in parameters else [6, 0, 0]  # Python clamps the leaves itself
    n_repacks = 3 * ("colsample_bytree" in parameters)  # each round packs its own columns into tiles
    assert [longer[name] for name in ("graph_replays", "waits", "allocations")] == expected
    assert longer["direct_launches"] == n_repacks


def test_a_leaf_limit_searches_several_levels_a_wait_and_allocates_nothing(emulator):
    X = np.arange(100.0)[:, None]
    settings = {"max_leaves": 8, "max_depth": None, "learning_rate": 1e-6, "reg_lambda": 0, "device": "cuda"}
    models = [plain_regressor(n_estimators=n, **settings) for n in (1, 2)]
    shorter, longer = (count_calls(emulator, model, X, X[:, 0] % 2) for model in models)
    longer.subtract(shorter)
    assert models[1]._forest.trees["depth"].tolist() == [7, 7]
    # It searches depths 3 to 7 and sums the leaves, but looks only after depths 3 and 7 and at the end.
    assert [longer[name] for name in ("graph_replays", "waits", "allocations", "direct_launches")] == [6, 3, 0, 0]
