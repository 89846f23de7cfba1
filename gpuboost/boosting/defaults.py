"""From the user's parameters to a Config: what "auto" and None mean for the data at hand."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.choice import list_devices
from gpuboost.boosting.config import Config, Dropout
from gpuboost.boosting.sampling import choose_features, widen_choice
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Holdout
from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.objectives.base import SURVIVAL, ObjectiveChoice, choose_objective
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.parameters.boosting import read_gradient_rates
from gpuboost.trees.grower import Shape

PATIENCE = 50  # when the rounds are "auto"
_MOST_ROUNDS = {"gbtree": 1000, "dart": 300, "gblinear": 300}  # a round of DART costs more than the one before
# More rows bear deeper trees, and make each step less noisy.
_DEPTH_AND_RATE_FROM_ROWS = {200_000: (10, 0.1), 20_000: (7, 0.07), 0: (5, 0.04)}
# A censored row tells little, and a time to an event is noisy.
_DEPTH_FROM_EVENTS = {200_000: 10, 20_000: 7, 3000: 4, 0: 2}
_FEW_CLASSES = 5
_LINEAR_RATE = 0.5
_MOST_RATE = 0.3
_TOTAL_STEP = 10  # the least that n_estimators * learning_rate should come to
_MOST_STEP = 120  # and the most, in a search
_ROW_FRACTION = 0.7
_LEAST_DRAWN_QUERIES = 20  # of fewer, a round might draw none
_COLUMN_FRACTION = 0.3
_LEAST_COLUMNS = 4
_MOST_REFIT_DEPTH = 12
_MOST_REFIT_FRACTION = 0.1  # of the rows, that took no part in the splits that are kept
_LEAF_ROWS = 5  # keeps an outlier from having a leaf of its own; the gradients of classes have none


def resolve_auto(given: Mapping[str, Any], data: TrainingData) -> dict[str, Any]:
    """The parameters with a number for each "auto". For `n_estimators`, that is the most that a search may reach."""
    n_rows, n_classes = data.labels.n_all_rows, data.labels.n_classes
    depth, rate = next(pair for least_rows, pair in _DEPTH_AND_RATE_FROM_ROWS.items() if n_rows >= least_rows)
    if data.task == SURVIVAL:
        n_events = np.count_nonzero(np.isfinite(data.labels.values[:, 1]))
        depth = next(depth for least_events, depth in _DEPTH_FROM_EVENTS.items() if n_events >= least_events)
    if n_classes > 2:  # softmax's hessian is doubled, which halves its steps. Small classes feel the penalty more
        rate = min(rate * (4 if n_classes > _FEW_CLASSES else 2), _MOST_RATE)
    if data.earlier is not None:
        rate = data.earlier.learning_rate
    elif given["booster"] == "gblinear":
        rate = _LINEAR_RATE
    elif given["n_estimators"] != "auto":
        rate = min(max(_TOTAL_STEP / int(given["n_estimators"]), rate), _MOST_RATE)
    node_fraction = min(max(_COLUMN_FRACTION, _LEAST_COLUMNS / data.table.schema.width), 1.0)
    queries = data.labels.queries
    has_few_queries = (
        queries is not None and len(data.labels.row_partition.list_distinct(queries)) < _LEAST_DRAWN_QUERIES
    )
    choices = {
        "n_estimators": limit_rounds(given, rate),
        "learning_rate": rate,
        "max_depth": None if given["max_leaves"] else depth,
        "min_samples_leaf": 1 if n_classes else min(max(n_rows // 100, 1), _LEAF_ROWS),
        "subsample": _ROW_FRACTION if given["sampling_method"] == "uniform" and not has_few_queries else 1.0,
        "colsample_bynode": node_fraction if samples_by_node(given) else 1.0,
    }
    return {**given, **{name: value for name, value in choices.items() if given[name] == "auto"}}


def samples_by_node(given: Mapping[str, Any]) -> bool:
    """Where columns are already limited, a node that drew among them could be left with none to split on."""
    return given["interaction_constraints"] is None and given["colsample_bytree"] == given["colsample_bylevel"] == 1


def limit_rounds(given: Mapping[str, Any], rate: float) -> int:
    """For a search. A low rate that the user did not choose must not cut it short."""
    is_free = given["booster"] == "gbtree" and given["learning_rate"] == "auto"
    return max(_MOST_ROUNDS[given["booster"]], round(_MOST_STEP / rate) if is_free else 0)


def make_config(
    parameters: Mapping[str, Any],
    data: TrainingData,
    seed: int,
    is_cv: bool = False,
    choice: ObjectiveChoice | None = None,
) -> Config:
    """A `choice` takes the place of the objective that the parameters name."""
    given = resolve_auto(parameters, data)
    choice = choice or choose_objective(data.task, given)
    objective = data.try_objective(choice)
    fractions = float(given["colsample_bytree"]), float(given["colsample_bylevel"]), float(given["colsample_bynode"])
    features = choose_features(
        data.table.schema, fractions, given["monotone_constraints"], given["interaction_constraints"]
    )
    if features.has_directions and objective.link == "softmax" and objective.n_scores > 1:
        raise ValueError("monotone_constraints cannot hold under softmax, where every class moves the others.")
    if given["booster"] == "gblinear" and not objective.is_smooth:
        raise ValueError(f'booster="gblinear" needs a smooth loss, which {objective.name!r} is not. Try "huber".')
    chooses_rounds = parameters["n_estimators"] == "auto"
    balances_total = given["balance_total"]
    if balances_total == "auto":
        balances_total = chooses_rounds and objective.misses_total
    elif balances_total and objective.link != "exp":
        raise ValueError(f"balance_total is for the Poisson, gamma and Tweedie objectives, not {objective.name!r}.")
    metric_decides = chooses_rounds or is_cv or given["early_stopping_rounds"] is not None
    metrics = read_metrics(given["eval_metric"], objective, follows_objective=metric_decides)
    needs_two_classes = objective.n_classes > 1 and any(metric.needs_two_classes for metric in metrics)
    strategy = given["multi_strategy"]
    return Config(
        booster=given["booster"],
        objective=choice,
        learning_rate=float(given["learning_rate"]),
        rules=Rules(
            reg_lambda=float(given["reg_lambda"]),
            reg_alpha=float(given["reg_alpha"]),
            max_delta_step=objective.step_limit if given["max_delta_step"] is None else float(given["max_delta_step"]),
            min_hessian=float(given["min_child_weight"]),
            min_rows=float(given["min_samples_leaf"]),
        ),
        seed=seed,
        balances_total=bool(balances_total),
        n_rounds=int(given["n_estimators"]),
        chooses_rounds=chooses_rounds,
        open_to_trial=_list_open_to_trial(parameters, given) if chooses_rounds else (),
        ends_when_flat=False,
        keeps_searched_trees=_keeps_searched_trees(parameters, given, data.labels.n_all_rows),
        patience=_count_or_none(given["early_stopping_rounds"]),
        holdout=Holdout(given["validation_split"], float(given["validation_fraction"]), needs_two_classes),
        metrics=metrics,
        names_metrics=given["eval_metric"] is not None,
        callbacks=tuple(given["callbacks"] or ()),
        max_bin=int(given["max_bin"]),
        shape=Shape(
            _count_or_none(given["max_depth"]), _count_or_none(given["max_leaves"]), given["grow_policy"] == "lossguide"
        ),
        gamma=float(given["gamma"]),
        subsample=float(given["subsample"]),
        gradient_rates=read_gradient_rates(given),
        column_fractions=fractions,
        features=features,
        has_vector_leaves=objective.is_multi_output if strategy is None else strategy == "multi_output_tree",
        uses_target_statistics=bool(given["target_statistics"]),
        dropout=Dropout(**{name: given[name] for name in Dropout._fields if given[name] is not None}),
        devices=list_devices(given["device"], data.table.choose_device(given["device"])),
        n_jobs=given["n_jobs"],
        shows_progress=bool(given["verbose"]),
    )


def _list_open_to_trial(parameters: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[str, ...]:
    has_other_values = {
        "learning_rate": True,
        "max_depth": given["max_depth"] is not None,
        "colsample_bynode": given["colsample_bynode"] < 1,
    }
    is_tried = given["booster"] == "gbtree"
    return tuple(name for name, flag in has_other_values.items() if is_tried and flag and parameters[name] == "auto")


def list_open_settings(config: Config) -> dict[str, Any]:
    values = config.learning_rate, config.shape.max_depth, config.column_fractions[2]
    by_name = dict(zip(("learning_rate", "max_depth", "colsample_bynode"), values, strict=True))
    return {name: by_name[name] for name in config.open_to_trial}


def with_all_columns(config: Config) -> Config:
    fractions = (1.0, 1.0, 1.0)
    features = widen_choice(config.features, fractions, np.arange(len(config.features.directions)))
    return replace(config, column_fractions=fractions, features=features)


def with_depth_and_rate(config: Config, more_levels: int, rate_factor: float) -> Config:
    """What the user gave stays."""
    if "max_depth" in config.open_to_trial:
        config = replace(config, shape=config.shape._replace(max_depth=(config.shape.max_depth or 0) + more_levels))
    is_open = "learning_rate" in config.open_to_trial
    return replace(config, learning_rate=config.learning_rate * rate_factor) if is_open else config


def _keeps_searched_trees(parameters: Mapping[str, Any], given: Mapping[str, Any], n_rows: int) -> bool:
    """Random rows that were held out of a large table would change few splits. The latest rows might change many."""
    holds_out_few = given["validation_split"] == "random" and given["validation_fraction"] <= _MOST_REFIT_FRACTION
    has_few_levels = not given["max_leaves"] and 0 < (given["max_depth"] or 0) <= _MOST_REFIT_DEPTH
    asks_for_sampling = parameters["subsample"] not in ("auto", 1) or given["sampling_method"] != "uniform"
    # Other scores, or other buckets of categories, could take a leaf below the floor.
    asks_for_floor = parameters["min_samples_leaf"] not in ("auto", 1) or given["min_child_weight"] > 1
    is_suitable = given["booster"] == "gbtree" and holds_out_few and has_few_levels
    return is_suitable and not (asks_for_sampling or asks_for_floor) and n_rows >= tuning.current.min_refit_rows


def configure_refit(config: Config) -> Config:
    """The splits are given, and every row counts in the leaves."""
    return replace(with_all_columns(config), shape=config.shape._replace(is_given=True), subsample=1.0)


def _count_or_none(value: Any) -> int | None:
    return int(value) if value else None
