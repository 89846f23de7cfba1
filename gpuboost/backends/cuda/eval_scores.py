"""Keeping a table's scores up to date with a fit, and measuring them."""

from functools import cached_property, partial

import numpy as np

from gpuboost.backends.cuda.arguments import MAX_THREADS, PREFIX_SHARED_BYTES
from gpuboost.backends.cuda.joint import CudaPasses
from gpuboost.backends.cuda.routes import RouteAdder, place_columns
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download, fetch, require_memory
from gpuboost.backends.cuda.sorting import bind_sort
from gpuboost.backends.later import Later, then
from gpuboost.backends.layout import count_bytes, describe_watched
from gpuboost.backends.protocol import Bins, Joint, Routing
from gpuboost.collective import RowPartition
from gpuboost.formulas.boosting.metrics import RowLoss, unscale_losses
from gpuboost.formulas.boosting.ranking import SHORTFALL_SCALE, Ranking


class CudaEvalScores:
    def __init__(
        self,
        launcher: Launcher,
        arena: Arena,
        bins: Bins,
        scores: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        parameters: tuple[float, ...],
        row_partition: RowPartition,
    ) -> None:
        self._row_partition = row_partition
        self._launcher = launcher
        self._driver = launcher.driver
        self._arena = arena
        self._bins = bins
        self._finders: dict[RowLoss, Launch] = {}
        self._rankers: dict[Ranking, Launch] = {}
        self._n_blocks = launcher.count_blocks(bins.n_rows)
        require_memory(
            self._driver.free_bytes(),
            "Scoring a table during this fit",
            count_bytes((scores, targets, bins.lists)) + 16 * bins.n_rows,
            bins.n_bytes,
        )
        watched = describe_watched(bins, scores, targets, weights, parameters, row_partition)
        self.watched = arena.upload_fields(watched)._replace(
            columns=place_columns(arena, bins),
            losses=arena.empty(bins.n_rows, np.float64),
        )
        self._totals = arena.empty(2, np.int64)
        self._adder = RouteAdder(launcher, arena, self.watched.columns, self.watched.scores)

    def add_trees(self, routing: Routing) -> None:
        self._adder.add_trees(routing)

    def sum_losses(self, loss: RowLoss) -> Later[float]:
        if loss not in self._finders:
            self._finders[loss] = self._launcher.bind("find_losses", (self.watched, loss, self._totals), self._n_blocks)
        self._driver.zero(self._totals.address, 16)
        self._finders[loss]()
        if self._row_partition.collective is not None:
            own_top_bits = int(download(self._driver, self._totals, 1)[0])
            self._driver.upload(
                self._totals.address, np.array([max(self._row_partition.gather(own_top_bits))], np.int64)
            )
        self._sum_losses()
        return then(fetch(self._driver, self._totals, 2), self._unscale)

    @cached_property
    def _sum_losses(self) -> Launch:
        return self._launcher.bind("sum_losses", (self.watched, self._totals), self._n_blocks)

    def _unscale(self, totals: np.ndarray) -> float:
        top_bits, total = totals.tolist()
        return float(unscale_losses(sum(self._row_partition.gather(total)), top_bits, self.watched.sum_bits))

    def bind_passes(self, joint: Joint) -> CudaPasses:
        return CudaPasses(self._launcher, self._arena, joint, self.watched.scores, losses=self.watched.losses)

    def measure_ranking(self, ranking: Ranking) -> Later[float]:
        if ranking not in self._rankers:
            self._rankers[ranking] = self._launcher.join(self._bind_ranking(ranking))
        self._rankers[ranking]()
        return then(fetch(self._driver, self._totals, 1), lambda total: 1 - int(total[0]) / SHORTFALL_SCALE)

    @cached_property
    def _ranking_room(self) -> DevicePointer:
        """Two buffers to sort in, and a weight for each side and place."""
        require_memory(self._driver.free_bytes(), "Ranking a table's scores", 32 * self._bins.n_rows)
        return self._arena.empty(4 * self._bins.n_rows, np.int64)

    def _bind_ranking(self, ranking: Ranking) -> list[Launch]:
        bind, n_rows, n_blocks = self._launcher.bind, self._bins.n_rows, self._n_blocks
        keys, spare, weights = (self._ranking_room.advanced(part * n_rows) for part in range(3))
        sort, values, _ = bind_sort(self._launcher, keys, spare, 1, n_rows)
        return [
            partial(self._driver.zero, weights.address, 16 * n_rows),
            partial(self._driver.zero, self._totals.address, 8),
            bind("find_ranked_keys", (self.watched, ranking, keys), n_blocks),
            *sort,
            bind("weigh_ranked_runs", (self.watched, ranking, values, weights), n_blocks),
            bind("accumulate_ranked_weights", (weights, n_rows), 2, MAX_THREADS, PREFIX_SHARED_BYTES),
            bind("sum_shortfalls", (ranking, weights, n_rows, self._totals), n_blocks),
        ]

    def read_scores(self) -> np.ndarray:
        return download(self._driver, self.watched.scores, (self.watched.n_outputs, self._bins.n_rows))

    def write_scores(self, scores: np.ndarray) -> None:
        self._driver.upload(self.watched.scores.address, scores)
