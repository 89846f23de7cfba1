"""Fitting a case through `gpuboost.xgboost`, at once and round by round. Both libraries must open its file."""

import copy
import inspect
import pickle
import warnings
from functools import partial

import numpy as np
import xgboost
from sklearn.base import is_classifier

import gpuboost.xgboost
from gpuboost.objectives.base import OBJECTIVES
from tests.round_trip.answers import assert_close_in_float32, assert_same_answers, list_answers
from tests.round_trip.refusals import Refusal, may_refuse
from tests.round_trip.tables import take_rows

_CHANCE = 0.6
_MOST_RATES = 3
# The arguments that both libraries' `fit` takes, with their names in a DMatrix.
_FIELDS = {"sample_weight": "weight", "base_margin": "base_margin", "qid": "qid", "group": "group"}
# These mean something else in XGBoost, or need arguments that are not passed on.
_LEFT_OUT = ("objective", "callbacks", "eval_metric", "early_stopping_rounds", "sampling_method")


def check_xgboost_layer(fit):
    case, draws = fit.case, fit.case.draws("layer")
    kind = getattr(gpuboost.xgboost, case.kind.__name__.replace("GradientBoosting", "XGB"), None)
    fit.require(kind is not None and draws.chance(_CHANCE))
    model = kind(**_translate_options(case, kind))
    y = np.unique(case.y, return_inverse=True)[1] if is_classifier(model) else case.y
    arguments = {name: case.arguments[name] for name in _FIELDS if name in case.arguments}
    X = fit.samples[-1][0]
    rates = case.draws("schedule").uniform(0.05, 0.9, _MOST_RATES).tolist()
    is_scheduled = case.draws("scheduled").chance(0.5)
    schedule = partial(_look_up_rate, rates)
    model.set_params(callbacks=[gpuboost.xgboost.callback.LearningRateScheduler(schedule)] if is_scheduled else None)
    with may_refuse(case):
        expected = list_answers(model.fit(case.table.training, y, **arguments), X)

    table = model._make_matrix(case.table.training, y, **{_FIELDS[name]: each for name, each in arguments.items()})
    stepped = _fit_by_updates(model, table, schedule if is_scheduled else None, case.draws("updates"))
    assert_same_answers(list_answers(stepped, X), expected)
    assert_same_answers(list_answers(pickle.loads(pickle.dumps(model)), X), expected)
    row = [int(draws.integers(X.shape[0]))]
    assert_same_answers(list_answers(model, take_rows(X, row)), expected, row)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.save_model(path := fit.folder / draws.pick("layer.json", "layer.ubj"))
    (loaded := kind()).load_model(path)
    assert_same_answers(list_answers(loaded, X), expected)

    for message in (str(each.message) for each in caught):
        if message.startswith("Only gpuboost.xgboost will open"):
            raise Refusal(message, [])
    inner, theirs = model.get_booster().model, xgboost.Booster({"nthread": 1}, model_file=path)
    raw = model.predict(X, output_margin=True)
    for options in ({}, {"base_margin": draws.permutation(raw) / 2}, {"iteration_range": (0, 1)}):
        actual = theirs.inplace_predict(inner.encode(X), predict_type="margin", **options)
        assert_close_in_float32(actual, model.predict(X, output_margin=True, **options), inner)


def _look_up_rate(rates, epoch):
    return rates[epoch % len(rates)]


def _fit_by_updates(model, table, schedule, draws):
    """Return a copy of the fitted model, whose booster was trained by `update` and sometimes pickled on the way."""
    trained = model.get_booster()
    booster = gpuboost.xgboost.Booster(trained.params | {"learning_rate": model.learning_rate}, [table])
    for epoch in range(trained.num_boosted_rounds()):
        booster.update(table, epoch)
        booster.set_param("learning_rate", schedule and schedule(epoch))
        if draws.chance(0.2):
            booster = pickle.loads(pickle.dumps(booster))
    stepped = copy.copy(model)
    stepped._booster = booster
    return stepped


def _translate_options(case, kind):
    names = inspect.signature(gpuboost.xgboost.XGBModel).parameters.keys() - _LEFT_OUT
    options = {name: value for name, value in copy.deepcopy(case.options).items() if name in names and value != "auto"}
    objective = OBJECTIVES.get((case.kind._task, case.options.get("objective")))
    if objective is not None and objective.synonyms and not is_classifier(kind()):
        options["objective"] = objective.synonyms[0]
        options |= {name: value for name, value in case.options.items() if name == objective.option}
    return {"n_estimators": 4} | options
