"""Growing a forest, and judging it by the rows that each tree left out."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from queue import SimpleQueue
from threading import Event
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cores import count_threads
from gpuboost.backends.layout import count_affordable_rooms
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins
from gpuboost.cart.draws import Draws
from gpuboost.cart.growing import CartGrower, CartProblem
from gpuboost.cart.tree import Cart, Outcome
from gpuboost.cart.walking import LeafFinder
from gpuboost.data.sums import mean
from gpuboost.formulas.cart.impurity import VARIANCE

_QUEUED_PER_GROWER = 4
_WAIT_SECONDS = 0.1


class OutOfBag(NamedTuple):
    values: np.ndarray  # [row][value], NaN for a row that every tree drew
    errors: np.ndarray  # after each tree, over the rows left out so far


def grow_forest(
    backend: Backend,
    bins: Bins,
    problem: CartProblem,
    draws: Draws,
    trees: range,
    n_jobs: int | None,
    clean_up: ExitStack,
) -> Iterator[Cart]:
    """A GPU grows many trees at once. On the CPU each thread grows its own."""
    n_growers = (
        min(count_threads(n_jobs), len(trees), count_affordable_rooms(bins, problem.search))
        if backend.name == "cpu"
        else 1
    )
    cancelled = Event()
    growers = SimpleQueue[CartGrower]()
    for _ in range(n_growers):
        own_backend = backend if n_growers == 1 else clean_up.enter_context(open_backend("cpu", 1))
        growers.put(grower := CartGrower(own_backend, bins, problem, len(trees), cancelled))
    batch_size = grower.trees_per_batch

    def grow_batch(first: int) -> list[Cart]:
        counts = np.array([draws.count_rows(tree) for tree in range(first, min(first + batch_size, trees.stop))])
        own = growers.get()
        try:
            return [cart for cart, _ in own.grow(first, counts)]
        finally:
            growers.put(own)

    pool = ThreadPoolExecutor(n_growers, "gpuboost")
    clean_up.callback(pool.shutdown, cancel_futures=True)
    clean_up.callback(cancelled.set)
    queued: deque[Future[list[Cart]]] = deque()
    for first in trees[::batch_size]:
        if n_growers == 1:
            yield from grow_batch(first)
            continue
        queued.append(pool.submit(grow_batch, first))
        if len(queued) > _QUEUED_PER_GROWER * n_growers:
            yield from _wait_for(queued.popleft())
    while queued:
        yield from _wait_for(queued.popleft())


def _wait_for(batch: Future[list[Cart]]) -> list[Cart]:
    """In short waits, as a long one would not feel a Ctrl-C that the system handed to another thread."""
    while not wait([batch], _WAIT_SECONDS).done:
        pass
    return batch.result()


def pick_classes(values: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    """The position of the top class, as [row][output]."""
    return np.column_stack([part.argmax(axis=1) for part in np.split(values, value_starts[1:-1], axis=1)])


def cast_votes(values: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    votes = np.zeros(values.shape)
    np.put_along_axis(votes, pick_classes(values, value_starts) + value_starts[:-1], 1.0, axis=1)
    return votes


def measure_errors(values: np.ndarray, targets: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Each row's squared error or mistake, averaged over the outputs."""
    if outcome.criterion == VARIANCE:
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
