"""Planning and allocating the memory for trees that a GPU grows by impurity."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import ROWS_PER_THREAD, TEAM_SHARED_BYTES, THREADS, WARP
from gpuboost.backends.cuda.impurity_arguments import CATEGORIES, LEVEL, SMALL_NODE, Batch, Listing
from gpuboost.backends.cuda.parking import count_taken_bytes, make_room_or_raise
from gpuboost.backends.cuda.routes import place_columns
from gpuboost.backends.cuda.runtime.driver import Driver, Limits
from gpuboost.backends.cuda.runtime.memory import Arena
from gpuboost.backends.layout import Layout, choose_directions, list_sizes, plan_impurity_layout
from gpuboost.backends.protocol import Bins, ImpurityProblem
from gpuboost.formulas.cart.impurity import ORDERED_NODE, TREE_LIMITS, ImpuritySearch, bound_drawn_features
from gpuboost.formulas.layouts.records import SPLIT

_ROOMS_PER_MULTIPROCESSOR = 32
_SUMS_PER_MULTIPROCESSOR = 16  # a node is spread if one of its features is more work than a full level's divided so
_PARTS_PER_SPREAD_NODE = 4
_USUAL_CELLS = 4096  # the usual cells of a feature; more cells are slower through the pool, and need more rows to pay
_BATCH_BYTES_FACTOR = 16  # deep levels are narrow, so a forest gains more from a large batch than a booster does
_LEAST_WARPS = 8  # the least warps on a multiprocessor; with fewer, it would mostly wait for memory
_SPARE_PART = 4  # a batch, the rooms and the pool each take at most a quarter of what one tree leaves free


class ImpurityPlan(NamedTuple):
    layout: Layout
    search: ImpuritySearch  # holds numpy arrays
    n_rooms: int  # the rooms in global memory
    spread_rows: int
    shapes: dict[str, tuple[int, Any]]  # a count and a dtype for each array

    @property
    def part_rows(self) -> int:
        """Return how many rows of a spread node one block sums."""
        return math.ceil(self.spread_rows / _PARTS_PER_SPREAD_NODE)

    @property
    def cell_bytes(self) -> int:
        """Return the size of the cells of one feature of one node."""
        return 8 * self.search.max_bins * self.search.targets.n_channels


def fits_shared_memory(limits: Limits, n_bytes: int, n_threads: int) -> bool:
    warp_bytes = min(tuning.current.shared_room_bytes, limits.shared_bytes_per_multiprocessor // _LEAST_WARPS)
    return n_bytes <= min(n_threads // WARP * warp_bytes, limits.shared_bytes_per_block)


def count_shared_bytes(search: ImpuritySearch) -> int:
    """Return the shared memory of a block that keeps its room there."""
    return TEAM_SHARED_BYTES + 8 * search.room_size


def plan_impurity_memory(driver: Driver, bins: Bins, problem: ImpurityProblem) -> ImpurityPlan:
    """Plan the memory, or raise if one tree does not fit. What only adds speed gets part of the memory that is left."""
    limits = driver.limits
    inputs = (problem.search, choose_directions(problem.directions), bins.lists, bins.bin_offsets, bins.is_categorical)
    tree_shapes = _plan_batch(limits, bins, problem, 1, 0, 0).shapes.values()
    tree_sizes = [count * np.dtype(dtype).itemsize for count, dtype in tree_shapes]
    least_bytes = count_taken_bytes(driver, list_sizes(inputs) + tree_sizes) + limits.headroom_bytes
    make_room_or_raise(driver, "This fit", least_bytes, bins.n_bytes)
    free_bytes = driver.free_bytes()
    budget = max(free_bytes - least_bytes, 0) // _SPARE_PART
    settings = tuning.current
    n_trees = 1 + min(_BATCH_BYTES_FACTOR * settings.batch_bytes, budget) // sum(tree_sizes)
    # One launch sums all the batch's roots, so they must not exceed a launch's work.
    n_trees = min(n_trees, max(settings.launch_work // (bins.n_rows * bound_drawn_features(problem.search)), 1))
    # Each team needs a room, so with many bins or classes the rooms may take more memory than a pool may.
    room_bytes = min(max(settings.pool_bytes, int(settings.gpu_spare_fraction * free_bytes)), budget)
    return _plan_batch(limits, bins, problem, n_trees, min(settings.pool_bytes, budget), room_bytes)


def _plan_batch(
    limits: Limits, bins: Bins, problem: ImpurityProblem, n_trees: int, pool_bytes: int, room_bytes: int
) -> ImpurityPlan:
    """Plan a batch of at most `n_trees`. `room_bytes` limits all rooms together, but one room is always allowed."""
    settings = tuning.current
    layout, search = plan_impurity_layout(bins, problem, n_trees)
    n_trees, n_entries = layout.trees_per_batch, layout.trees_per_batch * bins.n_rows
    n_candidates = min(layout.sizes.n_candidates, settings.n_candidates)
    n_rooms = min(
        _ROOMS_PER_MULTIPROCESSOR * limits.n_multiprocessors, n_candidates, room_bytes // (8 * search.room_size)
    )
    needs_rooms = search.n_ranks or not fits_shared_memory(limits, count_shared_bytes(search), WARP)
    n_rooms = max(n_rooms, 1) if needs_rooms else 0

    feature_cells = search.max_bins * search.targets.n_channels
    node_cells = bound_drawn_features(search) * feature_cells
    worthwhile_rows = settings.min_spread_rows * math.ceil(feature_cells / _USUAL_CELLS)
    n_pooled = min(
        _SUMS_PER_MULTIPROCESSOR * limits.n_multiprocessors // search.n_drawn_lots, pool_bytes // (8 * node_cells)
    )
    spread_rows = max(worthwhile_rows, settings.min_large_node_rows, n_entries // (n_pooled + 1) + 1)
    n_large, n_spread = n_entries // settings.min_large_node_rows, n_entries // spread_rows

    # A split that is undone under a leaf limit keeps its detail, but its node has the rows of two leaves.
    n_details = min(layout.max_nodes, n_trees * max(bins.n_rows // search.min_leaf_rows, 1))
    shapes: dict[str, tuple[int, Any]] = {
        "level": (1, LEVEL),
        "nodes": (layout.max_nodes, SMALL_NODE),
        "ordered_nodes": (layout.max_nodes, ORDERED_NODE),
        "tree_sizes": (2 * n_trees, np.int32),
        "categories": (n_details if bins.is_categorical.any() else 0, CATEGORIES),
        "entries": (2 * n_entries, np.int64),
        "counts": (n_entries, np.int32),
        "leaf_of_row": (n_entries, np.int32),
        "candidates": (n_candidates, SPLIT),
        "pool_positions": (n_large, np.int32),
        **_list_shapes("large", n_large),
        **_list_shapes("spread", n_spread),
        "pool": (n_spread * node_cells, np.int64),
        "rooms": (n_rooms * search.room_size, np.int64),
        "limits": (n_trees, TREE_LIMITS),
        "ranked_splits": (n_details * (search.n_ranks + 1) if search.n_ranks else 0, SPLIT),
    }
    return ImpurityPlan(layout, search, n_rooms, spread_rows, shapes)


def _list_shapes(name: str, n_nodes: int) -> dict[str, tuple[int, Any]]:
    return {f"{name}.sizes": (1, np.int64), f"{name}.nodes": (n_nodes, np.int32), f"{name}.parts": (n_nodes, np.int64)}


def allocate_batch(
    arena: Arena, bins: Bins, problem: ImpurityProblem, plan: ImpurityPlan
) -> tuple[Batch, ImpuritySearch]:
    # These start as zeros, because splits are copied whole, including the fields that they never set.
    cleared = ("candidates", "ranked_splits", "categories", "pool", "rooms")
    arrays = {name: (arena.zeros if name in cleared else arena.empty)(*shape) for name, shape in plan.shapes.items()}

    def make_listing(name: str, least_rows: int, part_rows: int) -> Listing:
        return Listing(least_rows, part_rows, *(arrays.pop(f"{name}.{each}") for each in ("sizes", "nodes", "parts")))

    of_search = {name: arrays.pop(name) for name in ("pool", "rooms", "limits", "ranked_splits")}
    search = arena.upload_fields(plan.search)._replace(**of_search)
    large = make_listing("large", tuning.current.min_large_node_rows, THREADS * ROWS_PER_THREAD)
    spread = make_listing("spread", plan.spread_rows, plan.part_rows)
    batch = Batch(
        columns=place_columns(arena, bins),
        bin_offsets=arena.upload(bins.bin_offsets),
        is_categorical=arena.upload(bins.is_categorical),
        choice=arena.upload_fields(choose_directions(problem.directions)),
        buffer_size=plan.layout.trees_per_batch * bins.n_rows,
        n_candidates=plan.shapes["candidates"][0],
        max_tree_nodes=plan.layout.max_nodes // plan.layout.trees_per_batch,
        large=large,
        spread=spread,
        **arrays,
    )
    return batch, search
