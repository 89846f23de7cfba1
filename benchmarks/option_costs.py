"""What sampling saves, what evaluation adds and how soon Ctrl-C is felt: ``python -m benchmarks.option_costs``."""

import signal
import statistics
import threading
import time
from typing import Any

import numpy as np

from benchmarks import datasets
from gpuboost import GradientBoostingClassifier

_REPEATS = 3
_BASE: dict[str, Any] = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 8,
    "subsample": 1.0,
    "colsample_bynode": 1.0,
}


def compare(rows: int, columns: int, cases: dict[str, dict[str, Any]]) -> None:
    X, y = datasets.binary(rows + rows // 10, columns)
    seconds: dict[str, list[float]] = {name: [] for name in ("plain", "eval_set of a tenth", *cases)}
    for _ in range(_REPEATS):
        for name, times in seconds.items():
            model = GradientBoostingClassifier(**_BASE | cases.get(name, {}))
            start = time.perf_counter()
            model.fit(X[:rows], y[:rows], eval_set=[(X[rows:], y[rows:])] if name.startswith("eval") else None)
            times.append(time.perf_counter() - start)
    plain = statistics.median(seconds.pop("plain"))
    print(f"{rows:,} x {columns} on {model.device_}: {plain:.2f} s. Over that:")
    for name, times in seconds.items():
        print(f"  {name}: {statistics.median(times) / plain:.2f}")


def seconds_to_stop(X: np.ndarray, y: np.ndarray, delay: float) -> float:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
    start = time.perf_counter()
    try:
        GradientBoostingClassifier(**_BASE).set_params(n_estimators=10**6).fit(X, y)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay
    raise RuntimeError("the fit ended before it was interrupted")


def main() -> None:
    names = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
    cases: dict[str, dict[str, Any]] = {f"{name}=0.25": {name: 0.25} for name in names}
    cases["goss"] = {"sampling_method": "goss"}
    cases["eval_set of a tenth, by AUC"] = {"eval_metric": "auc"}
    compare(1_000_000, 28, cases)
    compare(50_000, 200, cases)
    X, y = datasets.binary(10_000_000, 28)
    slowest = max(seconds_to_stop(X, y, delay) for delay in (0.1, 0.4, 0.8, 1.5, 2.5, 4))
    print(f"Ctrl-C on {len(X):,} x 28, slowest of six moments: {slowest:.2f} s")


if __name__ == "__main__":
    main()
