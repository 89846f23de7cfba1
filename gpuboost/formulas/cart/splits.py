"""Finding a node's best split under an impurity. One team searches a share of one node's lots."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.boosting.fixed_point import entry_row
from gpuboost.formulas.cart.impurity import (
    AGREEMENT,
    FIRST_VALUE,
    NO_GAIN,
    NO_SPLIT,
    ROWS,
    WEIGHT,
    ImpuritySearch,
    Searched,
    Targets,
    agreements,
    cut_gain,
    is_for_numbers,
    side_means,
)
from gpuboost.formulas.cart.node_histograms import (
    ROWS_AHEAD,
    NodeHistogram,
    Rows,
    accumulate_cells,
    clear_cells,
    pooled_cells,
    prefetch_bins,
    prefetches,
    sum_rows_into_cells,
    take_summed_cells,
)
from gpuboost.formulas.cycles import is_in_last_cycle
from gpuboost.formulas.layouts.records import (
    CATEGORY_WORDS,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    NONE,
)
from gpuboost.formulas.nodes import side_of_missing_category
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Int32s, Int64s, Record, advance, at, field_pointer, int64, retype
from gpuboost.formulas.runtime.randomness import random_bits, shuffled_place
from gpuboost.formulas.runtime.team import NO_RANK, best_of_threads, meet, member, n_members

_ROTATION_COUNTER = 7
_FIRST_CUT_COUNTER = 1 << 20  # each lot adds its own number to this


class CutLimits(NamedTuple):
    min_rows: int  # the least that each side must have
    min_weight: int
    ignores_missing: bool
    draws_cuts: bool
    lots: Int32s  # [feature]


class Share(NamedTuple):
    """The drawn lots of a node that one team searches, given as places in the node's order of lots."""

    first: int
    stop: int
    pool_position: int  # the node's position in the pool, or NONE if its rows are yet to be summed


class _Order(NamedTuple):
    """A sequence of bins. A cut sends those up to some position left."""

    bins: Int64s
    size: int
    missing_side: int


@formula
def _order_categories(room: NodeHistogram, categories: Int64s, count: int, n_channels: int, channel: int) -> None:
    """Sort the categories into `room.ordered` by their mean in one channel, by counting those that precede each."""
    responses = retype(room.responses, np.float64)
    index = member()
    while index < count:
        cell = advance(room.cells, categories[index] * n_channels)
        responses[index], index = np.float64(cell[channel]) / np.float64(cell[WEIGHT]), index + n_members()
    meet()
    index = member()
    while index < count:
        response = responses[index]
        rank = 0
        for other in range(count):
            rank += (responses[other] < response) | ((responses[other] == response) & (other < index))
        room.ordered[rank], index = categories[index], index + n_members()
    meet()


@formula
def _draw_position(order: _Order, is_categorical: bool, draw: int) -> int:
    """Return a random cut's position: uniform among the categories' cuts, or over the node's range of numeric bins."""
    if is_categorical:
        return (draw * (order.size - 1)) >> 32
    position = int64(order.bins[0] == MISSING_BIN)
    last_left = order.bins[position] + ((draw * (order.bins[order.size - 1] - order.bins[position])) >> 32)
    while position + 1 < order.size and order.bins[position + 1] <= last_left:
        position += 1
    return position


@formula
def _keeps_order(node: Record, direction: int, means: tuple[float, float], parts_only_missing: bool) -> bool:
    """Whether a cut keeps the monotone constraint. A cut that only parts missing from present may go either way."""
    rises = means[0] <= means[1] if parts_only_missing else direction > 0
    least, greatest = means if rises else (means[1], means[0])
    return direction != NO_SPLIT and node.lower <= least <= greatest <= node.upper


