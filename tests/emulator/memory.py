"""Device memory. Its addresses mean nothing on the host, and it is poisoned until written."""

import itertools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.emulator import native
from tests.emulator.errors import DriverMisuse

POISON = 0xA5

_SLOT_BITS = 38  # as in kernel.h
# Mid-slot, so that a negative index stays in the slot; and aligned to no more than the Driver promises.
_START_IN_SLOT = 2 ** (_SLOT_BITS - 1) - 256
_unused_slots = itertools.count(2**48 >> _SLOT_BITS)  # above every host address, which has 48 bits on ARM


class Span(NamedTuple):
    """Host views of a range of device memory."""

    data: np.ndarray
    is_written: np.ndarray

    def write(self, data: np.ndarray | int) -> None:
        self.data[:] = data
        self.is_written[:] = True


_live: dict[int, tuple[int, Span]] = {}  # by slot: the device and the contents


class EmulatedBuffer:
    """Lives as long as a reference to it does. An address alone keeps nothing alive."""

    def __init__(
        self, n_bytes: int, device: int, *, is_constant: bool = False, on_free: Callable[[], None] | None = None
    ):
        span = Span(np.full(n_bytes, POISON, np.uint8), np.zeros(n_bytes, bool))
        with native.lock:
            slot = next(_unused_slots)
            self.address = (slot << _SLOT_BITS) + _START_IN_SLOT
            native.library().map_buffer(
                self.address, n_bytes, span.data.ctypes.data, span.is_written.ctypes.data, device, is_constant
            )
            _live[slot] = device, span
        weakref.finalize(self, _free, self.address, on_free).atexit = False


def _free(address: int, on_free: Callable[[], None] | None) -> None:
    with native.lock:
        native.library().unmap_buffer(address)
        del _live[address >> _SLOT_BITS]
        if on_free is not None:
            on_free()


def device_at(address: int) -> int | None:
    """The device of a live buffer's address, or None for any other."""
    slot = int(address) >> _SLOT_BITS
    return _live[slot][0] if slot in _live else None


def find_span(address: int, n_bytes: int, device: int) -> Span:
    slot, position = divmod(int(address), 2**_SLOT_BITS)
    if slot not in _live:
        raise DriverMisuse(f"{address:#x} is in no live buffer (null, wild or used after free)")
    owner, span = _live[slot]
    if owner != device:
        raise DriverMisuse(f"{address:#x} is on device {owner}, not {device}")
    start = position - _START_IN_SLOT
    stop = start + int(n_bytes)
    if not 0 <= start <= stop <= len(span.data):
        raise DriverMisuse(f"out of bounds: {n_bytes} bytes at offset {start} of {len(span.data)}")
    return Span(span.data[start:stop], span.is_written[start:stop])
