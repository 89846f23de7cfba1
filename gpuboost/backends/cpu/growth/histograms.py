"""Histograms of one node over one tile of features.

Rows are added to integer accumulators that stay in the core's cache; `flush.py` gives their layout.
"""

import numpy as np

from gpuboost.backends.cpu.growth.flush import BYTE_CELLS, flush, with_count
from gpuboost.backends.cpu.growth.needed_bytes import usable_bytes
from gpuboost.backends.cpu.growth.scratch import PARTIALS_PER_THREAD, Scratch, range_of
from gpuboost.backends.cpu.growth.tiles import MAX_TILE_WIDTH, tile_bytes
from gpuboost.backends.cpu.runtime.intrinsics import call_address, scalar, stack_array
from gpuboost.backends.cpu.runtime.task_board import N_CALLED_THREADS
from gpuboost.backends.cpu.runtime.vectors import add_pair, load, store
from gpuboost.formulas.boosting.fixed_point import coarse_steps, component_entry, derivatives_of, entry_row, exact_steps
from gpuboost.formulas.layouts.records import N_CHANNELS, NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_families, family_members
from gpuboost.formulas.runtime.compiling import c_function, inlined, subroutine
from gpuboost.formulas.runtime.pointers import (
    Bytes,
    Float64s,
    Int32s,
    Int64s,
    Uint32s,
    advance,
    at,
    int64,
    prefetch,
    retype,
)

_BATCH = 1024  # entries are collected across shards, so that prefetching does not stop at each shard's end
_AHEAD = 64  # how many rows ahead to prefetch. A batch is followed by that many entries of the next one
_PADDED_BATCH, _PAIRS_SIZE = _BATCH + _AHEAD, 2 * _BATCH
_PASS_WORDS = MAX_TILE_WIDTH // 8
_LATER_WORDS_SIZE = _PASS_WORDS * _BATCH


@inlined
def _add_words(cells: Int64s, words: Uint32s, n_words: int, amount: int) -> None:
    """Add an amount to the cell of each bin in these words. Loads limit this loop, so each load brings four bins."""
    for word in range(_PASS_WORDS):  # a constant bound lets the loop unroll
        if word < n_words:
            bins = int64(words[word])
            for byte in range(4):
                cells[(4 * word + byte) * BYTE_CELLS + (bins >> 8 * byte & 0xFF)] += amount


@inlined
def _pack(entry: int) -> int:
    gradient, hessian = coarse_steps(entry)
    return (gradient << 32) + hessian


@subroutine
def _add_packed(cells: Int64s, tile: Bytes, stride: int, n_words: int, entries: Int64s, count: int) -> None:
    """Add rows to packed cells. A wide tile takes two passes, as all its cells would not fit the first-level cache."""
    later_words = stack_array(_LATER_WORDS_SIZE, np.uint32)
    n_later = n_words - _PASS_WORDS
    if n_later <= 0:
        for index in range(count):
            prefetch(tile, entry_row(entries[index + _AHEAD]) * stride)
            words = retype(advance(tile, entry_row(entries[index]) * stride), np.uint32)
            _add_words(cells, words, n_words, _pack(entries[index]))
        return
    for index in range(count):
        prefetch(tile, entry_row(entries[index + _AHEAD]) * stride)
        words = retype(advance(tile, entry_row(entries[index]) * stride), np.uint32)
        store(later_words, _PASS_WORDS * index, load(words, n_later, _PASS_WORDS))  # its last 16 bytes
        _add_words(cells, words, _PASS_WORDS, _pack(entries[index]))
    later_cells = advance(cells, 4 * _PASS_WORDS * BYTE_CELLS)
    for index in range(count):
        _add_words(
            later_cells, advance(later_words, _PASS_WORDS * (index + 1) - n_later), n_later, _pack(entries[index])
        )


