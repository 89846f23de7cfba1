"""On a real cluster, the model does not depend on how the rows are divided."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier

import gpuboost
from gpuboost.backends import tuning
from tests.compatibility.objects import lopsided
from tests.dask.clusters import for_dask, on_workers, scatter
from tests.fitted import make_table
from tests.models import (
    assert_same_bits,
    assert_same_model,
    random_case,
    random_speed_settings,
    signal_table,
    two_dates_table,
    unequal_bins_table,
)

on_dask = pytest.importorskip("gpuboost.dask")
dd = pytest.importorskip("dask.dataframe")
da = pytest.importorskip("dask.array")


def drop_a_stretch(frame):
    """It leaves a partition of one row, and an empty one."""
    return frame[(frame.index < 51) | (frame.index > 149)]


@pytest.mark.parametrize(
    ("seed", "device"), [*((seed, "cpu") for seed in range(36)), *((seed, "cuda") for seed in range(8))]
)
def test_random_fits_on_one_two_and_three_workers(client, seed, device):
    estimator, (X, y, weights), thresholds = random_case(seed)
    estimator.set_params(booster="gbtree", rate_drop=None, sample_type=None)
    X, rng = X.toarray() if issparse(X) else X, np.random.default_rng(seed)
    bounds, n_workers = np.sort(rng.integers(0, len(y) + 1, 4)), rng.choice([1, 2, 3, 3])
    with tuning.override(**thresholds):
        expected = estimator.fit(X, y, weights)
    with on_workers(client, device == "cuda", **thresholds, **random_speed_settings(seed)):
        data = [scatter(client, each, bounds, n_workers) for each in (X, y, weights)]
        actual = for_dask(estimator, device=device, n_jobs=1 + seed % 2).fit(*data)
    assert actual.device_.startswith(device)
    assert_same_model(actual, expected)


@pytest.mark.parametrize("max_bin", [256, 300])
def test_gpus_add_up_slots_that_a_tree_does_not_fill(client, max_bin):
    """A slot has room for the columns of most bins, and the rest of it is exchanged too."""
    X, y, n_bins = unequal_bins_table(330, 8, max_bin)
    estimator = gpuboost.GradientBoostingRegressor(
        n_estimators=4, max_depth=3, max_bin=max_bin, colsample_bytree=0.4, random_state=0
    )
    with on_workers(client, True, histogram_threads=128):
        actual = for_dask(estimator, device="cuda").fit(*(scatter(client, each, [100, 250], 3) for each in (X, y)))
    assert actual.device_ == "cuda:0"
    assert n_bins[actual._forest.nodes["feature"][actual._forest.nodes["feature"] >= 0]].min() < sorted(n_bins)[-3]
    assert_same_model(actual, estimator.fit(X, y))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_workers_draw_a_date_with_its_parts(client, device):
    """The trees then have different numbers of features."""
    X, y = two_dates_table(300)
    estimator = gpuboost.GradientBoostingRegressor(
        n_estimators=5, max_depth=3, colsample_bytree=0.6, colsample_bynode=0.7, random_state=0
    )
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    with on_workers(client, device == "cuda", histogram_threads=128):
        actual = for_dask(estimator, device=device).fit(frame[list(X)], frame["y"])
    assert actual.device_.startswith(device)
    assert_same_model(actual, estimator.fit(X, y))


@pytest.mark.parametrize("flush_cost_rows", [1024, 0])
def test_a_gpu_that_has_no_row_of_a_node_adds_nothing_to_it(client, flush_cost_rows):
    """The rows are sorted, so most nodes lie on one worker."""
    X = np.arange(90.0)[:, None]
    y = np.sin(X[:, 0] / 9)
    estimator = gpuboost.GradientBoostingRegressor(n_estimators=2, max_depth=3, subsample=1, random_state=0)
    with on_workers(client, True, histogram_threads=128, flush_cost_rows=flush_cost_rows):
        actual = for_dask(estimator, device="cuda").fit(*(scatter(client, each, [30, 60], 3) for each in (X, y)))
    assert actual.device_ == "cuda:0"
    assert_same_model(actual, estimator.fit(X, y))


def test_auto_starts_again_on_the_cpu_when_a_gpu_is_full(client):
    X, y = signal_table(90, 3)
    estimator = gpuboost.GradientBoostingRegressor(n_estimators=3, max_depth=2, random_state=0)
    with on_workers(client, True, gpu_bytes=100, min_gpu_fit_cells=1):
        data = [scatter(client, each, [30, 60], 3) for each in (X, y)]
        with pytest.warns(UserWarning, match="using the CPU.*of GPU memory"):
            actual = for_dask(estimator).fit(*data)
        with pytest.raises(MemoryError, match="of GPU memory"):
            for_dask(estimator, device="cuda").fit(*data)
    assert (actual.device, actual.device_) == ("auto", "cpu")
    assert_same_model(actual, estimator.fit(X, y))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_worker_whose_rows_all_weigh_nothing(client, device):
    X, y = signal_table(90, 3, missing=0.1)
    weights, estimator = (
        np.repeat([2.0, 0, 1], 30),
        gpuboost.GradientBoostingRegressor(n_estimators=3, max_depth=2, early_stopping_rounds=2),
    )
    with on_workers(client, device == "cuda"):
        actual = for_dask(estimator, device=device).fit(
            *(scatter(client, each, [30, 60], 3) for each in (X, y, weights))
        )
    assert_same_model(actual, estimator.fit(X, y, weights))


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 3, "max_depth": 1},
        {"early_stopping_rounds": 2, "n_estimators": 9},
        {"class_weight": "balanced", "n_estimators": 3},
    ],
    ids=str,
)
def test_frames_with_a_category_and_a_class_that_one_worker_sees(client, options):
    X, y = make_table()
    X.loc[280:, "town"] = "Derry"
    frame = X.assign(label=np.where(X.index > 290, "rare", np.where(y + X.index % 7 > 7, "high", "low")))
    lazy = dd.from_pandas(frame, npartitions=6).map_partitions(drop_a_stretch)
    frame = drop_a_stretch(frame)
    estimator = gpuboost.GradientBoostingClassifier(**options, validation_fraction=0.2)
    actual = for_dask(estimator).fit(lazy.drop(columns="label"), lazy["label"])
    expected = estimator.fit(frame.drop(columns="label"), frame["label"])
    assert_same_model(actual, expected)
    assert getattr(actual, "search_result_", None) == getattr(expected, "search_result_", None)
    assert_array_equal(actual.predict(lazy).compute(), expected.predict(frame))
    assert_same_bits(actual.predict_proba(lazy).compute(), expected.predict_proba(frame))


@pytest.mark.parametrize("has_classes", [False, True])
def test_eval_sets_margins_and_lazy_predictions(client, has_classes, tmp_path):
    X, y = signal_table(500, 4, missing=0.1)
    y, margins, weights = y > 0 if has_classes else np.exp(y), np.nan_to_num(X[:, 1]) / 9, 1 + np.arange(200) % 3
    kind = gpuboost.GradientBoostingClassifier if has_classes else gpuboost.GradientBoostingRegressor
    estimator = kind(
        learning_rate=0.7, max_depth=3, early_stopping_rounds=3, objective=None if has_classes else "poisson"
    )

    def fit(model, hold):
        watched = {"eval_set": [(hold(X[300:]), hold(y[300:]))], "sample_weight_eval_set": [hold(weights)]}
        return model.fit(
            hold(X[:300]),
            hold(y[:300]),
            base_margin=hold(margins[:300]),
            **watched,
            base_margin_eval_set=[hold(margins[300:])],
        )

    actual, expected = (
        fit(for_dask(estimator), lambda each: da.from_array(each, (70, 3)[: each.ndim])),
        fit(clone(estimator), np.asarray),
    )
    assert_same_model(actual, expected)
    assert (
        actual.best_iteration_ == expected.best_iteration_ < len(actual.evals_result_["validation_0"].popitem()[1]) - 1
    )
    lazy = actual.predict(da.from_array(X, (99, 2)), base_margin=da.from_array(margins, 50))
    assert isinstance(lazy, da.Array) and lazy.shape == (500,)
    assert_same_bits(lazy.compute(), expected.predict(X, base_margin=margins))
    assert actual.score(da.from_array(X), da.from_array(y)) == expected.score(X, y)
    actual.save(tmp_path / "model")
    for local in (actual.to_local(), gpuboost.load(tmp_path / "model")):
        assert type(local) is kind and is_classifier(local) == has_classes
        assert_same_bits(local.predict(X), expected.predict(X))


@pytest.mark.parametrize(
    "options",
    [
        {"booster": "dart"},
        {"booster": "gblinear"},
        {"eval_metric": ["accuracy"]},
        {"max_depth": None},
    ],
    ids=str,
)
def test_what_it_cannot_do_is_refused_by_name(client, options):
    X = da.random.default_rng(0).normal(size=(100_000, 20), chunks=(50_000, 20))
    with pytest.raises(ValueError, match=next(iter(options))):
        on_dask.GradientBoostingClassifier(n_estimators=1, **options).fit(X, X[:, 0] > 0)


def test_bad_data_on_one_worker_stops_all_and_the_cluster_goes_on(client):
    X, y = signal_table(90, 3)
    model, lazy = on_dask.GradientBoostingRegressor(n_estimators=2), scatter(client, X, [30, 60], 3)
    with pytest.raises(ValueError, match=r"In partition 2: .*y contains NaN"):
        model.fit(lazy, scatter(client, np.where(np.arange(90) == 70, np.nan, y), [30, 60], 3))
    with pytest.raises(TypeError, match="y must be a Dask"):
        model.fit(lazy, y)
    assert model.fit(lazy, scatter(client, y, [30, 60], 3)).n_estimators_ == 2
    with pytest.raises(TypeError, match="not supported on Dask"):
        model.apply(lazy)


@pytest.mark.parametrize("objective", ["normal", "gamma"])
def test_a_warm_start_on_some_old_rows_is_calibrated_and_balanced_alike(client, objective):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = np.exp(X.sum(axis=1) / 3) + 50 * (X[:, 0] > 1.8) + 1e6 * (np.arange(300) % 100 == 60)
    local = gpuboost.GradientBoostingRegressor(objective=objective, max_depth=1, warm_start=True)
    spread = for_dask(local)
    for n_rounds, rows in ((1, slice(200)), (2, slice(150, 300))):
        own, watched = (X[rows, :2], y[rows]), (X[100:220, :2], y[100:220])
        local.set_params(n_estimators=n_rounds).fit(*own, eval_set=[watched])
        own, watched = ((da.from_array(table, (64, 2)), da.from_array(values, 64)) for table, values in (own, watched))
        spread.set_params(n_estimators=n_rounds).fit(*own, eval_set=[watched])
    options = {"return_std": objective == "normal"}
    assert_same_bits(*(np.array(each.predict(X[:, :2], **options)) for each in (spread.to_local(), local)))


def test_given_rounds_are_calibrated_alike_beside_an_outlier(client):
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = np.append(X[:99].sum(axis=1), 1e6)
    estimator = gpuboost.GradientBoostingRegressor(objective="normal", n_estimators=2, max_depth=1)
    actual = for_dask(estimator).fit(da.from_array(X, (32, 2)), da.from_array(y, 32)).to_local()
    assert_same_bits(actual.predict(X, return_std=True)[1], estimator.fit(X, y).predict(X, return_std=True)[1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"validation_split": "last"},
        {"objective": "gamma"},
        {"objective": lopsided},
        {"monotone_constraints": {"grade": 1}, "early_stopping_rounds": 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_rounds_are_chosen_alike_among_copies_with_dates_as_text(client, options):
    X, y = make_table(100)
    grades = pd.Categorical.from_codes(X["count"], list("edcba"), ordered=True)
    frame = X.assign(when=X["when"].astype(str), grade=grades, y=1 + y + np.arange(100) % 7)
    frame = frame.iloc[np.arange(300) % 100].reset_index(drop=True)
    lazy = dd.from_pandas(frame, npartitions=4)
    estimator = gpuboost.GradientBoostingRegressor(learning_rate=0.9, max_depth=1, **options)
    actual = for_dask(estimator).fit(lazy.drop(columns="y"), lazy["y"])
    assert_same_model(actual, estimator.fit(frame.drop(columns="y"), frame["y"]))
    assert getattr(actual, "search_result_", None) == getattr(estimator, "search_result_", None)


def test_a_workers_doubt_is_the_clients_warning(client):
    X, y = (scatter(client, each, [30, 60], 3) for each in signal_table(90, 3))
    with pytest.warns(UserWarning, match="eval_set holds only the training table"):
        on_dask.GradientBoostingRegressor(n_estimators=3, early_stopping_rounds=2).fit(X, y, eval_set=[(X, y)])


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_a_default_fit_that_keeps_its_searched_trees(client, objective):
    X, y = signal_table(20_000, 3, missing=0.1)
    estimator = gpuboost.GradientBoostingRegressor(objective=objective, learning_rate=1, max_depth=2, random_state=0)
    regrown = clone(estimator).fit(X, y)
    with tuning.override(min_refit_rows=0):
        expected = estimator.fit(X, y)
    with on_workers(client, False, min_refit_rows=0):
        actual = for_dask(estimator).fit(*(scatter(client, each, [100, 9000], 3) for each in (X, y)))
    assert_same_model(actual, expected)
    first_trees = [each._forest.split(1)[0] for each in (actual, regrown)]
    assert first_trees[0].nodes["weight"][0] == len(y) > first_trees[1].nodes["weight"][0]  # a refit draws no sample
