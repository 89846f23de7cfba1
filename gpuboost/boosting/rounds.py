"""When rounds are queued and when they are finished, so that a GPU has work while Python has its turn."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from gpuboost.backends.dealing import run_together
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Booster
from gpuboost.boosting.config import Config
from gpuboost.boosting.monitoring import Monitor

_N_QUEUED_GROUPS = 2  # the device works on one while Python finishes the other


def run_rounds(
    config: Config, backends: Sequence[Backend], boosters: Sequence[Booster], monitor: Monitor
) -> Iterator[int]:
    """Yield each round once it is finished and recorded, until the rounds or the patience run out."""
    rounds_per_wait = min(booster.rounds_per_wait for booster in boosters)
    if rounds_per_wait == 0 or any(metric.calls_user for metric in config.metrics):
        return _run_in_step(config.n_rounds, backends, boosters, monitor)
    if config.patience is not None:
        rounds_per_wait = min(rounds_per_wait, math.ceil(config.patience / _N_QUEUED_GROUPS))
    return _run_ahead(config.n_rounds, backends, boosters, monitor, rounds_per_wait)


def _run_in_step(
    n_rounds: int, backends: Sequence[Backend], boosters: Sequence[Booster], monitor: Monitor
) -> Iterator[int]:
    """Such a round may wait for its GPU many times, so each GPU's folds get a thread."""
    if boosters[0].objective.function is None:
        by_thread = [[each for each in boosters if each.backend is backend] for backend in backends]
    else:  # a user's function is called in the user's thread, fold after fold
        by_thread = [list(boosters)]
    works = [partial(_add_round, own) for own in by_thread]
    iteration = boosters[0].n_rounds
    while iteration < monitor.bound_rounds(n_rounds):
        run_together(works)
        monitor.measure(iteration)()
        yield iteration
        iteration += 1


def _add_round(boosters: Sequence[Booster]) -> None:
    """Python finishes one fold's round while the device grows the next fold's."""
    finishes = []
    for booster in boosters:
        finishes.append(booster.queue_round())
        booster.backend.mark_queue()
    for finish in finishes:
        finish()


def _run_ahead(
    n_rounds: int, backends: Sequence[Backend], boosters: Sequence[Booster], monitor: Monitor, rounds_per_wait: int
) -> Iterator[int]:
    """Early stopping is never overrun. A callback that stops the fit leaves queued rounds, which are not finished."""
    iteration = n_queued = boosters[0].n_rounds
    groups: deque[list[list[Later[None]]]] = deque()
    while iteration < (stop := monitor.bound_rounds(n_rounds)):
        while len(groups) < _N_QUEUED_GROUPS and n_queued < stop:
            group = range(n_queued, min(n_queued + rounds_per_wait, stop))
            groups.append([[*(each.queue_round() for each in boosters), monitor.measure(index)] for index in group])
            for backend in backends:
                backend.mark_queue()
            n_queued = group.stop
        for finishes in groups.popleft():
            for finish in finishes:
                finish()
            yield iteration
            iteration += 1
