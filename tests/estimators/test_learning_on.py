"""A warm start learns numbers and categories that its first fit never saw."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gpuboost
from tests.fitted import learn_on_towns
from tests.models import assert_same_bits, assert_same_model

pytestmark = pytest.mark.filterwarnings("ignore:.*not fitted on")

Booster = partial(gpuboost.GradientBoostingRegressor, learning_rate=0.5, max_depth=4, warm_start=True, n_jobs=1)
KINDS = {
    "trees": Booster,
    "dart": partial(Booster, booster="dart"),
    "linear": partial(Booster, booster="gblinear", max_depth="auto"),
    "forest": partial(gpuboost.RandomForestRegressor, warm_start=True, n_jobs=1),
}


def make_wave(start, n_rows=1000, decimals=9):
    x = np.random.default_rng(0).uniform(start, start + 10, (n_rows, 1)).round(decimals)
    return x, np.sin(x[:, 0])


def make_towns(towns, name="town {}".format):
    codes = np.random.default_rng(0).permutation(np.repeat(towns, 20))
    return pd.DataFrame({"town": pd.Categorical(list(map(name, codes)))}), np.sin(codes * 1.7)


def predict_first_trees(model, X, n_trees):
    if isinstance(model, gpuboost.RandomForestRegressor):
        return np.array([model.estimators_[tree].predict(X) for tree in range(n_trees)])
    return model.first_rounds(n_trees).predict(X)


def check_learning_on(kind, first, later, probes, least_score=0.9):
    """Continue a model on the `later` rows, in one fit and in two, and return it."""
    model = KINDS[kind](n_estimators=2).fit(*first)
    before = predict_first_trees(model, probes, 2)
    in_steps = copy.deepcopy(model).set_params(n_estimators=5).fit(*later)
    model.set_params(n_estimators=24).fit(*later)
    assert model.score(*later) > least_score
    if kind != "dart":  # whose later rounds rescale the earlier ones
        assert_same_bits(predict_first_trees(model, probes, 2), before)
    assert_same_bits(in_steps.set_params(n_estimators=24).fit(*later).predict(probes), model.predict(probes))
    return model


@pytest.mark.parametrize("kind", ["trees", "dart", "forest"])
@pytest.mark.parametrize(("start", "decimals"), [(20, 9), (-20, 9), (8, 9), (20, 0)])
def test_numbers_beyond_the_first_range(kind, start, decimals):
    first, later = make_wave(0, decimals=decimals), make_wave(start, decimals=decimals)
    check_learning_on(kind, first, later, np.linspace(-30, 40, 999)[:, None])


def test_numbers_in_a_gap_of_the_first_fit():
    first = [np.concatenate(pair) for pair in zip(make_wave(0), make_wave(40), strict=True)]
    check_learning_on("trees", first, make_wave(20), first[0])


def test_rows_like_the_first_keep_the_bins():
    X, y = make_wave(0, 20_000)
    model = Booster(n_estimators=1).fit(X[:10_000], y[:10_000])
    edges = model._fitted.cuts[0].upper_edges
    assert_same_bits(model.set_params(n_estimators=2).fit(X[10_000:], y[10_000:])._fitted.cuts[0].upper_edges, edges)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [int, "town {}".format])
@pytest.mark.parametrize(("n_first", "n_later"), [(4, 9), (20, 60), (60, 70), (300, 400)])
def test_new_categories(kind, name, n_first, n_later):
    first, later = make_towns(np.arange(n_first) * 2, name), make_towns(np.arange(n_later), name)
    probes = pd.DataFrame({"town": [*map(name, range(2 * n_later)), None]})
    check_learning_on(kind, first, later, probes)


def test_new_categories_without_target_statistics():
    model = Booster(n_estimators=2, target_statistics=False).fit(*make_towns(np.arange(40) * 2))
    later = make_towns(np.arange(100))
    assert model.set_params(n_estimators=20).fit(*later).score(*later) > 0.99
    assert not any(table.is_bucketed for table in model._forest.categories.values())


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_holds_what_was_learned(kind, tmp_path):
    model, X = learn_on_towns(KINDS[kind])
    model.save(tmp_path / "model")
    assert_same_bits(gpuboost.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("kind", [*KINDS.values(), partial(Booster, target_statistics=False)])
def test_the_ids_of_a_small_later_table_stay_out_of_the_file(kind, tmp_path):
    model = kind(n_estimators=5).fit(*make_towns(range(40)))
    X, y = make_towns(range(4))
    X = pd.DataFrame({"town": [*X["town"], *(f"secret {each}" for each in range(20))]})
    model.set_params(n_estimators=10).fit(X, np.append(y, np.arange(20.0))).save(tmp_path / "model")
    [names] = (column.categories for column in gpuboost.load(tmp_path / "model")._fitted.schema.columns)
    assert "town 3" in names and not any("secret" in name for name in names if name)


def test_a_warm_start_that_adds_no_round_keeps_its_balance():
    x, y = make_wave(0, 300)
    model = Booster(objective="gamma", n_estimators=40).fit(x, np.exp(y))
    expected = model.predict(x)
    with pytest.warns(UserWarning, match="No new round"):
        model.set_params(n_estimators=45, early_stopping_rounds=2).fit(x, 3 * np.exp(y), eval_set=[(x, np.exp(y))])
    assert_same_bits(model.predict(x), expected)


def test_a_forgotten_id_is_learned_once_it_recurs():
    X, y = make_towns(np.arange(40))
    X = pd.concat([X.astype(str), pd.DataFrame({"town": ["passing", "once"]})])
    model = Booster(n_estimators=3).fit(X, np.append(y, [0, 0]))
    later, y = X.replace("town 3", "passing"), np.append(y, [0, 0])
    y = np.where(later["town"] == "passing", 9, y)
    model.set_params(n_estimators=20).fit(later, y)
    assert_allclose(model.predict({"town": "passing"}), 9, atol=0.5)
    assert "once" not in copy.deepcopy(model)._fitted.schema.columns[0].categories


def make_mixed(step, n_classes=0):
    """Return rows that have later times, and new categories in a column of few and in one of many, at each step."""
    random = np.random.default_rng(step)
    X = np.column_stack([random.uniform(0, 9, 600) + 9 * step, random.integers(0, [4, 50], (600, 2)) * (3 - step)])
    y = np.sin(X * 1.3).sum(axis=1)
    return X, np.digitize(y, [-0.5, 0.5]) if n_classes else y


def fit_mixed(n_classes=0, convert=np.asarray, **settings):
    kind = gpuboost.GradientBoostingClassifier if n_classes else gpuboost.GradientBoostingRegressor
    model = kind(warm_start=True, categorical_features=[1, 2], max_depth=3, **settings)
    for step in range(3):
        X, y = make_mixed(step, n_classes)
        model.set_params(n_estimators=2 * step + 2).fit(convert(X), y, eval_set=[make_mixed(0, n_classes)])
    return model


ALL_MIXED = np.vstack([make_mixed(step)[0][:100] for step in range(3)])


@pytest.mark.parametrize("n_classes", [0, 3])
def test_every_device_and_a_sparse_table_learn_the_same(device, n_classes):
    expected = fit_mixed(n_classes, device="cpu")
    assert_same_model(fit_mixed(n_classes, csr_array if device == "cpu" else np.asarray, device=device), expected)


def test_an_eval_set_of_the_first_rows_is_scored_as_predict_scores_it():
    model, (X, y) = fit_mixed(), make_mixed(0)
    assert_allclose(model.evals_result_["validation_0"]["rmse"][-1], np.sqrt(np.mean((model.predict(X) - y) ** 2)))


@pytest.mark.parametrize("has_eval_set", [False, True])
@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_a_default_model_chooses_the_rounds_to_add(booster, has_eval_set):
    model = gpuboost.GradientBoostingRegressor(booster=booster, n_estimators=30, n_jobs=1).fit(*make_wave(0, 300))
    (X, y), rate = make_wave(20, 600), model.learning_rate_
    model.set_params(warm_start=True, n_estimators="auto")
    model.fit(X[:300], y[:300], eval_set=[(X[300:400], y[300:400])] if has_eval_set else None)
    assert model.score(X[400:], y[400:]) > 0.95
    assert model.learning_rate_ == rate and not hasattr(model, "chosen_params_")


def test_a_default_model_learns_on_and_adds_little_for_rows_that_it_knows(tmp_path):
    def make_rows(start):
        random = np.random.default_rng(start)
        X = random.uniform(start, start + 10, (400, 6))
        return X, np.sin(X[:, 0]) + random.normal(0, 0.2, 400)

    model = gpuboost.GradientBoostingRegressor(warm_start=True, n_jobs=1).fit(*make_rows(0))
    n_first, X = model.n_estimators_, make_rows(20)[0]
    with pytest.warns(UserWarning, match="added no tree"):
        assert model.fit(*make_rows(0)).n_estimators_ == n_first
    model.fit(*make_rows(20)).save(tmp_path / "model")
    new = np.random.default_rng(1).uniform(20, 30, X.shape)
    assert gpuboost.load(tmp_path / "model").score(new, np.sin(new[:, 0])) > 0.9
