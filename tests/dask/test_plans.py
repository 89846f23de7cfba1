"""Rows stay with their targets, margins and predictions, however Dask optimises a frame's plan."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpuboost
from tests.dask.clusters import for_dask
from tests.models import assert_same_model

dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")

FEATURES = ["a", "key"]
SMALL = {"n_estimators": 3, "max_depth": 3, "learning_rate": 0.7}


def merge(frame, keys=range(12), **options):
    side = dd.from_pandas(pd.DataFrame({"key": keys, "extra": keys}), npartitions=2)
    return frame.merge(side, on="key", **options)


PLANS = {
    "read": lambda frame: frame,
    "filter": lambda frame: frame[frame["weight"] > frame["weight"].mean()].fillna(0).dropna(),
    "repartition": lambda frame: frame.repartition(npartitions=4),
    "broadcast merge": lambda frame: merge(frame, broadcast=True),
    "hash merge": lambda frame: merge(frame, broadcast=False),
    "merge by tasks": lambda frame: merge(frame, broadcast=False, shuffle_method="tasks"),
    "merge and repartition": lambda frame: merge(frame, broadcast=True).repartition(npartitions=2),
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("query"),
    "sort with ties": lambda frame: frame.sort_values("key"),
    "sort by another column": lambda frame: frame.sort_values("query"),
    "drop_duplicates": lambda frame: frame.drop_duplicates("a"),
    "concat": lambda frame: dd.concat([frame, merge(frame)[frame.columns]]),
}
for_each_plan = pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=600), "key": rng.integers(0, 12, 600)})
    table["y"] = table["a"] + table["key"] % 3
    table["grade"] = np.digitize(table["y"], [0, 1.5])
    return table.assign(weight=1 + rng.random(600), margin=rng.normal(size=600), query=rng.integers(0, 30, 600))


@pytest.fixture(scope="module")
def read(client, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table, npartitions=6).to_parquet(folder)
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def model(read):
    return for_dask(gpuboost.GradientBoostingRegressor(**SMALL)).fit(read[FEATURES], read["y"])


def join_as_written(frame):
    return pd.concat(dask.compute(*frame.to_delayed(optimize_graph=False)))


@for_each_plan
def test_predictions_follow_the_computed_rows(read, table, model, plan):
    X, local = plan(read)[FEATURES], model.to_local()
    rows = X.compute()
    assert_array_equal(model.predict(X).compute(), local.predict(rows))
    margins = table.set_index("a")["margin"][rows["a"]]
    lazy = model.predict(X, base_margin=plan(read)["margin"])
    assert_array_equal(lazy.compute(), local.predict(rows, base_margin=margins))


@pytest.mark.filterwarnings("ignore:Computing mixed collections")
def test_predictions_follow_the_rows_that_are_computed_with_them(read, model):
    X = merge(read)[FEATURES]
    rows, predicted = dask.compute(X, model.predict(X))
    assert_array_equal(predicted, model.to_local().predict(rows))


def test_every_method_follows_the_computed_rows(read):
    merged = merge(read)
    X = merged[FEATURES]
    model = for_dask(gpuboost.GradientBoostingClassifier(**SMALL)).fit(X, merged["grade"])
    rows = X.compute()
    assert not np.array_equal(rows, join_as_written(X))
    for name in (
        "predict",
        "predict_proba",
        "predict_raw",
        "decision_function",
        "shap_values",
        "shap_interaction_values",
    ):
        assert_array_equal(getattr(model, name)(X).compute(), getattr(model.to_local(), name)(rows))


@for_each_plan
def test_a_fit_and_its_score_keep_each_row_whole(read, plan):
    def fit_and_score(model, frame):
        X, y, weights, margins = frame[FEATURES], frame["y"], frame["weight"], frame["margin"]
        watched = {"eval_set": [(X, -y)], "sample_weight_eval_set": [weights], "base_margin_eval_set": [margins]}
        model.fit(X, y, weights, base_margin=margins, groups=frame["key"], **watched)
        return model.score(X, y, weights, base_margin=margins)

    local = gpuboost.GradientBoostingRegressor(**SMALL)
    model = for_dask(local)
    assert fit_and_score(model, plan(read)) == fit_and_score(local, join_as_written(plan(read)))
    assert_same_model(model, local)
    assert model.evals_result_ == local.evals_result_


@pytest.mark.parametrize("kind", [gpuboost.GradientBoostingRanker, gpuboost.GradientBoostingClassifier])
def test_scores_of_queries_and_of_classes(read, kind):
    def fit_and_score(model, frame):
        queries = {"qid": frame["query"]} if kind is gpuboost.GradientBoostingRanker else {}
        return model.fit(frame[FEATURES], frame["grade"], **queries).score(frame[FEATURES], frame["grade"], **queries)

    local = kind(**SMALL)
    assert fit_and_score(for_dask(local), merge(read)) == fit_and_score(local, join_as_written(merge(read)))


@pytest.mark.filterwarnings("ignore:Computing mixed collections")
def test_a_shuffle_whose_order_differs_from_run_to_run(read, table, model):
    frame, local = read.shuffle("key", shuffle_method="disk"), model.to_local()
    assert model.score(frame[FEATURES], frame["y"]) == pytest.approx(local.score(table[FEATURES], table["y"]))
    fitted = clone(model).set_params(subsample=1).fit(frame[FEATURES], frame["y"])
    assert_same_model(fitted, clone(local).set_params(subsample=1).fit(table[FEATURES], table["y"]))
    for scheduler in (None, "threads", "threads"):
        rows, predicted = dask.compute(frame[FEATURES], model.predict(frame[FEATURES]), scheduler=scheduler)
        assert_array_equal(predicted, local.predict(rows))


def test_margins_follow_rows_whose_integers_become_floats_in_some_partitions(client, table, tmp_path):
    dd.from_pandas(table.sort_values("key", ignore_index=True), npartitions=6).to_parquet(tmp_path)
    frame = merge(dd.read_parquet(tmp_path), range(11), how="left", broadcast=True)
    X = frame[["a", "extra"]]
    model, rows = for_dask(gpuboost.GradientBoostingRegressor(**SMALL)).fit(X, frame["y"]), X.compute()
    expected = model.to_local().predict(rows, base_margin=table.set_index("a")["margin"][rows["a"]])
    assert_array_equal(model.predict(X, base_margin=frame["margin"]).compute(), expected)


@pytest.mark.parametrize(
    "plan", [PLANS["read"], lambda frame: frame[frame["a"] > 0], lambda frame: merge(frame).persist()]
)
def test_predictions_can_be_assigned_to_a_frame_of_fixed_order(read, model, plan):
    frame = plan(read)
    rows = frame.assign(predicted=model.predict(frame[FEATURES])).compute()
    assert_array_equal(rows["predicted"], model.to_local().predict(rows[FEATURES]))


@pytest.mark.parametrize("name", ["broadcast merge", "merge and repartition"])
def test_predictions_cannot_be_assigned_to_rows_in_another_order(read, model, name):
    frame = PLANS[name](read)
    with pytest.raises(ValueError, match="Number of partitions do not match"):
        frame.assign(predicted=model.predict(frame[FEATURES]))


def test_an_array_beside_a_frame_of_unfixed_order_is_refused(read, model):
    frame = PLANS["merge and repartition"](read)
    for call in (clone(model).fit, model.score):
        with pytest.raises(ValueError, match=r"X is read from Parquet .* than those of y.*persist"):
            call(frame[FEATURES], frame["y"].to_dask_array())
        with pytest.raises(ValueError, match=r"y is read from Parquet .* than those of X.*persist"):
            call(frame[FEATURES].to_dask_array(), frame["y"])
    frame = frame.persist()
    X, y = frame[FEATURES], frame["y"]
    assert model.score(X, y.to_dask_array()) == model.score(X, y.compute()) == model.score(X, y)


def test_rows_that_depend_on_the_plan_cannot_be_given_their_margins(read, model):
    frame = merge(read).drop_duplicates("query", split_out=1)
    with pytest.raises(ValueError, match="X has other rows when Dask computes it with base_margin"):
        model.predict(frame[FEATURES], base_margin=frame["margin"]).compute()
