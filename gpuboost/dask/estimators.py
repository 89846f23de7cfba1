"""The boosting estimators for Dask collections."""

from typing import Any, Self

import dask
import numpy as np
from distributed import get_client
from tqdm import tqdm

from gpuboost.backends.choice import gpu_has_refused
from gpuboost.boosting.doubts import warn_of
from gpuboost.boosting.training_data import choose_eval_pairs, list_eval_sets
from gpuboost.dask.coordinator import run_fit
from gpuboost.dask.partitions import list_parts, map_rows
from gpuboost.dask.worker import Job
from gpuboost.estimators import boosting
from gpuboost.estimators.arguments import explains_unknown_keywords
from gpuboost.estimators.base import draw_seed, restarts_on_cpu
from gpuboost.objectives.custom import asks_for
from gpuboost.objectives.metric_choice import list_entries, needs_all_rows


def _refuse_what_needs_all_rows(parameters: dict[str, Any], groups: Any) -> None:
    refused = {
        f'booster="{parameters["booster"]}"': parameters["booster"] != "gbtree",
        "warm_start": parameters["warm_start"],
        'effort="thorough"': parameters["effort"] == "thorough",
        "coverage": parameters["coverage"] is not None,
        "An objective that asks for rows": callable(parameters["objective"])
        and asks_for("rows", parameters["objective"]),
        "groups": groups is not None,
        "A splitter as validation_split": not isinstance(parameters["validation_split"], str),
        "callbacks": parameters["callbacks"],
        f"eval_metric={parameters['eval_metric']!r}": any(map(needs_all_rows, list_entries(parameters["eval_metric"]))),
    }
    for name, is_used in refused.items():
        if is_used:
            raise ValueError(f"{name} is not supported on Dask.")


class _OnDask(boosting.BaseGradientBoosting):
    _local_class: type[boosting.BaseGradientBoosting]

    @explains_unknown_keywords
    @restarts_on_cpu
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on Dask arrays or DataFrames that are partitioned alike. If a worker dies, the fit goes on."""
        parameters = self._read_parameters()
        _refuse_what_needs_all_rows(parameters, groups)
        pairs, weights = choose_eval_pairs(eval_set, sample_weight_eval_set, X_val, y_val, sample_weight_val)
        eval_sets = list_eval_sets(pairs, weights, base_margin_eval_set, base_margin is not None)
        tables = [list_parts(*table[:4]) for table in [(X, y, sample_weight, base_margin), *eval_sets]]
        parameters |= {"random_state": draw_seed(self.random_state), "verbose": 0}
        if self.device == "auto" and gpu_has_refused():  # on some worker, and all must work alike
            parameters["device"] = "cpu"
        with tqdm(desc="Boosting on Dask", unit="round", disable=not self.verbose) as bar:
            fitted = run_fit(get_client(), Job(self._task, parameters), tables, bar.update)
        warn_of(fitted.doubts)
        return self._adopt(fitted)

    def to_local(self) -> Any:
        """The same model as an ordinary estimator, which needs no cluster."""
        return self._local_class(**self.get_params(deep=False))._adopt(self._require_fit())

    def _read_matrix(self, X: Any) -> Any:
        if dask.is_dask_collection(X):
            raise TypeError("This method is not supported on Dask collections. Map `to_local()`'s over the partitions.")
        return super()._read_matrix(X)

    def _predict_lazily(self, method: str, X: Any, base_margin: Any) -> Any:
        local = self.to_local()
        if not dask.is_dask_collection(X):
            return getattr(local, method)(X, base_margin=base_margin)
        n_scores = 1 if self._fitted.objective.link == "first" else len(self._fitted.model.base_scores)
        classes = self._fitted.classes
        empty = np.empty((0, n_scores) if n_scores > 1 else 0)
        if classes is not None and method != "decision_function":
            empty = classes[:0] if method == "predict" else np.empty((0, len(classes)))
        local.n_jobs = self.n_jobs or 1  # a worker runs a task on each of its threads
        return map_rows(local, method, X, base_margin, empty)

    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """A lazy Dask array, with X's partitions."""
        return self._predict_lazily("predict", X, base_margin)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """As the ordinary estimator's. The targets and predictions come to the client."""
        predicted, y, weights = dask.compute(self._predict_to_score(X, base_margin), y, sample_weight)
        return self._score_predictions(y, predicted, weights)


class GradientBoostingRegressor(_OnDask, boosting.GradientBoostingRegressor):
    """Gradient boosted trees for numeric targets, trained on the current `distributed.Client`.

    It fits the model of `gpuboost.GradientBoostingRegressor`, bit for bit, however the rows are divided.

    Parameters
    ----------
    n_jobs : int or None, default=None
        Threads for each worker; None is its own number. The other parameters are that class's. Refused are
        `booster="dart"` and `"gblinear"`, `warm_start`, `callbacks`, `groups`, splitters, and as `eval_metric` "auc",
        "aucpr", functions and scorers.

    Examples
    --------
    >>> with distributed.Client():  # doctest: +SKIP
    ...     model = gpuboost.dask.GradientBoostingRegressor().fit(dask_X, dask_y)
    """

    _local_class = boosting.GradientBoostingRegressor

    def predict(self, X: Any, *, base_margin: Any = None, return_std: bool = False) -> Any:
        """A lazy Dask array, with X's partitions. `return_std` is for tables in memory."""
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
        `booster="dart"` and `"gblinear"`, `warm_start`, `callbacks`, `groups`, splitters, and as `eval_metric` "auc",
        "aucpr", functions and scorers.

    Examples
    --------
    >>> with distributed.Client():  # doctest: +SKIP
    ...     model = gpuboost.dask.GradientBoostingClassifier().fit(dask_X, dask_y)
    """

    _local_class = boosting.GradientBoostingClassifier

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """A lazy Dask array, with a column for each of `classes_`."""
        return self._predict_lazily("predict_proba", X, base_margin)

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Any:
        """A lazy Dask array of raw scores."""
        return self._predict_lazily("decision_function", X, base_margin)
