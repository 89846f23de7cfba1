"""Refusing a fit before its search begins, if the GPU has too little memory for the search or for the final fit."""

from collections.abc import Sequence
from contextlib import ExitStack

from gpuboost.backends.cuda.runtime.driver import GpuMemoryError
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.request import Request
from gpuboost.boosting.training_data import probe_objective

# These are generous bounds on a booster's memory. _NODE_BYTES does not depend on the number of rows.
_BYTES_PER_CELL, _BYTES_PER_SCORE, _NODE_BYTES = 8, 128, 1 << 29


def require_memory(backend: Backend, searching: Request, folds: list[Fold], final: Request) -> None:
    """Raise a GpuMemoryError if the search or the final fit lacks memory. If both do, report the one that lacks more.

    The check starts both trainers without running a round. That takes the host some time, so it is skipped where memory
    is ample. It is skipped on Dask too, where all workers would have to agree on it.
    """
    data = final.data
    n_scores = probe_objective(final.config.objective, data.labels).n_scores
    row_bytes = _BYTES_PER_CELL * data.table.schema.width + _BYTES_PER_SCORE * n_scores
    is_ample = backend.planner.has_room(len(folds) * (len(data.labels.values) * row_bytes + _NODE_BYTES))
    if is_ample or data.labels.row_partition.collective is not None:
        return
    with searching.open_backends(len(folds)) as backends:
        refusals = _list_refusals(searching, backends, folds)
    with ExitStack() as clean_up:
        backends = clean_up.enter_context(final.open_backends())
        refusals += _list_refusals(final, backends, [final.make_whole_fold(backends[0], clean_up)])
    refusals.sort(key=lambda refusal: refusal.missing_bytes)
    try:
        if refusals:
            raise refusals[-1]
    finally:
        refusals.clear()  # their tracebacks lead to this frame, and that cycle would hold on to the user's table


def _list_refusals(request: Request, backends: Sequence[Backend], folds: Sequence[Fold]) -> list[GpuMemoryError]:
    request.start(backends, folds)
    for backend in backends:
        try:
            backend.planner.check_claims()
        except GpuMemoryError as refusal:
            refusal.device = backend.name
            return [refusal]
    return []
