"""The collective in which each worker sends to every other directly, so that none has more to do than the rest."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.backends.cpu.narrowing import Narrower
from gpuboost.collective import HostBuffer, Stretches

_MOST_BROADCAST_AMOUNTS = 2048  # from one worker. Beyond, a second exchange costs less than sending all to all

Message = bytes | memoryview
# It sends a message to each worker and returns one from each. A worker's own message comes back as it is. The memory
# of a sent message may be reused once it returns, and that of a received one is valid until the next swap.
Swap = Callable[[Sequence[Message]], list[Message]]


class Mesh:
    def __init__(self, rank: int, size: int, swap: Swap) -> None:
        self.rank = rank
        self.size = size
        self._swap = swap
        self._narrower = Narrower()

    def gather(self, value: Any) -> list[Any]:
        return list(map(pickle.loads, self._swap([pickle.dumps(value, -1)] * self.size)))

    def deal(self, values: Sequence[Any]) -> list[Any]:
        messages = [b"" if rank == self.rank else pickle.dumps(value, -1) for rank, value in enumerate(values)]
        return [pickle.loads(each) if each else values[self.rank] for each in self._swap(messages)]

    def add_up(self, amounts: np.ndarray) -> np.ndarray:
        sums = np.array(amounts, np.int64).reshape(-1)
        if len(sums) * (self.size - 1) <= _MOST_BROADCAST_AMOUNTS:
            received = self._swap([sums.tobytes()] * self.size)
            return np.frombuffer(b"".join(received), np.int64).reshape(self.size, *amounts.shape).sum(axis=0)
        bounds, ranks = np.arange(self.size + 1) * len(sums) // self.size, np.arange(self.size)
        shares = Stretches(HostBuffer(sums), np.zeros(1, np.int64), bounds[:-1], np.diff(bounds))
        self.reduce_scatter(shares, ranks)
        sums[: bounds[self.rank]] = sums[bounds[self.rank + 1] :] = 0
        for rank, message in enumerate(self._swap(self._narrower.pack(sums, shares, [ranks == self.rank]) * self.size)):
            if rank != self.rank:
                self._narrower.add(message, sums, shares, ranks == rank)
        return sums.reshape(amounts.shape)

    def reduce_scatter(self, stretches: Stretches, owners: np.ndarray) -> None:
        is_own = owners == self.rank
        with stretches.buffer.open_on_host() as memory:
            messages = self._narrower.pack(memory, stretches, [(owners == rank) & ~is_own for rank in range(self.size)])
            for message in filter(None, self._swap(messages)):
                self._narrower.add(message, memory, stretches, is_own)
