"""Sizing a fit's memory, and flattening the named tuples through which compiled code sees it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.protocol import Bins, EvalTable, FeatureCuts, ImpurityProblem, Problem
from gpuboost.backends.size_checks import check_rows
from gpuboost.formulas.boosting.fixed_point import MAX_FINE_GRADIENT_BITS
from gpuboost.formulas.boosting.metrics import Watched
from gpuboost.formulas.cart.impurity import FIRST_VALUE, ImpuritySearch
from gpuboost.formulas.cart.node_histograms import count_room_words
from gpuboost.formulas.cuts import CutTable
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import N_CHANNELS, NONE
from gpuboost.formulas.layouts.workspace import FeatureChoice, Precision, Sizes
from gpuboost.formulas.runtime.floats import EXACT_BITS

_MAX_TREES_PER_BATCH = 256
_MAX_SHARED_POOL_BYTES = 1 << 32
_MAX_NODES = 2**31 - 1
_MAX_BATCH_ROWS = 1 << 31  # the rows of all trees in a batch, as a GPU numbers them (and a few more) in 32 bits
_BLIND_NODES_PER_LEAF = 3  # sizes a level under a leaf limit: 2 would do, but a GPU with more room waits less often
_BYTES_PER_ROW_AND_TREE = 20  # at most two entries and a leaf number


class Layout(NamedTuple):
    sizes: Sizes
    precision: Precision
    trees_per_batch: int
    max_nodes: int
    max_level_width: int  # the most nodes in a level that is searched
    n_slots: int


def _bound_tree(
    n_rows: int, min_rows: int, max_depth: int | None, kept_leaves: int | None, nodes_per_leaf: int = 2
) -> tuple[int, int]:
    """Return the most leaves that a tree can ever open, and the width of the widest level that can be searched."""
    max_leaves = max_width = max(n_rows // min_rows, 1)
    if max_depth is not None and max_depth < 32:
        max_leaves, max_width = min(max_leaves, 2**max_depth), min(max_leaves, 2 ** (max_depth - 1))
    if kept_leaves is not None and kept_leaves < max_leaves:
        # There are at most `kept_leaves` levels, and each opens fewer than `kept_leaves` splits.
        max_width = min(max_width, nodes_per_leaf * kept_leaves)
        max_leaves = min(max_leaves, kept_leaves * (kept_leaves + 1))
    if 2 * max_leaves > _MAX_NODES:
        raise ValueError(f"A tree on {n_rows:,} rows could have over {_MAX_NODES:,} nodes: set max_depth.")
    return max_leaves, max_width


def _bound_batch(n_rows: int, n_affordable_trees: int) -> int:
    return max(min(n_affordable_trees, _MAX_TREES_PER_BATCH, _MAX_BATCH_ROWS // max(n_rows, 1)), 1)


def plan_impurity_layout(bins: Bins, problem: ImpurityProblem, most_trees: int) -> tuple[Layout, ImpuritySearch]:
    """Size the memory for trees grown by impurity, and return it with the search's sizes filled in."""
    search = problem.search
    n_rows = bins.n_rows
    max_leaves, max_width = _bound_tree(n_rows, search.min_leaf_rows, problem.max_depth, problem.max_leaves)
    n_trees = 1 if search.n_ranks else min(_bound_batch(n_rows, most_trees), problem.n_trees)
    level_width = n_trees * max_width
    max_bins = int(np.diff(bins.bin_offsets).max())
    n_candidates = max(level_width, min(level_width * search.n_drawn_lots, tuning.current.n_candidates))
    # No histograms are kept, because nodes draw different features and most nodes are too small to gain from one.
    sizes = Sizes(n_rows, bins.n_features, n_trees, 1, 0, N_CHANNELS, n_candidates, _MAX_NODES + 1, 0)
    layout = Layout(sizes, blank(Precision), n_trees, n_trees * (2 * max_leaves - 1), level_width, 0)
    return layout, search._replace(max_bins=max_bins, room_size=_size_room(bins, search))


def choose_directions(directions: np.ndarray | None) -> FeatureChoice:
    """Return a FeatureChoice that has only monotone directions, as a search by impurity draws its own features."""
    choice = free_choice(0)
    return choice if directions is None else choice._replace(has_directions=True, directions=directions)