@subroutine
def _add_pairs(
    cells: Int64s, tile: Bytes, stride: int, n_words: int, entries: Int64s, pairs: Int64s, count: int
) -> None:
    for index in range(count):
        prefetch(tile, entry_row(entries[index + _AHEAD]) * stride)
        pair = load(pairs, 2 * index, 2)
        bins = advance(tile, entry_row(entries[index]) * stride)
        for word in range(MAX_TILE_WIDTH // 4):
            if word < n_words:
                for byte in range(4 * word, 4 * word + 4):
                    add_pair(advance(cells, 2 * byte * BYTE_CELLS), int64(bins[byte]), pair)


@subroutine
def _add_chosen(
    cells: Int64s,
    tile: Bytes,
    stride: int,
    chosen: tuple[Int64s, int],
    entries: Int64s,
    pairs: Int64s,
    count: int,
    packs: bool,
) -> None:
    """Add rows to the cells of only the chosen bytes, for sampled columns. Each byte costs a little more this way."""
    chosen_bytes, n_chosen = chosen
    for index in range(count):
        prefetch(tile, entry_row(entries[index + _AHEAD]) * stride)
        bins = advance(tile, entry_row(entries[index]) * stride)
        if packs:
            amount = _pack(entries[index])
            for position in range(n_chosen):
                byte = chosen_bytes[position]
                cells[byte * BYTE_CELLS + bins[byte]] += amount
        else:
            pair = load(pairs, 2 * index, 2)
            for position in range(n_chosen):
                byte = chosen_bytes[position]
                add_pair(cells, byte * BYTE_CELLS + bins[byte], pair)


@inlined
def _add_rounded_word(
    cells: Int64s, words: Uint32s, stride: int, wanted: int, entries: Int64s, rounded: Int64s, count: int
) -> None:
    for index in range(count):
        row = entries[index]  # a fine entry is only a row's number
        bins, pair = int64(words[row * stride]), load(rounded, 2 * row, 2)
        for byte in range(4):
            if wanted >> byte & 1:
                add_pair(advance(cells, 2 * byte * BYTE_CELLS), bins >> 8 * byte & 0xFF, pair)


@inlined
def _add_rounded(
    work: Workspace, scratch: Scratch, cells: Int64s, tree: int, tile: int, wanted: int, bounds: Int32s
) -> None:
    """Add a node's rows in one shard of a small table. They are all in the cache, so they need no batches."""
    entries, count = advance(work.entries, tree * work.sizes.n_rows + bounds[0]), int64(bounds[1] - bounds[0])
    rounded, stride = advance(scratch.rounded, 2 * tree * work.sizes.n_rows), scratch.tiles.stride >> 2
    words = retype(advance(scratch.tiles.cells, tile * scratch.tiles.tile_stride), np.uint32)
    while wanted:
        if wanted & 15 == 15:  # the same call with a constant, so that its loop has no branch
            _add_rounded_word(cells, words, stride, int64(15), entries, rounded, count)
        else:
            _add_rounded_word(cells, words, stride, wanted, entries, rounded, count)
        cells, words, wanted = advance(cells, 8 * BYTE_CELLS), advance(words, 1), wanted >> 4


@inlined
def _packs_cells(work: Workspace, tree: int) -> bool:
    return not (at(work.trees, tree).is_fine or work.sizes.n_channels == N_CHANNELS or work.columns.has_wide_bins)


@subroutine
def _add_batch(
    work: Workspace,
    scratch: Scratch,
    cells: Int64s,
    tree: int,
    component: int,
    tile: int,
    wanted: int,
    entries: Int64s,
    count: int,
) -> None:
    n_rows = work.sizes.n_rows
    stride = scratch.tiles.stride
    first, last = tile_bytes(scratch.tiles, tile)
    bins = advance(scratch.tiles.cells, tile * scratch.tiles.tile_stride)
    n_words = (last - first + 3) >> 2
    chosen_bytes = stack_array(MAX_TILE_WIDTH, np.int64)
    n_chosen = 0
    for byte in range(last - first):
        chosen_bytes[n_chosen] = byte
        n_chosen += wanted >> byte & 1

    pairs = stack_array(_PAIRS_SIZE, np.int64)
    scales = at(work.trees, tree)
    packs = _packs_cells(work, tree)
    if component and not scales.is_fine:
        for index in range(count):
            entries[index] = component_entry(work, tree, component, scalar(entry_row(entries[index])))
    if scales.is_fine:
        derivatives = derivatives_of(work, at(work.progress, 0).first_output + tree + component)
        gradient_scale, hessian_scale = scales.gradient_scale, scales.hessian_scale
        for index in range(count):
            gradient, hessian = exact_steps(
                derivatives, scalar(entry_row(entries[index])), gradient_scale, hessian_scale
            )
            pairs[2 * index] = gradient
            pairs[2 * index + 1] = with_count(hessian)
    elif not packs:
        for index in range(count):
            gradient, hessian = coarse_steps(entries[index])
            pairs[2 * index] = gradient
            pairs[2 * index + 1] = with_count(hessian)
    if work.columns.has_wide_bins:
        column = advance(retype(work.columns.bins, np.uint16), first * n_rows)
        for index in range(count):
            add_pair(cells, int64(column[entry_row(entries[index])]), load(pairs, 2 * index, 2))
    elif n_chosen < last - first:
        _add_chosen(cells, bins, stride, (chosen_bytes, n_chosen), entries, pairs, count, packs)
    elif packs:
        _add_packed(cells, bins, stride, n_words, entries, count)
    else:
        _add_pairs(cells, bins, stride, n_words, entries, pairs, count)


@c_function
def build_histogram(
    work: Workspace,
    scratch: Scratch,
    thread: int,
    node: int,
    component: int,
    tile: int,
    wanted: int,
    first_shard: int,
    stop_shard: int,
    sums: Float64s,
) -> None:
    """Fill the wanted bytes' `sums` from the node's rows in a range of shards. The scratch holds this one's address."""
    if not wanted:
        return
    tree = int64(at(work.nodes, node).tree)
    flush_rows = work.sizes.flush_rows
    cells = advance(scratch.accumulators, thread * scratch.accumulator_size)
    entries = advance(work.entries, tree * work.sizes.n_rows)
    batch = stack_array(_PADDED_BATCH, np.int64)
    shard, position, stop = first_shard, 0, 0
    n_collected, n_unflushed, n_flushes, is_done = 0, 0, 0, False
    while scratch.is_small and shard < stop_shard:  # this leaves only the flush to the loop below
        _add_rounded(work, scratch, cells, tree, tile, wanted, range_of(scratch, shard, node))
        shard += 1
    bins = advance(scratch.tiles.cells, tile * scratch.tiles.tile_stride)
    while not is_done:
        n_prefetched = n_collected
        while n_collected < _PADDED_BATCH and (position < stop or shard < stop_shard):
            if position == stop:
                position, stop = range_of(scratch, shard, node)[0], range_of(scratch, shard, node)[1]
                shard += 1
            count = min(stop - position, _PADDED_BATCH - n_collected)
            for index in range(count):
                batch[n_collected + index] = entries[position + index]
            n_collected, position = n_collected + count, position + count
        count = min(n_collected, _BATCH, flush_rows - n_unflushed)
        if count:
            for index in range(n_collected, count + _AHEAD):
                batch[index] = batch[n_collected - 1]
            for index in range(n_prefetched, _AHEAD):
                prefetch(bins, entry_row(batch[index]) * scratch.tiles.stride)
            _add_batch(work, scratch, cells, tree, component, tile, wanted, batch, count)
            for index in range(count, n_collected):
                batch[index - count] = batch[index]
        n_collected, n_unflushed = n_collected - count, n_unflushed + count
        is_done = n_collected == 0
        if is_done or n_unflushed == flush_rows:
            flush(work, scratch.tiles, tile, wanted, cells, 1 if _packs_cells(work, tree) else 2, sums, n_flushes > 0)
            n_unflushed = 0
            n_flushes = n_flushes + 1


@subroutine
def plan_partials(work: Workspace, scratch: Scratch) -> int:
    """Divide each node that is too large for one task among several tasks, by shard. Return the number of tasks."""
    progress = at(work.progress, 0)
    n_families = count_families(progress)
    n_threads = scratch.board[N_CALLED_THREADS]
    n_built_rows = 0
    n_partials = 0
    for family in range(n_families):
        n_built_rows += at(work.nodes, family_members(work, progress.level_start, family)[0]).n_rows
    task_rows = n_built_rows * scratch.tiles.n_tiles // (PARTIALS_PER_THREAD * n_threads) + 1
    for family in range(n_families):
        n_rows = at(work.nodes, family_members(work, progress.level_start, family)[0]).n_rows
        count = min(n_rows // max(task_rows, scratch.min_partial_rows), scratch.n_shards)
        # A node that is not divided is built by the task that scans it, while its sums are still in the cache.
        count = count if count > 1 and n_threads > 1 else 0
        scratch.family_partials[2 * family], scratch.family_partials[2 * family + 1] = n_partials, count
        for _ in range(count * scratch.tiles.n_tiles):
            scratch.partial_families[n_partials] = family
            n_partials += 1
    return n_partials


@subroutine
def build_partial(work: Workspace, scratch: Scratch, thread: int, partial: int) -> None:
    family = int64(scratch.partial_families[partial])
    first, count = scratch.family_partials[2 * family], scratch.family_partials[2 * family + 1]
    tile, part = (partial - first) // count, (partial - first) % count
    first_shard, stop_shard = part * scratch.n_shards // count, (part + 1) * scratch.n_shards // count
    node = family_members(work, at(work.progress, 0).level_start, family)[0]
    wanted = usable_bytes(work, scratch.tiles, tile, int64(NONE))
    for component in range(work.sizes.leaf_width):
        sums = advance(scratch.partials, (partial * work.sizes.leaf_width + component) * scratch.tile_sums)
        call_address(
            scratch.build_histogram,
            (work, scratch, thread, node, component, tile, wanted, first_shard, stop_shard, sums),
        )
