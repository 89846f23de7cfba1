"""Cutting a sorted column into bins of about equal weight, and finding a value's bin."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int64s, int64

_MOST_FAR_VALUES = 4  # how many outlying values at each end of a column may get bins of their own
_LEAST_BINS_FOR_FAR_VALUES = 32
_LEAST_COMPARED_VALUES = 10
_FAR = 10.0  # a value is far out if the gap before it is this many times the width of the next bin


class SortedColumn(NamedTuple):
    values: Float64s  # ascending, NaN last
    n_values: int
    has_weights: int
    weight_through: Int64s  # the running total of integer weights; read only at the last of equal values


class CutTable(NamedTuple):
    """The bins of all features. A feature's entries start at `bin_offsets[feature]`, with that of its missing bin."""

    bin_offsets: Int64s
    upper_edges: Float64s
    top_values: Float64s  # the largest value that the sample had in the bin
    is_exact: Bytes  # [feature]: whether each of its bins holds only one value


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
    """Return the start and stop of the first run of equal values that takes the running weight to weight / n_parts."""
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
    """Return how many values each weigh more than an average bin, and their total weight."""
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
    """Return the position just past the next run of equal values, going up or down."""
    if goes_down:
        return count_below(column.values, n_present, column.values[position - 1])
    return count_up_to(column.values, n_present, column.values[position])


@formula
def _find_far_values(column: SortedColumn, n_present: int, max_bins: int, is_top: bool) -> tuple[int, int]:
    """Look at one end of the column for values beyond a gap much wider than the next bin, such as -99999 among ages.

    Return the gap's position, and how many of the values beyond it are too light to get a bin by their weight.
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
        # Measure the next bin of average weight. It must span several values, as a few may lie close by chance.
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
    """Return a threshold t with low <= t < high. It is the midpoint, unless infinity or rounding rules that out."""
    middle = low * 0.5 + high * 0.5
    return middle if low <= middle < high else low


@formula
def choose_cuts(column: SortedColumn, max_bins: int, upper_edges: Float64s, top_values: Float64s) -> tuple[int, bool]:
    """Write each bin's edge and top value. Return the number of bins, and whether each holds only one value.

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
        top = column.values[stop - 1] + 0.0  # -0.0 and 0.0 sort in either order, and adding 0.0 makes both 0.0
        top_values[n_bins] = top
        upper_edges[n_bins] = midway(top, column.values[stop] + 0.0) if stop < n_present else np.inf
        n_bins = n_bins + 1
        position = stop
    return n_bins, is_exact
