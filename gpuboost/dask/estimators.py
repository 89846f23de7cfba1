"""The boosting estimators for Dask collections."""

from typing import Any, Self

import dask
import numpy as np
from distributed import get_client
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from tqdm import tqdm

from gpuboost.backends.fallback import gpu_has_refused
from gpuboost.dask.coordinator import run_fit
from gpuboost.dask.partitions import list_parts, map_rows
from gpuboost.estimators import boosting
from gpuboost.estimators.base import BaseGradientBoosting
from gpuboost.estimators.inputs import read_eval_sets
from gpuboost.estimators.restarting import restarts_on_cpu

_REFERENCE = """, trained on the current `distributed.Client`.

    It has the parameters and attributes of gpuboost's class of this name, and fits the same model, bit for bit, however
    the rows are divided. Rows stay on their workers. `n_jobs` is for each worker, and by default its threads.

    Refused are `booster="dart"` and `"gblinear"`, `warm_start`, `callbacks`, and as `eval_metric` "auc", "aucpr" and
    functions.
    """


class _OnDask(BaseGradientBoosting):
    _local_class: type[BaseGradientBoosting]

    @restarts_on_cpu
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Train on Dask arrays or DataFrames that are partitioned alike. If a worker dies, the fit goes on."""
        self._check_parameters()
        self._refuse_what_needs_all_rows()
        eval_sets = read_eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set, base_margin is not None)
        tables = [list_parts(*table) for table in [(X, y, sample_weight, base_margin), *eval_sets]]
        local = self._local_class(**self.get_params(deep=False) | {"random_state": self._draw_seed(), "verbose": 0})
        if self.device == "auto" and gpu_has_refused():  # on some worker, and all must work alike
            local.device = "cpu"
        with tqdm(desc="Boosting on Dask", unit="round", disable=not self.verbose) as bar:
            return self._adopt(run_fit(get_client(), local, tables, bar.update))

    def _refuse_what_needs_all_rows(self) -> None:
        metrics = self.eval_metric if isinstance(self.eval_metric, list | tuple) else [self.eval_metric]
        refused = {
            f'booster="{self.booster}"': self.booster != "gbtree",
            "warm_start": self.warm_start,
            "callbacks": self.callbacks,
            f"eval_metric={self.eval_metric!r}": any(callable(each) or each in ("auc", "aucpr") for each in metrics),
        }
        for name, is_used in refused.items():
            if is_used:
                raise ValueError(f"{name} is not supported on Dask.")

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
        n_scores, classes = len(self._fitted.model.base_scores), self._fitted.classes
        empty = np.empty((0, n_scores) if n_scores > 1 else 0)
        if classes is not None and method != "decision_function":
            empty = classes[:0] if method == "predict" else np.empty((0, len(classes)))
        local.n_jobs = self.n_jobs or 1  # a worker runs a task on each of its threads
        return map_rows(local, method, X, base_margin, empty)

    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """A lazy Dask array, with X's partitions."""
        return self._predict_lazily("predict", X, base_margin)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or accuracy. The targets and predictions come to the client."""
        predicted, y, weights = dask.compute(self.predict(X), y, sample_weight)
        return (accuracy_score if is_classifier(self) else r2_score)(y, predicted, sample_weight=weights)


class GradientBoostingRegressor(_OnDask, boosting.GradientBoostingRegressor):
    __doc__ = f"Gradient boosted trees for numeric targets{_REFERENCE}"

    _local_class = boosting.GradientBoostingRegressor


class GradientBoostingClassifier(_OnDask, boosting.GradientBoostingClassifier):
    __doc__ = f"Gradient boosted trees for classes{_REFERENCE}"

    _local_class = boosting.GradientBoostingClassifier

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """A lazy Dask array, with a column for each of `classes_`."""
        return self._predict_lazily("predict_proba", X, base_margin)

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Any:
        """A lazy Dask array of raw scores."""
        return self._predict_lazily("decision_function", X, base_margin)
