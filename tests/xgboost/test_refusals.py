"""Anything that `gpuboost.xgboost` does not support raises an error that names it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import gpuboost.xgboost as xgb

X = np.arange(120.0).reshape(60, 2) % 7
Y = np.arange(60) % 2
TABLE = xgb.DMatrix(X, Y)
NAMED = xgb.DMatrix(X, Y, feature_names=["a", "b"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xgb.XGBRegressor(tree_method="exact").fit(X, Y), "tree_method='exact'"),
        (lambda: xgb.XGBRegressor(num_parallel_tree=3).fit(X, Y), "num_parallel_tree=3"),
        (lambda: xgb.XGBRegressor(max_cat_to_onehot=3).fit(X, Y), "max_cat_to_onehot"),
        (lambda: xgb.XGBRegressor(max_dept=3).fit(X, Y), "'max_dept'. Use max_depth"),
        (lambda: xgb.XGBRegressor().fit(X, Y, feature_weights=[1, 2]), "feature_weights"),
        (lambda: xgb.XGBRegressor(early_stopping_rounds=2).fit(X, Y), "validation dataset"),
        (lambda: xgb.XGBClassifier().fit(X, Y + 1), "Invalid classes"),
        (lambda: xgb.XGBRanker().fit(X, Y), "qid"),
        (lambda: xgb.train({"objective": "binary:hinge"}, TABLE), "objective='binary:hinge'"),
        (lambda: xgb.train({"objective": "survival:aft"}, TABLE), "GradientBoostingSurvival"),
        (lambda: xgb.train({"eval_metric": "ams@0.1"}, TABLE, evals=[(TABLE, "a")]), "eval_metric='ams@0.1'"),
        (lambda: xgb.train({}, TABLE).predict(TABLE, approx_contribs=True), "approx_contribs"),
        (lambda: xgb.train({}, TABLE).predict(TABLE, iteration_range=(0, 11)), r"within \(0, 10\)"),
        (lambda: xgb.XGBRegressor(n_estimators=-1).fit(X, Y), "num_boost_round"),
        (lambda: xgb.train({"eta": "0.3x"}, TABLE), "learning_rate is '0.3x'"),
        (lambda: xgb.train({"base_score": [1, 2]}, TABLE), "base_score must be a number"),
        (lambda: xgb.train({"objective": "binary:logistic", "base_score": 2}, TABLE), "from 0 to 1"),
        (lambda: xgb.train({"objective": "count:poisson", "base_score": 0}, TABLE), "above 0"),
        (lambda: xgb.train({"objective": "count:poisson", "max_delta_step": 900}, TABLE), "max_delta_step"),
        (lambda: xgb.train({"objective": "multi:softmax", "num_class": 2}, xgb.DMatrix(X, Y + 1)), "0 to 1"),
        (lambda: xgb.train({}, xgb.DMatrix(X, Y, weight=[1, 2])), "2 weights for 60 rows"),
        (lambda: xgb.train({}, TABLE).predict(xgb.DMatrix(X, base_margin=X)), "base_margin has 2 columns"),
        (lambda: xgb.train({}, TABLE, 10**12), "MAX_ESTIMATORS"),
        (lambda: xgb.Booster().update(xgb.DMatrix(X), 0), "a label for each"),
        (lambda: xgb.Booster({}, [NAMED]).update(xgb.DMatrix(X, Y, feature_names="ba"), 0), "feature_names mismatch"),
        (lambda: xgb.Booster().boost(TABLE, 0, grad=Y), "both grad and hess"),
        (lambda: xgb.Booster().eval(TABLE), "has no trees"),
        (lambda: xgb.Booster({"nthread": 1}).predict(TABLE), "call load_model"),
        (lambda: xgb.train({}, TABLE, 1).set_param("base_score", [1, 2]), "base_score must be a number"),
        (lambda: xgb.train({}, TABLE, callbacks=[xgb.callback.LearningRateScheduler([1, 0])]), "Scheduler .* round 1"),
        (lambda: xgb.train({}, TABLE).eval(xgb.DMatrix(X, X)), "label has 2 column"),
        (lambda: xgb.train({"booster": "dart"}, TABLE).predict(TABLE, training=True), "training=True"),
        (lambda: xgb.callback.TrainingCheckPoint("folder", interval=0), "interval must be"),
        (lambda: xgb.cv({}, TABLE, callbacks=[xgb.callback.EarlyStopping(rounds=1, save_best=True)]), "save_best"),
        (lambda: xgb.DMatrix("train.libsvm"), "from a file"),
        (lambda: xgb.DMatrix(pd.DataFrame({"town": ["Ayr"]}, dtype="category"), enable_categorical=False), "'town'"),
    ],
)
def test_an_argument_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_missing_name_says_so():
    for owner, name in [
        (xgb, "XGBRFClassifier"),
        (xgb.callback, "CallbackContainer"),
        (xgb.Booster(), "save_config"),
        (xgb.Booster(), "get_dump"),
    ]:
        with pytest.raises(AttributeError, match=f"does not support .*{name}"):
            getattr(owner, name)


def test_a_model_that_xgboost_trained_or_changed_is_refused(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    xgb.train({}, TABLE).save_model(path := tmp_path / "model.json")
    for start in (path, None):
        raw = xgboost.train({}, xgboost.DMatrix(X, Y), 1, xgb_model=start).save_raw("json")
        with pytest.raises(ValueError, match="its own save_model did not write, or that was changed"):
            xgb.Booster(model_file=raw)


def test_xgboost_is_not_imported():
    script = "import sys, gpuboost.xgboost as xgb; xgb.XGBRegressor().fit([[1], [2]], [1, 2]); print(*sys.modules)"
    assert "xgboost" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
