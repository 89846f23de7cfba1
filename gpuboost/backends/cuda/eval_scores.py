"""Keeping a table's scores up to date with a fit, and measuring them."""

from functools import cached_property, partial

import numpy as np

from gpuboost.backends.cuda.arguments import MAX_THREADS, PREFIX_SHARED_BYTES
from gpuboost.backends.cuda.joint import CudaPasses
from gpuboost.backends.cuda.planning import Claim, Planner, list_joint_sizes, list_tables
from gpuboost.backends.cuda.routes import add_routes, count_tree_nodes, place_columns
from gpuboost.backends.cuda.runtime.launcher import Launch
from gpuboost.backends.cuda.runtime.memory import DevicePointer, download, fetch
from gpuboost.backends.cuda.sorting import bind_sort
from gpuboost.backends.later import Later, then
from gpuboost.backends.layout import list_sizes
from gpuboost.backends.protocol import Bins, Joint, Passes, Routing
from gpuboost.collective import RowPartition
from gpuboost.formulas.boosting.auc import SHORTFALL_SCALE, Curve
from gpuboost.formulas.boosting.metrics import RowLoss, Watched, unscale_losses

_RANKING_WORDS_PER_ROW = 4  # two buffers to sort in, and the weights of the positive and the negative rows


class CudaEvalScores:
    """A table's scores on a GPU. Their memory is claimed at once, but allocated when they or a growth are used."""

    def __init__(self, planner: Planner, bins: Bins, watched: Watched, row_partition: RowPartition) -> None:
        self._row_partition = row_partition
        self._planner = planner
        self._launcher = planner.launcher
        self._driver = planner.launcher.driver
        self._arena = planner.open_arena()
        self._bins = bins
        self._finders: dict[RowLoss, Launch] = {}
        self._rankers: dict[tuple[Curve, DevicePointer], Launch] = {}
        self._n_blocks = self._launcher.count_blocks(bins.n_rows)
        self._is_allocated = False
        sizes = [*list_sizes(watched), 8 * bins.n_rows, 16]
        planner.claim(Claim(sizes, partial(self._allocate, watched), list_tables(bins)))

    def _allocate(self, watched: Watched) -> None:
        arena, n_rows = self._arena, self._bins.n_rows
        placed = watched._replace(columns=place_columns(arena, self._bins), losses=arena.empty(n_rows, np.float64))
        self._watched = arena.upload_fields(placed)
        self._totals = arena.empty(2, np.int64)
        self._is_allocated = True

    @property
    def watched(self) -> Watched:
        self._planner.allocate_scores()
        return self._watched

    def add_trees(self, routing: Routing) -> None:
        """Add trees to the scores. If the scores have no memory yet, the trees are added once it is allocated."""
        if self._is_allocated:
            add_routes(self._launcher, self._planner.score_room, self._watched.columns, self._watched.scores, routing)
            return
        self._planner.expect_tree(int(count_tree_nodes(routing).max(initial=0)), routing.values.shape[1])
        self._planner.claim(Claim((), partial(self.add_trees, routing)))

    def sum_losses(self, loss: RowLoss) -> Later[float]:
        if loss not in self._finders:
            self._finders[loss] = self._launcher.bind("find_losses", (self.watched, loss, self._totals), self._n_blocks)
        self._driver.zero(self._totals.address, 16)
        self._finders[loss]()
        if self._row_partition.collective is not None:
            own_top_bits = int(download(self._driver, self._totals, 1)[0])
            top_bits = max(self._row_partition.gather(own_top_bits))
            self._driver.upload(self._totals.address, np.array([top_bits], np.int64))
        self._sum_losses()
        return then(fetch(self._driver, self._totals, 2), self._unscale)

    @cached_property
    def _sum_losses(self) -> Launch:
        return self._launcher.bind("sum_losses", (self.watched, self._totals), self._n_blocks)

    def _unscale(self, totals: np.ndarray) -> float:
        top_bits, total = totals.tolist()
        return float(unscale_losses(sum(self._row_partition.gather(total)), top_bits, self.watched.sum_bits))

    def bind_passes(self, joint: Joint) -> Passes:
        allocated: list[CudaPasses] = []

        def allocate() -> None:
            watched = self._watched
            allocated.append(CudaPasses(self._launcher, self._arena, joint, watched.scores, losses=watched.losses))

        def run(key: int) -> None:
            self._planner.allocate_scores()
            allocated[0](key)

        self._planner.claim(Claim(list_joint_sizes(joint), allocate))
        return run

    def expect_auc(self) -> None:
        self._planner.claim(Claim((), lambda: None, room_bytes=8 * _RANKING_WORDS_PER_ROW * self._bins.n_rows))

    def measure_auc(self, curve: Curve) -> Later[float]:
        self._planner.allocate_scores()
        n_words = _RANKING_WORDS_PER_ROW * self._bins.n_rows
        room = self._planner.score_room.lend(8 * n_words).empty(n_words, np.int64)
        if (curve, room) not in self._rankers:
            self._rankers[curve, room] = self._launcher.join(self._bind_auc(curve, room))
        self._rankers[curve, room]()
        return then(fetch(self._driver, self._totals, 1), lambda total: 1 - int(total[0]) / SHORTFALL_SCALE)

    def _bind_auc(self, curve: Curve, room: DevicePointer) -> list[Launch]:
        bind, n_rows, n_blocks = self._launcher.bind, self._bins.n_rows, self._n_blocks
        keys, spare, weights = (room.advanced(part * n_rows) for part in range(3))
        sort, values, _ = bind_sort(self._launcher, keys, spare, 1, n_rows)
        return [
            partial(self._driver.zero, weights.address, 16 * n_rows),
            partial(self._driver.zero, self._totals.address, 8),
            bind("find_ranked_keys", (self.watched, curve, keys), n_blocks),
            *sort,
            bind("weigh_ranked_runs", (self.watched, curve, values, weights), n_blocks),
            bind("accumulate_ranked_weights", (weights, n_rows), 2, MAX_THREADS, PREFIX_SHARED_BYTES),
            bind("sum_shortfalls", (curve, weights, n_rows, self._totals), n_blocks),
        ]

    def read_scores(self) -> np.ndarray:
        return download(self._driver, self.watched.scores, (self.watched.n_outputs, self._bins.n_rows))

    def write_scores(self, scores: np.ndarray) -> None:
        self._driver.upload(self.watched.scores.address, scores)
