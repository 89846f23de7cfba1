import json
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import joblib
import pytest

from benchmarks import runner
from benchmarks.results import Entry, Results
from benchmarks.runner import Runner, describe_failure, interleave, plan
from benchmarks.settings import Settings
from benchmarks.workloads import catalogue
from tests.benchmarks.marks import measures_memory

TINY = replace(catalogue()["predict"], train_rows=300, test_rows=20, settings=Settings("regression", rounds=3, depth=2))


def planned(workload, is_array=True):
    entries = plan(catalogue()[workload], ["lightgbm", "gpuboost"], "cuda", is_array, threads=4)
    return [(entry.library, entry.device, entry.input) for entry in entries]


def test_a_gpu_run_times_both_inputs_and_labels_cpu_peers():
    ours = [("gpuboost", "cuda", "host"), ("gpuboost", "cuda", "cupy")]
    assert planned("gpu-tall") == ours
    assert planned("tall") == [*ours, ("lightgbm", "cpu", "host")]
    assert planned("flights", is_array=False) == [ours[0], ("lightgbm", "cpu", "host")]


@pytest.mark.parametrize(("threads", "counts"), [(16, [None, 1, 4]), (4, [None, 1]), (1, [None])])
def test_the_cpu_fit_is_timed_with_fewer_threads_even_beside_a_gpu(threads, counts):
    entries = plan(catalogue()["cpu-threads"], ["xgboost", "falcata", "gpuboost"], "cuda", True, threads)
    assert {entry.device for entry in entries} == {"cpu"}
    assert [(entry.library, entry.threads) for entry in entries] == [
        *(("gpuboost", count) for count in counts),
        ("xgboost", None),
    ]


@pytest.fixture
def run_on_a_clock(monkeypatch, tmp_path):
    """Each process lasts `cost(job)` seconds of a fake clock, and measures nothing."""
    jobs, saves = [], []

    def run(workloads, cost, seconds):
        now = 0

        def run_process(command, timeout, **options):
            nonlocal now
            jobs.append(job := joblib.load(command[-2]))
            now += min(cost(job), timeout)
            if cost(job) > timeout:
                raise subprocess.TimeoutExpired(command, timeout)
            measure = "device_bytes" if job.samples_memory else "fit_seconds"
            Path(command[-1]).write_text(json.dumps({"version": "1", "measures": {measure: 1}}))
            return subprocess.CompletedProcess(command, 0)

        monkeypatch.setattr(runner.time, "monotonic", lambda: now)
        monkeypatch.setattr(runner.subprocess, "run", run_process)
        results = Results("cuda", False, {})
        Runner(results, ["gpuboost", "xgboost"], 3, 1, tmp_path, lambda: saves.append(len(jobs)), seconds).run(
            workloads
        )
        assert set(saves) >= set(range(1, len(jobs) + 1))
        return results, jobs

    return run


FITS = [replace(TINY, name=name, extras=()) for name in "ab"]


def test_gpu_input_comes_first_and_memory_has_one_process_of_its_own(run_on_a_clock):
    results, jobs = run_on_a_clock(FITS, lambda job: 1, 1000)
    turn = [(name, library) for name in "ab" for library in ("gpuboost", "xgboost")]
    timed = [(*each, input, False) for input in ("cupy", "host") for each in 3 * turn]
    sampled = [(*each, input, True) for input in ("cupy", "host") for each in turn]
    assert [(job.split_path.stem, job.library, job.input, job.samples_memory) for job in jobs] == timed + sampled
    assert all(entry.samples == {"fit_seconds": [1] * 3, "device_bytes": [1]} for entry in results.entries)


def test_a_run_that_is_short_of_time_keeps_what_it_has(run_on_a_clock):
    results, _ = run_on_a_clock(FITS, lambda job: 2, 11)
    assert [len(entry.samples["fit_seconds"]) for entry in results.entries if entry.samples] == [2, 1, 1, 1]
    assert not any(entry.error for entry in results.entries)
    assert results.not_run == ["The time ran out at a: xgboost on cuda, cupy input"]


def test_a_library_that_hangs_is_stopped_and_the_run_goes_on(run_on_a_clock):
    results, _ = run_on_a_clock(FITS[:1], lambda job: 1e6 if job.library == "xgboost" else 1, 100)
    assert results.find("a", "xgboost", "cupy").error == "stopped after 25 seconds"
    assert results.find("a", "gpuboost").samples["fit_seconds"] == [1] * 3


def test_a_failure_to_sample_memory_keeps_the_times(run_on_a_clock):
    results, _ = run_on_a_clock(FITS[:1], lambda job: 1e6 if job.samples_memory and job.input == "host" else 1, 100)
    assert results.find("a", "xgboost").median("fit_seconds") == 1
    assert results.not_run[1] == "Device memory of a: xgboost on cuda, host input: stopped after 25 seconds"


def test_data_that_cannot_be_read_costs_only_its_workload(run_on_a_clock):
    results, _ = run_on_a_clock([replace(FITS[0], source=lambda rows: 1 / 0), FITS[1]], lambda job: 1, 1000)
    assert "ZeroDivisionError" in results.find("a", "gpuboost").error
    assert results.find("b", "gpuboost").median("fit_seconds") == 1


def test_libraries_take_turns_until_they_fail():
    order = []
    for entry in interleave([Entry("tall", name, "cpu") for name in "abc"], repeats=2):
        order.append(entry.library)
        entry.error = "crashed" if entry.library == "b" else None
    assert order == list("abcac")


def test_a_failure_names_its_signal_or_last_words():
    assert describe_failure(-signal.SIGSEGV, "") == "SIGSEGV"
    assert describe_failure(1, "Traceback\nValueError: no\n") == "exit status 1: ValueError: no"


@measures_memory
def test_a_worker_returns_every_measure(tmp_path):
    results = Results("cpu", False, {})
    Runner(results, ["scikit-learn"], repeats=1, threads=1, scratch=tmp_path).run([TINY])
    (entry,) = results.entries
    assert set(entry.samples) == {"fit_seconds", "predict_seconds", "one_row_seconds", "loss", "host_bytes"}
    assert list(results.versions) == ["scikit-learn"]


@measures_memory
def test_a_crash_is_recorded_and_the_run_goes_on(tmp_path):
    pytest.importorskip("xgboost")
    too_many_bins_for_scikit_learn = replace(TINY, settings=replace(TINY.settings, value_bins=1_000))
    results = Results("cpu", False, {})
    Runner(results, ["scikit-learn", "xgboost"], 1, 1, tmp_path).run([too_many_bins_for_scikit_learn])
    crashed, finished = results.entries
    assert "max_bins" in crashed.error and crashed.median("loss") is None
    assert finished.error is None and finished.median("loss") > 0


def test_the_first_process_is_kept_apart_from_later_ones(tmp_path):
    results = Results("cpu", False, {})
    Runner(results, ["scikit-learn", "falcata"], repeats=1, threads=1, scratch=tmp_path).run([], startup=True)
    (entry,) = results.entries
    assert entry.error is None
    assert {name: len(values) for name, values in entry.samples.items()} == {
        "first_process_seconds": 1,
        "later_process_seconds": 1,
    }
