"""Dense bins that belong to a GPU, and move to host memory ("are parked") while it needs the space for other work."""

import math
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from gpuboost.backends.cuda.runtime.driver import Driver, GpuMemoryError
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download, require_memory
from gpuboost.backends.protocol import Bins, Predictor

Result = TypeVar("Result")


class Card:
    """What all backends on one GPU share. Fits in several threads may use it, and even the same Dataset."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held to park or pin a table, and to divide the free memory
        self.tables = weakref.WeakKeyDictionary[GpuColumns, None]()  # the tables on the GPU, oldest first
        self.models = weakref.WeakKeyDictionary[Predictor, Any]()  # uploaded trees, which may be dropped
        self.planners = weakref.WeakSet[Any]()


_cards: dict[object, Card] = {}


def find_card(driver: Driver) -> Card:
    return _cards.setdefault(driver.identify_card(), Card())


class _Pin:
    """A token that keeps columns on the GPU while it is alive, as some backend's kernels may read them."""


class GpuColumns:
    """The `columns` of a dense `Bins`, as [feature][row], either on the GPU or parked on the host."""

    def __init__(self, driver: Driver, shape: tuple[int, int], dtype: np.dtype) -> None:
        self._card = find_card(driver)
        self.n_bytes = shape[0] * shape[1] * dtype.itemsize
        self._shape = shape
        self._dtype = dtype
        self._parked: np.ndarray | None = None
        self._owner: object = None
        self._address = 0
        self._pins = weakref.WeakSet[_Pin]()

    @classmethod
    def on_host(cls, driver: Driver, array: np.ndarray) -> "GpuColumns":
        columns = cls(driver, array.shape, array.dtype)
        columns._parked = array
        return columns

    @classmethod
    def on_gpu(cls, driver: Driver, bins: Bins, owner: object, address: int) -> "GpuColumns":
        """Wrap device memory that lasts as long as `owner`. The work that fills it must be finished."""
        columns = cls(driver, (bins.n_features, bins.n_rows), bins.dtype)
        columns._note_on_gpu(owner, address)
        return columns

    def _note_on_gpu(self, owner: object, address: int) -> None:
        with self._card.lock:
            self._owner, self._address, self._parked = owner, address, None
            self._card.tables[self] = None

    @property
    def is_on_gpu(self) -> bool:
        return self._owner is not None

    @property
    def is_pinned(self) -> bool:
        return bool(self._pins)

    def pin(self, arena: Arena) -> DevicePointer | np.ndarray:
        """Return the columns wherever they are. If they are on the GPU, they stay there until the arena closes."""
        with self._card.lock:
            if self._parked is not None:
                return self._parked
            self._pins.add(pin := _Pin())
            arena.keep(pin)
            return DevicePointer(self._address, self._dtype)

    def place(self, arena: Arena) -> DevicePointer:
        """Return the columns on the GPU, after uploading them if they are parked. They stay until the arena closes."""
        driver = arena.driver
        with self._card.lock:
            if self._parked is not None:
                make_room_or_raise(driver, "This table", self.n_bytes)
                owner = Arena(driver, is_pooled=False)
                address = owner.upload(self._parked).address
                driver.wait()  # another backend may read them, and its stream does not wait for ours
                self._note_on_gpu(owner, address)
            pointer = self.pin(arena)
        assert isinstance(pointer, DevicePointer)
        return pointer

    def read(self, driver: Driver) -> np.ndarray:
        with Arena(driver) as arena:
            cells = self.pin(arena)
            return cells if isinstance(cells, np.ndarray) else download(driver, cells, self._shape)

    def park(self, driver: Driver) -> None:
        with self._card.lock:
            self._parked = self.read(driver)  # copy first, as Ctrl-C may come while the memory is freed
            self._leave_gpu()

    def release(self) -> None:
        with self._card.lock:
            self._parked = None
            self._leave_gpu()

    def _leave_gpu(self) -> None:
        self._card.tables.pop(self, None)
        self._address, self._owner = 0, None


def list_idle(driver: Driver) -> list[GpuColumns]:
    """Return the tables on this driver's GPU that could be parked."""
    card = find_card(driver)
    with card.lock:
        return [columns for columns in card.tables if not columns.is_pinned]


def make_room(driver: Driver, n_bytes: float, first: Sequence[GpuColumns] = ()) -> None:
    """Try to get this much memory free. Drop models' trees first, then park the tables in `first`, then other ones."""
    card = find_card(driver)
    with card.lock:
        if card.models and driver.free_bytes() < n_bytes:
            card.models.clear()
        for columns in sorted(list_idle(driver), key=lambda columns: columns not in first):
            if driver.free_bytes() >= n_bytes:
                return
            columns.park(driver)


def run_with_room(driver: Driver, work: Callable[[], Result]) -> Result:
    """Run the work. If the GPU is too full for it, free all that can be freed, and run it once more."""
    try:
        return work()
    except GpuMemoryError:
        if not (list_idle(driver) or find_card(driver).models):
            raise
    # Retry outside the handler, whose traceback would keep the first attempt's memory alive.
    make_room(driver, math.inf)
    return work()


def make_room_or_raise(driver: Driver, purpose: str, n_bytes: int, held_bytes: int = 0) -> None:
    """Get this much memory free, or raise. Unless the caller holds the card's lock, another thread may then take it."""
    make_room(driver, n_bytes)
    require_memory(driver.free_bytes(), purpose, n_bytes, held_bytes)


def count_taken_bytes(driver: Driver, sizes: Iterable[int]) -> int:
    """Return the most memory that buffers of these sizes take. Large ones take whole pages; small ones share."""
    page = driver.limits.page_bytes
    return sum(min(-(-n_bytes // page) * page, 2 * n_bytes) for n_bytes in map(int, sizes))
