"""Pairs of categorical columns and counts of categories, as a default fit chooses them and as a user gives them."""

import pickle
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import gpuboost
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.boosting.search import trials
from tests.ids import make_ids
from tests.models import assert_gpu_equals_cpu, assert_same_bits, assert_same_model, shorten_searches

X, Y = make_ids(4000)
NEW, NEW_Y = make_ids(2000, 1)
PAIR = [("user", "item")]


def few(kind=Regressor, **parameters):
    return kind(**{"n_estimators": 12, "learning_rate": 0.3, "category_pairs": PAIR} | parameters)


@cache
def default():
    return Regressor().fit(X, Y)


def test_a_default_fit_finds_the_pair_and_does_as_well_as_scikit_learns_encoding_of_it():
    def join(table):
        return pd.DataFrame({"pair": table["user"] + table["item"]})

    reference = make_pipeline(TargetEncoder(target_type="continuous"), LinearRegression()).fit(join(X), Y)
    assert default().chosen_params_["category_pairs"] == PAIR
    assert default().score(NEW, NEW_Y) > reference.score(join(NEW), NEW_Y) > 0.5
    assert Regressor(category_pairs=None).fit(X, Y).score(NEW, NEW_Y) < default().score(NEW, NEW_Y) - 0.1


def test_the_chosen_parameters_give_the_same_model_even_after_a_file(tmp_path):
    default().save(tmp_path / "model")
    chosen = gpuboost.load(tmp_path / "model").chosen_params_
    assert_same_bits(Regressor(**chosen).fit(X, Y).predict(NEW), default().predict(NEW))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: Regressor().fit(X, Y, eval_set=[(NEW, NEW_Y)]),
        lambda: Regressor(early_stopping_rounds=20).fit(X, Y),
        lambda: Regressor().fit(gpuboost.Dataset(X), Y),
        lambda: Regressor(validation_split="size").fit(X, Y),
        lambda: Regressor(coverage=0.9).fit(X, Y),
        lambda: Classifier().fit(X, np.digitize(Y, [-0.5, 0.5])),
        lambda: gpuboost.cv(Regressor(), X, Y, 3).estimators[2],
        lambda: gpuboost.grid_search(Regressor(), {"reg_lambda": [1]}, X, Y, 3).best_estimator,
    ],
)
def test_every_way_to_choose_the_rounds_finds_the_pair(fit):
    assert "user & item" in fit().trees_table()["feature"]


def test_a_table_without_such_pairs_pays_for_no_trial_and_keeps_its_columns():
    additive = X["size"] + (X["item"] < "id 3") + np.random.default_rng(1).normal(size=len(X))
    few_users = X[["user", "item", "size"]].assign(user=X["user"].str[-1] + "th")
    for table in (few_users, X[["size"]].assign(other=Y)):
        with mock.patch.object(trials, "try_setting", wraps=trials.try_setting) as tried:
            model = Regressor().fit(table, additive)
        assert not any({"category_pairs", "category_counts"} & call.args[1].keys() for call in tried.call_args_list)
        assert model.encode(table).shape == table.shape


def test_no_rows_target_leaks_through_its_pair():
    noise = np.random.default_rng(1).normal(size=len(X))
    for rows in (np.arange(len(X)), np.tile(np.arange(2000), 2)):
        model = few(category_counts=True, max_depth=1).fit(X.iloc[rows], noise[rows])
        assert model.predict(NEW).std() < 0.15  # a leak makes it trust the pairs' means, which vary by about 0.5


