"""Each script runs on XGBoost and on `gpuboost.xgboost`, and what it returns must be near equal."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from packaging.version import Version
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.metrics import log_loss, mean_absolute_error, ndcg_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, cross_val_score

import gpuboost.xgboost
from tests.models import assert_same_bits
from tests.xgboost.scripts import AMOUNT, COUNT, GRADE, IS_HIGH, SIGNAL, WEIGHT, X, assert_near

xgboost = pytest.importorskip("xgboost")

FIT, NEW = slice(3000), slice(3000, None)
FRAME = pd.DataFrame(X).add_prefix("c").assign(c2=pd.Categorical(np.array(list("abcd"))[X[:, 2].astype(int)]))
SCRIPTS = {}
needs_3_4 = pytest.mark.skipif(Version(xgboost.__version__) < Version("3.4"), reason="XGBoost 3.4 changed this loss")


def script(tolerance):
    """The script returns numbers, which may differ by this fraction of the largest."""

    def register(function):
        SCRIPTS[function.__name__] = function, tolerance
        return function

    return register


def matrices(xgb, y, **fields):
    return [xgb.DMatrix(X[rows], y[rows], **{name: each[rows] for name, each in fields.items()}) for rows in (FIT, NEW)]


def last_metrics(xgb, params, y, rounds=15, fields=(), **options):
    fit, new = matrices(xgb, y, **dict(fields))
    log = {}
    booster = xgb.train(params, fit, rounds, [(new, "new")], evals_result=log, verbose_eval=False, **options)
    return {name: values[-1] for name, values in log["new"].items()} | {"mean": np.abs(booster.predict(new)).mean()}


@script(0.04)
def default_classifier_on_a_real_table(xgb):
    return -cross_val_score(xgb.XGBClassifier(), *load_digits(return_X_y=True), scoring="neg_log_loss", cv=3).mean()


@script(0.04)
def default_regressor_on_a_real_table(xgb):
    table = load_diabetes(return_X_y=True, as_frame=True)
    return -cross_val_score(xgb.XGBRegressor(), *table, scoring="neg_root_mean_squared_error").mean()


@script(0.01)
def grid_search_on_a_real_table(xgb):
    search = GridSearchCV(xgb.XGBClassifier(n_estimators=30), {"max_depth": [1, 3], "eta": [0.001, 0.3]}, cv=3)
    return [search.fit(*load_breast_cancer(return_X_y=True)).best_score_, search.best_params_["eta"]]


@script(1e-4)
def every_prediction_of_a_small_model(xgb):
    model = xgb.XGBRegressor(n_estimators=8, max_depth=3, eta=0.2, seed=1, tree_method="hist", reg_alpha=2, nthread=1)
    model.fit(X[FIT], AMOUNT[FIT], sample_weight=WEIGHT[FIT] / 10)
    return [model.predict(X[FIT], iteration_range=rounds) for rounds in (None, (0, 3), (2, 5))]


@script(1e-3)
def margins_and_probabilities(xgb):
    model = xgb.XGBClassifier(n_estimators=5, max_depth=3, scale_pos_weight=4, base_score=0.4).fit(X, IS_HIGH)
    return [model.predict(X, output_margin=True), model.predict_proba(X)[:, 1], model.predict(X)]


@script(1e-3)
def base_margin_replaces_the_start(xgb):
    model = xgb.XGBClassifier(n_estimators=5, max_depth=3).fit(X, IS_HIGH, base_margin=X[:, 5] - 2)
    return model.predict(X, output_margin=True, base_margin=X[:, 5] - 2)


@script(1e-3)
def raw_logits(xgb):
    table = xgb.DMatrix(X, IS_HIGH)
    return xgb.train({"objective": "binary:logitraw", "max_depth": 3, "base_score": 0.3}, table, 4).predict(table)


@script(1e-4)
def a_value_that_means_missing(xgb):
    marked = np.where(np.arange(X.size).reshape(X.shape) % 7 == 0, -999, X)
    return xgb.XGBRegressor(n_estimators=5, max_depth=3, missing=-999).fit(marked, AMOUNT).predict(marked)


@script(1e-4)
def importances(xgb):
    model = xgb.XGBRegressor(n_estimators=6, max_depth=3).fit(pd.DataFrame(X).add_prefix("c"), AMOUNT)
    kinds = ("weight", "gain", "cover", "total_gain", "total_cover")
    scores = {kind: model.get_booster().get_score(importance_type=kind) for kind in kinds}
    return scores | {"fractions": model.feature_importances_}


@script(1e-4)
def contributions_and_interactions(xgb):
    booster = xgb.train({"max_depth": 3}, xgb.DMatrix(X, AMOUNT), 5)
    table = xgb.DMatrix(X[:50])
    return {name: booster.predict(table, **{name: True}) for name in ("pred_contribs", "pred_interactions")}


@script(0.02)
def categories(xgb):
    model = xgb.XGBRegressor(enable_categorical=True, n_estimators=30, max_depth=4).fit(FRAME[FIT], AMOUNT[FIT])
    return root_mean_squared_error(AMOUNT[NEW], model.predict(FRAME[NEW]))


@script(0.02)
def sparse_rows(xgb):
    model = xgb.XGBRegressor(n_estimators=30, max_depth=4).fit(csr_array(X[FIT]), AMOUNT[FIT])
    return root_mean_squared_error(AMOUNT[NEW], model.predict(csr_array(X[NEW])))


@script(0.02)
def early_stopping_of_an_estimator(xgb):
    model = xgb.XGBClassifier(n_estimators=500, max_depth=3, early_stopping_rounds=5, eval_metric=["auc", "logloss"])
    model.fit(X[FIT], IS_HIGH[FIT], eval_set=[(X[FIT], IS_HIGH[FIT]), (X[NEW], IS_HIGH[NEW])], verbose=False)
    log = model.evals_result()["validation_1"]
    assert len(log["auc"]) == model.best_iteration + 6 == model.get_booster().num_boosted_rounds() < 500
    assert log_loss(IS_HIGH[NEW], model.predict_proba(X[NEW])) == pytest.approx(model.best_score, rel=1e-5)
    return {"best": model.best_score, "first": log["logloss"][:5], "auc": log["auc"][:5]}


@script(0.02)
def early_stopping_by_callback(xgb):
    fit, new = matrices(xgb, AMOUNT)
    stop = xgb.callback.EarlyStopping(rounds=3, metric_name="mae", data_name="new", save_best=True, min_delta=0.002)
    params = {"eval_metric": ["mae", "rmse"], "max_depth": 3}
    booster = xgb.train(params, fit, 500, [(new, "new"), (fit, "fit")], callbacks=[stop], verbose_eval=False)
    assert booster.num_boosted_rounds() == booster.best_iteration + 1
    return [booster.best_score, mean_absolute_error(AMOUNT[NEW], booster.predict(new))]


@script(1e-3)
def continued_training(xgb):
    first = xgb.XGBRegressor(n_estimators=3, max_depth=3).fit(X, AMOUNT)
    second = xgb.XGBRegressor(n_estimators=4, max_depth=2, learning_rate=0.5).fit(X, AMOUNT, xgb_model=first)
    assert [each.get_booster().num_boosted_rounds() for each in (first, second)] == [3, 7]
    return [second.predict(X), second.get_booster()[1:4].inplace_predict(X)]


@script(0.02)
def cross_validation(xgb):
    params = {"objective": "binary:logistic", "max_depth": 3}
    result = xgb.cv(params, xgb.DMatrix(X, IS_HIGH), 8, nfold=4, metrics=["logloss", "error"], seed=3)
    return {name: result[name].to_numpy() for name in result if name.endswith("mean")} | {"names": len(result.columns)}


@script(0.02)
def cross_validation_that_stops(xgb):
    result = xgb.cv({"max_depth": 4, "eta": 0.1}, xgb.DMatrix(X, AMOUNT), 999, early_stopping_rounds=5)
    assert result["test-rmse-mean"].idxmin() == len(result) - 1 > 50
    return result["test-rmse-mean"].iloc[-1]


@script(1e-3)
def custom_objective_and_metric(xgb):
    def logistic(scores, table):
        return expit(scores) - table.get_label(), expit(scores) * expit(-scores)

    def spread(scores, table):
        return "spread", float(np.std(scores - table.get_label()))

    params = {"max_depth": 3, "disable_default_eval_metric": 1}
    return last_metrics(xgb, params, IS_HIGH, 5, obj=logistic, custom_metric=spread)


@script(1e-3)
def functions_in_an_estimator(xgb):
    def squared(labels, scores):
        return scores - labels, np.ones(len(labels))

    model = xgb.XGBRegressor(n_estimators=5, max_depth=3, objective=squared, eval_metric=mean_absolute_error)
    return model.fit(X, AMOUNT, eval_set=[(X, AMOUNT)], verbose=False).evals_result()["validation_0"]


@script(0.02)
def ranking(xgb):
    model = xgb.XGBRanker(n_estimators=30, max_depth=3).fit(X[FIT], GRADE[FIT], qid=np.arange(3000) // 20)
    return ndcg_score(GRADE[NEW].reshape(-1, 20), model.predict(X[NEW]).reshape(-1, 20), k=10)


@script(0.02)
def several_labels(xgb):
    labels = np.c_[IS_HIGH, X[:, 4] + SIGNAL > 2]
    model = xgb.XGBClassifier(n_estimators=10, max_depth=3).fit(X, labels)
    return [np.abs(model.predict_proba(X) - labels).mean(), (model.predict(X) == labels).mean()]


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_the_same_on_both(name):
    function, tolerance = SCRIPTS[name]
    assert_near(function(gpuboost.xgboost), function(xgboost), tolerance)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "reg:squarederror", "eval_metric": ["rmse", "mae", "mphe"]}, AMOUNT),
        pytest.param({"objective": "reg:absoluteerror"}, AMOUNT, marks=needs_3_4),
        ({"objective": "reg:pseudohubererror", "huber_slope": 2}, AMOUNT),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.8}, AMOUNT),
        ({"objective": "reg:squaredlogerror"}, COUNT),
        ({"objective": "reg:logistic"}, expit(AMOUNT)),
        ({"objective": "count:poisson"}, COUNT),
        ({"objective": "reg:gamma"}, np.exp(AMOUNT)),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, COUNT),
        ({"objective": "binary:logistic", "eval_metric": ["logloss", "auc", "aucpr"]}, IS_HIGH),
        ({"objective": "multi:softprob", "num_class": 4}, GRADE),
        ({"objective": "multi:softmax", "num_class": 4, "eval_metric": ["mlogloss", "merror"]}, GRADE),
        ({"subsample": 0.7, "colsample_bytree": 0.9, "min_child_weight": 20, "lambda": 5}, AMOUNT),
        ({"monotone_constraints": "(0,1,0,-1)"}, AMOUNT),
        ({"interaction_constraints": "[[0], [1, 2], [3, 4, 5]]"}, AMOUNT),
        ({"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0}, AMOUNT),
        ({"booster": "gblinear", "lambda": 0.5}, AMOUNT),
    ],
    ids=lambda value: ",".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_parameters_mean_the_same(params, y):
    params = params if "booster" in params else {"max_depth": 4} | params
    results = [last_metrics(xgb, params, y, 60, {"weight": WEIGHT}) for xgb in (gpuboost.xgboost, xgboost)]
    if params.get("objective") == "reg:squaredlogerror":  # boosted on another scale, so only the losses agree
        results = [each["rmsle"] for each in results]
    assert_near(*results, 0.04)


def test_the_printed_lines_are_the_same(capsys):
    for xgb in (gpuboost.xgboost, xgboost):
        xgb.XGBRegressor(n_estimators=6, max_depth=2).fit(X, AMOUNT, eval_set=[(X, AMOUNT)], verbose=4)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6 and lines[:3] == lines[3:]


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    ("kind", "table", "y"),
    [("XGBRegressor", FRAME, AMOUNT), ("XGBClassifier", X, IS_HIGH), ("XGBClassifier", X, GRADE)],
)
def test_both_libraries_open_a_saved_model(kind, table, y, suffix, tmp_path):
    model = getattr(gpuboost.xgboost, kind)(n_estimators=40, early_stopping_rounds=2)
    model.fit(table[FIT], y[FIT], eval_set=[(table[NEW], y[NEW])], verbose=False)
    model.save_model(path := tmp_path / f"model.{suffix}")
    ours, theirs = (getattr(xgb, kind)() for xgb in (gpuboost.xgboost, xgboost))
    ours.load_model(path), theirs.load_model(path)
    expected = model.predict(table, output_margin=True)
    for opened in (ours, pickle.loads(pickle.dumps(model))):
        assert_same_bits(opened.predict(table, output_margin=True), expected)
    assert ours.best_iteration == theirs.best_iteration == model.best_iteration
    assert_allclose(theirs.predict(table, output_margin=True), expected, atol=1e-5)


def test_a_gpu_gives_the_same_bits(gpu):
    model = gpuboost.xgboost.XGBClassifier(n_estimators=2, max_depth=2, scale_pos_weight=2)
    fits = [clone(model).set_params(device=name).fit(X[:300], IS_HIGH[:300]) for name in ("cuda", "cpu")]
    assert fits[0].get_booster().model.device_ == "cuda:0"
    assert_same_bits(*(each.predict_proba(X[:50]) for each in fits))


def test_the_same_bars_are_plotted():
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    bars = []
    for xgb in (gpuboost.xgboost, xgboost):
        ax = xgb.plot_importance(xgb.XGBRegressor(n_estimators=4, max_depth=3).fit(X, AMOUNT), max_num_features=2)
        bars.append(
            [(label.get_text(), bar.get_width()) for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)]
        )
    plt.close("all")
    assert bars[0] == bars[1]
