"""The check's tasks, on the emulator with a fake clock."""

import functools
import importlib
import itertools
import warnings

import pytest

from benchmarks import datasets
from benchmarks.gpu_check import measuring, shared_atomics
from benchmarks.gpu_check.jobs import Job, list_jobs
from benchmarks.gpu_check.tables import list_tables
from benchmarks.settings import Settings
from benchmarks.workloads import Workload
from gpuboost import GradientBoostingClassifier
from tests.benchmarks.gpu_check.machines import FakeMachine, compile_with_cupy

TINY = Workload("tiny", functools.partial(datasets.binary, columns=5), 200, 50, Settings("binary", 2, 2))
FIT = Job("tiny", "Tiny", "tiny", GradientBoostingClassifier(n_estimators=2, max_depth=2), n_short_trees=2)
CHOICES = {setting: values for job in list_jobs(list_tables()) for setting, values in (job.choices or {}).items()}


@pytest.fixture
def run(emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cupy"))
    TINY.save(tmp_path)
    return lambda task, job: dict(task(FakeMachine(emulator), job, TINY.path_in(tmp_path)))


def test_a_fit_is_compared_and_timed_from_each_input(run):
    assert run(measuring.compare_and_time, FIT) == {
        ("shape",): (200, 5),
        ("rounds",): 2,
        **{(input, "same_bits"): True for input in ("host", "gpu")},
        **{(input, "seconds"): 1 for input in ("host", "gpu")},
    }


def test_a_model_that_differs_on_the_gpu_is_found(run, monkeypatch):
    fit = measuring._Work._fit

    def fit_otherwise(self, X, y, device, **parameters):
        return fit(self, X, y, device=device, reg_lambda=1.0 + 1e-9 * (device != "cpu"), **parameters)

    monkeypatch.setattr(measuring._Work, "_fit", fit_otherwise)
    assert run(measuring.compare_and_time, FIT)["gpu", "same_bits"] is False


def test_work_that_stays_on_the_cpu_does_not_pass_for_the_gpus(run):
    with pytest.raises(RuntimeError, match="on host input did not use the GPU"):
        run(measuring.compare_and_time, FIT._replace(method="shap_values"))  # too few rows to repay an upload


@pytest.mark.parametrize(
    ("mishap", "problem"),
    [
        (compile_with_cupy, "CuPy compiled 1 kernels of its own"),
        (functools.partial(warnings.warn, "No graph."), "No graph."),
    ],
)
def test_a_warning_or_a_kernel_of_cupys_is_a_problem(run, monkeypatch, mishap, problem):
    fit = measuring._Work._fit

    def fit_with_mishap(self, X, y, device, **parameters):
        if device != "cpu":
            mishap()
        return fit(self, X, y, device=device, **parameters)

    monkeypatch.setattr(measuring._Work, "_fit", fit_with_mishap)
    assert run(measuring.compare_and_time, FIT)["gpu", "problem"] == problem


def test_input_that_needs_a_missing_package_is_not_run(run, emulator, monkeypatch):
    monkeypatch.setattr(emulator, "to_device", lambda table: importlib.import_module("a_missing_package"))
    findings = run(measuring.compare_and_time, FIT)
    assert (findings["host", "same_bits"], findings["gpu", "not_run"]) == (True, "No module named 'a_missing_package'")


def test_memory_is_held_during_the_job_and_given_back(run, emulator):
    with pytest.raises(MemoryError):
        run(measuring.compare_and_time, FIT._replace(free_bytes=1000))
    assert run(measuring.compare_and_time, FIT._replace(free_bytes=1 << 24))["host", "same_bits"]


def test_every_launch_is_timed_under_its_kernels_name(run):
    kernels = run(measuring.split_by_kernel, FIT)["kernels",]
    assert any("histogram" in kernel["name"] and kernel["launches"] >= 2 for kernel in kernels)
    assert all(kernel["seconds"] == kernel["launches"] for kernel in kernels)


def test_no_open_choice_changes_the_predictions(run):
    findings = run(measuring.sweep, FIT._replace(choices=CHOICES))
    tried = [f"{setting}={value}" for setting, values in CHOICES.items() for value in values]
    assert [choice for (choice, key), value in findings.items() if key == "same_bits" and value] == tried


def test_a_choice_that_changes_the_predictions_is_found(run, monkeypatch):
    digests = itertools.count()
    monkeypatch.setattr(measuring._Work, "digest", lambda self, result: next(digests))
    assert not run(measuring.sweep, FIT._replace(choices={"use_graphs": (False,)}))["use_graphs=False", "same_bits"]


def test_the_microbenchmark_makes_the_atomics_and_the_conflicts_that_it_reports(emulator, monkeypatch):
    monkeypatch.setattr(shared_atomics, "N_TURNS", 2)
    ((_, rates),) = measuring.atomics(FakeMachine(emulator))
    counts = emulator.counters.kernels["shared_atomics"]
    assert counts.shared_atomics == 2 * sum(rates.values())  # each is launched twice, and lasts one tick
    assert counts.shared_atomic_passes / counts.shared_atomic_instructions == sum(rates) / len(rates)
