"""One-side sampling: every row with a large gradient is kept, and a few of the others stand in for the rest."""

from typing import NamedTuple

from gpuboost.formulas.boosting.fixed_point import derivatives_of, magnitude_bits, row_number
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Float32s
from gpuboost.formulas.runtime.randomness import random_bits

BUCKET_SHIFT = 19  # leaves 16 buckets for each doubling of a gradient's size
N_BUCKETS = 1 << (31 - BUCKET_SHIFT)


class Cutoff(NamedTuple):
    """For one tree. Bounds are on 32 random bits."""

    output: int  # its first
    key: int
    bucket: int  # gradients above it are large
    large_bound: int  # for those in it to count as large
    drawn_bound: int  # for the others to be drawn
    amplification: float


@formula
def bucket_of(work: Workspace, output: int, row: int) -> int:
    """A vector is as large as its largest component."""
    top_bits = 0
    for component in range(work.sizes.leaf_width):
        top_bits = max(top_bits, magnitude_bits(derivatives_of(work, output + component)[2 * row]))
    return top_bits >> BUCKET_SHIFT


@formula
def sampling_factor(bucket: int, number: int, cutoff: Cutoff) -> float:
    """It keeps, amplifies or zeroes the derivatives of the row with this number."""
    noise = random_bits(cutoff.key, number)
    is_large = (bucket > cutoff.bucket) | ((bucket == cutoff.bucket) & (noise < cutoff.large_bound))
    factor = cutoff.amplification if random_bits(noise, number) < cutoff.drawn_bound else 0.0
    return 1.0 if is_large else factor


@formula
def resample_row(work: Workspace, row: int, cutoff: Cutoff) -> None:
    factor = sampling_factor(bucket_of(work, cutoff.output, row), row_number(work, row), cutoff)
    for component in range(work.sizes.leaf_width):
        pairs = derivatives_of(work, cutoff.output + component)
        pairs[2 * row], pairs[2 * row + 1] = pairs[2 * row] * factor, pairs[2 * row + 1] * factor


@formula
def derivative_sizes(pairs: Float32s, row: int) -> tuple[int, int]:
    return magnitude_bits(pairs[2 * row]), magnitude_bits(pairs[2 * row + 1])
