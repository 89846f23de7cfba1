"""A warm start on later rows, which have other ranges, other categories and other gaps than those of the first fit."""

import copy
import pickle
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from gpuboost.data.tables.encoding import find_codes
from tests.models import assert_same_bits
from tests.round_trip import onnx_export, refits, serving, xgboost_export
from tests.round_trip.answers import assert_answers_alike, list_answers
from tests.round_trip.columns import KINDS, draw_column
from tests.round_trip.refusals import DoesNotApply, Refusal, may_refuse
from tests.round_trip.tables import as_frame

_GPU_CHANCE = 0.25  # and less for a long table


def _check_xgboost_on_categories(fit):
    """XGBoost knows only the first fit's spelling of a name, so any other spelling is made a gap for both."""
    table = fit.case.table
    fit.require(table.form == "frame")
    X, schema = table.training.copy(), fit.model._fitted.schema
    for name, column in zip(schema.names, schema.columns, strict=True):
        if column.kind == "text":
            others = [each for each in X[name].dropna().unique() if each not in column.categories]
            X[name] = X[name].mask(X[name].isin(compress(others, ~np.isnan(find_codes(others, column)))))
    xgboost_export.check_xgboost_on_categories(replace(fit, case=replace(fit.case, table=table._replace(training=X))))


_WAYS_OUT = (
    *(serving.check_file, serving.check_ids_stay_behind, serving.check_dicts, serving.check_shap_sums),
    *(onnx_export.check_onnx, xgboost_export.check_xgboost, xgboost_export.check_xgboost_on_numbers),
    _check_xgboost_on_categories,
)


def _draw_later_table(case):
    """Most columns are drawn anew, and ordered roughly by the signal, so that the new rounds split on them."""
    table, draws = case.table, case.draws("later rows")
    training, new = as_frame(table.training).copy(), as_frame(table.new).copy()
    for name, kind in draws.some(list(zip(table.names, table.kinds, strict=True)), 0.7):
        values, new[name] = draw_column(KINDS[kind], case.draws(f"later {name}"), table.n_rows, True)
        ranks = (table.signal[: table.n_rows] + draws.normal(size=table.n_rows)).argsort().argsort()
        training[name] = values.sort_values().iloc[ranks].set_axis(training.index)
    if (exposure := case.options.get("exposure")) is not None:  # it may be neither negative nor missing
        name = exposure if isinstance(exposure, str) else table.names[exposure]
        training[name], new[name] = (as_frame(each)[name] * 3 for each in (table.training, table.new))
    if table.form != "frame":
        convert = np.array if table.form == "array" else type(table.training)
        training, new = (convert(each.to_numpy(table.training.dtype)) for each in (training, new))
    return table._replace(training=training, new=new)


def _draw_first_table(case):
    """One column may have no values yet."""
    table, draws = case.table, case.draws("empty column")
    if table.form != "frame" or not draws.chance(0.4):
        return table
    gaps = pd.Series(np.nan, table.training.index, draws.pick(float, object))
    return table._replace(training=table.training.assign(**{draws.pick(*table.names): gaps}))


def _draw_small_batch(case):
    """Most rows may get a weight of zero, as only a small batch continues the earlier intervals."""
    draws, n_rows = case.draws("small batch"), case.table.n_rows
    if case.options.get("coverage") is None or not draws.chance(0.6):
        return case
    weights = case.arguments.get("sample_weight")
    weights = (np.ones(n_rows) if weights is None else weights) * (np.arange(n_rows) % 3 == 0)
    return replace(case, arguments=case.arguments | {"sample_weight": weights})


def _reopen(fit, model):
    return fit.case.draws("reopening").pick(
        copy.copy, lambda each: pickle.loads(pickle.dumps(each)), lambda each: refits.reopen_from_file(fit, each)
    )(model)


def _ask_first_trees(model, n_rounds, X):
    """Return what the model's first rounds make of the rows, apart from any factor that a later fit may change."""
    if not hasattr(model, "first_rounds"):
        return np.array([tree.apply(X) for tree in model.estimators_[:n_rounds]])
    first = model.first_rounds(n_rounds)
    if model.booster == "dart":  # its later rounds rescale the earlier ones
        return first.apply(X)
    rounds = first._fitted.model
    unbalanced = replace(rounds, base_scores=np.zeros_like(rounds.base_scores))
    return first._adopt(first._fitted._replace(model=unbalanced)).predict_raw(X)


def _count_rounds(model):
    return model.n_estimators_ if hasattr(model, "first_rounds") else len(model.estimators_)


def _assert_thresholds_are_edges(fitted):
    """A booster sends its training rows down the trees by their bins, which is right only if this holds."""
    nodes = fitted.model.nodes
    for feature in set(range(len(fitted.cuts))) - fitted.model.categories.keys():
        thresholds = nodes["threshold"][nodes["feature"] == feature]
        assert np.isin(thresholds[np.isfinite(thresholds)], fitted.cuts[feature].upper_edges).all()


@contextmanager
def _may_overflow(model):
    """The later numbers may be a billion times the first, which is too much for a linear model with a log link."""
    try:
        yield
    except ValueError as error:
        if hasattr(model, "coef_") and str(error).startswith("Training diverged"):
            raise Refusal(str(error), ["booster"]) from error
        raise


def check_learning_on(fit):
    case = fit.case
    fit.require(fit.is_saveable and "warm_start" in fit.model.get_params())
    later, first_table = _draw_small_batch(replace(case, table=_draw_later_table(case))), _draw_first_table(case)
    with may_refuse(case):
        first = fit.model if first_table is case.table else replace(case, table=first_table).fit(case.make())
    n_first = _count_rounds(first)
    more = {"warm_start": True, "n_estimators": "auto" if first.n_estimators == "auto" else n_first + 3}
    with may_refuse(case), _may_overflow(first):
        model = later.fit(_reopen(fit, first).set_params(**more))
        tables = (later.table.training, later.table.new, case.table.new)
        samples = [(X, list_answers(model, X)) for X in tables]
    for X in tables:
        assert_same_bits(_ask_first_trees(model, n_first, X), _ask_first_trees(first, n_first, X))
    if fit.has_trees and hasattr(model, "first_rounds"):
        _assert_thresholds_are_edges(model._fitted)
    for check in _WAYS_OUT:
        try:
            check(replace(fit, case=later, model=model, samples=samples))
        except (DoesNotApply, Refusal):
            continue
    if more["n_estimators"] != "auto" and case.draws("later gpu").chance(_GPU_CHANCE / max(case.table.n_rows / 150, 1)):
        assert_answers_alike(refits.fit_on_gpu(later, copy.copy(first).set_params(**more)), samples)
