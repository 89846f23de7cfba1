"""Turning the user's parameters into a `Config` and a `Stopping`, with the rules for "auto" and None."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.boosting.boosters.constraints import may_derive
from gpuboost.boosting.boosters.sampling import choose_features, remap_choice
from gpuboost.boosting.config import Config, Dropout
from gpuboost.boosting.stopping import Stopping
from gpuboost.boosting.training_data import TrainingData, probe_objective
from gpuboost.data.category_pairs import Pair, declare_pairs
from gpuboost.data.holdout import FEW_CLASSES
from gpuboost.data.lots import count_lots, number_lots
from gpuboost.data.tables.names import find_columns
from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.objectives.base import SURVIVAL, Objective, ObjectiveChoice
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.parameters.boosting import read_gradient_rates
from gpuboost.trees.grower import Shape

PATIENCE = 50  # the rounds without an improvement after which n_estimators="auto" stops
_BASE_ROUND_LIMITS = {"gbtree": 1000, "dart": 300, "gblinear": 300}  # DART's rounds get slower as it grows
# With more rows, deeper trees overfit less and each round is less noisy. Each key is a least number of rows.
_DEPTH_AND_RATE_FROM_ROWS = {200_000: (10, 0.1), 20_000: (7, 0.07), 0: (5, 0.04)}
# A survival model counts events and not rows, as a censored row tells little. Its noisy times need shallower trees.
_DEPTH_FROM_EVENTS = {200_000: 10, 20_000: 7, 3000: 4, 0: 2}
_LINEAR_RATE = 0.5
_MOST_FIRST_RATE = 0.3  # the highest automatic rate for trees. A search may then try a multiple of it
_GIVEN_ROUNDS_TIMES_RATE = 10  # an automatic rate is raised to this / n_estimators, as far as _MOST_FIRST_RATE allows
_SEARCH_ROUNDS_TIMES_RATE = 120  # with an automatic rate, a search may run this / learning_rate rounds
_ROW_FRACTION = 0.7
_LEAST_DRAWN_QUERIES = 20  # with fewer queries than this, a round that samples them might draw none
_COLUMN_FRACTION = 0.3
_LEAST_COLUMNS = 4
_LEAF_ROWS = 5  # keeps an outlier of y from getting a leaf of its own. Classes have no outliers


def resolve_auto(given: Mapping[str, Any], data: TrainingData) -> dict[str, Any]:
    """Return the parameters, with a number in place of "auto" for the rate, the trees' size and the sampling."""
    n_rows, n_classes = data.labels.n_all_rows, data.labels.n_classes
    depth, rate = next(pair for least_rows, pair in _DEPTH_AND_RATE_FROM_ROWS.items() if n_rows >= least_rows)
    if data.task == SURVIVAL:
        n_events = np.count_nonzero(np.isfinite(data.labels.values[:, 1]))
        depth = next(depth for least_events, depth in _DEPTH_FROM_EVENTS.items() if n_events >= least_events)
    # Softmax's hessian, 2p(1 - p), halves each leaf. With many classes it is small, so reg_lambda shrinks leaves more.
    if n_classes > 2:
        rate = min(rate * (4 if n_classes > FEW_CLASSES else 2), _MOST_FIRST_RATE)
    if data.earlier is not None:
        rate = data.earlier.learning_rate
    elif given["booster"] == "gblinear":
        rate = _LINEAR_RATE
    elif given["n_estimators"] != "auto":
        rate = min(max(_GIVEN_ROUNDS_TIMES_RATE / int(given["n_estimators"]), rate), _MOST_FIRST_RATE)
    # Sampling columns helps a noisy target a little, and can ruin a quiet one. Only a fit that chooses its rounds has
    # held-out rows on which to try it.
    samples_columns = samples_by_node(given) and given["n_estimators"] == "auto"
    queries, partition = data.labels.queries, data.labels.row_partition
    has_few_queries = queries is not None and len(partition.list_distinct(queries)) < _LEAST_DRAWN_QUERIES
    choices = {
        "learning_rate": rate,
        "max_depth": None if given["max_leaves"] else depth,
        "min_samples_leaf": 1 if n_classes else min(max(n_rows // 100, 1), _LEAF_ROWS),
        "subsample": _ROW_FRACTION if given["sampling_method"] == "uniform" and not has_few_queries else 1.0,
        "colsample_bynode": choose_node_fraction(data) if samples_columns else 1.0,
    }
    return {**given, **{name: value for name, value in choices.items() if given[name] == "auto"}}


def samples_by_node(given: Mapping[str, Any]) -> bool:
    """Whether "auto" samples columns for each node. Under other limits on columns, a node might draw no usable one."""
    return given["interaction_constraints"] is None and given["colsample_bytree"] == given["colsample_bylevel"] == 1


def choose_node_fraction(data: TrainingData) -> float:
    """Return the fraction of the columns that a node draws, if "auto" samples them."""
    return min(max(_COLUMN_FRACTION, _LEAST_COLUMNS / count_lots(number_lots(data.table.schema))), 1.0)


def limit_rounds(given: Mapping[str, Any], rate: float) -> int:
    """Return the most rounds that a search may run. A low automatic rate raises the limit, so that it can finish."""
    may_raise = given["booster"] == "gbtree" and given["learning_rate"] == "auto"
    return max(_BASE_ROUND_LIMITS[given["booster"]], round(_SEARCH_ROUNDS_TIMES_RATE / rate) if may_raise else 0)


def make_config(
    parameters: Mapping[str, Any], data: TrainingData, choice: ObjectiveChoice, seed: int, devices: tuple[str, ...]
) -> Config:
    given, objective = resolve_auto(parameters, data), probe_objective(choice, data.labels)
    fractions = float(given["colsample_bytree"]), float(given["colsample_bylevel"]), float(given["colsample_bynode"])
    pairs = read_pairs(given, data)
    schema = declare_pairs(data.table.schema, pairs)
    features = choose_features(schema, fractions, given["monotone_constraints"], given["interaction_constraints"])
    if features.has_directions and objective.link == "softmax" and objective.n_scores > 1:
        raise ValueError("monotone_constraints cannot hold under softmax, where every class moves the others.")
    balances_total = objective.misses_total if given["balance_total"] == "auto" else given["balance_total"]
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
        pairs=pairs,
        counts_categories=given["category_counts"] != "auto" and bool(given["category_counts"]),
        dropout=Dropout(**{name: given[name] for name in Dropout._fields if given[name] is not None}),
        devices=devices,
        n_jobs=given["n_jobs"],
    )


def read_pairs(parameters: Mapping[str, Any], data: TrainingData) -> tuple[Pair, ...]:
    """Return the positions of the columns in `category_pairs`. "auto" has none, until a search finds some."""
    if (given := parameters["category_pairs"]) is None or isinstance(given, str):
        return ()
    schema, pairs = data.table.schema, []
    is_allowed = may_derive(None, parameters["interaction_constraints"], schema)
    for columns in given:
        first, second = sorted(find_columns(list(columns), schema, "category_pairs"))
        if numeric := [each for each in (first, second) if not schema.is_categorical[each]]:
            title = schema.title(numeric[0])
            raise ValueError(f"{title} is in category_pairs, but is not categorical. Name it in categorical_features.")
        if first == second:
            raise ValueError(f"category_pairs has {tuple(columns)!r}, but a pair needs two different columns.")
        if not is_allowed((first, second)):
            raise ValueError(f"category_pairs has {tuple(columns)!r}, which interaction_constraints keeps apart.")
        if data.earlier is not None and (first, second) not in schema.pairs:
            raise ValueError(f"warm_start cannot add {tuple(columns)!r} to category_pairs. Give it from the start.")
        pairs.append((first, second))
    if pairs and schema.was_sparse:
        raise ValueError("category_pairs cannot be used with a sparse matrix. Leave it out, or pass a dense table.")
    return tuple(dict.fromkeys(pairs))


def make_stopping(parameters: Mapping[str, Any], objective: Objective, rate: float, is_cv: bool) -> Stopping:
    is_automatic = parameters["n_estimators"] == "auto"
    patience = _count_or_none(parameters["early_stopping_rounds"]) or (PATIENCE if is_automatic else None)
    return Stopping(
        n_rounds=limit_rounds(parameters, rate) if is_automatic else int(parameters["n_estimators"]),
        metrics=read_metrics(parameters["eval_metric"], objective, measures_custom_loss=is_cv or patience is not None),
        patience=patience,
        is_automatic=is_automatic,
        has_named_metrics=parameters["eval_metric"] is not None,
    )


def configure_refit(config: Config) -> Config:
    """Return the configuration of a fit that is given its trees' splits, and fits their leaves to every row."""
    fractions, shape = (1.0, 1.0, 1.0), config.shape._replace(is_given=True)
    features = remap_choice(config.features, fractions, np.arange(len(config.features.directions)))
    return replace(config, column_fractions=fractions, features=features, shape=shape, subsample=1.0)


def _count_or_none(value: Any) -> int | None:
    return int(value) if value else None
