"""Walking fitted trees over bins."""

import numpy as np

from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, GrowingBuffer
from gpuboost.backends.cuda.runtime.watchdog import split_trees
from gpuboost.backends.layout import columns_of
from gpuboost.backends.protocol import Bins, Routing
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import ROUTE, WALK


def place_columns(arena: Arena, bins: Bins) -> Columns:
    """Dense bins are on the device already. Lists are uploaded."""
    cells = DevicePointer(0 if bins.is_sparse else bins.columns.address, bins.dtype)
    return columns_of(bins)._replace(bins=cells, lists=arena.upload_fields(bins.lists))


class RouteAdder:
    """Adds trees to a table's [output][row] scores, in place."""

    def __init__(self, launcher: Launcher, arena: Arena, columns: Columns, scores: DevicePointer) -> None:
        self._launcher = launcher
        self._columns = columns
        self._scores = scores
        self._rooms = [GrowingBuffer(arena, dtype) for dtype in (WALK, ROUTE, np.float64)]

    def add_trees(self, routing: Routing) -> None:
        walks, routes, values = (room.upload(array) for room, array in zip(self._rooms, routing, strict=True))
        n_rows = self._columns.n_rows
        width = routing.values.shape[1]
        for batch in split_trees(routing.walks, n_rows):
            arguments = (self._columns, walks.advanced(batch.start), len(batch), routes, values, width, self._scores)
            self._launcher.launch("add_routes", arguments, self._launcher.count_blocks(n_rows))
