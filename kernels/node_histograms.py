"""The GPU's versions of the steps in `formulas/cart/node_histograms.py` that are sequential on the CPU."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import WARP
from gpuboost.formulas.cart import node_histograms
from gpuboost.formulas.cart.impurity import ROWS
from gpuboost.formulas.cart.node_histograms import NodeHistogram, Rows
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.runtime.pointers import Int64s, int64
from gpuboost.formulas.runtime.team import lowest_bit
from kernels.threads import (
    ballot,
    block_size,
    count_lanes,
    count_lanes_before,
    from_lane,
    lane_in_warp,
    sum_earlier_warps,
    thread_in_block,
    warp_running_total,
)
from kernels.toolchain import device, in_place_of

_FEW_POSITIONS = 16  # up to this many bins, a thread for each channel is faster than a warp's scan


@in_place_of(node_histograms.list_marked_bins)
def list_marked_bins(room: NodeHistogram, n_bins: int) -> int:
    """List the marked bins, and return their number. The first warp does it, with a word of marks for each thread."""
    n_words = (n_bins + 63) >> 6
    n_listed = 0
    first = 0
    while first < n_words and thread_in_block() < WARP:
        if np.uint32(room.summary[first >> 6] >> (first & WARP)):
            word = first + lane_in_warp()
            bits = 0
            if word < n_words:
                bits = room.marks[word]
                room.marks[word] = 0
            through = warp_running_total(int64(cuda.popc(bits)))
            place, n_listed = n_listed + through - cuda.popc(bits), n_listed + from_lane(through, WARP - 1)
            while bits:
                room.listed[place] = (word << 6) + lowest_bit(bits)
                place, bits = place + 1, bits & (bits - 1)
        first += WARP
    if thread_in_block() == 0:
        room.notes[0] = n_listed
    cuda.syncthreads()
    if thread_in_block() < (n_words + 63) >> 6:
        room.summary[thread_in_block()] = 0
    return room.notes[0]


@in_place_of(node_histograms.list_filled_bins)
def list_filled_bins(room: NodeHistogram, n_bins: int, n_channels: int) -> int:
    n_listed = first = 0
    while first < n_bins:
        bin_index = first + thread_in_block()
        is_filled = bin_index < n_bins and room.cells[bin_index * n_channels + ROWS] > 0
        filled_lanes = ballot(is_filled)
        n_before = 0
        n_filled = count_lanes(filled_lanes)
        if block_size() > WARP:
            n_before, n_filled = sum_earlier_warps(n_filled)
        if is_filled:
            room.listed[n_listed + n_before + count_lanes_before(filled_lanes)] = bin_index
        n_listed, first = n_listed + n_filled, first + block_size()
    cuda.syncthreads()
    return n_listed


@device
def _accumulate_in_turn(room: NodeHistogram, bins: Int64s, count: int, n_channels: int, adds_missing: bool) -> None:
    channel = thread_in_block()
    while channel < n_channels:
        total = 0
        for position in range(count):
            total += room.cells[bins[position] * n_channels + channel]
            room.totals[position * n_channels + channel] = total
        room.whole[channel] = total + (room.cells[channel] if adds_missing else 0)
        channel += block_size()


@in_place_of(node_histograms.accumulate_cells)
def accumulate_cells(room: NodeHistogram, bins: Int64s, count: int, n_channels: int, adds_missing: bool) -> None:
    """Fill the running totals. A warp takes a channel of the cells, with its threads across the bins."""
    if count <= _FEW_POSITIONS or n_channels >= block_size():
        _accumulate_in_turn(room, bins, count, n_channels, adds_missing)
        return
    channel = thread_in_block() >> 5
    while channel < n_channels:
        total = first = 0
        while first < count:
            position = first + lane_in_warp()
            through = total + warp_running_total(
                room.cells[bins[position] * n_channels + channel] if position < count else 0
            )
            if position < count:
                room.totals[position * n_channels + channel] = through
            total = from_lane(through, WARP - 1)
            first = first + WARP
        if lane_in_warp() == 0:
            room.whole[channel] = total + (room.cells[channel] if adds_missing else 0)
        channel += block_size() >> 5


@in_place_of(node_histograms.prefetches)
def prefetches() -> bool:
    return False


@in_place_of(node_histograms.prefetch_bins)
def prefetch_bins(columns: Columns, rows: Rows, feature: int, first: int, stop: int) -> None:
    """Do nothing, as other warps work while one waits for its bins."""
