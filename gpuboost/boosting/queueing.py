"""Queuing rounds ahead of finishing them, so that a device has work while Python prunes earlier trees."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from gpuboost.backends.dealing import run_together
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Booster
from gpuboost.boosting.monitoring import Monitor
from gpuboost.boosting.stopping import Stopping

# A burst is the rounds that are queued together and collected in one wait. The device works on one burst while Python
# finishes the other.
_N_BURSTS = 2


def run_rounds(
    stopping: Stopping, backends: Sequence[Backend], boosters: Sequence[Booster], monitor: Monitor
) -> Iterator[None]:
    """Yield each time that a round is finished and measured, until the rounds or the patience run out."""
    burst_size = min(booster.rounds_per_wait for booster in boosters)
    if burst_size == 0 or any(metric.calls_user for metric in stopping.metrics):
        return _run_one_by_one(backends, boosters, monitor)
    if stopping.patience is not None:
        burst_size = min(burst_size, math.ceil(stopping.patience / _N_BURSTS))
    return _run_ahead(backends, boosters, monitor, burst_size)


def _run_one_by_one(backends: Sequence[Backend], boosters: Sequence[Booster], monitor: Monitor) -> Iterator[None]:
    """Finish each round before queuing the next. Such a round may often wait for its GPU, so each GPU gets a thread."""
    if boosters[0].objective.function is None:
        by_thread = [[each for each in boosters if each.backend is backend] for backend in backends]
    else:  # a user's objective is called in the user's thread, fold after fold
        by_thread = [list(boosters)]
    works = [partial(_add_round, own) for own in by_thread]
    while boosters[0].n_rounds < monitor.stopper.round_limit:
        run_together(works)
        monitor.measure()()
        yield


def _add_round(boosters: Sequence[Booster]) -> None:
    """Add a round to each booster. All are queued first, so Python finishes one while the device grows the next."""
    finishes = []
    for booster in boosters:
        finishes.append(booster.queue_round())
        booster.backend.mark_queue()
    for finish in finishes:
        finish()


def _run_ahead(
    backends: Sequence[Backend], boosters: Sequence[Booster], monitor: Monitor, burst_size: int
) -> Iterator[None]:
    """Keep bursts of rounds queued ahead, but never beyond the round at which early stopping would end the fit.

    If the caller leaves the loop early, the rounds that are still queued are never finished.
    """
    n_queued = boosters[0].n_rounds
    bursts: deque[list[list[Later[None]]]] = deque()
    while boosters[0].n_rounds < (limit := monitor.stopper.round_limit):
        while len(bursts) < _N_BURSTS and n_queued < limit:
            n_new = min(burst_size, limit - n_queued)
            bursts.append([[*(each.queue_round() for each in boosters), monitor.measure()] for _ in range(n_new)])
            for backend in backends:
                backend.mark_queue()
            n_queued += n_new
        for finishes in bursts.popleft():
            for finish in finishes:
                finish()
            yield
