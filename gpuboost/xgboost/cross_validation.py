"""XGBoost's `cv`, on XGBoost's own folds."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from gpuboost.parameters.ranges import Range, check_value
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.callback import Callbacks
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.parameters import read_params, refuse
from gpuboost.xgboost.training import train

_FIRST_STRETCH = 50  # rounds


class _Folds(Booster):
    """What callbacks see of all folds: the attributes."""

    def __getitem__(self, rounds: Any) -> Booster:
        refuse("save_best in cv")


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
    """Each metric's mean and deviation over the folds, by round, up to the best if it stops early.

    Parameters
    ----------
    params, dtrain, num_boost_round, nfold, stratified, folds, metrics, obj, maximize, early_stopping_rounds
        As in XGBoost.
    fpreproc, verbose_eval, show_stdv, seed, callbacks, shuffle, custom_metric
        Likewise.
    as_pandas : bool, default=True
        Whether the result is a DataFrame, or a dict of lists.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> list(xgb.cv({}, xgb.DMatrix([[1], [2]] * 50, [10, 20] * 50), as_pandas=False))
    ['train-rmse-mean', 'train-rmse-std', 'test-rmse-mean', 'test-rmse-std']
    """
    params = read_params(params)
    params["eval_metric"] = ([metrics] if isinstance(metrics, str) else list(metrics)) or params.get("eval_metric")
    packs = []
    for kept, held in _split(dtrain, nfold, stratified, folds, seed, shuffle):
        pack = dtrain.slice(kept), dtrain.slice(held), dict(params)
        packs.append(fpreproc(*pack) if fpreproc else pack)
    watchers = Callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    watchers.monitor.show_stdv = show_stdv
    shown = _Folds()
    watchers.start(shown)
    stretch = _FIRST_STRETCH if early_stopping_rounds or callbacks else num_boost_round
    rounds = _run_rounds(packs, num_boost_round, stretch, {"obj": obj, "custom_metric": custom_metric})
    n_kept = None
    for epoch, values in enumerate(rounds):
        if watchers.show_round(shown, epoch, values, epoch + 1 == num_boost_round):
            n_kept = int(shown.attr("best_iteration") or epoch) + 1
            break
    watchers.finish(shown)
    columns = {
        f"{table}-{name}-{figure}": [each[place] for each in values[:n_kept]]
        for table, by_metric in watchers.log.items()
        for name, values in by_metric.items()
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


def _run_rounds(
    packs: list[Any], n_rounds: int, stretch: int, functions: dict[str, Any]
) -> Iterator[dict[tuple[str, str], tuple[float, float]]]:
    """Each fold is continued by a stretch of rounds at a time, which grows so that few fits are needed."""
    boosters: list[Booster | None] = [None] * len(packs)
    n_done = 0
    while n_done < n_rounds:
        n_new = min(max(stretch, n_done // 2), n_rounds - n_done)
        logs: list[dict[str, Any]] = [{} for _ in packs]
        for fold, (kept, held, params) in enumerate(packs):
            evals = [(kept, "train"), (held, "test")]
            boosters[fold] = train(
                params,
                kept,
                n_new,
                evals,
                evals_result=logs[fold],
                verbose_eval=False,
                xgb_model=boosters[fold],
                **functions,
            )
        keys = [(table, name) for table, by_metric in logs[0].items() for name in by_metric]
        for by_key in np.array([[log[table][name] for log in logs] for table, name in keys]).transpose(2, 0, 1):
            yield {key: (float(each.mean()), float(each.std())) for key, each in zip(keys, by_key, strict=True)}
        n_done += n_new
