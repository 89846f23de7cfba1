"""Searching the four numeric features of a narrow tile at once, with one feature in each lane of a vector.

In a small table most of the time goes to bins, and not to rows. With the features side by side, a running total over
the bins is a plain vector add, and one pass clears the cells, subtracts a sibling's sums and scores every cut.

Such a tile's cells are [bin][feature][2], and its histogram is [bin][gradient, hessian][feature]. A feature with
fewer bins than the others repeats its totals, and the lowest of equal cuts wins, so those further cuts never count.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth.flush import hessians_of, to_floats
from gpuboost.backends.cpu.growth.needed_bytes import NeededBytes
from gpuboost.backends.cpu.growth.scratch import Scratch, range_of
from gpuboost.backends.cpu.growth.tiles import BYTE_VALUES, N_LANES
from gpuboost.backends.cpu.runtime.intrinsics import stack_array
from gpuboost.backends.cpu.runtime.vectors import Vector, add_pair, join, load, pick, repeat, store, true_bits, where
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.gains import score_of_pulls, score_to_beat
from gpuboost.formulas.layouts.records import MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN, NONE
from gpuboost.formulas.layouts.workspace import Rules, Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, Record, advance, at, int64, retype
from gpuboost.formulas.runtime.team import count_bits

_BIN_SUMS = 2 * N_LANES
_ALL_SCORES = BYTE_VALUES * N_LANES
_FROM_CELLS, _BY_SUBTRACTION, _WITHOUT_MISSING = range(3)


class _Scan(NamedTuple):
    """One node's search of one tile."""

    n_bins: int
    is_searched: bool  # if not, its histogram is needed only for subtraction
    gradient: float  # this field and the next are the node's totals
    hessian: float
    rules: Rules
    sums: Float64s  # where the node's histogram goes


@inlined
def pays_side_by_side(needs: NeededBytes, n_members: int) -> bool:
    """Whether a family searches such a tile side by side. One that leaves the pool alone may take single features."""
    n_searched = count_bits(needs.searched[0]) + count_bits(needs.searched[1])
    touches_pool = needs.subtracts or needs.is_kept[0] or needs.is_kept[1]
    return (needs.summed[0] | needs.summed[1]) != 0 and (touches_pool or n_searched > 2 * n_members)


@inlined
def _add_rows(work: Workspace, scratch: Scratch, tile: int, node: int, cells: Int64s) -> Vector:
    """Add a node's rows to the cells, and return the sum of their pairs in every lane."""
    first = at(work.nodes, node).tree * work.sizes.n_rows
    entries, rounded = advance(work.entries, first), advance(scratch.rounded, 2 * first)
    words = retype(advance(scratch.tiles.cells, tile * scratch.tiles.tile_stride), np.uint32)
    total = repeat(int64(0), 2)
    for shard in range(scratch.n_shards):
        bounds = range_of(scratch, shard, node)
        for index in range(bounds[0], bounds[1]):
            bins, pair = int64(words[entries[index]]), load(rounded, 2 * entries[index], 2)
            total = total + pair
            for lane in range(N_LANES):
                # The two middle features change places, so that AVX2 can part gradients from hessians in one step.
                add_pair(cells, N_LANES * (bins >> 8 * lane & 0xFF) + (lane >> 1 | (lane & 1) << 1), pair)
    return join(join(total, total), join(total, total))


@inlined
def _as_sums(cell: Vector) -> tuple[Vector, Vector]:
    return to_floats(pick(cell, (0, 4, 2, 6))), to_floats(hessians_of(pick(cell, (1, 5, 3, 7))))


@inlined
def _scan_bins(source: int, scan: _Scan, cells: Int64s, whole: Float64s, part: Float64s, scores: Float64s) -> Vector:
    """Write the score of each cut and return each feature's best. `source` is a constant, so each has its own loop.

    The left sides come from the cells, or are `whole` less `part`, or are `whole` less its bin of missing values.
    """
    rules, zeros = scan.rules, repeat(0.0, N_LANES)
    top, running = zeros, repeat(int64(0), _BIN_SUMS)
    moved_gradient, moved_hessian = load(part, 0, N_LANES), load(part, N_LANES, N_LANES)
    for place in range(0, scan.n_bins * _BIN_SUMS, _BIN_SUMS):
        if source == _FROM_CELLS:
            running = running + load(cells, place, _BIN_SUMS)
            store(cells, place, repeat(int64(0), _BIN_SUMS))
            gradient, hessian = _as_sums(running)
        else:
            if source == _BY_SUBTRACTION:
                moved_gradient, moved_hessian = load(part, place, N_LANES), load(part, place + N_LANES, N_LANES)
            gradient = load(whole, place, N_LANES) - moved_gradient
            hessian = load(whole, place + N_LANES, N_LANES) - moved_hessian
        if source != _WITHOUT_MISSING:
            store(scan.sums, place, gradient)
            store(scan.sums, place + N_LANES, hessian)
        if scan.is_searched:
            right, right_hessian = repeat(scan.gradient, N_LANES) - gradient, repeat(scan.hessian, N_LANES) - hessian
            score = score_of_pulls(gradient, right, hessian + rules.reg_lambda, right_hessian + rules.reg_lambda)
            lighter = where(hessian < right_hessian, hessian, right_hessian)
            score = where(lighter >= rules.min_hessian, score, zeros)
            store(scores, place >> 1, score)
            top = where(score > top, score, top)
    return top


