"""Running the passes of a joint loss on the CPU. Each thread takes a range of tasks."""

from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.structs import Struct, struct_at, untouched_zeros
from gpuboost.backends.cpu.runtime.task_board import MapRanges
from gpuboost.backends.protocol import Joint
from gpuboost.formulas.boosting.aft import Lifetimes, run_aft
from gpuboost.formulas.boosting.cox import RiskSets, run_cox
from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.queries import Queries, run_query
from gpuboost.formulas.runtime.compiling import entry_point

_STEPS_PER_ROW = 16


class CpuPasses:
    def __init__(self, map_ranges: MapRanges, joint: Joint, scores: np.ndarray, derivatives: Any, losses: Any) -> None:
        """Pass 0 for whichever of `derivatives` and `losses` the passes do not write."""
        self._map_ranges = map_ranges
        self._passes = joint.passes
        self._run_tasks = _ENTRY_POINTS[type(joint.table)]
        self.room = untouched_zeros(joint.room_size, np.float64)
        self._table = Struct(joint.table)
        self._scored = Struct(Scored(scores, derivatives, losses, self.room))

    def __call__(self, key: int) -> None:
        for stage, tasks, task_rows in self._passes:
            run = partial(self._run_tasks, self._table.address, self._scored.address, stage, tasks.start, key)
            self._map_ranges(run, len(tasks), _STEPS_PER_ROW * task_rows)


@entry_point
def _run_queries(table: int, scored: int, stage: int, first_task: int, key: int, start: int, stop: int) -> None:
    for query in range(first_task + start, first_task + stop):  # all use the first query's memory, which stays in cache
        run_query(struct_at(table, Queries), struct_at(scored, Scored), stage, query, first_task + start, key)


@entry_point
def _run_cox(table: int, scored: int, stage: int, first_task: int, key: int, start: int, stop: int) -> None:
    for chunk in range(first_task + start, first_task + stop):
        run_cox(struct_at(table, RiskSets), struct_at(scored, Scored), stage, chunk)


@entry_point
def _run_aft(table: int, scored: int, stage: int, first_task: int, key: int, start: int, stop: int) -> None:
    for chunk in range(first_task + start, first_task + stop):
        run_aft(struct_at(table, Lifetimes), struct_at(scored, Scored), stage, chunk)


_ENTRY_POINTS = {Queries: _run_queries, RiskSets: _run_cox, Lifetimes: _run_aft}
