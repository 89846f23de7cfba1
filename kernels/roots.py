"""Writing the entries that carry rows into the roots. A warp takes 256 rows, and loads all before it uses any."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import ROWS_PER_THREAD, WARP, WARP_ROWS, Scratch
from gpuboost.formulas.boosting.fixed_point import derivatives_of, is_drawn, make_entry, row_noise
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.pointers import Int64s, advance, at, int64
from gpuboost.formulas.runtime.randomness import random_bits
from kernels.access import load_vector
from kernels.threads import (
    ballot,
    block_in_grid,
    block_size,
    count_lanes,
    count_lanes_before,
    grid_size,
    lane_in_warp,
    narrow,
    precomputed,
    reserve,
    thread_in_block,
)
from kernels.toolchain import device, kernel


@device
def _first_chunk() -> int:
    return block_in_grid() * block_size() * ROWS_PER_THREAD


@device
def _next_chunk(chunk: int) -> int:
    return precomputed(chunk + grid_size() * ROWS_PER_THREAD)


@device
def _row_at(chunk: int, step: int) -> int:
    return int64(np.uint32(chunk + (thread_in_block() >> 5) * WARP_ROWS + step * WARP + lane_in_warp()))


@device
def _make_entries(work: Workspace, tree: int, chunk: int, entries: Int64s) -> None:
    """Make this thread's entries. A fine tree's are only row numbers. Rows past the end repeat the last row."""
    order, scales = at(work.order, 0), at(work.trees, tree)
    pairs = derivatives_of(work, order.first_output + tree)
    key = random_bits(order.rounding_key, order.first_output + tree)
    derivatives = cuda.local.array((ROWS_PER_THREAD, 2), np.float32)
    last_row = work.sizes.n_rows - 1
    for step in range(ROWS_PER_THREAD):
        row = narrow(min(_row_at(chunk, step), last_row))
        derivatives[step, 0], derivatives[step, 1] = load_vector(advance(pairs, 2 * row), 2)
    for step in range(ROWS_PER_THREAD):
        row = narrow(min(_row_at(chunk, step), last_row))
        gradient = derivatives[step, 0]
        hessian = derivatives[step, 1]
        noise = row_noise(work, key, row)
        entry = make_entry(row, gradient, hessian, scales.gradient_scale, scales.hessian_scale, noise)
        entries[step] = row if scales.is_fine else entry


@device
def _close_ranks(work: Workspace, scratch: Scratch, tree: int, entries: Int64s, kept_steps: int) -> None:
    """Append the entries that have a bit in `kept_steps` to a root, whose cursor counts them."""
    n_kept = 0
    for step in range(ROWS_PER_THREAD):
        n_kept += count_lanes(ballot((kept_steps >> step) & 1 != 0))
    place = tree * work.sizes.n_rows + reserve(scratch.cursors, tree, n_kept)
    for step in range(ROWS_PER_THREAD):
        kept_lanes = ballot((kept_steps >> step) & 1 != 0)
        if (kept_steps >> step) & 1:
            work.entries[place + count_lanes_before(kept_lanes)] = entries[step]
        place += count_lanes(kept_lanes)


@kernel(max_registers=128)
def fill_roots(work: Workspace, scratch: Scratch) -> None:
    entries = cuda.local.array(ROWS_PER_THREAD, np.int64)
    n_rows = work.sizes.n_rows
    for tree in range(at(work.order, 0).n_trees):
        chunk = _first_chunk()
        while chunk < n_rows:
            _make_entries(work, tree, chunk, entries)
            for step in range(ROWS_PER_THREAD):
                if _row_at(chunk, step) < n_rows:
                    work.entries[tree * n_rows + _row_at(chunk, step)] = entries[step]
            chunk = _next_chunk(chunk)


@kernel(max_registers=128)
def fill_sampled_roots(work: Workspace, scratch: Scratch) -> None:
    entries = cuda.local.array(ROWS_PER_THREAD, np.int64)
    order = at(work.order, 0)
    n_rows = work.sizes.n_rows
    for tree in range(order.n_trees):
        key = random_bits(order.sampling_key, order.first_output + tree)
        chunk = _first_chunk()
        while chunk < n_rows:
            drawn_steps = 0
            for step in range(ROWS_PER_THREAD):
                row = _row_at(chunk, step)
                if row < n_rows and is_drawn(work, order.first_output + tree, key, row):
                    drawn_steps |= 1 << step
                elif row < n_rows:
                    work.leaf_of_row[tree * n_rows + row] = NONE
            _make_entries(work, tree, chunk, entries)
            _close_ranks(work, scratch, tree, entries, drawn_steps)
            chunk = _next_chunk(chunk)
