"""Fitted trees in the form that `masks.py` predicts with, and the rule for when that form is the quicker one.

A mask has a bit for each row of a block. Each used column is binned by the model's own thresholds, and gets masks from
which any split on it follows in two operations. A bin is a byte, so it has a high and a low digit of 4 bits, and

    bin > cut  =  high digit >= high(cut) + 1  or  (high digit >= high(cut) and low digit > low(cut)).

A column with more thresholds than a byte can tell apart is divided into several parts, each with bins of its own.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cpu.edge_search import EdgeLists, index_edges
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.formulas.layouts.records import record_dtype
from gpuboost.formulas.prediction.walks import Walker
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import (
    Bytes,
    Float64s,
    Int64Array,
    Int64s,
    PointerTo,
    Record,
    advance,
    at,
    int64,
)

MASK_BYTES = 64
BLOCK = 8 * MASK_BYTES
MAX_DEPTH = 16  # a row's path through a tree is kept in 16 bits

# The masks of a numeric part, by their positions. Bin 0 is for missing values, which the second list adds to the first.
HIGH_AT_LEAST, HIGH_AT_LEAST_OR_MISSING, LOW_ABOVE, PART_MASKS = 0, 17, 34, 50
_PART_EDGES = 254
_LAST_BIN = 255
# A tree has a value for each path of full length. They may take this many times the model's memory, or 32 MiB.
_MOST_FILLING, _ALWAYS_AFFORDED_VALUES = 4, 1 << 22

# The cost of each piece of work in cycles, as measured with AVX2.
_WALK_STEP, _WALK_STEP_WITH_CATEGORIES, _WALK_COLUMN = 4, 8, 3  # for each row
_MASK_TREE, _MASK_PART = 2.5, 5  # for each row
_MASK_SPLIT, _MASK_SET = 10, 25  # for each block
_PREPARE_CALL, _PREPARE_NODE = 1e6, 200

# Each field is the position of a mask in a thread's memory, in bytes. The rows of the mask `rows` reach the split, and
# go right if they are in `beyond`, or in both `high` and `low`.
MASK_SPLIT = record_dtype(rows=np.int32, beyond=np.int32, high=np.int32, low=np.int32)
# A split on categories first makes a mask of its own, from its part's bins and its set in `Walker.right_categories`.
SET_SPLIT = record_dtype(part=np.int32, set_start=np.int32)


class MaskTrees(NamedTuple):
    """A thread's memory has the masks of the parts, then those of one tree's sets, and then those of two levels."""

    walker: Walker
    n_parts: int
    sets_start: int  # this field and the next two count masks
    levels_start: int
    level_size: int
    part_positions: Int64s  # [part]: the position of its column among the walker's used columns
    has_high_bins: Bytes  # [part]: whether any of its categories has a bin from 128 up
    edges: EdgeLists  # [part]: its thresholds or its categories
    first_levels: Int64s  # [tree]: where it starts in `level_starts`
    level_starts: Int64s  # where each level starts in `splits`, tree after tree, and then where the last one ends
    splits: Annotated[Any, PointerTo(MASK_SPLIT)]
    set_starts: Int64s  # [tree + 1]
    sets: Annotated[Any, PointerTo(SET_SPLIT)]
    value_starts: Int64s  # [tree + 1]
    values: Float64s  # [tree][component][path], where bit d of a path says whether it turns right at depth d


class Masking:
    """A model's MaskTrees, which are made once they would have saved as much time as making them takes."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._trees: tuple[MaskTrees, Struct] | None = None
        depths = walker.walks["depth"].astype(np.int64)
        steps = np.where(walker.walks["has_categories"], _WALK_STEP_WITH_CATEGORIES, _WALK_STEP)
        n_sets = np.count_nonzero(walker.category_set_starts)
        self._walk_cost = float(depths @ steps)
        self._block_cost = _MASK_SPLIT * len(walker.forks) / 2 + _MASK_SET * n_sets + _MASK_TREE * BLOCK * len(depths)
        self._unpaid_cost = _PREPARE_CALL + _PREPARE_NODE * len(walker.forks)
        most_values = max(_MOST_FILLING * walker.values.size, _ALWAYS_AFFORDED_VALUES)
        is_small = depths.max() <= MAX_DEPTH and (walker.leaf_width << depths).sum() <= most_values
        self._is_possible = is_small and not _shares_children(walker.forks)

    @property
    def is_prepared(self) -> bool:
        return self._trees is not None

    def choose(self, n_rows: int, n_trees: int) -> tuple[MaskTrees, Struct] | None:
        """Return the trees and their struct, or None if walking that many of them would be quicker for these rows."""
        walker, n_blocks = self._walker, -(-n_rows // BLOCK)
        fraction = n_trees / len(walker.walks)
        by_walks = n_rows * (fraction * self._walk_cost + _WALK_COLUMN * walker.n_used_columns)
        by_walks *= tuning.current.walk_cost_factor
        by_masks = n_blocks * (fraction * self._block_cost + _MASK_PART * BLOCK * walker.n_used_columns)
        if not self._is_possible or by_walks <= by_masks:
            return None
        self._unpaid_cost -= by_walks - by_masks
        if self._unpaid_cost > 0:
            return None
        if self._trees is None:
            self._trees = prepare_trees(walker)
        return self._trees


def _shares_children(forks: np.ndarray) -> bool:
    """Whether several paths lead to one node, as with surrogate splits. Masks have room for one path to each node."""
    lefts = forks["left"][forks["left"] != np.arange(len(forks))]
    return bool(np.bincount(np.append(lefts, lefts + 1)).max(initial=0) > 1)


def prepare_trees(walker: Walker) -> tuple[MaskTrees, Struct]:
    part_positions, edges, cuts = _divide_columns(walker)
    depths = walker.walks["depth"].astype(np.int64)
    n_sets = np.add.reduceat(walker.category_set_starts > 0, walker.walks["root"], dtype=np.int64)
    value_starts = np.cumsum([0, *(walker.leaf_width << depths).tolist()])
    high_bins_before = np.cumsum([0, *(walker.category_bins >= 128).tolist()])[walker.category_offsets]
    most_leaves = (np.diff(walker.walks["root"], append=len(walker.forks)).max() + 1) // 2
    sets_start, level_size = len(part_positions) * PART_MASKS, int(most_leaves)
    trees = MaskTrees(
        walker=walker,
        n_parts=len(part_positions),
        sets_start=sets_start,
        levels_start=sets_start + int(n_sets.max()),
        level_size=level_size,
        part_positions=part_positions,
        has_high_bins=np.diff(high_bins_before)[part_positions] > 0,
        edges=edges,
        first_levels=np.cumsum(depths) - depths,
        level_starts=np.zeros(depths.sum() + 1, np.int64),
        splits=np.empty(len(walker.forks) // 2, MASK_SPLIT),
        set_starts=np.cumsum([0, *n_sets.tolist()]),
        sets=np.empty(n_sets.sum(), SET_SPLIT),
        value_starts=value_starts,
        values=np.zeros(value_starts[-1]),
    )
    packed = Struct(trees)
    _list_splits(packed.address, len(depths), cuts, np.empty(4 * level_size, np.int64))
    return trees, packed


def _divide_columns(walker: Walker) -> tuple[np.ndarray, EdgeLists, np.ndarray]:
    """Return each part's column and edges, and for each node 256 times its part plus the last bin that goes left."""
    positions, thresholds = (walker.forks["source"] >> 1).astype(np.int64), walker.forks["threshold"]
    # Leaves and splits on categories have an infinite threshold, as do splits that only set missing values apart.
    cutting = np.flatnonzero(thresholds < np.inf)
    distinct, ranks = np.unique(thresholds[cutting], return_inverse=True)
    keys, edge_of_node = np.unique(positions[cutting] * len(distinct) + ranks, return_inverse=True)
    n_edges = np.bincount(keys // max(len(distinct), 1), minlength=walker.n_used_columns)
    n_parts = np.maximum(-(-n_edges // _PART_EDGES), 1)
    first_edges, first_parts = np.cumsum(n_edges) - n_edges, np.cumsum(n_parts) - n_parts

    part_positions = np.repeat(np.arange(walker.n_used_columns), n_parts)
    n_earlier = _PART_EDGES * (np.arange(len(part_positions)) - first_parts[part_positions])
    is_numeric = part_positions < walker.n_numeric_columns
    firsts = np.where(
        is_numeric, first_edges[part_positions] + n_earlier, len(keys) + walker.category_offsets[part_positions]
    )
    n_categories = np.diff(walker.category_offsets)[part_positions]
    lengths = np.where(is_numeric, np.minimum(n_edges[part_positions] - n_earlier, _PART_EDGES), n_categories)
    edges = index_edges(np.concatenate([distinct[keys % max(len(distinct), 1)], walker.categories]), firsts, lengths)

    cuts = (first_parts[positions] << 8) + _LAST_BIN
    part, place = np.divmod(edge_of_node - first_edges[positions[cutting]], _PART_EDGES)
    cuts[cutting] = ((first_parts[positions[cutting]] + part) << 8) + place + 1
    return part_positions, edges, cuts


@inlined
def level_of(trees: MaskTrees, depth: int) -> int:
    """Return where the masks of the nodes at this depth start in a thread's memory, in bytes."""
    return MASK_BYTES * (trees.levels_start + (depth & 1) * trees.level_size)


@inlined
def _describe_cut(split: Record, part: int, cut: int, missing_goes_left: int) -> None:
    start = part * PART_MASKS
    split.beyond = MASK_BYTES * (
        start + (HIGH_AT_LEAST if missing_goes_left else HIGH_AT_LEAST_OR_MISSING) + (cut >> 4) + 1
    )
    split.high = MASK_BYTES * (start + HIGH_AT_LEAST + (cut >> 4))
    split.low = MASK_BYTES * (start + LOW_ABOVE + (cut & 15))


@entry_point
def _list_splits(address: int, n_trees: int, cuts: Int64Array, room: Int64Array) -> None:
    """Fill in the splits level by level, and the values. `room` holds two levels' nodes, each with its path."""
    trees = struct_at(address, MaskTrees)
    walker = trees.walker
    n_splits = 0
    for tree in range(n_trees):
        walk = at(walker.walks, tree)
        values = advance(trees.values, trees.value_starts[tree])
        room[0], room[1] = walk.root, 0
        n_nodes, n_sets = 1, 0
        for depth in range(walk.depth + 1):
            own, children = 2 * trees.level_size * (depth & 1), 2 * trees.level_size * (~depth & 1)
            n_children = 0
            for place in range(n_nodes):
                node, path = room[own + 2 * place], room[own + 2 * place + 1]
                fork = at(walker.forks, node)
                if fork.left == node or depth == walk.depth:
                    for component in range(walker.leaf_width):
                        values[(component << walk.depth) + path] = walker.values[node * walker.leaf_width + component]
                    continue
                split = at(trees.splits, n_splits)
                split.rows = level_of(trees, depth) + MASK_BYTES * place
                if walker.category_set_starts[node]:
                    own_set = at(trees.sets, trees.set_starts[tree] + n_sets)
                    own_set.part, own_set.set_start = cuts[node] >> 8, walker.category_set_starts[node]
                    split.beyond = split.high = split.low = MASK_BYTES * (trees.sets_start + n_sets)
                    n_sets += 1
                else:
                    _describe_cut(split, cuts[node] >> 8, cuts[node] & 255, int64(fork.source) & 1)
                n_splits += 1
                for side in range(2):
                    room[children + 2 * n_children] = fork.left + side
                    room[children + 2 * n_children + 1] = path | side << depth
                    n_children += 1
            n_nodes = n_children
            if depth < walk.depth:
                trees.level_starts[trees.first_levels[tree] + depth + 1] = n_splits
