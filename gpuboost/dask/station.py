"""What a worker keeps for one attempt at a fit: its links, finished rounds, warnings and mail for the client.

The client opens, reads and closes it through the functions at the end, which run on the worker's event loop.
"""

import asyncio
import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Literal

from distributed import Worker

from gpuboost.dask.links import AttemptEndedError, Links, wait_for

_MOST_QUIET_SECONDS = 1  # after which the client gets the finished rounds, even with no letter

Subject = Literal["binned", "progress", "round", "fitted"]


class Station:
    def __init__(self, worker: Worker, name: str, addresses: list[str]) -> None:
        self.links = Links(worker, name, addresses, self._check)
        self.rounds = list[bytes]()
        self.warnings = list[str]()
        self._earlier_rounds = deque[bytes]()
        self._worker = worker
        self._name = name
        self._loop = asyncio.get_running_loop()
        self._task: Any = None
        self._letters = list[bytes]()
        self._has_letters = asyncio.Event()
        self._answers = SimpleQueue[bool]()

    @contextmanager
    def attended(self, earlier_rounds: list[bytes]) -> Iterator[None]:
        """Connect to the peers for the length of the fit's task. The block ends quietly if the attempt is given up."""
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._earlier_rounds.extend(earlier_rounds)
        self._loop.call_soon_threadsafe(self.links.call_peers)
        try:
            with suppress(AttemptEndedError):
                yield
        finally:
            self._loop.call_soon_threadsafe(self.links.hang_up)
            if self._task.state == "cancelled":  # the client may be gone
                self._loop.call_soon_threadsafe(close_station, self._name, 0, self._worker)

    def close(self) -> None:
        self.links.stop_listening()
        if self._task is None:  # otherwise the task hangs up, once it has let go of the links
            self.links.hang_up()

    def _check(self) -> None:
        if self._name not in self._worker.extensions or self._task.state == "cancelled":
            raise AttemptEndedError

    def load(self, key: Any) -> Any:
        """Return a result that this worker holds, in memory or spilled to disk."""

        async def look_up() -> Any:
            return self._worker.data.get(key)

        self._check()
        if (value := asyncio.run_coroutine_threadsafe(look_up(), self._loop).result()) is None:
            raise AttemptEndedError  # Dask has moved it
        return value

    def record(self, finished_round: Any) -> None:
        self.rounds.append(pickle.dumps(finished_round))

    def recall(self) -> Any:
        return pickle.loads(self._earlier_rounds.popleft()) if self._earlier_rounds else None

    def post(self, subject: Subject, content: Any = None) -> None:
        """Send a letter to the client. All workers know the same, so only the first sends it."""
        if self.links.rank == 0:
            self._loop.call_soon_threadsafe(self._file, pickle.dumps((subject, content), -1))

    def ask(self, subject: Subject, content: Any) -> bool:
        """Post a letter. Return the client's answer on the first worker, and False on the others."""
        self.post(subject, content)
        return self.links.rank == 0 and wait_for(self._answers, self._check)

    def _file(self, letter: bytes) -> None:
        self._letters.append(letter)
        self._has_letters.set()

    async def hand_over(self, answer: bool | None) -> list[bytes]:
        if answer is not None:
            self._answers.put(answer)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_letters.wait(), _MOST_QUIET_SECONDS)
        self._has_letters.clear()
        letters, self._letters = self._letters, []
        return letters


def open_station(name: str, addresses: list[str], dask_worker: Worker) -> None:
    dask_worker.extensions[name] = Station(dask_worker, name, addresses)


async def collect_mail(name: str, n_known_rounds: int, answer: bool | None, dask_worker: Worker) -> bytes | None:
    """Return the rounds that the client lacks and any letters, pickled, or None if the worker has been restarted."""
    if (station := dask_worker.extensions.get(name)) is None:
        return None
    letters = await station.hand_over(answer)
    return pickle.dumps((station.rounds[n_known_rounds:], letters))


def close_station(name: str, n_known_rounds: int, dask_worker: Worker) -> tuple[list[bytes], list[str]]:
    """End an attempt on this worker. Return the rounds that the client lacks, and the warnings from reading."""
    if (station := dask_worker.extensions.pop(name, None)) is None:
        return [], []
    station.close()
    return station.rounds[n_known_rounds:], station.warnings
