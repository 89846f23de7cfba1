"""LambdaMART's derivatives and the ranking metrics, which sort a query's rows by score. A task is one query.

Each of the top rows is paired with every row below it. Swapping a pair would change the objective by (difference of
their gains) * (the upper row's `upper_worth` - the lower row's `lower_worth`) / (the query's ideal). NDCG counts only
those pairs. The other objectives depend on the whole order, and add a sample of the pairs further down.

Functions that take `first` and `stop` work on that span of a query, so a GPU can give a large query to many blocks.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.losses import store_derivatives
from gpuboost.formulas.boosting.residuals import sorting_key
from gpuboost.formulas.runtime.compiling import formula, inlined
from gpuboost.formulas.runtime.floats import bits_of, exp, log, power_of_two, round_to_int
from gpuboost.formulas.runtime.pointers import Float64s, Int32s, Int64s, advance, int64, retype
from gpuboost.formulas.runtime.randomness import random_bits
from gpuboost.formulas.runtime.team import add_together, meet, member, n_members, sum_of_threads

NDCG, PAIRWISE, MEAN_PRECISION, RECIPROCAL_RANK = range(4)
QUERY_DERIVATIVES, QUERY_METRIC = range(2)
ROOM_PER_ROW = 9

_LEAST_DISTANCE = 0.01  # added to the distance between two scores, as a pair's weight is divided by it
_MIN_HESSIAN = 1e-16  # a hessian of zero means a row that was not drawn
_N_DISTANCES = 8  # a row below the top ranks is paired with the rows at this many distances on either side
_LN_2 = 0.6931471805599453


class Queries(NamedTuple):
    """A table's queries. A place is a row's position when the rows are listed query by query."""

    code: int
    cutoff: int  # how many of the top ranks count
    bound: int  # a query is drawn if its random bits are below this
    starts: Int64s  # [query + 1]: each query's first place
    numbers: Int64s  # [query]: its number among the queries of all processes
    ideals: Float64s  # [query]: its sum over the ranks under a perfect order
    discounts: Float64s  # [rank]
    rows: Int32s  # [place]
    gains: Float64s  # [place]
    weights: Float64s  # [place]


class Ranks(NamedTuple):
    """One query's rows from the highest score down. Rows that tie keep the order of their places."""

    size: int
    places: Int64s  # counted from the query's first place
    spare_places: Int64s
    scores: Float64s  # this field and the next hold the keys during the sort
    exponentials: Float64s
    gains: Float64s
    upper_worth: Float64s
    lower_worth: Float64s
    gradients: Int64s
    hessians: Int64s


class Tie(NamedTuple):
    """A run of ranks that have equal scores."""

    first: int
    stop: int
    gain: float  # the total gain of these ranks
    gain_before: float  # the total gain of all earlier ranks


class Pairing(NamedTuple):
    factor: float  # converts a swap's cost to integer steps
    widest_gap: float  # the difference between two gains is clipped to this
    least_distance: float


@formula
def lay_out(queries: Queries, scored: Scored, query: int, room_query: int) -> Ranks:
    """Lay out a query's arrays in the scratch memory of `room_query`. Queries that run in turn can use the same."""
    room = advance(scored.room, ROOM_PER_ROW * queries.starts[room_query])
    count = queries.starts[query + 1] - queries.starts[query]
    whole = retype(room, np.int64)
    return Ranks(
        count,
        whole,
        advance(whole, count),
        advance(room, 2 * count),
        advance(room, 3 * count),
        advance(room, 4 * count),
        advance(room, 5 * count),
        advance(room, 6 * count),
        advance(whole, 7 * count),
        advance(whole, 8 * count),
    )


@inlined
def merge_runs(keys: Int64s, places: Int64s, count: int, length: int, to_keys: Int64s, to_places: Int64s) -> None:
    """Merge each two neighbouring runs of this length. Keys compare as uint64, and equal ones keep their order."""
    for start in range(0, count, 2 * length):
        middle, stop = min(start + length, count), min(start + 2 * length, count)
        left, right, position = start, middle, start
        while left < middle and right < stop:
            takes_right = int64(np.uint64(keys[right]) < np.uint64(keys[left]))
            source = left + (right - left) * takes_right  # a branch would be mispredicted half the time
            to_keys[position], to_places[position] = keys[source], places[source]
            left, right, position = left + 1 - takes_right, right + takes_right, position + 1
        source = left if left < middle else right
        while position < stop:
            to_keys[position], to_places[position] = keys[source], places[source]
            source, position = source + 1, position + 1


