"""Cox's model, accelerated failure time and the concordance, against statsmodels, scipy and slow twins."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from gpuboost import GradientBoostingSurvival
from gpuboost.boosting import training
from gpuboost.formulas.boosting.aft import aft_loss
from gpuboost.objectives.base import OBJECTIVES, SURVIVAL
from gpuboost.objectives.concordance import find_concordance
from gpuboost.objectives.cox import _order_rows
from tests.objectives.joint import find_derivatives, find_loss, label_rows

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
COX = OBJECTIVES[SURVIVAL, "cox"](np.zeros(1))


def tied_table(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))
    lives, stays = np.ceil(8 * rng.exponential(np.exp(X @ [-1, 0.5]))), np.ceil(rng.exponential(20, n_rows))
    return X, pd.DataFrame({"event": lives <= stays, "time": np.minimum(lives, stays)})


def assert_coxs_loss_is_that_of(reference, X, y):
    coefficients = np.array([0.3, 0.8])
    labels, scores = label_rows(SURVIVAL, y), X @ coefficients
    assert find_loss(COX, labels, scores) == pytest.approx(-reference.loglike(coefficients), rel=1e-12)
    gradients, hessians = find_derivatives(COX, labels, scores).T.astype(np.float64)
    assert_allclose(gradients @ X, -reference.score(coefficients), rtol=1e-6)
    assert np.linalg.eigvalsh((X.T * hessians) @ X + reference.hessian(coefficients)).min() > 0


@pytest.mark.parametrize("n_rows", [60, 5000])
def test_coxs_loss_and_gradients_are_statsmodels(n_rows):
    from statsmodels.duration.hazard_regression import PHReg

    X, y = tied_table(n_rows)
    assert_coxs_loss_is_that_of(PHReg(y["time"], X, y["event"], ties="efron"), X, y)


def test_a_linear_cox_model_has_statsmodels_coefficients_and_curves():
    from statsmodels.duration.hazard_regression import PHReg

    X, y = tied_table(400)
    for times in (y["time"], y["time"] + np.linspace(0, 0.5, 400)):
        y["time"] = times
        reference = PHReg(y["time"], X, y["event"], ties="efron").fit()
        model = GradientBoostingSurvival(booster="gblinear", n_estimators=300, reg_lambda=0).fit(X, y)
        assert_allclose(model.coef_, reference.params, rtol=1e-5)
    event_times, hazards_before, _ = reference.baseline_cumulative_hazard[0]
    expected = np.exp(-np.outer(np.exp(X @ reference.params), hazards_before[1:]))
    assert_allclose(model.predict_survival(X, event_times[:-1]), expected, atol=1e-5)


def late_table(n_rows):
    """Many entries are at the time of another row's event, and some at the time of the row's own censoring."""
    X, y = tied_table(n_rows)
    fractions = np.random.default_rng(1).random(n_rows)
    return X, y.assign(entry=np.floor(fractions * (y["time"] + ~y["event"])))


def fit_late_reference(X, y):
    """statsmodels counts a row as at risk at the time of its entry, so it is given later entries."""
    from statsmodels.duration.hazard_regression import PHReg

    kept = y["entry"] < y["time"]
    return PHReg(y["time"][kept], X[kept], y["event"][kept], entry=y["entry"][kept] + 0.5, ties="efron")


@pytest.mark.parametrize("n_rows", [60, 5000])
def test_coxs_loss_and_gradients_with_delayed_entry_are_statsmodels(n_rows):
    X, y = late_table(n_rows)
    assert_coxs_loss_is_that_of(fit_late_reference(X, y), X, y)


def test_coxs_weighted_gradients_with_delayed_entry_are_differences():
    X, y = late_table(60)
    labels, scores = label_rows(SURVIVAL, y, np.linspace(1, 1.9, 60)), X[:, 0].copy()
    rises = [
        find_loss(COX, labels, scores + step) - find_loss(COX, labels, scores - step) for step in 1e-5 * np.eye(60)
    ]
    assert_allclose(find_derivatives(COX, labels, scores)[:, 0], np.array(rises) / 2e-5, atol=1e-6)


def test_a_linear_cox_model_with_delayed_entry_has_statsmodels_coefficients():
    X, y = late_table(400)
    model = GradientBoostingSurvival(booster="gblinear", n_estimators=300, reg_lambda=0).fit(X, y)
    assert_allclose(model.coef_, fit_late_reference(X, y).fit().params, rtol=1e-5)


def test_the_baseline_counts_only_the_rows_that_have_entered():
    y = {"event": [1, 1, 1, 1, 0, 1], "time": [0, 1, 2, 2, 3, 3], "entry": [0, 0, 0, 1, 1.5, 2]}
    model = GradientBoostingSurvival(n_estimators=1, subsample=1).fit(np.zeros((6, 1)), y)
    hazards = np.cumsum([1 / 3, 1 / 2, 1 / 3 + 1 / 2, 1 / 2])
    assert_allclose(model.predict_survival([[0]], [0, 1, 2, 3])[0], np.exp(-hazards))
    labels = label_rows(SURVIVAL, pd.DataFrame(y))
    expected = [1 / 3, 5 / 6, 5 / 3, 5 / 6, 4 / 3, 1 / 2]
    assert_allclose(COX.list_responses(labels).values[0], np.subtract(y["event"], expected))


def test_waiting_rows_with_huge_scores_leave_coxs_numbers_finite():
    _, y = late_table(300)
    labels, scores = label_rows(SURVIVAL, y), np.where(y["entry"] > 5, 60.0, -60.0)
    pairs = find_derivatives(COX, labels, scores)
    assert np.isfinite(pairs).all() and (pairs[:, 1] > 0).all() and np.isfinite(find_loss(COX, labels, scores))
    assert np.isfinite(COX.calibrate(labels, scores[None])).all()


def test_ties_keep_the_order_of_their_rows_whatever_sort_numpy_uses():
    rng = np.random.default_rng(0)
    times, has_event = rng.choice([0, 5e-324, 1, 1 + 2**-52, 1e308], 5000), rng.random(5000) < 0.5
    assert (_order_rows(times, has_event) == np.lexsort((has_event, -times))).all()


def test_scores_far_apart_keep_coxs_gradients_exact():
    n_rows = 3000
    scores, y = np.linspace(60, -60, n_rows), pd.DataFrame({"event": True, "time": np.arange(n_rows)})
    expected = np.exp(scores) * np.cumsum(1 / np.cumsum(np.exp(scores)[::-1])[::-1])
    assert_allclose(find_derivatives(COX, label_rows(SURVIVAL, y), scores)[:, 1], expected, rtol=1e-6)


def test_without_covariates_the_curve_is_nelson_and_aalens_with_efrons_ties():
    y = {"event": [1, 1, 0, 1, 0], "time": [1, 1, 1, 2, 3]}
    model = GradientBoostingSurvival(n_estimators=1, subsample=1).fit(np.zeros((5, 1)), y)
    hazards = [0, 1 / 5 + 1 / 4, 1 / 5 + 1 / 4, 1 / 5 + 1 / 4 + 1 / 2, 1 / 5 + 1 / 4 + 1 / 2]
    assert_allclose(model.predict_survival([[0]], [0.9, 1, 1.9, 2, np.inf])[0], np.exp(-np.array(hazards)))
    assert model.predict_time([[0]]) == [2]


def scipys_loss(noise, lower, upper, centre, scale):
    with np.errstate(divide="ignore", over="ignore"):
        low, high = (np.log([lower, upper]) - centre) / scale
    if lower == upper:
        return np.log(scale * lower) - noise.logpdf(low)
    near, far = (noise.logsf(low), noise.logsf(high)) if low > 0 else (noise.logcdf(high), noise.logcdf(low))
    return -near - np.log1p(-np.exp(far - near))


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("bounds", [(2, 2), (2, np.inf), (0, 2), (1, 3), (2, 2.001), (2, 2 + 1e-6), (1e-9, 1e9)])
@pytest.mark.parametrize("entry_fraction", [0, 0.6])
def test_afts_loss_is_scipys_and_its_derivatives_are_differences(name, bounds, entry_fraction):
    entry = entry_fraction * bounds[0]
    with np.errstate(divide="ignore"):
        *logs, log_entry = np.log([*bounds, entry]).tolist()

    def loss(score, scale=0.7):
        return aft_loss(list(NOISES).index(name), *logs, log_entry, score, np.log(scale), scale)

    step = 1e-4
    for score in [-30, -6, -1.5, -0.2, 0.4, 3] + ([] if name == "extreme" else [12, 40]):
        before, here, after = (loss(score + shift * 0.7) for shift in (-step, 0, step))
        expected = scipys_loss(NOISES[name], *bounds, -score, 0.7) + NOISES[name].logsf((log_entry + score) / 0.7)
        assert here.value == pytest.approx(expected, rel=1e-8, abs=1e-12)
        close = {"rel": 1e-4, "abs": 1e-5}
        assert here.gradient == pytest.approx((after.value - before.value) / (2 * step), **close)
        assert here.hessian == pytest.approx((after.gradient - before.gradient) / (2 * step), **close)
        wider, narrower = (loss(score, 0.7 * np.exp(shift)).value for shift in (step, -step))
        assert here.scale_gradient == pytest.approx((wider - narrower) / (2 * step), **close)


@pytest.mark.parametrize("noise", range(3))
def test_a_wild_score_is_pulled_back(noise):
    for logs, signs in {
        (0.0, 0.0): (-1, 1),
        (0.0, np.inf): (0, 1),
        (-np.inf, 0.0): (-1, 0),
        (0.0, 1.0): (-1, 1),
    }.items():
        for score, sign in zip((-1e6, 1e6), signs, strict=True):
            loss = aft_loss(noise, *logs, -np.inf, score, 0.0, 1.0)
            assert np.isfinite(loss).all() and np.sign(round(loss.gradient, 6)) == sign


@pytest.mark.parametrize("noise", range(3))
def test_a_wild_score_is_not_pushed_on_by_a_delayed_entry(noise):
    for log_upper in (0.0, 1.0, np.inf):
        low, high = (aft_loss(noise, 0.0, log_upper, -0.5, score, 0.0, 1.0) for score in (-1e6, 1e6))
        assert np.isfinite([low, high]).all() and low.gradient < 1e-6 and high.gradient > -1e-6


def mixed_table(noise, n_rows, scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))
    lives, kinds = np.exp(2 + X @ [1, -0.5] + scale * noise.rvs(size=n_rows, random_state=rng)), np.arange(n_rows) % 3
    visits = rng.exponential(10, n_rows)
    lower = np.choose(kinds, [lives, np.floor(lives), np.where(lives > visits, visits, 0)])
    upper = np.choose(kinds, [lives, np.ceil(lives), np.where(lives > visits, np.inf, visits)])
    return X, pd.DataFrame({"lower": lower, "upper": upper})


@pytest.fixture
def scale_of_training_rows(monkeypatch):
    """Leave the scale as the training rows give it, so that it can be compared with their greatest likelihood."""
    monkeypatch.setattr(training, "calibrate", lambda request, booster, fitted, *tables: fitted)


@pytest.mark.usefixtures("scale_of_training_rows")
@pytest.mark.parametrize("name", NOISES)
def test_a_linear_aft_model_has_the_greatest_likelihood_under_every_censoring(name):
    X, y = mixed_table(NOISES[name], 90, 0.4)

    def total_loss(guess):
        centres = guess[0] + X @ guess[1:3]
        return sum(
            scipys_loss(NOISES[name], *bounds, at, guess[3]) for bounds, at in zip(y.values, centres, strict=True)
        )

    model = GradientBoostingSurvival(objective="aft", aft_distribution=name, booster="gblinear", reg_lambda=0)
    model.set_params(n_estimators=300).fit(X, y)
    found = np.array([-model.intercept_, *-model.coef_, model.scale_])
    assert_allclose(optimize.minimize(total_loss, found, tol=1e-4).x, found, atol=1e-4)
    expected = NOISES[name].sf((np.log([1, 9]) + model.predict(X)[:, None]) / model.scale_)
    assert_allclose(model.predict_survival(X, [1, 9]), expected, rtol=1e-9, atol=1e-300)
    assert_allclose(np.diag(model.predict_survival(X, model.predict_time(X))), 0.5)
    assert model.predict_survival(X[:1], [0, np.inf]).tolist() == [[1, 0]]


@pytest.mark.usefixtures("scale_of_training_rows")
@pytest.mark.parametrize("name", NOISES)
def test_afts_start_and_linear_model_have_the_greatest_likelihood_with_delayed_entry(name):
    X, y = mixed_table(NOISES[name], 90, 0.4)
    y["entry"] = np.where(y["lower"] > 0, y["lower"], y["upper"]) * np.linspace(0, 0.8, 90)
    lowers = np.maximum(y["lower"], y["entry"])

    def total_loss(guess, table):
        centres, scale = guess[0] + table @ guess[1:3], guess[3]
        rows = zip(lowers, y["upper"], centres, strict=True)
        with np.errstate(divide="ignore"):
            lasted = NOISES[name].logsf((np.log(y["entry"]) - centres) / scale)
        return sum(scipys_loss(NOISES[name], *row, scale) for row in rows) + lasted.sum()

    model = GradientBoostingSurvival(objective="aft", aft_distribution=name, booster="gblinear", reg_lambda=0)
    for table, n_rounds in ((X, 300), (0 * X, 1)):
        model.set_params(n_estimators=n_rounds).fit(table, y)
        found = np.array([-model.intercept_, *-model.coef_, model.scale_])
        assert_allclose(optimize.minimize(total_loss, found, (table,), tol=1e-4).x, found, atol=1e-4)


@pytest.mark.parametrize("scale", [0.3, 2])
def test_a_default_aft_model_finds_the_scale(scale):
    X, y = mixed_table(stats.norm, 6000, scale)
    assert GradientBoostingSurvival(objective="aft").fit(X, y).scale_ == pytest.approx(scale, rel=0.1)


@pytest.mark.usefixtures("scale_of_training_rows")
def test_afts_start_is_the_best_constant_and_scale():
    _, y = mixed_table(stats.norm, 300, 0.5)
    X = np.zeros((300, 1))
    model = GradientBoostingSurvival(objective="aft", n_estimators=1).fit(X, y)
    objective, labels = model._fitted.objective, label_rows(SURVIVAL, y)

    def total_loss(shift, factor):
        scaled = replace(objective, calibration=objective.calibration * factor)
        return find_loss(scaled, labels, np.full(300, objective.base_scores[0] + shift))

    assert all(total_loss(*each) > total_loss(0, 1) for each in [(1e-3, 1), (-1e-3, 1), (0, 1.001), (0, 0.999)])


@pytest.mark.parametrize("has_intervals", [False, True])
@pytest.mark.parametrize("has_entries", [False, True])
def test_the_concordance_counts_every_pair(has_intervals, has_entries):
    rng = np.random.default_rng(0)
    lower = rng.integers(0, 12, 200) * 1.0
    upper = lower + rng.choice([0, np.inf, 2 * has_intervals], 200)
    risks, weights = rng.integers(0, 9, 200) - lower, rng.uniform(1, 3, 200)
    is_before = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    entry = np.floor(lower * rng.random(200)) * has_entries
    pair_weights = is_before * ((entry < upper[:, None]) | (entry == 0)) * np.outer(weights, weights)
    expected = np.average(np.sign(risks[:, None] - risks) / 2 + 0.5, weights=pair_weights)
    labels = label_rows(SURVIVAL, pd.DataFrame({"lower": lower, "upper": upper, "entry": entry}), weights)
    assert find_concordance(labels, risks) == pytest.approx(expected, rel=1e-12)


def test_rows_that_were_never_at_risk_together_have_no_concordance():
    y = pd.DataFrame({"event": True, "time": np.arange(50) + 1, "entry": np.arange(50)})
    assert find_concordance(label_rows(SURVIVAL, y, np.linspace(1, 2, 50)), np.arange(50.0)) is None


def test_without_censoring_the_concordance_is_kendalls_tau():
    times, noise = np.random.default_rng(0).exponential(size=(2, 100_000))
    labels = label_rows(SURVIVAL, pd.DataFrame({"event": True, "time": times}))
    assert find_concordance(labels, noise - times) == pytest.approx(0.5 + stats.kendalltau(times, times - noise)[0] / 2)
