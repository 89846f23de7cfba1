"""Measure one library on one workload, in a process of its own: ``python -m benchmarks.worker JOB OUTPUT``."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from benchmarks.libraries import LIBRARIES
from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.loss import mean_loss
from benchmarks.memory import DevicePeak, HostPeak
from benchmarks.settings import Settings
from benchmarks.workloads import Split

WARM_UP_ROWS = 5_000
WARM_UP_ROUNDS = 2
_ENOUGH_SECONDS = 0.5
_MOST_CALLS = 7
_ONE_ROW_CALLS = 1_000


class Job(NamedTuple):
    library: str
    settings: Settings
    split_path: Path
    input: str
    times_one_row: bool


def measure(adapter: type[Adapter], job: Job) -> dict[str, float]:
    split: Split = joblib.load(job.split_path)
    settings = job.settings
    X_train = _on_device(split.X_train) if job.input == "cupy" else split.X_train
    _warm_up(adapter(replace(settings, rounds=WARM_UP_ROUNDS)), X_train, split)

    model = adapter(settings)
    model.tune(X_train, split.y_train)
    fit = partial(model.fit, X_train, split.y_train)
    with ExitStack() as stack:
        peaks: dict[str, HostPeak | DevicePeak] = {"host_bytes": stack.enter_context(HostPeak())}
        if settings.device == "cuda":
            peaks["device_bytes"] = stack.enter_context(DevicePeak())
        first_fit_seconds = _seconds(fit)
    measures = {name: float(peak.bytes) for name, peak in peaks.items()}
    measures["fit_seconds"] = _steady_seconds(fit, first_fit_seconds)

    start = time.perf_counter()
    predictions = model.predict(split.X_test)
    measures["predict_seconds"] = _steady_seconds(partial(model.predict, split.X_test), time.perf_counter() - start)
    measures["loss"] = mean_loss(settings.task, split.y_test, predictions)
    if job.times_one_row:
        measures["one_row_seconds"] = min(_one_row_seconds(way, split.X_test) for way in model.one_row_predictors())
    return measures


def _warm_up(model: Adapter, X_train: Features, split: Split) -> None:
    """Load the library's code and start its threads, and check the device before spending time on the wrong one."""
    model.fit(X_train[:WARM_UP_ROWS], split.y_train[:WARM_UP_ROWS])
    if not model.fitted_device().startswith(model.settings.device):
        raise RuntimeError(f"asked for {model.settings.device}, but the fit ran on {model.fitted_device()}")
    model.predict(split.X_test[:WARM_UP_ROWS])


def _on_device(X: np.ndarray) -> Features:
    import cupy

    on_device = cupy.asarray(X)
    cupy.cuda.Device().synchronize()
    return on_device


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _steady_seconds(call: Callable[[], object], first_seconds: float) -> float:
    """Repeat a call that is too short to time once, and return the median."""
    seconds = [first_seconds]
    while sum(seconds) < _ENOUGH_SECONDS and len(seconds) < _MOST_CALLS:
        seconds.append(_seconds(call))
    return statistics.median(seconds)


def _one_row_seconds(predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> float:
    return statistics.median(_seconds(partial(predict, row)) for row in X[:_ONE_ROW_CALLS, None])


def main(job_path: Path, output_path: Path) -> None:
    job: Job = joblib.load(job_path)
    adapter = LIBRARIES[job.library].load()
    output_path.write_text(json.dumps({"version": adapter.version, "measures": measure(adapter, job)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
