"""Sorting many columns of keys at once, by merging runs whose length doubles with each launch."""

import numpy as np

from gpuboost.formulas.runtime.pointers import Int64s, advance
from kernels.threads import block_size, divide, next_in_grid, thread_in_block, thread_in_grid
from kernels.toolchain import device, kernel


@device
def count_before(run: Int64s, length: int, key: int, yields_to_equals: bool) -> int:
    low, high = 0, length
    while low < high:
        middle = (low + high) >> 1
        if np.uint64(run[middle]) < np.uint64(key) or (yields_to_equals and run[middle] == key):
            low = middle + 1
        else:
            high = middle
    return low


@device
def merge_span(
    keys: Int64s, places: Int64s, count: int, length: int, to_keys: Int64s, to_places: Int64s, first: int, stop: int
) -> None:
    """Do one block's span of a merge as in `merge_runs`, for a single column whose keys carry their places along."""
    index = first + thread_in_block()
    while index < stop:
        own_start = index & -length
        partner_start = own_start ^ length
        partner_length = min(count - partner_start, length)
        n_before = count_before(advance(keys, partner_start), partner_length, keys[index], partner_start < own_start)
        position = index - (own_start & length) + n_before
        to_keys[position], to_places[position] = keys[index], places[index]
        index += block_size()


@kernel()
def merge_runs(keys: Int64s, n_columns: int, n_rows: int, run_length: int, merged: Int64s) -> None:
    """Merge neighbouring runs, whose length is a power of two. Keys are [column][row], fewer than 2**32, and uint64.

    A thread takes a key. Its new place is its place in its own run plus the number of keys before it in the other run.
    """
    index = thread_in_grid()
    while index < n_columns * n_rows:
        row = divide(index, n_rows)[1]
        own_start = row & -run_length
        partner_start = own_start ^ run_length
        partner = advance(keys, index - row + partner_start)
        length = min(n_rows - partner_start, run_length)
        n_before = count_before(partner, length, keys[index], partner_start < own_start)
        merged[index - (own_start & run_length) + n_before] = keys[index]
        index = next_in_grid(index)
