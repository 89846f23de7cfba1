"""Fast prediction for many rows and shallow numeric trees, filled out so that node n has children 2n and 2n + 1.

No child has to be looked up. Values are compared as integer keys, which has much less latency than comparing floats.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.matrix import MatrixView, read_rows
from gpuboost.backends.cpu.runtime.structs import Struct, struct_at
from gpuboost.formulas.boosting.residuals import sorting_key
from gpuboost.formulas.prediction.walks import Walker
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.floats import bits_of, from_bits
from gpuboost.formulas.runtime.pointers import (
    Float64Array2D,
    Float64s,
    Int32s,
    Int64Array,
    Int64s,
    Record,
    advance,
    at,
    int64,
)

LEAST_ROWS = 1024  # with fewer rows, filling the trees out costs more than it saves

_BLOCK = 64
_AT_ONCE = 8  # rows that walk together in registers; a short last run also walks the block's stale rows
_MAX_DEPTH = 12
_MOST_FILLING = 8  # filling out may multiply the number of nodes by at most this
_TOP_KEY = -1


class CompleteTrees(NamedTuple):
    walker: Walker
    starts: Int64s  # [tree + 1]: where each tree starts in `cells`; it starts at half of that in `sources`
    cells: Int64s  # [node, from 1]: the key of a fork's threshold, or the bits of a leaf's value
    sources: Int32s  # [fork, from 1]: where its column starts in a block


def fill_out(walker: Walker) -> Struct | None:
    """Return the trees as a packed CompleteTrees, or None if they do not suit this form."""
    depths = walker.walks["depth"].astype(np.int64)
    if walker.leaf_width > 1 or walker.n_numeric_columns < walker.n_used_columns or depths.max() > _MAX_DEPTH:
        return None
    starts = np.append(0, np.cumsum(2 << depths))
    if starts[-1] > _MOST_FILLING * len(walker.forks):
        return None
    trees = Struct(CompleteTrees(walker, starts, np.zeros(starts[-1], np.int64), np.zeros(starts[-1] // 2, np.int32)))
    _fill_out(trees.address, len(depths))
    return trees


def make_block(walker: Walker) -> np.ndarray:
    """Allocate one thread's memory for keys, as [source][row]."""
    return np.zeros(2 * max(walker.n_used_columns, 1) * _BLOCK, np.int64)


@entry_point
def _fill_out(address: int, n_trees: int) -> None:
    """Fill `cells` and `sources`. A leaf above the last level becomes both of its own children."""
    trees = struct_at(address, CompleteTrees)
    walker = trees.walker
    for tree in range(n_trees):
        walk = at(walker.walks, tree)
        cells, sources = advance(trees.cells, trees.starts[tree]), advance(trees.sources, trees.starts[tree] >> 1)
        # A cell first holds the number of its node in the walker, which is replaced when the cell's turn comes.
        cells[1] = walk.root
        for place in range(1, 1 << walk.depth):
            fork = at(walker.forks, cells[place])
            cells[2 * place], cells[2 * place + 1] = fork.left, fork.left + (fork.left != cells[place])
            cells[place], sources[place] = sorting_key(fork.threshold + 0.0), fork.source * _BLOCK
        for place in range(1 << walk.depth, 2 << walk.depth):
            cells[place] = bits_of(walker.values[cells[place]])


@inlined
def _load_block(matrix: MatrixView, walker: Walker, first: int, count: int, keys: Int64s) -> None:
    """Write each used column's keys twice: once with NaN above every threshold, and once with NaN below."""
    values = stack_array(_BLOCK, np.float64)
    for position in range(walker.n_used_columns):
        raised, lowered = advance(keys, 2 * position * _BLOCK), advance(keys, (2 * position + 1) * _BLOCK)
        read_rows(matrix, walker.used_columns[position], first, count, values)
        for row in range(count):
            key, is_present = sorting_key(values[row] + 0.0), values[row] == values[row]
            raised[row], lowered[row] = key if is_present else _TOP_KEY, key if is_present else 0


@inlined
def _walk_block(trees: CompleteTrees, tree: int, walk: Record, count: int, keys: Int64s, sums: Float64s) -> None:
    nodes = stack_array(_AT_ONCE, np.int64)
    cells, sources = advance(trees.cells, trees.starts[tree]), advance(trees.sources, trees.starts[tree] >> 1)
    depth = int64(walk.depth)
    for first in range(0, count, _AT_ONCE):
        own_keys = advance(keys, first)
        for row in range(_AT_ONCE):
            nodes[row] = 1
        for _ in range(depth):
            for row in range(_AT_ONCE):
                node = nodes[row]
                goes_right = np.uint64(cells[node]) < np.uint64(own_keys[sources[node] + row])
                nodes[row] = scalar(scalar(2 * node) + goes_right)  # this compiles to one add with carry
        for row in range(_AT_ONCE):
            sums[first + row] += from_bits(cells[nodes[row]])


@entry_point
def add_trees(
    matrix: MatrixView,
    address: int,
    chosen: tuple[int, int],
    rows: tuple[int, int],
    keys: Int64Array,
    scores: Float64Array2D,
) -> None:
    trees = struct_at(address, CompleteTrees)
    walker = trees.walker
    sums = stack_array(_BLOCK, np.float64)
    for row in range(_BLOCK):
        sums[row] = 0.0
    for first in range(rows[0], rows[1], _BLOCK):
        count = min(_BLOCK, rows[1] - first)
        _load_block(matrix, walker, first, count, pointer_to(keys))
        for first_tree in range(chosen[0], min(chosen[0] + walker.n_outputs, chosen[1])):
            output = at(walker.walks, first_tree).output
            for row in range(count):
                sums[row] = scores[first + row, output]
            for tree in range(first_tree, chosen[1], walker.n_outputs):  # the trees take the outputs in turn
                _walk_block(trees, tree, at(walker.walks, tree), count, pointer_to(keys), sums)
            for row in range(count):
                scores[first + row, output] = sums[row]
