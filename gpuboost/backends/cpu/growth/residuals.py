"""Passes over the rows that only some losses and samplers need. Each takes a range of rows."""

import numpy as np

from gpuboost.backends.cpu.growth.steps import Fit
from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, stack_array
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.formulas.boosting.fixed_point import derivatives_of, magnitude_bits
from gpuboost.formulas.boosting.gradient_sampling import SIZE_CLASS_SHIFT, Cutoff, derivative_sizes, sampling_factor
from gpuboost.formulas.boosting.residuals import Probe, probe_row
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Int64Array2D, Int64s, advance, at, atomic_max, field_pointer, int64

_BLOCK = 512


@entry_point
def probe_rows(fit_address: int, probe: Probe, start: int, stop: int) -> None:
    work = struct_at(fit_address, Fit).work
    for tree in range(at(work.progress, 0).n_trees):
        for component in range(work.sizes.leaf_width):
            for row in range(start, stop):
                index, amount, next_amount = probe_row(work, probe, tree, component, row)
                if index != NONE:
                    probe.sums[index] += amount
                    if next_amount:
                        probe.sums[index + 1] += next_amount


@inlined
def _fill_size_classes(work: Workspace, output: int, first: int, count: int, size_classes: Int64s) -> None:
    """Compute `size_class_of` for a block of rows, with the rows in the inner loop so that it vectorises."""
    for index in range(count):
        size_classes[index] = 0
    for component in range(work.sizes.leaf_width):
        pairs = advance(derivatives_of(work, output + component), 2 * first)
        for index in range(count):
            size_classes[index] = max(size_classes[index], magnitude_bits(pairs[2 * index]) >> SIZE_CLASS_SHIFT)


@entry_point
def count_sizes(fit_address: int, counts: Int64Array2D, start: int, stop: int) -> None:
    work = struct_at(fit_address, Fit).work
    size_classes = stack_array(_BLOCK, np.int64)
    for tree in range(len(counts)):
        tree_counts = advance(pointer_to(counts), tree * counts.shape[1])
        for first in range(start, stop, _BLOCK):
            count = min(_BLOCK, stop - first)
            _fill_size_classes(work, tree, first, count, size_classes)
            for index in range(count):
                tree_counts[size_classes[index]] += 1


@entry_point
def resample_rows(fit_address: int, cutoff: Cutoff, start: int, stop: int) -> None:
    work = struct_at(fit_address, Fit).work
    size_classes, factors = stack_array(_BLOCK, np.int64), stack_array(_BLOCK, np.float64)
    numbers, is_shared = work.sampling.row_numbers, work.sampling.is_shared
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        _fill_size_classes(work, cutoff.output, first, count, size_classes)
        for index in range(count):
            number = int64(numbers[first + index]) if is_shared else first + index
            factors[index] = sampling_factor(size_classes[index], number, cutoff)
        for component in range(work.sizes.leaf_width):
            pairs = advance(derivatives_of(work, cutoff.output + component), 2 * first)
            for index in range(count):
                pairs[2 * index], pairs[2 * index + 1] = (
                    pairs[2 * index] * factors[index],
                    pairs[2 * index + 1] * factors[index],
                )
    for output in range(cutoff.output, cutoff.output + work.sizes.leaf_width):
        top_gradient = top_hessian = 0
        for row in range(start, stop):
            gradient_bits, hessian_bits = derivative_sizes(derivatives_of(work, output), row)
            top_gradient, top_hessian = max(top_gradient, gradient_bits), max(top_hessian, hessian_bits)
        atomic_max(field_pointer(at(work.spreads, output), "top_gradient"), 0, top_gradient)
        atomic_max(field_pointer(at(work.spreads, output), "top_hessian"), 0, top_hessian)
