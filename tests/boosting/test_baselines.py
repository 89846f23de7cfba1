"""A Cox model's curves rest on the rows of all its fits."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost
from tests.models import assert_same_bits

AVERAGE_ROW = np.zeros((1, 1))
TIMES = np.array([0.2, 1, 2, 4])


def make_lives(n_rows, seed, hazard=1.0, end=np.inf, entry=None):
    rng = np.random.default_rng(seed)
    X, times = rng.normal(size=(n_rows, 1)), rng.exponential(1 / hazard, n_rows) + (entry or 0)
    y = {"event": times < end, "time": np.minimum(times, end)}
    return X, y if entry is None else y | {"entry": np.full(n_rows, entry)}


def learn(lives, model=None):
    """Add one round, which is too small to matter."""
    first = gpuboost.GradientBoostingSurvival(learning_rate=0.01, n_estimators=1, warm_start=True, n_jobs=1)
    model = first if model is None else copy.copy(model).set_params(n_estimators=model.n_estimators + 1)
    return model.fit(*lives)


def find_curve(model, times=TIMES):
    return model.predict_survival(AVERAGE_ROW, times)[0]


@pytest.fixture(scope="module")
def model():
    return learn(make_lives(4000, 0))


@pytest.mark.parametrize(("n_rows", "end"), [(20, np.inf), (300, 0.25), (6000, 0.25)])
def test_a_batch_from_the_same_population_hardly_moves_the_curves(model, n_rows, end):
    for seed in (1, 2, 3):
        continued = learn(make_lives(n_rows, seed, end=end), model)
        assert_allclose(find_curve(continued), find_curve(model), atol=0.02)
        assert continued.predict_time(AVERAGE_ROW) == pytest.approx(np.log(2), rel=0.1)


def test_a_higher_hazard_moves_the_curves_also_beyond_the_times_of_the_batch(model):
    continued = learn(make_lives(600, 1, hazard=3, end=0.25), model)
    assert_allclose(find_curve(continued), np.exp(-3 * TIMES), atol=0.04)


def test_a_batch_gives_the_hazard_of_times_at_which_no_earlier_row_was_at_risk():
    early, late = make_lives(4000, 0, end=0.25), make_lives(4000, 0, entry=1.0)
    for first in (early, late):
        assert_allclose(find_curve(learn(make_lives(1000, 1), learn(first))), np.exp(-TIMES), atol=0.04)


def test_many_small_batches_add_up():
    model = None
    for seed in range(40):
        model = learn(make_lives(20, seed), model)
    assert_allclose(find_curve(model), np.exp(-TIMES), atol=0.04)


def test_tied_times_count_by_their_rows():
    (X, y), (X_new, y_new) = make_lives(4000, 0), make_lives(20, 1)
    first = learn((X, y | {"time": np.ceil(y["time"])}))
    assert_allclose(
        find_curve(learn((X_new, y_new | {"time": np.ceil(y_new["time"])}), first)), find_curve(first), atol=0.01
    )


@pytest.mark.parametrize("entry", [None, 0.1])
def test_the_same_rows_give_the_bits_of_one_longer_fit(entry):
    lives = make_lives(300, 0, end=2, entry=entry)
    continued = learn(lives, learn(lives, learn(lives)))
    whole = copy.copy(continued).set_params(warm_start=False).fit(*lives)
    assert_same_bits(find_curve(continued), find_curve(whole))


def test_a_file_remembers_the_rows_at_risk_and_a_model_without_them_keeps_its_curves(model, tmp_path):
    model.save(tmp_path / "model")
    batch = make_lives(300, 1, end=0.25)
    assert_same_bits(find_curve(learn(batch, gpuboost.load(tmp_path / "model"))), find_curve(learn(batch, model)))
    without = copy.copy(model)._adopt(model._fitted._replace(seen=None))
    assert_allclose(find_curve(learn(batch, without)), np.exp(-TIMES), atol=0.03)
