"""AUC and average precision of a table's scores. A thread takes a row, or a place among the sorted values."""

from gpuboost.formulas.boosting.auc import Curve, Weights, ranked_value, ranked_weight, run_shortfall
from gpuboost.formulas.boosting.metrics import Watched
from gpuboost.formulas.boosting.residuals import sorting_key
from gpuboost.formulas.cuts import count_below
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, advance, atomic_add, int64
from kernels.threads import accumulate, block_in_grid, lane_in_warp, next_in_grid, thread_in_grid, warp_sum
from kernels.toolchain import kernel


@kernel()
def find_ranked_keys(watched: Watched, curve: Curve, keys: Int64s) -> None:
    """Write each row's sorting key, and keep its ranked value in `watched.losses`."""
    row = thread_in_grid()
    while row < watched.columns.n_rows:
        value = watched.losses[row] = ranked_value(watched, curve.label, row)
        keys[row] = sorting_key(value)
        row = next_in_grid(row)


@kernel()
def weigh_ranked_runs(watched: Watched, curve: Curve, sorted_values: Float64s, weights: Int64s) -> None:
    """Add each row's weight at the first sorted place of its value. `weights` is [positive, negative][place]."""
    n_rows = watched.columns.n_rows
    row = thread_in_grid()
    while row < n_rows:
        place = count_below(sorted_values, n_rows - 1, watched.losses[row])  # stays in range even for a NaN
        side = 0 if watched.targets[row] == curve.label else 1
        atomic_add(weights, side * n_rows + place, ranked_weight(watched, row))
        row = next_in_grid(row)


@kernel(max_threads=1024)
def accumulate_ranked_weights(weights: Int64s, n_rows: int) -> None:
    """Replace the weights by their running totals. One block takes the positive rows, and another the negative."""
    accumulate(advance(weights, block_in_grid() * n_rows), n_rows)


@kernel()
def sum_shortfalls(curve: Curve, weights: Int64s, n_rows: int, result: Int64s) -> None:
    positive, negative = weights, advance(weights, n_rows)
    total = Weights(positive[n_rows - 1], negative[n_rows - 1])
    shortfall = 0
    place = thread_in_grid()
    while place < n_rows:
        below = Weights(positive[place - 1], negative[place - 1]) if place else Weights(int64(0), int64(0))
        run = Weights(positive[place] - below.positive, negative[place] - below.negative)
        shortfall += run_shortfall(curve.code, run, below, total)
        place = next_in_grid(place)
    shortfall = warp_sum(shortfall)
    if lane_in_warp() == 0:
        atomic_add(result, 0, shortfall)
