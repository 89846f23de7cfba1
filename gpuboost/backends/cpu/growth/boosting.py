"""A boosting fit's memory on the CPU."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cpu.growth import quantiles, residuals
from gpuboost.backends.cpu.growth.byte_plans import suits_node_bytes
from gpuboost.backends.cpu.growth.histograms import build_histogram
from gpuboost.backends.cpu.growth.needed_bytes import count_rows_worth_subtracting
from gpuboost.backends.cpu.growth.scans import scan_feature
from gpuboost.backends.cpu.growth.scratch import FILL_TILES, SEARCH_SHARED, SPLIT_SHARED, is_small, make_scratch
from gpuboost.backends.cpu.growth.settling import CpuSettler
from gpuboost.backends.cpu.growth.sparse_tiles import SparseScratch, make_sparse_scratch, plan_sparse_tiles
from gpuboost.backends.cpu.growth.stepping import CpuStepping, ThreadPool
from gpuboost.backends.cpu.growth.steps import Fit, list_stages, task_addresses, write_lots
from gpuboost.backends.cpu.growth.tiles import lay_side_by_side, plan_tiles
from gpuboost.backends.cpu.joint import CpuPasses
from gpuboost.backends.cpu.routes import add_routes
from gpuboost.backends.cpu.runtime.structs import Struct, aligned_zeros, untouched_zeros
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.backends.layout import Layout, blank, choice_of, columns_of, list_components, plan_layout
from gpuboost.backends.protocol import Bins, Joint, Problem, Routing, Settling
from gpuboost.collective import HostBuffer, Stretches
from gpuboost.formulas.boosting.gradient_sampling import N_SIZE_CLASSES, Cutoff
from gpuboost.formulas.boosting.residuals import Probe
from gpuboost.formulas.cart.impurity import ImpuritySearch
from gpuboost.formulas.layouts.records import NODE, NONE, ORDER, PROGRESS, ROUTE, SPLIT, SPREAD, TREE, WALK
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import address_of

_STEPS_TO_LIST_A_ROW = 4
_LEAST_ROW_CELLS = 16  # a row of a narrower table still costs about this many cells of work in each round
_POOL_BYTES_PER_CELL = 64  # at 256 bins a column, this keeps the histogram of every node of over 64 rows
_LEAST_POOL_BYTES = 1 << 25


def _size_pool(bins: Bins, problem: Problem, most_bytes: int) -> int:
    """Return the bytes for the pool of histograms, in proportion to the table's size."""
    n_cells = len(bins.lists.rows) if bins.is_sparse else bins.n_rows * bins.n_features
    # A small table gets a small pool, because each fold has its own, and nodes of few rows are quick to sum again.
    return min(max(_POOL_BYTES_PER_CELL * n_cells * problem.leaf_width, _LEAST_POOL_BYTES), most_bytes)


def _may_lie_side_by_side(bins: Bins, problem: Problem, layout: Layout) -> bool:
    """Whether a table is small enough for `side_by_side.py`, and has only the rules that it knows."""
    has_limits = problem.rules.reg_alpha or problem.rules.max_delta_step or problem.counts_rows
    is_plain = not (has_limits or choice_of(bins, problem).has_directions or problem.sampling.is_shared)
    return is_plain and is_small(bins, layout) and bins.n_rows <= tuning.current.max_side_by_side_rows


