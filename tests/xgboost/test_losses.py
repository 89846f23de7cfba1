"""With equal cuts, each objective trains XGBoost's model to four digits, and has the same bits on both devices."""

import pickle

import numpy as np
import pytest
from packaging.version import Version
from scipy.special import expit
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score

import gpuboost.xgboost
from tests.models import assert_same_bits
from tests.xgboost.scripts import AMOUNT, COUNT, GRADE, IS_HIGH, WEIGHT, X, assert_near

pytestmark = pytest.mark.filterwarnings("ignore:.*`booster=gblinear` is deprecated")

PAIR = np.c_[AMOUNT, COUNT]
# By name: the parameters, the labels, and the least version of XGBoost to compare with.
CASES = {
    "squared": ({}, AMOUNT, "3.2"),
    "poisson": ({"objective": "count:poisson"}, COUNT, "3.2"),
    "poisson_with_small_steps": ({"objective": "count:poisson", "max_delta_step": 0.2}, COUNT, "3.2"),
    "poisson_with_no_limit": ({"objective": "count:poisson", "max_delta_step": 0}, COUNT, "3.2"),
    "gamma": ({"objective": "reg:gamma"}, np.exp(AMOUNT), "3.2"),
    "tweedie": ({"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, COUNT, "3.2"),
    "pseudo_huber": ({"objective": "reg:pseudohubererror", "huber_slope": 2}, AMOUNT, "3.2"),
    "pseudo_huber_of_two": ({"objective": "reg:pseudohubererror", "huber_slope": 3}, PAIR, "3.2"),
    "absolute": ({"objective": "reg:absoluteerror"}, AMOUNT, "3.4"),
    "absolute_of_two": ({"objective": "reg:absoluteerror"}, PAIR, "3.4"),
    "quantile": ({"objective": "reg:quantileerror", "quantile_alpha": 0.8}, AMOUNT, "3.4"),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5, 0.9]}, AMOUNT, "3.4"),
    "expectile": ({"objective": "reg:expectileerror", "expectile_alpha": 0.8}, AMOUNT, "3.3"),
    "binary": ({"objective": "binary:logistic", "eval_metric": ["logloss", "auc", "aucpr"]}, IS_HIGH, "3.2"),
    "binary_weighted": ({"objective": "binary:logistic", "scale_pos_weight": 3}, IS_HIGH, "3.2"),
    "fractions": ({"objective": "reg:logistic", "eval_metric": ["auc", "aucpr"]}, expit(AMOUNT), "3.2"),
    "raw_logits": ({"objective": "binary:logitraw", "eval_metric": "error"}, IS_HIGH, "3.2"),
    "classes": (
        {"objective": "multi:softprob", "num_class": 4, "eval_metric": ["mlogloss", "auc", "aucpr"]},
        GRADE,
        "3.2",
    ),
    "classes_from_a_base": ({"objective": "multi:softmax", "num_class": 4, "base_score": [1, 0, -1, 2]}, GRADE, "3.2"),
}
BOOSTERS = {
    "trees": {"max_depth": 3, "lambda": 5, "min_child_weight": 4},
    "linear": {"booster": "gblinear", "nthread": 1, "lambda": 0.01, "alpha": 0.003},
}


def run(xgb, params, y, variant, rows=slice(None)):
    """Train, continue, and return all that a script can see of the model."""
    table, y = X[rows], y[rows]
    n_scores = params.get("num_class") or np.size(params.get("quantile_alpha")) * y[0].size
    fields = {
        "plain": {},
        "small_weights": {"weight": WEIGHT[rows] / 4},
        "margins": {"base_margin": table[:, -n_scores:] / 8},
    }[variant]
    matrix, log = xgb.DMatrix(table, y, **fields), {}
    booster = xgb.train(params, matrix, 3)
    options = {"evals": [(matrix, "fit")], "evals_result": log, "verbose_eval": False}
    booster = xgb.train(params, matrix, 2, xgb_model=booster, **options)
    return log["fit"] | {
        "values": booster.predict(matrix),
        "scores": booster.predict(xgb.DMatrix(table), output_margin=True),
    }


