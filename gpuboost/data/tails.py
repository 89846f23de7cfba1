"""Telling gross errors from the heavy tail of a distribution.

A heavy tail thins out gradually, so its largest values follow from the ones before. Gross errors stand apart.
"""

import math

import numpy as np

from gpuboost.data.elementwise import exp_each, log_each
from gpuboost.data.labels import Labels
from gpuboost.formulas.runtime.floats import log

_SAMPLE_ROWS = 1 << 16
_RANK_RATIO = 5  # the tail's slope is measured between the last suspect's rank and this many times that rank
_SLOPE_MARGIN = 1.1  # divided by the root of the first rank, this is two relative standard errors of that slope
_LEAST_FENCE_FACTOR = 3  # a tail of few distinct values has no slope, but its next value is no gross error


def count_suspects(n_rows: int) -> int:
    """Return the most rows that can be gross errors: 2% and four more, but no more than 5%."""
    return min(n_rows // 50 + 4, n_rows // 20)


def sample_rows(labels: Labels, values: np.ndarray) -> np.ndarray:
    """Return the values of evenly spaced rows of all processes. Their order depends on how the rows are divided."""
    step = labels.n_all_rows // _SAMPLE_ROWS + 1
    return np.concatenate(labels.row_partition.gather(labels.row_partition.take_every(step, values)))


def sample_varying_rows(labels: Labels, values: np.ndarray) -> np.ndarray:
    """Return the sorted values of a sample of the rows whose y is not the median.

    If most rows have the same y, as policies without a claim do, they say nothing of how large the others may be.
    """
    targets = sample_rows(labels, labels.values)
    return np.sort(sample_rows(labels, values)[targets != np.sort(targets)[len(targets) // 2]])


def find_fence(sizes: np.ndarray, false_discovery_rate: float) -> float:
    """Return the size beyond which an error is gross. The sizes must ascend.

    The tail below the suspects is continued as a power law, which is heavier than a normal, gamma or log-normal tail.
    The suspects are tested against that law by Benjamini and Hochberg's method, so many together need be less extreme
    than one alone.
    """
    sizes, rank = sizes[::-1], count_suspects(len(sizes)) + 1
    if rank == 1 or not (inner := sizes[_RANK_RATIO * rank - 1]) > 0:
        return math.inf
    outer = float(sizes[rank - 1])
    slope = (log(outer) - log(float(inner))) / log(float(_RANK_RATIO)) * (1 + _SLOPE_MARGIN / math.sqrt(rank))
    factors = exp_each(slope * log_each(rank / (false_discovery_rate * np.arange(1, rank))))
    with np.errstate(over="ignore"):
        fences = outer * np.maximum(factors, _LEAST_FENCE_FACTOR)
    return float(fences[sizes[: rank - 1] > fences].min(initial=fences[0]))


def shrink_gross_errors(errors: np.ndarray, fence: float) -> np.ndarray:
    """Return the errors, with `fence**2 / error` for each beyond the fence. The grosser it is, the less it counts."""
    errors, are_gross = errors.copy(), np.abs(errors) > fence
    errors[are_gross] = fence * (fence / errors[are_gross])
    return errors
