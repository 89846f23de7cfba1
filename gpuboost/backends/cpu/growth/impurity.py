"""Growing trees by impurity on the CPU. The search is in `formulas/cart/`, and each thread is a team of its own."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError

import numpy as np

from gpuboost.backends.cpu.growth.leaves import label_all_rows
from gpuboost.backends.cpu.growth.partition import partition_shard
from gpuboost.backends.cpu.growth.scratch import (
    CHOOSE_SPLITS,
    FIND_SURROGATES,
    LABEL_ROWS,
    N_STAGES,
    SEARCH_NODES,
    Scratch,
    range_of,
)
from gpuboost.backends.cpu.growth.sparse_tiles import SparseScratch
from gpuboost.backends.cpu.growth.stepping import CpuStepping, ThreadPool
from gpuboost.backends.cpu.growth.steps import Fit
from gpuboost.backends.cpu.growth.tiles import Tiles
from gpuboost.backends.cpu.runtime.structs import aligned_zeros, struct_at
from gpuboost.backends.cpu.runtime.task_board import make_board
from gpuboost.backends.layout import blank, choose_directions, columns_of, plan_impurity_layout
from gpuboost.backends.protocol import Bins, Bootstrap, GrownCart, ImpurityProblem, Step
from gpuboost.formulas.cart.impurity import (
    FIRST_VALUE,
    GINI,
    ORDERED_NODE,
    TREE_LIMITS,
    VARIANCE,
    ImpuritySearch,
    OrderedNodeArray,
    Targets,
)
from gpuboost.formulas.cart.node_histograms import Rows, room_of
from gpuboost.formulas.cart.splits import Share, bound_child, deal_lots, is_worth_taking, search_node
from gpuboost.formulas.cart.surrogates import copy_split, ranked_splits_of, route_by_surrogates
from gpuboost.formulas.layouts.records import NODE, NONE, ORDER, PROGRESS, SPLIT, SPREAD, TREE, NodeArray, Splits
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import choose_candidate, count_shares, family_members, split_node
from gpuboost.formulas.runtime.compiling import address_of, c_function, entry_point, inlined
from gpuboost.formulas.runtime.pointers import Int32Array, advance, at, int64

_START_TREES, _PARTITION = int(Step.START_TREES), int(Step.PARTITION)
_SHARES_PER_THREAD = 2
_LARGE_CELLS = 1 << 20


class CpuImpurityGrowth(CpuStepping):
    """Grows one tree at a time, with all its rows in one shard. Only the search runs on several threads."""

    trees_per_batch = 1

    def __init__(self, bins: Bins, problem: ImpurityProblem, thread_pool: ThreadPool, n_threads: int) -> None:
        layout, search = plan_impurity_layout(bins, problem, 1)
        self._search = search._replace(
            targets=search.targets._replace(weights=search.targets.weights.copy()),
            max_shares=min(search.n_drawn_lots, _SHARES_PER_THREAD * n_threads if n_threads > 1 else 1),
            rooms=aligned_zeros(n_threads * search.room_size, np.int64),
            limits=aligned_zeros(1, TREE_LIMITS),
            ranked_splits=aligned_zeros(layout.max_nodes * (search.n_ranks + 1) if search.n_ranks else 0, SPLIT),
        )
        work = blank(Workspace)._replace(
            sizes=layout.sizes,
            columns=columns_of(bins),
            bin_offsets=bins.bin_offsets,
            is_categorical=bins.is_categorical,
            choice=choose_directions(problem.directions),
            spreads=aligned_zeros(1, SPREAD),
            order=aligned_zeros(1, ORDER),
            progress=aligned_zeros(1, PROGRESS),
            trees=aligned_zeros(1, TREE),
            nodes=aligned_zeros(layout.max_nodes, NODE),
            vector_sums=np.empty((0, 1, 2), np.int64),
            entries=aligned_zeros(bins.n_rows, np.int64),
            leaf_of_row=aligned_zeros(bins.n_rows, np.int32),
            candidates=aligned_zeros(layout.sizes.n_candidates, SPLIT),
        )
        scratch = blank(Scratch)._replace(
            n_threads=n_threads,
            n_shards=1,
            shard_rows=bins.n_rows,
            max_nodes=layout.max_nodes,
            board=make_board(n_threads),
            tiles=blank(Tiles)._replace(n_tiles=self._search.max_shares),
            ranges=aligned_zeros(2 * layout.max_nodes, np.int32),
            free_slots=aligned_zeros(1 + layout.max_level_width, np.int64),
            spare_entries=aligned_zeros(bins.n_rows, np.int64),
        )
        self._cancelled = problem.cancelled
        self._is_large = bins.n_rows * bins.n_features >= _LARGE_CELLS
        tasks = np.full(N_STAGES, address_of(_serial_task), np.int64)
        tasks[SEARCH_NODES] = address_of(_choose_search(search.targets))
        tasks[FIND_SURROGATES] = address_of(_surrogate_task) if search.n_ranks else 0
        super().__init__(Fit(work, scratch, blank(SparseScratch), self._search, tasks), thread_pool)

    def run(self, steps: tuple[int, ...]) -> None:
        """Run the steps. A large table returns to Python after each step, as compiled code does not notice Ctrl-C."""
        for part in [(step,) for step in steps] if self._is_large else [steps]:
            if self._cancelled is not None and self._cancelled.is_set():
                raise CancelledError
            super().run(part)

    def _list_stages(self, steps: tuple[int, ...]) -> tuple[int, ...]:
        splits = [SEARCH_NODES, CHOOSE_SPLITS] + [FIND_SURROGATES] * bool(self._search.n_ranks)
        stages: dict[int, list[int]] = {Step.HISTOGRAMS: [], Step.SPLITS: splits, Step.SUM_LEAVES: [LABEL_ROWS]}
        return tuple(int(stage) for step in steps for stage in stages.get(step, [step]))

    def set_weights(self, weights: np.ndarray) -> None:
        self._search.targets.weights[:] = weights

    def set_trees(self, counts: np.ndarray | Bootstrap, limits: np.ndarray) -> None:
        assert isinstance(counts, np.ndarray)
        self._counts = self.work.leaf_of_row[:] = counts[0]
        self._search.limits[:] = limits

    def read_carts(self) -> Iterator[GrownCart]:
        grown = self.read_trees().nodes
        nodes, leaves = np.empty(len(grown), ORDERED_NODE), np.empty_like(self._counts)
        n_nodes, depth = _order_nodes(
            grown, self.work.leaf_of_row, self._counts, nodes, leaves, np.empty(len(grown), np.int32)
        )
        ranked_splits = self._search.ranked_splits.reshape(-1, self._search.n_ranks + 1)[:, :-1]
        yield GrownCart(nodes[:n_nodes], depth, grown, ranked_splits, leaves, self._counts)


@entry_point
def _order_nodes(
    grown: NodeArray,
    grown_leaves: Int32Array,
    counts: Int32Array,
    nodes: OrderedNodeArray,
    leaves: Int32Array,
    places: Int32Array,
) -> tuple[int, int]:
    """List the nodes level by level, and return their number and the depth. A node's detail is its index in `grown`."""
    nodes[0].detail, n_nodes, place = 0, 1, 0
    places[:] = NONE
    while place < n_nodes:
        node, split = nodes[place], grown[nodes[place].detail]
        node.feature, node.next_bin = split.feature, split.next_bin
        node.bin, node.missing_side = split.bin, split.missing_side
        places[node.detail] = place
        place = place + 1
        if split.feature != NONE:
            nodes[n_nodes].detail = split.left_child
            nodes[n_nodes + 1].detail = split.left_child + 1
            n_nodes = n_nodes + 2
    # The nodes below a split that was undone belong to the leaf that it became.
    for index in range(len(grown) if n_nodes < len(grown) else 0):
        if places[index] == NONE:
            places[index] = places[grown[index].parent]
    for row in range(len(leaves)):
        leaves[row] = places[grown_leaves[row]] | -int64(counts[row] == 0)  # NONE if not drawn, with no branch
    return n_nodes, grown[nodes[n_nodes - 1].detail].depth


