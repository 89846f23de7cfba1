"""The passes of a joint loss, a launch each."""

import numpy as np

from gpuboost.backends.cuda.arguments import PREFIX_SHARED_BYTES, THREADS, WARP
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, null, require_memory
from gpuboost.backends.layout import count_bytes
from gpuboost.backends.protocol import Joint
from gpuboost.formulas.boosting.aft import Lifetimes
from gpuboost.formulas.boosting.cox import RiskSets
from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.queries import Queries

_KERNELS = {Queries: "query_pass", RiskSets: "cox_pass", Lifetimes: "aft_pass"}


class CudaPasses:
    def __init__(
        self,
        launcher: Launcher,
        arena: Arena,
        joint: Joint,
        scores: DevicePointer,
        derivatives: DevicePointer | None = None,
        losses: DevicePointer | None = None,
    ) -> None:
        require_memory(launcher.driver.free_bytes(), "This objective", count_bytes(joint.table) + 8 * joint.room_size)
        table = arena.upload_fields(joint.table)
        room = arena.zeros(joint.room_size, np.float64)
        scored = Scored(scores, derivatives or null(np.float32), losses or null(np.float64), room)
        self._launches = [
            launcher.bind_first(
                _KERNELS[type(table)],
                (table, scored, stage, tasks.start),
                len(tasks),
                PREFIX_SHARED_BYTES,
                WARP if task_rows <= THREADS else THREADS,
            )
            for stage, tasks, task_rows in joint.passes
        ]

    def __call__(self, key: int) -> None:
        for launch in self._launches:
            launch(key)
