"""AUC and average precision of a table's scores. Each side is sorted apart, so that no label has to follow its row."""

from functools import partial

import numpy as np

from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.formulas.boosting.metrics import Watched
from gpuboost.formulas.boosting.ranking import (
    SHORTFALL_SCALE,
    Ranking,
    Weights,
    ranked_value,
    ranked_weight,
    run_shortfall,
)
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array, int64


def measure_ranking(map_ranges: MapRanges, watched: Watched, address: int, ranking: Ranking) -> float:
    n_rows = watched.columns.n_rows
    weights = np.empty(n_rows if watched.has_weights else 0, np.int64)
    map_ranges(partial(_find_values, address, ranking.label, weights), n_rows, watched.n_outputs)
    is_positive = watched.targets == ranking.label

    def sort_side(is_member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its values, and the weight below each place."""
        values = np.compress(is_member, watched.losses)
        if not watched.has_weights:
            values.sort()
            return values, np.arange(len(values) + 1)
        order = values.argsort()
        return values[order], np.append(0, np.cumsum(np.compress(is_member, weights)[order]))

    return 1 - _sum_shortfalls(ranking.code, *sort_side(is_positive), *sort_side(~is_positive)) / SHORTFALL_SCALE


@entry_point
def _find_values(address: int, label: int, weights: Int64Array, start: int, stop: int) -> None:
    """Into the room for losses."""
    watched = struct_at(address, Watched)
    for row in range(start, stop):
        watched.losses[row] = ranked_value(watched, label, row)
    for row in range(start, stop if watched.has_weights else start):
        weights[row] = ranked_weight(watched, row)


@entry_point
def _sum_shortfalls(
    code: int, positives: Float64Array, positive_below: Int64Array, negatives: Float64Array, negative_below: Int64Array
) -> int:
    total = Weights(positive_below[len(positives)], negative_below[len(negatives)])
    shortfall = start = negative_start = int64(0)
    while start < len(positives):
        value, stop = positives[start], start + 1
        while stop < len(positives) and positives[stop] == value:
            stop += 1
        while negative_start < len(negatives) and negatives[negative_start] < value:
            negative_start += 1
        negative_stop = negative_start
        while negative_stop < len(negatives) and negatives[negative_stop] == value:
            negative_stop += 1
        below = Weights(positive_below[start], negative_below[negative_start])
        run = Weights(positive_below[stop] - below.positive, negative_below[negative_stop] - below.negative)
        shortfall += run_shortfall(code, run, below, total)
        start, negative_start = stop, negative_stop
    return shortfall
