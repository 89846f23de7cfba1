"""Time and memory for jobs of an extreme shape, and Ctrl-C in a forest: ``python -m benchmarks.large_shapes``."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import gpuboost
from benchmarks import datasets
from benchmarks.memory import HostPeak, exit_unless_host_is_measurable
from gpuboost import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingRegressor


def list_jobs() -> Iterator[tuple[str, Callable[[], Any]]]:
    rng = np.random.default_rng(0)
    one_round = partial(GradientBoostingRegressor, n_estimators=1, colsample_bynode=1.0, device="cpu")
    frame = pd.DataFrame(rng.normal(size=(50, 20_000))).add_prefix("c")
    model = one_round(monotone_constraints=dict.fromkeys(frame, 1), interaction_constraints=[list(frame)])
    yield "A round on 50 x 20,000, all constrained by name", partial(model.fit, frame, frame["c0"])
    X = rng.normal(size=(50, 100_000))
    yield "A round on 50 x 100,000", partial(one_round().fit, X, X[:, 0])
    yield (
        "The same with `interaction_constraints`",
        partial(one_round(interaction_constraints=[[0, 1]]).fit, X, X[:, 0]),
    )
    stump = DecisionTreeClassifier(max_depth=1, device="cpu")
    yield "A stump on 20,000 rows of 10,000 classes", partial(stump.fit, X[:3, :20_000].T, np.arange(20_000) // 2)
    cells = rng.normal(size=20_000), (rng.integers(200, size=20_000), rng.integers(2**20, size=20_000))
    matrix = sparse.csr_array(cells, shape=(200, 2**20))
    yield "A round on a sparse 200 x 1,048,576", partial(one_round().fit, matrix, X[0, :200])
    deep = DecisionTreeRegressor(device="cpu").fit(np.eye(601), np.arange(601))
    yield "SHAP values of 20 rows at depth 600", partial(deep.shap_values, np.eye(20, 601))
    shops = rng.integers(50_000, size=200_000)
    model = one_round(n_estimators=100).fit(pd.DataFrame({"shop": [f"s{shop}" for shop in shops]}), shops % 7)
    yield "`trees_table` of 100 trees on 50,000 categories", model.trees_table


def seconds_to_stop_forest(X: np.ndarray, y: np.ndarray, delay: float) -> float:
    threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
    start = time.perf_counter()
    try:
        gpuboost.RandomForestRegressor(device="cpu").fit(X, y)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay
    raise RuntimeError("the fit ended before it was interrupted")


def main() -> None:
    exit_unless_host_is_measurable()
    print("| Job | Seconds | Memory, MiB |\n|---|--:|--:|")
    for name, job in list_jobs():
        job()  # compiles, or loads the compiled code
        with HostPeak() as peak:
            start = time.perf_counter()
            job()
            seconds = time.perf_counter() - start
        print(f"| {name} | {seconds:.2f} | {peak.bytes / 2**20:.0f} |", flush=True)
    X, y = datasets.regression(1_000_000, 28)
    gpuboost.RandomForestRegressor(2, device="cpu").fit(X[:999], y[:999])
    slowest = max(seconds_to_stop_forest(X, y, delay) for delay in (1, 2, 3, 4, 5, 6))
    print(f"Ctrl-C in a forest on 1M x 28, slowest of six moments: {slowest:.2f} s")


if __name__ == "__main__":
    main()