@formula
def fill_keys(queries: Queries, scored: Scored, start: int, ranks: Ranks, first: int, stop: int) -> None:
    index = first + member()
    while index < stop:
        retype(ranks.scores, np.int64)[index] = sorting_key(0.0 - scored.scores[queries.rows[start + index]])
        ranks.places[index] = index
        index += n_members()


@formula
def fill_ranks(
    queries: Queries, scored: Scored, start: int, ranks: Ranks, sorted_places: Int64s, first: int, stop: int
) -> None:
    """Fill the places, scores and gains of these ranks from the sorted order."""
    rank = first + member()
    while rank < stop:
        place = ranks.places[rank] = sorted_places[rank]
        ranks.scores[rank] = scored.scores[queries.rows[start + place]]
        ranks.gains[rank] = queries.gains[start + place]
        rank += n_members()


@formula
def _rank(queries: Queries, scored: Scored, start: int, ranks: Ranks) -> None:
    keys, spare_keys = retype(ranks.scores, np.int64), retype(ranks.exponentials, np.int64)
    places, spare_places = ranks.places, ranks.spare_places
    fill_keys(queries, scored, start, ranks, int64(0), ranks.size)
    length = int64(1)
    while length < ranks.size:
        meet()
        merge_runs(keys, places, ranks.size, length, spare_keys, spare_places)
        keys, spare_keys, places, spare_places = spare_keys, keys, spare_places, places
        length *= 2
    meet()
    fill_ranks(queries, scored, start, ranks, places, int64(0), ranks.size)
    meet()


@formula
def inverse_rank(rank: int) -> float:
    return 1.0 / (rank + 1)


@formula
def value_precision(ranks: Ranks, rank: int, n_relevant: float, inverse_ranks: float) -> None:
    """Set a rank's two worths under mean average precision.

    A relevant row that moves down loses its own precision, and lowers that of each relevant row that it passes.
    `n_relevant` counts the relevant rows down to this rank, and `inverse_ranks` adds up their inverse ranks.
    """
    gain, inverse = ranks.gains[rank], inverse_rank(rank)
    ranks.upper_worth[rank] = (n_relevant - gain + 1.0) * inverse - inverse_ranks
    ranks.lower_worth[rank] = (n_relevant + gain) * inverse - inverse_ranks


@formula
def _value_precisions(ranks: Ranks) -> None:
    n_relevant = inverse_ranks = 0.0
    for rank in range(ranks.size):
        n_relevant += ranks.gains[rank]
        inverse_ranks += ranks.gains[rank] * inverse_rank(rank)
        value_precision(ranks, rank, n_relevant, inverse_ranks)


@formula
def prepare_pairs(queries: Queries, ranks: Ranks, first: int, stop: int) -> None:
    """Fill the ranks' exponentials and worths, and zero their sums. For mean precision, see `value_precision`."""
    top_score = ranks.scores[0]
    rank = first + member()
    while rank < stop:
        ranks.exponentials[rank] = exp(ranks.scores[rank] - top_score)
        ranks.gradients[rank] = ranks.hessians[rank] = 0
        rank += n_members()
    rank = first + member()
    while rank < stop and queries.code != MEAN_PRECISION:
        ranks.upper_worth[rank] = queries.discounts[rank] if queries.code == NDCG else 1.0
        ranks.lower_worth[rank] = queries.discounts[rank] if queries.code == NDCG else 0.0
        rank += n_members()


@formula
def _pair_derivatives(
    pairing: Pairing, gap: float, worth: float, distance: float, upper: float, lower: float
) -> tuple[float, float]:
    """Return the lower row's gradient and the hessian of both rows. `upper` and `lower` are their exponentials.

    With p the chance of the wrong order and w the swap's cost over the distance, the results are ±p w and p (1 - p) w.
    """
    cost = (abs(gap) if abs(gap) < pairing.widest_gap else pairing.widest_gap) * worth * pairing.factor
    distance += pairing.least_distance
    inverse = 1.0 / ((upper + lower) * distance)
    size = (lower if gap > 0.0 else upper) * inverse * cost
    return size if gap > 0.0 else -size, (upper if gap > 0.0 else lower) * inverse * distance * size


