"""Summing a node's rows into the cells of one feature, and listing the bins that it has.

A small node marks its bins in a bitmap, so that its cost follows its rows and not the feature's bins, with no sort.
A GPU has its own versions of the functions marked `inlined`, in `kernels/node_histograms.py`.
"""

from typing import NamedTuple

from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.cart.impurity import (
    AGREEMENT,
    FIRST_VALUE,
    ROWS,
    WEIGHT,
    ImpuritySearch,
    Searched,
    Targets,
    bound_drawn_features,
    is_calendar_part,
    is_for_numbers,
)
from gpuboost.formulas.layouts.columns import Columns, listed_bin, read_bin
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS, NONE
from gpuboost.formulas.runtime.compiling import formula, inlined
from gpuboost.formulas.runtime.pointers import Int64s, advance, int64, prefetch
from gpuboost.formulas.runtime.team import add_together, lowest_bit, meet, member, n_members, set_bit_together

_N_NOTES, _N_SUMMARY_WORDS = 8, 16
ROWS_AHEAD = 24
_MOST_ROWS_APART = 32  # a CPU prefetches by itself if a node's rows are on average no further apart than this


class Rows(NamedTuple):
    entries: Int64s  # each holds a row's number, and from bit 32 up how often the row was drawn
    size: int


class NodeHistogram(NamedTuple):
    """A team's scratch memory, called its room. The cells and both bitmaps are zero between uses."""

    notes: Int64s  # values that the team's members pass to each other
    summary: Int64s  # a bit for each word of `marks`
    marks: Int64s  # a bit for each bin
    ordered: Int64s  # [MAX_CATEGORY_BINS]: the categories, sorted by their responses
    responses: Int64s  # [MAX_CATEGORY_BINS], holding floats
    listed: Int64s  # [max_bins + 1]: the bins that the node has rows in, ascending
    whole: Int64s  # [channel]
    cells: Int64s  # [bin][channel]
    totals: Int64s  # [position][channel]: running totals of the listed bins, in the order being tried


def count_room_words(max_bins: int, n_channels: int) -> int:
    n_words = _N_NOTES + _N_SUMMARY_WORDS + (max_bins >> 6) + 1 + 2 * MAX_CATEGORY_BINS + max_bins + 1
    return (n_words + (2 * max_bins + 1) * n_channels + 15) & ~15


@formula
def room_at(search: ImpuritySearch, notes: Int64s) -> NodeHistogram:
    n_channels = max(search.targets.n_channels, FIRST_VALUE + 2)  # surrogates need a channel for each side
    summary = advance(notes, _N_NOTES)
    ordered = advance(summary, _N_SUMMARY_WORDS)  # fixed sizes come first, so their offsets need no GPU register
    responses = advance(ordered, MAX_CATEGORY_BINS)
    marks = advance(responses, MAX_CATEGORY_BINS)
    listed = advance(marks, (search.max_bins >> 6) + 1)
    whole = advance(listed, search.max_bins + 1)
    cells = advance(whole, n_channels)
    totals = advance(cells, search.max_bins * n_channels)
    return NodeHistogram(notes, summary, marks, ordered, responses, listed, whole, cells, totals)


@formula
def room_of(search: ImpuritySearch, team: int) -> NodeHistogram:
    return room_at(search, advance(search.rooms, team * search.room_size))


@formula
def pooled_cells(search: ImpuritySearch, position: int, place: int, feature: int) -> Int64s:
    """Return the pool's cells for the node at this position, and a feature of the lot that it drew at this place."""
    n_cells = search.max_bins * search.targets.n_channels
    offset = search.n_drawn_lots + feature - search.first_part if is_calendar_part(search, feature) else place
    return advance(search.pool, (position * bound_drawn_features(search) + offset) * n_cells)


@formula
def add_row(targets: Targets, cell: Int64s, row: int, count: int) -> None:
    weight = targets.weights[row * targets.weight_stride] * count
    add_together(cell, ROWS, 1)
    add_together(cell, WEIGHT, weight)
    for output in range(targets.n_outputs):
        if is_for_numbers(targets.criterion):
            add_together(cell, FIRST_VALUE + output, targets.amounts[row * targets.n_outputs + output] * count)
        else:
            add_together(cell, targets.channels[row * targets.n_outputs + output], weight)


@inlined
def list_marked_bins(room: NodeHistogram, n_bins: int) -> int:
    """List the marked bins in ascending order, clear the marks, and return how many bins there are."""
    n_listed = 0
    for part in range((n_bins + 4095) >> 12):
        marked_words = room.summary[part]
        room.summary[part] = 0
        while marked_words:
            word = (part << 6) + lowest_bit(marked_words)
            marked_words &= marked_words - 1
            bits = room.marks[word]
            room.marks[word] = 0
            while bits:
                room.listed[n_listed] = (word << 6) + lowest_bit(bits)
                n_listed, bits = n_listed + 1, bits & (bits - 1)
    return n_listed


