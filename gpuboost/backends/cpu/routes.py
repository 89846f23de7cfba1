"""Walking fitted trees over bins."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.backends.protocol import Routing
from gpuboost.formulas.layouts.columns import Columns, listed_bin, read_bin
from gpuboost.formulas.layouts.records import Routes, Walks
from gpuboost.formulas.prediction.walks import follow_cut, follow_route
from gpuboost.formulas.runtime.compiling import entry_point, inlined, subroutine
from gpuboost.formulas.runtime.pointers import Float64Array2D, Float64s, Int64s, Record, advance, at, int64, prefetch

BLOCK = 128


class Leaves(NamedTuple):
    routes: Routes
    values: Float64s  # [route][component]
    width: int


def add_routes(map_ranges: MapRanges, packed_columns: Struct, scores: np.ndarray, routing: Routing) -> None:
    """Add trees to a table's [output][row] scores, in place."""
    map_ranges(partial(_add_trees, packed_columns.address, routing, scores), scores.shape[1], len(routing.walks))


@inlined
def _prefetch_following_rows(columns: Columns, rows: Int64s, count: int, depth: int) -> None:
    """Prefetch each column's next rows. A CPU prefetches only a few streams by itself, and each column is one."""
    n_lines = ((rows[count - 1] - rows[0]) >> 6) + 1
    if columns.row_stride == 1 and not columns.lists.are_used and 2 * n_lines * columns.n_features <= count * depth:
        for feature in range(columns.n_features):
            for line in range(n_lines):
                prefetch(columns.bins, feature * columns.feature_stride + rows[count - 1] + 64 * (line + 1))


@subroutine
def add_route_values(
    leaves: Leaves, walk: Record, columns: Columns, rows: Int64s, count: int, all_scores: Float64s
) -> None:
    """Add one tree to the scores of at most BLOCK rows. They go down a level at a time, so their loads overlap."""
    nodes = stack_array(BLOCK, np.int64)
    routes = leaves.routes
    bins, n_rows, has_wide_bins = columns.bins, columns.n_rows, columns.has_wide_bins
    feature_stride, row_stride = columns.feature_stride, columns.row_stride
    for index in range(count):
        nodes[index] = walk.root
    _prefetch_following_rows(columns, rows, count, int64(walk.depth))
    for _ in range(walk.depth):
        if columns.lists.are_used:
            for index in range(count):
                route = at(routes, nodes[index])
                nodes[index] = follow_route(route, listed_bin(columns.lists, int64(route.feature), rows[index]))
        elif not (walk.has_categories or has_wide_bins or row_stride != 1):  # the usual case, in fewer steps
            for index in range(count):
                route = at(routes, scalar(nodes[index]))
                nodes[index] = follow_cut(route, int64(bins[route.feature * feature_stride + rows[index]]))
        else:
            for index in range(count):
                route = at(routes, scalar(nodes[index]))
                place = route.feature * feature_stride + rows[index] * row_stride
                nodes[index] = follow_route(route, read_bin(bins, has_wide_bins, place))
    for component in range(leaves.width):
        scores = advance(all_scores, (walk.output + component) * n_rows)
        for index in range(count):
            scores[rows[index]] += leaves.values[nodes[index] * leaves.width + component]


@inlined
def add_walks(leaves: Leaves, walks: Walks, n_walks: int, columns: Columns, scores: Float64s, rows: range) -> None:
    listed = stack_array(BLOCK, np.int64)
    for first in range(rows.start, rows.stop, BLOCK):
        count = min(BLOCK, rows.stop - first)
        for index in range(count):
            listed[index] = first + index
        for tree in range(n_walks):
            add_route_values(leaves, at(walks, tree), columns, listed, count, scores)


@entry_point
def _add_trees(columns_address: int, routing: Routing, scores: Float64Array2D, start: int, stop: int) -> None:
    walks, routes, values = routing
    leaves, columns = (
        Leaves(pointer_to(routes), pointer_to(values), values.shape[1]),
        struct_at(columns_address, Columns),
    )
    add_walks(leaves, pointer_to(walks), len(walks), columns, pointer_to(scores), range(start, stop))
