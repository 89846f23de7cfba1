"""Cutting a sorted column into bins of about equal weight, and finding a value's bin."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int, Int64s


class SortedColumn(NamedTuple):
    values: Float64s  # ascending, NaN last
    n_values: Int
    has_weights: Int
    weight_through: Int64s  # the running total of integer weights; read only at the last of equal values


class CutTable(NamedTuple):
    """Each feature has the entries `bin_offsets[feature]` onwards, the first being its missing bin's."""

    bin_offsets: Int64s
    upper_edges: Float64s
    top_values: Float64s  # the largest value that the sample had in the bin
    is_exact: Bytes  # every bin holds one value


@formula
def count_below(ascending: Float64s, count: int, value: float) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@formula
def count_up_to(ascending: Float64s, count: int, value: float) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low


@formula
def _weight_before(column: SortedColumn, position: int) -> int:
    if column.has_weights == 0 or position == 0:
        return position
    return column.weight_through[position - 1]


@formula
def _run_reaching(column: SortedColumn, n_present: int, weight: int, n_parts: int) -> tuple[int, int]:
    """The first run of equal values at whose end the running weight is at least weight / n_parts."""
    low = 0
    high = n_present - 1
    while low < high:
        middle = (low + high) >> 1
        if _weight_before(column, middle + 1) * n_parts < weight:
            low = middle + 1
        else:
            high = middle
    value = column.values[low]
    return count_below(column.values, n_present, value), count_up_to(column.values, n_present, value)


@formula
def _has_few_values(column: SortedColumn, n_present: int, max_bins: int) -> bool:
    position = 0
    for _ in range(max_bins):
        if position < n_present:
            position = count_up_to(column.values, n_present, column.values[position])
    return position == n_present


@formula
def _find_heavy_runs(column: SortedColumn, n_present: int, max_bins: int) -> tuple[int, int]:
    """How many values outweigh an even share on their own, and their weight together."""
    total = _weight_before(column, n_present)
    n_heavy, heavy_weight, last_stop = 0, 0, 0
    for part in range(1, max_bins + 1):
        start, stop = _run_reaching(column, n_present, total * part, max_bins)
        weight = _weight_before(column, stop) - _weight_before(column, start)
        if stop > last_stop and weight * max_bins > total:
            n_heavy = n_heavy + 1
            heavy_weight = heavy_weight + weight
            last_stop = stop
    return n_heavy, heavy_weight


@formula
def midway(low: float, high: float) -> float:
    """A threshold that `low` is at or under and `high` over, also next to infinity or between adjacent floats."""
    middle = low * 0.5 + high * 0.5
    return middle if low <= middle < high else low


@formula
def choose_cuts(column: SortedColumn, max_bins: int, upper_edges: Float64s, top_values: Float64s) -> tuple[int, bool]:
    """Write each bin's edge and top value. Returns the number of bins, and whether each holds one value.

    A heavy value, such as the zeros of a sparse column, gets a bin to itself, and the rest share the others evenly.
    """
    n_present = count_up_to(column.values, column.n_values, np.inf)
    is_exact = _has_few_values(column, n_present, max_bins)
    total = _weight_before(column, n_present)
    n_heavy, heavy_weight = (0, 0) if is_exact else _find_heavy_runs(column, n_present, max_bins)
    n_bins, position = 0, 0
    while position < n_present:
        stop = count_up_to(column.values, n_present, column.values[position])
        done = _weight_before(column, position)
        first_weight = _weight_before(column, stop) - done
        if n_bins == max_bins - 1:
            stop = n_present
        elif is_exact or first_weight * max_bins > total:
            n_heavy, heavy_weight = n_heavy - 1, heavy_weight - first_weight
        else:
            n_light_bins = max(max_bins - n_bins - n_heavy, 1)
            goal = done * n_light_bins + (total - done - heavy_weight)
            run_start, run_stop = _run_reaching(column, n_present, goal, n_light_bins)
            is_heavy = (_weight_before(column, run_stop) - _weight_before(column, run_start)) * max_bins > total
            stop = max(stop, run_start if is_heavy else run_stop)
        top = column.values[stop - 1] + 0.0  # -0.0 and 0.0 sort in either order; the sum is always 0.0
        top_values[n_bins] = top
        upper_edges[n_bins] = midway(top, column.values[stop] + 0.0) if stop < n_present else np.inf
        n_bins = n_bins + 1
        position = stop
    return n_bins, is_exact
