"""Measure one library on one workload, in a process of its own: ``python -m benchmarks.worker JOB OUTPUT``."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from benchmarks import device
from benchmarks.libraries import LIBRARIES
from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.loss import mean_loss
from benchmarks.memory import DevicePeak, HostPeak
from benchmarks.settings import Settings
from benchmarks.workloads import Extra, Split

# A GPU loads a kernel when it is first used, and a small table does not use those of a large one.
WARM_UP_ROWS = {"cpu": 5_000, "cuda": 40_000}
WARM_UP_ROUNDS = 2
_ENOUGH_SECONDS = 0.5
_MOST_CALLS = 7
_ONE_ROW_CALLS = 1_000
_ROWS_PER_PAIRED_ROW = 25  # interaction values are timed on this fraction of the test rows


class Job(NamedTuple):
    library: str
    settings: Settings
    split_path: Path
    input: str
    extras: tuple[Extra, ...] = ()
    samples_memory: bool = False  # the sampler's thread would disturb a time, so such a process takes none


def measure(adapter: type[Adapter], job: Job) -> dict[str, float]:
    split: Split = joblib.load(job.split_path)
    split = split._replace(X_train=adapter.as_input(split.X_train), X_test=adapter.as_input(split.X_test))
    settings = job.settings
    X_train = device.to_device(split.X_train) if job.input == "cupy" else split.X_train
    _warm_up(adapter(replace(settings, rounds=WARM_UP_ROUNDS)), X_train, split)

    model = adapter(settings)
    model.tune(X_train, split.y_train)
    if job.samples_memory:
        with DevicePeak() as peak:
            model.fit(X_train, split.y_train)
        return {"device_bytes": float(peak.bytes)}
    if LIBRARIES[job.library].only_predicts:
        model.fit(X_train, split.y_train)
        measures = {}
    else:
        measures = _time_fit(model, X_train, split.y_train)

    measures["predict_seconds"], predictions = _time(partial(model.predict, split.X_test))
    measures["loss"] = mean_loss(settings.task, split.y_test, predictions)
    if "one_row" in job.extras:
        measures["one_row_seconds"] = min(_one_row_seconds(way, split.X_test) for way in model.one_row_predictors())
    if "gpu_rows" in job.extras:
        measures["gpu_rows_seconds"] = _time_gpu_rows(model, split.X_test, predictions)
    if "shap" in job.extras:
        measures |= _time_shap(model, split.X_test, predictions)
    return measures


def _warm_up(model: Adapter, X_train: Features, split: Split) -> None:
    """Load the library's code and start its threads, and check the device before spending time on the wrong one."""
    n_rows = WARM_UP_ROWS[model.settings.device]
    model.fit(X_train[:n_rows], split.y_train[:n_rows])
    if not model.fitted_device().startswith(model.settings.device):
        raise RuntimeError(f"asked for {model.settings.device}, but the fit ran on {model.fitted_device()}")
    model.predict(split.X_test[:n_rows])


def _time_fit(model: Adapter, X: Features, y: np.ndarray) -> dict[str, float]:
    def fit() -> dict[str, float]:
        start = time.perf_counter()
        model.fit(X, y)
        end, middle = time.perf_counter(), model.ingest_end
        parts = {} if middle is None else {"ingest_seconds": middle - start, "rounds_seconds": end - middle}
        return {"fit_seconds": end - start, **parts}

    with HostPeak() as peak:  # it reads the system's own mark afterwards, and does nothing meanwhile
        fits = [fit()]
    while _needs_more([each["fit_seconds"] for each in fits]):
        fits.append(fit())
    return {"host_bytes": peak.bytes} | {name: statistics.median(each[name] for each in fits) for name in fits[0]}


def _time_gpu_rows(model: Adapter, X: np.ndarray, expected: np.ndarray) -> float:
    """The rows are on the GPU already, and the predictions stay there."""
    on_device = device.to_device(X)

    def predict() -> Features:
        predictions = model.predict(on_device)
        device.wait()
        return predictions

    predict()
    seconds, predictions = _time(predict)
    np.testing.assert_allclose(device.to_host(predictions), expected, atol=1e-4, err_msg="from GPU and host rows")
    return seconds


def _time_shap(model: Adapter, X: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    measures = {}
    for name, n_rows in {"shap": len(X), "interaction": max(len(X) // _ROWS_PER_PAIRED_ROW, 2)}.items():
        explain = partial(model.explain, in_pairs=name == "interaction")
        rows = device.to_device(X[:n_rows]) if model.settings.device == "cuda" else X[:n_rows]
        explain(rows[:2])
        measures[f"{name}_seconds"], values = _time(partial(explain, rows))
        biases = predictions[:n_rows] - values.reshape(n_rows, -1).sum(axis=1)
        if not np.ptp(biases) < 0.01 * predictions.std():
            raise ValueError(f"the {name} values do not add up to the predictions")
    return measures


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _needs_more(seconds: list[float]) -> bool:
    """Whether a call is too short to be timed by these repeats alone."""
    return sum(seconds) < _ENOUGH_SECONDS and len(seconds) < _MOST_CALLS


def _time(call: Callable[[], Features]) -> tuple[float, Features]:
    """Return the median time, and the first result."""
    start = time.perf_counter()
    result = call()
    seconds = [time.perf_counter() - start]
    while _needs_more(seconds):
        seconds.append(_seconds(call))
    return statistics.median(seconds), result


def _one_row_seconds(predict: Callable[[Features], np.ndarray], X: Features) -> float:
    rows = [X[row : row + 1] for row in range(min(_ONE_ROW_CALLS, len(X)))]
    return statistics.median(_seconds(partial(predict, row)) for row in rows)


def main(job_path: Path, output_path: Path) -> None:
    job: Job = joblib.load(job_path)
    adapter = LIBRARIES[job.library].load()
    output_path.write_text(json.dumps({"version": adapter.version, "measures": measure(adapter, job)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
