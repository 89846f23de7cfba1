"""A gpuboost booster's fit, with XGBoost's classes, weights, start and steps in place of gpuboost's own."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuboost.boosting.booster import Fitted
from gpuboost.boosting.forgetting import empty_idle_columns
from gpuboost.boosting.linear import LinearBooster
from gpuboost.boosting.request import make_request
from gpuboost.boosting.training import train
from gpuboost.boosting.training_data import Evaluation, read_training_data
from gpuboost.data.labels import Inputs, Labels, Target, read_numbers
from gpuboost.estimators.base import draw_seed, restarts_if_refused
from gpuboost.objectives.base import Objective, choose_objective, make_objective
from gpuboost.objectives.metrics import Metric
from gpuboost.objectives.regression import ResidualLoss
from gpuboost.xgboost.losses import take_their_steps
from gpuboost.xgboost.starts import estimate_start, read_base_score


class Script(NamedTuple):
    """What the caller asks for, beyond the parameters of the gpuboost estimator."""

    params: dict[str, Any]  # XGBoost's
    base_score: Any  # None unless this call gives one
    n_classes: int  # 0 for a regressor
    list_metrics: Callable[[Objective], list[Metric]]


@restarts_if_refused
def fit(model: Any, script: Script, inputs: Inputs, eval_sets: Sequence[Inputs]) -> None:
    """Fit the estimator, or continue its fit. The margins are XGBoost's, which replace the start."""
    parameters = model._read_parameters()
    earlier: Fitted | None = model._find_earlier_fit(parameters)
    read_target = partial(_read_classes, script.n_classes) if script.n_classes else None
    read_table = partial(LinearBooster.read_table, is_plain=True) if parameters["booster"] == "gblinear" else None
    with ExitStack() as clean_up:
        data = read_training_data(
            model._task, parameters, inputs, clean_up, eval_sets, earlier, read_target, read_table
        )
        labels = _restore_weights(data.labels, inputs.sample_weight)
        choice = choose_objective(data.task, parameters)
        named = make_objective(choice, labels._replace(margins=None))[0]
        start = _choose_start(script, named, labels, earlier)
        labels = _offset_margins(labels, start)
        named = _move_start(named, labels, start)
        trained, labels = take_their_steps(named, labels, script.params)
        data = data._replace(
            labels=labels,
            evaluations=[Evaluation(X, _offset_margins(own, start)) for X, own in data.evaluations],
            earlier=earlier and earlier._replace(objective=trained),
        )
        seed = draw_seed(model.random_state) if earlier is None else earlier.seed
        request = make_request(parameters, data, seed, choice=choice._replace(started=trained))
        metrics = script.list_metrics(named) or request.stopping.metrics
        fitted = train(request._replace(stopping=request.stopping._replace(metrics=metrics)))
    # The model is saved, explained and exported as one of gpuboost's own objective.
    calibration, start = fitted.objective.calibration, fitted.objective.base_scores
    named = replace(named, base_scores=start, calibration=calibration, function=None)
    model._adopt(empty_idle_columns(fitted._replace(objective=named, has_margins=False)))


def _choose_start(script: Script, objective: Objective, labels: Labels, earlier: Fitted | None) -> np.ndarray:
    if script.base_score is not None:
        start = read_base_score(script.base_score, script.params["objective"], objective.n_scores)
    elif earlier is not None:
        return earlier.model.base_scores
    else:
        start = estimate_start(objective, labels, script.params)
    # XGBoost's linear booster starts every score from the first one's.
    return np.full_like(start, start[0]) if script.params.get("booster") == "gblinear" else start


def _read_classes(n_classes: int, y: Any, n_rows: int, kept_rows: np.ndarray | None, known: Any) -> Target:
    """The labels are positions among the classes, so a table need not have every class."""
    return read_numbers(y, n_rows, kept_rows, None)._replace(classes=[np.arange(float(n_classes))])


def _restore_weights(labels: Labels, given: np.ndarray | None) -> Labels:
    """gpuboost raises small weights to a mean of 1. XGBoost measures its penalties against the weights as given."""
    if given is None:
        return labels
    return labels._replace(weights=given if labels.kept_rows is None else given[labels.kept_rows])


def _offset_margins(labels: Labels, start: np.ndarray) -> Labels:
    """gpuboost adds margins to the start."""
    return labels if labels.margins is None else labels._replace(margins=labels.margins - start)


def _move_start(objective: Objective, labels: Labels, start: np.ndarray) -> Objective:
    if isinstance(objective, ResidualLoss):
        size = np.abs(labels.start_scores(start) - labels.by_column).max()
        objective = replace(objective, residual_size=float(size))
    return replace(objective, base_scores=start)
