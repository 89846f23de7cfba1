"""The boosters' parameters. `make docs` writes their docstrings and their page from this table."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from gpuboost.limits import MAX_ROWS, check_limit
from gpuboost.parameters.ranges import FLAG, SIZE, Choice, Form, Parameter, Range, check_parameters
from gpuboost.parameters.shared import SHARED_PARAMETERS

TREES = ("gbtree", "dart")
DART = ("dart",)


def _fraction(*also: str | None) -> Range:
    return Range(Real, 0, 1, excluded=(0,), also=also)


def _are_callbacks(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and all(map(callable, value)))


def _are_slopes(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(Range(Real, 0, excluded=(0,)).contains, value))
    return Range(Real, 0, excluded=(0,), also=("auto", None)).contains(value)


def is_splitter(value: Any) -> bool:
    return callable(getattr(value, "split", None)) and not isinstance(value, str | bytes | type)


def _is_column(value: Any) -> bool:
    return value is None or isinstance(value, str) or Range(Integral, 0).contains(value)


def _are_pairs(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return Choice(("auto", None)).contains(value)
    return all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in value)


def _is_split(value: Any) -> bool:
    """Whether the value is a keyword, a splitter, or what may be a column's name or position."""
    return isinstance(value, str) or Range(Integral, 0).contains(value) or is_splitter(value)


