"""Handing the rows of a large table down a tree of at most 8 levels, without moving them.

Each row has a byte with the place of its node, as `byte_plans.py` numbers them. Vector look-ups move those bytes down
a level, and read each column in order. Only the nodes whose histograms are summed then get a list of entries, and they
hold about a third of the rows. This takes the place of `partition.py`. A task is one shard.

Until the rows get their leaves, `leaf_of_row` holds the upper half of each row's entry.
"""

import numpy as np

from gpuboost.backends.cpu.growth.byte_plans import (
    MAX_PLACES,
    NOT_DRAWN,
    SKIPS_MISSING_BIN,
    descend_plan,
    plan_move,
    start_plan,
)
from gpuboost.backends.cpu.growth.needed_bytes import is_subtracted
from gpuboost.backends.cpu.growth.scratch import LIST_ROWS, Scratch, range_of, shard_bounds
from gpuboost.backends.cpu.runtime.intrinsics import scalar, stack_array
from gpuboost.backends.cpu.runtime.vectors import (
    LOOK_UP_LANES,
    Vector,
    load,
    look_up,
    repeat,
    store,
    true_bits,
    view,
    where,
)
from gpuboost.backends.protocol import Step
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import family_members, sends_left
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import (
    Bytes,
    Record,
    Uint16s,
    advance,
    at,
    field_pointer,
    int64,
    prefetch,
    retype,
)
from gpuboost.formulas.runtime.team import count_bits

_START_TREES, _SUM_LEAVES = int(Step.START_TREES), int(Step.SUM_LEAVES)
_LANES = LOOK_UP_LANES
_BLOCK = 4096  # so few rows that their bytes stay in the cache, and that a byte can count one lane's rows
_PADDED_BLOCK = _BLOCK + 8
_AHEAD = 512  # how many rows ahead to prefetch
_SUM_OF_QUARTERS = 0x0001000100010001  # multiplying by this adds a word's four 16-bit parts in the top one
_FEW_LISTED = 8  # up to here, a pass for each listed node is quicker than sorting their rows in one
_POWERS_OF_TWO = 0x8040201008040201  # as bytes


@inlined
def places_of(scratch: Scratch, tree: int, shard: int) -> Bytes:
    return advance(scratch.node_bytes.places, (tree * scratch.n_shards + shard) * scratch.node_bytes.shard_bytes)


@inlined
def start_bytes(work: Workspace, scratch: Scratch, tree: int, shard: int) -> None:
    """Put a shard's rows in the root. The entries must be in the rows' order, and skipped rows marked."""
    start, stop = shard_bounds(work, scratch, shard)
    places, first = places_of(scratch, tree, shard), tree * work.sizes.n_rows + start
    entries, leaf_of_row = advance(work.entries, first), advance(work.leaf_of_row, first)
    skips_rows = work.sampling.skips_rows
    for row in range(stop - start):
        places[row] = NOT_DRAWN if skips_rows and leaf_of_row[row] == NONE else 0
    for row in range(stop - start):
        leaf_of_row[row] = entries[row] >> 32


@inlined
def _within(places: Vector, first: int) -> Vector:
    """Return the places for `look_up` in the 16 entries of a table from `first` on. Any other place gives 0."""
    offsets = places - first
    return offsets | where(offsets < 16, repeat(np.uint8(0), _LANES), repeat(np.uint8(128), _LANES))


@inlined
def _in_right_categories(plan: Record, places: Vector, bins: Vector) -> Vector:
    """Return a byte that is not zero for each row that a split on categories sends right."""
    nothing, powers = repeat(np.uint8(0), _LANES), stack_array(16, np.uint8)
    store(powers, 0, view(repeat(np.uint64(_POWERS_OF_TWO), 2), np.uint8))
    low, high, found = _within(bins >> 3, int64(0)), _within(bins >> 3, int64(16)), nothing
    for index in range(plan.n_sets):
        own = retype(advance(field_pointer(plan, "right_categories"), index * CATEGORY_WORDS), np.uint8)
        is_here = places == field_pointer(plan, "set_places")[index]
        found = found | where(is_here, look_up(own, low) | look_up(advance(own, 16), high), nothing)
    return found & look_up(powers, bins & 7)