@formula
def _add_top_pairs(ranks: Ranks, pairing: Pairing, upper: int, first: int, stop: int) -> int:
    """Add the pairs of rank `upper` with each lower rank of the span. Return this thread's sum of |gradient|."""
    score, exponential = ranks.scores[upper], ranks.exponentials[upper]
    gain, worth = ranks.gains[upper], ranks.upper_worth[upper]
    gradient = hessian = total_size = 0
    lower = max(upper + 1, first) + member()
    while lower < stop:
        differences = gain - ranks.gains[lower], worth - ranks.lower_worth[lower], score - ranks.scores[lower]
        pair = _pair_derivatives(pairing, *differences, exponential, ranks.exponentials[lower])
        push, curvature = round_to_int(pair[0]), round_to_int(pair[1])
        ranks.gradients[lower] += push
        ranks.hessians[lower] += curvature
        gradient, hessian, total_size = gradient - push, hessian + curvature, total_size + abs(push)
        lower += n_members()
    gradient, hessian = sum_of_threads(gradient), sum_of_threads(hessian)
    if member() == 0:
        add_together(ranks.gradients, upper, gradient)
        add_together(ranks.hessians, upper, hessian)
    return total_size


@formula
def _add_sampled_pairs(ranks: Ranks, pairing: Pairing, cutoff: int, key: int, first: int, stop: int) -> int:
    """Add a sample of the pairs among the ranks from `cutoff` on. Return this thread's sum of |gradient|.

    Those ranks form a ring. Each row takes partners at a few distances on it, and scales their sum to stand for all.
    """
    count = ranks.size - cutoff
    n_distances = min(count - 1, _N_DISTANCES)
    stride, phase = (count - 1) / n_distances, float(key) / 2.0**32
    total_size = 0
    rank = max(cutoff, first) + member()
    while rank < stop:
        gradient = hessian = size = 0.0
        for turn in range(2 * n_distances):
            distance = min(1 + int64(((turn >> 1) + phase) * stride), count - 1)
            partner = rank + (count - distance if turn & 1 else distance)
            partner -= count if partner >= ranks.size else 0
            upper, lower = min(rank, partner), max(rank, partner)
            gap, worth = ranks.gains[upper] - ranks.gains[lower], ranks.upper_worth[upper] - ranks.lower_worth[lower]
            exponentials = ranks.exponentials[upper], ranks.exponentials[lower]
            pair = _pair_derivatives(pairing, gap, worth, ranks.scores[upper] - ranks.scores[lower], *exponentials)
            gradient += pair[0] if rank == lower else -pair[0]
            hessian, size = hessian + pair[1], size + abs(pair[0])
        # All distances together would meet each partner twice, and each pair from both sides.
        ranks.gradients[rank] += round_to_int(0.5 * stride * gradient)
        ranks.hessians[rank] += round_to_int(0.5 * stride * hessian)
        total_size += round_to_int(0.25 * stride * size)
        rank += n_members()
    return total_size


@formula
def _choose_scale(queries: Queries, size: int) -> float:
    """Return the integer steps in a derivative of 1. A pair adds at most 100, and a query's sum must fit 62 bits."""
    n_partners = queries.cutoff if queries.code == NDCG else size
    pair_bits = (bits_of(float(size) * float(n_partners)) >> 52) - 1022
    return power_of_two(min(55 - pair_bits, 38))


@formula
def _is_drawn(queries: Queries, query: int, key: int) -> bool:
    return random_bits(key, queries.numbers[query]) < queries.bound


@formula
def has_pairs(queries: Queries, query: int, key: int) -> bool:
    return _is_drawn(queries, query, key) and queries.ideals[query] != 0.0


@formula
def store_no_pairs(queries: Queries, scored: Scored, query: int, key: int, first: int, stop: int) -> None:
    pair = 0.0, _MIN_HESSIAN if _is_drawn(queries, query, key) else 0.0
    place = queries.starts[query] + first + member()
    while place < queries.starts[query] + stop:
        store_derivatives(scored.derivatives, int64(queries.rows[place]), pair, 1.0, 1.0)
        place += n_members()


@formula
def add_pairs(queries: Queries, query: int, ranks: Ranks, key: int, first: int, stop: int) -> int:
    """Add the derivatives of a span's pairs, and return their sum of |gradient|.

    Several spans may run at the same time if they all lie below the top ranks.
    """
    scale = _choose_scale(queries, ranks.size)
    least_distance = 1.0 if ranks.scores[0] == ranks.scores[ranks.size - 1] else _LEAST_DISTANCE
    pairing = Pairing(scale / queries.ideals[query], np.inf if queries.code == NDCG else 1.0, least_distance)
    own_total = 0
    for upper in range(min(queries.cutoff, stop - 1)):
        own_total += _add_top_pairs(ranks, pairing, upper, first, stop)
    if queries.code != NDCG and ranks.size > queries.cutoff + 1:
        sample_key = random_bits(random_bits(key, queries.numbers[query]), queries.numbers[query])
        own_total += _add_sampled_pairs(ranks, pairing, queries.cutoff, sample_key, first, stop)
    return sum_of_threads(own_total)


