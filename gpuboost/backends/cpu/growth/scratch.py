"""The memory that only the CPU needs while it grows trees.

Rows are divided once into shards of neighbouring rows, each small enough for a core's cache. A shard keeps its own
entries sorted by node, so a partition needs no second buffer, and threads need not agree on offsets.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cpu.growth.byte_plans import NodeBytes, make_node_bytes
from gpuboost.backends.cpu.growth.flush import BYTE_CELLS
from gpuboost.backends.cpu.growth.scans import CATEGORY_SUMS
from gpuboost.backends.cpu.growth.tiles import N_LANES, Tiles
from gpuboost.backends.cpu.runtime.structs import aligned_zeros, untouched_zeros
from gpuboost.backends.cpu.runtime.task_board import N_CALLED_THREADS, make_board
from gpuboost.backends.layout import Layout, blank
from gpuboost.backends.protocol import Bins, Step
from gpuboost.formulas.layouts.records import N_CHANNELS
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_families, count_shares
from gpuboost.formulas.runtime.compiling import inlined
from gpuboost.formulas.runtime.pointers import Float64s, Int32s, Int64s, advance, at

PARTIALS_PER_THREAD = 8

_TASKS_PER_THREAD = 4
_MAX_RANGES = 1 << 24


class Scratch(NamedTuple):
    n_threads: int
    n_shards: int
    shard_rows: int
    max_nodes: int
    tile_sums: int  # the most sums in one tile's histogram
    slot_sums: int  # the sums in one component of a slot
    accumulator_size: int
    min_partial_rows: int
    min_subtracted_rows: int  # a family with fewer rows sums both members from their rows
    is_small: int  # see the function of this name
    build_histogram: int  # this field and the next are addresses of functions
    scan_feature: int
    board: Int64s
    tiles: Tiles
    node_bytes: NodeBytes
    tile_starts: Int64s  # [tile]: where it starts in a component of a slot
    ranges: Int32s  # [shard][node][start, stop], among the tree's entries
    pool: Float64s  # [slot][component][feature][channel][bin]: running totals over bins, as exact whole numbers
    free_slots: Int64s  # a count, and then a stack of slots
    partials: Float64s  # [partial][component][tile_sums]: one tile's histogram over some shards of a large node
    partial_families: Int32s  # [partial]
    family_partials: Int32s  # [family][first, count per tile]
    accumulators: Int64s  # [thread][accumulator_size], zero between uses
    unkept_sums: Float64s  # [thread][2][component][tile_sums], for nodes with no slot
    ranked_sums: Float64s  # [thread][component][CATEGORY_SUMS]
    rounded: Int64s  # [tree][row][2]: in a small table, what each row adds to a cell; see `flush.py`
    spare_entries: Int64s  # [thread][shard_rows]
    leaf_sums: Int64s  # [thread][1 + node][channel], zero between uses; skipped rows add to the first, which is unread


def is_small(bins: Bins, layout: Layout) -> bool:
    """Whether a node's bins cost more than its rows. Derivatives are then rounded once a tree, and tiles are narrow."""
    sizes = layout.sizes
    is_plain = not bins.is_sparse and bins.dtype == np.uint8 and sizes.leaf_width == 1
    return is_plain and bool(layout.precision.always_fine) and sizes.n_rows <= sizes.flush_rows


