"""Pruning and shrinking a batch of trees in compiled code, so that many rounds can be queued at once.

No split is removed here. Instead, all nodes below a split that Python will prune get the value of that future leaf.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cpu.eval_scores import CpuEvalScores
from gpuboost.backends.cpu.growth.quantiles import QuantileRoom, find_leaf_quantiles, make_quantile_room
from gpuboost.backends.cpu.growth.stepping import CpuStepping
from gpuboost.backends.cpu.growth.steps import Fit
from gpuboost.backends.cpu.routes import Leaves, add_walks
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.backends.later import Later
from gpuboost.backends.layout import Layout, blank
from gpuboost.backends.protocol import EvalScores, Grown, Routing, Settling
from gpuboost.formulas.boosting.metrics import Watched
from gpuboost.formulas.boosting.pruning import Summed, judge_split, node_value, sum_children, write_route
from gpuboost.formulas.layouts.records import NODE, NONE, TREE, Nodes, Trees
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import c_function, inlined
from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int32s, Int64s, Pointer, at, int64, retype

# A longer burst would save no time, and would keep so many objects alive that Python collects garbage more often.
_MAX_BURST_ROUNDS = 6
_MAX_BURST_BYTES = 1 << 22  # the most bytes of node tables that a burst may fill
_MAX_BURST_CELLS = 1 << 24  # the most cells of work in a burst: about 30 ms, so a callback or Ctrl-C acts soon
_NODE_BYTES, _TREE_BYTES = NODE.itemsize, TREE.itemsize


class _Settlement(NamedTuple):
    gamma: float
    shrinkage: float
    takes_quantiles: int
    max_quantile: float
    is_kept: Bytes  # [node]: whether it is a split that pruning keeps
    fitted_nodes: Int32s  # [node]: itself, or the ancestor into which it is pruned
    quantile_room: QuantileRoom


class _Report(NamedTuple):
    """A copy of a batch as it was grown, for Python to finish later."""

    trees: Trees
    nodes: Nodes
    vector_sums: Int64s
    quantiles: Float64s  # [node][component]


class CpuSettler:
    def __init__(self, growth: CpuStepping, layout: Layout, settling: Settling) -> None:
        self._growth = growth
        self._layout = layout
        self._takes_quantiles = settling.takes_quantiles
        sizes, n_nodes = layout.sizes, layout.max_nodes
        room = make_quantile_room(sizes, n_nodes) if settling.takes_quantiles else blank(QuantileRoom)
        self._settlement = Struct(_Settlement(*settling, np.empty(n_nodes, bool), np.empty(n_nodes, np.int32), room))
        growth.owner.kept.append(self._settlement)
        self._followers = list[Callable[[], object]]()
        self._free_reports = list[tuple[_Report, Struct]]()
        round_bytes = n_nodes * (_NODE_BYTES // sizes.leaf_width + 24) * sizes.n_outputs // layout.trees_per_batch
        round_cells = max(sizes.n_rows * sizes.n_features * sizes.n_outputs, 1)
        most_rounds = min(_MAX_BURST_ROUNDS, _MAX_BURST_BYTES // round_bytes, _MAX_BURST_CELLS // round_cells)
        self.rounds_per_wait = min(max(most_rounds, 1), tuning.current.rounds_per_wait)

    def lead(self, eval_scores: EvalScores) -> None:
        assert isinstance(eval_scores, CpuEvalScores)
        growth, work = self._growth, self._growth.work

        def add_at_once() -> None:
            eval_scores.add_trees(Routing(work.walks[: growth.read_trees().n_trees], work.routes, work.leaf_values))

        # A queued command has only one thread, which would be too slow for a very long table.
        if eval_scores.n_rows * work.sizes.n_outputs > tuning.current.max_queued_cells // 8:
            self._followers.append(add_at_once)
        else:
            watched = eval_scores.follow(growth.owner)
            self._followers.append(partial(growth.owner.queue, _add_settled_trees, growth.address, watched))

    def _make_report(self) -> tuple[_Report, Struct]:
        work, shape = self._growth.work, (self._layout.max_nodes, self._layout.sizes.leaf_width)
        quantiles = np.empty(shape if self._takes_quantiles else 0)
        report = _Report(
            np.empty_like(work.trees), np.empty(shape[0], NODE), np.empty_like(work.vector_sums), quantiles
        )
        self._growth.owner.kept.append(packed := Struct(report))
        return report, packed

    def settle(self) -> Later[Grown]:
        report, packed = self._free_reports.pop() if self._free_reports else self._make_report()
        growth = self._growth
        counts = growth.owner.queue(_settle, growth.address, self._settlement.address, packed.address, 0, 0)
        for add_trees in self._followers:
            add_trees()

        def receive() -> Grown:
            n_records, n_nodes = counts(2)
            self._free_reports.append((report, packed))
            quantiles = report.quantiles[:n_nodes] if self._takes_quantiles else None
            return Grown(report.trees[:n_records], report.nodes[:n_nodes], range(0), report.vector_sums, quantiles)

        return receive


@inlined
def _copy(source: Pointer, target: Pointer, n_bytes: int) -> None:
    for index in range(n_bytes >> 3):
        retype(target, np.int64)[index] = retype(source, np.int64)[index]


@inlined
def _find_fitted_nodes(work: Workspace, batch: Summed, settlement: _Settlement) -> None:
    is_kept, fitted_nodes, n_nodes = settlement.is_kept, settlement.fitted_nodes, at(work.progress, 0).n_nodes
    for index in range(n_nodes - 1, -1, -1):
        left = at(work.nodes, index).left_child
        is_kept[index] = False
        if left != NONE:
            sum_children(batch, index)
            is_kept[index] = is_kept[left] or is_kept[left + 1] or judge_split(batch, index, settlement.gamma)[1]
    for index in range(n_nodes):
        parent = at(work.nodes, index).parent
        fitted_nodes[index] = index if parent == NONE or is_kept[parent] else fitted_nodes[parent]


@inlined
def _write_routes(work: Workspace) -> None:
    progress = at(work.progress, 0)
    for index in range(progress.n_nodes):
        node = at(work.nodes, index)
        walk = at(work.walks, node.tree)
        if index < progress.n_trees:
            walk.root, walk.output = index, progress.first_output + index
            walk.depth = walk.has_categories = 0
        walk.depth = max(walk.depth, node.depth)
        if node.left_child != NONE and work.is_categorical[node.feature]:
            walk.has_categories = 1
        write_route(work, index, at(work.routes, index))


@c_function
def _settle(arguments: Int64s) -> None:
    """Take the addresses of a Fit, a _Settlement and a _Report. Give the report's numbers of TREE records and nodes."""
    work, settlement = struct_at(arguments[0], Fit).work, struct_at(arguments[1], _Settlement)
    report = struct_at(arguments[2], _Report)
    width, n_nodes, limit = work.sizes.leaf_width, at(work.progress, 0).n_nodes, settlement.max_quantile
    arguments[3], arguments[4] = at(work.progress, 0).n_trees * width, n_nodes
    _copy(work.trees, report.trees, arguments[3] * _TREE_BYTES)
    _copy(work.nodes, report.nodes, n_nodes * _NODE_BYTES)
    _copy(work.vector_sums, report.vector_sums, 16 * n_nodes * width if width > 1 else 0)

    batch = Summed(work.trees, work.nodes, work.vector_sums, width, work.rules)
    _find_fitted_nodes(work, batch, settlement)
    if settlement.takes_quantiles:
        find_leaf_quantiles(work, settlement.fitted_nodes, settlement.quantile_room, report.quantiles)
    for index in range(n_nodes):
        fitted = int64(settlement.fitted_nodes[index])
        for component in range(width):
            place = index * width + component
            if settlement.takes_quantiles:
                value = report.quantiles[place] = report.quantiles[fitted * width + component]
                if 0.0 < limit < abs(value):
                    value = limit if value > 0.0 else -limit
            else:
                value = node_value(batch, fitted, component)
            work.leaf_values[place] = value * settlement.shrinkage
            if work.sampling.skips_rows:
                work.route_values[place] = value * settlement.shrinkage
    _write_routes(work)


@c_function
def _add_settled_trees(arguments: Int64s) -> None:
    """Take the addresses of a Fit and of a Watched."""
    work, watched = struct_at(arguments[0], Fit).work, struct_at(arguments[1], Watched)
    leaves, columns = Leaves(work.routes, work.leaf_values, work.sizes.leaf_width), watched.columns
    add_walks(leaves, work.walks, at(work.progress, 0).n_trees, columns, watched.scores, range(columns.n_rows))
