"""Exact TreeSHAP by quadrature, for a block of rows that visit every node together.

On the path to a leaf, let z be the fraction of the weight that a column's splits let through, and o be 1 if they let
the row through. With f(t) = z (1 - t) + o t, a column's Shapley value for that leaf is the leaf's value times the
integral from 0 to 1 of (o - z) / f times the product of all columns' f. That is a polynomial, so a few points give it
exactly. The products are carried down the tree and their sums up, and each edge adds what it changes in (o - z) / f.

A pair of columns gets half the same integral with both their (o - z) / f. So each edge adds its change times that of
each edge above it.

A GPU keeps its sums in another layout, so `kernels/shap.py` repeats `_enter`, `_leave` and `_add_pairs` step for step.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.formulas.layouts.records import NONE, record_dtype
from gpuboost.formulas.prediction.walks import Walker, follow_fork
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import ArrayOf, Float64s, PointerTo, Record, advance, at, int64

# A node, together with the edge that leads to it.
EDGE = record_dtype(
    fraction=np.float64,  # the node's weight divided by its parent's
    fraction_before=np.float64,  # z of the edge's column, from the edges above this one
    depth_before=np.int32,  # the depth of the last edge above on the same column, or 0
    column=np.int32,
    parent=np.int32,
    left_child=np.int32,
)
Edges = Annotated[Any, PointerTo(EDGE)]
EdgeArray = Annotated[np.ndarray, ArrayOf(EDGE)]

_GOES_RIGHT, _PASSES, _PRODUCTS = range(3)  # each depth's first lines; its sums and, for pairs, its changes follow


class Explainer(NamedTuple):
    walker: Walker
    n_trees: int
    n_columns: int
    n_points: int
    points: Float64s
    point_weights: Float64s
    edges: Edges  # numbered as the walker's forks
    n_pairs: int = 0  # the number of pairs of distinct columns, if interactions are wanted
    has_pairs: int = False


class Sheet(NamedTuple):
    """The memory for a block of rows, as lines with one cell for each row.

    The lines hold the used columns, then the Shapley values, then the pairs, and then the state of each depth.
    """

    cells: Float64s
    stride: int  # the distance from one line to the next
    n_rows: int


@formula
def count_lines(explainer: Explainer, depth: int) -> int:
    """Return how many lines a sheet needs for nodes down to this depth."""
    n_per_depth = _PRODUCTS + (2 + explainer.has_pairs) * explainer.n_points
    return explainer.walker.n_used_columns + explainer.n_columns + explainer.n_pairs + (depth + 1) * n_per_depth


@formula
def count_row_results(explainer: Explainer) -> int:
    return explainer.n_columns * (explainer.n_columns if explainer.has_pairs else 1) * explainer.walker.n_outputs


@formula
def _line(explainer: Explainer, sheet: Sheet, depth: int, line: int) -> Float64s:
    return advance(sheet.cells, (count_lines(explainer, depth - 1) + line) * sheet.stride)


@formula
def result_line(explainer: Explainer, sheet: Sheet, column: int) -> Float64s:
    return advance(sheet.cells, (explainer.walker.n_used_columns + column) * sheet.stride)


@formula
def pair_line(explainer: Explainer, sheet: Sheet, column: int, other: int) -> Float64s:
    high = max(column, other)
    return result_line(explainer, sheet, explainer.n_columns + (high * (high - 1) >> 1) + min(column, other))


@formula
def find_side(walker: Walker, node: int, left: int, values: Float64s, stride: int) -> bool:
    """Whether a row goes to the node's right child. Surrogates put further forks before the children."""
    while not left <= node <= left + 1:
        node = int64(follow_fork(walker, node, values, stride))
    return node > left


@formula
def _find_sides(explainer: Explainer, sheet: Sheet, node: int, goes_right: Float64s) -> None:
    walker = explainer.walker
    left = at(explainer.edges, node).left_child
    fork = at(walker.forks, node)
    if fork.left == left and fork.source >> 1 < walker.n_numeric_columns:
        values = advance(sheet.cells, (fork.source >> 1) * sheet.stride)
        threshold = fork.threshold
        missing_side = 0.0 if fork.source & 1 else 1.0
        for row in range(sheet.n_rows):
            goes_right[row] = 1.0 if values[row] > threshold else 0.0 if values[row] == values[row] else missing_side
        return
    for row in range(sheet.n_rows):
        goes_right[row] = 1.0 if find_side(walker, node, int64(left), advance(sheet.cells, row), sheet.stride) else 0.0


