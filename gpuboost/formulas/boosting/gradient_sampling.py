"""One-side sampling: every row with a large gradient is kept, and a few of the others stand in for the rest.

A gradient's size class is the leading bits of its magnitude. Counting the rows in each class finds the largest
gradients without a sort.
"""

from typing import NamedTuple

from gpuboost.formulas.boosting.fixed_point import derivatives_of, magnitude_bits, row_number
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Float32s
from gpuboost.formulas.runtime.randomness import random_bits

SIZE_CLASS_SHIFT = 19  # gives 16 size classes for each doubling of a gradient
N_SIZE_CLASSES = 1 << (31 - SIZE_CLASS_SHIFT)


class Cutoff(NamedTuple):
    """Which rows one tree keeps. The two bounds are compared with 32 random bits."""

    output: int  # the tree's first output
    key: int
    size_class: int  # gradients in a higher size class are large
    large_bound: int  # a row in that very class counts as large if its bits are below this
    drawn_bound: int  # a row that is not large is drawn if its bits are below this
    amplification: float


@formula
def size_class_of(work: Workspace, output: int, row: int) -> int:
    """Return the size class of a row's gradient, or of its largest component if leaves are vectors."""
    top_bits = 0
    for component in range(work.sizes.leaf_width):
        top_bits = max(top_bits, magnitude_bits(derivatives_of(work, output + component)[2 * row]))
    return top_bits >> SIZE_CLASS_SHIFT


@formula
def sampling_factor(size_class: int, number: int, cutoff: Cutoff) -> float:
    """Return the factor for the derivatives of the row with this number: 1, the amplification, or 0."""
    noise = random_bits(cutoff.key, number)
    is_large = (size_class > cutoff.size_class) | ((size_class == cutoff.size_class) & (noise < cutoff.large_bound))
    factor = cutoff.amplification if random_bits(noise, number) < cutoff.drawn_bound else 0.0
    return 1.0 if is_large else factor


@formula
def resample_row(work: Workspace, row: int, cutoff: Cutoff) -> None:
    factor = sampling_factor(size_class_of(work, cutoff.output, row), row_number(work, row), cutoff)
    for component in range(work.sizes.leaf_width):
        pairs = derivatives_of(work, cutoff.output + component)
        pairs[2 * row], pairs[2 * row + 1] = pairs[2 * row] * factor, pairs[2 * row + 1] * factor


@formula
def derivative_sizes(pairs: Float32s, row: int) -> tuple[int, int]:
    return magnitude_bits(pairs[2 * row]), magnitude_bits(pairs[2 * row + 1])
