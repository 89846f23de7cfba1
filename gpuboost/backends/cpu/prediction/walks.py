"""Walking fitted trees on the CPU. Several rows go down a tree together, a level at a time and without branches."""

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.matrix import MatrixView, read_rows
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.formulas.layouts.records import has_category
from gpuboost.formulas.prediction.walks import Walker, category_bin
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import (
    ByteArray,
    Bytes,
    Float64Array,
    Float64Array2D,
    Float64s,
    Int32Array,
    Int64Array,
    Record,
    advance,
    at,
    int64,
    retype,
)

BLOCK = 64
MOST_LONE_ROWS = 4  # up to this many rows instead go one at a time, down several trees at once
_AT_ONCE = 8  # rows that walk together in registers; a short last run also walks the block's stale rows
_BYTES_PER_SOURCE = 9  # a value and a category's bin


def make_block(walker: Walker) -> np.ndarray:
    """Allocate one thread's memory for `add_trees`: all values and then all category bins, each as [source][row]."""
    return np.zeros(2 * max(walker.n_used_columns, 1) * BLOCK * _BYTES_PER_SOURCE, np.uint8)


@inlined
def _load_block(matrix: MatrixView, walker: Walker, first: int, count: int, values: Float64s, bins: Bytes) -> None:
    """Write each used column twice: once as it is, so that NaN goes right, and once with NaN as -inf, to go left."""
    for position in range(walker.n_used_columns):
        plain, lowered = advance(values, 2 * position * BLOCK), advance(values, (2 * position + 1) * BLOCK)
        category_bins = advance(bins, (2 * position + 1) * BLOCK)
        read_rows(matrix, walker.used_columns[position], first, count, plain)
        if position < walker.n_numeric_columns:
            for row in range(count):
                lowered[row] = plain[row] if plain[row] == plain[row] else -np.inf
        else:
            for row in range(count):
                category_bins[row] = category_bin(walker, position, plain[row])
                lowered[row] = 0.0


@inlined
def _walk_block(walker: Walker, walk: Record, count: int, values: Float64s, bins: Bytes, scores: Float64s) -> None:
    leaves, nodes = stack_array(BLOCK, np.int64), stack_array(_AT_ONCE, np.int64)
    forks, category_set_starts, right_categories = walker.forks, walker.category_set_starts, walker.right_categories
    for first in range(0, count, _AT_ONCE):
        own_values, own_bins = advance(values, first), advance(bins, first)
        for row in range(_AT_ONCE):
            nodes[row] = walk.root
        if walk.has_categories:
            # Both tests always run. A numeric fork has an empty set, and a categorical one an infinite threshold.
            for _ in range(walk.depth):
                for row in range(_AT_ONCE):
                    fork = at(forks, nodes[row])
                    cell = fork.source * BLOCK + row
                    in_set = has_category(advance(right_categories, category_set_starts[nodes[row]]), own_bins[cell])
                    nodes[row] = scalar(fork.left + in_set + (not own_values[cell] <= fork.threshold))
        else:
            for _ in range(walk.depth):
                for row in range(_AT_ONCE):
                    fork = at(forks, nodes[row])
                    nodes[row] = scalar(fork.left + (not own_values[fork.source * BLOCK + row] <= fork.threshold))
        for row in range(_AT_ONCE):
            leaves[first + row] = nodes[row]
    n_outputs, leaf_width = walker.n_outputs, walker.leaf_width
    for component in range(leaf_width):
        output_scores, leaf_values = advance(scores, walk.output + component), advance(walker.values, component)
        for row in range(count):
            output_scores[row * n_outputs] += leaf_values[scalar(leaves[row]) * leaf_width]


@inlined
def _walk_row(walker: Walker, trees: tuple[int, int], values: Float64s, scores: Float64s) -> None:
    """Walk one row down several trees at once. A leaf leads to itself, so a shallow tree just stays at its leaf."""
    nodes = stack_array(_AT_ONCE, np.int64)
    forks, category_set_starts, right_categories = walker.forks, walker.category_set_starts, walker.right_categories
    bins = retype(values, np.int64)
    for first in range(trees[0], trees[1], _AT_ONCE):
        depth = 0
        for place in range(_AT_ONCE):
            walk = at(walker.walks, min(first + place, trees[1] - 1))
            nodes[place] = walk.root
            depth = max(depth, walk.depth)
        for _ in range(depth):
            for place in range(_AT_ONCE):
                fork = at(forks, nodes[place])
                # A numeric fork has an empty set, so it does no harm to read its value as a bin.
                bin_index = bins[fork.source & ~1] & 0xFF
                in_set = has_category(advance(right_categories, category_set_starts[nodes[place]]), bin_index)
                nodes[place] = scalar(fork.left + in_set + (not values[fork.source] <= fork.threshold))
        for place in range(min(_AT_ONCE, trees[1] - first)):
            output = at(walker.walks, first + place).output
            for component in range(walker.leaf_width):
                scores[output + component] += walker.values[nodes[place] * walker.leaf_width + component]


