"""A target that suits an estimator and its objective, and the other arguments of its `fit`."""

import inspect

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from tests.round_trip.draws import Draws
from tests.round_trip.tables import take_rows

# Any other objective or criterion gets a target between 0 and 1, which all of them take.
_FOR_ANY_NUMBER = (None, "squared_error", "friedman_mse", "absolute_error", "quantile", "expectile", "huber", "normal")
_LABELS = ([0, 1, 2, 3, 4], [7, -1, 30, 2, 11], ["no", "sí", "Yes", "東", "a b"], [0.0, 1.0, 2.0, 5.0, 9.0])
_N_QUERY_ROWS = 6


def draw_target(seed, estimator, signal, loss):
    """For the training rows and then the new rows."""
    draws, name = Draws(seed, "target"), type(estimator).__name__
    fractions = (signal.argsort().argsort() + 0.5) / len(signal)
    has_outputs = estimator.__sklearn_tags__().target_tags.multi_output and loss != "normal" and draws.chance(0.2)
    if "Ranker" in name:
        return (fractions * (2 if loss == "map" else 4)).astype(int)
    if "Survival" in name:
        times, has_event = np.ceil(20 * fractions), draws.random(len(signal)) < 0.7
        if loss == "aft" and draws.chance(0.5):
            y = pd.DataFrame({"lower": times, "upper": np.where(has_event, times + 1, np.nan)})
        else:
            y = pd.DataFrame({"event": has_event, "time": times})
        return y.assign(entry=np.floor(times * draws.random(len(y)) ** 2)) if draws.chance(0.4) else y
    if is_classifier(estimator):
        labels = draws.pick(*_LABELS)[: draws.pick(2, 2, 3, 5)] if draws.chance(0.9) else [False, True]
        y = np.array(labels)[(fractions ** draws.pick(1, 2) * len(labels)).astype(int)]
    elif loss in _FOR_ANY_NUMBER:
        y = (signal + draws.pick(0, 0, 500)) * draws.pick(1, 1, 1, 1e-6, 1e7)
        if loss == "normal" and (spoiling := Draws(seed, "outliers")).chance(0.5):
            y = np.where(spoiling.random(len(y)) < 0.02, 1000 * (1 + np.abs(y).max()), y)
    else:
        y = fractions * (1 if loss == "cross_entropy" or callable(loss) else draws.pick(1, 40))
    if not has_outputs:
        return y
    has_own_unit = name == "GradientBoostingRegressor" and Draws(seed, "second unit").chance(0.7)
    return np.column_stack([y, np.roll(y / 300 if has_own_unit else y, 1)])


def draw_fit_arguments(seed, estimator, table, y, n_scores):
    """All but X and y. The new rows serve as the table to evaluate on."""
    draws, accepted = Draws(seed, "fit"), inspect.signature(estimator.fit).parameters
    n_rows, rows = table.n_rows, np.arange(len(y))
    old, new = slice(n_rows), slice(n_rows, None)
    weights = draws.pick(draws.integers(0, 4, len(y)), draws.lognormal(size=len(y)), draws.random(len(y)) / 100)
    margins = draws.normal(size=(len(y), n_scores) if n_scores > 1 else len(y)) / 4
    has_sizes = "group" in accepted and draws.chance(0.3)
    queries = rows // _N_QUERY_ROWS if has_sizes or draws.chance(0.5) else rows * 7 % 11

    arguments = {"sample_weight": weights[old]} if draws.chance(0.3) else {}
    if "base_margin" in accepted and draws.chance(0.2):
        arguments["base_margin"] = margins[old]
    if "groups" in accepted and draws.chance(0.15):
        arguments["groups"] = queries[old] // 2 if "qid" in accepted else draws.integers(0, 12, n_rows)
    if "qid" in accepted:
        arguments |= {"group": _list_sizes(queries[old])} if has_sizes else {"qid": queries[old]}
    if "X_val" in accepted and "base_margin" not in arguments and draws.chance(0.12):
        arguments |= {"X_val": table.new, "y_val": take_rows(y, new)}
        arguments |= {"sample_weight_val": weights[new]} if draws.chance(0.5) else {}
        arguments |= {"qid_val": queries[new]} if "qid" in accepted else {}
    elif "eval_set" in accepted and draws.chance(0.3):
        arguments["eval_set"] = [(table.new, take_rows(y, new))]
        arguments |= {"sample_weight_eval_set": [weights[new]]} if draws.chance(0.4) else {}
        arguments |= {"base_margin_eval_set": [margins[new]]} if "base_margin" in arguments else {}
        if "qid" in accepted:
            arguments |= (
                {"eval_group": [_list_sizes(queries[new])]} if draws.chance(0.5) else {"eval_qid": [queries[new]]}
            )
    return arguments


def _list_sizes(queries):
    return np.unique(queries, return_counts=True)[1]
