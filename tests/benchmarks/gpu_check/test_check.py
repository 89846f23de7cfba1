"""The check's logic, on the emulator with a fake clock. None of its figures is a time."""

import functools
import itertools
import json
import shutil
import sys

import pytest

from benchmarks import datasets
from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check import cases, fits, shared_atomics, suite
from benchmarks.gpu_check.check import Check
from benchmarks.settings import Settings
from benchmarks.workloads import Workload
from gpuboost.backends.cuda.runtime import discovery

TINY = Workload("tiny", functools.partial(datasets.binary, columns=5), 200, 50, Settings("binary", 2, 2))
CHOICES = {setting: values for case in cases.list_cases() for setting, values in case.choices.items()}


class FakeMachine:
    description = "an emulator with a fake clock"

    def __init__(self, emulator):
        self.to_device = emulator.to_device
        self._ticks = itertools.count()

    def now(self):
        return next(self._ticks)

    def mark(self, driver):
        return self.now()

    def seconds_between(self, start, end):
        return end - start


@pytest.fixture
def cupy_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cupy_cache")


@pytest.fixture
def run(emulator, cupy_cache, tmp_path):
    def run(*stages, deadline=1e9, choices=CHOICES):
        case = cases.boosting_case(TINY, 2, choices)
        passed = Check(FakeMachine(emulator), [case], deadline, tmp_path, cupy_cache).run(stages)
        results = json.loads((tmp_path / "gpu_check.json").read_text())
        assert results["passed"] == passed == (not results["failures"])
        return results

    return run


def test_it_fails_with_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "probe", lambda: discovery.GpuProbe(0, "No driver."))
    monkeypatch.setattr(sys, "argv", ["gpu_check"])
    for name in ("CUPY_CACHE_DIR", "CUPY_CACHE_IN_MEMORY"):
        monkeypatch.setenv(name, "")
    assert command.main() == 1
    assert "no usable GPU. No driver." in capsys.readouterr().err


def test_the_smoke_test_passes_and_names_the_machine(run, capsys):
    assert run("smoke")["failures"] == []
    assert f"== smoke: {FakeMachine.description}" in capsys.readouterr().out


def test_it_fails_if_cupy_compiled(run, cupy_cache):
    (cupy_cache / "kernel.cubin").touch()
    assert run("smoke")["failures"] == ["CuPy compiled 1 kernels of its own"]


def test_only_the_sanitizer_may_run_out_of_time(run, monkeypatch):
    calls = []

    def run_tests(arguments, seconds, log_path, wrapper, n_processes):
        calls.append((arguments[2], list(wrapper[:2])))
        log_path.touch()
        return suite.Outcome(passed=1, selected=2, out_of_time=True)

    monkeypatch.setattr(suite, "run_tests", run_tests)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    results = run("tests", "sanitizer")
    assert results["failures"] == ["tests: the time ran out after 1 of 2 tests"]
    assert "racecheck: out of time after 1 of 2 tests" in results["not_run"]
    assert calls[:2] == [("gpu", []), ("gpu and not large", ["compute-sanitizer", "--tool=memcheck"])]


def test_an_error_fails_the_check_but_later_stages_run(run, monkeypatch):
    monkeypatch.setattr(discovery, "open_driver", lambda index: 1 / 0)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    results = run("smoke", "sanitizer")
    assert results["failures"] == ["smoke: ZeroDivisionError('division by zero')"]
    assert "sanitizer: compute-sanitizer is not on the PATH" in results["not_run"]


def test_nothing_starts_after_the_deadline(run):
    assert "times: out of time before tiny" in run("times", deadline=0)["not_run"]


def test_every_launch_is_timed_under_its_kernels_name(run):
    results = run("times")
    assert results["failures"] == []
    times = results["times"]["tiny"]
    assert times["whole_fit_seconds"] == {"host_input": 1, "device_input": 1}
    assert any("histogram" in kernel["name"] and kernel["launches"] >= 4 for kernel in times["kernels"])
    assert all(kernel["seconds"] == kernel["launches"] for kernel in times["kernels"])


def test_no_open_choice_changes_the_predictions(run):
    results = run("sweep")
    assert results["failures"] == []
    tried = [(trial["setting"], trial["value"]) for trial in results["sweep"]["tiny"]]
    assert tried == [(setting, value) for setting, values in CHOICES.items() for value in values]


def test_a_choice_that_changes_the_predictions_fails(run, monkeypatch):
    predictions = itertools.count()
    monkeypatch.setattr(fits.Fits, "_predict", lambda self, model: next(predictions))
    assert run("bits", "sweep", choices={"use_graphs": (False,)})["failures"] == [
        "bits: the predictions on tiny differ from the CPU's",
        "sweep: use_graphs=False changed the predictions on tiny",
    ]


@pytest.mark.parametrize("case", cases.list_cases(), ids=lambda case: case.name)
def test_each_case_runs_and_gives_the_cpus_bits(emulator, case):
    assert fits.Fits(FakeMachine(emulator), case, TINY.load()).gives_the_cpus_bits()


def test_results_are_written_as_they_come(run, monkeypatch, tmp_path):
    def interrupted_sweep(self):
        yield fits.Trial("use_graphs", False, 1.0, True)
        raise KeyboardInterrupt

    monkeypatch.setattr(fits.Fits, "sweep", interrupted_sweep)
    with pytest.raises(KeyboardInterrupt):
        run("bits", "sweep")
    results = json.loads((tmp_path / "gpu_check.json").read_text())
    assert (results["passed"], results["same_bits"], len(results["sweep"]["tiny"])) == (False, {"tiny": True}, 1)


def test_the_microbenchmark_makes_the_atomics_and_the_conflicts_that_it_reports(run, emulator, monkeypatch):
    monkeypatch.setattr(shared_atomics, "N_TURNS", 2)
    rates = run("atomics")["shared_atomics_per_second"]
    counts = emulator.counters.kernels["shared_atomics"]
    assert counts.shared_atomics == 2 * sum(rates.values())  # each is launched twice, and lasts one tick
    assert counts.shared_atomic_passes / counts.shared_atomic_instructions == sum(map(int, rates)) / len(rates)
