"""A fit that works with some memory works with any more, and one that does not is told at once what it needs."""

import numpy as np
import pytest
from sklearn.base import clone

import gpuboost
from benchmarks.gpu_counts.memory import count_least_row_bytes, prepare_fit
from gpuboost.backends import tuning
from gpuboost.backends.cuda.runtime import memory
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.backends.cuda.runtime.room import Room
from gpuboost.boosting import defaults
from gpuboost.boosting.search import standard
from tests.models import assert_same_model, signal_table
from tests.plain import plain_classifier, plain_regressor

N_ROWS = 1500
X, Y = signal_table(N_ROWS, 6, missing=0.05)
CLASSES = Y.argsort().argsort() * 3 // N_ROWS
SMALL = {"n_estimators": 2, "max_depth": 4, "max_bin": 32, "random_state": 0}
CROWDED = np.column_stack([X, np.arange(N_ROWS) % 300])


def watching(y, table=X):
    return {"eval_set": [(table[::2], y[::2]), (table[::3], y[::3])]}


def fit_once(model, y, table=X, **arguments):
    return lambda device: clone(model).set_params(device=device).fit(table, y, **arguments)


def continue_dart(device):
    """From trees that are larger than the new ones, and than the least room for trees."""
    model = plain_regressor(booster="dart", rate_drop=1.0, warm_start=True, min_child_weight=0, device="cpu", **SMALL)
    model.set_params(max_depth=20, reg_lambda=0).fit(X, Y)
    return model.set_params(n_estimators=3, max_depth=2, device=device).fit(X, Y)


FITS = {
    "warm start": continue_dart,
    "plain": fit_once(plain_regressor(**SMALL), Y),
    "ranker": fit_once(
        gpuboost.GradientBoostingRanker(eval_metric="ndcg", **SMALL),
        CLASSES,
        qid=np.arange(N_ROWS) // 30,
        eval_set=[(X[:900], CLASSES[:900])],
        eval_qid=[np.arange(900) // 30],
    ),
    "classes and auc": fit_once(plain_classifier(eval_metric="auc", **SMALL), CLASSES, **watching(CLASSES)),
    "settled quantiles": fit_once(plain_regressor(objective="absolute_error", subsample=0.7, **SMALL), Y),
    "huber": fit_once(plain_regressor(objective="huber", **SMALL), Y, **watching(Y)),
    "sampled columns": fit_once(plain_regressor(colsample_bytree=0.5, **SMALL), Y),
    "leaf limit": fit_once(plain_regressor(max_leaves=6, **SMALL), Y, sample_weight=1 + CLASSES),
    "held-out rows": fit_once(plain_regressor(early_stopping_rounds=2, **SMALL), Y),
    "target statistics": fit_once(plain_regressor(categorical_features=[6], **SMALL), Y, CROWDED),
    "watched categories": fit_once(
        plain_regressor(categorical_features=[6], **SMALL), Y, CROWDED, **watching(Y, CROWDED)
    ),
}


@pytest.fixture(autouse=True)
def small_chunks():
    """As for a large table, whose raw chunk is small beside the fit."""
    with tuning.override(chunk_bytes=4096):
        yield


@pytest.fixture(autouse=True)
def rooms_are_planned(monkeypatch):
    lend = Room.lend

    def lend_within_plan(room, n_bytes):
        assert n_bytes <= room.n_bytes
        return lend(room, n_bytes)

    monkeypatch.setattr(Room, "lend", lend_within_plan)


def run_within(memory_bytes, work):
    """The result and the peak, or else None and the exact need."""
    from tests.emulator import emulated_gpu

    with emulated_gpu(memory_bytes=memory_bytes) as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "_describe", str)
        try:
            return work("cuda"), gpu.peak_bytes
        except MemoryError as error:
            words = str(error).split()
            assert words[:3] == ["This", "fit", "needs"] and "start_trees" not in gpu.counters.kernels
            return None, memory_bytes + int(words[3]) - int(words[9])
        finally:
            assert gpu.allocated_bytes == 0


def assert_more_memory_never_hurts(work, assert_same, too_little=60_000):
    expected = work("cpu")
    result, need = run_within(too_little, work)
    assert result is None and run_within(need - 1, work) == (None, need)
    result, peak = run_within(need, work)
    assert peak == need
    assert_same(result, expected)
    # The peak of a plan is the memory that just admits it, where anything that it omits would not fit.
    memory_bytes = 1 << 30
    for _ in range(3):
        result, peak = run_within(memory_bytes, work)
        assert_same(result, expected)
        assert_same(run_within(peak, work)[0], expected)
        memory_bytes = max(peak - 1, need)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_needs_exactly_what_it_says_and_works_with_any_more(name):
    assert_more_memory_never_hurts(FITS[name], assert_same_model)


