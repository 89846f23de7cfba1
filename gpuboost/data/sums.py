"""Sums on the host that do not depend on the order of their terms."""

import math

import numpy as np

from gpuboost.collective import ALONE, RowPartition
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Float64Array, Int32Array, Int64Array, int64

_WHOLE_FROM = 2.0**52  # floats of this size have no fraction


def fixed_point(values: np.ndarray, row_partition: RowPartition = ALONE) -> tuple[np.ndarray, int]:
    """Return the values as integers whose sum fits an int64, and the exponent of two that is the integers' unit."""
    values, exponent, factors = _choose_unit(values, row_partition)
    steps = np.empty(len(values), np.int64)
    _round_all(values, factors, steps)
    return steps, exponent


def sum_by_cell(
    values: np.ndarray, cells: np.ndarray, n_cells: int, row_partition: RowPartition = ALONE
) -> tuple[np.ndarray, int]:
    """Return the fixed-point sum of each int32 cell over all processes, and the exponent as in `fixed_point`."""
    values, exponent, factors = _choose_unit(values, row_partition)
    sums = np.zeros(n_cells, np.int64)
    _add_to_cells(values, factors, cells, sums)
    return row_partition.add_up(sums), exponent


def mean(values: np.ndarray, weights: np.ndarray | None, row_partition: RowPartition = ALONE) -> float:
    if weights is None:
        values, exponent, factors = _choose_unit(values, row_partition)
        total = sum(row_partition.gather(_add_up(values, factors)))
        return math.ldexp(total / row_partition.count(len(values)), exponent)
    # Scale the weights below 1, or the products could overflow.
    small_weights = times_power_of_two(weights, -math.frexp(row_partition.extremes(weights)[1])[1])
    mean_weight = mean(small_weights, None, row_partition)
    return mean(np.multiply(values, small_weights, out=small_weights), None, row_partition) / mean_weight


def times_power_of_two(values: np.ndarray, exponent: int) -> np.ndarray:
    """Return `np.ldexp(values, exponent)`, several times faster."""
    return values * np.ldexp(1.0, exponent) if abs(exponent) < 1000 else np.ldexp(values, exponent)


def _choose_unit(values: np.ndarray, row_partition: RowPartition) -> tuple[np.ndarray, int, tuple[float, float]]:
    """Return the values as float64, the unit's exponent, and 1 / unit as two factors, as one float may not hold it."""
    values = np.ascontiguousarray(values, np.float64)
    least, greatest = row_partition.extremes(values)
    exponent = math.frexp(max(-least, greatest))[1] + row_partition.count(len(values)).bit_length() - 62
    half = -exponent // 2
    return values, exponent, (math.ldexp(1.0, half), math.ldexp(1.0, -exponent - half))


@inlined
def _to_steps(value: float, factors: tuple[float, float]) -> int:
    """Round a value to the nearest number of units, with ties to even."""
    scaled = value * factors[0] * factors[1]
    rounder = 0.0 if abs(scaled) >= _WHOLE_FROM else _WHOLE_FROM
    steps = int64(abs(scaled) + rounder - rounder)
    return -steps if scaled < 0.0 else steps


@entry_point
def _round_all(values: Float64Array, factors: tuple[float, float], steps: Int64Array) -> None:
    for row in range(len(values)):
        steps[row] = _to_steps(values[row], factors)


@entry_point
def _add_up(values: Float64Array, factors: tuple[float, float]) -> int:
    total = 0
    for row in range(len(values)):
        total += _to_steps(values[row], factors)
    return total


@entry_point
def _add_to_cells(values: Float64Array, factors: tuple[float, float], cells: Int32Array, sums: Int64Array) -> None:
    for row in range(len(values)):
        sums[cells[row]] += _to_steps(values[row], factors)


def count_by_cell(cells: np.ndarray, n_cells: int, row_partition: RowPartition = ALONE) -> np.ndarray:
    """Count the rows of each int32 cell over all processes. `np.bincount` would first copy the cells to int64."""
    counts = np.zeros(n_cells, np.int64)
    _count(cells, counts)
    return row_partition.add_up(counts)


@entry_point
def _count(cells: Int32Array, counts: Int64Array) -> None:
    for row in range(len(cells)):
        counts[cells[row]] += 1


def normaliser(size: float) -> float:
    """Return the power of two that brings a positive size between 1 and 2."""
    return math.ldexp(1.0, min(1 - math.frexp(size)[1], 1000))