@subroutine
def _follow_splits(work: Workspace, plan: Record, first_row: int, count: int, places: Bytes, moved: Bytes) -> None:
    """Write the place in the next level of each row of a block. What a skipped row gets means nothing."""
    nothing, n_rows = repeat(np.uint8(0), _LANES), work.sizes.n_rows
    columns, table = field_pointer(plan, "columns"), advance(work.columns.bins, first_row)
    n_whole = min(count + _LANES - 1, n_rows - first_row) & -_LANES  # a vector must not reach past the table's end
    for row in range(0, n_whole, _LANES):
        own, sources, last_left, bins = load(places, row, _LANES), nothing, nothing, nothing
        for first in range(0, 1 << plan.depth, 16):
            offsets = _within(own, first)
            sources = sources | look_up(advance(field_pointer(plan, "sources"), first), offsets)
            last_left = last_left | look_up(advance(field_pointer(plan, "last_left"), first), offsets)
        distances = sources & (SKIPS_MISSING_BIN - 1)
        for position in range(plan.n_columns):
            column = advance(table, columns[position] * n_rows + row)
            prefetch(column, _AHEAD)
            bins = bins | where(distances == nothing, load(column, 0, _LANES), nothing)
            distances = distances - 1
        turns = where(bins - (sources >> 7) > last_left, nothing + 1, nothing)
        if plan.n_sets:
            turns = where(_in_right_categories(plan, own, bins) == nothing, turns, nothing + 1)
        store(moved, row, own + own + turns)
    for row in range(n_whole, count):
        place = int64(places[row])
        moved[row] = 2 * place
        if place != NOT_DRAWN and field_pointer(plan, "children")[2 * place + 1] != NONE:
            node = at(work.nodes, field_pointer(plan, "nodes")[place])
            moved[row] += not sends_left(work, node, int64(table[node.feature * n_rows + row]))


@inlined
def _count_place(places: Bytes, count: int, place: int) -> int:
    nothing, words = repeat(np.uint8(0), _LANES), stack_array(4, np.uint64)
    counts = nothing
    for row in range(0, count, _LANES):
        counts = counts + where(load(places, row, _LANES) == place, nothing + 1, nothing)
    store(words, 0, view((view(counts, np.uint16) & 0xFF) + (view(counts, np.uint16) >> 8), np.uint64))
    return int64(words[0] + words[1] + words[2] + words[3]) * _SUM_OF_QUARTERS >> 48


@inlined
def _count_range(scratch: Scratch, shard: int, node: int) -> int:
    return range_of(scratch, shard, node)[1] - range_of(scratch, shard, node)[0]


@subroutine
def _move_bytes(work: Workspace, scratch: Scratch, tree: int, shard: int) -> None:
    """Move a shard's rows down a level. Each child gets a range as long as its rows, but no entries yet."""
    plan, (start, stop) = at(scratch.node_bytes.plans, tree), shard_bounds(work, scratch, shard)
    children, moved = field_pointer(plan, "children"), stack_array(_BLOCK, np.uint8)
    n_right = stack_array(MAX_PLACES, np.int64)
    for place in range(1 << plan.depth):
        n_right[place] = 0
    for first in range(start, stop, _BLOCK):
        count, places = min(_BLOCK, stop - first), advance(places_of(scratch, tree, shard), first - start)
        _follow_splits(work, plan, first, count, places, moved)
        for row in range(0, count, _LANES):
            own = load(places, row, _LANES)
            store(places, row, where(own == NOT_DRAWN, own, load(moved, row, _LANES)))
        for place in range(1 << plan.depth):
            if children[2 * place + 1] != NONE:
                n_right[place] += _count_place(places, count, 2 * place + 1)
    for place in range(1 << plan.depth):
        if children[2 * place + 1] != NONE:
            n_rows = _count_range(scratch, shard, int64(field_pointer(plan, "nodes")[place]))
            both = range_of(scratch, shard, int64(children[2 * place]))
            both[0], both[1], both[2], both[3] = 0, n_rows - n_right[place], 0, n_right[place]


@subroutine
def _label_rows(work: Workspace, scratch: Scratch, tree: int, shard: int) -> None:
    """Follow the splits of the last level, and write each row's leaf."""
    plan, (start, stop) = at(scratch.node_bytes.plans, tree), shard_bounds(work, scratch, shard)
    children, moved = field_pointer(plan, "children"), stack_array(_BLOCK, np.uint8)
    for first in range(start, stop, _BLOCK):
        count, places = min(_BLOCK, stop - first), advance(places_of(scratch, tree, shard), first - start)
        leaf_of_row = advance(work.leaf_of_row, tree * work.sizes.n_rows + first)
        _follow_splits(work, plan, first, count, places, moved)
        for row in range(count):
            leaf_of_row[row] = children[scalar(int64(moved[row]))]
        for row in range(count if work.sampling.skips_rows else 0):
            leaf_of_row[row] = NONE if places[row] == NOT_DRAWN else leaf_of_row[row]


