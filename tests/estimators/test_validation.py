"""`cv` and `grid_search`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, StratifiedKFold, TimeSeriesSplit

from gpuboost import Dataset, cv, grid_search
from gpuboost.data.binning import binned_table
from tests.models import assert_same_bits, assert_same_model, small_problem
from tests.tables import mixed_problem, random_margins


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_cv_equals_separate_fits(n_classes):
    model, X, y = mixed_problem(n_classes, subsample=0.8, class_weight="balanced" if n_classes else None)
    weights, margins = np.arange(len(y)) % 4 * 4.0, random_margins(n_classes, len(y))
    binned, folds = Dataset(X, max_bin=32, categorical_features=["agent"]), list(KFold(3).split(X))
    result = cv(model, binned, y, folds, sample_weight=weights, base_margin=margins)
    name, loss = ("logloss", log_loss) if n_classes else ("rmse", root_mean_squared_error)
    losses = {"train": [], "test": []}
    for (train, test), fold_model in zip(folds, result.estimators, strict=True):
        model.set_params(n_estimators=result.best_iteration + 1)
        model.fit(binned, y, weights * np.isin(np.arange(len(y)), train), base_margin=margins)
        assert_same_model(fold_model, model)
        predictions = (model.predict_proba if n_classes else model.predict)(X, base_margin=margins)
        assert_same_bits(result.oof_predictions[test[weights[test] > 0]], predictions[test[weights[test] > 0]])
        balance = 1 / pd.Series(weights * np.isin(np.arange(len(y)), train)).groupby(np.asarray(y)).transform("sum")
        balance = balance.to_numpy() if n_classes else 1
        for side, rows in (("train", train), ("test", test)):
            losses[side].append(loss(y[rows], predictions[rows], sample_weight=(weights * balance)[rows]))
    expected = {"iteration": result.best_iteration}
    for side, values in losses.items():
        expected |= {f"{side}_{name}_mean": np.mean(values), f"{side}_{name}_std": np.std(values)}
    assert pd.DataFrame(result.history).iloc[result.best_iteration].to_dict() == pytest.approx(expected)
    assert np.isnan(result.oof_predictions[weights == 0]).all()


def test_folds_stop_together_on_their_mean():
    model, X, y = mixed_problem(0, n_estimators=100, early_stopping_rounds=4)
    result = cv(model, X, y, 3)
    means = result.history["test_rmse_mean"]
    assert (result.best_iteration, result.best_score) == (means.argmin(), means.min())
    assert len(means) == result.best_iteration + 5 < 100
    assert [each.n_estimators_ for each in result.estimators] == [result.best_iteration + 1] * 3


@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_fold_learns_nothing_from_its_test_targets(n_classes):
    model, X, y = mixed_problem(n_classes, n_estimators=1, class_weight="balanced" if n_classes else None)
    other = np.where(np.arange(len(y)) < 80, 0 if n_classes else 1e6, y)
    honest, changed = (cv(model, X, target, KFold(3)) for target in (y, other))
    assert_same_model(changed.estimators[0], honest.estimators[0])
    assert (changed.oof_predictions[80:] != honest.oof_predictions[80:]).all()


@pytest.mark.parametrize(
    "splitter", [GroupKFold(3), TimeSeriesSplit(3), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), 3], ids=str
)
def test_a_row_gets_the_mean_of_the_folds_that_held_it_out(splitter):
    model, X, y = small_problem(2)
    groups = np.arange(len(y)) % 7 if isinstance(splitter, GroupKFold) else None
    result = cv(model, X, np.array(["no", "yes"])[y], splitter, groups=groups)
    splitter = StratifiedKFold(3, shuffle=True, random_state=0) if splitter == 3 else splitter
    by_fold = [
        pd.DataFrame(each.predict_proba(X[test]), test)
        for each, (_, test) in zip(result.estimators, splitter.split(X, y, groups), strict=True)
    ]
    assert_allclose(result.oof_predictions, pd.concat(by_fold).groupby(level=0).mean().reindex(range(len(y))))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_both_devices_give_equal_bits(gpu, n_classes):
    model, X, y = small_problem(n_classes, n_estimators=2, subsample=0.8)
    on_gpu, on_cpu = cv(model, gpu.to_device(X), gpu.to_device(y), 2), cv(model, X, y, 2)
    assert [result.estimators[0].device_ for result in (on_gpu, on_cpu)] == ["cuda:0", "cpu"]
    assert_same_bits(on_gpu.oof_predictions, on_cpu.oof_predictions)
    assert_same_bits([*on_gpu.history.values()], [*on_cpu.history.values()])
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize(("n_classes", "metric", "choose"), [(0, "rmse", min), (2, "auc", max)])
def test_a_search_equals_a_loop_and_bins_once(device, monkeypatch, n_classes, metric, choose):
    model, X, y = mixed_problem(n_classes, n_estimators=3, eval_metric=metric, device="cpu")
    candidates = [{"early_stopping_rounds": 2, "max_depth": depth} for depth in (1, 3)]
    results = [cv(clone(model).set_params(**each), X, y, 2) for each in candidates]
    best, parameters = choose(zip(results, candidates, strict=True), key=lambda pair: pair[0].best_score)
    expected = clone(model).set_params(n_estimators=best.best_iteration + 1, max_depth=parameters["max_depth"])
    expected.fit(X, y)

    calls, bin_matrix = [], binned_table.bin_matrix
    monkeypatch.setattr(binned_table, "bin_matrix", lambda *arguments: calls.append(1) or bin_matrix(*arguments))
    search = grid_search(model.set_params(device=device), {"early_stopping_rounds": [2], "max_depth": [1, 3]}, X, y, 2)
    assert len(calls) == 1
    assert pd.DataFrame(search.results)[f"test_{metric}_mean"].tolist() == [each.best_score for each in results]
    assert search.best_params == {**parameters, "n_estimators": best.best_iteration + 1}
    assert search.best_score == best.best_score
    assert_same_model(search.best_estimator, expected)


class Recorder:
    def __init__(self):
        self.scores = []

    def __call__(self, finished):
        self.scores.append(finished.evals_result["test"]["rmse"][-1])


def test_a_callback_sees_every_candidate_but_not_the_refit():
    recorder = Recorder()
    model, X, y = small_problem(0, callbacks=[recorder])
    search = grid_search(model, {"max_depth": [1, 2]}, X, y, 2)
    assert len(recorder.scores) == 6 and min(recorder.scores) == search.best_score


def test_the_grid_may_give_the_objective_that_the_metric_needs():
    model, X, y = mixed_problem(0, eval_metric="poisson-deviance")
    assert "test_poisson-deviance_mean" in grid_search(model, {"objective": ["poisson"]}, X, y, 2).results


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": None}, "cv must be a number of folds"),
        ({"cv": "five"}, "cv must be a number of folds"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [999])]}, "fold 0 must be a .* pair of rows"),
        ({"cv": [([0, 1], np.arange(0))]}, "none to test"),
        ({"groups": np.arange(240) % 4}, "cv=5 needs as many groups"),
        ({"cv": GroupKFold(2)}, "groups"),
        ({"grid": []}, "grid is empty"),
        ({"grid": {"max_bin": [8]}}, "max_bin cannot be used in the grid"),
        ({"grid": {"depth": [1]}}, "Invalid parameter 'depth'"),
        ({"grid": {"gamma": [0, -1]}}, "gamma must be"),
        ({"grid": {"objective": [None, "poison"]}}, "objective must be"),
        ({"grid": {"objective": [None, "poisson"]}}, "Set an eval_metric"),
        ({"grid": {"monotone_constraints": [None, {"town": 1}]}}, "categorical"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_search_is_named_before_any_round(arguments, message):
    model, X, y = mixed_problem(0, callbacks=[lambda finished: pytest.fail("A round was trained.")])
    with pytest.raises(ValueError, match=message):
        grid_search(model, X=X, y=y, **{"grid": {"gamma": [0]}, **arguments})


def test_other_estimators_and_warm_start_are_refused():
    model, X, y = small_problem(0, warm_start=True)
    with pytest.raises(ValueError, match="warm_start cannot be used in cv"):
        cv(model, X, y)
    with pytest.raises(TypeError, match="estimator must be"):
        cv(KFold(), X, y)


def test_a_custom_metric_is_given_folds_of_one_class_where_auc_is_refused():
    model, X, y = small_problem(2, n_estimators=3, eval_metric="accuracy")
    folds = [(np.delete(np.arange(len(y)), row), np.array([row])) for row in range(3)]
    result = cv(model, X, y, folds)
    assert_allclose(result.best_score, np.mean(result.oof_predictions[:3].argmax(axis=1) == y[:3]))
    with pytest.raises(ValueError, match="needs two classes in each fold"):
        cv(model.set_params(eval_metric="auc"), X, y, folds)