def test_the_folds_of_a_cross_validation_are_planned_together():
    def work(device):
        return gpuboost.cv(plain_classifier(eval_metric="auc", device=device, **SMALL), X, CLASSES > 0, cv=3)

    def assert_same(found, expected):
        np.testing.assert_equal((found.history, found.oof_predictions), (expected.history, expected.oof_predictions))

    assert_more_memory_never_hurts(work, assert_same)


@pytest.mark.filterwarnings("error")
def test_folds_in_two_backends_leave_each_other_room():
    def work(device):
        return gpuboost.cv(plain_regressor(device=device, **SMALL), X, Y, cv=2).history

    _, need = run_within(60_000, work)
    second_room_bytes = 66_000
    found, _ = run_within(need + second_room_bytes, lambda device: work(["cuda:0", "cuda:0"]))
    np.testing.assert_equal(found, work("cpu"))


@pytest.mark.parametrize("n_rows", [400, 21_000], ids=["five folds need most", "the final fit needs most"])
def test_a_default_fit_is_refused_before_its_search_with_the_need_of_all_stages(monkeypatch, n_rows):
    monkeypatch.setattr(defaults, "PATIENCE", 1)
    monkeypatch.setattr(standard, "_ROUNDS_OF_ALL_COLUMNS", 1)
    generator = np.random.default_rng(0)
    model = gpuboost.GradientBoostingRegressor(max_depth=2, max_bin=8, learning_rate=1.0, random_state=0, verbose=0)
    work = fit_once(model, generator.normal(size=n_rows), generator.normal(size=(n_rows, 12)))
    _, need = run_within(50 * n_rows + 20_000, work)
    assert run_within(need - 1, work) == (None, need)
    found, peak = run_within(need, work)
    assert peak == need
    assert_same_model(found, work("cpu"))


def test_a_table_too_large_to_score_after_the_rounds_is_scored_on_the_host():
    many = np.tile(np.arange(N_ROWS), 8)
    work = fit_once(
        plain_regressor(objective="normal", early_stopping_rounds=2, **SMALL), Y, eval_set=[(X[many], Y[many])]
    )
    _, need = run_within(200_000, work)
    assert_same_model(run_within(need, work)[0], work("cpu"))


def test_the_plan_leaves_cuda_room_for_its_kernels(simulation):
    """Kernels load after the plan is made. With exactly its buffers free, the fastest plan would starve them."""
    card, peaks = simulation.gpus[0], []
    simulation.before["cuLaunchKernel"] = lambda: peaks.append(simulation.allocated_bytes(0))
    expected = FITS["plain"]("cuda")
    fastest_bytes = max(peaks)
    peaks.clear()
    card.memory_bytes = Limits().headroom_bytes + 2 * fastest_bytes - 40_000
    assert_same_model(FITS["plain"]("cuda"), expected)
    assert max(peaks) < fastest_bytes
    card.memory_bytes = Limits().headroom_bytes
    with pytest.raises(MemoryError, match=r"This fit needs 64\.\d+ MiB"):
        FITS["plain"]("cuda")


@pytest.mark.parametrize("parameters", [{"n_estimators": 2, "max_depth": 8}, {}], ids=["given rounds", "default"])
def test_a_row_of_28_columns_needs_no_more_than_81_bytes(parameters):
    runs_with = prepare_fit(1_000_000, 28, **parameters)
    assert runs_with(81) and not runs_with(72)


def test_the_count_of_bytes_for_a_row_is_the_least_that_runs():
    case = {"n_rows": 10_000, "n_features": 6, "n_estimators": 1, "max_depth": 2}
    least, runs_with = count_least_row_bytes(**case), prepare_fit(**case)
    assert runs_with(least) and not runs_with(least - 1)


@pytest.mark.parametrize("function", ["objective", "eval_metric"])
def test_the_arrays_for_a_users_function_are_left_room(emulator, function):
    wide_X, y = signal_table(N_ROWS, 28)
    functions = {
        "objective": lambda y_true, scores: (scores.get() - y_true.get(), np.ones(len(scores))),
        "eval_metric": lambda y_true, y_pred: float(np.abs(y_pred.get() - y_true.get()).mean()),
    }
    model = plain_regressor(**SMALL | {"n_estimators": 1, "max_depth": 3, function: functions[function]}, device="cuda")
    on_gpu, outcomes = emulator.to_device(wide_X), []
    for free_bytes in range(170_000, 410_000, 15_000):
        _rest = emulator.fill(left_bytes=free_bytes)
        try:
            outcomes.append(bool(model.fit(on_gpu, y, eval_set=[(on_gpu, y)] if function == "eval_metric" else None)))
        except MemoryError:
            outcomes.append(False)
        del _rest
    assert outcomes == sorted(outcomes) and outcomes[-1] and not outcomes[0]