def _size_room(bins: Bins, search: ImpuritySearch) -> int:
    return count_room_words(int(np.diff(bins.bin_offsets).max()), max(search.targets.n_channels, FIRST_VALUE + 2))


def count_affordable_rooms(bins: Bins, search: ImpuritySearch) -> int:
    """Return how many threads can have scratch memory for a search by impurity, with a sum for each bin and class."""
    return max(tuning.current.pool_bytes // (8 * _size_room(bins, search)), 1)


def blank(declaration: Any) -> Any:
    """Return a named tuple filled with zeros, for the parts of a struct that a fit does not use."""
    kinds = declaration.__annotations__.values()
    return declaration._make(blank(kind) if hasattr(kind, "_fields") else 0 for kind in kinds)


def plan_layout(
    bins: Bins, problem: Problem, batch_bytes: int, pool_bytes: int, slot_bins: int = 0, grows_blind: bool = False
) -> Layout:
    """Return the most that a batch of trees can need, so that nothing has to be allocated while they grow.

    `slot_bins` is the size of a histogram that holds only some features. `grows_blind` is for a backend that grows
    several levels before Python looks at the nodes again.
    """
    settings = tuning.current
    n_rows = bins.n_rows
    n_outputs = len(problem.base_scores)
    n_bins = int(bins.bin_offsets[-1])
    n_channels = N_CHANNELS if problem.counts_rows else N_CHANNELS - 1
    slot_bytes = 8 * problem.leaf_width * n_channels * (slot_bins or n_bins)

    n_all_rows = problem.n_all_rows or n_rows
    nodes_per_leaf = _BLIND_NODES_PER_LEAF if grows_blind and problem.n_all_rows is None else 2
    max_leaves, max_width = _bound_tree(
        n_all_rows, int(problem.rules.min_rows), problem.max_depth, problem.max_leaves, nodes_per_leaf
    )
    tree_bytes = n_rows * _BYTES_PER_ROW_AND_TREE + max_width * slot_bytes
    trees_per_round = n_outputs // problem.leaf_width
    if problem.n_all_rows is not None:
        # All processes must plan alike, whatever their rows and memory.
        tree_bytes = max_width * slot_bytes
        batch_bytes = settings.batch_bytes
        if tree_bytes > _MAX_SHARED_POOL_BYTES:
            raise ValueError(
                "On several workers each node of a level has a histogram, which here could take "
                f"{tree_bytes / 2**30:.0f} GiB. Set max_depth or max_leaves, or lower max_bin."
            )
    n_batches = math.ceil(trees_per_round / _bound_batch(n_all_rows, batch_bytes // tree_bytes))
    n_trees = math.ceil(trees_per_round / n_batches)

    slots_per_tree = max_width
    min_kept_rows = settings.small_node_rows
    affordable_slots = min(max(pool_bytes // (slot_bytes * n_trees), 1), 2 * max_width)
    if slots_per_tree > affordable_slots:
        min_kept_rows = max(min_kept_rows, n_rows // affordable_slots + 1)
    if min_kept_rows:
        slots_per_tree = min(slots_per_tree, max(n_rows // min_kept_rows, 1))
    if problem.n_all_rows is not None:
        slots_per_tree, min_kept_rows = max_width, 0  # Python hands the slots out, and takes them back

    level_width = n_trees * max_width
    sizes = Sizes(
        n_rows=n_rows,
        n_features=bins.n_features,
        n_outputs=n_outputs,
        leaf_width=problem.leaf_width,
        n_bins=n_bins,
        n_channels=n_channels,
        n_candidates=max(level_width, min(level_width * bins.n_features, settings.n_candidates)),
        min_kept_rows=min_kept_rows,
        flush_rows=settings.flush_rows,
    )
    precision = Precision(
        always_fine=n_all_rows < settings.min_coarse_rows,
        watches_outliers=problem.watches_outliers,
        typical_gradient=problem.typical_gradient,
        fine_bits=min(EXACT_BITS - n_all_rows.bit_length(), MAX_FINE_GRADIENT_BITS),
        leaf_bits=_count_sum_bits(n_all_rows),
    )
    return Layout(sizes, precision, n_trees, n_trees * (2 * max_leaves - 1), level_width, n_trees * slots_per_tree)


def columns_of(bins: Bins) -> Columns:
    strides = bins.columns.strides if bins.is_by_row else (bins.n_rows, 1)
    return Columns(
        bins.columns, bins.n_rows, bins.n_features, strides[0], strides[1], bins.dtype == np.uint16, bins.lists
    )


def empty_columns(bins: Bins) -> np.ndarray:
    """Allocate a table's bins on the host. A huge one lies row by row, so the CPU's histograms need no second copy."""
    if bins.dtype == np.uint16 or bins.n_bytes < tuning.current.min_by_row_bytes:
        return np.empty((bins.n_features, bins.n_rows), bins.dtype)
    return np.zeros((bins.n_rows, 4 * math.ceil(bins.n_features / 4)), np.uint8)[:, : bins.n_features].T


def choice_of(bins: Bins, problem: Problem) -> FeatureChoice:
    return problem.choice or free_choice(bins.n_features)


def free_choice(n_features: int) -> FeatureChoice:
    every, empty = np.arange(n_features, dtype=np.int32), np.empty(0, np.int32)
    counts = (n_features, n_features, n_features, n_features)
    return FeatureChoice(*counts, False, False, every, every, every, empty, empty, empty)


def list_components(slots: np.ndarray, leaf_width: int) -> np.ndarray:
    """Return the numbers in the pool of these slots' histograms. A slot has one for each component."""
    return (slots[:, None] * leaf_width + np.arange(leaf_width)).reshape(-1)


def places_of(features: np.ndarray, n_features: int) -> np.ndarray:
    places = np.full(n_features, NONE, np.int32)
    places[features] = np.arange(len(features))
    return places


def _count_sum_bits(n_rows: int) -> int:
    """Return the most bits that each row's value can have if the sum over all rows is to fit an int64."""
    return min(62 - n_rows.bit_length(), EXACT_BITS - 1)


def describe_watched(bins: Bins, table: EvalTable) -> Watched:
    """Return a table's `Watched` with numpy arrays. The caller must still allocate `losses`."""
    scores, targets, weights, parameters, row_partition = table
    check_rows(bins, scores, targets, weights)
    return Watched(
        columns=columns_of(bins),
        n_outputs=len(scores),
        sum_bits=_count_sum_bits(row_partition.count(bins.n_rows)),
        has_weights=weights is not None,
        weights=np.empty(0) if weights is None else weights,
        target_stride=bins.n_rows if targets.ndim > 1 else 0,
        targets=targets,
        scores=scores,
        parameters=np.array(parameters or [0.0] * len(scores), np.float64),
        losses=None,
    )


def make_cut_table(cuts: list[FeatureCuts]) -> CutTable:
    """Join the features' cuts into a table of numpy arrays. A feature with no values gets one bin that none matches."""
    tops = [feature.top_values for feature in cuts]
    sizes = np.fromiter(map(len, tops), np.int64, len(cuts))
    offsets = np.append(0, np.cumsum(np.maximum(sizes, 1) + 1))
    places = np.arange(sizes.sum()) + np.repeat(offsets[:-1] + 1 - (np.cumsum(sizes) - sizes), sizes)
    upper_edges = np.full(offsets[-1], -np.inf)
    upper_edges[places] = np.concatenate([feature.upper_edges for feature in cuts])
    upper_edges[offsets[1:] - 1] = np.inf
    top_values = np.full(offsets[-1], np.nan)
    top_values[places] = np.concatenate(tops)
    return CutTable(offsets, upper_edges, top_values, np.array([feature.is_exact for feature in cuts], np.uint8))


def flatten(fields: tuple) -> Iterator[Any]:
    """Yield the fields of nested tuples, in the order in which compiled code lays them out."""
    for field in fields:
        if isinstance(field, tuple):
            yield from flatten(field)
        else:
            yield field


def list_sizes(fields: tuple) -> list[int]:
    """Return the size in bytes of each numpy array in nested tuples."""
    return [field.nbytes for field in flatten(fields) if isinstance(field, np.ndarray)]
