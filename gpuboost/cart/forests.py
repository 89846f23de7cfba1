"""Growing a forest, and judging it by the rows that each tree left out."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Event
from typing import NamedTuple, TypeVar

import numpy as np

from gpuboost.backends.cores import count_threads
from gpuboost.backends.dealing import WAIT_SECONDS, dealing, divide
from gpuboost.backends.later import then
from gpuboost.backends.layout import count_affordable_rooms
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, Bootstrap
from gpuboost.cart.draws import Draws
from gpuboost.cart.growing import CartGrower, CartProblem
from gpuboost.cart.packing import PackedCart, pack
from gpuboost.cart.tree import Cart, Outcome
from gpuboost.cart.walking import LeafFinder
from gpuboost.data.sums import mean
from gpuboost.formulas.cart.impurity import is_for_numbers

Result = TypeVar("Result")

_QUEUED_PER_GROWER = 4


class OutOfBag(NamedTuple):
    values: np.ndarray  # [row][value], NaN for a row that every tree drew
    errors: np.ndarray  # after each tree, over the rows left out so far


def grow_forest(
    backend: Backend,
    bins: Bins,
    problem: CartProblem,
    draws: Draws,
    trees: range,
    balances_classes: bool,
    n_jobs: int | None,
    clean_up: ExitStack,
) -> Iterator[PackedCart]:
    pool = ThreadPoolExecutor(count_threads(n_jobs), "gpuboost")
    if backend.name != "cpu":
        clean_up.callback(pool.shutdown, cancel_futures=True)
        return _start_on_gpu(backend, bins, problem, draws, len(trees), balances_classes, pool)(trees)

    n_growers = min(count_threads(n_jobs), len(trees), count_affordable_rooms(bins, problem.search))
    cancelled = Event()
    backends = (
        [backend] if n_growers == 1 else [clean_up.enter_context(open_backend("cpu", 1)) for _ in range(n_growers)]
    )
    growers = [CartGrower(own, bins, problem, len(trees), cancelled) for own in backends]
    clean_up.callback(pool.shutdown, cancel_futures=True)
    clean_up.callback(cancelled.set)
    return _grow_on_each_thread(growers, draws, trees, pool, problem.outcome if balances_classes else None)


def grow_on_gpus(
    devices: Sequence[str],
    backend: Backend,
    bins: Bins,
    problem: CartProblem,
    draws: Draws,
    trees: range,
    balances_classes: bool,
    n_jobs: int | None,
    clean_up: ExitStack,
) -> Iterator[tuple[int, PackedCart]]:
    """Each tree with its number, in any order. Each GPU grows an equal share on its own copy of the backend's bins."""
    pool = ThreadPoolExecutor(count_threads(n_jobs), "gpuboost")
    clean_up.callback(pool.shutdown, cancel_futures=True)
    host_bins = backend.export_bins(bins)
    shares = divide(trees, len(devices))

    def grow_runs(own: Backend, runs: Iterator[range]) -> Generator[PackedCart, None, None]:
        own_bins = bins if own.name == backend.name else own.import_bins(host_bins)
        grow = _start_on_gpu(own, own_bins, problem, draws, max(map(len, shares)), balances_classes, pool)
        for run in runs:
            yield from grow(run)

    return clean_up.enter_context(dealing(devices, shares, grow_runs))


def _start_on_gpu(
    backend: Backend,
    bins: Bins,
    problem: CartProblem,
    draws: Draws,
    n_trees: int,
    balances_classes: bool,
    pool: Executor,
) -> Callable[[range], Iterator[PackedCart]]:
    """Take the memory to grow up to `n_trees` at once, and return a function that grows any run of trees."""
    if balances_classes:  # the trees of a batch would share their weights
        growers = [CartGrower(backend, bins, problem, 1)]
        return partial(_grow_on_each_thread, growers, draws, pool=pool, to_balance=problem.outcome)
    return partial(_grow_in_batches, CartGrower(backend, bins, problem, n_trees), draws, pool=pool)


def _grow_in_batches(grower: CartGrower, draws: Draws, trees: range, pool: Executor) -> Iterator[PackedCart]:
    """While a GPU grows one batch, other threads finish the trees of the last. It draws a bootstrap itself."""
    size = grower.trees_per_batch
    batches = [trees[first : first + size] for first in range(0, len(trees), size)]
    samples: Iterator[np.ndarray | Bootstrap] = (
        iter(draws.list_bootstraps(batches)) if draws.replaces else _count_ahead(draws, batches, pool)
    )
    finishing: list[Future[PackedCart]] = []
    for batch, sample in zip(batches, samples, strict=True):
        unfinished = grower.grow_unfinished(batch.start, sample)
        yield from map(_wait_for, finishing)
        finishing = [pool.submit(then(finish, lambda finished: pack(finished[0]))) for finish in unfinished]
    yield from map(_wait_for, finishing)