@pytest.mark.parametrize("variant", ["plain", "small_weights", "margins"])
@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize("name", CASES)
def test_xgboost_trains_the_same_model(name, booster, variant):
    xgboost = pytest.importorskip("xgboost")
    params, y, version = CASES[name]
    if Version(xgboost.__version__) < Version(version):
        pytest.skip(f"{name} needs XGBoost {version}")
    assert_near(*(run(xgb, params | BOOSTERS[booster], y, variant) for xgb in (gpuboost.xgboost, xgboost)))


# What XGBoost 3.4.1 predicts for the first rows, as it needs a newer Python than some that run these tests.
RECORDED = {
    "absolute": [0.11601, 0.06462, -0.01367, -0.85759, 0.84298, 0.02187],
    "quantiles": [-0.44765, 0.14454, 1.22782, -0.60473, 0.09771, 1.1025],
    "expectile": [0.36246, 0.39614, 0.72976, -0.81528, 1.02039, 0.02301],
}


@pytest.mark.parametrize("name", RECORDED)
def test_the_newest_losses_give_what_xgboost_gave(name):
    params, y, _ = CASES[name]
    assert_near(run(gpuboost.xgboost, params | BOOSTERS["trees"], y, "plain")["values"].ravel()[:6], RECORDED[name])


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize("name", ["poisson", "pseudo_huber", "absolute_of_two", "quantiles", "expectile", "classes"])
def test_a_gpu_gives_the_same_bits(name, booster, gpu):
    params, y, _ = CASES[name]
    params = params | BOOSTERS[booster]
    on_gpu, on_cpu = (
        run(gpuboost.xgboost, params | {"device": each}, y, "margins", slice(200)) for each in ("cuda", "cpu")
    )
    for key in on_cpu:
        assert_same_bits(np.array(on_gpu[key]), np.array(on_cpu[key]))


@pytest.mark.parametrize("name", CASES)
def test_a_saved_model_continues_as_if_it_had_not_stopped(name):
    xgb, (params, y, _) = gpuboost.xgboost, CASES[name]
    table = xgb.DMatrix(X[:300], y[:300])
    opened = pickle.loads(pickle.dumps(xgb.train(params, table, 2)))
    assert_same_bits(
        xgb.train(params, table, 2, xgb_model=opened).predict(table), xgb.train(params, table, 4).predict(table)
    )


@pytest.mark.parametrize("name", ["poisson", "pseudo_huber", "squared"])
def test_gains_and_covers_are_xgboosts(name):
    def script(xgb):
        params, y, _ = CASES[name]
        booster = xgb.train(params | BOOSTERS["trees"], xgb.DMatrix(X, y, weight=WEIGHT / 4), 3)
        return {kind: booster.get_score(importance_type=kind) for kind in ("total_gain", "total_cover")}

    assert_near(script(gpuboost.xgboost), script(pytest.importorskip("xgboost")))


def test_a_linear_model_takes_a_missing_value_as_zero():
    def script(xgb):
        table = np.where(np.arange(X.size).reshape(X.shape) % 7 == 0, np.nan, X + 3)
        model = xgb.XGBClassifier(booster="gblinear", n_jobs=1, n_estimators=20).fit(table, IS_HIGH)
        return {"coefficients": model.coef_, "probabilities": model.predict_proba(table)}

    assert_near(script(gpuboost.xgboost), script(pytest.importorskip("xgboost")))


def test_pseudo_huber_learns_labels_that_are_far_from_zero():
    table, y = load_diabetes(return_X_y=True)
    model = gpuboost.xgboost.XGBRegressor(objective="reg:pseudohubererror").fit(table, y)
    assert r2_score(y, model.predict(table)) > 0.4
