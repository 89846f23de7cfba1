"""The launches that each step of a boosting fit consists of, and the copies between them."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import product

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import (
    ADD_UP_WORK,
    CATEGORY_SHARED_BYTES,
    COUNT_WORK,
    MAX_THREADS,
    MAX_VECTOR_THREADS,
    PLANE_CELLS,
    PREFIX_SHARED_BYTES,
    RELEASE_SLOTS,
    ROWS_PER_THREAD,
    SCAN_BINS,
    SCAN_CELLS,
    SCAN_THREADS,
    SETTLE_CHILDREN,
    THREADS,
    TILE_WIDTH,
    WALK_THREADS,
    WARP,
)
from gpuboost.backends.cuda.growth.quantiles import QuantileFinder
from gpuboost.backends.cuda.growth.stepping import CudaStepping
from gpuboost.backends.cuda.growth.workspace import WARPS, Plan, allocate, count_walk_bytes
from gpuboost.backends.cuda.planning import Planner
from gpuboost.backends.cuda.routes import add_routes
from gpuboost.backends.cuda.runtime.launcher import Launch
from gpuboost.backends.cuda.runtime.memory import DeviceBuffer, DevicePointer, download
from gpuboost.backends.later import Later, then
from gpuboost.backends.layout import choice_of, list_components, places_of
from gpuboost.backends.protocol import Bins, Grown, Order, Problem, Routing, Step
from gpuboost.collective import Stretches
from gpuboost.formulas.boosting.gradient_sampling import N_SIZE_CLASSES, Cutoff
from gpuboost.formulas.boosting.losses import GIVEN, SOFTMAX
from gpuboost.formulas.boosting.residuals import Probe
from gpuboost.formulas.layouts.records import N_CHANNELS, NODE, NONE, PROGRESS, TREE

_N_NODES_OFFSET = dict(PROGRESS.fields or {})["n_nodes"][1]
MAX_BLIND_READ_BYTES = 4 << 20  # a node table up to this size is read whole, before the host knows its length
_LEAST_EXPECTED_NODES = 1 << 12
_PLANE_BYTES = 4 * PLANE_CELLS


class CudaGrowth(CudaStepping):
    def __init__(self, planner: Planner, bins: Bins, problem: Problem, plan: Plan) -> None:
        launcher, arena = planner.launcher, planner.growth_arena
        self.work, self.scratch = allocate(arena, bins, problem, plan)
        super().__init__(launcher, plan.layout, (self.work, self.scratch))
        self._plan = plan
        self._n_expected_nodes = _LEAST_EXPECTED_NODES
        self._has_byte_bins = bins.dtype == np.uint8 and not bins.is_sparse
        self._bin_counts = np.diff(bins.bin_offsets)
        self._driver.zero(self.scratch.part_starts.address, 8)
        self._lot_places = choice_of(bins, problem).lot_places
        self._tiled_work = self.work
        if plan.keeps_bins_once:
            every = arena.upload(np.arange(bins.n_features, dtype=np.int32))
            choice = self.work.choice._replace(n_tree_features=bins.n_features, features=every, places=every)
            self._tiled_work = self.work._replace(choice=choice)
            self._fill_only_copy(bins.columns.read(self._driver))
            self._place_in_pool(np.arange(bins.n_features))
        self._lay_out(np.arange(self.work.choice.n_tree_features))
        if problem.start_scores is None:
            arguments = (self.work, arena.upload(problem.base_scores))
            launcher.launch("start_scores", arguments, launcher.count_blocks(bins.n_rows))
        else:
            self._driver.upload(self.work.scores.address, np.ascontiguousarray(problem.start_scores))
        self._room = planner.growth_room
        self._slot_size = self.work.sizes.leaf_width * self.scratch.histogram_size
        self._row_passes: dict[str, Callable[..., None]] = {}
        self._score_room = planner.score_room
        self._quantile_finder = QuantileFinder(launcher, self._room, self.work, plan.layout.max_nodes)
        self._has_categories = bool(bins.is_categorical.any())
        has_one_score = self.work.sizes.n_outputs == 1 and problem.loss.code not in (GIVEN, SOFTMAX)
        self._advance = self._call_on_rows("advance_one_output") if has_one_score else None

    def _fill_only_copy(self, columns: np.ndarray) -> None:
        """Fill the tiles from the host's columns, through the idle `entries`, which can hold half of a tile."""
        n_features, n_rows = columns.shape
        staging = DevicePointer(self.work.entries.address, columns.dtype)
        for first_feature, first_row in product(range(0, n_features, TILE_WIDTH), range(0, n_rows, n_rows // 2)):
            part = columns[first_feature : first_feature + TILE_WIDTH, first_row : first_row + n_rows // 2]
            for index, column in enumerate(part):
                self._driver.upload(staging.advanced(index * len(column)).address, np.ascontiguousarray(column))
            work = self._tiled_work._replace(
                sizes=self.work.sizes._replace(n_rows=part.shape[1]),
                choice=self._tiled_work.choice._replace(n_tree_features=len(part)),
                columns=self.work.columns._replace(bins=staging),
            )
            tiles = self.scratch.tiles.advanced((first_row * self.scratch.tile_row_stride + first_feature) // 4)
            scratch = self.scratch._replace(n_tiles=1, tiles=tiles)
            self._launcher.launch("fill_tiles", (work, scratch), self._launcher.count_blocks(2 * part.shape[1]))

    def _lay_out(self, features: np.ndarray) -> None:
        """Place the next trees' features in the histograms and the tiles, unless those always hold every feature."""
        if not self._plan.keeps_bins_once:
            self._place_in_pool(features)
            if self.scratch.tiles.address:
                self._fill_tiles()

    def _place_in_pool(self, features: np.ndarray) -> None:
        sizes = self.work.sizes.n_channels * self._bin_counts[features]
        self._pool_offsets = np.zeros_like(self._bin_counts)
        self._pool_offsets[features] = np.cumsum(sizes) - sizes
        self._driver.upload(self.scratch.pool_offsets.address, self._pool_offsets)

    @cached_property
    def _fill_tiles(self) -> Launch:
        return self._call_resident("fill_tiles", math.ceil(2 * self.work.sizes.n_rows / THREADS))

    def _call_on_rows(self, name: str, rows_per_thread: int = 1) -> Launch:
        n_tasks = math.ceil(self.work.sizes.n_rows / (THREADS * rows_per_thread))
        return self._call_resident(name, n_tasks, THREADS, PREFIX_SHARED_BYTES)

    def _call_planner(self, name: str) -> Launch:
        return self._call(name, 1, THREADS, PREFIX_SHARED_BYTES)

    def _call_in_phases(self, name: str, first_phase: int) -> list[Launch]:
        if not self._plan.has_wide_levels:
            return [self._call(name, 1, THREADS, PREFIX_SHARED_BYTES, first_phase, ADD_UP_WORK)]
        n_blocks = self._launcher.count_blocks(self._plan.layout.max_level_width)
        spread = [self._call(name, n_blocks, THREADS, 0, phase, phase) for phase in range(first_phase, ADD_UP_WORK)]
        return [*spread, self._call(name, 1, MAX_THREADS, PREFIX_SHARED_BYTES, ADD_UP_WORK, ADD_UP_WORK)]

    def _call_on_chunks(self, name: str) -> Launch:
        n_chunks = self.scratch.buffer_size // self.scratch.chunk_rows + self._plan.layout.max_level_width
        n_threads = self.scratch.chunk_rows // ROWS_PER_THREAD
        n_waves = tuning.current.partition_waves
        return self._call_resident(name, n_chunks, n_threads, PREFIX_SHARED_BYTES, n_waves=n_waves)

    def _call_on_tiles(self, name: str, n_blocks: int, n_threads: int, shared_bytes: int = 0) -> Launch:
        """Bind a kernel that treats all the features in the tiles as the tree's features."""
        return self._launcher.bind(name, (self._tiled_work, self.scratch), n_blocks, n_threads, shared_bytes)

    def _list_launches(self, steps: tuple[Step, ...]) -> list[Launch]:
        if self._advance is not None and steps[:2] == (Step.ADD_LEAVES, Step.DERIVATIVES):
            return [self._advance, *super()._list_launches(steps[2:])]
        return super()._list_launches(steps)

    def _bind(self, step: Step) -> list[Launch]:
        n_level_blocks = self._launcher.count_blocks(self._plan.layout.max_level_width)
        return {
            Step.ADD_LEAVES: lambda: [self._call_on_rows("add_leaves")],
            Step.DERIVATIVES: lambda: [self._call_on_rows("compute_derivatives")],
            Step.START_TREES: self._bind_start,
            Step.HISTOGRAMS: self._bind_histograms,
            Step.SPLITS: self._bind_splits,
            Step.PARTITION: self._bind_partition,
            Step.SUM_LEAVES: self._bind_leaf_sums,
            Step.GIVEN_SPLITS: lambda: [self._call("take_given_splits", n_level_blocks)],
        }[step]()

    def _bind_start(self) -> list[Launch]:
        launches = [self._call_planner("start_trees")]
        if self.work.sizes.leaf_width > 1:
            n_bytes = self._plan.report_bytes - self._plan.vectors_offset
            launches.append(partial(self._driver.zero, self.work.vector_sums.address, n_bytes))
        if not self.work.sampling.skips_rows:
            return [*launches, self._call_on_rows("fill_roots", ROWS_PER_THREAD)]
        fill_roots = self._call_on_rows("fill_sampled_roots", ROWS_PER_THREAD)
        return [*launches, fill_roots, self._call_planner("plan_sampled_roots")]

    def _bind_histograms(self) -> list[Launch]:
        work = self.work
        n_parts = self.scratch.n_parts
        n_threads = tuning.current.histogram_threads
        if self._has_byte_bins:
            name, n_planes = "histograms", 2
            has_many_planes = work.precision.always_fine or work.sizes.n_channels == N_CHANNELS
            is_by_tile = self.scratch.tile_row_stride == TILE_WIDTH
            if work.sizes.leaf_width > 1:
                name = "vector_histograms"
                n_threads = min(n_threads, MAX_VECTOR_THREADS)
            elif has_many_planes and is_by_tile and self._driver.limits.shared_bytes_per_block >= 3 * _PLANE_BYTES:
                name, n_planes = "three_plane_histograms", 3
            return [
                self._call_on_tiles("plan_parts", n_parts, 512),
                self._call_on_tiles(name, n_parts, n_threads, n_planes * _PLANE_BYTES),
            ]
        n_cells = self._plan.layout.n_slots * self._slot_size
        plan = self._call("plan_cleared_parts", self._launcher.count_blocks(n_cells))
        if work.columns.has_wide_bins and not work.columns.lists.are_used:
            return [plan, self._call("wide_histograms", n_parts, n_threads, 2 * _PLANE_BYTES)]
        fill_zero_bins = self._call("fill_zero_bins", self._launcher.count_blocks(work.sizes.n_features, WARPS))
        return [plan, self._call("sparse_histograms", n_parts, n_threads), fill_zero_bins]

    def _bind_splits(self) -> list[Launch]:
        n_choosing_blocks = math.ceil(self._plan.layout.max_level_width / WARPS)
        return [*self._bind_searches(), self._call_resident("choose_splits", n_choosing_blocks)]

    def _bind_searches(self) -> list[Launch]:
        sizes = self.work.sizes
        n_blocks = self._plan.n_scan_blocks
        category_bytes = WARPS * CATEGORY_SHARED_BYTES
        if sizes.leaf_width > 1:
            return [self._call("search_vector_families", n_blocks, THREADS, category_bytes)]
        has_limits = sizes.n_channels == N_CHANNELS or self.work.choice.has_directions
        n_warps = SCAN_THREADS // WARP
        numbers = self._call_resident(
            "search_limited_numbers" if has_limits else "search_numbers",
            math.ceil(sizes.n_candidates / n_warps),
            SCAN_THREADS,
            8 * n_warps * sizes.n_channels * SCAN_CELLS,
        )
        if self._has_categories or sizes.min_kept_rows or self._bin_counts.max() > SCAN_BINS:
            return [numbers, self._call_resident("search_other_features", n_blocks, THREADS, category_bytes)]
        return [numbers]

    def _bind_partition(self) -> list[Launch]:
        partition = self._call_on_chunks("partition" if self._has_byte_bins else "partition_any_bins")
        first_phase = RELEASE_SLOTS if self.scratch.reuses_slots else SETTLE_CHILDREN
        return [partition, *self._call_in_phases("descend", first_phase)]

    def _bind_leaf_sums(self) -> list[Launch]:
        """Bind the kernels that sum leaves. If the number of nodes decides which, both run and one returns at once."""
        launches = []
        n_nodes = self.scratch.max_walked_nodes
        if n_nodes:
            n_tasks = math.ceil(self.work.sizes.n_rows / WALK_THREADS)
            shared_bytes = count_walk_bytes(self.scratch.n_tiles, n_nodes)
            n_blocks = min(n_tasks, self._launcher.count_resident_blocks("walk_to_leaves", WALK_THREADS, shared_bytes))
            launches.append(self._call_on_tiles("walk_to_leaves", max(n_blocks, 1), WALK_THREADS, shared_bytes))
        if n_nodes < self._plan.layout.max_nodes:
            is_plain = self._has_byte_bins and self.work.sizes.leaf_width == 1
            launches += self._call_in_phases("plan_leaves", COUNT_WORK)
            launches.append(self._call_on_chunks("sum_leaves" if is_plain else "sum_any_leaves"))
        return launches

    def set_order(self, order: Order) -> None:
        self._driver.upload(self.work.order.address, np.array(order, np.int64))

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        self._driver.upload(self.work.nodes.advanced(first).address, nodes[first:])
        self._driver.upload(self.work.progress.address + _N_NODES_OFFSET, np.array([len(nodes)], np.int64))

    def count_open_nodes(self) -> int:
        progress = download(self._driver, self.work.progress, 1)[0]
        return int(progress["level_stop"] - progress["level_start"])

    def read_trees(self) -> Grown:
        """Return the node table. This waits once, or twice if the table is far longer than earlier ones."""
        plan = self._plan
        width = self.work.sizes.leaf_width
        if width > 1 and plan.report_bytes <= MAX_BLIND_READ_BYTES:
            return self.fetch_trees()()
        n_expected_nodes = min(self._n_expected_nodes, plan.layout.max_nodes, MAX_BLIND_READ_BYTES // NODE.itemsize)
        report = self._read_report(0, plan.nodes_offset + n_expected_nodes * NODE.itemsize)
        n_nodes = int(np.frombuffer(report, PROGRESS, 1)[0]["n_nodes"])
        if n_nodes > n_expected_nodes:
            report = self._read_report(0, plan.nodes_offset + n_nodes * NODE.itemsize)
        self._n_expected_nodes = max(self._n_expected_nodes, 3 * n_nodes // 2)
        vector_bytes = self._read_report(plan.vectors_offset, 16 * width * n_nodes) if width > 1 else report[:0]
        return self._unpack(report, vector_bytes)

    def fetch_trees(self) -> Later[Grown]:
        """Fetch the node table. If it is small enough to fetch whole, the result may also be read after more steps."""
        if self._plan.report_bytes > MAX_BLIND_READ_BYTES:
            return self.read_trees
        report = self._driver.fetch(self.work.progress.address, self._plan.report_bytes)
        return then(report, lambda data: self._unpack(data, data[self._plan.vectors_offset :]))

    def _unpack(self, report: np.ndarray, vector_bytes: np.ndarray) -> Grown:
        width = self.work.sizes.leaf_width
        progress = np.frombuffer(report, PROGRESS, 1)[0]
        return Grown(
            trees=np.frombuffer(report, TREE, progress["n_trees"] * width, PROGRESS.itemsize),
            nodes=np.frombuffer(report, NODE, progress["n_nodes"], self._plan.nodes_offset),
            level=range(progress["level_start"], progress["level_stop"]),
            vector_sums=vector_bytes.view(np.int64).reshape(-1, width, 2),
        )

    def _read_report(self, offset: int, n_bytes: int) -> np.ndarray:
        return download(self._driver, DevicePointer(self.work.progress.address + offset, np.dtype(np.uint8)), n_bytes)

    def set_leaf_values(self, values: np.ndarray) -> None:
        self._driver.upload(self.work.leaf_values.address, values)

    def set_routing(self, routing: Routing) -> None:
        self._driver.upload(self.work.walks.address, routing.walks)
        self._driver.upload(self.work.routes.address, routing.routes)
        self._driver.upload(self.work.route_values.address, routing.values)

    def add_trees(self, routing: Routing) -> None:
        add_routes(self._launcher, self._score_room, self.work.columns, self.work.scores, routing)

    def set_lots(self, lot_places: np.ndarray) -> None:
        choice = self.work.choice
        # The launches are bound to a fixed number of features. If the drawn lots have fewer, undrawn ones fill the gap.
        features = np.sort(np.argsort(lot_places == NONE, kind="stable")[: choice.n_tree_features])
        self._lot_places = lot_places
        self._driver.upload(choice.lot_places.address, lot_places)
        self._driver.upload(choice.features.address, features.astype(np.int32))
        self._driver.upload(choice.places.address, places_of(features, self.work.sizes.n_features))
        self._lay_out(features)

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        self._driver.upload(self.work.derivatives.address, derivatives)

    def _pass_over_rows(self, name: str, argument: object, shared_bytes: int = 0) -> None:
        if name not in self._row_passes:
            n_blocks = self._launcher.count_blocks(self.work.sizes.n_rows)
            self._row_passes[name] = self._launcher.bind_first(name, (self.work,), n_blocks, shared_bytes)
        self._row_passes[name](argument)

    def count_gradient_sizes(self) -> np.ndarray:
        n_trees = self.work.sizes.n_outputs // self.work.sizes.leaf_width
        counts = self._room.lend(8 * n_trees * N_SIZE_CLASSES).zeros(n_trees * N_SIZE_CLASSES, np.int64)
        self._pass_over_rows("count_gradient_sizes", counts, 4 * N_SIZE_CLASSES)
        return download(self._driver, counts, (n_trees, N_SIZE_CLASSES))

    def resample(self, cutoff: Cutoff) -> None:
        self._pass_over_rows("resample_rows", cutoff)

    def probe_leaves(self, probe: Probe, n_sums: int) -> np.ndarray:
        loan = self._room.lend(probe.leaf_of_node.nbytes + probe.guesses.nbytes * (1 + n_sums))
        on_device = loan.upload_fields(probe)._replace(sums=loan.zeros(probe.guesses.size * n_sums, np.int64))
        self._pass_over_rows("probe_leaves", on_device)
        return download(self._driver, on_device.sums, (probe.guesses.size, n_sums))

    def find_quantiles(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        return self._quantile_finder.find(leaf_of_node, fractions)

    def read_scores(self) -> np.ndarray:
        return download(self._driver, self.work.scores, (self.work.sizes.n_outputs, self.work.sizes.n_rows))

    def exchange_spreads(self, outputs: range, combine: Callable[[np.ndarray], np.ndarray]) -> None:
        spreads = self.work.spreads.advanced(outputs.start)
        self._driver.upload(spreads.address, combine(download(self._driver, spreads, len(outputs))))

    def locate_histograms(self, slots: np.ndarray) -> Stretches:
        """Return where these histograms lie. The buffer includes the slots between them, so that it takes one copy."""
        sizes, first = self.work.sizes, int(slots.min())
        start = self.scratch.pool.advanced(first * self._slot_size)
        buffer = DeviceBuffer(self._driver, start, (int(slots.max()) + 1 - first) * self._slot_size)
        rows = list_components(slots - first, sizes.leaf_width) * self.scratch.histogram_size
        return Stretches(buffer, rows, self._pool_offsets, sizes.n_channels * self._bin_counts)

    def split_together(self, n_nodes: int, is_searched: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> None:
        work, (search, split) = self.work, self._halves_of_splits
        self._driver.upload(work.choice.lot_places.address, np.where(is_searched, self._lot_places, NONE))
        search()
        self._driver.upload(work.choice.lot_places.address, self._lot_places)
        n_shares = min(work.choice.n_tree_features, work.sizes.n_candidates // n_nodes)
        chosen = choose(download(self._driver, work.candidates, (n_nodes, n_shares)))
        self._driver.upload(work.candidates.address, np.repeat(chosen, n_shares))
        split()

    @cached_property
    def _halves_of_splits(self) -> tuple[Launch, Launch]:
        *searches, split = self._bind_splits()
        return self._launcher.join(searches), split

    def restart_level(self, nodes: np.ndarray, first: int) -> None:
        self.write_nodes(nodes, first)
        self._call_planner("plan_level")()
