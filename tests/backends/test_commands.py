"""Rounds that the CPU queues and settles give the results of rounds that Python finishes one by one."""

import gc
import threading
import weakref

import numpy as np
import pytest
from sklearn.base import clone

from gpuboost import GradientBoostingClassifier, cv
from gpuboost.backends import tuning
from gpuboost.backends.cpu.growth.boosting import CpuGrowth
from gpuboost.backends.cpu.runtime import commands
from tests.models import assert_same_bits, assert_same_model, shorten_searches, signal_table
from tests.plain import plain_classifier, plain_regressor

OPTIONS = [
    {"subsample": 0.6, "gamma": 2.0},
    {"colsample_bytree": 0.5, "eval_metric": ["auc", "logloss"]},
    {"sampling_method": "goss"},
    {"early_stopping_rounds": 3, "learning_rate": 0.9},
]


@pytest.fixture
def bursts(monkeypatch):
    """For each burst that runs, whether it ran on one thread."""
    found, run = [], commands.CommandQueue._run

    def note_and_run(queue, burst):
        found.append(burst.is_alone)
        run(queue, burst)

    monkeypatch.setattr(commands.CommandQueue, "_run", note_and_run)
    return found


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_folds_side_by_side_have_the_history_of_folds_in_turn(bursts, options, n_jobs):
    X, y = signal_table(400, 5, missing=0.05)
    model = plain_classifier(n_estimators=20, max_depth=3, device="cpu", n_jobs=n_jobs, random_state=0, **options)
    with tuning.override(rounds_per_wait=0):
        expected = cv(model, X, y > 0, cv=4)
    assert not bursts
    np.testing.assert_equal(dict(cv(model, X, y > 0, cv=4).history), dict(expected.history))
    assert bursts


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_a_round_needs_no_call_of_its_own(bursts, objective):
    X, y = signal_table(300, 4)
    plain_regressor(n_estimators=60, objective=objective, device="cpu").fit(X, y, eval_set=[(X, y)])
    assert bursts == [False] * 10


@pytest.mark.filterwarnings("ignore:.*still")
def test_the_folds_of_a_default_fit_run_side_by_side(bursts, monkeypatch):
    shorten_searches(monkeypatch, 30)
    X, y = signal_table(400, 5)
    model = GradientBoostingClassifier(device="cpu", n_jobs=2, random_state=0)
    with tuning.override(rounds_per_wait=0):
        expected = clone(model).fit(X, y > 0)
    assert_same_model(model.fit(X, y > 0), expected)
    assert sum(bursts) > len(bursts) / 2


def test_a_long_eval_set_is_kept_up_to_date_outside_the_queue():
    X, y = signal_table(2000, 3)
    model = plain_regressor(n_estimators=8, max_depth=3, subsample=0.7, device="cpu", random_state=0)
    histories = []
    for max_queued_cells in (0, 100 * 16):
        with tuning.override(max_queued_cells=max_queued_cells):
            histories.append(clone(model).fit(X[:100], y[:100], eval_set=[(X, y), (X[:50], y[:50])]).evals_result_)
    assert histories[0] == histories[1]


def test_rounds_queued_beyond_a_callbacks_stop_leave_no_trace():
    X, y = signal_table(300, 4)
    model = plain_regressor(n_estimators=4, device="cpu")
    stopped = clone(model).set_params(n_estimators=50, callbacks=[lambda finished: finished.iteration == 3])
    assert_same_bits(stopped.fit(X, y).predict(X), model.fit(X, y).predict(X))


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_search_leaves_no_thread_and_no_memory_for_the_garbage_collector(monkeypatch, is_interrupted):
    growths, start, run = [], CpuGrowth.__init__, commands._run_commands
    n_calls = iter(range(10**6))

    def start_and_note(growth, *arguments):
        start(growth, *arguments)
        growths.append(weakref.ref(growth.work.scores))

    def run_or_interrupt(words):
        run(words)
        if is_interrupted and threading.current_thread() is threading.main_thread() and next(n_calls) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(CpuGrowth, "__init__", start_and_note)
    monkeypatch.setattr(commands, "_run_commands", run_or_interrupt)
    X, y = signal_table(400, 5)
    model, threads = plain_regressor(n_estimators=200, device="cpu", n_jobs=2), set(threading.enumerate())
    gc.disable()
    try:
        if is_interrupted:
            with pytest.raises(KeyboardInterrupt):
                cv(model, X, y, cv=4)
        else:
            cv(model, X, y, cv=4)
            assert [each() for each in growths] == [None] * 4
    finally:
        gc.enable()
    assert set(threading.enumerate()) <= threads
