"""Default models of real frames, beside default CatBoost: ``python -m benchmarks.default_speed``."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import catboost
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import gpuboost
from benchmarks import real_tables
from gpuboost.backends.cores import usable_cores

_REPEATS = 3
_PREDICTED_ROWS = 1_000_000


def make_models(X: pd.DataFrame) -> list[Any]:
    categorical = list(X.select_dtypes(exclude="number"))
    return [
        gpuboost.GradientBoostingClassifier(device="cpu", random_state=0),
        catboost.CatBoostClassifier(
            cat_features=categorical, thread_count=usable_cores(), random_seed=0, verbose=0, allow_writing_files=False
        ),
    ]


def compare(job: str, calls: list[Callable[[], object]]) -> str:
    """Time gpuboost's call and CatBoost's in turn, after one of each to warm up."""
    times: list[list[float]] = [[], []]
    for _ in range(1 + _REPEATS):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(own[1:]) for own in times)
    return f"| {job} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} |"


def main() -> None:
    print("| Job | gpuboost, s | CatBoost, s | Ratio |\n|---|--:|--:|--:|")
    X, y = real_tables.load("mlc_churn")
    print(compare(f"Fit {len(X):,} customers", [partial(model.fit, X, y) for model in make_models(X)]), flush=True)

    X_train, X_test, y_train, y_test = train_test_split(*real_tables.load("flights"), test_size=0.2, random_state=0)
    models = [model.fit(X_train, y_train) for model in make_models(X_train)]
    as_text = X_test.take(np.arange(_PREDICTED_ROWS) % len(X_test))
    as_categories = as_text.astype(dict.fromkeys(as_text.select_dtypes(exclude="number"), "category"))
    for form, rows in {"text": as_text, "`category`": as_categories}.items():
        calls: list[Callable[[], object]] = [partial(model.predict_proba, rows) for model in models]
        print(compare(f"Predict {len(rows):,} flights, with {form} columns", calls), flush=True)
    ours, theirs = (log_loss(y_test, model.predict_proba(X_test)) for model in models)
    print(f"\nThe flights' test log loss is {ours:.4f} with {models[0].n_estimators_} trees of gpuboost's,", end=" ")
    print(f"and {theirs:.4f} with {models[1].tree_count_} of CatBoost's.")


if __name__ == "__main__":
    main()
