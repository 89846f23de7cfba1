"""The ranker, as people use it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import gpuboost
from gpuboost import GradientBoostingRanker as Ranker
from gpuboost.backends import tuning
from tests.models import assert_same_bits, assert_same_model, signal_table


def make_queries(sizes):
    X, signal = signal_table(sum(sizes), 3)
    return X, np.digitize(signal, [0, 1, 2]), np.repeat(np.arange(len(sizes)), sizes)


X, Y, QID = make_queries([20] * 30)


def few(**parameters):
    return Ranker(**{"n_estimators": 5} | parameters)


def test_queries_may_be_spelled_in_any_way():
    expected = few().fit(X, Y, qid=QID).predict(X)
    names = np.array([f"q{99 - each}" for each in QID])
    two_columns = pd.DataFrame({"user": QID // 4, "day": pd.to_datetime(QID % 4, unit="D")})
    for keywords in (
        *({"qid": qid} for qid in (names, pd.Series(names, dtype="category"), list(-QID), QID / 7, two_columns)),
        *({"group": sizes} for sizes in ([20] * 30, np.array([0, *[20.0] * 30]))),
    ):
        assert_same_bits(few().fit(X, Y, **keywords).predict(X), expected)


def test_mixed_rows_rank_as_well_as_sorted_ones():
    X, y, qid = make_queries([20] * 200)
    order = np.random.default_rng(0).permutation(3000)
    scores = [
        Ranker(n_estimators=60).fit(X[rows], y[rows], qid=qid[rows]).score(X[3000:], y[3000:], qid=qid[3000:])
        for rows in (order, np.lexsort((-y[:3000], qid[:3000])))
    ]
    assert min(scores) > 0.93 and abs(scores[0] - scores[1]) < 0.01


def test_a_ranker_ignores_what_a_whole_query_shares():
    rng = np.random.default_rng(0)
    qid, own = np.repeat(np.arange(300), 10), rng.normal(size=3000)
    shared = rng.integers(0, 8, 300)[qid]
    model = Ranker(objective="pairwise").fit(np.c_[own, shared], 3 * shared + (own > 0), qid=qid)
    assert model.feature_importances_[0] > 0.9


@pytest.mark.parametrize("objective", ["ndcg", "pairwise", "map"])
@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_a_gpu_gives_the_same_model_for_queries_of_every_size(gpu, objective, booster):
    X, y, qid = make_queries([1, 1, 2, 33, 600, 5, 70])
    y[qid == 5] = 1
    order = np.random.default_rng(0).permutation(len(y))
    X, y, qid = X[order].round(), y[order], qid[order]
    model = few(objective=objective, booster=booster, n_estimators=3, eval_metric=["mrr", "map@5", "ndcg"])
    model.set_params(**{} if booster == "gblinear" else {"subsample": 0.8, "max_depth": 2})
    fits = [sklearn.clone(model).set_params(device=device).fit(X, y, qid=qid) for device in ("cuda", "cpu")]
    assert fits[0].evals_result_ == fits[1].evals_result_ and np.ptp(fits[0].predict(X)) > 0
    assert_same_bits(*(each.predict(X) for each in fits))


def test_threads_change_no_bit():
    with tuning.override(min_cells_per_thread=8):
        assert_same_model(*(few(n_jobs=n_jobs, eval_metric="map").fit(X, Y, qid=QID) for n_jobs in (1, 3)))


def test_one_query_of_100_000_rows():
    X, y, qid = make_queries([100_000])
    assert Ranker(n_estimators=15).fit(X, y, qid=qid).score(X, y, qid=qid) > 0.99
    for objective in ("map", "pairwise"):  # these are of the whole order
        assert Ranker(n_estimators=15, objective=objective).fit(X, y, qid=qid).score(X, y, qid=qid, metric="map") > 0.9


def test_the_history_of_an_eval_set_is_the_score_of_each_stage():
    model = Ranker(eval_metric=["mrr", "ndcg@10"], early_stopping_rounds=5)
    model.fit(X[:400], Y[:400], qid=QID[:400], eval_set=[(X[400:], Y[400:])], eval_group=[[20] * 10])
    history = model.evals_result_["validation_0"]
    assert model.best_score_ == max(history["ndcg@10"]) == pytest.approx(model.score(X[400:], Y[400:], qid=QID[400:]))
    expected = model.score(X[400:], Y[400:], qid=QID[400:], metric="mrr")
    assert history["mrr"][model.best_iteration_] == pytest.approx(expected)


def test_weights_may_be_for_queries_and_a_weight_of_zero_drops_one():
    weights = np.arange(30) % 3
    by_row = few().fit(X, Y, weights[QID], qid=QID).predict(X)
    assert_same_bits(few().fit(X, Y, weights, group=[20] * 30).predict(X), by_row)
    kept = weights[QID] > 0
    assert_same_bits(few().fit(X[kept], Y[kept], weights[QID][kept], qid=QID[kept]).predict(X), by_row)
    assert not np.array_equal(few().fit(X[kept], Y[kept], qid=QID[kept]).predict(X), by_row)
    dataset = gpuboost.Dataset(X, sample_weight=weights[QID])
    assert_same_bits(few().fit(dataset, Y, weights, qid=QID).predict(X), by_row)


@pytest.mark.parametrize("split", ["random", "last", GroupKFold(3)])
@pytest.mark.parametrize("groups", [None, QID // 3])
def test_queries_are_held_out_whole(split, groups):
    held = []

    def note_rows(y, scores, rows):
        held.append(rows)
        return 0.0

    note_rows.greater_is_better = False
    few(early_stopping_rounds=99, n_estimators=1, eval_metric=note_rows, validation_split=split).fit(
        X, Y, qid=QID, groups=groups
    )
    counts = np.unique_counts((QID if groups is None else groups)[held[0]]).counts
    assert set(counts) == {20 if groups is None else 60} and 0 < len(held[0]) < 300


def test_cross_validation_and_grid_search():
    result = gpuboost.cv(few(), X, Y, GroupKFold(3), qid=QID)
    tests = [test for _, test in GroupKFold(3).split(X, Y, QID)]
    scores = [
        model.score(X[rows], Y[rows], qid=QID[rows]) for model, rows in zip(result.estimators, tests, strict=True)
    ]
    assert result.best_score == pytest.approx(np.mean(scores))
    search = gpuboost.grid_search(few(), {"max_depth": [1, 4]}, X, Y, 3, group=[20] * 30)
    assert search.best_params["max_depth"] == 4 and search.best_estimator.score(X, Y, qid=QID) > 0.9
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(few(), X, Y, cv=GroupKFold(3), params={"qid": QID, "groups": QID}).min() > 0.8


def test_constraints_a_warm_start_and_text_columns():
    frame = pd.DataFrame(X).rename(columns=str).assign(shop=[f"s{row * 7 % 50}" for row in range(600)])
    y = Y + 2 * (np.arange(600) * 7 % 50 < 20)
    model = few(n_estimators=20, learning_rate=0.2, monotone_constraints={"0": -1}).fit(frame, y, qid=QID)
    assert (model.predict(frame.assign(**{"0": 2})) <= model.predict(frame.assign(**{"0": -2}))).all()
    assert model.feature_importances_.argmax() == 3
    halves = sklearn.clone(model).set_params(n_estimators=10, warm_start=True).fit(frame, y, qid=QID)
    assert_same_bits(halves.set_params(n_estimators=20).fit(frame, y, qid=QID).predict(frame), model.predict(frame))
    assert_allclose(model.shap_values(frame).sum(axis=1) + model.expected_value_, model.predict(frame), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: few().fit(X, Y), "needs either qid.*Neither"),
        (lambda: few().fit(X, Y, groups=QID), "needs either qid"),
        (lambda: few().fit(X, Y, qid=QID, group=[600]), "Both"),
        (lambda: few().fit(X, Y, group=QID), "adds up to 8700 rows, but X has 600. For a label on each row, use qid"),
        (lambda: few().fit(X, Y, group=[601, -1]), "numbers of rows"),
        (lambda: few().fit(X, Y, qid=QID[1:]), "qid must have an entry for each"),
        (lambda: few().fit(X, Y, qid=np.where(QID == 3, np.nan, QID)), "qid contains NaN"),
        (lambda: few().fit(X, Y - 1, qid=QID), "from 0 to 31.*holds -1"),
        (lambda: few().fit(X, Y * 20, qid=QID), "holds 60"),
        (lambda: few().fit(X, np.c_[Y, Y], qid=QID), "one column"),
        (lambda: few().fit(X, Y, qid=np.arange(600)), "nothing to rank by"),
        (lambda: few(objective="map").fit(X, Y + 1, qid=QID), "relevant if its y is above 0"),
        (lambda: few().fit(X, Y, np.ones(30), qid=np.arange(600) % 30), "rows are mixed"),
        (lambda: few().fit(X, Y, qid=QID, groups=np.arange(600) // 30), "keep each query whole"),
        (lambda: few().fit(X, Y, qid=QID, eval_set=[(X, Y)]), "needs eval_qid or eval_group"),
        (lambda: few(eval_metric="rmse").fit(X, Y, qid=QID), "'ndcg@k'"),
        (lambda: few(eval_metric="ndcg@0").fit(X, Y, qid=QID), "'ndcg@k'"),
        (lambda: few(objective=max).fit(X, Y, qid=QID), "one of 'ndcg', 'pairwise', 'map', 'squared_error', not"),
        (lambda: few(coverage=0.9).fit(X, Y, qid=QID), "coverage cannot be used outside a regressor"),
        (lambda: few().fit(X, Y, qid=QID).score(X, Y), "needs either qid"),
        (lambda: gpuboost.cv(few(), X, Y, KFold(3, shuffle=True), qid=QID), "cuts a query in two"),
        (lambda: gpuboost.cv(gpuboost.GradientBoostingRegressor(), X, Y, qid=QID), "outside a ranker"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def make_graded(shifts_queries):
    """If whole queries are shifted, the columns that tell of the shift mislead a regression."""
    rng = np.random.default_rng(0)
    qid, X = np.arange(3000) // 10, rng.normal(size=(3000, 6))
    X[:, 1] += 4 * (shifts := rng.normal(size=300)[qid] * shifts_queries)
    grades = X[:, 0] - 0.7 * (X[:, 1] - 4 * shifts) + 5 * shifts + rng.normal(size=3000)
    return X, np.digitize(grades, np.quantile(grades, np.arange(1, 12) / 12)), qid


@pytest.mark.parametrize("has_eval_set", [False, True])
def test_a_default_ranker_keeps_lambdamart_where_regression_is_misled(has_eval_set):
    X, y, qid = make_graded(shifts_queries=True)
    judge = {"eval_set": [(X[2000:], y[2000:])], "eval_qid": [qid[2000:]]} if has_eval_set else {}
    rankers = (gpuboost.GradientBoostingRanker(objective=each) for each in (None, "ndcg"))
    assert_same_model(*(each.fit(X[:2000], y[:2000], qid=qid[:2000], **judge) for each in rankers))


def test_a_default_ranker_becomes_the_regressor_where_that_ranks_better():
    X, y, qid = make_graded(shifts_queries=False)
    ranker = gpuboost.GradientBoostingRanker().fit(X, y, qid=qid)
    assert ranker.chosen_params_["objective"] == "squared_error" and "objective=squared_error" in str(ranker.describe())
    assert list(ranker.search_result_) == ["ndcg@10"]
    again = gpuboost.GradientBoostingRanker(**ranker.chosen_params_).fit(X, y, qid=qid)
    for model in (again, gpuboost.GradientBoostingRegressor().fit(X, y, groups=qid)):
        np.testing.assert_array_equal(model.predict(X), ranker.predict(X))
    ranker.set_params(warm_start=True, n_estimators=ranker.n_estimators_ + 1).fit(X, y, qid=qid)
    assert ranker._fitted.objective.name == "squared_error"


def test_a_grid_search_reports_the_objective_that_it_chose():
    X, y, qid = make_graded(shifts_queries=False)
    ranker = gpuboost.GradientBoostingRanker(eval_metric=lambda y, scores: np.mean((y - scores) ** 2))
    search = gpuboost.grid_search(ranker, {"max_depth": [2]}, X, y, cv=2, qid=qid)
    assert search.best_params["objective"] == search.best_estimator._fitted.objective.name == "squared_error"