@formula
def _best_cut(
    targets: Targets, room: NodeHistogram, order: _Order, limits: CutLimits, node: Record, direction: int, drawn: int
) -> tuple[float, int]:
    """Return the top gain and the first position that has it. Unless `drawn` is NONE, only that position is tried."""
    n_channels = targets.n_channels
    accumulate_cells(room, order.bins, order.size, n_channels, order.missing_side == MISSING_RIGHT)
    meet()
    most_rows, most_weight = room.whole[ROWS] - limits.min_rows, room.whole[WEIGHT] - limits.min_weight
    top_gain = NO_GAIN
    top_position = int64(NO_RANK)
    # Skip the cut with only the missing on its left, which has no threshold. The other order tries its mirror image.
    position = member() + max(drawn, int64(order.missing_side == MISSING_LEFT))
    stop = order.size if drawn == NONE else drawn + 1
    while position < stop:
        left = advance(room.totals, position * n_channels)
        if limits.min_rows <= left[ROWS] <= most_rows and limits.min_weight <= left[WEIGHT] <= most_weight:
            gain = cut_gain(targets, left, room.whole)
            is_last = position + 1 == order.size
            if direction and not _keeps_order(node, direction, side_means(n_channels, left, room.whole), is_last):
                gain = NO_GAIN
            top_gain, top_position = (gain, position) if gain > top_gain else (top_gain, top_position)
        position += n_members()
    return best_of_threads(top_gain, top_position)


@formula
def _write_categories(order: _Order, last_position: int, best: Record) -> None:
    left_categories, seen_categories = field_pointer(best, "left_categories"), field_pointer(best, "seen_categories")
    for word in range(CATEGORY_WORDS):
        left_categories[word] = seen_categories[word] = 0
    for position in range(order.size):
        word, bit = order.bins[position] >> 5, 1 << (order.bins[position] & 31)
        seen_categories[word] |= bit
        left_categories[word] |= bit if position <= last_position else 0
    best.missing_side = side_of_missing_category(best)


@formula
def search_feature(
    work: Searched,
    targets: Targets,
    room: NodeHistogram,
    n_listed: int,
    limits: CutLimits,
    node: Record,
    feature: int,
    best: Record,
    floor: float,
) -> float:
    """Search one feature's cells, replace `best` if they gain more than `floor`, and return the gain to beat next.

    Numbers are tried with the missing values on either side. Categories are sorted by each class or output in turn. One
    output or two classes need only one order, whose best cut is the best of all subsets. The cells end up cleared.
    """
    is_categorical = work.is_categorical[feature] != 0
    n_missing = int64(n_listed > 0 and room.listed[0] == MISSING_BIN)
    n_skipped = n_missing if limits.ignores_missing else 0
    n_orders = 1 + n_missing - n_skipped
    if is_categorical:
        n_orders = targets.n_channels - FIRST_VALUE
        n_orders = 1 if n_orders == 2 and targets.n_outputs == 1 and not is_for_numbers(targets.criterion) else n_orders
    direction = int64(work.choice.directions[feature]) if work.choice.has_directions else 0
    for turn in range(n_orders if n_listed - n_skipped > 1 else 0):
        order = _Order(advance(room.listed, n_skipped), n_listed - n_skipped, int64(MISSING_UNSEEN))
        if is_categorical:
            _order_categories(room, order.bins, order.size, targets.n_channels, FIRST_VALUE + turn)
            order = _Order(room.ordered, order.size, order.missing_side)
        elif n_orders == 2:
            side = int64(MISSING_LEFT if turn else MISSING_RIGHT)
            order = _Order(advance(room.listed, 1 - turn), n_listed - 1 + turn, side)
        drawn = int64(NONE)
        if limits.draws_cuts:
            # A date and its parts are cut equally far into their ranges, or luck would let a part fit the trend.
            draw = random_bits(node.key, _FIRST_CUT_COUNTER + int64(limits.lots[feature]))
            drawn = _draw_position(order, is_categorical, draw)
        gain, position = _best_cut(targets, room, order, limits, node, direction, drawn)
        if gain > floor and member() == 0:
            best.gain = gain
            best.feature = feature
            best.missing_side = order.missing_side
            best.bin = order.bins[position]
            best.next_bin = order.bins[position + 1] if position + 1 < order.size else NONE
            if is_categorical:
                _write_categories(order, position, best)
            if direction:
                means = side_means(targets.n_channels, advance(room.totals, position * targets.n_channels), room.whole)
                best.middle = means[0] * 0.5 + means[1] * 0.5
            if targets.criterion == AGREEMENT:
                alike, swapped = agreements(advance(room.totals, position * targets.n_channels), room.whole)
                best.middle = 1.0 if alike >= swapped else -1.0
        floor = gain if gain > floor else floor
        meet()
    clear_cells(room, n_listed, targets.n_channels)
    return floor


