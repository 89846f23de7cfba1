"""Default models on real tables, beside CatBoost's and a constant: ``python -m benchmarks.accuracy``."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import gpuboost
from benchmarks import real_tables
from gpuboost.backends.cores import usable_cores

MOST_MEDIAN, MOST_GEOMETRIC_MEAN, MOST_TIME_SHARE, MOST_OVER_CONSTANT = 1.0, 1.02, 0.1, 1.02
_TEST_SHARE = 0.25


def _gpuboost(X: pd.DataFrame, has_labels: bool) -> tuple[Any, pd.DataFrame]:
    return (gpuboost.GradientBoostingClassifier if has_labels else gpuboost.GradientBoostingRegressor)(device="cpu"), X


def _catboost(X: pd.DataFrame, has_labels: bool) -> tuple[Any, pd.DataFrame]:
    """It must be told which columns are text, and takes no missing value in them."""
    import catboost

    text = list(X.select_dtypes(exclude=["number", "bool"]))
    kind = catboost.CatBoostClassifier if has_labels else catboost.CatBoostRegressor
    model = kind(cat_features=text, verbose=False, allow_writing_files=False, thread_count=usable_cores())
    return model, X.assign(**{name: X[name].astype(object).fillna("missing") for name in text})


def _constant(X: pd.DataFrame, has_labels: bool) -> tuple[Any, pd.DataFrame]:
    return (DummyClassifier if has_labels else DummyRegressor)(), X


_MAKERS: dict[str, Callable[..., Any]] = {"gpuboost": _gpuboost, "catboost": _catboost, "constant": _constant}


def measure(name: str, n_splits: int) -> dict[str, Any]:
    """Each library's mean test loss and fit time. A large table has fewer splits, as its test rows tell enough."""
    X, y = real_tables.load(name)
    has_labels, n_splits = y.dtype.kind != "f", min(n_splits, 2) if len(y) > 20_000 else n_splits
    figures: dict[str, list[tuple[float, float]]] = {library: [] for library in _MAKERS}
    for seed in range(n_splits):
        rows = np.arange(len(y))
        train, test = train_test_split(
            rows, test_size=_TEST_SHARE, random_state=seed, stratify=y if has_labels else None
        )
        for library, make in _MAKERS.items():
            model, table = make(X, has_labels)
            start = time.perf_counter()
            model.fit(table.iloc[train], y[train])
            seconds = time.perf_counter() - start
            if has_labels:
                loss = log_loss(y[test], model.predict_proba(table.iloc[test]))
            else:
                loss = root_mean_squared_error(y[test], model.predict(table.iloc[test]))
            figures[library].append((loss, seconds))
    means = {
        library: dict(zip(("loss", "seconds"), np.mean(pairs, axis=0), strict=True))
        for library, pairs in figures.items()
    }
    return {"table": name, "rows": len(y), "splits": n_splits, **means}


def describe(result: dict[str, Any]) -> str:
    ours, theirs, constant = (result[library] for library in _MAKERS)
    losses = f"{ours['loss']:.5g} | {ours['loss'] / theirs['loss']:.3f} | {ours['loss'] / constant['loss']:.3f}"
    return f"| {result['table']} | {result['rows']:,} | {losses} | {ours['seconds']:.2f} | {theirs['seconds']:.1f} |"


def judge(results: list[dict[str, Any]]) -> list[str]:
    def gather(library: str, figure: str) -> np.ndarray:
        return np.array([result[library][figure] for result in results])

    ratios = gather("gpuboost", "loss") / gather("catboost", "loss")
    checks = {
        "Median loss over CatBoost's": (np.median(ratios), MOST_MEDIAN),
        "Geometric mean": (np.exp(np.log(ratios).mean()), MOST_GEOMETRIC_MEAN),
        "Total fit time over CatBoost's": (
            gather("gpuboost", "seconds").sum() / gather("catboost", "seconds").sum(),
            MOST_TIME_SHARE,
        ),
        "Worst loss over a constant's": (
            (gather("gpuboost", "loss") / gather("constant", "loss")).max(),
            MOST_OVER_CONSTANT,
        ),
    }
    return [
        f"{name}: {value:.3f}, at most {most}: {'met' if value <= most else 'missed'}"
        for name, (value, most) in checks.items()
    ]


def main() -> None:
    groups = {"main": real_tables.MAIN, "further": real_tables.FURTHER}
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    X, y = real_tables.load("Hitters")
    _gpuboost(X, False)[0].fit(X, y)  # compiles, or loads the compiled code
    for group in options.groups:
        print(f"\n| Table ({group}) | Rows | Loss | Over CatBoost's | Over a constant's | Fit, s | CatBoost, s |")
        print("|---" + "|--:" * 6 + "|")
        results = []
        for name in groups[group]:
            results.append(measure(name, options.splits))
            print(describe(results[-1]), flush=True)
        print("", *judge(results), sep="\n")
        (options.out / f"accuracy-{group}.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
