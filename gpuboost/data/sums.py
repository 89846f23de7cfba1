"""Sums on the host that do not depend on the order of their terms."""

import math

import numpy as np

from gpuboost.collective import ALONE, RowPartition


def fixed_point(values: np.ndarray, row_partition: RowPartition = ALONE) -> tuple[np.ndarray, int]:
    """Integers whose sum fits an int64, and so does not depend on their order; and the exponent of their unit."""
    least, greatest = row_partition.extremes(values)
    exponent = math.frexp(max(-least, greatest))[1] + row_partition.count(len(values)).bit_length() - 62
    scaled = np.ldexp(values, -exponent)
    return np.rint(scaled, out=scaled).astype(np.int64), exponent


def mean(values: np.ndarray, weights: np.ndarray | None, row_partition: RowPartition = ALONE) -> float:
    if weights is None:
        steps, exponent = fixed_point(values, row_partition)
        return math.ldexp(sum(row_partition.gather(int(steps.sum()))) / row_partition.count(len(values)), exponent)
    small_weights = np.ldexp(
        weights, -math.frexp(row_partition.extremes(weights)[1])[1]
    )  # or the products could overflow
    return mean(values * small_weights, None, row_partition) / mean(small_weights, None, row_partition)


def normaliser(size: float) -> float:
    """The power of two that brings a positive size between 1 and 2."""
    return math.ldexp(1.0, min(1 - math.frexp(size)[1], 1000))
