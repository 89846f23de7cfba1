"""The host's share of a fit on a GPU, timed over a driver that does nothing: ``python -m benchmarks.gpu_host``."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self
from unittest import mock

import numpy as np

from benchmarks import datasets
from benchmarks.gpu_counts.cases import H100
from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier
from gpuboost.backends.cuda.growth.impurity import CudaImpurityGrowth
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.boosting.trainer import Trainer
from gpuboost.cart import growing
from gpuboost.formulas.layouts.records import NONE

_REPEATS = 3
_ROWS, _FOREST_ROWS, _COLUMNS = 10_000_000, 1_000_000, 28
_CATEGORIES = 5000
_FOREST_TREES = 8
_NOISE = np.random.default_rng(0).integers(1, 256, 1 << 24, np.uint8)


class IdleDriver:
    """An H100 that takes no time, not even to stage an upload, and whose bins read as noise and all else as zeros."""

    limits = Limits(H100["n_multiprocessors"], H100["shared_bytes_per_block"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None

    def free_bytes(self) -> int:
        return H100["memory_bytes"]

    def allocate(self, n_bytes: int) -> Any:
        return SimpleNamespace(address=256)

    def download(self, target: np.ndarray, address: int) -> None:
        are_bins = target.dtype == np.uint8 and target.ndim == 2
        target[...] = _NOISE[: target.size].reshape(target.shape) if are_bins else 0

    def fetch(self, address: int, n_bytes: int) -> Callable[[], np.ndarray]:
        return lambda: np.zeros(n_bytes, np.uint8)


@contextmanager
def idle_gpu() -> Iterator[None]:
    with mock.patch.multiple(discovery, open_driver=lambda index: IdleDriver(), probe=lambda: (1, None)):
        yield


def time_outside_rounds(model: Any, *data: Any) -> float:
    enter, leave, inside = Trainer.__enter__, Trainer.__exit__, []

    def timed_enter(trainer: Trainer) -> Trainer:
        inside.append(-time.perf_counter())
        return enter(trainer)

    def timed_leave(trainer: Trainer, *error: Any) -> None:
        leave(trainer, *error)
        inside.append(time.perf_counter())

    with idle_gpu(), mock.patch.multiple(Trainer, __enter__=timed_enter, __exit__=timed_leave):
        start = time.perf_counter()
        model.set_params(device="cuda", random_state=0, verbose=0).fit(*data)
        return time.perf_counter() - start - sum(inside)


def time_forest_tree(X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The calling thread's seconds for a tree, and all threads'. Each tree comes back as a copy of a real one."""
    model = RandomForestClassifier(1, bootstrap=True, random_state=0, device="cpu")
    with mock.patch.object(growing, "finish_cart", wraps=growing.finish_cart) as finish:
        model.fit(X, y)
    grown = finish.call_args.args[0]
    is_leaf, is_drawn = grown.nodes["feature"] == NONE, grown.counts > 0
    leaves = (np.cumsum(is_leaf) - 1)[grown.leaves[is_drawn]]
    draws = [np.bincount(leaves, (grown.counts * (y == label))[is_drawn]) for label in model.classes_]
    tallies = np.column_stack([np.bincount(leaves), *draws]).astype(np.int64)
    assert not is_leaf.all() and tallies[:, 1:].sum() == len(y)
    stand_ins: dict[str, Any] = {
        "count_open_nodes": lambda growth: 0,
        "read_carts": lambda growth: [grown._replace(nodes=grown.nodes.copy(), tallies=tallies.copy())],
        "trees_per_batch": property(lambda growth: 1, lambda growth, n_trees: None),
    }
    clocks = []
    with idle_gpu(), mock.patch.multiple(CudaImpurityGrowth, create=True, **stand_ins):
        for n_trees in (1, 1 + _FOREST_TREES):
            start = np.array([time.thread_time(), time.process_time()])
            model.set_params(n_estimators=n_trees, device="cuda").fit(X, y)
            clocks.append([time.thread_time(), time.process_time()] - start)
    return tuple((clocks[1] - clocks[0]) / _FOREST_TREES)


def main() -> None:
    X, y = datasets.binary(_ROWS, _COLUMNS)
    generator = np.random.default_rng(0)
    crowded = X.copy()
    crowded[:, 0] = generator.integers(_CATEGORIES, size=_ROWS)
    cases = {
        "Default classifier": (GradientBoostingClassifier(), X, y),
        "With weights": (GradientBoostingClassifier(), X, y, generator.uniform(0.1, 1, _ROWS)),
        "Default regressor": (GradientBoostingRegressor(), X, X[:, 1] + y),
        "Absolute error": (GradientBoostingRegressor(objective="absolute_error"), X, X[:, 1] + y),
        f"A column of {_CATEGORIES:,} categories": (GradientBoostingClassifier(categorical_features=[0]), crowded, y),
    }
    print(f"| {_ROWS:,} x {_COLUMNS} | Seconds outside the rounds |\n|---|--:|")
    for name, case in cases.items():
        print(f"| {name} | {statistics.median(time_outside_rounds(*case) for _ in range(_REPEATS)):.2f} |", flush=True)
    own, total = np.median([time_forest_tree(X[:_FOREST_ROWS], y[:_FOREST_ROWS]) for _ in range(_REPEATS)], axis=0)
    print(f"A forest's tree on {_FOREST_ROWS:,} rows: {own:.3f} s of the calling thread, {total:.3f} s of all")


if __name__ == "__main__":
    main()
