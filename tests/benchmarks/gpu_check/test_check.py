"""The stages, their time and the verdict; and the whole command on the simulation. None of the figures is a time."""

import json
import os
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks import hardware
from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check import check, measuring, suite
from benchmarks.gpu_check.check import Check
from benchmarks.gpu_check.child import Child
from benchmarks.gpu_check.jobs import Job, list_jobs
from benchmarks.gpu_check.tables import list_tables
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import Limits
from tests.benchmarks.gpu_check import machines
from tests.benchmarks.tiny import shrink
from tools import gpu_docs

TINY = replace(list_tables()["small"], train_rows=20, test_rows=5)


@pytest.fixture(autouse=True)
def cupy_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cupy"))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "compare_and_time", machines.misbehave)

    def run(*stages, names=(), seconds=500, table=TINY, **fields):
        jobs = [Job(name, name, "tiny", None, **fields) for name in names]
        with closing(Child(machines.start_emulator)) as child:
            passed = Check(child, {"tiny": table}, jobs, {}, tmp_path / "out", tmp_path).run(stages, seconds)
        results = json.loads((tmp_path / "out" / "gpu_check.json").read_text())
        assert results["passed"] == passed == (not results["failures"])
        return results

    return run


@pytest.fixture
def test_runs(monkeypatch):
    """In place of pytest, which runs out of time after one of two tests."""
    calls = []

    def run_tests(arguments, seconds, log_path, wrapper, n_processes=0):
        calls.append((arguments[2], list(wrapper[:2]), seconds))
        log_path.touch()
        return suite.Outcome(passed=1, selected=2, out_of_time=True)

    monkeypatch.setattr(suite, "run_tests", run_tests)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(check, "_count_test_processes", lambda: 4)
    return calls


def test_it_fails_with_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "probe", lambda: discovery.GpuProbe(0, "No driver."))
    assert command.main([]) == 1
    assert "no usable GPU. No driver." in capsys.readouterr().err


def test_the_sanitizer_comes_first_with_a_share_of_its_own_and_only_it_may_run_out_of_time(run, test_runs):
    results = run("tests", "jobs", "sanitizer", seconds=6000)
    assert results["failures"] == ["tests: the time ran out after 1 of 2 tests"]
    assert "racecheck: out of time after 2 of 4 tests" in results["not_run"]
    *sanitized, (markers, wrapper, seconds) = test_runs
    assert (markers, wrapper, seconds) == ("gpu", [], pytest.approx(6000, rel=0.02))
    assert sorted(wrapper[1] for _, wrapper, _ in sanitized) == 2 * ["--tool=memcheck"] + 2 * ["--tool=racecheck"]
    assert all(call[::2] == ("gpu and not large", pytest.approx(1000, rel=0.05)) for call in sanitized)


def test_it_fails_if_cupy_compiled_for_a_test(run, test_runs):
    machines.compile_with_cupy()
    assert "tests: CuPy compiled 1 kernels of its own" in run("tests")["failures"]


def test_a_stage_that_fails_does_not_stop_the_next(run, test_runs, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: 1 / 0)
    results = run("sanitizer", "tests")
    assert (results["failures"][0], results["tests"]["passed"]) == (
        "sanitizer: ZeroDivisionError('division by zero')",
        1,
    )


def test_a_job_that_fails_keeps_its_findings_and_does_not_stop_the_next(run):
    results = run("jobs", names=["raises", "dies", "differs", "works"])
    assert results["failures"] == [
        "jobs, raises: ValueError('no')",
        "jobs, dies: the process died with exit status 7",
        "jobs, differs, host: the bits differ",
    ]
    assert [job["host"]["seconds"] for job in results["jobs"].values()] == [1] * 4
    assert "jobs, works, gpu: no cuDF" in results["not_run"]


def test_a_job_that_hangs_is_stopped_at_its_share(run):
    assert run("jobs", names=["hangs"], seconds=3)["failures"] == ["jobs, hangs: stopped after 1 seconds"]


