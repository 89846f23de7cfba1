"""Peak memory of a fit from batches, beside one from the whole array: ``python -m benchmarks.out_of_core``."""

import argparse
import resource
import time
from collections.abc import Iterator

import numpy as np

import gpuboost
from benchmarks.memory import exit_unless_host_is_measurable

_COLUMNS, _BATCH_ROWS = 28, 500_000


def make_batch(index: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(index)
    X = rng.random((_BATCH_ROWS, _COLUMNS), np.float32)
    return X, np.sin(6 * X[:, 0]) + X[:, 1] * X[:, -1] + rng.random(_BATCH_ROWS, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    exit_unless_host_is_measurable()
    n_batches = options.rows // _BATCH_ROWS

    def read() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return map(make_batch, range(n_batches))

    def fit(*data: object) -> gpuboost.GradientBoostingRegressor:
        start = time.perf_counter()
        model = gpuboost.GradientBoostingRegressor(n_estimators=options.rounds, max_depth=8, device="cpu").fit(*data)
        print(f"  fit: {time.perf_counter() - start:.1f} s", flush=True)
        return model

    print(f"{n_batches * _BATCH_ROWS:,} x {_COLUMNS} float32. From batches:")
    streamed = fit(gpuboost.Dataset.from_batches(read))
    print(
        f"  peak memory of the whole process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
    )

    print("From one array:")
    X, y = np.empty((n_batches, _BATCH_ROWS, _COLUMNS), np.float32), np.empty((n_batches, _BATCH_ROWS), np.float32)
    for index, batch in enumerate(read()):
        X[index], y[index] = batch
    whole = fit(X.reshape(-1, _COLUMNS), y.reshape(-1))
    np.testing.assert_equal(streamed.trees_table(), whole.trees_table())
    print("The models are equal.")


if __name__ == "__main__":
    main()
