"""A worker's connection to each other worker of a fit. They are Dask's own, to its own ports and with its TLS settings.

The connections live on the worker's event loop, and the fit's thread reaches them through queues.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import Status

_PATIENCE_SECONDS = 0.2  # between looks at whether the attempt is over


class AttemptEndedError(Exception):
    """A worker was lost or failed, or the client gave up, so this one must stop waiting."""


def wait_for(queue: SimpleQueue, check: Callable[[], None]) -> Any:
    """The next entry. `check` raises once there is no use in waiting."""
    while True:
        check()
        with suppress(Empty):
            return queue.get(timeout=_PATIENCE_SECONDS)


class Links:
    """All but `swap` is for the event loop."""

    def __init__(self, worker: Worker, name: str, addresses: list[str], check: Callable[[], None]) -> None:
        self.rank = addresses.index(worker.address)
        self.size = len(addresses)
        self._worker = worker
        self._name = name
        self._addresses = addresses
        self._check = check
        self._loop = asyncio.get_running_loop()
        self._peers = [rank for rank in range(self.size) if rank != self.rank]
        self._outboxes = {peer: asyncio.Queue[bytes | None]() for peer in self._peers}  # None ends a link
        self._inboxes = {peer: SimpleQueue[bytes | None]() for peer in self._peers}
        self._tasks = list[asyncio.Task]()
        worker.handlers[name] = self._accept

    def call_peers(self) -> None:
        """Once all are listening. Of each pair, the later calls."""
        for peer in range(self.rank):
            self._start(self._call(peer))

    def hang_up(self) -> None:
        """After what is still to be sent."""
        for outbox in self._outboxes.values():
            outbox.put_nowait(None)

    def abort(self) -> None:
        del self._worker.handlers[self._name]
        for task in self._tasks:
            task.cancel()

    def swap(self, messages: list[bytes]) -> list[bytes]:
        """Send one to each worker, and wait for one from each."""
        self._check()
        self._loop.call_soon_threadsafe(self._send, messages)
        received = list(messages)
        for peer in self._peers:
            if (message := wait_for(self._inboxes[peer], self._check)) is None:
                raise AttemptEndedError
            received[peer] = message
        return received

    def _send(self, messages: list[bytes]) -> None:
        for peer, outbox in self._outboxes.items():
            outbox.put_nowait(messages[peer])

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(self._loop.create_task(work))

    async def _call(self, peer: int) -> None:
        try:
            comm = await connect(self._addresses[peer], **self._worker.connection_args)
            await comm.write({"op": self._name, "peer": self.rank})
        except OSError:
            self._inboxes[peer].put(None)
        else:
            await self._serve(comm, peer)

    async def _accept(self, comm: Comm, peer: int) -> Status:
        await self._serve(comm, peer)
        return Status.dont_reply

    async def _serve(self, comm: Comm, peer: int) -> None:
        self._start(self._write_all(comm, self._outboxes[peer]))
        try:
            with suppress(OSError):
                while True:
                    self._inboxes[peer].put(await comm.read())
        finally:
            self._inboxes[peer].put(None)

    @staticmethod
    async def _write_all(comm: Comm, outbox: asyncio.Queue[bytes | None]) -> None:
        try:
            with suppress(OSError):
                while (message := await outbox.get()) is not None:
                    await comm.write(message)
                await comm.close()
        finally:
            comm.abort()
