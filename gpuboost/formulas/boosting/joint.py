"""Joint losses, in which a row's derivatives depend on other rows. They are computed in passes over the scores.

A pass runs one stage of the loss for a range of tasks, and one team of threads takes each task.
"""

from typing import NamedTuple

from gpuboost.formulas.runtime.pointers import Float32s, Float64s

CHUNK_ROWS = 2048  # the rows in one task, for losses that have no queries


class Scored(NamedTuple):
    """The memory that the passes work on. A fit's passes write derivatives, and a metric's passes write losses."""

    scores: Float64s  # [row]
    derivatives: Float32s  # [row][gradient, hessian], weighted
    losses: Float64s  # [row], not weighted
    room: Float64s  # scratch memory, which starts as zeros and is kept from one pass to the next
