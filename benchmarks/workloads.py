"""The workloads: a data set, its split into training and test rows, and the size of the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Self

import joblib
import numpy as np

from benchmarks import datasets
from benchmarks.libraries import LIBRARIES
from benchmarks.libraries.adapter import Features
from benchmarks.settings import Settings

Source = Callable[[int], tuple[Features, np.ndarray]]
# What a workload times besides a fit and a prediction from host memory.
Extra = Literal["one_row", "gpu_rows", "shap"]

GPU_FITS = ("gpu-tall", "gpu-wide", "gpu-small", "gpu-very-wide", "gpu-leaf-wise", "flights-weather")
QUICK_WORKLOADS = ("tall", "small", "flights-weather")
_SPARSE_PEERS = ("xgboost", "lightgbm", "lightgbm-quantised")
_LEAF_WISE_PEERS = (*_SPARSE_PEERS, "scikit-learn", "bonsai-gbt", "hessboost", "rgbm", "boosters")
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
    extras: tuple[Extra, ...] = ()
    peers: tuple[str, ...] | None = None  # if only some can do the same work
    fewer_threads: tuple[int, ...] = ()  # if given, all fit on the CPU, and gpuboost also with these numbers of threads

    def admits(self, peer: str) -> bool:
        library = LIBRARIES[peer]
        if self.settings.task == "multiclass" and not library.has_softmax:
            return False
        return (self.peers is None or peer in self.peers) and (bool(self.extras) or not library.only_predicts)

    def load(self) -> Split:
        rows = self.train_rows + self.test_rows
        X, y = self.source(rows)
        if len(y) < rows:
            raise ValueError(f"{self.name} needs {rows:,} rows, but its data has {len(y):,}")
        return Split(X[: self.train_rows], y[: self.train_rows], X[-self.test_rows :], y[-self.test_rows :])

    def path_in(self, folder: Path) -> Path:
        return folder / f"{self.name}.split"

    def save(self, folder: Path) -> tuple[int, bool]:
        """Write the split for other processes. Return its number of columns, and whether it is a numpy array."""
        split = self.load()
        joblib.dump(split, self.path_in(folder))
        return split.X_train.shape[1], isinstance(split.X_train, np.ndarray)

    def shrunk(self) -> Self:
        train_rows, test_rows = (
            max(rows // _QUICK_DIVISOR, _QUICK_LEAST_ROWS) for rows in (self.train_rows, self.test_rows)
        )
        return replace(self, train_rows=train_rows, test_rows=test_rows)


def describe_fit(rows: int, columns: int, settings: Settings) -> str:
    size = f"{settings.max_leaves} leaves" if settings.max_leaves else f"depth {settings.depth}"
    return f"{rows:,} x {columns:,}, {settings.task}, {settings.rounds} rounds, {size}"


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
        _flights_with_weather(datasets.flights_with_weather),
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
        Workload("predict", regression(28), 100_000, 1_000_000, Settings("regression", 100, 8), extras=("one_row",)),
        Workload(
            "cpu-threads",
            binary(28),
            1_000_000,
            200_000,
            Settings("binary", 100, 8),
            peers=("xgboost",),
            fewer_threads=(1, 4),
        ),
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
            peers=("xgboost", "falcata", "hessboost"),
        ),
        Workload("gpu-very-wide", binary(2000), 400_000, 20_000, Settings("binary", 50, 10), needs_gpu=True),
        Workload(
            "gpu-predict",
            regression(28),
            1_000_000,
            2_000_000,
            Settings("regression", 500, 8),
            needs_gpu=True,
            extras=("gpu_rows",),
            peers=("xgboost", "nvforest"),
        ),
        Workload(
            "gpu-shap",
            regression(28),
            200_000,
            50_000,
            Settings("regression", 500, 8),
            needs_gpu=True,
            extras=("shap",),
            peers=("xgboost",),
        ),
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
    if (flights := directory / datasets.FLIGHTS_FILE).is_file():
        workloads.append(_flights_with_weather(partial(datasets.read_flights, flights)))
    if not workloads:
        names = f"{datasets.FLIGHTS_FILE}, and no HIGGS.csv, covtype.data or YearPredictionMSD.txt, plain or .gz"
        raise ValueError(f"{directory} has no {names}")
    return workloads


def _flights_with_weather(read: Callable[[], tuple[Features, np.ndarray]]) -> Workload:
    return Workload("flights-weather", _shuffled(read), 261_877, 65_469, Settings("binary", 100, 8))


def _find(directory: Path, name: str) -> Path | None:
    return next((path for path in (directory / name, directory / f"{name}.gz") if path.is_file()), None)


def _shuffled(read: Callable[[], tuple[Features, np.ndarray]]) -> Source:
    def source(_rows: int) -> tuple[Features, np.ndarray]:
        X, y = read()
        order = np.random.default_rng(0).permutation(len(y))
        return X.take(order, axis=0), y[order]

    return source
