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


class RouteAdder:
    """Adds trees to a table's [output][row] scores in place, uploading as many trees at a time as fit the room."""

    def __init__(self, launcher: Launcher, room: Room, columns: Columns, scores: DevicePointer) -> None:
        self._launcher = launcher
        self._room = room
        self._columns = columns
        self._scores = scores

    def add_trees(self, routing: Routing) -> None:
        sizes = WALK.itemsize + count_tree_nodes(routing) * (ROUTE.itemsize + 8 * routing.values.shape[1])
        ends, roots = np.cumsum(sizes), np.append(routing.walks["root"], len(routing.routes))
        first = 0
        while first < len(sizes):
            stop = max(int(np.searchsorted(ends, ends[first] - sizes[first] + self._room.n_bytes, "right")), first + 1)
            nodes = slice(roots[first], roots[stop])
            self._add_part(Routing(routing.walks[first:stop], routing.routes[nodes], routing.values[nodes]))
            first = stop

    def _add_part(self, part: Routing) -> None:
        """Upload and add some trees. Nodes keep their numbers, so the kernel gets the address of an absent node 0."""
        walks, routes, values = self._room.lend(sum(list_sizes(part))).upload_fields(part)
        n_rows, width, first_node = self._columns.n_rows, part.values.shape[1], int(part.walks["root"][0])
        routes, values = routes.advanced(-first_node), values.advanced(-first_node * width)
        for batch in split_trees(part.walks, n_rows):
            arguments = (self._columns, walks.advanced(batch.start), len(batch), routes, values, width, self._scores)
            self._launcher.launch("add_routes", arguments, self._launcher.count_blocks(n_rows))
