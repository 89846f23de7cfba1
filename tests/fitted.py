"""A small fitted model of each kind, on a table with all that a model file or an explanation must handle."""

import numpy as np
import pandas as pd
from scipy.special import logit

import gpuboost

ODD_NAME = "<b>$x$ é"


def make_table(n_rows=300):
    """From arithmetic alone, so that saved models can be checked on any machine and numpy."""
    row = np.arange(n_rows)
    X = pd.DataFrame(
        {
            ODD_NAME: np.where(row % 11 == 0, np.nan, row * 37 % 101 / 8),
            "count": row * 7 % 5,
            "town": np.array(["Ayr", "Bath", "<i>$Cork$", None], object)[row * 5 % 13 % 4],
            "shop": [f"s{each * 3 % 40}" for each in row],
            "when": np.datetime64("2020-01-01") + row * 13 % 29 * np.timedelta64(1, "D"),
        }
    )
    y = row * 37 % 101 / 25 + 2 * (X["town"] == "Bath") + (row * 3 % 40 < 15) * X["count"] + row * 13 % 29 / 20
    return X, y.to_numpy(float)


def _labels(y, n_classes):
    return np.array(["<u>$low$", "mid", "top"])[y.argsort(kind="stable").argsort() * n_classes // len(y)]


def _lifetimes(y):
    return pd.DataFrame({"event": np.arange(len(y)) % 4 > 0, "time": y + 1})


def _booster(kind, **parameters):
    return kind(**{"n_estimators": 3, "learning_rate": 0.5, "max_depth": 3, "device": "cpu"} | parameters)


Regressor, Classifier = gpuboost.GradientBoostingRegressor, gpuboost.GradientBoostingClassifier
Survival = gpuboost.GradientBoostingSurvival
KINDS = {
    "regressor": lambda y: (_booster(Regressor, eval_metric="mae"), y),
    "poisson": lambda y: (_booster(Regressor, objective="poisson", early_stopping_rounds=2), y),
    "quantiles": lambda y: (_booster(Regressor, objective="quantile", quantile_alpha=[0.1, 0.9]), y),
    "expectile": lambda y: (_booster(Regressor, objective="expectile", expectile_alpha=0.8, eval_metric="r2"), y),
    "balanced": lambda y: (_booster(Regressor, objective="gamma", balance_total=True), y + 1),
    "outputs": lambda y: (_booster(Regressor), np.c_[y, y[::-1]]),
    "binary": lambda y: (_booster(Classifier, class_weight={"mid": 2}), _labels(y, 2)),
    "multiclass": lambda y: (_booster(Classifier), _labels(y, 3)),
    "dart": lambda y: (_booster(Regressor, booster="dart", rate_drop=0.5), y),
    "linear": lambda y: (Regressor(n_estimators=3, booster="gblinear"), y),
    "soft_labels": lambda y: (_booster(Regressor, objective="cross_entropy"), y / y.max()),
    "log_error": lambda y: (_booster(Regressor, objective="squared_log_error"), y),
    "pseudo_huber": lambda y: (_booster(Regressor, objective="pseudo_huber"), y),
    "normal": lambda y: (_booster(Regressor, objective="normal"), y),
    "intervals": lambda y: (_booster(Regressor, coverage=0.8), y),
    "ranker": lambda y: (_booster(gpuboost.GradientBoostingRanker), y // 3),
    "pointwise": lambda y: (_booster(gpuboost.GradientBoostingRanker, objective="squared_error"), y // 3),
    "cox": lambda y: (_booster(Survival), _lifetimes(y)),
    "aft": lambda y: (_booster(Survival, objective="aft", aft_distribution="extreme"), _lifetimes(y)),
    "tree": lambda y: (gpuboost.DecisionTreeRegressor(max_depth=4, ccp_alpha="cv"), y),
    "surrogates": lambda y: (gpuboost.DecisionTreeClassifier(max_depth=4, missing="surrogate"), _labels(y, 3)),
    "forest": lambda y: (gpuboost.RandomForestRegressor(3, max_depth=3, max_samples=0.05, oob_score=True), y),
    "voting_forest": lambda y: (gpuboost.RandomForestClassifier(3, max_depth=3, voting="hard"), _labels(y, 2)),
    "adaboost": lambda y: (gpuboost.AdaBoostClassifier(n_estimators=4), _labels(y, 2)),
    "samme": lambda y: (
        gpuboost.AdaBoostClassifier(gpuboost.DecisionTreeClassifier(max_depth=2), n_estimators=3),
        _labels(y, 3),
    ),
}
WITH_TREES = [name for name in KINDS if name != "linear"]


def fit(name):
    X, y = make_table()
    model, target = KINDS[name](y)
    return model.fit(X, target, **fit_keywords(model, len(y))), X, target


def fit_keywords(model, n_rows):
    return {"qid": np.arange(n_rows) * 7 % 30} if isinstance(model, gpuboost.GradientBoostingRanker) else {}


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def further_outputs(model, X):
    """What the model predicts besides, as columns. None if that is nothing."""
    if isinstance(model, Survival):
        return np.c_[model.predict_survival(X, [2, 5]), model.predict_time(X)]
    if getattr(model, "coverage", None):
        return model.predict_interval(X)
    return model.predict(X, return_std=True)[1] if getattr(model, "objective", None) == "normal" else None


def raw_scores(name, model, X):
    if name in ("soft_labels", "log_error"):
        return (logit if name == "soft_labels" else np.log1p)(model.predict(X))
    if name == "normal":
        (means, deviations), objective = model.predict(X, return_std=True), model._fitted.objective
        unit = objective.parameters[0]
        return np.c_[means, unit * np.log(deviations / (unit * objective.calibration.item()))]
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return np.log(model.predict(X)) if name in ("poisson", "balanced") else outputs(model, X)


def learn_on_towns(kind):
    """Return a model whose warm starts met later times and ever more towns, and the rows of all its fits."""
    model, tables = kind(warm_start=True), []
    for step, n_towns in enumerate([5, 50, 300]):
        rows = np.arange(6 * n_towns)
        X = pd.DataFrame({"town": [f"town {row % n_towns}" for row in rows], "time": step + rows / 2048})
        model.set_params(n_estimators=3 * step + 3).fit(X, np.sin(rows % n_towns) + np.sin(9 * X["time"]))
        tables.append(X)
    return model, pd.concat(tables, ignore_index=True)
