"""Random options, from the tables in `gpuboost/parameters`.

A `Choice` or a `Range` says what to draw, so a new one needs nothing here. A `Form` needs an entry of `_VALUES`.
"""

import inspect
import math
from itertools import combinations
from numbers import Integral
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB

import gpuboost
from gpuboost.objectives.base import CUSTOM, OBJECTIVES
from gpuboost.parameters.cart import FOREST_PARAMETERS
from gpuboost.parameters.ranges import FLAG, Choice, Form, Parameter, Range
from tests.round_trip.columns import KINDS
from tests.round_trip.draws import Draws
from tests.round_trip.tables import Table

_FRACTION = Range(Integral, 1, allows_fraction=True)
# Bagging and stacking have scikit-learn's parameters, for which gpuboost has no table.
_DELEGATED = {
    **{name: FOREST_PARAMETERS[name] for name in ("n_estimators", "voting", "n_jobs", "random_state", "verbose")},
    **{name: Parameter(FLAG, "") for name in ("bootstrap", "bootstrap_features", "oob_score", "warm_start")},
    **{name: Parameter(Form(""), "") for name in ("estimator", "estimators", "final_estimator", "cv", "holdout")},
    "max_samples": Parameter(_FRACTION, ""),
    "max_features": Parameter(_FRACTION, ""),
    "passthrough": Parameter(FLAG, ""),
    "stack_method": Parameter(Choice(("auto", "predict_proba", "predict")), ""),
}
# The first is refused without the second.
_COMPANIONS = {
    "top_rate": {"sampling_method": "goss"},
    "other_rate": {"sampling_method": "goss"},
    "max_surrogates": {"missing": "surrogate"},
    "ccp_folds": {"ccp_alpha": "cv"},
    "ccp_rule": {"ccp_alpha": "cv"},
}
_TEXT_KINDS = ("text", "text as objects", "many texts", "ids", "sentences", "reviews")
_CHANCES = {"category_pairs": 0.6, "n_estimators": 1, "estimators": 1, "estimator": 0.6, "booster": 0.2}
# These change what a model holds, and not only which trees it has.
_CHANCES |= dict.fromkeys(
    ("categorical_features", "category_counts", "coverage", "effort", "monotonic_cst", "multi_strategy"), 0.3
)
_CHANCES["balance_total"] = 0.25  # as only three objectives take it
_CHANCES |= dict.fromkeys(_COMPANIONS, 0.12)  # as each brings its companion along


class Context(NamedTuple):
    """What the value of a `Form` must suit."""

    kind: type
    table: Table
    y: np.ndarray
    has_classes: bool


def list_parameters(kind):
    """For each of the constructor's parameters, its entry in a table."""
    table = getattr(kind, "_parameter_table", _DELEGATED)
    names = inspect.signature(kind).parameters
    for name in names:
        assert name in table, f"No table of parameters has {kind.__name__}'s {name}."
        is_drawable = name in (*_VALUES, "objective", "exposure") or not isinstance(table[name].allowed, Form)
        assert is_drawable, f"{name} is a Form, so _VALUES in tests/round_trip/options.py must say how to draw it."
    return {name: table[name] for name in names}


def list_named_values(allowed):
    return allowed.values if isinstance(allowed, Choice) else allowed.also if isinstance(allowed, Range) else ()


def list_objectives(kind):
    """By the value of `objective`, the parameter that belongs to it."""
    own = [each for (task, _), each in OBJECTIVES.items() if task == getattr(kind, "_task", None)]
    return {_pull_to_target if each.name == CUSTOM else each.name: each.option for each in own}


def draw_loss(seed, kind):
    """The option that decides which targets are valid, so it is drawn before them."""
    draws, objectives = Draws(seed, "loss"), list(list_objectives(kind))
    if objectives:
        return {"objective": draws.pick(*objectives)} if draws.chance(0.85) else {}
    criterion = list_parameters(kind).get("criterion")
    return {"criterion": draws.pick(*criterion.allowed.values)} if criterion else {}


