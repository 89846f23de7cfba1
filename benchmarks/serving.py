"""Starting from a saved model, and predicting one row, beside the peers: ``python -m benchmarks.serving``."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import pandas as pd
import polars
import xgboost

import gpuboost
from benchmarks import datasets, real_tables

_TREES, _DEPTH, _ROWS, _CALLS, _REPEATS = 300, 6, 50_000, 200, 7
_LOADERS = {
    "gpuboost": "import gpuboost; gpuboost.load(path).predict_proba(row)",
    "XGBoost": "import xgboost; xgboost.Booster(model_file=path + '.ubj').inplace_predict(row)",
    "LightGBM": "import lightgbm; lightgbm.Booster(model_file=path).predict(row)",
    "CatBoost": "import catboost; catboost.CatBoostClassifier().load_model(path).predict_proba(row)",
}
# `getrusage` would report the parent's peak, which a child inherits.
_PROCESS = """
import sys, numpy
path, row = sys.argv[1], numpy.zeros((1, 28))
{}
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def fit_all(X: Any, y: Any, text_columns: list[str]) -> dict[str, Any]:
    """XGBoost and LightGBM need text as a category dtype."""
    coded = X.astype(dict.fromkeys(text_columns, "category")) if text_columns else X
    shape = {"n_estimators": _TREES, "max_depth": _DEPTH}
    quiet = {"verbose": 0, "allow_writing_files": False}
    return {
        "gpuboost": gpuboost.GradientBoostingClassifier(n_estimators=_TREES, max_depth=_DEPTH, device="cpu").fit(X, y),
        "XGBoost": xgboost.XGBClassifier(**shape, enable_categorical=True).fit(coded, y),
        "LightGBM": lightgbm.LGBMClassifier(
            n_estimators=_TREES, max_depth=_DEPTH, num_leaves=2**_DEPTH, verbose=-1
        ).fit(coded, y),
        "CatBoost": catboost.CatBoostClassifier(**shape, **quiet, cat_features=text_columns or None).fit(X, y),
    }


def time_starts(models: dict[str, Any]) -> None:
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in models}
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: str(Path(folder, name)) for name in models}
        models["gpuboost"].save(paths["gpuboost"])
        models["XGBoost"].save_model(paths["XGBoost"] + ".ubj")
        models["LightGBM"].booster_.save_model(paths["LightGBM"])
        models["CatBoost"].save_model(paths["CatBoost"])
        for name in list(models) * _REPEATS:
            start = time.perf_counter()
            peak = subprocess.check_output([sys.executable, "-c", _PROCESS.format(_LOADERS[name]), paths[name]])
            runs[name].append((time.perf_counter() - start, int(peak) / 1024))
    print("| Import, load and predict | Seconds | Memory, MiB |\n|---|--:|--:|")
    for name, pairs in runs.items():
        seconds, mebibytes = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {name} | {seconds:.2f} | {mebibytes:.0f} |")


def time_rows(title: str, cases: dict[str, tuple[Callable[[Any], Any], list[Any]] | None]) -> None:
    """The libraries take turns. Each call has another row, so that the trees are not all in the cache."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for name, case in list(cases.items()) * _REPEATS:
        for row in case[1] if case else ():
            assert case is not None
            start = time.perf_counter()
            case[0](row)
            seconds[name].append(time.perf_counter() - start)
    cells = [f"{statistics.median(each) * 1e6:,.0f}" if each else "" for each in seconds.values()]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    numbers, labels = datasets.binary(_ROWS, 28)
    numeric = fit_all(numbers, labels, [])
    time_starts(numeric)

    X, y = real_tables.load("flights")
    X, y = X.iloc[:: len(X) // _ROWS], y[:: len(X) // _ROWS] == y[0]
    text_columns = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    models = fit_all(X, y, text_columns)
    coded = X.astype(dict.fromkeys(text_columns, "category"))
    picks = range(0, len(X), len(X) // _CALLS)
    records = X.iloc[picks].to_dict("records")
    print(f"\n| One row, µs | {' | '.join(models)} |\n|---|{'--:|' * len(models)}")
    rows = list(numbers[:_CALLS, None])
    time_rows("numpy, 28 numbers", {name: (model.predict_proba, rows) for name, model in numeric.items()})
    forms: dict[str, dict[str, list[Any]]] = {
        "pandas": {
            name: [(coded if name in ("XGBoost", "LightGBM") else X).iloc[[pick]] for pick in picks] for name in models
        },
        "Polars": {name: [polars.DataFrame([record]) for record in records] for name in ("gpuboost", "CatBoost")},
        "A dict": {"gpuboost": records},
    }
    for form, by_library in forms.items():
        cases = {
            name: (models[name].predict_proba, by_library[name]) if name in by_library else None for name in models
        }
        time_rows(f"{form}, {X.shape[1]} columns with {len(text_columns)} of text", cases)


if __name__ == "__main__":
    main()
