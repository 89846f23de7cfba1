"""SHAP values, with the operations of `formulas/prediction/shap.py` in the same order, and so with its bits.

A thread takes a row. All rows make the same tour, whose steps the host lists in `backends/cuda/tours.py`, and each
step's factors are found once for all rows. A row's used columns and results lie in its Sheet.

Its path is a stack of slots, with a float for each point. A node's slot holds its products on the way down, and its
sums on the way up. A left child takes the slot with the number of its depth. A right child takes over its parent's,
whose products are not needed again, and at its end adds in its sibling's sums. For interactions, a further slot for
each depth holds the changes. A byte for each depth marks whether the row passes that edge, and where it goes next.
The path lies in shared memory if it fits, and in global memory between launches.
"""

import numpy as np

from gpuboost.backends.cuda.arguments import Matrix
from gpuboost.backends.cuda.prediction_arguments import (
    CHANGE,
    DEPTH_BITS,
    ENTERS,
    ENTRY,
    EXIT,
    FLAG_BITS,
    IS_RIGHT,
    LEAVES,
    N_CASES,
    PAIR_WEIGHT,
    PASSES,
    STOPPED_ABOVE,
    STOPS_HERE,
    Paths,
    Tour,
)
from gpuboost.formulas.prediction.shap import (
    Explainer,
    Sheet,
    count_row_results,
    entry_factors,
    exit_factors,
    find_side,
    move_results,
    pair_line,
    result_line,
)
from gpuboost.formulas.runtime.pointers import Float64s, advance, at, int64, retype
from kernels.access import load_vector, store_vector
from kernels.predict import read_used_value
from kernels.threads import block_size, divide, next_in_grid, shared_memory, thread_in_block, thread_in_grid
from kernels.toolchain import device, kernel

_MAX_DEPTH = (1 << DEPTH_BITS) - 1
_PASSES_MARK, _GOES_RIGHT_MARK = 1, 2


@device
def _sheet_of(cells: Float64s, stride: int, row: int) -> Sheet:
    return Sheet(advance(cells, row), stride, int64(1))


@kernel()
def start_sheets(matrix: Matrix, explainer: Explainer, cells: Float64s, stride: int) -> None:
    row = thread_in_grid()
    while row < matrix.n_rows:
        for position in range(explainer.walker.n_used_columns):
            cells[position * stride + row] = read_used_value(matrix, explainer.walker, row, position)
        row = next_in_grid(row)


@kernel()
def finish_sheets(
    explainer: Explainer, cells: Float64s, stride: int, n_rows: int, output: int, results: Float64s
) -> None:
    """Move one output's values from the sheets to `results`, and clear them on the sheets for the next output."""
    row = thread_in_grid()
    while row < n_rows:
        move_results(
            explainer, _sheet_of(cells, stride, row), output, advance(results, row * count_row_results(explainer))
        )
        row = next_in_grid(row)


@device
def _value_of(explainer: Explainer, tour: Tour, node: int) -> float:
    return explainer.walker.values[node * explainer.walker.leaf_width + tour.component]


@kernel()
def fill_step_factors(explainer: Explainer, tour: Tour) -> None:
    """Compute the factors of each step and point. A point that only pads a pair gets zeros, which change no sum."""
    n_points = 2 * tour.n_point_pairs
    item = thread_in_grid()
    while item < tour.n_steps * n_points:
        step, index = divide(item, n_points)
        node, flags = tour.steps[2 * step] & 0xFFFFFFFF, tour.steps[2 * step + 1]
        entries, exits, weight, pair_weight = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 0.0, 0.0
        if index < explainer.n_points:
            edge, point = at(explainer.edges, node), explainer.points[index]
            value = _value_of(explainer, tour, node) if flags & ENTERS and flags & LEAVES else 1.0
            entering, leaving = entry_factors(edge, point), exit_factors(edge, point)
            entries, exits = (entering[0], entering[1], edge.fraction), (leaving[0], leaving[1], 0.0)
            weight, pair_weight = explainer.point_weights[index] * value, 0.5 * explainer.point_weights[index] * value
        for case in range(N_CASES):
            factors = advance(tour.factors, (step * N_CASES + case) * tour.n_kinds * n_points + index)
            factors[ENTRY * n_points], factors[EXIT * n_points] = entries[case], weight * exits[case]
            if explainer.has_pairs:
                factors[CHANGE * n_points], factors[PAIR_WEIGHT * n_points] = exits[case], pair_weight
        item = next_in_grid(item)


@device
def _slot(tour: Tour, path: Paths, number: int) -> Float64s:
    return advance(path.lines, int64(np.uint32(2 * number * tour.n_point_pairs)) * path.stride)


@device
def _add_pairs(explainer: Explainer, tour: Tour, sheet: Sheet, path: Paths, node: int, depth: int, column: int) -> None:
    own = _slot(tour, path, path.n_depths + depth)
    for level in range(depth - 1, 0, -1):
        node = int64(at(explainer.edges, node).parent)
        other = int64(at(explainer.edges, node).column)
        if other != column:
            pair, changes = pair_line(explainer, sheet, column, other), _slot(tour, path, path.n_depths + level)
            total = pair[0]
            for line in range(tour.n_point_pairs):
                mine = load_vector(advance(own, 2 * line * path.stride), 2)
                theirs = load_vector(advance(changes, 2 * line * path.stride), 2)
                total = total + mine[0] * theirs[0] + mine[1] * theirs[1]
            pair[0] = total


