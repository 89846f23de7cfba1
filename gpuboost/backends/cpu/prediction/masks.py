"""Predicting on bit masks: a block of rows goes down a tree together, and a split costs a few vector operations.

Each node has a mask of the rows that reach it. The rows that turn right at one depth make one more mask, and those
masks are the bits of each row's path. `mask_trees.py` describes the masks of the columns.

Row r of a block is bit r // MASK_BYTES of a mask's byte r % MASK_BYTES. In that order, 8 masks turn into a byte for
each row, and back, by shifts alone.
"""

import numpy as np

from gpuboost.backends.cpu.edge_search import count_edges_below
from gpuboost.backends.cpu.prediction.mask_trees import (
    BLOCK,
    HIGH_AT_LEAST,
    HIGH_AT_LEAST_OR_MISSING,
    LOW_ABOVE,
    MASK_BYTES,
    MAX_DEPTH,
    PART_MASKS,
    MaskTrees,
    level_of,
)
from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, scalar, stack_array
from gpuboost.backends.cpu.runtime.matrix import MatrixView, is_float32, read_rows
from gpuboost.backends.cpu.runtime.structs import aligned_zeros, struct_at
from gpuboost.backends.cpu.runtime.vectors import LOOK_UP_LANES, Vector, load, look_up, repeat, store, view, where
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.compiling import entry_point, inlined, subroutine
from gpuboost.formulas.runtime.pointers import (
    ByteArray,
    Bytes,
    Float64Array,
    Float64Array2D,
    Float64s,
    advance,
    at,
    int64,
    retype,
)

_MASK_WORDS = MASK_BYTES // 8
_PATH_BYTES = MAX_DEPTH * MASK_BYTES
# A part of categories has three bytes for each row, which say where a set has that row's bit. The set's two halves are
# looked up separately, and the half that does not have the bit gets the place _NOWHERE.
_LOW_PLACES, _HIGH_PLACES, _BITS = 0, BLOCK, 2 * BLOCK
_NOWHERE = 128


def make_room(trees: MaskTrees) -> tuple[np.ndarray, np.ndarray]:
    """Allocate one thread's memory for `add_trees`: its masks, and its scores as [output][row]."""
    n_masks = trees.levels_start + 2 * trees.level_size
    return aligned_zeros(n_masks * MASK_BYTES, np.uint8), aligned_zeros(trees.walker.n_outputs * BLOCK, np.float64)


@inlined
def _load_mask(masks: Bytes, position: int) -> Vector:
    return view(load(masks, position, MASK_BYTES), np.uint64)


@inlined
def _store_mask(masks: Bytes, position: int, mask: Vector) -> None:
    store(masks, position, view(mask, np.uint8))


@inlined
def _exchange_bits(masks: Bytes, distance: int, low_bits: int) -> None:
    for index in range(8):
        if not index & distance:
            first, second = index * MASK_BYTES, (index + distance) * MASK_BYTES
            differing = ((_load_mask(masks, first) >> distance) ^ _load_mask(masks, second)) & low_bits
            _store_mask(masks, first, _load_mask(masks, first) ^ (differing << distance))
            _store_mask(masks, second, _load_mask(masks, second) ^ differing)


@inlined
def _transpose(masks: Bytes) -> None:
    """Turn a byte for each row into a mask for each of its bits, or the reverse."""
    _exchange_bits(masks, int64(1), int64(0x5555555555555555))
    _exchange_bits(masks, int64(2), int64(0x3333333333333333))
    _exchange_bits(masks, int64(4), int64(0x0F0F0F0F0F0F0F0F))


@inlined
def _is_at_least(digit_bits: Bytes, least: int) -> Vector:
    """Return the mask of the rows whose digit is at least `least`, from the four masks of the digit's bits."""
    rows = repeat(np.uint64(0), _MASK_WORDS)
    if least < 16:
        rows = ~rows
        for bit in range(4):  # each higher bit decides, unless it equals that of `least`
            own = _load_mask(digit_bits, bit * MASK_BYTES)
            rows = rows & own if least >> bit & 1 else rows | own
    return rows


@inlined
def _mask_numbers(bins: Bytes, masks: Bytes) -> None:
    _transpose(bins)
    high_bits = advance(bins, 4 * MASK_BYTES)
    missing = ~(_is_at_least(bins, int64(1)) | _is_at_least(high_bits, int64(1)))
    for digit in range(17):
        rows = _is_at_least(high_bits, digit)
        _store_mask(masks, (HIGH_AT_LEAST + digit) * MASK_BYTES, rows)
        _store_mask(masks, (HIGH_AT_LEAST_OR_MISSING + digit) * MASK_BYTES, rows | missing)
    for digit in range(16):
        _store_mask(masks, (LOW_ABOVE + digit) * MASK_BYTES, _is_at_least(bins, digit + 1))


@subroutine
def _load_block(matrix: MatrixView, trees: MaskTrees, first: int, count: int, masks: Bytes) -> None:
    walker = trees.walker
    values, places = stack_array(BLOCK, np.float64), stack_array(BLOCK, np.int32)
    bins = stack_array(BLOCK, np.uint8)
    for part in range(trees.n_parts):
        position, own = trees.part_positions[part], advance(masks, part * PART_MASKS * MASK_BYTES)
        read_rows(matrix, walker.used_columns[position], first, count, values)
        count_edges_below(trees.edges, part, values, count, is_float32(matrix), places)
        for row in range(count, BLOCK):
            bins[row] = MISSING_BIN
        if position < walker.n_numeric_columns:
            for row in range(count):
                bins[row] = places[row] + 1 if values[row] == values[row] else MISSING_BIN
            _mask_numbers(bins, own)
            continue
        start, stop = walker.category_offsets[position], walker.category_offsets[position + 1]
        for row in range(count):
            place = scalar(start + places[row])
            is_known = place < stop and walker.categories[place] == values[row]
            bins[row] = walker.category_bins[place] if is_known else MISSING_BIN
        for row in range(BLOCK):
            byte = bins[row] >> 3
            own[_LOW_PLACES + row], own[_HIGH_PLACES + row] = (byte, _NOWHERE) if byte < 16 else (_NOWHERE, byte - 16)
            own[_BITS + row] = 1 << (bins[row] & 7)


