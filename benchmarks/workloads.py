"""The workloads: a data set, its split into training and test rows, and the size of the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from benchmarks import datasets
from benchmarks.libraries.adapter import Features
from benchmarks.settings import Settings

Source = Callable[[int], tuple[Features, np.ndarray]]

QUICK_WORKLOADS = ("tall", "small", "flights-weather")
_SPARSE_PEERS = ("xgboost", "lightgbm", "lightgbm-quantised")
_LEAF_WISE_PEERS = (*_SPARSE_PEERS, "scikit-learn")
_QUICK_DIVISOR = 20
_QUICK_LEAST_ROWS = 5_000


class Split(NamedTuple):
    X_train: Features
    y_train: np.ndarray
    X_test: Features
    y_test: np.ndarray


@dataclass(frozen=True)
class Workload:
    """``source(rows)`` gives at least that many rows: the first are for training and the last for testing."""

    name: str
    source: Source
    train_rows: int
    test_rows: int
    settings: Settings
    needs_gpu: bool = False
    times_one_row: bool = False
    peers: tuple[str, ...] | None = None  # if only some can do the same work

    def load(self) -> Split:
        rows = self.train_rows + self.test_rows
        X, y = self.source(rows)
        if len(y) < rows:
            raise ValueError(f"{self.name} needs {rows:,} rows, but its data has {len(y):,}")
        return Split(X[: self.train_rows], y[: self.train_rows], X[-self.test_rows :], y[-self.test_rows :])

    def shrunk(self) -> Self:
        train_rows, test_rows = (
            max(rows // _QUICK_DIVISOR, _QUICK_LEAST_ROWS) for rows in (self.train_rows, self.test_rows)
        )
        return replace(self, train_rows=train_rows, test_rows=test_rows)


def catalogue(data_directory: Path | None = None) -> dict[str, Workload]:
    """Return the built-in workloads and those whose files are in ``data_directory``, by name."""
    workloads = _built_in() + ([] if data_directory is None else _from_files(data_directory))
    return {workload.name: workload for workload in workloads}


def _built_in() -> list[Workload]:
    def binary(columns: int) -> Source:
        return partial(datasets.binary, columns=columns)

    def regression(columns: int) -> Source:
        return partial(datasets.regression, columns=columns)

    def sparse(is_binary: bool) -> Source:
        return partial(datasets.sparse_regression, columns=20_000, density=0.001, is_binary=is_binary)

    return [
        Workload("tall", binary(28), 1_000_000, 200_000, Settings("binary", 100, 8)),
        Workload("tall-tenth", binary(28), 100_000, 200_000, Settings("binary", 100, 8)),
        Workload("wide", regression(500), 100_000, 100_000, Settings("regression", 50, 6)),
        Workload("small", regression(20), 5_000, 200_000, Settings("regression", 100, 6)),
        Workload("multiclass", datasets.seven_classes, 200_000, 200_000, Settings("multiclass", 50, 6, classes=7)),
        Workload(
            "flights-weather", _shuffled(datasets.flights_with_weather), 261_877, 65_469, Settings("binary", 100, 8)
        ),
        Workload("flights", _shuffled(datasets.flights), 261_877, 65_469, Settings("binary", 100, 8)),
        Workload("diamonds", _shuffled(datasets.diamonds), 43_152, 10_788, Settings("regression", 100, 6)),
        Workload(
            "leaf-wise",
            binary(28),
            1_000_000,
            200_000,
            Settings("binary", 100, 0, max_leaves=255),
            peers=_LEAF_WISE_PEERS,
        ),
        Workload("sparse", sparse(False), 200_000, 50_000, Settings("regression", 100, 6), peers=_SPARSE_PEERS),
        Workload("sparse-binary", sparse(True), 200_000, 50_000, Settings("regression", 100, 6), peers=_SPARSE_PEERS),
        Workload("predict", regression(28), 100_000, 1_000_000, Settings("regression", 100, 8), times_one_row=True),
        Workload("gpu-tall", binary(28), 10_000_000, 200_000, Settings("binary", 500, 8), needs_gpu=True),
        Workload("gpu-wide", binary(500), 1_000_000, 100_000, Settings("binary", 500, 8), needs_gpu=True),
        Workload("gpu-small", regression(90), 500_000, 200_000, Settings("regression", 500, 6), needs_gpu=True),
        Workload(
            "gpu-leaf-wise",
            binary(28),
            10_000_000,
            200_000,
            Settings("binary", 100, 0, max_leaves=255),
            needs_gpu=True,
            peers=("xgboost", "falcata"),
        ),
        Workload("gpu-very-wide", binary(2000), 400_000, 20_000, Settings("binary", 50, 10), needs_gpu=True),
    ]


def _from_files(directory: Path) -> list[Workload]:
    """HIGGS and YearPrediction keep the order of their files, which holds their makers' splits."""
    workloads = []
    if higgs := _find(directory, "HIGGS.csv"):
        settings = Settings("binary", 100, 8)
        workloads.append(Workload("higgs", lambda _: datasets.higgs(higgs), 10_500_000, 500_000, settings))
    if covertype := _find(directory, "covtype.data"):
        source, settings = _shuffled(partial(datasets.covertype, covertype)), Settings("multiclass", 50, 6, classes=7)
        workloads.append(Workload("covertype", source, 464_810, 116_202, settings))
    if year := _find(directory, "YearPredictionMSD.txt"):
        settings = Settings("regression", 100, 6)
        workloads.append(Workload("year", lambda _: datasets.year_prediction(year), 463_715, 51_630, settings))
    if not workloads:
        raise ValueError(f"{directory} has no HIGGS.csv, covtype.data or YearPredictionMSD.txt, plain or .gz")
    return workloads


def _find(directory: Path, name: str) -> Path | None:
    return next((path for path in (directory / name, directory / f"{name}.gz") if path.is_file()), None)


def _shuffled(read: Callable[[], tuple[Features, np.ndarray]]) -> Source:
    def source(_rows: int) -> tuple[Features, np.ndarray]:
        X, y = read()
        order = np.random.default_rng(0).permutation(len(y))
        return X.take(order, axis=0), y[order]

    return source
