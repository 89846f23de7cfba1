"""XGBoost's `train`."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuboost.backends.opening import open_backend
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.callback import Loop
from gpuboost.xgboost.matrix import DMatrix, check_labelled
from gpuboost.xgboost.running import Job


def train(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: Callable[..., Any] | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> Booster:
    """Train a `Booster`. As in XGBoost, early stopping keeps the rounds after the best.

    Parameters
    ----------
    params : dict, or list of pairs
        XGBoost's parameters. One that gpuboost does not support raises a `ValueError`.
    dtrain, num_boost_round, evals, obj, maximize, early_stopping_rounds, evals_result, verbose_eval, xgb_model
        These mean what they do in XGBoost.
    callbacks, custom_metric
        So do these.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> rows = xgb.DMatrix([[1], [2]] * 50, [10, 20] * 50)
    >>> xgb.train({"eta": 1}, rows).predict(rows)[:2].round()
    array([10., 20.], dtype=float32)
    """
    job = Job(dtrain, obj, list(evals or ()), custom_metric, num_boost_round, open_backend)
    check_labelled(*job.tables)
    loop = Loop(num_boost_round, callbacks, job.evals and verbose_eval, early_stopping_rounds, maximize)
    job = job._replace(has_schedule=loop.has_schedule)
    booster = Booster(model_file=xgb_model)
    booster.params = booster.params | {"eval_metric": []}  # the metrics of an earlier fit are not measured again
    booster._has_measured, booster._has_seen_table = False, True
    booster.set_param(params)
    booster.feature_names, booster.feature_types = dtrain.feature_names, dtrain.feature_types
    booster.set_attr(best_iteration=None, best_score=None)
    try:
        loop.run(booster, lambda: booster._add_round(job))
    finally:
        booster.reset()
    if evals_result is not None:
        evals_result.update(loop.log)
    return loop.finish(booster)
