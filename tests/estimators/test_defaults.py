import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, root_mean_squared_error

import gpuboost
from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from tests.models import assert_same_model, signal_table

X, y = signal_table(1200, 8)


@pytest.mark.parametrize("n_rows", [300, 25_000])
@pytest.mark.parametrize("kind", [GradientBoostingRegressor, GradientBoostingClassifier])
def test_the_choice_is_shown_and_then_fitted_to_all_rows(kind, n_rows):
    X, y = signal_table(n_rows, 8)
    y, seen = y if kind is GradientBoostingRegressor else y > 0, []
    model = kind(callbacks=[lambda finished: seen.append(finished.iteration)]).fit(X, y)
    assert seen == list(range(model.n_estimators_))
    assert model.get_params()["n_estimators"] == "auto"
    assert_same_model(kind(**model.chosen_params_).fit(X, y), model)


@pytest.mark.large
def test_both_devices_choose_alike(gpu):
    noise = np.random.default_rng(0).normal(size=40)
    models = [GradientBoostingRegressor(max_depth=1, device=name).fit(X[:40, :2], noise) for name in ("cuda", "cpu")]
    assert models[0].search_result_ == models[1].search_result_
    assert_same_model(*models)


def test_pure_noise_gets_few_rounds_and_signal_many():
    noise = np.random.default_rng(1).normal(size=1200)
    model = GradientBoostingRegressor().fit(X[:600], noise[:600])
    assert root_mean_squared_error(noise[600:], model.predict(X[600:])) < 1.02 * noise[600:].std()
    assert 5 * model.n_estimators_ < GradientBoostingRegressor().fit(X[:600], y[:600]).n_estimators_


def test_an_eval_set_or_folds_choose_the_rounds():
    model = GradientBoostingRegressor().fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])])
    assert model.n_estimators_ == 1 + np.argmin(model.evals_result_["validation_0"]["rmse"])
    assert not hasattr(model, "search_result_")
    result = gpuboost.cv(GradientBoostingRegressor(), X, y, cv=3)
    assert len(result.history["iteration"]) == result.best_iteration + 51
    search = gpuboost.grid_search(GradientBoostingRegressor(), {"max_depth": [1, 3]}, X, y, cv=3)
    assert search.best_estimator.learning_rate_ == result.estimators[0].learning_rate_


def test_explicit_values_are_obeyed():
    model = GradientBoostingRegressor(n_estimators=7, learning_rate=0.77).fit(X, y)
    assert (model.n_estimators_, model.learning_rate_) == (7, 0.77)
    assert GradientBoostingRegressor(learning_rate=0.4).fit(X, y).learning_rate_ == 0.4


def test_a_warm_start_keeps_its_rate():
    model = GradientBoostingRegressor(n_estimators=50, warm_start=True).fit(X, y)
    rate = model.learning_rate_
    model.set_params(n_estimators=100).fit(X, y)
    assert_same_model(model, clone(model).set_params(learning_rate=rate).fit(X, y))


@pytest.mark.parametrize("n_rows", [1, 2, 3, 7])
def test_tiny_tables_fit(n_rows):
    assert GradientBoostingRegressor().fit(X[:n_rows], np.full(n_rows, 3.0)).predict(X[:1]).tolist() == [3]
    for labels in (np.arange(n_rows), np.zeros(n_rows)):
        assert GradientBoostingClassifier().fit(X[:n_rows], labels).predict_proba(X[:1]).shape == (1, len(set(labels)))


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e20, 0), (1, 1e9)])
@pytest.mark.parametrize("kind", [GradientBoostingRegressor, gpuboost.RandomForestRegressor])
def test_the_targets_scale_does_not_matter(kind, scale, offset):
    plain = abs(kind().fit(X[:600], y[:600]).predict(X[600:]) - y[600:])
    moved = abs((kind().fit(X[:600], y[:600] * scale + offset).predict(X[600:]) - offset) / scale - y[600:])
    assert np.median(moved) < 1.05 * np.median(plain)
    assert np.mean(moved**2) < 1.05 * np.mean(plain**2)


def test_heavy_tails_cost_no_more_median_error_than_with_scikit_learn():
    from sklearn.ensemble import HistGradientBoostingRegressor

    X, signal = signal_table(8000, 5)
    y = signal + np.random.default_rng(0).standard_t(1.5, 8000)
    models = GradientBoostingRegressor(), HistGradientBoostingRegressor(random_state=0)
    ours, theirs = (np.median(abs(each.fit(X[:4000], y[:4000]).predict(X[4000:]) - signal[4000:])) for each in models)
    assert ours < theirs


@pytest.mark.parametrize("spread", [0, 1, 4])
def test_tiny_and_uneven_weights_still_learn(spread):
    weights = np.random.default_rng(0).lognormal(0, spread, 600) * 1e-30
    assert GradientBoostingRegressor().fit(X[:600], y[:600], weights).score(X[600:], y[600:]) > (
        0.7 if spread < 2 else 0.2
    )


@pytest.mark.parametrize("n_rare_classes", [1, 6])
def test_rare_classes_do_not_diverge_at_a_high_rate(n_rare_classes):
    X, y = signal_table(20_000, 5)
    labels = np.where(
        np.arange(20_000) % 2000 < n_rare_classes, 2 + np.arange(20_000) % 2000, (y > 0) * (n_rare_classes > 1)
    )
    model = GradientBoostingClassifier(n_estimators=150, learning_rate=0.3).fit(X, labels)
    losses = [log_loss(labels, stage) for stage in list(model.staged_predict_proba(X))[::10]]
    assert (np.diff(losses) < 0).all()
