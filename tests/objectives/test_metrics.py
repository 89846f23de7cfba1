"""Each metric against scikit-learn's, on the staged predictions."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from tests.tables import mixed_problem, random_margins


def error(y, probabilities, sample_weight):
    return 1 - metrics.accuracy_score(y, probabilities.argmax(axis=1), sample_weight=sample_weight)


def ranking(score, y, probabilities, sample_weight):
    if probabilities.shape[1] == 2:
        return score(y, probabilities[:, 1], sample_weight=sample_weight)
    return score(np.eye(probabilities.shape[1])[y], probabilities, average="weighted", sample_weight=sample_weight)


FOR_VALUES = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
FOR_CLASSES = {
    "logloss": metrics.log_loss,
    "error": error,
    "auc": partial(ranking, metrics.roc_auc_score),
    "aucpr": partial(ranking, metrics.average_precision_score),
}
TWEEDIE_DEVIANCE = partial(metrics.mean_tweedie_deviance, power=1.5)


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(
    ("n_classes", "objective", "references"),
    [
        (0, None, FOR_VALUES),
        (0, "poisson", {**FOR_VALUES, "poisson-deviance": metrics.mean_poisson_deviance}),
        (0, "gamma", {"gamma-deviance": metrics.mean_gamma_deviance}),
        (0, "tweedie", {"tweedie-deviance": TWEEDIE_DEVIANCE}),
        (2, None, FOR_CLASSES),
        (2, "softmax", FOR_CLASSES),
        (3, None, FOR_CLASSES),
    ],
)
def test_a_metric_equals_scikit_learns(device, n_classes, objective, references, is_plain):
    model, X, y = mixed_problem(n_classes, n_estimators=2, objective=objective, eval_metric=[*references])
    model.set_params(balance_total=False)  # the metrics are measured before the total is balanced
    if objective in ("poisson", "tweedie"):
        y[::6] = 0
    weights = None if is_plain else np.arange(80) % 4 * 1.5
    margins = None if is_plain or objective == "softmax" else random_margins(n_classes, 80)
    watched = {"sample_weight_eval_set": [None, weights], "base_margin_eval_set": [None, margins]}
    model.set_params(device=device).fit(X[:160], y[:160], eval_set=[(X[:160], y[:160]), (X[160:], y[160:])], **watched)
    stages = list((model.staged_predict_proba if n_classes else model.staged_predict)(X[160:], base_margin=margins))
    assert list(model.evals_result_) == ["validation_0", "validation_1"]
    for name, reference in references.items():
        expected = [reference(y[160:], stage, sample_weight=weights) for stage in stages]
        assert_allclose(model.evals_result_["validation_1"][name], expected, rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_custom_metric_gets_predictions_and_weights(n_classes):
    name, function = ("logloss", metrics.log_loss) if n_classes else ("mae", metrics.mean_absolute_error)
    model, X, y = mixed_problem(n_classes, eval_metric=[name, function])
    history = model.fit(X, y, np.arange(len(y)) % 4).evals_result_["training"]
    assert_allclose(history[function.__name__], history[name], rtol=1e-9, equal_nan=False)


def test_each_scorer_is_named_after_its_function():
    scorers = {
        "f1_score": metrics.get_scorer("f1"),
        "f1_score_macro": metrics.make_scorer(metrics.f1_score, average="macro"),
        "neg_zero_one_loss": metrics.make_scorer(metrics.zero_one_loss, greater_is_better=False),
        "fbeta_score": metrics.make_scorer(partial(metrics.fbeta_score, beta=2)),
    }
    model, X, y = mixed_problem(2, n_estimators=2, eval_metric=list(scorers.values()))
    history = model.fit(X, y, eval_set=(X, y)).evals_result_["validation_0"]
    assert {name: values[-1] for name, values in history.items()} == {
        name: scorer(model, X, y) for name, scorer in scorers.items()
    }


def test_a_partial_needs_a_name_of_its_own_beside_its_function():
    early_auc = partial(metrics.roc_auc_score, max_fpr=0.1)
    model, X, y = mixed_problem(2, n_estimators=2, eval_metric=[metrics.roc_auc_score, early_auc])
    with pytest.raises(ValueError, match="two entries of one name"):
        model.fit(X, y)
    early_auc.__name__ = "early_auc_score"
    assert list(model.fit(X, y).evals_result_["training"]) == ["roc_auc_score", "early_auc_score"]


def test_scores_are_maximised():
    def gain(y, probabilities):
        return metrics.roc_auc_score(y, probabilities)

    gain.greater_is_better = True
    for metric in ("auc", gain, metrics.roc_auc_score):
        model, X, y = mixed_problem(2, n_estimators=12, early_stopping_rounds=3, eval_metric=metric)
        (history,) = model.fit(X[:160], y[:160], eval_set=(X[160:], y[160:])).evals_result_["validation_0"].values()
        assert model.best_score_ == max(history) > min(history)


@pytest.mark.parametrize("returned", [np.nan, None, ("name", 1.0), np.ones(2)], ids=str)
def test_a_custom_metric_must_return_a_number(returned):
    model, X, y = mixed_problem(0, eval_metric=lambda y, predictions: returned)
    with pytest.raises(ValueError, match="eval_metric <lambda> must return a number"):
        model.fit(X, y)


@pytest.mark.parametrize(("training_scale", "scale"), [(1, 1e200), (1e-200, 1)])
def test_rmse_stays_finite_on_targets_of_another_scale(device, training_scale, scale):
    model, X, y = mixed_problem(0, n_estimators=1, device=device)
    model.fit(X, y * training_scale, eval_set=[(X, y * scale)])
    assert model.evals_result_["validation_0"]["rmse"] == pytest.approx([scale * np.sqrt(np.mean(y**2))])


def test_a_single_class_has_no_loss():
    model, X, y = mixed_problem(1, n_estimators=1, eval_metric=["logloss", "error"])
    assert model.fit(X, y).evals_result_ == {"training": {"logloss": [0], "error": [0]}}


def test_a_ranking_needs_two_classes():
    model, X, y = mixed_problem(2, eval_metric="auc")
    with pytest.raises(ValueError, match="needs two classes"):
        model.fit(X, y, eval_set=[(X[y == 1], y[y == 1])])
