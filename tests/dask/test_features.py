"""Callbacks, warm starts, AUC, groups, rankers and SHAP values: each gives the bits of one process."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuboost
from tests.dask.clusters import for_dask, on_workers, scatter
from tests.data.test_forgetting import make_customers
from tests.fitted import make_table
from tests.models import assert_same_bits, assert_same_model, signal_table

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

X, Y = signal_table(240, 3, missing=0.1)
WEIGHTS = np.arange(240) % 4 / 3
SMALL = {"max_depth": 2, "learning_rate": 0.7}


@pytest.fixture(params=["cpu", "cuda"])
def device(request, client):
    with on_workers(client, request.param == "cuda", histogram_threads=128):
        yield request.param


@pytest.fixture
def spread(client):
    return lambda array: scatter(client, array, [35, 35, 100, 171], 3)


def fit_both(estimator, device, spread, arguments):
    """`arguments` is given the function that prepares each array."""
    actual = for_dask(estimator, device=device).fit(**arguments(spread))
    expected = clone(estimator).fit(**arguments(lambda array: array))
    assert actual.device_.startswith(device)
    assert_same_model(actual, expected)
    assert getattr(actual, "search_result_", None) == getattr(expected, "search_result_", None)
    return actual, expected


def test_callbacks_run_on_the_client(device, spread):
    shown = []

    def watch(finished):
        shown.append((finished.iteration, finished.evals_result["training"]["mae"][:]))
        finished.evals_result.setdefault("own", {}).setdefault("rounds", []).append(finished.iteration)
        return finished.iteration == 2

    model = gpuboost.GradientBoostingRegressor(n_estimators=9, eval_metric="mae", callbacks=[watch], **SMALL)
    actual, _ = fit_both(model, device, spread, lambda hold: {"X": hold(X), "y": hold(Y)})
    assert shown[:3] == shown[3:] and actual.n_estimators_ == 3
    assert actual.evals_result_["own"] == {"rounds": [0, 1, 2]}


def test_the_client_shows_the_bars(spread, capsys):
    model = for_dask(gpuboost.GradientBoostingRegressor(verbose=True, **SMALL)).fit(spread(X), spread(Y))
    shown = capsys.readouterr().err
    assert "Choosing the rounds on cpu" in shown and f"{model.n_estimators_}/{model.n_estimators_}" in shown


def test_a_warm_start(device, spread):
    local = gpuboost.GradientBoostingClassifier(n_estimators=2, warm_start=True, eval_metric="error", **SMALL)
    model = for_dask(local, device=device)
    for n_rounds, labels in [(2, np.digitize(Y, [-0.5, 0.5])), (3, np.digitize(Y, [0.3]))]:
        model.set_params(n_estimators=n_rounds).fit(spread(X), spread(labels)).predict(X)
        assert_same_model(model, local.set_params(n_estimators=n_rounds).fit(X, labels))


def test_a_warm_start_adds_bins_for_new_values(spread):
    local = gpuboost.GradientBoostingRegressor(n_estimators=1, warm_start=True)
    model = for_dask(local).fit(spread(X), spread(Y)).set_params(n_estimators=2).fit(spread(X + 99), spread(Y))
    assert_same_model(model, local.fit(X, Y).set_params(n_estimators=2).fit(X + 99, Y))


def test_a_warm_start_chooses_its_rounds(spread):
    local = gpuboost.GradientBoostingRegressor(n_estimators=1, learning_rate=0.9, max_depth=2, warm_start=True)
    model = for_dask(local).fit(spread(X), spread(Y))
    later = {"n_estimators": "auto", "validation_split": "last"}
    model.set_params(**later).fit(spread(X + 99), spread(Y))
    assert_same_model(model, local.fit(X, Y).set_params(**later).fit(X + 99, Y))
    assert model.n_estimators_ > 1


@pytest.mark.parametrize("n_names", [3, 100])
def test_a_warm_start_adds_new_categories(client, n_names):
    pandas, dataframe = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    local = gpuboost.GradientBoostingRegressor(warm_start=True)
    model = for_dask(local)
    for n_rounds in (1, 2):
        codes = pandas.Series(np.arange(600) % (n_names * n_rounds))
        table, y = pandas.DataFrame({"town": codes.map("town {}".format)}), codes % 7.0
        model.set_params(n_estimators=n_rounds).fit(*(dataframe.from_pandas(each, 3) for each in (table, y)))
        assert_same_model(model, local.set_params(n_estimators=n_rounds).fit(table, y))


def test_a_warm_start_extends_its_schema(client):
    pandas, dataframe = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    local = gpuboost.GradientBoostingRegressor(warm_start=True, monotone_constraints={"grade": 1})
    model, rows = for_dask(local), pandas.Series(np.arange(120))
    for n_rounds, n_days, towns in [(1, 5, np.nan), (3, 20, (rows % 3).map("town {}".format).where(rows > 50))]:
        grades = pandas.Categorical.from_codes(rows % (n_rounds + 1), list("zyxw")[: n_rounds + 1], ordered=True)
        days = np.datetime64("2024-01-01") + np.arange(120) * n_days // 120
        table, y = pandas.DataFrame({"day": days, "town": towns, "grade": grades}), rows % 12.0
        model.set_params(n_estimators=n_rounds).fit(*(dataframe.from_pandas(each, 3) for each in (table, y)))
        assert_same_model(model, local.set_params(n_estimators=n_rounds).fit(table, y))
    schema = model._fitted.schema
    assert schema.derived and schema.columns[1].kind == "text" and schema.columns[2].categories == tuple("zyxw")


@pytest.mark.parametrize(("cuts", "weights"), [([0], None), ([-0.5, 0.5], WEIGHTS)])
def test_auc(device, spread, cuts, weights):
    labels = np.digitize(Y, cuts)
    model = gpuboost.GradientBoostingClassifier(n_estimators=3, eval_metric=["aucpr", "auc"], **SMALL)

    def arguments(hold):
        watched = {"X_val": hold(X[::-1].copy()), "y_val": hold(np.sort(labels)), "sample_weight_val": hold(weights)}
        return {"X": hold(X), "y": hold(labels), **watched}

    fit_both(model, device, spread, arguments)


@pytest.mark.parametrize("split", ["random", "last"])
def test_groups_that_straddle_partitions(device, spread, split):
    groups = np.array([f"g{each}" for each in np.arange(240) // 40 * 5 + np.arange(240) % 9])
    rounds = {"n_estimators": 3, "early_stopping_rounds": 2} if device == "cuda" else {}
    model = gpuboost.GradientBoostingClassifier(validation_split=split, validation_fraction=0.3, **rounds, **SMALL)
    labels = np.where(groups == "g3", 2, Y > 0)

    def arguments(hold):
        return {"X": hold(X), "y": hold(labels), "sample_weight": hold(WEIGHTS), "groups": hold(groups)}

    fit_both(model, device, spread, arguments)


@pytest.mark.parametrize(
    ("objective", "qid"),
    [("ndcg", np.arange(240) // 8), ("pairwise", np.arange(240) * 7 % 23), ("map", np.arange(240) // 130)],
    ids=["straddling", "mixed", "fewer than workers"],
)
def test_a_ranker(device, spread, objective, qid):
    grades = np.digitize(Y, [0, 0.7, 1.5])
    model = gpuboost.GradientBoostingRanker(objective=objective, n_estimators=3, subsample=0.8, **SMALL)

    def arguments(hold):
        watched = {"eval_set": [(hold(-X), hold(grades))], "eval_qid": [hold(qid[::-1].copy())]}
        return {"X": hold(X), "y": hold(grades), "sample_weight": hold(WEIGHTS), "qid": hold(qid), **watched}

    actual, expected = fit_both(model, device, spread, arguments)
    assert actual.score(spread(X), spread(grades), qid=spread(qid)) == expected.score(X, grades, qid=qid)


def test_a_default_ranker_of_a_frame(client):
    table, y = make_table(1500)
    query = np.where(np.arange(1500) % 2, "large", (np.arange(1500) // 50).astype(str))
    frame = table.assign(code=[f"c{row * 7 % 300}" for row in range(1500)], query=query, y=y // 3)
    lazy, names = dd.from_pandas(frame, npartitions=5), [*table, "code"]
    local = gpuboost.GradientBoostingRanker(**SMALL).fit(frame[names], frame["y"], qid=frame["query"])
    model = for_dask(local).fit(lazy[names], lazy["y"], qid=lazy["query"])
    assert_same_model(model, local)
    assert model.search_result_ == local.search_result_
    with pytest.raises(ValueError, match="group cannot be used on Dask"):
        model.fit(lazy[names], lazy["y"], group=[1500])
    with pytest.raises(ValueError, match="groups must keep each query whole"):
        model.fit(lazy[names], lazy["y"], qid=lazy["query"], groups=lazy.index.to_series() // 300)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_shap_values_are_lazy(client, spread, device, n_classes):
    model = gpuboost.GradientBoostingClassifier(n_estimators=1, **SMALL)
    labels = np.arange(240) * n_classes // 240
    actual, expected = fit_both(model, device, spread, lambda hold: {"X": hold(X), "y": hold(labels)})
    with on_workers(client, device == "cuda", min_gpu_explained_rows=1):
        for method in ("shap_values", "shap_interaction_values", "predict_raw"):
            lazy, values = getattr(actual, method)(spread(X)), getattr(expected, method)(X)
            assert isinstance(lazy, da.Array) and lazy.shape == values.shape
            assert_same_bits(lazy.compute(), values)


@pytest.mark.filterwarnings("error::UserWarning")
def test_missing_margins_are_warned_of_on_the_client(spread):
    model = for_dask(gpuboost.GradientBoostingRegressor(n_estimators=2))
    local = model.fit(spread(X), spread(Y), base_margin=spread(WEIGHTS)).to_local()
    for margin in (0, 0.5):
        assert_same_bits(model.predict(spread(X), base_margin=margin).compute(), local.predict(X, base_margin=margin))
    assert_same_bits(model.shap_values(spread(X)).compute(), local.shap_values(X))
    with pytest.warns(UserWarning, match="fitted with base_margin") as caught:
        model.predict(spread(X))
        assert model.score(spread(X), spread(Y)) == local.score(X, Y, base_margin=0)
    assert len(caught) == 2


def test_an_empty_partition_of_x_must_have_no_targets(client):
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(90.0)}), npartitions=3)
    with pytest.raises(ValueError, match="In partition 0: X has 0 rows, but y has 30"):
        for_dask(gpuboost.GradientBoostingRegressor()).fit(frame[frame["x"] >= 30], frame["x"])


@pytest.mark.parametrize("n_single", [100, 900])
def test_a_warm_start_recalls_forgotten_categories(client, n_single):
    table, y, _ = make_customers(n_single)
    local = gpuboost.GradientBoostingRegressor(n_estimators=1, max_depth=1, warm_start=True)
    parts = [pytest.importorskip("dask.dataframe").from_pandas(each, 3) for each in (table, y)]
    model = for_dask(local).fit(*parts).set_params(n_estimators=8).fit(*parts)
    assert_same_model(model, local.set_params(n_estimators=8).fit(table, y))
    assert b"passing" not in pickle.dumps(model)
