"""Harrell's concordance: of the pairs whose order of events is known, the fraction that the risks put in that order."""

import numpy as np

from gpuboost.backends.later import at_once
from gpuboost.data.labels import Labels
from gpuboost.data.lifetimes import get_entries, order_by_entry
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array
from gpuboost.objectives.metrics import Measure, Metric, ScoredTable


class Concordance(Metric):
    """Harrell's concordance, measured on the host. A table with no pair in a known order always scores 0.5."""

    def prepare(self, table: ScoredTable) -> Measure:
        def measure() -> float:
            concordance = find_concordance(table.labels, table.scores.read_scores()[0])
            return 0.5 if concordance is None else concordance

        return lambda: at_once(measure())


def find_concordance(labels: Labels, risks: np.ndarray) -> float | None:
    """Return the concordance of these risks, or None if no pair of rows has a known order.

    Equal risks count half, and a pair weighs the product of its rows' weights. A row is known to fail after another if
    its lower bound is above the other's upper bound, or equal to it while its own time is not exact. With delayed
    entry, a pair counts only if the later row had entered before that upper bound.
    """
    lowers, uppers = labels.values.T[:2]
    is_exact = lowers == uppers
    later_rows = np.lexsort((is_exact, -lowers))
    falling = -lowers[later_rows]
    # The rows that are known to fail after a row are the first `n_later[row]` of `later_rows`.
    n_above, n_through = (np.searchsorted(falling, -uppers, side) for side in ("left", "right"))
    n_inexact = np.append(0, np.cumsum(~is_exact[later_rows]))
    n_later = n_above + n_inexact[n_through] - n_inexact[n_above]
    ranks = np.unique_inverse(risks).inverse_indices + 1

    def sum_pairs(rows: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
        tree = np.zeros(ranks.max() + 1)
        return _sum_pairs(np.argsort(counts, kind="stable"), rows, counts, ranks, labels.small_weights, tree)

    right, total = sum_pairs(later_rows, n_later)
    if (entries := get_entries(labels)) is not None:  # the rows that had not yet entered are among the later ones
        waiting_rows, n_waiting = order_by_entry(entries, uppers)
        if np.array_equal(n_waiting, n_later):
            return None
        waiting_right, waiting_total = sum_pairs(waiting_rows, n_waiting)
        right, total = right - waiting_right, total - waiting_total
    return right / total if total else None


@inlined
def _sum_through(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank &= rank - 1
    return total


@entry_point
def _sum_pairs(
    earlier_rows: Int64Array,
    later_rows: Int64Array,
    n_later: Int64Array,
    ranks: Int64Array,
    weights: Float64Array,
    tree: Float64Array,
) -> tuple[float, float]:
    """Return the weight of the pairs in the right order, and of all pairs.

    `tree` is a Fenwick tree that holds the weights of the later rows, by the rank of their risk.
    """
    right = total = later_weight = 0.0
    n_added = 0
    for row in earlier_rows:
        while n_added < n_later[row]:
            rank, weight = ranks[later_rows[n_added]], weights[later_rows[n_added]]
            n_added, later_weight = n_added + 1, later_weight + weight
            while rank < len(tree):
                tree[rank] += weight
                rank += rank & -rank
        right += weights[row] * 0.5 * (_sum_through(tree, ranks[row] - 1) + _sum_through(tree, ranks[row]))
        total += weights[row] * later_weight
    return right, total
