"""The launches that grow trees by impurity. Every grid is fixed, so they can be replayed."""

import math
from collections.abc import Iterator

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import (
    MAX_TEAM_THREADS,
    MAX_THREADS,
    PREFIX_SHARED_BYTES,
    ROWS_PER_THREAD,
    TEAM_SHARED_BYTES,
    THREADS,
    WARP,
)
from gpuboost.backends.cuda.growth.impurity_memory import (
    allocate_batch,
    count_shared_bytes,
    fits_shared_memory,
    plan_impurity_memory,
)
from gpuboost.backends.cuda.growth.stepping import CudaStepping
from gpuboost.backends.cuda.impurity_arguments import LEVEL, SMALL_NODE
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Bins, Bootstrap, Grown, GrownCart, ImpurityProblem, Order, Step
from gpuboost.formulas.cart.impurity import FIRST_VALUE, TREE_LIMITS, bound_drawn_features
from gpuboost.formulas.layouts.records import NODE, NONE, TREE

_WORK_PER_CELL = 32  # the cost of a row and a drawn feature, in steps down a tree, as it is in tiny nodes
_MOST_TURNS = 256  # the most launches in one level's search, as all of them go into the graph
_SHARED_FIELDS = [name for name in SMALL_NODE.names or () if name in (NODE.names or ())]
_N_NODES_OFFSET = dict(LEVEL.fields or {})["n_nodes"][1]


