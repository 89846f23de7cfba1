"""Two one-thread workers on 1M x 28, beside one process and ``xgboost.dask``: ``python -m benchmarks.dask_speed``."""

import statistics
import time
from typing import Any

import dask.array as da
import numpy as np
import xgboost.dask
from distributed import Client, LocalCluster
from sklearn.metrics import log_loss

import gpuboost.dask
from benchmarks import datasets

_ROWS, _TEST_ROWS, _COLUMNS, _PARTS, _REPEATS = 1_000_000, 200_000, 28, 8, 3
_SETTINGS: dict[str, Any] = {"learning_rate": 0.1, "max_depth": 8, "min_child_weight": 1, "reg_lambda": 1}
_SETTINGS |= {"subsample": 1, "colsample_bynode": 1, "device": "cpu"}


def make_models(rounds: int) -> dict[str, Any]:
    return {
        "gpuboost.dask": gpuboost.dask.GradientBoostingClassifier(n_estimators=rounds, n_jobs=1, **_SETTINGS),
        "one process": gpuboost.GradientBoostingClassifier(n_estimators=rounds, n_jobs=2, **_SETTINGS),
        "xgboost.dask": xgboost.dask.DaskXGBClassifier(n_estimators=rounds, max_bin=255, n_jobs=1, **_SETTINGS),
    }


def open_cluster(n_workers: int, **options: Any) -> LocalCluster:
    return LocalCluster(
        n_workers=n_workers, threads_per_worker=1, dashboard_address="127.0.0.1:0", host="127.0.0.1", **options
    )


def spread(client: Client, array: np.ndarray) -> da.Array:
    """Evenly over the workers."""
    workers, blocks = sorted(client.nthreads()), []
    for index, part in enumerate(np.split(array, _PARTS)):
        future = client.scatter(part, workers=workers[index % len(workers)])
        blocks.append(da.from_delayed(future, part.shape, part.dtype))
    return da.concatenate(blocks)


def main() -> None:
    X, y = datasets.binary(_ROWS + _TEST_ROWS, _COLUMNS)
    seconds, losses = dict[str, list[float]](), dict[str, float]()
    with open_cluster(2) as cluster, Client(cluster) as client:
        on_workers = [spread(client, each[:_ROWS]) for each in (X, y)]
        for rounds in (1, *[100] * _REPEATS):  # the first imports, and loads compiled code
            for name, model in make_models(rounds).items():
                is_spread = name.endswith("dask")
                start = time.perf_counter()
                model.fit(*on_workers if is_spread else (X[:_ROWS], y[:_ROWS]))
                seconds.setdefault(name, []).append(time.perf_counter() - start)
                test = da.from_array(X[_ROWS:], (20_000, -1)) if is_spread else X[_ROWS:]
                losses[name] = log_loss(y[_ROWS:], np.asarray(model.predict_proba(test)))
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    print("| | Fit, s | Over gpuboost.dask's | Test log loss |\n|---|--:|--:|--:|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / medians['gpuboost.dask']:.2f} | {losses[name]:.5f} |")


if __name__ == "__main__":
    main()
