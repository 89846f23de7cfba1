"""Passes over the rows that only some losses and samplers need. A thread takes a row."""

import numpy as np
from numba import cuda

from gpuboost.backends.cuda.arguments import WARP, Selection
from gpuboost.formulas.boosting.fixed_point import derivatives_of
from gpuboost.formulas.boosting.gradient_sampling import (
    N_SIZE_CLASSES,
    Cutoff,
    derivative_sizes,
    resample_row,
    size_class_of,
)
from gpuboost.formulas.boosting.residuals import Probe, needed_weight, probe_row, value_of_key
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.floats import bits_of
from gpuboost.formulas.runtime.pointers import Int64s, advance, at, atomic_add, atomic_max, field_pointer
from kernels.threads import (
    block_size,
    from_lane,
    grid_size,
    lane_in_warp,
    next_in_grid,
    shared_memory,
    thread_in_block,
    thread_in_grid,
    warp_max,
    warp_running_total,
    warp_sum,
)
from kernels.toolchain import device, kernel


@kernel()
def probe_leaves(work: Workspace, probe: Probe) -> None:
    for tree in range(at(work.progress, 0).n_trees):
        for component in range(work.sizes.leaf_width):
            row = thread_in_grid()
            while row < work.sizes.n_rows:
                index, amount, next_amount = probe_row(work, probe, tree, component, row)
                if index != NONE:
                    atomic_add(probe.sums, index, amount)
                    if next_amount:
                        atomic_add(probe.sums, index + 1, next_amount)
                row = next_in_grid(row)


@device
def _weigh_leaf(sums: Int64s, n_digits: int) -> int:
    total = 0
    for digit in range(lane_in_warp(), n_digits, WARP):
        total += sums[digit]
    return warp_sum(total)


@kernel()
def choose_digits(selection: Selection, shift: int) -> None:
    """Choose the next digit of each leaf's quantile from the sums of `probe_leaves`. A warp takes a leaf."""
    n_digits = 1 << selection.digit_bits
    leaf = thread_in_grid() >> 5
    while leaf < selection.n_leaves:
        sums = advance(selection.sums, leaf * n_digits)
        if shift + selection.digit_bits == 64:
            key, needed = 0, needed_weight(selection.fractions[leaf], _weigh_leaf(sums, n_digits))
        else:
            key, needed = selection.keys[leaf], selection.needed[leaf]
        cuda.syncwarp()
        if needed == 0 and lane_in_warp() == 0:  # the leaf has no rows
            selection.keys[leaf] = selection.needed[leaf] = 0
        passed = 0
        for first in range(0, n_digits if needed else 0, WARP):
            digit = first + lane_in_warp()
            weight = 0
            if digit < n_digits:
                weight, sums[digit] = sums[digit], 0
            through = passed + warp_running_total(weight)
            if through - weight < needed <= through:
                found = key | digit << shift
                selection.keys[leaf] = found if shift else bits_of(value_of_key(found))
                selection.needed[leaf] = needed - (through - weight)
            passed = from_lane(through, WARP - 1)
        leaf += grid_size() >> 5


@kernel()
def count_gradient_sizes(work: Workspace, counts: Int64s) -> None:
    """Count the rows in each size class. Each block counts in shared memory first, with an int32 for each class."""
    cells = shared_memory(np.int32)
    for output in range(work.sizes.n_outputs if work.sizes.leaf_width == 1 else 1):
        size_class = thread_in_block()
        row = thread_in_grid()
        while size_class < N_SIZE_CLASSES:
            cells[size_class] = 0
            size_class += block_size()
        cuda.syncthreads()
        while row < work.sizes.n_rows:
            atomic_add(cells, size_class_of(work, output, row), 1)
            row = next_in_grid(row)
        cuda.syncthreads()
        size_class = thread_in_block()
        while size_class < N_SIZE_CLASSES:
            if cells[size_class]:
                atomic_add(counts, output * N_SIZE_CLASSES + size_class, cells[size_class])
            size_class += block_size()


@kernel()
def resample_rows(work: Workspace, cutoff: Cutoff) -> None:
    row = thread_in_grid()
    while row < work.sizes.n_rows:
        resample_row(work, row, cutoff)
        row = next_in_grid(row)
    for output in range(cutoff.output, cutoff.output + work.sizes.leaf_width):
        row = thread_in_grid()
        top_gradient = 0
        top_hessian = 0
        while row < work.sizes.n_rows:
            gradient_bits, hessian_bits = derivative_sizes(derivatives_of(work, output), row)
            top_gradient, top_hessian = max(top_gradient, gradient_bits), max(top_hessian, hessian_bits)
            row = next_in_grid(row)
        top_gradient, top_hessian = warp_max(top_gradient), warp_max(top_hessian)
        if lane_in_warp() == 0:
            atomic_max(field_pointer(at(work.spreads, output), "top_gradient"), 0, top_gradient)
            atomic_max(field_pointer(at(work.spreads, output), "top_hessian"), 0, top_hessian)
