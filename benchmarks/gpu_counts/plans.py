"""What the product plans for tables too large to emulate. No such table is made, and no kernel runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks.gpu_counts.cases import H100, Case
from gpuboost.backends.cuda.growth.workspace import plan_memory
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.protocol import Bins, Problem
from gpuboost.formulas.boosting.losses import SQUARED_ERROR
from gpuboost.formulas.layouts.workspace import Loss, Rules
from tests.emulator import emulated_gpu


@contextmanager
def launcher_beside(held_bytes: int, card: dict[str, int]) -> Iterator[Launcher]:
    with emulated_gpu(**card | {"memory_bytes": card["memory_bytes"] - held_bytes}) as gpu:
        yield Launcher(gpu.open_driver(0))


def stand_in_table(n_rows: int, n_features: int) -> np.ndarray:
    return np.broadcast_to(np.float32(0), (n_rows, n_features))


def count_nodes_without_slots(case: Case, card: dict[str, int] = H100) -> int:
    """Of the widest level that the fit could search, with its raw table and its bins on the card.

    It is 0 only if no node of any tree can go without a slot. Otherwise lopsided splits leave out more.
    """
    bins = Bins(None, case.n_rows, case.max_bin * np.arange(case.n_features + 1), np.zeros(case.n_features, bool))
    problem = Problem(
        loss=Loss(SQUARED_ERROR, 1.0, False, 0, np.broadcast_to(0.0, case.n_rows), np.empty(0, np.float32)),
        base_scores=np.zeros(1),
        rules=Rules(reg_lambda=1.0, reg_alpha=0.0, max_delta_step=0.0, min_hessian=1.0, min_rows=1.0),
        max_depth=case.parameters.get("max_depth"),
        max_leaves=case.parameters.get("max_leaves"),
        counts_rows=False,
        watches_outliers=True,
    )
    with launcher_beside(stand_in_table(case.n_rows, case.n_features).nbytes + bins.n_bytes, card) as launcher:
        layout = plan_memory(launcher, bins, problem).layout
    return max(layout.max_level_width - layout.n_slots, int(layout.sizes.min_kept_rows > 0))
