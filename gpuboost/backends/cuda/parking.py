"""Dense bins that belong to a GPU, and are parked in host memory while it needs their room for something else."""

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
        self.tables = weakref.WeakKeyDictionary[GpuColumns, None]()  # those on the GPU, the oldest first
        self.models = weakref.WeakKeyDictionary[Predictor, Any]()  # their trees, which can be uploaded again
        self.planners = weakref.WeakSet[Any]()


_cards: dict[object, Card] = {}


def find_card(driver: Driver) -> Card:
    return _cards.setdefault(driver.identify_card(), Card())


class _Pin:
    """While it lives, some backend's kernels may read the columns."""


class GpuColumns:
    """The `columns` of a dense `Bins`: [feature][row]."""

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
        """Take over memory that lasts as long as `owner`. No work that fills it may still be queued."""
        columns = cls(driver, (bins.n_features, bins.n_rows), bins.dtype)
        columns._settle(owner, address)
        return columns

    def _settle(self, owner: object, address: int) -> None:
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
        """The columns where they are. On the GPU, they stay there until the arena closes."""
        with self._card.lock:
            if self._parked is not None:
                return self._parked
            self._pins.add(pin := _Pin())
            arena.keep(pin)
            return DevicePointer(self._address, self._dtype)

    def place(self, arena: Arena) -> DevicePointer:
        """Likewise, but bring them to the GPU if they are parked."""
        driver = arena.driver
        with self._card.lock:
            if self._parked is not None:
                make_room(driver, self.n_bytes)
                require_memory(driver.free_bytes(), "This table", self.n_bytes)
                owner = Arena(driver, is_pooled=False)
                address = owner.upload(self._parked).address
                driver.wait()  # another backend may read them, and its stream knows nothing of ours
                self._settle(owner, address)
            pointer = self.pin(arena)
        assert isinstance(pointer, DevicePointer)
        return pointer

    def read(self, driver: Driver) -> np.ndarray:
        with Arena(driver) as arena:
            cells = self.pin(arena)
            return cells if isinstance(cells, np.ndarray) else download(driver, cells, self._shape)

    def park(self, driver: Driver) -> None:
        with self._card.lock:
            self._parked = self.read(driver)  # first, as Ctrl-C may come while the memory is freed
            self._leave_gpu()

    def release(self) -> None:
        with self._card.lock:
            self._parked = None
            self._leave_gpu()

    def _leave_gpu(self) -> None:
        self._card.tables.pop(self, None)
        self._address, self._owner = 0, None


def list_idle(driver: Driver) -> list[GpuColumns]:
    """The tables on this driver's card that could be parked."""
    card = find_card(driver)
    with card.lock:
        return [columns for columns in card.tables if not columns.is_pinned]


def make_room(driver: Driver, n_bytes: float, first: Sequence[GpuColumns] = ()) -> None:
    """Try to free that much memory. Models' trees go first, then the tables in `first`, then other idle tables."""
    card = find_card(driver)
    with card.lock:
        if card.models and driver.free_bytes() < n_bytes:
            card.models.clear()
        for columns in sorted(list_idle(driver), key=lambda columns: columns not in first):
            if driver.free_bytes() >= n_bytes:
                return
            columns.park(driver)


def run_with_room(driver: Driver, work: Callable[[], Result]) -> Result:
    """If the GPU is too full for the work, make all the room that there can be, and run it again."""
    try:
        return work()
    except GpuMemoryError:
        if not (list_idle(driver) or find_card(driver).models):
            raise
    # Outside the handler, whose traceback would keep the first attempt's memory.
    make_room(driver, math.inf)
    return work()


def require_fit_memory(driver: Driver, n_bytes: int, held_bytes: int = 0) -> None:
    """Free that much memory for a forest or a linear fit, or raise. The caller holds the card's lock."""
    make_room(driver, n_bytes)
    require_memory(driver.free_bytes(), "This fit", n_bytes, held_bytes)


def count_taken_bytes(driver: Driver, sizes: Iterable[int]) -> int:
    """The most that buffers of these sizes take. Large ones take whole pages, and small ones share a page."""
    page = driver.limits.page_bytes
    return sum(min(-(-n_bytes // page) * page, 2 * n_bytes) for n_bytes in map(int, sizes))
