"""Untuned models on real tables, beside CatBoost's: ``python -m benchmarks.accuracy``."""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

import gpuboost
from benchmarks import field_tables, real_tables
from gpuboost.backends.cores import usable_cores

_N_SPLITS = 3
_TEST_FRACTION = 0.25
_N_FOLDS = 8
_FOLD_PATIENCE = 200
# Over default CatBoost's: the median loss, its geometric mean, the worst, and the total time.
_TEACHING_TARGETS = {"standard": (0.99, 0.985, 1.10, 0.1), "thorough": (0.975, 0.96, 1.03, 1.0)}
_FIELD_TARGETS = {"standard": (0.99, 0.975, 1.12, 0.25), "thorough": (0.935, 0.90, 1.03, 1.0)}

Predict = Callable[[pd.DataFrame], np.ndarray]
Results = dict[str, dict[str, dict[str, float]]]  # by contender and table, the mean loss and seconds


def _has_labels(y: np.ndarray) -> bool:
    return y.dtype.kind != "f"


def _fit_gpuboost(X: pd.DataFrame, y: np.ndarray, **parameters: Any) -> Predict:
    if _has_labels(y):
        return gpuboost.GradientBoostingClassifier(device="cpu", **parameters).fit(X, y).predict_proba
    return gpuboost.GradientBoostingRegressor(device="cpu", **parameters).fit(X, y).predict


def _for_catboost(X: pd.DataFrame) -> pd.DataFrame:
    """It takes no missing value in text. It reads no times either, so it gets their seconds, as a user would give."""
    X = X.copy()
    for name in X.select_dtypes(exclude=["number", "bool"]):
        if X[name].dropna().astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
            X[name] = (pd.to_datetime(X[name], utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        else:
            X[name] = X[name].astype(object).fillna("missing")
    return X


def _fit_catboost(X: pd.DataFrame, y: np.ndarray, **fit_keywords: Any) -> Predict:
    import catboost

    kind = catboost.CatBoostClassifier if _has_labels(y) else catboost.CatBoostRegressor
    free_text = [name for name in field_tables.FREE_TEXT if name in X]
    categories = list(X.drop(columns=free_text).select_dtypes(exclude=["number", "bool"]))
    columns = {"cat_features": categories, "text_features": free_text or None}
    model = kind(**columns, verbose=False, allow_writing_files=False, thread_count=usable_cores())
    model.fit(X, y, **fit_keywords)
    return model.predict_proba if _has_labels(y) else model.predict


def _fit_catboost_folds(X: pd.DataFrame, y: np.ndarray) -> Predict:
    """The mean of models that each keep the rounds that suit their own fold."""
    splitter = (StratifiedKFold if _has_labels(y) else KFold)(_N_FOLDS, shuffle=True, random_state=0)
    members = [
        _fit_catboost(X.iloc[kept], y[kept], eval_set=(X.iloc[held], y[held]), early_stopping_rounds=_FOLD_PATIENCE)
        for kept, held in splitter.split(X, y)
    ]
    return lambda table: np.mean([predict(table) for predict in members], axis=0)


CONTENDERS: dict[str, Callable[[pd.DataFrame, np.ndarray], Predict]] = {
    "standard": _fit_gpuboost,
    "thorough": partial(_fit_gpuboost, effort="thorough"),
    "catboost": _fit_catboost,
    "catboost-folds": _fit_catboost_folds,
}


def split(y: np.ndarray, seed: int) -> list[np.ndarray]:
    strata = y if _has_labels(y) else None
    return train_test_split(np.arange(len(y)), test_size=_TEST_FRACTION, random_state=seed, stratify=strata)


def measure(contender: str, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    X = _for_catboost(X) if contender.startswith("catboost") else X
    figures = []
    for train, test in (split(y, seed) for seed in range(_N_SPLITS)):
        start = time.perf_counter()
        predict = CONTENDERS[contender](X.iloc[train], y[train])
        seconds = time.perf_counter() - start
        loss = log_loss if _has_labels(y) else root_mean_squared_error
        figures.append((loss(y[test], predict(X.iloc[test])), seconds))
    return dict(zip(("loss", "seconds"), np.mean(figures, axis=0).tolist(), strict=True))


def summarise(results: Results, ours: str, peer: str, targets: tuple[float, ...]) -> str:
    pairs = [(own, results[peer][table]) for table, own in results[ours].items() if table in results[peer]]
    ratios = np.array([own["loss"] / theirs["loss"] for own, theirs in pairs])
    time_ratio = sum(own["seconds"] for own, _ in pairs) / sum(theirs["seconds"] for _, theirs in pairs)
    figures = np.median(ratios), np.exp(np.log(ratios).mean()), ratios.max(), time_ratio
    cells = [f"{figure:.3f}" for figure in figures]
    if peer == "catboost":
        judged = zip(cells, figures, targets, strict=True)
        cells = [f"{cell} ({'met' if figure <= most else f'missed {most}'})" for cell, figure, most in judged]
    return f"| {ours} over {peer} | {len(pairs)} | {' | '.join(cells)} |"


def main() -> None:
    groups: dict[str, Any] = {"open": real_tables.OPEN, "sealed": real_tables.SEALED, "field": field_tables.TABLES}
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--group", choices=groups, default="open")
    parser.add_argument(
        "--data", type=Path, default=Path(), help=f"for the field: where you ran {field_tables.DOWNLOAD}"
    )
    parser.add_argument("--tables", nargs="+", help="only these of the group")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--out", type=Path, default=Path("results"), help="others' earlier figures there are kept")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"accuracy-{options.group}.json"
    results: Results = json.loads(path.read_text()) if path.exists() else {}
    _fit_gpuboost(*real_tables.load("Hitters"))  # compiles, or loads the compiled code
    print(f"| Table | Rows | {' | '.join(f'{name}: loss, s' for name in options.contenders)} |")
    for table in options.tables or groups[options.group]:
        X, y = field_tables.load(table, options.data) if options.group == "field" else real_tables.load(table)
        figures = {contender: measure(contender, X, y) for contender in options.contenders}
        for contender, own in figures.items():
            results.setdefault(contender, {})[table] = own
        path.write_text(json.dumps(results, indent=1))
        cells = ("{loss:.5g}, {seconds:.2f}".format(**own) for own in figures.values())
        print(f"| {table} | {len(y):,} | {' | '.join(cells)} |", flush=True)
    print("\n| | Tables | Median loss | Geometric mean | Worst table | Total time |")
    targets = _FIELD_TARGETS if options.group == "field" else _TEACHING_TARGETS
    for ours in (name for name in targets if name in results):
        for peer in (name for name in results if name not in targets):
            print(summarise(results, ours, peer, targets[ours]))


if __name__ == "__main__":
    main()