class CudaImpurityGrowth(CudaStepping):
    def __init__(self, launcher: Launcher, arena: Arena, bins: Bins, problem: ImpurityProblem) -> None:
        self._plan = plan_impurity_memory(launcher.driver, bins, problem)
        self._work, self._search = allocate_batch(arena, bins, problem, self._plan)
        super().__init__(launcher, self._plan.layout, (self._work,))
        self._n_rows = bins.n_rows
        self._may_tally = problem.may_tally
        self._has_large_nodes = bins.n_rows >= self._work.large.least_rows
        self._limits = np.empty(0, TREE_LIMITS)  # one for each tree of the batch
        self._given_counts: np.ndarray | None = None  # None if the batch draws its own rows
        self._last_read = np.empty(0, SMALL_NODE)

    def _bind(self, step: Step) -> list[Launch]:
        return {
            Step.START_TREES: self._bind_start,
            Step.HISTOGRAMS: self._bind_sums,
            Step.SPLITS: self._bind_splits,
            Step.PARTITION: self._bind_partition,
            # Handing rows down also labels those of nodes that were not split, so a second pass labels the rest.
            Step.SUM_LEAVES: lambda: [*self._bind_partition(), *self._bind_handing_down()],
        }[step]()

    def _bind_start(self) -> list[Launch]:
        n_tasks = self.trees_per_batch * math.ceil(self._n_rows / (THREADS * ROWS_PER_THREAD))
        fill = self._call_resident("fill_drawn_roots", n_tasks, THREADS, PREFIX_SHARED_BYTES)
        return [fill, self._call("open_level", self._launcher.count_blocks(self.trees_per_batch))]

    def _bind_sums(self) -> list[Launch]:
        search, spread = self._search, self._work.spread
        if self._n_rows < spread.least_rows:
            return []
        n_bytes = self._plan.cell_bytes
        is_shared = fits_shared_memory(self._driver.limits, n_bytes, THREADS)
        n_tasks = self.trees_per_batch * math.ceil(self._n_rows / spread.part_rows) * search.n_drawn_lots
        return [self._call_resident("sum_spread_nodes", n_tasks, THREADS, n_bytes * is_shared, search, is_shared)]

    def _bind_splits(self) -> list[Launch]:
        of_large_nodes = self._bind_search(are_large=True) if self._has_large_nodes else []
        return of_large_nodes + self._bind_search(are_large=False)

    def _bind_search(self, are_large: bool) -> list[Launch]:
        """Bind the search of either the large nodes, with a block for each, or the others, with a warp for each."""
        n_threads = MAX_TEAM_THREADS if are_large else WARP
        arguments = self._search, are_large
        n_rooms = self._launcher.count_blocks(self._plan.n_rooms, 1) if are_large else self._plan.n_rooms
        n_bytes, n_candidates = count_shared_bytes(self._search), self._work.n_candidates
        is_shared = fits_shared_memory(self._driver.limits, n_bytes, n_threads)
        n_cells = self._work.buffer_size * bound_drawn_features(self._search)
        n_turns = min(math.ceil(_WORK_PER_CELL * n_cells / tuning.current.launch_work), _MOST_TURNS)

        def search(turn: int) -> Launch:
            more = *arguments, turn, n_turns
            if is_shared:
                return self._call_resident("search_nodes_in_shared_memory", n_candidates, n_threads, n_bytes, *more)
            return self._call("search_nodes", n_rooms, n_threads, TEAM_SHARED_BYTES, *more)

        n_items = max(n_candidates, self._plan.shapes["pool"][0] * are_large)
        launches = [
            *map(search, range(n_turns)),
            self._call("choose_node_splits", self._launcher.count_blocks(n_items), THREADS, 0, *arguments),
        ]
        if self._search.n_ranks:
            launches.append(self._call("find_surrogates", n_rooms, n_threads, TEAM_SHARED_BYTES, *arguments))
        return launches

    def _bind_handing_down(self) -> list[Launch]:
        width = 2 * self._plan.layout.max_level_width
        launches = [self._call_resident("hand_down_small_nodes", width, WARP, PREFIX_SHARED_BYTES)]
        if self._has_large_nodes:
            n_parts = self._work.buffer_size // min(self._work.large.least_rows, self._work.large.part_rows)
            launches.append(self._call_resident("hand_down_large_nodes", n_parts, THREADS, PREFIX_SHARED_BYTES))
        return launches

    def _bind_partition(self) -> list[Launch]:
        n_blocks = self._launcher.count_blocks(2 * self._plan.layout.max_level_width)
        return [*self._bind_handing_down(), self._call("close_level", 1, WARP), self._call("open_level", n_blocks)]

    def set_weights(self, weights: np.ndarray) -> None:
        self._driver.upload(self._search.targets.weights.address, weights)

    def set_trees(self, counts: np.ndarray | Bootstrap, limits: np.ndarray) -> None:
        self._limits = limits
        self._driver.upload(self._search.limits.address, limits)
        if isinstance(counts, Bootstrap):
            self._given_counts = None
            self._draw_rows(counts)
        else:
            self._given_counts = counts
            self._driver.upload(self._work.counts.address, counts)

    def _draw_rows(self, bootstrap: Bootstrap) -> None:
        work, chances = self._work, bootstrap.running_chances
        self._driver.zero(work.counts.address, 4 * len(bootstrap.keys) * self._n_rows)
        self._driver.upload(work.entries.address, chances)  # the entries are not in use until the roots are filled
        draw = self._launcher.bind_first("draw_rows", (work,), self._launcher.count_blocks(bootstrap.n_draws))
        for tree, key in enumerate(bootstrap.keys):
            draw(tree, key, bootstrap.n_draws, len(chances) > 0, work.entries)

    def set_order(self, order: Order) -> None:
        """Open the batch's roots."""
        work, n_trees = self._work, order.n_trees
        roots = np.zeros(n_trees, SMALL_NODE)
        roots["tree"], roots["start"] = np.arange(n_trees), self._n_rows * np.arange(n_trees)
        roots["key"] = self._limits["key"]
        roots["lower"], roots["upper"] = -np.inf, np.inf
        for name in ("feature", "left_child", "parent", "place"):
            roots[name] = NONE
        self._driver.upload(work.nodes.address, roots)
        self._driver.upload(work.level.address, np.array([(0, n_trees, n_trees, 0)], LEVEL))
        for listing in (work.large, work.spread):
            self._driver.zero(listing.sizes.address, 8)

    def _read_level(self) -> np.void:
        return download(self._driver, self._work.level, 1)[0]

    def count_open_nodes(self) -> int:
        level = self._read_level()
        return int(level["stop"] - level["start"])

    def read_trees(self) -> Grown:
        """Return the node table, which only `max_leaves` needs. Fields that a SMALL_NODE lacks are zero."""
        level = self._read_level()
        self._last_read = download(self._driver, self._work.nodes, level["n_nodes"])
        nodes = np.zeros(len(self._last_read), NODE)
        nodes[_SHARED_FIELDS] = self._last_read[_SHARED_FIELDS]
        return Grown(np.zeros(len(self._limits), TREE), nodes, range(level["start"], level["stop"]))

    def fetch_trees(self) -> Later[Grown]:
        return self.read_trees

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        """Send changed nodes back. Fields that NODE lacks can stay, as only new children move, all alike in those."""
        changed = self._last_read[first : len(nodes)]
        changed[_SHARED_FIELDS] = nodes[first:][_SHARED_FIELDS]
        self._driver.upload(self._work.nodes.advanced(first).address, changed)
        self._driver.upload(self._work.level.address + _N_NODES_OFFSET, np.array([len(nodes)], np.int64))
        limits = self._limits.copy()
        limits["min_gain"] = np.maximum(limits["min_gain"], nodes["least_gain"][: len(limits)])
        self._driver.upload(self._search.limits.address, limits)

    def read_carts(self) -> Iterator[GrownCart]:
        work, n_trees = self._work, len(self._limits)
        self._call("order_nodes", n_trees, MAX_THREADS, PREFIX_SHARED_BYTES)()
        details = self._read_details()
        for tree, (n_nodes, depth) in enumerate(download(self._driver, work.tree_sizes, (n_trees, 2)).tolist()):
            nodes = download(self._driver, work.ordered_nodes.advanced(tree * work.max_tree_nodes), n_nodes)
            shape = n_nodes // 2 + 1, 1 + self._search.targets.n_channels - FIRST_VALUE
            # Tallies take the place of one tree's entries, which are no longer needed.
            if self._may_tally and math.prod(shape) <= 2 * self._n_rows:
                yield GrownCart(nodes, depth, *details, tallies=self._tally_leaves(tree, shape))
            else:
                yield GrownCart(nodes, depth, *details, *self._read_rows(tree))

    def _tally_leaves(self, tree: int, shape: tuple[int, int]) -> np.ndarray:
        tallies = self._work.entries
        self._driver.zero(tallies.address, 8 * math.prod(shape))
        n_blocks = self._launcher.count_blocks(self._n_rows)
        self._launcher.launch("tally_leaves", (self._work, self._search.targets, tree, tallies), n_blocks)
        return download(self._driver, tallies, shape)

    def _read_rows(self, tree: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's leaf, and how often the row was drawn."""
        work, n_rows = self._work, self._n_rows
        self._launcher.launch("place_leaves", (work, tree), self._launcher.count_blocks(n_rows))
        leaves = download(self._driver, work.leaf_of_row.advanced(tree * n_rows), n_rows)
        if self._given_counts is not None:
            return leaves, self._given_counts[tree]
        return leaves, download(self._driver, work.counts.advanced(tree * n_rows), n_rows)

    def _read_details(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the batch's categories and ranked splits. A leaf's detail is 0, so at least one record is read."""
        tables = self._work.categories, self._search.ranked_splits
        n_details = max(self._read_level()["n_details"], 1) if any(table.address for table in tables) else 0

        def read(table: DevicePointer, width: int) -> np.ndarray:
            if not table.address:
                return np.empty((0, width), table.dtype)
            return download(self._driver, table, (n_details, width))

        return read(tables[0], 1)[:, 0], read(tables[1], self._search.n_ranks + 1)[:, :-1]
