"""Memory that is planned once, and then lent to one short task after another."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, null

_ALIGNMENT = 16
_MAX_ARRAYS = 8  # the most arrays that one task may take


class Room:
    """A buffer that tasks borrow in turn. They run in order on one stream, and none may expect its data to stay."""

    def __init__(self, arena: Arena) -> None:
        """The arena must hold nothing else, as the room closes it when it widens."""
        self._arena = arena
        self._start = null(np.uint8)
        self.n_bytes = 0

    def size_buffer(self, n_bytes: int = 0) -> int:
        """Return the size that the buffer would have after `widen(n_bytes)`."""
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
        """Return an arena for arrays of this total size. Their addresses repeat until the room widens."""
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
