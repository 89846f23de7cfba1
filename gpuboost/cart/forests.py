"""Growing the trees of a forest, on CPU threads or on one or several GPUs."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import pairwise
from numbers import Integral
from queue import SimpleQueue
from threading import Event
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cores import count_threads
from gpuboost.backends.dealing import WAIT_SECONDS, dealing, divide
from gpuboost.backends.later import Result, then
from gpuboost.backends.layout import count_affordable_rooms
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, Bootstrap
from gpuboost.cart.config import ForestConfig
from gpuboost.cart.draws import Draws
from gpuboost.cart.growing import CartGrower, CartProblem, prepare_problem
from gpuboost.cart.packing import PackedCart, pack
from gpuboost.cart.training_data import CartData
from gpuboost.cart.tree import Outcome
from gpuboost.data.sums import mean

_QUEUED_PER_GROWER = 4


class ForestPlan(NamedTuple):
    problem: CartProblem
    draws: Draws


def plan_forest(config: ForestConfig, data: CartData) -> ForestPlan:
    """Decide how each tree draws its rows. Under a bootstrap, the rows' weights become their chances to be drawn."""
    n_rows, weights, given = data.bins.n_rows, data.outcome.weights, config.max_samples
    n_draws = n_rows if given is None else int(given) if isinstance(given, Integral) else max(int(given * n_rows), 1)
    if not config.bootstrap and n_draws > (most := n_rows - 1 if config.oob_score else n_rows):
        rule = "With oob_score and without bootstrap" if config.oob_score else "Without bootstrap"
        raise ValueError(f"{rule}, max_samples cannot exceed {most} of the {n_rows} rows, but is {given}.")
    chances = weights if config.bootstrap and (weights != weights[0]).any() else None
    draws = Draws(n_rows, n_draws, bool(config.bootstrap), config.seed, chances)
    outcome = data.outcome._replace(weights=np.ones(n_rows)) if config.bootstrap else data.outcome
    return ForestPlan(prepare_problem(data._replace(outcome=outcome), n_draws, config.balances_each_sample), draws)


def grow_forest(
    data: CartData, plan: ForestPlan, trees: range, clean_up: ExitStack
) -> Iterator[tuple[int, PackedCart]]:
    """Yield each tree with its number, in any order. Closing `clean_up` stops the work and waits for its threads."""
    n_threads = count_threads(data.config.n_jobs)
    pool = ThreadPoolExecutor(n_threads, "gpuboost")
    hosts = clean_up.enter_context(ExitStack())  # the threads' backends, which must outlive the pool
    clean_up.callback(pool.shutdown, cancel_futures=True)
    if len(data.devices) > 1:
        return clean_up.enter_context(_deal_to_gpus(data, plan, trees, pool))
    if data.backend.name != "cpu":
        return enumerate(_start_on_gpu(data.backend, data.bins, plan, len(trees), pool)(trees), trees.start)

    cancelled = Event()
    clean_up.callback(cancelled.set)
    n_growers = min(n_threads, len(trees), count_affordable_rooms(data.bins, plan.problem.search))
    backends = [data.backend]
    if n_growers > 1:
        backends = [hosts.enter_context(open_backend("cpu", 1)) for _ in range(n_growers)]
    growers = [CartGrower(backend, data.bins, plan.problem, len(trees), cancelled) for backend in backends]
    return enumerate(_grow_on_each_thread(growers, plan, trees, pool), trees.start)


def _deal_to_gpus(
    data: CartData, plan: ForestPlan, trees: range, pool: Executor
) -> AbstractContextManager[Iterator[tuple[int, PackedCart]]]:
    """Have each GPU grow an equal run of the trees, on its own copy of the bins."""
    host_bins = data.backend.export_bins(data.bins)
    equal_runs = divide(trees, len(data.devices))

    def grow_runs(backend: Backend, runs: Iterator[range]) -> Generator[PackedCart, None, None]:
        bins = data.bins if backend.name == data.backend.name else backend.import_bins(host_bins)
        grow = _start_on_gpu(backend, bins, plan, max(map(len, equal_runs)), pool)
        for run in runs:
            yield from grow(run)

    return dealing(data.devices, equal_runs, grow_runs)


def _start_on_gpu(
    backend: Backend, bins: Bins, plan: ForestPlan, n_trees: int, pool: Executor
) -> Callable[[range], Iterator[PackedCart]]:
    """Take the memory to grow up to `n_trees` at once, and return a function that grows any run of trees."""
    if plan.problem.config.balances_each_sample:  # each tree has its own weights, but the trees of a batch cannot
        return partial(_grow_on_each_thread, [CartGrower(backend, bins, plan.problem, 1)], plan, pool=pool)
    return partial(_grow_in_batches, CartGrower(backend, bins, plan.problem, n_trees), plan.draws, pool=pool)


def _grow_in_batches(grower: CartGrower, draws: Draws, trees: range, pool: Executor) -> Iterator[PackedCart]:
    """Grow batches of trees on a GPU, which draws a bootstrap itself. Meanwhile the pool finishes the last batch."""
    size = grower.trees_per_batch
    batches = [trees[first : first + size] for first in range(0, len(trees), size)]
    samples: Iterator[np.ndarray | Bootstrap] = (
        iter(draws.list_bootstraps(batches)) if draws.replaces else _count_ahead(draws, batches, pool)
    )
    finishing: list[Future[PackedCart]] = []
    for batch, sample in zip(batches, samples, strict=True):
        unfinished = grower.grow_batch(batch.start, sample)
        yield from map(_wait_for, finishing)
        finishing = [pool.submit(then(finish, lambda finished: pack(finished[0]))) for finish in unfinished]
    yield from map(_wait_for, finishing)


def _count_ahead(draws: Draws, batches: list[range], pool: Executor) -> Iterator[np.ndarray]:
    """Yield each batch's counts of draws, as [tree][row]. Meanwhile the pool draws those of the next batch."""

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
    """Return weights by which each class counts alike among the drawn rows. They add up to the number of draws."""
    weights = outcome.weights
    for labels in outcome.values.T.astype(np.intp):
        weights = weights / np.maximum(np.bincount(labels, counts), 1)[labels]
    return np.where(counts > 0, weights * (counts.sum() / len(counts) / mean(weights * counts, None)), 1.0)


def _grow_on_each_thread(
    growers: list[CartGrower], plan: ForestPlan, trees: range, pool: Executor
) -> Iterator[PackedCart]:
    """Yield the trees in order. Each is grown alone, by whichever grower is idle."""
    idle = SimpleQueue[CartGrower]()
    for grower in growers:
        idle.put(grower)

    def grow_tree(tree: int) -> PackedCart:
        own = idle.get()
        try:
            counts = plan.draws.count_rows(tree)
            if plan.problem.config.balances_each_sample:
                own.reweigh(_balance_classes(plan.problem.outcome, counts))
            return pack(own.grow(tree, counts)[0])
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
    """Return the task's result. One long wait would miss a Ctrl-C that the system handed to another thread."""
    while not wait([task], WAIT_SECONDS).done:
        pass
    return task.result()