@inlined
def list_filled_bins(room: NodeHistogram, n_bins: int, n_channels: int) -> int:
    n_listed = 0
    for bin_index in range(n_bins):
        room.listed[n_listed] = bin_index
        n_listed += room.cells[bin_index * n_channels + ROWS] > 0
    return n_listed


@inlined
def accumulate_cells(room: NodeHistogram, bins: Int64s, count: int, n_channels: int, adds_missing: bool) -> None:
    """Fill `totals` with these bins' running totals, and `whole` with their sum plus the missing bin if asked."""
    for channel in range(n_channels):
        room.whole[channel] = 0
    for position in range(count):
        cell, totals = advance(room.cells, bins[position] * n_channels), advance(room.totals, position * n_channels)
        for channel in range(n_channels):
            totals[channel] = room.whole[channel] = room.whole[channel] + cell[channel]
    for channel in range(n_channels if adds_missing else 0):
        room.whole[channel] += room.cells[channel]


@inlined
def prefetches() -> bool:
    """Whether `prefetch_bins` does anything on this device."""
    return True


@inlined
def prefetch_bins(columns: Columns, rows: Rows, feature: int, first: int, stop: int) -> None:
    """Prefetch the bins of some rows. Deep in a tree, nearly every row's bin is on a cache line of its own."""
    for index in range(first, min(stop, rows.size)):
        place = feature * columns.feature_stride + entry_row(rows.entries[index]) * columns.row_stride
        prefetch(columns.bins, place << columns.has_wide_bins)


@formula
def _sum_close_rows(columns: Columns, targets: Targets, cells: Int64s, rows: Rows, feature: int) -> None:
    """Sum rows that lie close together, for one output and one-byte bins."""
    # The fields are copied to variables first, as the compiler would otherwise reload them after each store.
    bins, row_stride = advance(columns.bins, feature * columns.feature_stride), columns.row_stride
    entries, size, n_channels = rows.entries, rows.size, targets.n_channels
    weights, weight_stride = targets.weights, targets.weight_stride
    amounts, channels, has_numbers = targets.amounts, targets.channels, is_for_numbers(targets.criterion)
    index = member()
    while index < size:
        row, count = entry_row(entries[index]), entries[index] >> 32
        cell, weight = advance(cells, int64(bins[row * row_stride]) * n_channels), weights[row * weight_stride] * count
        add_together(cell, ROWS, 1)
        add_together(cell, WEIGHT, weight)
        if has_numbers:
            add_together(cell, FIRST_VALUE, amounts[row] * count)
        else:
            add_together(cell, channels[row], weight)
        index = index + n_members()


@formula
def sum_rows_into_cells(work: Searched, targets: Targets, room: NodeHistogram, rows: Rows, feature: int) -> int:
    """Sum the rows into the room's cells for one feature, list the bins that have rows, and return their number."""
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    columns = work.columns
    bins = columns.bins
    first_cell = feature * columns.feature_stride
    is_wide = columns.has_wide_bins
    row_stride = columns.row_stride
    is_sparse = columns.lists.are_used
    marks_bins = 4 * rows.size < n_bins
    is_plain = targets.n_outputs == 1 and targets.criterion != AGREEMENT and not is_wide and not is_sparse
    index = member()
    if is_plain and not marks_bins and rows.size * _MOST_ROWS_APART >= columns.n_rows:
        _sum_close_rows(columns, targets, room.cells, rows, feature)
        index = rows.size
    while index < rows.size:
        prefetch_bins(columns, rows, feature, index + ROWS_AHEAD, index + ROWS_AHEAD + 1)
        entry = rows.entries[index]
        row = entry_row(entry)
        index = index + n_members()
        if targets.criterion == AGREEMENT and targets.channels[row] == NONE:
            continue
        place = first_cell + row * row_stride
        bin_index = listed_bin(columns.lists, feature, row) if is_sparse else read_bin(bins, is_wide, place)
        add_row(targets, advance(room.cells, bin_index * targets.n_channels), row, entry >> 32)
        if marks_bins:
            set_bit_together(room.marks, bin_index)
            set_bit_together(room.summary, bin_index >> 6)
    meet()
    return list_marked_bins(room, n_bins) if marks_bins else list_filled_bins(room, n_bins, targets.n_channels)


@formula
def take_summed_cells(work: Searched, n_channels: int, room: NodeHistogram, cells: Int64s, feature: int) -> int:
    """Copy cells that are already summed into the room, and list their bins as `sum_rows_into_cells` does."""
    n_bins = work.bin_offsets[feature + 1] - work.bin_offsets[feature]
    index = member()
    while index < n_bins * n_channels:
        room.cells[index] = cells[index]
        index += n_members()
    meet()
    return list_filled_bins(room, n_bins, n_channels)


@formula
def clear_cells(room: NodeHistogram, n_listed: int, n_channels: int) -> None:
    meet()
    position = member()
    while position < n_listed:
        cell = advance(room.cells, room.listed[position] * n_channels)
        for channel in range(n_channels):
            cell[channel] = 0
        position += n_members()
    meet()
