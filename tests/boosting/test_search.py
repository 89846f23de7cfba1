"""The trials by which a default fit chooses its columns, depth and rate."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score, root_mean_squared_error

import gpuboost
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.boosting import defaults
from tests.emulator import emulated_gpu
from tests.models import assert_gpu_equals_cpu, assert_same_bits, shorten_searches

X = np.random.default_rng(0).uniform(size=(3000, 14)).round(1)
QUIET = np.exp(3 * (X[:, 0] - X[:, 1]))
NOISY = X.sum(axis=1) + 3 * np.random.default_rng(1).normal(size=len(X))


def test_a_quiet_target_gets_all_columns():
    model, sampled = (Regressor(colsample_bynode=each).fit(X[:2000], QUIET[:2000]) for each in ("auto", 0.3))
    errors = [root_mean_squared_error(QUIET[2000:], each.predict(X[2000:])) for each in (model, sampled)]
    assert errors[0] < 0.4 * errors[1]
    assert model.chosen_params_["colsample_bynode"] == 1 and "colsample_bynode" not in sampled.chosen_params_
    assert "colsample_bynode=1" in str(model.describe())


@pytest.mark.parametrize("parameters", [{}, {"early_stopping_rounds": 9}])
def test_rows_that_the_user_holds_out_choose_the_columns_too(parameters):
    rounds = []
    model = Regressor(callbacks=[rounds.append], **parameters)
    model.fit(X[:2000], QUIET[:2000], eval_set=None if parameters else [(X[2000:], QUIET[2000:])])
    assert model.chosen_params_["colsample_bynode"] == 1
    assert [each.iteration for each in rounds] == list(range(len(rounds)))


def test_given_rounds_learn_an_interaction_among_columns_of_noise():
    table = np.random.default_rng(0).normal(size=(3000, 20))
    y = table[:, 0] * table[:, 1]
    assert Regressor(n_estimators=100).fit(table[:2000], y[:2000]).score(table[2000:], y[2000:]) > 0.9


def test_given_rounds_follow_a_trend_among_columns_of_noise():
    table = pd.DataFrame(X[:1000, :12]).add_prefix("noise").assign(day=pd.date_range("2020", periods=1000))
    model = Regressor(n_estimators=100).fit(table[:970], np.arange(970.0))
    assert model.predict(table[970:]).min() > 960


@pytest.mark.parametrize("n_estimators", ["auto", 100])
def test_cross_validation_learns_an_interaction_among_columns_of_noise(n_estimators):
    table = np.random.default_rng(0).normal(size=(2000, 20))
    y = table[:, 0] * table[:, 1]
    assert r2_score(y, gpuboost.cv(Regressor(n_estimators=n_estimators), table, y, cv=3).oof_predictions) > 0.85


@pytest.mark.parametrize(("y", "fraction"), [(QUIET, 1), (NOISY, 0.3)], ids=["quiet", "noisy"])
def test_a_grid_search_fits_the_column_sampling_that_it_measured(y, fraction):
    table = X[:1000], y[:1000]
    search = gpuboost.grid_search(Regressor(), {"max_depth": [5]}, *table, cv=3)
    assert search.best_params["colsample_bynode"] == search.best_estimator.colsample_bynode == fraction
    assert search.best_score == gpuboost.cv(Regressor(colsample_bynode=fraction), *table, cv=3).best_score
    assert search.best_score == gpuboost.cv(Regressor(), *table, cv=3).best_score


def test_a_noisy_target_gets_shallow_trees_unless_the_depth_is_given():
    table = pytest.importorskip("benchmarks.real_tables").load("attrition")
    chosen, given = Classifier().fit(*table), Classifier(max_depth=5).fit(*table)
    assert chosen.chosen_params_["max_depth"] == 3 and given._forest.trees["depth"].max() == 5
    assert min(chosen.search_result_["logloss"]) < min(given.search_result_["logloss"])
    assert Regressor(learning_rate=0.05).fit(X, NOISY).learning_rate_ == 0.05


@pytest.mark.parametrize("y", [QUIET, NOISY], ids=["quiet", "noisy"])
def test_the_chosen_parameters_give_the_same_model(y):
    model = Regressor().fit(X[:1000], y[:1000])
    again = clone(model).set_params(**model.chosen_params_).fit(X[:1000], y[:1000])
    assert_same_bits(again.predict(X), model.predict(X))


@pytest.mark.filterwarnings("error")
def test_a_search_that_is_cut_short_runs_again_faster():
    with mock.patch.object(defaults, "limit_rounds", return_value=100):
        model = Regressor().fit(X[:, :2], QUIET + np.random.default_rng(0).normal(size=len(X)) / 2)
    assert model.learning_rate_ == pytest.approx(0.12)


def test_a_search_ends_when_its_gains_are_next_to_none():
    def fading(y, predictions):
        """It always improves, and in 50 rounds by under 0.05% from about round 760 on."""
        calls.append(None)
        return 1 + 2 * np.exp(-len(calls) / 100)

    calls = []
    model = Regressor(eval_metric=fading, validation_split="last", max_depth=1).fit(X[:50, :1], NOISY[:50])
    assert 700 < len(model.search_result_["fading"]) < 850


def test_many_classes_get_a_higher_rate():
    rates = [Classifier(n_estimators=300, max_depth=1).fit(X[:99], np.arange(99) % n).learning_rate_ for n in (2, 5, 6)]
    assert rates == [0.04, 0.08, 0.16]


@pytest.mark.large
def test_a_gpu_makes_the_same_choice(gpu, monkeypatch):
    shorten_searches(monkeypatch, 4)
    model = assert_gpu_equals_cpu(Regressor(learning_rate=0.5, validation_split="last"), X[:300], QUIET[:300])
    assert model.chosen_params_["colsample_bynode"] == 1


@pytest.mark.filterwarnings("ignore:.*still improving")
def test_several_gpus_make_the_same_choice_in_a_grid_search(monkeypatch):
    def search(device):
        model = Regressor(learning_rate=0.5, device=device)
        return gpuboost.grid_search(model, {"max_depth": [2]}, X[:120, :8], QUIET[:120], cv=2)

    shorten_searches(monkeypatch, 3)
    with emulated_gpu(n_devices=2):
        found, expected = search(["cuda:0", "cuda:1"]), search("cpu")
    assert found.results == expected.results and found.best_params == expected.best_params
