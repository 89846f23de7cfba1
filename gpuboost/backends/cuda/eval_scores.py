"""Keeping a table's scores up to date with a fit, and summing a loss over it."""

import numpy as np

from gpuboost.backends.cuda.routes import RouteAdder, place_columns
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, download, require_memory
from gpuboost.backends.layout import count_bytes, describe_watched
from gpuboost.backends.protocol import Bins, Routing
from gpuboost.collective import RowPartition
from gpuboost.formulas.boosting.metrics import RowLoss, unscale_losses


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
        self._bins = bins
        self._n_blocks = launcher.count_blocks(bins.n_rows)
        require_memory(
            self._driver.free_bytes(),
            "Scoring a table during this fit",
            count_bytes((scores, targets, bins.lists)) + 16 * bins.n_rows,
            bins.n_bytes,
        )
        watched = describe_watched(bins, scores, targets, weights, parameters, row_partition)
        self._watched = arena.upload_fields(watched)._replace(
            columns=place_columns(arena, bins),
            losses=arena.empty(bins.n_rows, np.float64),
        )
        self._totals = arena.empty(2, np.int64)
        self._adder = RouteAdder(launcher, arena, self._watched.columns, self._watched.scores)

    def add_trees(self, routing: Routing) -> None:
        self._adder.add_trees(routing)

    def sum_losses(self, loss: RowLoss) -> float:
        self._driver.zero(self._totals.address, 16)
        self._launcher.launch("find_losses", (self._watched, loss, self._totals), self._n_blocks)
        if self._row_partition.collective is not None:
            own_top_bits = int(download(self._driver, self._totals, 1)[0])
            self._driver.upload(
                self._totals.address, np.array([max(self._row_partition.gather(own_top_bits))], np.int64)
            )
        self._launcher.launch("sum_losses", (self._watched, self._totals), self._n_blocks)
        top_bits, total = download(self._driver, self._totals, 2).tolist()
        return float(unscale_losses(sum(self._row_partition.gather(total)), top_bits, self._watched.sum_bits))

    def read_scores(self) -> np.ndarray:
        return download(self._driver, self._watched.scores, (self._watched.n_outputs, self._bins.n_rows))
