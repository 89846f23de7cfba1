"""What must hold for every objective and every metric. A new one is tested here as soon as it is registered."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr
from sklearn import metrics

import gpuboost
from gpuboost.formulas.boosting import losses
from gpuboost.objectives.base import CUSTOM, OBJECTIVES, RANKING, REGRESSION, SURVIVAL, JointObjective, ObjectiveChoice
from gpuboost.objectives.metrics import METRICS
from tests.fitted import fit_keywords, further_outputs
from tests.models import assert_same_bits, assert_same_model, signal_table
from tests.objectives.joint import find_derivatives, find_loss, label_rows

KINDS = [kind for kind in OBJECTIVES.values() if kind.name != CUSTOM]
each_objective = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def make_problem(kind, n_rows, **parameters):
    X, signal = signal_table(n_rows, 3)
    if kind.task == REGRESSION:
        y = 1 / (1 + np.exp(-2 * signal)) if kind.name == "cross_entropy" else np.exp(signal / 2)
        return gpuboost.GradientBoostingRegressor(objective=kind.name, **parameters), X, y
    if kind.task == RANKING:
        return gpuboost.GradientBoostingRanker(objective=kind.name, **parameters), X, np.digitize(signal, [0.5, 1, 2])
    if kind.task == SURVIVAL:
        y = pd.DataFrame({"event": np.arange(n_rows) % 3 > 0, "time": np.exp(-signal / 2).round(1) + 0.1})
        return gpuboost.GradientBoostingSurvival(objective=kind.name, **parameters), X, y
    y = np.digitize(signal, [0] if kind.name == "logistic" else [-0.5, 0.5])
    return gpuboost.GradientBoostingClassifier(objective=kind.name, **parameters), X, y


def fit(model, X, y, *weights):
    return model.fit(X, y, *weights, **fit_keywords(model, len(X)))


def start(kind, y):
    """Off the middle, where a loss that mixed up its two sides would show."""
    option = {"quantile_alpha": 0.8, "expectile_alpha": 0.8}.get(kind.option)
    return kind.start(ObjectiveChoice(kind, option, None, None, None), label_rows(kind.task, y))


def predict(model, X):
    further = further_outputs(model, X)
    return getattr(model, "predict_proba", model.predict)(X) if further is None else np.c_[model.predict(X), further]


OF_ONE_ROW = [kind for kind in KINDS if not issubclass(kind, JointObjective) and kind.name != "normal"]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.task == SURVIVAL], ids=lambda kind: kind.name)
def test_joint_gradients_are_finite_differences_of_the_loss(kind):
    """Ranking has no loss, only derivatives. Those and the normal objective's are tested with their formulas."""
    _, _, y = make_problem(kind, 30)
    objective, labels = start(kind, y), label_rows(kind.task, y, 1 + np.arange(30) % 3 / 4)
    scores, step = np.linspace(-1, 1, 30), 1e-5
    factor = objective.scale**2 if kind.name == "aft" else 1
    for row, gradient in enumerate(find_derivatives(objective, labels, scores)[:, 0]):
        before, after = (
            find_loss(objective, labels, scores + shift * (np.arange(30) == row)) for shift in (-step, step)
        )
        assert gradient == pytest.approx(factor * (after - before) / (2 * step), rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("kind", OF_ONE_ROW, ids=lambda kind: kind.name)
def test_derivatives_are_finite_differences_of_the_loss(kind):
    _, _, y = make_problem(kind, 20)
    objective = start(kind, y % 2 if kind.task.has_classes else y)
    if objective.code == losses.SOFTMAX:  # its derivatives in all scores are tested with its formula
        assert objective.link == "softmax"
        return
    step = 1e-4
    for score, target in zip(np.linspace(-2, 3, 20), y % 2 if kind.task.has_classes else y, strict=True):
        before, here, after = (
            losses.score_loss(objective.code, score + shift, target, objective.parameter_array[0])
            for shift in (-step, 0, step)
        )
        assert here.gradient == pytest.approx((after.value - before.value) / (2 * step), rel=1e-5)
        curvature = (after.value - 2 * here.value + before.value) / step**2
        assert here.hessian == pytest.approx(1 if kind.has_unit_hessian else curvature, rel=1e-4)
        assert kind.refits_leaves or here.hessian == pytest.approx(curvature, rel=1e-4)
        assert not kind.has_bounded_gradient or abs(here.gradient) <= 1


@pytest.mark.parametrize("kind", [kind for kind in OF_ONE_ROW if not kind.task.has_classes], ids=lambda kind: kind.name)
def test_the_base_score_is_the_best_constant(kind):
    _, _, y = make_problem(kind, 201)
    objective = start(kind, y)

    def total_loss(shift):
        score, parameter = objective.base_scores[0] + shift, objective.parameters[0] if kind.has_parameters else 0
        return sum(losses.score_loss(kind.code, score, target, parameter).value for target in y)

    assert total_loss(-1e-5) > total_loss(0) < total_loss(1e-5)


@each_objective
def test_a_default_fit_learns(kind):
    model, X, y = make_problem(kind, 1200)
    fit(model, X[:800], y[:800])
    [held_out] = model.search_result_.values()
    if kind.task == RANKING:
        assert 1 - max(held_out) < 0.7 * (1 - held_out[0])
    elif kind.metric_name.endswith("nloglik"):  # a log likelihood has no natural zero
        assert min(held_out) < held_out[0] - 0.3
    else:
        least = np.mean(entr(y) + entr(1 - y)) if kind.name == "cross_entropy" else 0
        assert min(held_out) - least < 0.7 * (held_out[0] - least)
    assert model.n_estimators_ > 20 and model.score(X[800:], y[800:], **fit_keywords(model, 400)) > 0.7


@each_objective
def test_it_is_saved_and_loaded_under_any_of_its_names(kind, tmp_path):
    model, X, y = make_problem(kind, 100, n_estimators=3)
    expected = predict(fit(model, X, y), X)
    for name in (kind.name, *kind.synonyms):
        fit(model.set_params(objective=name), X, y).save(tmp_path / "model")
        for opened in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert_same_bits(predict(opened, X), expected)
            assert fit(opened.set_params(warm_start=True, n_estimators=4), X, y).n_estimators_ == 4


@each_objective
def test_a_gpu_gives_the_same_model_and_metrics(gpu, kind):
    _, _, y = make_problem(kind, 300)
    objective = start(kind, y)
    names = [name for name, metric in METRICS.items() if metric.suits(objective) and name != kind.metric_name]
    names += {RANKING: ["ndcg@3", "map@3", "mrr"], SURVIVAL: ["concordance"]}.get(kind.task, [])
    fits = []
    for device in ("cuda", "cpu"):
        model, X, y = make_problem(kind, 300, n_estimators=3, max_depth=2, device=device)
        fits.append(fit(model.set_params(eval_metric=[*names, kind.metric_name]), X, y, np.arange(300) % 7 % 3))
    assert_same_model(*fits)
    assert_same_bits(*(predict(model, X) for model in fits))


@pytest.mark.parametrize("code", [losses.N_SCORE_LOSSES, 99, -9])
def test_an_unknown_code_ends_the_fit(device, monkeypatch, code):
    [kind] = (kind for kind in KINDS if (kind.task.name, kind.name) == ("regression", "squared_error"))
    monkeypatch.setattr(kind, "code", code)
    model, X, y = make_problem(kind, 100, n_estimators=2, device=device)
    for booster in ("gbtree", "gblinear"):
        with pytest.raises(ValueError, match="diverged in round 1"):
            model.set_params(booster=booster).fit(X, y)


REFERENCES = {
    "rmse": lambda *arguments, **options: np.sqrt(metrics.mean_squared_error(*arguments, **options)),
    "mae": metrics.mean_absolute_error,
    "mse": metrics.mean_squared_error,
    "r2": metrics.r2_score,
    "mape": metrics.mean_absolute_percentage_error,
    "rmsle": lambda *arguments, **options: np.sqrt(metrics.mean_squared_log_error(*arguments, **options)),
}


@pytest.mark.parametrize(
    "name", [name for name, metric in METRICS.items() if not metric.is_for_classes and name != "normal-nloglik"]
)
@pytest.mark.parametrize("objective", ["squared_error", "poisson", "squared_log_error"])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_each_regression_metric_is_scikit_learns(name, objective, n_outputs):
    X, signal = signal_table(300, 3)
    y = np.exp(np.column_stack([signal, 2 * signal[::-1], 4 - signal]) / 3)[:, :n_outputs].squeeze()
    weights = np.arange(300) % 4
    model = gpuboost.GradientBoostingRegressor(n_estimators=4, objective=objective, eval_metric=name).fit(X, y, weights)
    expected = [REFERENCES[name](y, stage, sample_weight=weights) for stage in model.staged_predict(X)]
    assert_allclose(model.evals_result_["training"][name], expected, rtol=1e-10, equal_nan=False)


def test_r2_is_maximised_and_a_constant_target_scores_as_in_scikit_learn():
    X, y = signal_table(300, 3)
    model = gpuboost.GradientBoostingRegressor(eval_metric="r2").fit(X, y, eval_set=[(X, y * 0 + 5), (X[:99], y[:99])])
    constant, history = (each["r2"] for each in model.evals_result_.values())
    assert model.best_score_ == max(history) > 0.8 and set(constant) == {0}
    assert model.set_params(n_estimators=1).fit(X, y * 0 + 5).evals_result_["training"]["r2"] == [1]


def test_rmsle_counts_a_negative_prediction_as_zero_and_refuses_a_negative_target():
    X, y = signal_table(50, 2)
    model = gpuboost.GradientBoostingRegressor(n_estimators=1, learning_rate=1e-9, base_score=-5, eval_metric="rmsle")
    expected = metrics.root_mean_squared_log_error(abs(y), np.zeros(50))
    assert model.fit(X, abs(y)).evals_result_["training"]["rmsle"] == pytest.approx([expected], rel=1e-12)
    with pytest.raises(ValueError, match="'rmsle', y must be zero or more"):
        model.fit(X, y)


@pytest.mark.parametrize("alpha", [0.03, 0.5, 0.9])
def test_expectiles_are_scipys(alpha):
    from scipy.stats import expectile

    rng = np.random.default_rng(0)
    side, weights = np.arange(400) % 2, rng.integers(1, 4, 400)
    y = rng.exponential(1 + 4 * side)
    model = gpuboost.GradientBoostingRegressor(objective="expectile", expectile_alpha=alpha, reg_lambda=0, subsample=1)
    model.set_params(n_estimators=40, learning_rate=0.5, eval_metric="expectile").fit(side[:, None], y, weights)
    expected = [expectile(y[side == each], alpha, weights=weights[side == each]) for each in (0, 1)]
    assert_allclose(model.predict([[0], [1]]), expected, rtol=1e-6)
    residuals = y - model.predict(side[:, None])
    loss = np.average(np.where(residuals > 0, alpha, 1 - alpha) * residuals**2, weights=weights)
    assert model.evals_result_["training"]["expectile"][-1] == pytest.approx(loss, rel=1e-10)
