"""The client's part of a fit: starting the workers where the partitions are, and starting them again if one is lost."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any

from distributed import Client, Future, KilledWorker, Queue, wait

from gpuboost.boosting.booster import Fitted
from gpuboost.dask.peers import Meeting, end_attempt
from gpuboost.dask.worker import Job, fit_on_worker

_POLL_SECONDS, _GRACE_SECONDS = 0.1, 0.5
_MOST_IDLE_SECONDS = 30  # a nanny restarts a worker well within this
_MOST_ATTEMPTS = 10


def run_fit(client: Client, job: Job, tables: list[list[Any]], show_progress: Callable[[int], Any]) -> Fitted:
    """`tables` holds each table's delayed Inputs. `show_progress` is told of each further finished round."""
    computing = iter(client.compute([part for parts in tables for part in parts]))
    futures = [[next(computing) for _ in parts] for parts in tables]
    finished_rounds = list[bytes]()
    for _ in range(_MOST_ATTEMPTS):
        holders = _wait_for_parts(client, [future for parts in futures for future in parts])
        with ExitStack() as clean_up:
            attempt = _Attempt(client, finished_rounds, show_progress, clean_up)
            if (fitted := attempt.run(job, futures, holders)) is not None:
                return fitted
    raise RuntimeError(f"The fit lost a worker {_MOST_ATTEMPTS} times. Their logs may say why: often it is memory.")


def _wait_for_parts(client: Client, futures: list[Future]) -> dict[Any, str]:
    """A worker that holds each. Dask recomputes those that were lost, if it can."""
    last_busy = time.monotonic()
    while True:
        with suppress(TimeoutError, CancelledError):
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
    def __init__(
        self, client: Client, finished_rounds: list[bytes], show_progress: Callable[[int], Any], clean_up: ExitStack
    ) -> None:
        self._client = client
        self._finished_rounds = finished_rounds
        self._show_progress = show_progress
        self._name = f"gpuboost-{uuid.uuid4().hex}"
        self._tasks = list[Future]()
        self._journal = Queue(self._name, client)
        clean_up.callback(self._end)

    def run(self, job: Job, tables: list[list[Future]], holders: dict[Any, str]) -> Fitted | None:
        """None if a worker was lost."""
        held: dict[str, list[tuple[dict[int, Future], int]]] = defaultdict(lambda: [({}, len(each)) for each in tables])
        for table, parts in enumerate(tables):
            for index, future in enumerate(parts):
                held[holders[future.key]][table][0][index] = future
        self._workers = sorted(held)
        meeting = None
        if len(held) > 1:
            self._tasks.append(
                self._client.submit(Meeting, self._name, len(held), actor=True, workers=self._workers[0])
            )
            if not self._wait_for_one(self._tasks):
                return None
            meeting = self._tasks[0].result()
        fits = [
            self._client.submit(
                fit_on_worker,
                job,
                held[worker],
                self._name,
                rank,
                meeting,
                list(self._finished_rounds),
                workers=worker,
                pure=False,
            )
            for rank, worker in enumerate(self._workers)
        ]
        self._tasks += fits
        while done := self._wait_for_one(fits):
            if done.status == "error":  # perhaps only through a loss that the scheduler has yet to notice
                time.sleep(_GRACE_SECONDS)
                if not self._has_all_workers():
                    break
            # The worker may yet be lost with its result.
            with suppress(TimeoutError):
                return done.result(_POLL_SECONDS)
        return None

    def _has_all_workers(self) -> bool:
        return set(self._workers) <= set(self._client.nthreads())

    def _wait_for_one(self, futures: list[Future]) -> Future | None:
        """None if a worker was lost."""
        while self._has_all_workers():
            self._read_journal()
            if done := [future for future in futures if future.done()]:
                return None if done[0].cancelled() or isinstance(done[0].exception(), KilledWorker) else done[0]
            with suppress(TimeoutError, CancelledError):
                wait(futures, _POLL_SECONDS, "FIRST_COMPLETED")
        return None

    def _read_journal(self) -> None:
        rounds = self._journal.get(batch=True)
        self._finished_rounds += rounds
        self._show_progress(len(rounds))

    def _end(self) -> None:
        """Also after an error or Ctrl-C: no worker may be left waiting."""
        self._client.run(end_attempt, self._name, on_error="ignore")
        self._client.cancel(self._tasks)
        self._read_journal()
        self._journal.close()