@formula
def _factors(edge: Record, point: float) -> tuple[float, float]:
    """Return f before the edge and after it, for a row that passes the edge."""
    return edge.fraction_before * (1.0 - point) + point, edge.fraction_before * edge.fraction * (1.0 - point) + point


@formula
def entry_factors(edge: Record, point: float) -> tuple[float, float]:
    """Return what the edge multiplies the product by, for a row that passes it and for a row that it stops."""
    before, after = _factors(edge, point)
    return after / before, edge.fraction_before * edge.fraction * (1.0 - point) / before


@formula
def exit_factors(edge: Record, point: float) -> tuple[float, float]:
    """Return the edge's change in (o - z) / f, for a row that passes it and for a row that it stops."""
    before, after = _factors(edge, point)
    counted = (1.0 - edge.fraction_before) / before
    return (1.0 - edge.fraction_before * edge.fraction) / after - counted, -1.0 / (1.0 - point) - counted


@formula
def _enter(explainer: Explainer, sheet: Sheet, node: int, depth: int) -> None:
    edge = at(explainer.edges, node)
    side = 0.0 if node == at(explainer.edges, edge.parent).left_child else 1.0
    fraction = edge.fraction
    goes_right = _line(explainer, sheet, depth - 1, int64(_GOES_RIGHT))
    passes = _line(explainer, sheet, depth, int64(_PASSES))
    passed = _line(explainer, sheet, int64(edge.depth_before), int64(_PASSES))
    for row in range(sheet.n_rows):
        passes[row] = passed[row] * (1.0 if goes_right[row] == side else 0.0)
    for index in range(explainer.n_points):
        if_passing, if_stopping = entry_factors(edge, explainer.points[index])
        above = _line(explainer, sheet, depth - 1, _PRODUCTS + index)
        products = _line(explainer, sheet, depth, _PRODUCTS + index)
        for row in range(sheet.n_rows):
            if_not_passing = if_stopping if passed[row] > 0.0 else fraction
            products[row] = above[row] * (if_passing if passes[row] > 0.0 else if_not_passing)
    for index in range(explainer.n_points if explainer.has_pairs else 0):
        if_passing, if_stopping = exit_factors(edge, explainer.points[index])
        changes = _line(explainer, sheet, depth, _PRODUCTS + 2 * explainer.n_points + index)
        for row in range(sheet.n_rows):
            changes[row] = passed[row] * (if_passing if passes[row] > 0.0 else if_stopping)


@formula
def _add_pairs(explainer: Explainer, sheet: Sheet, node: int, depth: int, first_sum: int, value: float) -> None:
    """Add the interactions of this edge with each edge above. This overwrites the edge's own changes."""
    first_change = _PRODUCTS + 2 * explainer.n_points
    for index in range(explainer.n_points):
        weight = 0.5 * explainer.point_weights[index] * value
        own = _line(explainer, sheet, depth, first_change + index)
        sums = _line(explainer, sheet, depth, first_sum + index)
        for row in range(sheet.n_rows):
            own[row] *= sums[row] * weight
    column = int64(at(explainer.edges, node).column)
    for level in range(depth - 1, 0, -1):
        node = int64(at(explainer.edges, node).parent)
        other = int64(at(explainer.edges, node).column)
        for index in range(explainer.n_points if other != column else 0):
            pair = pair_line(explainer, sheet, column, other)
            own = _line(explainer, sheet, depth, first_change + index)
            changes = _line(explainer, sheet, level, first_change + index)
            for row in range(sheet.n_rows):
                pair[row] += own[row] * changes[row]