def _count_ahead(draws: Draws, batches: list[range], pool: Executor) -> Iterator[np.ndarray]:
    """Each batch's counts, as [tree][row]. Other threads draw those of the next while it is in use."""

    def start_drawing(batch: range) -> tuple[np.ndarray, list[Future[None]]]:
        counts = np.empty((len(batch), draws.n_rows), np.int32)

        def draw(tree: int) -> None:
            counts[tree - batch.start] = draws.count_rows(tree)

        return counts, [pool.submit(draw, tree) for tree in batch]

    for (counts, tasks), _ in pairwise(map(start_drawing, [*batches, range(0)])):
        for task in tasks:
            _wait_for(task)
        yield counts


def _balance_classes(outcome: Outcome, counts: np.ndarray) -> np.ndarray:
    """Weights that add up to the number of draws, and by which each class counts alike among the drawn rows."""
    weights = outcome.weights
    for labels in outcome.values.T.astype(np.intp):
        weights = weights / np.maximum(np.bincount(labels, counts), 1)[labels]
    return np.where(counts > 0, weights * (counts.sum() / len(counts) / mean(weights * counts, None)), 1.0)


def _grow_on_each_thread(
    growers: list[CartGrower], draws: Draws, trees: range, pool: Executor, to_balance: Outcome | None
) -> Iterator[PackedCart]:
    idle = SimpleQueue[CartGrower]()
    for grower in growers:
        idle.put(grower)

    def grow_tree(tree: int) -> PackedCart:
        own = idle.get()
        try:
            counts = draws.count_rows(tree)
            if to_balance is not None:
                own.reweigh(_balance_classes(to_balance, counts))
            return pack(own.grow(tree, counts[None])[0][0])
        finally:
            idle.put(own)

    if len(growers) == 1:
        yield from map(grow_tree, trees)
        return
    queued: deque[Future[PackedCart]] = deque()
    for tree in trees:
        queued.append(pool.submit(grow_tree, tree))
        if len(queued) > _QUEUED_PER_GROWER * len(growers):
            yield _wait_for(queued.popleft())
    yield from map(_wait_for, queued)


def _wait_for(task: Future[Result]) -> Result:
    """In short waits, as a long one would not feel a Ctrl-C that the system handed to another thread."""
    while not wait([task], WAIT_SECONDS).done:
        pass
    return task.result()


def pick_classes(values: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    """The position of the top class, as [row][output]."""
    return np.column_stack([part.argmax(axis=1) for part in np.split(values, value_starts[1:-1], axis=1)])


def cast_votes(values: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    votes = np.zeros(values.shape)
    np.put_along_axis(votes, pick_classes(values, value_starts) + value_starts[:-1], 1.0, axis=1)
    return votes


def measure_errors(values: np.ndarray, targets: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Each row's squared error or mistake, averaged over the outputs."""
    if is_for_numbers(outcome.criterion):
        errors = (values - targets) * (values - targets)
    else:
        errors = pick_classes(values, outcome.value_starts) != targets
    return np.cumsum(errors, axis=1)[:, -1] / targets.shape[1]


def predict_out_of_bag(
    carts: Sequence[Cart], votes_hard: bool, draws: Draws, finder: LeafFinder, outcome: Outcome
) -> OutOfBag:
    totals, n_trees = np.zeros((draws.n_rows, outcome.value_starts[-1])), np.zeros(draws.n_rows)
    row_errors = np.zeros(draws.n_rows)
    errors = []
    for tree, cart in enumerate(carts):
        rows = np.flatnonzero(draws.count_rows(tree) == 0)
        values = cast_votes(cart.values, outcome.value_starts) if votes_hard else cart.values
        totals[rows] += values[finder.find(cart)[rows]]
        n_trees[rows] += 1
        row_errors[rows] = measure_errors(totals[rows] / n_trees[rows, None], outcome.values[rows], outcome)
        errors.append(mean(row_errors[n_trees > 0], None) if n_trees.any() else math.nan)
    return OutOfBag(totals / np.where(n_trees > 0, n_trees, np.nan)[:, None], np.array(errors))
