"""Planning and allocating a fit's memory on a GPU."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import (
    MAX_WALKED_NODES,
    MAX_WALKED_TILES,
    ROWS_PER_THREAD,
    THREADS,
    TILE_WIDTH,
    TILE_WORDS,
    WALK_THREADS,
    WALK_WORDS_PER_NODE,
    WARP,
    WARP_ROWS,
    Scratch,
)
from gpuboost.backends.cuda.planning import Allowance
from gpuboost.backends.cuda.routes import place_columns
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer
from gpuboost.backends.layout import Layout, choice_of, columns_of, list_sizes, plan_layout
from gpuboost.backends.lists import as_matrix
from gpuboost.backends.protocol import Bins, Problem
from gpuboost.formulas.layouts.records import N_CHANNELS, NODE, ORDER, PROGRESS, ROUTE, SPLIT, SPREAD, TREE, WALK
from gpuboost.formulas.layouts.workspace import Workspace

WARPS = THREADS // WARP
_SPARSE_POOL_FACTOR = 16  # sparse tables get a larger pool, as a node with no slot searches every list for each row
_MAX_FLUSH_COSTS = 2**31 - 1  # the most that a level's flushes may cost, as with a batch's rows they must fit 32 bits
_LEAST_ROWS_WORTH_A_SLOT = 64  # a smaller node is summed from its rows faster than a slot is written and read
_MAX_BATCH_FACTOR = 16  # a batch may take this many times its usual bytes if there is memory to spare

_Shapes = dict[str, tuple[int, Any]]  # a count and a dtype for each field


class Plan(NamedTuple):
    """The sizes of a fit's buffers. Progress, trees, nodes and vector sums form one "report", read in one copy."""

    layout: Layout
    n_tiles: int
    n_scan_blocks: int
    unkept_size: int
    histogram_size: int
    n_parts: int
    max_walked_nodes: int
    work_arrays: _Shapes
    scratch_arrays: _Shapes
    keeps_bins_once: bool = False  # if so, they are [row][tile][feature], and replace both the columns and the tiles

    @property
    def has_wide_levels(self) -> bool:
        return self.layout.max_level_width >= tuning.current.min_wide_level_nodes

    @property
    def partition_threads(self) -> int:
        """Return the threads in a partition's block. That is one warp if the widest levels have mostly tiny nodes."""
        n_entries = self.layout.trees_per_batch * self.layout.sizes.n_rows
        has_small_nodes = self.has_wide_levels and n_entries < WARP_ROWS * self.layout.max_level_width
        return WARP if has_small_nodes else tuning.current.partition_threads

    @property
    def nodes_offset(self) -> int:
        return PROGRESS.itemsize + self.layout.trees_per_batch * self.layout.sizes.leaf_width * TREE.itemsize

    @property
    def vectors_offset(self) -> int:
        return self.nodes_offset + self.layout.max_nodes * NODE.itemsize

    @property
    def report_bytes(self) -> int:
        width = self.layout.sizes.leaf_width
        return self.vectors_offset + (16 * width * self.layout.max_nodes if width > 1 else 0)

    @property
    def sizes(self) -> list[int]:
        """Return the size of each buffer in bytes."""
        shapes = (self.work_arrays | self.scratch_arrays).values()
        return [self.report_bytes, *(count * np.dtype(dtype).itemsize for count, dtype in shapes)]


def list_input_sizes(bins: Bins, problem: Problem) -> list[int]:
    """Return the size of each buffer that a fit has under any plan."""
    inputs = problem.loss, problem.sampling, choice_of(bins, problem), bins.bin_offsets, bins.is_categorical, bins.lists
    base_bytes = problem.base_scores.nbytes if problem.start_scores is None else 0
    return [*list_sizes(inputs), base_bytes, len(problem.base_scores) * SPREAD.itemsize]


def plan_memory(launcher: Launcher, bins: Bins, problem: Problem, allowance: Allowance | None = None) -> Plan:
    """Return the fastest plan within the allowance. Spare memory goes to larger batches, unless those slow a kernel."""
    settings = tuning.current
    allowance = allowance or Allowance(launcher.driver.free_bytes())
    usual = _plan_batch(launcher, bins, problem, allowance, min(settings.batch_bytes, allowance.budget))
    if usual.layout.trees_per_batch * problem.leaf_width == len(problem.base_scores):
        return usual
    spare_bytes = int(settings.gpu_spare_fraction * allowance.free_bytes)
    batch_bytes = min(_MAX_BATCH_FACTOR * settings.batch_bytes, spare_bytes, allowance.budget)
    while batch_bytes > settings.batch_bytes:
        larger = _plan_batch(launcher, bins, problem, allowance, batch_bytes)
        if _keeps_fast_paths(launcher, larger, usual):
            return larger
        batch_bytes = 3 * batch_bytes // 4
    return usual


