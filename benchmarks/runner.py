"""Run the libraries in turn, each measurement in a new process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from benchmarks import first_fit
from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.loss import loss_name
from benchmarks.results import STARTUP, Entry, Results
from benchmarks.settings import Settings
from benchmarks.worker import Job
from benchmarks.workloads import Workload

_ROOT = Path(__file__).parent.parent


class Runner:
    """Adds entries to ``results``, and keeps the files that it shares with its processes in ``scratch``."""

    def __init__(self, results: Results, libraries: list[str], repeats: int, threads: int, scratch: Path) -> None:
        self.results = results
        self.libraries = libraries
        self.repeats = repeats
        self.threads = threads
        self.scratch = scratch
        self.variables = os.environ | {"OMP_NUM_THREADS": str(threads)}

    def run_workload(self, workload: Workload) -> None:
        split_path, job_path, output_path = (self.scratch / name for name in ("split", "job", "output"))
        split = workload.load()
        joblib.dump(split, split_path)
        entries = plan(workload, self.libraries, self.results.device, isinstance(split.X_train, np.ndarray))
        description = _describe(workload.train_rows, split.X_train.shape[1], workload.settings)
        del split  # The workers need the memory.

        loss = loss_name(workload.settings.task)
        self.results.descriptions[workload.name] = f"{description}; {loss} on {workload.test_rows:,} test rows"
        self.results.entries += entries
        for entry in interleave(entries, self.repeats):
            settings = replace(workload.settings, device=entry.device, threads=self.threads)
            joblib.dump(Job(entry.library, settings, split_path, entry.input, workload.times_one_row), job_path)
            self._run(entry, "benchmarks.worker", str(job_path), str(output_path))
            if entry.error is None:
                output = json.loads(output_path.read_text())
                self.results.versions[entry.library] = output["version"]
                entry.add(output["measures"])

    def run_startup(self) -> None:
        """Time whole processes on the CPU. Each library's first is kept apart: ours starts from an empty cache."""
        # Later workloads inherit this cache, so that a run compiles only once.
        self.variables["GPUBOOST_CACHE_DIR"] = str(self.scratch / "cache")
        able = [name for name in self.libraries if "cpu" in LIBRARIES[name].devices]
        entries = [Entry(STARTUP, name, "cpu") for name in able if not LIBRARIES[name].only_predicts]
        description = _describe(first_fit.ROWS, first_fit.COLUMNS, first_fit.SETTINGS)
        self.results.descriptions[STARTUP] = f"A new process imports the library and fits {description}"
        self.results.entries += entries
        for entry in interleave(entries, 1 + self.repeats):
            start = time.perf_counter()
            self._run(entry, "benchmarks.first_fit", entry.library, str(self.threads))
            seconds = time.perf_counter() - start
            entry.add({"later_process_seconds" if entry.samples else "first_process_seconds": seconds})

    def _run(self, entry: Entry, module: str, *arguments: str) -> None:
        print(f"{entry.workload}: {entry.library} on {entry.device}, {entry.input} input", file=sys.stderr)
        command = [sys.executable, "-m", module, *arguments]
        process = subprocess.run(
            command, cwd=_ROOT, env=self.variables, capture_output=True, text=True, errors="replace"
        )
        if process.returncode != 0:
            print(process.stderr, file=sys.stderr)
            entry.error = describe_failure(process.returncode, process.stderr)


def plan(workload: Workload, libraries: list[str], device: str, is_array: bool) -> list[Entry]:
    """List what to measure. Beside a GPU, a CPU-only library still runs, except on the workloads sized for a GPU."""
    entries = []
    for name in sorted(libraries, key=lambda name: name != OURS):
        if name != OURS and workload.peers is not None and name not in workload.peers:
            continue
        if LIBRARIES[name].only_predicts and not workload.times_one_row:
            continue
        if device in LIBRARIES[name].devices:
            inputs = ["host", "cupy"] if device == "cuda" and is_array else ["host"]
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


def _describe(rows: int, columns: int, settings: Settings) -> str:
    size = f"{settings.max_leaves} leaves" if settings.max_leaves else f"depth {settings.depth}"
    return f"{rows:,} x {columns:,}, {settings.task}, {settings.rounds} rounds, {size}"
