"""A worker's connection to each other worker of a fit. Dask opens them, to its own ports and with its TLS settings."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import Status

from gpuboost.dask.mesh import Message
from gpuboost.dask.wires import PATIENCE_SECONDS, greet, swap_on_loop, swap_on_sockets


class AttemptEndedError(Exception):
    """The signal to stop waiting, because a worker was lost or failed, or because the client gave up."""


def wait_for(queue: SimpleQueue, check: Callable[[], None]) -> Any:
    """Return the queue's next entry. `check` raises once there is no use in waiting."""
    while True:
        check()
        with suppress(Empty):
            return queue.get(timeout=PATIENCE_SECONDS)


class Links:
    """The connections to the other workers. The fit's thread calls `swap`, and the event loop the other methods."""

    def __init__(self, worker: Worker, name: str, addresses: list[str], check: Callable[[], None]) -> None:
        self.rank = addresses.index(worker.address)
        self.size = len(addresses)
        self._worker = worker
        self._name = name
        self._addresses = addresses
        self._check = check
        self._has_sockets = worker.address.startswith(("tcp:", "tls:"))
        self._loop = asyncio.get_running_loop()
        self._opened = SimpleQueue[tuple[int, Comm] | None]()  # None for a call that failed
        self._is_over = asyncio.Event()
        self._calls = list[asyncio.Task]()
        # Not a cached_property: in Python 3.11 that locks out other workers of this process, whom this one waits for.
        self._swap_with_peers: Callable[..., dict[int, Message]] | None = None
        worker.handlers[name] = self._accept

    def call_peers(self) -> None:
        """Connect to each worker of a lower rank. All workers must be listening by now."""
        self._calls = [self._loop.create_task(self._call(peer)) for peer in range(self.rank)]

    def hang_up(self) -> None:
        self._is_over.set()

    def stop_listening(self) -> None:
        del self._worker.handlers[self._name]

    def swap(self, messages: Sequence[Message]) -> list[Message]:
        """Send a message to each worker, and return the one that each has sent here."""
        self._check()
        try:
            self._swap_with_peers = self._swap_with_peers or self._meet_peers()
            received = self._swap_with_peers(dict(enumerate(messages)), self._check)
        except OSError as error:
            raise AttemptEndedError from error
        return [received.get(rank, own) for rank, own in enumerate(messages)]

    def _meet_peers(self) -> Callable[..., dict[int, Message]]:
        comms: dict[int, Any] = {}
        while len(comms) < self.size - 1:
            if (opened := wait_for(self._opened, self._check)) is None:
                raise AttemptEndedError
            comms[opened[0]] = opened[1]
        if not self._has_sockets:
            return partial(swap_on_loop, self._loop, comms)
        greet(comms, self.rank, self._check)
        return partial(swap_on_sockets, comms, {})

    async def _call(self, peer: int) -> None:
        try:
            comm = await connect(self._addresses[peer], **self._worker.connection_args)
            await comm.write({"op": self._name, "peer": self.rank})
        except OSError:
            self._opened.put(None)
        else:
            await self._lend(comm, peer)

    async def _accept(self, comm: Comm, peer: int) -> Status:
        await self._lend(comm, peer)
        return Status.dont_reply

    async def _lend(self, comm: Any, peer: int) -> None:
        """Hand a connection, or its socket if it has one, to the fit's thread until the attempt is over."""
        if self._has_sockets:
            comm.stream.io_loop.remove_handler(comm.stream.socket)
            if hasattr(socket, "TCP_USER_TIMEOUT"):  # only Linux has it
                # Dask's limit would drop the link to a peer that is busy for 30 seconds, and so reads nothing.
                comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
        self._opened.put((peer, comm.stream.socket if self._has_sockets else comm))
        await self._is_over.wait()
        await comm.close()
