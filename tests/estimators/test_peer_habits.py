"""What people who come from other libraries type into the boosters."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gpuboost import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from tests.fitted import fit
from tests.models import assert_same_bits, small_problem


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: GradientBoostingClassifier(num_leaves=31),
            "GradientBoostingClassifier .*'num_leaves'. Use max_leaves",
        ),
        (lambda: GradientBoostingClassifier(scale_pos_weight=3), "GradientBoostingClassifier .* Use class_weight"),
        (lambda: GradientBoostingRanker(lerning_rate=3), "GradientBoostingRanker .* Use learning_rate"),
        (lambda: GradientBoostingRegressor().set_params(eta=1), "GradientBoostingRegressor .* Use learning_rate"),
        (lambda: GradientBoostingRegressor(max_depth=-1).fit([[1]], [1]), "Regressor takes max_depth=None"),
        (lambda: GradientBoostingRegressor().fit([[1]], [1], init_score=[0]), "Regressor.fit .* Use base_margin"),
        (lambda: GradientBoostingRegressor().fit([[1]], [1], verbose=0), r"to GradientBoostingRegressor\(\) instead"),
        (lambda: GradientBoostingRegressor().fit([[1]], [1], cat_features=[0]), "Give categorical_features to Grad"),
    ],
)
def test_a_peers_spelling_names_our_class_and_the_replacement(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_raw_scores_come_before_the_link():
    (binary, X, _), poisson = fit("binary"), fit("poisson")[0]
    assert_allclose(expit(binary.predict_raw(X)), binary.predict_proba(X)[:, 1])
    assert_allclose(np.exp(poisson.predict_raw(X)), poisson.predict(X))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_first_rounds_are_a_shorter_fit(device, n_classes):
    model, X, y = small_problem(n_classes, device=device, learning_rate=0.3)
    first = model.fit(X, y).first_rounds(2)
    assert (first.n_estimators_, model.n_estimators_) == (2, 3)
    assert_same_bits(first.predict_raw(X), clone(model).set_params(n_estimators=2).fit(X, y).predict_raw(X))
    with pytest.raises(ValueError, match="n_rounds"):
        model.first_rounds(4)


def test_a_pipeline_transforms_the_validation_rows():
    model, X, y = small_problem(0)
    X = 100 + 9 * X
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("model", clone(model).set_fit_request(X_val=True, y_val=True))]
        pipeline = Pipeline(steps, transform_input=["X_val"]).fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    scaled = pipeline["scale"].transform(X)
    model.fit(scaled[:200], y[:200], eval_set=[(scaled[200:], y[200:])])
    assert pipeline["model"].evals_result_ == model.evals_result_
    with pytest.raises(ValueError, match="X_val and y_val go together"):
        model.fit(X, y, X_val=X)


def test_a_ranker_takes_validation_rows_too():
    model, X, y = fit("ranker")
    qid = np.arange(len(y)) // 10
    expected = clone(model).fit(X, y, qid=qid, eval_set=[(X, y)], eval_qid=[qid]).evals_result_
    assert model.fit(X, y, qid=qid, X_val=X, y_val=y, qid_val=qid).evals_result_ == expected