def draw_options(seed, turn, context, loss):
    """`turn` counts the estimator's cases. Each named value has its turn, so that luck cannot leave one out."""
    parameters, declared = list_parameters(context.kind), inspect.signature(context.kind).parameters
    own_option = list_objectives(context.kind).get(loss.get("objective"))
    left_out = {"objective", "criterion", "exposure", *(each.option for each in OBJECTIVES.values())} - {own_option}
    names = sorted(parameters.keys() - left_out, key=lambda name: (name != "booster", name))
    named = {
        name: [each for each in list_named_values(parameters[name].allowed) if each != declared[name].default]
        for name in names
    }
    turns = [(name, value) for name in names for value in named[name]]
    due_name, due_value = turns[turn % len(turns)]
    usual_chance = min(Draws(seed, "options").pick(3, 6, 12) / len(parameters), 0.6)
    options = dict(loss)
    for name in names:
        draws, (allowed, _, boosters) = Draws(seed, name), parameters[name]
        if name in options or (boosters is not None and options.get("booster", "gbtree") not in boosters):
            continue
        is_specific = name == own_option or (boosters is not None and "gbtree" not in boosters)
        if name == due_name:
            options[name] = due_value
        elif draws.chance(0.8 if is_specific else _CHANCES.get(name, usual_chance)):
            options[name] = (
                _VALUES[name](draws, context) if name in _VALUES else _draw_value(draws, allowed, named[name])
            )
        if name in options:
            options |= _COMPANIONS.get(name, {})
    if options.get("passthrough"):  # scikit-learn's default would be given text and gaps, which it does not take
        options.setdefault("final_estimator", _draw_member(Draws(seed, "final_estimator"), context))
    return options


def _draw_value(draws, allowed, named):
    if isinstance(allowed, Choice) or (named and draws.chance(0.3)):
        return draws.pick(*named)
    least = max(allowed.least, -1)
    if allowed.allows_fraction and draws.chance(0.5):
        numbers = [0.05, 0.3, 0.8]
    elif allowed.kind is Integral:
        numbers = [int(least) + step for step in (0, 1, 2, 3, 6)]
    elif math.isfinite(allowed.most) and allowed.most - least <= 1:
        numbers = [least + (allowed.most - least) * part for part in (0, 0.1, 0.3, 0.5, 0.8, 1)]
    else:
        numbers = [least + step for step in (0.0, 0.003, 0.05, 0.3, 1.0)]
    return draws.pick(*filter(allowed.contains, numbers))


def _pull_to_target(y, scores):
    targets = np.eye(scores.shape[1])[y] if scores.ndim > y.ndim else y
    return scores - targets, np.ones_like(scores)


def _mean_size(y, predicted, sample_weight=None):
    return float(np.abs(np.asarray(predicted, float)).mean())


def _fraction_equal(y, predicted):
    return float(np.mean(y == predicted))


def _watch(finished):
    return False


def _draw_rounds(draws, context):
    """Few, as a case must be quick. A search for them is the default, so it is drawn too."""
    may_search = "auto" in list_named_values(list_parameters(context.kind)["n_estimators"].allowed)
    return "auto" if may_search and draws.chance(0.25) else draws.pick(1, 2, 3, 5, 9)


def _draw_categorical(draws, context):
    table = context.table
    is_chosen = np.array([name in ("codes", "integers", "large integers", "booleans") for name in table.kinds])
    names = [name for name, flag in zip(table.names, is_chosen, strict=True) if flag]
    return draws.pick(names, np.flatnonzero(is_chosen).tolist(), is_chosen) if names else "from_dtype"


def _draw_pairs(draws, context):
    table = context.table
    is_categorical = [str(KINDS[name].dtype) == "category" or name in _TEXT_KINDS for name in table.kinds]
    columns = [draws.pick(name, place) for place, name in enumerate(table.names) if is_categorical[place]]
    pairs = list(combinations(columns, 2))
    return pairs[: draws.pick(1, 3)] or None


def _draw_directions(draws, context):
    directions = [draws.pick(-1, 0, 1, 1) * KINDS[name].is_ordered for name in context.table.kinds]
    return draws.pick(directions, dict(zip(context.table.names, directions, strict=True)))


