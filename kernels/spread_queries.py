"""Queries too large for one block. They take the steps of `formulas/boosting/queries.py` in phases, a launch each.

A launch covers a window of places. In most phases a block takes SPAN_ROWS of them, and a thread a rank. Where floats
are added in the order of the ranks, a block takes all that the window has of one query, and only adds.

A query's `Ranks` also hold what passes from one phase to the next:

| Array | For derivatives | For a metric |
|---|---|---|
| `spare_places` | In its first element, the sum of the gradients' sizes | |
| `upper_worth` | Running totals of the gains, at first | Running totals of the gains; for NDCG, within each tie |
| `lower_worth` | Running totals of the relevant rows' inverse ranks, at first | The factors of a running total |
| `gradients`, `hessians` | | The first rank and the stop of each rank's tie |
| `exponentials` | | Each rank's `none_yet`, then its term, then their running total |
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cuda import arguments as phases
from gpuboost.backends.cuda.arguments import SPAN_ROWS
from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.queries import (
    MEAN_PRECISION,
    NDCG,
    QUERY_DERIVATIVES,
    RECIPROCAL_RANK,
    Queries,
    Ranks,
    Tie,
    add_pairs,
    chance_of_miss,
    fill_keys,
    fill_ranks,
    has_pairs,
    inverse_rank,
    lay_out,
    prepare_pairs,
    rank_term,
    store_metric,
    store_no_pairs,
    store_pairs,
    value_precision,
)
from gpuboost.formulas.cuts import count_up_to
from gpuboost.formulas.runtime.pointers import advance, atomic_add, int64, retype
from kernels.ordered_sums import add_span, scale_and_add_span
from kernels.sorting import merge_span
from kernels.threads import block_in_grid, block_size, thread_in_block
from kernels.toolchain import device

_EVEN_POWERS = 0x5555555555555555


class Window(NamedTuple):
    """The phase and the range of places that one launch works on."""

    max_rows: int  # queries with no more rows are left to `query_pass`
    phase: int
    run_length: int  # the length of the runs, in a merge
    first_place: int
    stop_place: int
    first_query: int  # the queries that have a place in the window
    stop_query: int


@device
def _merge(ranks: Ranks, length: int, first: int, stop: int) -> None:
    keys, spare_keys = retype(ranks.scores, np.int64), retype(ranks.exponentials, np.int64)
    places, spare_places = ranks.places, ranks.spare_places
    if not length & _EVEN_POWERS:
        keys, spare_keys, places, spare_places = spare_keys, keys, spare_places, places
    merge_span(keys, places, ranks.size, length, spare_keys, spare_places, first, stop)


@device
def _add_pairs(queries: Queries, query: int, ranks: Ranks, key: int, first: int, stop: int) -> None:
    if first < stop:
        total_size = add_pairs(queries, query, ranks, key, first, stop)
        if thread_in_block() == 0:
            atomic_add(ranks.spare_places, 0, total_size)


@device
def _end_of_tie(ranks: Ranks, rank: int, direction: int) -> int:
    """Return the furthest rank with the same score, upwards for a direction of -1 and downwards for 1."""
    low, high = 0, rank if direction < 0 else ranks.size - 1 - rank
    while low < high:
        middle = (low + high + 1) >> 1
        if ranks.scores[rank + direction * middle] == ranks.scores[rank]:
            low = middle
        else:
            high = middle - 1
    return rank + direction * low


@device
def _tie_of(queries: Queries, ranks: Ranks, rank: int) -> Tie:
    """Return the tie that a rank is in. Except under NDCG, gains are 0 or 1, so subtracting running totals is exact."""
    first, stop = ranks.gradients[rank], ranks.hessians[rank]
    gain_before = ranks.upper_worth[first - 1] if first and queries.code != NDCG else 0.0
    return Tie(first, stop, ranks.upper_worth[stop - 1] - gain_before, gain_before)


@device
def _take_rank(queries: Queries, ranks: Ranks, phase: int, rank: int) -> None:
    """Do the part of a phase for one rank that only a spread query needs."""
    if phase == phases.FILL_RANKS:
        ranks.upper_worth[rank] = ranks.gains[rank]
        if queries.code == MEAN_PRECISION:
            ranks.lower_worth[rank] = ranks.gains[rank] * inverse_rank(rank)
        if rank == 0:
            ranks.spare_places[0] = 0
    elif phase == phases.PREPARE_PAIRS and queries.code == MEAN_PRECISION:
        value_precision(ranks, rank, ranks.upper_worth[rank], ranks.lower_worth[rank])
    elif phase == phases.FIND_TIES:
        opens_tie = rank == 0 or ranks.scores[rank - 1] != ranks.scores[rank]
        ranks.lower_worth[rank] = 0.0 if opens_tie and queries.code == NDCG else 1.0
        if rank < queries.cutoff:
            ranks.gradients[rank], ranks.hessians[rank] = _end_of_tie(ranks, rank, -1), _end_of_tie(ranks, rank, 1) + 1
    elif phase == phases.FILL_CHANCES and rank < queries.cutoff:
        tie = _tie_of(queries, ranks, rank)
        ranks.exponentials[rank] = 1.0 if rank == tie.first else 0.0
        ranks.lower_worth[rank] = 0.0 if rank == tie.first else chance_of_miss(rank - 1, tie)
    elif phase == phases.FILL_TERMS and rank < queries.cutoff:
        none_yet = ranks.exponentials[rank] if queries.code == RECIPROCAL_RANK else 1.0
        ranks.exponentials[rank] = rank_term(queries, rank, _tie_of(queries, ranks, rank), none_yet)


@device
def _take_span(
    queries: Queries, scored: Scored, query: int, phase: int, run_length: int, key: int, first: int, stop: int
) -> None:
    start, ranks = queries.starts[query], lay_out(queries, scored, query, query)
    if phase == phases.FILL_KEYS:
        fill_keys(queries, scored, start, ranks, first, stop)
    elif phase == phases.MERGE_KEYS:
        _merge(ranks, run_length, first, stop)
    elif phase == phases.PAIR_LOWER_RANKS:
        _add_pairs(queries, query, ranks, key, max(first, queries.cutoff), stop)
    elif phase == phases.STORE_PAIRS:
        store_pairs(queries, scored, start, ranks, ranks.spare_places[0], first, stop)
    elif phase == phases.STORE_METRIC:
        store_metric(queries, scored, query, ranks.exponentials[min(queries.cutoff, ranks.size) - 1], first, stop)
    else:
        if phase == phases.FILL_RANKS:
            fill_ranks(queries, scored, start, ranks, ranks.places, first, stop)
        elif phase == phases.PREPARE_PAIRS:
            prepare_pairs(queries, ranks, first, stop)
        rank = first + thread_in_block()
        while rank < stop:
            _take_rank(queries, ranks, phase, rank)
            rank += block_size()


@device
def _ranks_within(queries: Queries, query: int, first_place: int, stop_place: int) -> tuple[int, int]:
    start = queries.starts[query]
    return max(first_place - start, int64(0)), min(stop_place, queries.starts[query + 1]) - start


@device
def spread_window(queries: Queries, scored: Scored, stage: int, window: Window, key: int) -> None:
    """Run a phase in which a block takes a span of the window. A span may lie in several queries."""
    first_place = window.first_place + block_in_grid() * SPAN_ROWS
    stop_place = min(first_place + SPAN_ROWS, window.stop_place)
    stops = advance(queries.starts, window.first_query + 1)
    query = window.first_query + count_up_to(stops, window.stop_query - window.first_query, first_place)
    while queries.starts[query] < stop_place:
        if queries.starts[query + 1] - queries.starts[query] > window.max_rows:
            first, stop = _ranks_within(queries, query, first_place, stop_place)
            if stage != QUERY_DERIVATIVES or has_pairs(queries, query, key):
                _take_span(queries, scored, query, window.phase, window.run_length, key, first, stop)
            elif window.phase == phases.STORE_PAIRS:
                store_no_pairs(queries, scored, query, key, first, stop)
        query += 1


@device
def walk_window(queries: Queries, scored: Scored, stage: int, window: Window, key: int) -> None:
    """Run a phase in which a block takes all of one query that lies in the window."""
    query, phase = window.first_query + block_in_grid(), window.phase
    ranks = lay_out(queries, scored, query, query)
    if ranks.size <= window.max_rows or (stage == QUERY_DERIVATIVES and not has_pairs(queries, query, key)):
        return
    first, stop = _ranks_within(queries, query, window.first_place, window.stop_place)
    n_counted = min(queries.cutoff, ranks.size)
    if phase == phases.ADD_PRECISIONS:
        add_span(ranks.upper_worth, first, stop)
        add_span(ranks.lower_worth, first, stop)
    elif phase == phases.PAIR_TOP_RANKS:
        _add_pairs(queries, query, ranks, key, first, min(stop, n_counted))
    elif phase == phases.ADD_GAINS:
        scale_and_add_span(ranks.upper_worth, ranks.lower_worth, first, min(stop, ranks.hessians[n_counted - 1]))
    elif phase == phases.MULTIPLY_CHANCES:
        scale_and_add_span(ranks.exponentials, ranks.lower_worth, first, min(stop, n_counted))
    else:
        add_span(ranks.exponentials, first, min(stop, n_counted))