@formula
def store_pairs(
    queries: Queries, scored: Scored, start: int, ranks: Ranks, total_size: int, first: int, stop: int
) -> None:
    """Store a span's derivatives, scaled so that a query's pull grows only as the log of its sum of |gradient|."""
    scale = _choose_scale(queries, ranks.size)
    total = 2.0 * float(total_size) / scale
    unit = (log(1.0 + total) / total if total > 1e-8 else 1.0) / (_LN_2 * scale)
    rank = first + member()
    while rank < stop:
        place = start + ranks.places[rank]
        pair = float(ranks.gradients[rank]) * unit, float(ranks.hessians[rank]) * unit + _MIN_HESSIAN
        store_derivatives(scored.derivatives, int64(queries.rows[place]), pair, 1.0, queries.weights[place])
        rank += n_members()


@formula
def _fill_derivatives(queries: Queries, scored: Scored, query: int, ranks: Ranks, key: int) -> None:
    start, first, stop = queries.starts[query], int64(0), ranks.size
    if not has_pairs(queries, query, key):
        store_no_pairs(queries, scored, query, key, first, stop)
        return
    _rank(queries, scored, start, ranks)
    prepare_pairs(queries, ranks, first, stop)
    if queries.code == MEAN_PRECISION and member() == 0:
        _value_precisions(ranks)
    meet()
    store_pairs(queries, scored, start, ranks, add_pairs(queries, query, ranks, key, first, stop), first, stop)


@formula
def rank_term(queries: Queries, rank: int, tie: Tie, none_yet: float) -> float:
    """Return what a rank adds to the metric. `none_yet` is the chance that no earlier rank of its tie is relevant."""
    n_tied = tie.stop - tie.first
    if queries.code == NDCG:
        return tie.gain / n_tied * queries.discounts[rank]
    if queries.code == MEAN_PRECISION:
        tied_before = (rank - tie.first) * (tie.gain - 1.0) / max(n_tied - 1, 1)
        return tie.gain / n_tied * (tie.gain_before + tied_before + 1.0) / (rank + 1)
    return 0.0 if tie.gain_before > 0.0 else none_yet * tie.gain / (tie.stop - rank) / (rank + 1)


@formula
def chance_of_miss(rank: int, tie: Tie) -> float:
    """Return the chance that this rank is not relevant, given that no earlier rank of its tie is."""
    return 1.0 - tie.gain / (tie.stop - rank)


@formula
def _sum_over_ranks(queries: Queries, ranks: Ranks) -> float:
    """Sum the metric's terms. Ties are averaged over all their orders, so the table's order cannot flatter a model."""
    total = gain_before = 0.0
    first, n_counted = int64(0), min(queries.cutoff, ranks.size)
    while first < n_counted and not (queries.code == RECIPROCAL_RANK and gain_before > 0.0):
        stop, gain = first + 1, ranks.gains[first]
        while stop < ranks.size and ranks.scores[stop] == ranks.scores[first]:
            stop, gain = stop + 1, gain + ranks.gains[stop]
        tie, none_yet = Tie(first, stop, gain, gain_before), 1.0
        for rank in range(first, min(stop, n_counted)):
            total += rank_term(queries, rank, tie, none_yet)
            if queries.code == RECIPROCAL_RANK:
                none_yet *= chance_of_miss(rank, tie)
        first, gain_before = stop, gain_before + gain
    return total


@formula
def store_metric(queries: Queries, scored: Scored, query: int, total: float, first: int, stop: int) -> None:
    """Divide the query's metric evenly among its rows. A query with no relevant row scores 1."""
    start, ideal = queries.starts[query], queries.ideals[query]
    row_value = (total / ideal if ideal > 0.0 else 1.0) / (queries.starts[query + 1] - start)
    index = first + member()
    while index < stop:
        scored.losses[queries.rows[start + index]] = row_value
        index += n_members()


@formula
def _fill_metric(queries: Queries, scored: Scored, query: int, ranks: Ranks) -> None:
    _rank(queries, scored, queries.starts[query], ranks)
    if member() == 0:
        ranks.upper_worth[0] = _sum_over_ranks(queries, ranks) if queries.ideals[query] > 0.0 else 0.0
    meet()
    store_metric(queries, scored, query, ranks.upper_worth[0], int64(0), ranks.size)


@formula
def run_query(queries: Queries, scored: Scored, stage: int, query: int, room_query: int, key: int) -> None:
    ranks = lay_out(queries, scored, query, room_query)
    if stage == QUERY_DERIVATIVES:
        _fill_derivatives(queries, scored, query, ranks, key)
    else:
        _fill_metric(queries, scored, query, ranks)