@inlined
def _find_lowest_bin(scores: Float64s, lane: int, top: float) -> int:
    lowest = int64(0)
    while scores[N_LANES * lowest + lane] != top:
        lowest += 1
    return lowest


@subroutine
def _offer_splits(
    scan: _Scan, tops: Float64s, scores: Float64s, first_feature: int, searched: int, best: Record
) -> None:
    """Replace `best` if a searched feature beats it. The given scores are those that send missing values left."""
    right_tops, right_scores = stack_array(N_LANES, np.float64), stack_array(_ALL_SCORES, np.float64)
    missing = true_bits(load(scan.sums, 0, _BIN_SUMS) != 0.0)
    lanes_with_missing = searched & (missing | missing >> N_LANES)
    if lanes_with_missing:
        unused = retype(right_scores, np.int64)
        store(right_tops, 0, _scan_bins(int64(_WITHOUT_MISSING), scan, unused, scan.sums, scan.sums, right_scores))
    floor = score_to_beat(scan.gradient, scan.hessian, scan.rules)
    winner, top = int64(NONE), floor if best.feature == NONE else best.score
    for lane in range(N_LANES):
        if not lanes_with_missing >> lane & 1:
            right_tops[lane] = 0.0
        elif not scan.sums[N_LANES + lane] > 0.0:  # rows with no hessian count as none, and so have no choice of side
            tops[lane] = 0.0
        if searched >> lane & 1 and max(tops[lane], right_tops[lane]) > top:
            winner, top = lane, max(tops[lane], right_tops[lane])
    if winner == NONE:
        return
    left_bin = _find_lowest_bin(scores, winner, top) if tops[winner] == top else BYTE_VALUES
    right_bin = _find_lowest_bin(right_scores, winner, top) if right_tops[winner] == top else BYTE_VALUES
    best.score, best.gain, best.feature, best.bin = top, top - floor, first_feature + winner, min(left_bin, right_bin)
    best.missing_side = MISSING_LEFT if left_bin < right_bin else MISSING_RIGHT
    if not scan.sums[N_LANES + winner] > 0.0:
        best.missing_side = MISSING_UNSEEN


@subroutine
def search_side_by_side(
    work: Workspace,
    scratch: Scratch,
    thread: int,
    tile: int,
    members: tuple[int, int],
    needs: NeededBytes,
    candidates: tuple[int, int],
) -> None:
    scores, tops, totals = (
        stack_array(_ALL_SCORES, np.float64),
        stack_array(N_LANES, np.float64),
        stack_array(_BIN_SUMS, np.float64),
    )
    cells = advance(scratch.accumulators, thread * scratch.accumulator_size)
    rules = search_rules(work, at(work.trees, at(work.nodes, members[0]).tree))
    n_bins, first_feature = scratch.tiles.side_by_side_bins[tile], scratch.tiles.byte_features[N_LANES * tile]
    last = (n_bins - 1) * _BIN_SUMS
    sibling = advance(scratch.unkept_sums, 2 * thread * scratch.tile_sums)
    for member in range(1 if members[1] == NONE else 2):
        kept = advance(
            scratch.pool, at(work.nodes, members[member]).slot * scratch.slot_sums + scratch.tile_starts[tile]
        )
        sums = (
            kept if needs.is_kept[member] else advance(scratch.unkept_sums, (2 * thread + member) * scratch.tile_sums)
        )
        subtracts = member == 1 and needs.subtracts
        if not needs.summed[member]:
            continue
        if subtracts:
            store(totals, 0, load(kept, last, _BIN_SUMS) - load(sibling, last, _BIN_SUMS))
        else:
            gradients, hessians = _as_sums(_add_rows(work, scratch, tile, members[member], cells))
            store(totals, 0, join(gradients, hessians))
        is_searched = needs.searched[member] != 0 and totals[N_LANES] >= 2.0 * rules.min_hessian
        scan = _Scan(n_bins, is_searched, totals[0], totals[N_LANES], rules, sums)
        if subtracts:
            store(tops, 0, _scan_bins(int64(_BY_SUBTRACTION), scan, cells, kept, sibling, scores))
        else:
            store(tops, 0, _scan_bins(int64(_FROM_CELLS), scan, cells, sums, sums, scores))
        if is_searched:
            best = at(work.candidates, candidates[member])
            _offer_splits(scan, tops, scores, first_feature, needs.searched[member], best)
        sibling = sums
