"""XGBoost's `cv`, with the same folds as XGBoost makes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedKFold

from gpuboost.backends.opening import open_backend, open_lasting_backend
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.stepping import OpenDevice
from gpuboost.parameters.ranges import Range, check_value
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.callback import Loop
from gpuboost.xgboost.matrix import DMatrix, check_labelled
from gpuboost.xgboost.parameters import read_params
from gpuboost.xgboost.running import Job


class CVPack(NamedTuple):
    """One fold's tables and its booster."""

    dtrain: DMatrix
    dtest: DMatrix
    bst: Booster

    @property
    def watchlist(self) -> list[tuple[DMatrix, str]]:
        return [(self.dtrain, "train"), (self.dtest, "test")]


class _PackedBooster:
    """What a callback of `cv` is given as its model. Attributes and parameters are set on every fold."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    def __getattr__(self, name: str) -> Any:
        if name not in ("attr", "attributes", "num_boosted_rounds", "best_iteration", "best_score"):
            raise AttributeError(f"In cv, the model has no {name}. Each fold's Booster is model.cvfolds[i].bst.")
        return getattr(self.cvfolds[0].bst, name)

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: Any, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)


def cv(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: Any = (),
    obj: Callable[..., Any] | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., Any] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[Any] | None = None,
    shuffle: bool = True,
    custom_metric: Callable[..., Any] | None = None,
) -> Any:
    """Return each metric's mean and deviation over the folds, for each round. Early stopping ends this at the best.

    Parameters
    ----------
    params, dtrain, num_boost_round, nfold, stratified, folds, metrics, obj, maximize, early_stopping_rounds
        These mean what they do in XGBoost.
    fpreproc, verbose_eval, show_stdv, seed, callbacks, shuffle, custom_metric
        So do these.
    as_pandas : bool, default=True
        Whether the result is a DataFrame, or a dict of lists.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> list(xgb.cv({}, xgb.DMatrix([[1], [2]] * 50, [10, 20] * 50), as_pandas=False))
    ['train-rmse-mean', 'train-rmse-std', 'test-rmse-mean', 'test-rmse-std']
    """
    check_labelled(dtrain)
    loop = Loop(num_boost_round, callbacks, verbose_eval, early_stopping_rounds, maximize)
    loop.monitor.show_stdv = show_stdv
    params = read_params(params)
    params["eval_metric"] = ([metrics] if isinstance(metrics, str) else list(metrics)) or params.get("eval_metric")
    packs = []
    for kept_rows, held_rows in _split(dtrain, nfold, stratified, folds, seed, shuffle):
        parts = dtrain.slice(kept_rows), dtrain.slice(held_rows), dict(params)
        kept, held, own_params = fpreproc(*parts) if fpreproc else parts
        check_labelled(kept, held)
        packs.append(CVPack(kept, held, Booster(own_params, [kept])))
    model = _PackedBooster(packs)
    with ExitStack() as clean_up:
        open_device = _share_threads(clean_up)
        shared = custom_metric, num_boost_round, open_device, loop.has_schedule
        jobs = [Job(each.dtrain, obj, each.watchlist, *shared) for each in packs]
        for pack in packs:
            clean_up.callback(pack.bst.reset)
        is_stopped = loop.run(model, lambda: _add_round(packs, jobs))
    n_kept = model.best_iteration + 1 if is_stopped and hasattr(model, "best_iteration") else None
    loop.finish(model)
    columns = {
        f"{table}-{name}-{figure}": [each[place] for each in values[:n_kept]]
        for (table, name), values in loop.series.items()
        for place, figure in enumerate(("mean", "std"))
    }
    if not as_pandas:
        return columns
    import pandas as pd

    return pd.DataFrame(columns)


def _split(dtrain: DMatrix, n_folds: int, stratified: bool, folds: Any, seed: int, shuffle: bool) -> Any:
    rows = np.arange(dtrain.num_row())
    if folds is None:
        check_value("nfold", n_folds, Range(Integral, 2, len(rows)))
    if folds is not None or stratified:
        folds = StratifiedKFold(n_folds, shuffle=True, random_state=seed) if folds is None else folds
        return folds.split(rows, dtrain.label) if hasattr(folds, "split") else folds
    units = rows if dtrain.qid is None else np.unique(dtrain.qid, return_inverse=True)[1]
    order = np.random.RandomState(seed).permutation(units.max() + 1) if shuffle else np.arange(units.max() + 1)
    masks = (np.isin(units, held) for held in np.array_split(order, n_folds))
    return [(rows[~is_held], rows[is_held]) for is_held in masks]


def _share_threads(clean_up: ExitStack) -> OpenDevice:
    """Return an opener that gives the folds one CPU backend, as separate pools of threads would compete for cores."""
    hosts = clean_up.enter_context(ExitStack())  # entered now, so that it is closed after the folds
    open_host = cache(lambda n_jobs: hosts.enter_context(open_backend("cpu", n_jobs)))

    def open_device(device: str, n_jobs: int | None) -> AbstractContextManager[Backend]:
        return nullcontext(open_host(n_jobs)) if device == "cpu" else open_lasting_backend(device, n_jobs)

    return open_device


def _add_round(packs: list[CVPack], jobs: list[Job]) -> dict[tuple[str, str], tuple[float, float]]:
    """Add a round to every fold, and return each metric's mean and deviation."""
    pairs = [(pack.bst, job) for pack, job in zip(packs, jobs, strict=True)]
    for booster, job in pairs:  # all folds claim their memory before any takes it, so that a GPU divides it evenly
        booster._advance(job, lambda run: None)
    by_fold = [booster._add_round(job) for booster, job in pairs]
    by_key = {key: np.array([values[key] for values in by_fold]) for key in by_fold[0]}
    return {key: (float(values.mean()), float(values.std())) for key, values in by_key.items()}