def test_only_the_jobs_fail_if_no_time_is_left(run):
    results = run("jobs", "kernels", names=["works"], seconds=0, n_short_trees=1)
    assert results["failures"] == ["jobs, works: no time was left"]
    assert "kernels, works: no time was left" in results["not_run"]


def test_a_table_that_cannot_be_made_fails_its_job(run):
    (failure,) = run("jobs", names=["works"], table=replace(TINY, source=lambda rows: 1 / 0))["failures"]
    assert failure.startswith("jobs, works: its table could not be made: ZeroDivisionError")


def test_findings_are_saved_as_they_come(run, monkeypatch, tmp_path):
    def interrupted(self, task, arguments, seconds):
        yield ("host", "seconds"), 1
        raise KeyboardInterrupt

    monkeypatch.setattr(Child, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("jobs", names=["works"])
    results = json.loads((tmp_path / "out" / "gpu_check.json").read_text())
    assert (results["passed"], results["jobs"]["works"]["host"]) == (False, {"seconds": 1})


def shrink_job(job):
    if job.estimator.n_estimators == "auto":
        job.estimator.set_params(max_depth=1, learning_rate=1.0, early_stopping_rounds=1)
    elif "Forest" in type(job.estimator).__name__:
        job.estimator.set_params(n_estimators=2, max_depth=2)
    return job._replace(
        n_compared_trees=job.n_compared_trees and 1,
        n_short_trees=1 if job.name == "gpu-tall" else None,
        n_queries=min(job.n_queries, 10),
        free_bytes=job.free_bytes and Limits().headroom_bytes + (1 << 24),
        choices={"use_graphs": (False,)} if job.name == "gpu-tall" else None,
    )


def test_the_whole_command_on_the_simulation(simulation, monkeypatch, tmp_path):
    tables = {name: shrink(table) for name, table in list_tables().items()}
    jobs = [shrink_job(job) for job in list_jobs(tables)]
    monkeypatch.setattr(command, "list_tables", lambda: tables)
    monkeypatch.setattr(command, "list_jobs", lambda tables: jobs)
    monkeypatch.setattr(command, "CudaMachine", machines.start_simulation)
    monkeypatch.setattr(check, "_count_test_processes", lambda: 1)

    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "========= $1"\nshift 3\nexec "$@"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    run_tests = suite.run_tests
    swaps = {"tests": "tests/backends/test_tally.py", "--hardware": "--simulation=sample"}
    monkeypatch.setattr(suite, "run_tests", lambda words, *rest: run_tests([swaps.get(w, w) for w in words], *rest))

    out = tmp_path / "out"
    status = command.main(["--out", str(out), "--seconds", "3000"])
    results = json.loads((out / "gpu_check.json").read_text())
    assert (results["failures"], status, results["emulated"]) == ([], 0, True)
    assert results["not_run"] == []
    for job in jobs:
        for input in job.inputs:
            assert results["jobs"][job.name][input]["same_bits"] and "seconds" in results["jobs"][job.name][input]
    assert results["tests"]["passed"] == results["memcheck"]["passed"] == results["racecheck"]["passed"] > 0
    assert results["kernels"]["predict"]["kernels"] and results["sweep"]["gpu-tall"] and results["atomics"]
    assert "--tool=racecheck" in (out / "racecheck.log").read_text()
    assert sorted(os.listdir(out)) == ["gpu_check.json", "memcheck.log", "racecheck.log", "tests.log"]

    with pytest.raises(ValueError, match="simulation"):
        hardware.publish(out / "gpu_check.json", tmp_path)
    # The docs can be written from a file of this form.
    (tmp_path / "gpu_check.json").write_text(json.dumps(results | {"emulated": False}))
    assert "| Cox's model | 100 x 9 | Yes | 2 |" in "".join(gpu_docs.make_files(tmp_path).values())
