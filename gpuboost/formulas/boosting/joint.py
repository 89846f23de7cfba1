"""Losses that are joint: a row's derivatives depend on other rows. They are found in passes over a table's scores.

A pass is a stage of the loss and a range of tasks, each of which one thread group takes.
"""

from typing import NamedTuple

from gpuboost.formulas.runtime.pointers import Float32s, Float64s

CHUNK_ROWS = 2048  # in a task, where the rows have no natural groups


class Scored(NamedTuple):
    """The memory that the passes work on. Those of a fit write derivatives, and those of a metric losses."""

    scores: Float64s  # [row]
    derivatives: Float32s  # [row][gradient, hessian], weighted
    losses: Float64s  # [row], not weighted
    room: Float64s  # zero at first, and then as the last pass left it
