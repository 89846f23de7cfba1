"""A range of fits, on tables made by integer arithmetic so that their hashes hold on any machine."""

import contextlib
import functools
import hashlib
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import gpuboost
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from tests.compatibility.objects import lopsided
from tests.fitted import outputs
from tests.texts import make_reviews


@functools.cache
def _table(n_rows):
    cells = np.arange(n_rows * 8, dtype=np.uint64).reshape(8, n_rows)
    for _ in range(3):
        cells = (cells ^ cells >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
    first, second, third, town, shop, gaps, noise, weights = (cells >> np.uint64(40)) / 2**24
    town, shop = (town * 5).astype(int), (shop * 60).astype(int)
    X = pd.DataFrame({"first": first, "second": np.where(gaps < 0.1, np.nan, second), "third": np.floor(third * 9)})
    X = X.assign(town=np.array(list("abcde"))[town], shop=[f"s{each}" for each in shop])
    return X, 3 * first * second + (town == 2) + shop % 3 / 2 + 2 * noise + 0.1, np.floor(weights * 4) / 2


def _fit(model, target=lambda y: y, n_rows=700, **arguments):
    X, y, _ = _table(n_rows)
    return outputs(model.fit(X, target(y), **arguments), X), model


def _few(kind=Regressor, **parameters):
    samples_by_node = parameters.get("booster") != "gblinear" and "colsample_bytree" not in parameters
    return kind(**{"n_estimators": 8} | ({"colsample_bynode": 0.8} if samples_by_node else {}) | parameters)


def _two(y):
    return y > 2.5


def _four(y):
    return np.minimum(y, 4.5) // 1.2


def _lifetimes(y):
    return {"event": _table(700)[2] > 0, "time": y}


def _watched(model, **arguments):
    X, y, weights = _table(700)
    model.fit(X[:500], y[:500], eval_set=[(X[500:], y[500:])], sample_weight_eval_set=[weights[500:]], **arguments)
    return model.predict(X), model


def _continued(model):
    _fit(model)
    return _fit(model.set_params(warm_start=True, n_estimators=14))


def _sparse():
    X, y, _ = _table(700)
    numbers = csr_array(np.where(X[["first", "second"]] > 0.93, X[["first", "second"]], 0))
    model = _few(colsample_bynode=1).fit(numbers, y)
    return model.predict(numbers), model


def _cross_validated(model, target=lambda y: y):
    X, y, weights = _table(700)
    folds = [(np.arange(700) % 3 != fold, np.arange(700) % 3 == fold) for fold in range(3)]
    result = gpuboost.cv(model, X, target(y), folds, sample_weight=weights)
    return result.oof_predictions, {name: each for name, each in result.history.items() if "std" not in name}


def _fit_reviews(model, script):
    X, y = make_reviews(400, script)
    return model.fit(X, y > 0).predict_proba(make_reviews(100, script, seed=1)[0])


def _searched():
    X, y, _ = _table(700)
    result = gpuboost.grid_search(Regressor(), {"max_depth": [1, 3]}, X, y, [(np.arange(500), np.arange(500, 700))])
    return result.best_estimator.predict(X), result.results, result.best_params


_WEIGHTS, _MARGINS = _table(700)[2], _table(700)[2] / 4

FITS = {
    "default regressor": lambda: _fit(Regressor()),
    "default binary": lambda: _fit(Classifier(), _two),
    "default multiclass": lambda: _fit(Classifier(), _four),
    "default on many rows": lambda: _fit(Classifier(), _two, 40_000),
    "default with weights": lambda: _fit(Regressor(), sample_weight=_WEIGHTS),
    "default with an eval_set": lambda: _watched(Regressor()),
    "default outputs": lambda: _fit(Regressor(), lambda y: np.c_[y, y[::-1]]),
    "default poisson": lambda: _fit(Regressor(objective="poisson"), np.floor, base_margin=_MARGINS),
    "default linear": lambda: _fit(Classifier(booster="gblinear"), _four),
    "default cv": lambda: _cross_validated(Classifier(), _two),
    "default grid search": _searched,
    "default with groups": lambda: _fit(Classifier(), _two, groups=np.arange(700) // 4),
    "default in time order": lambda: _fit(Regressor(validation_split="last")),
    "default text": lambda: _fit_reviews(Classifier(), "Latin"),
    "default text without spaces": lambda: _fit_reviews(Classifier(), "Japanese"),
    "default tweedie": lambda: _fit(Regressor(objective="tweedie")),
    "default custom": lambda: _fit(Regressor(objective=lopsided)),
    "absolute error": lambda: _watched(_few(objective="absolute_error")),
    "quantiles": lambda: _watched(_few(objective="quantile", quantile_alpha=[0.1, 0.5, 0.9])),
    "quantile outputs": lambda: _fit(_few(objective="quantile", eval_metric="quantile"), lambda y: np.c_[y, -y]),
    "huber": lambda: _watched(_few(objective="huber", huber_slope=0.3, eval_metric=["rmse", "mae", "huber"])),
    "gamma": lambda: _watched(_few(objective="gamma", eval_metric=["mae", "gamma-deviance"])),
    "tweedie": lambda: _watched(_few(objective="reg:tweedie", tweedie_variance_power=1.2)),
    "custom": lambda: _watched(_few(objective=lopsided, base_score=2)),
    "margins": lambda: _fit(_few(Classifier, eval_metric="error"), _two, base_margin=_MARGINS),
    "class weights": lambda: _fit(_few(Classifier, class_weight="balanced"), _four, sample_weight=_WEIGHTS),
    "softmax of two": lambda: _fit(_few(Classifier, objective="softmax", base_score=0.3), _two),
    "vector leaves": lambda: _fit(_few(Classifier, multi_strategy="multi_output_tree"), _four),
    "early stopping": lambda: _fit(_few(n_estimators=99, learning_rate=0.8, early_stopping_rounds=3)),
    "warm start": lambda: _continued(_few(eval_metric="mae")),
    "dart": lambda: _continued(_few(booster="dart", rate_drop=0.4, eval_metric="rmse")),
    "dart with a link": lambda: _fit(_few(booster="dart", objective="poisson", one_drop=True)),
    "linear": lambda: _continued(_few(booster="gblinear", objective="huber", reg_alpha=0.5, eval_metric="huber")),
    "one-side sampling": lambda: _fit(_few(sampling_method="goss", max_leaves=7, grow_policy="lossguide")),
    "constraints": lambda: _fit(_few(monotone_constraints={"first": 1}, colsample_bytree=0.7, gamma=0.5)),
    "wide bins": lambda: _fit(_few(max_bin=600, target_statistics=False, min_samples_leaf=9)),
    "sparse": _sparse,
    "cv": lambda: _cross_validated(_few(objective="quantile", quantile_alpha=[0.2, 0.8])),
    "default ranker": lambda: _fit(gpuboost.GradientBoostingRanker(), np.floor, qid=np.arange(700) // 7),
    "default cox": lambda: _fit(gpuboost.GradientBoostingSurvival(), _lifetimes),
    "default aft": lambda: _fit(gpuboost.GradientBoostingSurvival(objective="aft"), _lifetimes),
    "default intervals": lambda: _fit(Regressor(coverage=0.9))[1].predict_interval(_table(700)[0]),
    "default thorough": lambda: _fit(Classifier(effort="thorough"), _two),
    "pairwise": lambda: _fit(_few(gpuboost.GradientBoostingRanker, objective="pairwise"), np.floor, group=[350, 350]),
    "normal": lambda: _watched(_few(objective="normal")),
    "soft labels": lambda: _fit(_few(objective="cross_entropy"), lambda y: y / 8),
    "squared log error": lambda: _watched(_few(objective="squared_log_error")),
    "pseudo-huber": lambda: _watched(_few(objective="pseudo_huber")),
    "default tree": lambda: _fit(gpuboost.DecisionTreeRegressor()),
    "pruned tree": lambda: _fit(gpuboost.DecisionTreeClassifier(ccp_alpha="cv", missing="surrogate"), _four),
    "default forest": lambda: _fit(gpuboost.RandomForestClassifier(), _two),
    "weighted forest": lambda: _fit(gpuboost.RandomForestRegressor(30, oob_score=True), sample_weight=_WEIGHTS),
    "forest of outputs": lambda: _fit(gpuboost.RandomForestRegressor(5), lambda y: np.c_[y, y[::-1]]),
    "default adaboost": lambda: _fit(gpuboost.AdaBoostClassifier(), _four),
}
_ATTRIBUTES = ("n_estimators_", "learning_rate_", "evals_result_", "search_result_", "best_score_", "oob_errors_")


def run_readme():
    """Run the README's sample, which fits a real table. Return what the model that it saves says of that table."""
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names := {})
        model, loans = gpuboost.load("loans.gpuboost"), names["loans"]
    return model.predict_proba(loans), model.shap_values(loans[:100]), names["model"]


def digest(value):
    """Of every bit in nested lists and dicts of arrays, numbers, text and fitted models."""
    if hasattr(value, "get_params"):
        value = [getattr(value, name, None) for name in _ATTRIBUTES]
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        text = " ".join(map(digest, value))
    else:
        text = repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
