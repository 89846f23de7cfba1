"""Walking fitted trees over bins."""

import numpy as np

from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, null
from gpuboost.backends.cuda.runtime.room import Room
from gpuboost.backends.cuda.runtime.watchdog import split_trees
from gpuboost.backends.layout import columns_of, list_sizes
from gpuboost.backends.protocol import Bins, Routing
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import ROUTE, WALK


def place_columns(arena: Arena, bins: Bins) -> Columns:
    """Return the table's Columns on the device, where they stay until the arena closes."""
    cells = null(bins.dtype) if bins.is_sparse else bins.columns.place(arena)
    return columns_of(bins)._replace(bins=cells, lists=arena.upload_fields(bins.lists))


def count_tree_nodes(routing: Routing) -> np.ndarray:
    return np.diff(routing.walks["root"], append=len(routing.routes))


def add_routes(launcher: Launcher, room: Room, columns: Columns, scores: DevicePointer, routing: Routing) -> None:
    """Add trees to a table's [output][row] scores in place, uploading as many trees at a time as fit the room."""
    sizes = WALK.itemsize + count_tree_nodes(routing) * (ROUTE.itemsize + 8 * routing.values.shape[1])
    ends, roots = np.cumsum(sizes), np.append(routing.walks["root"], np.int64(len(routing.routes)))
    first = 0
    while first < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[first] - sizes[first] + room.n_bytes, "right")), first + 1)
        nodes = slice(roots[first], roots[stop])
        part = Routing(routing.walks[first:stop], routing.routes[nodes], routing.values[nodes])
        _add_part(launcher, room, columns, scores, part)
        first = stop


def _add_part(launcher: Launcher, room: Room, columns: Columns, scores: DevicePointer, part: Routing) -> None:
    """Upload and add some trees. Nodes keep their numbers, so the kernel gets the address of an absent node 0."""
    walks, routes, values = room.lend(sum(list_sizes(part))).upload_fields(part)
    width, first_node = part.values.shape[1], int(part.walks["root"][0])
    routes, values = routes.advanced(-first_node), values.advanced(-first_node * width)
    for batch in split_trees(part.walks, columns.n_rows):
        arguments = (columns, walks.advanced(batch.start), len(batch), routes, values, width, scores)
        launcher.launch("add_routes", arguments, launcher.count_blocks(columns.n_rows))