@entry_point
def add_trees(
    matrix: MatrixView,
    walker_address: int,
    trees: tuple[int, int],
    rows: tuple[int, int],
    block: ByteArray,
    scores: Float64Array2D,
) -> None:
    walker = struct_at(walker_address, Walker)
    values = retype(pointer_to(block), np.float64)
    bins = advance(pointer_to(block), len(block) // _BYTES_PER_SOURCE * 8)
    for first in range(rows[0], rows[1], BLOCK):
        count = min(BLOCK, rows[1] - first)
        _load_block(matrix, walker, first, count, values, bins)
        block_scores = advance(pointer_to(scores), first * walker.n_outputs)
        for tree in range(trees[0], trees[1]):
            _walk_block(walker, at(walker.walks, tree), count, values, bins, block_scores)


@entry_point
def add_trees_to_lone_rows(
    matrix: Float64Array2D, walker_address: int, trees: tuple[int, int], values: Float64Array, scores: Float64Array2D
) -> None:
    """Add trees to the scores of a few rows, one row at a time.

    `values` has two cells for each used column. They are filled as in a block, but a category's bin takes the first.
    """
    walker = struct_at(walker_address, Walker)
    for row in range(len(matrix)):
        for position in range(walker.n_used_columns):
            value = matrix[row, walker.used_columns[position]]
            if position < walker.n_numeric_columns:
                values[2 * position] = value
                values[2 * position + 1] = value if value == value else -np.inf
            else:
                retype(pointer_to(values), np.int64)[2 * position] = category_bin(walker, position, value)
                values[2 * position + 1] = 0.0
        _walk_row(walker, trees, pointer_to(values), advance(pointer_to(scores), row * walker.n_outputs))


@inlined
def _put_value(walker: Walker, position: int, row: int, value: float, values: Float64s, bins: Bytes) -> None:
    """Write one value into a block, in the form that `_load_block` uses."""
    plain, lowered = 2 * position * BLOCK + row, (2 * position + 1) * BLOCK + row
    if position < walker.n_numeric_columns:
        values[plain] = value
        values[lowered] = value if value == value else -np.inf
    else:
        bins[lowered] = category_bin(walker, position, value)


@entry_point
def add_sparse_trees(
    matrix: tuple[Int64Array, Int32Array, Float64Array],
    absent: float,
    walker_address: int,
    trees: tuple[int, int],
    rows: tuple[int, int],
    block: ByteArray,
    scores: Float64Array2D,
) -> None:
    """Add trees to a CSR matrix's scores. The block rests at `absent`, so only stored cells are written and wiped."""
    walker = struct_at(walker_address, Walker)
    (starts, positions, cells) = matrix
    values = retype(pointer_to(block), np.float64)
    bins = advance(pointer_to(block), len(block) // _BYTES_PER_SOURCE * 8)
    # A new block is all zeros, so its numeric columns need filling only if `absent` is not 0.
    for position in range(walker.n_numeric_columns if absent == 0.0 else 0, walker.n_used_columns):
        for row in range(BLOCK):
            _put_value(walker, position, row, absent, values, bins)
    for first in range(rows[0], rows[1], BLOCK):
        count = min(BLOCK, rows[1] - first)
        for row in range(count):
            for place in range(starts[first + row], starts[first + row + 1]):
                _put_value(walker, int64(positions[place]), row, cells[place], values, bins)
        block_scores = advance(pointer_to(scores), first * walker.n_outputs)
        for tree in range(trees[0], trees[1]):
            _walk_block(walker, at(walker.walks, tree), count, values, bins, block_scores)
        for row in range(count):
            for place in range(starts[first + row], starts[first + row + 1]):
                _put_value(walker, int64(positions[place]), row, absent, values, bins)
