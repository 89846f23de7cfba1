"""Refusing a fit before its search, if the GPU has no room for a later stage of it."""

from collections.abc import Sequence
from contextlib import ExitStack

from gpuboost.backends.cuda.runtime.driver import GpuMemoryError
from gpuboost.backends.opening import open_backend, open_backends
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Setting
from gpuboost.boosting.config import Config
from gpuboost.boosting.folds import Fold, FoldSet, make_only_fold
from gpuboost.boosting.training_data import TrainingData

# A booster takes well under this much for each row and column, for each row and score, and for its nodes.
_CELL_BYTES, _SCORE_BYTES, _NODE_BYTES = 8, 128, 1 << 29


def require_room(backend: Backend, data: TrainingData, searching: Config, folds: list[Fold], final: Config) -> None:
    """Start the boosters of all folds, and then the final one, without growing them. The error gives the larger need.

    That takes the host some time, so it is left out where memory is ample. Several processes would have to agree on it.
    """
    labels = data.labels
    row_bytes = _CELL_BYTES * data.table.schema.width + _SCORE_BYTES * data.try_objective(final.objective).n_scores
    is_ample = backend.has_room(len(folds) * (len(labels.values) * row_bytes + _NODE_BYTES))
    if is_ample or labels.row_partition.collective is not None:
        return
    with open_backends(searching.devices[: len(folds)], searching.n_jobs) as backends:
        refusals = _list_refusals(Setting(searching, backends, data.table), folds)
    with ExitStack() as clean_up:
        last = clean_up.enter_context(open_backend(final.device, final.n_jobs))
        fold = make_only_fold(final, data, None, last, clean_up)
        refusals += _list_refusals(Setting(final, [last], data.table), [fold])
    refusals.sort(key=lambda refusal: refusal.missing_bytes)
    try:
        if refusals:
            raise refusals[-1]
    finally:
        refusals.clear()  # their tracebacks lead to this frame, and that cycle would hold on to the user's table


def _list_refusals(setting: Setting, folds: Sequence[Fold]) -> list[GpuMemoryError]:
    FoldSet(setting, folds)
    for backend in setting.backends:
        try:
            backend.check_claims()
        except GpuMemoryError as refusal:
            refusal.device = backend.name
            return [refusal]
    return []
