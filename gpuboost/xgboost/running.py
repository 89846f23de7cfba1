"""The fit that a `Booster` has in progress, which lasts from one round to the next."""

import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.opening import open_lasting_backend
from gpuboost.boosting.forgetting import clear_unused_columns
from gpuboost.boosting.stepping import OpenDevice, Stepper
from gpuboost.data.tables.placement import on_host
from gpuboost.parameters.boosting import BOOSTING_PARAMETERS
from gpuboost.parameters.ranges import check_parameters
from gpuboost.xgboost.fitting import make_estimator, prepare_request
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.metrics import list_metric_names, read_metric
from gpuboost.xgboost.parameters import TREE_SETTINGS


class Job(NamedTuple):
    """What `train`, `cv` or `Booster.update` asks of each round."""

    dtrain: DMatrix
    obj: Callable[..., Any] | None
    evals: Sequence[tuple[DMatrix, str]] = ()
    custom_metric: Callable[..., Any] | None = None
    n_rounds: int | None = None  # the most rounds that will be asked for. With None, no round is queued ahead
    open_device: OpenDevice = open_lasting_backend
    has_schedule: bool = False  # whether the rate changes after each round, which would waste any queued rounds

    @property
    def tables(self) -> list[DMatrix]:
        return [self.dtrain, *(table for table, _ in self.evals)]

    def list_parts(self) -> list[Any]:
        """Return the objects that must stay the same for a run to go on. The `obj` may be another in each round."""
        return [self.obj is None, self.open_device, *(part for table in self.tables for part in table._list_parts())]


class _CustomObjective:
    """An objective in gpuboost's form, which calls one in XGBoost's form."""

    def __init__(self) -> None:
        self.job: Any = None  # set only during a round, as a function that refers to the booster would keep it alive

    def __call__(self, labels: Any, scores: Any) -> list[np.ndarray]:
        derivatives = [np.asarray(on_host(each)) for each in self.job.obj(on_host(scores), self.job.dtrain)]
        return [each.reshape(scores.shape) if each.size == np.prod(scores.shape) else each for each in derivatives]


class Run:
    """Rounds on the same tables with the same objective. `earlier` is the estimator that they continue, or None."""

    def __init__(self, job: Job, params: dict[str, Any], earlier: Any) -> None:
        self._parts, self._params = job.list_parts(), params
        self._custom = _CustomObjective()
        self._estimator, reading = make_estimator(params, job.tables, job.obj and self._custom, earlier)
        self._metric_names = list_metric_names(params) if job.evals else []
        with ExitStack() as clean_up:
            request, self.objective = prepare_request(self._estimator, reading, params, job.tables, clean_up)
            metrics = [read_metric(name, self.objective, params) for name in self._metric_names]
            n_rounds = self._estimator.n_estimators - 1 + (job.n_rounds or sys.maxsize)
            # A table's scores are kept only if it has a metric, and a custom metric needs them.
            stopping = request.stopping._replace(n_rounds=n_rounds, metrics=metrics or request.stopping.metrics)
            is_stepped = job.n_rounds is None or job.has_schedule or bool(job.custom_metric and job.evals)
            self.stepper = Stepper(request._replace(stopping=stopping), clean_up, job.open_device, is_stepped)
        self._estimator.objective = None if job.obj else self._estimator.objective

    def try_to_follow(self, job: Job, params: dict[str, Any]) -> bool:
        """Take on any changed parameters, and return whether this run can do the job's next round with them."""
        changes = {name: value for name, value in params.items() if not _is_same(value, self._params.get(name))}
        changeable = {"learning_rate"} if self._estimator.booster == "gblinear" else TREE_SETTINGS
        has_same_parts = list(map(id, job.list_parts())) == list(map(id, self._parts))
        if not has_same_parts or self.stepper.is_inherited or changes.keys() - changeable:
            return False
        if changes:
            check_parameters(changes, BOOSTING_PARAMETERS)
            self.stepper.change(changes)
            vars(self._estimator).update(changes)
        self._params = params
        return True

    def step(self, job: Job) -> dict[tuple[str, str], float]:
        """Add one round, and return the values of the built-in metrics by the names of the table and the metric."""
        self._custom.job = job
        history = self.stepper.step()
        self._custom.job = None
        return {
            (title, name): values[-1]
            for (_, title), by_metric in zip(job.evals, history.values(), strict=True)
            for name, values in zip(self._metric_names, by_metric.values(), strict=False)
        }

    def make_model(self) -> Any:
        """Return a gpuboost estimator with all finished rounds. There must be at least one."""
        fitted = self.stepper.make_fitted()
        assert fitted is not None
        start, calibration = fitted.objective.base_scores, fitted.objective.calibration
        objective = replace(self.objective, base_scores=start, calibration=calibration, function=None)
        model = copy.copy(self._estimator)
        model.n_estimators = self.stepper.n_rounds
        return model._adopt(clear_unused_columns(fitted._replace(objective=objective, has_margins=False)))


def _is_same(value: Any, other: Any) -> bool:
    return value is other or (np.isscalar(value) and np.isscalar(other) and bool(value == other))
