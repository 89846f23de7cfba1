"""SHAP values of one model, by gpuboost and by XGBoost from its export: ``python -m benchmarks.shap_speed``."""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import xgboost

from benchmarks import datasets
from gpuboost import GradientBoostingRegressor

_TRAINING_ROWS, _EXPLAINED_ROWS, _PAIRED_ROWS, _COLUMNS, _TREES, _REPEATS = 100_000, 5_000, 500, 28, 100, 3


def compare(depth: int, in_pairs: bool) -> str:
    X, y = datasets.regression(_TRAINING_ROWS, _COLUMNS)
    model = GradientBoostingRegressor(n_estimators=_TREES, max_depth=depth, device="cpu").fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        model.export_xgboost(Path(folder) / "model.json")
        booster = xgboost.Booster(model_file=Path(folder) / "model.json")
    explain = model.shap_interaction_values if in_pairs else model.shap_values
    rows, times = X[: _PAIRED_ROWS if in_pairs else _EXPLAINED_ROWS], []
    explain(rows[:1])  # compiles, or loads the compiled code
    for _ in range(_REPEATS):
        start = time.perf_counter()
        values = explain(rows)
        middle = time.perf_counter()
        expected = booster.predict(xgboost.DMatrix(rows), pred_contribs=not in_pairs, pred_interactions=in_pairs)
        times.append((middle - start, time.perf_counter() - middle))
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    difference = np.abs(values - (expected[:, :-1, :-1] if in_pairs else expected[:, :-1])).max()
    kind = "Interactions" if in_pairs else "Values"
    return f"| {kind} | {depth} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f} | {difference:.0e} |"


if __name__ == "__main__":
    print("| | Depth | gpuboost, s | XGBoost, s | Ratio | Largest difference |\n|---|--:|--:|--:|--:|--:|")
    for in_pairs, depth in itertools.product((False, True), (4, 6, 8)):
        print(compare(depth, in_pairs), flush=True)
