"""The tables of the check: the benchmark's own, and those that only a job here needs."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, catalogue

_GAP_FRACTION = 0.3
_KINDS = np.array(list("abcdefghijklmnopqrst"))


def list_tables() -> dict[str, Workload]:
    binary, regression = Settings("binary", 100, 8), Settings("regression", 100, 8)
    own = [
        Workload("gaps", _with_gaps, 400_000, 10_000, binary),
        Workload("classes", datasets.seven_classes, 2_000_000, 10_000, Settings("multiclass", 50, 6, classes=7)),
        Workload("grades", _with_grades, 1_000_000, 10_000, Settings("regression", 50, 6)),
        Workload("lives", _with_lives, 2_000_000, 10_000, Settings("regression", 100, 6)),
        Workload("frame", _as_frame, 1_000_000, 10_000, binary),
        Workload("100-columns", partial(datasets.regression, columns=100), 100_000, 5_000, regression),
        Workload("300-columns", partial(datasets.regression, columns=300), 100_000, 500, regression),
    ]
    return catalogue() | {workload.name: workload for workload in own}


def _with_gaps(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = datasets.binary(rows, 500)
    X[np.random.default_rng(1).random(X.shape, np.float32) < _GAP_FRACTION] = np.nan
    return X, y


def _with_grades(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, signal = datasets.regression(rows, 28)
    return X, np.digitize(signal, np.quantile(signal, [0.5, 0.8, 0.95, 0.99]))


def _with_lives(rows: int) -> tuple[np.ndarray, pd.DataFrame]:
    X, signal = datasets.regression(rows, 28)
    lives, stays = np.random.default_rng(1).exponential(size=(2, rows)) * [np.exp(-signal), np.ones(rows)]
    return X, pd.DataFrame({"event": lives < stays, "time": np.minimum(lives, stays)})


def _as_frame(rows: int) -> tuple[pd.DataFrame, pd.Series]:
    """Numbers, a column of text, and text as the target."""
    X, y = datasets.binary(rows, 28)
    kinds = _KINDS[np.random.default_rng(1).integers(0, len(_KINDS), rows) // (1 + y)]
    return pd.DataFrame(X).add_prefix("x").assign(kind=kinds), pd.Series(np.where(y, "yes", "no"))