@device
def _take_step(explainer: Explainer, tour: Tour, sheet: Sheet, path: Paths, step: int, has_pairs: bool) -> None:
    """Enter a split, or leave one, or do both at a leaf."""
    place, word = load_vector(advance(tour.steps, 2 * step), 2)
    node, column_or_left = place & 0xFFFFFFFF, place >> 32
    enters, leaves, is_right = word & ENTERS != 0, word & LEAVES != 0, word & IS_RIGHT != 0
    depth, depth_before = (word >> FLAG_BITS) & _MAX_DEPTH, (word >> FLAG_BITS + DEPTH_BITS) & _MAX_DEPTH
    source = _slot(tour, path, word >> FLAG_BITS + 2 * DEPTH_BITS)
    sibling, changes = _slot(tour, path, depth), _slot(tour, path, path.n_depths + depth)
    target = source if is_right else sibling

    case = PASSES
    if depth and not path.marks[depth_before * path.stride] & _PASSES_MARK:
        case = STOPPED_ABOVE
    elif depth and (path.marks[(depth - 1) * path.stride] & _GOES_RIGHT_MARK != 0) != is_right:
        case = STOPS_HERE
    if not leaves:
        goes_right = find_side(explainer.walker, node, column_or_left, sheet.cells, sheet.stride)
        path.marks[depth * path.stride] = (_PASSES_MARK if case == PASSES else 0) | (_GOES_RIGHT_MARK * goes_right)

    n_points = 2 * tour.n_point_pairs
    factors = advance(tour.factors, int64(np.uint32((step * N_CASES + case) * tour.n_kinds * n_points)))
    result = result_line(explainer, sheet, column_or_left)
    total = result[0] if leaves else 0.0
    value = _value_of(explainer, tour, node) if enters and leaves else 1.0
    point, offset = 0, 0
    while point < n_points:
        first, second = load_vector(advance(source, offset), 2) if depth else (1.0, 1.0)
        if enters and depth:
            entry = load_vector(advance(factors, ENTRY * n_points + point), 2)
            first, second = first * entry[0], second * entry[1]
        if has_pairs:
            change = load_vector(advance(factors, CHANGE * n_points + point), 2)
            if leaves:
                weight = load_vector(advance(factors, PAIR_WEIGHT * n_points + point), 2)
                change = (change[0] * (first * weight[0]), change[1] * (second * weight[1]))
            store_vector(advance(changes, offset), change)
        if leaves:
            weighted = load_vector(advance(factors, EXIT * n_points + point), 2)
            total = total + first * weighted[0] + second * weighted[1]
            if enters:
                first, second = first * value, second * value
            if is_right:
                left = load_vector(advance(sibling, offset), 2)
                first, second = left[0] + first, left[1] + second
        store_vector(advance(target, offset), (first, second))
        point, offset = point + 2, offset + 2 * path.stride
    if leaves:
        result[0] = total
        if has_pairs:
            _add_pairs(explainer, tour, sheet, path, node, depth, column_or_left)


@device
def _copy_path(source: Paths, target: Paths, n_lines: int) -> None:
    for line in range(n_lines):
        pair = load_vector(advance(source.lines, 2 * line * source.stride), 2)
        store_vector(advance(target.lines, 2 * line * target.stride), pair)
    for depth in range(source.n_depths):
        target.marks[depth * target.stride] = source.marks[depth * source.stride]


@device
def _explain(
    explainer: Explainer, tour: Tour, cells: Float64s, paths: Paths, n_rows: int, has_pairs: bool, is_shared: bool
) -> None:
    """Take each row through the tour. The grid must have a thread for each row."""
    row = thread_in_grid()
    if row >= n_rows:
        return
    path = kept = Paths(paths.n_depths, paths.stride, advance(paths.lines, 2 * row), advance(paths.marks, row))
    n_lines = (2 if has_pairs else 1) * paths.n_depths * tour.n_point_pairs
    if is_shared:
        lines = shared_memory(np.float64)
        marks = retype(advance(lines, 2 * n_lines * block_size()), np.uint8)
        thread = thread_in_block()
        path = Paths(paths.n_depths, block_size(), advance(lines, 2 * thread), advance(marks, thread))
        _copy_path(kept, path, n_lines)
    for step in range(tour.n_steps):
        _take_step(explainer, tour, _sheet_of(cells, paths.stride, row), path, step, has_pairs)
    if is_shared:
        _copy_path(path, kept, n_lines)


@kernel(max_registers=64)
def explain_trees(explainer: Explainer, tour: Tour, cells: Float64s, paths: Paths, n_rows: int) -> None:
    _explain(explainer, tour, cells, paths, n_rows, False, False)


@kernel(max_registers=64)
def explain_trees_in_shared_memory(
    explainer: Explainer, tour: Tour, cells: Float64s, paths: Paths, n_rows: int
) -> None:
    _explain(explainer, tour, cells, paths, n_rows, False, True)


@kernel()
def explain_pairs(explainer: Explainer, tour: Tour, cells: Float64s, paths: Paths, n_rows: int) -> None:
    _explain(explainer, tour, cells, paths, n_rows, True, False)


@kernel()
def explain_pairs_in_shared_memory(
    explainer: Explainer, tour: Tour, cells: Float64s, paths: Paths, n_rows: int
) -> None:
    _explain(explainer, tour, cells, paths, n_rows, True, True)