BOOSTING_PARAMETERS = SHARED_PARAMETERS | {
    "n_estimators": Parameter(
        Range(Integral, 1, also=("auto",)),
        'The number of rounds. `"auto"` finds it on an `eval_set`, or on held-out rows before training on all rows.',
    ),
    "effort": Parameter(
        Choice(("standard", "thorough")),
        '`"thorough"` generates columns, and [blends models that see different ones](defaults.md#a-thorough-fit). It '
        "takes about three times as long.",
        TREES,
    ),
    "learning_rate": Parameter(
        Range(Real, 0, excluded=(0,), also=("auto",)),
        'The factor on every leaf\'s value. `"auto"` is 0.04 to 0.1, rising with the number of rows. It is higher if '
        "there are many classes, or if `n_estimators` is small.",
    ),
    "max_depth": Parameter(
        Range(Integral, 0, MAX_ROWS, also=("auto", None)),
        'The most levels of splits in a tree. 0 and `None` mean no limit. `"auto"` is 5 to 10, rising with the number '
        "of rows, or 2 to 10 with a survival model's events. If `max_leaves` is given, it sets no limit.",
        TREES,
    ),
    "max_bin": SHARED_PARAMETERS["max_bin"]._replace(boosters=TREES),
    "min_child_weight": Parameter(SIZE, "The least sum of hessians that a leaf may have.", TREES),
    "min_samples_leaf": Parameter(
        Range(Integral, 1, MAX_ROWS, also=("auto",)),
        'The fewest rows in a leaf, whatever their weights. `"auto"` is 1 for a classifier, and otherwise up to 5.',
        TREES,
    ),
    "reg_lambda": Parameter(SIZE, "The L2 penalty on leaf values, or on a linear model's coefficients."),
    "reg_alpha": Parameter(SIZE, "The L1 penalty on leaf values, or on a linear model's coefficients."),
    "gamma": Parameter(SIZE, "A split that gains less than this is pruned, unless a split below it is kept.", TREES),
    "max_delta_step": Parameter(
        Range(Real, 0, also=(None,)),
        "The largest absolute value of a leaf, before `learning_rate` is applied. 0 means no limit. `None` is 0.7 for "
        "the Poisson, gamma, Tweedie and Cox objectives, and 0 for the others.",
    ),
    "base_score": Parameter(
        Form("a number, a sequence or None"),
        "The prediction before any tree: a value of `y`, the probability of the second of two classes, or one for each "
        "class. `None` is the constant with the least loss, but see [offsets](objectives.md#offsets) and "
        "[custom objectives](objectives.md#your-own).",
    ),
    "objective": Parameter(
        Form("a name, a function or None"),
        "The [loss](objectives.md) to minimise. `None` is squared error, log loss or Cox's loss. In a ranker, it lets "
        "[held-out queries choose](ranking.md#objectives) the loss. XGBoost's names work too. A regressor or a "
        "classifier also takes a function from `(y_true, raw_score)` to `(gradient, hessian)`.",
    ),
    "tweedie_variance_power": Parameter(
        Range(Real, 1, 2, also=(None,)), 'The power of `objective="tweedie"`: 1 is Poisson, 2 is gamma. `None` is 1.5.'
    ),
    "quantile_alpha": Parameter(
        Form("a number above 0 and below 1, a rising list of such, or None", limit="MAX_OUTPUTS"),
        'What `objective="quantile"` predicts. `None` is 0.5. Several quantiles give a column each, and never cross.',
    ),
    "expectile_alpha": Parameter(
        Range(Real, 0, 1, excluded=(0, 1), also=(None,)),
        'The weight that `objective="expectile"` gives to a prediction that is too low. `None` is 0.5.',
    ),
    "huber_slope": Parameter(
        Form('a number above 0, a list of such, "auto" or None', _are_slopes, limit="MAX_OUTPUTS"),
        'The residual beyond which the `"huber"` and `"pseudo_huber"` objectives become linear. A list has one for '
        'each column of `y`. `"auto"` is the median distance of `y` from its median, and `None` is 1.',
    ),
    "aft_distribution": Parameter(
        Choice(("normal", "logistic", "extreme", None)),
        "The distribution of the [noise](survival.md#accelerated-failure-time) in the log of the time, for "
        '`objective="aft"`. `None` is `"normal"`.',
    ),
    "exposure": Parameter(
        Form("a column's name or position, or None", _is_column),
        "The column of X that holds each row's [exposure](objectives.md#exposure), such as the years that a policy "
        "ran. Predictions are in proportion to it, and it is no feature. It needs the Poisson, gamma or Tweedie "
        "objective.",
    ),
    "coverage": Parameter(
        Range(Real, 0, 1, excluded=(0, 1), also=(None,)),
        "The fraction of new rows that a regressor's [`predict_interval`](uncertainty.md) is to cover. Giving it costs "
        "a second fit.",
        TREES,
    ),
    "balance_total": Parameter(
        Choice(("auto", True, False)),
        "Whether the predictions of the Poisson, gamma and Tweedie objectives are "
        '[scaled](objectives.md#counts-and-amounts) to add up to the training rows\' `y`. `"auto"` scales those of '
        "gamma and Tweedie.",
    ),
    "max_leaves": Parameter(
        Range(Integral, 0, MAX_ROWS, excluded=(1,), also=(None,)),
        "The most leaves in a tree. 0 and `None` mean no limit. If `max_depth` is given, it applies too.",
        TREES,
    ),
    "grow_policy": Parameter(
        Choice(("depthwise", "lossguide")),
        "Whether a tree that is limited by `max_leaves` grows level by level, or always by its best split next.",
        TREES,
    ),
    "subsample": Parameter(
        _fraction("auto"),
        'The chance that a row, or a ranker\'s query, takes part in a tree. `"auto"` is 0.7, or 1 with `"goss"`.',
        TREES,
    ),
    "sampling_method": Parameter(
        Choice(("uniform", "goss")),
        '`"goss"` keeps the rows with the largest gradients, and a random sample of the others at a higher weight.',
        TREES,
    ),
    "top_rate": Parameter(_fraction(None), 'The fraction of all rows that `"goss"` keeps. `None` is 0.2.', TREES),
    "other_rate": Parameter(_fraction(None), 'The fraction of all rows that `"goss"` samples. `None` is 0.1.', TREES),
    "colsample_bytree": Parameter(_fraction(), "The fraction of all columns that each round draws.", TREES),
    "colsample_bylevel": Parameter(_fraction(), "The fraction of a tree's columns that each level draws.", TREES),
    "colsample_bynode": Parameter(
        _fraction("auto"),
        'The fraction of a level\'s columns that each node draws. `"auto"` is 0.3, but at least four columns. It is 1 '
        "if `n_estimators` is a number, or if columns are already sampled by tree or by level, or limited by "
        "`interaction_constraints`.",
        TREES,
    ),
    "monotone_constraints": Parameter(
        Form("a mapping, a sequence or None"),
        "1 means that the prediction may only rise with a column, -1 that it may only fall, and 0 that it is free. Map "
        "column names or positions to these, or list one for each column.",
    ),
    "interaction_constraints": Parameter(
        Form("a list of lists of columns, or None"),
        "The columns on a path from the root must all be in one of these lists. An unlisted column is used only alone.",
        TREES,
    ),
    "multi_strategy": Parameter(
        Choice(("one_output_per_tree", "multi_output_tree", None)),
        "Whether a round grows a tree for each output, or one tree with [vector leaves](boosters.md#several-outputs). "
        "`None` uses vector leaves if `y` has several columns, and grows a tree for each class or quantile.",
        TREES,
    ),
    "booster": Parameter(
        Choice(("gbtree", "dart", "gblinear")),
        "Whether to boost trees, trees with [dropout](boosters.md#dart), or a "
        "[linear model](boosters.md#the-linear-booster).",
    ),
    "rate_drop": Parameter(
        Range(Real, 0, 1, also=(None,)), 'The chance that `"dart"` drops each earlier round. `None` is 0.1.', DART
    ),
    "skip_drop": Parameter(
        Range(Real, 0, 1, also=(None,)), 'The chance that a round of `"dart"` skips the dropout. `None` is 0.', DART
    ),
    "one_drop": Parameter(
        Choice((True, False, None)),
        'Whether `"dart"` drops at least one earlier round whenever it does not skip the dropout. `None` is `False`.',
        DART,
    ),
    "normalize_type": Parameter(
        Choice(("tree", "forest", None)),
        'Whether `"dart"` gives a new round the weight of one dropped round, or of them all. `None` is `"tree"`.',
        DART,
    ),
    "sample_type": Parameter(
        Choice(("uniform", "weighted", None)),
        'Whether `"dart"` drops all rounds equally often, or the heavier ones more often. `None` is `"uniform"`.',
        DART,
    ),
    "class_weight": Parameter(
        Form('"balanced", a mapping from labels to weights, or None'),
        "A classifier's factor on the weights of each class's rows, in training and wherever log loss is measured.",
    ),
    "eval_metric": Parameter(
        Form("a name, a function, a scorer, a list of those, or None"),
        "What to [measure](validation.md#watch-a-fit) after each round. `None` is the objective's own metric. A "
        "function maps `(y_true, prediction)` to a number. It is minimised, unless it has `greater_is_better = True` "
        "or is a `*_score` of scikit-learn.",
    ),
    "early_stopping_rounds": Parameter(
        Range(Integral, 1, also=(None,)),
        "The fit [stops](validation.md#stop-early) when the last metric on the last `eval_set`, or else on held-out "
        "rows, has not improved for this many rounds. The model keeps the rounds up to the best one.",
    ),
    "validation_fraction": Parameter(
        Range(Real, 0, 1, excluded=(0, 1)),
        'The fraction of rows that is held out to choose the number of rounds, and to calibrate the `"normal"` and '
        '`"aft"` objectives, unless an `eval_set` does that. At least this fraction sets the intervals of `coverage`.',
    ),
    "validation_split": Parameter(
        Form('"auto", "random", "last", a time column or a scikit-learn splitter', _is_split),
        "How the [held-out rows](validation.md#which-rows-are-held-out) are chosen for the rounds, calibration, "
        'intervals and a number of folds in `cv`. `"auto"` takes the latest if the rows are in or near the order of a '
        "date column, and otherwise random ones. Give a column's name or position to take the latest by that column, "
        "in whatever order the rows are.",
    ),
    "callbacks": Parameter(
        Form("a list of functions, or None", _are_callbacks),
        "Each [callback](validation.md#callbacks) is given every round's `iteration` and `evals_result` in one object. "
        "Returning `True` stops the fit.",
    ),
    "warm_start": Parameter(
        FLAG, "Whether `fit` [adds](validation.md#continue-a-model) to the model. `n_estimators` counts all its rounds."
    ),
    "calendar_parts": Parameter(
        FLAG, "Whether trees may also split on a date's [hour, weekday, day and month](data.md#dates)."
    ),
    "target_statistics": Parameter(
        FLAG,
        "Whether a column of [over 32 categories](defaults.md#many-categories) is split by each category's smoothed, "
        "out-of-fold mean of `y`.",
        TREES,
    ),
    "category_pairs": Parameter(
        Form('"auto", None, or a list of pairs of columns, such as [("user", "item")]', _are_pairs),
        "The [pairs of categorical columns](defaults.md#pairs-and-counts) whose combinations get target statistics. "
        "Give each column by its name, or as an integer by its position. "
        '`"auto"` tries some if it also chooses the rounds.',
        TREES,
    ),
    "category_counts": Parameter(
        Choice(("auto", True, False)),
        "Whether trees may also split on [how many rows](defaults.md#pairs-and-counts) have a category, wherever they "
        'use target statistics. `"auto"` tries that if it also chooses the rounds.',
        TREES,
    ),
    "text_scores": Parameter(
        FLAG,
        "Whether trees split on an out-of-fold linear score of the words in a column of [free text](text.md).",
        TREES,
    ),
}
FOR_TREES = [name for name, each in BOOSTING_PARAMETERS.items() if each.boosters == TREES]
FOR_DART = [name for name, each in BOOSTING_PARAMETERS.items() if each.boosters == DART]


def check_boosting_parameters(parameters: Mapping[str, Any]) -> None:
    check_parameters(parameters, BOOSTING_PARAMETERS)
    read_gradient_rates(parameters)
    if parameters["n_estimators"] != "auto" and not (parameters["early_stopping_rounds"] or parameters["callbacks"]):
        subject = "With no early stopping or callback, n_estimators is"
        check_limit(subject, int(parameters["n_estimators"]), "", "MAX_ESTIMATORS")


def read_gradient_rates(parameters: Mapping[str, Any]) -> tuple[float, float] | None:
    """Return `top_rate` and `other_rate`, or None if rows are sampled uniformly."""
    if parameters["sampling_method"] == "uniform":
        return None
    rates = float(parameters["top_rate"] or 0.2), float(parameters["other_rate"] or 0.1)
    if sum(rates) > 1 or rates[0] == 1:
        raise ValueError(f"top_rate and other_rate must add up to at most 1, but are {rates[0]} and {rates[1]}.")
    return rates
