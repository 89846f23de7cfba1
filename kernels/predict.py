"""Walking fitted trees. A thread takes a row through all of them, in order."""

import numpy as np

from gpuboost.backends.cuda.arguments import Matrix
from gpuboost.formulas.prediction.links import likeliest_class, write_ascending, write_probabilities
from gpuboost.formulas.prediction.walks import Walker, category_bin, follow_fork
from gpuboost.formulas.runtime.floats import exp
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, Record, advance, at, int64
from kernels.matrix import read_value
from kernels.threads import next_in_grid, thread_in_grid
from kernels.toolchain import device, kernel


@device
def _find_leaf(walker: Walker, walk: Record, values: Float64s, stride: int) -> int:
    node = int64(walk.root)
    while at(walker.forks, node).left != node:
        node = int64(follow_fork(walker, node, values, stride))
    return node


@device
def read_used_values(matrix: Matrix, walker: Walker, row: int, values: Float64s, stride: int) -> None:
    for position in range(walker.n_used_columns):
        value = read_value(matrix, row, walker.used_columns[position])
        if position >= walker.n_numeric_columns:
            value = np.float64(category_bin(walker, position, value))
        values[position * stride] = value


@kernel()
def walk_trees(
    matrix: Matrix,
    walker: Walker,
    first_tree: int,
    stop_tree: int,
    used_values: Float64s,
    earlier_scores: Float64s,
    earlier_stride: int,
    scores: Float64s,
) -> None:
    """`used_values` is room for [used column][row]: each value is converted, and each category looked up, only once."""
    row = thread_in_grid()
    n_outputs = walker.n_outputs
    while row < matrix.n_rows:
        values, row_scores = advance(used_values, row), advance(scores, row * n_outputs)
        read_used_values(matrix, walker, row, values, matrix.n_rows)
        for output in range(n_outputs):
            row_scores[output] = earlier_scores[row * earlier_stride + output]
        only_score = row_scores[0]  # a single output is summed in a register
        for tree in range(first_tree, stop_tree):
            walk = at(walker.walks, tree)
            leaf = _find_leaf(walker, walk, values, matrix.n_rows)
            if n_outputs == 1:
                only_score += walker.values[leaf]
            else:
                for component in range(walker.leaf_width):
                    row_scores[walk.output + component] += walker.values[leaf * walker.leaf_width + component]
        if n_outputs == 1:
            row_scores[0] = only_score
        row = next_in_grid(row)


@kernel()
def fill_exponentials(scores: Float64s, count: int, exponentials: Float64s) -> None:
    index = thread_in_grid()
    while index < count:
        exponentials[index] = exp(scores[index])
        index = next_in_grid(index)


@kernel()
def sort_rows(scores: Float64s, n_rows: int, n_scores: int, ascending: Float64s) -> None:
    row = thread_in_grid()
    while row < n_rows:
        write_ascending(advance(scores, row * n_scores), n_scores, advance(ascending, row * n_scores))
        row = next_in_grid(row)


@kernel()
def fill_probabilities(scores: Float64s, n_rows: int, n_scores: int, n_classes: int, probabilities: Float64s) -> None:
    row = thread_in_grid()
    while row < n_rows:
        write_probabilities(
            advance(scores, row * n_scores), n_scores, n_classes, advance(probabilities, row * n_classes)
        )
        row = next_in_grid(row)


@kernel()
def fill_likeliest(scores: Float64s, n_rows: int, n_scores: int, positions: Int64s) -> None:
    row = thread_in_grid()
    while row < n_rows:
        positions[row] = likeliest_class(advance(scores, row * n_scores), n_scores)
        row = next_in_grid(row)
