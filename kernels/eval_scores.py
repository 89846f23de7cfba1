"""Summing a loss over a table. A thread takes a row."""

from gpuboost.formulas.boosting.metrics import RowLoss, Watched, loss_scale, row_loss
from gpuboost.formulas.runtime.floats import bits_of, round_to_int
from gpuboost.formulas.runtime.pointers import Int64s, atomic_add, atomic_max
from kernels.threads import lane_in_warp, next_in_grid, thread_in_grid, warp_max, warp_sum
from kernels.toolchain import kernel

_TOP_BITS, _TOTAL = range(2)


@kernel()
def find_losses(watched: Watched, loss: RowLoss, totals: Int64s) -> None:
    row = thread_in_grid()
    top_bits = 0
    while row < watched.columns.n_rows:
        weight = watched.weights[row] if watched.has_weights else 1.0
        weighted = row_loss(watched, loss, row) * weight if weight > 0.0 else 0.0
        watched.losses[row] = weighted
        top_bits = max(top_bits, bits_of(weighted) & 0x7FFFFFFFFFFFFFFF)
        row = next_in_grid(row)
    top_bits = warp_max(top_bits)
    if lane_in_warp() == 0:
        atomic_max(totals, _TOP_BITS, top_bits)


@kernel()
def sum_losses(watched: Watched, totals: Int64s) -> None:
    row = thread_in_grid()
    scale = loss_scale(totals[_TOP_BITS], watched.sum_bits)
    total = 0
    while row < watched.columns.n_rows:
        total = total + round_to_int(watched.losses[row] * scale)
        row = next_in_grid(row)
    total = warp_sum(total)
    if lane_in_warp() == 0:
        atomic_add(totals, _TOTAL, total)