@formula
def _leave(explainer: Explainer, sheet: Sheet, node: int, depth: int, component: int) -> None:
    edge = at(explainer.edges, node)
    walker = explainer.walker
    first_sum = _PRODUCTS + explainer.n_points
    is_leaf, is_right = edge.left_child == NONE, node != at(explainer.edges, edge.parent).left_child
    value = walker.values[node * walker.leaf_width + component] if is_leaf else 1.0
    passed = _line(explainer, sheet, int64(edge.depth_before), int64(_PASSES))
    passes = _line(explainer, sheet, depth, int64(_PASSES))
    results = result_line(explainer, sheet, int64(edge.column))
    for index in range(explainer.n_points):
        weight = explainer.point_weights[index] * value
        factors = exit_factors(edge, explainer.points[index])
        if_passing, if_stopping = weight * factors[0], weight * factors[1]
        sums = _line(explainer, sheet, depth, (_PRODUCTS if is_leaf else first_sum) + index)
        above = _line(explainer, sheet, depth - 1, first_sum + index)
        for row in range(sheet.n_rows):
            results[row] += sums[row] * passed[row] * (if_passing if passes[row] > 0.0 else if_stopping)
        if is_right:
            for row in range(sheet.n_rows):
                above[row] += sums[row] * value
        else:
            for row in range(sheet.n_rows):
                above[row] = sums[row] * value
    if explainer.has_pairs:
        _add_pairs(explainer, sheet, node, depth, int64(_PRODUCTS) if is_leaf else first_sum, value)


@formula
def _step(explainer: Explainer, sheet: Sheet, node: int, depth: int, component: int) -> tuple[int, int]:
    """Move to the next node, depth first and with no stack. Return it and its depth, or NONE after the last node."""
    edges = explainer.edges
    if at(edges, node).left_child != NONE:
        _find_sides(explainer, sheet, node, _line(explainer, sheet, depth, int64(_GOES_RIGHT)))
        node = int64(at(edges, node).left_child)
        depth = depth + 1
    else:
        while depth:
            _leave(explainer, sheet, node, depth, component)
            if node == at(edges, at(edges, node).parent).left_child:
                break
            node = int64(at(edges, node).parent)
            depth = depth - 1
        if depth == 0:
            return int64(NONE), depth
        node += 1
    _enter(explainer, sheet, node, depth)
    return node, depth


@formula
def _start_sheet(explainer: Explainer, sheet: Sheet) -> None:
    for line in range(_PASSES, _PRODUCTS + explainer.n_points):
        for row in range(sheet.n_rows):
            _line(explainer, sheet, int64(0), line)[row] = 1.0
    for column in range(explainer.n_columns + explainer.n_pairs):
        for row in range(sheet.n_rows):
            result_line(explainer, sheet, column)[row] = 0.0


@formula
def move_results(explainer: Explainer, sheet: Sheet, output: int, results: Float64s) -> None:
    """Move one output's values from the sheet to `results`, and clear them on the sheet.

    With pairs, the diagonal holds each column's Shapley value minus its interactions with the other columns.
    """
    n_columns = explainer.n_columns
    n_outputs = explainer.walker.n_outputs
    row_size = count_row_results(explainer)
    for column in range(n_columns if explainer.has_pairs else 0):
        for other in range(column):
            pair = pair_line(explainer, sheet, column, other)
            for row in range(sheet.n_rows):
                results[row * row_size + (column * n_columns + other) * n_outputs + output] = pair[row]
                results[row * row_size + (other * n_columns + column) * n_outputs + output] = pair[row]
                result_line(explainer, sheet, column)[row] -= pair[row]
                result_line(explainer, sheet, other)[row] -= pair[row]
                pair[row] = 0.0
    for column in range(n_columns):
        line = result_line(explainer, sheet, column)
        place = column * (n_columns + 1 if explainer.has_pairs else 1) * n_outputs + output
        for row in range(sheet.n_rows):
            results[row * row_size + place] = line[row]
            line[row] = 0.0


@formula
def explain_rows(explainer: Explainer, sheet: Sheet, results: Float64s) -> None:
    """Write the SHAP values of a block of rows. The sheet's first lines must hold their values in the used columns."""
    walker = explainer.walker
    _start_sheet(explainer, sheet)
    for output in range(walker.n_outputs):
        for tree in range(explainer.n_trees):
            walk = at(walker.walks, tree)
            if walk.output <= output < walk.output + walker.leaf_width:
                node, depth = int64(walk.root), int64(0)
                while node != NONE:
                    node, depth = _step(explainer, sheet, node, depth, output - walk.output)
        move_results(explainer, sheet, output, results)
