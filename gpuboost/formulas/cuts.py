"""Cutting a sorted column into bins of about equal weight, and finding a value's bin."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int64s, int64

_MOST_FAR_VALUES = 4  # at each end
_LEAST_BINS_FOR_FAR_VALUES = 32
_LEAST_COMPARED_VALUES = 10
_FAR = 10.0  # times the width of a bin


class SortedColumn(NamedTuple):
    values: Float64s  # ascending, NaN last
    n_values: int
    has_weights: int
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
def _pass_value(column: SortedColumn, n_present: int, position: int, goes_down: bool) -> int:
    """The position beyond the next run of equal values."""
    if goes_down:
        return count_below(column.values, n_present, column.values[position - 1])
    return count_up_to(column.values, n_present, column.values[position])


@formula
def _find_far_values(column: SortedColumn, n_present: int, max_bins: int, is_top: bool) -> tuple[int, int]:
    """At one end, the values beyond a gap that dwarfs the next bin, such as a code of -99999 among ages.

    Returns the position at which the gap divides the column, and how many of them are too light for a bin.
    """
    values = column.values
    total = _weight_before(column, n_present)
    position = n_present if is_top else int64(0)
    gap_position, n_light, n_light_beyond = position, 0, 0
    for _ in range(_MOST_FAR_VALUES if max_bins >= _LEAST_BINS_FOR_FAR_VALUES else 0):
        outer = values[position - 1 if is_top else position]
        before = _weight_before(column, position)
        position = _pass_value(column, n_present, position, is_top)
        through = _weight_before(column, position)
        n_light += abs(through - before) * max_bins <= total
        inner = values[position - 1 if is_top else position]
        # The next bin would take its share of the weight. A few values alone may lie close by chance.
        start, stop = _run_reaching(column, n_present, through * max_bins + (-total if is_top else total), max_bins)
        reach = position
        for _step in range(_LEAST_COMPARED_VALUES):
            reach = _pass_value(column, n_present, reach, is_top)
        width = inner - values[min(start, reach)] if is_top else values[max(stop, reach) - 1] - inner
        if abs(inner - outer) > _FAR * width:
            gap_position, n_light_beyond = position, n_light
    return gap_position, n_light_beyond


@formula
def midway(low: float, high: float) -> float:
    """A threshold that `low` is at or under and `high` over, also next to infinity or between adjacent floats."""
    middle = low * 0.5 + high * 0.5
    return middle if low <= middle < high else low


@formula
def choose_cuts(column: SortedColumn, max_bins: int, upper_edges: Float64s, top_values: Float64s) -> tuple[int, bool]:
    """Write each bin's edge and top value. Returns the number of bins, and whether each holds one value.

    A heavy value, such as the zeros of a sparse column, gets a bin to itself, and so does one far from all others.
    The rest share the remaining bins evenly.
    """
    n_present = count_up_to(column.values, column.n_values, np.inf)
    is_exact = _has_few_values(column, n_present, max_bins)
    total = _weight_before(column, n_present)
    n_heavy, heavy_weight = (0, 0) if is_exact else _find_heavy_runs(column, n_present, max_bins)
    low_stop, _ = (0, 0) if is_exact else _find_far_values(column, n_present, max_bins, False)
    high_start, n_high = (n_present, 0) if is_exact else _find_far_values(column, n_present, max_bins, True)
    n_bins, position = 0, 0
    while position < n_present:
        stop = count_up_to(column.values, n_present, column.values[position])
        done = _weight_before(column, position)
        first_weight = _weight_before(column, stop) - done
        if n_bins == max_bins - 1:
            stop = n_present
        elif n_bins == max_bins - 1 - n_high and position < high_start:
            stop = high_start
        elif is_exact or first_weight * max_bins > total:
            n_heavy, heavy_weight = n_heavy - 1, heavy_weight - first_weight
        elif low_stop <= position < high_start:
            n_light_bins = max(max_bins - n_bins - n_heavy - n_high, 1)
            goal = done * n_light_bins + (total - done - heavy_weight)
            run_start, run_stop = _run_reaching(column, n_present, goal, n_light_bins)
            is_heavy = (_weight_before(column, run_stop) - _weight_before(column, run_start)) * max_bins > total
            stop = min(max(stop, run_start if is_heavy else run_stop), high_start)
        top = column.values[stop - 1] + 0.0  # -0.0 and 0.0 sort in either order; the sum is always 0.0
        top_values[n_bins] = top
        upper_edges[n_bins] = midway(top, column.values[stop] + 0.0) if stop < n_present else np.inf
        n_bins = n_bins + 1
        position = stop
    return n_bins, is_exact
