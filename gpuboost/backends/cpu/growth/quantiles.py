"""Weighted quantiles by quickselect, for each leaf's residuals or for any other values."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth.steps import Fit
from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, stack_array
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.formulas.boosting.residuals import needed_weight, weigh_residual
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Sizes, Workspace
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Float64Array, Float64s, Int32s, Int64Array, Int64s, advance, at, int64
from gpuboost.formulas.runtime.randomness import scramble

_BLOCK = 512


def find_quantile(values: np.ndarray, weights: np.ndarray, fraction: float) -> float:
    """Return the least value with that fraction of the integer weights at or below it. Both arrays are overwritten."""
    found = np.zeros(1)
    select_quantiles(values, weights, np.array([0, len(values)]), np.array([fraction]), found, 0, 1)
    return float(found[0])


class QuantileRoom(NamedTuple):
    residuals: Float64s  # [row]: one tree's residuals, leaf by leaf
    weights: Int64s  # [row]
    cursors: Int64s  # [node][component]


def make_quantile_room(sizes: Sizes, max_nodes: int) -> QuantileRoom:
    cursors = np.empty(max_nodes * sizes.leaf_width, np.int64)
    return QuantileRoom(np.empty(sizes.n_rows), np.empty(sizes.n_rows, np.int64), cursors)


@entry_point
def count_leaf_rows(
    fit_address: int, tree: int, component: int, leaf_of_node: Int32s, counts: Int64s, start: int, stop: int
) -> None:
    _count_leaf_rows(struct_at(fit_address, Fit).work, tree, component, leaf_of_node, counts, start, stop)


@entry_point
def list_residuals(
    fit_address: int, tree: int, component: int, leaf_of_node: Int32s, room: QuantileRoom, start: int, stop: int
) -> None:
    _list_residuals(struct_at(fit_address, Fit).work, tree, component, leaf_of_node, room, start, stop)


@inlined
def _count_leaf_rows(
    work: Workspace, tree: int, component: int, leaf_of_node: Int32s, counts: Int64s, start: int, stop: int
) -> None:
    width = work.sizes.leaf_width
    nodes = advance(work.leaf_of_row, tree * work.sizes.n_rows)
    for row in range(start, stop):
        if nodes[row] != NONE:
            counts[leaf_of_node[nodes[row]] * width + component] += 1


@inlined
def _list_residuals(
    work: Workspace, tree: int, component: int, leaf_of_node: Int32s, room: QuantileRoom, start: int, stop: int
) -> None:
    """Write each drawn row's residual and weight at its leaf's cursor, and advance that cursor."""
    residuals, weights, cursors = room.residuals, room.weights, room.cursors
    width = work.sizes.leaf_width
    nodes = advance(work.leaf_of_row, tree * work.sizes.n_rows)
    block_residuals, block_weights = stack_array(_BLOCK, np.float64), stack_array(_BLOCK, np.int64)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        for index in range(count):  # separate from the scatter below, so that it vectorises
            block_residuals[index], block_weights[index] = weigh_residual(work, tree, component, first + index)
        for index in range(count):
            if nodes[first + index] != NONE:
                leaf = leaf_of_node[nodes[first + index]] * width + component
                place = cursors[leaf]
                residuals[place], weights[place] = block_residuals[index], block_weights[index]
                cursors[leaf] = place + 1


@inlined
def _choose_pivot(values: Float64s, count: int, needed: int, total: int) -> float:
    """Draw three values, and return the one likely to be nearest the quantile. Drawing keeps any order of rows fast."""
    first = values[(scramble(count) * count) >> 32]
    second = values[(scramble(count + 1) * count) >> 32]
    third = values[(scramble(count + 2) * count) >> 32]
    if needed < total >> 2:
        return min(first, second, third)
    if total - needed < total >> 2:
        return max(first, second, third)
    return max(min(first, second), min(max(first, second), third))


@inlined
def _select(values: Float64s, weights: Int64s, count: int, needed: int, total: int) -> float:
    """Return the least value with `needed` weight at or below it. The loops over the values have no branches."""
    while count > 1:
        pivot = _choose_pivot(values, count, needed, total)
        below = through = 0
        for index in range(count):
            below += weights[index] if values[index] < pivot else 0
            through += 0 if values[index] > pivot else weights[index]
        if below < needed <= through:
            return pivot
        sign = 1.0 if needed <= below else -1.0
        needed, total = (needed, below) if needed <= below else (needed - through, total - through)
        n_kept = 0
        for index in range(count):
            value = values[index]
            values[n_kept], weights[n_kept] = value, weights[index]
            n_kept += sign * value < sign * pivot
        count = n_kept
    return values[0]


@entry_point
def select_quantiles(
    values: Float64Array,
    weights: Int64Array,
    starts: Int64Array,
    fractions: Float64Array,
    found: Float64Array,
    first_segment: int,
    stop_segment: int,
) -> None:
    """Write the quantile of each segment of the values into `found`. A segment with no weight is skipped."""
    for segment in range(first_segment, stop_segment):
        start, count = starts[segment], starts[segment + 1] - starts[segment]
        own_values, own_weights = advance(pointer_to(values), start), advance(pointer_to(weights), start)
        found[segment] = _select_quantile(own_values, own_weights, count, fractions[segment], found[segment])


@inlined
def _select_quantile(values: Float64s, weights: Int64s, count: int, fraction: float, otherwise: float) -> float:
    total = 0
    for index in range(count):
        total += weights[index]
    return _select(values, weights, count, needed_weight(fraction, total), total) + 0.0 if total else otherwise


@inlined
def find_leaf_quantiles(work: Workspace, leaf_of_node: Int32s, room: QuantileRoom, found: Float64s) -> None:
    """Write the quantile of each leaf of the last batch, as [node][component]. A node with no rows gets 0."""
    progress, width, n_rows = at(work.progress, 0), work.sizes.leaf_width, work.sizes.n_rows
    n_places = progress.n_nodes * width
    for place in range(n_places):
        found[place] = 0.0
    for tree in range(progress.n_trees):
        for component in range(width):
            for place in range(component, n_places, width):
                room.cursors[place] = 0
            _count_leaf_rows(work, tree, component, leaf_of_node, room.cursors, int64(0), n_rows)
            start = 0
            for place in range(component, n_places, width):
                room.cursors[place], start = start, start + room.cursors[place]
            _list_residuals(work, tree, component, leaf_of_node, room, int64(0), n_rows)
            start, fraction = 0, work.loss.parameters[progress.first_output + tree + component]
            for place in range(component, n_places, width):  # each cursor is now at the end of its leaf
                residuals, weights = advance(room.residuals, start), advance(room.weights, start)
                found[place] = _select_quantile(residuals, weights, room.cursors[place] - start, fraction, found[place])
                start = room.cursors[place]
