import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone

import gpuboost
from gpuboost import Dataset
from gpuboost.backends import tuning
from tests.models import assert_same_bits, assert_same_model, signal_table, small_problem
from tests.tables import mixed_problem, random_margins

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7}


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(("n_classes", "objective"), [(0, None), (0, "tweedie"), (2, None), (3, None)])
def test_fifty_and_fifty_rounds_equal_a_hundred(n_classes, objective, is_plain):
    model, X, y = mixed_problem(n_classes, n_estimators=100, objective=objective, **({} if is_plain else SAMPLING))
    margins = random_margins(n_classes, len(y))
    given = {"sample_weight": np.arange(len(y)) % 4, "base_margin": margins}
    given = {} if is_plain else {**given, "eval_set": [(X, y)], "base_margin_eval_set": [margins]}
    with tuning.override(min_coarse_rows=10**6 if is_plain else 0):
        half = clone(model).set_params(n_estimators=50, warm_start=True).fit(X, y, **given)
        continued = pickle.loads(pickle.dumps(half)).set_params(n_estimators=100).fit(X, y, **given)
        assert_same_model(continued, model.fit(X, y, **given))


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_fit_continues_on_the_other_device(gpu, n_classes, first, second):
    model, X, y = mixed_problem(n_classes, device="cpu", eval_metric="error" if n_classes else "mae", **SAMPLING)
    margins = random_margins(n_classes, len(y))
    half = clone(model).set_params(n_estimators=2, warm_start=True, device=first).fit(X, y, base_margin=margins)
    half.set_params(n_estimators=4, device=second).fit(X, y, base_margin=margins)
    assert_same_model(half, model.fit(X, y, base_margin=margins))
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize("n_first", [2, 60])
def test_early_stopping_continues_as_one_fit(n_first):
    model, X, y = mixed_problem(0, n_estimators=60, early_stopping_rounds=5)
    continued = clone(model).set_params(n_estimators=n_first, warm_start=True).fit(X, y)
    assert_same_model(continued.set_params(n_estimators=60).fit(X, y), model.fit(X, y))
    assert (continued.best_iteration_, continued.best_score_) == (model.best_iteration_, model.best_score_)


def test_rounds_that_were_not_measured_keep_their_places():
    model, X, y = small_problem(0, warm_start=True)
    model.fit(X, y).set_params(n_estimators=5).fit(X, y, eval_set=[(X, y)])
    assert np.isnan(model.evals_result_["validation_0"]["rmse"]).tolist() == [True] * 3 + [False] * 2


def test_new_rows_keep_the_earlier_trees():
    model, X, y = mixed_problem(0, warm_start=True)
    before = model.fit(X[:160], y[:160]).predict(X)
    model.set_params(n_estimators=8, eval_metric="mae").fit(X[160:], y[160:])
    assert_same_bits(list(model.staged_predict(X))[3], before)
    assert_allclose(model.evals_result_["training"]["mae"][-1], np.abs(model.predict(X[160:]) - y[160:]).mean())


def test_a_dataset_must_have_the_first_fits_bins():
    model, X, y = small_problem(0, warm_start=True)
    model.fit(X, y).set_params(n_estimators=5)
    with pytest.raises(ValueError, match="needs the bins of the first fit"):
        model.fit(Dataset(X + 1), y)
    assert_same_model(model.fit(Dataset(X), y), clone(model).fit(X, y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_estimators": 2}, r"a lower n_estimators.* \(4\)"),
        ({"max_bin": 9}, r"Keep the first fit's max_bin \(32\)"),
        ({"objective": "poisson"}, "cannot change objective"),
        ({"categorical_features": ["count"]}, "binned as numbers"),
    ],
)
def test_a_contradiction_leaves_the_model(change, message):
    model, X, y = mixed_problem(0, warm_start=True)
    before = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).fit(X, y)
    assert_same_bits(model.predict(X), before)


WARM_KINDS = [gpuboost.GradientBoostingRegressor, gpuboost.RandomForestRegressor]


@pytest.mark.parametrize("kind", WARM_KINDS)
def test_a_warm_start_that_adds_no_tree_warns(kind):
    model = kind(n_estimators=3, warm_start=True).fit(*signal_table(100, 2))
    with pytest.warns(UserWarning, match="adds no tree.*Raise n_estimators"):
        model.fit(*signal_table(100, 2, seed=1))


@pytest.mark.parametrize("categorical_features", [None, ["late"]])
def test_gaps_in_a_column_that_was_empty_at_first_count_whatever_dtypes_the_frame_has(categorical_features):
    pandas = pytest.importorskip("pandas")
    model, X, y = small_problem(0, warm_start=True, categorical_features=categorical_features)
    frame = pandas.DataFrame({"full": X[:, 0], "late": np.nan})
    model.fit(frame, y)
    frame["late"] = np.where(np.arange(len(y)) % 2, 1.0, np.nan)
    model.set_params(n_estimators=6).fit(frame, y + 50 * frame["late"].isna())
    assert (model.predict(frame) != model.predict(frame.assign(late=np.nan))).any()
    assert_same_bits(model.predict(frame.astype({"full": "Float64"})), model.predict(frame))
