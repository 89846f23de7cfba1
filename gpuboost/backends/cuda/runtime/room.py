"""Memory that is planned once, and then lent to one short task after another."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, null

_ALIGNMENT = 16
_MAX_ARRAYS = 8  # of one task


class Room:
    """The tasks share one stream, whose order keeps them apart. None may expect to find what it left."""

    def __init__(self, arena: Arena) -> None:
        """It has the arena to itself."""
        self._arena = arena
        self._start = null(np.uint8)
        self.n_bytes = 0

    def size_buffer(self, n_bytes: int = 0) -> int:
        """As it would be after `widen`."""
        n_bytes = max(n_bytes, self.n_bytes)
        return n_bytes + _ALIGNMENT * _MAX_ARRAYS if n_bytes else 0

    def widen(self, n_bytes: int) -> None:
        if n_bytes > self.n_bytes:
            self.close()
            self._start, self.n_bytes = self._arena.empty(self.size_buffer(n_bytes), np.uint8), n_bytes

    def close(self) -> None:
        self._arena.close()
        self.n_bytes = 0

    def lend(self, n_bytes: int) -> Arena:
        """For arrays of that many bytes in all. The same arrays get the same addresses until the room widens."""
        self.widen(n_bytes)
        return _Loan(self._arena, self._start.address)


class _Loan(Arena):
    def __init__(self, lender: Arena, address: int) -> None:
        super().__init__(lender.driver)
        self._next_address = address

    def empty(self, count: int, dtype: Any) -> DevicePointer:
        pointer = DevicePointer(self._next_address, np.dtype(dtype))
        self._next_address += -(-count * pointer.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return pointer
