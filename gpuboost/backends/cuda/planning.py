"""Dividing a GPU's memory among all that a fit needs: its folds, their objectives and their watched tables.

Starting one of those allocates nothing, and only makes a claim. The first use of any of them settles all claims
together. So the parts that only add speed get what is left over, and a fit that cannot run learns its total need.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpuboost.backends.cuda.parking import Card, GpuColumns, count_taken_bytes, find_card, list_idle, make_room
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, require_memory
from gpuboost.backends.cuda.runtime.room import Room
from gpuboost.backends.layout import list_sizes
from gpuboost.backends.protocol import Bins, Joint, MemoryPlanner
from gpuboost.formulas.layouts.records import ROUTE, WALK

UNLIMITED = 1 << 40
_LEAST_ROUTE_BYTES = 1 << 16  # enough for one launch to add many small trees


class Allowance(NamedTuple):
    """How much memory a growth may spend to run faster."""

    free_bytes: int
    budget: int = UNLIMITED  # the bytes for each of the parts that only add speed
    keeps_bins_once: bool = False


class Claim(NamedTuple):
    sizes: Sequence[int]  # the bytes of each buffer
    allocate: Callable[[], None]
    tables: Sequence[GpuColumns] = ()  # tables that must be on the GPU
    room_bytes: int = 0  # the most that it borrows from a Room
    copied_tables: Sequence[GpuColumns] = ()  # tables that it no longer needs once it has made its own copy


class _Offer(NamedTuple):
    growths: list[Claim]
    n_bytes: int  # the bytes that must be free
    held_bytes: int  # further bytes that are needed, and already allocated


Flexible = Callable[[Allowance], Claim]  # makes a growth's claim under an allowance


def list_joint_sizes(joint: Joint) -> list[int]:
    """Return the size of each buffer that `CudaPasses` takes."""
    return [*list_sizes(joint.table), 8 * joint.room_size]


def list_tables(bins: Bins) -> list[GpuColumns]:
    return [] if bins.is_sparse else [bins.columns]


class Planner(MemoryPlanner):
    """Collects the claims of one backend, and allocates them together."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self._driver = launcher.driver
        self._arenas = weakref.WeakSet[Arena]()
        self._claims: list[Claim] = []
        self._growths: list[Flexible] = []
        self._route_bytes = _LEAST_ROUTE_BYTES
        self._reserved_bytes = 0
        self.score_room = Room(self.open_arena())
        self.growth_room = Room(self.open_arena())
        self.growth_arena = self.open_arena()

    @cached_property
    def _card(self) -> Card:
        return find_card(self._driver)

    def open_arena(self) -> Arena:
        """Return an arena whose memory goes back to the device when it is dropped or the backend is closed."""
        arena = Arena(self._driver, is_pooled=False)
        self._arenas.add(arena)
        return arena

    def has_room(self, n_bytes: int) -> bool:
        return n_bytes <= self._driver.free_bytes()

    def end_growths(self) -> None:
        self._driver.wait()  # a fit that was stopped may have rounds queued
        self.growth_arena.close()
        self.growth_room.close()

    def close(self) -> None:
        self._claims, self._growths = [], []
        for arena in list(self._arenas):
            arena.close()

    def claim(self, claim: Claim) -> None:
        """Add the claim of a table's scores. What they borrow comes from `score_room`."""
        self._claims.append(claim)

    def claim_growth(self, growth: Flexible) -> None:
        """Add a growth, which is asked for its claim later. What it borrows comes from `growth_room`."""
        with self._card.lock:
            self._growths.append(growth)
            self._card.planners.add(self)
            self._card.models.clear()  # uploading a model again costs little beside a fit

    def reserve(self, sizes: Sequence[int]) -> None:
        """Leave room for buffers that other code allocates during the rounds. Only one such set exists at a time."""
        self._reserved_bytes = max(self._reserved_bytes, count_taken_bytes(self._driver, sizes))

    def expect_tree(self, n_nodes: int, leaf_width: int) -> None:
        """Make `score_room` large enough for a tree of this size, which may be added to any table."""
        n_bytes = WALK.itemsize + n_nodes * (ROUTE.itemsize + 8 * leaf_width)
        self._route_bytes = max(self._route_bytes, n_bytes)

    def check_claims(self) -> None:
        with self._card.lock:
            self._choose_growths(self._claims, self._growths)

    def allocate_scores(self) -> None:
        """Allocate the claims of scores. Growths keep waiting, as more claims may come before they are used."""
        if self._claims:
            self.allocate(includes_growths=False)

    def allocate(self, includes_growths: bool) -> None:
        """Allocate the waiting claims. If they do not fit, drop them and raise."""
        with self._card.lock, Arena(self._driver) as pins:
            scores, waiting = self._claims, self._growths
            self._claims, self._growths = [], [] if includes_growths else waiting
            growths = self._choose_growths(scores, waiting)
            growths = growths if includes_growths else []
            tables = _list_needed_tables([*scores, *growths])
            for columns in tables:
                columns.pin(pins)
            n_bytes = self._add_up(scores, growths, [columns for columns in tables if not columns.is_on_gpu])
            make_room(self._driver, n_bytes, first=[columns for claim in growths for columns in claim.copied_tables])
            for room, room_bytes in self._size_rooms(scores, growths):
                room.widen(room_bytes)
            for claim in (*scores, *growths):
                claim.allocate()

    def _choose_growths(self, scores: list[Claim], waiting: list[Flexible]) -> list[Claim]:
        """Return the growths' fastest claims that fit beside those of the scores, or raise with the least need."""
        idle_bytes = count_taken_bytes(self._driver, (columns.n_bytes for columns in list_idle(self._driver)))
        free_bytes = self._driver.free_bytes() + idle_bytes  # idle tables can be parked
        # If possible, leave room for the claims that wait in other backends on this GPU to get the same allowance.
        others = [other for other in self._card.planners if other is not self]
        offers = []
        for allowance in _list_allowances(free_bytes):
            offers.append(self._make_offer(scores, waiting, allowance))
            if offers[-1].n_bytes + sum(other.count_waiting_bytes(allowance) for other in others) <= free_bytes:
                return offers[-1].growths
        least = min(offers, key=lambda offer: offer.n_bytes)
        require_memory(free_bytes, "This fit", least.n_bytes, least.held_bytes)
        return least.growths

    def count_waiting_bytes(self, allowance: Allowance) -> int:
        """Return how much memory the claims that are not yet allocated would take under this allowance."""
        scores, waiting = self._claims[:], self._growths[:]
        return self._make_offer(scores, waiting, allowance).n_bytes if scores or waiting else 0

    def _make_offer(self, scores: list[Claim], waiting: list[Flexible], allowance: Allowance) -> _Offer:
        growths = [make_claim(allowance) for make_claim in waiting]
        tables = _list_needed_tables([*scores, *growths])
        n_bytes = self._add_up(scores, growths, [columns for columns in tables if not columns.is_pinned])
        held_bytes = self.score_room.size_buffer() + sum(columns.n_bytes for columns in tables if columns.is_pinned)
        return _Offer(growths, n_bytes, held_bytes)

    def _size_rooms(self, scores: list[Claim], growths: list[Claim]) -> list[tuple[Room, int]]:
        return [
            (self.score_room, max([self._route_bytes, *(claim.room_bytes for claim in scores)])),
            (self.growth_room, max((claim.room_bytes for claim in growths), default=0)),
        ]

    def _add_up(self, scores: list[Claim], growths: list[Claim], tables: list[GpuColumns]) -> int:
        """Return how much memory must be free for these claims and these tables."""
        rooms = self._size_rooms(scores, growths)
        sizes = [size for claim in (*scores, *growths) for size in claim.sizes]
        sizes += [columns.n_bytes for columns in tables] + [room.size_buffer(n_bytes) for room, n_bytes in rooms]
        returned_bytes = count_taken_bytes(self._driver, (room.size_buffer() for room, _ in rooms))
        left_bytes = self._reserved_bytes + self._driver.limits.headroom_bytes
        return count_taken_bytes(self._driver, sizes) - returned_bytes + left_bytes


def _list_needed_tables(claims: list[Claim]) -> list[GpuColumns]:
    return list(dict.fromkeys(columns for claim in claims for columns in claim.tables))


def _list_allowances(free_bytes: int) -> Iterator[Allowance]:
    """Yield allowances, the fastest first. The second copy of the bins goes first, as histograms matter more."""
    budget = UNLIMITED
    while budget:
        yield Allowance(free_bytes, budget, keeps_bins_once=False)
        yield Allowance(free_bytes, budget, keeps_bins_once=True)
        budget >>= 1