def _keeps_fast_paths(launcher: Launcher, larger: Plan, usual: Plan) -> bool:
    """Whether a larger batch keeps its slots, and lets `walk_to_leaves` run in as many blocks as the usual one does."""
    loses_slots = larger.layout.sizes.min_kept_rows > usual.layout.sizes.min_kept_rows
    if loses_slots or larger.layout.max_nodes > MAX_WALKED_NODES:
        return False
    if not usual.max_walked_nodes:
        return True
    larger_bytes = count_walk_bytes(larger.n_tiles, larger.layout.max_nodes)
    usual_bytes = count_walk_bytes(usual.n_tiles, usual.max_walked_nodes)
    count_blocks = partial(launcher.count_resident_blocks, "walk_to_leaves", WALK_THREADS)
    fits = larger_bytes <= launcher.driver.limits.shared_bytes_per_block
    return fits and count_blocks(larger_bytes) == count_blocks(usual_bytes)


def _size_pool(bins: Bins, problem: Problem, slot_bins: int, free_bytes: int) -> int:
    """Return the pool's size in bytes. A GPU with memory to spare gives a slot to every node that is worth one."""
    settings = tuning.current
    least_bytes = settings.pool_bytes * (_SPARSE_POOL_FACTOR if bins.is_sparse else 1)
    row_bytes = 8 * N_CHANNELS * slot_bins * len(problem.base_scores) // _LEAST_ROWS_WORTH_A_SLOT
    return max(least_bytes, min(bins.n_rows * row_bytes, int(settings.gpu_spare_fraction * free_bytes)))


def count_walk_bytes(n_tiles: int, n_nodes: int) -> int:
    """Return the shared memory that a block of `walk_to_leaves` takes."""
    return 4 * (WALK_WORDS_PER_NODE * n_nodes + WALK_THREADS * n_tiles * TILE_WORDS)