@formula
def _is_impure(search: ImpuritySearch, rows: Rows) -> bool:
    kind = search.kinds[entry_row(rows.entries[0])]
    first = 0
    found = 0.0
    while first < rows.size and found == 0.0:
        index, first = first + member(), first + n_members()
        differs = index < rows.size and search.kinds[entry_row(rows.entries[index])] != kind
        found = best_of_threads(1.0 if differs else 0.0, int64(0))[0]
    return found > 0.0


@formula
def feature_at(search: ImpuritySearch, node: Record, place: int) -> int:
    """Return the first feature of the lot at this place in the node's order."""
    # Each node of a forest has an order of its own, or the first columns would win all the ties in small nodes.
    lot = place
    if search.n_drawn_lots < search.n_lots:
        lot = shuffled_place(node.key, place, search.n_lots)
    elif search.shuffles_lots:
        lot += (random_bits(node.key, int64(_ROTATION_COUNTER)) * search.n_lots) >> 32
        lot = lot - search.n_lots if lot >= search.n_lots else lot
    return lot + search.n_parts if lot >= search.first_part else lot


@formula
def feature_after(search: ImpuritySearch, feature: int) -> int:
    """Return the next feature in this one's lot, or NONE."""
    return int64(search.next_in_lot[feature]) if search.n_parts else int64(NONE)


@formula
def deal_lots(search: ImpuritySearch, share: int, n_shares: int) -> tuple[int, int]:
    """Divide the drawn lots into nearly equal shares, and return where this share starts and stops."""
    size = int64(np.uint32(search.n_drawn_lots) // np.uint32(n_shares))
    n_longer = search.n_drawn_lots - size * n_shares
    return share * size + min(share, n_longer), (share + 1) * size + min(share + 1, n_longer)


@formula
def search_node(
    work: Searched,
    search: ImpuritySearch,
    targets: Targets,
    room: NodeHistogram,
    rows: Rows,
    node: Record,
    share: Share,
    best: Record,
) -> None:
    """Write the best split in a share of lots to `best`. If no drawn lot can split, try the others in turn.

    A date is searched before its parts, and so wins a tie with them. A tie means that the node's rows show no cycle.
    """
    n_drawn = search.n_drawn_lots
    if member() == 0:
        best.feature = NONE
    if rows.size < search.min_split_rows or not _is_impure(search, rows):
        return
    min_weight = at(search.limits, node.tree).min_weight
    limits = CutLimits(search.min_leaf_rows, min_weight, search.n_ranks > 0, search.draws_cuts > 0, search.lots)
    place, stop = share.first, share.stop
    gain = NO_GAIN
    following = feature_at(search, node, place)
    prefetch_bins(work.columns, rows, following, int64(0), int64(ROWS_AHEAD))
    while place < stop or (gain < 0.0 and n_drawn <= place < search.n_lots):
        # A GPU has no other use for `following`, and no register in which to keep it during a search.
        feature, place = following if prefetches() else feature_at(search, node, place), place + 1
        following = feature_at(search, node, min(place, search.n_lots - 1))
        prefetch_bins(work.columns, rows, following, int64(0), int64(ROWS_AHEAD if place < stop else 0))
        while feature != NONE:
            if is_in_last_cycle(search.last_cycles, work.nodes, node, feature):
                feature = feature_after(search, feature)
                continue
            if share.pool_position != NONE and place <= n_drawn:
                cells = pooled_cells(search, share.pool_position, place - 1, feature)
                n_listed = take_summed_cells(work, targets.n_channels, room, cells, feature)
            else:
                n_listed = sum_rows_into_cells(work, targets, room, rows, feature)
            gain = search_feature(work, targets, room, n_listed, limits, node, feature, best, gain)
            feature = feature_after(search, feature)
        if rows.size == 2 and gain >= 0.0:  # two rows can be split in only one way
            break
    if member() == 0:
        best.score = gain if place <= n_drawn else NO_GAIN


@formula
def is_worth_taking(search: ImpuritySearch, node: Record, split: Record) -> bool:
    return split.feature != NONE and split.gain >= at(search.limits, node.tree).min_gain


@formula
def bound_child(work: Searched, node: Record, split: Record, side: int, child: Record) -> None:
    """Set a child's monotone bounds. A split that only parts missing from present values adds no bound."""
    is_bounding = work.choice.has_directions and split.next_bin != NONE
    direction = int64(work.choice.directions[split.feature]) if is_bounding else 0
    rise = direction if side else -direction
    child.lower = split.middle if rise > 0 else node.lower
    child.upper = split.middle if rise < 0 else node.upper
