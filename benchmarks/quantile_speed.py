"""Losses whose leaves are refitted, beside LightGBM at equal rounds: ``python -m benchmarks.quantile_speed``."""

import statistics
import time

import lightgbm
from sklearn.metrics import mean_pinball_loss

from benchmarks import datasets
from benchmarks.libraries.gpuboost import make_estimator
from benchmarks.settings import Settings
from gpuboost.backends.cores import usable_cores

_REPEATS = 3
_COLUMNS = 20
_QUANTILE = 0.9
_SETTINGS = Settings("regression", 300, 6, threads=usable_cores())


def compare(rows: int) -> str:
    X, y = datasets.regression(2 * rows, _COLUMNS)
    ours = make_estimator(_SETTINGS).set_params(objective="quantile", quantile_alpha=_QUANTILE)
    theirs = lightgbm.LGBMRegressor(
        objective="quantile",
        alpha=_QUANTILE,
        n_estimators=_SETTINGS.rounds,
        learning_rate=_SETTINGS.learning_rate,
        max_depth=_SETTINGS.depth,
        num_leaves=_SETTINGS.leaves,
        min_child_samples=_SETTINGS.min_rows,
        min_child_weight=_SETTINGS.min_child_weight,
        reg_lambda=_SETTINGS.reg_lambda,
        n_jobs=_SETTINGS.threads,
        verbose=-1,
    )
    times: list[list[float]] = [[], []]
    for _ in range(1 + _REPEATS):  # the first warms up
        for model, own in zip((ours, theirs), times, strict=True):
            start = time.perf_counter()
            model.fit(X[:rows], y[:rows])
            own.append(time.perf_counter() - start)
    seconds = [statistics.median(own[1:]) for own in times]
    losses = [mean_pinball_loss(y[rows:], model.predict(X[rows:]), alpha=_QUANTILE) for model in (ours, theirs)]
    ratios = f"{seconds[1] / seconds[0]:.2f} | {losses[0] / losses[1] - 1:+.2%}"
    return f"| {rows:,} | {seconds[0]:.2f} | {seconds[1]:.2f} | {ratios} |"


def main() -> None:
    print("| Rows | gpuboost, s | LightGBM, s | Ratio | Test loss over LightGBM's |\n|--:|--:|--:|--:|--:|")
    for rows in (8_000, 200_000):
        print(compare(rows), flush=True)


if __name__ == "__main__":
    main()