def _bound_walked_nodes(launcher: Launcher, layout: Layout, n_tiles: int, max_leaves: int | None) -> int:
    """Return how many nodes `walk_to_leaves` has room for, or 0 if this fit cannot use that kernel."""
    if n_tiles > min(tuning.current.max_walked_tiles, MAX_WALKED_TILES) or layout.sizes.leaf_width > 1:
        return 0
    spare_bytes = launcher.driver.limits.shared_bytes_per_block - count_walk_bytes(n_tiles, 0)
    # Under a leaf limit, trees have far fewer nodes than their bound. Room for the bound would cost resident blocks.
    usual_nodes = layout.max_nodes if max_leaves is None else 8 * max_leaves * layout.trees_per_batch
    return max(min(spare_bytes // (4 * WALK_WORDS_PER_NODE), layout.max_nodes, usual_nodes, MAX_WALKED_NODES), 0)


def _plan_batch(launcher: Launcher, bins: Bins, problem: Problem, allowance: Allowance, batch_bytes: int) -> Plan:
    settings, budget = tuning.current, allowance.budget
    has_tiles = bins.dtype == np.uint8 and not bins.is_sparse
    n_features = choice_of(bins, problem).n_tree_features
    # With one copy of the bins, histograms hold every feature. Several processes must all have the same histograms.
    can_build_all = problem.n_all_rows is None or n_features == bins.n_features
    wants_one_copy = allowance.keeps_bins_once or settings.keeps_bins_once
    keeps_bins_once = wants_one_copy and has_tiles and can_build_all and bins.n_rows > 1
    n_features = bins.n_features if keeps_bins_once else n_features
    slot_bins = int(np.sort(np.diff(bins.bin_offsets))[-n_features:].sum())  # fits any features a tree draws
    pool_bytes = min(_size_pool(bins, problem, slot_bins, allowance.free_bytes), budget)
    layout = plan_layout(bins, problem, batch_bytes, pool_bytes, slot_bins, grows_blind=True)
    sizes = layout.sizes
    n_rows = bins.n_rows
    n_entries = layout.trees_per_batch * bins.n_rows
    width = sizes.leaf_width
    n_listed = len(bins.lists.rows)
    n_tiles = math.ceil(n_features / TILE_WIDTH) if has_tiles else 1 if bins.is_sparse else n_features
    n_routes = layout.max_nodes if problem.needs_routes else 0
    n_scan_blocks = launcher.count_blocks(sizes.n_candidates, WARPS)
    unkept_size = sizes.n_channels * int(np.diff(bins.bin_offsets).max()) if sizes.min_kept_rows or width > 1 else 0
    block_room = WARPS * (2 if width == 1 else 3) * width * unkept_size
    if unkept_size:
        n_scan_blocks = max(min(n_scan_blocks, min(settings.chunk_bytes, budget) // (8 * block_room)), 1)
    histogram_size = sizes.n_channels * slot_bins
    n_parts = launcher.driver.limits.n_multiprocessors * settings.histogram_blocks_per_multiprocessor
    max_walked_nodes = _bound_walked_nodes(launcher, layout, n_tiles, problem.max_leaves) if has_tiles else 0
    work_arrays: _Shapes = {
        "scores": (sizes.n_outputs * n_rows, np.float64),
        "derivatives": (2 * sizes.n_outputs * n_rows, np.float32),
        "leaf_values": (layout.max_nodes * width, np.float64),
        "walks": (layout.trees_per_batch, WALK),
        "routes": (n_routes, ROUTE),
        "route_values": (n_routes * width, np.float64),
        "order": (1, ORDER),
        "entries": (2 * n_entries, np.int64),
        "leaf_of_row": (n_entries, np.int32),
        "candidates": (layout.sizes.n_candidates, SPLIT),
    }
    scratch_arrays: _Shapes = {
        "tiles": (n_tiles * n_rows * TILE_WORDS if has_tiles else 0, np.uint32),
        "starts": (layout.max_nodes, np.int64),
        "cursors": (layout.max_level_width, np.int64),
        "row_offsets": (layout.max_level_width + 1, np.int64),
        "chunk_offsets": (layout.max_nodes + 1, np.int64),
        "free_slots": (1 + (layout.max_level_width if layout.n_slots else 0), np.int64),
        "part_starts": (n_parts + 1, np.int64),
        "pool": (layout.n_slots * width * histogram_size, np.int64),
        "pool_offsets": (bins.n_features, np.int64),
        "row_starts": (n_rows + 1 if bins.is_sparse else 0, np.int64),
        "listed_features": (n_listed, np.int32),
        "listed_bins": (n_listed, np.uint16),
        "pool_totals": (layout.n_slots * width * N_CHANNELS if bins.is_sparse else 0, np.int64),
        "unkept_sums": (n_scan_blocks * block_room, np.int64),
    }
    counts = n_tiles, n_scan_blocks, unkept_size, histogram_size, n_parts, max_walked_nodes
    return Plan(layout, *counts, work_arrays, scratch_arrays, keeps_bins_once)


def allocate(arena: Arena, bins: Bins, problem: Problem, plan: Plan) -> tuple[Workspace, Scratch]:
    settings = tuning.current
    layout = plan.layout
    report = arena.empty(plan.report_bytes, np.uint8).address
    arena.driver.zero(report, PROGRESS.itemsize)
    scratch_arrays = {name: arena.empty(*shape) for name, shape in plan.scratch_arrays.items()}
    if plan.keeps_bins_once:
        tile_stride, row_stride = TILE_WIDTH, plan.n_tiles * TILE_WIDTH
        cells = DevicePointer(scratch_arrays["tiles"].address, bins.dtype)
        lists = arena.upload_fields(bins.lists)
        columns = columns_of(bins)._replace(bins=cells, feature_stride=1, row_stride=row_stride, lists=lists)
    else:
        tile_stride, row_stride = bins.n_rows * TILE_WIDTH, TILE_WIDTH
        columns = place_columns(arena, bins)
    work = Workspace(
        sizes=layout.sizes,
        rules=problem.rules,
        precision=layout.precision,
        loss=arena.upload_fields(problem.loss),
        sampling=arena.upload_fields(problem.sampling),
        choice=arena.upload_fields(choice_of(bins, problem)),
        columns=columns,
        bin_offsets=arena.upload(bins.bin_offsets),
        is_categorical=arena.upload(bins.is_categorical),
        spreads=arena.zeros(layout.sizes.n_outputs, SPREAD),
        progress=DevicePointer(report, PROGRESS),
        trees=DevicePointer(report + PROGRESS.itemsize, TREE),
        nodes=DevicePointer(report + plan.nodes_offset, NODE),
        vector_sums=DevicePointer(report + plan.vectors_offset, np.dtype(np.int64)),
        **{name: arena.empty(*shape) for name, shape in plan.work_arrays.items()},
    )
    scratch = Scratch(
        n_tiles=plan.n_tiles,
        n_parts=plan.n_parts,
        min_part_rows=settings.min_rows_per_histogram_block,
        # This is at least 1. Otherwise no block would visit a node with no rows here, and its slot would keep old sums.
        flush_cost=max(min(settings.flush_cost_rows, _MAX_FLUSH_COSTS // max(layout.n_slots, 1)), 1),
        histogram_size=plan.histogram_size,
        reuses_slots=problem.max_leaves is not None,  # otherwise the pool has a slot for each split
        max_walked_nodes=plan.max_walked_nodes,
        chunk_rows=plan.partition_threads * ROWS_PER_THREAD,
        buffer_size=layout.trees_per_batch * bins.n_rows,
        unkept_size=plan.unkept_size,
        tile_stride=tile_stride,
        tile_row_stride=row_stride,
        **scratch_arrays,
    )
    if scratch.row_starts.address:
        by_row = as_matrix(bins).tocsr()
        targets = scratch.row_starts, scratch.listed_features, scratch.listed_bins
        for target, array in zip(targets, (by_row.indptr, by_row.indices, by_row.data), strict=True):
            arena.driver.upload(target.address, array.astype(target.dtype, copy=False))
    return work, scratch
