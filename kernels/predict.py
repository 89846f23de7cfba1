"""Walking fitted trees on a GPU.

A block takes 32 to 512 rows, and copies their used columns to shared memory as float32 [column][row], so that a warp's
rows meet 32 banks whichever columns they ask for. A row has one thread or several, which walk different trees. After
every few trees they wait for each other, and the leaves are added to the scores in the order of the trees.

A short fork is two words. The first is the threshold rounded to float32, or the start of a set of categories. The
second has, from its lowest bit: the column's position, whether missing values go right, whether the left and the right
child are leaves, and the distance to the left child. Rounding keeps the order of numbers, so a value and a threshold
that differ as float32 compare as they do exactly. Whatever a short fork cannot decide is left to the full fork.
"""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import WARP, Matrix
from gpuboost.backends.cuda.prediction_arguments import (
    MAX_KEPT_COLUMNS,
    POSITION_BITS,
    PREDICTION_THREADS,
    TREES_PER_TURN,
    RowTile,
    ShortForks,
)
from gpuboost.formulas.prediction.walks import Walker, category_bin, follow_value
from gpuboost.formulas.runtime.pointers import Float32s, Float64s, Int32s, advance, at, int64, retype
from kernels.access import load_vector, store_vector
from kernels.matrix import read_float32, read_value
from kernels.threads import (
    block_in_grid,
    lane_in_warp,
    narrow,
    next_in_grid,
    precomputed,
    shared_memory,
    thread_in_block,
    thread_in_grid,
)
from kernels.toolchain import device, kernel

_MISSING_GOES_RIGHT = 1 << POSITION_BITS
_LEFT_IS_LEAF = 2 << POSITION_BITS
_RIGHT_IS_LEAF = 4 << POSITION_BITS
_DISTANCE_SHIFT = POSITION_BITS + 3
_MAX_DISTANCE = (1 << 32 - _DISTANCE_SHIFT) - 1


@device
def _is_leaf(walker: Walker, node: int) -> bool:
    return at(walker.forks, node).left == node


@kernel()
def shorten_forks(walker: Walker, n_nodes: int, short: ShortForks) -> None:
    """Write the short forks. A leaf, or a fork that does not fit, gets a position that no block keeps in its tile."""
    node = thread_in_grid()
    while node < n_nodes:
        fork = at(walker.forks, node)
        position, left = int64(fork.source >> 1), int64(fork.left)
        test, word = np.uint32(0), MAX_KEPT_COLUMNS
        if position < MAX_KEPT_COLUMNS and 0 < left - node <= _MAX_DISTANCE:
            is_numeric = position < walker.n_numeric_columns
            threshold = np.float32(fork.threshold).view(np.uint32)
            test = threshold if is_numeric else np.uint32(walker.category_set_starts[node])
            word = position | (left - node) << _DISTANCE_SHIFT | (0 if fork.source & 1 else _MISSING_GOES_RIGHT)
            word |= _LEFT_IS_LEAF if _is_leaf(walker, left) else 0
            word |= _RIGHT_IS_LEAF if _is_leaf(walker, left + 1) else 0
        store_vector(advance(short.words, 2 * node), (test, np.uint32(word)))
        node = next_in_grid(node)


@device
def read_used_value(matrix: Matrix, walker: Walker, row: int, position: int) -> float:
    """Return a row's number in a used column, or its category's bin."""
    value = read_value(matrix, row, walker.used_columns[position])
    return value if position < walker.n_numeric_columns else np.float64(category_bin(walker, position, value))


@device
def _load_tile(matrix: Matrix, walker: Walker, tile: RowTile, values: Float32s) -> None:
    """Copy the block's rows into shared memory. A warp takes a column."""
    first_row = block_in_grid() << tile.row_bits
    n_rows = min(1 << tile.row_bits, matrix.n_rows - first_row)
    position = thread_in_block() >> 5
    while position < tile.n_columns:
        column, index = walker.used_columns[position], lane_in_warp()
        while index < n_rows:
            cell, row = (position << tile.row_bits) + index, first_row + index
            if position < walker.n_numeric_columns:
                values[cell] = read_float32(matrix, row, column)
            else:
                values[cell] = np.float32(category_bin(walker, position, read_value(matrix, row, column)))
            index += WARP
        position += PREDICTION_THREADS // WARP


@device
def _has_bit(word: int, bit: int | np.uint32) -> bool:
    """Whether the word has this bit. The test is kept to 32 bits, where it takes one instruction."""
    return precomputed(np.uint32(word & bit)) != np.uint32(0)


