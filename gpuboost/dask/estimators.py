"""The boosting estimators for Dask collections."""

from typing import Any, Self

import dask
import numpy as np
from distributed import get_client

from gpuboost.backends.choice import gpu_has_refused
from gpuboost.boosting.doubts import warn_of
from gpuboost.boosting.forgetting import clear_unused_columns
from gpuboost.boosting.monitoring import CallbackRelay, merge_histories
from gpuboost.dask.coordinator import run_fit
from gpuboost.dask.partitions import compute_together, list_parts, map_rows
from gpuboost.dask.plans import check_share_a_plan
from gpuboost.dask.worker import Job
from gpuboost.data.labels import Inputs
from gpuboost.estimators import boosting, ranking
from gpuboost.estimators.base import draw_seed, restarts_if_refused
from gpuboost.objectives.custom import asks_for
from gpuboost.objectives.metric_choice import is_function, list_entries


class _OnDask(boosting.BaseGradientBoosting):
    _local_class: type[boosting.BaseGradientBoosting]

    def _fit(self, inputs: Inputs, eval_sets: list[Inputs], **facts: Any) -> Self:
        facts["asks_for_rows"] = callable(self.objective) and asks_for("rows", self.objective)
        facts["has_metric_function"] = any(map(is_function, list_entries(self.eval_metric)))
        return super()._fit(inputs, eval_sets, is_on_dask=True, **facts)

    @restarts_if_refused
    def _train(self, parameters: dict[str, Any], inputs: Inputs, eval_sets: list[Inputs], earlier: Any) -> Self:
        tables = list(map(list_parts, [inputs, *eval_sets]))
        seed = draw_seed(self.random_state) if earlier is None else earlier.seed
        parameters = parameters | {"random_state": seed}
        given_callbacks = parameters.pop("callbacks")
        if self.device == "auto" and gpu_has_refused():  # one worker's GPU refused, and all must work alike
            parameters["device"] = "cpu"
        callbacks = CallbackRelay(given_callbacks or ())
        fitted = run_fit(get_client(), Job(self._task, parameters, bool(given_callbacks), earlier), tables, callbacks)
        warn_of(fitted.doubts)
        history = merge_histories(fitted.history or {}, callbacks.shown_history) or None
        return self._adopt(clear_unused_columns(fitted._replace(history=history)))

    def to_local(self) -> Any:
        """Return the same model as an ordinary estimator, which needs no cluster."""
        return self._local_class(**self.get_params(deep=False))._adopt(self._require_fit())

    def _read_matrix(self, X: Any) -> Any:
        if dask.is_dask_collection(X):
            raise TypeError("This method is not supported on Dask collections. Map `to_local()`'s over the partitions.")
        return super()._read_matrix(X)

    def _map(self, method: str, X: Any, empty: np.ndarray, base_margin: Any = None, as_written: bool = False) -> Any:
        """Apply a method of the local model to each partition of X. `empty` is the method's result for no rows."""
        local = self.to_local().set_params(callbacks=None)
        if not dask.is_dask_collection(X):
            return getattr(local, method)(X, **{} if base_margin is None else {"base_margin": base_margin})
        if base_margin is None and self._fitted.has_margins and not method.startswith("shap_"):
            self._warn_if_margins_lack(base_margin)
            base_margin = 0  # so that the workers do not warn again
        local.n_jobs = self.n_jobs or 1  # a worker runs a task on each of its threads
        return map_rows(local, method, X, base_margin, empty, as_written=as_written)

    def _list_no_scores(self, *sizes: int) -> np.ndarray:
        n_scores = len(self._require_fit().model.base_scores)
        return np.empty((0, *sizes, n_scores) if n_scores > 1 else (0, *sizes))

    def _list_no_predictions(self) -> np.ndarray:
        fitted = self._require_fit()
        if fitted.classes is not None:
            return fitted.classes[:0]
        return np.empty(0) if fitted.objective.link == "first" else self._list_no_scores()

    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the predictions as a lazy Dask array, with the rows in the order of `X.compute()`."""
        return self._map("predict", X, self._list_no_predictions(), base_margin)

    def predict_raw(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the raw scores as a lazy Dask array."""
        return self._map("predict_raw", X, self._list_no_scores(), base_margin)

    def shap_values(self, X: Any) -> Any:
        """Return the SHAP values as a lazy Dask array of `[row][column]`, and `[score]` if there are several."""
        return self._map("shap_values", X, self._list_no_scores(self._require_fit().schema.n_columns))

    def shap_interaction_values(self, X: Any) -> Any:
        """Return the interactions as a lazy Dask array of `[row][column][column]`, and `[score]` if several."""
        return self._map(
            "shap_interaction_values", X, self._list_no_scores(*[self._require_fit().schema.n_columns] * 2)
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the score that the ordinary estimator would. The targets and predictions come to the client."""
        predicted, y, weights = self._predict_beside(X, base_margin, y=y, sample_weight=sample_weight)
        return self._score_predictions(y, predicted, weights)

    def _predict_beside(self, X: Any, base_margin: Any, **others: Any) -> tuple[Any, ...]:
        """Return the predictions and the other arguments, in memory and with their rows in one order."""
        check_share_a_plan({"X": X, "base_margin": base_margin, **others})
        predicted = self._map("predict", X, self._list_no_predictions(), base_margin, as_written=True)
        return compute_together(predicted, *others.values())


class GradientBoostingRegressor(_OnDask, boosting.GradientBoostingRegressor):
    """Gradient boosted trees for numeric targets, trained on the current `distributed.Client`.

    It fits the model of `gpuboost.GradientBoostingRegressor`, bit for bit, however the rows are divided.

    Parameters
    ----------
    n_jobs : int or None, default=None
        Threads for each worker; None is its own number. The other parameters are that class's. Refused are
        `booster="dart"` and `"gblinear"`, `effort="thorough"`, `coverage`, splitters, and functions as `eval_metric`.

    Examples
    --------
    >>> with distributed.Client():  # doctest: +SKIP
    ...     model = gpuboost.dask.GradientBoostingRegressor().fit(dask_X, dask_y)
    """

    _local_class = boosting.GradientBoostingRegressor

    def predict(self, X: Any, *, base_margin: Any = None, return_std: bool = False) -> Any:
        """Return a lazy Dask array, with the rows in the order of `X.compute()`. `return_std` needs X in memory."""
        if return_std:
            return boosting.GradientBoostingRegressor.predict(self, X, base_margin=base_margin, return_std=True)
        return super().predict(X, base_margin=base_margin)


class GradientBoostingClassifier(_OnDask, boosting.GradientBoostingClassifier):
    """Gradient boosted trees for classes, trained on the current `distributed.Client`.

    It fits the model of `gpuboost.GradientBoostingClassifier`, bit for bit, however the rows are divided.

    Parameters
    ----------
    n_jobs : int or None, default=None
        Threads for each worker; None is its own number. The other parameters are that class's. Refused are
        `booster="dart"` and `"gblinear"`, `effort="thorough"`, `coverage`, splitters, and functions as `eval_metric`.

    Examples
    --------
    >>> with distributed.Client():  # doctest: +SKIP
    ...     model = gpuboost.dask.GradientBoostingClassifier().fit(dask_X, dask_y)
    """

    _local_class = boosting.GradientBoostingClassifier

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the probabilities as a lazy Dask array, with a column for each of `classes_`."""
        return self._map("predict_proba", X, np.empty((0, len(self._require_fit().classes))), base_margin)

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the raw scores as a lazy Dask array."""
        return self._map("decision_function", X, self._list_no_scores(), base_margin)


class GradientBoostingRanker(_OnDask, ranking.GradientBoostingRanker):
    """Gradient boosted trees that rank the rows of each query, trained on the current `distributed.Client`.

    It fits the model of `gpuboost.GradientBoostingRanker`, bit for bit. `qid` is partitioned as X is, and a query may
    have rows in any partitions.

    Parameters
    ----------
    n_jobs : int or None, default=None
        Threads for each worker; None is its own number. The other parameters are that class's. Refused are
        `booster="dart"` and `"gblinear"`, `effort="thorough"`, splitters, and functions as `eval_metric`.

    Examples
    --------
    >>> with distributed.Client():  # doctest: +SKIP
    ...     model = gpuboost.dask.GradientBoostingRanker().fit(dask_X, dask_y, qid=dask_qid)
    """

    _local_class = ranking.GradientBoostingRanker

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        base_margin: Any = None,
        metric: str = "ndcg@10",
    ) -> float:
        """Return the score that the ordinary estimator would. The targets, queries and scores come to the client."""
        scores, y, weights, qid = self._predict_beside(X, base_margin, y=y, sample_weight=sample_weight, qid=qid)
        return ranking.score_ranks(scores, Inputs(None, y, weights, queries=(qid, group)), metric)
