"""How the workers of one attempt at a fit add up their sums: through a Dask actor on one of them."""

import asyncio
import pickle
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from distributed import Queue

_PATIENCE_SECONDS = 0.2  # between looks at whether the attempt is over

# The attempts that the client has called off, in this process.
_ENDED: set[str] = set()


class AttemptEndedError(Exception):
    """A worker was lost or failed, so the others must stop waiting for it."""


def end_attempt(attempt: str) -> None:
    _ENDED.add(attempt)


class Meeting:
    """The actor. Its coroutines run on its worker's event loop, so they need no free thread."""

    def __init__(self, attempt: str, n_workers: int) -> None:
        self._attempt = attempt
        self._n_workers = n_workers
        self._values: dict[int, Any] = {}
        self._outcome: asyncio.Future | None = None

    async def join(self, rank: int, value: Any, adds_up: bool) -> Any:
        outcome = self._outcome = self._outcome or asyncio.get_running_loop().create_future()
        self._values[rank] = value
        if len(self._values) == self._n_workers:
            values = [self._values[each] for each in sorted(self._values)]
            self._values = {}
            self._outcome = None
            outcome.set_result(sum(values[1:], values[0]) if adds_up else pickle.dumps(values))
        while not outcome.done() and self._attempt not in _ENDED:
            await asyncio.wait([outcome], timeout=_PATIENCE_SECONDS)
        return outcome.result() if outcome.done() else None


class DaskJournal:
    """All workers have the same rounds, so only the first sends them to the client."""

    def __init__(self, attempt: str, rank: int, finished_rounds: list[bytes]) -> None:
        self._finished_rounds = deque(finished_rounds)
        self._queue = Queue(attempt) if rank == 0 else None

    def record(self, finished_round: Any) -> None:
        if self._queue is not None:
            self._queue.put(pickle.dumps(finished_round))

    def recall(self) -> Any:
        return pickle.loads(self._finished_rounds.popleft()) if self._finished_rounds else None


class DaskCollective:
    def __init__(self, attempt: str, rank: int, meeting: Any) -> None:
        """`meeting` is None for a lone worker."""
        self._attempt = attempt
        self._rank = rank
        self._meeting = meeting

    def add_up(self, amounts: np.ndarray) -> np.ndarray:
        self._check_attempt()
        return amounts if self._meeting is None else self._join(amounts, True)

    def gather(self, value: Any) -> list[Any]:
        self._check_attempt()
        # Pickled, because Dask would turn tuples and lists into each other.
        return (
            [value]
            if self._meeting is None
            else list(map(pickle.loads, pickle.loads(self._join(pickle.dumps(value), False))))
        )

    def _check_attempt(self) -> None:
        if self._attempt in _ENDED:
            raise AttemptEndedError

    def _join(self, value: Any, adds_up: bool) -> Any:
        try:
            answer = self._meeting.join(self._rank, value, adds_up)
            while self._attempt not in _ENDED:
                with suppress(TimeoutError):
                    if (outcome := answer.result(_PATIENCE_SECONDS)) is not None:
                        return outcome
                    break
        except (KeyError, OSError, RuntimeError) as error:  # the actor is gone, or its worker
            raise AttemptEndedError from error
        raise AttemptEndedError
