"""Running the GPU tests in a child process. In that process this module is a pytest plugin."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parents[2]
_GRACE_SECONDS = 20  # for the test that is running when the time is up
_SANITIZER_FINDING = re.compile(r"(?<!=)={9} (Invalid|Error|Misaligned|Barrier)")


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


def run_tests(
    arguments: Sequence[str], seconds: float, log_path: Path, wrapper: Sequence[str] = (), n_processes: int = 0
) -> Outcome:
    """Run pytest, under the program `wrapper` if there is one, and start no test after `seconds`."""
    outcome_path = log_path.with_suffix(".outcome").resolve()
    _save(Outcome(), outcome_path)
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", __name__, *arguments]
    command += [f"--outcome-path={outcome_path}", f"--stop-at={time.time() + seconds}"]
    command += ["-p", "pytest_timeout", "-p", "xdist.plugin", f"--numprocesses={n_processes}", "--dist=worksteal"]
    # Other plugins on the machine may import CuPy or PyTorch, or reorder the tests.
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    killed = False
    with log_path.open("w") as log:
        child = subprocess.Popen(
            command, cwd=CHECKOUT, env=environment, stdout=log, stderr=subprocess.STDOUT, process_group=0
        )
        try:
            child.wait(seconds + _GRACE_SECONDS)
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
    draft = path.with_suffix(".draft")  # a kill must not leave half a file
    draft.write_text(json.dumps(asdict(outcome)))
    draft.replace(path)


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--outcome-path", type=Path)
    parser.addoption("--stop-at", type=float)


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(_Deadline(config.getoption("--stop-at")))
    if not hasattr(config, "workerinput"):  # xdist's workers report to the first process
        config.pluginmanager.register(_Recorder(config.getoption("--outcome-path"), config.getoption("--stop-at")))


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
