"""Keeping a table's scores up to date with a fit, and measuring them."""

from functools import partial

import numpy as np

from gpuboost.backends.cpu.auc import measure_auc
from gpuboost.backends.cpu.joint import CpuPasses
from gpuboost.backends.cpu.routes import add_routes
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.backends.later import Later, at_once
from gpuboost.backends.protocol import Joint, Routing
from gpuboost.collective import RowPartition
from gpuboost.formulas.boosting.auc import Curve
from gpuboost.formulas.boosting.losses import logistic_loss
from gpuboost.formulas.boosting.metrics import LOG_LOSS, RowLoss, Watched, loss_scale, row_loss, unscale_losses
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.floats import bits_of, round_to_int


class CpuEvalScores:
    def __init__(self, map_ranges: MapRanges, watched: Watched, row_partition: RowPartition) -> None:
        self._row_partition = row_partition
        self._n_rows = watched.columns.n_rows
        self._map_ranges = map_ranges
        self._watched = watched._replace(scores=watched.scores.copy(), losses=np.empty(self._n_rows))
        self._struct = Struct(self._watched)
        self._packed_columns = Struct(watched.columns)

    def add_trees(self, routing: Routing) -> None:
        add_routes(self._map_ranges, self._packed_columns, self._watched.scores, routing)

    def sum_losses(self, loss: RowLoss) -> Later[float]:
        find = partial(_find_losses, self._struct.address, *loss)
        top_bits = max(self._map_ranges(find, self._n_rows, self._watched.n_outputs))
        top_bits = max(self._row_partition.gather(top_bits))
        total = sum(self._row_partition.gather(_sum_losses(self._struct.address, top_bits)))
        return at_once(float(unscale_losses(total, top_bits, self._watched.sum_bits)))

    def bind_passes(self, joint: Joint) -> CpuPasses:
        return CpuPasses(self._map_ranges, joint, self._watched.scores, 0, self._watched.losses)

    def expect_auc(self) -> None:
        """Do nothing, as the host's memory is not planned."""

    def measure_auc(self, curve: Curve) -> Later[float]:
        return at_once(measure_auc(self._map_ranges, self._watched, self._struct.address, curve, self._row_partition))

    def write_scores(self, scores: np.ndarray) -> None:
        self._watched.scores[:] = scores

    def read_scores(self) -> np.ndarray:
        return self._watched.scores.copy()


@entry_point
def _find_losses(
    address: int, code: int, link: int, factor: float, loss_code: int, output: int, start: int, stop: int
) -> int:
    """Write the weighted losses of a range of rows, and return the float64 bits of the largest."""
    watched = struct_at(address, Watched)
    loss = RowLoss(code, link, factor, loss_code, output)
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
    return top_bits


@entry_point
def _sum_losses(address: int, top_bits: int) -> int:
    """Return the sum of the losses in fixed point."""
    watched = struct_at(address, Watched)
    losses = watched.losses
    scale = loss_scale(top_bits, watched.sum_bits)
    total = 0
    for row in range(watched.columns.n_rows):
        total += round_to_int(losses[row] * scale)
    return total
