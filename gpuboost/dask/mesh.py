"""The collective in which each worker sends to every other directly, so that none has more to do than the rest."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.backends.cpu.narrowing import Narrower
from gpuboost.collective import HostBuffer, Stretches

_MOST_BROADCAST_AMOUNTS = 2048  # from one worker. Beyond, a second exchange costs less than sending all to all

# It sends a message to each worker and returns one from each. A worker's own message comes back as it is.
Swap = Callable[[list[bytes]], list[bytes]]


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
        bounds = np.arange(self.size + 1) * len(sums) // self.size
        shares = Stretches(HostBuffer(sums), np.zeros(1, np.int64), bounds[:-1], np.diff(bounds))
        ranks = np.arange(self.size)
        if self.size > 2 and len(sums) * (self.size - 1) > _MOST_BROADCAST_AMOUNTS:
            self.reduce_scatter(shares, ranks)
            sums[: bounds[self.rank]] = sums[bounds[self.rank + 1] :] = 0
            self._add_from_all(sums, shares, ranks == self.rank, [ranks == rank for rank in ranks])
        else:
            self._add_from_all(sums, shares, ranks, [ranks] * self.size)
        return sums.reshape(amounts.shape)

    def _add_from_all(self, sums: np.ndarray, shares: Stretches, sent: np.ndarray, received: list[np.ndarray]) -> None:
        for rank, message in enumerate(self._swap([self._narrower.pack(sums, shares, sent)] * self.size)):
            if rank != self.rank:
                self._narrower.add(message, sums, shares, received[rank])

    def reduce_scatter(self, stretches: Stretches, owners: np.ndarray) -> None:
        with stretches.buffer.open_on_host() as memory:
            messages = [
                b"" if rank == self.rank else self._narrower.pack(memory, stretches, owners == rank)
                for rank in range(self.size)
            ]
            for message in filter(None, self._swap(messages)):
                self._narrower.add(message, memory, stretches, owners == self.rank)
