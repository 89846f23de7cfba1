"""Reading `eval_metric` into the metrics of a fit."""

from typing import Any

import sklearn

from gpuboost.objectives.base import RANKING, SURVIVAL, Objective
from gpuboost.objectives.concordance import Concordance
from gpuboost.objectives.metrics import METRICS, Metric, OwnLoss, ScaledMetric
from gpuboost.objectives.query_metrics import QUERY_METRIC_NAMES, read_query_metric
from gpuboost.objectives.user_metrics import ObjectiveChange, ScorerMetric, read_function


def list_entries(eval_metric: Any) -> list[Any]:
    return list(eval_metric) if isinstance(eval_metric, list | tuple) and eval_metric else [eval_metric]


def is_function(entry: Any) -> bool:
    """Whether an entry of `eval_metric` is a function, a scorer or a scorer's name."""
    if not isinstance(entry, str):
        return callable(entry)
    return entry not in METRICS and entry in sklearn.metrics.get_scorer_names()


def is_scorer(entry: Any) -> bool:
    return isinstance(read_function(entry), ScorerMetric) if callable(entry) else is_function(entry)


def read_metrics(eval_metric: Any, objective: Objective, measures_custom_loss: bool = False) -> list[Metric]:
    """Return the metrics that `eval_metric` asks for. The last one decides when to stop.

    If it is None, that is the objective's default metric. With `measures_custom_loss`, a second metric then decides in
    two cases: a user's objective has its own loss measured, and outputs of different sizes are scaled to count alike.
    """
    own_name = objective.metric_name
    own = METRICS.get(own_name) or read_query_metric(own_name) or OwnLoss(own_name)
    if eval_metric is None:
        if objective.output_factors is not None and measures_custom_loss:
            return [own, ScaledMetric(f"scaled-{own.name}", own=own)]
        if objective.function is None or not measures_custom_loss:
            return [own]
        return [own, ObjectiveChange("objective", uses_class_weight=True, fallback=own)]
    known = {own.name: own} | {name: metric for name, metric in METRICS.items() if metric.suits(objective)}
    if objective.task == SURVIVAL:
        known["concordance"] = Concordance("concordance", greater_is_better=True)
    metrics = [_read_entry(entry, known, objective) for entry in list_entries(eval_metric)]
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError(
            f"eval_metric has two entries of one name: {[metric.name for metric in metrics]}. Wrap one in a function."
        )
    return metrics


def _read_entry(entry: Any, known: dict[str, Metric], objective: Objective) -> Metric:
    if callable(entry):
        return read_function(entry)
    if isinstance(entry, str) and entry in known:
        return known[entry]
    if objective.task == RANKING and (metric := read_query_metric(str(entry))):
        return metric
    if objective.task in (RANKING, SURVIVAL):
        names = ", ".join(map(repr, QUERY_METRIC_NAMES if objective.task == RANKING else known))
        raise ValueError(
            f"For this objective, eval_metric must be {names}, a function, or a list of those, not {entry!r}."
        )
    if is_function(entry):
        return ScorerMetric(entry, greater_is_better=True, function=sklearn.metrics.get_scorer(entry))
    raise ValueError(
        f"For this objective, eval_metric must be one of {', '.join(map(repr, known))}, a function, a scikit-learn "
        f"scorer or its name, or a list of those, not {entry!r}."
    )
