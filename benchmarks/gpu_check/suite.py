"""Running the GPU tests in a child process. In that process this module is a pytest plugin."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pytest

from benchmarks.results import save_json

CHECKOUT = Path(__file__).parents[2]
GRACE_SECONDS = 10  # for the test that is running when the time is up
_SANITIZER_FINDING = re.compile(r"(?<!=)={9} (Invalid|Error|Misaligned|Barrier)")
_MISSING_MODULE = re.compile(r"^E +ModuleNotFoundError: No module named '(\w+)'$", re.MULTILINE)


@dataclass
class Outcome:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    lacking_packages: list[str] = field(default_factory=list)  # skipped for want of a peer or an optional dependency
    selected: int = 0
    out_of_time: bool = False
    exit_code: int = 0

    def problems(self, must_finish: bool) -> list[str]:
        problems = [f"{test} failed" for test in self.failed] + [f"{test} was skipped" for test in self.skipped]
        if self.passed == 0:
            problems.append("no test passed")
        if self.out_of_time and must_finish:
            problems.append(f"the time ran out after {self.passed} of {self.selected} tests")
        if self.exit_code and not self.failed:
            problems.append(f"the exit code was {self.exit_code}")
        return problems


def add_up(outcomes: Sequence[Outcome]) -> Outcome:
    """Join the outcomes of the shards of one run."""
    return Outcome(
        passed=sum(each.passed for each in outcomes),
        failed=sorted({test for each in outcomes for test in each.failed}),
        skipped=sorted({test for each in outcomes for test in each.skipped}),
        lacking_packages=sorted({test for each in outcomes for test in each.lacking_packages}),
        selected=sum(each.selected for each in outcomes),
        out_of_time=any(each.out_of_time for each in outcomes),
        exit_code=max((each.exit_code for each in outcomes), key=abs),
    )


def run_tests(
    arguments: Sequence[str], seconds: float, log_path: Path, wrapper: Sequence[str] = (), n_processes: int = 0
) -> Outcome:
    """Run pytest, under the program `wrapper` if there is one, and start no test after `seconds`."""
    outcome_path = log_path.with_suffix(".outcome").resolve()
    _save(Outcome(), outcome_path)
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", __name__, *arguments]
    command += [f"--outcome-path={outcome_path}", f"--stop-at={time.time() + seconds}"]
    command += ["--continue-on-collection-errors", "--tb=short", "--durations=20"]
    command += ["-p", "pytest_timeout", "-p", "xdist.plugin", f"--numprocesses={n_processes}", "--dist=worksteal"]
    # Other plugins on the machine may import CuPy or PyTorch, or reorder the tests.
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    killed = False
    with log_path.open("w") as log:
        child = subprocess.Popen(
            command, cwd=CHECKOUT, env=environment, stdout=log, stderr=subprocess.STDOUT, process_group=0
        )
        try:
            child.wait(seconds + GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            killed = True
        finally:
            if child.poll() is None:  # the whole group, since a wrapper's child would keep the GPU busy
                os.killpg(child.pid, signal.SIGKILL)
    exit_code = child.wait()
    outcome = Outcome(**json.loads(outcome_path.read_text()))
    outcome_path.unlink()
    outcome.out_of_time |= killed
    # A killed sanitizer leaves no exit code, but it has printed what it found so far.
    if not killed or _SANITIZER_FINDING.search(log_path.read_text(errors="replace")):
        outcome.exit_code = exit_code
    return outcome


def _save(outcome: Outcome, path: Path) -> None:
    save_json(asdict(outcome), path)


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--outcome-path", type=Path)
    parser.addoption("--stop-at", type=float)
    parser.addoption("--shard", help="I/N runs every Nth test, from the Ith on")


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(_Deadline(config.getoption("--stop-at")))
    if not hasattr(config, "workerinput"):  # xdist's workers report to the first process
        config.pluginmanager.register(_Recorder(config.getoption("--outcome-path"), config.getoption("--stop-at")))


@pytest.hookimpl(trylast=True)  # after -m has selected
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    """A shard may not get to its end, so it takes one case of every test, in a fixed shuffle, before any second."""
    if shard := config.getoption("--shard"):
        first, step = map(int, shard.split("/"))
        n_cases: Counter[Any] = Counter()
        keys = {}
        for item in items:
            n_cases[item.function] += 1
            keys[item] = n_cases[item.function], zlib.crc32(item.nodeid.encode())
        items[:] = sorted(items, key=keys.__getitem__)[first::step]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, Any]:
    return _skip_for_missing_package((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    return _skip_for_missing_package((yield))


def _skip_for_missing_package(report: Any) -> Any:
    """A machine with a GPU need not have the peers, Polars or Dask, which some tests import without asking."""
    if report.failed and (missing := _MISSING_MODULE.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"could not import {missing[1]!r}")
    return report


class _Deadline:
    def __init__(self, stop_at: float) -> None:
        self._stop_at = stop_at

    def pytest_runtest_protocol(self) -> bool | None:
        """True passes over the test. Stopping the session would spoil the exit code that a wrapper reports through."""
        return None if time.time() < self._stop_at else True


class _Recorder:
    """Saves after every test, so that a crash loses nothing."""

    def __init__(self, path: Path, stop_at: float) -> None:
        self._path = path
        self._stop_at = stop_at
        self._outcome = Outcome()
        self._n_started = 0

    def pytest_collectreport(self, report: Any) -> None:
        self._note_problem(report)

    def pytest_collection_finish(self, session: Any) -> None:
        self._outcome.selected = len(session.items)
        _save(self._outcome, self._path)

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._outcome.selected = len(ids)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._n_started += report.when == "setup"
        self._outcome.passed += report.passed and report.when == "call"
        self._note_problem(report)
        _save(self._outcome, self._path)

    def pytest_sessionfinish(self) -> None:
        self._outcome.out_of_time = self._n_started < self._outcome.selected and time.time() >= self._stop_at
        _save(self._outcome, self._path)

    def _note_problem(self, report: Any) -> None:
        if report.failed:
            self._outcome.failed.append(report.nodeid)
        elif report.skipped and "could not import" in str(report.longrepr):  # the words of `pytest.importorskip`
            self._outcome.lacking_packages.append(report.nodeid)
        elif report.skipped:
            self._outcome.skipped.append(report.nodeid)
