"""Run the libraries in turn, each measurement in a new process."""

import json
import math
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import joblib

from benchmarks import first_fit
from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.loss import loss_name
from benchmarks.results import STARTUP, Entry, Results
from benchmarks.worker import Job
from benchmarks.workloads import Workload, describe_fit

_ROOT = Path(__file__).parent.parent
_MOST_SHARE = 0.25  # of a limited run's time for one process, so that a library that hangs leaves time for the rest


class OutOfTime(Exception):
    """The run's time is up."""


class Runner:
    """Adds entries to ``results``, and keeps the files that it shares with its processes in ``scratch``.

    It calls ``save`` after every process, and ends within ``seconds``.
    """

    def __init__(
        self,
        results: Results,
        libraries: list[str],
        repeats: int,
        threads: int,
        scratch: Path,
        save: Callable[[], None] = lambda: None,
        seconds: float = math.inf,
    ) -> None:
        self.results = results
        self.libraries = libraries
        self.repeats = repeats
        self.threads = threads
        self.scratch = scratch
        self.save = save
        self.variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
        self._deadline = time.monotonic() + seconds
        self._most_seconds = _MOST_SHARE * seconds

    def run(self, workloads: Sequence[Workload], startup: bool = False) -> None:
        try:
            if startup:
                self._run_startup()
            self._run_workloads(workloads)
        except OutOfTime as error:
            self.results.not_run.append(f"The time ran out at {error}")
        self.save()

    def _run_workloads(self, workloads: Sequence[Workload]) -> None:
        """The order is that of importance, so a run that is short of time loses repeats and host input first."""
        with ThreadPoolExecutor(self.threads) as pool:
            shapes = [pool.submit(workload.save, self.scratch) for workload in workloads]
        leading: list[Entry] = []
        from_host: list[Entry] = []
        for workload, shape in zip(workloads, shapes, strict=True):
            if (error := shape.exception()) is not None:
                traceback.print_exception(error)
                self.results.descriptions[workload.name] = "Its data could not be read"
                self.results.entries.append(Entry(workload.name, OURS, self.results.device, error=repr(error)))
                continue
            n_columns, is_array = shape.result()
            description = describe_fit(workload.train_rows, n_columns, workload.settings)
            loss = loss_name(workload.settings.task)
            self.results.descriptions[workload.name] = f"{description}; {loss} on {workload.test_rows:,} test rows"
            entries = plan(workload, self.libraries, self.results.device, is_array, self.threads)
            self.results.entries += entries
            with_cupy = {entry.library for entry in entries if entry.input == "cupy"}
            for entry in entries:
                (from_host if entry.input == "host" and entry.library in with_cupy else leading).append(entry)

        by_name = {workload.name: workload for workload in workloads}
        for entries in (leading, from_host):
            for entry in interleave(entries, self.repeats):
                entry.error = self._measure(entry, by_name[entry.workload], samples_memory=False)
                self.save()
        for entry in interleave([*leading, *from_host], 1):
            if entry.device == "cuda" and not (workload := by_name[entry.workload]).extras:
                if failure := self._measure(entry, workload, samples_memory=True):  # its times still count
                    self.results.not_run.append(f"Device memory of {entry.describe()}: {failure}")
                self.save()

    def _measure(self, entry: Entry, workload: Workload, samples_memory: bool) -> str | None:
        job_path, output_path = self.scratch / "job", self.scratch / "output"
        settings = replace(workload.settings, device=entry.device, threads=entry.threads or self.threads)
        job = Job(entry.library, settings, workload.path_in(self.scratch), entry.input, workload.extras, samples_memory)
        joblib.dump(job, job_path)
        failure = self._run(entry, "benchmarks.worker", str(job_path), str(output_path))
        if failure is None:
            output = json.loads(output_path.read_text())
            self.results.versions[entry.library] = output["version"]
            entry.add(output["measures"])
        return failure

    def _run_startup(self) -> None:
        """Time whole processes on the CPU. Each library's first is kept apart: ours starts from an empty cache."""
        # Later workloads inherit this cache, so that a run compiles only once.
        self.variables["GPUBOOST_CACHE_DIR"] = str(self.scratch / "cache")
        able = [name for name in self.libraries if "cpu" in LIBRARIES[name].devices]
        entries = [Entry(STARTUP, name, "cpu") for name in able if not LIBRARIES[name].only_predicts]
        description = describe_fit(first_fit.ROWS, first_fit.COLUMNS, first_fit.SETTINGS)
        self.results.descriptions[STARTUP] = f"A new process imports the library and fits {description}"
        self.results.entries += entries
        for entry in interleave(entries, 1 + self.repeats):
            start = time.perf_counter()
            entry.error = self._run(entry, "benchmarks.first_fit", entry.library, str(self.threads))
            seconds = time.perf_counter() - start
            entry.add({"later_process_seconds" if entry.samples else "first_process_seconds": seconds})
            self.save()

    def _run(self, entry: Entry, module: str, *arguments: str) -> str | None:
        """Return why the process failed, or None."""
        seconds = min(self._deadline - time.monotonic(), self._most_seconds)
        if seconds <= 0:
            raise OutOfTime(entry.describe())
        print(entry.describe(), file=sys.stderr)
        try:
            process = subprocess.run(
                [sys.executable, "-m", module, *arguments],
                cwd=_ROOT,
                env=self.variables,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds if math.isfinite(seconds) else None,
            )
        except subprocess.TimeoutExpired:
            if seconds < self._most_seconds:
                raise OutOfTime(entry.describe()) from None
            return f"stopped after {seconds:.0f} seconds"
        if process.returncode == 0:
            return None
        print(process.stderr, file=sys.stderr)
        return describe_failure(process.returncode, process.stderr)


def plan(workload: Workload, libraries: list[str], device: str, is_array: bool, threads: int) -> list[Entry]:
    """List what to measure. Beside a GPU, a CPU-only library still runs, except on the workloads sized for a GPU."""
    entries = []
    for name in sorted(libraries, key=lambda name: name != OURS):
        if name != OURS and not workload.admits(name):
            continue
        if workload.fewer_threads:
            counts = [count for count in workload.fewer_threads if count < threads and name == OURS]
            entries += [Entry(workload.name, name, "cpu", threads=count) for count in (None, *counts)]
        elif device in LIBRARIES[name].devices:
            inputs = ["host", "cupy"] if device == "cuda" and is_array and not workload.extras else ["host"]
            entries += [Entry(workload.name, name, device, input) for input in inputs]
        elif not workload.needs_gpu:
            entries.append(Entry(workload.name, name, "cpu"))
    return entries


def interleave(entries: list[Entry], repeats: int) -> Iterator[Entry]:
    """Take turns, so that a change in the machine's speed falls on all alike. An entry that failed drops out."""
    for _ in range(repeats):
        yield from (entry for entry in entries if entry.error is None)


def describe_failure(status: int, error_output: str) -> str:
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    lines = error_output.strip().splitlines()
    return f"{cause}: {lines[-1].strip()}" if lines else cause
