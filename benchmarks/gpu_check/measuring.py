"""The check's work on the GPU. Each task yields its findings, as the keys that they are saved under and a value."""

import contextlib
import copy
import hashlib
import os
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from benchmarks.device import to_host
from benchmarks.gpu_check.jobs import Job
from benchmarks.gpu_check.kernel_times import time_kernels
from benchmarks.gpu_check.machine import Machine
from benchmarks.gpu_check.shared_atomics import measure_adds_per_second
from benchmarks.workloads import Split
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.launcher import PTX_FOLDER
from gpuboost.backends.tuning import override
from gpuboost.native.loading import load_library

Findings = Iterator[tuple[tuple[str, ...], Any]]

_COMPARED_ROWS = 10_000
_MOST_REPEATS = 3
_ENOUGH_SECONDS = 2.0


def smoke(machine: Machine) -> Findings:
    """This also compiles all the code of both devices, so that no later process has to."""
    keys = np.random.default_rng(0).integers(0, 2**64, 10_000, np.uint64)
    found = np.empty_like(keys)
    paths = sorted(PTX_FOLDER.glob("*.ptx"))
    with discovery.open_driver(0) as driver:
        yield ("limits",), driver.limits._asdict()
        driver.preload(paths)
        load_library()
        for path in paths:
            driver.load(path, path.stem)
        yield ("loaded_kernels",), len(paths)
        buffer = driver.allocate(keys.nbytes)
        driver.upload(buffer.address, keys)
        driver.replay(driver.capture(lambda: driver.zero(buffer.address, 800)))
        driver.download(found, buffer.address)
    keys[:100] = 0
    np.testing.assert_array_equal(found, keys)


def atomics(machine: Machine) -> Findings:
    yield ("shared_atomics_per_second",), measure_adds_per_second(machine)


def compare_and_time(machine: Machine, job: Job, path: Path) -> Findings:
    """The bits are compared at full size, where blocks run at once. That call also warms the timed ones up."""
    work = _Work(machine, job, path)
    yield ("shape",), work.shape
    expected = work.digest(work.prepare("host", job.n_compared_trees, on_cpu=True)())
    for input in job.inputs:
        try:
            short, whole = work.prepare(input, job.n_compared_trees), work.prepare(input)
        except ImportError as error:  # a frame on the GPU needs cuDF, and a sparse matrix needs cuSPARSE
            yield (input, "not_run"), str(error).partition("\n")[0]
            continue
        take_compiled()  # making the input is not gpuboost's work
        with warnings.catch_warnings(record=True) as caught, _leave_free(job.free_bytes):
            warnings.simplefilter("always", UserWarning)
            with mock.patch.object(discovery, "open_driver", wraps=discovery.open_driver) as open_driver:
                result = short()
            if not open_driver.called:
                raise RuntimeError(f"the work on {input} input did not use the GPU")
            yield (input, "same_bits"), work.digest(result) == expected
            seconds, result = _time(machine, whole)
        yield (input, "seconds"), seconds
        yield ("rounds",), work.count_rounds(result)
        for message in sorted({str(each.message) for each in caught if issubclass(each.category, UserWarning)}):
            yield (input, "problem"), message
        if n_compiled := take_compiled():
            yield (input, "problem"), f"CuPy compiled {n_compiled} kernels of its own"


def split_by_kernel(machine: Machine, job: Job, path: Path) -> Findings:
    call = _Work(machine, job, path).prepare(job.inputs[-1], job.n_short_trees)
    call()
    with override(use_graphs=False):
        kernels = time_kernels(machine, call)
    yield ("rounds",), job.n_short_trees
    yield ("kernels",), [kernel._asdict() for kernel in kernels]


def sweep(machine: Machine, job: Job, path: Path) -> Findings:
    """Vary one choice at a time from the defaults."""
    work = _Work(machine, job, path)
    call = work.prepare(job.inputs[-1], job.n_short_trees)
    expected = work.digest(call())
    for setting, values in (job.choices or {}).items():
        for value in values:
            with override(**{setting: value}):
                seconds, result = _time(machine, call)
            yield (f"{setting}={value}", "seconds"), seconds
            yield (f"{setting}={value}", "same_bits"), work.digest(result) == expected


def take_compiled() -> int:
    """Count and remove the kernels that CuPy has compiled, in any process. The command gave it an empty folder."""
    paths = list(Path(os.environ["CUPY_CACHE_DIR"]).glob("*.cubin"))
    for path in paths:
        path.unlink()
    return len(paths)


class _Work:
    """One job on its table: a fit, or a method of one fitted model."""

    def __init__(self, machine: Machine, job: Job, path: Path) -> None:
        self._machine = machine
        self._job = job
        self._split: Split = joblib.load(path)
        self._device = job.devices[0] if len(job.devices) == 1 else list(job.devices)
        self._X = self._split.X_train if job.method == "fit" else self._split.X_test
        self._on_gpu: Any = None
        self.shape = self._X.shape
        n_rows = self._split.X_train.shape[0]
        self._queries = {"qid": np.arange(n_rows) * job.n_queries // n_rows} if job.n_queries else {}
        if job.method != "fit":
            self._model = self._fit(self._split.X_train, self._split.y_train, device=job.devices[0])

    def prepare(self, input: str, n_trees: int | None = None, on_cpu: bool = False) -> Callable[[], Any]:
        """Return the call that does the work, with its input in place."""
        if input == "gpu" and self._on_gpu is None:
            self._on_gpu = self._machine.to_device(self._X)
        X, y = self._on_gpu if input == "gpu" else self._X, self._split.y_train
        device = "cpu" if on_cpu else self._device
        if self._job.method != "fit":
            return partial(getattr(copy.copy(self._model).set_params(device=device), self._job.method), X)
        if input == "gpu" and isinstance(y, pd.Series):
            y = self._machine.to_device(y)
        return partial(self._fit, X, y, device=device, **({} if n_trees is None else {"n_estimators": n_trees}))

    def digest(self, result: Any) -> bytes:
        """A fitted model is judged by what it predicts on the CPU, so a fault in predicting fails another job."""
        if self._job.method == "fit":
            model = result.set_params(device="cpu")
            result = (model.predict_proba if is_classifier(model) else model.predict)(
                self._split.X_test[:_COMPARED_ROWS]
            )
        return hashlib.sha256(np.ascontiguousarray(to_host(result)).data).digest()

    def count_rounds(self, result: Any) -> int:
        model = result if self._job.method == "fit" else self._model
        return int(model.n_estimators_ if hasattr(model, "n_estimators_") else model.n_estimators)

    def _fit(self, X: Any, y: Any, **parameters: Any) -> Any:
        return clone(self._job.estimator).set_params(**parameters).fit(X, y, **self._queries)


def _time(machine: Machine, call: Callable[[], Any]) -> tuple[float, Any]:
    """A short call is repeated, and the median kept. gpuboost has waited for the GPU when a call returns."""
    seconds: list[float] = []
    while sum(seconds) < _ENOUGH_SECONDS and len(seconds) < _MOST_REPEATS:
        result = None  # freeing the last result is not part of the call
        start = machine.now()
        result = call()
        seconds.append(machine.now() - start)
    return statistics.median(seconds), result


@contextlib.contextmanager
def _leave_free(n_bytes: int | None) -> Iterator[None]:
    held = []
    if n_bytes is not None:
        with discovery.open_driver(0) as driver:
            held.append(driver.allocate(max(driver.free_bytes() - n_bytes, 1)))
    try:
        yield
    finally:
        held.clear()
