"""The client's part of a fit: starting the workers where the partitions are, and starting them again if one is lost.

No call that carries data has a time limit, as any limit would fail on some network. The client gives a call up only
when the scheduler has given up its worker.
"""

import concurrent.futures
import pickle
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.doubts import warn_of
from gpuboost.boosting.monitoring import CallbackRelay
from gpuboost.dask.held_table import HeldKeys
from gpuboost.dask.links import AttemptEndedError
from gpuboost.dask.station import close_station, collect_mail, open_station
from gpuboost.dask.worker import Job, fit_on_worker

_POLL_SECONDS = 0.1
_ROLL_CALL_SECONDS = 1
_MOST_IDLE_SECONDS = 30  # a nanny restarts a worker well within this
_MOST_ATTEMPTS = 10


def run_fit(client: Client, job: Job, tables: list[list[Any]], callbacks: CallbackRelay) -> Fitted:
    """Run the fit on the workers, and start again if one is lost. `tables` holds each table's delayed Inputs."""
    futures = list[Future]()  # the partitions, which are released once they are binned
    finished_rounds, shown = list[bytes](), set[str]()

    def release_partitions() -> None:
        while futures:
            futures.pop().release()

    for _ in range(_MOST_ATTEMPTS):
        futures[:] = futures or client.compute([part for parts in tables for part in parts])
        held = _list_held_keys(tables, [each.key for each in futures], _wait_for_parts(client, futures))
        attempt = _Attempt(client, sorted(held), finished_rounds)
        try:
            with suppress(AttemptEndedError):
                attempt.start(job, held)
                return attempt.follow(callbacks, release_partitions)
        finally:
            # Workers and attempts warn alike of X, but only a worker that holds rows can warn of the shape of y.
            messages = [each for each in dict.fromkeys(attempt.end()) if each not in shown]
            shown.update(messages)
            warn_of(messages)
    raise RuntimeError(
        f"The fit lost a worker, or a link between two, {_MOST_ATTEMPTS} times. Their logs may say why: often it is "
        "memory."
    )


def _list_held_keys(tables: list[list[Any]], keys: list[Any], holders: dict[Any, str]) -> dict[str, list[HeldKeys]]:
    """Return the partitions that each worker holds of each table."""
    held = defaultdict[str, list[HeldKeys]](lambda: [HeldKeys({}, len(parts)) for parts in tables])
    places = [(table, index) for table, parts in enumerate(tables) for index in range(len(parts))]
    for (table, index), key in zip(places, keys, strict=True):
        held[holders[key]][table].keys[index] = key
    return held


def _wait_for_parts(client: Client, futures: list[Future]) -> dict[Any, str]:
    """Wait for the partitions, and return a worker that holds each. Dask recomputes lost ones, if it can."""
    last_busy = time.monotonic()
    while True:
        with suppress(TimeoutError, concurrent.futures.CancelledError):
            wait(futures, _POLL_SECONDS)
        for future in futures:
            if future.status == "error":
                future.result()
            if future.cancelled():
                raise RuntimeError(
                    "A partition was lost with its worker, and cannot be recomputed, as scattered data cannot. "
                    "Load the data by tasks, such as those of dask.dataframe.read_parquet."
                )
        holders = client.who_has(futures)
        if all(holders.get(future.key) for future in futures):
            return {key: min(workers) for key, workers in holders.items()}
        last_busy = time.monotonic() if any(client.processing().values()) else last_busy
        if time.monotonic() - last_busy > _MOST_IDLE_SECONDS:
            raise RuntimeError(
                f"No worker has computed the missing partitions for {_MOST_IDLE_SECONDS} seconds. The cluster has no "
                "worker, or their tasks are restricted to one that is gone."
            )
        time.sleep(_POLL_SECONDS)


class _Attempt:
    """One try at a fit on a fixed set of workers. `start` and `follow` raise an AttemptEndedError if one is lost."""

    def __init__(self, client: Client, workers: list[str], finished_rounds: list[bytes]) -> None:
        self._client = client
        self._workers = workers
        self._finished_rounds = finished_rounds
        self._n_earlier_rounds = len(finished_rounds)
        self._name = f"gpuboost-{uuid.uuid4().hex}"
        self._tasks = list[Future]()
        self._callers = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="gpuboost")
        self._last_roll_call = time.monotonic()

    @property
    def _n_new_rounds(self) -> int:
        return len(self._finished_rounds) - self._n_earlier_rounds

    def start(self, job: Job, held: dict[str, list[HeldKeys]]) -> None:
        self._call(self._workers, open_station, self._workers)
        rounds = list(self._finished_rounds)
        for worker in self._workers:
            # The keys are pickled, or Dask would load all their partitions before it ran the task.
            arguments = pickle.dumps(held[worker]), self._name, rounds
            self._tasks.append(self._client.submit(fit_on_worker, job, *arguments, workers=worker, pure=False))

    def follow(self, callbacks: CallbackRelay, release_partitions: Callable[[], None]) -> Fitted:
        answer = None
        while True:
            were_all_done = all(task.done() for task in self._tasks)
            [mail] = self._call(self._workers[:1], collect_mail, self._n_new_rounds, answer)
            rounds, letters = pickle.loads(mail) if mail else ([], [])
            self._finished_rounds += rounds
            answer = None
            for subject, content in map(pickle.loads, letters):
                match subject:
                    case "binned":
                        release_partitions()
                    case "progress":
                        print(content, end="", file=sys.stderr, flush=True)
                    case "round":
                        answer = callbacks.show(content)
                    case "fitted":
                        return content
            self._check_tasks()
            if were_all_done or mail is None:
                raise AttemptEndedError

    def end(self) -> list[str]:
        """Stop all workers, collect any rounds that the client lacks, and return their warnings, after an error too."""
        tasks, self._tasks = self._tasks, []
        left = list(self._close_stations())
        longest: list[bytes] = max((rounds for rounds, _ in left), key=len, default=[])
        self._finished_rounds += longest
        self._client.cancel(tasks)
        self._callers.shutdown(wait=False)
        return [message for _, messages in left for message in messages]

    def _close_stations(self) -> Iterator[tuple[list[bytes], list[str]]]:
        """Yield what each worker has left. A joint call would fail if the scheduler still lists a dead worker."""
        close = partial(self._client.run, close_station, self._name, self._n_new_rounds)
        alive = self._client.nthreads()
        calls = {worker: self._callers.submit(close, workers=[worker]) for worker in self._workers if worker in alive}
        while concurrent.futures.wait(calls.values(), _POLL_SECONDS).not_done:
            alive = self._client.nthreads()
            calls = {worker: call for worker, call in calls.items() if worker in alive or call.done()}
        for call in calls.values():
            with suppress(OSError):
                yield from call.result().values()

    def _call(self, workers: list[str], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run the function on these workers. Another thread waits for it, so that this one can notice a loss."""
        call = self._callers.submit(self._client.run, function, self._name, *arguments, workers=workers)
        while not concurrent.futures.wait([call], _POLL_SECONDS).done:
            self._check_tasks()
        try:
            return list(call.result().values())
        except OSError as error:
            raise AttemptEndedError from error

    def _check_tasks(self) -> None:
        for task in self._tasks:
            if task.cancelled() or (task.status == "error" and isinstance(task.exception(), KilledWorker)):
                raise AttemptEndedError
            if task.status == "error":
                task.result()
        if time.monotonic() - self._last_roll_call > _ROLL_CALL_SECONDS:
            if not set(self._workers) <= set(self._client.nthreads()):
                raise AttemptEndedError
            self._last_roll_call = time.monotonic()
