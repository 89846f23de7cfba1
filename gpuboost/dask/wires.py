"""Swapping messages with all other workers at once, from the fit's thread, over connections that are open.

Messages are keyed by peer. `check` raises once there is no use in waiting, and a lost peer raises an OSError.
"""

import asyncio
import concurrent.futures
import os
import selectors
import socket
import ssl
import time
from collections.abc import Callable, Generator
from typing import Any

from distributed.comm import Comm

from gpuboost.dask.mesh import Message

PATIENCE_SECONDS = 0.2  # between two checks
_SPIN_SECONDS = 0.002  # most waits are shorter, and waking a core that sleeps would double them
_LENGTH_BYTES = 8
_COPIED_BYTES = 1 << 14  # so much of a message is joined to its length, so that a short one takes a single send
_MOST_KEPT_BYTES = 1 << 23  # for each peer
# Windows has no sched_yield, and a sleep of 0 does the same there. On Linux, that sleep would take 50 microseconds.
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))

_Transfer = Generator[int, None, memoryview | None]  # yields the event that it must wait for


def swap_on_loop(
    loop: asyncio.AbstractEventLoop, comms: dict[int, Comm], messages: dict[int, Message], check: Callable[[], None]
) -> dict[int, Message]:
    """Swap the messages through the worker's event loop, which works for any of Dask's protocols."""

    async def swap() -> list[Message]:
        writes = (comm.write(bytes(messages[peer])) for peer, comm in comms.items())
        return (await asyncio.gather(*(comm.read() for comm in comms.values()), *writes))[: len(comms)]

    swapping = asyncio.run_coroutine_threadsafe(swap(), loop)
    try:
        while not concurrent.futures.wait([swapping], PATIENCE_SECONDS).done:
            check()
        return dict(zip(comms, swapping.result(), strict=True))
    finally:
        swapping.cancel()


def swap_on_sockets(
    sockets: dict[int, socket.socket],
    rooms: dict[int, bytearray],
    messages: dict[int, Message],
    check: Callable[[], None],
) -> dict[int, Message]:
    """Swap the messages on TCP or TLS sockets. A turn through the event loop would cost more than the transfer.

    `rooms` keeps the memory for each peer's messages, as getting fresh pages costs more than filling them.
    """
    sends = [(peer, _send(own, messages[peer])) for peer, own in sockets.items()]
    return _finish(sockets, sends + [(peer, _receive(own, rooms, peer)) for peer, own in sockets.items()], check)


def greet(sockets: dict[int, socket.socket], rank: int, check: Callable[[], None]) -> None:
    """Tell each caller that this worker's event loop has stopped reading. A caller must send nothing until then."""
    _finish(
        sockets,
        [(peer, _send(own, b"") if peer > rank else _receive(own, {}, peer)) for peer, own in sockets.items()],
        check,
    )


def _finish(
    sockets: dict[int, socket.socket], transfers: list[tuple[int, _Transfer]], check: Callable[[], None]
) -> dict[int, Message]:
    received: dict[int, Any] = {}
    spins_until = time.perf_counter() + _SPIN_SECONDS
    while True:
        awaited, unfinished = dict.fromkeys(sockets, 0), []
        for peer, transfer in transfers:
            try:
                awaited[peer] |= next(transfer)
                unfinished.append((peer, transfer))
            except StopIteration as end:
                if end.value is not None:  # a send ends with nothing
                    received[peer] = end.value
        if not (transfers := unfinished):
            return received
        if time.perf_counter() < spins_until:
            _yield_core()
            continue
        with selectors.DefaultSelector() as selector:
            for peer in filter(awaited.get, sockets):
                selector.register(sockets[peer], awaited[peer])
            selector.select(PATIENCE_SECONDS)
        check()


def _send(own: socket.socket, message: Message) -> _Transfer:
    start = len(message).to_bytes(_LENGTH_BYTES) + message[:_COPIED_BYTES]
    for part in (memoryview(start), memoryview(message)[_COPIED_BYTES:]):
        yield from _move(own.send, part, selectors.EVENT_WRITE)
    return None


def _receive(own: socket.socket, rooms: dict[int, bytearray], peer: int) -> _Transfer:
    yield from _move(own.recv_into, memoryview(header := bytearray(_LENGTH_BYTES)), selectors.EVENT_READ)
    length, room = int.from_bytes(header), rooms.get(peer, bytearray())
    if len(room) < length:
        room = bytearray(length)
        if length <= _MOST_KEPT_BYTES:
            rooms[peer] = room
    yield from _move(own.recv_into, message := memoryview(room)[:length], selectors.EVENT_READ)
    return message


def _move(call: Callable[[memoryview], int], rest: memoryview, event: int) -> Generator[int, None, None]:
    while rest:
        try:
            n_moved = call(rest)
        except BlockingIOError:
            yield event
        except ssl.SSLWantReadError:
            yield selectors.EVENT_READ
        except ssl.SSLWantWriteError:
            yield selectors.EVENT_WRITE
        else:
            if n_moved == 0:
                raise ConnectionError("A worker has closed its link.")
            rest = rest[n_moved:]