def test_a_pair_that_only_one_group_has_teaches_nothing():
    rng = np.random.default_rng(0)
    people = rng.integers(0, 750, 5000)
    table = pd.DataFrame({"street": people // 5, "door": people % 5}).astype(str).radd("no. ")
    y = rng.normal(size=750)[people] + rng.normal(size=5000) / 3
    assert "category_pairs" in Regressor().fit(table, y).chosen_params_
    assert "category_pairs" not in Regressor().fit(table, y, groups=people).chosen_params_
    given = few(category_pairs=[(0, 1)], category_counts=True).fit(table, y, groups=people)
    assert "street & door" not in given.trees_table()["feature"]


def test_a_fold_knows_nothing_of_its_test_rows():
    train, test = next(KFold(3).split(X))
    result = gpuboost.cv(few(category_counts=True), X, Y, [(train, test)])
    changed = np.where(np.isin(np.arange(len(Y)), test), Y + np.sin(np.arange(len(Y))), Y)
    other = gpuboost.cv(few(category_counts=True), X, changed, [(train, test)])
    assert_same_bits(*(each.estimators[0].first_rounds(5).predict(NEW) for each in (result, other)))
    assert_same_bits(result.estimators[0].predict(X.iloc[test]), result.oof_predictions[test])


def test_a_default_fit_learns_that_rare_categories_differ():
    def make(seed):
        rng = np.random.default_rng(seed)
        chances = np.where(np.arange(2000) % 5, 1, 6)
        shops = rng.choice(2000, 12_000, p=chances / chances.sum())
        return pd.DataFrame({"shop": np.char.add("s", shops.astype(str))}), chances[shops] / 5 + rng.normal(size=12_000)

    model = Regressor().fit(*make(0))
    assert model.chosen_params_["category_counts"]
    assert model.score(*make(1)) > Regressor(category_counts=False).fit(*make(0)).score(*make(1)) + 0.02


def test_a_model_holds_no_combination_of_one_row_and_none_of_an_unused_pair():
    table = X[:600]
    model = pickle.loads(pickle.dumps(few().fit(table, Y[:600])))
    n_rows = table.groupby(["user", "item"])["size"].transform("size")
    assert (np.isnan(model.encode(table)[:, -1]) == (n_rows == 1)).all()
    unused = few(n_estimators=1, max_depth=1).fit(X, X["size"])
    assert np.isnan(unused.encode(X)[:, -1]).all() and not len(unused._forest.categories[4].categories)


@pytest.mark.parametrize("as_input", [lambda table: table, gpuboost.Dataset])
@pytest.mark.parametrize("y", [Y, Y + X["size"]], ids=["used at once", "used only later"])
def test_a_warm_start_equals_one_longer_fit(as_input, y):
    options, table = {"max_depth": 1, "category_counts": True, "n_estimators": 30}, as_input(X)
    model = few(**options | {"n_estimators": 1}, warm_start=True).fit(table, y)
    model.set_params(n_estimators=30).fit(table, y)
    assert_same_bits(model.predict(NEW), few(**options).fit(X, y).predict(NEW))
    assert "user & item" in model.trees_table()["feature"]


def test_a_warm_start_on_new_rows_keeps_using_the_pair():
    model = Regressor(warm_start=True).fit(X, Y).fit(*make_ids(4000, 2))
    assert model.score(NEW, NEW_Y) >= default().score(NEW, NEW_Y) - 0.005


@pytest.mark.filterwarnings("ignore:No new round")
def test_a_warm_start_on_some_old_rows_does_not_trust_the_pairs_that_know_their_targets():
    y = Y + 2 * np.random.default_rng(1).normal(size=len(Y))
    model = Regressor(category_pairs=PAIR, warm_start=True).fit(X, y)
    before = model.score(NEW, NEW_Y)
    assert model.fit(X[:1500], y[:1500]).score(NEW, NEW_Y) > before - 0.02


@pytest.mark.filterwarnings("ignore:No new round")
@pytest.mark.parametrize("n_rows", [4000, 1500])
def test_a_warm_start_on_old_rows_learns_no_noise_from_their_target_statistics(n_rows):
    rng = np.random.default_rng(1)
    table, noise = (
        pd.DataFrame({"shop": np.char.add("s", rng.integers(0, 800, 4000).astype(str))}),
        rng.normal(size=4000),
    )
    table["size"] = X["size"]
    model = (
        Regressor(warm_start=True)
        .fit(table, noise + table["size"])
        .fit(table[:n_rows], (noise + table["size"])[:n_rows])
    )
    assert (model.predict(table) - table["size"]).std() < 0.2  # the shops' means of the noise vary by about 0.5


def test_intervals_use_the_pair_too():
    def find_width(model):
        low, high = model.fit(X, Y).predict_interval(NEW).T
        assert np.mean((low <= NEW_Y) & (high >= NEW_Y)) == pytest.approx(0.9, abs=0.03)
        return np.mean(high - low)

    assert find_width(Regressor(coverage=0.9)) < 0.9 * find_width(Regressor(coverage=0.9, category_pairs=None))


def test_explanations_credit_both_columns():
    values = default().shap_values(NEW[:200])
    np.testing.assert_allclose(values.sum(axis=1) + default().expected_value_, default().predict(NEW[:200]))
    assert default().feature_importances_[:2].min() > 0.3


@pytest.mark.parametrize(
    ("pairs", "table", "complaint"),
    [
        ([("user", "size")], X, "'size' of X is in category_pairs, but is not categorical"),
        ([("user", 0)], X, "two different columns"),
        ([("user", "usr")], X, "category_pairs names 'usr'"),
        (("user", "item"), X, r"such as \[\("),
        ([(0, 1)], csr_array(np.arange(8000).reshape(-1, 2) % 7), "sparse"),
    ],
)
def test_bad_pairs_are_refused(pairs, table, complaint):
    with pytest.raises(ValueError, match=complaint):
        few(category_pairs=pairs, categorical_features=[0, 1]).fit(table, Y)


def test_a_pair_that_the_constraints_keep_apart_is_refused_or_not_tried():
    apart = {"interaction_constraints": [["user"], ["item", "size"]]}
    assert "category_pairs" not in Regressor(**apart).fit(X, Y).chosen_params_
    with pytest.raises(ValueError, match="interaction_constraints keeps apart"):
        few(**apart).fit(X, Y)


def test_a_warm_start_cannot_add_a_pair():
    model = few(warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="warm_start cannot add"):
        model.set_params(n_estimators=20, category_pairs=[("user", "shop")]).fit(X, Y)


def test_the_order_of_a_pair_and_repeats_change_nothing():
    assert_same_model(few(category_pairs=[["item", 0], (0, 1)]).fit(X, Y), few().fit(X, Y))


@pytest.mark.large
def test_a_gpu_chooses_the_same_pair(gpu, monkeypatch):
    shorten_searches(monkeypatch, 3)
    model = assert_gpu_equals_cpu(Regressor(learning_rate=0.5, max_depth=2, validation_split="last"), X, Y)
    assert model.chosen_params_["category_pairs"] == PAIR