@device
def _walk_short_forks(
    walker: Walker, short: ShortForks, tile: RowTile, node: int, values: Float32s, has_categories: bool
) -> tuple[int, bool]:
    """Follow short forks as far as they decide. Return the node reached, and whether it is known to be a leaf."""
    n_columns, column_bytes = precomputed(np.uint32(tile.n_columns)), precomputed(np.uint32(4 << tile.row_bits))
    while True:
        test, word = load_vector(advance(short.words, 2 * narrow(node)), 2)
        position = np.uint32(word & MAX_KEPT_COLUMNS)
        if position >= n_columns:
            return node, False
        value = retype(advance(retype(values, np.uint8), int64(np.uint32(position * column_bytes))), np.float32)[0]
        threshold = np.uint32(test).view(np.float32)
        if has_categories and position >= np.uint32(walker.n_numeric_columns):
            category = np.uint32(np.int32(value))
            goes_right = _has_bit(walker.right_categories[np.uint32(test + (category >> 5))], 1 << (category & 31))
        elif value == threshold:
            return node, False
        else:
            goes_right = (value > threshold) | ((value != value) & _has_bit(word, _MISSING_GOES_RIGHT))
        node = int64(np.uint32(node + (word >> _DISTANCE_SHIFT) + goes_right))
        if _has_bit(word, _RIGHT_IS_LEAF if goes_right else _LEFT_IS_LEAF):
            return node, True


@device
def _find_leaf(
    matrix: Matrix, walker: Walker, short: ShortForks, tile: RowTile, tree: int, row: int, values: Float32s
) -> int:
    node = int64(short.roots[tree])
    while True:
        if walker.n_numeric_columns < walker.n_used_columns:  # each call is compiled for its own constant
            node, is_leaf = _walk_short_forks(walker, short, tile, node, values, True)
        else:
            node, is_leaf = _walk_short_forks(walker, short, tile, node, values, False)
        if is_leaf or _is_leaf(walker, node):
            return node
        value = read_used_value(matrix, walker, row, int64(at(walker.forks, node).source >> 1))
        node = int64(follow_value(walker, node, value))


@kernel(PREDICTION_THREADS, max_registers=64)
def walk_trees(
    matrix: Matrix,
    walker: Walker,
    short: ShortForks,
    tile: RowTile,
    first_tree: int,
    stop_tree: int,
    earlier_scores: Float64s,
    earlier_stride: int,
    scores: Float64s,
) -> None:
    """Add trees to the scores, with a block for each tile. A row's threads take turns at its trees and its outputs."""
    n_rows, n_turns, n_outputs = 1 << tile.row_bits, PREDICTION_THREADS >> tile.row_bits, walker.n_outputs
    index, turn = thread_in_block() & (n_rows - 1), thread_in_block() >> tile.row_bits
    row = (block_in_grid() << tile.row_bits) + index
    has_row = row < matrix.n_rows
    leaves: Int32s = shared_memory(np.int32)  # [tree since the last barrier][row]
    kept_sums = retype(advance(leaves, TREES_PER_TURN * PREDICTION_THREADS), np.float64)  # [output][row]
    values = retype(advance(kept_sums, tile.n_outputs * n_rows), np.float32)
    _load_tile(matrix, walker, tile, values)

    row_scores = advance(scores, row * n_outputs)
    sums, stride = (advance(kept_sums, index), n_rows) if tile.n_outputs else (row_scores, 1)
    only_sum = 0.0  # a single output is summed in a register
    output = turn
    while has_row and output < n_outputs:
        only_sum = sums[output * stride] = earlier_scores[row * earlier_stride + output]
        output += n_turns

    while first_tree < stop_tree:
        n_trees = min(TREES_PER_TURN * n_turns, stop_tree - first_tree)
        cuda.syncthreads()  # wait until the tile is loaded and the last trees' leaves have been read
        tree = turn
        while has_row and tree < n_trees:
            leaf = _find_leaf(matrix, walker, short, tile, first_tree + tree, row, advance(values, index))
            leaves[tree * n_rows + index] = leaf
            tree += n_turns
        cuda.syncthreads()
        if has_row and n_outputs > 1:
            for tree in range(n_trees):
                first_output = at(walker.walks, first_tree + tree).output
                leaf_values = advance(walker.values, leaves[tree * n_rows + index] * walker.leaf_width)
                component = (turn - first_output) & (n_turns - 1)
                while component < walker.leaf_width:
                    sums[(first_output + component) * stride] += leaf_values[component]
                    component += n_turns
        elif has_row and turn == 0:
            for tree in range(n_trees):
                only_sum += walker.values[leaves[tree * n_rows + index]]
        first_tree += n_trees

    output = turn
    while has_row and output < n_outputs:
        row_scores[output] = only_sum if n_outputs == 1 else sums[output * stride]
        output += n_turns