def make_scratch(
    bins: Bins, layout: Layout, tiles: Tiles, n_threads: int, functions: tuple[int, int], has_bytes: bool
) -> Scratch:
    settings = tuning.current
    sizes = layout.sizes
    shards_per_thread = max(math.ceil(bins.n_rows / (n_threads * settings.shard_rows)), 1)
    n_shards = max(min(n_threads * shards_per_thread, _MAX_RANGES // layout.max_nodes), 1)
    shard_rows = math.ceil(bins.n_rows / n_shards)

    own_bins = np.diff(bins.bin_offsets[tiles.byte_features[: -1 : tiles.width]], append=sizes.n_bins)
    own_bins = np.maximum(own_bins, N_LANES * tiles.side_by_side_bins)
    tile_bins, slot_sums = int(own_bins.max()), sizes.n_channels * int(own_bins.sum())
    tile_sums = 8 * math.ceil(sizes.n_channels * tile_bins / 8)
    accumulator_size = 8 * math.ceil(2 * max(tiles.width * BYTE_CELLS, tile_bins) / 8)
    n_partials = PARTIALS_PER_THREAD * n_threads
    n_copies = 0 if bins.is_sparse else sizes.leaf_width  # a sparse table has histograms of its own kind
    return Scratch(
        n_threads=n_threads,
        n_shards=n_shards,
        shard_rows=shard_rows,
        max_nodes=layout.max_nodes,
        tile_sums=tile_sums,
        slot_sums=slot_sums,
        accumulator_size=accumulator_size,
        # Features that lie side by side are always summed by the task that scans them.
        min_partial_rows=bins.n_rows + 1 if tiles.side_by_side_bins.any() else settings.min_partial_rows,
        min_subtracted_rows=0,
        is_small=is_small(bins, layout),
        build_histogram=functions[0],
        scan_feature=functions[1],
        board=make_board(n_threads),
        tiles=tiles,
        node_bytes=make_node_bytes(layout.trees_per_batch, n_shards, shard_rows) if has_bytes else blank(NodeBytes),
        tile_starts=sizes.n_channels * (np.cumsum(own_bins) - own_bins),
        ranges=untouched_zeros(n_shards * layout.max_nodes * 2, np.int32),
        pool=aligned_zeros(layout.n_slots * n_copies * slot_sums, np.float64),
        free_slots=aligned_zeros(1 + layout.max_level_width, np.int64),
        partials=aligned_zeros(n_partials * n_copies * tile_sums, np.float64),
        partial_families=aligned_zeros(n_partials, np.int32),
        family_partials=aligned_zeros(2 * layout.max_level_width, np.int32),
        accumulators=aligned_zeros(n_threads * accumulator_size if n_copies else 0, np.int64),
        unkept_sums=aligned_zeros(n_threads * 2 * n_copies * tile_sums, np.float64),
        ranked_sums=aligned_zeros(n_threads * sizes.leaf_width * CATEGORY_SUMS, np.float64),
        rounded=aligned_zeros(2 * layout.trees_per_batch * bins.n_rows * is_small(bins, layout), np.int64),
        spare_entries=aligned_zeros(n_threads * shard_rows, np.int64),
        leaf_sums=untouched_zeros(n_threads * (1 + layout.max_nodes) * N_CHANNELS, np.int64),
    )


@inlined
def count_search_shares(work: Workspace, scratch: Scratch) -> int:
    """Return into how many tasks a family's search is divided."""
    n_shares, n_threads = scratch.tiles.n_tiles, scratch.board[N_CALLED_THREADS]
    if scratch.is_small and not work.sampling.is_shared:
        # The more features a task has, the more of them its best split so far rules out cheaply.
        n_families = max(count_families(at(work.progress, 0)), 1)
        n_shares = min(n_shares, n_threads * (1 + _TASKS_PER_THREAD // n_families) if n_threads > 1 else 1)
    return count_shares(work, n_shares)


@inlined
def shard_bounds(work: Workspace, scratch: Scratch, shard: int) -> tuple[int, int]:
    n_rows = work.sizes.n_rows
    return min(shard * scratch.shard_rows, n_rows), min((shard + 1) * scratch.shard_rows, n_rows)


@inlined
def has_node_bytes(scratch: Scratch) -> bool:
    return scratch.node_bytes.shard_bytes != 0


@inlined
def range_of(scratch: Scratch, shard: int, node: int) -> Int32s:
    return advance(scratch.ranges, 2 * (shard * scratch.max_nodes + node))


FILL_TILES, LIST_ROWS, LAST_SPLITS, SUM_VECTORS, BUILD_SHARED = range(len(Step), len(Step) + 5)
# SEARCH_SHARED and SPLIT_SHARED are the two halves of SPLITS. The stages after them are for trees grown by impurity.
SEARCH_SHARED, SPLIT_SHARED = range(BUILD_SHARED + 1, BUILD_SHARED + 3)
SEARCH_NODES, CHOOSE_SPLITS, FIND_SURROGATES, LABEL_ROWS, N_STAGES = range(SPLIT_SHARED + 1, SPLIT_SHARED + 6)
