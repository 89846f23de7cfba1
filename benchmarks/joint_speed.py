"""Rankers and survival models, timed at equal settings: ``python -m benchmarks.joint_speed [cpu|cuda]``."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import gpuboost
from benchmarks import datasets
from benchmarks.joint_scores import concordance, mean_ndcg, signed_times
from benchmarks.libraries.gpuboost import make_estimator
from benchmarks.settings import Settings
from gpuboost.backends.cores import usable_cores

_REPEATS = 3
_ROUNDS = {"cpu": 50, "cuda": 200}
_QUERY_ROWS = 100
_TEST_ROWS = 50_000


def _compare(job: str, fits: dict[str, Callable[[], Any]], judge: Callable[[Any], float]) -> None:
    """The libraries take turns, so that a change in the machine's speed falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in fits}
    models = {}
    for _ in range(_REPEATS):
        for name, fit in fits.items():
            start = time.perf_counter()
            models[name] = fit()
            seconds[name].append(time.perf_counter() - start)
    for name, model in models.items():
        own, ours = statistics.median(seconds[name]), statistics.median(seconds["gpuboost"])
        print(f"| {job} | {name} | {own:.3f} | {own / ours:.2f} | {judge(model):.4f} |", flush=True)


def _shared_parameters(settings: Settings) -> dict[str, Any]:
    """Those that XGBoost and LightGBM spell alike."""
    return {
        "n_estimators": settings.rounds,
        "learning_rate": settings.learning_rate,
        "max_depth": settings.depth,
        "max_bin": settings.value_bins,
        "reg_lambda": settings.reg_lambda,
        "min_child_weight": settings.min_child_weight,
        "n_jobs": settings.threads,
        "device": settings.device,
    }


def time_rankers(settings: Settings, n_rows: int = 500_000, n_columns: int = 100) -> None:
    """All three pair the top 30 rows of a query with the rest."""
    X, signal = datasets.regression(n_rows + _TEST_ROWS, n_columns)
    y = np.digitize(signal, np.quantile(signal, [0.5, 0.8, 0.95, 0.99]))
    queries = np.arange(len(y)) // _QUERY_ROWS
    train, test = slice(n_rows), slice(n_rows, None)
    shared = _shared_parameters(settings)
    ours = gpuboost.GradientBoostingRanker(**make_estimator(settings).get_params())
    theirs: Any = xgboost.XGBRanker(**shared, lambdarank_pair_method="topk", lambdarank_num_pair_per_sample=30)
    fits = {
        "gpuboost": lambda: ours.fit(X[train], y[train], qid=queries[train]),
        "XGBoost": lambda: theirs.fit(X[train], y[train], qid=queries[train]),
    }
    if settings.device == "cpu":
        import lightgbm

        light: Any = lightgbm.LGBMRanker(**shared, num_leaves=settings.leaves, min_child_samples=1, verbose=-1)
        fits["LightGBM"] = lambda: light.fit(X[train], y[train], group=np.bincount(queries[train]))
    _compare("Ranking", fits, lambda model: mean_ndcg(y[test], model.predict(X[test]), queries[test]))


def time_survival(settings: Settings, n_rows: int = 1_000_000, n_columns: int = 28) -> None:
    X, signal = datasets.regression(n_rows + _TEST_ROWS, n_columns)
    lives, stays = np.random.default_rng(1).exponential(size=(2, len(X))) * [np.exp(-signal), np.ones(len(X))]
    y = pd.DataFrame({"event": lives < stays, "time": np.minimum(lives, stays)})
    train, test = slice(n_rows), slice(n_rows, None)
    ours = gpuboost.GradientBoostingSurvival(**make_estimator(settings).get_params())
    theirs: Any = xgboost.XGBRegressor(objective="survival:cox", **_shared_parameters(settings))
    labels = signed_times(y)[train]
    fits = {"gpuboost": lambda: ours.fit(X[train], y[train]), "XGBoost": lambda: theirs.fit(X[train], labels)}
    _compare("Cox", fits, lambda model: concordance(y[test], model.predict(X[test])))


def main(device: str = "cpu") -> None:
    settings = replace(Settings("regression", _ROUNDS[device], 6), threads=usable_cores(), device=device)
    print("| Job | Library | Fit, s | Over gpuboost's | Test NDCG@10 or concordance |\n|---|---|--:|--:|--:|")
    time_rankers(settings)
    time_survival(settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
