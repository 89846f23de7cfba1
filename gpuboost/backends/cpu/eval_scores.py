"""Keeping a table's scores up to date with a fit, and measuring them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cpu.auc import measure_auc
from gpuboost.backends.cpu.joint import CpuPasses
from gpuboost.backends.cpu.routes import add_routes
from gpuboost.backends.cpu.runtime.commands import Owner, run_now
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.backends.later import Later, at_once
from gpuboost.backends.protocol import Joint, Routing
from gpuboost.collective import RowPartition
from gpuboost.formulas.boosting.auc import Curve
from gpuboost.formulas.boosting.losses import logistic_loss
from gpuboost.formulas.boosting.metrics import LOG_LOSS, RowLoss, Watched, loss_scale, row_loss, unscale_losses
from gpuboost.formulas.runtime.compiling import c_function, entry_point, inlined
from gpuboost.formulas.runtime.floats import bits_of, from_bits, round_to_int
from gpuboost.formulas.runtime.pointers import Int64s, int64


class CpuEvalScores:
    def __init__(self, map_ranges: MapRanges, watched: Watched, row_partition: RowPartition) -> None:
        self._row_partition = row_partition
        self.n_rows = watched.columns.n_rows
        self._map_on_threads = map_ranges
        self._leader: Owner | None = None
        self._watched = watched._replace(scores=watched.scores.copy(), losses=np.empty(self.n_rows))
        self._struct = Struct(self._watched)
        self._packed_columns = Struct(watched.columns)

    def follow(self, leader: Owner) -> int:
        """Share a fit's queue from now on. Return the address of the Watched, for that fit's commands to update."""
        self._leader = leader
        leader.kept.append(self._struct)
        return self._struct.address

    def _finish(self) -> None:
        if self._leader is not None:
            self._leader.finish()

    def _map_ranges(self, task: Callable[[int, int], Any], n_items: int, item_cells: int) -> list[Any]:
        self._finish()
        return self._map_on_threads(task, n_items, item_cells)

    def add_trees(self, routing: Routing) -> None:
        add_routes(self._map_ranges, self._packed_columns, self._watched.scores, routing)

    def sum_losses(self, loss: RowLoss) -> Later[float]:
        arguments = (
            self._struct.address,
            loss.code,
            loss.link,
            int(bits_of(loss.residual_factor)),
            loss.loss_code,
            loss.only_output,
        )
        if self._leader is not None:
            results = self._leader.queue(_find_losses, *arguments, 0, self.n_rows, 0, 0)

            def receive() -> float:
                total, top_bits = results(2)
                return float(unscale_losses(total, top_bits, self._watched.sum_bits))

            return receive

        def find(start: int, stop: int) -> int:
            return int(run_now(_find_losses, *arguments, start, stop, 0, 0)[-1])

        top_bits = max(self._map_ranges(find, self.n_rows, self._watched.n_outputs))
        top_bits = max(self._row_partition.gather(top_bits))
        total = sum(self._row_partition.gather(_sum_losses(self._struct.address, top_bits)))
        return at_once(float(unscale_losses(total, top_bits, self._watched.sum_bits)))

    def bind_passes(self, joint: Joint) -> CpuPasses:
        return CpuPasses(self._map_ranges, joint, self._watched.scores, 0, self._watched.losses)

    def expect_auc(self) -> None:
        """Do nothing, as the host's memory is not planned."""

    def measure_auc(self, curve: Curve) -> Later[float]:
        self._finish()
        return at_once(measure_auc(self._map_ranges, self._watched, self._struct.address, curve, self._row_partition))

    def write_scores(self, scores: np.ndarray) -> None:
        self._finish()
        self._watched.scores[:] = scores

    def read_scores(self) -> np.ndarray:
        self._finish()
        return self._watched.scores.copy()


@c_function
def _find_losses(arguments: Int64s) -> None:
    """Take the address of a Watched, the fields of a RowLoss and a range of rows, and write those rows' losses.

    Give the sum of the weighted losses in the fixed point that the largest sets, and the float64 bits of that one.
    """
    watched, start, stop = struct_at(arguments[0], Watched), arguments[6], arguments[7]
    loss = RowLoss(arguments[1], arguments[2], from_bits(arguments[3]), arguments[4], arguments[5])
    losses, scores, targets, weights = watched.losses, watched.scores, watched.targets, watched.weights
    if loss.code == LOG_LOSS and watched.n_outputs == 1:  # the commonest metric has a loop that vectorises
        for row in range(start, stop):
            losses[row] = logistic_loss(scores[row], targets[row]).value
    else:
        for row in range(start, stop):
            losses[row] = row_loss(watched, loss, row)
    if watched.has_weights:
        for row in range(start, stop):
            losses[row] = losses[row] * weights[row] if weights[row] > 0.0 else 0.0
    top_bits = 0
    for row in range(start, stop):
        top_bits = max(top_bits, bits_of(abs(losses[row])))
    arguments[8], arguments[9] = _sum_range(watched, top_bits, start, stop), top_bits


@inlined
def _sum_range(watched: Watched, top_bits: int, start: int, stop: int) -> int:
    losses, scale = watched.losses, loss_scale(top_bits, watched.sum_bits)
    total = 0
    for row in range(start, stop):
        total += round_to_int(losses[row] * scale)
    return total


@entry_point
def _sum_losses(address: int, top_bits: int) -> int:
    """Return the sum of all losses, in the fixed point that the largest loss of any range or process sets."""
    watched = struct_at(address, Watched)
    return _sum_range(watched, top_bits, int64(0), watched.columns.n_rows)
