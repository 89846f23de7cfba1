"""The metrics that watch a fit. Those that are a mean over rows are summed on the device, in fixed point."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import sklearn

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend
from gpuboost.boosting.booster import Learner
from gpuboost.data.dataset import on_host
from gpuboost.data.sums import mean, normaliser
from gpuboost.formulas.metrics import ABSOLUTE, DEVIANCE, HUBER_LOSS, LOG_LOSS, MISTAKE, PINBALL, SQUARED, RowLoss
from gpuboost.objectives.base import Objective, Target, class_shares

_ROW_LOSSES = {"rmse": SQUARED, "mae": ABSOLUTE, "logloss": LOG_LOSS, "mlogloss": LOG_LOSS}
_ROW_LOSSES |= {"error": MISTAKE, "merror": MISTAKE, "quantile": PINBALL, "huber": HUBER_LOSS}
_RANKINGS = {"auc": "roc_auc_score", "aucpr": "average_precision_score"}  # in sklearn.metrics, which loads on use


class Metric(NamedTuple):
    name: str
    greater_is_better: bool = False
    function: Callable[[Any, Any], Any] | None = None  # a user's


def read_metrics(eval_metric: Any, objective: Objective) -> list[Metric]:
    if objective.n_classes:
        names = ["logloss", "mlogloss", "error", "merror", *_RANKINGS]
    else:
        own = {"squared_error": "rmse", "absolute_error": "mae", "custom": "rmse"}.get(objective.name, objective.name)
        shared = ["rmse", "mae"] if not objective.has_several_quantiles else []
        names = list(dict.fromkeys([f"{own}-deviance" if objective.has_log_link else own, *shared]))
    given = (
        [names[0]] if eval_metric is None else eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    )
    metrics = []
    for entry in given or [given]:
        if callable(entry):
            name = getattr(entry, "__name__", type(entry).__name__)
            # scikit-learn's convention. Minimising its roc_auc_score would silently keep the worst round.
            is_score = str(getattr(entry, "__module__", "")).startswith("sklearn.") and name.endswith("_score")
            metrics.append(Metric(name, bool(getattr(entry, "greater_is_better", is_score)), entry))
        elif isinstance(entry, str) and entry in names:
            metrics.append(Metric(entry, entry in _RANKINGS))
        else:
            raise ValueError(
                f"For this objective, eval_metric must be one of {', '.join(map(repr, names))}, a function, or a list "
                f"of those, not {entry!r}."
            )
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError(f"eval_metric has two entries of one name: {[metric.name for metric in metrics]}.")
    return metrics


def link_values(objective: Objective, backend: Backend, scores: Array) -> Array:
    """A regressor's predictions, from [row][output] scores."""
    if objective.has_log_link:
        return backend.exponentials(scores)
    return backend.sort_rows(scores) if objective.has_several_quantiles else scores


def respond(objective: Objective, scores: np.ndarray) -> np.ndarray:
    """From [output][row] scores to values, or probabilities, as [row][column]."""
    by_row = np.ascontiguousarray(scores.T)
    with open_backend("cpu", 1) as host:
        if objective.n_classes:
            return host.probabilities(by_row, objective.n_classes)
        return link_values(objective, host, by_row)


class Watch:
    """A table that follows a fit, and the history of its metrics."""

    def __init__(self, learner: Learner, table: Any, target: Target, metrics: list[Metric]) -> None:
        objective = self._objective = learner.objective
        self._target, self._metrics, self._presenter = target, metrics, learner.presenter
        if any(metric.function is None and metric.name in _RANKINGS for metric in metrics):
            self._shares = class_shares(target, objective.n_classes)
            if np.count_nonzero(self._shares) < 2:
                raise ValueError("eval_metric 'auc' or 'aucpr' needs two classes in each table that it is measured on.")
        weights = None if target.weights is None else target.weights * normaliser(target.top_weight)
        self._total_weight = target.n_all_rows * (1.0 if weights is None else mean(weights, None, target.row_partition))
        # This table's residuals may dwarf the training rows', and their squares must stay finite.
        distance = target.row_partition.extremes(
            np.abs(target.values - objective.base_scores[: math.prod(target.values.shape[1:])])
        )[1]
        self._residual_factor = factor = normaliser(max(objective.residual_size, distance))
        self._tally = learner.follow(table, target._replace(weights=weights))
        parameter, self._row_losses = objective.parameters[0] if objective.parameters else 0.0, {}
        for metric in metrics:
            if metric.function is None and metric.name not in _RANKINGS:
                code = _ROW_LOSSES.get(metric.name, DEVIANCE)
                self._row_losses[metric.name] = RowLoss(code, int(objective.has_log_link), parameter, factor)
        self.history: dict[str, list[float]] = {metric.name: [] for metric in metrics}

    def record(self) -> None:
        for metric in self._metrics:
            self.history[metric.name].append(self.measure(metric))

    def measure(self, metric: Metric) -> float:
        if metric.function is not None:
            return self._call(metric.function, metric.name)
        if metric.name in _RANKINGS:
            return self._rank(getattr(sklearn.metrics, _RANKINGS[metric.name]))
        return self._average(self._row_losses[metric.name])

    def _average(self, loss: RowLoss) -> float:
        if self._objective.n_classes == 1:
            return 0.0  # the only class is certain, though its one score reads like log odds
        average, code, factor = self._tally.sum_losses(loss) / self._total_weight, loss.code, self._residual_factor
        return math.sqrt(average) / factor if code == SQUARED else average / factor if code == ABSOLUTE else average

    def _rank(self, score_ranking: Callable[..., float]) -> float:
        """With more than two classes: each against the rest, weighted by its share."""
        scores, labels, weights = self._tally.read_scores(), self._target.values, self._target.weights
        if len(scores) == 1:
            return float(score_ranking(labels, scores[0], sample_weight=weights))
        probabilities = respond(self._objective, scores)
        shares = {1: 1.0} if len(scores) == 2 else {label: share for label, share in enumerate(self._shares) if share}
        return math.fsum(
            share * score_ranking(labels == label, probabilities[:, label], sample_weight=weights)
            for label, share in shares.items()
        )

    def _call(self, function: Callable[..., Any], name: str) -> float:
        predictions, presenter = respond(self._objective, self._tally.read_scores()), self._presenter
        predictions = predictions[:, 1:] if self._objective.n_classes == 2 else predictions
        weights = self._target.weights
        options = {} if weights is None else {"sample_weight": presenter.columns(weights[:, None])}
        returned = function(
            presenter.targets(self._target.values, self._objective), presenter.columns(predictions), **options
        )
        value = np.asarray(on_host(returned))[()]
        if not isinstance(value, Real) or math.isnan(value):
            raise ValueError(f"eval_metric {name} must return a number, but returned {returned!r}.")
        return float(value)
