"""The fits of one case: beside the CPU's, whole, kernel by kernel, and with each open choice varied."""

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.base import is_classifier

from benchmarks.gpu_check.cases import Case
from benchmarks.gpu_check.kernel_times import KernelTime, time_kernels
from benchmarks.gpu_check.machine import Machine
from benchmarks.workloads import Split
from gpuboost.backends.tuning import override

N_COMPARED_TREES = 3
_COMPARED_ROWS = 10_000
_MOST_REPEATS = 3
_ENOUGH_SECONDS = 2.0


class Trial(NamedTuple):
    setting: str
    value: int
    seconds: float
    same_bits: bool


class Fits:
    def __init__(self, machine: Machine, case: Case, split: Split) -> None:
        self._machine = machine
        self._case = case
        self._X, self._y = split.X_train, split.y_train
        self._X_test = split.X_test[:_COMPARED_ROWS]
        self._X_on_device = machine.to_device(self._X)
        self._fit(self._X_on_device, n_estimators=1)  # the driver compiles the PTX for this GPU on first use

    def gives_the_cpus_bits(self) -> bool:
        """At full size, where blocks run at once."""
        on_cpu = self._fit(self._X, n_estimators=N_COMPARED_TREES, device="cpu")
        return self._predict(self._fit(self._X_on_device, n_estimators=N_COMPARED_TREES)) == self._predict(on_cpu)

    def whole_fit_seconds(self) -> dict[str, float]:
        return {"host_input": self._time_fit(self._X)[0], "device_input": self._time_fit(self._X_on_device)[0]}

    def kernel_times(self) -> list[KernelTime]:
        n_trees = self._case.n_short_trees
        with override(use_graphs=False):
            return time_kernels(self._machine, lambda: self._fit(self._X_on_device, n_estimators=n_trees))

    def sweep(self) -> Iterator[Trial]:
        """Vary one choice at a time from the defaults."""
        n_trees = self._case.n_short_trees
        expected = self._predict(self._fit(self._X_on_device, n_estimators=n_trees))
        for setting, values in self._case.choices.items():
            for value in values:
                with override(**{setting: value}):
                    seconds, model = self._time_fit(self._X_on_device, n_estimators=n_trees)
                yield Trial(setting, value, seconds, self._predict(model) == expected)

    def _time_fit(self, X: Any, **parameters: Any) -> tuple[float, Any]:
        """A short fit is repeated, and the median kept."""
        seconds: list[float] = []
        while sum(seconds) < _ENOUGH_SECONDS and len(seconds) < _MOST_REPEATS:
            start = self._machine.now()
            model = self._fit(X, **parameters)
            seconds.append(self._machine.now() - start)
        return statistics.median(seconds), model

    def _fit(self, X: Any, device: str = "cuda", **parameters: Any) -> Any:
        return self._case.estimator().set_params(device=device, **parameters).fit(X, self._y)

    def _predict(self, model: Any) -> bytes:
        return (model.predict_proba if is_classifier(model) else model.predict)(self._X_test).tobytes()
