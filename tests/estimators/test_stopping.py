"""Early stopping, callbacks and interrupts."""

import pickle

import numpy as np
import pytest
from sklearn import clone
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost
from gpuboost.data.holdout import hold_out
from gpuboost.data.labels import Labels
from tests.models import assert_same_bits, assert_same_model, raw_scores, small_problem
from tests.tables import mixed_problem

OVERFITS = {"n_estimators": 60, "learning_rate": 0.6, "early_stopping_rounds": 3}


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_every_use_takes_the_best_iteration(device, n_classes):
    model, X, y = mixed_problem(n_classes, device=device, **OVERFITS)
    model.fit(X[:160], y[:160], eval_set=[(X[:160], y[:160]), (X[160:], y[160:])])
    (history,) = model.evals_result_["validation_1"].values()
    assert (model.best_iteration_, model.best_score_) == (np.argmin(history), min(history))
    assert len(history) == model.best_iteration_ + 4 < 60
    assert model.n_estimators_ == len(list(model.staged_predict(X))) == model.best_iteration_ + 1
    short = clone(model).set_params(n_estimators=model.n_estimators_, early_stopping_rounds=None, device="cpu")
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_same_bits(raw_scores(each, X), raw_scores(short.fit(X[:160], y[:160]), X))


def test_held_out_rows_are_measured_and_not_trained_on(device):
    model, X, y = mixed_problem(0, validation_fraction=0.25, device=device, **OVERFITS)
    held = hold_out(Labels(y), 0.25, 0)[1]
    model.fit(X, y)
    assert model.best_score_ == pytest.approx(root_mean_squared_error(y[held], model.predict(X.iloc[held])))
    rest = clone(model).set_params(n_estimators=model.n_estimators_, early_stopping_rounds=None, device="cpu")
    dataset = gpuboost.Dataset(X, max_bin=32, categorical_features=["agent"])
    assert_same_bits(rest.fit(dataset, y, ~np.isin(np.arange(len(y)), held)).predict(X), model.predict(X))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_early_stopping_works_in_a_searched_pipeline(n_classes):
    model, X, y = small_problem(n_classes, **OVERFITS)
    grid = {f"{type(model).__name__.lower()}__max_depth": [2, 4]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_estimator_[-1].n_estimators_ == search.best_estimator_[-1].best_iteration_ + 1 < 57


def test_a_plain_refit_forgets_the_best_iteration():
    model, X, y = small_problem(0, **OVERFITS)
    model.fit(X, y).set_params(early_stopping_rounds=None).fit(X, y)
    assert not {"best_iteration_", "best_score_", "evals_result_"} & vars(model).keys()


def test_callbacks_see_each_round_and_only_true_stops():
    seen = []

    def record(finished):
        seen.append((finished.iteration, finished.evals_result["training"]["rmse"][-1]))
        return len(seen)

    def stop(finished):
        return np.int64(finished.iteration) == 2

    model, X, y = small_problem(0, n_estimators=9, eval_metric="rmse", callbacks=[stop, record])
    assert_same_model(model.fit(X, y), small_problem(0, n_estimators=3, eval_metric="rmse")[0].fit(X, y))
    assert seen == list(enumerate(model.evals_result_["training"]["rmse"]))


@pytest.mark.parametrize(
    "run",
    [
        lambda model, X, y: model.fit(X, y),
        lambda model, X, y: model.fit(X, y, eval_set=[(X, y)]),
        lambda model, X, y: gpuboost.cv(model, X, y, 2),
        lambda model, X, y: gpuboost.grid_search(model, {"gamma": [0, 1]}, X, y, 2),
    ],
    ids=["held out", "eval_set", "cv", "grid_search"],
)
def test_an_interrupt_frees_the_device(gpu, run):
    def interrupt(finished):
        assert gpu.allocated_bytes > 0
        raise KeyboardInterrupt

    model, X, y = small_problem(0, device="cuda", callbacks=[interrupt], **OVERFITS)
    with pytest.raises(KeyboardInterrupt) as caught:  # a notebook keeps the traceback too
        run(model, X, y)
    assert caught.tb is not None and gpu.allocated_bytes == 0
    assert not hasattr(model, "n_estimators_")
