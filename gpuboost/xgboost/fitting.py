"""Turning XGBoost's parameters and matrices into a request for a fit, with XGBoost's classes, weights and start."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.training_data import Evaluation, read_training_data
from gpuboost.data.labels import Labels
from gpuboost.data.sums import mean
from gpuboost.estimators.base import draw_seed
from gpuboost.objectives.base import CUSTOM, Objective, choose_objective, make_objective
from gpuboost.objectives.regression import ResidualLoss
from gpuboost.xgboost.losses import take_their_steps
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.objectives import SOFT_LABELS, Reading, choose_reading
from gpuboost.xgboost.parameters import refuse, translate
from gpuboost.xgboost.starts import choose_start


def make_estimator(
    params: dict[str, Any], tables: Sequence[DMatrix], function: Callable[..., Any] | None, earlier: Any
) -> tuple[Any, Reading]:
    """Return a gpuboost estimator that is set up for one more round on the first table, and how to read the tables.

    `earlier` is the estimator whose fit it continues, or None.
    """
    dtrain, objective = tables[0], params["objective"]
    reading = choose_reading(params, tables, earlier)
    meaning, weights = reading.meaning, dtrain.weigh_rows()
    sizes = {"max_bin": dtrain.max_bin} if dtrain.max_bin else {}
    settings = translate(sizes | params, dtrain.num_row() * (1 if weights is None else mean(weights, None)))
    has_one_column = dtrain._targets.ndim == 1
    if has_one_column and not objective.startswith("multi:") and np.size(settings.get("quantile_alpha", 0)) == 1:
        settings.pop("multi_strategy", None)
    if dtrain.feature_types is not None:
        settings["categorical_features"] = [kind == "c" for kind in dtrain.feature_types]
    for name in settings.keys() & {"monotone_constraints", "interaction_constraints"}:
        settings[name] = _place_columns(name, settings[name], dtrain)
    # gpuboost's custom objectives have only the links of these objectives.
    has_custom_link = objective.startswith(("binary:", "multi:")) or objective in ("reg:squarederror", "reg:linear")
    if function and not (has_custom_link and has_one_column and meaning is not SOFT_LABELS):
        refuse(f"a custom objective with objective={objective!r} and these labels")
    model = meaning.kind(**settings, objective=function or meaning.name or objective, n_estimators=1)
    if earlier is not None:
        model.set_params(n_estimators=earlier.n_estimators_ + 1, warm_start=True)
        model._adopt(_switch_derivatives(reading.adapt_fit(earlier, objective), model))
    return model, reading


def _place_columns(name: str, constraints: Any, dtrain: DMatrix) -> Any:
    """Return the constraints with positions in place of names, as the names may be the DMatrix's, not its table's."""
    if isinstance(constraints, str):  # text that held a list has already been parsed
        return constraints or None
    positions = {each: position for position, each in enumerate(dtrain.feature_names or ())}
    if name == "interaction_constraints":  # as in XGBoost, an empty list lets no two columns interact
        return [[positions.get(each, each) for each in columns] for columns in constraints]
    if hasattr(constraints, "items"):
        return {positions.get(each, each): direction for each, direction in constraints.items()}
    return dict(enumerate(np.atleast_1d(constraints).tolist()))  # the list may stop short of the last column


def _switch_derivatives(fitted: Fitted, model: Any) -> Fitted:
    """Let the estimator continue the fit with a user's function in place of the built-in loss, or the reverse."""
    old, kind = fitted.objective, choose_objective(model._task, vars(model)).kind
    new = kind(old.base_scores, n_classes=old.n_classes)
    return fitted._replace(objective=new) if CUSTOM in (old.name, new.name) and old.link == new.link else fitted


def prepare_request(
    model: Any, reading: Reading, params: dict[str, Any], tables: Sequence[DMatrix], clean_up: ExitStack
) -> tuple[Request, Objective]:
    """Bin the first table, and return the request to train on it and measure the others.

    The request's objective gives XGBoost's derivatives. The one that is returned beside it is gpuboost's own objective
    of the same loss, under which the model is measured, saved and explained.
    """
    inputs, *eval_sets = map(reading.make_inputs, tables)
    call = model._read_call(inputs, warns=False, takes_xgboost_steps=True)
    parameters, earlier = call.parameters, call.earlier
    weights = None if callable(model.objective) else _weigh_training_rows(tables[0], params)
    inputs = inputs._replace(sample_weight=weights)
    data = read_training_data(
        model._task, parameters, inputs, clean_up, eval_sets, earlier, reading.read_target, acts_as_xgboost=True
    )
    labels = _restore_weights(data.labels, weights)
    choice = choose_objective(data.task, parameters)
    named = make_objective(choice, labels._replace(margins=None))[0]
    start = choose_start(params, named, labels) if earlier is None else earlier.model.base_scores
    labels = _offset_margins(labels, start)
    named = replace(named, base_scores=start)
    if isinstance(named, ResidualLoss):
        named = replace(named, residual_size=float(np.abs(labels.start_scores(start) - labels.by_column).max()))
    trained, labels = take_their_steps(named, labels, params)
    evaluations = []
    for table, (X, own) in zip(tables[1:], data.evaluations, strict=True):
        is_binned = table is tables[0] and np.array_equal(own.given_rows - own.first_row, labels.given_rows)
        evaluations.append(Evaluation(data.table if is_binned else X, _offset_margins(own, start)))
    data = data._replace(
        labels=labels, evaluations=evaluations, earlier=earlier and earlier._replace(objective=trained)
    )
    # A generator is copied, so that a fit that starts again on the CPU draws the same seed.
    seed = draw_seed(copy.deepcopy(model.random_state)) if earlier is None else earlier.seed
    return make_request(parameters, data, seed, choice=choice._replace(started=trained)), named


def _weigh_training_rows(dtrain: DMatrix, params: dict[str, Any]) -> np.ndarray | None:
    objective, weights, factor = params["objective"], dtrain.weigh_rows(), params.get("scale_pos_weight", 1)
    if factor == 1:
        return weights
    if dtrain.label.ndim > 1 or not objective.startswith(("binary:", "reg:logistic", "reg:squarederror")):
        refuse(f"scale_pos_weight for objective={objective!r} with these labels", "Give each row its weight.")
    return np.where(dtrain.label == 1, factor, 1.0) * (1 if weights is None else weights)


def _restore_weights(labels: Labels, given: np.ndarray | None) -> Labels:
    """Undo gpuboost's scaling of small weights to a mean of 1, as XGBoost's penalties apply to the given weights."""
    return labels if given is None else labels._replace(weights=given[labels.given_rows])


def _offset_margins(labels: Labels, start: np.ndarray) -> Labels:
    """Subtract the start from the margins. XGBoost's margins replace the start, and gpuboost's are added to it."""
    return labels if labels.margins is None else labels._replace(margins=labels.margins - start)
