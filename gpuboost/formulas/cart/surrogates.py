"""Finding surrogates, the splits that best imitate a node's own, and using them for rows that lack its feature.

Each row's side goes into a spare column. The node then splits on that column, so the partition needs no special case.
"""

import numpy as np

from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.cart.impurity import AGREEMENT, FIRST_VALUE, ImpuritySearch, Searched, Targets
from gpuboost.formulas.cart.node_histograms import NodeHistogram, Rows, sum_rows_into_cells
from gpuboost.formulas.cart.splits import CutLimits, search_feature
from gpuboost.formulas.layouts.columns import bin_of_row
from gpuboost.formulas.layouts.records import (
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    NONE,
    SPLIT,
    Splits,
    has_category,
    is_among,
)
from gpuboost.formulas.nodes import left_bins
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Record, advance, at, field_pointer, int64, retype
from gpuboost.formulas.runtime.team import add_together, meet, member, n_members

N_SIDE_BINS = 3  # the spare column's bins are missing, left and right

_SPLIT_WORDS = SPLIT.itemsize // 8
_SIDE_WEIGHTS = 1  # the index in a room's notes of the two sides' weights


@formula
def copy_split(target: Record, source: Record) -> None:
    target_words = retype(field_pointer(target, "score"), np.int64)
    for word in range(_SPLIT_WORDS):
        target_words[word] = retype(field_pointer(source, "score"), np.int64)[word]


@formula
def ranked_splits_of(search: ImpuritySearch, detail: int) -> Splits:
    return advance(search.ranked_splits, detail * (search.n_ranks + 1))


@formula
def _side_of_row(work: Searched, split: Record, row: int) -> int:
    """Return 0 for left, 1 for right, or NONE if the split cannot tell. A negative `middle` swaps the sides."""
    bin_index = bin_of_row(work.columns, int64(split.feature), row)
    if bin_index == MISSING_BIN:
        return int64(NONE)
    first, count = left_bins(split)
    goes_left = is_among(bin_index, first, count)
    if work.is_categorical[split.feature]:
        if not has_category(field_pointer(split, "seen_categories"), bin_index):
            return int64(NONE)
        goes_left = has_category(field_pointer(split, "left_categories"), bin_index) != 0
    return int64(goes_left == (split.middle < 0.0))


@formula
def _insert_trial(ranked: Splits, n_ranks: int, total_weight: float) -> None:
    """Insert the surrogate just tried at its rank. Its `score` becomes the fraction of the weight it gets right."""
    trial = at(ranked, n_ranks)
    rank = n_ranks
    trial.bin, trial.score = (trial.bin + trial.next_bin - 1) >> 1, trial.gain / total_weight
    while rank > 1 and (at(ranked, rank - 1).feature == NONE or at(ranked, rank - 1).gain < trial.gain):
        rank -= 1
        if rank + 1 < n_ranks:
            copy_split(at(ranked, rank + 1), at(ranked, rank))
    if rank < n_ranks:
        copy_split(at(ranked, rank), trial)


@formula
def _write_sides(work: Searched, search: ImpuritySearch, rows: Rows, ranked: Splits, last_resort: int) -> None:
    position = member()
    while position < rows.size:
        row = entry_row(rows.entries[position])
        side = int64(NONE)
        rank = 0
        while side == NONE and rank < search.n_ranks and at(ranked, rank).feature != NONE:
            side = _side_of_row(work, at(ranked, rank), row)
            rank = rank + 1
        cell, side_bin = search.n_features * work.columns.n_rows + row, 1 + (last_resort if side == NONE else side)
        if work.columns.has_wide_bins:
            retype(work.columns.bins, np.uint16)[cell] = side_bin
        else:
            work.columns.bins[cell] = side_bin
        position += n_members()


@formula
def route_by_surrogates(
    work: Searched, search: ImpuritySearch, room: NodeHistogram, rows: Rows, node: Record, ranked: Splits
) -> None:
    """Find the node's surrogates, and write each row's side. The first of `ranked` must be the node's own split.

    Rows that no surrogate can place go to the heavier side. A surrogate is kept only if it does better than that rule.
    """
    side_weights = advance(room.notes, _SIDE_WEIGHTS)
    own = at(ranked, 0)
    channels = work.leaf_of_row
    if member() == 0:
        own.middle, own.score, side_weights[0], side_weights[1] = 1.0, 1.0, 0, 0
        for rank in range(1, search.n_ranks):
            at(ranked, rank).feature = NONE
    meet()
    position = member()
    while position < rows.size:
        entry = rows.entries[position]
        position = position + n_members()
        row = entry_row(entry)
        side = _side_of_row(work, own, row)
        channels[row] = NONE if side == NONE else FIRST_VALUE + side
        if side != NONE:
            add_together(side_weights, side, search.targets.weights[row] * (entry >> 32))
    meet()
    left_weight = side_weights[0]
    right_weight = side_weights[1]
    given = search.targets
    arrays = given.channel_starts, channels, given.amounts, given.weights
    sides = Targets(int64(AGREEMENT), int64(1), int64(FIRST_VALUE + 2), *arrays, given.weight_stride)
    majority = np.float64(max(left_weight, right_weight))
    limits = CutLimits(int64(1), int64(1), search.n_ranks > 0, False, search.lots)
    for feature in range(search.n_features):
        if feature != own.feature:
            trial = at(ranked, search.n_ranks)
            n_listed = sum_rows_into_cells(work, sides, room, rows, feature)
            agreement = search_feature(work, sides, room, n_listed, limits, node, feature, trial, majority)
            if agreement > majority and member() == 0:
                _insert_trial(ranked, search.n_ranks, np.float64(left_weight + right_weight))
    meet()
    _write_sides(work, search, rows, ranked, int64(right_weight > left_weight))
    meet()
    if member() == 0:
        own.missing_side = MISSING_RIGHT if right_weight > left_weight else MISSING_LEFT
        node.feature = search.n_features
        node.bin = 1
        node.missing_side = MISSING_RIGHT