def _choose_search(targets: Targets) -> Callable[[int, int, int, int], None]:
    """Return the search task for these targets. The commonest have their own, with unrolled loops over channels."""
    special = {(VARIANCE, 1, FIRST_VALUE + 1): _one_number_task, (GINI, 1, FIRST_VALUE + 2): _two_class_task}
    return special.get(targets[:3], _any_search_task)


@inlined
def _rows_of(work: Workspace, scratch: Scratch, index: int) -> Rows:
    bounds = range_of(scratch, int64(0), index)
    return Rows(advance(work.entries, bounds[0]), int64(bounds[1] - bounds[0]))


@inlined
def _candidates_of(work: Workspace, index: int, n_shares: int) -> Splits:
    return advance(work.candidates, (index - at(work.progress, 0).level_start) * n_shares)


@inlined
def _search_family(fit: Fit, thread: int, task: int, criterion: int, n_outputs: int, n_channels: int) -> None:
    work = fit.work
    search = fit.search
    given = fit.search.targets
    arrays = given.channel_starts, given.channels, given.amounts, given.weights
    targets = Targets(criterion, n_outputs, n_channels, *arrays, given.weight_stride)
    n_shares = count_shares(work, search.max_shares)
    first, stop = deal_lots(search, task % n_shares, n_shares)
    places = Share(first, stop, int64(NONE))
    room = room_of(search, thread)
    for index in family_members(work, at(work.progress, 0).level_start, task // n_shares):
        if index != NONE:
            rows, best = _rows_of(work, fit.scratch, index), at(_candidates_of(work, index, n_shares), task % n_shares)
            search_node(work, search, targets, room, rows, at(work.nodes, index), places, best)


@c_function
def _one_number_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    _search_family(struct_at(fit_address, Fit), thread, task, int64(VARIANCE), int64(1), int64(FIRST_VALUE + 1))


@c_function
def _two_class_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    _search_family(struct_at(fit_address, Fit), thread, task, int64(GINI), int64(1), int64(FIRST_VALUE + 2))


@c_function
def _any_search_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    targets = fit.search.targets
    _search_family(fit, thread, task, targets.criterion, targets.n_outputs, targets.n_channels)


@c_function
def _surrogate_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    for index in range(at(fit.work.progress, 0).level_start, at(fit.work.progress, 0).level_stop):
        if at(fit.work.nodes, index).left_child != NONE:
            node, rows = at(fit.work.nodes, index), _rows_of(fit.work, fit.scratch, index)
            ranked = ranked_splits_of(fit.search, index)
            copy_split(at(ranked, 0), node)
            route_by_surrogates(fit.work, fit.search, room_of(fit.search, thread), rows, node, ranked)


@inlined
def _choose_split(work: Workspace, search: ImpuritySearch, index: int) -> None:
    n_shares = count_shares(work, search.max_shares)
    node, best = at(work.nodes, index), choose_candidate(_candidates_of(work, index, n_shares), n_shares)
    if is_worth_taking(search, node, best):
        split_node(work, index, best)
        node.next_bin = best.next_bin
        for side in range(0 if node.left_child == NONE else 2):
            bound_child(work, node, best, side, at(work.nodes, node.left_child + side))


@inlined
def _fill_root(work: Workspace, scratch: Scratch, search: ImpuritySearch) -> None:
    """Fill the root's entries with the drawn rows. On entry, `leaf_of_row` holds how often each row was drawn."""
    entries = work.entries
    counts = work.leaf_of_row
    n_drawn = 0
    for row in range(work.sizes.n_rows):
        entries[n_drawn] = (int64(counts[row]) << 32) | row
        n_drawn += counts[row] > 0
    scratch.ranges[0], scratch.ranges[1], at(work.nodes, 0).key = 0, n_drawn, at(search.limits, 0).key


@c_function
def _serial_task(fit_address: int, stage: int, thread: int, shard: int) -> None:
    fit = struct_at(fit_address, Fit)
    if stage == _START_TREES:
        _fill_root(fit.work, fit.scratch, fit.search)
    elif stage == CHOOSE_SPLITS:
        for index in range(at(fit.work.progress, 0).level_start, at(fit.work.progress, 0).level_stop):
            _choose_split(fit.work, fit.search, index)
    elif stage == _PARTITION:
        partition_shard(fit.work, fit.scratch, int64(0), shard)
    else:
        label_all_rows(fit.work, fit.scratch, shard)
