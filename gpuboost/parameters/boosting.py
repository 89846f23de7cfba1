"""The boosters' parameters. `make docs` writes their docstrings and their page from this table."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuboost.limits import MAX_ROWS, check_limit
from gpuboost.parameters.ranges import FLAG, SIZE, Choice, Form, Parameter, Range, check_parameters
from gpuboost.parameters.shared import SHARED_PARAMETERS

_TREES = ("gbtree", "dart")
_DART = ("dart",)


def _fraction(*also: str | None) -> Range:
    return Range(Real, 0, 1, excluded=(0,), also=also)


def _are_callbacks(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and all(map(callable, value)))


def _is_split(value: Any) -> bool:
    if isinstance(value, str | type):
        return value in ("random", "last")
    return callable(getattr(value, "split", None))


BOOSTING_PARAMETERS = SHARED_PARAMETERS | {
    "n_estimators": Parameter(
        Range(Integral, 1, also=("auto",)),
        'Boosting rounds. `"auto"` finds them on held-out rows and then trains on all, or follows an `eval_set`.',
    ),
    "effort": Parameter(
        Choice(("standard", "thorough")),
        '`"thorough"` generates columns, tries several settings and [blends the best](defaults.md#a-thorough-fit), in '
        "about ten times as long.",
        _TREES,
    ),
    "learning_rate": Parameter(
        Range(Real, 0, excluded=(0,), also=("auto",)),
        'Multiplies every leaf\'s value. `"auto"` is 0.04 to 0.1 by the number of rows, and more for many classes or '
        "few given rounds.",
    ),
    "max_depth": Parameter(
        Range(Integral, 0, MAX_ROWS, also=("auto", None)),
        'Levels of splits. 0 and `None` are unlimited. `"auto"` is 5 to 10 by the number of rows, 2 to 10 by that of '
        "a survival model's events, or unlimited with `max_leaves`.",
        _TREES,
    ),
    "max_bin": SHARED_PARAMETERS["max_bin"]._replace(boosters=_TREES),
    "min_child_weight": Parameter(SIZE, "The least sum of hessians in a leaf.", _TREES),
    "min_samples_leaf": Parameter(
        Range(Integral, 1, MAX_ROWS, also=("auto",)),
        'The fewest rows in a leaf, whatever their weights. `"auto"` is up to 5 for a regressor, and 1 for classes.',
        _TREES,
    ),
    "reg_lambda": Parameter(SIZE, "The L2 penalty on leaf values, or on a linear model's coefficients."),
    "reg_alpha": Parameter(SIZE, "The L1 penalty on the same."),
    "gamma": Parameter(
        SIZE, "Splits that gain less are pruned, from the leaves up: a weak split above a strong one stays.", _TREES
    ),
    "max_delta_step": Parameter(
        Range(Real, 0, also=(None,)),
        "The largest size of a leaf's value before `learning_rate`. 0 is no limit. `None` is 0.7 for the Poisson, "
        "gamma, Tweedie and Cox objectives, and otherwise 0.",
    ),
    "base_score": Parameter(
        Form("a number, a sequence or None"),
        "The prediction before any tree: a target value, the second of two classes' probability, or a probability for "
        "each class. `None` is the constant of least loss, but see [offsets](objectives.md#offsets) and "
        "[custom objectives](objectives.md#your-own).",
    ),
    "objective": Parameter(
        Form("a name, a function or None"),
        "The [loss](objectives.md). `None` is squared error, log loss, NDCG or Cox's. XGBoost's names work too. A "
        "regressor's or a classifier's function maps `(y_true, raw_score)` to `(gradient, hessian)`.",
    ),
    "tweedie_variance_power": Parameter(Range(Real, 1, 2, also=(None,)), 'For `objective="tweedie"`. `None` is 1.5.'),
    "quantile_alpha": Parameter(
        Form("a number above 0 and below 1, a rising list of such, or None", limit="MAX_OUTPUTS"),
        'For `objective="quantile"`. `None` is 0.5. Several quantiles give a column each, and never cross.',
    ),
    "expectile_alpha": Parameter(
        Range(Real, 0, 1, excluded=(0, 1), also=(None,)),
        'For `objective="expectile"`: the weight of a prediction that is too low. `None` is 0.5.',
    ),
    "huber_slope": Parameter(
        Range(Real, 0, excluded=(0,), also=(None,)),
        'For `objective="huber"` and `"pseudo_huber"`: the residual beyond which the loss is linear. `None` is 1.',
    ),
    "aft_distribution": Parameter(
        Choice(("normal", "logistic", "extreme", None)),
        'For `objective="aft"`: the [noise](survival.md#accelerated-failure-time) in the log time. `None` is '
        '`"normal"`.',
    ),
    "coverage": Parameter(
        Range(Real, 0, 1, excluded=(0, 1), also=(None,)),
        "For a regressor: the fraction of new rows that [`predict_interval`](uncertainty.md) is to cover. It costs a "
        "second fit.",
        _TREES,
    ),
    "balance_total": Parameter(
        Choice(("auto", True, False)),
        "For the Poisson, gamma and Tweedie objectives: whether the predictions are "
        '[scaled](objectives.md#counts-and-amounts) to add up to the training rows\' `y`. `"auto"` scales the last '
        'two when `n_estimators` is `"auto"`.',
    ),
    "max_leaves": Parameter(
        Range(Integral, 0, MAX_ROWS, excluded=(1,), also=(None,)),
        "The most leaves in a tree. 0 and `None` are unlimited. A given `max_depth` still applies.",
        _TREES,
    ),
    "grow_policy": Parameter(
        Choice(("depthwise", "lossguide")),
        "Which splits `max_leaves` keeps: the shallowest, or always the best one next.",
        _TREES,
    ),
    "subsample": Parameter(
        _fraction("auto"),
        'Each row\'s chance to take part in a tree, or a ranker\'s query\'s. `"auto"` is 0.7, or 1 under `"goss"`.',
        _TREES,
    ),
    "sampling_method": Parameter(
        Choice(("uniform", "goss")),
        '`"goss"` keeps the rows of largest gradient and an upweighted sample of the others.',
        _TREES,
    ),
    "top_rate": Parameter(_fraction(None), 'For `"goss"`: the fraction of all rows that is kept. `None` is 0.2.'),
    "other_rate": Parameter(_fraction(None), 'For `"goss"`: the fraction of all rows that is drawn. `None` is 0.1.'),
    "colsample_bytree": Parameter(_fraction(), "The fraction of all columns for a round's trees.", _TREES),
    "colsample_bylevel": Parameter(_fraction(), "The fraction of a tree's columns for a level.", _TREES),
    "colsample_bynode": Parameter(
        _fraction("auto"),
        'The fraction of a level\'s columns for a node. `"auto"` is 0.3 but at least four columns, or 1 if columns '
        "are otherwise sampled or grouped.",
        _TREES,
    ),
    "monotone_constraints": Parameter(
        Form("a mapping, a sequence or None"),
        "1 for a column with which the prediction may only rise, and -1 only fall: by name or position, or an entry "
        "for each column.",
    ),
    "interaction_constraints": Parameter(
        Form("a list of lists of columns, or None"),
        "The columns on a path from the root must all be in one list. An unlisted column is used only alone.",
        _TREES,
    ),
    "multi_strategy": Parameter(
        Choice(("one_output_per_tree", "multi_output_tree", None)),
        "A tree for each output, or one with [vector leaves](boosters.md#several-outputs). `None` is vectors for a "
        "`y` of several columns, and a tree each for classes and quantiles.",
        _TREES,
    ),
    "booster": Parameter(
        Choice(("gbtree", "dart", "gblinear")),
        "Trees, trees with [dropout](boosters.md#dart), or a [linear model](boosters.md#the-linear-booster).",
    ),
    "rate_drop": Parameter(
        Range(Real, 0, 1, also=(None,)), 'For `"dart"`: an earlier round\'s chance to be dropped. `None` is 0.1.', _DART
    ),
    "skip_drop": Parameter(
        Range(Real, 0, 1, also=(None,)), 'For `"dart"`: a round\'s chance to drop none. `None` is 0.', _DART
    ),
    "one_drop": Parameter(
        Choice((True, False, None)),
        'For `"dart"`: whether a round that does not skip drops at least one. `None` is `False`.',
        _DART,
    ),
    "normalize_type": Parameter(
        Choice(("tree", "forest", None)),
        'For `"dart"`: whether the new round weighs as one dropped round, or as all of them. `None` is `"tree"`.',
        _DART,
    ),
    "sample_type": Parameter(
        Choice(("uniform", "weighted", None)),
        'For `"dart"`: whether heavier rounds are dropped more often. `None` is `"uniform"`.',
        _DART,
    ),
    "class_weight": Parameter(
        Form('"balanced", a mapping from labels to weights, or None'),
        "For a classifier: multiplies the rows' weights by class, in training and wherever log loss is measured.",
    ),
    "eval_metric": Parameter(
        Form("a name, a function, a scorer, a list of those, or None"),
        "What to [measure](validation.md#watch-a-fit) after each round. `None` is the objective's own. A function maps "
        "`(y_true, prediction)` to a number, and is minimised unless it has `greater_is_better = True` or is a "
        "`*_score` of scikit-learn.",
    ),
    "early_stopping_rounds": Parameter(
        Range(Integral, 1, also=(None,)),
        "[Stop](validation.md#stop-early) when the last metric of the last `eval_set` has not improved for this many "
        "rounds, and keep those up to the best.",
    ),
    "validation_fraction": Parameter(
        Range(Real, 0, 1, excluded=(0, 1)),
        "The fraction of rows that early stopping, or the search for the rounds, holds out with no `eval_set`.",
    ),
    "validation_split": Parameter(
        Form('"random", "last" or a scikit-learn splitter', _is_split),
        '[Which rows](validation.md#which-rows-are-held-out) those are. `"last"` is for rows in time order.',
    ),
    "callbacks": Parameter(
        Form("a list of functions, or None", _are_callbacks),
        "[Called](validation.md#callbacks) after each round, with an object that has `iteration` and `evals_result`. "
        "Returning `True` stops the fit.",
    ),
    "warm_start": Parameter(
        FLAG, "Whether `fit` [adds](validation.md#continue-a-model) to the model, up to `n_estimators` rounds in all."
    ),
    "calendar_parts": Parameter(
        FLAG, "Whether trees may split on a date's [hour, weekday, day and month](data.md#dates) too."
    ),
    "target_statistics": Parameter(
        FLAG,
        "Whether a column of [over 32 categories](defaults.md#many-categories) is split by their smoothed, "
        "out-of-fold mean target.",
        _TREES,
    ),
}


def check_boosting_parameters(parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """All that can be checked with no data. No parameter is ever ignored, so one that would be is refused."""
    check_parameters(parameters, BOOSTING_PARAMETERS)
    read_gradient_rates(parameters)
    booster = parameters["booster"]
    for name, (_, _, boosters) in BOOSTING_PARAMETERS.items():
        if (
            boosters is None
            or booster in boosters
            or np.array_equal(np.array(parameters[name], object), defaults[name])
        ):
            continue
        if boosters == _TREES:
            raise ValueError(f'{name} is for trees, but booster is "{booster}". Leave it at its default.')
        raise ValueError(f'{name} needs booster="{boosters[0]}", but booster is {booster!r}.')
    if not isinstance(parameters["validation_split"], str) and (
        parameters["validation_fraction"] != defaults["validation_fraction"]
    ):
        raise ValueError("validation_split is a splitter, which sets its own sizes. Leave validation_fraction out.")
    if parameters["n_estimators"] != "auto" and not (parameters["early_stopping_rounds"] or parameters["callbacks"]):
        subject = "With no early stopping or callback, n_estimators is"
        check_limit(subject, int(parameters["n_estimators"]), "", "MAX_ESTIMATORS")
    if parameters["warm_start"] and parameters["n_estimators"] == "auto":
        raise ValueError('warm_start needs a number for n_estimators, not "auto".')


def read_gradient_rates(parameters: Mapping[str, Any]) -> tuple[float, float] | None:
    """`top_rate` and `other_rate`, or None if rows are sampled uniformly."""
    top_rate, other_rate = parameters["top_rate"], parameters["other_rate"]
    if parameters["sampling_method"] == "uniform":
        if top_rate is not None or other_rate is not None:
            raise ValueError('top_rate and other_rate need sampling_method="goss".')
        return None
    if parameters["subsample"] not in (1, "auto"):
        raise ValueError('subsample must be 1 with sampling_method="goss", which takes top_rate and other_rate.')
    rates = float(top_rate or 0.2), float(other_rate or 0.1)
    if sum(rates) > 1 or rates[0] == 1:
        raise ValueError(f"top_rate and other_rate must add up to at most 1, but are {rates[0]} and {rates[1]}.")
    return rates