def _draw_split(draws, context):
    kinds, names = context.table.kinds, context.table.names
    times = [
        place for place, kind in enumerate(kinds) if kind.startswith(("dates", "decimals", "float64", "durations"))
    ]
    columns = [draws.pick(names[place], place) for place in times[:2]]
    return draws.pick("random", "last", ShuffleSplit(1, test_size=0.3, random_state=0), *columns)


def _draw_class_weight(draws, context):
    words = list_parameters(context.kind)["class_weight"].allowed.words
    by_output = [{np.unique(column).tolist()[0]: 2.5} for column in np.atleast_2d(np.asarray(context.y).T)]
    mapping = by_output if len(by_output) > 1 else by_output[0]
    return draws.pick(mapping, *(name for name in ("balanced", "balanced_subsample") if name in words))


def _draw_base_score(draws, context):
    n_classes = len(np.unique(context.y)) if context.has_classes else 0
    return [1 / n_classes] * n_classes if n_classes > 2 else 0.3


def _draw_metric(draws, context):
    names = {
        "regression": ("mae", "r2", ["mse", "rmse"], "neg_median_absolute_error"),
        "classification": ("error", "auc", ["error", "logloss"], "accuracy"),
        "ranking": ("ndcg@3", ["map", "mrr"]),
        "survival": ("concordance",),
    }
    return draws.pick(_mean_size, *names[context.kind._task.name])


def _draw_slope(draws, context):
    by_output = [0.3 * (1 + output) for output in range(np.size(context.y) // len(context.y))]
    return draws.pick(0.3, None, "auto", by_output)


def _draw_member(draws, context, families=("DecisionTree", "RandomForest", "GradientBoosting")):
    kind = getattr(gpuboost, draws.pick(*families) + ("Classifier" if context.has_classes else "Regressor"))
    sizes = {"max_depth": draws.pick(2, 4), "n_estimators": 3, "missing": draws.pick("learned", "surrogate")}
    return kind(**{name: value for name, value in sizes.items() if name in inspect.signature(kind).parameters})


def _draw_estimator(draws, context):
    if context.kind is not gpuboost.AdaBoostClassifier:
        return _draw_member(draws, context)
    X = context.table.training
    suits_scikit_learn = context.table.form == "array" and np.isfinite([*X, *context.table.new]).all()
    return GaussianNB() if suits_scikit_learn else _draw_member(draws, context, ["DecisionTree"])


# How to draw each `Form`, and the few other parameters whose least values would leave most of their code untried.
_VALUES = {
    "n_estimators": _draw_rounds,
    "max_bin": lambda draws, _: draws.pick(2, 16, 100, 700),
    "categorical_features": _draw_categorical,
    "category_pairs": _draw_pairs,
    "monotone_constraints": _draw_directions,
    "monotonic_cst": _draw_directions,
    "class_weight": _draw_class_weight,
    "base_score": _draw_base_score,
    "eval_metric": _draw_metric,
    "estimator": _draw_estimator,
    "final_estimator": _draw_member,
    "estimators": lambda draws, context: [(name, _draw_member(draws, context)) for name in ("first", "second")],
    "interaction_constraints": lambda draws, context: [draws.some(context.table.names, 0.5) for _ in range(2)],
    "quantile_alpha": lambda draws, _: draws.pick(0.3, [0.1, 0.9], [0.4, 0.5, 0.55]),
    "huber_slope": _draw_slope,
    "validation_split": _draw_split,
    "callbacks": lambda draws, _: [_watch],
    "oob_score": lambda draws, context: draws.pick(
        True, _fraction_equal if "Forest" in context.kind.__name__ else True
    ),
    "cv": lambda draws, _: draws.pick(2, 3),
    "holdout": lambda draws, _: 0.4,
    "device": lambda draws, _: "cpu",  # the GPU is one of the ways out
    "n_jobs": lambda draws, context: draws.pick(None, 1, 2, -1) if hasattr(context.kind, "save") else 1,
    "random_state": lambda draws, _: draws.pick(None, 7, 2**31 + 5, np.random.RandomState(3)),
}
