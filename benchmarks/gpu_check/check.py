"""The stages of the check, their share of the time, and the verdict."""

import shutil
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.gpu_check import SANITIZER_TOOLS, measuring, suite
from benchmarks.gpu_check.child import Child, Task, TaskFailed
from benchmarks.gpu_check.jobs import Job
from benchmarks.results import save_json
from benchmarks.workloads import Workload
from gpuboost.backends.cores import usable_cores

STAGES = ("smoke", "sanitizer", "jobs", "tests", "kernels", "atomics", "sweep")

# Each of these stages may take its part of the time that is left for it and those after it. Others take what remains.
_WEIGHTS = {"sanitizer": 1.0, "jobs": 2.5, "tests": 2.5}
_MOST_JOB_SHARE = 1 / 3  # of its stage, so that a job that hangs leaves time for the rest
_MOST_TEST_PROCESSES = 12  # each holds a context on the GPU


class Check:
    """`facts` head the results. The tables and the sanitizer's own logs are kept in `scratch`."""

    def __init__(
        self,
        child: Child,
        tables: dict[str, Workload],
        jobs: Sequence[Job],
        facts: dict[str, Any],
        out: Path,
        scratch: Path,
    ) -> None:
        self._child = child
        self._tables = {job.table: tables[job.table] for job in jobs}
        self._job_list = jobs
        self._out = out
        self._scratch = scratch
        self._saved_tables: dict[str, Future[Any]] = {}
        self._failures: list[str] = []
        self._not_run: list[str] = []
        self._results: dict[str, Any] = {**facts, "passed": False, "failures": self._failures, "not_run": self._not_run}

    def run(self, stages: Sequence[str], seconds: float) -> bool:
        """A failure does not stop the later stages: time on a GPU is too scarce to learn one thing a run."""
        deadline = time.monotonic() + seconds
        self._out.mkdir(parents=True, exist_ok=True)
        self._not_run.extend(f"{stage}: not asked for" for stage in STAGES if stage not in stages)
        stages = [stage for stage in STAGES if stage in stages]
        with ThreadPoolExecutor(usable_cores()) as pool:  # the tables are made during the first stages
            if {"jobs", "kernels", "sweep"}.intersection(stages):
                self._saved_tables = {
                    name: pool.submit(each.save, self._scratch) for name, each in self._tables.items()
                }
            for position, stage in enumerate(stages):
                weights = [_WEIGHTS.get(each, 0) for each in stages[position:]]
                self._run_stage(stage, (weights[0] / sum(weights) if weights[0] else 1) * (deadline - time.monotonic()))
        self._results["passed"] = not self._failures
        self._save()
        _say("", *(f"not run: {what}" for what in self._not_run), *(f"FAILED: {what}" for what in self._failures))
        _say(f"{'FAILED' if self._failures else 'PASSED'}. The results and logs are in {self._out}.")
        return not self._failures

    def _run_stage(self, stage: str, seconds: float) -> None:
        start = time.monotonic()
        self._stage_end = start + seconds
        _say(f"\n== {stage}, in at most {max(seconds, 0):.0f} seconds")
        try:
            getattr(self, f"_{stage}")()
        except Exception as error:
            traceback.print_exc()
            self._failures.append(f"{stage}: {error!r}")
        self._results.setdefault("stage_seconds", {})[stage] = time.monotonic() - start
        self._save()

    def _smoke(self) -> None:
        self._run_task(("smoke",), measuring.smoke, (), self._seconds_left() / 2, must_finish=True)

    def _sanitizer(self) -> None:
        """Each process has a sanitizer of its own, so that no check depends on following a child process."""
        program = shutil.which("compute-sanitizer")
        if program is None:
            self._not_run.append("sanitizer: compute-sanitizer is not on the PATH")
            return
        n_shards = max(_count_test_processes() // len(SANITIZER_TOOLS), 1)

        def run_shard(tool: str, shard: int) -> suite.Outcome:
            # Some tests run out of memory on purpose, which would count as an API error.
            wrapper = [program, f"--tool={tool}", "--error-exitcode=99", "--report-api-errors=no"]
            arguments = ["tests", "-m", "gpu and not large", "--hardware", f"--shard={shard}/{n_shards}"]
            log_path = self._scratch / f"{tool}-{shard}.log"
            return suite.run_tests(arguments, self._seconds_left() - suite.GRACE_SECONDS, log_path, wrapper)

        with ThreadPoolExecutor(n_shards * len(SANITIZER_TOOLS)) as pool:
            runs = {tool: pool.map(run_shard, [tool] * n_shards, range(n_shards)) for tool in SANITIZER_TOOLS}
        for tool, outcomes in runs.items():
            outcome = suite.add_up(list(outcomes))
            logs = sorted(self._scratch.glob(f"{tool}-*.log"))
            (self._out / f"{tool}.log").write_bytes(b"".join(path.read_bytes() for path in logs))
            self._note_tests(tool, outcome, must_finish=False)

    def _tests(self) -> None:
        arguments, seconds = ["tests", "-m", "gpu", "--hardware"], self._seconds_left() - suite.GRACE_SECONDS
        outcome = suite.run_tests(arguments, seconds, self._out / "tests.log", (), _count_test_processes())
        self._note_tests("tests", outcome, must_finish=True)

    def _note_tests(self, name: str, outcome: suite.Outcome, must_finish: bool) -> None:
        self._results[name] = asdict(outcome)
        _say(f"{name}: {outcome.passed} of {outcome.selected} passed")
        if n_lacking := len(outcome.lacking_packages):
            self._not_run.append(f"{name}: {n_lacking} tests or files of tests need a package that is missing")
        if outcome.out_of_time:
            self._not_run.append(f"{name}: out of time after {outcome.passed} of {outcome.selected} tests")
        if n_compiled := measuring.take_compiled():
            self._failures.append(f"{name}: CuPy compiled {n_compiled} kernels of its own")
        if problems := outcome.problems(must_finish):
            self._failures.extend(f"{name}: {problem}" for problem in problems)
            _say(*(self._out / f"{name}.log").read_text(errors="replace").splitlines()[-30:])

    def _jobs(self) -> None:
        for job in self._job_list:
            self._store(("jobs", job.name, "title"), job.title)
        self._run_jobs("jobs", measuring.compare_and_time, self._job_list, must_finish=True)

    def _kernels(self) -> None:
        jobs = [job for job in self._job_list if len(job.devices) == 1 and (job.n_short_trees or job.method != "fit")]
        self._run_jobs("kernels", measuring.split_by_kernel, jobs, must_finish=False)

    def _atomics(self) -> None:
        self._run_task(("atomics",), measuring.atomics, (), self._seconds_left(), must_finish=False)

    def _sweep(self) -> None:
        self._run_jobs("sweep", measuring.sweep, [job for job in self._job_list if job.choices], must_finish=False)

    def _run_jobs(self, stage: str, task: Task, jobs: Sequence[Job], must_finish: bool) -> None:
        errors = {name: table.exception() for name, table in self._saved_tables.items()}  # so none disturbs a time
        most_seconds = self._seconds_left() * (_MOST_JOB_SHARE if must_finish else 1)
        for job in jobs:
            if errors[job.table] is not None:
                self._failures.append(f"{stage}, {job.name}: its table could not be made: {errors[job.table]!r}")
                continue
            arguments = job, self._tables[job.table].path_in(self._scratch)
            self._run_task((stage, job.name), task, arguments, min(most_seconds, self._seconds_left()), must_finish)

    def _run_task(
        self, keys: tuple[str, ...], task: Task, arguments: tuple[Any, ...], seconds: float, must_finish: bool
    ) -> None:
        try:
            if seconds <= 0:
                raise TimeoutError("no time was left")
            for more_keys, value in self._child.run(task, arguments, seconds):
                self._note_finding((*keys, *more_keys), value)
        except TimeoutError as error:
            (self._failures if must_finish else self._not_run).append(f"{', '.join(keys)}: {error}")
        except TaskFailed as error:
            self._failures.append(f"{', '.join(keys)}: {error}")
        self._save()

    def _note_finding(self, keys: tuple[str, ...], value: Any) -> None:
        subject = ", ".join(keys[:-1])
        if keys[-1] == "problem":
            self._failures.append(f"{subject}: {value}")
        elif keys[-1] == "not_run":
            self._not_run.append(f"{subject}: {value}")
        elif keys[-1] == "same_bits" and not value:
            self._failures.append(f"{subject}: the bits differ")
        elif keys[-1] == "seconds":
            _say(f"{subject:64}{value:9.4f} s")
        self._store(keys, value)
        self._save()

    def _store(self, keys: tuple[str, ...], value: Any) -> None:
        place = self._results
        for key in keys[:-1]:
            place = place.setdefault(key, {})
        place[keys[-1]] = value

    def _seconds_left(self) -> float:
        return self._stage_end - time.monotonic()

    def _save(self) -> None:
        save_json(self._results, self._out / "gpu_check.json")


def _count_test_processes() -> int:
    return min(usable_cores(), _MOST_TEST_PROCESSES)


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)