class CpuGrowth(CpuStepping):
    def __init__(
        self, bins: Bins, problem: Problem, thread_pool: ThreadPool, map_ranges: MapRanges, n_threads: int
    ) -> None:
        if bins.is_sparse:
            # A sparse table's histograms can be far larger than the table, and summing a node again is cheap.
            layout = plan_layout(bins, problem, 0, _size_pool(bins, problem, tuning.current.pool_bytes // 4))
            tiles = plan_sparse_tiles(bins, n_threads)
            sparse = make_sparse_scratch(bins, layout, tiles, n_threads)
        else:
            # Batching classes saves waits between threads, but a batch larger than the caches only costs memory.
            pool_bytes = _size_pool(bins, problem, tuning.current.pool_bytes)
            layout = plan_layout(bins, problem, tuning.current.batch_bytes // 32, pool_bytes)
            tiles = plan_tiles(bins, is_small(bins, layout))
            sparse = blank(SparseScratch)
        n_rows = bins.n_rows
        n_outputs = layout.sizes.n_outputs
        self.trees_per_batch = n_trees = layout.trees_per_batch
        choice = choice_of(bins, problem)
        tiles = lay_side_by_side(bins, tiles, _may_lie_side_by_side(bins, problem, layout))
        width = problem.leaf_width
        functions = 0 if bins.is_sparse else address_of(build_histogram), address_of(scan_feature) if width == 1 else 0
        scratch = make_scratch(bins, layout, tiles, n_threads, functions, suits_node_bytes(bins, problem))
        if not (bins.is_sparse or problem.sampling.is_shared):
            scratch = scratch._replace(min_subtracted_rows=count_rows_worth_subtracting(choice, layout, tiles))
        work = Workspace(
            sizes=layout.sizes,
            rules=problem.rules,
            precision=layout.precision,
            loss=problem.loss,
            sampling=problem.sampling,
            choice=choice._replace(lot_places=choice.lot_places.copy()),
            columns=columns_of(bins),
            bin_offsets=bins.bin_offsets,
            is_categorical=bins.is_categorical,
            scores=np.empty((n_outputs, n_rows)),
            derivatives=aligned_zeros(2 * n_outputs * n_rows, np.float32),
            spreads=aligned_zeros(n_outputs, SPREAD),
            order=aligned_zeros(1, ORDER),
            leaf_values=aligned_zeros(layout.max_nodes * width, np.float64).reshape(-1, width),
            walks=aligned_zeros(n_trees, WALK),
            routes=untouched_zeros(layout.max_nodes, ROUTE),
            route_values=aligned_zeros(layout.max_nodes * width * problem.needs_routes, np.float64).reshape(-1, width),
            progress=aligned_zeros(1, PROGRESS),
            trees=aligned_zeros(n_trees * width, TREE),
            nodes=untouched_zeros(layout.max_nodes, NODE),
            vector_sums=np.zeros((layout.max_nodes if width > 1 else 0, width, 2), np.int64),
            entries=aligned_zeros(n_trees * n_rows, np.int64),
            leaf_of_row=aligned_zeros(n_trees * n_rows, np.int32),
            candidates=aligned_zeros(layout.sizes.n_candidates, SPLIT),
        )
        work.scores[:] = problem.base_scores[:, None] if problem.start_scores is None else problem.start_scores
        self._kind = bins.is_sparse, width > 1, bool(problem.sampling.is_shared)
        super().__init__(Fit(work, scratch, sparse, blank(ImpuritySearch), task_addresses(*self._kind)), thread_pool)
        self._map_on_threads = map_ranges
        self._layout = layout
        self._packed_columns = Struct(work.columns)
        self._walk_bytes = self.work.walks.view(np.uint8).data
        self._route_bytes = self.work.routes.view(np.uint8).data
        if tiles.cells.size and not bins.is_by_row:
            self.run((FILL_TILES,))

    def make_settler(self, settling: Settling) -> CpuSettler | None:
        sizes = self.work.sizes
        round_cells = sizes.n_rows * sizes.n_outputs * max(sizes.n_features, _LEAST_ROW_CELLS)
        if round_cells > tuning.current.max_queued_cells or not tuning.current.rounds_per_wait:
            return None
        self._defers = True
        return CpuSettler(self, self._layout, settling)

    def _map_ranges(self, task: Callable[[int, int], Any], n_items: int, item_cells: int) -> list[Any]:
        self.owner.finish()
        return self._map_on_threads(task, n_items, item_cells)

    def set_leaf_values(self, values: np.ndarray) -> None:
        self.work.leaf_values[: len(values)] = values

    def set_routing(self, routing: Routing) -> None:
        self.owner.finish()
        # Copy these as bytes, which numpy does far faster than records.
        self._walk_bytes[: routing.walks.nbytes] = routing.walks.tobytes()
        self._route_bytes[: routing.routes.nbytes] = routing.routes.tobytes()
        self.work.route_values[: len(routing.values)] = routing.values

    def add_trees(self, routing: Routing) -> None:
        add_routes(self._map_ranges, self._packed_columns, self.work.scores, routing)

    def set_lots(self, lot_places: np.ndarray) -> None:
        if self._defers:
            self.owner.queue(write_lots, self.address, *lot_places.tolist())
        else:
            self.work.choice.lot_places[:] = lot_places

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        self.owner.finish()
        self.work.derivatives[:] = derivatives.reshape(-1)

    def bind_passes(self, joint: Joint) -> CpuPasses:
        return CpuPasses(self._map_ranges, joint, self.work.scores, self.work.derivatives, 0)

    def count_gradient_sizes(self) -> np.ndarray:
        n_trees = self.work.sizes.n_outputs // self.work.sizes.leaf_width
        return self._sum_over_rows(partial(residuals.count_sizes, self._packed.address), (n_trees, N_SIZE_CLASSES))

    def resample(self, cutoff: Cutoff) -> None:
        self._map_rows(partial(residuals.resample_rows, self._packed.address, cutoff))

    def probe_leaves(self, probe: Probe, n_sums: int) -> np.ndarray:
        def add_rows(sums: np.ndarray, start: int, stop: int) -> None:
            residuals.probe_rows(self._packed.address, probe._replace(sums=sums.reshape(-1)), start, stop)

        return self._sum_over_rows(add_rows, (probe.guesses.size, n_sums))

    def find_quantiles(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        sizes = self.work.sizes
        found = np.zeros(len(fractions))
        for tree, component in product(range(self._progress["n_trees"]), range(sizes.leaf_width)):
            starts = self._list_by_leaf(tree, component, leaf_of_node, len(fractions))
            select = partial(quantiles.select_quantiles, *self._residual_room, starts, fractions, found)
            self._map_ranges(select, len(fractions), 4 * sizes.n_rows // len(fractions))
        return found

    def _list_by_leaf(self, tree: int, component: int, leaf_of_node: np.ndarray, n_leaves: int) -> np.ndarray:
        """List a tree's residuals leaf by leaf, and return where each leaf starts and where the last one ends."""
        arguments = self._packed.address, tree, component, leaf_of_node

        def count(start: int, stop: int) -> tuple[int, np.ndarray]:
            counts = np.zeros(n_leaves, np.int64)
            quantiles.count_leaf_rows(*arguments, counts, start, stop)
            return start, counts

        counts_of = dict(self._map_ranges(count, self.work.sizes.n_rows, _STEPS_TO_LIST_A_ROW))
        starts = np.zeros(n_leaves * len(counts_of) + 1, np.int64)  # [leaf][range of rows]
        np.cumsum(np.array(list(counts_of.values())).T, out=starts[1:])
        cursors = dict(zip(counts_of, starts[:-1].reshape(n_leaves, -1).T.copy(), strict=True))

        def list_range(start: int, stop: int) -> None:
            quantiles.list_residuals(
                *arguments, quantiles.QuantileRoom(*self._residual_room, cursors[start]), start, stop
            )

        self._map_ranges(list_range, self.work.sizes.n_rows, _STEPS_TO_LIST_A_ROW)
        return starts[:: len(counts_of)].copy()

    @cached_property
    def _residual_room(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(self.work.sizes.n_rows), np.empty(self.work.sizes.n_rows, np.int64)

    def _sum_over_rows(self, add_rows: Callable[[np.ndarray, int, int], None], shape: tuple[int, int]) -> np.ndarray:
        def sum_range(start: int, stop: int) -> np.ndarray:
            sums = np.zeros(shape, np.int64)
            add_rows(sums, start, stop)
            return sums

        first, *rest = self._map_rows(sum_range)
        return sum(rest, first)

    def _map_rows(self, task: Callable[[int, int], object]) -> list:
        return self._map_ranges(task, self.work.sizes.n_rows, 2 * self.trees_per_batch)

    def read_scores(self) -> np.ndarray:
        self.owner.finish()
        return self.work.scores.copy()

    def exchange_spreads(self, outputs: range, combine: Callable[[np.ndarray], np.ndarray]) -> None:
        self.work.spreads[outputs] = combine(self.work.spreads[outputs])

    def locate_histograms(self, slots: np.ndarray) -> Stretches:
        sizes, offsets = self.work.sizes, self.work.sizes.n_channels * self.work.bin_offsets
        rows = list_components(slots, sizes.leaf_width) * offsets[-1]
        return Stretches(HostBuffer(self.scratch.pool), rows, offsets[:-1], np.diff(offsets), are_totals=True)

    def split_together(self, n_nodes: int, is_searched: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> None:
        places = self.work.choice.lot_places
        drawn = places.copy()
        places[~is_searched] = NONE
        self.run((SEARCH_SHARED,))
        places[:] = drawn
        n_shares = min(self.scratch.tiles.n_tiles, self.work.sizes.n_candidates // n_nodes)
        candidates = self.work.candidates[: n_nodes * n_shares].reshape(n_nodes, n_shares)
        candidates[:] = choose(candidates)[:, None]
        self.run((SPLIT_SHARED,))

    def restart_level(self, nodes: np.ndarray, first: int) -> None:
        """Do nothing, as Python changed the node table in place."""

    def _list_stages(self, steps: tuple[int, ...]) -> tuple[int, ...]:
        return list_stages(steps, *self._kind)
