"""Rounds that are queued ahead of Python give what rounds in step do, with few waits."""

import numpy as np
import pandas as pd
import pytest
from sklearn import clone

from gpuboost import GradientBoostingClassifier, cv
from gpuboost.backends import tuning
from gpuboost.boosting.boosters.trees import TreeBooster
from tests.models import assert_gpu_equals_cpu, assert_same_model, signal_table, small_problem
from tests.plain import plain_regressor


@pytest.fixture
def queued(monkeypatch):
    """For each round that was queued, how many were finished by then."""
    n_finished, queue_round = [], TreeBooster.queue_round

    def note_and_queue(booster):
        n_finished.append(booster.n_rounds)
        return queue_round(booster)

    monkeypatch.setattr(TreeBooster, "queue_round", note_and_queue)
    return n_finished


def count_waits_a_round(emulator, model, X, y, n_rounds=32, **fit_parameters):
    waits = []
    for n_estimators in (n_rounds, 2 * n_rounds):
        emulator.counters.reset()
        model.set_params(n_estimators=n_estimators, device="cuda").fit(X, y, **fit_parameters)
        waits.append(emulator.counters.waits)
    return (waits[1] - waits[0]) / n_rounds


@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (0, {}),
        (0, {"gamma": 0.5, "subsample": 0.7, "colsample_bytree": 0.5, "eval_metric": ["r2", "mae"]}),
        (0, {"objective": "quantile", "quantile_alpha": [0.1, 0.9]}),
        (3, {"eval_metric": ["auc", "logloss"], "early_stopping_rounds": 100}),
    ],
)
def test_sixteen_rounds_share_a_wait(emulator, n_classes, parameters):
    model, X, y = small_problem(n_classes, 60, max_depth=2, **parameters)
    assert count_waits_a_round(emulator, model, X, y, 16, eval_set=[(X[:40], y[:40])]) == 1 / 16


def test_a_default_fit_waits_seldom(emulator, queued):
    X, y = signal_table(4000, 1)
    GradientBoostingClassifier(validation_fraction=0.5, max_depth=1, learning_rate=0.5, device="cuda").fit(X, y > 0)
    assert emulator.counters.waits < 0.2 * len(queued)


@pytest.mark.parametrize("patience", [1, 2, 7])
def test_early_stopping_is_never_overrun(gpu, queued, patience):
    model, X, y = small_problem(2, 200, n_estimators=40, learning_rate=0.8, early_stopping_rounds=patience)
    fitted = assert_gpu_equals_cpu(model, X, y)
    n_rounds = len(fitted.evals_result_["validation"]["logloss"])
    assert n_rounds == fitted.best_iteration_ + 1 + patience < 40
    assert len(queued) == 2 * n_rounds


def test_a_callback_sees_each_round_once_and_stops_the_model_there(gpu, queued):
    seen = {"cuda": [], "cpu": []}
    models = []
    for device, own in seen.items():

        def watch(finished, own=own):
            own.append((finished.iteration, finished.evals_result["training"]["rmse"][:]))
            return finished.iteration == 4

        model, X, y = small_problem(0, 100, n_estimators=12, eval_metric="rmse", callbacks=[watch], device=device)
        models.append(model.set_params(random_state=0).fit(X, y))
    assert queued == [0] * 24  # each device queues all 12 rounds before it finishes one
    assert seen["cuda"] == seen["cpu"]
    assert [len(values) for _, values in seen["cuda"]] == [1, 2, 3, 4, 5]
    assert_same_model(*models)


@pytest.mark.parametrize("argument", ["objective", "eval_metric"])
def test_a_users_function_sees_no_round_after_the_last(gpu, queued, argument):
    functions = {"objective": lambda y, scores: (scores - y, np.ones_like(y)), "eval_metric": lambda y, _: 1.0}
    model, X, y = small_problem(0, 50, n_estimators=9, callbacks=[lambda finished: finished.iteration == 2])
    model.set_params(device="cuda", **{argument: functions[argument]}).fit(X, y)
    assert queued == [0, 1, 2]


def test_divergence_names_the_same_round_on_both_devices(gpu):
    model, X, y = small_problem(0, 50, n_estimators=30, learning_rate=1e9)
    messages = []
    for device in ("cuda", "cpu"):
        with pytest.raises(ValueError, match="diverged in round") as raised:
            model.set_params(device=device).fit(X, y)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("gamma", [0, 0.3, 3, 1e9])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"objective": "absolute_error", "max_delta_step": 0.4},
        {"objective": "quantile", "quantile_alpha": [0.2, 0.7], "multi_strategy": "multi_output_tree"},
    ],
)
def test_settled_trees_reach_skipped_and_watched_rows_as_pruned_ones_do(gpu, gamma, parameters):
    """Rare categories and rare missing values are unseen at most nodes."""
    numbers, y = signal_table(500, 2, missing=0.02)
    codes = np.random.default_rng(0).geometric(0.1, len(y))
    X = pd.DataFrame(numbers, columns=["a", "b"]).assign(kind=pd.Categorical(codes))
    y += np.sin(codes)
    model = plain_regressor(n_estimators=3, max_depth=5, gamma=gamma, subsample=0.5, random_state=0, **parameters)
    model.set_params(target_statistics=False, learning_rate=0.5)
    models = [
        clone(model).set_params(device=device).fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])])
        for device in ("cuda", "cpu")
    ]
    with tuning.override(rounds_per_wait=0):
        pruned_first = model.set_params(device="cpu").fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])])
    for settled in models:
        assert_same_model(settled, pruned_first)


def test_folds_are_all_queued_before_python_finishes_one(gpu, queued):
    model, X, y = small_problem(0, 90, n_estimators=2, monotone_constraints=[1, 0, 0, 0], random_state=0)
    on_gpu, on_cpu = (cv(clone(model).set_params(device=device), X, y, cv=3) for device in ("cuda", "cpu"))
    np.testing.assert_equal(dict(on_gpu.history), dict(on_cpu.history))
    assert queued[:6] == [0, 0, 0, 1, 1, 1]


def test_python_can_settle_every_tree_itself(emulator):
    model, X, y = small_problem(0, 60, max_depth=2, objective="absolute_error")
    with tuning.override(rounds_per_wait=0):
        assert count_waits_a_round(emulator, model, X, y, 2) == 2
        assert_gpu_equals_cpu(model, X, y)