@inlined
def _mask_set(category_set: Bytes, part: Bytes, has_high_bins: bool, mask: Bytes) -> None:
    """Write the mask of the rows whose category is in the set."""
    nothing = repeat(np.uint8(0), LOOK_UP_LANES)
    for start in range(0, MASK_BYTES, LOOK_UP_LANES):
        members = nothing
        for row in range(start + BLOCK - MASK_BYTES, -1, -MASK_BYTES):  # each step shifts one more bit in
            found = look_up(category_set, load(part, _LOW_PLACES + row, LOOK_UP_LANES))
            if has_high_bins:
                found = found | look_up(advance(category_set, 16), load(part, _HIGH_PLACES + row, LOOK_UP_LANES))
            bits = load(part, _BITS + row, LOOK_UP_LANES)
            members = members + members + where(found & bits == bits, nothing + 1, nothing)
        store(mask, start, members)


@inlined
def _find_paths(trees: MaskTrees, tree: int, depth: int, masks: Bytes, paths: Bytes) -> None:
    """Write the low byte of each row's path, and then the high bytes if the tree has more than 8 levels."""
    first_set = trees.set_starts[tree]
    for index in range(trees.set_starts[tree + 1] - first_set):
        own = at(trees.sets, first_set + index)
        category_set = retype(advance(trees.walker.right_categories, own.set_start), np.uint8)
        part, mask = (
            advance(masks, own.part * PART_MASKS * MASK_BYTES),
            advance(masks, (trees.sets_start + index) * MASK_BYTES),
        )
        if trees.has_high_bins[own.part]:  # with a constant, each call's loop has no branch
            _mask_set(category_set, part, True, mask)
        else:
            _mask_set(category_set, part, False, mask)

    nobody = repeat(np.uint64(0), _MASK_WORDS)
    _store_mask(masks, level_of(trees, int64(0)), ~nobody)
    splits, level_starts = trees.splits, advance(trees.level_starts, trees.first_levels[tree])
    for level in range(depth):
        turning, child = nobody, level_of(trees, level + 1)
        for index in range(level_starts[level], level_starts[level + 1]):
            split = at(splits, index)
            rows = _load_mask(masks, int64(split.rows))
            is_right = _load_mask(masks, int64(split.high)) & _load_mask(masks, int64(split.low))
            right = rows & (is_right | _load_mask(masks, int64(split.beyond)))
            turning = turning | right
            if level < depth - 1:
                _store_mask(masks, child, rows ^ right)
                _store_mask(masks, child + MASK_BYTES, right)
                child += 2 * MASK_BYTES
        _store_mask(paths, level * MASK_BYTES, turning)
    n_bytes = 1 if depth <= 8 else 2
    for level in range(depth, 8 * n_bytes):
        _store_mask(paths, level * MASK_BYTES, nobody)
    for byte in range(n_bytes):
        _transpose(advance(paths, byte * BLOCK))


@inlined
def _add_values(values: Float64s, paths: Bytes, depth: int, sums: Float64s) -> None:
    """Add a leaf's value for each row of a block. The values are gathered four at a time, to need fewer stores."""
    wide_paths, gathered = stack_array(BLOCK, np.uint16), stack_array(4, np.float64)
    for row in range(BLOCK):
        wide_paths[row] = paths[row] | paths[BLOCK + row] << 8 if depth > 8 else paths[row]
    for first in range(0, BLOCK, 4):
        for row in range(4):
            gathered[row] = values[scalar(int64(wide_paths[first + row]))]
        store(sums, first, load(sums, first, 4) + load(gathered, 0, 4))


@entry_point
def add_trees(
    matrix: MatrixView,
    address: int,
    chosen: tuple[int, int],
    rows: tuple[int, int],
    room: tuple[ByteArray, Float64Array],
    scores: Float64Array2D,
) -> None:
    trees = struct_at(address, MaskTrees)
    walker, masks, sums = trees.walker, pointer_to(room[0]), pointer_to(room[1])
    paths = stack_array(_PATH_BYTES, np.uint8)
    for first in range(rows[0], rows[1], BLOCK):
        count = min(BLOCK, rows[1] - first)
        _load_block(matrix, trees, first, count, masks)
        for output in range(walker.n_outputs):
            for row in range(count):
                sums[output * BLOCK + row] = scores[first + row, output]
        for tree in range(chosen[0], chosen[1]):
            depth, output = int64(at(walker.walks, tree).depth), at(walker.walks, tree).output
            _find_paths(trees, tree, depth, masks, paths)
            for component in range(walker.leaf_width):
                values = advance(trees.values, trees.value_starts[tree] + (component << depth))
                _add_values(values, paths, depth, advance(sums, (output + component) * BLOCK))
        for output in range(walker.n_outputs):
            for row in range(count):
                scores[first + row, output] = sums[output * BLOCK + row]
