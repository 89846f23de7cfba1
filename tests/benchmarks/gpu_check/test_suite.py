"""The verdict on a pytest run, over small suites written here."""

import pytest

from benchmarks.gpu_check import suite

GOOD = "def test_good(): assert True\n"


@pytest.fixture
def run(tmp_path):
    def run(source, seconds=60, wrapper=(), n_processes=0, options=()):
        (tmp_path / "test_sample.py").write_text("import os, time, pytest\n" + source)
        arguments = [str(tmp_path), f"--rootdir={tmp_path}", *options]
        return suite.run_tests(arguments, seconds, tmp_path / "run.log", wrapper, n_processes)

    return run


@pytest.mark.parametrize("n_processes", [0, 2])
def test_a_missing_package_is_listed_but_is_no_problem(run, n_processes):
    outcome = run(GOOD + "def test_peer(): pytest.importorskip('a_missing_peer')", n_processes=n_processes)
    assert (outcome.passed, outcome.selected, outcome.problems(must_finish=True)) == (1, 2, [])
    assert outcome.lacking_packages == ["test_sample.py::test_peer"]


@pytest.mark.parametrize("n_processes", [0, 2])
def test_a_plain_import_of_a_missing_package_costs_only_its_own_tests(run, tmp_path, n_processes):
    (tmp_path / "test_frames.py").write_text("import a_missing_peer")
    outcome = run(GOOD + "def test_peer(): import a_missing_peer", n_processes=n_processes)
    assert (outcome.passed, outcome.problems(must_finish=True)) == (1, [])
    assert set(outcome.lacking_packages) == {"test_frames.py", "test_sample.py::test_peer"}


def test_a_broken_file_does_not_keep_the_others_from_running(run, tmp_path):
    (tmp_path / "test_broken.py").write_text("1 / 0")
    outcome = run(GOOD)
    assert (outcome.passed, outcome.failed) == (1, ["test_broken.py"])


def test_shards_divide_the_tests_and_start_with_one_case_of_each(run):
    source = "@pytest.mark.parametrize('n', range(3))\ndef test_{}(n): assert False\n"
    shards = [run(source.format("a") + source.format("b"), options=[f"--shard={first}/2"]) for first in range(2)]
    assert {shard.failed[0] for shard in shards} == {"test_sample.py::test_a[0]", "test_sample.py::test_b[0]"}
    whole = suite.add_up(shards)
    assert (whole.selected, len(whole.failed), whole.exit_code) == (6, 6, 1)


def test_several_processes_report_a_failure_and_keep_the_deadline(run):
    assert run(GOOD + "def test_other(): assert False", n_processes=2).failed == ["test_sample.py::test_other"]
    assert "the time ran out after 0 of 1 tests" in run(GOOD, seconds=0, n_processes=2).problems(must_finish=True)


def test_a_clean_run(run):
    outcome = run(GOOD)
    assert (outcome.passed, outcome.selected, outcome.problems(must_finish=True)) == (1, 1, [])


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (GOOD + "def test_other(): pytest.skip()", "test_sample.py::test_other was skipped"),
        (GOOD + "def test_other(): assert False", "test_sample.py::test_other failed"),
        (GOOD + "def test_other(): os._exit(7)", "the exit code was 7"),
        ("import gpuboost.a_module_that_is_missing", "test_sample.py failed"),
        ("", "no test passed"),
    ],
)
def test_anything_less_is_a_problem(run, source, problem):
    assert problem in run(source).problems(must_finish=False)


def test_a_wrappers_exit_code_counts(run):
    outcome = run(GOOD, wrapper=["sh", "-c", '"$@"; exit 99', "sh"])
    assert outcome.problems(must_finish=False) == ["the exit code was 99"]


def test_no_test_starts_after_the_deadline(run):
    outcome = run("def test_slow(): time.time = lambda: 1e12\n" + GOOD)
    assert outcome.problems(must_finish=False) == []
    assert outcome.problems(must_finish=True) == ["the time ran out after 1 of 2 tests"]


@pytest.mark.parametrize(("output", "exit_code"), [("COMPUTE-SANITIZER", 0), ("Invalid __global__ read", -9)])
def test_a_run_that_hangs_is_killed_and_its_findings_count(run, monkeypatch, output, exit_code):
    monkeypatch.setattr(suite, "GRACE_SECONDS", 0)
    outcome = run(GOOD, seconds=1, wrapper=["sh", "-c", f"echo '========= {output}'; sleep 60"])
    assert (outcome.out_of_time, outcome.exit_code) == (True, exit_code)