@inlined
def _choose_listed(work: Workspace, scratch: Scratch, plan: Record) -> None:
    """Mark the nodes of the level whose histograms will be summed from their rows."""
    level_start = at(work.progress, 0).level_start
    for place in range(1 << plan.depth):
        node, is_listed = int64(field_pointer(plan, "nodes")[place]), False
        if node >= level_start:
            members = family_members(work, level_start, (node - level_start) >> 1)
            is_listed = node == members[0] or not is_subtracted(work, scratch, members)
        field_pointer(plan, "is_listed")[place] = is_listed


@inlined
def _choose_rows(scratch: Scratch, is_chosen: Vector, first_row: int, chosen: Uint16s, n_chosen: int) -> int:
    """Add the numbers of a vector's chosen rows to a list, and return its new length."""
    bits = true_bits(is_chosen)
    for offset in range(0, _LANES, 8):
        own = bits >> offset & 0xFF
        store(chosen, n_chosen, load(scratch.node_bytes.bit_positions, 8 * own, 8) + (first_row + offset))
        n_chosen += count_bits(own)
    return n_chosen


@subroutine
def _list_rows(work: Workspace, scratch: Scratch, tree: int, shard: int) -> None:
    """Write the entries of the marked nodes, and set those nodes' ranges."""
    plan, (start, stop) = at(scratch.node_bytes.plans, tree), shard_bounds(work, scratch, shard)
    nodes, is_listed = field_pointer(plan, "nodes"), field_pointer(plan, "is_listed")
    cursors, chosen = stack_array(MAX_PLACES, np.int64), stack_array(_PADDED_BLOCK, np.uint16)
    few, n_listed, end = stack_array(MAX_PLACES, np.int64), 0, start
    for place in range(1 << plan.depth):
        if is_listed[place]:
            bounds = range_of(scratch, shard, int64(nodes[place]))
            cursors[place], end = end, end + bounds[1] - bounds[0]
            bounds[0], bounds[1] = cursors[place], end
            few[n_listed] = place
            n_listed += 1
    entries = advance(work.entries, tree * work.sizes.n_rows)
    for first in range(start, stop, _BLOCK):
        count, places = min(_BLOCK, stop - first), advance(places_of(scratch, tree, shard), first - start)
        upper_halves = advance(work.leaf_of_row, tree * work.sizes.n_rows + first)
        for listed in range(n_listed if n_listed <= _FEW_LISTED else 0):
            n_chosen, cursor = int64(0), cursors[few[listed]]
            for row in range(0, count, _LANES):
                prefetch(upper_halves, row), prefetch(upper_halves, row + _LANES // 2)
                n_chosen = _choose_rows(scratch, load(places, row, _LANES) == few[listed], row, chosen, n_chosen)
            for index in range(n_chosen):
                row = scalar(int64(chosen[index]))
                entries[cursor + index] = int64(upper_halves[row]) << 32 | first + row
            cursors[few[listed]] = cursor + n_chosen
        n_chosen = int64(0)
        for row in range(0, count if n_listed > _FEW_LISTED else 0, _LANES):
            prefetch(upper_halves, row), prefetch(upper_halves, row + _LANES // 2)
            own, marks = load(places, row, _LANES), repeat(np.uint8(0), _LANES)
            for first_place in range(0, 1 << plan.depth, 16):
                marks = marks | look_up(advance(is_listed, first_place), _within(own, first_place))
            n_chosen = _choose_rows(scratch, marks != 0, row, chosen, n_chosen)
        for index in range(n_chosen):
            row = int64(chosen[index])
            cursor = cursors[places[row]]
            entries[cursor], cursors[places[row]] = int64(upper_halves[row]) << 32 | first + row, cursor + 1


@subroutine
def plan_stage(work: Workspace, scratch: Scratch, stage: int) -> None:
    """Do the leader's part of a stage that starts the trees, hands their rows down or lists them."""
    for tree in range(at(work.progress, 0).n_trees):
        plan = at(scratch.node_bytes.plans, tree)
        if stage == _START_TREES:
            start_plan(plan, tree)
        elif stage == LIST_ROWS:
            _choose_listed(work, scratch, plan)
        else:
            plan_move(work, plan)


@subroutine
def run_stage(work: Workspace, scratch: Scratch, stage: int, shard: int) -> None:
    for tree in range(at(work.progress, 0).n_trees):
        if stage == LIST_ROWS:
            _list_rows(work, scratch, tree, shard)
        elif stage == _SUM_LEAVES:
            _label_rows(work, scratch, tree, shard)
        else:
            _move_bytes(work, scratch, tree, shard)


@inlined
def descend_plans(work: Workspace, scratch: Scratch) -> None:
    for tree in range(at(work.progress, 0).n_trees):
        descend_plan(at(scratch.node_bytes.plans, tree))
