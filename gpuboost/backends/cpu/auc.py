"""AUC and average precision on the CPU. Positive and negative rows are sorted apart, so the sort moves no labels."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.collective import Collective, RowPartition
from gpuboost.formulas.boosting.auc import SHORTFALL_SCALE, Curve, Weights, ranked_value, ranked_weight, run_shortfall
from gpuboost.formulas.boosting.metrics import Watched
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array, int64

_SAMPLES_PER_RANGE = 64


class _Side(NamedTuple):
    """The sorted values of either the positive rows or the negative rows."""

    values: Float64Array  # ascending
    below: Int64Array  # the weight before each value, and finally the total weight


def measure_auc(
    map_ranges: MapRanges, watched: Watched, address: int, curve: Curve, row_partition: RowPartition
) -> float:
    n_rows = watched.columns.n_rows
    weights = np.empty(n_rows if watched.has_weights else 0, np.int64)
    map_ranges(partial(_find_values, address, curve.label, weights), n_rows, watched.n_outputs)
    is_positive = watched.targets == curve.label

    def sort_side(is_member: np.ndarray) -> _Side:
        values = np.compress(is_member, watched.losses)
        if not watched.has_weights:
            values.sort()
            return _Side(values, np.arange(len(values) + 1))
        order = values.argsort()
        return _Side(values[order], np.append(0, np.cumsum(np.compress(is_member, weights)[order])))

    sides = [sort_side(is_positive), sort_side(~is_positive)]
    totals = row_partition.add_up(np.array([side.below[-1] for side in sides])).tolist()
    if row_partition.collective is not None:
        sides = _deal_by_value(sides, row_partition.collective)
    shortfall = _sum_shortfalls(curve.code, sides[0], sides[1], Weights(*totals))
    return 1 - sum(row_partition.gather(shortfall)) / SHORTFALL_SCALE


def _deal_by_value(sides: list[_Side], collective: Collective) -> list[_Side]:
    """Give each process all rows in a range of values, with about as many in each range."""
    n_rows = sum(collective.gather(sum(len(side.values) for side in sides)))
    step = n_rows // (_SAMPLES_PER_RANGE * collective.size) + 1
    sample = np.sort(np.concatenate(collective.gather(np.concatenate([side.values[::step] for side in sides]))))
    bounds = sample[np.arange(1, collective.size) * len(sample) // collective.size]
    dealt = []
    for values, below in sides:
        firsts = np.flatnonzero(np.diff(values, prepend=-np.inf))  # rows with equal values are sent as one
        distinct, below = values[firsts], np.append(below[firsts], below[-1])
        cuts = np.concatenate([[0], np.searchsorted(distinct, bounds), [len(distinct)]])
        pieces = collective.deal([(distinct[start:stop], below[start : stop + 1]) for start, stop in pairwise(cuts)])
        values = np.concatenate([own for own, _ in pieces])
        order = values.argsort(kind="stable")
        weights = np.concatenate([np.diff(own) for _, own in pieces])[order]
        dealt.append(_Side(values[order], np.cumsum(np.append(sum(own[0] for _, own in pieces), weights))))
    return dealt


@entry_point
def _find_values(address: int, label: int, weights: Int64Array, start: int, stop: int) -> None:
    """Write the rows' ranked values into `watched.losses`, and their integer weights into `weights`."""
    watched = struct_at(address, Watched)
    for row in range(start, stop):
        watched.losses[row] = ranked_value(watched, label, row)
    for row in range(start, stop if watched.has_weights else start):
        weights[row] = ranked_weight(watched, row)


@entry_point
def _sum_shortfalls(code: int, positive_side: _Side, negative_side: _Side, total: Weights) -> int:
    positives, positive_below = positive_side
    negatives, negative_below = negative_side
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
