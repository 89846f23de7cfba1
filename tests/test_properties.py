"""What must hold for any parameters and any table. Each seed draws both."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ShuffleSplit

import gpuboost
from tests.compatibility.objects import lopsided
from tests.fitted import outputs
from tests.models import assert_same_bits

# Random tables deserve some of our warnings. They never deserve numpy's.
pytestmark = pytest.mark.filterwarnings("error", "ignore::UserWarning")


class Chooser:
    def __init__(self, seed):
        self.rng = np.random.default_rng([seed, 13])

    def __call__(self, *choices):
        return choices[self.rng.integers(len(choices))]


def draw_table(pick):
    """Its first column decides the target."""
    rng, n_rows = pick.rng, pick(12, 60, 300, 700)
    makers = [
        lambda: rng.integers(-999, 999, n_rows) * pick(1, 0.125, 1e12),
        lambda: np.where(rng.random(n_rows) < 0.02, -99999, rng.integers(0, 400, n_rows)),
        lambda: rng.random(n_rows) < 0.3,
        lambda: [f"town {each}" for each in rng.integers(0, pick(1, 3, 50, 10**6), n_rows)],
        lambda: np.datetime64("2024-01-01") + rng.integers(0, 10**4, n_rows) * np.timedelta64(pick(86400, 61), "s"),
        lambda: np.full(n_rows, np.nan),
    ]
    others = {f"x{position}": pick(*makers)() for position in range(pick(0, 2, 6))}
    X = pd.DataFrame({"signal": np.rint(rng.normal(size=n_rows) * 64) / 64, **others})
    for name in others:
        X[name] = X[name].where(rng.random(n_rows) >= pick(0, 0, 0.2))
    y = X["signal"].to_numpy() + rng.normal(size=n_rows) / 4
    rows = pick(np.arange(n_rows), np.arange(n_rows), rng.integers(n_rows, size=n_rows))
    return X.iloc[rows], y[rows]


def draw_booster(pick, has_classes):
    objectives = [None, "absolute_error", "huber", "expectile", "poisson", "tweedie", "gamma", lopsided]
    parameters = {
        "booster": pick("gbtree", "gbtree", "gbtree", "dart", "gblinear"),
        "objective": pick(None, "softmax") if has_classes else pick(*objectives),
        "eval_metric": pick(None, None, "auc", "error") if has_classes else pick(None, None, "mae", "r2"),
        "class_weight": pick(None, "balanced") if has_classes else None,
        "validation_split": pick("random", "random", "last", ShuffleSplit(2, test_size=0.3, random_state=0)),
        "learning_rate": 0.3,
    }
    parameters |= pick({}, {"n_estimators": 20}, {"n_estimators": 20, "early_stopping_rounds": 5})
    if parameters["booster"] == "gblinear":
        parameters["objective"] = None
    else:
        parameters |= pick({}, {"max_depth": 2}, {"max_leaves": 5}, {"sampling_method": "goss"}, {"max_bin": 40})
        parameters |= pick({}, {"interaction_constraints": [["signal"]]}, {"target_statistics": False})
    if parameters["booster"] != "gbtree":
        parameters["n_estimators"] = 20
    return (gpuboost.GradientBoostingClassifier if has_classes else gpuboost.GradientBoostingRegressor)(**parameters)


def draw_fit(seed):
    pick = Chooser(seed)
    X, y = draw_table(pick)
    n_classes = pick(0, 0, 2, 3)
    y = np.array(["a", "b", "c"])[y.argsort().argsort() * n_classes // len(y)] if n_classes else np.exp(y / 2)
    arguments = {"sample_weight": pick(None, None, np.arange(len(y)) % 4 * pick(1, 1e-5, 1e200))}
    family = pick("booster", "booster", "booster", "DecisionTree", "RandomForest", "AdaBoost")
    if family == "booster" or (family == "AdaBoost" and not n_classes):
        model = draw_booster(pick, n_classes > 0)
        if len(y) <= 12:  # too few to hold out a tenth
            model.set_params(validation_split="random", early_stopping_rounds=None)
        return model, X, y, arguments | {"groups": pick(None, np.arange(len(y)) // 3)}
    model = getattr(gpuboost, family + ("Classifier" if n_classes else "Regressor"))()
    parameters = pick({}, {"ccp_alpha": "cv", "ccp_folds": 3}) if family == "DecisionTree" else {"n_estimators": 9}
    return model.set_params(**parameters), X, y, arguments


@pytest.mark.parametrize("seed", range(120))
def test_any_fit_learns_saves_and_explains_itself(seed, tmp_path):
    model, X, y, arguments = draw_fit(seed)
    before = X.copy()
    predicted = outputs(model.fit(X, y, **arguments), X)
    pd.testing.assert_frame_equal(X, before)
    assert np.isfinite(predicted).all()
    if len(y) >= 300:
        rising = predicted[:, -1] - predicted[:, 0] if is_classifier(model) else predicted
        assert pd.Series(rising).corr(X["signal"].reset_index(drop=True), method="spearman") > 0.5

    model.save(tmp_path / "model")
    for opened in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_bits(outputs(opened, X), predicted)
    assert_same_bits(outputs(model, X.iloc[3:4, ::-1]), predicted[3:4])

    reread = pd.read_csv(io.StringIO(X.to_csv(index=False)))
    assert_same_bits(outputs(model, reread), predicted)
    assert_same_bits(outputs(clone(model).set_params(n_jobs=1).fit(reread, y, **arguments), X), predicted)

    if not hasattr(model, "coef_"):
        scores = model.decision_function(X[:9]) if hasattr(model, "decision_function") else predicted[:9]
        scores = np.log(scores) if getattr(model, "objective", None) in ("poisson", "tweedie", "gamma") else scores
        np.testing.assert_allclose(model.shap_values(X[:9]).sum(axis=1) + model.expected_value_, scores, atol=1e-8)
        assert model.feature_importances_.sum() in (0, pytest.approx(1))
